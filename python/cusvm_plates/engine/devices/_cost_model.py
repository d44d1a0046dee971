"""The cost model: estimates the time of a job on the CPU and on a GPU from operation counts.

csrc/core/cost_model.hpp holds the constants. No clock is read, so decisions are reproducible.
"""

import math
from typing import NamedTuple

from cusvm_plates.engine._matrix_utils import count_values_per_row, is_sparse
from cusvm_plates.engine._native import CPU, FeatureMatrix
from cusvm_plates.hardware import get_core_count

COSTS = CPU.CostModel()
# scikit-learn needs about this many times our core seconds. A fit may start CUDA only if
# scikit-learn would take longer than that start.
LIBSVM_SLOWDOWN = 20
# The fraction of a job's parallel work that more cores do not shorten: starting and synchronising
# threads, page faults and memory traffic. It gives 1.7x on two cores and 4x on sixteen.
UNSCALABLE_FRACTION = 0.2
# These values are typical of the real workloads.
STEPS_PER_ITERATION = 300
MEAN_ACTIVE_FRACTION = 0.25  # active variables over all variables, averaged over the steps
SLOWEST_PROBLEM_RATIO = 2  # the steps of a batch's slowest problem over the mean
MAX_PARALLEL_SET_SPEEDUP = 2.5  # the reduction in serial steps from several working sets
PROBLEMS_PER_MULTIPROCESSOR = 4  # the problems whose steps can overlap
# A GPU fit sets up, polls and verifies, and the host prepares and checks each variable.
CALLS_PER_FIT = 3
HOST_SECONDS_PER_VARIABLE = 4e-8
# An interior-point iteration on the host has a fixed interpreter cost, and costs per variable, per
# value of the low-rank factor, and per floating-point operation in a matrix product.
SOLVE_ITERATIONS = 25
HOST_ITERATION_SECONDS = 1e-4
HOST_VARIABLE_SECONDS = 4e-8
HOST_VALUE_SECONDS = 2.5e-9
HOST_FLOP_SECONDS = 1.6e-11
# With CuPy the host still prepares the factor and refines the solution, once.
CUPY_ITERATION_SECONDS = 2e-3
CUPY_VALUE_SECONDS = 3e-11
CUPY_FLOP_SECONDS = 1e-13
CUPY_HOST_VALUE_SECONDS = 1.2e-8


class Seconds(NamedTuple):
    """The estimated times of one job: on one CPU core, on all cores, and on a GPU."""

    core: float
    cpu: float
    gpu: float


class RowShape(NamedTuple):
    """The cost of a kernel value: a row's dense columns and its mean number of sparse entries."""

    width: float
    entry_count: float


class FitWork(NamedTuple):
    """The sizes of a batch of problems. The last three fields are means over the problems."""

    row_count: int
    row_shape: RowShape
    byte_count: float
    problem_count: int
    variable_count: float
    support_count: float
    step_count: float


class GpuSwitchRates(NamedTuple):
    """The first three arguments of GpuSwitch in csrc/core/gpu_switch.hpp."""

    seconds_per_cycle: float
    seconds_per_step: float
    limit_seconds: float


def get_row_shape(X: FeatureMatrix) -> RowShape:
    return RowShape(0, count_values_per_row(X)) if is_sparse(X) else RowShape(X.shape[1], 0)


def get_min_core_seconds_for_gpu() -> float:
    return float(COSTS.gpu_start_seconds / LIBSVM_SLOWDOWN)


def get_cpu_speedup(task_count: float = math.inf) -> float:
    """Return Amdahl's speed-up over one core, if at most `task_count` tasks run at once."""
    return 1 / (UNSCALABLE_FRACTION + (1 - UNSCALABLE_FRACTION) / min(task_count, get_core_count()))


def _get_step_seconds(problem_count: int) -> tuple[float, float]:
    """Return the time that one step of one problem adds to a batch, on all cores and on a GPU."""
    multiprocessor_count = COSTS.gpu_multiprocessor_count
    concurrency = PROBLEMS_PER_MULTIPROCESSOR * multiprocessor_count
    speedup = min(math.sqrt(max(multiprocessor_count / problem_count, 1)), MAX_PARALLEL_SET_SPEEDUP)
    launch_seconds = COSTS.gpu_iteration_seconds + COSTS.gpu_combine_seconds
    gpu_seconds = (COSTS.gpu_step_seconds + launch_seconds / STEPS_PER_ITERATION) / speedup
    parallel_count = max(problem_count / SLOWEST_PROBLEM_RATIO, 1)
    return (
        COSTS.cpu_step_seconds / get_cpu_speedup(parallel_count),
        gpu_seconds / min(parallel_count, concurrency),
    )


def _get_gpu_fixed_seconds(work: FitWork) -> float:
    host_thread_count = min(work.problem_count, get_core_count())
    variable_count = work.problem_count * work.variable_count
    return float(
        CALLS_PER_FIT * COSTS.gpu_call_seconds
        + work.byte_count / COSTS.transfer_bytes_per_second
        + variable_count * HOST_SECONDS_PER_VARIABLE / host_thread_count
    )


def estimate_fit_seconds(work: FitWork) -> Seconds:
    """Assume that each support vector needs one kernel row, and each step reads one cached row."""
    variable_count = work.problem_count * work.variable_count
    value_count = min(variable_count * work.support_count, float(work.row_count) ** 2)
    read_count = variable_count * MEAN_ACTIVE_FRACTION * work.step_count
    step_count = work.problem_count * work.step_count
    cpu_step_seconds, gpu_step_seconds = _get_step_seconds(work.problem_count)
    parallel_seconds = (
        value_count * COSTS.get_cpu_value_seconds(*work.row_shape)
        + read_count / COSTS.cpu_cached_values_per_second
    )
    return Seconds(
        core=parallel_seconds + step_count * COSTS.cpu_step_seconds,
        cpu=parallel_seconds / get_cpu_speedup() + step_count * cpu_step_seconds,
        gpu=_get_gpu_fixed_seconds(work)
        + value_count * COSTS.get_gpu_value_seconds(*work.row_shape)
        + read_count / COSTS.gpu_cached_values_per_second
        + step_count * gpu_step_seconds,
    )


def is_fit_worth_gpu(seconds: Seconds) -> bool:
    """The result ignores whether CUDA has started, so that a repeated fit gives the same model."""
    return seconds.gpu < seconds.cpu and seconds.core >= get_min_core_seconds_for_gpu()


def get_gpu_switch_rates(work: FitWork) -> GpuSwitchRates:
    """Return the time that a GPU would save per unit of the work that a CPU fit counts."""
    time_ratio = COSTS.cpu_cached_values_per_second / COSTS.gpu_cached_values_per_second
    cpu_step_seconds, gpu_step_seconds = _get_step_seconds(work.problem_count)
    return GpuSwitchRates(
        (1 / get_cpu_speedup() - time_ratio) / COSTS.cpu_cycles_per_second,
        cpu_step_seconds - gpu_step_seconds,
        get_min_core_seconds_for_gpu() + _get_gpu_fixed_seconds(work),
    )


def estimate_parallel_seconds(core_seconds: float, byte_count: float) -> Seconds:
    """Estimate a job without serial steps, such as a prediction, that transfers `byte_count`."""
    time_ratio = COSTS.cpu_multiply_adds_per_second / COSTS.gpu_multiply_adds_per_second
    transfer_seconds = byte_count / COSTS.transfer_bytes_per_second
    gpu_seconds = COSTS.gpu_call_seconds + transfer_seconds + core_seconds * time_ratio
    return Seconds(core_seconds, core_seconds / get_cpu_speedup(), gpu_seconds)


def is_low_rank(variable_count: int, rank: int) -> bool:
    """Return whether the interior-point method uses the normal equations, which CuPy requires."""
    return 2 * rank < variable_count


def estimate_host_solve_seconds(variable_count: int, rank: int) -> float:
    """Return the time of one interior-point solve on one core."""
    flop_count = min(variable_count * rank**2 + rank**3 / 3, variable_count**3 / 3)
    return SOLVE_ITERATIONS * (
        HOST_ITERATION_SECONDS
        + variable_count * (HOST_VARIABLE_SECONDS + rank * HOST_VALUE_SECONDS)
        + flop_count * HOST_FLOP_SECONDS
    )


def estimate_cupy_solve_seconds(variable_count: int, rank: int) -> float:
    """Return the time of one low-rank interior-point solve with CuPy."""
    value_count = variable_count * rank
    return value_count * CUPY_HOST_VALUE_SECONDS + SOLVE_ITERATIONS * (
        CUPY_ITERATION_SECONDS
        + value_count * (CUPY_VALUE_SECONDS + rank * CUPY_FLOP_SECONDS)
        + rank**3 / 3 * HOST_FLOP_SECONDS
    )
