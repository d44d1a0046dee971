"""The GPU solver's parallel working sets, momentum, sparse product and CuPy fallback."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVR, GPUNuSVC, GPUNuSVR
from cusvm_plates.engine.devices._cost_model import COSTS
from cusvm_plates.engine.fallback import _crossover
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from benchmarks.duality import compute_objectives
from tests.cuda import fake_cupy
from tests.cuda.work_counts import count_traffic, record_solves
from tests.reference import check_kkt_conditions, make_clusters, make_noise


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("the CPU is the reference")
    return device


@pytest.mark.parametrize(
    "estimator",
    [GPUSVC(C=10), GPUNuSVC(nu=0.6), GPUSVR(C=10), GPUNuSVR(C=0.3)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_parallel_sets_local_kernel_cut_serial_steps(estimator, gpu):
    X, y = make_noise(2000, 6)
    estimator = clone(estimator).set_params(gamma=3)
    expected = clone(estimator).set_params(device="cpu").fit(X, y)
    with record_solves() as solves:
        actual = estimator.set_params(device=gpu).fit(X, y)
    assert solves[-1]["serial_step_counts"][0] < 0.7 * solves[-1]["step_counts"][0]
    method = "decision_function" if hasattr(actual, "classes_") else "predict"
    actual.set_params(device="cpu")
    assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=5e-3)


def test_parallel_sets_indefinite_kernel_converges(gpu):
    X, y = make_clusters(2000, 2)
    model = GPUSVC(kernel="sigmoid", gamma=0.5, device=gpu).fit(X, y)
    assert check_kkt_conditions(model, X, y)[1] < 1e-3


@pytest.mark.parametrize("max_iter", [1001, 1502])
def test_parallel_sets_respect_max_iter(max_iter, gpu):
    with pytest.warns(ConvergenceWarning):
        model = GPUSVC(C=10, gamma=3, max_iter=max_iter, device=gpu).fit(*make_noise(2000, 6))
    assert model.n_iter_[0] == max_iter


def test_momentum_large_c_takes_cpu_step_count(gpu):
    X, y = make_classification(1500, 8, n_informative=5, flip_y=0.1, random_state=0)
    expected, actual = (GPUSVC(C=1000, device=name).fit(X, y) for name in ("cpu", gpu))
    assert actual.n_iter_[0] < 1.3 * expected.n_iter_[0]
    assert check_kkt_conditions(actual, X, y)[1] < 1e-3


def test_parallel_sets_and_momentum_do_not_depend_on_schedule(emulator, monkeypatch):
    X, y = make_classification(1100, 6, flip_y=0.2, random_state=0)
    coefs = []
    for seed in (1, 2):
        monkeypatch.setenv("CUSVM_SCHEDULE_SEED", str(seed))
        coefs.append(GPUSVC(C=100, device="cuda").fit(X, y).dual_coef_)
    assert_array_equal(*coefs)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian", "intersection"])
def test_sparse_product_uneven_rows_matches_cpu(kernel, gpu):
    """One row has more entries than the hash table holds, and some have none."""
    X = sp.random_array((300, 6000), density=0.004, format="lil", rng=0)
    X[5, ::2], X[6:9] = 0.05, 0
    X, y = X.tocsr(), np.arange(300) % 2
    model = GPUSVC(kernel=kernel, gamma=0.1, device="cpu").fit(X, y)
    expected = model.decision_function(X)
    actual = model.set_params(device=gpu).decision_function(X)
    assert_allclose(actual, expected, atol=1e-4)
    assert_array_equal(model.decision_function(X[4:7]), actual[4:7])
    assert_allclose(model.fit(X, y).decision_function(X), expected, atol=3e-3)


def test_many_classes_need_no_more_launches_than_few(emulator):
    def count_launches(class_count):
        X, y = make_clusters(12 * class_count, class_count)
        model = GPUSVC(device="cuda")
        return count_traffic(lambda: model.fit(X, y).predict(X)).launches

    assert count_launches(30) <= count_launches(5) + 5


def test_many_classes_tied_votes_match_cpu(gpu):
    X, y = make_noise(240, 4)[0], np.arange(240) % 24
    model = GPUSVC(device="cpu").fit(X, y)
    expected = model.predict(X)
    assert_array_equal(model.set_params(device=gpu).predict(X), expected)


@pytest.fixture
def cupy_matrices(emulator, monkeypatch):
    """Force low-rank solves onto CuPy, and list the CuPy matrices that reach the solver."""
    matrices, solve_qp = [], _crossover.solve_qp

    def record(program):
        matrices.extend([program.matrix] * isinstance(program.matrix, fake_cupy.Array))
        return solve_qp(program)

    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(COSTS, "gpu_start_seconds", -np.inf)
    monkeypatch.setattr(_crossover, "solve_qp", record)
    return matrices


def make_unscaled_data():
    X, y = make_classification(600, 8, n_informative=5, random_state=0)
    return (X + 3) * np.logspace(-1, 3, 8), y


@pytest.mark.filterwarnings("error")
def test_interior_point_runs_with_cupy_on_fit_device(cupy_matrices):
    X, y = make_unscaled_data()
    GPUSVC(kernel="linear", device="cpu").fit(X, y)
    assert not cupy_matrices
    model = GPUSVC(kernel="linear", device="cuda:1").fit(X, y)
    assert {matrix.device.id for matrix in cupy_matrices} == {1}
    primal, dual = compute_objectives(model.set_params(device="cpu"), X, y)[0]
    assert primal - dual < 1e-6 * primal


def test_interior_point_broken_cupy_warns_and_uses_host(cupy_matrices, monkeypatch):
    def fail(*_):
        raise ImportError("libcublas.so is missing")

    monkeypatch.setattr(fake_cupy, "vdot", fail, raising=False)
    X, y = make_unscaled_data()
    with pytest.warns(RuntimeWarning, match="libcublas.so is missing"):
        model = GPUSVC(kernel="linear", device="cuda").fit(X, y)
    primal, dual = compute_objectives(model.set_params(device="cpu"), X, y)[0]
    assert primal - dual < 1e-6 * primal
