"""Compares the estimators on the CPU with LIBSVM, scikit-learn-intelex and LinearSVC in one run."""

import numpy as np
import pytest
from cusvm_plates import GPUSVC
from cusvm_plates.engine.devices import _selection
from sklearn.svm import SVC, LinearSVC

from benchmarks import synthetic_workloads, workloads
from benchmarks.measure import (
    BASELINES,
    compute_agreement,
    compute_score,
    fit_and_predict,
    measure_best_time,
    measure_library,
)
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import SpeedUp, format_ratios, format_seconds, format_shape
from benchmarks.workloads import Workload, get_workloads

GROUPS = {
    "Classification": workloads.CLASSIFICATION,
    "Wide dense data": workloads.WIDE,
    "Other estimators and kernels": workloads.OTHER_MODELS,
    "Generated data in float64": synthetic_workloads.WORKLOADS,
}
TITLES = {workload: title for title, group in GROUPS.items() for workload in group}
LINEAR_WORKLOADS = [
    Workload("linear_rcv1", "rcv1_sample", parameters={"kernel": "linear"}),
    Workload("linear_news20", "news20_pcmac", parameters={"kernel": "linear"}),
    *(workload for workload in TITLES if workload.parameters.get("kernel") == "linear"),
]


@pytest.fixture
def comparison(workload, data, request, tables, speed_ups, monkeypatch):
    """A function that measures every library and returns the workload's table row."""
    is_real = workload.name in workloads.REAL
    should_skip_libsvm = workload.name in request.config.getoption("--without-libsvm").split(",")
    libraries = ["intelex"] if should_skip_libsvm else BASELINES

    def measure_avx2_ratios(best_times):
        if (
            not is_real
            or "avx2" not in _selection.get_cpu_device().module.get_instruction_sets()[1:]
        ):
            return None
        monkeypatch.setenv("CUSVM_ISA", "avx2")
        return best_times / measure_library("cpu", workload, data).times

    def measure_rows():
        cusvm_result = measure_library("cpu", workload, data)
        baselines = {
            name: result for name in libraries if (result := measure_library(name, workload, data))
        }
        best_times = np.min([baseline.times for baseline in baselines.values()], axis=0)
        row = {"workload": workload.name, "rows × features": format_shape(data.X_train)}
        for index, stage in enumerate(("fit", "predict")):
            ratio = best_times[index] / cusvm_result.times[index]
            row[stage] = format_seconds(cusvm_result.times[index])
            times = (
                format_seconds(baselines[name].times[index]) if name in baselines else "-"
                for name in BASELINES
            )
            row |= {f"peers' {stage}": " / ".join(times), f"{stage} speed-up": f"{ratio:.1f}x"}
        if (avx2_ratios := measure_avx2_ratios(best_times)) is not None:
            row["with AVX2"] = format_ratios(avx2_ratios)
        row["score"] = f"{compute_score(workload, cusvm_result.predicted, data.y_test):.4f}"
        libsvm_result = baselines.get("LIBSVM")
        row["agreement"] = (
            f"{compute_agreement(workload, cusvm_result.predicted, libsvm_result.predicted):.2%}"
            if libsvm_result
            else "-"
        )
        if is_real:
            ratios, group = best_times / cusvm_result.times, TITLES[workload]
            speed_ups.append(
                SpeedUp(workload.name, group, ratios, avx2_ratios, "intelex" in baselines)
            )
        peaks = {
            name: f"{r.peak_mb:.0f}" for name, r in ({"ours": cusvm_result} | baselines).items()
        }
        tables["MB added to the process"].append({"workload": workload.name} | peaks)
        return [row]

    return measure_rows


@parametrize_workloads(workloads.CLASSIFICATION + workloads.WIDE + workloads.OTHER_MODELS)
def test_headline(workload, comparison, report):
    report(TITLES[workload], comparison)


@parametrize_workloads(synthetic_workloads.WORKLOADS)
def test_synthetic(workload, comparison, report):
    report(TITLES[workload], comparison)


@parametrize_workloads(LINEAR_WORKLOADS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_linear_svc_comparison(workload, data, report):
    def measure_rows():
        baseline = LinearSVC(C=workload.parameters.get("C", 1), random_state=0)
        results = measure_library("cpu", workload, data), fit_and_predict(baseline, data)
        scores = (compute_score(workload, result.predicted, data.y_test) for result in results)
        row = {"workload": workload.name, "rows × features": format_shape(data.X_train)}
        row["fit"] = " / ".join(format_seconds(result.fit_seconds) for result in results)
        row["predict"] = " / ".join(format_seconds(result.predict_seconds) for result in results)
        return [row | {"score": " / ".join(f"{value:.4f}" for value in scores)}]

    report("Linear kernels", measure_rows)


@parametrize_workloads(get_workloads("letter", "usps", "mnist20k", "banking77"))
def test_multiclass(workload, data, report):
    strategies = {"one-vs-one": "ovo", "tree": "tree", "one-vs-rest": "ovr"}

    def measure_cell(multiclass):
        model = GPUSVC(multiclass=multiclass, device="cpu", **workload.parameters)
        result = fit_and_predict(model, data)
        accuracy = compute_score(workload, result.predicted, data.y_test)
        times = map(format_seconds, (result.fit_seconds, result.predict_seconds))
        return ", ".join([f"{accuracy:.2%}", *times])

    report(
        "Many classes",
        lambda: [
            {"workload": workload.name}
            | {name: measure_cell(strategy) for name, strategy in strategies.items()}
        ],
    )


@parametrize_workloads(get_workloads("satimage", "letter", "usps", "cod_rna", "a9a"))
def test_probabilities(workload, data, report):
    def measure_rows():
        uncalibrated_seconds, calibrated_seconds = (
            measure_best_time(lambda model=model: model.fit(*data[:2]))[0]
            for model in (
                GPUSVC(probability=p, device="cpu", **workload.parameters) for p in (False, True)
            )
        )
        return [
            {
                "workload": workload.name,
                "plain fits": f"{calibrated_seconds / uncalibrated_seconds:.1f}",
            }
        ]

    report("The cost of probability=True", measure_rows)


@parametrize_workloads(get_workloads("satimage", "usps", "shuttle", "a9a"))
def test_small_calls(workload, data, report):
    X, y, X_test, _ = data
    sample_indices = np.random.default_rng(0).permutation(len(y))[:200]

    def time_small_calls(estimator_class):
        model = estimator_class(**workload.parameters)
        fit_seconds, _ = measure_best_time(
            lambda: [model.fit(X[sample_indices], y[sample_indices]) for _ in range(20)]
        )
        model.fit(X[:5000], y[:5000])
        predict_seconds, _ = measure_best_time(
            lambda: [model.predict(X_test[i : i + 1]) for i in range(200)]
        )
        return fit_seconds / 20, predict_seconds / 200

    def measure_rows():
        cells = zip(
            ("fit 200 rows", "predict one row"),
            time_small_calls(GPUSVC),
            time_small_calls(SVC),
            strict=True,
        )
        return [
            {"workload": workload.name}
            | {
                title: f"{format_seconds(cusvm_seconds)}, {baseline_seconds / cusvm_seconds:.1f}x"
                for title, cusvm_seconds, baseline_seconds in cells
            }
        ]

    report("Small calls: time, and speed-up over scikit-learn", measure_rows)
