"""Decides when a slowly converging problem, or part of it, goes to the interior-point method.

The extension calls this policy after fixed amounts of work (csrc/core/fallback.hpp). The
interior-point method runs once SMO has spent a set fraction of its cost and is not projected to
finish sooner, so a wrong choice loses little. Costs are estimated from sizes, in seconds of one
core; no clock is read. SMO then resumes from the result and makes the final convergence check.
"""

import bisect
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from cusvm_plates.engine._native import Batch, SolverState
from cusvm_plates.engine.devices import (
    COSTS,
    Device,
    FitWork,
    Seconds,
    estimate_cupy_solve_seconds,
    estimate_host_solve_seconds,
    is_low_rank,
)
from cusvm_plates.hardware import get_core_count, has_cupy, limit_blas_threads

if TYPE_CHECKING:
    from cusvm_plates._cpu import _SolverStateFields
    from cusvm_plates.engine.fallback._problem import FallbackProblem

STEP_SECONDS = 0.4e-6
SMO_BUDGET_FRACTION = 0.5  # the fraction of an interior-point solve's cost that SMO spends first
# Ordinary problems converge within BASE_STEP_COUNT + STEPS_PER_VARIABLE * n_variables steps.
BASE_STEP_COUNT = 40_000
STEPS_PER_VARIABLE = 40
# This exceeds the interpreter's cost of one solve, because all threads share the interpreter.
LINEAR_BASE_STEP_COUNT = 8000
ASYMPTOTIC_VARIABLE_COUNT = 10**6  # at this size a solve's fixed cost is negligible
MAX_FACTOR_VALUES = 2**27  # the size limit of a low-rank factor
MAX_SUBPROBLEM_SIZE = 4000  # variables
# The other variables change after a subproblem is solved, so one solve is seldom enough.
EXPECTED_SUBPROBLEM_COUNT = 2
# The SMO steps per variable after a subproblem, which amortise recomputing the gradient.
STEPS_PER_VARIABLE_AFTER_SUBPROBLEM = 4
EXTRA_SUBPROBLEM_VARIABLES = 100  # added to twice the number of free variables
# If rounding errors have stalled SMO above this gap, a solve may take up to this long.
MIN_STALLED_GAP = 1e-4
MAX_STALLED_SOLVE_SECONDS = 10.0
# If SMO needs more calls than this after a solve of the full problem, rounding is the cause.
MAX_CALLS_AFTER_FULL_SOLVE = 3
NO_BETA = np.empty(0)

# estimate_seconds(variable_count, rank) of one solve
SolveTimeEstimator = Callable[[int, int], float]


class FallbackResult(NamedTuple):
    """The fields of the structure of the same name in csrc/core/fallback.hpp."""

    beta: np.ndarray  # (n_variables,) a better feasible point, or empty
    check_interval: int  # work units until the next call; 0 with an empty `beta` stops the solver
    rho: np.ndarray  # (2,) the multipliers to report if the solver stops


def estimate_linear_fallback_seconds(work: FitWork, rank: int) -> Seconds:
    """Return the times of a linear fit whose problems all end in the interior-point method."""
    size, problem_count = int(work.variable_count), work.problem_count
    solve_count = (1 + SMO_BUDGET_FRACTION) * problem_count
    core_seconds = solve_count * estimate_host_solve_seconds(size, rank)
    cpu_seconds = core_seconds / min(problem_count, get_core_count())
    if not _is_worth_cupy(size, rank):
        return Seconds(core_seconds, cpu_seconds, math.inf)
    return Seconds(core_seconds, cpu_seconds, solve_count * estimate_cupy_solve_seconds(size, rank))


def _is_worth_cupy(variable_count: int, rank: int) -> bool:
    """Importing CuPy takes about as long as starting CUDA, so one solve must save that time."""
    host_seconds = estimate_host_solve_seconds(variable_count, rank)
    saved_seconds = host_seconds - estimate_cupy_solve_seconds(variable_count, rank)
    return (
        is_low_rank(variable_count, rank) and saved_seconds > COSTS.gpu_start_seconds and has_cupy()
    )


def _compute_step_budget(solve_seconds: float) -> int:
    """Return the number of steps that SMO may take before a solve of this cost is justified."""
    return int(SMO_BUDGET_FRACTION * solve_seconds / STEP_SECONDS)


@dataclass
class _History:
    """The state of one solution that persists between calls of the policy."""

    gap: float = 2.0  # a classifier's initial gap; 0 means that there is no trend to extrapolate
    work_units: int = 0
    calls_since_full_solve: int | None = None  # None until the full problem has been solved
    max_coef: float = math.inf  # the limit that the full solve imposed on |β|

    def update_remaining_seconds(self, gap: float, work_units: int, tolerance: float) -> float:
        """Record the progress, and return SMO's remaining time if the gap keeps falling so fast."""
        gap_ratio, spent_units = self.gap / gap, work_units - self.work_units
        self.gap, self.work_units = gap, work_units
        if gap_ratio <= 1:
            return math.inf
        return spent_units * STEP_SECONDS * math.log(gap / tolerance) / math.log(gap_ratio)


class FallbackPolicy(contextlib.ExitStack):
    """The fallback of one batch. Any thread may call it until its `with` block ends.

    The extension first calls `run_fallback` after
    base_step_count + steps_per_variable * n_variables steps.
    """

    def __init__(self, batch: Batch, device: Device, thread_count: int) -> None:
        super().__init__()
        self._batch, self._device, self._thread_count = batch, device, thread_count
        self._histories: dict[int, _History] = {}
        self.base_step_count, self.steps_per_variable = BASE_STEP_COUNT, STEPS_PER_VARIABLE
        if batch.kernel.name == "linear":  # the rank is known, and often small
            rank, size = batch.X.shape[1], len(batch.rows)
            if self._choose_gpu(size, rank) is None:
                size = ASYMPTOTIC_VARIABLE_COUNT
                solve_seconds = estimate_host_solve_seconds(size, rank)
            else:
                solve_seconds = estimate_cupy_solve_seconds(size, rank)
            steps_per_variable = _compute_step_budget(solve_seconds) // size + 1
            if steps_per_variable < STEPS_PER_VARIABLE:
                self.base_step_count, self.steps_per_variable = (
                    LINEAR_BASE_STEP_COUNT,
                    steps_per_variable,
                )

    def _choose_gpu(self, variable_count: int, rank: int) -> int | None:
        use_cupy = self._device.name != "cpu" and _is_worth_cupy(variable_count, rank)
        return int(self._device.backend_id) if use_cupy else None

    def _estimate_seconds(self, variable_count: int, rank: int) -> float:
        if self._choose_gpu(variable_count, rank) is None:
            return estimate_host_solve_seconds(variable_count, rank)
        return estimate_cupy_solve_seconds(variable_count, rank)

    def run_fallback(
        self, solution_index: int, /, *fields: "Unpack[_SolverStateFields]"
    ) -> FallbackResult:
        """Handle one call from the extension, which passes the fields of a SolverState."""
        # This import is deferred, because SciPy's LAPACK module is slow to load.
        from cusvm_plates.engine.fallback._problem import FallbackProblem

        state = SolverState(*fields)
        linear = self._batch.get_linear(solution_index, state.rows)
        problem = FallbackProblem(self._batch, state, linear, self._thread_count, self._choose_gpu)
        history = self._histories.setdefault(solution_index, _History())
        self.enter_context(limit_blas_threads())
        with np.errstate(all="ignore"):
            beta, check_interval = _choose_fallback(problem, state, history, self._estimate_seconds)
            return FallbackResult(beta, check_interval, problem.compute_rho(history.max_coef))


def _choose_fallback(
    problem: "FallbackProblem",
    state: SolverState,
    history: _History,
    estimate_seconds: SolveTimeEstimator,
) -> tuple[np.ndarray, int]:
    """Return a better β or NO_BETA, and the work units until the next call."""
    if history.calls_since_full_solve is not None:
        history.calls_since_full_solve += 1
        if (
            state.is_stalled
            or history.max_coef < math.inf
            or history.calls_since_full_solve > MAX_CALLS_AFTER_FULL_SOLVE
        ):
            return NO_BETA, 0
    if state.is_stalled:
        budget_seconds = MAX_STALLED_SOLVE_SECONDS if state.gap > MIN_STALLED_GAP else 0.0
    else:
        remaining_seconds = history.update_remaining_seconds(
            max(state.gap, state.tolerance), state.work_units, state.tolerance
        )
        budget_seconds = min(
            state.work_units * STEP_SECONDS / SMO_BUDGET_FRACTION, remaining_seconds
        )
    if history.calls_since_full_solve is None:
        beta = problem.solve_full(_find_max_rank(problem.size, budget_seconds, estimate_seconds))
        if beta is not None:
            history.gap, history.calls_since_full_solve, history.max_coef = 0.0, 0, problem.max_coef
            # If |β| was limited, SMO could only increase it until rounding errors dominate.
            is_final = problem.max_coef < math.inf
            return beta, 0 if is_final else BASE_STEP_COUNT + STEPS_PER_VARIABLE * problem.size
    if state.is_stalled:
        return NO_BETA, 0
    size = min(2 * problem.free_count + EXTRA_SUBPROBLEM_VARIABLES, problem.size)
    solve_seconds = estimate_seconds(size, size)
    if size <= MAX_SUBPROBLEM_SIZE and EXPECTED_SUBPROBLEM_COUNT * solve_seconds <= budget_seconds:
        beta = problem.solve_subproblem(size)
        if beta is not None:
            history.gap = 0.0
            gradient_steps = problem.size * STEPS_PER_VARIABLE_AFTER_SUBPROBLEM
            return beta, _compute_step_budget(solve_seconds) + gradient_steps
    return NO_BETA, state.work_units // 2 + 1


def _find_max_rank(
    variable_count: int, budget_seconds: float, estimate_seconds: SolveTimeEstimator
) -> int:
    """Return the highest rank at which a solve fits both the time budget and the memory limit."""
    ranks = range(1, min(variable_count, MAX_FACTOR_VALUES // variable_count) + 1)
    return bisect.bisect(
        ranks, budget_seconds, key=lambda rank: estimate_seconds(variable_count, rank)
    )
