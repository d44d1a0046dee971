"""Linear support vector classification and regression, with LIBLINEAR's formulations."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils.class_weight import compute_class_weight

from cusvm_plates._public import set_module
from cusvm_plates.engine import LinearParameters, SVMType, TrainingData
from cusvm_plates.hardware import get_namespace, on_input_device, to_host
from cusvm_plates.svm._constraints import N_JOBS_CONSTRAINT, ParameterConstraints
from cusvm_plates.svm._docstrings import inherit_parameter_docs
from cusvm_plates.svm._linear_base import BaseLinearSVM
from cusvm_plates.svm._scikit_learn import SparseCoefMixin
from cusvm_plates.svm._typing import MatrixLike

DEVICE_CONSTRAINTS: ParameterConstraints = {"device": [str], "n_jobs": N_JOBS_CONSTRAINT}


@set_module("cusvm_plates")
@dataclass(repr=False, eq=False)
class GPULinearSVC(ClassifierMixin, SparseCoefMixin, BaseLinearSVM):
    """Linear support vector classification: a drop-in replacement for `sklearn.svm.LinearSVC`.

    The parameters `device` and `n_jobs` and the attribute `device_` do not exist in scikit-learn.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        Norm of the weights in the objective. "l1" gives sparse weights, and needs the squared loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        Loss of a margin violation.
    dual : "auto" or bool, default="auto"
        Which of LIBLINEAR's stopping rules applies: that of its dual or of its primal solver.
        "auto" prefers the dual if X has fewer rows than columns. It does not select the method.
    tol : float, default=1e-4
        Tolerance of the stopping rule.
    C : float, default=1.0
        Weight of the loss. A larger C regularises less.
    multi_class : {"ovr"}, default="ovr"
        Each class is trained against the rest. "crammer_singer" is not implemented.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is the weight of a constant column, so it is penalised.
    intercept_scaling : float, default=1.0
        Value of that column. A larger value penalises the intercept less.
    class_weight : dict or "balanced", default=None
        Per-class multipliers of C, as {label: weight}. "balanced" gives every class the same total
        weight. With more than two classes, a weight applies only in its own class's problem.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int or RandomState, default=None
        Has no effect, because the result is deterministic.
    max_iter : int, default=1000
        Maximum number of iterations per problem, after which the fit stops with a
        ConvergenceWarning.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Device for training. "auto" is the device that holds X. A GPU needs CuPy, dense X and the
        L2 penalty. Prediction runs on the device that holds X.
    n_jobs : int, default=None
        Number of CPU threads in training. None uses all cores. Results do not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, or (n_classes, n_features)
        Feature weights.
    intercept_ : ndarray of shape (1,) for two classes, or (n_classes,)
        Intercepts, or 0.0 with fit_intercept=False.
    classes_ : ndarray of shape (n_classes,)
        Class labels, in ascending order.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Only defined if X has column names.
    n_iter_ : int
        Largest number of iterations of any problem.
    device_ : str
        Device on which the fit ran: "cpu" or "cuda:N".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from cusvm_plates import GPULinearSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> GPULinearSVC().fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    multi_class: str = "ovr"
    class_weight: dict[Any, float] | str | None = None

    _svm_type = SVMType.C_SVC
    _sklearn_class = LinearSVC
    _parameter_constraints: ClassVar[ParameterConstraints] = (
        LinearSVC._parameter_constraints | DEVICE_CONSTRAINTS
    )

    def _complete_parameters(
        self, parameters: LinearParameters, data: TrainingData
    ) -> LinearParameters:
        if self.multi_class != "ovr":
            raise ValueError(
                f"GPULinearSVC implements only multi_class='ovr'; got {self.multi_class!r}. "
                "Use sklearn.svm.LinearSVC for it."
            )
        if len(data.labels) < 2:
            raise ValueError(
                "This solver needs samples of at least 2 classes in the data, but the data "
                f"contains only one class: {data.labels[0]!r}"
            )
        weights = np.ones(len(data.labels))
        if self.class_weight is not None:
            y = data.labels[data.y]
            weights = compute_class_weight(
                self.class_weight, classes=data.labels, y=y, sample_weight=data.weights.clip(0)
            )
        return parameters._replace(class_weights=weights)

    @on_input_device
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Evaluate the decision function for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            One score per class. With two classes the shape is (n_samples,), and a positive score
            favours `classes_[1]`.
        """
        scores = self._compute_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @on_input_device
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict class labels for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted class labels.
        """
        scores = self.decision_function(X)
        indices = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        if self.classes_.dtype.kind not in "biuf":  # A GPU array holds only numbers.
            return self.classes_[to_host(indices)]
        return get_namespace(indices).asarray(self.classes_)[indices]

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict(X)` with respect to `y`."""
        predicted, weights = to_host(self.predict(X)), to_host(sample_weight)
        return float(accuracy_score(to_host(y), predicted, sample_weight=weights))


@set_module("cusvm_plates")
@inherit_parameter_docs(GPULinearSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPULinearSVR(RegressorMixin, BaseLinearSVM):
    """Linear support vector regression: a drop-in replacement for `sklearn.svm.LinearSVR`.

    It has the attributes of `GPULinearSVC` except `classes_`, and `coef_` has shape (n_features,).

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which an error has no loss.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        Loss of an error beyond the tube.

    Examples
    --------
    >>> from cusvm_plates import GPULinearSVR
    >>> GPULinearSVR(C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2)
    array([7.])
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    _svm_type = SVMType.EPSILON_SVR
    _sklearn_class = LinearSVR
    _parameter_constraints: ClassVar[ParameterConstraints] = (
        LinearSVR._parameter_constraints | DEVICE_CONSTRAINTS
    )

    def _complete_parameters(
        self, parameters: LinearParameters, data: TrainingData
    ) -> LinearParameters:
        return parameters._replace(epsilon=self.epsilon)

    @on_input_device
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict target values for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted values.
        """
        return self._compute_scores(X)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination of `predict(X)` with respect to `y`."""
        predicted, weights = to_host(self.predict(X)), to_host(sample_weight)
        return float(r2_score(to_host(y), predicted, sample_weight=weights))


LINEAR_CLASSES = (GPULinearSVC, GPULinearSVR)
