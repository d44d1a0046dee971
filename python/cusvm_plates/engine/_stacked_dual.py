"""Combines the duals of several outputs into one batch, in which they share the kernel values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from cusvm_plates.engine._native import Batch, FeatureMatrix, Kernel
from cusvm_plates.engine._problems import Dual, Problems, compute_offsets, concatenate_ranges

# A search gathers each working set's kernel values from the cache. With more rows than this they
# come from main memory, and computing them is faster.
MAX_SEARCH_ROW_COUNT = 5000


class StackedDual(Dual):
    """A concatenation of duals, so `rows` has one entry for each output and row of X.

    Its batch has each row of X once, in ascending order, and so have the solutions' coefficients.
    """

    @classmethod
    def from_duals(cls, duals: Sequence[Dual]) -> Self:
        """The duals must have the same formulation, and the same bound for each row of X."""
        group_sizes = [np.diff(dual.group_start) for dual in duals]
        group_offsets = compute_offsets([*map(len, group_sizes)])
        problems = [
            replace(dual.problems, group=dual.problems.group + offset)
            for dual, offset in zip(duals, group_offsets, strict=False)
        ]
        return cls(
            rows=np.concatenate([dual.rows for dual in duals]),
            group_start=compute_offsets(np.concatenate(group_sizes)),
            bound=np.concatenate([dual.bound for dual in duals]),
            linear=np.concatenate([dual.linear for dual in duals]),
            problems=Problems.concatenate(problems),
            epsilon=duals[0].epsilon,
            nu=duals[0].nu,
        )

    def to_batch(self, X: FeatureMatrix, kernel: Kernel, tolerance: float | np.ndarray) -> Batch:
        """The outputs partition the rows differently, so each row is a group of its own."""
        batch, problems = super().to_batch(X, kernel, tolerance), self.problems
        is_used = np.bincount(self.rows) > 0
        rows, batch_indices = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[self.rows]
        shape = len(problems), len(rows)

        # Each variable of each problem becomes one span. `entries` indexes `self.rows`.
        lengths = np.diff(self.group_start)[problems.group]
        entries = concatenate_ranges(self.group_start[problems.group], lengths)
        span_start = compute_offsets(lengths)[problems.start]
        span_problems = np.repeat(np.arange(len(problems)), np.diff(span_start))
        # Variables in row order read a cached kernel row in one pass. Two constraints and held-out
        # values need the order by side.
        can_reorder = (batch.split == 0)[span_problems] & (not batch.has_two_constraints)
        keys = span_problems * len(rows) + can_reorder * batch_indices[entries]
        order = np.argsort(keys, kind="stable")
        entries = entries[order]
        span_rows = batch_indices[entries]

        bound, linear = np.empty(len(rows)), np.zeros(len(rows))
        bound[batch_indices] = self.bound
        if self.linear.any():
            linear = np.zeros(shape)
            linear[span_problems, span_rows] = self.linear[entries]
        if self.held_out:
            mask, split = self.held_out
            problem_masks = np.zeros(shape, bool)
            problem_masks[span_problems, span_rows] = mask[split[span_problems] - 1, entries]
            split = np.where(split > 0, np.arange(len(problems)) + 1, 0)
            batch = batch._replace(held_out=problem_masks, split=split)
        if (coefs := batch.initial_coefs) is not None:
            coefs = coefs._replace(indices=batch_indices[coefs.indices])
        return batch._replace(
            rows=rows,
            linear=linear,
            bound=bound,
            group_start=np.arange(len(rows) + 1),
            class_start=np.array([0, len(rows)]),
            # A search would skip the check of a linear kernel's duality gap.
            is_search=kernel.name != "linear" and len(rows) <= MAX_SEARCH_ROW_COUNT,
            span_start=span_start,
            span_group=span_rows,
            span_bound_type=np.repeat(problems.role, lengths)[order],
            span_scale=np.repeat(problems.scale, lengths)[order],
            initial_coefs=coefs,
        )
