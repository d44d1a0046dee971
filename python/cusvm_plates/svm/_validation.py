"""Validates estimator input with scikit-learn's error messages, and builds the training data."""

import sys
import traceback
import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from cusvm_plates.engine import (
    FeatureMatrix,
    InputMatrix,
    LazyKernelMatrix,
    SVMType,
    TrainingData,
    canonicalize_csr,
    count_rows,
    to_dense,
    to_float,
)
from cusvm_plates.hardware import as_device_matrix, import_cupy, is_on_gpu, to_host
from cusvm_plates.svm._callable_kernel import (
    FLOAT_DTYPES,
    compute_kernel_matrix,
    is_block_dependent,
    make_lazy_kernel_matrix,
)
from cusvm_plates.svm._typing import KernelLike, MatrixLike

CHECK_ARRAY_OPTIONS = {
    "accept_sparse": "csr",
    "dtype": FLOAT_DTYPES,
    "order": "C",
    "ensure_all_finite": False,
}


def is_dask_collection(value: object) -> bool:
    """Return whether `value` is a Dask collection, without importing Dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def is_dask_dummy_frame(X: MatrixLike) -> bool:
    """Return whether Dask is inferring the result type of `map_partitions` from the frame `X`.

    Its dummy frame has two rows, and a missing value in each nullable column.
    """
    return (
        hasattr(X, "isna")
        and len(X) == 2
        and any(
            frame.f_code.co_name == "emulate" and frame.f_globals["__name__"].startswith("dask.")
            for frame, _ in traceback.walk_stack(None)
        )
    )


def validate_features(X: MatrixLike, estimator: BaseEstimator) -> FeatureMatrix:
    """Convert `X` to a float matrix of shape (n_samples, n_features).

    Finiteness is not checked, because the extension detects NaN and infinity while it reads `X`.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in FLOAT_DTYPES:
        return X
    if is_on_gpu(X):
        return as_device_matrix(X)
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "biu":
        X = to_float(X)
    return canonicalize_csr(
        check_array(X, estimator=estimator, input_name="X", **CHECK_ARRAY_OPTIONS)
    )


def require_finite(X: InputMatrix, estimator: BaseEstimator) -> None:
    """Raise ValueError for NaN or infinity. A lazy kernel matrix is checked as it is evaluated."""
    if not (isinstance(X, LazyKernelMatrix) or (is_on_gpu(X) and import_cupy().isfinite(X).all())):
        assert_all_finite(to_host(X), estimator_name=type(estimator).__name__, input_name="X")


def validate_training_data(
    estimator: BaseEstimator,
    svm_type: SVMType,
    kernel: KernelLike,
    X: MatrixLike,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> TrainingData:
    """Validate the arguments of `fit`. For a callable kernel, `X` becomes a lazy K(X, X)."""
    feature_names = None
    if kernel == "precomputed" and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if not callable(kernel):
        feature_names, X = get_feature_names(X), validate_features(X, estimator)
    sample_count = count_rows(X)
    if svm_type.is_classifier or svm_type.is_regressor:
        validate = _validate_target_matrix if is_multi_output(y) else validate_targets
        targets = validate(y, X, type(estimator).__name__)
    else:
        targets = np.zeros(sample_count)
    if not isinstance(kernel, str):
        X = make_lazy_kernel_matrix(kernel, X, X)
    is_precomputed = callable(kernel) or kernel == "precomputed"
    if is_precomputed and X.shape != (sample_count, sample_count):
        size = "x".join(map(str, X.shape))
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {size} matrix.")
    weights = validate_sample_weight(sample_weight, sample_count)
    may_drop_classes = isinstance(getattr(estimator, "class_weight", None), dict)
    if is_precomputed or may_drop_classes or weights.min() <= 0:
        require_finite(X, estimator)  # In these cases the engine does not read every value.
    if svm_type.is_classifier and targets.ndim == 2:
        indicators = _validate_indicators(targets)
        data = TrainingData(X, indicators, weights, np.arange(2), feature_names, sp.issparse(y))
        _warn_if_constant_labels(data)
        return data
    make_data = TrainingData.from_labels if svm_type.is_classifier else TrainingData.from_targets
    data = make_data(X, validate_target_type(targets, svm_type.is_classifier), weights)
    return replace(data, feature_names=feature_names)


def materialize_if_block_dependent(
    data: TrainingData, svm_type: SVMType, kernel: KernelLike, X: MatrixLike
) -> TrainingData:
    """Replace a lazy `data.X` by the result of `kernel(X, X)` if blocks would give other values."""
    if isinstance(kernel, str) or not is_block_dependent(kernel, X):
        return data
    values = compute_kernel_matrix(kernel, X, X)
    if svm_type == SVMType.SVDD:
        raise ValueError(
            "GPUSVDD needs K(x, x) for each new sample, so kernel must be symmetric, and each "
            f"value must depend on its two samples alone; got {kernel!r}, whose values depend on "
            "the block."
        )
    return replace(data, X=values)


def get_feature_names(X: MatrixLike) -> np.ndarray | None:
    if type(X) is np.ndarray or sp.issparse(X) or is_on_gpu(X):
        return None
    recorder = BaseEstimator()  # validate_data stores the names on an estimator.
    validate_data(recorder, X, skip_check_array=True)
    return getattr(recorder, "feature_names_in_", None)


def require_y(y: ArrayLike | None, estimator_name: str) -> ArrayLike:
    if y is None:
        raise ValueError(
            f"This {estimator_name} estimator requires y to be passed, but the target y is None."
        )
    return y


def validate_targets(y: ArrayLike | None, X: MatrixLike, estimator_name: str) -> np.ndarray:
    """Return `y` as a finite host array of shape (n_samples,)."""
    targets = to_host(require_y(y, estimator_name))
    if not (type(targets) is np.ndarray and targets.ndim == 1 and targets.dtype.kind in "biu"):
        targets = column_or_1d(targets, warn=True)
        assert_all_finite(targets, estimator_name=estimator_name, input_name="y")
    if len(targets) != count_rows(X):
        check_consistent_length(X, targets)
    return np.asarray(targets)


def is_multi_output(y: ArrayLike | None) -> bool:
    """Return whether `y` has two dimensions and more than one column."""
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def _validate_target_matrix(y: MatrixLike, X: MatrixLike, estimator_name: str) -> np.ndarray:
    """Return `y` as a finite, numeric and dense host array of shape (n_samples, n_outputs)."""
    targets = check_array(to_host(y), accept_sparse="csr", estimator=estimator_name, input_name="y")
    if targets.shape[0] != count_rows(X):
        check_consistent_length(X, targets)
    return np.asarray(to_dense(targets))


def _validate_indicators(y: np.ndarray) -> np.ndarray:
    if (is_invalid := (y != 0) & (y != 1)).any():
        raise ValueError(
            f"y has shape {y.shape}, so it must be an indicator matrix of 0 and 1; got the value "
            f"{y[is_invalid][0]}. For columns of class labels, use MultiOutputClassifier."
        )
    return y.astype(np.int8)


def _warn_if_constant_labels(data: TrainingData) -> None:
    if (columns := np.flatnonzero(data.find_constant_outputs())).size:
        warnings.warn(
            f"The columns {columns} of y have the same value in all training samples, so that "
            "value is always predicted for them.",
            stacklevel=6,
        )


def validate_target_type(y: np.ndarray, is_classifier: bool) -> np.ndarray:
    """Check that `y` contains class labels for a classifier, or else convert it to float64."""
    if not is_classifier and y.dtype != np.float64:
        return np.asarray(check_array(y, ensure_2d=False, dtype=float, input_name="y"))
    if is_classifier and y.dtype.kind not in "biu":
        check_classification_targets(y)
    return y


def check_weights(sample_weight: ArrayLike, sample_count: int) -> np.ndarray:
    """Return the weights as a finite float64 array of shape (sample_count,), of any sign."""
    weights = np.full(sample_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (sample_count,):
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weights.shape} for {sample_count} "
            "rows."
        )
    return np.asarray(weights)


def validate_sample_weight(sample_weight: ArrayLike | None, sample_count: int) -> np.ndarray:
    """Return weights of shape (sample_count,), at least one of them positive. None gives ones."""
    if sample_weight is None:
        return np.ones(sample_count)
    weights = check_weights(to_host(sample_weight), sample_count)
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "sample_weight must contain at least one non-zero, positive number."
        )
    return weights
