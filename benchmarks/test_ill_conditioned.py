"""Fits on which SMO converges slowly: unscaled columns, noisy labels and a large C.

LIBSVM and scikit-learn-intelex are omitted, because they would not finish. Each fit runs once.
"""

from dataclasses import replace

import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.svm import LinearSVC

from benchmarks.duality import compute_objectives
from benchmarks.measure import compute_score, make_estimators, time_call
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import format_seconds, format_shape
from benchmarks.synthetic_workloads import make_cluster_generator, make_workload
from benchmarks.workloads import REAL, Split, Workload

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class BreastCancer(Workload):
    """The data set that scikit-learn bundles. It has no test rows."""

    is_available = True

    def load(self):
        X, y = load_breast_cancer(return_X_y=True)
        return Split(X[: self.row_count], y[: self.row_count], X[:0], y[:0])


CLASSIFICATION_DATASETS = [
    *("a9a", "cod_rna", "connect4", "covtype_sample", "dna", "heart_scale", "ijcnn1_12f"),
    *("letter_scale", "pendigits", "satimage", "shuttle", "splice", "svmguide1", "vehicle"),
]
REGRESSION_DATASETS = ["abalone", "california_housing", "cpusmall"]
# All dense data sets with at most 200 columns.
UNSCALED_WORKLOADS = {
    name: Workload(name, name, "SVC", scaling="raw") for name in CLASSIFICATION_DATASETS
}
UNSCALED_WORKLOADS |= {
    name: Workload(name, name, "SVR", scaling="raw") for name in REGRESSION_DATASETS
}
UNSCALED_WORKLOADS["breast_cancer"] = BreastCancer("breast_cancer", "")
UNSCALED_WORKLOADS["covtype_binary"] = replace(
    UNSCALED_WORKLOADS["covtype_sample"],
    name="covtype_binary",
    row_count=4000,
    binarize_labels=True,
)
POLYNOMIAL_WORKLOADS = [
    replace(
        UNSCALED_WORKLOADS[name],
        name=f"{name}_{label}",
        parameters={"kernel": "poly", "degree": 2} | options,
    )
    for name in ("breast_cancer", "satimage")
    for label, options in {"poly": {}, "poly_gamma1": {"gamma": 1, "coef0": 1}}.items()
]
LARGE_C_WORKLOAD = replace(
    REAL["cod_rna"], name="cod_rna_C10000", parameters={"C": 10_000, "gamma": 0.5}, row_count=20_000
)


def make_noisy_data(row_count):
    X, y = make_cluster_generator(50, 20, flip_y=0)(row_count)
    y[::20] ^= 1  # the rows are shuffled, so this flips a random 5%
    return X, y


def time_fit(workload, data, **parameters):
    model = make_estimators("cpu", workload)[0].set_params(**parameters)
    return time_call(lambda: model.fit(data.X_train, data.y_train))


def format_convergence(model):
    return "no" if model.fit_status_ else "yes"


def format_duality_gap(model, data):
    """Format the largest duality gap of any binary SVM, relative to its primal objective."""
    primal, dual = compute_objectives(model, data.X_train, data.y_train).T
    return f"{float((abs(primal - dual) / primal).max()):.1e}"


@parametrize_workloads(UNSCALED_WORKLOADS.values())
def test_linear_kernel_unscaled_columns(workload, data, report):
    def measure_rows():
        row = {"workload": workload.name, "rows × features": format_shape(data.X_train)}
        row["default RBF fit"] = format_seconds(time_fit(workload, data)[0])
        for C in (1, 1000):
            elapsed, model = time_fit(workload, data, kernel="linear", C=C)
            gap = format_duality_gap(model, data)
            row[f"C = {C}"] = f"{format_seconds(elapsed)}, {format_convergence(model)}, {gap}"
        return [row]

    report("Linear kernels on raw columns", measure_rows)


@parametrize_workloads([*POLYNOMIAL_WORKLOADS, LARGE_C_WORKLOAD])
def test_polynomial_kernel_and_large_c(workload, data, report):
    def measure_rows():
        elapsed, model = time_fit(workload, data)
        accuracy = compute_score(workload, model.predict(data.X_train), data.y_train)
        row = {"workload": workload.name, "rows × features": format_shape(data.X_train)}
        row |= {"fit": format_seconds(elapsed), "converged": format_convergence(model)}
        return [
            row | {"SMO steps": int(model.n_iter_.sum()), "training accuracy": f"{accuracy:.2%}"}
        ]

    report("Polynomials on raw columns, and a large C", measure_rows)


@parametrize_workloads([make_workload("noisy_linear", 300_000, make_noisy_data, kernel="linear")])
def test_noisy_labels(workload, data, report):
    def make_row(name, elapsed, model, **cells):
        accuracy = f"{model.score(data.X_test, data.y_test):.2%}"
        return {"estimator": name, "fit": format_seconds(elapsed), "accuracy": accuracy} | cells

    def measure_rows():
        elapsed, model = time_fit(workload, data)
        baseline = LinearSVC(loss="hinge", random_state=0)
        baseline_elapsed, _ = time_call(lambda: baseline.fit(data.X_train, data.y_train))
        baseline_converged = "yes" if baseline.n_iter_ < baseline.max_iter else "no"
        return [
            make_row(
                "`GPUSVC`",
                elapsed,
                model,
                converged=format_convergence(model),
                gap=format_duality_gap(model, data),
            ),
            make_row(
                '`LinearSVC(loss="hinge")`',
                baseline_elapsed,
                baseline,
                converged=baseline_converged,
                gap="-",
            ),
        ]

    report("Noisy labels", measure_rows)
