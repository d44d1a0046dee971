"""Computes each row's slack: its distance outside the margins, or inside the epsilon tube.

A row with β = 0 satisfies the optimality conditions if its slack is not negative.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from cusvm_plates import hardware
from cusvm_plates.engine._kernel_values import compute_kernel_diagonal
from cusvm_plates.engine._matrix_utils import (
    count_values_per_row,
    drop_unused_columns,
    split_into_batches,
    to_float,
)
from cusvm_plates.engine._model import Model
from cusvm_plates.engine._native import RADIAL_KERNELS, FeatureMatrix
from cusvm_plates.engine._problems import POSITIVE
from cusvm_plates.engine.out_of_core._partitions import stack_rows

# Rows are first evaluated with a precision of this multiple of tol, up to this limit.
PREFILTER_PRECISION_FACTOR = 10
MAX_PREFILTER_PRECISION = 0.01
# The error of a decision value is below this multiple of its precision (see _predictor.py).
ERROR_BOUND_FACTOR = 2.0
# This many rows of one class amortise building a model of only that class's binary SVMs.
MIN_ROWS_FOR_CLASS_MODEL = 1000


@dataclass(frozen=True)
class SlackEvaluator:
    model: Model
    precision: float  # requested of the model's decision values
    # (n_classes, n): the outputs that involve each class, repeated to a common length n, and the
    # sign of the class's side in each. Both are empty for regression.
    class_outputs: np.ndarray
    class_signs: np.ndarray

    @classmethod
    def from_model(cls, model: Model) -> Self:
        precision = min(PREFILTER_PRECISION_FACTOR * model.parameters.tol, MAX_PREFILTER_PRECISION)
        model = replace(model)  # a copy, so that its native predictors are freed after the pass
        if model.classes is None:
            return cls(model, precision, np.empty(0), np.empty(0))
        problems = model.strategy.build_problems()
        span_outputs = np.repeat(np.arange(len(problems)), np.diff(problems.start))
        counts = np.bincount(problems.group)[:, None]
        starts = np.cumsum(counts)[:, None] - counts
        spans = np.argsort(problems.group, kind="stable")[starts + np.arange(counts.max()) % counts]
        signs = np.where(problems.role[spans] == POSITIVE, 1.0, -1.0)
        return cls(model, precision, span_outputs[spans], signs)

    @property
    def error_bound(self) -> float:
        return ERROR_BOUND_FACTOR * self.precision

    def compute_slack(
        self, X: FeatureMatrix, rows: np.ndarray, y: np.ndarray, n_jobs: int | None, *, exact: bool
    ) -> np.ndarray:
        """Return the slack of X[rows], shape (len(rows),). X may have any numeric dtype.

        `y` (len(rows),) holds regression targets or group indices. If `exact`, a slack whose sign
        rounding could change is recomputed in float64.
        """
        slack, is_remaining = np.empty(len(rows)), np.ones(len(rows), bool)
        if self.model.classes and self.class_outputs.shape[1] < len(self.model.intercept):
            for group in np.flatnonzero(np.bincount(y) >= MIN_ROWS_FOR_CLASS_MODEL).tolist():
                mask = y == group
                evaluator = self._restrict_to_class(group)
                slack[mask] = evaluator._evaluate(X, rows[mask], y[mask], n_jobs, exact)
                is_remaining &= ~mask
        slack[is_remaining] = self._evaluate(X, rows[is_remaining], y[is_remaining], n_jobs, exact)
        return slack

    def _restrict_to_class(self, group: int) -> Self:
        """Return an evaluator with only the outputs and support vectors that one class needs."""
        model = self.model
        outputs, inverse = np.unique(self.class_outputs[group], return_inverse=True)
        model = _replace_outputs(
            model, model.vectors, model.coef[outputs], model.intercept[outputs]
        )
        class_outputs = np.broadcast_to(inverse, self.class_outputs.shape)
        return replace(self, model=model, class_outputs=class_outputs)

    def _evaluate(
        self, X: FeatureMatrix, rows: np.ndarray, y: np.ndarray, n_jobs: int | None, exact: bool
    ) -> np.ndarray:
        model, device, slack = self.model, self.model.parameters.device, np.empty(len(rows))
        for batch in split_into_batches(len(rows), count_values_per_row(X) + len(model.intercept)):
            X_batch, y_batch, batch_slack = to_float(X[rows[batch]]), y[batch], slack[batch]
            batch_slack[:] = self._values_to_slack(
                model.compute_decision_values(X_batch, device, n_jobs, precision=self.precision),
                y_batch,
            )
            if exact and (ambiguous := np.flatnonzero(abs(batch_slack) < self.error_bound)).size:
                values = model.compute_float64_values(X_batch[ambiguous], device, n_jobs)
                batch_slack[ambiguous] = self._values_to_slack(values, y_batch[ambiguous])
        return slack

    def _values_to_slack(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Map decision values (n_rows, n_outputs) to each row's smallest slack, (n_rows,)."""
        if self.model.parameters.svm_type.is_regressor:
            return np.asarray(self.model.parameters.epsilon - abs(values[:, 0] - y))
        class_values = np.take_along_axis(values, self.class_outputs[y], axis=1)
        return np.asarray((class_values * self.class_signs[y]).min(axis=1) - 1)

    def compute_max_norm(self, X: FeatureMatrix, rows: np.ndarray, n_jobs: int | None) -> float:
        """Return the largest √K(x, x) in X[rows], or infinity if the kernel may be indefinite."""
        kernel, thread_count = self.model.kernel, hardware.get_thread_count(n_jobs)
        if kernel.name == "sigmoid" or (kernel.name == "poly" and kernel.coef0 < 0):
            return np.inf
        if kernel.name in RADIAL_KERNELS:
            return 1.0
        diagonals = (
            compute_kernel_diagonal(to_float(X[rows[batch]]), kernel, thread_count)
            for batch in split_into_batches(len(rows), count_values_per_row(X))
        )
        return max((diagonal.max() for diagonal in diagonals), default=0.0) ** 0.5


def compute_drift_bound(old_model: Model, new_model: Model, max_norm: float) -> float:
    """Return an upper bound on the change of any decision value at rows with √K(x, x) ≤ max_norm.

    By the Cauchy-Schwarz inequality, |Δf(x)| ≤ ‖Δw‖ √K(x, x) + |Δb|.
    """
    if max_norm == np.inf:
        return np.inf
    support = np.concatenate([old_model.support, new_model.support])
    _, unique_indices, inverse = np.unique(support, return_index=True, return_inverse=True)
    coef = sp.hstack([-old_model.coef, new_model.coef], "coo")
    shape = coef.shape[0], len(unique_indices)
    delta_beta = sp.csr_array((coef.data, (coef.row, inverse[coef.col])), shape)
    delta_beta.eliminate_zeros()
    squared_norms = np.zeros(len(new_model.intercept))  # ‖Δw‖² = Δβ'KΔβ for each output
    if delta_beta.nnz:
        vectors = stack_rows([old_model.vectors, new_model.vectors])[unique_indices]
        delta_model = _replace_outputs(new_model, vectors, delta_beta, squared_norms.copy())
        parameters, coef_by_vector = new_model.parameters, delta_model.coef.T.tocsr()
        for batch in split_into_batches(len(delta_model.support), len(squared_norms)):
            values = delta_model.compute_float64_values(
                delta_model.vectors[batch], parameters.device, parameters.n_jobs
            )
            squared_norms += coef_by_vector[batch].multiply(values).sum(axis=0)
        rounding_errors = np.finfo(float).eps * (max_norm * abs(delta_beta).sum(axis=1)) ** 2
        squared_norms = abs(squared_norms) + rounding_errors
    delta_intercept = abs(new_model.intercept - old_model.intercept)
    return float((np.sqrt(squared_norms) * max_norm + delta_intercept).max())


def _replace_outputs(
    model: Model, vectors: FeatureMatrix, coef: sp.csr_array, intercept: np.ndarray
) -> Model:
    """Return a model with these decision functions. It has no classes, so it gives only values."""
    support, coef = drop_unused_columns(coef)
    return replace(
        model,
        classes=None,
        support=support,
        vectors=vectors[support],
        coef=coef,
        intercept=intercept,
    )
