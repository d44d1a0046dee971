"""Support vector data description (Tax and Duin, 2004).

SVDD finds the smallest sphere that encloses the rows in a kernel's feature space.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._kernel_values import compute_kernel_diagonal, compute_kernel_values
from cusvm_plates.engine._matrix_utils import is_sparse, sample_evenly, take_rows
from cusvm_plates.engine._native import FeatureMatrix
from cusvm_plates.engine._problems import Dual
from cusvm_plates.engine._solver import Solutions, Solver
from cusvm_plates.hardware import get_namespace

SAMPLE_ROW_COUNT = 101
# A squared distance is a difference of kernel values. This is its rounding error, relative to them.
RELATIVE_ROUNDING_ERROR = 64 * np.finfo(float).eps


def choose_origin(X: FeatureMatrix) -> FeatureMatrix:
    """Return the column medians of a sample, (1, n_features). Mostly zero columns stay zero."""
    sample = take_rows(X, sample_evenly(X.shape[0], SAMPLE_ROW_COUNT), 1).astype(float)
    if not is_sparse(sample):
        return np.median(sample, axis=0, keepdims=True)
    columns, indices = np.unique(sample.indices, return_inverse=True)
    compacted = sp.csr_array((sample.data, indices, sample.indptr), (sample.shape[0], len(columns)))
    filled = np.flatnonzero(2 * np.bincount(indices, minlength=len(columns)) >= sample.shape[0])
    medians = np.median(compacted[:, filled].toarray(), axis=0)
    return sp.csr_array((medians, columns[filled], [0, len(filled)]), (1, X.shape[1]))


def subtract_origin(X: FeatureMatrix, origin: FeatureMatrix) -> FeatureMatrix:
    """Return X - origin. With a linear kernel this preserves distances and avoids cancellation."""
    if is_sparse(X):
        return sp.csr_array(X - sp.csr_array(origin)[np.zeros(X.shape[0], np.intp)])
    return X - get_namespace(X).asarray(origin.toarray() if is_sparse(origin) else origin)


def solve_svdd(solver: Solver, dual: Dual) -> tuple[Solutions, float]:
    """Return the centre's coefficients and the radius. `dual` is the rows' one-class problem.

    The tolerance and the gap are relative to a typical squared distance, so they have no unit.
    """
    X_original, is_linear = solver.X, solver.kernel.name == "linear"
    if is_linear:
        solver = replace(solver, X=subtract_origin(X_original, choose_origin(X_original)))
    diagonal = compute_kernel_diagonal(solver.X, solver.kernel, solver.thread_count)[dual.rows]
    bound = _compute_bounds(solver, dual.bound)
    # With the largest bound scaled to 1, tol has the same meaning as for a one-class SVM.
    scale = 1 / bound.max()
    unit = _estimate_squared_distance(solver, dual.rows, diagonal)
    rounding_error = RELATIVE_ROUNDING_ERROR * scale * abs(diagonal).max()
    tolerance = max(solver.parameters.tol * unit, rounding_error)
    tolerance = tolerance or solver.parameters.tol  # it is 0 if all rows are zero
    nu = min(1 / bound.sum(), 1)
    solutions = solver.solve(
        replace(dual, bound=bound * scale, linear=-diagonal * scale / 2, nu=nu), tolerance
    )

    # At a free variable, Kβ - K(x, x) / 2 = -intercept. Rows within the tolerance count as inside.
    intercept = (solutions.intercept + max(tolerance, solutions.gaps[0])) / scale
    coef = solutions.coef / scale
    squared_radius = 2 * intercept[0] + solutions.squared_norms[0] / scale**2
    if is_linear:  # the intercept must refer to the original rows
        support = dual.rows[coef.indices]
        squared_radius = 2 * intercept[0] + _compute_squared_norm(coef.data, solver.X, support)
        intercept[0] = (squared_radius - _compute_squared_norm(coef.data, X_original, support)) / 2
    gaps = solutions.gaps * solver.parameters.tol / tolerance
    radius = float(np.sqrt(max(squared_radius, 0)))
    return replace(solutions, coef=coef, intercept=intercept, gaps=gaps), radius


def _compute_bounds(solver: Solver, weights: np.ndarray) -> np.ndarray:
    """Return the upper bounds (n_rows,) of coefficients that sum to 1."""
    C = solver.parameters.C or 1 / (solver.parameters.nu * weights.sum())
    if C * weights.sum() < 1 - 1e-12:
        raise ValueError(f"C={C} is infeasible: these rows need at least {1 / weights.sum():.4g}.")
    return np.minimum(C * weights, 1)


def _estimate_squared_distance(solver: Solver, rows: np.ndarray, diagonal: np.ndarray) -> float:
    """Return half the median squared distance of a sample from the most central of three rows."""
    sample, centres = sample_evenly(len(rows), SAMPLE_ROW_COUNT), sample_evenly(len(rows), 3)
    K = compute_kernel_values(
        solver.X, solver.kernel, rows[sample], rows[centres], solver.thread_count
    )
    squared_distances = abs(diagonal[sample, None] + diagonal[centres] - 2 * K)
    medians = [np.median(column[column > 0]) for column in squared_distances.T if column.any()]
    # Identical rows give 0, and then RELATIVE_ROUNDING_ERROR determines the tolerance.
    return float(min(medians, default=0)) / 2


def _compute_squared_norm(beta: np.ndarray, X: FeatureMatrix, rows: np.ndarray) -> float:
    """Return ‖beta @ X[rows]‖²."""
    return float(np.square(beta @ take_rows(X, rows, 1)).sum())
