"""Chooses the device of a fit for device="auto", from its sizes and a fit of a small sample."""

import math
from dataclasses import replace

import numpy as np

from cusvm_plates.engine._matrix_utils import count_values_per_row, sample_evenly
from cusvm_plates.engine._native import CPU, Batch, Settings
from cusvm_plates.engine._problems import Dual, compute_offsets, concatenate_ranges
from cusvm_plates.engine.devices import _cost_model, _selection
from cusvm_plates.engine.devices._cost_model import FitWork, RowShape, Seconds, get_row_shape
from cusvm_plates.engine.fallback import estimate_linear_fallback_seconds

MAX_SAMPLE_SIZE = 256  # the variables sampled from one problem
MIN_SAMPLE_SIZE = 32
MAX_SAMPLE_FRACTION = 0.25
MAX_SAMPLED_PROBLEMS = 3
MAX_SAMPLE_SECONDS = 2e-3  # one core's time for the kernel values of one problem's sample
MAX_SAMPLE_STEPS_PER_VARIABLE = 8
STEPS_PER_SUPPORT_VECTOR = 2  # in an estimate from the sizes alone
# From a sample, the number of support vectors grows as a power of the number of rows. The exponent
# is fitted to the real workloads: it rises with the fraction of rows that are support vectors, and
# with the fraction of those that are at a bound. The steps grow faster.
MIN_SUPPORT_EXPONENT = 0.4
SUPPORT_FRACTION_WEIGHT = 0.5
BOUNDED_FRACTION_WEIGHT = 0.4
STEP_EXPONENT_EXCESS = 0.25


def get_max_fit_work(batch: Batch) -> FitWork:
    """Return the batch's sizes on the assumption that every row becomes a support vector."""
    row_count, problem_count = len(batch.rows), len(batch.tolerance)
    group_sizes = batch.group_start[1:] - batch.group_start[:-1]
    size = float(group_sizes[batch.span_group].sum()) / problem_count
    is_precomputed = batch.kernel.name == "precomputed"
    row_shape = RowShape(0, 0) if is_precomputed else get_row_shape(batch.X)
    byte_count = row_count * count_values_per_row(batch.X) * batch.X.dtype.itemsize
    step_count = STEPS_PER_SUPPORT_VECTOR * size * len(batch.path)
    return FitWork(row_count, row_shape, byte_count, problem_count, size, size, step_count)


def should_start_on_gpu(dual: Dual, batch: Batch, max_work: FitWork, thread_count: int) -> bool:
    """Choose the device for `batch`, which was built from `dual`.

    A sample is fitted only if the lower and upper bounds on the work favour different devices.
    """

    def is_faster_on_gpu(work: FitWork) -> bool:
        return _cost_model.is_fit_worth_gpu(estimate_seconds(batch, work))

    if not (is_faster_on_gpu(max_work) and _selection.has_gpu()):
        return False
    # Even classes that are easy to separate leave about this many support vectors.
    min_count = math.sqrt(max_work.variable_count)
    min_work = max_work._replace(support_count=min_count, step_count=min_count)
    return is_faster_on_gpu(min_work) or is_faster_on_gpu(
        estimate_fit_work(dual, batch, max_work, thread_count)
    )


def estimate_seconds(batch: Batch, work: FitWork) -> Seconds:
    """Return the times of SMO, or of the interior-point fallback if that is cheaper."""
    seconds = _cost_model.estimate_fit_seconds(work)
    if batch.kernel.name != "linear":
        return seconds
    fallback = estimate_linear_fallback_seconds(work, batch.X.shape[1])
    return fallback if fallback.core < seconds.core else seconds


def estimate_fit_work(dual: Dual, batch: Batch, max_work: FitWork, thread_count: int) -> FitWork:
    """Extrapolate the numbers of support vectors and steps from samples of a few problems."""
    value_seconds = _cost_model.COSTS.get_cpu_value_seconds(*max_work.row_shape)
    sample_size = min(
        MAX_SAMPLE_SIZE,
        MAX_SAMPLE_FRACTION * max_work.variable_count,
        math.sqrt(MAX_SAMPLE_SECONDS / value_seconds),
    )
    if sample_size < MIN_SAMPLE_SIZE:
        return max_work
    sample = _take_sample(dual, sample_size / max_work.variable_count)
    sample_batch = sample.to_batch(batch.X, batch.kernel, float(batch.tolerance.min()))
    settings = Settings(
        int(MAX_SAMPLE_STEPS_PER_VARIABLE * sample_size), shrinking=True, cache_bytes=0
    )
    instruction_set = _selection.get_cpu_device().backend_id
    result = CPU.solve(instruction_set, sample_batch, settings, thread_count, None, None, None)

    sample_size = get_max_fit_work(sample_batch).variable_count
    support_count = max(len(result["beta"]) / len(sample.problems), 1)
    bounds = sample.problems.scale.min() * sample.bound[result["rows"]]
    bounded_fraction = np.count_nonzero(abs(result["beta"]) >= bounds) / max(len(bounds), 1)
    exponent = min(
        MIN_SUPPORT_EXPONENT
        + SUPPORT_FRACTION_WEIGHT * support_count / sample_size
        + BOUNDED_FRACTION_WEIGHT * bounded_fraction,
        1,
    )
    growth = max_work.variable_count / sample_size
    path_factor = (len(dual.path) + 1) / 2  # the sample has the largest C, which takes the longest
    return max_work._replace(
        support_count=support_count * growth**exponent,
        step_count=path_factor
        * result["step_counts"].mean()
        * growth ** (exponent + STEP_EXPONENT_EXCESS),
    )


def _take_sample(dual: Dual, fraction: float) -> Dual:
    """Return a few problems at the last path point, over evenly spaced rows of each group."""
    problems = dual.problems.take(sample_evenly(len(dual.problems), MAX_SAMPLED_PROBLEMS))
    groups, span_groups = np.unique(problems.group, return_inverse=True)
    sizes = dual.group_start[groups + 1] - dual.group_start[groups]
    counts = np.ceil(fraction * sizes).astype(np.intp)
    ranks = concatenate_ranges(np.zeros_like(counts), counts)
    indices = np.repeat(dual.group_start[groups], counts)
    indices += ranks * np.repeat(sizes, counts) // np.repeat(counts, counts)
    problems = replace(problems, group=span_groups).scale_bounds(dual.path[-1])
    arrays = dual.rows[indices], compute_offsets(counts), dual.bound[indices], dual.linear[indices]
    return Dual(*arrays, problems, dual.epsilon, dual.nu)
