"""Counts the GPU path's work in the emulator, and fails if a count exceeds its limit."""

import re
import shutil
import subprocess
import time
from functools import partial

import numpy as np
import pytest
from cusvm_plates import GPUSVC
from cusvm_plates.engine import _solver
from cusvm_plates.engine.devices import _cost_model, _fit_estimate, _selection

from benchmarks import ROOT, gpu_workloads, measure, synthetic_workloads, workloads
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import format_seconds
from tests.conftest import load_emulated_module
from tests.cuda.work_counts import count_traffic, record_solves

GPU_WORKLOADS = {workload.name: workload for workload in gpu_workloads.WORKLOADS}
TRAFFIC_ROW_COUNT = 1500  # the emulator is slow
MAX_DENSE_FRACTION = 0.02  # kSparsity in csrc/cuda/matrix.cuh
MODELLED_CORE_COUNT = 16


@pytest.fixture(autouse=True)
def emulated_gpu(monkeypatch):
    """Emulate a GPU without tensor cores, which change no count and are slow to emulate."""
    module = load_emulated_module()
    monkeypatch.setattr(_selection, "load_cuda_module", lambda: module)
    monkeypatch.setenv("CUSVM_EMULATED_CAPABILITY", "86")
    monkeypatch.setenv("CUSVM_EMULATED_CAPACITY_BYTES", str(12 << 30))


def count_steps(workload, row_count):
    """The CPU's solver has one working set, so all its steps are serial."""
    X, y, X_test, _ = workload.load()
    X, y = X[:row_count], y[:row_count]
    cpu_model, gpu_model = (measure.make_estimators(name, workload)[0] for name in ("cpu", "cuda"))
    cpu_model.fit(X, y)
    with record_solves() as solves:
        traffic = count_traffic(lambda: gpu_model.fit(X, y))
    predictions = [
        model.set_params(device="cpu").predict(X_test) for model in (cpu_model, gpu_model)
    ]
    assert measure.compute_agreement(workload, *predictions) > 0.998
    return {
        "workload": workload.name,
        "rows": len(y),
        "CPU steps": int(np.max(cpu_model.n_iter_)),
        "GPU steps": int(solves[-1]["step_counts"].max()),
        "GPU serial steps": int(solves[-1]["serial_step_counts"].max()),
        "launches": traffic.launches,
    }


@parametrize_workloads([gpu_workloads.A9A_LARGE_C])
def test_gpu_work_serial_steps(workload, quick, report):
    counts = count_steps(workload, 10_000 if quick else None)
    report("SMO steps", lambda: [counts])
    assert counts["GPU serial steps"] <= counts["CPU steps"] / 4


@parametrize_workloads(
    [GPU_WORKLOADS["clouds_C1000"], *workloads.get_workloads("cod_rna", "svr_housing")]
)
def test_gpu_work_large_c_steps(workload, quick, report):
    counts = count_steps(workload, 3000 if quick else 12_000)
    report("SMO steps", lambda: [counts])
    assert counts["GPU steps"] <= 1.3 * counts["CPU steps"]


def test_gpu_work_sparse_loads(report):
    """The baseline, a merge of two rows, loads two entries for each column in their union."""
    workload = GPU_WORKLOADS["text_50000"]
    X, y, _, _ = workload.load()
    X, y = X[:3000], y[:3000]
    traffic = count_traffic(lambda: measure.make_estimators("cuda", workload)[0].fit(X, y))
    is_sparse = np.bincount(X.indices, minlength=X.shape[1]) < MAX_DENSE_FRACTION * len(y)
    pattern = X[:, is_sparse] != 0
    merge_load_count = 2 * (pattern[::2] + pattern[1::2]).nnz / (len(y) // 2)
    load_count = traffic.read_only_loads / traffic.exponentials
    row = {"tiled": f"{load_count:.2f}", "merging two rows": f"{merge_load_count:.0f}"}
    report("Global loads of sparse entries for one kernel value", lambda: [row])
    assert load_count <= merge_load_count / 10


def test_gpu_work_many_classes(report):
    rows = []
    for class_count in (10, 20, 40):
        X, y = gpu_workloads.make_embeddings(64, class_count, class_count, 1.5)(100 * class_count)
        model = GPUSVC(device="cuda")
        fit = count_traffic(partial(model.fit, X, y))
        prediction = count_traffic(partial(model.predict, X[:128]))
        rows.append(
            {
                "classes": class_count,
                "launches of the fit": fit.launches,
                "kernel values for a pair": fit.exponentials // len(model.intercept_),
                "launches of a prediction": prediction.launches,
            }
        )
    report("Classes of 100 rows", lambda: rows)
    for name in list(rows[0])[1:]:
        assert rows[-1][name] <= 1.1 * rows[0][name]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="requires nvcc")
@pytest.mark.parametrize("source", sorted(ROOT.glob("csrc/*/*.cu")), ids=lambda path: path.name)
def test_gpu_work_register_spills(source, tmp_path, report):
    command = ["nvcc", "-std=c++20", "-O3", "-arch=sm_90", "-cubin", "-Xptxas", "-v", "-Icsrc"]
    log = subprocess.run(
        [*command, source, "-o", tmp_path / "out"], cwd=ROOT, capture_output=True, check=True
    ).stderr.decode()
    sizes = np.array(re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log), int)
    row = {"source": source.name, "kernels": len(sizes), "bytes of local memory": sizes.sum()}
    report("Spills and stack frames for sm_90", lambda: [row])
    assert sizes.sum() == 0


class DeviceSelectedError(BaseException):
    """Ends a fit as soon as its device is known."""


@parametrize_workloads(
    [*workloads.REAL.values(), *synthetic_workloads.WORKLOADS, *gpu_workloads.WORKLOADS]
)
def test_gpu_work_device_selection(workload, monkeypatch, report):
    """The reference is the cost model, given the real support vectors and steps of a CPU fit."""
    X, y, _, _ = workload.load()
    monkeypatch.setattr(_cost_model, "get_core_count", lambda: MODELLED_CORE_COUNT)
    selection = {}

    def select(dual, batch, max_work, threads):
        start = time.perf_counter()
        is_gpu = _fit_estimate.should_start_on_gpu(dual, batch, max_work, threads)
        selection.update(
            time=time.perf_counter() - start, is_gpu=is_gpu, work=max_work, batch=batch
        )
        raise DeviceSelectedError

    monkeypatch.setattr(_solver, "should_start_on_gpu", select)
    with pytest.raises(DeviceSelectedError):
        measure.make_estimators("auto", workload)[0].fit(X, y)
    row = {
        "workload": workload.name,
        "device": "cuda" if selection["is_gpu"] else "cpu",
        "time to choose": format_seconds(selection["time"]),
    }
    ratio = 1
    # Fitting the large workloads takes minutes on two cores.
    if workload not in gpu_workloads.WORKLOADS[2:]:
        with record_solves() as solves:
            measure.make_estimators("cpu", workload)[0].fit(X, y)
        steps = solves[-1]["step_counts"]
        work = selection["work"]._replace(
            support_count=len(solves[-1]["beta"]) / len(steps), step_count=steps.mean()
        )
        modelled = _fit_estimate.estimate_seconds(selection["batch"], work)
        ratio = (modelled.gpu if selection["is_gpu"] else modelled.cpu) / min(modelled[1:])
        row |= {"modelled CPU": format_seconds(modelled.cpu), "over the better": f"{ratio:.2f}x"}
    report(f'"auto" with {MODELLED_CORE_COUNT} cores', lambda: [row])
    assert selection["time"] < 0.05
    assert ratio <= 1.5


@parametrize_workloads(workloads.CLASSIFICATION)
def test_gpu_work_traffic(workload, quick, report):
    X, y, X_test, _ = workload.limit_rows(TRAFFIC_ROW_COUNT // (1 + 4 * quick)).load()
    model = GPUSVC(device="cuda", **workload.parameters)
    calls = {"fit": lambda: model.fit(X, y), "first predict": lambda: model.predict(X_test[:500])}
    row = {"workload": workload.name}
    for name, call in calls.items():
        traffic = count_traffic(call)
        row[name] = (
            f"{traffic.launches}, {traffic.waits}, {traffic.allocations}, "
            f"{traffic.bytes_up >> 10}, {traffic.bytes_down >> 10}"
        )
    report(f"{len(y)} rows: launches, waits, allocations, KB up and down", lambda: [row])
