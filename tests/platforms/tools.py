"""Runs programs in the checkout, and installs from conda-forge those that Debian lacks."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD_DIRECTORY = ROOT / "build" / "platforms"
MACOS_VERSION = "15.0"


def run_command(*command, **options):
    """Run `command` in the checkout. pytest captures its output and shows it on failure."""
    return subprocess.run([str(argument) for argument in command], cwd=ROOT, check=True, **options)


def capture_output(*command, **options):
    return run_command(*command, stdout=subprocess.PIPE, text=True, **options).stdout


def create_conda_environment(prefix, package, platform="linux-64"):
    if not (prefix / "conda-meta").exists():
        create_command = "micromamba", "create", "-qy", "--no-pyc", "-c", "conda-forge"
        environment = os.environ | {"CONDA_OVERRIDE_OSX": MACOS_VERSION}
        run_command(*create_command, "-p", prefix, "--platform", platform, package, env=environment)
    return prefix
