"""Out-of-core fits and callable kernels. Each fit runs in a subprocess, to measure its memory."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest
from cusvm_plates import GPUSVC, GPUSVR
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.measure import time_call
from benchmarks.report import format_seconds
from tests.reference import kernel_matvec

CHUNK_ROW_COUNT = 50_000
COLUMN_COUNT = 50
CACHE_MB = 200
CLIENT_CACHE_MB = 20  # small enough that a copy of the data would show in the memory use
TEST_CHUNK_INDEX = 10**6  # a chunk that no fit uses


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_time_and_memory(call):
    """Return the wall time of call(), its peak added MB without mapped files, and its result."""

    def get_private_mb():
        memory = psutil.Process().memory_info()
        return (memory.rss - memory.shared) / 2**20

    def sample_memory():
        while not done.wait(0.005):
            samples_mb.append(get_private_mb())

    done, samples_mb = threading.Event(), [get_private_mb()]
    threading.Thread(target=sample_memory, daemon=True).start()
    elapsed, result = time_call(call)
    done.set()
    return elapsed, max(samples_mb) - samples_mb[0], result


def measure_single_threaded(call):
    """Like measure_time_and_memory, with one BLAS thread, and this thread's CPU time."""
    with threadpool_limits(1):
        start = time.thread_time()
        _, added_mb, result = measure_time_and_memory(call)
        return time.thread_time() - start, added_mb, result


def make_chunk(chunk_index, class_count):
    """Return uint8 rows with two clusters for each class.

    If class_count is 0, the rows are float32 and y is a noisy function of three columns.
    """
    rng = np.random.default_rng(chunk_index)
    if class_count == 0:
        X = rng.uniform(-2, 2, (CHUNK_ROW_COUNT, 6)).astype(np.float32)
        return X, np.sin(X[:, 0]) + 0.3 * X[:, 1] * X[:, 2] + rng.normal(0, 0.04, CHUNK_ROW_COUNT)
    centres = np.random.default_rng(99).normal(128, 11, (class_count, 2, COLUMN_COUNT))
    y, cluster = rng.integers([class_count, 2], size=(CHUNK_ROW_COUNT, 2)).T
    noise = rng.normal(0, 19 if class_count == 2 else 16, (CHUNK_ROW_COUNT, COLUMN_COUNT))
    return (centres[y, cluster] + noise).clip(0, 255).astype(np.uint8), y


def save_data(directory, chunk_count, class_count):
    X, y = zip(
        *(make_chunk(chunk_index, class_count) for chunk_index in range(chunk_count)), strict=True
    )
    np.save(directory / "X.npy", np.concatenate(X))
    np.save(directory / "y.npy", np.concatenate(y))


def fit_memmap(directory):
    X, y = (np.load(directory / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    model = GPUSVC(device="cpu", n_jobs=1, cache_size=CACHE_MB, verbose=True)
    fit_seconds, fit_mb, _ = measure_single_threaded(lambda: model.fit(X, y))
    row = {
        "rows": len(y),
        "support vectors": len(model.support_),
        "fit, one thread": format_seconds(fit_seconds),
    }
    _, predict_mb, _ = measure_time_and_memory(lambda: model.predict(X[:300_000]))
    row |= {"MB added, with the cache": f"{fit_mb:.0f}", "MB to predict": f"{predict_mb:.0f}"}
    return model, row


def compute_float64_gap(model, X, y):
    """Return the optimality gap over all rows.

    Only rows near the margin can determine the gap. They are found in float32, and recomputed in
    float64 with scikit-learn's kernel.
    """
    sign, alpha = 2.0 * y - 1, np.zeros(len(y))
    alpha[model.support_] = abs(model.dual_coef_[0])
    assert alpha.max() <= model.C
    assert abs(alpha @ sign) < 1e-9 * alpha.sum()
    errors = model.decision_function(X) - sign
    near_indices = np.flatnonzero(abs(errors) < 0.05)
    products = kernel_matvec(model, X[near_indices], model.support_vectors_, model.dual_coef_[0])
    exact = products + model.intercept_ - sign[near_indices]
    assert abs(exact - errors[near_indices]).max() < model.tol
    errors[near_indices] = exact
    in_up_set = np.where(sign > 0, alpha < model.C, alpha > 0)
    in_low_set = np.where(sign > 0, alpha > 0, alpha < model.C)
    return errors[in_low_set].max() - errors[in_up_set].min()


def test_memmap_fit(quick, report, tmp_path):
    def measure_rows():
        save_data(tmp_path, 4 if quick else 100, 2)
        model, row = run_in_subprocess(fit_memmap, tmp_path)
        gap = compute_float64_gap(model, np.load(tmp_path / "X.npy"), np.load(tmp_path / "y.npy"))
        assert gap < model.tol
        return [row | {"optimality_gap_": f"{model.optimality_gap_:.2g}", "float64": f"{gap:.2g}"}]

    report("A mapped file", measure_rows)


def test_small_memmap_fit(quick, report, tmp_path):
    """A file that fits easily in memory must be about as fast as the same array in memory."""

    def measure_rows():
        save_data(tmp_path, 2 if quick else 7, 2)
        X, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
        in_memory_seconds, memmap_seconds = (
            time_call(lambda rows=rows: GPUSVC(device="cpu").fit(rows, y))[0]
            for rows in (np.array(X), X)
        )
        row = {"MB": f"{X.nbytes / 1e6:.0f}", "in memory": format_seconds(in_memory_seconds)}
        speed = f"{in_memory_seconds / memmap_seconds:.2f}x"
        return [row | {"mapped": format_seconds(memmap_seconds), "speed": speed}]

    report("A small mapped file", measure_rows)


def make_estimator(class_count, **options):
    return (GPUSVC if class_count else GPUSVR)(device="cpu", **options)


def fit_in_memory(directory, class_count):
    X, y = np.load(directory / "X.npy"), np.load(directory / "y.npy")
    return measure_time_and_memory(lambda: make_estimator(class_count).fit(X, y))


def fit_on_cluster(directory, class_count, kill_after_seconds):
    """Only the workers read the files. This process holds only the rows that they send it."""
    import dask.array as da
    from distributed import Client, LocalCluster

    def read_lazily(name):
        memmap = np.load(directory / name, mmap_mode="r")

        def read_chunk(block_id):
            start = block_id[0] * CHUNK_ROW_COUNT
            return np.array(
                np.load(directory / name, mmap_mode="r")[start : start + CHUNK_ROW_COUNT]
            )

        chunks = (
            (CHUNK_ROW_COUNT,) * (len(memmap) // CHUNK_ROW_COUNT),
            *[(n,) for n in memmap.shape[1:]],
        )
        return da.map_blocks(read_chunk, chunks=chunks, meta=np.array(memmap[:0]))

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        X, y = read_lazily("X.npy"), read_lazily("y.npy")
        if kill_after_seconds:
            worker_pid = min(client.run(os.getpid).values())
            threading.Timer(kill_after_seconds, os.kill, (worker_pid, signal.SIGKILL)).start()
        measurement = measure_time_and_memory(
            lambda: make_estimator(class_count, cache_size=CLIENT_CACHE_MB).fit(X, y)
        )
        assert not (kill_after_seconds and psutil.pid_exists(worker_pid))
        return measurement


@pytest.mark.parametrize("class_count", [2, 5, 0])
def test_cluster_fit(class_count, quick, report, tmp_path):
    """Compare two single-threaded workers with an in-memory fit, including their import time."""

    def measure_rows():
        save_data(tmp_path, 4 if quick else 20, class_count)
        in_memory_seconds, in_memory_mb, in_memory_model = run_in_subprocess(
            fit_in_memory, tmp_path, class_count
        )
        X, y = make_chunk(TEST_CHUNK_INDEX, class_count)
        expected = in_memory_model.predict(X)
        for should_kill_worker in (False, True)[: 1 if class_count else 2]:
            elapsed, added_mb, model = run_in_subprocess(
                fit_on_cluster, tmp_path, class_count, should_kill_worker * in_memory_seconds / 2
            )
            task = f"{class_count} classes" if class_count else "regression"
            yield {
                "task": task + ", a worker killed" * should_kill_worker,
                "support vectors": len(model.support_),
                "plain": format_seconds(in_memory_seconds),
                "cluster": format_seconds(elapsed),
                "ratio": f"{elapsed / in_memory_seconds:.2f}",
                "agreement": f"{np.mean(abs(model.predict(X) - expected) < 0.01 * y.std()):.3%}",
                "MB added, plain": f"{in_memory_mb:.0f}",
                "by the client": f"{added_mb:.0f}",
            }

    report("A local Dask cluster", lambda: list(measure_rows()))


def fit_callable_kernel(estimator_class, row_count, C):
    X, y = make_classification(row_count + 5000, n_informative=10, flip_y=0.05, random_state=0)
    X /= X.std()
    model = estimator_class(kernel=rbf_kernel, C=C, cache_size=CACHE_MB)
    fit_seconds, fit_mb, _ = measure_single_threaded(
        lambda: model.fit(X[:row_count], y[:row_count])
    )
    predict_seconds, _, labels = measure_single_threaded(lambda: model.predict(X[row_count:]))
    return fit_seconds, fit_mb, predict_seconds, labels, len(model.support_)


@pytest.mark.parametrize("C", [1, 100])
def test_callable_kernel(C, quick, report):
    def measure_rows():
        result, baseline_result = (
            run_in_subprocess(fit_callable_kernel, estimator_class, 3000 if quick else 30_000, C)
            for estimator_class in (GPUSVC, SVC)
        )
        row = {"C": C, "support vectors": result[4]}
        for prefix, (fit_seconds, fit_mb, predict_seconds, *_) in (
            ("", result),
            ("scikit-learn's ", baseline_result),
        ):
            row |= {f"{prefix}fit": format_seconds(fit_seconds), f"{prefix}MB": f"{fit_mb:.0f}"}
            row[f"{prefix}predict"] = format_seconds(predict_seconds)
        return [row | {"agreement": f"{np.mean(result[3] == baseline_result[3]):.2%}"}]

    report("A callable kernel", measure_rows)
