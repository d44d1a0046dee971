"""Conversion between this package's SVMs and scikit-learn's, at any depth in a composite model."""

import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import sklearn.svm
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cusvm_plates.svm._base import BaseSVM
from cusvm_plates.svm._linear import LINEAR_CLASSES
from cusvm_plates.svm._linear_base import BaseLinearSVM
from cusvm_plates.svm._loading import ESTIMATOR_CLASSES, from_archive
from cusvm_plates.svm._scikit_learn import (
    SKLEARN_CLASS_NAMES,
    SklearnSVM,
    archive_from_attributes,
    convert_linear_svm,
    to_sklearn_estimator,
)

SVM_TYPE_BY_SKLEARN_CLASS = {
    getattr(sklearn.svm, name): svm_type for svm_type, name in SKLEARN_CLASS_NAMES.items()
}
SKLEARN_CLASSES = (
    *SVM_TYPE_BY_SKLEARN_CLASS,
    *(linear._sklearn_class for linear in LINEAR_CLASSES),
)


def to_sklearn(model: Any) -> Any:
    """Return a copy of `model` that uses scikit-learn's SVMs and does not need cusvm_plates.

    Parameters
    ----------
    model : object
        An estimator of this package, or a pipeline, search, calibrated classifier, ensemble or
        any other object that contains such estimators. A search of this package is replaced by
        its best estimator.

    Returns
    -------
    converted : object
        Deep copy of `model` with each of those estimators converted.

    Raises
    ------
    ValueError
        If a component has no equivalent in scikit-learn.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from cusvm_plates import GPUSVC, to_sklearn
    >>> to_sklearn(make_pipeline(GPUSVC(C=2)).fit([[0], [1]], [3, 4]))
    Pipeline(steps=[('gpusvc', SVC(C=2))])
    """

    def convert_component(component: Any) -> BaseEstimator | None:
        if isinstance(component, BaseSVM):
            return _copy_metadata_requests(to_sklearn_estimator(component), component)
        if isinstance(component, BaseLinearSVM):
            converted = convert_linear_svm(component, component._sklearn_class())
            return _copy_metadata_requests(converted, component)
        if type(component).__module__.partition(".")[0] != "cusvm_plates":
            return None
        if not hasattr(component, "to_sklearn"):
            raise ValueError(f"scikit-learn has no counterpart of {type(component).__name__}.")
        return component.to_sklearn()

    return _copy_with_replacements(convert_component, model)[0]


def from_sklearn(model: Any, **parameters: Any) -> Any:
    """Return a copy of `model` that uses this package's SVMs, without refitting.

    Parameters
    ----------
    model : object
        A fitted estimator of `sklearn.svm`, or a pipeline, search, calibrated classifier, ensemble
        or any other object that contains such estimators.
    **parameters : dict
        Parameters to set on each converted estimator, such as `device` or `n_jobs`.

    Returns
    -------
    converted : object
        Deep copy of `model` with each of those estimators converted.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from cusvm_plates import from_sklearn
    >>> from_sklearn(SVC().fit([[0], [1]], [3, 4])).predict([[0.9]])
    array([4])
    """
    if isinstance(model, SKLEARN_CLASSES):
        check_is_fitted(model)
        return _convert_sklearn_svm(model, parameters)

    def convert_component(component: object) -> BaseEstimator | None:
        # A nested subclass is not converted, because it may override behaviour.
        is_svm = type(component) in SKLEARN_CLASSES
        return _convert_sklearn_svm(component, parameters) if is_svm else None

    converted, replacement_count = _copy_with_replacements(convert_component, model)
    if replacement_count == 0:
        names = ", ".join(sklearn_class.__name__ for sklearn_class in SKLEARN_CLASSES)
        raise TypeError(
            f"Expected one of {names}, or a model that holds one; got {type(model).__name__}."
        )
    return converted


def _convert_sklearn_svm(source: SklearnSVM, overrides: dict[str, Any]) -> BaseEstimator:
    for linear_class in LINEAR_CLASSES:
        if isinstance(source, linear_class._sklearn_class):
            converted = convert_linear_svm(source, linear_class()).set_params(**overrides)
            return _copy_metadata_requests(converted, source)
    svm_type = next(
        svm_type for base, svm_type in SVM_TYPE_BY_SKLEARN_CLASS.items() if isinstance(source, base)
    )
    if not hasattr(source, "support_"):  # the unfitted template of a search or an ensemble
        parameters = source.get_params(deep=False)
        if parameters.get("probability") == "deprecated":
            parameters["probability"] = False
        estimator = ESTIMATOR_CLASSES[svm_type](**parameters | overrides)
        return _copy_metadata_requests(estimator, source)
    if callable(source.kernel):
        raise ValueError("A fitted model with a callable kernel cannot be converted. Refit it.")
    archive = archive_from_attributes(svm_type, vars(source))
    archive.header["parameters"] |= overrides
    if svm_type.is_classifier:
        archive.header["parameters"]["probability"] = archive.arrays["prob_a"].size > 0
    return _copy_metadata_requests(from_archive(archive), source)


def _copy_metadata_requests[Estimator: BaseEstimator](
    target: Estimator, source: BaseEstimator
) -> Estimator:
    """Repeat the `set_fit_request` and `set_score_request` calls of `source` on `target`."""
    if "_metadata_request" in vars(source):
        with config_context(enable_metadata_routing=True):
            for method in ("fit", "score"):
                if requests := getattr(source.get_metadata_routing(), method).requests:
                    getattr(target, f"set_{method}_request")(**requests)
    return target


def _copy_with_replacements(convert: Callable[[object], object], model: object) -> tuple[Any, int]:
    """Deep-copy `model`, replacing each object for which `convert` returns a value other than None.

    Returns the copy and the number of replacements. It uses pickle, which traverses the objects of
    any library and can substitute objects through persistent IDs.
    """
    # Maps id(original) to (original, replacement). Keeping the original prevents reuse of its id.
    replacements: dict[int, tuple[object, object]] = {}
    converted: list[object] = []

    class ReplacingPickler(pickle.Pickler):
        def persistent_id(self, obj: object) -> str | None:
            if id(obj) not in replacements:
                if isinstance(obj, type | FunctionType):  # Lambdas and local classes do not pickle.
                    replacements[id(obj)] = obj, obj
                elif (replacement := convert(obj)) is not None:
                    replacements[id(obj)] = obj, replacement
                    converted.append(replacement)
                else:
                    return None
            return str(id(obj))

    class ReplacingUnpickler(pickle.Unpickler):
        def persistent_load(self, pid: str) -> object:
            return replacements[int(pid)][1]

    stream = io.BytesIO()
    ReplacingPickler(stream, pickle.HIGHEST_PROTOCOL).dump(model)
    stream.seek(0)
    return ReplacingUnpickler(stream).load(), len(converted)
