"""Conversion between a `Model` and the fitted attributes of scikit-learn's SVMs.

A complete model can be read or built only through private attributes, so their use is confined to
this module.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn.svm
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.linear_model._base import SparseCoefMixin as SparseCoefMixin
from sklearn.svm._base import _get_liblinear_solver_type
from sklearn.svm._classes import _validate_dual_parameter

from cusvm_plates import engine
from cusvm_plates.engine import ESTIMATOR_NAMES, PARAMETER_NAMES, Kernel, Model, SVMType, to_dense
from cusvm_plates.files import Archive

SKLEARN_CLASS_NAMES = {
    svm_type: name.removeprefix("GPU")
    for svm_type, name in ESTIMATOR_NAMES.items()
    if svm_type != SVMType.SVDD
}
# Fitted attributes that have the same name and value in both libraries.
SHARED_ATTRIBUTES = (
    *("shape_fit_", "n_iter_", "n_features_in_", "feature_names_in_"),
    *("classes_", "class_weight_", "offset_"),
)
# Those of the linear SVMs, which are all of their fitted state.
LINEAR_ATTRIBUTES = (
    *("coef_", "intercept_", "n_iter_"),
    *("n_features_in_", "feature_names_in_", "classes_"),
)
# The engine derives its prediction precision from tol, but LIBSVM's precision does not depend on
# it. A converted model's tol is therefore capped.
MAX_PREDICTION_TOL = 1e-3

# An SVC, NuSVC, SVR, NuSVR or OneClassSVM. scikit-learn declares no types for their attributes.
type SklearnSVM = Any


def to_sklearn_estimator(source: Any) -> BaseEstimator:
    """Return the scikit-learn estimator with the parameters and model (if any) of a `BaseSVM`."""
    class_name = SKLEARN_CLASS_NAMES.get(source._svm_type)
    model = source.model_ if source.__sklearn_is_fitted__() else None
    if model and model.is_multi_output:
        raise ValueError(
            "scikit-learn's SVMs have one output, but the model was fitted to a y with "
            f"{len(model.intercept)} columns, so it cannot be converted. Use its save method."
        )
    multiclass = getattr(source, "multiclass", "ovo")
    if model and model.classes:
        multiclass = model.strategy.name
    if class_name is None or multiclass != "ovo" or callable(source.kernel):
        raise ValueError(
            "scikit-learn has no such model. GPUSVDD, multiclass='ovr' or 'tree', and callable "
            f"kernels cannot be converted; got {type(source).__name__} with "
            f"multiclass={multiclass!r} and kernel={source.kernel!r}."
        )
    kernel = model.kernel.name if model else source.kernel
    if kernel in engine.NON_LIBSVM_KERNELS:
        raise ValueError(
            f"scikit-learn's SVMs have no {kernel} kernel, so the model cannot be converted. "
            "Use its save method."
        )
    target = getattr(sklearn.svm, class_name)()
    # For these values, scikit-learn's own default is kept.
    skipped = {"probability": False, "cache_size": "auto"}.items()
    parameters = {name: getattr(source, name) for name in target.get_params()}
    target.set_params(**dict(item for item in parameters.items() if item not in skipped))
    if model is None:
        return target

    vars(target).update(to_libsvm_attributes(model))
    for attribute in SHARED_ATTRIBUTES:
        if hasattr(source, attribute):
            setattr(target, attribute, copy.deepcopy(getattr(source, attribute)))
    target._gamma, target._sparse = model.kernel.gamma, sp.issparse(model.vectors)
    target._dual_coef_, target._intercept_ = target.dual_coef_, target.intercept_
    target.dual_coef_ = model.sign * target.dual_coef_
    target.intercept_ = model.sign * target.intercept_
    target._effective_probability = target._probA.size > 0
    return target


def convert_linear_svm(source: Any, target: Any) -> Any:
    """Copy the shared parameters and fitted attributes of one linear SVM to `target`; return it."""
    shared_names = source.get_params(deep=False).keys() & target.get_params(deep=False).keys()
    for name in (*shared_names, *LINEAR_ATTRIBUTES):
        if hasattr(source, name):
            setattr(target, name, copy.deepcopy(getattr(source, name)))
    return target


def get_liblinear_solver(estimator: Any, X: Any) -> int:
    """Return the ID of the solver that scikit-learn would use. Raises for invalid combinations."""
    penalty, loss = getattr(estimator, "penalty", "l2"), estimator.loss
    dual = _validate_dual_parameter(estimator.dual, loss, penalty, "ovr", X)
    return int(_get_liblinear_solver_type("ovr", penalty, loss, dual))


def to_libsvm_attributes(model: Model) -> dict[str, Any]:
    """Return the attributes that scikit-learn gets from LIBSVM, before it flips any sign.

    All arrays are copies.
    """
    vectors, dual_coef = model.vectors.astype(np.float64), model.dual_coef_matrix.copy()
    if sp.issparse(vectors):
        # scikit-learn's LIBSVM reads dual_coef.data as a dense matrix, so zeros must be stored. It
        # accepts only 32-bit indices.
        csr = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
        row_count, vector_count = dual_coef.shape
        indices = np.tile(np.arange(vector_count), row_count)
        indptr = np.arange(row_count + 1) * vector_count
        vectors = csr(vectors)
        dual_coef = csr((dual_coef.ravel(), indices, indptr), shape=(row_count, vector_count))
        vectors.indices, vectors.indptr = np.int32(vectors.indices), np.int32(vectors.indptr)
    prob_a, prob_b = model.classes.sigmoids if model.classes else np.empty((2, 0))
    return {
        "support_": model.support.astype(np.int32),
        "support_vectors_": vectors,
        "_n_support": np.resize(model.support_counts, max(len(model.support_counts), 2)).astype(
            np.int32
        ),
        "dual_coef_": dual_coef,
        "intercept_": model.intercept.copy(),
        "_probA": prob_a.copy(),
        "_probB": prob_b.copy(),
        "fit_status_": int(not model.report.converged),
        "_num_iter": model.report.step_counts.clip(0, 2**31 - 1).astype(np.int32),
    }


def _get_kernel(svm: SklearnSVM) -> Kernel:
    if callable(svm.kernel) or svm.kernel == "precomputed":
        return Kernel("precomputed")
    return Kernel(svm.kernel, float(svm._gamma), float(svm.coef0), int(svm.degree))


def _get_dense_dual_coef(svm: SklearnSVM) -> np.ndarray:
    """Return the dual coefficients with LIBSVM's signs, of shape (n_classes - 1, n_SV)."""
    dual_coef = svm._dual_coef_
    # Without support vectors, the sparse matrix has one row regardless of the class count.
    if sp.issparse(dual_coef) and dual_coef.shape[1] == 0:
        return np.empty((len(svm._n_support) - 1, 0))
    return to_dense(dual_coef)


def model_from_sklearn(svm: SklearnSVM) -> Model:
    """Build a model from the attributes that LIBSVM predicts with. Its labels are class indices."""
    svm_type, kernel, class_count = SVMType(svm._impl), _get_kernel(svm), len(svm._n_support)
    sign = -1.0 if svm_type.is_classifier and class_count == 2 else 1.0
    names = ("shape_fit_", "support_", "support_vectors_", "_n_support", "_probA", "_probB")
    attributes = {name: getattr(svm, name) for name in (*names, "kernel", "_gamma")} | {
        "coef0": kernel.coef0,
        "degree": kernel.degree,
        "tol": min(float(svm.tol), MAX_PREDICTION_TOL),
        "dual_coef_": sign * _get_dense_dual_coef(svm),
        "intercept_": sign * np.asarray(svm._intercept_),
        "classes_": np.arange(class_count),
        "class_weight_": np.ones(class_count),
        "fit_status_": 0,
        "n_iter_": np.zeros(len(svm._intercept_), int),
    }
    return engine.model_from_archive(archive_from_attributes(svm_type, attributes))


def matches_model(model: Model, svm: SklearnSVM) -> bool:
    """Return whether `model_from_sklearn(svm)` would equal `model`, in one pass over both."""
    model_vectors, svm_vectors = model.vectors, svm.support_vectors_
    if model.kernel != _get_kernel(svm) or model.parameters.tol > MAX_PREDICTION_TOL:
        return False
    if sp.issparse(model_vectors) != sp.issparse(svm_vectors):
        return False
    pairs: list[tuple[Any, Any]] = [
        (model.intercept, svm._intercept_),
        (model.support, svm.support_),
        (model.dual_coef_matrix, _get_dense_dual_coef(svm)),
    ]
    if model.classes:
        pairs.append((model.support_counts, svm._n_support))
        pairs += zip(model.classes.sigmoids, (svm._probA, svm._probB), strict=True)
    if sp.issparse(model_vectors):
        pairs += [
            (getattr(model_vectors, name), getattr(svm_vectors, name))
            for name in ("data", "indices", "indptr")
        ]
    else:
        pairs.append((model_vectors, svm_vectors))
    return all(np.array_equal(*pair) for pair in pairs)


def archive_from_attributes(svm_type: SVMType, attributes: Mapping[str, Any]) -> Archive:
    """Build an archive from `vars()` of a scikit-learn SVM, or from a pickle of commit 0b94440."""
    parameters = {
        name: attributes[name] for name in PARAMETER_NAMES[svm_type] if name in attributes
    }
    is_callable, vector_count = callable(attributes["kernel"]), len(attributes["support_"])
    parameters["kernel"] = "precomputed" if is_callable else attributes["kernel"]
    kernel = (
        parameters["kernel"],
        float(attributes["_gamma"]),
        float(attributes["coef0"]),
        int(attributes["degree"]),
    )
    header = {
        "estimator": ESTIMATOR_NAMES[svm_type],
        "parameters": parameters,
        **dict(
            zip(
                ("kernel", "gamma", "coef0", "degree"),
                attributes.get("_kernel", kernel),
                strict=True,
            )
        ),
        "multiclass": attributes.get("_multiclass", "ovo"),
        "device": attributes.get("device_", "cpu"),
        "fit_status": int(attributes["fit_status_"]),
        "optimality_gap": attributes.get("optimality_gap_"),
        "radius": attributes.get("radius_"),
    }
    arrays = {
        "shape_fit": attributes["shape_fit_"][:1] * 2 if is_callable else attributes["shape_fit_"],
        "support": attributes["support_"],
        # scikit-learn leaves _n_support unset in some models without classes.
        "n_support": [vector_count],
        "dual_coef": to_dense(attributes["dual_coef_"]),
        "intercept": attributes["intercept_"],
        "n_iter": np.atleast_1d(attributes["n_iter_"]),
    }
    if svm_type.is_classifier:
        arrays |= {
            "n_support": attributes.get("n_support_", attributes.get("_n_support")),
            "class_weight": attributes["class_weight_"],
            "children": attributes.get("_children", np.empty((0, 2), np.int32)),
            "prob_a": attributes.get("probA_", attributes.get("_probA")),
            "prob_b": attributes.get("probB_", attributes.get("_probB")),
        }
    archive = Archive(header, {name: np.array(array) for name, array in arrays.items()})
    engine.add_vectors(
        archive, attributes["support_vectors_"].copy(), attributes.get("feature_names_in_")
    )
    if svm_type.is_classifier:
        engine.add_labels(archive, attributes["classes_"].copy())
    return archive
