"""Times the plate reader against the baseline reader of commit 0b94440.

Each version runs this file as a worker in its own process.
"""

import contextlib
import os
import pickle
import site
import subprocess
import sys
import time
from pathlib import Path

import cv2
from cusvm_plates import PlateReader
from threadpoolctl import threadpool_limits

BASELINE_COMMIT = "0b94440"
ROOT = Path(__file__).parents[1]
INSTALL_DIRECTORY = ROOT / "build" / "first-release"


def get_baseline_python():
    """Return the command of an interpreter that imports the baseline version.

    The first call builds that version from the git history.
    """
    if not INSTALL_DIRECTORY.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
        source = f"git+{ROOT.as_uri()}@{BASELINE_COMMIT}"
        subprocess.run(
            [*pip, "--target", INSTALL_DIRECTORY, source],
            env=os.environ | {"CUSVM_CUDA": "OFF"},
            check=True,
        )
    # -S disables the import hook of the current version's editable install.
    path = os.pathsep.join([str(INSTALL_DIRECTORY), *site.getsitepackages()])
    return ["env", f"PYTHONPATH={path}", sys.executable, "-S"]


@contextlib.contextmanager
def start_timing_worker(python_command):
    """Yield a function that returns the CPU time that the worker takes to read an image."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*python_command, "-P", __file__], **pipes) as process:

        def time_read(image):
            pickle.dump(image, process.stdin)
            process.stdin.flush()
            return float(process.stdout.readline())

        yield time_read


def main():
    reader = PlateReader(device="cpu")
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        while sys.stdin.buffer.peek():
            image, start = pickle.load(sys.stdin.buffer), time.thread_time()
            reader.read(image)
            print(time.thread_time() - start, flush=True)


if __name__ == "__main__":
    main()
