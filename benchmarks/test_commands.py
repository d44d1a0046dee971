"""Compares the SVM commands with LIBSVM's, from process start to exit."""

import shutil
from dataclasses import replace

import pytest
from sklearn.datasets import dump_svmlight_file

from benchmarks.measure import get_executable_path, time_command
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import format_seconds
from benchmarks.workloads import REAL, get_workloads

SMALL_WORKLOAD = replace(REAL["satimage"], row_count=200)


@pytest.mark.skipif(not shutil.which("svm-train"), reason="LIBSVM's tools are not installed")
@parametrize_workloads([SMALL_WORKLOAD, *get_workloads("satimage", "usps", "a9a")])
def test_train_and_predict_commands(workload, data, tmp_path, report):
    (X, y, X_test, y_test), row_count = data, workload.row_count
    subsets = {"train": (X, y), "test": (X_test[:row_count], y_test[:row_count])}
    for file_name, subset in subsets.items():
        dump_svmlight_file(*subset, str(tmp_path / file_name), zero_based=False)
    C, gamma = workload.parameters.values()
    arguments = {"train": f"-c {C} -g {gamma} -m 4000 train model", "predict": "test model out"}

    def measure_cell(command):
        cusvm_seconds, libsvm_seconds = (
            time_command(program, "-q", *arguments[command].split(), cwd=tmp_path)
            for program in (get_executable_path(f"cusvm-{command}"), f"svm-{command}")
        )
        return f"{format_seconds(cusvm_seconds)} / {format_seconds(libsvm_seconds)}"

    report(
        "Commands and the API",
        lambda: [
            {"workload": workload.name, "rows": len(y)}
            | {command: measure_cell(command) for command in arguments}
        ],
    )
