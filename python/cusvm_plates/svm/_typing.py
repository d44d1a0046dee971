"""Type aliases for the inputs and outputs of the estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np

# X as users pass it: an array-like, a sparse matrix, a data frame, a GPU array or a Dask
# collection. A callable kernel also accepts a sequence of arbitrary objects. These share no type.
type MatrixLike = Any
# A fitted attribute that is a sparse matrix if the training data was sparse.
type DenseOrSparse = np.ndarray | Any
type KernelFunction = Callable[[MatrixLike, MatrixLike], MatrixLike]
type KernelLike = str | KernelFunction
type Predictor = Callable[[MatrixLike], np.ndarray]
# Called as metric(y_true, y_pred, sample_weight=weights).
type Metric = Callable[..., float]
