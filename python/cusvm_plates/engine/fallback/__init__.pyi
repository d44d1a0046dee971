from ._crossover import solve_multilevel
from ._interior_point import MAX_ACCEPTABLE_GAP, QuadraticProgram, solve_qp
from ._policy import FallbackPolicy, estimate_linear_fallback_seconds

__all__ = [
    "MAX_ACCEPTABLE_GAP",
    "FallbackPolicy",
    "QuadraticProgram",
    "estimate_linear_fallback_seconds",
    "solve_multilevel",
    "solve_qp",
]
