"""Mehrotra's interior-point method for one problem whose kernel matrix is given as Z Z'.

    minimise |offset + Z'a|² / 2 + cost'a   subject to   E'a = totals,  0 <= a <= bound

It takes a few dozen iterations whatever the scale of Z, where SMO may take billions of steps. The
weight vector w = offset + Z'a and the equality constraints' multipliers are separate unknowns, as
in Ferris and Munson (2002), because forming w from a cancels too much in the early iterations.

The iteration is written over an array namespace, so it runs with NumPy or with CuPy. Only the small
Cholesky factorisation always runs on the host.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from cusvm_plates.engine._native import CPU
from cusvm_plates.engine.devices import is_low_rank
from cusvm_plates.hardware import get_namespace, is_on_gpu, to_host

MAX_ITERATIONS = 150
# Gaps are duality gaps relative to the objective.
TARGET_GAP = 1e-11
MAX_ACCEPTABLE_GAP = 1e-4
# Below MAX_ACCEPTABLE_GAP, this many iterations without improvement mean that rounding dominates.
MAX_STALLED_ITERATIONS = 5
TREND_ITERATIONS = 2  # the iterations over which a variable is observed to approach a bound
STEP_TO_BOUNDARY_FRACTION = 0.995
# Relative increases of the diagonal, tried in turn so that duplicate rows or columns do not break
# the Cholesky factorisation.
JITTERS = (1e-15, 1e-13, 1e-11)
SLACK_SIGNS = np.array([[1.0], [-1.0]])  # the derivatives of the slacks a and bound - a
CHUNK_VALUE_COUNT = 2**16  # the values that are scaled at a time; they fit the CPU's cache
GPU_CHUNK_VALUE_COUNT = 2**26


class QuadraticProgram(NamedTuple):
    matrix: np.ndarray  # [Z, E], shape (n_variables, rank + n_constraints)
    target: np.ndarray  # [-offset, totals], shape (rank + n_constraints,)
    rank: int
    cost: np.ndarray  # (n_variables,)
    bound: np.ndarray  # (n_variables,)
    thread_count: int = 1  # for the compensated sums

    def compute_objective(self, a: np.ndarray) -> float:
        w = self.compute_residual(a)[: self.rank]
        return float(w @ w / 2 + self.cost @ a)

    def compute_residual(self, a: np.ndarray) -> np.ndarray:
        """Return [w, E'a - totals], shape (rank + n_constraints,), by compensated summation."""
        nonzero = np.flatnonzero(a)
        return (
            CPU.compute_weighted_sum(self.matrix, nonzero, a[nonzero], self.thread_count)
            - self.target
        )

    def restrict_to(self, mask: np.ndarray, a: np.ndarray) -> Self:
        """Return the program over the variables in `mask`, with the others fixed as in `a`."""
        target = -self.compute_residual(np.where(mask, 0, a))
        return self._replace(
            matrix=self.matrix[mask], target=target, cost=self.cost[mask], bound=self.bound[mask]
        )

    def convert_arrays(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self._replace(
            matrix=convert(self.matrix),
            target=convert(self.target),
            cost=convert(self.cost),
            bound=convert(self.bound),
        )


class Point(NamedTuple):
    a: np.ndarray  # (n_variables,)
    # (2, n_variables): whether a variable converges to zero, and whether to its upper bound.
    is_bound_active: np.ndarray
    multipliers: np.ndarray  # w, followed by one multiplier for each equality constraint
    gap: float

    def snap_to_bounds(self, bound: np.ndarray) -> np.ndarray:
        at_zero, at_upper = self.is_bound_active
        return np.where(at_zero, 0, np.where(at_upper, bound, self.a))


class NewtonStep(NamedTuple):
    delta_a: np.ndarray
    delta_multipliers: np.ndarray
    delta_gradient: np.ndarray


# solve(rhs, residual), with rhs (n_variables,) and residual (rank + n_constraints,)
NewtonSolver = Callable[[np.ndarray, np.ndarray], NewtonStep]
# factorize(barrier), where barrier (n_variables,) is the diagonal Hessian of the barrier term
Factorizer = Callable[[np.ndarray], NewtonSolver]


def _factorize_cholesky(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that solves matrix @ x = rhs. The diagonal of `matrix` is modified."""
    diagonal = matrix.diagonal().copy()
    for jitter in JITTERS:
        np.fill_diagonal(matrix, diagonal * (1 + jitter))
        factor, info = lapack.dpotrf(matrix, lower=True, clean=False)  # ty: ignore[missing-attribute]
        if not info:
            return lambda rhs: lapack.dpotrs(factor, rhs, lower=True)[0]  # ty: ignore[missing-attribute]
    raise np.linalg.LinAlgError


def _make_low_rank_factorizer(program: QuadraticProgram) -> Factorizer:
    """Reduce the Newton system to the normal equations in the multipliers, of size about `rank`."""
    A, xp = program.matrix, get_namespace(program.matrix)
    value_count = GPU_CHUNK_VALUE_COUNT if is_on_gpu(A) else CHUNK_VALUE_COUNT
    chunk_size = max(value_count // A.shape[1], 256)

    def factorize(barrier: np.ndarray) -> NewtonSolver:
        normal_matrix = np.diag(np.arange(A.shape[1]) < program.rank).astype(float, order="F")
        scales = barrier[:, None] ** -0.5
        for start in range(0, len(A), chunk_size):
            scaled = A[start : start + chunk_size] * scales[start : start + chunk_size]
            normal_matrix += to_host(scaled.T @ scaled)
        solve_cholesky = _factorize_cholesky(normal_matrix)

        def solve(rhs: np.ndarray, residual: np.ndarray) -> NewtonStep:
            delta_multipliers = xp.asarray(solve_cholesky(to_host((rhs / barrier) @ A + residual)))
            delta_gradient = A @ delta_multipliers
            return NewtonStep((rhs - delta_gradient) / barrier, delta_multipliers, delta_gradient)

        return solve

    return factorize


def _make_gram_factorizer(program: QuadraticProgram) -> Factorizer:
    """Reduce the Newton system to one in the variables. The arrays must be on the host."""
    A, rank = program.matrix, program.rank
    Z, E = A[:, :rank], A[:, rank:]
    gram = np.asfortranarray(Z @ Z.T)
    diagonal = gram.diagonal().copy()

    def factorize(barrier: np.ndarray) -> NewtonSolver:
        np.fill_diagonal(gram, diagonal + barrier)
        solve_cholesky = _factorize_cholesky(gram)
        constraint_directions = solve_cholesky(E)

        def solve(rhs: np.ndarray, residual: np.ndarray) -> NewtonStep:
            unconstrained_step = solve_cholesky(rhs - Z @ residual[:rank])
            delta_rho = np.linalg.solve(
                E.T @ constraint_directions, E.T @ unconstrained_step + residual[rank:]
            )
            delta_a = unconstrained_step - constraint_directions @ delta_rho
            delta_multipliers = np.append(delta_a @ Z + residual[:rank], delta_rho)
            return NewtonStep(delta_a, delta_multipliers, A @ delta_multipliers)

        return solve

    return factorize


class _Iterate:
    """A primal-dual point strictly inside the bounds.

    `slacks` (2, n_variables) holds a and bound - a, and `bound_multipliers` their multipliers.
    """

    def __init__(self, program: QuadraticProgram) -> None:
        xp = get_namespace(program.matrix)
        self.program, self.slack_signs = program, xp.asarray(SLACK_SIGNS)
        self.slacks = xp.stack([program.bound, program.bound]) / 2
        self.bound_multipliers = xp.full_like(self.slacks, float(abs(program.cost).mean()) or 1.0)
        self.multipliers, self.gradient = xp.zeros(len(program.target)), program.cost.copy()
        self.ratio_history = deque([self.bound_multipliers / self.slacks], maxlen=TREND_ITERATIONS)
        self.infeasibility = 1.0  # relative to the initial point's

    def take_step(self, factorize: Factorizer) -> Point:
        """Take one predictor-corrector step, and return the point before the step."""
        A, target, rank, cost, *_ = self.program
        xp = get_namespace(A)
        s, z, w = self.slacks, self.bound_multipliers, self.multipliers[:rank]
        residual = s[0] @ A - target
        residual[:rank] -= w
        ratios = z / s
        solve = factorize(ratios[0] + ratios[1])
        duality_gap = np.float64(float(xp.vdot(s, z)))

        # The predictor. ds and dz are the changes of s and z relative to their current values.
        ds = self.slack_signs * solve(-self.gradient, residual).delta_a / s
        dz = -1 - ds
        step = _compute_max_step(ds, dz)
        predicted_gap = float(xp.vdot(s + step * s * ds, z + step * z * dz))
        quadratic_term = float(w @ w) / 2
        objective_scale = abs(quadratic_term + float(cost @ s[0])) + quadratic_term
        gap = max(duality_gap / (objective_scale or 1), self.infeasibility)
        # Of a slack and its multiplier, the one that has decreased faster converges to zero.
        point = Point(s[0], ratios > self.ratio_history[0], self.multipliers, gap)
        self.ratio_history.append(ratios)

        # The corrector, towards the point of the central path with this barrier parameter.
        mu = (predicted_gap / duality_gap) ** 3 * duality_gap / s.size
        z_target = mu / s - z * ds * dz
        corrector = solve(z_target[0] - z_target[1] - self.gradient, residual)
        ds = self.slack_signs * corrector.delta_a / s
        dz = z_target / z - 1 - ds
        step = STEP_TO_BOUNDARY_FRACTION * _compute_max_step(ds, dz)
        self.slacks, self.bound_multipliers = s * (1 + step * ds), z * (1 + step * dz)
        self.multipliers = self.multipliers + step * corrector.delta_multipliers
        self.gradient += step * corrector.delta_gradient
        self.infeasibility *= 1 - step
        return point


def _compute_max_step(*relative_changes: np.ndarray) -> float:
    """Return the largest step of at most 1 for which every 1 + step * change is non-negative."""
    return 1 / max(1, *(-float(changes.min()) for changes in relative_changes))


def solve_qp(program: QuadraticProgram) -> Point:
    """Return the best iterate, on the host. Its gap is infinite after an immediate breakdown."""
    if is_low_rank(*program.matrix.shape):
        factorize = _make_low_rank_factorizer(program)
    else:
        factorize = _make_gram_factorizer(program)
    iterate, stalled_iterations = _Iterate(program), 0
    best = Point(iterate.slacks[0], iterate.slacks < 0, iterate.multipliers, np.inf)
    for _ in range(MAX_ITERATIONS):
        try:
            point = iterate.take_step(factorize)
        except np.linalg.LinAlgError:
            break
        stalled_iterations += point.gap < MAX_ACCEPTABLE_GAP
        if point.gap < best.gap:
            best, stalled_iterations = point, 0
        if not TARGET_GAP < point.gap < np.inf or stalled_iterations >= MAX_STALLED_ITERATIONS:
            break
    return Point(
        to_host(best.a), to_host(best.is_bound_active), to_host(best.multipliers), best.gap
    )
