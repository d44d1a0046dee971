"""Runs tests/native/exercise.cpp under the sanitizers. `make sanitize` builds it."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from tests.conftest import NATIVE_BUILD_DIRECTORY

BARRIERS = [
    (path.name, line_number)
    for path in sorted((Path(__file__).parents[2] / "csrc").rglob("*.cu*"))
    for line_number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line
]
pytestmark = pytest.mark.sanitizer


def run_exercise(sanitizer, device, **environment):
    environment |= {"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}
    command = [NATIVE_BUILD_DIRECTORY / f"exercise_{sanitizer}", device]
    # Older sanitizers cannot start with the high-entropy ASLR of newer kernels.
    disable_aslr = ["setarch", platform.machine(), "-R"]
    if subprocess.run([*disable_aslr, "true"], capture_output=True).returncode == 0:
        command = disable_aslr + command
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_sanitizer_reports_no_error(sanitizer, device):
    process = run_exercise(sanitizer, device)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(("file_name", "line_number"), BARRIERS)
def test_missing_barrier_is_detected(file_name, line_number):
    process = run_exercise(
        "thread", "cuda", CUSVM_SKIP_FILE=file_name, CUSVM_SKIP_LINE=str(line_number)
    )
    assert process.returncode != 0
    assert any(
        marker in process.stderr for marker in ("ThreadSanitizer", "CUDA emulator", "failed:")
    )
