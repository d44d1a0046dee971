import importlib
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.reference import make_clusters


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """The working directory, with the files `two`, `many` and `values` and their `.t` test sets."""
    monkeypatch.chdir(tmp_path)
    X, y = make_clusters(400, 4)
    X = np.where(abs(X) > 0.5, X.round(3), 0)
    labels = {
        "two": np.where(y > 1, -1, 1),
        "many": np.array([7, -2, 0, 30])[y],
        "values": X[:, 0] ** 2,
    }
    for name, values in labels.items():
        dump_svmlight_file(X[:250], values[:250], name, zero_based=False)
        dump_svmlight_file(X[250:], values[250:], f"{name}.t", zero_based=False)
    return tmp_path


@pytest.fixture
def libsvm_cli():
    """A function that runs a command line of LIBSVM's tools, and returns its stdout."""
    if not shutil.which("svm-train"):
        pytest.skip("LIBSVM's tools (libsvm-tools) are not installed")
    return lambda command_line: (
        subprocess.run(
            f"svm-{command_line}".split(), capture_output=True, text=True, check=True
        ).stdout
    )


@pytest.fixture
def cusvm_cli(capfd):
    """Like `libsvm_cli`, for the cusvm tools. With `expect_failure=True` it returns stderr."""

    def run_command(command_line, expect_failure=False):
        name, *arguments = command_line.split()
        status = importlib.import_module(f"cusvm_plates.cli.svm_{name}").main(arguments)
        out, err = capfd.readouterr()
        assert status == int(expect_failure), err
        return err if expect_failure else out

    return run_command
