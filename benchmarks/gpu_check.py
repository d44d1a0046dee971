"""`make gpu-check`: builds, times, tests and sanitizes the CUDA path, and writes one JSON report.

It imports only the standard library, because it starts before anything is built.
"""

import argparse
import importlib.machinery
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import DATA_DIRECTORY, REPORT_DIRECTORY, ROOT

BUILD_DIRECTORY = ROOT / "build" / "gpu-check"
REPORT_NAME = "gpu-check.json"
BUILD_TIMEOUT_SECONDS = 900
# The timings run alone, and then the checks run concurrently: five minutes at most in total.
TIMING_SECONDS = 150
TIMING_TIMEOUT_SECONDS = 175
CHECK_TIMEOUT_SECONDS = 120
KEPT_LINE_COUNT = 60
# The arguments of gpu_jobs for each run of compute-sanitizer, by tool and group of kernels.
SANITIZER_JOBS = {
    **{tool: ["run_all_kernels", "cuda"] for tool in ("memcheck", "synccheck", "initcheck")},
    **{
        f"racecheck {group}": ["run_kernel_group", "cuda", group]
        for group in ("wide", "narrow", "sparse", "small", "vision")
    },
}


class GpuCheck:
    """Runs steps, and saves the report after each, so an interrupted run leaves its results."""

    def __init__(self, report_path):
        self.report_path = report_path
        self.report = {"steps": {}}
        self.environment = dict(os.environ)
        self._lock = threading.Lock()

    def has_passed(self):
        return all(step["passed"] for step in self.report["steps"].values())

    def save_report(self):
        self.report_path.write_text(json.dumps(self.report, indent=1) + "\n")

    def run_step(self, title, command, timeout):
        """Returns whether the command passed. A timeout also ends the command's children."""
        print(f"{title} ...\n", end="", flush=True)  # one write, because steps run concurrently
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            options = {"cwd": ROOT, "env": self.environment, "stdout": log, "stderr": log}
            try:
                with subprocess.Popen(command, process_group=0, **options) as process:
                    try:
                        status = process.wait(timeout)
                    except BaseException:
                        os.killpg(process.pid, signal.SIGKILL)
                        raise
                error = f"exit status {status}" if status else None
            except (OSError, subprocess.TimeoutExpired) as exception:
                error = str(exception)
            log.seek(0)
            output = log.read().splitlines()[-KEPT_LINE_COUNT:]
        with self._lock:
            self.report["steps"][title] = {
                "passed": error is None,
                "error": error,
                "seconds": round(time.monotonic() - start, 1),
                "output": output,
            }
            self.save_report()
        return error is None

    def build_modules(self, output_directory, architectures):
        """Builds the extension modules for this Python. Without `architectures`, omits CUDA."""
        pybind11 = subprocess.getoutput(f'"{sys.executable}" -m pybind11 --cmakedir')
        settings = {
            "CUSVM_CUDA": "ON" if architectures else "OFF",
            "CMAKE_CUDA_ARCHITECTURES": architectures or "",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11,
        }
        directory = BUILD_DIRECTORY / sys.implementation.cache_tag
        steps = {
            "Configure": [
                "-S",
                ROOT,
                "-B",
                directory,
                *(f"-D{k}={v}" for k, v in settings.items()),
            ],
            "Build": ["--build", directory, "--parallel", str(os.cpu_count())],
            "Install": ["--install", directory, "--prefix", output_directory],
        }
        return all(
            self.run_step(title, ["cmake", *arguments], BUILD_TIMEOUT_SECONDS)
            for title, arguments in steps.items()
        )

    def assemble_package(self, module_paths, site_directory):
        """The later steps import this checkout's Python code with these extension modules."""
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "python", site_directory, ignore=ignored, dirs_exist_ok=True)
        for path in module_paths:
            shutil.copy(path, site_directory / "cusvm_plates")
        paths = filter(None, [str(site_directory), os.environ.get("PYTHONPATH")])
        self.environment["PYTHONPATH"] = os.pathsep.join(paths)

    def measure(self, device, timings_path):
        command = [sys.executable, "-u", "-m", "benchmarks.gpu_timings", device, timings_path]
        self.run_step("Timings", [*command, str(TIMING_SECONDS)], TIMING_TIMEOUT_SECONDS)
        if timings_path.exists():
            self.report |= json.loads(timings_path.read_text())
            self.save_report()

    def run_checks(self, device):
        python, is_gpu = [sys.executable, "-u", "-m"], device == "cuda"
        jobs = [*python, "benchmarks.gpu_jobs"]
        tests = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests", "--on-device"]
        if importlib.util.find_spec("xdist"):
            tests += ["-n", str(max(os.cpu_count() // 3, 1))]
        commands = {f"Tests on {device}": python + tests}
        for name, arguments in SANITIZER_JOBS.items() if is_gpu else ():
            sanitizer = ["compute-sanitizer", "--tool", name.split()[0], "--error-exitcode", "1"]
            commands[f"compute-sanitizer {name}"] = [*sanitizer, *jobs, *arguments]
        for job in ("check_fork", "check_ctrl_c", "check_cupy" if is_gpu else "run_all_kernels"):
            commands[job] = [*jobs, job, device]
        with ThreadPoolExecutor(len(commands)) as pool:
            for title, command in commands.items():
                pool.submit(self.run_step, title, command, CHECK_TIMEOUT_SECONDS)


def find_modules(package_directory):
    """The extension modules for this Python, at any depth."""
    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    return [path for name in ("_cpu", "_cuda") for path in package_directory.rglob(name + suffix)]


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run"
    )
    parser.add_argument(
        "--data", type=Path, default=DATA_DIRECTORY, help="the directory that holds svm/"
    )
    parser.add_argument(
        "--report", type=Path, default=REPORT_DIRECTORY, help="the output directory"
    )
    packages = parser.add_mutually_exclusive_group()
    packages.add_argument("--package", type=Path, help="a directory with prebuilt modules")
    packages.add_argument("--build-only", type=Path, help="build a --package directory, and exit")
    options = parser.parse_args(arguments)
    if not options.build_only and not any(options.data.glob("svm/*.npz")):
        parser.error(
            f"there are no data sets in {options.data}/svm. Name their parent with --data."
        )
    if options.package and not find_modules(options.package):
        parser.error(
            f"--package {options.package} has no modules for {sys.implementation.cache_tag}. "
            "Run --build-only with that version of Python."
        )
    return options


def main(arguments=None):
    options = parse_options(arguments)
    options.report.mkdir(parents=True, exist_ok=True)
    check = GpuCheck(options.report / REPORT_NAME)
    is_gpu = options.device == "cuda"
    architectures = os.environ.get("CUDAARCHS", "all-major" if options.build_only else "native")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        package = options.package or options.build_only or directory / "modules"
        if not options.package:
            check.build_modules(package.resolve(), architectures if is_gpu else None)
        if options.build_only or not check.has_passed():
            for title, step in check.report["steps"].items():
                print(f"{title}: {step['error'] or 'passed'}", *step["output"][-20:], sep="\n")
            return int(not check.has_passed())
        check.assemble_package(find_modules(package), directory / "site")
        check.environment |= {
            "CUSVM_TEST_DEVICES": options.device,
            "CUSVM_DATA": str(options.data.resolve()),
        }
        if is_gpu:
            query = "--query-gpu=name,driver_version,memory.total"
            check.run_step("GPU", ["nvidia-smi", query, "--format=csv,noheader"], 5)
        check.measure(options.device, directory / "timings.json")
        check.run_checks(options.device)
        command = [sys.executable, "-m", "benchmarks.gpu_report", check.report_path.resolve()]
        subprocess.run(command, cwd=ROOT, env=check.environment, check=True)
    print(f"Saved as {check.report_path}.")
    return int(not check.has_passed())


if __name__ == "__main__":
    sys.exit(main())
