"""Platt scaling: one sigmoid for each binary SVM, fitted to held-out decision values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cusvm_plates.engine._inputs import Parameters
from cusvm_plates.engine._native import CPU
from cusvm_plates.engine._problems import Dual, HeldOutRows, compute_offsets
from cusvm_plates.engine._solver import Solutions, Solver

# The folds serve only to fit a sigmoid, whose sampling error is usually far above this tolerance.
COARSE_FOLD_COUNT = 3
COARSE_TOLERANCE = 0.1
# That holds while the mean decision values of the two sides differ by at least this, which is half
# the distance between the margins. With a small C or an extreme gamma they are closer and the
# sigmoid is steep, so it is fitted again from more folds, solved to the full tolerance.
MIN_SEPARATION = 1.0
FINE_FOLD_COUNT = 5
MIN_PROBABILITY = 1e-7  # as in LIBSVM


def get_rng(parameters: Parameters) -> np.random.RandomState:
    seed = parameters.random_state
    return seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)


def solve_with_sigmoids(
    solver: Solver,
    dual: Dual,
    row_weights: np.ndarray | None = None,
    group_rngs: Sequence[np.random.RandomState] = (),
) -> tuple[Solutions, np.ndarray]:
    """Solve the problems and their folds in one batch. Also return A and B, (2, n_problems).

    In the sigmoid fit, each of `dual.rows` counts `row_weights` (n_rows,) times. `group_rngs`
    (n_groups,) draw the folds of each group. By default all groups use `random_state`.
    """
    tol = float(solver.parameters.tol)
    rngs = group_rngs or [get_rng(solver.parameters)] * (len(dual.group_start) - 1)
    problem_count = len(dual.problems)
    all_problems = np.arange(problem_count)
    coarse_dual, sizes = _add_folds(dual, rngs, COARSE_FOLD_COUNT, all_problems, all_problems)
    fold_tolerance = tol if dual.nu is not None else max(tol, COARSE_TOLERANCE)
    tolerances = np.repeat(
        [tol, fold_tolerance], [problem_count, COARSE_FOLD_COUNT * problem_count]
    )
    solutions = solver.solve(coarse_dual, tolerances)
    weights = _get_held_out_weights(row_weights, coarse_dual)
    sigmoids, separations = _fit_sigmoids(
        solutions.held_out_values, weights, sizes, solver.thread_count
    )

    steep_problems = np.flatnonzero(separations < MIN_SEPARATION)
    if steep_problems.size and dual.nu is None:
        # The folds' decision values must be distributed as the final SVM's are. Raising C in
        # inverse proportion to the number of rows matches the scale, and a shift matches the mean.
        fine_dual, sizes = _add_folds(dual, rngs, FINE_FOLD_COUNT, all_problems[:0], steep_problems)
        problems = fine_dual.problems.scale_bounds(FINE_FOLD_COUNT / (FINE_FOLD_COUNT - 1))
        fine_solutions = solver.solve(replace(fine_dual, problems=problems))
        final_means = np.repeat(solutions.mean_values[steep_problems], FINE_FOLD_COUNT)
        shifts = final_means - fine_solutions.mean_values
        values = fine_solutions.held_out_values + np.repeat(shifts, sizes.sum(axis=2).ravel())
        weights = _get_held_out_weights(row_weights, fine_dual)
        sigmoids[:, steep_problems], _ = _fit_sigmoids(values, weights, sizes, solver.thread_count)
    return solutions[:problem_count], sigmoids


def _add_folds(
    dual: Dual,
    group_rngs: Sequence[np.random.RandomState],
    fold_count: int,
    full_problems: np.ndarray,
    folded_problems: np.ndarray,
) -> tuple[Dual, np.ndarray]:
    """Return a dual of `full_problems`, followed by the folds of each of `folded_problems`.

    Also returns the numbers of held-out rows by side, (len(folded_problems), fold_count, 2).
    """
    sizes = np.diff(dual.group_start)
    permutations = [rng.permutation(size) for rng, size in zip(group_rngs, sizes, strict=True)]
    row_folds = np.concatenate(permutations) % fold_count
    # A class's only row is never held out: it would score as the other side and invert the sigmoid.
    mask = (row_folds == np.arange(fold_count)[:, None]) & np.repeat(sizes > 1, sizes)
    sources = np.concatenate([full_problems, np.repeat(folded_problems, fold_count)])
    split = np.concatenate(
        [np.zeros_like(full_problems), np.tile(np.arange(fold_count) + 1, len(folded_problems))]
    )
    problems = dual.problems.take(sources)
    group_counts = np.add.reduceat(mask, dual.group_start[:-1], axis=1, dtype=np.intp)
    side_counts = problems.sum_by_side(
        group_counts[np.repeat(split - 1, np.diff(problems.start)), problems.group]
    )
    warm_start = None if dual.warm_start is None else dual.warm_start[sources]
    held_out = HeldOutRows(mask, split)
    folded_dual = replace(dual, problems=problems, held_out=held_out, warm_start=warm_start)
    return folded_dual, side_counts[len(full_problems) :].reshape(-1, fold_count, 2)


def _get_held_out_weights(row_weights: np.ndarray | None, dual: Dual) -> np.ndarray | None:
    """Return the weights of the held-out rows, in the order of Solutions.held_out_values."""
    if row_weights is None or dual.held_out is None:
        return None
    mask, splits = dual.held_out
    folds = ((split, dual.get_variables(index)[0]) for index, split in enumerate(splits) if split)
    return np.concatenate([row_weights[rows[mask[split - 1, rows]]] for split, rows in folds])


def _fit_sigmoids(
    values: np.ndarray, weights: np.ndarray | None, sizes: np.ndarray, thread_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B (2, n_problems), and the difference between each problem's two side means.

    `sizes` (n_problems, n_folds, 2) gives the lengths of the consecutive segments of `values`.
    """
    is_positive = np.repeat(np.tile([True, False], sizes.size // 2), sizes.ravel())
    start = compute_offsets(sizes.sum(axis=(1, 2)))
    # A side without held-out rows, which is a class of one row, gets one value on its margin.
    problems, sides = np.nonzero(sizes.sum(axis=1) == 0)
    values = np.insert(values, start[problems], 1.0 - 2 * sides)
    weights = np.ones(len(values)) if weights is None else np.insert(weights, start[problems], 1.0)
    is_positive = np.insert(is_positive, start[problems], sides == 0)
    start = start + np.searchsorted(problems, np.arange(len(start)))
    positive_means, negative_means = (
        np.add.reduceat(values * side_weights, start[:-1])
        / np.add.reduceat(side_weights, start[:-1])
        for side_weights in (weights * is_positive, weights * ~is_positive)
    )
    sigmoids = CPU.fit_sigmoids(values, is_positive, weights, start, thread_count).T
    return sigmoids, positive_means - negative_means


def apply_sigmoids(values: np.ndarray, sigmoids: np.ndarray) -> np.ndarray:
    """Overwrite decision values f (n_rows, n_outputs) with P(positive) = 1 / (1 + exp(A f + B))."""
    values *= sigmoids[0]
    values += sigmoids[1]
    np.exp(values.clip(None, 100, out=values), out=values)
    values += 1
    np.reciprocal(values, out=values)
    return values.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY, out=values)
