"""Crossover from an interior point to a solution that SMO can resume from.

The solution is accurate to rounding error, and its non-free variables are exactly at a bound.
"""

import warnings

import numpy as np

from cusvm_plates.engine.fallback._interior_point import (
    MAX_ACCEPTABLE_GAP,
    TARGET_GAP,
    Point,
    QuadraticProgram,
    solve_qp,
)
from cusvm_plates.hardware import import_cupy

# A program that reaches both of these sizes is first solved on a sample.
MIN_VARIABLES_TO_SAMPLE = 12_000
MIN_VARIABLES_PER_COLUMN = 400
MIN_VARIABLES_TO_SELECT = 500  # by an estimate of the multipliers
SAMPLE_FRACTION = 0.2
NEAR_MARGIN_FRACTION = 0.12  # the variables that are then solved for, as a fraction of all
MAX_EXPANSION_COUNT = 5
MAX_RELATIVE_VIOLATION = 1e-7  # relative to the mean absolute cost
MAX_REFINEMENT_COUNT = 5
# From this number of directions on, only a point that SMO would reject is refined.
MIN_EXPENSIVE_REFINEMENT_RANK = 300
MIN_RELATIVE_SINGULAR_VALUE = 1e-13  # relative to the norm of the matrix
MAX_CONSTRAINT_ERROR = 1e-11  # the residual of an equality constraint, relative to its terms


def solve_with_crossover(
    program: QuadraticProgram, tolerance: float, gpu_id: int | None = None
) -> np.ndarray | None:
    """Return a feasible a (n_variables,) that is optimal up to rounding, or None on breakdown.

    With `gpu_id`, CuPy runs the interior-point iterations on that GPU.
    """
    point = solve_multilevel(program) if gpu_id is None else _solve_on_gpu(program, gpu_id)
    if not point.gap < MAX_ACCEPTABLE_GAP:
        return None
    rank = program.rank
    snapped = point.snap_to_bounds(program.bound).clip(0, program.bound)
    candidates = [_restore_constraints(program, snapped)]
    is_free = ~point.is_bound_active.any(axis=0)
    w = program.compute_residual(candidates[0])[:rank]
    gradient_changes = program.matrix[is_free, :rank] @ (w - point.multipliers[:rank])
    is_cheap = min(is_free.sum(), rank) < MIN_EXPENSIVE_REFINEMENT_RANK
    if is_cheap or np.ptp(gradient_changes) > tolerance:
        candidates.insert(0, _refine_free_variables(program, snapped))
    candidates = [a for a in candidates if _is_feasible(program, a)]
    if not candidates:
        return None
    objectives = np.array([program.compute_objective(a) for a in candidates])
    is_best = objectives <= objectives.min() + TARGET_GAP * abs(objectives.min())
    return candidates[np.argmax(is_best)]


def _solve_on_gpu(program: QuadraticProgram, gpu_id: int) -> Point:
    """Solve without sampling, because a GPU's iterations are bound by latency."""
    try:
        xp = import_cupy()
        # CuPy's default pool would keep the memory after the fit.
        with xp.cuda.Device(gpu_id), xp.cuda.using_allocator(xp.cuda.MemoryPool().malloc):
            return solve_qp(program.convert_arrays(xp.asarray))
    except Exception as error:  # CuPy's errors have no narrower common base
        message = (
            f"CuPy failed on cuda:{gpu_id}: {error}. The interior-point method runs on the CPU."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return solve_multilevel(program)


def _is_feasible(program: QuadraticProgram, a: np.ndarray) -> bool:
    constraint_errors = abs(program.compute_residual(a)[program.rank :])
    return bool((constraint_errors <= MAX_CONSTRAINT_ERROR * a.sum()).all())


def _restore_constraints(program: QuadraticProgram, a: np.ndarray) -> np.ndarray:
    """Satisfy E'a = totals by moving each free variable in proportion to its slack."""
    E, slacks = program.matrix[:, program.rank :], np.minimum(a, program.bound - a)
    slack_sums = slacks @ abs(E)
    residual = program.compute_residual(a)[program.rank :]
    fractions = residual / np.where(slack_sums > 0, slack_sums, 1)
    return np.asarray((a - slacks * (E @ fractions)).clip(0, program.bound))


def solve_multilevel(program: QuadraticProgram, estimate: np.ndarray | None = None) -> Point:
    """Solve a sample recursively, fix the variables far from its margin, and solve for the rest.

    If the program is too small to sample, the multipliers `estimate` may give that margin.
    """
    A, cost, bound = program.matrix, program.cost, program.bound
    if len(A) >= max(MIN_VARIABLES_TO_SAMPLE, MIN_VARIABLES_PER_COLUMN * A.shape[1]):
        is_sampled = np.random.default_rng(0).random(len(A)) < SAMPLE_FRACTION
        sample = program.restrict_to(is_sampled, np.zeros(len(A)))
        point = solve_multilevel(sample._replace(bound=sample.bound / SAMPLE_FRACTION))
    elif estimate is not None and len(A) >= MIN_VARIABLES_TO_SELECT:
        point = Point(np.empty(0), np.empty(0), estimate, 0.0)
    else:
        return solve_qp(program)
    gradient = A @ point.multipliers + cost
    is_bound_active = np.array([gradient >= 0, gradient < 0])
    a = np.where(gradient < 0, bound, 0)
    is_selected = abs(gradient) <= np.quantile(abs(gradient), NEAR_MARGIN_FRACTION)
    for _ in range(MAX_EXPANSION_COUNT):
        if not point.gap < MAX_ACCEPTABLE_GAP or 2 * is_selected.sum() > len(A):
            break
        point = solve_qp(program.restrict_to(is_selected, a))
        gradient = A @ point.multipliers + cost
        violations = np.where(is_selected, 0, np.where(a > 0, gradient, -gradient))
        is_violator = violations > MAX_RELATIVE_VIOLATION * abs(cost).mean()
        if point.gap < MAX_ACCEPTABLE_GAP and not is_violator.any():
            a[is_selected], is_bound_active[:, is_selected] = point.a, point.is_bound_active
            return point._replace(a=a, is_bound_active=is_bound_active)
        is_near_margin = abs(gradient) <= np.quantile(abs(gradient), NEAR_MARGIN_FRACTION / 2)
        is_selected |= is_violator | is_near_margin
    return solve_qp(program)


def _refine_free_variables(program: QuadraticProgram, a: np.ndarray) -> np.ndarray:
    """Take Newton steps on the free variables, to compensate for snapping the others to bounds."""
    (A, _, rank, cost, bound, _), a = program, a.copy()
    for _ in range(MAX_REFINEMENT_COUNT):
        free = np.flatnonzero((a > 0) & (a < bound))
        if len(free) == 0:
            break
        Z, E = A[free, :rank], A[free, rank:]
        E_pinv = np.linalg.pinv(E)
        U, singular_values, _ = np.linalg.svd(Z - E @ (E_pinv @ Z), full_matrices=False)
        is_kept = singular_values > MIN_RELATIVE_SINGULAR_VALUE * np.linalg.norm(Z)
        U, singular_values = U[:, is_kept], singular_values[is_kept]
        for _ in range(2):  # the second step corrects the rounding error of the first
            residual = program.compute_residual(a)
            constraint_step = -residual[rank:] @ E_pinv
            gradient = Z @ (residual[:rank] + constraint_step @ Z) + cost[free]
            gradient -= E @ (E_pinv @ gradient)
            a[free] += constraint_step - U @ (gradient @ U / singular_values**2)
        if ((a >= 0) & (a <= bound)).all():
            break
        a = _restore_constraints(program, a.clip(0, bound))
    return a
