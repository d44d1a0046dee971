"""Evaluates decision functions in the cheapest precision that does not change the results."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._inputs import InputMatrix
from cusvm_plates.engine._matrix_utils import (
    apply_in_batches,
    check_kernel_domain,
    count_values_per_row,
    find_used_columns,
    is_sparse,
    sample_evenly,
    select_columns,
    to_dense,
)
from cusvm_plates.engine._native import (
    CPU,
    DecisionFunctions,
    FeatureMatrix,
    Kernel,
    run_native_predictor,
)
from cusvm_plates.engine.callable_kernel import LazyKernelMatrix
from cusvm_plates.engine.devices import (
    COSTS,
    OVERFLOW_MESSAGE,
    VERIFIED_ROW_COUNT,
    Device,
    ExactPredictor,
    get_row_shape,
    is_worth_gpu,
    run_on_device,
)
from cusvm_plates.hardware import get_device_id, get_namespace, to_host

if TYPE_CHECKING:
    from cusvm_plates._cpu import _Predictor as NativePredictor

# With fewer support vectors than this, the extra cost of float64 is negligible.
MIN_FLOAT32_VECTORS = 256
# A linear model with at most this many support vectors is not collapsed into weight vectors.
MAX_UNCOLLAPSED_VECTORS = 16
# With at most this many training rows, selecting a callable kernel's support vectors costs more
# than it saves.
MAX_UNSELECTED_COLUMNS = 16
# If a decision value's terms are larger, uncompensated sums would corrupt its sixth decimal.
MAX_UNCOMPENSATED_MAGNITUDE = 1e8
MAX_SPARSE_DENSITY = 0.05  # stored values over columns
# Dense weights multiply twice as fast as sparse ones, but more values would be slow to expand.
MAX_DENSE_WEIGHT_COUNT = 2**18
# A label is recomputed in float64 if a deciding value is within this many estimated errors of zero.
ERROR_BOUND_FACTOR = 10.0
# A GPU's first prediction is verified, and so is every one that would take a core this long.
MIN_VERIFIED_CORE_SECONDS = 0.1
# The host recomputes up to this many ambiguous rows, so the GPU needs no float64 copy of the model.
MAX_HOST_AMBIGUOUS_ROWS = 32

# evaluate(predictor, X, device, thread_count)
Evaluator = Callable[["Predictor", FeatureMatrix, Device, int], np.ndarray]


def compute_weight_vectors(functions: DecisionFunctions) -> FeatureMatrix:
    """Return coef @ vectors, the weight vectors of a linear kernel, (n_outputs, n_features)."""
    coef, vectors = functions.coef, functions.vectors
    values = vectors.data if is_sparse(vectors) else vectors
    max_value = float(max(values.max(initial=0), -values.min(initial=0)))
    if np.linalg.norm(coef.data) * max_value * max_value < MAX_UNCOMPENSATED_MAGNITUDE:
        return coef @ vectors
    rows, betas = (np.split(array, coef.indptr[1:-1]) for array in (coef.indices, coef.data))
    sums = np.array(
        [CPU.compute_weighted_sum(vectors, *terms, 1) for terms in zip(rows, betas, strict=True)]
    )
    return sp.csr_array(sums) if is_sparse(vectors) else sums


def _collapse_linear_kernel(
    functions: DecisionFunctions,
) -> tuple[DecisionFunctions, FeatureMatrix | None]:
    """Replace the support vectors of a linear kernel by its weight vectors.

    Returns the functions to evaluate, and None or a matrix (n_features, n_outputs) by which X must
    first be multiplied.
    """
    output_count = len(functions.intercept)
    vector_count, column_count = functions.vectors.shape
    is_small = vector_count <= max(output_count, MAX_UNCOLLAPSED_VECTORS)
    if functions.kernel.name != "linear" or is_small:
        return functions, None
    weights = compute_weight_vectors(functions)
    functions = functions._replace(
        coef=sp.eye_array(output_count, format="csr"), support=np.arange(output_count)
    )
    if count_values_per_row(functions.vectors) < MAX_SPARSE_DENSITY * column_count:
        # The extension would expand every sparse row to the length of a weight vector.
        functions = functions._replace(
            kernel=Kernel("precomputed"), vectors=np.empty((0, output_count))
        )
        if output_count * column_count <= MAX_DENSE_WEIGHT_COUNT:
            return functions, np.ascontiguousarray(to_dense(weights.T))
        return functions, sp.csr_array(weights.T)
    if is_sparse(weights):
        weights.sort_indices()
    return functions._replace(vectors=weights), None


def _count_bytes(X: FeatureMatrix) -> int:
    return int(X.data.nbytes if is_sparse(X) else X.nbytes)


class Predictor:
    """Chooses the device and the precision of each prediction, and caches the native predictors.

    It is safe to share between threads. A row's result does not depend on the rest of its batch.
    """

    def __init__(self, functions: DecisionFunctions) -> None:
        self.output_count = len(functions.intercept)
        self.last_device = "cpu"
        self._used_columns = find_used_columns(functions.vectors)
        self._functions, self._weights = _collapse_linear_kernel(
            functions._replace(vectors=select_columns(functions.vectors, self._used_columns))
        )
        vectors = self._functions.vectors
        self._is_always_float64 = vectors.shape[0] < MIN_FLOAT32_VECTORS
        self._core_seconds_per_row = (
            vectors.shape[0] * COSTS.get_cpu_value_seconds(*get_row_shape(vectors))
            + self._functions.coef.nnz / COSTS.cpu_multiply_adds_per_second
        )
        # The keys of both are (device, use_float64).
        self._native_predictors: dict[tuple[Device, bool], NativePredictor] = {}
        self._verified_keys: set[tuple[Device, bool]] = set()

    def compute_values(
        self, X: InputMatrix, device_name: str, thread_count: int, precision: float
    ) -> np.ndarray:
        """Return (n_rows, n_outputs) values whose estimated error is well below `precision`."""

        def evaluate(
            predictor: Predictor, X: FeatureMatrix, device: Device, thread_count: int
        ) -> np.ndarray:
            return predictor._compute_values(X, device, thread_count, precision)

        return self._dispatch(evaluate, X, device_name, thread_count)

    def compute_float64_values(
        self, X: InputMatrix, device_name: str, thread_count: int
    ) -> np.ndarray:
        evaluate = functools.partial(Predictor._run_native, use_float64=True)
        return self._dispatch(evaluate, X, device_name, thread_count)

    def predict_labels(self, X: InputMatrix, device_name: str, thread_count: int) -> np.ndarray:
        """Return float64's class indices (n_rows,). A tree may give NEEDS_ALL_NODES."""
        if self._weights is None:
            return self._dispatch(Predictor._predict_labels, X, device_name, thread_count)

        def predict_batch(batch: InputMatrix) -> np.ndarray:
            return self._dispatch(Predictor._predict_labels, batch, device_name, thread_count)

        return apply_in_batches(predict_batch, X, self.output_count)

    def prepare_device(self, row_count: int, device_name: str) -> None:
        """Start CUDA if `row_count` rows amortise its start, which no single batch may do."""
        values_per_row = count_values_per_row(self._functions.vectors)
        byte_count = row_count * values_per_row * np.float64().itemsize
        if device_name == "auto" and self._is_worth_gpu(row_count, byte_count):
            run_on_device(lambda _: None, device_name)

    def _is_worth_gpu(self, row_count: int, byte_count: float) -> bool:
        # The loop reads a copy, because another thread may add a predictor meanwhile.
        for device, _ in self._native_predictors.copy():
            if device.name != "cpu":
                break
        else:  # no GPU has the support vectors yet
            byte_count += _count_bytes(self._functions.vectors)
        return is_worth_gpu(row_count * self._core_seconds_per_row, byte_count)

    @functools.cached_property
    def _support_predictor(self) -> "Predictor":
        """The predictor for a precomputed kernel matrix with only the support vectors' columns."""
        support_count = len(self._functions.support)
        vectors = np.empty((0, max(support_count, 1)))
        return Predictor(
            self._functions._replace(vectors=vectors, support=np.arange(support_count))
        )

    @functools.cached_property
    def _exact_predictor(self) -> ExactPredictor:
        return ExactPredictor(self._functions)

    def _dispatch_callable_kernel(
        self, evaluate: Evaluator, X: LazyKernelMatrix, device_name: str, thread_count: int
    ) -> np.ndarray:
        """Call the kernel function against the support vectors only, one batch at a time."""
        support = self._functions.support
        predictor = self
        if X.shape[1] > MAX_UNSELECTED_COLUMNS:
            # The extension rejects a matrix without columns.
            X, predictor = X[:, support if len(support) else [0]], self._support_predictor

        def evaluate_batch(batch: LazyKernelMatrix) -> np.ndarray:
            K = batch.materialize()
            return to_host(predictor._dispatch(evaluate, K, device_name, thread_count))

        return apply_in_batches(evaluate_batch, X, X.shape[1])

    def _dispatch(
        self, evaluate: Evaluator, X: InputMatrix, device_name: str, thread_count: int
    ) -> np.ndarray:
        """Choose the device and run `evaluate` there. The result is on the device of X."""
        if isinstance(X, LazyKernelMatrix):
            return self._dispatch_callable_kernel(evaluate, X, device_name, thread_count)
        rows, gpu_id = self._prepare_input(X), get_device_id(X)
        if device_name == "auto" and not self._is_worth_gpu(rows.shape[0], _count_bytes(rows)):
            device_name = "cpu"

        def run_task(device: Device) -> np.ndarray:
            self.last_device = device.name
            if gpu_id is None or device.name != "cpu":
                return evaluate(self, rows, device, thread_count)
            return get_namespace(rows).asarray(evaluate(self, to_host(rows), device, thread_count))

        return run_on_device(run_task, device_name, gpu_id, required=False)

    def _prepare_input(self, X: FeatureMatrix) -> FeatureMatrix:
        """Apply to X the column selection and the weights that were removed from the functions."""
        check_kernel_domain(X, self._functions.kernel.name)
        X = select_columns(X, self._used_columns, self._functions.kernel.name)
        if self._weights is None:
            return X
        X_csr = sp.csr_array(to_host(X))
        products = to_dense(X_csr @ self._weights)
        if not (np.isfinite(X_csr.data).all() and np.isfinite(products).all()):
            raise ValueError(OVERFLOW_MESSAGE)
        return get_namespace(X).asarray(products)

    def _compute_values(
        self, X: FeatureMatrix, device: Device, thread_count: int, precision: float
    ) -> np.ndarray:
        xp = get_namespace(X)
        use_float64 = (
            self._is_always_float64
            or self._get_native_predictor(device, False, thread_count).rounding_error
            > precision / 5
        )
        values = self._run_native(X, device, thread_count, use_float64=use_float64)
        if xp.isfinite(values).all():
            return values
        overflowed = xp.flatnonzero(~xp.isfinite(values).all(axis=1))
        values[overflowed] = self._run_native(X[overflowed], device, thread_count, use_float64=True)
        if not xp.isfinite(values).all():
            raise ValueError(OVERFLOW_MESSAGE)
        return values

    def _predict_labels(self, X: FeatureMatrix, device: Device, thread_count: int) -> np.ndarray:
        rounding_error = np.inf
        if not self._is_always_float64:
            rounding_error = self._get_native_predictor(device, False, thread_count).rounding_error
        if rounding_error > 0.1:
            return self._run_native(X, device, thread_count, use_float64=True, return_labels=True)
        error_bound = ERROR_BOUND_FACTOR * rounding_error
        labels = self._run_native(
            X, device, thread_count, use_float64=False, return_labels=True, error_bound=error_bound
        )
        ambiguous = (labels == CPU.NEEDS_FLOAT64).nonzero()[0]
        if device.name != "cpu" and 0 < ambiguous.size <= MAX_HOST_AMBIGUOUS_ROWS:
            exact_labels = self._exact_predictor.predict_labels(to_host(X[ambiguous]), thread_count)
            labels[ambiguous] = get_namespace(X).asarray(exact_labels)
        elif ambiguous.size:
            labels[ambiguous] = self._run_native(
                X[ambiguous], device, thread_count, use_float64=True, return_labels=True
            )
        return labels

    def _get_native_predictor(
        self, device: Device, use_float64: bool, thread_count: int
    ) -> "NativePredictor":
        key = device, use_float64
        if key not in self._native_predictors:
            module = device.module
            create = module.Float64Predictor if use_float64 else module.Float32Predictor
            self._native_predictors[key] = create(device.backend_id, self._functions, thread_count)
        return self._native_predictors[key]

    def _run_native(
        self,
        X: FeatureMatrix,
        device: Device,
        thread_count: int,
        *,
        use_float64: bool,
        return_labels: bool = False,
        error_bound: float = -1.0,
    ) -> np.ndarray:
        """Run the native predictor, and verify a sample of a GPU's results on the host."""
        predictor = self._get_native_predictor(device, use_float64, thread_count)
        run = functools.partial(
            run_native_predictor,
            predictor,
            output_count=self.output_count,
            thread_count=thread_count,
        )
        is_large = X.shape[0] * self._core_seconds_per_row >= MIN_VERIFIED_CORE_SECONDS
        if device.name == "cpu" or ((device, use_float64) in self._verified_keys and not is_large):
            return run(X, return_labels=return_labels, error_bound=error_bound)

        indices = sample_evenly(X.shape[0], VERIFIED_ROW_COUNT)
        sample = to_host(X[indices])
        # The host's kernel values take about as long as the GPU's whole prediction.
        with ThreadPoolExecutor(1) as executor:
            pending = executor.submit(
                lambda: self._exact_predictor.compute_kernel_values(sample, -(-thread_count // 2))
            )
            result = run(X, return_labels=return_labels, error_bound=error_bound)
            sample_result = to_host(result[indices])
            values, labels = (
                (run(sample), sample_result) if return_labels else (sample_result, None)
            )
        self._exact_predictor.verify(
            pending.result(), values, labels, predictor.rounding_error, thread_count
        )
        self._verified_keys.add((device, use_float64))
        return result
