"""The checks of `make gpu-check` that need a process of their own. Usage: gpu_jobs JOB DEVICE"""

import contextlib
import importlib.util
import os
import signal
import sys
import threading
import time
import warnings

import cusvm_plates
import numpy as np
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, HOG, GPUNuSVR
from sklearn.exceptions import ConvergenceWarning

from benchmarks import synthetic_workloads
from benchmarks.report import format_seconds

RACECHECK_STEP_COUNT = 800


def make_three_classes():
    """The rows are wide enough for the tensor cores, and many enough to be shrunk."""
    y = np.arange(700) % 3
    return np.random.default_rng(0).normal(size=(700, 100)) + 5 * np.eye(100)[y], y


def run_wide_kernels(**options):
    X, y = make_three_classes()
    print(GPUSVC(multiclass="tree", gamma=0.005, **options).fit(X, y).score(X, y))


def run_narrow_kernels(**options):
    X, y = make_three_classes()
    print(GPUSVC(**options).fit(X[:, :3], y == 0).score(X[:, :3], y == 0))
    # With overlapping classes at this C, 700 rows use several working sets, and 60 use momentum.
    for row_count in (700, 60):
        model = GPUSVC(C=1000, gamma=0.5, **options)
        print(model.fit(X[:row_count, 3:6], y[:row_count] == 0).n_iter_)


def run_sparse_kernels(**options):
    X, y = synthetic_workloads.make_text_data(600, word_count=30, vocabulary_size=2000)
    print(GPUSVC(gamma=1, **options).fit(X, y).predict(X[:3]))


def run_small_problem_kernels(**options):
    X, y = make_three_classes()
    print(GPUNuSVR(**options).fit(X[:60, :5], y[:60]).predict(X[:3, :5]))
    print(GPUSVCCV(Cs=[1, 10], gammas=[0.01], cv=2, **options).fit(X[:150], y[:150]).best_score_)
    print(GPUSVC(probability=True, **options).fit(X[:90], y[:90]).predict_proba(X[:1]))
    print(GPUSVDD(**options).fit(X[:60]).radius_)


def run_vision_kernels(device, **_):
    print(HOG(device=device).transform(make_three_classes()[0].reshape(-1, 10, 10)).shape)
    if importlib.util.find_spec("cv2"):
        image, _ = cusvm_plates.generate_photo(["京A12345"], size=(300, 200))
        assert cusvm_plates.PlateReader(device=device).read(image)[0].text == "京A12345"


KERNEL_GROUPS = {
    "wide": run_wide_kernels,
    "narrow": run_narrow_kernels,
    "sparse": run_sparse_kernels,
    "small": run_small_problem_kernels,
    "vision": run_vision_kernels,
}


def run_all_kernels(device):
    """Launch every CUDA kernel, on data small enough for compute-sanitizer."""
    for run_kernels in KERNEL_GROUPS.values():
        run_kernels(device=device)


def run_kernel_group(device, group):
    """racecheck traces every access to shared memory, so it runs one group with few SMO steps."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    KERNEL_GROUPS[group](device=device, max_iter=RACECHECK_STEP_COUNT)


def make_noisy_data(row_count, column_count=20):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)).astype(np.float32)
    return X, X[:, 0] + rng.normal(size=row_count) > 0


def check_fork(device):
    """A forked child cannot use its parent's GPU, but must still predict, fit and exit."""
    X, y = make_noisy_data(2000)
    model = GPUSVC(device=device).fit(X, y)
    expected = model.predict(X)
    if os.fork() == 0:
        is_equal = (model.predict(X) == expected).all()
        del model
        os._exit(int(not (is_equal and GPUSVC().fit(*make_noisy_data(60_000)).device_ == "cpu")))
    assert os.wait()[1] == 0
    assert (model.predict(X) == expected).all()


def check_ctrl_c(device):
    X, y = make_noisy_data(2000)
    expected = GPUSVC(device=device).fit(X, y).dual_coef_
    large_data = make_noisy_data(300_000)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        GPUSVC(device=device, C=1e5).fit(*large_data)
    latency_seconds = time.monotonic() - start - 1
    print(f"The fit ended {format_seconds(latency_seconds)} after Ctrl-C.")
    assert 0 < latency_seconds < 1
    assert (GPUSVC(device=device).fit(X, y).dual_coef_ == expected).all()


def check_cupy(device):
    """Unlike the tests, which skip, this check fails if CuPy is missing."""
    cp = importlib.import_module("cupy")
    X, y = make_noisy_data(5000, 128)
    expected = GPUSVC(device="cpu").fit(X, y).decision_function(X)
    with cp.cuda.Stream(non_blocking=True):
        rows = cp.asarray(X / 2) * 2  # still queued when the fit begins
        model = GPUSVC(device=device).fit(rows, cp.asarray(y))
        values = model.decision_function(rows)
        print(model.device_, type(values), values.device)
        np.testing.assert_allclose(values.get(), expected, atol=5e-3)
    # At this size the interior-point method runs on CuPy, and a failure raises a warning.
    warnings.simplefilter("error")
    X, y = make_noisy_data(300_000, 50)
    expected, actual = (GPUSVC(kernel="linear", device=name).fit(X, y) for name in ("cpu", device))
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-3)


if __name__ == "__main__":
    jobs = run_all_kernels, run_kernel_group, check_fork, check_ctrl_c, check_cupy
    {job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])
