"""The common form in which every formulation is passed to the extension."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._native import Batch, BoundType, CSRArrays, FeatureMatrix, Kernel

POSITIVE = int(BoundType.POSITIVE)
NEGATIVE = int(BoundType.NEGATIVE)
EITHER = int(BoundType.EITHER)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, start + length) for each start and length."""
    ends = np.cumsum(lengths)
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - (ends - lengths), lengths))


def compute_offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the prefix sums of `lengths` from 0, shape (len(lengths) + 1,)."""
    return np.concatenate([[0], np.cumsum(lengths)])


@dataclass(frozen=True)
class Problems:
    """A list of problems in CSR layout.

    Each problem is a list of spans, with the positive spans first. A span is one group of rows
    within one problem.
    """

    start: np.ndarray  # (n_problems + 1,) offsets into the arrays below
    group: np.ndarray  # (n_spans,) group indices
    role: np.ndarray  # (n_spans,) the signs that β may take: POSITIVE, NEGATIVE or EITHER
    scale: np.ndarray  # (n_spans,) factors on the rows' bounds

    @classmethod
    def from_sides(cls, sides: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Self:
        """Create one problem for each pair (positive groups, negative groups)."""
        group_lists = [groups for pair in sides for groups in pair]
        lengths = list(map(len, group_lists))
        role = np.repeat(np.tile([POSITIVE, NEGATIVE], len(group_lists) // 2), lengths)
        group = np.concatenate(group_lists).astype(np.intp)
        return cls(compute_offsets(lengths)[::2], group, role, np.ones(len(role)))

    @classmethod
    def concatenate(cls, problem_lists: Sequence[Self]) -> Self:
        arrays = ((np.diff(p.start), p.group, p.role, p.scale) for p in problem_lists)
        lengths, group, role, scale = map(np.concatenate, zip(*arrays, strict=True))
        return cls(compute_offsets(lengths), group, role, scale)

    def __len__(self) -> int:
        return len(self.start) - 1

    def take(self, indices: np.ndarray) -> Self:
        lengths = np.diff(self.start)[indices]
        spans = concatenate_ranges(self.start[indices], lengths)
        start = compute_offsets(lengths)
        return type(self)(start, self.group[spans], self.role[spans], self.scale[spans])

    def scale_bounds(self, factors: float | np.ndarray) -> Self:
        return replace(self, scale=self.scale * factors)

    def sum_by_side(self, span_values: np.ndarray) -> np.ndarray:
        """Sum (n_spans,) values to (n_problems, 2): over the positive spans and over the others."""
        by_side = span_values[:, None] * ((self.role == POSITIVE)[:, None] == [True, False])
        return np.asarray(np.add.reduceat(by_side, self.start[:-1]))


class HeldOutRows(NamedTuple):
    """Rows that keep β = 0 in a problem and are only scored."""

    mask: np.ndarray  # (n_splits, n_rows)
    split: np.ndarray  # (n_problems,): 0 for no held-out rows, or 1 + the problem's row in `mask`


@dataclass(frozen=True)
class Dual:
    """For each problem, minimise β'Kβ/2 + linear'β + epsilon |β|₁ subject to |β| ≤ scale * bound.

    Without `nu`, β sums to zero. With `nu`, |β| sums to nu times the sum of the bounds, half of it
    on each side.
    """

    rows: np.ndarray  # (n_rows,) indices into X, ordered by group
    group_start: np.ndarray  # (n_groups + 1,) offsets into `rows`
    bound: np.ndarray  # (n_rows,)
    linear: np.ndarray  # (n_rows,)
    problems: Problems
    epsilon: float = 0.0
    nu: float | None = None
    held_out: HeldOutRows | None = None
    warm_start: sp.csr_array | None = None  # (n_problems, n_rows) approximate β
    # The regularisation path: each problem is solved for each ascending factor on `bound`.
    path: Sequence[float] = (1.0,)
    # (n_classes + 1,) offsets into `rows`. Only for a search, where groups subdivide the classes.
    class_start: np.ndarray | None = None

    def to_batch(self, X: FeatureMatrix, kernel: Kernel, tolerance: float | np.ndarray) -> Batch:
        problems = self.problems
        mask, split = self.held_out or (np.empty(0, bool), np.zeros(len(problems), np.int32))
        starts_at_zero = self.nu is None and self.warm_start is None
        return Batch(
            X=X,
            kernel=kernel,
            rows=self.rows,
            linear=self.linear,
            bound=self.bound,
            group_start=self.group_start,
            class_start=self.group_start if self.class_start is None else self.class_start,
            epsilon=self.epsilon,
            has_two_constraints=self.nu is not None and NEGATIVE in problems.role,
            path=np.array(self.path),
            is_search=self.class_start is not None,
            span_start=problems.start,
            span_group=problems.group,
            span_bound_type=problems.role,
            span_scale=problems.scale,
            tolerance=np.full(len(problems), tolerance),
            held_out=mask,
            split=split,
            initial_coefs=None if starts_at_zero else self._build_initial_points(),
        )

    def get_variables(self, problem_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a problem's indices into `rows` in span order, and their roles and bounds.

        The bound of a held-out row is 0.
        """
        problems = self.problems
        spans = slice(*problems.start[problem_index : problem_index + 2])
        starts = self.group_start[problems.group[spans]]
        lengths = self.group_start[problems.group[spans] + 1] - starts
        rows = concatenate_ranges(starts, lengths)
        roles = np.repeat(problems.role[spans], lengths)
        bounds = np.repeat(problems.scale[spans], lengths) * self.bound[rows]
        if self.held_out and (split := self.held_out.split[problem_index]):
            bounds[self.held_out.mask[split - 1, rows]] = 0
        return rows, roles, bounds

    def _iterate_sides(self, problem_index: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each sign that β may take, the rows that may take it, and their bounds."""
        rows, roles, bounds = self.get_variables(problem_index)
        for sign, mask in ((1, roles != NEGATIVE), (-1, roles != POSITIVE)):
            if mask.any():
                yield sign, rows[mask], bounds[mask]

    def _build_initial_points(self) -> CSRArrays:
        scratch = np.zeros(len(self.rows))
        points = (self._build_initial_point(index, scratch) for index in range(len(self.problems)))
        rows, betas = zip(*points, strict=True)
        indptr = compute_offsets([*map(len, rows)])
        return CSRArrays(indptr, np.concatenate(rows), np.concatenate(betas))

    def _build_initial_point(
        self, problem_index: int, scratch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the non-zero values of a feasible β near the warm start.

        `scratch` has shape (n_rows,) and is all zeros on entry and on return.
        """
        signs, side_rows, bounds = zip(*self._iterate_sides(problem_index), strict=True)
        warm_rows = np.empty(0, np.intp)
        if self.warm_start is not None:
            entries = slice(*self.warm_start.indptr[problem_index : problem_index + 2])
            warm_rows = self.warm_start.indices[entries]
            scratch[warm_rows] = self.warm_start.data[entries]
        # alpha = |β|, with one array for each side.
        alphas = [
            np.maximum(sign * scratch[rows], 0) for sign, rows in zip(signs, side_rows, strict=True)
        ]
        scratch[warm_rows] = 0

        if self.nu is None:
            total = min(np.minimum(*pair).sum() for pair in zip(alphas, bounds, strict=True))
        else:
            bound_sums = [bound.sum() for bound in bounds]
            # In regression both sides have the same rows, whose bounds count only once.
            total_bound = bound_sums[0] if side_rows[0][0] == side_rows[-1][0] else sum(bound_sums)
            total = min(self.nu * total_bound / len(side_rows), *bound_sums)
            alphas = [alpha * (total / alpha.sum()) if alpha.any() else alpha for alpha in alphas]
        sides = zip(signs, alphas, bounds, strict=True)
        beta = np.concatenate(
            [sign * _adjust_to_sum(total, alpha, bound) for sign, alpha, bound in sides]
        )
        return np.concatenate(side_rows)[beta != 0], beta[beta != 0]


def _adjust_to_sum(total: float, alpha: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Return `alpha` within [0, bound] and summing to `total`. The first rows take any deficit."""
    # A variable at its bound must not become free through the rounding error of a rescaling.
    alpha = np.where(alpha > bound * (1 - 1e-13), bound, alpha)
    deficit = total - alpha.sum()
    if abs(deficit) <= 1e-12 * total:
        return alpha
    if deficit < 0:
        return alpha * (total / alpha.sum())
    slack = np.minimum(bound - alpha, deficit)
    return np.minimum(alpha + np.clip(deficit - (np.cumsum(slack) - slack), 0, slack), bound)
