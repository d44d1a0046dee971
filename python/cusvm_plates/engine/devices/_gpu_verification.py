"""Verifies a GPU's gradients and predictions on the host, in float64.

csrc/cuda/solver.cu checks a solution's constraints and its gap.
"""

from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._kernel_values import compute_kernel_values
from cusvm_plates.engine._matrix_utils import drop_unused_columns
from cusvm_plates.engine._native import (
    CPU,
    Batch,
    DecisionFunctions,
    FeatureMatrix,
    Kernel,
    run_native_predictor,
)
from cusvm_plates.engine.devices._selection import GPUError, get_cpu_device

if TYPE_CHECKING:
    from cusvm_plates._cpu import _SolveResult as SolveResult

PROBE_COUNT = 24  # the rows verified after a fit; each costs one kernel value per support vector
VERIFIED_ROW_COUNT = 8  # the rows verified after a prediction
# The allowed multiple of the estimated rounding error. A correct result stays within a few times
# the estimate, and a false positive would discard the whole fit.
MAX_ROUNDING_ERROR_FACTOR = 10.0
# The allowed error relative to the magnitudes of a sum's terms. It is far above float32's rounding
# error, and below the effect of any fault that matters.
MAX_RELATIVE_ERROR = 1e-4
# The gradient includes the linear term, which may be huge, and is rounded in every outer iteration.
MAX_LINEAR_RELATIVE_ERROR = 1e-11
OVERFLOW_MESSAGE = "The kernel values overflow. Scale X as the training data was scaled."


def verify_gradients(
    X: FeatureMatrix, batch: Batch, result: "SolveResult", thread_count: int
) -> None:
    """Raise GPUError unless the GPU's Kβ at `batch.probes` matches a float64 computation."""
    solution_indices, probe_indices = result["probe_indices"].reshape(-1, 2).T
    shape = len(result["gaps"]), len(batch.rows)
    coef = sp.csr_array((result["beta"], result["rows"], result["indptr"]), shape)
    probed_solutions, coef_rows = np.unique(solution_indices, return_inverse=True)
    if len(probed_solutions) != shape[0]:
        coef = coef[probed_solutions]
    support, coef = drop_unused_columns(coef)
    K = compute_kernel_values(
        X, batch.kernel, batch.rows[support], batch.rows[batch.probe_rows], thread_count
    )
    errors = abs(result["probe_products"] - (coef @ K)[coef_rows, probe_indices])

    max_errors = MAX_ROUNDING_ERROR_FACTOR * result["rounding_errors"][solution_indices]
    linear = batch.get_linear(solution_indices, batch.probe_rows[probe_indices])
    max_errors += MAX_LINEAR_RELATIVE_ERROR * abs(linear)
    if (errors <= max_errors).all():
        return
    magnitudes = (abs(coef) @ abs(K))[coef_rows, probe_indices]
    max_errors = max_errors + np.minimum(MAX_RELATIVE_ERROR * magnitudes, batch.tolerance.min())
    if not (errors <= max_errors).all():
        raise GPUError(f"The GPU's solution is wrong: its gradient is off by {errors.max():.2g}.")


class ExactPredictor:
    """Evaluates a few host rows in float64, without copying the support vectors."""

    def __init__(self, functions: DecisionFunctions) -> None:
        self._functions = functions
        if functions.kernel.name != "precomputed":
            support_count = functions.vectors.shape[0]
            functions = functions._replace(
                kernel=Kernel("precomputed"),
                vectors=np.empty((0, support_count)),
                support=np.arange(support_count),
            )
        self._native_predictor = CPU.Float64Predictor(get_cpu_device().backend_id, functions, 1)

    def compute_kernel_values(self, X: FeatureMatrix, thread_count: int) -> np.ndarray:
        """Return K(X, vectors), shape (n_rows, n_support), or X for a precomputed kernel."""
        vectors, kernel = self._functions.vectors, self._functions.kernel
        if kernel.name == "precomputed":
            return np.asarray(X)
        support = np.arange(vectors.shape[0])
        values = CPU.compute_kernel_values(
            get_cpu_device().backend_id, vectors, support, X, kernel, thread_count
        )
        return np.ascontiguousarray(values.T)

    def _evaluate(
        self, K: np.ndarray, thread_count: int, *, return_labels: bool, error_bound: float = -1.0
    ) -> np.ndarray:
        return run_native_predictor(
            self._native_predictor,
            K,
            len(self._functions.intercept),
            thread_count,
            return_labels=return_labels,
            error_bound=error_bound,
        )

    def predict_labels(self, X: FeatureMatrix, thread_count: int) -> np.ndarray:
        """Return the class indices, shape (n_rows,)."""
        K = self.compute_kernel_values(X, thread_count)
        if not np.isfinite(K).all():
            raise ValueError(OVERFLOW_MESSAGE)
        return self._evaluate(K, thread_count, return_labels=True)

    def verify(
        self,
        K: np.ndarray,
        values: np.ndarray,
        labels: np.ndarray | None,
        rounding_error: float,
        thread_count: int,
    ) -> None:
        """Raise GPUError unless a GPU's `values` (n_rows, n_outputs) and `labels` match float64.

        `K` is the rows' result of `compute_kernel_values`. `rounding_error` is the GPU predictor's
        estimate of its error in a decision value.
        """
        intercept = self._functions.intercept
        if not np.isfinite(K).all():  # the caller reports the overflow
            return
        expected = self._evaluate(K, thread_count, return_labels=False)
        max_errors = MAX_RELATIVE_ERROR * abs(expected - intercept)
        max_errors += MAX_ROUNDING_ERROR_FACTOR * 2 * rounding_error
        max_errors += MAX_LINEAR_RELATIVE_ERROR * abs(intercept)
        # The caller recomputes the rows that overflow float32.
        has_mismatch = (np.isfinite(values) & (abs(values - expected) > max_errors)).any()
        if labels is not None:
            expected = self._evaluate(
                K, thread_count, return_labels=True, error_bound=max_errors.max()
            )
            has_mismatch |= ((labels != expected) & (labels >= 0) & (expected >= 0)).any()
        if has_mismatch:
            raise GPUError("The GPU's prediction is wrong: it differs from the CPU's.")
