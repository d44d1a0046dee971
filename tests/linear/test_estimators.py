"""The linear estimators' interface: errors, files, pickles, conversion and the patch."""

import pickle

import cusvm_plates
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import GPULinearSVC, GPULinearSVR, from_sklearn, to_sklearn
from cusvm_plates.files import write_archive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from tests.linear.cases import make_data, make_model, make_reference, parametrize_settings
from tests.patch.conftest import _unpatch_after_test, recorded_calls  # noqa: F401

# ruff: noqa: F811


@parametrize_settings
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_saved_pickled_and_converted_models_predict_the_same(setting, fit_intercept, tmp_path):
    X, y = make_data(setting)
    X, options = pd.DataFrame(X, columns=list("abcdefghi")), {"fit_intercept": fit_intercept}
    if "tube" not in setting:
        y, options["class_weight"] = np.array(list("xyz"), object)[y], {"x": 2}
    model = make_model(setting, **options).fit(X, y)
    model.save(tmp_path / "model.svm")
    converted = to_sklearn(make_pipeline(model))
    assert b"cusvm" not in pickle.dumps(converted)
    copies = [cusvm_plates.load(tmp_path / "model.svm"), pickle.loads(pickle.dumps(model))]
    for copy in (*copies, from_sklearn(converted)[0], from_sklearn(model.to_sklearn())):
        assert (type(copy), copy.get_params()) == (type(model), model.get_params())
        assert_array_equal(copy.predict(X), model.predict(X), strict=True)
        assert_array_equal(copy.intercept_, model.intercept_, strict=True)
        with pytest.raises(ValueError, match="feature names should match"):
            copy.predict(X.iloc[:, ::-1])
    assert converted.score(X, y) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"parameters": {"kernel": "rbf"}}, {}, "'parameters' is invalid"),
        ({"parameters": {"C": -1}}, {}, "'C' parameter"),
        ({}, {"classes": np.arange(1)}, "two or more labels"),
        ({}, {"coef": np.ones((2, 9))}, "'coef' cannot be"),
        ({}, {"intercept": np.full(3, np.nan)}, "not finite"),
    ],
)
def test_invalid_file_raises_value_error(header, arrays, message, tmp_path):
    archive = GPULinearSVC().fit(*make_data("hinge")).to_archive()
    archive.header |= header
    archive.arrays |= arrays
    write_archive(tmp_path / "model.svm", "svm", archive)
    with pytest.raises(ValueError, match=message):
        cusvm_plates.load(tmp_path / "model.svm")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GPULinearSVC(multi_class="crammer_singer"), "implements only multi_class='ovr'"),
        (GPULinearSVC("l1", "hinge"), "penalty='l1' and loss='hinge' is not supported"),
        (GPULinearSVC("l1", device="cuda"), "solved only on the CPU"),
        (GPULinearSVC(device="gpu"), "device must be"),
        (GPULinearSVC(class_weight={0: np.inf}), "NaN or infinity"),
        (GPULinearSVR(epsilon=-1), "epsilon must not be negative"),
    ],
)
def test_unsupported_setting_raises_value_error(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_data("hinge"))


def test_sparsified_model_predicts_the_same():
    X, y = make_data("l1")
    model = GPULinearSVC("l1", C=0.1).fit(X, y)
    expected = model.decision_function(X)
    assert_allclose(model.sparsify().decision_function(sp.coo_array(X)), expected)


def test_verbose_shows_progress(capsys):
    GPULinearSVC(verbose=1).fit(*make_data("hinge"))
    assert "Training on cpu: 100%" in capsys.readouterr().err


@parametrize_settings
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_patched_fit_matches_liblinear(setting, container, fit_intercept, recorded_calls):
    X, y = make_data(setting, 400, 180)
    options = {"fit_intercept": fit_intercept, "tol": 1e-7, "max_iter": 10**6}
    options |= {"intercept_scaling": 2} | ({} if "tube" in setting else {"class_weight": {0: 2}})
    arguments = container(X), y, np.arange(400) % 3
    expected = make_reference(setting, **options).fit(*arguments)
    cusvm_plates.patch_sklearn()
    actual = make_reference(setting, **options).fit(*arguments)
    assert recorded_calls() == [f"{type(actual).__name__}.fit ran on cpu"]
    assert [*map(type, vars(actual).values())] == [*map(type, vars(expected).values())]
    assert_allclose(actual.coef_, expected.coef_, atol=1e-3, strict=True)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-3, strict=True)


def test_patched_fit_warns_only_without_convergence(recwarn):
    X, y = make_data("hinge", 600)
    cusvm_plates.patch_sklearn()
    LinearSVC(max_iter=LinearSVC().fit(X, y).n_iter_).fit(X, y)
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="Liblinear failed"):
        assert LinearSVC(max_iter=1).fit(X, y).n_iter_ == 1


@pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated")
def test_patch_leaves_other_calls_to_scikit_learn(recorded_calls):
    X, y = make_data("hinge", 400, class_count=2)
    fits = [
        lambda: LinearSVC().fit(X[:20], y[:20]),
        lambda: LinearSVC(multi_class="crammer_singer", random_state=0).fit(X, y),
        lambda: LogisticRegression(solver="liblinear").fit(X, y),
    ]
    expected = [fit().coef_ for fit in fits]
    cusvm_plates.patch_sklearn()
    assert_array_equal([fit().coef_ for fit in fits], expected)
    assert recorded_calls() == [
        "LinearSVC.fit ran on scikit-learn (small input)",
        "LinearSVC.fit ran on scikit-learn (crammer_singer)",
    ]
