"""Partitioned data, and the statistics that are collected from it before a fit."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._formulations import Groups, build_groups, get_class_weights
from cusvm_plates.engine._inputs import Parameters
from cusvm_plates.engine._matrix_utils import is_sparse, split_into_batches, to_dense
from cusvm_plates.engine._native import FeatureMatrix
from cusvm_plates.engine._problems import compute_offsets

MAX_ROW_COUNT = 2**31 - 1  # support_ is int32, as in scikit-learn
# Its multiples modulo 1 are a low-discrepancy sequence: they are evenly distributed over any range
# of rows, and cannot align with a period in the data.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Partition(NamedTuple):
    """Consecutive rows of the data."""

    X: FeatureMatrix  # (n_rows, n_features); unlike elsewhere, of any numeric dtype
    y: np.ndarray  # (n_rows,) regression targets or labels
    weights: np.ndarray  # (n_rows,) sample weights

    def compute_fingerprint(self) -> int:
        """Return a CRC-32 of every value of X, y and the weights, in their order."""
        X, checksum = self.X, 0
        # These dtypes hold pointers, or do not support the buffer protocol.
        y = np.array([*map(str, self.y)]) if self.y.dtype.kind in "OTMm" else self.y
        for array in (*((X.data, X.indices, X.indptr) if is_sparse(X) else (X,)), y, self.weights):
            for batch in split_into_batches(len(array), array[:1].size):
                checksum = zlib.crc32(np.ascontiguousarray(array[batch]).data, checksum)
        return checksum


class PartitionedData(Protocol):
    """A sequence of partitions, in a memory-mapped file or on a cluster."""

    @property
    def partition_n_jobs(self) -> int | None:
        """n_jobs for the task on one partition."""

    @property
    def solver_n_jobs(self) -> int | None:
        """n_jobs for the solver."""

    def map_reduce[Result](
        self,
        task: Callable[[int, Partition], Result],
        merge: Callable[[list[Result]], Result],
        /,
        *,
        is_first_pass: bool = False,
    ) -> Result:
        """Run task(index, partition) on each partition, and merge the results in their order.

        `merge` may receive its own results. The first pass also validates every value.
        """


class PartitionStats(NamedTuple):
    shape: tuple[int, int]
    fingerprint: int
    labels: np.ndarray  # in ascending order; empty without classes
    counts: np.ndarray  # the rows with a positive weight: for each label, or (1,) without classes


@dataclass(frozen=True)
class DatasetStats:
    """The shapes and class sizes that the first pass collects."""

    partitions: list[PartitionStats]
    labels: np.ndarray  # in ascending order; empty without classes

    @classmethod
    def from_partitions(cls, data: PartitionedData, *, is_classifier: bool) -> Self:
        task = functools.partial(_compute_partition_stats, is_classifier)
        partitions = data.map_reduce(task, _concatenate_lists, is_first_pass=True)
        non_empty = [stats for stats in partitions if stats.shape[0]]
        if not non_empty:
            raise ValueError("Found 0 samples, while a minimum of 1 is required.")
        if len(column_counts := {stats.shape[1] for stats in non_empty}) > 1:
            raise ValueError(
                "All partitions of X must have the same number of columns; "
                f"got {sorted(column_counts)}."
            )
        result = cls(partitions, np.unique(np.concatenate([stats.labels for stats in non_empty])))
        if result.shape[0] > MAX_ROW_COUNT:
            raise ValueError(f"X has {result.shape[0]:,} rows, and the limit is {MAX_ROW_COUNT:,}.")
        return result

    @property
    def shape(self) -> tuple[int, int]:
        row_counts, column_counts = zip(*(stats.shape for stats in self.partitions), strict=True)
        return sum(row_counts), max(column_counts)


def _compute_partition_stats(
    is_classifier: bool, _: int, partition: Partition
) -> list[PartitionStats]:
    y, is_included = partition.y, partition.weights > 0
    labels, counts = np.empty(0), np.array([is_included.sum()])
    if is_classifier:
        # Object arrays are slow to sort, so a set removes their duplicates first.
        labels = np.unique(np.array(list(set(y)), object) if y.dtype == object else y)
        counts = np.bincount(np.searchsorted(labels, y[is_included]), minlength=len(labels))
    return [PartitionStats(partition.X.shape, partition.compute_fingerprint(), labels, counts)]


def _concatenate_lists(lists: list[list[PartitionStats]]) -> list[PartitionStats]:
    return [stats for partitions in lists for stats in partitions]


class PartitionRows(NamedTuple):
    """The rows of one partition that are included in a fit. All arrays have shape (n_rows,)."""

    rows: np.ndarray  # indices within the partition
    groups: np.ndarray
    sorted_indices: np.ndarray  # see GlobalRowIndex
    sampling_keys: np.ndarray

    def select(self, selection: np.ndarray) -> Self:
        return type(self)(*(array[selection] for array in self))


@dataclass(frozen=True)
class GlobalRowIndex:
    """Gives each row a sorted index and a sampling key that do not depend on the partitioning.

    A sorted index is a row's index in the order by class, which is that of Groups.rows in an
    in-memory fit. Sampling keys are evenly distributed over [0, 1) within each class, so the rows
    whose key is below p are a stratified sample of the fraction p.
    """

    stats: DatasetStats
    groups: Groups  # the groups of all rows, with an empty `rows`
    partition_start: np.ndarray  # (n_partitions + 1,) row offsets
    first_sorted_indices: np.ndarray  # (n_partitions, n_groups)

    @classmethod
    def from_stats(cls, parameters: Parameters, stats: DatasetStats) -> Self:
        has_classes = len(stats.labels) > 0
        class_weights = get_class_weights(parameters, stats.labels) if has_classes else np.ones(1)
        counts = np.zeros((len(stats.partitions), len(class_weights)), np.int64)
        for partition_counts, partition in zip(counts, stats.partitions, strict=True):
            class_indices = np.searchsorted(stats.labels, partition.labels)
            partition_counts[class_indices if has_classes else [0]] = partition.counts
        sizes = counts.sum(axis=0) * (class_weights > 0)
        groups = build_groups(
            parameters, np.empty(0, np.intp), sizes, class_weights, stats.shape[0]
        )
        preceding_counts = (counts.cumsum(axis=0) - counts)[:, groups.class_indices]
        partition_start = compute_offsets([partition.shape[0] for partition in stats.partitions])
        return cls(stats, groups, partition_start, groups.start[:-1] + preceding_counts)

    @property
    def row_count(self) -> int:
        """Number of rows that are included in the fit."""
        return int(self.groups.start[-1])

    def index_partition(self, partition_index: int, partition: Partition) -> PartitionRows:
        """Return the partition's included rows, in the order of their sorted indices."""
        if partition.compute_fingerprint() != self.stats.partitions[partition_index].fingerprint:
            raise ValueError(
                f"The rows of partition {partition_index} of X, y or sample_weight, or their "
                "order, changed between two passes. Call persist() on a Dask collection that is "
                "random, or save it first. Do not write to a file during a fit."
            )
        labels, group_count = self.stats.labels, len(self.groups)
        rows = np.flatnonzero(partition.weights > 0)
        groups = np.zeros(len(rows), np.intp)
        if len(labels):
            # An excluded class has the group -1, so its rows sort first and are dropped.
            group_of_class = np.full(len(labels), -1, np.min_scalar_type(-group_count))
            group_of_class[self.groups.class_indices] = np.arange(group_count)
            groups = group_of_class[np.searchsorted(labels, partition.y[rows])]
            order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
            rows, groups = rows[order], groups[order].astype(np.intp)
        local_starts = compute_offsets(np.bincount(groups, minlength=group_count))[:-1]
        shifts = self.first_sorted_indices[partition_index] - local_starts
        sorted_indices = np.arange(len(rows)) + shifts[groups]
        multiples = (sorted_indices - self.groups.start[groups]) * GOLDEN_RATIO
        return PartitionRows(rows, groups, sorted_indices, multiples - np.floor(multiples))


def stack_rows(matrices: list[FeatureMatrix]) -> FeatureMatrix:
    """Concatenate matrices vertically. The result is sparse if any of them is."""
    if any(map(is_sparse, matrices)):
        return sp.vstack([X if is_sparse(X) else sp.csr_array(X) for X in matrices], "csr")
    return np.concatenate([to_dense(X) for X in matrices])
