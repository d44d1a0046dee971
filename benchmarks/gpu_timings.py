"""The timings of `make gpu-check`. Usage: gpu_timings DEVICE OUTPUT_PATH SECONDS

Each library runs in a process of its own, which is replaced after a timeout or a crash. This
process never starts CUDA, so it can fork them.
"""

import importlib.util
import json
import multiprocessing
import os
import pickle
import platform
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from cusvm_plates.hardware import get_core_count
from sklearn.base import clone

from benchmarks import gpu_constants, gpu_profile, gpu_workloads, measure, workloads

WORKLOADS = {
    workload.name: workload
    for workload in workloads.filter_available([*gpu_workloads.WORKLOADS, *workloads.REAL.values()])
}
BASELINES = [
    name for name, module in measure.GPU_BASELINES.items() if importlib.util.find_spec(module)
]
JOB_TIMEOUT_SECONDS = 25
MAX_RUN_COUNT = 3
MAX_REPEAT_SECONDS = 1.0  # no further run starts after this
MIN_AGREEMENT = 0.998
FORK = multiprocessing.get_context("fork")


def save_data(name, data_directory):
    with (data_directory / name).open("wb") as file:
        pickle.dump(WORKLOADS[name].load(), file)


def load_data(name, data_directory):
    with (data_directory / name).open("rb") as file:
        return pickle.load(file)


def warm_up(library):
    """Returns the time of a process's first, tiny fit."""
    estimator = measure.make_estimators(library, workloads.Workload("", ""))[0]
    X = np.random.default_rng(0).normal(size=(300, 100)).astype(np.float32)
    return measure.time_call(lambda: estimator.fit(X, np.arange(len(X)) % 2))[0]


def time_library(library, name, data_directory):
    """Time the best fit and first prediction. Return None if the library lacks the SVM type."""
    if not (estimators := measure.make_estimators(library, WORKLOADS[name])):
        return None
    data, fit_times, predict_times = load_data(name, data_directory), [], []
    # A first fit on a GPU loads kernels and fills the memory pool, so it does not count as warm.
    min_run_count = 1 if library == "cpu" else 2
    while len(fit_times) < min_run_count or (
        len(fit_times) < MAX_RUN_COUNT and sum(fit_times) < MAX_REPEAT_SECONDS
    ):
        model = clone(estimators[0])
        fit_times.append(measure.time_call(partial(model.fit, data.X_train, data.y_train))[0])
        seconds, predicted = measure.time_call(partial(model.predict, data.X_test))
        predict_times.append(seconds)
    return {
        "first_fit": fit_times[0],
        "fit": min(fit_times),
        "predict": min(predict_times),
        "device": getattr(model, "device_", None),
        "shape": data.X_train.shape,
        "predicted": np.asarray(predicted),
    }


def profile_workload(name, data_directory):
    estimator = measure.make_estimators("cuda", WORKLOADS[name])[0]
    return gpu_profile.profile_fit_and_predict(estimator, load_data(name, data_directory))


class Worker:
    """One child process, started on demand."""

    def __init__(self, deadline):
        self.deadline, self.executor, self.pid = deadline, None, None

    def call(self, function, *arguments):
        """Returns function(*arguments), or {"error": ...}."""
        timeout = min(JOB_TIMEOUT_SECONDS, self.deadline - time.monotonic())
        if timeout <= 0:
            return {"error": "no time left"}
        if self.executor is None:
            self.executor = ProcessPoolExecutor(1, FORK)
            self.pid = self.executor.submit(os.getpid).result()
        try:
            return self.executor.submit(function, *arguments).result(timeout)
        except Exception as error:
            self.stop()
            is_timeout = isinstance(error, TimeoutError)
            return {"error": f"over {timeout:.0f} s" if is_timeout else repr(error)}

    def stop(self):
        if self.executor is not None:
            if self.pid in [child.pid for child in multiprocessing.active_children()]:
                os.kill(self.pid, signal.SIGKILL)
            self.executor.shutdown()
        self.executor = None


def measure_all(device, names, data_directory, deadline):
    """Yield the report after each new result. The most important measurements run first."""
    results = {name: {} for name in names}
    host = {"cores": get_core_count(), "python": platform.python_version()}
    report = {"date": date.today().isoformat(), "machine": host, "workloads": results}
    worker, device_predictions = Worker(deadline), {}

    def time_workloads(library, ordered_names):
        for name in ordered_names:
            result = results[name][library] = worker.call(
                time_library, library, name, data_directory
            )
            if result and "predicted" in result:
                predicted = result.pop("predicted")
                expected = device_predictions.setdefault(name, predicted)
                result["agreement"] = measure.compute_agreement(
                    WORKLOADS[name], predicted, expected
                )
            yield report
        worker.stop()

    if device != "cpu":
        report["start_seconds"] = worker.call(warm_up, device)
    report["constants"] = worker.call(gpu_constants.measure_constants, device)
    yield from time_workloads(device, names)
    yield from time_workloads("auto", names)
    if device == "cpu":
        return
    if importlib.util.find_spec("torch"):
        for name in [name for name in gpu_profile.PROFILED_WORKLOADS if name in names]:
            results[name]["profile"] = worker.call(profile_workload, name, data_directory)
            yield report
        worker.stop()
    shortest_first = sorted(names, key=lambda name: results[name][device].get("fit", np.inf))
    for library in [*BASELINES, "cpu"]:
        worker.call(warm_up, library)
        yield from time_workloads(library, shortest_first)


def main(device, output_path, seconds):
    deadline = time.monotonic() + float(seconds)
    # A dry run on the CPU omits the workloads that need a GPU.
    names = [name for name in WORKLOADS if device != "cpu" or name in workloads.REAL]
    with tempfile.TemporaryDirectory() as directory_name:
        data_directory = Path(directory_name)
        with FORK.Pool(get_core_count()) as pool:
            pool.starmap(save_data, [(name, data_directory) for name in names], 1)
        for report in measure_all(device, names, data_directory, deadline):
            Path(output_path).write_text(json.dumps(report))
    failures = [
        f"{name} on {library}: {result}"
        for name, results in report["workloads"].items()
        for library, result in results.items()
        if (library == device and "error" in result)
        or (library in ("auto", "cpu") and result.get("agreement", 1) < MIN_AGREEMENT)
    ]
    return "\n".join(failures) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
