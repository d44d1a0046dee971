"""The entry points that enable the patch, and its propagation to child processes."""

import re
import subprocess
import sys

import cusvm_plates
import pytest
from joblib import Parallel, delayed
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from tests.reference import make_clusters

PRINT_MAIN_MODULE_SCRIPT = """
import atexit, sys
main = sys.modules["__main__"]
print(__name__, sys.argv, sys.path[0], __file__, __package__, vars(main) is globals())
print([name for name in ("numpy", "sklearn", "joblib") if name in sys.modules])
atexit.register(lambda: print(sys.modules["__main__"] is main))
sys.exit(3)
"""
SMALL_INPUT = "scikit-learn (small input)"
SPAWN_SCRIPT = """
import logging, multiprocessing, sys
from sklearn.svm import SVR

def fit():
    logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
    SVR().fit([[0], [1], [2]], [0, 1, 2])

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=fit)
    child.start()
    SVR().fit([[0], [1]], [0, 1]).predict([[0]] * 1500)
    child.join()
"""


def run_python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("program", [["tool/run.py"], ["-m", "tool.run"], ["-m", "tool"], ["tool"]])
def test_launcher_runs_program_like_python(program, tmp_path):
    (tmp_path / "tool").mkdir()
    for name in ("run", "__main__"):
        (tmp_path / "tool" / f"{name}.py").write_text(PRINT_MAIN_MODULE_SCRIPT)
    command = [*program, "--summary", "--", "-m", "-h", "a b"]
    expected, actual = (
        run_python(*launcher, *command, cwd=tmp_path) for launcher in ([], ["-m", "cusvm_plates"])
    )
    assert (actual.returncode, actual.stdout, actual.stderr) == (3, expected.stdout, "")
    assert actual.stdout.endswith("[]\nTrue\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a script, or a module after -m, is required"),
        (["absent.py"], "'absent.py' does not exist"),
        (["-m", "absent"], "No module named absent"),
        (["--device", "gpu", "."], "device must be"),
    ],
)
def test_launcher_with_invalid_arguments_prints_error(arguments, message, tmp_path):
    result = run_python("-m", "cusvm_plates", *arguments, cwd=tmp_path)
    assert result.returncode > 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_launcher_patches_later_import_and_spawned_process_and_prints_summary(tmp_path):
    (tmp_path / "script.py").write_text(SPAWN_SCRIPT)
    result = run_python("-m", "cusvm_plates", "--summary", "script.py", cwd=tmp_path)
    assert re.fullmatch(
        r"SVR.fit ran on scikit-learn \(small input\): 3 rows in \S+ s\n", result.stdout
    ), result.stderr
    assert [re.split(r"\s{2,}", line)[:-1] for line in result.stderr.splitlines()[1:]] == [
        ["SVR.fit", SMALL_INPUT, "1", "2"],
        ["SVR.predict", SMALL_INPUT, "1", "1,500"],
    ]


def test_existing_joblib_workers_follow_patch_state(recorded_calls):
    def is_patched():
        return hasattr(SVC._dense_fit, "__wrapped__")

    X, y = make_clusters(90)
    expected = cross_val_score(SVC(), X, y, cv=3, n_jobs=2)
    cusvm_plates.patch_sklearn()
    assert cross_val_score(SVC(), X, y, cv=3, n_jobs=2).tolist() == expected.tolist()
    calls = ["fit"] * 3 + ["predict"] * 3
    assert sorted(recorded_calls()) == [
        f"SVC.{call} ran on {SMALL_INPUT} in a worker" for call in calls
    ]
    assert Parallel(2)(delayed(is_patched)() for _ in range(4)) == [True] * 4
    cusvm_plates.unpatch_sklearn()
    assert Parallel(2)(delayed(is_patched)() for _ in range(4)) == [False] * 4


def test_ipython_hooks_enable_and_disable_patch(recorded_calls):
    cusvm_plates.load_ipython_extension(None)
    model = SVC().fit([[0], [1]], [3, 4])
    cusvm_plates.unload_ipython_extension(None)
    assert model.predict([[1]]) == 4
    assert recorded_calls() == [f"SVC.fit ran on {SMALL_INPUT}"]
