"""The device that "auto" selects for a fit. The GPU does no work in these tests."""

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, GPUSVR, GPUNuSVC, GPUNuSVR, GPUOneClassSVM
from cusvm_plates.engine import _solver
from cusvm_plates.engine.devices import _cost_model, _fit_estimate, _selection
from cusvm_plates.engine.devices._cost_model import COSTS
from cusvm_plates.engine.fallback import _policy
from numpy.testing import assert_array_equal

from tests.reference import make_clusters, make_noise


class GpuSelectedError(BaseException):
    """Derives from BaseException, because a search records an Exception as a failed candidate."""


@pytest.fixture
def select_device(emulator, monkeypatch):
    """A function that fits and returns "cpu", "cuda", or "restart" for a switch to the GPU."""
    cpu_runs, solve_on_device = [], _solver.Solver._solve_on_device

    def raise_selected(_):
        raise GpuSelectedError

    def select(X, y, core_count=16, estimator_class=GPUSVC, **parameters):
        monkeypatch.setattr(_cost_model, "get_core_count", lambda: core_count)
        cpu_runs.clear()
        try:
            return estimator_class(**parameters).fit(X, y).device_
        except GpuSelectedError:
            return "restart" if cpu_runs else "cuda"

    monkeypatch.setattr(_selection, "open_gpu_device", raise_selected)
    monkeypatch.setattr(
        _solver.Solver,
        "_solve_on_device",
        lambda *a, **k: cpu_runs.append(1) or solve_on_device(*a, **k),
    )
    return select


@pytest.fixture
def underestimated_fit(monkeypatch):
    monkeypatch.setattr(_solver, "should_start_on_gpu", lambda *_: False)


def test_auto_small_fit_does_not_query_driver(select_device, monkeypatch):
    monkeypatch.setattr(_selection, "has_gpu", lambda: pytest.fail("the driver was queried"))
    assert select_device(*make_clusters(1000, 3, column_count=50)) == "cpu"


def test_auto_without_gpu_fits_no_sample(monkeypatch):
    monkeypatch.setattr(_selection, "load_cuda_module", lambda: None)
    monkeypatch.setattr(_fit_estimate, "estimate_fit_work", lambda *_: pytest.fail("sampled"))
    assert GPUSVC().fit(*make_clusters(4000, 2, column_count=100)).device_ == "cpu"


@pytest.mark.parametrize(
    "estimator_class", [GPUSVC, GPUSVR, GPUNuSVC, GPUNuSVR, GPUOneClassSVM, GPUSVDD, GPUSVCCV]
)
def test_auto_long_fit_starts_on_gpu(estimator_class, select_device):
    assert (
        select_device(*make_noise(20_000, 100), core_count=4, estimator_class=estimator_class)
        == "cuda"
    )


@pytest.mark.parametrize("multiclass", ["ovo", "ovr", "tree"])
def test_auto_many_sparse_classes_start_on_gpu(multiclass, select_device):
    X = sp.random_array((30_000, 5000), density=0.01, format="csr", rng=0)
    assert select_device(X, np.arange(30_000) % 60, multiclass=multiclass) == "cuda"


def test_auto_equal_sizes_differ_by_sample(select_device):
    X, y = make_noise(30_000, 10)
    assert select_device(X, y) == "cuda"
    assert select_device(X + 20 * y[:, None], y) == "cpu"


def test_auto_ignores_whether_cuda_has_started(select_device):
    X, y = make_noise(1500, 100)
    assert select_device(X, y, core_count=1) == "cpu"
    _selection._opened_gpu_ids.add(0)
    assert select_device(X, y, core_count=1) == "cpu"


@pytest.mark.parametrize(("has_cupy", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_narrow_linear_fit_needs_cupy(has_cupy, expected, select_device, monkeypatch):
    monkeypatch.setattr(_policy, "has_cupy", lambda: has_cupy)
    X, y = make_noise(200_000, 50)
    assert select_device(X, y, kernel="linear", max_iter=1) == expected


@pytest.mark.usefixtures("underestimated_fit")
def test_gpu_switch_weighs_cores_and_serial_steps(select_device):
    X, y = make_noise(3000, 300)
    assert select_device(X, y, core_count=1) == "restart"
    assert select_device(X, y, core_count=64) == "cpu"
    X = make_noise(1200, 4)[0]
    assert select_device(X[:120], np.arange(120) % 2, core_count=2, C=1e4) == "cpu"
    assert select_device(X, np.arange(1200) % 20, core_count=2, C=1e4) == "restart"


@pytest.mark.usefixtures("underestimated_fit")
def test_gpu_switch_depends_on_neither_threads_nor_cache(select_device, monkeypatch):
    X, y = make_clusters(1500, 4, column_count=300)
    monkeypatch.setattr(COSTS, "gpu_call_seconds", 0)

    def select_at(nanoseconds, **settings):
        monkeypatch.setattr(COSTS, "gpu_start_seconds", nanoseconds / 1e9)
        return select_device(X, y, core_count=2, **settings)

    low, high = 0, 10**10
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if select_at(middle) == "restart" else (low, middle)
    for n_jobs, cache_size in ((1, 100), (2, 1), (2, 0.001)):
        settings = {"n_jobs": n_jobs, "cache_size": cache_size}
        assert [select_at(limit, **settings) for limit in (low, high)] == ["restart", "cpu"]


@pytest.mark.usefixtures("underestimated_fit", "force_gpu")
def test_gpu_switch_result_equals_gpu_fit():
    X, y = make_clusters(600, 2, column_count=64)
    model = GPUSVC().fit(X, y)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.dual_coef_, GPUSVC(device="cuda").fit(X, y).dual_coef_)
