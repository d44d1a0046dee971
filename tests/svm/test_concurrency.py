"""Thread safety, forks, signals and memory use."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from cusvm_plates import GPUSVC
from cusvm_plates.hardware import _resources
from numpy.testing import assert_array_equal

from tests.reference import compute_raw_outputs, make_clusters

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np, scipy.sparse as sp
from cusvm_plates import GPUSVC
rng = np.random.default_rng(0)
X, y = rng.normal(size=(3000, 10)), rng.integers(0, 2, 3000)
def get_peak_mb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""


def run_script(script, prelude=PRELUDE):
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.mark.parametrize("column_count", [8, 200])
def test_fit_is_independent_of_n_jobs_and_cache_size(column_count, monkeypatch):
    monkeypatch.setattr(_resources, "get_core_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    X, y = make_clusters(3000, 3, column_count)
    expected, *models = (
        GPUSVC(n_jobs=n_jobs, cache_size=cache_size, device="cpu").fit(X, y)
        for n_jobs, cache_size in ((1, 200), (5, 200), (2, 2), (2, 0.001))
    )
    for actual in models:
        assert_array_equal(actual.dual_coef_, expected.dual_coef_)
        assert_array_equal(compute_raw_outputs(actual, X), compute_raw_outputs(expected, X))


def test_concurrent_fits_and_shared_model_predictions_match(device):
    X, y = make_clusters()
    shared_model = GPUSVC(device=device).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(shared_model.predict, X) for _ in range(4)]
        futures += [
            pool.submit(lambda: GPUSVC(device=device).fit(X, y).predict(X)) for _ in range(4)
        ]
    for future in futures:
        assert_array_equal(future.result(), shared_model.predict(X))


def test_thread_count_follows_n_jobs_affinity_and_environment(monkeypatch):
    monkeypatch.setattr(_resources, "get_core_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [_resources.get_thread_count(n) for n in (None, -1, -2, 3, 99, -99)] == [
        6,
        6,
        5,
        3,
        6,
        1,
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [_resources.get_thread_count(n) for n in (None, 3)] == [2, 3]


def test_fit_after_fork_succeeds():
    script = """
        expected = GPUSVC().fit(X, y).predict(X)
        if os.fork() == 0:
            os._exit(int(np.mean(GPUSVC().fit(X, y).predict(X) == expected) < 0.99))
        print(os.wait()[1])
    """
    assert run_script(script) == "0"


def test_sigint_stops_fit_and_process_remains_usable():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            GPUSVC(C=1e6).fit(rng.normal(size=(60000, 50)), rng.integers(0, 3, 60000))
        except KeyboardInterrupt:
            print(time.monotonic() - start < 1.5, len(GPUSVC().fit(X, y).predict(X)))
    """
    assert run_script(script) == "True 3000"


def test_fit_out_of_memory_raises_memory_error():
    script = """
        X_large = np.ones((100_000, 2000), np.float32)
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**28, resource.RLIM_INFINITY))
        try:
            GPUSVC(kernel="linear", device="cpu").fit(X_large, np.arange(len(X_large)) % 2)
        except MemoryError:
            print(len(GPUSVC().fit(X, y).predict(X)))
    """
    assert run_script(script) == "3000"


def test_peak_memory_is_bounded_for_fit_and_large_prediction():
    script = """
        X, X_test = rng.normal(size=(12000, 100)), rng.normal(size=(200_000, 2))
        before = get_peak_mb()
        GPUSVC(cache_size=50, n_jobs=2, device="cpu").fit(X, rng.integers(0, 2, len(X)))
        model = GPUSVC(device="cpu", n_jobs=2, break_ties=True)
        model.fit(X_test[:200], np.arange(200) % 40).predict(X_test)
        print(get_peak_mb() - before)
    """
    assert float(run_script(script)) < 250


def test_import_loads_no_opencv_cupy_or_cuda():
    script = """
        import sys
        from cusvm_plates import GPUSVC
        GPUSVC().fit([[0], [1]], [0, 1]).predict([[0]])
        print([name for name in ("cv2", "cupy", "cusvm_plates._cuda") if name in sys.modules])
    """
    assert run_script(script, prelude="") == "[]"


@pytest.mark.parametrize("module", ["svm_train", "svm_predict", "svm_scale", "plates_read"])
def test_cli_import_does_not_load_scikit_learn(module):
    script = f"import sys, cusvm_plates.cli.{module}; print('sklearn' in sys.modules)"
    assert run_script(script, prelude="") == "False"


def test_verbose_shows_progress_bar(capsys):
    GPUSVC(verbose=True, device="cpu").fit(*make_clusters())
    assert "Training on cpu: 100%" in capsys.readouterr().err


def test_scores_with_600_classes_use_bounded_memory():
    script = """
        model = GPUSVC(probability=True, n_jobs=2).fit(X[:1200, :3], np.arange(1200) % 600)
        model.predict(X[:300, :3])
        open("/proc/self/clear_refs", "w").write("5")
        before = get_peak_mb()
        model.decision_function(X[:500, :3]), model.predict_proba(X[:250, :3])
        print(get_peak_mb() - before)
    """
    assert float(run_script(script)) < 250


def test_search_memory_is_independent_of_largest_column_index():
    script = """
        from cusvm_plates import GPUSVCCV
        X_narrow = sp.csr_array(X[:200])
        shape = (200, 10**9)
        X_wide = sp.csr_array((X_narrow.data, X_narrow.indices * 10**8, X_narrow.indptr), shape)
        before = get_peak_mb()
        print(GPUSVCCV(Cs=2, gammas=2, scoring="f1").fit(X_wide, X[:200, 0] > 0).best_score_ > 0.8)
        assert get_peak_mb() - before < 100
    """
    assert run_script(script) == "True"


def test_sigint_stops_build_tree():
    script = """
        from cusvm_plates.engine import CPU
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gram, labels = np.eye(8000), np.arange(8000) // 2
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        result = []
        try:
            result.extend(map(CPU.build_tree, [gram], [labels], [4000]))
            time.sleep(5)
        except KeyboardInterrupt:
            print(len(result))
    """
    assert run_script(script) == "0"
