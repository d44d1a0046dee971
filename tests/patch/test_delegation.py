"""Small calls stay with scikit-learn, and a prediction's fast validation rejects what it does."""

import cusvm_plates
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC, SVR, OneClassSVM

from tests.reference import make_clusters

SMALL_INPUT = "scikit-learn (small input)"


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("estimator_class", [SVC, SVR, OneClassSVM])
@pytest.mark.parametrize(("row_count", "expected"), [(100, SMALL_INPUT), (600, "cpu")])
def test_fit_location_depends_on_size(
    row_count, expected, estimator_class, container, recorded_calls
):
    X, y = make_clusters(row_count)
    cusvm_plates.patch_sklearn()
    estimator_class().fit(container(X), y)
    assert recorded_calls() == [f"{estimator_class.__name__}.fit ran on {expected}"]


@pytest.mark.parametrize(
    ("parameters", "scale", "first_weight"),
    [({"kernel": "linear"}, 1000, 1), ({"C": 1e5}, 1, 1), ({}, 1, 0)],
    ids=["unscaled", "large C", "zero weight"],
)
def test_small_fit_that_libsvm_handles_badly_runs_on_engine(
    parameters, scale, first_weight, recorded_calls
):
    X, y = make_clusters(60)
    cusvm_plates.patch_sklearn()
    SVC(**parameters).fit(scale * X, y, np.r_[first_weight, np.ones(59)])
    assert recorded_calls() == ["SVC.fit ran on cpu"]


def test_prediction_location_does_not_change_labels(recorded_calls):
    X, y = make_clusters(2000)
    model = SVC().fit(X, y)
    cusvm_plates.patch_sklearn()
    assert_array_equal(model.predict(X[:5].astype(np.float32)), model.predict(X)[:5])
    assert recorded_calls() == [f"SVC.predict ran on {name}" for name in (SMALL_INPUT, "cpu")]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.full((1, 8), np.nan), "NaN"),
        (np.full((1, 8), np.inf), "infinity"),
        (np.zeros((1, 7)), "7 features"),
        (np.zeros((0, 8)), "0 sample"),
        (np.zeros(8), "2D array"),
        (np.zeros((1, 8), complex), "Complex data"),
    ],
)
def test_predict_invalid_array_raises_sklearn_error(X, message):
    cusvm_plates.patch_sklearn()
    with pytest.raises(ValueError, match=message):
        SVC().fit(*make_clusters(30)).predict(X)


def test_predict_unusual_model_keeps_sklearn_checks():
    X, y = make_clusters(30)
    cusvm_plates.patch_sklearn()
    with pytest.raises(NotFittedError):
        SVR().predict(X)
    with pytest.warns(UserWarning, match="feature names"):
        SVC().fit(pd.DataFrame(X, columns=list("abcdefgh")), y).predict(X)
    model = SVC().fit(X, y)
    model._n_support[0] += 1000
    with pytest.raises(ValueError, match="was altered"):
        model.predict(X)
