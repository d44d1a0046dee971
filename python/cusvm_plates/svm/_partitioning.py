"""Splits out-of-core input, a large memory-mapped array or a Dask collection, into partitions."""

import mmap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from cusvm_plates.engine import MAX_BATCH_VALUES, Partition, PartitionedData, SVMType
from cusvm_plates.hardware import as_cupy, get_free_memory, is_on_gpu, to_host
from cusvm_plates.svm._callable_kernel import FLOAT_DTYPES
from cusvm_plates.svm._partition_builder import MERGE_FAN_IN, PartitionBuilder, broadcast_to_rows
from cusvm_plates.svm._typing import KernelLike, MatrixLike
from cusvm_plates.svm._validation import is_dask_collection, is_multi_output, require_y

# With fewer rows, the initial sample of an out-of-core fit would be most of them.
MIN_MEMMAP_ROWS = 30_000
# With fewer rows, an out-of-core fit would end up holding most of them as candidates, and take up
# to three times as long as an in-memory fit. So a small cache_size does not select it.
MIN_CACHE_LIMITED_ROWS = 100_000
# From this row count on, an out-of-core fit with few support vectors is at least as fast.
MAX_IN_MEMORY_ROWS = 1_000_000
MAX_IN_MEMORY_FRACTION = 0.25  # of the free memory
IN_MEMORY_COPY_COUNT = 2  # X converted to floats, and the solver's copy
IN_MEMORY_BYTES_PER_ROW = 100  # the solver's variables
MEMMAP_PARTITION_ROWS = 2**18
# An in-memory fit needs at least this much, and twice as much if X must be converted.
MIN_IN_MEMORY_BYTES_PER_VALUE = 4


def _is_memmap(X: np.ndarray) -> bool:
    while isinstance(X.base, np.ndarray):
        X = X.base
    # joblib memory-maps arrays only to pass them to its workers, so those arrays fit in memory.
    is_from_joblib = "joblib_memmapping_folder" in str(getattr(X, "filename", ""))
    return isinstance(X.base, mmap.mmap) and not is_from_joblib


def _should_fit_in_memory(X: np.ndarray, cache_size: float | str) -> bool:
    """Return whether a memory-mapped `X` is faster to fit whole, and leaves enough memory."""
    if len(X) < MIN_MEMMAP_ROWS or X.size <= MAX_BATCH_VALUES:
        return True
    value_bytes = 4 if np.can_cast(X.dtype, np.float32) else 8
    required_bytes = IN_MEMORY_COPY_COUNT * value_bytes * X.size + IN_MEMORY_BYTES_PER_ROW * len(X)
    max_bytes = MAX_IN_MEMORY_FRACTION * get_free_memory()
    if isinstance(cache_size, Real) and len(X) >= MIN_CACHE_LIMITED_ROWS:
        max_bytes = min(max_bytes, float(cache_size) * 2**20)
    return len(X) < MAX_IN_MEMORY_ROWS and required_bytes <= max_bytes


def is_out_of_core(X: MatrixLike, cache_size: float | str = "auto") -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim == 2 and _is_memmap(X) and not _should_fit_in_memory(X, cache_size)
    return is_dask_collection(X)


def materialize_arrays(*arrays: MatrixLike) -> list[MatrixLike]:
    """Compute Dask collections and copy GPU arrays, so that all are in this process's memory."""
    return [to_host(array.compute() if is_dask_collection(array) else array) for array in arrays]


def make_placeholder(X: MatrixLike) -> MatrixLike:
    """Return an array or data frame with the columns of `X`, without reading any data."""
    if not hasattr(type(X), "shape") or len(X.shape) != 2:
        raise ValueError(f"Expected a 2D array or a data frame for X; got {X!r:.80}.")
    if hasattr(type(X), "columns"):
        return X._meta
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    return np.broadcast_to(0.0, (1, X.shape[1]))


def count_rows_to_convert(X: MatrixLike) -> int:
    """Return the row count of `X`, or 0 if it needs no copy or cannot be sliced into batches."""
    if isinstance(X, np.ndarray) or is_on_gpu(X):
        X = X if isinstance(X, np.ndarray) else as_cupy(X)
        return 0 if X.ndim != 2 or (X.dtype in FLOAT_DTYPES and X.flags.c_contiguous) else len(X)
    if sp.issparse(X):
        if X.format != "csr" or X.ndim != 2:
            return 0
        return 0 if X.dtype in FLOAT_DTYPES and X.indices.dtype == np.int32 else int(X.shape[0])
    if isinstance(X, list | tuple):
        return len(X)
    is_table = len(getattr(X, "shape", ())) == 2 and hasattr(X, "__getitem__")
    return X.shape[0] if is_table else 0


def partition_data(
    estimator_name: str,
    svm_type: SVMType,
    kernel: KernelLike,
    X: MatrixLike,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    n_jobs: int | None,
) -> PartitionedData | None:
    """Partition input for which `is_out_of_core(X)` is true.

    Returns None, without reading any data, if the estimator must be fitted in memory.
    """
    if callable(kernel) or kernel == "precomputed":
        if not is_dask_collection(X):
            return None  # The memory-mapped array is read in place.
        raise ValueError(
            "A precomputed or callable kernel is not supported when X is a Dask collection. "
            "Choose a built-in kernel, or pass X.compute()."
        )
    if svm_type not in (SVMType.C_SVC, SVMType.EPSILON_SVR):
        _check_in_memory_fit(estimator_name, X)
        return None
    y = require_y(y, estimator_name)
    if is_multi_output(y):
        raise ValueError(
            f"{estimator_name} trains out-of-core on this X, which needs a 1D y; got a y with "
            f"{np.shape(y)[1]} columns. Fit each column separately, or load X and y into memory."
        )
    builder = PartitionBuilder(estimator_name, svm_type.is_classifier)
    weights = 1.0 if sample_weight is None else sample_weight
    if is_dask_collection(X):
        from cusvm_plates.svm._dask import DaskPartitions

        return DaskPartitions.from_collections(builder, X, y, weights, n_jobs)
    y, weights = broadcast_to_rows(len(X), y, weights)
    return MemmapPartitions(builder, X, y, weights, n_jobs)


def _check_in_memory_fit(estimator_name: str, X: MatrixLike) -> None:
    """Warn that all of `X` will be loaded. Raise if it is a Dask collection or is too large."""
    reason = (
        f"{estimator_name} needs all its rows in memory; only GPUSVC and GPUSVR train out-of-core."
    )
    if is_dask_collection(X):
        raise ValueError(f"{reason} Use one of those, or pass X.compute().")
    required_bytes = X.size * MIN_IN_MEMORY_BYTES_PER_VALUE * (2 if count_rows_to_convert(X) else 1)
    reason += f" X will take at least {required_bytes / 1e9:.2g} GB"
    if required_bytes > (free_bytes := get_free_memory()):
        raise MemoryError(f"{reason}, and {free_bytes / 1e9:.2g} GB are free.")
    warnings.warn(f"{reason}.", stacklevel=6)


@dataclass(frozen=True)
class MemmapPartitions:
    """`PartitionedData` over row slices of an array. They run sequentially, each on all threads."""

    builder: PartitionBuilder
    X: np.ndarray  # (n_samples, n_features)
    y: np.ndarray  # (n_samples,)
    weights: np.ndarray  # (n_samples,)
    partition_n_jobs: int | None

    @property
    def solver_n_jobs(self) -> int | None:
        return self.partition_n_jobs

    def map_reduce[Result](
        self,
        work: Callable[[int, Partition], Result],
        merge: Callable[[list[Result]], Result],
        *,
        is_first_pass: bool = False,
    ) -> Result:
        results: list[Result] = []
        for index, start in enumerate(range(0, len(self.X), MEMMAP_PARTITION_ROWS)):
            rows = slice(start, start + MEMMAP_PARTITION_ROWS)
            partition = self.builder(
                self.X[rows], self.y[rows], self.weights[rows], validate=is_first_pass
            )
            results.append(work(index, partition))
            if len(results) == MERGE_FAN_IN:
                results = [merge(results)]
        return merge(results)
