"""Tests the scripts behind `make gpu-check`."""

import os
import sys
import time

import pytest

from benchmarks import gpu_check, gpu_report, gpu_timings


def get_exit_message(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        gpu_check.main(list(map(str, arguments)))
    assert exit_info.value.code != 0
    return capsys.readouterr().err


def test_gpu_check_without_data_fails(tmp_path, capsys):
    assert "no data sets" in get_exit_message(capsys, "--data", tmp_path, "--report", tmp_path)


def test_gpu_check_package_for_other_python_fails(tmp_path, capsys):
    (tmp_path / "svm").mkdir()
    (tmp_path / "svm" / "a9a.npz").touch()
    (tmp_path / "_cpu.cpython-39-x86_64-linux-gnu.so").touch()
    message = get_exit_message(capsys, "--data", tmp_path, "--package", tmp_path)
    assert sys.implementation.cache_tag in message


def test_run_step_timeout_is_reported(tmp_path):
    check = gpu_check.GpuCheck(tmp_path / "report.json")
    assert not check.run_step("Sleep", [sys.executable, "-c", "import time; time.sleep(60)"], 0.2)
    assert "timed out" in gpu_report.format_report(check.report)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_survives_timeout_and_crash(monkeypatch):
    worker = gpu_timings.Worker(time.monotonic() + 60)
    assert "BrokenProcessPool" in worker.call(os._exit, 1)["error"]
    assert worker.call(abs, -1) == 1
    monkeypatch.setattr(gpu_timings, "JOB_TIMEOUT_SECONDS", 0.2)
    assert worker.call(time.sleep, 60)["error"].startswith("over")
    assert worker.pid not in [child.pid for child in gpu_timings.multiprocessing.active_children()]
