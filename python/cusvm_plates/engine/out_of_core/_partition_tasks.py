"""The tasks that run on each partition: drawing the initial sample, and finding violators.

On a cluster these objects and their results are pickled between processes.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from cusvm_plates import hardware
from cusvm_plates.engine._matrix_utils import (
    count_values_per_row,
    is_sparse,
    split_into_batches,
    to_float,
)
from cusvm_plates.engine._native import CPU, FeatureMatrix
from cusvm_plates.engine.out_of_core._margins import SlackEvaluator
from cusvm_plates.engine.out_of_core._partitions import (
    GlobalRowIndex,
    Partition,
    PartitionRows,
    stack_rows,
)


@dataclass(frozen=True)
class Candidates:
    """Rows that may become support vectors, in the order of their sorted indices."""

    X: FeatureMatrix  # (n_rows, n_features); the other fields have shape (n_rows,)
    y: np.ndarray  # regression targets or group indices
    weights: np.ndarray
    row_indices: np.ndarray  # indices into the whole data set
    sorted_indices: np.ndarray  # see GlobalRowIndex
    priority: np.ndarray  # if there are too many candidates, the lowest priorities are dropped

    @classmethod
    def from_partition(
        cls,
        index: GlobalRowIndex,
        partition_index: int,
        partition: Partition,
        selected: PartitionRows,
        priority: np.ndarray,
    ) -> Self:
        rows = selected.rows
        return cls(
            X=to_float(partition.X[rows]),
            y=selected.groups if len(index.stats.labels) else partition.y[rows],
            weights=partition.weights[rows],
            row_indices=index.partition_start[partition_index] + rows,
            sorted_indices=selected.sorted_indices,
            priority=priority,
        )

    @classmethod
    def merge(cls, subsets: list[Self], max_count: int | None = None) -> Self:
        """Return the `max_count` candidates of the highest priority in all `subsets`."""
        subsets = [subset for subset in subsets if len(subset)] or subsets[:1]
        names = [field.name for field in fields(cls)][1:]
        arrays = (np.concatenate([getattr(subset, name) for subset in subsets]) for name in names)
        merged = cls(stack_rows([subset.X for subset in subsets]), *arrays)
        kept = np.lexsort([merged.sorted_indices, -merged.priority])[:max_count]
        return merged[kept[np.argsort(merged.sorted_indices[kept])]]

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))


class Sample(NamedTuple):
    candidates: Candidates  # the priority is 1 for a sampled row, and 0 for one that was required
    moments: np.ndarray  # (n_batches, 3): row count, mean and variance of each batch of all rows


@dataclass(frozen=True)
class SamplingTask:
    """Draws a partition's rows of the initial sample."""

    index: GlobalRowIndex
    fractions: np.ndarray  # (n_groups,) sampling fractions
    # The rows in these two arrays are returned even if they are not sampled.
    required_sorted_indices: np.ndarray
    required_row_indices: np.ndarray
    needs_moments: bool
    n_jobs: int | None

    def __call__(self, partition_index: int, partition: Partition) -> Sample:
        included = self.index.index_partition(partition_index, partition)
        row_indices = self.index.partition_start[partition_index] + included.rows
        is_sampled = included.sampling_keys < self.fractions[included.groups]
        is_required = np.isin(included.sorted_indices, self.required_sorted_indices)
        is_required |= np.isin(row_indices, self.required_row_indices)
        selection = np.flatnonzero(is_sampled | is_required)
        priority = is_sampled[selection].astype(float)
        candidates = Candidates.from_partition(
            self.index, partition_index, partition, included.select(selection), priority
        )
        moments, thread_count = [], hardware.get_thread_count(self.n_jobs)
        rows = np.sort(included.rows) if self.needs_moments else included.rows[:0]
        for batch in split_into_batches(len(rows), count_values_per_row(partition.X)):
            X = to_float(partition.X[rows[batch]])
            row_count, column_count = X.shape
            mean = (X.data if is_sparse(X) else X).sum(dtype=float) / row_count / column_count
            moments.append(
                (row_count, mean, CPU.compute_variance(X, np.arange(row_count), thread_count))
            )
        return Sample(candidates, np.reshape(moments, (-1, 3)))


def merge_samples(samples: list[Sample]) -> Sample:
    candidates, moments = zip(*samples, strict=True)
    return Sample(Candidates.merge(list(candidates)), np.concatenate(moments))


def compute_pooled_variance(moments: np.ndarray) -> float:
    """Return the variance of all values from Sample.moments."""
    counts, means, variances = moments.T
    deviations = means - means[0]  # so that equal means give exactly zero
    deviations -= np.average(deviations, weights=counts)
    return float(np.average(variances + deviations**2, weights=counts))


class PassResult(NamedTuple):
    candidates: Candidates
    violator_count: int
    max_violation: float  # 0 if no slack is negative
    # A lower bound on the slack of the rows that were not returned, and an upper bound on their
    # norm in feature space. They are -inf and inf unless the pass was exact.
    min_excluded_slack: float
    max_norm: float


@dataclass(frozen=True)
class ScoringTask:
    """Finds a partition's rows inside or near the margin, except those that are candidates."""

    index: GlobalRowIndex
    evaluator: SlackEvaluator
    fraction: float  # only the rows whose sampling key is below this are scored
    skipped_indices: np.ndarray  # the current candidates' sorted indices, in ascending order
    slack_threshold: float  # the rows with a lower slack are returned
    tolerance: float  # a violator has a slack below -tolerance
    max_count: int
    exact: bool  # set for a pass over all rows, which may be the last
    n_jobs: int | None

    def __call__(self, partition_index: int, partition: Partition) -> PassResult:
        scored = self.index.index_partition(partition_index, partition)
        scored = scored.select(scored.sampling_keys < self.fraction)
        insertion_indices = np.searchsorted(self.skipped_indices, scored.sorted_indices)
        next_skipped = self.skipped_indices.take(insertion_indices, mode="clip")
        scored = scored.select(next_skipped != scored.sorted_indices)
        evaluator, model = self.evaluator, self.evaluator.model
        y = scored.groups if model.classes else partition.y[scored.rows]
        model.prepare_device(int(self.fraction * self.index.row_count), model.parameters.device)
        slack = evaluator.compute_slack(partition.X, scored.rows, y, self.n_jobs, exact=self.exact)

        # The worst violators are mostly mislabelled, and a model of those alone would be far from
        # optimal. So violators are ranked by their sampling keys, and only the others by slack.
        is_violator = slack < -self.tolerance
        priority = np.where(is_violator, 2 - scored.sampling_keys, -self.tolerance - slack)
        kept = np.flatnonzero(slack < self.slack_threshold)
        kept = np.sort(kept[np.argsort(-priority[kept], kind="stable")[: self.max_count]])
        candidates = Candidates.from_partition(
            self.index, partition_index, partition, scored.select(kept), priority[kept]
        )
        min_excluded_slack, max_norm = -np.inf, np.inf
        if self.exact:
            min_excluded_slack = np.delete(slack, kept).min(initial=np.inf) - evaluator.error_bound
            max_norm = evaluator.compute_max_norm(partition.X, scored.rows, self.n_jobs)
        return PassResult(
            candidates, int(is_violator.sum()), -slack.min(initial=0), min_excluded_slack, max_norm
        )


def merge_pass_results(max_count: int, results: list[PassResult]) -> PassResult:
    subsets, violator_counts, violations, slacks, norms = zip(*results, strict=True)
    min_excluded_slack = min(slacks) if sum(map(len, subsets)) <= max_count else -np.inf
    candidates = Candidates.merge(list(subsets), max_count)
    return PassResult(
        candidates, sum(violator_counts), max(violations), min_excluded_slack, max(norms)
    )
