"""Third-party libraries work with the patch when they are used as their documentation describes."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import cusvm_plates
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.reference import SVM_TYPES, make_clusters, make_libsvm_estimator, make_svm_data

pytestmark = pytest.mark.ecosystem
X, y = make_clusters()


def make_svc_pipeline():
    return make_pipeline(StandardScaler(), SVC())


@pytest.mark.usefixtures("without_delegation")
def test_imbalanced_learn_svmsmote_matches_libsvm(recorded_calls):
    from imblearn.over_sampling import SVMSMOTE

    is_sampled = (y == 0) | (np.arange(len(y)) % 4 == 0)
    expected = SVMSMOTE(random_state=0).fit_resample(X[is_sampled], y[is_sampled])
    cusvm_plates.patch_sklearn()
    actual = SVMSMOTE(random_state=0).fit_resample(X[is_sampled], y[is_sampled])
    assert set(recorded_calls()) == {"SVC.fit ran on cpu"}
    assert_array_equal(actual[1], expected[1])
    assert_allclose(actual[0], expected[0])


@pytest.mark.usefixtures("active_patch")
def test_mlflow_autologs_and_saves_patched_model(recorded_calls, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/runs.db")
    mlflow.sklearn.autolog()
    try:
        with mlflow.start_run() as run:
            model = SVC(C=3).fit(X, y)
    finally:
        mlflow.sklearn.autolog(disable=True)
    assert "SVC.fit ran on cpu" in recorded_calls()
    run_record = mlflow.get_run(run.info.run_id)
    assert run_record.data.params["C"] == "3"
    assert run_record.data.metrics["training_accuracy_score"] == model.score(X, y)
    logged_model = mlflow.sklearn.load_model(
        f"models:/{run_record.outputs.model_outputs[0].model_id}"
    )
    assert_array_equal(logged_model.predict(X), model.predict(X))

    model = make_svc_pipeline().fit(X, y)
    mlflow.sklearn.save_model(model, "saved")
    assert "cusvm" not in Path("saved/requirements.txt").read_text()
    assert_array_equal(mlflow.pyfunc.load_model("saved").predict(X), model.predict(X))


@pytest.mark.parametrize("svm_type", SVM_TYPES)
@pytest.mark.usefixtures("active_patch")
def test_skops_loads_patched_model_without_trusted_types(svm_type):
    import skops.io

    X, y = make_svm_data(svm_type)
    model = make_pipeline(StandardScaler(), make_libsvm_estimator(svm_type)).fit(X, y)
    assert_array_equal(skops.io.loads(skops.io.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("svm_type", SVM_TYPES)
@pytest.mark.usefixtures("active_patch")
def test_onnx_export_matches_patched_model(svm_type):
    import onnxruntime
    import skl2onnx

    X, y = make_svm_data(svm_type)
    model = make_pipeline(StandardScaler(), make_libsvm_estimator(svm_type)).fit(X, y)
    X_test = (X + 0.1).astype(np.float32)
    session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, X_test).SerializeToString())
    assert_allclose(session.run(None, {"X": X_test})[0].ravel(), model.predict(X_test), atol=1e-4)


def test_ipython_extension_enables_and_disables_patch(tmp_path):
    cell = """
from sklearn.svm import SVC
import logging; logging.basicConfig(level="INFO")
%load_ext cusvm_plates
SVC().fit([[0], [1]], [0, 1])
%unload_ext cusvm_plates
SVC().fit([[0], [1], [2]], [0, 1, 1])
"""
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cell]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.findall(r"SVC.fit ran on [^:]+: (\d)", result.stderr) == ["2"]


@pytest.mark.usefixtures("active_patch")
def test_pickled_search_predicts_without_cusvm_plates(tmp_path):
    search = GridSearchCV(make_svc_pipeline(), {"svc__C": [0.1, 10]}, n_jobs=2).fit(X, y)
    joblib.dump((search, X, search.predict(X)), tmp_path / "search.pickle")
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if "cusvm" not in package.name:
            (tmp_path / package.name).symlink_to(package)
    program = """
import importlib.util, joblib
search, X, expected = joblib.load("search.pickle")
print(importlib.util.find_spec("cusvm_plates"), (search.predict(X) == expected).all())
"""
    output = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path)
    assert output.split() == [b"None", b"True"]


def run_with_patch(*arguments, cwd):
    command = [sys.executable, "-m", "cusvm_plates", "--summary", *arguments]
    environment = os.environ | {"MPLBACKEND": "agg"}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_sklearn_test_suite_has_only_documented_failures(tmp_path):
    result = run_with_patch("-m", "pytest", "-q", "--pyargs", "sklearn.svm", cwd=tmp_path)
    docs = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text()
    failed = set(re.findall(r"^FAILED .*?::(\w+)", result.stdout, re.MULTILINE))
    assert failed == set(re.findall(r"`(test_\w+)` \| \d+ \| yes", docs))
    svm_types = [*SVM_TYPES, "LinearSVC", "LinearSVR"]
    assert {f"{svm_type}.fit" for svm_type in svm_types} <= set(result.stderr.split())


# Only scikit-learn's source distribution contains its examples.
SKLEARN_SOURCE_DIRECTORY = os.environ.get("SKLEARN_SOURCE")


@pytest.mark.parametrize(
    "path",
    sorted(Path(SKLEARN_SOURCE_DIRECTORY).glob("examples/svm/*.py"))
    if SKLEARN_SOURCE_DIRECTORY
    else [],
)
def test_sklearn_example_runs_without_warnings(path, tmp_path):
    result = run_with_patch(path.resolve(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr.replace("UserWarning: FigureCanvasAgg", "")
    uses_svm = re.search(r"\b(LinearSVC|SVC|SVR|OneClassSVM)\(", path.read_text())
    assert (".fit " in result.stderr) == bool(uses_svm)
