"""Low-rank factors Z (n_rows, rank) for which Z Z' is the kernel matrix of some rows."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from cusvm_plates.engine._kernel_values import compute_kernel_diagonal, compute_kernel_values
from cusvm_plates.engine._matrix_utils import is_sparse, sample_evenly, take_rows, to_dense
from cusvm_plates.engine._native import FeatureMatrix, Kernel

MIN_RELATIVE_PIVOT = 1e-14  # relative to the pivot's diagonal kernel value
MAX_RESIDUAL_RATIO = 10  # rows outside the sample may have this multiple of the requested error
MAX_SAMPLING_ATTEMPTS = 3
# A rank above this fraction of the sample's size means that the sample is too small to reveal it.
MAX_RANK_FRACTION = 0.8


def get_linear_factor(
    X: FeatureMatrix, rows: np.ndarray, max_rank: int, thread_count: int
) -> np.ndarray | None:
    """Return X[rows] as a dense array of X's dtype, or None if it has over `max_rank` columns.

    The empty columns of a sparse X[rows] are dropped first.
    """
    if not is_sparse(X) and X.shape[1] > max_rank:
        return None
    Z = take_rows(X, rows, thread_count)
    if is_sparse(Z):
        if len(used_columns := np.unique(Z.indices)) > max_rank:
            return None
        Z = Z[:, used_columns]
    return to_dense(Z)


def compute_cholesky_factor(
    X: FeatureMatrix, kernel: Kernel, rows: np.ndarray, max_sample_size: int, max_error: float
) -> np.ndarray | None:
    """Return Z with kernel values within about `max_error`, by pivoted Cholesky on a sample.

    Returns None if the rank is too high for `max_sample_size` rows, or the kernel is indefinite.
    """
    sample = sample_evenly(len(rows), max_sample_size)
    for _ in range(MAX_SAMPLING_ATTEMPTS):
        gram = compute_kernel_values(X, kernel, rows[sample], rows[sample], 1)
        if len(sample) == len(rows):
            diagonal = gram.diagonal()
        else:
            diagonal = _compute_diagonal(X, kernel, rows)
        if not (np.isfinite(gram).all() and (diagonal >= 0).all() and diagonal.any()):
            return None
        # The rows' norms may differ by orders of magnitude. Normalising gives each row the same
        # relative error.
        norms = np.sqrt(np.where(diagonal[sample] > 0, diagonal[sample], 1))
        min_pivot = max(max_error / diagonal.max(), MIN_RELATIVE_PIVOT)
        factor, pivots, rank, _ = lapack.dpstrf(  # ty: ignore[missing-attribute]
            gram / norms / norms[:, None], min_pivot, lower=True
        )
        pivots -= 1
        factor = np.tril(factor[:, :rank]) * norms[pivots, None]
        if len(sample) == len(rows):
            Z = factor[np.argsort(pivots)]
        elif rank > MAX_RANK_FRACTION * len(sample):
            return None
        else:
            sample = sample[pivots[:rank]]
            K = compute_kernel_values(X, kernel, rows, rows[sample], 1)
            Z = solve_triangular(factor[:rank], K.T, lower=True, overwrite_b=True).T
        allowed_errors = max_error + rank * MIN_RELATIVE_PIVOT * diagonal
        residual_ratios = (diagonal - np.einsum("ij,ij->i", Z, Z)) / allowed_errors
        if abs(residual_ratios).max() <= MAX_RESIDUAL_RATIO:
            return np.asarray(Z)
        if residual_ratios.min() < -MAX_RESIDUAL_RATIO or len(sample) == len(rows):
            return None
        # The next sample keeps the pivots, and is filled up with the rows of the largest residuals.
        sample = np.union1d(sample, np.argsort(residual_ratios)[len(sample) - max_sample_size :])
    return None


def _compute_diagonal(X: FeatureMatrix, kernel: Kernel, rows: np.ndarray) -> np.ndarray:
    if kernel.name == "precomputed":
        return compute_kernel_diagonal(X, kernel, 1)[rows]
    return compute_kernel_diagonal(take_rows(X, rows, 1), kernel, 1)
