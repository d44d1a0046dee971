"""Prediction with a LIBSVM model file."""

import numpy as np
import scipy.sparse as sp

from cusvm_plates import engine
from cusvm_plates.engine import ClassInfo, FeatureMatrix, FitReport, Model, OneVsOne, Parameters
from cusvm_plates.libsvm.datasets import get_serial_numbers, select_kernel_columns
from cusvm_plates.libsvm.model_file import ModelFile
from cusvm_plates.libsvm.text import pad_columns

# The engine requires finite values, so this replaces an infinite rho. Such a binary SVM has no
# support vectors, so rho alone determines its decision.
MAX_RHO = 1e30


class FilePredictor:
    """Predicts successive chunks of the data file at `data_path`."""

    def __init__(
        self, model_file: ModelFile, data_path: str, device: str, with_probabilities: bool
    ) -> None:
        engine.choose_device(device)
        self._model_file, self._data_path, self._device = model_file, data_path, device
        self.returns_probabilities = with_probabilities and model_file.is_classifier
        self._model: Model | None = None
        self._total_row_count = 0

    def predict(self, rows: sp.csr_array) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the predictions, of shape (row_count,), and the class probabilities.

        The probabilities have shape (row_count, class_count), or are None if they were not
        requested.
        """
        model_file, row_count, device = self._model_file, rows.shape[0], self._device
        if len(model_file.labels) == 1:
            unit_probabilities = np.ones((row_count, 1)) if self.returns_probabilities else None
            return np.repeat(model_file.labels, row_count), unit_probabilities
        if model_file.kernel.name == "precomputed":
            X = select_kernel_columns(
                self._data_path, rows, get_serial_numbers(model_file.support_vectors)
            )
            support_vectors = np.empty((0, 0))
        else:
            X, support_vectors = (
                pad_columns(rows, model_file.support_vectors.shape[1]),
                pad_columns(model_file.support_vectors, rows.shape[1]),
            )
        if self._model is None or self._model.shape[1] != X.shape[1]:
            self._model = _build_model(model_file, support_vectors, X.shape[1])
        model = self._model
        self._total_row_count += row_count
        # The rows seen so far estimate the number of rows still to come.
        model.prepare_device(self._total_row_count, device)
        if not self.returns_probabilities:
            return model.predict(X, device).astype(float), None
        if len(model_file.labels) > 2:
            probabilities = model.predict_probabilities(X, device)
        else:  # unlike scikit-learn's fork, LIBSVM skips pairwise coupling for two classes
            first_class_probability = engine.apply_sigmoids(
                model.compute_decision_values(X, device), model.class_info.sigmoids
            )
            probabilities = np.hstack([first_class_probability, 1 - first_class_probability])
        return model_file.labels[probabilities.argmax(axis=1)], probabilities


def _make_sigmoids_finite(sigmoids: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """Replace the undefined sigmoids, as from 0 * inf, by LIBSVM's minimum probability.

    `sigmoids` has shape (2, pair_count), and `rho` has shape (pair_count,).
    """
    with np.errstate(all="ignore"):
        is_undefined = np.isnan(sigmoids[1] - sigmoids[0] * rho)
    return np.where(is_undefined, [[0.0], [MAX_RHO]], sigmoids)


def _build_model(model_file: ModelFile, support_vectors: FeatureMatrix, column_count: int) -> Model:
    support_count = model_file.support_vectors.shape[0]
    dual_coef = sp.csr_array(model_file.dual_coef)
    classes = None
    if model_file.is_classifier:
        strategy, sigmoids = OneVsOne(len(model_file.labels)), np.empty((2, 0))
        if model_file.prob_a is not None:
            sigmoids = _make_sigmoids_finite(
                np.array([model_file.prob_a, model_file.prob_b]), model_file.rho
            )
        dual_coef = strategy.expand_dual_coef(model_file.dual_coef, model_file.support_counts)
        classes = ClassInfo(
            model_file.labels,
            np.ones(strategy.class_count),
            model_file.support_counts,
            strategy,
            sigmoids,
        )
    # Decision values are printed at full precision, and tol=0 selects float64.
    parameters = Parameters(model_file.svm_type, tol=0)
    rho = np.nan_to_num(model_file.rho, nan=MAX_RHO, posinf=MAX_RHO, neginf=-MAX_RHO)
    report = FitReport(
        "cpu", converged=True, gap=None, step_counts=np.zeros(len(model_file.rho), int)
    )
    shape, support = (support_count, column_count), np.arange(support_count)
    return Model(
        parameters,
        model_file.kernel,
        shape,
        support,
        support_vectors,
        dual_coef,
        -rho,
        report,
        classes,
    )
