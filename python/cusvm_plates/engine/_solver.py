"""Solves a list of problems on a device, and verifies a GPU's solutions."""

import contextlib
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import scipy.sparse as sp
from tqdm import tqdm

from cusvm_plates import hardware
from cusvm_plates.engine._inputs import InputMatrix, Parameters, SVMType, WarningHandler
from cusvm_plates.engine._kernel_values import compute_kernel_values
from cusvm_plates.engine._matrix_utils import (
    check_kernel_domain,
    drop_empty_columns,
    is_sparse,
    sample_evenly,
)
from cusvm_plates.engine._native import (
    CPU,
    MAGNITUDE_KERNELS,
    NORMALIZED_KERNELS,
    Batch,
    FeatureMatrix,
    Kernel,
    Settings,
    Status,
)
from cusvm_plates.engine._problems import Dual
from cusvm_plates.engine.callable_kernel import CallableKernelCache, LazyKernelMatrix
from cusvm_plates.engine.devices import (
    PROBE_COUNT,
    Device,
    GpuRestartError,
    GpuSwitchRates,
    compute_cache_bytes,
    get_cpu_device,
    get_gpu_switch_rates,
    get_max_fit_work,
    request_gpu_restart,
    run_on_device,
    should_start_on_gpu,
    verify_gradients,
)
from cusvm_plates.engine.fallback import FallbackPolicy
from cusvm_plates.hardware import get_device_id, is_on_gpu, to_host, to_native_matrix

if TYPE_CHECKING:
    from cusvm_plates._cpu import _SolveResult as SolveResult

SCALING_ADVICE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
# NuSVC divides its coefficients by the margin, which may not magnify rounding errors beyond this.
MAX_DECISION_ERROR = 1e-4


@dataclass(frozen=True)
class Solutions:
    """One solution for each problem and path point, ordered by problem.

    The decision value of a row x is coef · K(X[Batch.rows], x) + intercept. The arrays have shape
    (n_solutions,) unless noted.
    """

    coef: sp.csr_array  # (n_solutions, n_rows)
    intercept: np.ndarray
    squared_norms: np.ndarray  # β'Kβ
    margins: np.ndarray  # with two equality constraints, half the difference of their rho
    mean_values: np.ndarray  # the mean decision value of a problem's rows, including held-out ones
    gaps: np.ndarray
    step_counts: np.ndarray
    status: np.ndarray  # values of Status
    device: str
    held_out_values: np.ndarray  # the held-out rows' decision values, concatenated by problem

    def __getitem__(self, selection: slice) -> Self:
        """Select solutions. `held_out_values` is not sliced."""
        return replace(
            self,
            coef=self.coef[selection],
            intercept=self.intercept[selection],
            squared_norms=self.squared_norms[selection],
            margins=self.margins[selection],
            mean_values=self.mean_values[selection],
            gaps=self.gaps[selection],
            step_counts=self.step_counts[selection],
            status=self.status[selection],
        )


@dataclass(frozen=True)
class Solver:
    """Solves dual problems over the matrix and the kernel of one fit."""

    X: FeatureMatrix
    kernel: Kernel
    parameters: Parameters
    thread_count: int

    @classmethod
    def from_parameters(cls, parameters: Parameters, X: InputMatrix, rows: np.ndarray) -> Self:
        """Resolve the kernel. gamma="scale" is computed from X[rows]."""
        # A LazyKernelMatrix supports all the operations that are applied to a precomputed kernel.
        X = cast(FeatureMatrix, X)
        thread_count = hardware.get_thread_count(parameters.n_jobs)
        gpu_id = get_device_id(X)
        if gpu_id is not None and parameters.device not in ("auto", "cuda", f"cuda:{gpu_id}"):
            X = to_host(X)
        kernel = Kernel("precomputed")
        if parameters.kernel != "precomputed":
            check_kernel_domain(X, parameters.kernel)
            gamma = _resolve_gamma(parameters, X, rows, thread_count)
            kernel = Kernel(
                parameters.kernel, gamma, float(parameters.coef0), int(parameters.degree)
            )
        return cls(drop_empty_columns(X), kernel, parameters, thread_count)

    def compute_gram(self, rows: np.ndarray) -> np.ndarray:
        """Return K(X[rows], X[rows])."""
        return compute_kernel_values(self.X, self.kernel, rows, rows, self.thread_count)

    def solve(self, dual: Dual, tolerance: float | np.ndarray | None = None) -> Solutions:
        """Solve all problems. `tolerance` is a scalar or (n_problems,), and defaults to `tol`."""
        tolerance = float(self.parameters.tol) if tolerance is None else tolerance
        batch = dual.to_batch(self.X, self.kernel, tolerance)
        result, device = self._dispatch(dual, batch)
        shape = (len(dual.problems) * len(dual.path), len(batch.rows))
        coef = sp.csr_array((result["beta"], result["rows"], result["indptr"]), shape=shape)
        rho, second_rho = result["rho"].reshape(-1, 2).T
        if batch.has_two_constraints:
            coef.sum_duplicates()
            coef.eliminate_zeros()
        intercept = 0.0 - ((rho + second_rho) / 2 if batch.has_two_constraints else rho)
        mean_values, margins = result["mean_scores"] + intercept, (rho - second_rho) / 2
        held_out_values = result["scores"] + np.repeat(intercept, result["score_counts"])
        if self.parameters.svm_type == SVMType.NU_SVC:
            # If nu is too small there is no margin, and only the sign of a value is meaningful.
            min_margins = result["float64_errors"] / MAX_DECISION_ERROR
            margins = np.where(margins > 0, np.maximum(margins, min_margins), margins)
            factors = 1 / np.where(margins > 0, margins, 1)
            coef.data *= np.repeat(factors, np.diff(coef.indptr))
            intercept *= factors
            mean_values *= factors
            held_out_values *= np.repeat(factors, result["score_counts"])
        if not (np.isfinite(coef.data).all() and np.isfinite(intercept).all()):
            raise ValueError("The dual coefficients or intercepts are not finite. Scale the data.")
        return Solutions(
            coef=coef,
            intercept=intercept,
            squared_norms=result["squared_norms"],
            margins=margins,
            mean_values=mean_values,
            gaps=result["gaps"],
            step_counts=result["step_counts"],
            status=result["status"],
            device=device.name,
            held_out_values=held_out_values,
        )

    def _dispatch(self, dual: Dual, batch: Batch) -> tuple["SolveResult", Device]:
        """Choose the device and solve the batch there.

        With device="auto", a CPU fit whose cost was underestimated restarts from its initial point
        on a GPU. The model is therefore bit-identical to that of one device, and reproducible.
        """
        cpu_device = get_cpu_device()
        if isinstance(self.X, LazyKernelMatrix):  # only the CPU solver can call a kernel function
            return self._solve_on_device(cpu_device, batch), cpu_device
        device_name, gpu_id = self.parameters.device, get_device_id(self.X)
        if device_name == "auto" and gpu_id is None:
            max_work = get_max_fit_work(batch)
            if not should_start_on_gpu(dual, batch, max_work, self.thread_count):
                rates = get_gpu_switch_rates(max_work)
                with contextlib.suppress(GpuRestartError):
                    return self._solve_on_device(cpu_device, batch, switch_rates=rates), cpu_device
        return run_on_device(
            lambda device: (self._solve_and_verify(device, batch), device), device_name, gpu_id
        )

    def _solve_and_verify(self, device: Device, batch: Batch) -> "SolveResult":
        if device.name == "cpu":
            return self._solve_on_device(device, batch)
        batch = batch._replace(probe_rows=sample_evenly(len(batch.rows), PROBE_COUNT))
        try:
            result = self._solve_on_device(device, batch)
        except MemoryError:  # another process may have allocated the memory that was reported free
            result = self._solve_on_device(device, batch, use_cache=False)
        verify_gradients(self.X, batch, result, self.thread_count)
        return result

    def _solve_on_device(
        self,
        device: Device,
        batch: Batch,
        *,
        use_cache: bool = True,
        switch_rates: GpuSwitchRates | None = None,
    ) -> "SolveResult":
        parameters = self.parameters
        X = to_host(self.X) if device.name == "cpu" else to_native_matrix(self.X)
        cache_size = parameters.cache_size if use_cache else 0
        cache_bytes = compute_cache_bytes(cache_size, device, len(batch.rows))
        settings = Settings(int(parameters.max_iter), bool(parameters.shrinking), cache_bytes)
        native_batch, thread_count = batch._replace(X=X), self.thread_count
        if isinstance(X, LazyKernelMatrix):
            cache = CallableKernelCache(X, batch.rows, cache_bytes)
            native_batch = batch._replace(X=cache.norms, kernel_callback=cache)
            thread_count = 1  # the kernel function may not be thread-safe
        with (
            FallbackPolicy(batch._replace(X=self.X), device, self.thread_count) as fallback,
            show_progress(f"Training on {device.name}", bool(parameters.verbose)) as on_progress,
        ):
            gpu_switch = (*switch_rates, request_gpu_restart) if switch_rates else None
            return device.module.solve(
                device.backend_id,
                native_batch,
                settings,
                thread_count,
                on_progress,
                gpu_switch,
                fallback,
            )


@contextlib.contextmanager
def show_progress(title: str, is_enabled: bool) -> Generator[Callable[[float], object] | None]:
    """Yield a callback that sets a progress bar to a fraction, or None unless `is_enabled`."""
    if not is_enabled:
        yield None
        return
    with tqdm(total=100, desc=title, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        yield lambda fraction: bar.update(max(int(100 * fraction) - bar.n, 0))
        bar.update(100 - bar.n)


def _resolve_gamma(
    parameters: Parameters, X: FeatureMatrix, rows: np.ndarray, thread_count: int
) -> float:
    if parameters.kernel in NORMALIZED_KERNELS:  # they accept X at scales where "scale" overflows
        return 0.0
    if (gamma := parameters.gamma) != "scale":
        return 1.0 / X.shape[1] if gamma == "auto" else float(gamma)
    if is_sparse(X) or not is_on_gpu(X):
        variance = CPU.compute_variance(X, rows, thread_count)
    else:
        variance = float((X if len(rows) == len(X) else X[rows]).var(dtype=np.float64))
    return compute_scale_gamma(parameters.kernel, variance, X.shape[1])


def compute_scale_gamma(kernel_name: str, variance: float, column_count: int) -> float:
    """Return the value of gamma="scale", which has the inverse unit of the kernel's distance."""
    dispersion = variance**0.5 if kernel_name in MAGNITUDE_KERNELS else variance
    return 1.0 / (column_count * dispersion) if dispersion != 0 else 1.0


def warn_if_not_converged(
    solutions: Solutions, parameters: Parameters, warn: WarningHandler
) -> None:
    """If a solution did not reach `tol`, report the cause and the parameters to change."""
    statuses = set(solutions.status.tolist())
    gap = f"an optimality gap of {solutions.gaps.max():.2g}, above tol={parameters.tol:g}"
    if int(Status.STEP_LIMIT) in statuses and parameters.max_iter >= 0:
        message = f"Solver terminated early (max_iter={parameters.max_iter}).  {SCALING_ADVICE}"
    elif int(Status.STEP_LIMIT) in statuses:
        message = f"Solver reached its limit of {solutions.step_counts.max()} steps with {gap}. "
        message += f"{SCALING_ADVICE} A lower C or degree, or a higher max_iter, may also help."
    elif int(Status.IMPRECISE) in statuses:
        message = f"Rounding errors stopped the solver at {gap}. "
        message += f"{SCALING_ADVICE} A lower C or degree, or a higher tol, may also help."
    else:
        return
    warn(message)
