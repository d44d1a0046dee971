"""The fields of a trained SVM, and their layout as LIBSVM and scikit-learn expose them."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._inputs import Parameters
from cusvm_plates.engine._matrix_utils import to_dense
from cusvm_plates.engine._multiclass import MulticlassStrategy, MultiLabel
from cusvm_plates.engine._native import FeatureMatrix, Kernel

NO_SIGMOIDS = np.empty((2, 0))


@dataclass(frozen=True, eq=False)
class ClassInfo:
    """The fields that only a classifier has."""

    labels: np.ndarray  # (n_classes,)
    weights: np.ndarray  # (n_classes,) class weights; (n_classes, 2) for MultiLabel
    # (n_classes,) numbers of support vectors, which are ordered by class; (1,) for MultiLabel
    support_counts: np.ndarray
    strategy: MulticlassStrategy
    sigmoids: np.ndarray  # (2, n_outputs) Platt's A and B; NO_SIGMOIDS without probabilities
    has_sparse_labels: bool = False  # whether y was a sparse indicator matrix


@dataclass(frozen=True, eq=False)
class FitReport:
    """The solver's diagnostics of a fit."""

    device: str
    converged: bool
    gap: float | None  # the largest optimality gap; None for a model from another library
    step_counts: np.ndarray  # (n_outputs,) SMO steps
    # These two are as in Solutions, before a nu classifier's coefficients are divided by its
    # margins. They are not saved.
    squared_norms: np.ndarray | None = None
    margins: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ModelData:
    """What a model file stores. `Model` adds prediction and pickling.

    Output m has the decision function coef[m] · K(vectors, x) + intercept[m], with LIBSVM's sign.
    """

    parameters: Parameters
    kernel: Kernel
    shape: tuple[int, int]  # the shape of the training matrix
    support: np.ndarray  # (n_support,) indices into the training rows
    vectors: FeatureMatrix  # (n_support, n_features) on the host; empty for a precomputed kernel
    coef: sp.csr_array  # (n_outputs, n_support)
    intercept: np.ndarray  # (n_outputs,)
    report: FitReport
    classes: ClassInfo | None = None
    radius: float | None = None  # only for SVDD
    feature_names: np.ndarray | None = None

    @property
    def class_info(self) -> ClassInfo:
        """`classes`, which must not be None."""
        if self.classes is None:
            raise AttributeError(f"A model of type '{self.parameters.svm_type}' has no classes.")
        return self.classes

    @property
    def strategy(self) -> MulticlassStrategy:
        return self.class_info.strategy

    @property
    def labels(self) -> np.ndarray:
        return self.class_info.labels

    @property
    def is_multi_output(self) -> bool:
        """Whether the model was fitted to a y with several columns."""
        return isinstance(self.strategy, MultiLabel) if self.classes else len(self.intercept) > 1

    @property
    def sign(self) -> float:
        """The factor that converts LIBSVM's decision values to scikit-learn's."""
        return -1.0 if self.classes and len(self.classes.support_counts) == 2 else 1.0

    @property
    def support_counts(self) -> np.ndarray:
        """Number of support vectors of each class, or of the whole model without classes."""
        return (
            self.classes.support_counts if self.classes else np.array([len(self.support)], np.int32)
        )

    @functools.cached_property
    def dual_coef_matrix(self) -> np.ndarray:
        """The dual coefficients in the dense layout of `dual_coef_`, with LIBSVM's signs."""
        if self.classes is None or self.is_multi_output:
            return to_dense(self.coef)
        outputs = np.repeat(np.arange(self.coef.shape[0]), np.diff(self.coef.indptr))
        vector_classes = np.repeat(np.arange(len(self.labels)), self.support_counts)[
            self.coef.indices
        ]
        matrix = np.zeros((self.strategy.coef_row_count, len(self.support)))
        rows = self.strategy.get_coef_rows(outputs, vector_classes)
        matrix[rows, self.coef.indices] = self.coef.data
        return matrix

    @functools.cached_property
    def float64_vectors(self) -> FeatureMatrix:
        return self.vectors.astype(np.float64, copy=False)
