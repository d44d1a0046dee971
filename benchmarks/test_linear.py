"""Times the linear SVMs against scikit-learn and, if it is installed, multi-core LIBLINEAR."""

import ctypes
import functools
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import cusvm_plates
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from cusvm_plates.hardware import get_thread_count
from cusvm_plates.svm._scikit_learn import get_liblinear_solver
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.linear_objective import compute_linear_objective
from benchmarks.measure import time_call
from benchmarks.report import compute_geometric_mean, format_seconds, format_shape
from benchmarks.workloads import Split, Workload

QUICK_ROW_COUNT = 1000
# The fastest run is reported. No further run starts after MAX_REPEAT_SECONDS in total.
MAX_RUN_COUNT = 30
MAX_REPEAT_SECONDS = 0.2
HINGE, L1 = {"loss": "hinge"}, {"penalty": "l1"}
SQUARED_TUBE = {"loss": "squared_epsilon_insensitive", "epsilon": 0.1}


def split_rows(X, y, row_count):
    return Split(X[:row_count], y[:row_count], X[row_count:], y[row_count:])


def generate_dense(row_count, column_count, class_count):
    X, y = make_classification(
        row_count + min(row_count, 2000),
        column_count,
        n_informative=min(column_count // 2, 40),
        n_classes=class_count,
        random_state=0,
    )
    return split_rows(X, y, row_count)


def generate_text(row_count, class_count, vocabulary_size=50_000, word_count=120):
    """Return tf-idf rows of Zipf-distributed words, a tenth of which depend on the class."""
    rng, size = np.random.default_rng(0), row_count + min(row_count, 2000)
    y = np.arange(size) % class_count
    words = (vocabulary_size ** rng.random((size, word_count))).astype(np.int32)
    words = (words + (rng.random(words.shape) < 0.1) * 997 * (y[:, None] + 1)) % vocabulary_size
    indptr = np.arange(size + 1) * word_count
    counts = sp.csr_matrix((np.ones(words.size), words.ravel(), indptr), (size, vocabulary_size))
    counts.sum_duplicates()
    return split_rows(TfidfTransformer().fit_transform(counts), y, row_count)


class Case(NamedTuple):
    name: str
    load: Callable[[], Split]
    options: dict[str, Any]
    class_name: str = "LinearSVC"


def make_real_case(dataset, scaling="", row_count=20_000, options=None, **fields):
    workload = Workload(dataset, dataset, scaling=scaling, row_count=row_count, **fields)

    def load():
        return workload.load() if workload.is_available else pytest.skip(f"{dataset} is absent")

    name = dataset + ", raw" * (scaling == "raw") + ", odd or even" * workload.binarize_labels
    return Case(name, load, options or {}, f"Linear{workload.svm_type}")


def make_generated_case(generate, *sizes):
    return Case("generated", functools.partial(generate, *sizes), {})


CASES = {
    "dense, multiclass": [
        make_real_case("letter_scale"),
        make_real_case("usps"),
        make_real_case("banking77", row_count=5000),
        make_real_case("clinc150", row_count=3000),
        make_real_case("mnist", "255", 10_000),
        make_real_case("pendigits", "100"),
        make_real_case("covtype_sample", "raw"),
        make_real_case("vehicle", "raw"),
        make_generated_case(generate_dense, 10_000, 100, 10),
        make_generated_case(generate_dense, 400, 10_000, 4),
    ],
    "dense, binary": [
        make_real_case("a9a", row_count=None),
        make_real_case("w8a", row_count=None),
        make_real_case("cod_rna", row_count=None),
        make_real_case("svmguide1", "raw"),
        make_real_case("mnist", "255", binarize_labels=True),
        make_real_case("clinc150", binarize_labels=True),
        make_generated_case(generate_dense, 100_000, 50, 2),
        make_generated_case(generate_dense, 200, 20_000, 2),
    ],
    "sparse text": [
        make_real_case("rcv1_sample"),
        make_real_case("news20_pcmac"),
        make_generated_case(generate_text, 30_000, 2),
        make_generated_case(generate_text, 10_000, 20),
    ],
    "hinge loss": [
        make_real_case("pendigits", "100", options=HINGE),
        make_real_case("usps", row_count=4000, options=HINGE),
        make_real_case("a9a", options=HINGE),
        make_real_case("rcv1_sample", options=HINGE),
    ],
    "L1 penalty": [
        make_real_case("splice", options=L1),
        make_real_case("dna", options=L1),
        make_real_case("news20_pcmac", options=L1),
    ],
    "regression": [
        make_real_case("california_housing", "zscore", svm_type="SVR"),
        make_real_case("cpusmall", "raw", svm_type="SVR"),
        make_real_case("abalone", "zscore", options=SQUARED_TUBE, svm_type="SVR"),
    ],
}
SPEED_UPS = {group: [] for group in CASES}


def measure_best_time(call):
    """Return the minimum time of call(), its last result, and whether it converged."""
    times = []
    with warnings.catch_warnings(record=True, category=ConvergenceWarning, action="always") as log:
        while len(times) < MAX_RUN_COUNT and sum(times) < MAX_REPEAT_SECONDS:
            elapsed, result = time_call(call)
            times.append(elapsed)
    return min(times), result, not log


def fit_multicore(reference, X, y):
    """Return the time without data conversion, and a copy of `reference` with the weights."""
    from liblinear import liblinearutil

    solver, model = get_liblinear_solver(reference, X), clone(reference)
    threads = f"-m {get_thread_count(None)}" if solver not in (12, 13) else ""
    options = f"-s {solver} -e {model.tol} -p {getattr(model, 'epsilon', 0)} -B 1 -q {threads}"
    targets = np.searchsorted(reference.classes_, y) if is_classifier(model) else y
    problem = liblinearutil.problem(np.asarray(targets, float), sp.csr_matrix(X, dtype=float))
    seconds, result, _ = measure_best_time(lambda: liblinearutil.train(problem, options))
    output_count = len(np.atleast_2d(reference.coef_))
    pointer = ctypes.cast(result.w, ctypes.POINTER(ctypes.c_double))
    weights = np.ctypeslib.as_array(pointer, (X.shape[1] + 1, output_count)).T.copy()
    if is_classifier(model):
        labels, model.classes_ = result.get_labels(), reference.classes_
        weights = weights[np.argsort(labels)] if output_count > 1 else weights * (2 * labels[0] - 1)
    model.coef_, model.intercept_ = weights[:, :-1], weights[:, -1]
    return seconds, model


@pytest.mark.parametrize(
    ("group", "case"),
    [
        pytest.param(group, case, id=f"{group}-{case.name}")
        for group in CASES
        for case in CASES[group]
    ],
)
def test_fit_and_predict(group, case, quick, report):
    X, y, X_test, _ = case.load()
    if quick:
        X, y = X[:QUICK_ROW_COUNT], y[:QUICK_ROW_COUNT]
    reference = getattr(sklearn.svm, case.class_name)(**case.options)
    model = getattr(cusvm_plates, f"GPU{case.class_name}")(**case.options)

    def measure_rows():
        reference_seconds, _, has_reference_converged = measure_best_time(
            lambda: reference.fit(X, y)
        )
        seconds, _, has_converged = measure_best_time(lambda: model.fit(X, y))
        reference_predict_seconds, expected, _ = measure_best_time(
            lambda: reference.predict(X_test)
        )
        predict_seconds, actual, _ = measure_best_time(lambda: model.predict(X_test))
        objective = compute_linear_objective(model, X, y)
        ratios = [reference_seconds / seconds, reference_predict_seconds / predict_seconds]
        is_equal = (
            actual == expected if is_classifier(model) else abs(actual - expected) < 0.01 * y.std()
        )
        row = {
            "data": f"{case.name}, {format_shape(X)}",
            "scikit-learn": format_seconds(reference_seconds) + "*" * (not has_reference_converged),
            "ours": format_seconds(seconds) + "*" * (not has_converged),
            "fit": f"{ratios[0]:.1f}x",
            "predict": f"{ratios[1]:.1f}x",
            "objective ratio": f"{objective / compute_linear_objective(reference, X, y):.5f}",
            "agreement": f"{is_equal.mean():.2%}",
        }
        if importlib.util.find_spec("liblinear"):
            multicore_seconds, multicore = fit_multicore(reference, X, y)
            ratios.append(multicore_seconds / seconds)
            row["over multi-core"] = f"{ratios[2]:.1f}x"
            row["ratio to its objective"] = (
                f"{objective / compute_linear_objective(multicore, X, y):.5f}"
            )
        SPEED_UPS[group].append(ratios)
        return [row]

    report(f"Linear SVMs: {group} (* did not converge)", measure_rows)


def test_summary(report):
    def make_row(group, ratios):
        means, minima = compute_geometric_mean(ratios), np.min(ratios, axis=0)
        cells = (
            f"{mean:.1f}x ({minimum:.1f}x)" for mean, minimum in zip(means, minima, strict=True)
        )
        return {"data": group} | dict(
            zip(("fit", "predict", "over multi-core"), cells, strict=False)
        )

    rows = [make_row(group, ratios) for group, ratios in SPEED_UPS.items() if ratios]
    report("Linear SVMs: geometric mean (minimum) of the speed-ups", lambda: rows)


@pytest.mark.parametrize(
    ("name", "class_name", "generate"),
    [
        ("10 columns, 2 classes", "LinearSVC", lambda size: generate_dense(size, 10, 2)),
        ("50 columns, 4 classes", "LinearSVC", lambda size: generate_dense(size, 50, 4)),
        ("text, 2 classes", "LinearSVC", lambda size: generate_text(size, 2)),
        ("10 columns, regression", "LinearSVR", lambda size: generate_dense(size, 10, 2)),
    ],
)
def test_size_sweep(name, class_name, generate, quick, report):
    """The speed-ups of the patched fit, and of our own class's fit and prediction."""

    def measure_cell(row_count):
        X, y, X_test, _ = generate(row_count)

        def measure_times(model):
            calls = (lambda: model.fit(X, y), lambda: model.predict(X_test))
            return np.array([measure_best_time(call)[0] for call in calls])

        reference = getattr(sklearn.svm, class_name)()
        reference_times = measure_times(reference)
        ratios = reference_times / measure_times(getattr(cusvm_plates, f"GPU{class_name}")())
        cusvm_plates.patch_sklearn()
        try:
            patched_ratio = reference_times[0] / measure_times(reference)[0]
        finally:
            cusvm_plates.unpatch_sklearn()
        return f"{patched_ratio:.2f}x / {ratios[0]:.1f}x / {ratios[1]:.1f}x"

    row_counts = (20, 60, 200, 600) if quick else (20, 60, 200, 600, 2000, 20_000)
    report(
        "Linear SVMs by rows: patched fit / our fit / our predict",
        lambda: [{"data": name} | {f"{count:,}": measure_cell(count) for count in row_counts}],
    )
