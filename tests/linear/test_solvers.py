"""The linear solvers reach LIBLINEAR's optimum, on any scale, layout and thread count."""

import _thread
import sys
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates.engine import CPU
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

from benchmarks.linear_objective import compute_linear_objective
from tests.cuda import fake_cupy
from tests.linear.cases import SETTINGS, make_data, make_model, make_reference, parametrize_settings

pytestmark = pytest.mark.filterwarnings("error:The solver did not", "ignore:Liblinear failed")
SHAPES = {
    "narrow": {},
    "binary": {"class_count": 2},
    "square": {"row_count": 150, "column_count": 130},
    "wide": {"row_count": 40, "column_count": 2600},
    "sparse": {"row_count": 200, "column_count": 900, "density": 0.02},
    "one_hot": {"row_count": 500, "column_count": 40, "density": 0.1},
}


def assert_same_objective(model, reference, X, y, weights=None, rtol=1e-4):
    actual, expected = (compute_linear_objective(m, X, y, weights) for m in (model, reference))
    assert actual == pytest.approx(expected, rel=rtol)


@parametrize_settings
@pytest.mark.parametrize("shape", SHAPES)
def test_objective_matches_liblinear(setting, shape):
    X, y = make_data(setting, **SHAPES[shape])
    reference = make_reference(setting, tol=1e-7, max_iter=10**6).fit(X, y)
    assert_same_objective(make_model(setting).fit(X, y), reference, X, y, rtol=3e-4)
    assert_same_objective(make_model(setting, tol=1e-8).fit(X, y), reference, X, y, rtol=1e-6)


@parametrize_settings
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("intercept", [{"fit_intercept": False}, {"intercept_scaling": 3.3}])
def test_weights_and_intercept_match_liblinear(setting, class_count, intercept):
    X, y = make_data(setting, class_count=class_count)
    weights, options = np.arange(len(y)) % 4 / 2, {"C": 0.7, "tol": 1e-8, **intercept}
    if "tube" not in setting:
        options["class_weight"] = {0: 3} if "fit_intercept" in intercept else "balanced"
    model = make_model(setting, **options).fit(X, y, weights)
    reference = make_reference(setting, max_iter=10**6, **options).fit(X, y, weights)
    assert_allclose(model.coef_, reference.coef_, atol=1e-4, strict=True)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-4, strict=True)
    if setting == "l1":
        assert_array_equal(model.coef_ == 0, reference.coef_ == 0)


@parametrize_settings
@pytest.mark.parametrize("scale", [1, 1000])
def test_raw_columns_converge(setting, scale):
    X, y = load_wine(return_X_y=True)
    X[:, -1] *= scale
    model = make_model(setting).fit(X, y)
    assert_same_objective(model, make_model(setting, tol=1e-10).fit(X, y), X, y, rtol=2e-3)
    reference = make_reference(setting).fit(X, y)
    assert (
        compute_linear_objective(model, X, y) <= compute_linear_objective(reference, X, y) * 1.0001
    )


@parametrize_settings
@pytest.mark.parametrize("density", [0.05, 1])
def test_result_does_not_depend_on_threads_or_container(setting, density):
    X, y = make_data(setting, 3000, 100, 2, density)
    X, options = X.astype(np.float32), {"C": 0.1, "tol": 1e-2}
    expected = make_model(setting, n_jobs=1, **options).fit(X, y).coef_
    for rows in (sp.csr_array(X), np.asfortranarray(X, float)):
        assert_array_equal(make_model(setting, n_jobs=2, **options).fit(rows, y).coef_, expected)


@parametrize_settings
@pytest.mark.parametrize("isa", CPU.get_instruction_sets())
def test_instruction_sets_agree(setting, isa, monkeypatch):
    X, y = make_data(setting, column_count=61)
    expected = make_model(setting, tol=1e-8).fit(X, y).coef_
    monkeypatch.setenv("CUSVM_ISA", isa)
    assert_allclose(make_model(setting, tol=1e-8).fit(X, y).coef_, expected, atol=1e-5)


@parametrize_settings
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_rows_of_zeros_give_zero_weights(setting, container):
    model = make_model(setting, fit_intercept=False).fit(container(np.zeros((6, 9))), [0, 1] * 3)
    assert not model.coef_.any()


@pytest.mark.parametrize("setting", ["squared_hinge", "hinge", "l1"])
def test_class_without_weight_is_never_predicted(setting):
    X, y = make_data(setting, class_count=4)
    assert 2 not in make_model(setting).fit(X, y, y != 2).predict(X[y != 2])
    X, y = make_data(setting, class_count=2)
    assert not make_model(setting, class_weight={1: 0}).fit(X, y).predict(X).any()


@parametrize_settings
def test_max_iter_stops_with_warning(setting):
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert make_model(setting, max_iter=1).fit(*make_data(setting)).n_iter_ == 1


@parametrize_settings
def test_overflow_raises_value_error(setting):
    X, y = make_data(setting)
    with pytest.raises(ValueError, match="overflow"):
        make_model(setting).fit(X * 1e200, y)


@pytest.mark.parametrize("setting", ["squared_hinge", "hinge", "l1"])
def test_interrupt_stops_fit_and_keeps_previous_model(setting):
    X, y = make_data(setting, 3000, 300, 300)
    model = make_model(setting, C=1e4, tol=1e-12).fit(np.eye(2), [0, 1])
    threading.Timer(0.1, _thread.interrupt_main).start()
    start_time = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X + 1, y)
    assert time.process_time() - start_time < 1
    assert model.coef_.shape == (1, 2)


@pytest.mark.parametrize("setting", [name for name in SETTINGS if name != "l1"])
@pytest.mark.parametrize("shape", ["narrow", "binary", "wide", "raw"])
def test_cupy_input_stays_on_gpu(setting, shape, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(fake_cupy, "calls", [])
    X, y = load_wine(return_X_y=True) if shape == "raw" else make_data(setting, **SHAPES[shape])
    weights = np.arange(len(y)) % 5
    with fake_cupy.Device(1):
        rows = fake_cupy.asarray(X)
    model = make_model(setting, tol=1e-6).fit(rows, y, weights)
    assert model.device_ == "cuda:1"
    assert_same_objective(model, make_model(setting, tol=1e-6).fit(X, y, weights), X, y, weights)
    assert all(np.prod(copied_shape) < X.size / 2 for copied_shape in fake_cupy.calls)
    assert_allclose(model.predict(rows).get(), model.predict(X))
    assert model.score(rows, y) == pytest.approx(model.score(X, y))


def test_device_parameter_moves_rows(emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    X, y = make_data("l1")
    assert make_model("hinge", device="cuda").fit(X, y).device_ == "cuda:0"
    assert make_model("hinge", device="cpu").fit(fake_cupy.asarray(X), y).device_ == "cpu"
    assert make_model("l1").fit(fake_cupy.asarray(X), y).device_ == "cpu"
