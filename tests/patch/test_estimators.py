"""With the patch, scikit-learn's classes keep their attributes and match LIBSVM's results."""

import gc
import pickle
import warnings
import weakref

import cusvm_plates
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR, NuSVC, _base

from tests.reference import SVM_TYPES, make_clusters, make_libsvm_estimator, make_svm_data, to_dense

pytestmark = pytest.mark.usefixtures("without_delegation")

PREDICTION_METHODS = ("predict", "decision_function", "predict_proba")


def compute_outputs(model, X):
    return {name: getattr(model, name)(X) for name in PREDICTION_METHODS if hasattr(model, name)}


def assert_outputs_close(actual, expected, atol=1e-7):
    assert actual.keys() == expected.keys()
    for name in actual:
        assert actual[name].dtype == expected[name].dtype
        assert_allclose(actual[name], expected[name], atol=atol, err_msg=name)


def get_attribute_types(model):
    return {
        name: (type(value), getattr(value, "dtype", None), getattr(value, "ndim", None))
        for name, value in vars(model).items()
    }


@pytest.mark.parametrize("input_format", ["dense", "sparse", "precomputed", "callable"])
@pytest.mark.parametrize(
    ("svm_type", "class_count"), [("SVC", 2), *((svm_type, 3) for svm_type in SVM_TYPES)]
)
def test_patched_fit_and_predict_match_libsvm(svm_type, class_count, input_format, recorded_calls):
    X, y = make_svm_data(svm_type, 90, class_count=class_count)
    X = {"sparse": sp.csr_matrix, "precomputed": rbf_kernel}.get(input_format, np.asarray)(X)
    options = {
        "kernel": {"precomputed": input_format, "callable": rbf_kernel}.get(input_format, "rbf")
    }
    options |= {"probability": True, "class_weight": {0: 2}} if svm_type.endswith("C") else {}
    weights = 1.0 + np.arange(90) % 3
    libsvm_model = make_libsvm_estimator(svm_type, tol=1e-7, **options).fit(X, y, weights)
    expected = compute_outputs(libsvm_model, X[:40])

    cusvm_plates.patch_sklearn(device="cpu")
    assert_outputs_close(compute_outputs(libsvm_model, X[:40]), expected)
    recorded_calls()
    patched_model = make_libsvm_estimator(svm_type, tol=1e-7, **options).fit(X, y, weights)
    actual = compute_outputs(patched_model, X[:40])
    assert recorded_calls() == [f"{svm_type}.{name} ran on cpu" for name in ("fit", *actual)]
    assert get_attribute_types(patched_model) == get_attribute_types(libsvm_model)
    assert_array_equal(patched_model.support_, libsvm_model.support_)
    assert_allclose(
        to_dense(patched_model.dual_coef_), to_dense(libsvm_model.dual_coef_), atol=1e-3
    )
    assert_allclose(patched_model.intercept_, libsvm_model.intercept_, atol=1e-4)
    pickled = pickle.dumps(patched_model)
    assert b"cusvm" not in pickled

    cusvm_plates.unpatch_sklearn()
    assert_outputs_close(compute_outputs(pickle.loads(pickled), X[:40]), actual)
    assert recorded_calls() == []


def test_log_with_cuda_device_reports_gpu(emulator, recorded_calls):
    cusvm_plates.patch_sklearn(device="cuda")
    X, y = make_clusters(40)
    SVC().fit(X, y).predict(X)
    assert recorded_calls() == ["SVC.fit ran on cuda:0", "SVC.predict ran on cuda:0"]


@pytest.mark.usefixtures("active_patch")
def test_patched_estimator_keeps_sklearn_validation_and_labels():
    X, y = make_clusters()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = SVC().fit(frame, np.array(list("xyz"), object)[y])
    assert set(model.predict(frame)) == set("xyz")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="'kernel' parameter of SVC"):
        SVC(kernel="laplacian").fit(X, y)


@pytest.mark.usefixtures("active_patch")
def test_convergence_warning_is_attributed_to_sklearn():
    with pytest.warns(ConvergenceWarning, match=r"terminated early \(max_iter=2\)") as caught:
        assert SVC(max_iter=2).fit(*make_clusters()).fit_status_ == 1
    assert [warning.filename for warning in caught] == [_base.__file__]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    "name", ["support_vectors_", "_dual_coef_", "_intercept_", "_probA", "_gamma"]
)
def test_predictions_after_in_place_edit_match_libsvm(name, container):
    X, y = make_clusters(90)
    cusvm_plates.patch_sklearn()
    model = SVC(probability=True).fit(container(X), y)
    before = model.predict_proba(X)
    if name == "_gamma":
        model._gamma *= 2
    else:
        array = getattr(model, name)
        (array.data if sp.issparse(array) else array).flat[1] += 1
    after = compute_outputs(model, X)
    cusvm_plates.unpatch_sklearn()
    assert_outputs_close(after, compute_outputs(model, X))
    assert abs(after["predict_proba"] - before).max() > 1e-3


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("absent_classes", [[0], [2], [3], [0, 2], [1, 2]])
@pytest.mark.parametrize("estimator_class", [SVC, NuSVC])
def test_zero_weight_class_is_never_predicted(estimator_class, absent_classes, container):
    X, y = make_clusters(120, class_count=4)
    X, is_included = container(X), ~np.isin(y, absent_classes)
    expected = estimator_class(gamma=0.1, tol=1e-7).fit(X[is_included], y[is_included]).predict(X)
    cusvm_plates.patch_sklearn()
    model = estimator_class(gamma=0.1, tol=1e-7, probability=True).fit(X, y, is_included)
    actual = compute_outputs(model, X)
    assert_array_equal(actual["predict"], expected)
    assert actual["predict_proba"][:, absent_classes].max() < 0.01
    assert not np.isin(actual["decision_function"].argmax(axis=1), absent_classes).any()
    cusvm_plates.unpatch_sklearn()
    assert_outputs_close(compute_outputs(model, X), actual)


def test_libsvm_model_with_zero_weight_class_keeps_predictions():
    X, y = make_clusters(90)
    model = SVC().fit(X, y, y != 1)
    expected = model.predict(X)
    cusvm_plates.patch_sklearn()
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_svr_without_support_vectors_predicts_intercept(container):
    X, y = container(np.eye(4)), [1, 1.01, 1, 1.01]
    libsvm_model = SVR().fit(X, y)
    cusvm_plates.patch_sklearn()
    patched_model = SVR().fit(X, y)
    actual = [model.predict(X) for model in (patched_model, libsvm_model)]
    cusvm_plates.unpatch_sklearn()
    assert_allclose([*actual, patched_model.predict(X)], 1.005)


@pytest.mark.parametrize(
    "options", [{"kernel": "precomputed"}, {"kernel": lambda A, B: A[:, :3]}, {"C": np.nan}]
)
@pytest.mark.usefixtures("active_patch")
def test_fit_with_invalid_input_raises_value_error(options):
    with pytest.raises(ValueError, match=r"square|shape|'C' parameter"):
        SVC(**options).fit(*make_clusters(30))


@pytest.mark.usefixtures("active_patch")
def test_patch_applies_to_subclasses_inside_meta_estimators(recorded_calls):
    class Unhashable(SVC):
        __hash__ = None

    X, y = make_clusters(90)
    assert BaggingClassifier(Unhashable(), 2, random_state=0).fit(X, y).score(X, y) > 0.7
    assert (
        recorded_calls()
        == ["Unhashable.fit ran on cpu"] * 2 + ["Unhashable.predict ran on cpu"] * 2
    )


@pytest.mark.usefixtures("active_patch")
def test_cached_model_is_freed_with_estimator():
    from cusvm_plates.patch import _methods

    model = SVC().fit(*make_clusters(30))
    cached_model = weakref.ref(_methods._get_model(model))
    assert cached_model() is _methods._get_model(model)
    del model
    gc.collect()
    assert cached_model() is None


def test_unpatch_restores_original_methods():
    before = [dict(vars(owner)) for owner in (_base.BaseLibSVM, _base.BaseSVC)]
    cusvm_plates.patch_sklearn()
    cusvm_plates.patch_sklearn()
    cusvm_plates.unpatch_sklearn()
    assert [dict(vars(owner)) for owner in (_base.BaseLibSVM, _base.BaseSVC)] == before


@pytest.mark.parametrize(
    "override",
    [
        (sklearn, "__version__", "1.7.2"),
        (sklearn, "__version__", "2.0.dev0"),
        (_base.BaseSVC, "_sparse_predict_proba", lambda self, X, extra_parameter: None),
    ],
)
def test_patch_with_unsupported_sklearn_warns_once_and_uses_libsvm(
    override, monkeypatch, recorded_calls
):
    monkeypatch.setattr("cusvm_plates.patch._patcher._has_warned", False)
    monkeypatch.setattr(*override)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cusvm_plates.patch_sklearn()
        cusvm_plates.patch_sklearn()
        assert SVC().fit([[0], [1]], [3, 4]).predict([[1]]) == 4
    assert ["cannot patch" in str(warning.message) for warning in caught] == [True]
    assert recorded_calls() == []


def test_patch_with_invalid_device_raises_value_error():
    with pytest.raises(ValueError, match="device must be"):
        cusvm_plates.patch_sklearn(device="gpu")
