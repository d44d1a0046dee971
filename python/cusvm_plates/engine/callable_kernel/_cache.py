"""The kernel cache through which the solver reads a user-supplied kernel function."""

import numpy as np

from cusvm_plates.engine._inputs import InputMatrix, Parameters
from cusvm_plates.engine.callable_kernel._lazy_matrix import LazyKernelMatrix
from cusvm_plates.engine.devices import choose_device, compute_cache_bytes, get_cpu_device
from cusvm_plates.hardware import get_free_memory, to_host

# Up to this size, computing one triangle of the matrix is cheaper than computing rows on demand.
MAX_MATERIALIZED_ROWS = 1024
CHUNK_VALUE_COUNT = 2**17  # the values copied from the cache at a time; they fit the CPU's cache
GATHER_COST_RATIO = 4  # the cost per value of a gather over that of a contiguous read
# The cached rows are compacted once the targets are fewer than this fraction of the columns.
COMPACTION_FRACTION = 0.9
INVALID_INDEX = -1


def materialize_if_cheaper(
    X: InputMatrix, parameters: Parameters, *, is_shared: bool
) -> InputMatrix:
    """Compute a LazyKernelMatrix in full if it fits the cache and most of it would be needed.

    Most of it is needed if it is small or if many problems share it (`is_shared`). A GPU can use it
    only in full. Any other X is returned as it is.
    """
    if not isinstance(X, LazyKernelMatrix):
        return X
    row_count = X.shape[0]
    needs_gpu = choose_device(parameters.device).name != "cpu" or X.is_on_gpu
    cache_bytes = compute_cache_bytes(parameters.cache_size, get_cpu_device(), row_count)
    fits_cache = row_count**2 * np.float64().itemsize <= min(cache_bytes, get_free_memory())
    is_cheaper = row_count <= MAX_MATERIALIZED_ROWS or is_shared or needs_gpu
    return X.materialize() if fits_cache and is_cheaper else X


class CallableKernelCache:
    """Implements the operations of csrc/core/kernel_callback.hpp. It is not thread-safe.

    All row indices refer to Batch.rows.

    Each slot holds one kernel row, restricted to a set of columns that all slots share. If the full
    matrix fits, that set is all rows, and no kernel row is computed twice. Otherwise it follows the
    solver's active set, so that more slots fit as that shrinks, and the least recently used slot is
    evicted.
    """

    def __init__(self, X: LazyKernelMatrix, rows: np.ndarray, cache_bytes: int) -> None:
        self._X, row_count = X[rows, rows], len(rows)
        diagonal = X.diagonal()
        # (len(X), 1) norms of the rows in feature space
        self.norms = np.sqrt(abs(diagonal), dtype=float)[:, None]
        capacity = min(cache_bytes, get_free_memory()) // diagonal.itemsize
        # The operating system commits these pages only when they are first written.
        self._buffer = np.empty(min(capacity, row_count**2), diagonal.dtype)
        self._holds_full_matrix = capacity >= row_count**2
        self._clock = 0
        self._reset(np.arange(row_count))

    def _reset(self, columns: np.ndarray) -> None:
        """Empty the cache, and lay out its slots for these columns."""
        row_count = self._X.shape[0]
        self._columns = np.unique(columns)
        width = len(self._columns)
        slot_count = min(len(self._buffer) // width, row_count)
        self._slots = self._buffer[: slot_count * width].reshape(slot_count, width)
        self._column_of_row, self._slot_of_row = np.full((2, row_count), INVALID_INDEX)
        self._column_of_row[self._columns] = np.arange(width)
        self._row_of_slot, self._last_use = np.full((2, slot_count), INVALID_INDEX)

    def _compact(self, columns: np.ndarray) -> None:
        """Restrict the cached rows to a subset of their columns, in place."""
        old_slots, old_column_of_row = self._slots, self._column_of_row
        rows, last_use = self._row_of_slot, self._last_use
        self._reset(columns)
        used_slots = np.flatnonzero(rows != INVALID_INDEX)
        kept_columns = old_column_of_row[self._columns]
        for slot in used_slots:  # in ascending order, so that none is overwritten before it moves
            self._slots[slot] = old_slots[slot, kept_columns]
        self._row_of_slot[used_slots] = rows[used_slots]
        self._last_use[used_slots] = last_use[used_slots]
        self._slot_of_row[rows[used_slots]] = used_slots

    def compute_submatrix(self, rows: np.ndarray) -> np.ndarray:
        """Return K(rows, rows)."""
        columns, slots = self._column_of_row[rows], self._slot_of_row[rows]
        is_cached = (slots != INVALID_INDEX) & (columns != INVALID_INDEX).all()
        hits, misses = np.flatnonzero(is_cached), np.flatnonzero(~is_cached)
        values = np.empty((len(rows), len(rows)))
        values[hits] = self._slots[np.ix_(slots[hits], columns)]
        values[np.ix_(misses, hits)] = values[np.ix_(hits, misses)].T
        values[np.ix_(misses, misses)] = np.asarray(self._X[rows[misses], rows[misses]])
        return values

    def compute_product(
        self, rows: np.ndarray, delta_beta: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Return delta_beta @ K(rows, targets), shape (len(targets),)."""
        if (self._column_of_row[targets] == INVALID_INDEX).any():
            self._reset(targets)
        elif not self._holds_full_matrix and len(targets) < COMPACTION_FRACTION * len(
            self._columns
        ):
            self._compact(targets)
        rows, inverse = np.unique(rows, return_inverse=True)
        delta_beta = np.bincount(inverse, delta_beta)
        self._load_rows(rows)
        is_cached = self._slot_of_row[rows] != INVALID_INDEX
        sums = self._sum_cached_rows(
            self._slot_of_row[rows[is_cached]], delta_beta[is_cached], self._column_of_row[targets]
        )
        uncached_deltas = delta_beta[~is_cached]
        for row_range, columns, tile in self._X[rows[~is_cached], targets].iterate_tiles():
            sums[columns] += uncached_deltas[row_range] @ to_host(tile)
        return sums

    def _load_rows(self, rows: np.ndarray) -> None:
        """Compute and cache as many of the missing rows as fit without evicting any of `rows`."""
        self._clock += 1
        slots = self._slot_of_row[rows]
        self._last_use[slots[slots != INVALID_INDEX]] = self._clock
        evictable = np.flatnonzero(self._last_use < self._clock)
        new_rows = rows[slots == INVALID_INDEX][: len(evictable)]
        if len(new_rows) == 0:
            return
        slots = evictable[np.argsort(self._last_use[evictable], kind="stable")[: len(new_rows)]]
        evicted_rows = self._row_of_slot[slots]
        self._slot_of_row[evicted_rows[evicted_rows != INVALID_INDEX]] = INVALID_INDEX
        self._slot_of_row[new_rows] = slots
        self._row_of_slot[slots] = new_rows
        self._last_use[slots] = self._clock
        for row_range, columns, tile in self._X[new_rows, self._columns].iterate_tiles():
            self._slots[slots[row_range], columns] = to_host(tile)

    def _sum_cached_rows(
        self, slots: np.ndarray, factors: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return factors @ self._slots[slots][:, columns], shape (len(columns),)."""
        use_gather = GATHER_COST_RATIO * len(columns) < len(self._columns)
        sums = np.zeros(len(columns) if use_gather else len(self._columns))
        chunk_size = CHUNK_VALUE_COUNT // len(sums) + 1
        for start in range(0, len(slots), chunk_size):
            chunk = slots[start : start + chunk_size]
            values = self._slots[np.ix_(chunk, columns)] if use_gather else self._slots[chunk]
            sums += factors[start : start + chunk_size] @ values
        return sums if use_gather else sums[columns]
