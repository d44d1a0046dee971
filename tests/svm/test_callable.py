"""A callable kernel is evaluated only where needed, and its values stay within cache_size."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, GPUSVR, SwarmSearchCV
from cusvm_plates.engine.callable_kernel import _cache, _lazy_matrix
from cusvm_plates.svm import is_block_dependent
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC

from tests.reference import (
    SVM_TYPES,
    compute_raw_outputs,
    make_clusters,
    make_estimator,
    make_svm_data,
)

GAMMA = 1 / 8


class RecordingKernel:
    def __init__(self):
        self.shapes, self.thread_ids = [], set()

    def __call__(self, X, Y):
        self.shapes.append((len(X), len(Y)))
        self.thread_ids.add(threading.get_ident())
        return np.exp(-GAMMA * cdist(X, Y, "sqeuclidean"))


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(_lazy_matrix, "TILE_SIZE", 100)
    monkeypatch.setattr(_cache, "MAX_MATERIALIZED_ROWS", 0)


@pytest.mark.parametrize("cache_size", [1e-4, 0.2, 50], ids=["no rows", "some rows", "all rows"])
@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "SVDD"])
def test_callable_kernel_any_cache_size_matches_builtin_kernel(svm_type, cache_size, small_tiles):
    X, y = make_svm_data(svm_type, 600)
    weights, kernel = np.arange(600) % 5, RecordingKernel()
    model = make_estimator(svm_type, kernel=kernel, cache_size=cache_size, tol=1e-7).fit(
        X, y, weights
    )
    expected = compute_raw_outputs(
        make_estimator(svm_type, gamma=GAMMA, tol=1e-7).fit(X, y, weights), X + 0.1
    )
    assert_allclose(compute_raw_outputs(model, X + 0.1), expected, atol=1e-5)
    assert max(np.prod(kernel.shapes, axis=1)) <= 100**2
    assert kernel.thread_ids == {threading.get_ident()}


def test_callable_kernel_uses_gpu_only_if_matrix_fits_cache(device, small_tiles):
    X, y = make_clusters(250)
    expected = compute_raw_outputs(GPUSVC(gamma=GAMMA).fit(X, y), X)
    for cache_size, expected_device in ((1, device), (0.1, "cpu")):
        model = GPUSVC(kernel=RecordingKernel(), device=device, cache_size=cache_size).fit(X, y)
        assert model.device_.startswith(expected_device)
        assert_allclose(compute_raw_outputs(model, X), expected, atol=3e-3)


def test_callable_kernel_bounds_memory_and_evaluations():
    X, y = make_clusters(4000, class_count=2)
    kernel = RecordingKernel()
    tracemalloc.start()
    model = GPUSVC(kernel=kernel, cache_size=4).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6  # the full kernel matrix takes 128 MB
    assert np.prod(kernel.shapes, axis=1).sum() < len(y) ** 2 * 0.7
    kernel.shapes.clear()
    model.predict(X[:3])
    assert kernel.shapes == [(3, len(model.support_))]


@pytest.mark.parametrize(
    "container", [list, tuple, pd.Series, lambda words: np.array(words, object)]
)
def test_callable_kernel_accepts_strings(container, small_tiles):
    def count_shared_letters(words, other_words):
        assert type(words) in (type(X), list)
        return [[len(set(a) & set(b)) for b in other_words] for a in words]

    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijkl"), 4)) for _ in range(150)]
    X, y = container(words), ["a" in word for word in words]
    model = GPUSVC(kernel=count_shared_letters, C=10).fit(X, y)
    assert model.predict(container(["abbe", "beef"])).tolist() == [True, False]
    assert model.shape_fit_ == (150,)


@pytest.mark.parametrize("container", [sp.coo_matrix, pd.DataFrame, np.float32])
def test_callable_kernel_accepts_matrix_containers(container, small_tiles):
    X, y = make_clusters(200)
    model = GPUSVC(kernel=rbf_kernel).fit(container(X), y)
    expected = compute_raw_outputs(GPUSVC(gamma=GAMMA).fit(X, y), X)
    assert_allclose(compute_raw_outputs(model, container(X)), expected, atol=3e-3)


def test_callable_kernel_small_cache_supports_probability_tree_and_search(small_tiles):
    X, y = make_clusters(300, class_count=4)
    options = {"probability": True, "random_state": 0, "multiclass": "tree", "tol": 1e-6}
    model = GPUSVC(kernel=RecordingKernel(), cache_size=0.1, **options).fit(X, y)
    expected = GPUSVC(gamma=GAMMA, **options).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=0.02)
    assert_array_equal(model.predict(X), expected.predict(X))
    search = GPUSVCCV(kernel=RecordingKernel(), cache_size=0.1, Cs=[0.1, 10], cv=3).fit(X, y)
    assert_allclose(search.scores_, GPUSVCCV(gammas=[GAMMA], Cs=[0.1, 10], cv=3).fit(X, y).scores_)


def test_callable_kernel_slow_convergence_uses_fallback(small_tiles):
    X, y = make_clusters(300, class_count=2, column_count=3)
    X = X * [1, 30, 1000]
    model = GPUSVC(kernel=lambda a, b: a @ b.T, cache_size=0.1).fit(X, y)
    assert model.n_iter_ < 1e6
    assert_allclose(
        compute_raw_outputs(model, X),
        compute_raw_outputs(GPUSVC(kernel="linear").fit(X, y), X),
        atol=0.05,
    )


def test_callable_kernel_without_support_vectors_predicts_intercept():
    X, y = make_svm_data("SVR", 50)
    model = GPUSVR(kernel=rbf_kernel, epsilon=100).fit(X, y)
    assert_array_equal(model.predict(X), np.full(50, model.intercept_))


@pytest.mark.parametrize(
    ("corrupt", "error_type", "message"),
    [
        (lambda values: values * np.nan, ValueError, "NaN"),
        (lambda values: values[:, 1:], ValueError, "must return a matrix of shape"),
        (lambda values: {}["missing key"], KeyError, "missing key"),
    ],
)
def test_callable_kernel_error_during_fit_propagates(corrupt, error_type, message, small_tiles):
    def failing_kernel(X, Y):
        return corrupt(kernel(X, Y)) if len(kernel.shapes) > 15 else kernel(X, Y)

    kernel = RecordingKernel()
    with pytest.raises(error_type, match=message):
        GPUSVC(kernel=failing_kernel).fit(*make_clusters(300))


def compute_scaled_rbf(A, B):
    return rbf_kernel(A, B, gamma=1 / (B.shape[1] * B.var()))


def compute_on_training_set(A, B):
    assert len(B) == 300
    return rbf_kernel(A, B)


BLOCK_DEPENDENT_KERNELS = {
    "variance of B": compute_scaled_rbf,
    "variance of A": lambda A, B: rbf_kernel(A, B, gamma=GAMMA / A.var()),
    "median": lambda A, B: np.exp(-cdist(A, B) / np.median(cdist(A, B))),
    "maximum": lambda A, B: A @ B.T / (A @ B.T).max(),
    "maximum of rbf": lambda A, B: rbf_kernel(A, B) / rbf_kernel(A, B).max(),
    "narrow": lambda A, B: rbf_kernel(A, B, gamma=5 / np.vstack([A, B]).var()),
    "shape": lambda A, B: A @ B.T / len(B),
    "size threshold": lambda A, B: rbf_kernel(A, B, gamma=0.1 if len(B) > 200 else 0.2),
    "identity": lambda A, B: rbf_kernel(A, B) + (np.eye(len(A)) if A is B else 0),
    "centred": lambda A, B: (A - B.mean(axis=0)) @ (B - B.mean(axis=0)).T,
    "asymmetric": lambda A, B: rbf_kernel(A, B + 0.1),
    "training set only": compute_on_training_set,
}


@pytest.mark.parametrize("name", BLOCK_DEPENDENT_KERNELS)
def test_block_dependent_kernel_is_called_as_in_scikit_learn(name, small_tiles):
    def record_call(A, B):
        calls.append((id(A), id(B)))
        return kernel(A, B)

    X, y = make_clusters(450)
    X_fit, X_test, kernel, calls = X[:300], X[300:], BLOCK_DEPENDENT_KERNELS[name], []
    options = {"tol": 1e-6, "shrinking": False, "decision_function_shape": "ovo"}
    model = GPUSVC(kernel=record_call, **options).fit(X_fit, y[:300])
    actual = model.decision_function(X_test)
    assert calls[-2:] == [(id(X_fit), id(X_fit)), (id(X_test), id(X_fit))]
    assert calls.count((id(X_fit), id(X_fit))) == 1
    expected = SVC(kernel=kernel, **options).fit(X_fit, y[:300]).decision_function(X_test)
    assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_count", [1, 3, 300])
@pytest.mark.parametrize(
    "kernel",
    [
        rbf_kernel,
        lambda A, B: (A @ B.T + 1) ** 5,
        lambda A, B: -cdist(A, B),
        lambda A, B: cdist(A, B) < 3,
        lambda A, B: sp.csr_array(A @ B.T),
        lambda A, B: A @ B.T * np.nan,
    ],
)
def test_ordinary_kernel_is_not_block_dependent(kernel, row_count, dtype):
    assert not is_block_dependent(kernel, make_clusters(300)[0][:row_count].astype(dtype))


@pytest.mark.parametrize("svm_type", SVM_TYPES)
def test_block_dependent_kernel_matches_builtin_kernel_after_pickling(svm_type, small_tiles):
    X, y = make_svm_data(svm_type, 200)
    model = make_estimator(svm_type, kernel=compute_scaled_rbf, tol=1e-7).fit(X, y)
    expected = compute_raw_outputs(make_estimator(svm_type, tol=1e-7).fit(X, y), X + 0.1)
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(compute_raw_outputs(model, X + 0.1), expected, atol=1e-5)
    del model._is_block_dependent  # as in a pickle of an earlier release
    assert_allclose(compute_raw_outputs(model, X + 0.1), expected, atol=1e-5)


def test_block_dependent_kernel_in_searches_uses_rows_of_each_fold():
    X, y = make_clusters(150)
    kernel, Cs = BLOCK_DEPENDENT_KERNELS["shape"], [0.03, 0.1, 3]
    expected = GridSearchCV(SVC(kernel=kernel, tol=1e-6), {"C": Cs}, cv=2).fit(X, y)
    search = GPUSVCCV(kernel=kernel, tol=1e-6, Cs=Cs, cv=2).fit(X, y)
    assert_allclose(search.scores_.ravel(), expected.cv_results_["mean_test_score"])
    assert_array_equal(search.predict(X), expected.predict(X))
    svm = GPUSVC(kernel=kernel, tol=1e-6)
    swarm = SwarmSearchCV(svm, {"C": (0.03, 0.2)}, n_particles=2, n_rounds=1, cv=2, random_state=0)
    best_svm = SVC(kernel=kernel, tol=1e-6, **swarm.fit(X, y).best_params_)
    assert_allclose(swarm.best_score_, cross_val_score(best_svm, X, y, cv=2).mean())


def test_block_dependent_kernel_is_rejected_by_svdd():
    with pytest.raises(ValueError, match="depend on the block"):
        GPUSVDD(kernel=compute_scaled_rbf).fit(make_clusters(50)[0])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sp.csr_array])
def test_division_by_maximum_is_detected_if_few_rows_have_another_maximum(container):
    def divide_by_maximum(A, B):
        return linear_kernel(A, B) / np.max(B)

    assert is_block_dependent(divide_by_maximum, container(load_digits().data))
    assert not is_block_dependent(linear_kernel, container(load_digits().data))


@pytest.mark.parametrize("is_precomputed", [False, True])
def test_asymmetric_kernel_matches_libsvm(is_precomputed, device):
    def compute_asymmetric(A, B):
        return rbf_kernel(A, B + 0.1)

    X, y = make_clusters(200, class_count=2)
    kernel, X = (
        ("precomputed", compute_asymmetric(X, X)) if is_precomputed else (compute_asymmetric, X)
    )
    actual = GPUSVC(kernel=kernel, tol=1e-5, device=device).fit(X, y).decision_function(X)
    expected = SVC(kernel=kernel, tol=1e-5, shrinking=False).fit(X, y).decision_function(X)
    assert_allclose(actual, expected, atol=1e-3)
