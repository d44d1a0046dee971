"""Evaluation of a callable kernel, whose samples are rows or arbitrary objects."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing, check_array

from cusvm_plates.engine import LazyKernelMatrix, count_rows, to_dense
from cusvm_plates.hardware import as_device_matrix, import_cupy, is_on_gpu, to_host, use_device_of
from cusvm_plates.svm._typing import KernelFunction, MatrixLike

FLOAT_DTYPES = (np.float64, np.float32)  # check_array converts any other dtype to the first
PROBE_ROW_COUNT = 8
STRIP_ROW_COUNT = 2  # the probe rows that are evaluated against all samples
# Differences up to these fractions of the largest probed value are attributed to rounding.
FLOAT64_TOLERANCE = 1e-5
FLOAT32_TOLERANCE = 1e-3


def index_rows(values: MatrixLike, row_indices: np.ndarray | slice) -> MatrixLike:
    """Select rows of a GPU array or of any container that scikit-learn supports. None stays."""
    if values is None:
        return None
    if type(values) is np.ndarray:
        return values[row_indices]
    with use_device_of(values):
        return values[row_indices] if is_on_gpu(values) else _safe_indexing(values, row_indices)


def make_lazy_kernel_matrix(
    kernel: KernelFunction, X: MatrixLike, Z: MatrixLike
) -> LazyKernelMatrix:
    """Return `kernel(X, Z)`, of shape (len(X), len(Z)), without evaluating any entry."""
    _require_samples(X)
    select_rows = _make_sample_selector(X)
    select_columns = select_rows if Z is X else _make_sample_selector(Z)
    indices = np.arange(count_rows(X)), np.arange(count_rows(Z))
    evaluate = functools.partial(_evaluate_kernel, kernel)
    return LazyKernelMatrix(evaluate, select_rows, select_columns, *indices, is_on_gpu(X))


def compute_kernel_matrix(kernel: KernelFunction, X: MatrixLike, Z: MatrixLike) -> np.ndarray:
    """Return `kernel(X, Z)` from a single call, as scikit-learn does."""
    _require_samples(X)
    values = _evaluate_kernel(kernel, X, Z)
    return values if is_on_gpu(X) else to_host(values)


def is_block_dependent(kernel: object, X: MatrixLike) -> bool:
    """Return whether `kernel` is a function that cannot be evaluated on blocks of `X`.

    That is so if it is asymmetric, if it fails on a block, or if a value depends on the block's
    other samples. The probes take six calls and about 4 * len(X) values.
    """
    if not callable(kernel):
        return False
    try:
        with use_device_of(X), np.errstate(all="ignore"):
            return not all(_run_probes(cast(KernelFunction, kernel), X))
    except Exception:  # If the error is unrelated to the block, the call on all of X repeats it.
        return True


def _run_probes(kernel: KernelFunction, X: MatrixLike) -> Iterator[bool]:
    """Compute the same values in different blocks, cheapest first, and yield whether they agree."""
    select_samples, all_rows = _make_sample_selector(X), np.arange(count_rows(X))

    def compute_block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        samples = select_samples(rows)
        values = kernel(samples, samples if columns is rows else select_samples(columns))
        return np.asarray(to_dense(to_host(values)))

    rows = _choose_probe_rows(X)
    square = compute_block(rows, rows)
    tolerance = FLOAT32_TOLERANCE if square.dtype == np.float32 else FLOAT64_TOLERANCE
    max_error = tolerance * abs(square[np.isfinite(square)]).max(initial=0)

    def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
        # A NaN that every block repeats is reported by the lazy evaluation, without a full matrix.
        return actual.shape == expected.shape and np.allclose(
            actual, expected, tolerance, max_error, equal_nan=True
        )

    yield square.shape == (len(rows), len(rows)) and is_close(square, square.T)
    strip_rows, other_rows = np.split(rows, [STRIP_ROW_COUNT])
    yield is_close(
        compute_block(strip_rows, other_rows), square[:STRIP_ROW_COUNT, STRIP_ROW_COUNT:]
    )
    yield is_close(compute_block(rows[-2:-1], rows[-1:]), square[-2:-1, -1:])
    strip = compute_block(strip_rows, all_rows)
    yield is_close(strip[:, rows], square[:STRIP_ROW_COUNT])
    yield is_close(compute_block(all_rows, strip_rows).T, strip)
    # A narrow kernel is zero for a random pair in any block, so probe the most similar pair too.
    neighbour = np.where(all_rows == rows[0], -np.inf, strip[0]).argmax(keepdims=True)
    yield is_close(compute_block(rows[:1], neighbour), strip[:1, neighbour])


def _choose_probe_rows(X: MatrixLike) -> np.ndarray:
    """Return random row indices. For numeric `X`, the last two rows have the smallest maxima.

    In images, nearly every row has the same maximum, so random rows would not reveal `A / A.max()`.
    """
    row_count = count_rows(X)
    rows = np.random.default_rng(0).choice(row_count, PROBE_ROW_COUNT, row_count < PROBE_ROW_COUNT)
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # X is not a numeric matrix.
        maxima = np.asarray(to_dense(to_host(X.max(axis=1)))).reshape(row_count, -1).max(axis=1)
        rows[-2:] = maxima.argsort()[:2]
    return rows


def _require_samples(X: MatrixLike) -> None:
    if count_rows(X) == 0:
        raise ValueError("Found 0 samples, while a minimum of 1 is required.")


def _make_sample_selector(samples: MatrixLike) -> Callable[[np.ndarray], MatrixLike]:
    sample_count = count_rows(samples)
    indexable = samples.tocsr() if sp.issparse(samples) else samples

    def select_samples(indices: np.ndarray) -> MatrixLike:
        is_all = len(indices) == sample_count and np.array_equal(indices, np.arange(sample_count))
        return samples if is_all else index_rows(indexable, indices)

    return select_samples


def _evaluate_kernel(kernel: KernelFunction, X: MatrixLike, Z: MatrixLike) -> np.ndarray:
    """Call `kernel(X, Z)` and validate that it returns a finite (len(X), len(Z)) matrix."""
    values = kernel(X, Z)
    if is_on_gpu(values):
        values = as_device_matrix(values)
        if not import_cupy().isfinite(values).all():
            raise ValueError("Input kernel values contains NaN or infinity.")
    else:
        values = to_dense(values)
        if not (values.ndim == 2 and values.dtype in FLOAT_DTYPES and np.isfinite(values).all()):
            values = check_array(values, dtype=FLOAT_DTYPES, input_name="kernel values")
    if values.shape != (shape := (count_rows(X), count_rows(Z))):
        raise ValueError(
            f"kernel was called with {shape[0]} and {shape[1]} samples, so it must return a matrix "
            f"of shape {shape}; got {values.shape}."
        )
    return values
