"""Tests each installation method outside the checkout. `make packages` runs these tests."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from benchmarks import DATA_DIRECTORY

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.packaging

TRAIN_SCRIPT = """
import sys
sys.path[:0] = sys.argv[1:]
import cusvm_plates
assert cusvm_plates.__file__.startswith(sys.argv[1])
print(cusvm_plates.GPUSVC().fit([[0], [1]], [3, 4]).predict([[0.9]]))
print(cusvm_plates.PlateReader().read(cusvm_plates.generate_photo(["京A12345"])[0])[0].text)
"""
SERVE_SCRIPT = """
import os, subprocess, sys
sys.path[:0] = sys.argv[1:]
import cv2, httpx
from cusvm_plates import VehicleTypeClassifier, generate_photo, generate_silhouette
command = [sys.executable, "-S", f"{sys.argv[1]}/bin/cusvm-plates", "serve", "--port", "0"]
server = subprocess.Popen(command, stdout=-1, text=True, env={"PYTHONPATH": ":".join(sys.argv[1:])})
try:
    client = httpx.Client(base_url=server.stdout.readline().split()[-1], trust_env=False)
    image = cv2.imencode(".png", generate_photo(["京A12345"])[0])[1].tobytes()
    print(
        *(client.get(path).status_code for path in ("", "static/page.js")),
        client.post("api/read", content=image).json()[0]["plates"][0]["text"],
        VehicleTypeClassifier.load().vote([generate_silhouette("truck", 1)]),
    )
finally:
    server.kill()
"""


def run_python(*arguments, cwd=ROOT):
    process = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_wheel_installs_and_trains(tmp_path):
    """The wheel is built offline, and includes CUDA if nvcc is installed."""
    offline_flags = ["--no-build-isolation", "--no-index", "--no-deps", "-Cbuild-dir=build/package"]
    run_python("-m", "pip", "wheel", *offline_flags, "--wheel-dir", tmp_path, ".")
    site_directory, wheel = tmp_path / "site", next(tmp_path.glob("*.whl"))
    run_python("-m", "pip", "install", "--no-deps", "--target", site_directory, wheel, cwd=tmp_path)
    # -S prevents the checkout's editable install from being imported.
    paths = site_directory, sysconfig.get_path("platlib")
    assert run_python("-S", "-c", TRAIN_SCRIPT, *paths, cwd=tmp_path) == "[4]\n京A12345\n"
    assert (site_directory / "bin" / "cusvm-train").exists()
    assert run_python("-S", "-c", SERVE_SCRIPT, *paths, cwd=tmp_path) == "200 200 京A12345 truck\n"


MNIST_SCRIPT = """
import sys, numpy as np
from cusvm_plates import GPUSVC
data = np.load(sys.argv[1])
model = GPUSVC(C=10, gamma=0.02).fit(data["X_train"] / 255, data["y_train"])
print(model.score(data["X_test"] / 255, data["y_test"]))
"""


def test_readme_install_command_needs_only_system_tools(tmp_path):
    """Install the sdist in a new environment, without the CMake and Ninja that `make` installs.

    numba is installed too, because it lags behind NumPy and many libraries depend on it.
    """
    command = re.search(r"^pip install [^#\n]*", (ROOT / "README.md").read_text(), re.MULTILINE)[0]
    run_python("-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "source")
    run_python("-m", "venv", tmp_path / "new")
    system_paths = [
        directory for directory in os.get_exec_path() if not directory.startswith(sys.prefix)
    ]
    source_directory = next((tmp_path / "source").iterdir())
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tmp_path / "new" / "bin"), *system_paths]),
        # With the checkout's relative paths, a compiler cache reuses the checkout's objects.
        "CCACHE_BASEDIR": str(source_directory),
        "SKBUILD_BUILD_DIR": "build/package",
    }

    def run_command(*arguments, cwd=tmp_path):
        process = subprocess.run(
            arguments, cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_command(*command.split(), "numba", cwd=source_directory)
    run_command("python", "-c", "import numba")
    assert run_command("python", "-c", TRAIN_SCRIPT, tmp_path / "new") == "[4]\n京A12345\n"
    if shutil.which("nvcc"):
        run_command("python", "-c", "import cusvm_plates._cuda")
    if (DATA_DIRECTORY / "svm" / "mnist.npz").exists():
        assert (
            float(run_command("python", "-c", MNIST_SCRIPT, DATA_DIRECTORY / "svm" / "mnist.npz"))
            > 0.985
        )
