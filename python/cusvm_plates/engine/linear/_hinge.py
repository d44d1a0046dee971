"""Solves a problem with the plain (not squared) loss by the interior-point method."""

import numpy as np

from cusvm_plates.engine.fallback import (
    MAX_ACCEPTABLE_GAP,
    QuadraticProgram,
    solve_multilevel,
    solve_qp,
)
from cusvm_plates.engine.linear._problems import Problems
from cusvm_plates.hardware import get_namespace, is_on_gpu


def solve_hinge(
    Z: np.ndarray, problems: Problems, index: int, estimate: np.ndarray
) -> np.ndarray | None:
    """Return the weights of the problem `index` on the host, or None on a numerical breakdown.

    `Z` has the problems' rows and the bias column, in float64 on any device. `estimate` is an
    approximate solution, from which the host selects the rows near the margin.
    """
    xp, (lower, upper, cost) = get_namespace(Z), problems.get_losses(index)
    # Each finite end of a row's interval has one dual variable.
    ends = np.array([lower, upper])
    side, rows = np.nonzero(np.isfinite(ends) & (cost > 0))
    if len(rows) == 0:
        return np.zeros(Z.shape[1])
    signs = 1.0 - 2 * side
    matrix = Z[xp.asarray(rows)]
    matrix *= xp.asarray(signs[:, None])
    arrays = map(xp.asarray, (-signs * ends[side, rows], cost[rows]))
    program = QuadraticProgram(matrix, xp.zeros(Z.shape[1]), Z.shape[1], *arrays)
    with np.errstate(all="ignore"):
        point = solve_qp(program) if is_on_gpu(Z) else solve_multilevel(program, estimate)
    return point.multipliers if point.gap < MAX_ACCEPTABLE_GAP else None
