"""Compares every estimator and kernel with LIBSVM."""

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVDD, load
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.metrics.pairwise import rbf_kernel

from tests.reference import (
    SVM_TYPES,
    compute_raw_outputs,
    make_clusters,
    make_estimator,
    make_libsvm_estimator,
    make_svm_data,
    to_dense,
)

KERNELS = [
    {"kernel": "linear"},
    {"kernel": "poly", "coef0": 1},
    {"kernel": "rbf"},
    {"kernel": "sigmoid", "gamma": 0.002},
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["kernel"])
@pytest.mark.parametrize("svm_type", SVM_TYPES)
def test_decision_values_match_libsvm(svm_type, kernel, backend):
    X, y = make_svm_data(svm_type)
    X = X / 3 + (svm_type == "OneClassSVM")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = make_estimator(svm_type, device=backend, tol=1e-4, **kernel).fit(X, y, weights)
    reference = make_libsvm_estimator(svm_type, tol=1e-7, **kernel).fit(X, y, weights)
    assert model.device_.startswith(backend)
    assert_allclose(
        compute_raw_outputs(model, X), compute_raw_outputs(reference, X), atol=3e-3, rtol=3e-3
    )


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("svm_type", SVM_TYPES)
def test_fitted_attributes_match_scikit_learn_layout(svm_type, class_count, device):
    X, y = make_svm_data(svm_type, 90, class_count=class_count)
    model = make_estimator(svm_type, device=device, tol=1e-9).fit(X, y)
    reference = make_libsvm_estimator(svm_type, tol=1e-9).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        assert getattr(model, name).dtype == getattr(reference, name).dtype
        assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-4, err_msg=name)
    assert np.shape(model.n_iter_) == np.shape(reference.n_iter_)
    assert (model.shape_fit_, model.fit_status_) == (X.shape, 0)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_linear_coef_matches_libsvm(class_count, is_sparse):
    X, y = make_clusters(80, class_count)
    X = sp.csr_array(X) if is_sparse else X
    model, reference = (
        make("SVC", kernel="linear", tol=1e-8).fit(X, y)
        for make in (make_estimator, make_libsvm_estimator)
    )
    assert sp.issparse(model.coef_) == is_sparse
    assert_allclose(to_dense(model.coef_), to_dense(reference.coef_), atol=1e-4)


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_precomputed_and_callable_kernels_match_builtin_kernel(svm_type, device):
    X, y = make_svm_data(svm_type, 120)
    weights = np.arange(120) % 5
    options = {"device": device, "tol": 1e-8}
    expected = compute_raw_outputs(
        make_estimator(svm_type, gamma=1 / 8, **options).fit(X, y, weights), X[:70] + 0.1
    )
    callable_model = make_estimator(svm_type, kernel=rbf_kernel, **options).fit(X, y, weights)
    assert_allclose(compute_raw_outputs(callable_model, X[:70] + 0.1), expected, atol=1e-6)
    if svm_type != "SVDD":
        precomputed_model = make_estimator(svm_type, kernel="precomputed", **options).fit(
            rbf_kernel(X), y, weights
        )
        assert_allclose(
            compute_raw_outputs(precomputed_model, rbf_kernel(X[:70] + 0.1, X)), expected, atol=1e-6
        )


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_warm_start_saves_steps_and_matches_cold_start(svm_type, device):
    X, y = make_svm_data(svm_type)
    model = make_estimator(svm_type, device=device, warm_start=True).fit(X, y)
    step_count, before = np.sum(model.n_iter_), compute_raw_outputs(model, X)
    assert np.sum(model.fit(X, y).n_iter_) < step_count / 4
    assert_allclose(compute_raw_outputs(model, X), before, atol=2e-3)

    X, y = make_svm_data(svm_type, 200, class_count=2, seed=1)
    model.set_params(tol=1e-6, **({"nu": 0.3} if hasattr(model, "nu") else {"C": 0.3}))
    cold_model = make_estimator(svm_type, **model.get_params()).fit(X, y)
    assert_allclose(
        compute_raw_outputs(model.fit(X, y), X), compute_raw_outputs(cold_model, X), atol=1e-4
    )


def test_svdd_finds_minimum_enclosing_ball(device):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = GPUSVDD(kernel="linear", C=1, tol=1e-8, device=device).fit(X)
    enclosure_constraint = {
        "type": "ineq",
        "fun": lambda p: p[3] - np.linalg.norm(X - p[:3], axis=1),
    }
    *centre, radius = minimize(
        lambda p: p[3], [0, 0, 0, 9], constraints=enclosure_constraint, tol=1e-10
    ).x
    assert model.radius_ == pytest.approx(radius, rel=1e-6)
    assert_allclose(model.distance(2 * X), np.linalg.norm(2 * X - centre, axis=1), atol=1e-4)
    assert (model.predict(X) == 1).all()


def test_svdd_rbf_matches_one_class_svm(device):
    X, _ = make_clusters()
    model = GPUSVDD(nu=0.2, tol=1e-6, device=device).fit(X)
    reference = make_libsvm_estimator("OneClassSVM", nu=0.2, tol=1e-6).fit(X)
    assert_allclose(model.decision_function(X) * 30, reference.decision_function(X), atol=1e-4)
    assert_array_equal(GPUSVDD(C=1 / 60, tol=1e-6).fit(X).support_, model.support_)
    assert 0.1 < np.mean(model.predict(X) == -1) <= 0.2
    with pytest.raises(ValueError, match=r"at least 0\.003333"):
        GPUSVDD(C=0.001).fit(X)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-3, 0), (1e-8, 0), (1e6, 0), (1, 5e6), (1e-2, -3e8)]
)
def test_svdd_linear_is_scale_and_translation_equivariant(scale, offset, container, tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 2))
    expected = GPUSVDD(kernel="linear", C=1, tol=1e-9).fit(X)
    rows = container(scale * X + offset)
    GPUSVDD(kernel="linear", C=1).fit(rows).save(tmp_path / "sphere")
    model = load(tmp_path / "sphere")
    assert model.fit_status_ == 0
    assert model.radius_ / scale == pytest.approx(expected.radius_, rel=1e-3)
    assert_allclose(model.distance(rows) / scale, expected.distance(X), atol=0.01)
    assert (model.predict(rows) == 1).all()


@pytest.mark.parametrize("gamma", [1e-9, 1e-4, "scale"])
def test_svdd_rbf_small_gamma_matches_linear_kernel(gamma):
    X = np.random.default_rng(0).normal(size=(400, 2))
    rows = X * (100 if gamma == "scale" else 1) + (4e5, 5e6)
    predict = GPUSVDD(gamma=gamma, C=1).fit(rows).predict
    assert (predict(rows) == 1).all()
    assert np.mean(predict(2 * rows - rows.mean(axis=0)) == -1) == pytest.approx(
        np.mean(GPUSVDD(kernel="linear", C=1).fit(X).predict(2 * X - X.mean(axis=0)) == -1),
        abs=0.01,
    )
