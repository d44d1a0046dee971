"""The inputs of training: parameters and data, both already validated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np

from cusvm_plates.engine._native import FeatureMatrix
from cusvm_plates.engine.callable_kernel import LazyKernelMatrix

# With a callable kernel, a LazyKernelMatrix replaces the precomputed kernel matrix.
InputMatrix = FeatureMatrix | LazyKernelMatrix
WarningHandler = Callable[[str], None]

DEFAULT_C = 1.0


class SVMType(StrEnum):
    """The formulation. The first five have LIBSVM's names, in the order of its -s option."""

    C_SVC = "c_svc"
    NU_SVC = "nu_svc"
    ONE_CLASS = "one_class"
    EPSILON_SVR = "epsilon_svr"
    NU_SVR = "nu_svr"
    SVDD = "sphere"

    @property
    def is_classifier(self) -> bool:
        return self in (SVMType.C_SVC, SVMType.NU_SVC)

    @property
    def is_regressor(self) -> bool:
        return self in (SVMType.EPSILON_SVR, SVMType.NU_SVR)


@dataclass(frozen=True)
class Parameters:
    """The estimators' parameters and their default values.

    Each SVM type reads only the fields that PARAMETER_NAMES lists for it.
    """

    svm_type: SVMType = SVMType.C_SVC
    C: float | None = DEFAULT_C  # for SVDD, None derives the bounds from nu
    nu: float = 0.5
    epsilon: float = 0.1
    kernel: str = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | str = "auto"
    verbose: bool | int = False
    max_iter: int = -1
    device: str = "auto"
    n_jobs: int | None = None
    warm_start: bool = False
    probability: bool = False
    class_weight: Mapping[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: int | np.random.RandomState | None = None
    multiclass: str = "ovo"


_COMMON_NAMES = (
    "kernel",
    "degree",
    "gamma",
    "coef0",
    "tol",
    "shrinking",
    "cache_size",
    "verbose",
    "max_iter",
    "device",
    "n_jobs",
    "warm_start",
)
_CLASSIFIER_NAMES = (
    "probability",
    "class_weight",
    "decision_function_shape",
    "break_ties",
    "random_state",
    "multiclass",
)
PARAMETER_NAMES: dict[SVMType, tuple[str, ...]] = {
    SVMType.C_SVC: ("C", *_COMMON_NAMES, *_CLASSIFIER_NAMES),
    SVMType.NU_SVC: ("nu", *_COMMON_NAMES, *_CLASSIFIER_NAMES),
    SVMType.ONE_CLASS: ("nu", *_COMMON_NAMES),
    SVMType.EPSILON_SVR: ("C", "epsilon", *_COMMON_NAMES),
    SVMType.NU_SVR: ("nu", "C", *_COMMON_NAMES),
    SVMType.SVDD: ("nu", "C", *_COMMON_NAMES),
}


@dataclass(frozen=True)
class TrainingData:
    """Training rows and their targets. A row whose sample weight is not positive is excluded."""

    X: InputMatrix  # (n_rows, n_features)
    y: np.ndarray  # (n_rows,) or (n_rows, n_outputs) regression targets, or indices into `labels`
    weights: np.ndarray  # (n_rows,) sample weights
    labels: np.ndarray  # (n_classes,) in ascending order; empty if there are no classes
    feature_names: np.ndarray | None = None
    has_sparse_labels: bool = False  # whether y was passed as a sparse indicator matrix

    def find_constant_outputs(self) -> np.ndarray:
        """Return a mask (n_outputs,) of the columns of y that have one value in all used rows."""
        y = self.y[self.weights > 0]
        return np.asarray((y == y[0]).all(axis=0))

    @classmethod
    def from_labels(cls, X: InputMatrix, y: np.ndarray, weights: np.ndarray | None = None) -> Self:
        labels, class_indices = np.unique(y, return_inverse=True)
        return replace(cls.from_targets(X, class_indices, weights), labels=labels)

    @classmethod
    def from_targets(cls, X: InputMatrix, y: np.ndarray, weights: np.ndarray | None = None) -> Self:
        return cls(X, y, np.ones(len(y)) if weights is None else weights, np.empty(0))
