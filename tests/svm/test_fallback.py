"""The interior-point fallback, on fits where SMO needs tens of millions of steps or more."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, GPUSVR, GPUNuSVC, GPUNuSVR, GPUOneClassSVM
from cusvm_plates.engine.fallback import _crossover, _policy
from cusvm_plates.hardware import limit_blas_threads
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.duality import compute_objectives

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
BREAST_CANCER = load_breast_cancer(return_X_y=True)
MAX_STEP_COUNT = 400_000


def make_unscaled_data(row_count=600, class_count=2, seed=0):
    """Return overlapping classes, with column scales and offsets that span 0.1 to 1000."""
    X, y = make_classification(
        row_count, 8, n_informative=5, n_classes=class_count, random_state=seed
    )
    return (X + 3) * np.logspace(-1, 3, 8), y


def compute_duality_gap(model, X, y):
    primal, dual = np.transpose(compute_objectives(model, X, y))
    return np.max((primal - dual) / primal)


@pytest.fixture
def force_fallback(monkeypatch):
    """Make the solver call the interior-point fallback immediately for every problem."""
    for name, value in {
        "BASE_STEP_COUNT": 20,
        "STEPS_PER_VARIABLE": 0,
        "STEP_SECONDS": 1.0,
    }.items():
        monkeypatch.setattr(_policy, name, value)
    monkeypatch.setattr(_policy, "MAX_CALLS_AFTER_FULL_SOLVE", 30)


@pytest.mark.parametrize("C", [1, 1000])
def test_linear_kernel_unscaled_columns_closes_duality_gap(C):
    X, y = BREAST_CANCER
    model = GPUSVC(kernel="linear", C=C, device="cpu").fit(X, y)
    assert model.n_iter_[0] < MAX_STEP_COUNT
    assert abs(compute_duality_gap(model, X, y)) < 1e-6
    sparse_model = clone(model).fit(sp.csr_array(X), y)
    assert_allclose(sparse_model.decision_function(X), model.decision_function(X), atol=1e-4)


def test_fallback_runs_on_every_device(device):
    X, y = make_unscaled_data(260)
    model = GPUSVC(kernel="linear", device=device).fit(X, y)
    assert model.n_iter_[0] < 20_000
    assert compute_duality_gap(model, X, y) < 1e-6


@pytest.mark.parametrize("C", [1, 1000])
def test_linear_kernel_separable_classes_closes_duality_gap(C):
    X, y = load_digits(n_class=5, return_X_y=True)
    model = GPUSVC(kernel="linear", C=C).fit(X, y)
    assert compute_duality_gap(model, X, y) < 1e-3


def test_fallback_supports_multiclass_regression_and_sample_weight():
    X, y = make_unscaled_data(class_count=4)
    assert compute_duality_gap(GPUSVC(kernel="linear", C=100).fit(X, y), X, y) < 1e-6
    target = X[:, 0] + 0.01 * X[:, 7] + y
    assert compute_duality_gap(GPUSVR(kernel="linear", C=100).fit(X, target), X, target) < 1e-6
    counts = np.arange(len(y)) % 3
    weighted = GPUSVC(kernel="linear").fit(X, y, sample_weight=counts)
    repeated = GPUSVC(kernel="linear").fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-5)


@pytest.mark.parametrize("gamma", ["auto", 1])
def test_polynomial_kernel_unscaled_columns_converges(gamma):
    model = GPUSVC(kernel="poly", degree=2, gamma=gamma).fit(*BREAST_CANCER)
    assert model.n_iter_[0] < MAX_STEP_COUNT
    assert model.score(*BREAST_CANCER) > 0.995


def test_precomputed_low_rank_kernel_matches_linear_kernel():
    X, y = make_unscaled_data()
    actual = GPUSVC(kernel="precomputed").fit(X @ X.T, y)
    expected = GPUSVC(kernel="linear").fit(X, y)
    assert actual.n_iter_[0] < MAX_STEP_COUNT
    assert_allclose(actual.decision_function(X @ X.T), expected.decision_function(X), atol=5e-3)


def test_fallback_on_working_sets_solves_high_rank_kernel(monkeypatch):
    X, y = make_classification(1500, 8, n_informative=5, flip_y=0.02, random_state=0)
    model = GPUSVC(C=1e6, gamma=2e-3)
    expected = clone(model).fit(X, y)
    monkeypatch.setattr(_policy, "MAX_FACTOR_VALUES", 1)
    assert model.fit(X, y).n_iter_[0] < 3_000_000
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=0.05)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(
    "model", [GPUSVC(), GPUNuSVC(nu=0.7), GPUSVR(), GPUNuSVR(), GPUOneClassSVM(), GPUSVDD()]
)
def test_fallback_matches_smo_for_every_formulation(model, kernel, request):
    X, y = make_classification(200, 5, random_state=0)
    X, model = X + 1, clone(model).set_params(kernel=kernel, tol=1e-6, gamma=0.05)
    method = "predict" if "SVR" in type(model).__name__ else "decision_function"
    expected = getattr(clone(model).fit(X, y), method)(X)
    request.getfixturevalue("force_fallback")
    assert_allclose(getattr(model.fit(X, y), method)(X), expected, atol=1e-3)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.integers(-2, 2)] * 3), min_size=30, max_size=80),
    st.sampled_from([1e-3, 1, 1e3]),
    st.sampled_from([0.01, 1000]),
)
def test_fallback_converges_with_ties_duplicates_and_uninformative_labels(rows, scale, C):
    X, y = scale * np.array(rows * 4, float), np.arange(4 * len(rows)) % 3 == 0
    model = GPUSVC(kernel="linear", C=C).fit(X, y)
    assert model.n_iter_[0] < MAX_STEP_COUNT
    assert compute_duality_gap(model, X, y) < 2e-3


def test_fallback_large_problem_starts_from_sample(monkeypatch):
    X, y = make_unscaled_data(30_000)
    sizes, solve_qp = [], _crossover.solve_qp
    monkeypatch.setattr(_crossover, "solve_qp", lambda p: sizes.append(len(p.cost)) or solve_qp(p))
    assert compute_duality_gap(GPUSVC(kernel="linear").fit(X, y), X, y) < 1e-6
    assert max(sizes) < len(y) / 2


def test_fallback_in_search_matches_grid_search():
    (X, y), Cs, folds = make_unscaled_data(), [0.01, 1, 100], KFold(3)
    grid_search = GridSearchCV(GPUSVC(kernel="linear"), {"C": Cs}, cv=folds).fit(X, y)
    search = GPUSVCCV(kernel="linear", Cs=Cs, cv=folds).fit(X, y)
    assert_allclose(search.scores_.ravel(), grid_search.cv_results_["mean_test_score"], atol=0.002)


def test_fallback_is_independent_of_threads_and_restores_blas_limit():
    X, y = make_unscaled_data(1500, class_count=3)
    model = GPUSVC(kernel="poly", degree=2, gamma=1e-3, device="cpu")
    models = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count, "blas"):
            before = threadpool_info()
            models.append(clone(model).set_params(n_jobs=thread_count).fit(X, y))
            assert threadpool_info() == before
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)


def test_warm_start_changed_data_with_large_offset_converges():
    rng = np.random.default_rng(0)
    X = 1e6 + rng.normal(size=(500, 5))
    y = X[:, 0] - 1e6 + rng.normal(size=500)
    actual = GPUSVR(kernel="linear", warm_start=True).fit(X, y).fit(1.5 * X[::-1], y[::-1])
    expected = GPUSVR(kernel="linear", tol=1e-6).fit(1.5 * (X - 1e6), y)
    assert actual.n_iter_ < 20_000
    assert_allclose(actual.predict(1.5 * X), expected.predict(1.5 * (X - 1e6)), atol=5e-3)


@pytest.mark.parametrize("C", [1e12, np.inf])
def test_c_beyond_float64_precision_warns_and_predicts_accurately(C):
    X, y = make_unscaled_data()
    with pytest.warns(ConvergenceWarning, match="Rounding errors"):
        model = GPUSVC(kernel="linear", C=C).fit(X, y)
    assert model.n_iter_[0] < MAX_STEP_COUNT
    assert np.mean(model.predict(X) == GPUSVC(kernel="linear", C=1e3).fit(X, y).predict(X)) > 0.98


@pytest.mark.parametrize("model", [GPUSVC(C=1e4), GPUSVR(C=300), GPUNuSVR(C=300)])
def test_momentum_halves_steps_and_matches_libsvm(model, monkeypatch):
    monkeypatch.setattr(_policy, "BASE_STEP_COUNT", 10**9)
    X, y = make_classification(800, 4, n_redundant=0, flip_y=0.1, random_state=0)
    actual = clone(model).set_params(device="cpu").fit(X, y)
    expected = getattr(svm, type(model).__name__.removeprefix("GPU"))(C=model.C).fit(X, y)
    assert actual.n_iter_ < expected.n_iter_ / 2
    assert abs(actual.dual_coef_.sum()) < 1e-9 * model.C
    method = "decision_function" if is_classifier(model) else "predict"
    assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), 0.01, 0.02)


def test_blas_limit_can_be_set_and_restored_by_different_threads():
    def get_blas_thread_counts():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        before = get_blas_thread_counts()
        with contextlib.ExitStack() as stack:
            pool.submit(stack.enter_context, limit_blas_threads()).result()
            assert min(get_blas_thread_counts()) == 1
        assert get_blas_thread_counts() == before
