"""Chooses the device and the method of a linear fit, from its sizes alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from joblib import Parallel, delayed

from cusvm_plates.engine._inputs import TrainingData
from cusvm_plates.engine._matrix_utils import is_sparse, split_into_batches
from cusvm_plates.engine._native import CPU, FeatureMatrix
from cusvm_plates.engine._solver import show_progress
from cusvm_plates.engine.devices import (
    choose_device,
    estimate_host_solve_seconds,
    get_cpu_device,
    is_low_rank,
)
from cusvm_plates.engine.linear._gpu_newton import NewtonSolver
from cusvm_plates.engine.linear._problems import LinearParameters, LinearSolutions, Problems
from cusvm_plates.hardware import (
    get_device_id,
    get_namespace,
    get_thread_count,
    import_cupy,
    is_on_gpu,
    limit_blas_threads,
    to_host,
    use_device_of,
)

# Dense rows are solved in their own span if they have this many columns for each row, and if the
# matrix of their products is worth its fixed cost and takes about as long as a few passes.
MIN_COLUMNS_PER_ROW = 4
MIN_ROW_SPACE_VALUE_COUNT = 100_000
MAX_ROW_SPACE_ROWS_PER_PROBLEM = 400
MAX_ROW_SPACE_ROWS = 4000

# The time of coordinate descent, for each row and for each value.
ROW_SECONDS = 2e-8
DENSE_VALUE_SECONDS = 2e-10
SPARSE_VALUE_SECONDS = 1e-9
DENSITY_SAMPLE_SIZE = 100  # rows
# Coordinate descent first spends this fraction of an interior-point solve's time.
DESCENT_BUDGET_FRACTION = 0.3
# The interior-point method may take as long as this many passes for each of max_iter, and any
# time that is negligible.
MAX_PASSES_PER_ITERATION = 3
MAX_NEGLIGIBLE_SOLVE_SECONDS = 0.1
MIN_INTERIOR_POINT_MAX_ITER = 100  # a smaller max_iter asks for less work than one solve
MAX_DENSE_VALUE_COUNT = 2**28  # over all threads' copies of the rows
MIN_PARALLEL_SOLVE_SECONDS = 0.02  # a shorter solve spends most of its time in the interpreter
MAX_GPU_COLUMN_COUNT = 16_384  # the GPU's solvers store a matrix of this order


def train_linear(parameters: LinearParameters, data: TrainingData) -> LinearSolutions:
    """Solve all problems. For a classifier, `data.y` indexes `parameters.class_weights`."""
    problems = Problems.from_data(parameters, data)
    X = _move_to_device(cast(FeatureMatrix, data.X), parameters)
    title, thread_count = f"Training on {_get_device_name(X)}", get_thread_count(parameters.n_jobs)
    with use_device_of(X), show_progress(title, parameters.verbose) as on_progress:
        solutions = _Fit(X, problems, parameters, thread_count, on_progress).solve()
    if not np.isfinite(solutions.weights).all():
        raise ValueError("The weights overflow float64. Scale X, y or C.")
    return solutions


def _get_device_name(X: FeatureMatrix) -> str:
    return f"cuda:{get_device_id(X)}" if is_on_gpu(X) else "cpu"


def _estimate_row_seconds(X: FeatureMatrix) -> float:
    """Return the time of one step of coordinate descent, in the faster layout of the rows."""
    sample = X[:: max(X.shape[0] // DENSITY_SAMPLE_SIZE, 1)]
    nonzero_count = np.count_nonzero(sample.data if is_sparse(sample) else sample) / sample.shape[0]
    return ROW_SECONDS + min(DENSE_VALUE_SECONDS * X.shape[1], SPARSE_VALUE_SECONDS * nonzero_count)


def _move_to_device(X: FeatureMatrix, parameters: LinearParameters) -> FeatureMatrix:
    """Return X on the device that will solve the problems. Under "auto" that is where X is."""
    name, has_gpu_solver = parameters.device, not (is_sparse(X) or parameters.has_l1_penalty)
    if name in ("auto", "cpu"):
        return X if name == "auto" and has_gpu_solver else to_host(X)
    if name.startswith("cuda") and not has_gpu_solver:
        raise ValueError(
            f"Sparse X and penalty='l1' are solved only on the CPU; got device={name!r}. "
            "Use device='auto' or 'cpu'."
        )
    if is_on_gpu(X) and name in ("cuda", f"cuda:{get_device_id(X)}"):
        return X
    gpu_id, X = choose_device(name).backend_id, to_host(X)
    with import_cupy().cuda.Device(gpu_id):
        return import_cupy().asarray(X)


@dataclass(frozen=True)
class _Fit:
    """Two methods defer an import, because SciPy's LAPACK module is slow to load."""

    X: FeatureMatrix
    problems: Problems
    parameters: LinearParameters
    thread_count: int
    on_progress: Callable[[float], object] | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.problems.rows), self.X.shape[1] + 1

    def solve(self) -> LinearSolutions:
        if self._should_use_row_space() and (solutions := self._solve_in_row_space()):
            return solutions
        if not is_on_gpu(self.X):
            return self._solve_natively() if self.parameters.is_squared else self._solve_hinge()
        if self.shape[1] <= MAX_GPU_COLUMN_COUNT:
            if self.parameters.is_squared:
                return self._solve_squared_on_gpu()
            if is_low_rank(*self.shape):
                return self._solve_by_interior_point(None, 1)
        return replace(self, X=to_host(self.X)).solve()

    def _select_rows(self) -> FeatureMatrix:
        rows = get_namespace(self.X).asarray(self.problems.rows)
        return self.X if len(rows) == self.X.shape[0] else self.X[rows]

    def _build_dense_rows(self) -> np.ndarray:
        """Return the problems' rows and the bias column, in float64 on the device of X."""
        Z, X = get_namespace(self.X).empty(self.shape), self._select_rows()
        Z[:, :-1], Z[:, -1] = X.toarray() if is_sparse(X) else X, self.parameters.bias
        return Z

    def _report_progress(self, solved_count: int) -> None:
        if self.on_progress:
            self.on_progress(solved_count / self.problems.problem_count)

    def _should_use_row_space(self) -> bool:
        row_count, column_count = self.shape
        if is_sparse(self.X) or self.parameters.has_l1_penalty or row_count > MAX_ROW_SPACE_ROWS:
            return False
        if is_on_gpu(self.X):
            return not is_low_rank(row_count, column_count)
        return (
            column_count > MIN_COLUMNS_PER_ROW * row_count
            and row_count * column_count > MIN_ROW_SPACE_VALUE_COUNT
            and row_count < MAX_ROW_SPACE_ROWS_PER_PROBLEM * self.problems.problem_count
        )

    def _solve_in_row_space(self) -> LinearSolutions | None:
        from cusvm_plates.engine.linear._row_space import RowSpace

        max_cost = max(self.problems.cost.max(), self.problems.positive_cost.max())
        with limit_blas_threads(), np.errstate(all="ignore"):
            X = cast(np.ndarray, self._select_rows())
            if (space := RowSpace.from_rows(X, max_cost)) is None:
                return None
            problems = self.problems._replace(rows=np.arange(self.shape[0]))
            solutions = replace(self, X=space.coordinates, problems=problems).solve()
            weights = space.expand_weights(solutions.weights)
        return solutions._replace(weights=weights, device=_get_device_name(self.X))

    def _solve_natively(self, max_iter: int = 0, max_passes: float = math.inf) -> LinearSolutions:
        """`max_passes` limits coordinate descent on the plain loss. `max_iter` overrides if set."""
        return LinearSolutions(
            *CPU.solve_linear(
                get_cpu_device().backend_id,
                self.X,
                self.problems,
                self.parameters,
                min(max_iter or self.parameters.max_iter, 2**31 - 1),
                max_passes,
                self.thread_count,
                self.on_progress,
            )
        )

    def _solve_hinge(self) -> LinearSolutions:
        """Run coordinate descent, and then the interior-point method if it is affordable."""
        (row_count, column_count), max_iter = self.shape, self.parameters.max_iter
        pass_seconds = row_count * _estimate_row_seconds(self.X)
        solve_seconds = estimate_host_solve_seconds(row_count, column_count)
        max_seconds = MAX_PASSES_PER_ITERATION * max_iter * pass_seconds
        max_solve_count = MAX_DENSE_VALUE_COUNT // (row_count * column_count)
        if (
            max_iter < MIN_INTERIOR_POINT_MAX_ITER
            or solve_seconds > max(max_seconds, MAX_NEGLIGIBLE_SOLVE_SECONDS)
            or (max_solve_count == 0 and is_sparse(self.X))
        ):
            return self._solve_natively()
        max_passes = DESCENT_BUDGET_FRACTION * solve_seconds / pass_seconds
        solutions = self._solve_natively(max_iter - 1, max_passes)
        if solutions.is_converged.all():
            return solutions
        thread_count = min(self.thread_count, max_solve_count, (~solutions.is_converged).sum())
        is_parallel = solve_seconds > MIN_PARALLEL_SOLVE_SECONDS and thread_count > 1
        return self._solve_by_interior_point(solutions, int(thread_count) if is_parallel else 1)

    def _solve_by_interior_point(
        self, estimates: LinearSolutions | None, thread_count: int
    ) -> LinearSolutions:
        """Solve the problems that have not converged. Each solve counts as one iteration."""
        from cusvm_plates.engine.linear._hinge import solve_hinge

        Z, count = self._build_dense_rows(), self.problems.problem_count
        weights, iteration_counts, is_converged, _ = estimates or LinearSolutions(
            np.zeros((count, self.shape[1])), np.zeros(count, np.int32), np.zeros(count, bool)
        )
        indices = np.flatnonzero(~is_converged)
        tasks = (delayed(solve_hinge)(Z, self.problems, index, weights[index]) for index in indices)
        with limit_blas_threads():
            results = Parallel(thread_count, backend="threading", return_as="generator")(tasks)
            for index, result in zip(indices, results, strict=True):
                if result is not None:
                    weights[index], is_converged[index] = result, True
                    iteration_counts[index] += 1
                self._report_progress(int(is_converged.sum()))
        return LinearSolutions(weights, iteration_counts, is_converged, _get_device_name(self.X))

    def _solve_squared_on_gpu(self) -> LinearSolutions:
        solver = NewtonSolver(self._build_dense_rows(), self.problems, self.parameters)
        indices, results = np.arange(self.problems.problem_count), []
        for batch in split_into_batches(len(indices), self.shape[0]):
            results.append(solver.solve(indices[batch]))
            self._report_progress(min(batch.stop, len(indices)))
        weights, iteration_counts, is_converged = map(np.concatenate, zip(*results, strict=True))
        return LinearSolutions(weights, iteration_counts, is_converged, _get_device_name(self.X))
