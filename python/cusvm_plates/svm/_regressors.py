"""Epsilon-support and nu-support vector regression."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from cusvm_plates._public import set_module
from cusvm_plates.engine import DEFAULT_C, Model, Parameters, SVMType
from cusvm_plates.hardware import on_input_device
from cusvm_plates.svm._base import C_CONSTRAINT, NU_CONSTRAINT, BaseSVM
from cusvm_plates.svm._classifiers import GPUSVC
from cusvm_plates.svm._constraints import ParameterConstraints, real_interval
from cusvm_plates.svm._docstrings import inherit_parameter_docs
from cusvm_plates.svm._typing import MatrixLike


class BaseSVR(RegressorMixin, BaseSVM):
    """Base class of the SVM regressors."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @on_input_device
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict target values for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Predicted values.
        """
        return self._call_model(Model.predict, X)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination on the given samples and targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            True target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.

        Returns
        -------
        score : float
            R² of `predict(X)` with respect to `y`, averaged over the outputs.
        """
        return self._compute_score(r2_score, X, y, sample_weight)


@set_module("cusvm_plates")
@inherit_parameter_docs(GPUSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPUSVR(BaseSVR):
    """Support vector regression: a drop-in replacement for `sklearn.svm.SVR`.

    It has the attributes of `GPUSVC` that do not concern classes, with one binary SVM per output.

    Parameters
    ----------
    C : float, default=1.0
        Penalty per unit of error outside the epsilon-tube.
    epsilon : float, default=0.1
        Half-width of the epsilon-tube, in the unit of y. Errors inside the tube are not penalised.

    Examples
    --------
    >>> from cusvm_plates import GPUSVR
    >>> model = GPUSVR(kernel="linear", C=100, epsilon=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(2)
    array([7.])
    """

    C: float = DEFAULT_C
    epsilon: float = Parameters.epsilon

    _svm_type = SVMType.EPSILON_SVR
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVM._parameter_constraints,
        "C": C_CONSTRAINT,
        "epsilon": [real_interval(0, closed="left")],
    }


@set_module("cusvm_plates")
@inherit_parameter_docs(GPUSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPUNuSVR(BaseSVR):
    """Nu-support vector regression: a drop-in replacement for `sklearn.svm.NuSVR`.

    It has the attributes of `GPUSVC` that do not concern classes, with one binary SVM per output.

    Parameters
    ----------
    nu : float, default=0.5
        Upper bound on the fraction of samples outside the epsilon-tube, whose width is fitted, and
        lower bound on the fraction of support vectors. Must be in (0, 1].
    C : float, default=1.0
        Penalty per unit of error outside the epsilon-tube.

    Examples
    --------
    >>> from cusvm_plates import GPUNuSVR
    >>> GPUNuSVR(kernel="linear", C=100).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2)
    array([7.])
    """

    nu: float = Parameters.nu
    C: float = DEFAULT_C

    _svm_type = SVMType.NU_SVR
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVM._parameter_constraints,
        "C": C_CONSTRAINT,
        "nu": NU_CONSTRAINT,
    }
