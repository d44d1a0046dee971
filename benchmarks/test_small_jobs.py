"""Times jobs in which fixed costs matter, against scikit-learn in the same process."""

import contextlib
import time
import warnings

import cusvm_plates
import numpy as np
import pytest
from cusvm_plates import GPUSVC
from sklearn import svm
from sklearn.base import is_regressor
from sklearn.datasets import make_classification
from sklearn.model_selection import LeaveOneOut, cross_val_score

from benchmarks.report import format_seconds

ESTIMATOR_NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]
ROW_COUNTS = [20, 100, 300, 1000, 4000, 20_000]
MAX_REPEAT_SECONDS = 0.4


@contextlib.contextmanager
def use_patch(is_enabled):
    """Both cases patch first, which evicts the processor's caches alike."""
    cusvm_plates.patch_sklearn()
    if not is_enabled:
        cusvm_plates.unpatch_sklearn()
    try:
        yield
    finally:
        cusvm_plates.unpatch_sklearn()


def measure_alternately(unpatched_job, patched_job):
    """Return the best time of each job. They take turns, so that a drifting clock affects both."""
    times, deadline = ([], []), time.perf_counter() + MAX_REPEAT_SECONDS
    while time.perf_counter() < deadline:
        for job, is_patched, results in zip(
            (unpatched_job, patched_job), (False, True), times, strict=True
        ):
            with use_patch(is_patched), warnings.catch_warnings(action="ignore"):
                start = time.perf_counter()
                job()
                results.append(time.perf_counter() - start)
    return min(times[0]), min(times[1])


def format_speedup(unpatched_job, patched_job=None):
    unpatched_seconds, patched_seconds = measure_alternately(
        unpatched_job, patched_job or unpatched_job
    )
    return f"{unpatched_seconds / patched_seconds:.2f}x"


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_patched_sweep(name, quick, report):
    def measure_cell(row_count):
        X, y = make_classification(row_count + 1000, 20, n_informative=10, random_state=row_count)
        model = getattr(svm, name)()
        y = X[:, 0] + y if is_regressor(model) else y
        X_test = X[row_count:][:row_count]
        jobs = (
            lambda: model.fit(X[:row_count], y[:row_count]),
            lambda: model.predict(X_test),
            lambda: model.predict(X_test[:1]),
        )
        return ", ".join(map(format_speedup, jobs))

    row_counts = ROW_COUNTS[:-1] if quick else ROW_COUNTS
    report(
        "The patch by training rows: fit, predict, predict one row",
        lambda: [{"estimator": name} | {str(n): measure_cell(n) for n in row_counts}],
    )


@pytest.mark.parametrize(("row_count", "column_count"), [(20, 10), (150, 10), (60, 5000)])
def test_leave_one_out(row_count, column_count, report):
    X, y = make_classification(row_count, column_count, random_state=0)

    def make_job(estimator):
        return lambda: cross_val_score(estimator, X, y, cv=LeaveOneOut())

    def measure_rows():
        baseline = make_job(svm.SVC())
        return [
            {
                "rows × features": f"{row_count} × {column_count}",
                "scikit-learn": format_seconds(measure_alternately(baseline, baseline)[0]),
                "patched": format_speedup(baseline),
                "`GPUSVC`": format_speedup(baseline, make_job(GPUSVC())),
            }
        ]

    report("Leave-one-out", measure_rows)


def test_many_small_classes(report):
    rng = np.random.default_rng(0)
    y = np.arange(5000) % 1000
    X = rng.normal(size=(1000, 128))[y] + 0.5 * rng.normal(size=(5000, 128))
    jobs = (lambda c=c: c(kernel="linear").fit(X, y) for c in (svm.SVC, GPUSVC))
    report("1,000 classes of 5 rows, linear", lambda: [{"fit": format_speedup(*jobs)}])
