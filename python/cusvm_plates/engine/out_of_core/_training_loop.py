"""An exact fit over partitioned data. Only the support vectors must fit in one process's memory.

The loop solves on a sample. In each pass every partition scores its rows, and returns those inside
or near the margin. They join the candidates, and the solver resumes from its last solution. The
loop ends when no partition has a violator.

The first passes score an increasing fraction of the rows. A small sample has a wide margin, and
this lets it narrow before most rows are scored.
"""

import functools
import math
import sys
import warnings
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from cusvm_plates.engine._formulations import Groups, build_dual
from cusvm_plates.engine._inputs import Parameters, TrainingData, WarningHandler
from cusvm_plates.engine._matrix_utils import count_values_per_row, drop_empty_columns
from cusvm_plates.engine._model import Model
from cusvm_plates.engine._multiclass import MulticlassStrategy, OneVsOne, Tree
from cusvm_plates.engine._native import Status
from cusvm_plates.engine._probability import solve_with_sigmoids
from cusvm_plates.engine._problems import Dual
from cusvm_plates.engine._solver import (
    Solutions,
    Solver,
    compute_scale_gamma,
    warn_if_not_converged,
)
from cusvm_plates.engine._training import build_model, build_warm_start, choose_strategy, train
from cusvm_plates.engine._tree import exceeds_support_fraction, sample_tree_rows
from cusvm_plates.engine.out_of_core._margins import SlackEvaluator, compute_drift_bound
from cusvm_plates.engine.out_of_core._partition_tasks import (
    Candidates,
    PassResult,
    SamplingTask,
    ScoringTask,
    compute_pooled_variance,
    merge_pass_results,
    merge_samples,
)
from cusvm_plates.engine.out_of_core._partitions import (
    DatasetStats,
    GlobalRowIndex,
    PartitionedData,
)
from cusvm_plates.hardware import get_free_memory

SAMPLE_ROW_COUNT = 10_000
MIN_SAMPLE_ROWS_PER_CLASS = 50  # a smaller class is sampled in full
# The scored fraction grows by this factor in each pass, or faster if the pass would return fewer
# than MIN_EXPECTED_PASS_ROWS rows.
GROWTH_FACTOR = 4
MIN_EXPECTED_PASS_ROWS = 20_000
# For each row inside the margin, a pass also returns this many of the nearest rows outside it.
# Fewer cost more passes, because the margin moves, and more slow the solver.
NEAR_MARGIN_RATIO = 1.0
MIN_NEAR_MARGIN_ROWS = 5000
MAX_PASS_ROWS_FACTOR = 2  # a pass may return this multiple of the expected number of rows
LOOSE_TOLERANCE_FACTOR = 10  # the multiple of tol that applies until all rows are scored
# From this full pass on no candidate is dropped, so that the loop cannot cycle.
FIRST_PASS_WITHOUT_DROPS = 4
# The candidate list, the solver and the model each hold a copy of a candidate's features.
FEATURE_COPY_COUNT = 3
BYTES_PER_VARIABLE = 100  # a candidate has one variable in each of its binary SVMs


def train_out_of_core(
    parameters: Parameters,
    data: PartitionedData,
    stats: DatasetStats,
    initial_model: Model | None = None,
    warn: WarningHandler = warnings.warn,
) -> Model:
    """Return the model that train() gives for all rows, within tol. For C_SVC and EPSILON_SVR."""
    index = GlobalRowIndex.from_stats(parameters, stats)
    groups, fraction = index.groups, min(SAMPLE_ROW_COUNT / index.row_count, 1)
    empty_indices = np.empty(0, np.intp)
    is_tree, needs_variance = parameters.multiclass == "tree", parameters.gamma == "scale"
    task = SamplingTask(
        index=index,
        fractions=np.maximum(fraction, MIN_SAMPLE_ROWS_PER_CLASS / np.diff(groups.start)),
        required_sorted_indices=sample_tree_rows(groups.start) if is_tree else empty_indices,
        required_row_indices=initial_model.support if initial_model else empty_indices,
        needs_moments=needs_variance,
        n_jobs=data.partition_n_jobs,
    )
    sample, moments = data.map_reduce(task, merge_samples)
    solver_parameters = replace(parameters, n_jobs=data.solver_n_jobs)
    if needs_variance:
        variance = compute_pooled_variance(moments)
        gamma = compute_scale_gamma(parameters.kernel, variance, stats.shape[1])
        solver_parameters = replace(solver_parameters, gamma=gamma)

    if len(sample) == index.row_count:
        model = train(solver_parameters, _to_training_data(index, sample), warn=warn)
        model = replace(model, support=sample.row_indices[model.support].astype(np.int32))
    else:
        solver = Solver.from_parameters(solver_parameters, sample.X, np.arange(len(sample)))
        strategy = choose_strategy(solver, groups, sample.sorted_indices.searchsorted)
        fit = _TrainingLoop(solver, data, index, strategy, sample)
        model, solutions = fit.run_passes(initial_model)
        if isinstance(strategy, Tree) and exceeds_support_fraction(
            strategy.children, model.coef, groups.start
        ):
            fit = _TrainingLoop(solver, data, index, OneVsOne(len(groups)), sample)
            model, solutions = fit.run_passes(None)
        model = fit.finalize_model(model, solutions, warn)
    return replace(model, parameters=parameters, shape=stats.shape)


def _to_training_data(index: GlobalRowIndex, candidates: Candidates) -> TrainingData:
    labels = index.stats.labels
    group_labels = labels[index.groups.class_indices[: len(labels)]]
    return TrainingData(candidates.X, candidates.y, candidates.weights, group_labels)


class _TrainingLoop:
    """The state of the training loop for one multiclass strategy."""

    def __init__(
        self,
        solver: Solver,
        data: PartitionedData,
        index: GlobalRowIndex,
        strategy: MulticlassStrategy | None,
        initial_candidates: Candidates,
    ) -> None:
        self.solver, self.data, self.index, self.strategy = solver, data, index, strategy
        self.parameters, self.tol = solver.parameters, float(solver.parameters.tol)
        self.candidates = initial_candidates
        # The sample is never dropped, and predicts what a pass will find. It excludes the required
        # rows, which would bias it.
        self.sample = initial_candidates[initial_candidates.priority > 0]
        # Whether each sample row was far from the margin in the last pass.
        self.is_far = np.zeros(len(self.sample), bool)
        # The fraction of all rows that the candidates were selected from.
        self.fraction = SAMPLE_ROW_COUNT / index.row_count
        # The previous fraction and its number of support vectors.
        self.previous_size: tuple[float, int] | None = None
        self.pass_count = 0
        self.step_counts = np.zeros(strategy.output_count if strategy else 1, np.int64)

    def run_passes(self, previous_model: Model | None) -> tuple[Model, Solutions]:
        """Alternate solves and passes until convergence. The returned gaps cover all rows."""
        full_pass_count, result = 0, None
        while True:
            is_full = self.fraction == 1
            tolerance = self.tol / 2 if is_full else LOOSE_TOLERANCE_FACTOR * self.tol
            model, solutions = self._solve_candidates(previous_model, tolerance)
            if previous_model and result and _can_skip_pass(result, previous_model, model):
                candidate_count = len(self.candidates)
                self._log(f"Solved {candidate_count:,} candidates, and no other row can violate")
                return model, solutions
            is_last = int(Status.STEP_LIMIT) in solutions.status
            if is_last:
                self.fraction, is_full = 1.0, True
            full_pass_count += is_full
            can_drop = full_pass_count < FIRST_PASS_WITHOUT_DROPS
            result = self._run_pass(model, solutions, can_drop=can_drop, exact=is_full)
            if is_last or (is_full and not result.violator_count):
                # A gap is the difference of two gradients. Either may belong to an excluded row.
                gaps = np.maximum(solutions.gaps, result.max_violation) + result.max_violation
                return model, replace(solutions, gaps=gaps)
            previous_model = model

    def _build_candidate_dual(self, initial_model: Model | None) -> tuple[Solver, Groups, Dual]:
        candidates, all_groups = self.candidates, self.index.groups
        groups = Groups(
            rows=np.arange(len(candidates)),
            start=np.searchsorted(candidates.sorted_indices, all_groups.start),
            class_indices=np.arange(len(all_groups)),
            class_weights=all_groups.class_weights,
        )
        training_data = _to_training_data(self.index, candidates)
        dual = build_dual(self.parameters, training_data, groups, self.strategy)
        warm_start = build_warm_start(initial_model, candidates.row_indices, len(dual.problems))
        solver = replace(self.solver, X=drop_empty_columns(candidates.X))
        return solver, groups, replace(dual, warm_start=warm_start)

    def _solve_candidates(
        self, initial_model: Model | None, tolerance: float
    ) -> tuple[Model, Solutions]:
        solver, groups, dual = self._build_candidate_dual(initial_model)
        if self.parameters.max_iter >= 0:  # it limits the total steps of all solves
            remaining_steps = self.parameters.max_iter - int(self.step_counts.max())
            solver = replace(solver, parameters=replace(self.parameters, max_iter=remaining_steps))
        solutions = solver.solve(dual, tolerance)
        self.step_counts += solutions.step_counts
        training_data = _to_training_data(self.index, self.candidates)
        model = build_model(solver, training_data, groups.rows, solutions, groups, self.strategy)
        support = self.candidates.row_indices[model.support].astype(np.int32)
        model = replace(model, support=support, shape=self.index.stats.shape)
        return model, replace(solutions, step_counts=self.step_counts)

    def _estimate_capacity(self, model: Model) -> int:
        """Return how many more candidates fit in memory.

        Raises MemoryError if the extrapolated number of support vectors does not fit.
        """
        X, support_count = self.candidates.X, len(model.support)
        value_bytes = X.dtype.itemsize + (0 if isinstance(X, np.ndarray) else X.indices.itemsize)
        variables_per_row = self.strategy.coef_row_count if self.strategy else 1
        row_bytes = (
            FEATURE_COPY_COUNT * count_values_per_row(X) * value_bytes
            + BYTES_PER_VARIABLE * variables_per_row
        )
        free_bytes, expected_count = get_free_memory(), support_count
        if self.previous_size and self.previous_size[0] < self.fraction:
            # The number of support vectors grows as a power of the number of rows. The exponent is
            # at most 1, which it reaches with noisy labels.
            previous_fraction, previous_count = self.previous_size
            count_ratio = (support_count + 1) / (previous_count + 1)
            exponent = math.log(count_ratio) / math.log(self.fraction / previous_fraction)
            expected_count = int(support_count / self.fraction ** min(max(exponent, 0), 1))
        self.previous_size = self.fraction, support_count
        capacity = int(free_bytes / row_bytes)
        if capacity < max(expected_count - len(self.candidates), MIN_NEAR_MARGIN_ROWS):
            raise MemoryError(
                f"This fit would have about {expected_count:,} support vectors, which need "
                f"{expected_count * row_bytes / 1e9:.2g} GB in one process, and "
                f"{free_bytes / 1e9:.2g} GB are free. Train on fewer rows, or choose C, gamma or "
                "epsilon so that fewer are support vectors."
            )
        return capacity

    def _run_pass(
        self, model: Model, solutions: Solutions, *, can_drop: bool, exact: bool
    ) -> PassResult:
        """Increase the scored fraction, score those rows, and add the results to the candidates."""
        evaluator = SlackEvaluator.from_model(model)
        row_count, sample = self.index.row_count, self.sample
        expected_count = max(MIN_EXPECTED_PASS_ROWS, GROWTH_FACTOR * len(model.support))
        max_count = min(MAX_PASS_ROWS_FACTOR * expected_count, self._estimate_capacity(model))
        # The excluded rows get half of tol, or the solver's gap if that is larger.
        tolerance = max(self.tol / 2, float(solutions.gaps.max()))
        rows, n_jobs = np.arange(len(sample)), self.data.solver_n_jobs
        slack = evaluator.compute_slack(sample.X, rows, sample.y, n_jobs, exact=False)
        outside_slack = np.sort(slack[slack > tolerance])
        inside_fraction = 1 - len(outside_slack) / len(slack)
        near_fraction = max(NEAR_MARGIN_RATIO * inside_fraction, MIN_NEAR_MARGIN_ROWS / row_count)
        near_count = math.ceil(near_fraction * len(slack))
        slack_threshold = float(outside_slack[:near_count].max(initial=tolerance))
        self.is_far = slack >= slack_threshold
        self.fraction = _grow_fraction(self.fraction, (inside_fraction + near_fraction) * row_count)

        candidate_count = len(self.candidates)
        if can_drop:  # the pass finds the dropped rows again if they are still near the margin
            kept_rows = np.append(model.support, sample.row_indices)
            self.candidates = self.candidates[np.isin(self.candidates.row_indices, kept_rows)]
        task = ScoringTask(
            index=self.index,
            evaluator=evaluator,
            fraction=self.fraction,
            skipped_indices=self.candidates.sorted_indices,
            slack_threshold=slack_threshold,
            tolerance=tolerance,
            max_count=max_count,
            exact=exact,
            n_jobs=self.data.partition_n_jobs,
        )
        result = self.data.map_reduce(task, functools.partial(merge_pass_results, max_count))
        self.candidates = Candidates.merge([self.candidates, result.candidates])
        self.pass_count += 1
        self._log(
            f"Pass {self.pass_count}: {candidate_count:,} candidates, "
            f"{len(model.support):,} support "
            f"vectors; {result.violator_count:,} violators in {self.fraction * row_count:,.0f} rows"
        )
        return result

    def _log(self, message: str) -> None:
        if self.parameters.verbose:
            tqdm.write(message, sys.stderr)

    def finalize_model(self, model: Model, solutions: Solutions, warn: WarningHandler) -> Model:
        """Add a report that covers all rows, and the sigmoids if probabilities are requested."""
        is_converged = solutions.gaps < self.tol
        # The worst solution set the tolerance for the excluded rows, so every solution that has not
        # converged takes its status.
        status = np.where(is_converged, int(Status.CONVERGED), solutions.status.max())
        warn_if_not_converged(replace(solutions, status=status), self.parameters, warn)
        converged, gap = bool(is_converged.all()), float(solutions.gaps.max())
        report = replace(
            model.report, converged=converged, gap=gap, step_counts=solutions.step_counts
        )
        model = replace(model, report=report)
        if model.classes and self.parameters.probability:
            classes = replace(model.classes, sigmoids=self._fit_sigmoids(model))
            model = replace(model, classes=classes)
        return model

    def _fit_sigmoids(self, model: Model) -> np.ndarray:
        """Return A and B (2, n_outputs) from folds of the candidates.

        The sample rows that are far from the margin are weighted to represent all excluded rows.
        """
        candidates, sizes = self.candidates, np.diff(self.index.groups.start)
        is_far = np.isin(candidates.sorted_indices, self.sample.sorted_indices[self.is_far])
        excluded_counts = sizes - np.bincount(candidates.y, minlength=len(sizes))
        far_counts = np.bincount(candidates.y[is_far], minlength=len(sizes)).clip(1)
        extra_weights = excluded_counts / far_counts
        solver, _, dual = self._build_candidate_dual(model)
        return solve_with_sigmoids(solver, dual, 1 + is_far * extra_weights[candidates.y])[1]


def _can_skip_pass(result: PassResult, old_model: Model, new_model: Model) -> bool:
    """Return whether the model changed too little for any excluded row to become a violator."""
    min_slack = result.min_excluded_slack
    return min_slack > 0 and compute_drift_bound(old_model, new_model, result.max_norm) < min_slack


def _grow_fraction(fraction: float, full_pass_row_count: float) -> float:
    """Return the next scored fraction, in a geometric sequence that ends at 1.

    `full_pass_row_count` estimates how many rows a pass over all rows would return now.
    """
    growth = max(GROWTH_FACTOR, MIN_EXPECTED_PASS_ROWS / (full_pass_row_count * fraction))
    remaining_passes = math.ceil(-math.log(fraction) / math.log(growth))
    return float(fraction ** (1 - 1 / remaining_passes)) if remaining_passes > 1 else 1.0
