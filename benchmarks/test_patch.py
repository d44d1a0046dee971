"""Times scikit-learn scripts from process start to exit, without and with the patch."""

import subprocess
import sys

import numpy as np
from cusvm_plates.engine import to_dense

from benchmarks.measure import time_call, time_command
from benchmarks.parametrize import parametrize_workloads
from benchmarks.report import format_seconds
from benchmarks.workloads import get_workloads

TITLE = "Scripts under the patch"
PATCHED_COMMAND = [sys.executable, "-m", "cusvm_plates"]
SEARCH_SCRIPT = """
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

data = np.load("data.npz")
search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.1, 1, 10]}, n_jobs=2)
search.fit(data["X"], data["y"])
print(f"C = {search.best_params_['svc__C']}, {search.best_score_:.4f}")
"""


def make_row(name, unpatched_seconds, patched_seconds, choices=("-", "-")):
    return {
        "script": name,
        "`python`": format_seconds(unpatched_seconds),
        "`python -m cusvm_plates`": format_seconds(patched_seconds),
        "speed-up": f"{unpatched_seconds / patched_seconds:.1f}x",
        "choice and score": " / ".join(choices),
    }


@parametrize_workloads(get_workloads("a9a"))
def test_search(workload, quick, report, tmp_path):
    X, y, _, _ = workload.limit_rows(1000 if quick else 10_000).load()
    np.savez(tmp_path / "data.npz", X=to_dense(X).astype(float), y=y)
    (tmp_path / "search.py").write_text(SEARCH_SCRIPT)

    def time_script(*python):
        command = [*python, "search.py"]
        return time_call(lambda: subprocess.check_output(command, cwd=tmp_path, text=True).strip())

    def measure_rows():
        (patched_seconds, actual), (unpatched_seconds, expected) = (
            time_script(*PATCHED_COMMAND),
            time_script(sys.executable),
        )
        return [
            make_row(
                f"a search on {len(y):,} rows of a9a",
                unpatched_seconds,
                patched_seconds,
                (expected, actual),
            )
        ]

    report(TITLE, measure_rows)


def test_startup(report, tmp_path):
    def measure_row(name, source):
        (tmp_path / "start.py").write_text(source)
        commands = [sys.executable], PATCHED_COMMAND
        return make_row(
            name, *(time_command(*command, "start.py", cwd=tmp_path) for command in commands)
        )

    scripts = {"empty": "", "`import sklearn.svm`": "import sklearn.svm"}
    report(TITLE, lambda: [measure_row(*script) for script in scripts.items()])
