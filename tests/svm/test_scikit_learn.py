"""Runs the estimators through scikit-learn's meta-estimators, checks and test suite."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from cusvm_plates import GPUSVC, GPUSVR, GPULinearSVC, GPULinearSVR, GPUNuSVC
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.workloads import DATA_DIRECTORY
from tests.reference import SVM_TYPES, make_clusters, make_estimator


def get_expected_failed_checks(estimator):
    names = [
        f"check_sample_weight_equivalence_on_{container}_data" for container in ("dense", "sparse")
    ]
    if isinstance(estimator, GPUNuSVC):
        names.append("check_class_weight_classifiers")
    return dict.fromkeys(names, "scikit-learn's class fails it too")


@parametrize_with_checks(
    [make_estimator(svm_type) for svm_type in [*SVM_TYPES, "SVDD"]]
    + [GPUSVC(multiclass="tree"), GPUSVC(multiclass="ovr")],
    expected_failed_checks=get_expected_failed_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_with_checks([GPULinearSVC(), GPULinearSVR()])
def test_linear_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learn_svm_suite_fails_only_documented_tests():
    runner = DATA_DIRECTORY.parent / "checks" / "sklearn_suite.py"
    if not runner.exists():
        pytest.skip(f"{runner} is absent")
    docs = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text()
    if f"tests of scikit-learn {sklearn.__version__.rsplit('.', 1)[0]}." not in docs:
        pytest.skip("the docs list the tests of another version, which has other tests")
    command = [
        sys.executable,
        runner,
        "cusvm_plates",
        *(f"{svm_type}=GPU{svm_type}" for svm_type in SVM_TYPES),
    ]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert set(re.findall(r"FAIL .*?::(\w+)", report)) == set(re.findall(r"`(test_\w+)`", docs))
    assert "\n0 passes trained with" in report


@pytest.mark.parametrize("svm_type", [*SVM_TYPES, "LinearSVC", "LinearSVR"])
def test_default_parameters_match_scikit_learn(svm_type):
    expected, actual = (
        getattr(sklearn.svm, svm_type)().get_params(),
        make_estimator(svm_type).get_params(),
    )
    assert {name for name in expected if actual[name] != expected[name]} <= {
        "cache_size",
        "probability",
    }


def test_parallel_grid_search_over_pipeline_matches_scikit_learn():
    X, y = make_clusters()
    actual, expected = (
        GridSearchCV(
            make_pipeline(StandardScaler(), estimator), {f"{name}__C": [0.1, 10]}, n_jobs=2
        ).fit(X, y)
        for estimator, name in ((GPUSVC(), "gpusvc"), (SVC(), "svc"))
    )
    assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in (actual, expected)), atol=0.004
    )
    assert_array_equal(pickle.loads(pickle.dumps(actual)).predict(X), actual.predict(X))


def test_sample_weight_is_routed():
    X, y = make_clusters()
    with sklearn.config_context(enable_metadata_routing=True):
        model = GPUSVC().set_fit_request(sample_weight=True)
        make_pipeline(model).fit(X, y, sample_weight=y != 2)
    assert model.classes_.tolist() == [0, 1]


def test_dataframe_feature_names_are_validated():
    X, y = make_clusters()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = GPUSVC().fit(frame, pd.Series(y).map({0: "x", 1: "y", 2: "z"}))
    assert model.feature_names_in_.tolist() == list("abcdefgh")
    assert set(model.predict(frame)) == set("xyz")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(("value", "message"), [(np.nan, "contains NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("gamma", ["scale", 0.1])
def test_non_finite_values_raise_and_keep_model(value, message, gamma, device):
    X, y = make_clusters()
    model = GPUSVC(device=device, gamma=gamma).fit(X, y)
    expected, X_invalid = model.predict(X), X.copy()
    X_invalid[201, 3] = value
    with pytest.raises(ValueError, match=message):
        model.predict(X_invalid)
    with pytest.raises(ValueError, match=message):
        model.fit(X_invalid, y + 5)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: GPUSVC().fit(X, 0 * y), "greater than one; got 1 class"),
        (lambda X, y: GPUSVC().fit(X, y[1:]), "inconsistent numbers of samples"),
        (lambda X, y: GPUSVC().fit(X, X[:, 0]), "Unknown label type"),
        (lambda X, y: GPUSVC().fit(X, y, y[1:]), "incompatible shapes"),
        (lambda X, y: GPUSVC().fit(X, y).predict(X[:, 1:]), "expecting 8 features"),
        (lambda X, y: GPUSVC(C=0).fit(X, y), "'C' parameter of GPUSVC"),
        (lambda X, y: GPUSVC(device="gpu").fit(X, y), "device must be"),
        (lambda X, y: GPUSVC(n_jobs=0).fit(X, y), "'n_jobs' parameter"),
        (lambda X, y: GPUSVC().fit(np.zeros((6000, 1)), np.arange(6000)), "6000 classes"),
        (lambda X, y: GPUNuSVC(nu=0.9).fit(X, y > 0), "allow at most 0.6"),
        (lambda X, y: GPUSVR().fit(X, np.where(y, np.nan, 0)), "y contains NaN"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(*make_clusters())


def test_failed_first_fit_leaves_estimator_unfitted():
    model = GPUSVC()
    with pytest.raises(ValueError, match="class"):
        model.fit([[0], [1]], [1, 1])
    with pytest.raises(NotFittedError):
        model.predict([[0]])
