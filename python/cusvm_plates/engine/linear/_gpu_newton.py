"""Newton's method for the squared loss and the L2 penalty, over an array namespace.

This is the GPU's counterpart of csrc/linear/newton.cpp, with the same stopping rule. All problems
of a batch share each matrix product, so the arrays have one row for each problem.
"""

from collections.abc import Callable

import numpy as np

from cusvm_plates.engine.linear._problems import LinearParameters, Problems
from cusvm_plates.hardware import get_namespace, to_host

RESIDUAL_FRACTION = 0.1  # conjugate gradients reduce the residual by this factor
MAX_CONJUGATE_GRADIENT_STEPS = 200
MAX_LINE_SEARCH_STEPS = 40
LINE_SEARCH_TOLERANCE = 0.01  # of the derivative, relative to its initial value
# If rounding stops the progress, this relative gradient counts as converged whatever tol is.
MAX_STALLED_GRADIENT = 1e-9
TINY = 1e-300  # keeps the divisors of a problem that has converged above zero


def _dot_rows(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return (A * B).sum(axis=1, keepdims=True)


class NewtonSolver:
    """`Z` has the problems' rows and the bias column, in float64."""

    def __init__(self, Z: np.ndarray, problems: Problems, parameters: LinearParameters) -> None:
        self._Z, self._problems, self._parameters = Z, problems, parameters
        self._xp, gram = get_namespace(Z), Z.T @ Z
        # The preconditioner is the Hessian with all rows active at their mean curvature. It is
        # diagonal in this basis for any curvature, so one decomposition serves all problems.
        eigenvalues, self._basis = self._xp.linalg.eigh(gram)
        self._eigenvalues = abs(eigenvalues) / len(Z)
        self._max_row_norm = float(self._xp.einsum("ij,ij->i", Z, Z).max()) ** 0.5

    def solve(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fields of LinearSolutions for the problems `indices`, on the host."""
        xp, Z, parameters = self._xp, self._Z, self._parameters
        lower, upper, cost = map(xp.asarray, self._problems.get_losses(indices))
        tolerances = xp.asarray(self._problems.primal_tolerances[indices, None])
        W, scores = xp.zeros((len(indices), Z.shape[1])), xp.zeros(cost.shape)

        def compute_residuals(scores: np.ndarray) -> np.ndarray:
            return scores - xp.clip(scores, lower, upper)

        initial_gradients = 2 * (cost * compute_residuals(scores)) @ Z
        initial_norms = _dot_rows(initial_gradients, initial_gradients) ** 0.5
        max_norms = tolerances * initial_norms
        if parameters.uses_dual_rule:
            max_norms = xp.minimum(max_norms, parameters.tol / (2 * self._max_row_norm + TINY))
        iteration_counts = np.zeros(len(indices), np.int32)
        previous_objectives, previous_norms = np.inf, np.inf
        while True:
            residuals = compute_residuals(scores)
            gradients = W + 2 * (cost * residuals) @ Z
            norms = _dot_rows(gradients, gradients) ** 0.5
            objectives = _dot_rows(W, W) / 2 + _dot_rows(cost * residuals, residuals)
            target_norms = xp.minimum(max_norms, (2 * parameters.tol * objectives) ** 0.5)
            is_stalled = (objectives >= previous_objectives) & (norms > previous_norms / 2)
            is_running = (norms > target_norms) & ~is_stalled
            if not is_running.any() or iteration_counts.max() == parameters.max_iter:
                break
            iteration_counts += to_host(is_running)[:, 0]
            previous_objectives, previous_norms = objectives, norms
            gradients, curvatures = gradients * is_running, 2 * cost * (abs(residuals) > 0)
            steps = self._solve_steps(gradients, curvatures, RESIDUAL_FRACTION * norms)
            changes = steps @ Z.T
            lengths = self._search_line(W, steps, scores, changes, cost, compute_residuals)
            W, scores = W + lengths * steps, scores + lengths * changes
        max_stalled_norms = xp.maximum(tolerances, MAX_STALLED_GRADIENT) * initial_norms
        is_converged = norms <= xp.where(is_stalled, max_stalled_norms, target_norms)
        return to_host(W), iteration_counts, to_host(is_converged)[:, 0]

    def _solve_steps(
        self, gradients: np.ndarray, curvatures: np.ndarray, max_residuals: np.ndarray
    ) -> np.ndarray:
        """Return the Newton steps, by preconditioned conjugate gradients."""
        xp, Z, basis = self._xp, self._Z, self._basis
        diagonals = 1 + curvatures.sum(axis=1, keepdims=True) * self._eigenvalues
        steps = directions = xp.zeros(gradients.shape)
        residuals, previous_norms = gradients, np.inf
        for _ in range(MAX_CONJUGATE_GRADIENT_STEPS):
            preconditioned = (residuals @ basis / diagonals) @ basis.T
            norms = _dot_rows(residuals, preconditioned)
            directions = norms / previous_norms * directions - preconditioned
            products = directions + (curvatures * (directions @ Z.T)) @ Z
            lengths = norms / (_dot_rows(directions, products) + TINY)
            steps, residuals = steps + lengths * directions, residuals + lengths * products
            previous_norms = norms + TINY
            if not (_dot_rows(residuals, residuals) > max_residuals**2).any():
                break
        return steps

    def _search_line(
        self,
        W: np.ndarray,
        steps: np.ndarray,
        scores: np.ndarray,
        changes: np.ndarray,
        cost: np.ndarray,
        compute_residuals: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return the step lengths at the minima, by Newton's method within a bracket."""
        xp, weighted_changes = self._xp, 2 * cost * changes
        slopes, step_norms = _dot_rows(W, steps), _dot_rows(steps, steps) + TINY
        initial_derivatives = slopes + _dot_rows(weighted_changes, compute_residuals(scores))
        lengths, low, high = xp.ones(slopes.shape), 0.0, np.inf
        for _ in range(MAX_LINE_SEARCH_STEPS):
            residuals = compute_residuals(scores + lengths * changes)
            derivatives = slopes + lengths * step_norms + _dot_rows(weighted_changes, residuals)
            is_running = abs(derivatives) > LINE_SEARCH_TOLERANCE * abs(initial_derivatives) + TINY
            if not is_running.any():
                break
            low = xp.where(derivatives < 0, lengths, low)
            high = xp.where(derivatives < 0, high, lengths)
            curvatures = step_norms + _dot_rows(weighted_changes, changes * (abs(residuals) > 0))
            candidates = lengths - derivatives / curvatures
            is_inside = (candidates > low) & (candidates < high)
            candidates = xp.where(is_inside, candidates, xp.minimum((low + high) / 2, 2 * low + 1))
            lengths = xp.where(is_running, candidates, lengths)
        return lengths
