"""A trained SVM as an immutable value, whether fitted, loaded, converted or taken from a fold."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np

from cusvm_plates import hardware
from cusvm_plates._public import set_module
from cusvm_plates.engine._inputs import InputMatrix, SVMType
from cusvm_plates.engine._kernel_values import compute_kernel_diagonal
from cusvm_plates.engine._matrix_utils import (
    apply_in_batches,
    canonicalize_csr,
    count_values_per_row,
)
from cusvm_plates.engine._model_data import ModelData
from cusvm_plates.engine._native import CPU, DecisionFunctions, FeatureMatrix, MulticlassRule
from cusvm_plates.engine._predictor import Predictor, compute_weight_vectors
from cusvm_plates.engine._probability import apply_sigmoids
from cusvm_plates.engine._serialization import model_to_archive, read_model
from cusvm_plates.engine._svdd import choose_origin, subtract_origin
from cusvm_plates.files import Archive
from cusvm_plates.hardware import get_namespace, to_host


class ModelState(TypedDict):
    """The pickled form of a model: the fields of its Archive, which every later release reads."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int


@dataclass(frozen=True, eq=False)
class Model(ModelData):
    """A trained SVM that predicts. It is safe to share between threads.

    The methods take a validated X (n_rows, n_features), a device name and n_jobs. They return
    arrays on the device of X.
    """

    def __reduce__(self) -> tuple[Callable[[ModelState], "Model"], tuple[ModelState]]:
        return model_from_state, (model_to_state(self),)

    def compute_linear_weights(self) -> FeatureMatrix:
        """Return the weight vectors of a linear kernel, shape (n_outputs, n_features)."""
        return compute_weight_vectors(self.decision_functions)

    @functools.cached_property
    def decision_functions(self) -> DecisionFunctions:
        is_precomputed = self.kernel.name == "precomputed"
        vectors = np.empty((0, self.shape[0])) if is_precomputed else self.vectors
        common = self.kernel, vectors, self.support, self.coef, self.intercept
        if self.classes is None:
            return DecisionFunctions(*common, int(MulticlassRule.ONE_VS_REST), len(self.intercept))
        strategy = self.strategy
        return DecisionFunctions(
            *common, strategy.rule, strategy.class_count, strategy.children, strategy.margin
        )

    @functools.cached_property
    def _origin(self) -> FeatureMatrix | None:
        """The point that a linear SVDD subtracts from all rows, to avoid cancellation."""
        is_linear_svdd = self.radius is not None and self.kernel.name == "linear"
        return choose_origin(self.vectors) if is_linear_svdd else None

    @functools.cached_property
    def _precision_unit(self) -> float:
        """The unit of `tol` in decision values: 1, or a squared distance for SVDD."""
        return 1.0 if self.radius is None else self.radius**2 * self.coef.data.max(initial=0)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        functions = self.decision_functions
        if self.radius is not None and self._origin is not None:
            functions = functions._replace(vectors=subtract_origin(self.vectors, self._origin))
            centre = canonicalize_csr(compute_weight_vectors(functions))
            squared_norm = compute_kernel_diagonal(centre, self.kernel, 1)
            functions = functions._replace(intercept=(self.radius**2 - squared_norm) / 2)
        return Predictor(functions)

    @property
    def last_device(self) -> str:
        """The name of the device that ran the latest prediction."""
        return self._predictor.last_device

    def compute_decision_values(
        self,
        X: InputMatrix,
        device: str = "auto",
        n_jobs: int | None = None,
        *,
        precision: float | None = None,
    ) -> np.ndarray:
        """Return the decision values, shape (n_rows, n_outputs).

        Their estimated rounding error is well below `precision`, which defaults to `tol`.
        """
        precision = (self.parameters.tol if precision is None else precision) * self._precision_unit
        return self._predictor.compute_values(X, device, _get_thread_count(X, n_jobs), precision)

    def compute_float64_values(
        self, X: InputMatrix, device: str = "auto", n_jobs: int | None = None
    ) -> np.ndarray:
        """Return the decision values (n_rows, n_outputs), computed entirely in float64."""
        return self._predictor.compute_float64_values(X, device, _get_thread_count(X, n_jobs))

    def prepare_device(self, row_count: int, device: str) -> None:
        """Announce `row_count` rows that will arrive in batches, so that "auto" counts them all."""
        self._predictor.prepare_device(row_count, device)

    def reduce_decision_values(
        self,
        reduce: Callable[[np.ndarray], np.ndarray],
        X: InputMatrix,
        device: str,
        n_jobs: int | None,
        *,
        precision: float | None = None,
    ) -> np.ndarray:
        """Return reduce(decision values), with only one batch of the values in memory at a time."""

        def reduce_batch(batch: InputMatrix) -> np.ndarray:
            return reduce(self.compute_decision_values(batch, device, n_jobs, precision=precision))

        return apply_in_batches(reduce_batch, X, len(self.intercept))

    def compute_decision_function(
        self,
        X: InputMatrix,
        device: str = "auto",
        n_jobs: int | None = None,
        *,
        by_output: bool = False,
    ) -> np.ndarray:
        """Return scikit-learn's decision function. For SVDD the kernel must not be precomputed.

        The shape is (n_rows,) for a single output. Otherwise it is (n_rows, n_classes), or
        (n_rows, n_outputs) with `by_output`.
        """
        if self.radius is not None:
            copied_count = (
                1 if self._origin is None else count_values_per_row(cast(FeatureMatrix, X))
            )
            return apply_in_batches(
                lambda batch: self._compute_svdd_decision(batch, device, n_jobs), X, copied_count
            )
        if len(self.intercept) == 1:
            values = self.compute_decision_values(X, device, n_jobs).ravel()
            return values if self.sign > 0 else -values
        if by_output or self.is_multi_output:
            return self.compute_decision_values(X, device, n_jobs)
        return self.reduce_decision_values(self.strategy.compute_class_scores, X, device, n_jobs)

    def _compute_svdd_decision(
        self, X: FeatureMatrix, device: str, n_jobs: int | None
    ) -> np.ndarray:
        """Return the squared radius minus each row's squared distance from the centre."""
        X = X if self._origin is None else subtract_origin(X, self._origin)
        diagonal = compute_kernel_diagonal(X, self.kernel, _get_thread_count(X, n_jobs))
        return 2 * self.compute_decision_values(X, device, n_jobs).ravel() - get_namespace(
            X
        ).asarray(diagonal)

    def predict(
        self,
        X: InputMatrix,
        device: str = "auto",
        n_jobs: int | None = None,
        *,
        break_ties: bool = False,
    ) -> np.ndarray:
        """Return labels, regression values, or +1 for inliers and -1 for outliers.

        The shape is (n_rows,), or (n_rows, n_outputs) for a multi-output model.
        """
        if self.classes is None:
            return self.decision_to_prediction(self.compute_decision_function(X, device, n_jobs))
        if self.is_multi_output:
            return self._predict_indicators(X, device, n_jobs)
        if break_ties and self.strategy.name == "ovo" and len(self.labels) > 2:
            indices = self.compute_decision_function(X, device, n_jobs).argmax(axis=1)
        else:
            indices = self._predictor.predict_labels(X, device, _get_thread_count(X, n_jobs))
        if (
            self.strategy.margin
            and (undecided := (indices == CPU.NEEDS_ALL_NODES).nonzero()[0]).size
        ):
            indices[undecided] = self._evaluate_all_nodes(X[undecided], device, n_jobs)
        if self.labels.dtype.kind not in "biuf":  # a GPU array must be numeric
            return self.labels.take(to_host(indices))
        return get_namespace(indices).asarray(self.labels).take(indices)

    def decision_to_prediction(self, decision: np.ndarray) -> np.ndarray:
        """Convert the decision function of a model without classes to its predictions."""
        if self.parameters.svm_type.is_regressor:
            return decision
        is_inlier = decision >= 0 if self.parameters.svm_type == SVMType.SVDD else decision > 0
        return 2 * is_inlier.astype(np.intp) - 1

    def _predict_indicators(self, X: InputMatrix, device: str, n_jobs: int | None) -> np.ndarray:
        """Return 1 for each positive decision value and 0 for the others, (n_rows, n_outputs)."""
        values = self.compute_decision_values(X, device, n_jobs)
        # The rounding errors are far below tol, so float64 can reverse only a smaller value. An
        # output without support vectors is exact, and a precomputed kernel is read in float64.
        is_near_zero = to_host(abs(values) < self.parameters.tol)[:, np.diff(self.coef.indptr) > 0]
        ambiguous = np.flatnonzero(is_near_zero.any(axis=1))
        if ambiguous.size and self.kernel.name != "precomputed":
            values[ambiguous] = self.compute_float64_values(X[ambiguous], device, n_jobs)
        return (values > 0).astype(np.intp)

    def _evaluate_all_nodes(self, X: InputMatrix, device: str, n_jobs: int | None) -> np.ndarray:
        """Return the index of the class with the lowest loss in the tree, shape (n_rows,)."""
        scores = to_host(self.compute_decision_function(X, device, n_jobs))
        second, best = np.partition(scores, -2)[:, -2:].T
        # The rounding errors are far below tol, so float64 can reverse only a smaller difference.
        if (ambiguous := np.flatnonzero(best - second < self.parameters.tol)).size:
            values = self.compute_float64_values(X[ambiguous], device, n_jobs)
            scores[ambiguous] = self.strategy.compute_class_scores(to_host(values))
        return get_namespace(X).asarray(scores.argmax(axis=1))

    def predict_probabilities(
        self, X: InputMatrix, device: str = "auto", n_jobs: int | None = None
    ) -> np.ndarray:
        """Return the class probabilities (n_rows, n_classes). The model must have sigmoids."""
        sigmoids, thread_count = self.class_info.sigmoids, _get_thread_count(X, n_jobs)

        def to_probabilities(values: np.ndarray) -> np.ndarray:
            positive = apply_sigmoids(to_host(values), sigmoids)
            return self.strategy.combine_probabilities(positive, thread_count)

        probabilities = self.reduce_decision_values(to_probabilities, X, device, n_jobs)
        return get_namespace(X).asarray(probabilities)


def _get_thread_count(X: InputMatrix, n_jobs: int | None) -> int:
    return 1 if X.shape[0] == 1 else hardware.get_thread_count(n_jobs)


def model_from_archive(archive: Archive) -> Model:
    return read_model(archive, Model)


def model_to_state(model: Model) -> ModelState:
    archive = model_to_archive(model)
    return ModelState(header=archive.header, arrays=archive.arrays, version=archive.version)


@set_module("cusvm_plates.engine")
def model_from_state(state: ModelState) -> Model:
    archive = Archive(**state)
    archive.check_version()
    return model_from_archive(archive)
