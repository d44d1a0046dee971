"""Training over the partitions of a Dask array or data frame.

All work runs as ordinary tasks and no data is scattered, so Dask can recompute the results of a
lost worker.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from numpy.typing import ArrayLike

from cusvm_plates.engine import Partition, count_rows
from cusvm_plates.hardware import get_core_count
from cusvm_plates.svm._dask_chunks import (
    Collection,
    concatenate_chunks,
    get_client,
    is_single_run,
    suppress_large_graph_warning,
    to_aligned_chunks,
    to_delayed_constant,
    to_row_collection,
)
from cusvm_plates.svm._partition_builder import (
    MERGE_FAN_IN,
    PartitionBuilder,
    broadcast_to_rows,
    require_equal_lengths,
)
from cusvm_plates.svm._typing import MatrixLike
from cusvm_plates.svm._validation import is_dask_collection

# X is persisted during a fit if it needs at most this fraction of the workers' memory. Otherwise
# each pass reads it again.
MAX_PERSISTED_MEMORY_FRACTION = 0.25


def _measure_chunk(chunk: MatrixLike) -> tuple[int, int]:
    """Return the row count and the size in bytes."""
    return count_rows(chunk), sizeof(chunk)


@dataclass(frozen=True)
class _ChunkList:
    """A Dask collection as a list of chunks of consecutive rows."""

    chunks: list[Delayed]
    row_counts: Sequence[int]
    byte_count: int

    @classmethod
    def from_inputs(cls, inputs: list[MatrixLike]) -> list[Self]:
        """Return one instance per collection. Chunks of unknown size are computed to measure it."""
        collections = filter(is_dask_collection, inputs)
        chunk_lists = to_aligned_chunks(inputs)
        size_lists = [
            [(length, int(collection.nbytes / len(chunks))) for length in collection.chunks[0]]
            if isinstance(collection, da.Array) and not np.isnan(collection.size)
            else [delayed(_measure_chunk)(chunk) for chunk in chunks]
            for collection, chunks in zip(collections, chunk_lists, strict=True)
        ]
        return [
            cls(chunks, [length for length, _ in sizes], sum(nbytes for _, nbytes in sizes))
            for chunks, sizes in zip(chunk_lists, dask.compute(*size_lists), strict=True)
        ]

    def rechunk_like(self, other: Self) -> list[Delayed]:
        """Return the same rows in chunks with the row counts of `other`."""
        if self.row_counts == other.row_counts:
            return self.chunks
        offsets, new_chunks = np.cumsum([0, *self.row_counts]), []
        for start, stop in itertools.pairwise(np.cumsum([0, *other.row_counts]).tolist()):
            first_chunk = min(np.searchsorted(offsets, start, "right"), len(self.chunks)) - 1
            end_chunk = max(np.searchsorted(offsets, stop), first_chunk + 1)
            rows = slice(start - offsets[first_chunk], stop - offsets[first_chunk])
            new_chunks.append(delayed(_slice_chunks)(self.chunks[first_chunk:end_chunk], rows))
        return new_chunks


def _slice_chunks(chunks: list[MatrixLike], rows: slice) -> np.ndarray:
    return concatenate_chunks(chunks)[rows].copy()


def _split_like(values: np.ndarray, reference: _ChunkList) -> list[Delayed]:
    boundaries = np.cumsum(reference.row_counts)[:-1]
    return [to_delayed_constant(chunk) for chunk in np.split(values, boundaries)]


@dataclass(frozen=True)
class DaskPartitions:
    """`PartitionedData` over a Dask collection. Each task uses one thread, as Dask expects."""

    builder: PartitionBuilder
    chunks: list[tuple[Delayed, ...]]  # (X, y, weights) of each partition
    partition_n_jobs: int | None
    solver_n_jobs: int | None
    persist_after_first_pass: bool

    @classmethod
    def from_collections(
        cls,
        builder: PartitionBuilder,
        X: Collection,
        y: ArrayLike,
        weights: ArrayLike,
        n_jobs: int | None,
    ) -> Self:
        """Align `y` and `weights` with the chunks of `X`. They may be local or chunked any way."""
        inputs = [
            to_row_collection(array) if is_dask_collection(array) else array
            for array in (X, y, weights)
        ]
        with suppress_large_graph_warning():
            features, *columns = _ChunkList.from_inputs(inputs)
        sample_count, chunk_lists = sum(features.row_counts), [features.chunks]
        require_equal_lengths(sample_count, *(sum(column.row_counts) for column in columns))
        for values in (y, weights):
            if is_dask_collection(values):
                chunks = columns.pop(0).rechunk_like(features)
            elif np.isscalar(values):
                chunks = [delayed(np.full)(length, values) for length in features.row_counts]
            else:
                chunks = _split_like(broadcast_to_rows(sample_count, values)[0], features)
            chunk_lists.append(chunks)
        solver_n_jobs, can_persist = n_jobs, False
        if client := get_client():
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
            cluster_bytes = sum(worker["memory_limit"] or np.inf for worker in workers)
            can_persist = features.byte_count <= MAX_PERSISTED_MEMORY_FRACTION * cluster_bytes
            # Columns of data frames come from one run of their graph. Other inputs are read once
            # before they are persisted, so that the fingerprints reveal a random graph.
            is_aligned = is_single_run([array for array in inputs if not np.isscalar(array)])
            indices_to_persist = [
                index
                for index, array in enumerate(inputs)
                if (can_persist and is_aligned) or not is_dask_collection(array)
            ]
            with suppress_large_graph_warning():
                persisted = dask.persist(*(chunk_lists[index] for index in indices_to_persist))
                for index, chunks in zip(indices_to_persist, persisted, strict=True):
                    chunk_lists[index] = chunks
            # Starting a local cluster sets OMP_NUM_THREADS to 1 in this process too.
            solver_n_jobs = n_jobs or get_core_count()
        chunks = list(zip(*chunk_lists, strict=True))
        return cls(builder, chunks, n_jobs or 1, solver_n_jobs, can_persist)

    def map_reduce[Result](
        self,
        work: Callable[[int, Partition], Result],
        merge: Callable[[list[Result]], Result],
        *,
        is_first_pass: bool = False,
    ) -> Result:
        task = to_delayed_constant(_PartitionTask(self.builder, work, is_first_pass))
        run_task = delayed(_run_task, name="score")
        results = [run_task(task, index, *chunks) for index, chunks in enumerate(self.chunks)]
        while len(results) > 1:
            starts = range(0, len(results), MERGE_FAN_IN)
            results = [delayed(merge)(results[start : start + MERGE_FAN_IN]) for start in starts]
        with suppress_large_graph_warning():
            result = results[0].compute()
            if is_first_pass and self.persist_after_first_pass:
                self.chunks[:] = dask.persist(*self.chunks)
        return result


@dataclass(frozen=True)
class _PartitionTask[Result]:
    """The arguments that all partitions share in one pass."""

    builder: PartitionBuilder
    function: Callable[[int, Partition], Result]
    validate: bool


def _run_task[Result](
    task: _PartitionTask[Result], index: int, X: MatrixLike, y: ArrayLike, weights: ArrayLike
) -> Result:
    return task.function(index, task.builder(X, y, weights, validate=task.validate))
