"""Solves one SVM for each column of a two-dimensional y, over one kernel matrix."""

import copy
import itertools
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._formulations import build_dual, group_rows
from cusvm_plates.engine._inputs import TrainingData
from cusvm_plates.engine._model_data import NO_SIGMOIDS, ClassInfo
from cusvm_plates.engine._multiclass import MultiLabel, OneVsOne
from cusvm_plates.engine._native import Status
from cusvm_plates.engine._probability import get_rng, solve_with_sigmoids
from cusvm_plates.engine._solver import Solutions, Solver
from cusvm_plates.engine._stacked_dual import StackedDual

# A batch takes about 100 bytes for each output and row, so many outputs are solved in several.
MAX_BATCH_ENTRY_COUNT = 2**22
MIN_BATCH_OUTPUT_COUNT = 32  # enough to amortise the kernel values
SATURATED_SIGMOID_OFFSET = 100.0  # gives a probability of 0, and its negative one of 1


class MultiOutputSolver:
    """Solves the columns of `data.y`. Each gets the SVM that it would get as the only output.

    Decision values have scikit-learn's sign: a positive one predicts that the label is present.
    """

    def __init__(self, solver: Solver, data: TrainingData, rows: np.ndarray) -> None:
        """`rows` must be the rows that have a positive weight, in ascending order."""
        self._solver, self._data, self._rows = solver, data, rows
        self._output_count = data.y.shape[1]
        self._is_classifier = solver.parameters.svm_type.is_classifier
        self._has_sigmoids = self._is_classifier and solver.parameters.probability
        self._sign = -1.0 if self._is_classifier else 1.0  # converts from or to LIBSVM's sign
        # These two are set by `solve`, except for a label that is constant.
        self._class_weights = np.ones((self._output_count, 2))
        offsets = np.where(data.y[rows[0]], -SATURATED_SIGMOID_OFFSET, SATURATED_SIGMOID_OFFSET)
        self._sigmoids = np.array([np.zeros(self._output_count), offsets])

    def solve(self, warm_start: sp.csr_array | None) -> Solutions:
        """Return one solution per output. `warm_start` has shape (n_outputs, len(rows))."""
        outputs = np.arange(self._output_count)
        if self._is_classifier:
            outputs = np.flatnonzero(~self._data.find_constant_outputs())
        solutions = self._make_constant_solutions()
        identity = sp.eye_array(self._output_count, format="csr")
        batch_size = max(MAX_BATCH_ENTRY_COUNT // len(self._rows), MIN_BATCH_OUTPUT_COUNT)
        for batch_outputs in map(np.array, itertools.batched(outputs, batch_size)):
            batch = self._solve_batch(batch_outputs, warm_start)
            solutions.intercept[batch_outputs] = self._sign * batch.intercept
            for name in ("squared_norms", "margins", "gaps", "step_counts", "status"):
                getattr(solutions, name)[batch_outputs] = getattr(batch, name)
            coef = solutions.coef + self._sign * identity[:, batch_outputs] @ batch.coef
            solutions = replace(solutions, coef=coef, device=batch.device)
        return solutions

    def build_class_info(self, support_count: int) -> ClassInfo | None:
        """Return a classifier's fields, or None for a regressor. Call `solve` first."""
        if not self._is_classifier:
            return None
        return ClassInfo(
            labels=np.arange(self._output_count),
            weights=self._class_weights,
            support_counts=np.array([support_count], np.int32),
            strategy=MultiLabel(self._output_count),
            sigmoids=self._sigmoids if self._has_sigmoids else NO_SIGMOIDS,
            has_sparse_labels=self._data.has_sparse_labels,
        )

    def _make_constant_solutions(self) -> Solutions:
        """Each decision value is the first row's target, as OneVsRestClassifier's is."""
        count = self._output_count
        return Solutions(
            coef=sp.csr_array((count, len(self._rows))),
            intercept=self._data.y[self._rows[0]].astype(float),
            squared_norms=np.zeros(count),
            margins=np.zeros(count),
            mean_values=np.zeros(count),
            gaps=np.zeros(count),
            step_counts=np.zeros(count, np.int64),
            status=np.full(count, int(Status.CONVERGED)),
            device="cpu",
            held_out_values=np.empty(0),
        )

    def _solve_batch(self, outputs: np.ndarray, warm_start: sp.csr_array | None) -> Solutions:
        """Return the solutions of `outputs`, with LIBSVM's sign."""
        dual = self._build_dual(outputs)
        if warm_start is not None:
            indices = np.searchsorted(self._rows, dual.rows).reshape(len(outputs), -1)
            betas = self._sign * np.take_along_axis(warm_start[outputs].toarray(), indices, axis=1)
            indptr = np.arange(len(outputs) + 1) * len(self._rows)
            coef = sp.csr_array((betas.ravel(), np.arange(betas.size), indptr))
            dual = replace(dual, warm_start=coef)
        if not self._has_sigmoids:
            return self._solver.solve(dual)
        # Each output's two classes draw their folds from a copy of the same random state.
        rng = get_rng(self._solver.parameters)
        rngs = [output_rng for _ in outputs for output_rng in [copy.deepcopy(rng)] * 2]
        solutions, (slopes, offsets) = solve_with_sigmoids(self._solver, dual, group_rngs=rngs)
        self._sigmoids[:, outputs] = slopes, -offsets
        return solutions

    def _build_dual(self, outputs: np.ndarray) -> StackedDual:
        parameters, duals = self._solver.parameters, []
        strategy = OneVsOne(2) if self._is_classifier else None
        for output in outputs:
            data = replace(self._data, y=self._data.y[:, output])
            groups = group_rows(parameters, data)
            self._class_weights[output] = groups.class_weights
            duals.append(build_dual(parameters, data, groups, strategy))
        return StackedDual.from_duals(duals)
