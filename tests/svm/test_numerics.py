"""Outliers, fill values, and the reported gap and decision values against long double."""

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUNuSVC
from cusvm_plates.engine._multiclass import OneVsOne
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

from tests.reference import (
    SVM_TYPES,
    compute_precise_gap,
    compute_precise_products,
    compute_raw_outputs,
    make_estimator,
    make_noise,
)

allow_convergence_warning = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)

FLOAT32_MAX = float(np.finfo(np.float32).max)
KERNELS = ["rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "intersection"]


def make_data(row_count=260):
    X = np.random.default_rng(0).normal(size=(row_count, 5))
    return X, (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)


def check_fit(svm_type, model, X, y, weights=None, container=np.asarray):
    """Fit `model`, compare its gap and decision values with long double, and return its gap."""
    weights = np.ones(len(y)) if weights is None else weights
    model.fit(container(X), y, weights)
    products = compute_precise_products(model, X)
    gap = compute_precise_gap(svm_type, model, y, weights, products)
    assert gap <= model.optimality_gap_ + 0.01 * model.tol
    assert (model.fit_status_ == 0) == (model.optimality_gap_ < model.tol)
    expected = (products + model.intercept_).astype(float)
    atol = max(model.tol, model.optimality_gap_, 1e-4)
    assert_allclose(compute_raw_outputs(model, container(X)), expected, atol=atol)
    return model.optimality_gap_


@pytest.mark.parametrize(
    ("svm_type", "kernel", "fill_value", "filled_count", "dtype"),
    [
        ("SVC", "rbf", 1e20, 1, np.float64),
        ("SVC", "rbf", 1e20, 150, np.float64),
        ("SVC", "rbf", 9.97e36, 260, np.float32),
        ("SVC", "linear", -9999, 20, np.float32),
        ("NuSVC", "rbf", -9999, 150, np.float32),
        ("NuSVC", "chi2", 1e20, 20, np.float32),
        ("SVR", "laplacian", 9.97e36, 150, np.float64),
        ("SVR", "sigmoid", 1e20, 20, np.float64),
        ("NuSVR", "rbf", FLOAT32_MAX, 20, np.float32),
        ("OneClassSVM", "rbf", -1e300, 1, np.float64),
    ],
)
def test_fit_fill_values_converges(svm_type, kernel, fill_value, filled_count, dtype, device):
    X, y = make_data()
    X[:filled_count, 4] = fill_value
    X = (abs(X) if kernel == "chi2" else X).astype(dtype)
    model = make_estimator(svm_type, kernel=kernel, gamma=0.2, device=device)
    assert check_fit(svm_type, model, X, y) < model.tol


def test_fit_sparse_rows_of_fill_values_converges(device):
    X, y = make_data(80)
    X = np.c_[X, sp.random_array((80, 100), density=0.02, rng=0).toarray()]
    X[:6, 5:] = 1e20
    model = GPUSVC(gamma=0.2, device=device)
    assert check_fit("SVC", model, X, y, container=sp.csr_array) < model.tol


@allow_convergence_warning
@pytest.mark.parametrize(
    ("kernel", "fill_value"), [("linear", 1e14), ("linear", 1e20), ("poly", 1e9)]
)
def test_fit_unbounded_kernel_with_outlier_matches_moderate_outlier(kernel, fill_value):
    X, y = make_data(300)
    X[7, 4] = 1000
    expected = SVC(kernel=kernel, gamma=0.2).fit(X, y).decision_function(X[8:])
    X[7, 4] = fill_value
    model = GPUSVC(kernel=kernel, gamma=0.2).fit(X, y)
    assert_allclose(model.decision_function(X[8:]), expected, atol=0.1)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "sigmoid", "poly", "linear"])
@pytest.mark.parametrize("column_count", [5, 128])
def test_predict_fill_values_matches_long_double(kernel, column_count, device):
    X, y = make_noise(400, column_count)
    model = GPUSVC(kernel=kernel, C=0.05, device="cpu").fit(X, y).set_params(device=device)
    X = X[:130]
    for row, fill_value in enumerate([-9999, 1e20, 9.97e36, FLOAT32_MAX, -1e60]):
        X[row, 0] = X[row + 5] = fill_value
    expected = (compute_precise_products(model, X[:12]) + model.intercept_).astype(float)
    assert_allclose(model.decision_function(X[:12]), expected, rtol=1e-3, atol=1e-3)
    assert_array_equal(model.predict(X)[:12], expected > 0)


def make_random_fit(seed):
    """Return the arguments of check_fit() for a small fit with random data and parameters."""
    rng = np.random.default_rng(seed)

    def choose(*options):
        return options[rng.integers(len(options))]

    svm_type, kernel = choose(*SVM_TYPES), choose(*KERNELS)
    row_count, unique_count = choose((10, 10), (40, 40), (40, 20), (270, 270), (1500, 5), (900, 20))
    X = rng.normal(size=(unique_count, choose(1, 2, 5)))[np.arange(row_count) % unique_count]
    y = np.sin(2 * X[:, 0]) + X[:, -1] + choose(0.01, 0.3, 2) * rng.normal(size=row_count)
    y = y if svm_type.endswith("SVR") else (y > np.median(y)).astype(int)
    X = choose(X, X, X.round(), X + 1000, X * 10 ** rng.uniform(-3, 2, X.shape[1]))
    X = (abs(X) if kernel in ("chi2", "intersection") else X).astype(choose("f4", "f8"))
    model = make_estimator(svm_type, kernel=kernel, max_iter=20_000, device="cpu")
    options = {
        "gamma": choose("scale", 0.01, 1, 10),
        "coef0": choose(0, 1, -1),
        "tol": choose(1e-2, 1e-3, 1e-4, 1e-5),
        "C": choose(1e-3, 1, 3, 100, 1e4),
        "nu": choose(0.01, 0.1, 0.5),
    }
    model.set_params(**{name: options[name] for name in options.keys() & model.get_params().keys()})
    return svm_type, model, X, y, choose(None, rng.uniform(0.7, 1.3, row_count))


@allow_convergence_warning
@pytest.mark.parametrize("seed", range(200))
def test_random_fit_reports_true_gap_and_decision_values(seed):
    check_fit(*make_random_fit(seed))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_fit_many_duplicates_reports_true_gap(kernel, device):
    X = np.random.default_rng(1).normal(size=(6, 1)).repeat(200, axis=0)
    y = (X[:, 0] > np.median(X)).astype(int)
    check_fit("SVC", GPUSVC(kernel=kernel, gamma=0.01, tol=1e-4, device=device), X, y)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_nu_svc_without_margin_matches_own_coefficients(kernel, device):
    X, y = make_noise(40, 1)
    check_fit("NuSVC", GPUNuSVC(kernel=kernel, nu=0.3, device=device), X, y)


def test_zero_decision_value_votes_for_second_class_as_in_predict():
    X, y = np.ones((6, 1)), np.arange(6) % 3
    model = GPUSVC(decision_function_shape="ovo").fit(X, y)
    values = model.decision_function(X)
    assert not values.any()
    assert_array_equal(model.predict(X), SVC().fit(X, y).predict(X))
    for break_ties in (False, True):
        model.set_params(break_ties=break_ties, decision_function_shape="ovr")
        indices = OneVsOne(3).predict_class_indices(values, break_ties=break_ties)
        assert_array_equal(indices, model.predict(X))
