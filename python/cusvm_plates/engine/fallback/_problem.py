"""Converts a paused SMO problem to quadratic programs for the interior-point method."""

from collections.abc import Callable

import numpy as np

from cusvm_plates.engine._matrix_utils import sample_evenly
from cusvm_plates.engine._native import Batch, SolverState
from cusvm_plates.engine.fallback._crossover import MAX_CONSTRAINT_ERROR, solve_with_crossover
from cusvm_plates.engine.fallback._interior_point import QuadraticProgram
from cusvm_plates.engine.fallback._low_rank import (
    MAX_RANK_FRACTION,
    compute_cholesky_factor,
    get_linear_factor,
)

MAX_BOUND = 1e12  # replaces an infinite C
MAX_FACTORIZED_ROWS = 4000  # the size limit of a kernel matrix that is factorised
# Rounding a coefficient perturbs the decision values. |β| is limited so that their relative error
# stays below this.
MAX_RELATIVE_ROUNDING_ERROR = 0.01
ORIGIN_SAMPLE_SIZE = 255
MAX_GRADIENT_ERROR = 1e-5  # from truncating the low-rank factor
INLIER_QUANTILE = 0.9
MAX_INLIER_NORM_RATIO = 1e4  # to the norm at INLIER_QUANTILE


def _compute_outlier_scales(matrix: np.ndarray) -> np.ndarray:
    """Return the divisor that gives each outlier row a typical norm, and 1 for the other rows."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    ratios = norms / np.quantile(norms, INLIER_QUANTILE, method="lower")
    return np.where(ratios > MAX_INLIER_NORM_RATIO, ratios, 1.0)


class FallbackProblem:
    """A paused problem with a smooth objective.

    Each sign that an SMO variable may take becomes one non-negative variable a = |β|.
    `linear` has the linear term of each SMO variable.
    `choose_gpu(variable_count, rank)` returns the id of the GPU for a program of that size, if any.
    """

    def __init__(
        self,
        batch: Batch,
        state: SolverState,
        linear: np.ndarray,
        thread_count: int,
        choose_gpu: Callable[[int, int], int | None],
    ) -> None:
        self._batch, self._thread_count, self._choose_gpu = batch, thread_count, choose_gpu
        self._tolerance, self._beta_size = state.tolerance, len(state.beta)
        # side is 0 for a positive and 1 for a negative variable. The arrays have shape (size,).
        side, indices = np.nonzero([state.upper > 0, state.lower < 0])
        self._beta_indices = indices
        self._sign, self._rows = 1.0 - 2 * side, state.rows[indices]
        self._bound = np.where(side, -state.lower[indices], state.upper[indices])
        self._a = np.maximum(self._sign * state.beta[indices], 0)
        self._constraint = (indices >= state.second_constraint_start).astype(int)
        self._f, self._rho = state.f[indices], np.array(state.rho)
        self._linear = linear[indices]
        self._is_free = (self._a > 0) & (self._a < self._bound)
        # Finite if a solve has limited |β|, because float64 could not resolve larger coefficients.
        self.max_coef = np.inf
        self.size, self.free_count = len(side), int(self._is_free.sum())

    def solve_full(self, max_rank: int) -> np.ndarray | None:
        """Return the optimal β, or None if the kernel matrix's rank exceeds `max_rank`."""
        indices = np.arange(self.size)
        if (Z := self._compute_factor(indices, max_rank)) is None:
            return None
        return self._optimize(indices, Z, self._linear, np.zeros(self.size))

    def compute_rho(self, max_coef: float) -> np.ndarray:
        """Return the two constraints' multipliers. A variable at `max_coef` counts as bounded."""
        rho, gradient = self._rho.copy(), self._f + self._sign * self._batch.epsilon
        if (is_free := self._is_free & (self._a < max_coef)).any() and max_coef < np.inf:
            rho[0] = np.median(gradient[is_free])
        return rho

    def solve_subproblem(self, size: int) -> np.ndarray | None:
        """Return β with `size` variables optimised: free, violating, or nearest to the margin."""
        gradient = self._sign * (self._f - self._rho[self._constraint]) + self._batch.epsilon
        slack = np.where(self._is_free, -np.inf, np.where(self._a > 0, -gradient, gradient))
        indices = np.sort(np.argsort(slack, kind="stable")[:size])
        if (Z := self._compute_factor(indices, size)) is None:
            return None
        return self._optimize(indices, Z, self._f[indices], self._a[indices])

    def _compute_factor(self, indices: np.ndarray, max_rank: int) -> np.ndarray | None:
        """Return Z (len(indices), rank) with ZZ' = K, or None if no such factor is affordable."""
        X, kernel = self._batch.X, self._batch.kernel
        rows = self._batch.rows[self._rows[indices]]
        Z = None
        if kernel.name == "linear":
            Z = get_linear_factor(X, rows, max_rank, self._thread_count)
        if Z is not None or max_rank == 0:
            return Z
        rows, inverse = np.unique(rows, return_inverse=True)
        max_error = MAX_GRADIENT_ERROR / np.linalg.norm(self._bound[indices].clip(1, MAX_BOUND))
        max_sample_size = min(int(max_rank / MAX_RANK_FRACTION), MAX_FACTORIZED_ROWS)
        Z = compute_cholesky_factor(X, kernel, rows, max_sample_size, float(max_error))
        return None if Z is None else Z[inverse]

    def _optimize(
        self, indices: np.ndarray, Z: np.ndarray, f: np.ndarray, base_a: np.ndarray
    ) -> np.ndarray | None:
        """Return β with the variables `indices` optimised, or None if that is no improvement.

        `f` is the gradient at the point where those variables equal `base_a`.
        """
        sign, old_a, constraints = self._sign[indices], self._a[indices], self._constraint[indices]
        in_constraint, rank = constraints[:, None] == np.unique(constraints), Z.shape[1]
        sum_changes = (sign * (old_a - base_a)) @ in_constraint
        if abs(sum_changes.sum()) < MAX_CONSTRAINT_ERROR * old_a.sum():  # SMO's rounding error
            sum_changes[-1] -= sum_changes.sum()
        # With the sums fixed, centring the rows only adds a term to the gradient, and a constant in
        # the gradient has no effect. Centring both the rows and the gradient avoids cancellation.
        origin = np.median(Z[sample_evenly(len(Z), ORIGIN_SAMPLE_SIZE)].astype(float), axis=0)
        matrix = np.empty((len(Z), rank + len(sum_changes)))
        np.subtract(Z, origin, out=matrix[:, :rank])
        matrix[:, rank:] = in_constraint
        f = f + sum_changes.sum() * (matrix[:, :rank] @ origin)
        scale = _compute_outlier_scales(matrix)  # the program's variables are a * scale
        matrix *= (sign / scale)[:, None]
        cost = (sign * (f - f[scale == 1].mean()) + self._batch.epsilon) / scale
        max_coef = np.inf
        if not (sum_changes.any() or base_a.any()):  # no constraint requires large coefficients
            mean_squared_norm = np.einsum("ij,ij", matrix, matrix) / len(matrix)
            unit_error = np.finfo(float).epsneg * mean_squared_norm
            max_coef = MAX_RELATIVE_ROUNDING_ERROR * abs(cost).mean() / unit_error
        full_bound = self._bound[indices] * scale
        bound = np.minimum(full_bound, min(max_coef, MAX_BOUND))
        target = np.append(np.zeros(rank), -sum_changes)
        program = QuadraticProgram(matrix, target, rank, cost, bound, self._thread_count)
        program = program._replace(target=program.compute_residual(base_a * scale))
        new_a = solve_with_crossover(program, self._tolerance, self._choose_gpu(*matrix.shape))
        if new_a is None:
            return None
        if ((new_a == bound) & (bound < full_bound)).any():
            self.max_coef = float(new_a.max())
        elif program.compute_objective(new_a) > program.compute_objective(old_a * scale):
            return None
        a = self._a.copy()
        a[indices] = np.where(new_a == full_bound, self._bound[indices], new_a / scale)
        return np.bincount(self._beta_indices, self._sign * a, self._beta_size)
