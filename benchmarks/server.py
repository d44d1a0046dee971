"""Runs `cusvm-plates serve` on a free loopback port."""

import contextlib
import subprocess

from benchmarks.measure import get_executable_path


@contextlib.contextmanager
def run_server(*options):
    """Start the server, and yield its URL and its process."""
    command = [get_executable_path("cusvm-plates"), "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.terminate()
