"""Times one library on one workload."""

import gc
import importlib.util
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cusvm_plates
import numpy as np
import sklearn.svm
from sklearn.base import BaseEstimator, clone

from benchmarks.workloads import Split, Workload

BASELINES = ["LIBSVM"] + ["intelex"] * bool(importlib.util.find_spec("sklearnex"))
GPU_BASELINES = {"cuML": "cuml", "ThunderSVM": "thundersvm"}  # name: package
# The fastest run is reported. No further run starts after MAX_REPEAT_SECONDS in total.
MAX_RUN_COUNT = 5
MAX_REPEAT_SECONDS = 3.0


@dataclass
class Result:
    fit_seconds: float
    predict_seconds: float  # of the first prediction after the fit
    peak_mb: float
    model: BaseEstimator
    predicted: np.ndarray

    @property
    def times(self) -> np.ndarray:
        return np.array([self.fit_seconds, self.predict_seconds])


def make_estimators(library: str, workload: Workload) -> list[BaseEstimator]:
    """Return the configurations to time, with each cache size that can be a baseline's fastest."""
    svm_type, parameters = workload.svm_type, workload.parameters
    if library == "LIBSVM":
        return [getattr(sklearn.svm, svm_type)(cache_size=4000, **parameters)]
    if library == "intelex":
        estimator_class = getattr(importlib.import_module("sklearnex.svm"), svm_type, None)
        return [
            estimator_class(cache_size=size, **parameters)
            for size in (200, 8000)
            if estimator_class
        ]
    if library in GPU_BASELINES:
        module = importlib.import_module("cuml.svm" if library == "cuML" else "thundersvm")
        estimator_class = getattr(module, svm_type, None)
        return [estimator_class(**parameters)] if estimator_class else []
    return [getattr(cusvm_plates, f"GPU{svm_type}")(device=library, **parameters)]


def time_call[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure_best_time[T](call: Callable[[], T]) -> tuple[float, T]:
    """Return the minimum time of call() in seconds over several runs, and its last result."""
    times: list[float] = []
    while len(times) < MAX_RUN_COUNT and sum(times) < MAX_REPEAT_SECONDS:
        elapsed, result = time_call(call)
        times.append(elapsed)
    return min(times), result


def get_executable_path(program: str) -> Path:
    return Path(sys.executable).with_name(program)


def time_command(*command: str | Path, cwd: Path | None = None) -> float:
    """Return the minimum wall time of `command` in seconds, from process start to exit."""
    return measure_best_time(
        lambda: subprocess.run(command, cwd=cwd, capture_output=True, check=True)
    )[0]


def _read_memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def fit_and_predict(estimator: BaseEstimator, data: Split) -> Result:
    """Time a new model's fit and first prediction, so that deferred work is included."""
    fit_times, predict_times = [], []

    def run_once() -> tuple[BaseEstimator, np.ndarray]:
        model = clone(estimator)
        fit_times.append(time_call(lambda: model.fit(data.X_train, data.y_train))[0])
        elapsed, predicted = time_call(lambda: model.predict(data.X_test))
        predict_times.append(elapsed)
        return model, predicted

    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS
    initial_mb = _read_memory_mb("VmRSS")
    _, (model, predicted) = measure_best_time(run_once)
    return Result(
        min(fit_times), min(predict_times), _read_memory_mb("VmHWM") - initial_mb, model, predicted
    )


def measure_library(library: str, workload: Workload, data: Split) -> Result | None:
    """Return the library's best times, or None if it does not support the workload's SVM type."""
    results = [fit_and_predict(model, data) for model in make_estimators(library, workload)]
    if not results:
        return None
    best = min(results, key=lambda result: result.fit_seconds)
    best.predict_seconds = min(result.predict_seconds for result in results)
    return best


def compute_agreement(workload: Workload, actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the fraction of equal predictions; for regression, equal within 0.01 std."""
    return float(
        np.mean(abs(actual - expected) < 0.01 if workload.is_regression else actual == expected)
    )


def compute_score(workload: Workload, y_pred: np.ndarray, y_true: np.ndarray) -> float:
    """Return accuracy, R² for regression, or the fraction of inliers for novelty detection."""
    if workload.is_regression:
        return float(1 - np.mean((y_pred - y_true) ** 2) / y_true.var())
    return float(np.mean(y_pred == (1 if workload.svm_type == "OneClassSVM" else y_true)))
