"""Validation and merging code that is shared by memory-mapped and Dask partitions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from cusvm_plates.engine import Partition, canonicalize_csr
from cusvm_plates.hardware import to_host
from cusvm_plates.svm._typing import MatrixLike
from cusvm_plates.svm._validation import check_weights, validate_target_type, validate_targets

MERGE_FAN_IN = 8  # the number of partition results that one merge combines


@dataclass(frozen=True)
class PartitionBuilder:
    """Validates a range of consecutive rows, as `validate_training_data` does for a full matrix."""

    estimator_name: str
    is_classifier: bool

    def __call__(
        self, X: MatrixLike, y: ArrayLike, weights: ArrayLike, *, validate: bool
    ) -> Partition:
        """Build a partition. `X` keeps its dtype, and values are checked only if `validate`."""
        X = X.tocsr() if hasattr(X, "tocsr") else to_host(X)
        options = {"accept_sparse": "csr", "ensure_all_finite": validate, "ensure_min_samples": 0}
        X = canonicalize_csr(
            check_array(X, estimator=self.estimator_name, input_name="X", **options)
        )
        y, weights = np.asarray(to_host(y)), np.asarray(to_host(weights))
        if validate and len(y):
            validate_target_type(validate_targets(y, X, self.estimator_name), self.is_classifier)
            check_weights(weights, len(y))
        y = y.ravel() if self.is_classifier else y.ravel().astype(float, copy=False)
        return Partition(X, y, weights.astype(float, copy=False))


def broadcast_to_rows(sample_count: int, *columns: ArrayLike) -> list[np.ndarray]:
    """Convert targets or weights to host arrays of length `sample_count`. Scalars are repeated."""
    arrays = [np.asarray(to_host(column)) for column in columns]
    arrays = [array if array.ndim else np.broadcast_to(array, sample_count) for array in arrays]
    require_equal_lengths(sample_count, *map(len, arrays))
    return arrays


def require_equal_lengths(*lengths: int) -> None:
    if len(set(lengths)) > 1:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {list(lengths)}"
        )
