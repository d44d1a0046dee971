"""Conversion, indexing and batching of dense and sparse matrices."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from cusvm_plates.engine._native import (
    CPU,
    HISTOGRAM_KERNELS,
    MAGNITUDE_KERNELS,
    CSRMatrix,
    FeatureMatrix,
)
from cusvm_plates.hardware import get_namespace, to_host

if TYPE_CHECKING:
    from typing import TypeIs

    # SciPy's function has no annotations, so it would not narrow a FeatureMatrix.
    def is_sparse(X: object) -> TypeIs[CSRMatrix]: ...
else:
    is_sparse = sp.issparse

# The maximum number of values in an intermediate result for one batch of rows.
MAX_BATCH_VALUES = 2**22
MIN_BATCH_ROWS = 16  # a smaller batch would leave SIMD lanes idle
# The extension has tables with one entry per column, so a wider matrix loses its empty columns.
MAX_UNCOMPACTED_COLUMNS = 2**16


def canonicalize_csr(X: FeatureMatrix) -> FeatureMatrix:
    """Return a CSR matrix with sorted indices and no duplicates. A dense X is returned as it is."""
    if not is_sparse(X):
        return X
    # A new object over the same arrays, so that the caller's format flags do not change.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_kernel_domain(X: FeatureMatrix, kernel_name: str) -> None:
    """Raise ValueError if the kernel compares histograms and X has a negative value."""
    if kernel_name not in HISTOGRAM_KERNELS:
        return
    values = X.data if is_sparse(X) else X
    if values.size and (min_value := float(values.min())) < 0:
        raise ValueError(
            f"Negative values in data passed to the {kernel_name} kernel, which compares "
            f"histograms: X contains {min_value:g}. Scale X with MinMaxScaler(clip=True), or use "
            "kernel='laplacian'."
        )


def count_rows(X: Any) -> int:
    """Return the length of any container of samples: a matrix, a data frame or a sequence."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def count_values_per_row(X: FeatureMatrix) -> float:
    """Return the mean number of stored values in a row."""
    return float(X.nnz / max(X.shape[0], 1) if is_sparse(X) else X.shape[1])


def to_float(X: FeatureMatrix) -> FeatureMatrix:
    """Convert a numeric host matrix to float32 if that is lossless, and otherwise to float64."""
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    return X.astype(dtype, copy=False) if is_sparse(X) else np.ascontiguousarray(X, dtype)


def to_dense(matrix: ArrayLike | CSRMatrix) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)


def take_rows(X: FeatureMatrix, row_indices: np.ndarray, thread_count: int) -> FeatureMatrix:
    """Return X[row_indices] on the host."""
    if type(X) is np.ndarray and X.flags.c_contiguous:
        return CPU.take_rows(X, row_indices, thread_count)
    return to_host(X[row_indices])


def sample_evenly(size: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices in range(size)."""
    return np.linspace(0, size - 1, min(size, max_count)).astype(np.int32)


def split_into_batches(size: int, values_per_row: float) -> list[slice]:
    """Split range(size) for a computation with `values_per_row` intermediate values per row."""
    batch_size = max(int(MAX_BATCH_VALUES / max(values_per_row, 1)), MIN_BATCH_ROWS)
    return [slice(start, start + batch_size) for start in range(0, size, batch_size)]


def apply_in_batches(
    function: Callable[[Any], np.ndarray], X: Any, values_per_row: float
) -> np.ndarray:
    """Return function(X), computed one batch of rows at a time. X is any sliceable container."""
    size = count_rows(X)
    if size * values_per_row <= MAX_BATCH_VALUES or size <= MIN_BATCH_ROWS:
        return function(X)
    result = None
    for batch in split_into_batches(size, values_per_row):
        output = function(X[batch])
        if result is None:
            result = get_namespace(output).empty((size, *output.shape[1:]), output.dtype)
        result[batch] = output
    assert result is not None
    return result


def find_used_columns(X: FeatureMatrix) -> np.ndarray | None:
    """Return the non-empty columns of a very wide sparse X, or None to keep all columns."""
    if is_sparse(X) and X.shape[1] > max(MAX_UNCOMPACTED_COLUMNS, X.nnz):
        return np.unique(X.indices)
    return None


def select_columns(
    X: FeatureMatrix, columns: np.ndarray | None, kernel_name: str = "linear"
) -> FeatureMatrix:
    """Return X[:, columns] and one more column, which holds the norm of the dropped values.

    Kernel values are preserved against any row that is zero outside `columns`.
    """
    if columns is None:
        return X
    coo = sp.coo_array(X)
    new_columns = np.searchsorted(columns, coo.col)
    is_kept = np.append(columns, [-1])[new_columns] == coo.col
    dropped_norms = np.zeros(coo.shape[0])
    accumulate = np.add if kernel_name in MAGNITUDE_KERNELS else np.hypot  # squares could underflow
    accumulate.at(dropped_norms, coo.row[~is_kept], abs(coo.data[~is_kept].astype(float)))
    kept = sp.csr_array(
        (coo.data[is_kept], (coo.row[is_kept], new_columns[is_kept])), (coo.shape[0], len(columns))
    )
    return canonicalize_csr(sp.hstack([kept, sp.csr_array(dropped_norms[:, None])], format="csr"))


def drop_empty_columns(X: FeatureMatrix) -> FeatureMatrix:
    """Drop the empty columns of a very wide sparse X. Products and distances are preserved."""
    return select_columns(X, find_used_columns(X))


def drop_unused_columns(coef: sp.csr_array) -> tuple[np.ndarray, sp.csr_array]:
    """Return the indices of the non-empty columns of `coef`, and the matrix of those columns."""
    is_used = np.bincount(coef.indices, minlength=coef.shape[1]) > 0
    new_columns = np.cumsum(is_used) - 1
    shape = coef.shape[0], new_columns[-1] + 1
    return np.flatnonzero(is_used), sp.csr_array(
        (coef.data.copy(), new_columns[coef.indices], coef.indptr), shape
    )
