"""Converts composite estimators to scikit-learn's classes and back."""

import pickle

import numpy as np
import pytest
import sklearn
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVDD, HOG, from_sklearn, to_sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from tests.reference import make_clusters

X, y = make_clusters(90)
META_ESTIMATORS = {
    "pipeline": lambda svm_class: make_pipeline(StandardScaler(), svm_class(probability=True)),
    "search": lambda svm_class: GridSearchCV(
        Pipeline([("svm", svm_class())]),
        {"svm": [svm_class(), svm_class(kernel="linear")], "svm__C": [1, 9]},
        cv=2,
    ),
    "calibrated": lambda svm_class: CalibratedClassifierCV(svm_class(), cv=2),
    "frozen": lambda svm_class: CalibratedClassifierCV(FrozenEstimator(svm_class().fit(X, y))),
    "bagging": lambda svm_class: BaggingClassifier(svm_class(), 3, random_state=0),
    "voting": lambda svm_class: VotingClassifier([("a", svm_class()), ("b", svm_class(C=9))]),
    "stacking": lambda svm_class: StackingClassifier(
        [("a", svm_class())], svm_class(kernel="linear"), cv=2
    ),
    "one-vs-rest": lambda svm_class: OneVsRestClassifier(svm_class()),
    "elimination": lambda svm_class: RFE(svm_class(kernel="linear"), step=2),
}


@pytest.mark.parametrize("meta_estimator", META_ESTIMATORS)
@pytest.mark.parametrize(
    ("svm_class", "convert", "source_module"),
    [(GPUSVC, to_sklearn, b"cusvm"), (SVC, from_sklearn, b"sklearn.svm")],
)
def test_conversion_replaces_svms_in_meta_estimator(
    meta_estimator, svm_class, convert, source_module
):
    model = META_ESTIMATORS[meta_estimator](svm_class).fit(X, y)
    converted = convert(model)
    assert source_module not in pickle.dumps(converted)
    assert source_module in pickle.dumps(model)
    for method in ("predict", "decision_function", "predict_proba"):
        assert hasattr(converted, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_allclose(getattr(converted, method)(X), getattr(model, method)(X), atol=1e-7)
    assert np.mean(clone(converted).fit(X, y).predict(X) == model.predict(X)) > 0.95


def test_conversion_preserves_shared_references_and_lambdas():
    model = VotingClassifier([("a", make_pipeline(FunctionTransformer(lambda X: X), SVC()))])
    converted = from_sklearn(model.fit(X, y), n_jobs=1)
    assert converted.named_estimators_["a"][-1] is converted.estimators_[0][-1]
    assert converted.estimators[0][1][-1].n_jobs == converted.estimators_[0][-1].n_jobs == 1
    assert_array_equal(converted.predict(X), model.predict(X))


def test_to_sklearn_converts_search_to_best_estimator():
    model = make_pipeline(StandardScaler(), GPUSVCCV(Cs=[3], gammas=[0.1], cv=2)).fit(X, y)
    converted = to_sklearn(model)
    assert repr(converted[-1]) == "SVC(C=3.0, gamma=0.1)"
    assert_array_equal(converted.predict(X), model.predict(X))


def test_conversion_preserves_metadata_requests():
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(GPUSVC().set_fit_request(sample_weight="w"))
    converted = to_sklearn(model)
    assert b"cusvm" not in pickle.dumps(converted)
    with sklearn.config_context(enable_metadata_routing=True):
        assert from_sklearn(converted).fit(X, y, w=y != 2).classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda: to_sklearn(make_pipeline(HOG(), GPUSVC())), ValueError, "counterpart of HOG"),
        (lambda: to_sklearn(make_pipeline(GPUSVDD())), ValueError, "no such model"),
        (lambda: to_sklearn(GPUSVC(kernel="chi2")), ValueError, "no chi2 kernel"),
        (lambda: to_sklearn(GPUSVCCV()), NotFittedError, "not fitted"),
        (lambda: from_sklearn(make_pipeline(Ridge())), TypeError, "holds one; got Pipeline"),
        (lambda: from_sklearn(SVC()), NotFittedError, "not fitted"),
    ],
)
def test_conversion_unsupported_input_raises(call, error_type, message):
    with pytest.raises(error_type, match=message):
        call()
