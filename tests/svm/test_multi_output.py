"""Compares a fit to a 2D y with scikit-learn's wrappers around one fit per column."""

import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cusvm_plates import (
    GPUSVC,
    GPUSVCCV,
    GPUSVR,
    GPUSVRCV,
    GPUNuSVC,
    GPUNuSVR,
    load,
    patch_sklearn,
    unpatch_sklearn,
)
from cusvm_plates.engine import _multi_output, model_from_archive
from cusvm_plates.engine.fallback._problem import FallbackProblem
from cusvm_plates.files import _archive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.svm import SVC, SVR

from tests.cuda import fake_cupy

both_types = pytest.mark.parametrize("svm_class", [GPUSVC, GPUSVR])


def make_data(svm, row_count=80, output_count=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6))
    Y = X @ rng.normal(size=(6, output_count)) + rng.normal(size=(row_count, output_count))
    return X, (Y > 0.5).astype(int) if is_classifier(svm) else Y


def fit_per_column(svm, X, Y, sample_weight=None):
    wrapper_class = OneVsRestClassifier if is_classifier(svm) else MultiOutputRegressor
    with config_context(enable_metadata_routing=True):
        wrapper = wrapper_class(clone(svm).set_fit_request(sample_weight=True))
        return wrapper.fit(X, Y, sample_weight=sample_weight)


def assert_same_answers(actual, expected, X, Y, atol=1e-4):
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(expected, method):
            assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=atol)
    assert actual.score(X, Y) == pytest.approx(expected.score(X, Y), abs=atol)


@both_types
def test_answers_match_libsvm(svm_class, device):
    svm = svm_class(tol=1e-4, device=device)
    X, Y = make_data(svm, 300, 2)
    reference = (SVC if is_classifier(svm) else SVR)(tol=1e-6)
    assert_same_answers(svm.fit(X, Y), fit_per_column(reference, X, Y), X, Y, atol=1e-3)


@pytest.mark.parametrize(
    "svm",
    [
        GPUSVC(class_weight="balanced", probability=True, random_state=0),
        GPUSVC(C=0.01, class_weight={1: 3}, probability=True, random_state=1),
        GPUSVC(kernel="linear", multiclass="tree", decision_function_shape="ovo"),
        GPUNuSVC(nu=0.3, probability=True, random_state=0),
        GPUSVR(kernel="linear", epsilon=0.5),
        GPUSVR(kernel=rbf_kernel),
        GPUSVR(kernel=rbf_kernel, cache_size=0.01),
        GPUSVC(kernel="precomputed"),
        GPUNuSVR(),
    ],
    ids=lambda svm: type(svm).__name__,
)
def test_weighted_answers_match_one_fit_per_column(svm):
    svm = clone(svm).set_params(tol=1e-7)
    X, Y = make_data(svm)
    X = rbf_kernel(X) if svm.kernel == "precomputed" else X
    weights = np.arange(len(X)) % 4
    assert_same_answers(svm.fit(X, Y, weights), fit_per_column(svm, X, Y, weights), X, Y)


@both_types
def test_attributes_have_one_row_per_output(svm_class):
    svm = svm_class(kernel="linear", tol=1e-7)
    X, Y = make_data(svm, output_count=2)
    svm.fit(sp.csr_array(X), Y)
    singles = fit_per_column(svm, X, Y).estimators_
    assert_allclose(svm.coef_.toarray(), [single.coef_[0] for single in singles], atol=1e-5)
    assert_allclose(svm.intercept_, [single.intercept_[0] for single in singles], atol=1e-5)
    assert_array_equal(svm.n_support_, [single.n_support_.squeeze() for single in singles])
    assert_array_equal(svm.support_, np.union1d(*(single.support_ for single in singles)))
    assert_allclose(svm.dual_coef_ @ X[svm.support_], svm.coef_.toarray())
    assert svm.n_iter_.shape == (2,)


@pytest.mark.parametrize("convert", [pd.DataFrame, sp.csr_array, sp.coo_matrix, np.ndarray.tolist])
def test_indicator_containers_give_same_predictions(convert):
    X, Y = make_data(GPUSVC())
    expected, labels = GPUSVC().fit(X, Y), convert(Y == 1)
    actual = pickle.loads(pickle.dumps(GPUSVC().fit(X, labels)))
    predicted = actual.predict(X)
    assert sp.issparse(predicted) == sp.issparse(labels)
    assert_array_equal(sp.csr_array(predicted).toarray(), expected.predict(X))
    assert actual.score(X, labels) == expected.score(X, Y)
    assert_array_equal(actual.classes_, [0, 1, 2])


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize("output_count", [2, 4])
def test_constant_labels_are_predicted(output_count):
    svm = GPUSVC(probability=True, random_state=0, tol=1e-7)
    X, Y = make_data(svm, output_count=output_count)
    Y[:, -2:] = 0, 1  # After a constant first column, OneVsRestClassifier's threshold is 0.5.
    with pytest.warns(UserWarning, match=rf"columns \[. {output_count - 1}\] of y"):
        svm.fit(X, Y)
    assert_same_answers(pickle.loads(pickle.dumps(svm)), fit_per_column(svm, X, Y), X, Y)


@both_types
def test_column_vector_is_one_output(svm_class):
    X, Y = make_data(svm_class(), output_count=1)
    with pytest.warns(DataConversionWarning):
        assert svm_class().fit(X, Y).predict(X).shape == (len(X),)


def test_convergence_warning_points_at_caller():
    with pytest.warns(ConvergenceWarning) as records:
        assert GPUSVR(max_iter=1).fit(*make_data(GPUSVR())).fit_status_ == 1
    assert [record.filename for record in records] == [__file__]


def test_cupy_input_gives_cupy_indicators(emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    svm = GPUSVC(tol=0.5, probability=True)  # At this tol, some rows are rechecked in float64.
    X, Y = make_data(svm, 40, 2)
    svm.fit(fake_cupy.asarray(X), fake_cupy.asarray(Y))
    assert_array_equal(svm.predict(fake_cupy.asarray(X)).get(), svm.decision_function(X) > 0)
    assert_allclose(svm.predict_proba(fake_cupy.asarray(X)).get(), svm.predict_proba(X))


@both_types
def test_warm_start_resumes_each_output(svm_class):
    svm = svm_class(warm_start=True)
    X, Y = make_data(svm)
    weights = np.arange(len(X)) % 4
    cold_step_counts = svm.fit(X, Y, weights).n_iter_
    assert (svm.fit(X, Y, weights).n_iter_ < cold_step_counts / 10).all()
    svm.set_params(C=3, tol=1e-7).fit(X, Y[:, ::-1])
    assert_same_answers(svm, fit_per_column(svm, X, Y[:, ::-1]), X, Y)


@both_types
def test_result_does_not_depend_on_batches_or_threads(svm_class, monkeypatch):
    X, Y = make_data(svm_class(), 300, 5)
    expected = svm_class(n_jobs=2).fit(X, Y)
    monkeypatch.setattr(_multi_output, "MAX_BATCH_ENTRY_COUNT", 0)
    monkeypatch.setattr(_multi_output, "MIN_BATCH_OUTPUT_COUNT", 2)
    assert_array_equal(svm_class(n_jobs=1).fit(X, Y).dual_coef_, expected.dual_coef_)


def test_fallback_uses_targets_of_each_output(monkeypatch):
    calls, solve_full = [], FallbackProblem.solve_full
    monkeypatch.setattr(
        FallbackProblem, "solve_full", lambda *args: calls.append(args) or solve_full(*args)
    )
    svm = GPUSVR(kernel="linear", C=1000)
    X, Y = make_data(svm, 200)
    svm.fit(X, Y)
    assert len(calls) >= 3
    assert_same_answers(svm, fit_per_column(svm, X, Y), X, Y, atol=1e-2)


def test_kernel_values_are_computed_once_for_all_outputs():
    value_counts = []

    def count_kernel_values(A, B):
        value_counts.append(len(A) * len(B))
        return rbf_kernel(A, B)

    svm = GPUSVC(kernel=count_kernel_values)
    X, Y = make_data(svm, 300, 10)
    svm.fit(X, Y)
    assert sum(value_counts) < 1.5 * len(X) ** 2
    value_counts.clear()
    svm.predict(X)
    assert sum(value_counts) <= len(X) ** 2


@pytest.mark.parametrize("svm", [GPUSVC(probability=True, class_weight="balanced"), GPUSVR()])
@pytest.mark.parametrize("output_count", [2, 3])
def test_model_file_round_trips_and_needs_version_3(svm, output_count, monkeypatch):
    X, Y = make_data(svm, output_count=output_count)
    svm, file = clone(svm).fit(X, Y), io.BytesIO()
    svm.save(file)
    assert_same_answers(load(io.BytesIO(file.getvalue())), svm, X, Y, atol=0)
    archive = svm.to_archive()
    archive.arrays["intercept"] = archive.arrays["intercept"][1:]
    with pytest.raises(ValueError, match="the array 'intercept'"):
        model_from_archive(archive)
    monkeypatch.setattr(_archive, "MAX_FORMAT_VERSION", 2)
    with pytest.raises(ValueError, match="format version 3"):
        load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(("search_class", "svm_class"), [(GPUSVCCV, GPUSVC), (GPUSVRCV, GPUSVR)])
def test_search_scores_match_grid_search(search_class, svm_class):
    X, Y = make_data(svm_class())
    actual = search_class(Cs=[1, 10], gammas=[0.1], cv=2).fit(X, Y)
    expected = GridSearchCV(svm_class(gamma=0.1), {"C": [1, 10]}, cv=2).fit(X, Y)
    assert_allclose(actual.scores_.ravel(), expected.cv_results_["mean_test_score"], atol=1e-3)
    assert actual.predict(X).shape == Y.shape


@both_types
def test_unsupported_uses_raise(svm_class, small_partitions, tmp_path):
    X, Y = make_data(svm_class())
    with pytest.raises(ValueError, match="y with 3 columns, so it cannot be converted"):
        svm_class().fit(X, Y).to_sklearn()
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        svm_class().fit(X, Y[1:])
    with pytest.raises(ValueError, match="y contains NaN"):
        svm_class().fit(X, Y * np.nan)
    mapped = np.memmap(tmp_path / "X", float, "w+", shape=(2000, 2))
    with pytest.raises(ValueError, match="needs a 1D y; got a y with 3 columns"):
        svm_class().fit(mapped, np.ones((2000, 3)))


@pytest.mark.parametrize("sklearn_class", [SVC, SVR])
def test_patched_scikit_learn_still_rejects_2d_y(sklearn_class):
    X, Y = make_data(sklearn_class())
    patch_sklearn()
    try:
        with pytest.raises(ValueError, match="y should be a 1d array"):
            sklearn_class().fit(X, Y)
    finally:
        unpatch_sklearn()


def test_classifier_rejects_other_values_than_indicators():
    X, Y = make_data(GPUSVC())
    with pytest.raises(ValueError, match="indicator matrix of 0 and 1; got the value 2"):
        GPUSVC().fit(X, 2 * Y)
