"""Novelty detection: the one-class SVM and support vector data description (SVDD)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from cusvm_plates._public import set_module
from cusvm_plates.engine import KERNEL_NAMES, Model, Parameters, SVMType
from cusvm_plates.hardware import on_input_device
from cusvm_plates.svm._attributes import FittedAttribute
from cusvm_plates.svm._base import C_CONSTRAINT, NU_CONSTRAINT, BaseSVM
from cusvm_plates.svm._classifiers import GPUSVC
from cusvm_plates.svm._constraints import ParameterConstraints, string_options
from cusvm_plates.svm._docstrings import inherit_parameter_docs
from cusvm_plates.svm._typing import MatrixLike


class BaseDetector(OutlierMixin, BaseSVM):
    """Base class of the novelty detectors."""

    # offset_ = score_samples(X) - decision_function(X)
    offset_ = FittedAttribute(
        lambda model: -model.intercept if model.radius is None else np.array([-(model.radius**2)])
    )

    def fit(
        self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Estimate the support of the distribution of X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data, which may be a GPU array. With kernel="precomputed" the shape is
            (n_samples, n_samples).
        y : Ignored
            Not used, present for API consistency.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.

        Returns
        -------
        self : object
            Fitted estimator.
        """
        return super().fit(X, y, sample_weight)

    @on_input_device
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Evaluate the decision function for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Positive for inliers and negative for outliers.
        """
        return self._call_model(Model.compute_decision_function, X)

    @on_input_device
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Classify the samples in X as inliers or outliers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            +1 for inliers and -1 for outliers.
        """
        return self.model_.decision_to_prediction(self.decision_function(X))

    @on_input_device
    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Evaluate the unshifted scoring function for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            `decision_function(X) + offset_`. Lower scores are more anomalous.
        """
        return self.decision_function(X) + float(self.offset_[0])


@set_module("cusvm_plates")
@inherit_parameter_docs(GPUSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPUOneClassSVM(BaseDetector):
    """Novelty detection: a drop-in replacement for `sklearn.svm.OneClassSVM`.

    It has the attributes of `GPUSVC` that do not concern classes, with n_binary_svms = 1, and
    `offset_`, which equals `score_samples(X) - decision_function(X)`.

    Parameters
    ----------
    nu : float, default=0.5
        Upper bound on the fraction of training samples that are outliers, and lower bound on the
        fraction of support vectors. Must be in (0, 1].

    Examples
    --------
    >>> from cusvm_plates import GPUOneClassSVM
    >>> GPUOneClassSVM(gamma=1).fit([[0], [0.4], [0.5], [1]]).predict([[0.45], [5]])
    array([ 1, -1])
    """

    nu: float = Parameters.nu

    _svm_type = SVMType.ONE_CLASS
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVM._parameter_constraints,
        "nu": NU_CONSTRAINT,
    }


@set_module("cusvm_plates")
@inherit_parameter_docs(GPUSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPUSVDD(BaseDetector):
    """Support vector data description (Tax and Duin, 2004).

    It fits the smallest sphere that encloses the samples in the kernel's feature space. The centre
    is the linear combination of the support vectors with the coefficients `dual_coef_`, which sum
    to 1. A precomputed kernel is not supported, because it lacks K(x, x) for a test sample x.

    Parameters
    ----------
    nu : float, default=0.05
        Upper bound on the fraction of training samples outside the sphere.
    C : float, default=None
        Upper bound on each dual coefficient. If given, it overrides `nu`. At most 1 / C samples lie
        outside the sphere, so C=1 encloses all of them. Must be at least 1 / n_samples.
    tol : float, default=1e-3
        Tolerance of the stopping criterion, relative to a typical squared distance.

    Attributes
    ----------
    radius_ : float
        Radius of the sphere in the kernel's feature space.

    Examples
    --------
    >>> from cusvm_plates import GPUSVDD
    >>> sphere = GPUSVDD(kernel="linear").fit([[-2, 0], [2, 0], [0, 1]])
    >>> round(sphere.radius_, 2), sphere.distance([[0, 3]]).round(2), sphere.predict([[0, 3]])
    (2.0, array([3.]), array([-1]))
    """

    nu: float = 0.05
    C: float | None = None

    _svm_type = SVMType.SVDD
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVM._parameter_constraints,
        "kernel": [string_options(*{*KERNEL_NAMES} - {"precomputed"}), callable],
        "nu": NU_CONSTRAINT,
        "C": [None, *C_CONSTRAINT],
    }

    radius_ = FittedAttribute(lambda model: float(model.radius or 0))

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Evaluate the decision function for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Squared radius minus the squared distance from the centre. Positive for inliers.
        """
        return super().decision_function(X)

    @on_input_device
    def distance(self, X: MatrixLike) -> np.ndarray:
        """Compute the distance of the samples in X from the centre of the sphere.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        distances : ndarray of shape (n_samples,)
            Distances in the kernel's feature space.
        """
        return (-self.score_samples(X)).clip(0, None) ** 0.5
