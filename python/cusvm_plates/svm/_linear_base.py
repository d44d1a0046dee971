"""The base class of the linear SVMs. As in scikit-learn, their model is coef_ and intercept_."""

import copy
import warnings
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from cusvm_plates import engine
from cusvm_plates.engine import LinearParameters, SVMType, TrainingData
from cusvm_plates.files import Archive, FileLike, write_archive
from cusvm_plates.hardware import get_namespace, is_on_gpu, on_input_device
from cusvm_plates.svm._scikit_learn import convert_linear_svm, get_liblinear_solver
from cusvm_plates.svm._typing import MatrixLike
from cusvm_plates.svm._validation import (
    is_dask_collection,
    require_finite,
    validate_features,
    validate_training_data,
)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseLinearSVM(BaseEstimator):
    """Base class of the linear SVMs. `GPULinearSVC` documents the parameters."""

    dual: bool | str = "auto"
    tol: float = 1e-4
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    verbose: bool | int = 0
    random_state: int | np.random.RandomState | None = None
    max_iter: int = 1000
    device: str = "auto"
    n_jobs: int | None = None

    _svm_type: ClassVar[SVMType]  # determines how y is validated
    _sklearn_class: ClassVar[type[BaseEstimator]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    @on_input_device
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the SVM to the training data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data, which may be a GPU array.
        y : array-like of shape (n_samples,)
            Class labels in classification, or target values in regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Per-sample multipliers of C. Samples whose weight is zero or negative are excluded.

        Returns
        -------
        self : object
            Fitted estimator.
        """
        self._validate_params()
        if is_dask_collection(X):
            raise ValueError(
                f"X is a Dask collection, but {type(self).__name__} needs all rows in memory. Pass "
                "X.compute(), or fit GPUSVC or GPUSVR with kernel='linear' out of core."
            )
        data = validate_training_data(self, self._svm_type, "linear", X, y, sample_weight)
        bias = float(self.intercept_scaling) if self.fit_intercept else 0.0
        parameters = LinearParameters(
            *(get_liblinear_solver(self, data.X), self.C, self.tol, self.max_iter, bias),
            device=self.device,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        parameters = self._complete_parameters(parameters, data)
        if is_on_gpu(data.X) or self.device.startswith("cuda"):
            require_finite(data.X, self)  # On the CPU, the extension checks while it reads X.
        try:
            weights, iteration_counts, is_converged, device = engine.train_linear(parameters, data)
        except ValueError:
            require_finite(data.X, self)  # Prefer scikit-learn's message for NaN and infinity.
            raise
        if not is_converged.all():
            warnings.warn(
                f"The solver did not reach tol={self.tol:g} within max_iter={self.max_iter} "
                "iterations. Increase max_iter, lower C, or scale the columns of X.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self._set_model(weights[:, :-1], bias * weights[:, -1], data.labels, data.feature_names)
        self.n_iter_, self.device_ = int(iteration_counts.max()), device
        return self

    def _complete_parameters(
        self, parameters: LinearParameters, data: TrainingData
    ) -> LinearParameters:
        """Return `parameters` with the fields that belong to classification or to regression."""
        raise NotImplementedError

    def _set_model(
        self,
        coef: np.ndarray,
        intercept: np.ndarray,
        labels: np.ndarray,
        feature_names: np.ndarray | None,
    ) -> None:
        """`coef` has shape (n_outputs, n_features). The attributes get scikit-learn's shapes."""
        coef = np.array(coef, float, order="F")  # A product with sparse X would copy C order.
        self.coef_ = coef if self._svm_type.is_classifier else coef[0]
        self.intercept_ = intercept if self.fit_intercept or intercept.any() else 0.0
        self.n_features_in_ = coef.shape[1]
        if self._svm_type.is_classifier:
            self.classes_ = labels
        vars(self).pop("feature_names_in_", None)
        if feature_names is not None:
            self.feature_names_in_ = feature_names

    def _compute_scores(self, X: MatrixLike) -> np.ndarray:
        """Return X coef_' + intercept_, on the device of X."""
        if "coef_" not in vars(self):
            check_is_fitted(self)
        is_csr = sp.issparse(X) and X.format == "csr" and X.ndim == 2 and X.dtype.kind == "f"
        if not (is_csr or type(X) is np.ndarray) or "feature_names_in_" in vars(self):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        if is_csr and X.shape[0] > 0:  # A product needs valid indices, but in no order.
            (rows := copy.copy(X)).check_format()
        else:
            rows = validate_features(X, self)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        xp, coef = get_namespace(rows), engine.to_dense(self.coef_)
        with np.errstate(invalid="ignore"):
            scores = rows @ xp.asarray(coef.T)
        scores += xp.asarray(self.intercept_)
        # NaN and infinity in X propagate to the scores, except that BLAS may skip a zero weight.
        first_scores, first_weights = (scores, coef) if coef.ndim == 1 else (scores[:, 0], coef[0])
        if not (xp.isfinite(first_scores).all() and (sp.issparse(rows) or first_weights.all())):
            require_finite(rows, self)
        return scores

    def to_archive(self) -> Archive:
        """Return the contents that `save` writes, for embedding in a file with several models."""
        check_is_fitted(self)
        coef = np.atleast_2d(engine.to_dense(self.coef_))
        parameters = self.get_params(deep=False)
        header = {
            "estimator": f"GPU{self._sklearn_class.__name__}",
            "parameters": {name: engine.to_json_value(parameters[name]) for name in parameters},
            "device": getattr(self, "device_", "cpu"),
            "n_iter": int(self.n_iter_),
        }
        arrays = {"coef": coef, "intercept": np.zeros(len(coef)) + self.intercept_}
        archive = Archive(header, arrays)
        if hasattr(self, "feature_names_in_"):
            arrays["feature_names"] = self.feature_names_in_.astype(str)
        if self._svm_type.is_classifier:
            engine.add_labels(archive, self.classes_)
        return archive

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        """Create a fitted estimator from the result of `to_archive`, and validate every field."""
        parameters = dict(archive.get_field("parameters", dict))
        try:
            if isinstance(parameters.get("class_weight"), list):
                parameters["class_weight"] = dict(parameters["class_weight"])
            estimator = cls(**parameters)
        except TypeError as error:
            raise ValueError(f"the field 'parameters' is invalid ({error})") from None
        estimator._validate_params()
        labels, feature_names = np.empty(0), None
        if cls._svm_type.is_classifier:
            labels = archive.get_array("classes", "biufUSMm", None)
            if len(labels) < 2:
                raise ValueError(f"the array 'classes' must have two or more labels; got {labels}")
        coef = archive.get_array("coef", "f", len(labels) if len(labels) > 2 else 1, None)
        if "feature_names" in archive.arrays:
            feature_names = archive.get_array("feature_names", "U", coef.shape[1]).astype(object)
        estimator._set_model(
            coef,
            archive.get_array("intercept", "f", len(coef)).astype(float),
            labels.astype(object) if archive.header.get("object_classes") else labels,
            feature_names,
        )
        estimator.n_iter_ = archive.get_field("n_iter", int)
        estimator.device_ = archive.get_field("device", str)
        return estimator

    def save(self, path: FileLike) -> None:
        """Save the fitted model to a portable file, which `cusvm_plates.load` reads.

        Parameters
        ----------
        path : str, path-like or binary file object
            Output file.
        """
        write_archive(path, "svm", self.to_archive())

    def to_sklearn(self) -> BaseEstimator:
        """Convert the fitted model to the scikit-learn class that this class replaces.

        Returns
        -------
        estimator : LinearSVC or LinearSVR
            Fitted estimator with the same parameters and model.
        """
        check_is_fitted(self)
        return convert_linear_svm(self, self._sklearn_class())
