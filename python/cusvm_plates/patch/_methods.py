"""Replacements for the methods through which scikit-learn's SVMs call LIBSVM and LIBLINEAR.

scikit-learn has already validated X and y. No object of this package is stored on an estimator, so
its pickle depends only on scikit-learn.
"""

import functools
import time
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from cusvm_plates import engine
from cusvm_plates.engine import FeatureMatrix, Model, OneVsOne, Parameters, SVMType, TrainingData
from cusvm_plates.hardware import has_cupy
from cusvm_plates.patch._call_log import CallRecord, record_call
from cusvm_plates.patch._delegation import LINEAR_METHOD_NAMES
from cusvm_plates.svm import (
    MatrixLike,
    SklearnSVM,
    matches_model,
    model_from_sklearn,
    to_libsvm_attributes,
    validate_sample_weight,
)

FORWARDED_PARAMETERS = (
    *("C", "nu", "epsilon", "degree", "coef0", "tol"),
    *("shrinking", "cache_size", "max_iter", "verbose"),
)
SATURATED_SIGMOID_SLOPE = -50.0  # maps a decision value of 1 to a probability of 1
# Attributes a warning to scikit-learn's fit, so that warning filters for that module still match.
SKLEARN_FIT_STACKLEVEL = 4

# The model of each live estimator that was used, keyed by id() as a subclass may be unhashable.
_model_cache: dict[int, tuple[Model, weakref.ref[SklearnSVM]]] = {}


def fit(
    device: str,
    self: SklearnSVM,
    X: MatrixLike,
    y: np.ndarray,
    sample_weight: np.ndarray,
    solver_type: int,
    kernel: str,
    random_seed: int,
) -> None:
    """Fit `self`. A classifier's `y` has class indices, and `sample_weight` is empty if unset."""
    start_time, svm_type = time.perf_counter(), SVMType(self._impl)
    if callable(self.kernel):
        self._BaseLibSVM__Xfit = X
        X = check_array(self._compute_kernel(X), input_name="kernel values")
        if X.shape != (len(y), len(y)):
            raise ValueError(
                f"X.shape[0] should be equal to X.shape[1], and to the {len(y)} samples. "
                f"The kernel returned a matrix of shape {X.shape}."
            )
    options = {name: getattr(self, name) for name in FORWARDED_PARAMETERS}
    X = engine.canonicalize_csr(X)
    weights = validate_sample_weight(sample_weight if sample_weight.size else None, X.shape[0])
    data = TrainingData.from_targets(X, y, weights)
    if svm_type.is_classifier:
        data = replace(data, y=y.astype(np.intp), labels=np.arange(len(self.classes_)))
        options["probability"] = self._effective_probability
    if svm_type == SVMType.C_SVC:
        options["class_weight"] = dict(enumerate(self.class_weight_))
    parameters = Parameters(
        svm_type,
        kernel=kernel,
        gamma=self._gamma,
        device=device,
        random_state=random_seed,
        **options,
    )

    convergence_warnings: list[str] = []
    model = engine.train(parameters, data, None, convergence_warnings.append)
    if svm_type.is_classifier and len(model.labels) < len(self.classes_):
        model = _add_missing_classes(model, len(self.classes_))
    vars(self).update(to_libsvm_attributes(model))
    _cache_model(self, model)
    _log_call(self, "fit", model.report.device, X, start_time)
    for message in convergence_warnings:
        warnings.warn(message, ConvergenceWarning, stacklevel=SKLEARN_FIT_STACKLEVEL)


def _add_missing_classes(model: Model, class_count: int) -> Model:
    """Extend a one-vs-one model to `class_count` classes.

    scikit-learn keeps a class in `classes_` even if all its samples have zero weight, as in a
    bagging sample. Each pair with such a class gets a constant binary SVM that votes against it.
    """
    classes, is_present = model.class_info, np.isin(np.arange(class_count), model.labels)
    has_first, has_second = (is_present[side] for side in np.triu_indices(class_count, 1))
    pair_count, trained_pairs = len(has_first), np.flatnonzero(has_first & has_second)

    def expand_to_all_pairs(values: np.ndarray, fill_value: float | np.ndarray) -> np.ndarray:
        result = np.full(pair_count, fill_value, values.dtype)
        result[trained_pairs] = values
        return result

    support_counts = np.zeros(class_count, np.int32)
    support_counts[is_present] = classes.support_counts
    sigmoids, coef = classes.sigmoids, model.coef.tocoo()
    if sigmoids.size:
        slopes = expand_to_all_pairs(sigmoids[0], SATURATED_SIGMOID_SLOPE)
        sigmoids = np.array([slopes, expand_to_all_pairs(sigmoids[1], 0)])
    coef_shape = pair_count, coef.shape[1]
    labels, weights = np.arange(class_count), np.ones(class_count)
    return replace(
        model,
        coef=sp.csr_array((coef.data, (trained_pairs[coef.row], coef.col)), coef_shape),
        intercept=expand_to_all_pairs(model.intercept, has_first.astype(float) - has_second),
        report=replace(model.report, step_counts=expand_to_all_pairs(model.report.step_counts, 0)),
        classes=engine.ClassInfo(labels, weights, support_counts, OneVsOne(class_count), sigmoids),
    )


def fit_linear(
    device: str,
    X: MatrixLike,
    y: np.ndarray,
    is_sparse: bool,
    solver_type: int,
    tol: float,
    bias: float,
    C: float,
    class_weights: np.ndarray,
    max_iter: int,
    random_seed: int,
    epsilon: float,
    sample_weight: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, which end with the bias's unless it is negative, and iteration counts.

    A classifier's `y` has class indices. `class_weights` is empty in regression.
    """
    start_time, is_classifier = time.perf_counter(), class_weights.size > 0
    parameters = engine.LinearParameters(
        *(solver_type, C, tol, max_iter, max(bias, 0.0)),
        class_weights=class_weights if is_classifier else None,
        epsilon=epsilon,
    )
    if device.startswith("cuda") and not (is_sparse or parameters.has_l1_penalty) and has_cupy():
        parameters = parameters._replace(device=device)
    if sample_weight.max() <= 0:  # scikit-learn has checked everything else
        validate_sample_weight(sample_weight, len(y))
    y = y.astype(np.intp) if is_classifier else y
    data = TrainingData.from_targets(engine.canonicalize_csr(X), y, sample_weight)
    solutions = engine.train_linear(parameters, data)
    seconds = time.perf_counter() - start_time
    record_call(CallRecord(LINEAR_METHOD_NAMES[solver_type], solutions.device, len(y), seconds))
    # scikit-learn warns that a problem did not converge if, and only if, its count is max_iter.
    counts = np.where(
        solutions.is_converged, solutions.iteration_counts.clip(0, max_iter - 1), max_iter
    )
    # Fortran order, as LIBLINEAR's, spares a copy in each prediction from sparse rows.
    return np.asfortranarray(solutions.weights[:, : X.shape[1] + (bias > 0)]), counts


def predict(device: str, self: SklearnSVM, X: MatrixLike) -> np.ndarray:
    """Return the class indices or predicted values, as float64 of shape (n_samples,)."""
    predictions = _call_model(self, "predict", Model.predict, self._compute_kernel(X), device)
    return np.asarray(predictions, np.float64)


def decision_function(device: str, self: SklearnSVM, X: MatrixLike) -> np.ndarray:
    """Return the decision values with LIBSVM's signs, of shape (n_samples, n_binary_svms).

    Unlike for the other methods, scikit-learn has already applied a callable kernel to `X`.
    """
    return _call_model(self, "decision_function", Model.compute_decision_values, X, device)


def predict_proba(device: str, self: SklearnSVM, X: MatrixLike) -> np.ndarray:
    return _call_model(
        self, "predict_proba", Model.predict_probabilities, self._compute_kernel(X), device
    )


def _call_model(
    estimator: SklearnSVM,
    method_name: str,
    method: Callable[[Model, FeatureMatrix, str], np.ndarray],
    X: MatrixLike,
    device: str,
) -> np.ndarray:
    start_time, model = time.perf_counter(), _get_model(estimator)
    if callable(estimator.kernel):
        X = check_array(X, input_name="kernel values")
        if X.shape[1] != model.shape[0]:
            raise ValueError(
                f"X.shape[1] = {X.shape[1]} should be equal to {model.shape[0]}, "
                "the number of samples at training time"
            )
    result = method(model, engine.canonicalize_csr(X), device)
    _log_call(estimator, method_name, model.last_device, X, start_time)
    return np.asarray(result)


def _get_model(estimator: SklearnSVM) -> Model:
    """Return the cached model, or rebuild it if the estimator's arrays were modified in place."""
    model, _ = _model_cache.get(id(estimator), (None, None))
    if model is None or not matches_model(model, estimator):
        model = model_from_sklearn(estimator)
        _cache_model(estimator, model)
    return model


def _cache_model(estimator: SklearnSVM, model: Model) -> None:
    evict = functools.partial(_model_cache.pop, id(estimator))
    _model_cache[id(estimator)] = model, weakref.ref(estimator, evict)


def _log_call(
    estimator: SklearnSVM, method_name: str, device: str, X: MatrixLike, start_time: float
) -> None:
    method = f"{type(estimator).__name__}.{method_name}"
    record_call(CallRecord(method, device, X.shape[0], time.perf_counter() - start_time))
