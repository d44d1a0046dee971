"""Large fits, thread scaling, and throughput relative to the host's matrix-product rate."""

import os

import numpy as np
import pytest
from cusvm_plates import GPUSVC

from benchmarks import synthetic_workloads, workloads
from benchmarks.measure import measure_best_time, measure_library
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import format_seconds


@parametrize_workloads(workloads.LARGE + synthetic_workloads.LARGE)
def test_large_fit(workload, data, report):
    def measure_rows():
        result = measure_library("cpu", workload, data)
        model = GPUSVC(device="cpu", n_jobs=1, **workload.parameters)
        single_thread_seconds, _ = measure_best_time(lambda: model.fit(*data[:2]))
        row_count, support_count = len(data[1]), len(model.support_)
        row = {"workload": workload.name, "rows": row_count, "support vectors": support_count}
        row |= {
            "fit": format_seconds(result.fit_seconds),
            "predict": format_seconds(result.predict_seconds),
        }
        row["ns a row and vector"] = f"{1e9 * result.fit_seconds / row_count / support_count:.2f}"
        row["over one thread"] = f"{single_thread_seconds / result.fit_seconds:.2f}x"
        return [row | {"MB added": f"{result.peak_mb:.0f}"}]

    report("Large fits and threads", measure_rows)


@parametrize_workloads(workloads.CLASSIFICATION)
def test_fraction_of_matrix_product_rate(workload, data, report):
    """Count the work as a dense product of every support vector with every row.

    Skipping zeros can raise the fraction above 100%. With few features the exponential costs as
    much as the product, and a fit recomputes a kernel value whenever its dual coefficient changes.
    """
    if "OPENBLAS_CORETYPE" in os.environ:
        pytest.skip("OPENBLAS_CORETYPE may restrict NumPy to a slow kernel; `make bench` unsets it")
    matrix = np.ones((3000, 3000), np.float32)

    def measure_rows():
        result = measure_library("cpu", workload, data)
        support_vectors = result.model.support_vectors_
        rate = len(matrix) ** 3 / measure_best_time(lambda: matrix @ matrix)[0]
        fit_rate = len(data[0]) * support_vectors.size / result.fit_seconds
        predict_rate = len(data[2]) * support_vectors.size / result.predict_seconds
        row = {"workload": workload.name, "fit": f"{fit_rate / rate:.0%}"}
        return [row | {"predict": f"{predict_rate / rate:.0%}", "GFLOP/s": f"{2e-9 * rate:.0f}"}]

    report("Share of NumPy's float32 matrix-product rate", measure_rows)
