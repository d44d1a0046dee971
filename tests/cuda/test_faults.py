"""Error handling for a faulty, full, busy or missing GPU, by fault injection in the emulator."""

import ctypes
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cusvm_plates import GPUSVC, HOG
from cusvm_plates.engine import _predictor
from cusvm_plates.engine.devices import _selection
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

from tests.conftest import load_emulator_library
from tests.cuda import fake_cupy
from tests.reference import compute_raw_outputs, make_clusters

X, y = make_clusters(600, 2)
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("force_gpu")]


@pytest.fixture
def faults():
    """The fields of the emulator's `Faults` struct, in tests/native/emulator/state.hpp."""
    fields = (ctypes.c_long * 3).in_dll(load_emulator_library(), "emulator_fault_injection")
    yield fields
    fields[:] = [0] * 3


def make_wide_rows():
    """Return rows so wide that kernel evaluation costs more than the SMO steps."""
    return np.tile(X, 8)


def assert_fit_warns_once_and_uses_cpu(message, **parameters):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        model = GPUSVC(**parameters).fit(make_wide_rows(), y)
    assert len(caught) == 1
    assert model.device_ == "cpu"
    reference = SVC(**parameters).fit(make_wide_rows(), y)
    assert_allclose(
        compute_raw_outputs(model.set_params(device="cpu"), make_wide_rows()),
        compute_raw_outputs(reference, make_wide_rows()),
        atol=3e-3,
    )


@pytest.mark.parametrize("C", [1e-5, 1, 100])
def test_fit_wrong_kernel_value_is_detected(C, monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_EXP_ERROR", "2000")
    with pytest.raises(RuntimeError, match="gradient is off"):
        GPUSVC(C=C, device="cuda").fit(X, y)
    if C < 100:
        assert_fit_warns_once_and_uses_cpu("gradient is off", C=C)
        assert GPUSVC().fit(make_wide_rows(), y).device_ == "cpu"  # the warning is not repeated


def test_fit_corrupt_dual_coef_is_detected(monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_CORRUPT_DOWNLOAD_BYTES", str(16 * len(X)))
    assert_fit_warns_once_and_uses_cpu("out of bounds|do not add up")


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_predict_wrong_kernel_value_is_detected(method, monkeypatch):
    expected = getattr(GPUSVC(gamma=3, device="cpu").fit(X, y), method)(X)
    monkeypatch.setenv("CUSVM_EMULATED_EXP_ERROR", "2000")
    evaluate = getattr(model := GPUSVC(gamma=3, device="cpu").fit(X, y), method)
    model.set_params(device="cuda")
    with pytest.raises(RuntimeError, match="prediction is wrong"):
        evaluate(X)
    model.set_params(device="auto")
    with pytest.warns(RuntimeWarning, match="prediction is wrong"):
        assert_array_equal(evaluate(X), expected)
    assert_array_equal(evaluate(X), expected)


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_large_prediction_is_verified_every_time(method, monkeypatch):
    evaluate = getattr(GPUSVC(gamma=3, device="cpu").fit(X, y).set_params(device="cuda"), method)
    evaluate(X)
    monkeypatch.setenv("CUSVM_EMULATED_EXP_ERROR", "2000")
    monkeypatch.setattr(_predictor, "MIN_VERIFIED_CORE_SECONDS", 1e-5)
    with pytest.raises(RuntimeError, match="prediction is wrong"):
        evaluate(X)


def test_first_prediction_with_outliers_passes_verification():
    rows = X[:8].astype(float)
    rows[:6, 0] = 1e30
    model = GPUSVC(gamma=3, device="cpu").fit(X, y)
    expected = model.decision_function(rows)
    actual = model.set_params(device="cuda").decision_function(rows)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_gpu_array_input_on_faulty_gpu_gives_correct_gpu_output(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setenv("CUSVM_EMULATED_EXP_ERROR", "2000")
    rows = fake_cupy.asarray(X)
    with pytest.warns(RuntimeWarning, match="gradient is off"):
        model = GPUSVC().fit(rows, y)
    assert_allclose(
        compute_raw_outputs(model, rows).get(), compute_raw_outputs(SVC().fit(X, y), X), atol=3e-3
    )


@pytest.mark.parametrize("is_persistent", [False, True])
def test_failure_of_any_cuda_call_falls_back_to_cpu(is_persistent, faults, emulator):
    rows, labels = np.tile(X[:40], 8), y[:40]
    images = rows.reshape(-1, 8, 8)
    expected = (
        compute_raw_outputs(SVC().fit(rows, labels), rows),
        HOG(device="cpu").transform(images) ** 2,
    )
    sys.modules["cupy"] = fake_cupy  # GPU input selects the GPU even for a fit this small
    try:
        for call_index in range(1, 1000):
            _selection._faulty_gpu_ids.clear()
            faults[:] = [call_index, is_persistent, False]
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                actual = compute_raw_outputs(GPUSVC().fit(fake_cupy.asarray(rows), labels), rows)
                features = HOG().transform(images)
            assert_allclose(actual, expected[0], atol=3e-3)
            assert_allclose(features**2, expected[1], atol=1e-5)
            assert all("CUDA failed" in str(warning.message) for warning in caught)
            if faults[0] > 0:
                break
    finally:
        del sys.modules["cupy"]
    assert 50 < call_index < 999


def test_invalid_input_does_not_disable_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    with pytest.raises(ValueError, match="NaN"):
        GPUSVC(gamma=1).fit(fake_cupy.asarray(np.where(X > 5, np.nan, X)), y)
    assert GPUSVC().fit(fake_cupy.asarray(X), y).device_ == "cuda:0"


def test_overreported_free_memory_shrinks_cache(emulator, monkeypatch):
    expected = GPUSVC(device="cuda").fit(make_wide_rows(), y).dual_coef_
    emulator.release_memory(0)
    monkeypatch.setenv("CUSVM_EMULATED_UNAVAILABLE_BYTES", str(2**30 - 2_900_000))
    model = GPUSVC().fit(make_wide_rows(), y)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.dual_coef_, expected)


def test_gpu_out_of_memory_is_retried_on_next_fit(monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_UNAVAILABLE_BYTES", str(2**30 - 20000))
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        GPUSVC(device="cuda").fit(X, y)
    assert_fit_warns_once_and_uses_cpu("out of memory")
    monkeypatch.delenv("CUSVM_EMULATED_UNAVAILABLE_BYTES")
    assert GPUSVC().fit(make_wide_rows(), y).device_ == "cuda:0"


@pytest.mark.parametrize(("error_code", "message"), [(2, "out of memory"), (46, "busy")])
def test_context_creation_failure_affects_only_that_device(error_code, message, monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_GPU0_ERROR", str(error_code))
    assert_fit_warns_once_and_uses_cpu(message)
    assert GPUSVC(device="cuda:1").fit(X, y).device_ == "cuda:1"


def test_old_driver_warns_once_and_missing_driver_is_silent(monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_DEVICE_COUNT_ERROR", "35")
    assert GPUSVC().fit(make_wide_rows(), y).device_ == "cpu"
    monkeypatch.setenv("CUSVM_EMULATED_DRIVER_VERSION", "12040")
    assert_fit_warns_once_and_uses_cpu("serves CUDA 12.4, and this build needs 13.0")
    assert GPUSVC().fit(make_wide_rows(), y).score(make_wide_rows(), y) > 0.8


@pytest.mark.parametrize(
    ("error_code", "device_name", "reason"),
    [
        (35, "cuda", "no NVIDIA driver"),
        (100, "cuda", "finds no device"),
        (0, "cuda:3", "no device 3"),
    ],
)
def test_missing_gpu_error_gives_reason(error_code, device_name, reason, monkeypatch):
    monkeypatch.setenv("CUSVM_EMULATED_DEVICE_COUNT_ERROR", str(error_code))
    with pytest.raises(RuntimeError, match=reason):
        GPUSVC(device=device_name).fit(np.eye(2), [0, 1])


def test_build_without_cuda_error_gives_reason(monkeypatch):
    monkeypatch.setattr(_selection, "load_cuda_module", lambda: None)
    assert GPUSVC().fit(make_wide_rows(), y).device_ == "cpu"
    with pytest.raises(RuntimeError, match="built without it"):
        GPUSVC(device="cuda").fit(np.eye(2), [0, 1])


@pytest.mark.parametrize("name", ["cuda:1", "dask worker"])
def test_second_gpu_creates_no_context_on_first(name, emulator, monkeypatch):
    if name != "cuda:1":
        worker = SimpleNamespace(get_worker=lambda: SimpleNamespace(name=3))
        monkeypatch.setitem(sys.modules, "distributed", worker)
    contexts = ctypes.c_int.in_dll(load_emulator_library(), "emulator_context_mask")
    contexts.value = 0

    def fit_and_predict():
        model = GPUSVC(device=name if name == "cuda:1" else "cuda").fit(X[:99], y[:99])
        return model.predict(X), model

    with ThreadPoolExecutor(1) as pool:
        pool.submit(fit_and_predict).result()  # the model is destroyed on another thread
    emulator.release_memory(1)
    assert contexts.value == 0b10


@pytest.mark.parametrize("current_device_id", [-1, 0, 1])
def test_fit_restores_current_device(current_device_id):
    exchange_device = load_emulator_library().emulator_set_context
    exchange_device(current_device_id)
    names = [
        GPUSVC(device=name).fit(np.eye(2), [0, 1]).device_ for name in ("cuda:0", "cuda:1", "cuda")
    ]
    assert exchange_device(-1) == current_device_id
    assert names == ["cuda:0", "cuda:1", f"cuda:{max(current_device_id, 0)}"]
