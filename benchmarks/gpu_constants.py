"""Measures the constants of csrc/core/cost_model.hpp, each by a job in which it dominates."""

import copy
import warnings
from functools import partial

import numpy as np
from cusvm_plates import GPUSVC
from cusvm_plates.engine.devices._cost_model import COSTS
from sklearn.exceptions import ConvergenceWarning

from benchmarks import measure


def make_noise(row_count, column_count):
    """With random labels, nearly every row becomes a support vector."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, column_count), np.float32)
    return X, rng.integers(2, size=row_count)


def time_prediction(model, X):
    return measure.measure_best_time(lambda: model.predict(X))[0]


def measure_first_call_seconds(model, X):
    """Each copy of the model uploads its support vectors, and is verified."""
    return min(measure.time_call(partial(copy.deepcopy(model).predict, X))[0] for _ in range(5))


def measure_step_seconds(device):
    """The problem fits one working set, so the steps are serial and need no new kernel values."""
    X, y = make_noise(500, 3)
    model = GPUSVC(C=1000, max_iter=20_000, device=device, n_jobs=1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return measure.measure_best_time(lambda: model.fit(X, y))[0] / model.n_iter_[0]


def measure_multiply_add_rate(device, support_count, row_count, n_jobs=None):
    column_count = 64
    model = GPUSVC(device=device, n_jobs=n_jobs).fit(*make_noise(support_count, column_count))
    X, _ = make_noise(row_count, column_count)
    seconds = measure.measure_best_time(lambda: model.decision_function(X))[0]
    value_count = len(model.support_) * row_count
    return value_count * (column_count + COSTS.kernel_function_multiply_adds) / seconds


def measure_constants(device):
    """Maps each constant's name to its assumed and its measured value."""
    measured = {
        "cpu_step_seconds": measure_step_seconds("cpu"),
        "cpu_multiply_adds_per_second": measure_multiply_add_rate("cpu", 2000, 5000, n_jobs=1),
    }
    if device != "cpu":
        X, y = make_noise(40_000, 512)
        model = GPUSVC(device=device).fit(X[:300], y[:300])
        measured |= {
            "gpu_step_seconds": measure_step_seconds(device),
            "gpu_multiply_adds_per_second": measure_multiply_add_rate(device, 30_000, 100_000),
            "gpu_call_seconds": measure_first_call_seconds(model, X[:100]),
            "transfer_bytes_per_second": X.nbytes / time_prediction(model, X),
        }
    return {
        name: {"assumed": getattr(COSTS, name), "measured": value}
        for name, value in measured.items()
    }
