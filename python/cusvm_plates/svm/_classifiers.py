"""C-support and nu-support vector classification."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import ClassifierTags, Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight

from cusvm_plates._public import set_module
from cusvm_plates.engine import (
    DEFAULT_C,
    MULTICLASS_STRATEGIES,
    ClassTree,
    Model,
    Parameters,
    SVMType,
)
from cusvm_plates.hardware import get_namespace, on_input_device
from cusvm_plates.svm._attributes import FittedAttribute
from cusvm_plates.svm._base import C_CONSTRAINT, NU_CONSTRAINT, BaseSVM
from cusvm_plates.svm._constraints import ParameterConstraints, available_if, string_options
from cusvm_plates.svm._docstrings import inherit_parameter_docs
from cusvm_plates.svm._typing import MatrixLike


def _check_probability_enabled(classifier: "BaseSVC") -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@dataclass(kw_only=True, repr=False, eq=False)
class BaseSVC(ClassifierMixin, BaseSVM):
    """Base class of the SVM classifiers."""

    probability: bool = Parameters.probability
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = Parameters.decision_function_shape
    break_ties: bool = Parameters.break_ties
    random_state: int | np.random.RandomState | None = None
    multiclass: str = Parameters.multiclass

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVM._parameter_constraints,
        "probability": ["boolean"],
        "class_weight": [None, dict, string_options("balanced")],
        "decision_function_shape": [string_options("ovr", "ovo")],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
        "multiclass": [string_options(*MULTICLASS_STRATEGIES)],
    }

    classes_ = FittedAttribute(lambda model: model.labels, "classes")
    class_weight_ = FittedAttribute(lambda model: model.class_info.weights)
    probA_ = FittedAttribute(lambda model: model.class_info.sigmoids[0], "prob_a")
    probB_ = FittedAttribute(lambda model: model.class_info.sigmoids[1], "prob_b")

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), classifier_tags=ClassifierTags(multi_label=True))

    def _resolve_parameters(self, labels: np.ndarray) -> Parameters:
        parameters = self._get_engine_parameters()
        if isinstance(self.class_weight, dict):
            weights = compute_class_weight(self.class_weight, classes=labels, y=labels)
            if not np.isfinite(weights).all():
                raise ValueError(f"class_weight contains NaN or infinity: {self.class_weight}.")
            weight_by_label = dict(zip(labels.tolist(), weights.tolist(), strict=True))
            parameters = replace(parameters, class_weight=weight_by_label)
        if self.probability and self.random_state is None:  # Use NumPy's global random state.
            parameters = replace(parameters, random_state=check_random_state(None))
        return parameters

    @property
    def tree_(self) -> ClassTree:
        """Decision tree over the classes. Only available with multiclass="tree"."""
        model = self.model_
        if self.multiclass != "tree" or model.is_multi_output:
            raise AttributeError("tree_ is only available with multiclass='tree' and a 1D y")
        children = model.strategy.children if len(model.labels) > 2 else np.array([[~1, ~0]])
        return ClassTree(children.copy(), self.classes_)

    @on_input_device
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Evaluate the decision function for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            One score per class. With decision_function_shape="ovo" the shape is
            (n_samples, n_binary_svms), with the value of each binary SVM. With two classes it is
            (n_samples,), and a positive score favours `classes_[1]`. After a fit to an indicator
            matrix there is one column per label, and a positive score predicts that label.
        """
        return self._call_model(
            Model.compute_decision_function, X, by_output=self.decision_function_shape == "ovo"
        )

    @on_input_device
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict class labels for the samples in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        y_pred : {ndarray, sparse matrix} of shape (n_samples,) or (n_samples, n_classes)
            Predicted class labels. After a fit to an indicator matrix it is an indicator matrix,
            which is sparse if that one was.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        predicted = self._call_model(Model.predict, X, break_ties=self.break_ties)
        if self._model.class_info.has_sparse_labels and isinstance(predicted, np.ndarray):
            predicted = cast(Any, sp.csr_array(predicted))
        return predicted

    @available_if(_check_probability_enabled)
    @on_input_device
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Estimate class probabilities for the samples in X. Requires probability=True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Probability of each class, in the order of `classes_`.
        """
        if self.probA_.size == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._call_model(Model.predict_probabilities, X)

    @available_if(_check_probability_enabled)
    @on_input_device
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Estimate class log-probabilities for the samples in X. Requires probability=True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Natural logarithm of `predict_proba(X)`.
        """
        probabilities = self.predict_proba(X)
        return get_namespace(probabilities).log(probabilities)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the given samples and labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples. With kernel="precomputed" the shape is (n_samples, n_training_samples).
        y : {array-like, sparse matrix} of shape (n_samples,) or (n_samples, n_classes)
            True class labels, or an indicator matrix, of which a whole row must match.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.

        Returns
        -------
        score : float
            Mean accuracy of `predict(X)` with respect to `y`.
        """
        return self._compute_score(accuracy_score, X, y, sample_weight)


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class GPUSVC(BaseSVC):
    """Support vector classification: a drop-in replacement for `sklearn.svm.SVC`.

    The parameters from `multiclass` onwards and the attributes from `device_` onwards do not exist
    in scikit-learn.

    Parameters
    ----------
    C : float, default=1.0
        Penalty for margin violations. A larger C regularises less and fits the training data more
        closely. Must be positive, and may be infinite.
    kernel : str or callable, default="rbf"
        Kernel function of two samples x and z:

        - "rbf": exp(-gamma Σ (x - z)²)
        - "linear": x·z
        - "poly": (gamma x·z + coef0) ^ degree
        - "sigmoid": tanh(gamma x·z + coef0)
        - "laplacian": exp(-gamma Σ |x - z|)
        - "chi2": exp(-gamma Σ (x - z)² / (x + z)), for histograms
        - "intersection": Σ min(x, z), for histograms
        - "tanimoto": x·z / (‖x‖² + ‖z‖² - x·z), for fingerprints; 0 for a row of zeros
        - "cosine": x·z / (‖x‖ ‖z‖); 0 for a row of zeros
        - "precomputed": X contains the kernel values against the training samples
        - a callable: kernel(A, B) returns a matrix of shape (len(A), len(B)). It is called on
          subsets of the samples on demand, or on all of them if its values depend on the subset.
    degree : int, default=3
        Degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Kernel coefficient. A larger gamma makes the influence of each sample more local. "scale"
        uses 1 / (n_features * X.var()), with X.std() for "laplacian" and "chi2". "auto" uses
        1 / n_features.
    coef0 : float, default=0.0
        Independent term of the "poly" and "sigmoid" kernels.
    shrinking : bool, default=True
        Whether to use the shrinking heuristic. Shrunk samples are checked again before the fit
        ends, so it affects only the training time.
    probability : bool, default=False
        Whether to fit Platt sigmoids by cross-validation, which `predict_proba` requires.
    tol : float, default=1e-3
        Tolerance of the stopping criterion, the largest violation of the optimality conditions.
    cache_size : float or "auto", default="auto"
        Size of the kernel cache in MB. "auto" uses a capped fraction of the free memory.
    class_weight : dict or "balanced", default=None
        Per-class multipliers of C, as {label: weight}. "balanced" gives every class the same total
        weight. Classes whose weight is zero or negative are excluded.
    verbose : bool, default=False
        Whether to show a progress bar, and one line per pass of an out-of-core fit.
    max_iter : int, default=-1
        Maximum number of SMO steps per binary SVM, after which the fit stops with a
        ConvergenceWarning. With -1 the limit is 50 million plus 2,000 per sample.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` returns one column per class ("ovr") or per binary SVM ("ovo").
    break_ties : bool, default=False
        Whether to break voting ties by the decision values. Otherwise the first tied class wins.
    random_state : int or RandomState, default=None
        Controls the cross-validation folds for probability=True. Nothing else is random.
    multiclass : {"ovo", "ovr", "tree"}, default="ovo"
        Multiclass strategy: one binary SVM per pair of classes (as in LIBSVM), per class against
        the rest, or per node of a decision tree over the classes.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Device for training and prediction. "auto" selects an available GPU for long computations,
        and falls back to the CPU if that GPU fails.
    n_jobs : int, default=None
        Number of CPU threads. None uses all available cores. Results do not depend on it.
    warm_start : bool, default=False
        Whether to start from the solution of the previous fit. Samples are matched by row index.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Class labels, in ascending order.
    class_weight_ : ndarray of shape (n_classes,)
        Multiplier of C for each class.
    support_ : ndarray of shape (n_SV,)
        Row indices of the support vectors in X, grouped by class.
    support_vectors_ : {ndarray, sparse matrix} of shape (n_SV, n_features)
        Support vectors. Empty with a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        Number of support vectors of each class.
    dual_coef_ : {ndarray, sparse matrix} of shape (n_classes - 1, n_SV)
        Dual coefficients of the support vectors, in LIBSVM's layout. With multiclass="ovr" or
        "tree" there is one row per binary SVM.
    intercept_ : ndarray of shape (n_binary_svms,)
        Intercept of each binary SVM. One-vs-one has n_classes * (n_classes - 1) / 2 of them.
    coef_ : {ndarray, sparse matrix} of shape (n_binary_svms, n_features)
        Feature weights. Only available with kernel="linear".
    probA_, probB_ : ndarray of shape (n_binary_svms,)
        Slope and offset of each binary SVM's sigmoid, with probability=True.
    n_iter_ : ndarray of shape (n_binary_svms,)
        Number of SMO steps of each binary SVM.
    fit_status_ : int
        0 if the fit converged, and 1 if it warned that it did not.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Only defined if X has column names.
    shape_fit_ : tuple of int
        Shape of the training data X.
    device_ : str
        Device on which the fit ran: "cpu" or "cuda:N".
    optimality_gap_ : float
        Largest violation of the optimality conditions, including an allowance for rounding error.
        It is below `tol` unless the fit warned.
    tree_ : ClassTree
        Decision tree over the classes. Only available with multiclass="tree".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from cusvm_plates import GPUSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> GPUSVC(C=10).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    C: float = DEFAULT_C

    _svm_type = SVMType.C_SVC
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVC._parameter_constraints,
        "C": C_CONSTRAINT,
    }


@set_module("cusvm_plates")
@inherit_parameter_docs(GPUSVC)
@dataclass(kw_only=True, repr=False, eq=False)
class GPUNuSVC(BaseSVC):
    """Nu-support vector classification: a drop-in replacement for `sklearn.svm.NuSVC`.

    It has the same attributes as `GPUSVC`.

    Parameters
    ----------
    nu : float, default=0.5
        Upper bound on the fraction of margin errors, and lower bound on the fraction of support
        vectors. Must be in (0, 1].
    class_weight : dict or "balanced", default=None
        Classes whose weight is zero or negative are excluded. As in scikit-learn and LIBSVM, the
        positive weights have no effect, because nu gives both sides the same total weight.

    Examples
    --------
    >>> from cusvm_plates import GPUNuSVC
    >>> GPUNuSVC().fit([[-2], [-1], [1], [2]], ["a", "a", "b", "b"]).predict([[3]]).tolist()
    ['b']
    """

    nu: float = Parameters.nu

    _svm_type = SVMType.NU_SVC
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        **BaseSVC._parameter_constraints,
        "nu": NU_CONSTRAINT,
    }
