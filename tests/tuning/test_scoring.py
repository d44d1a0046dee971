"""Both searches handle scorers, sample weights and metadata as GridSearchCV does."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import sklearn
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVRCV, SwarmSearchCV
from cusvm_plates.engine._solver import Solver
from numpy.testing import assert_allclose
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from tests.reference import make_clusters, make_svm_data

CS = [5, 0.05, 0.5]
GAMMAS = [0.03, 0.3]
X, y = make_clusters(150)
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 4], len(y))


def assert_matches_grid_search(
    X, y, estimator_class=SVC, svm_params=None, fit_params=None, Cs=CS, gammas=GAMMAS, **options
):
    """Compare the results with GridSearchCV's, and return both fitted searches."""
    svm_params, fit_params = {"tol": 1e-8} | (svm_params or {}), fit_params or {}
    search_class = GPUSVRCV if estimator_class is SVR else GPUSVCCV
    search = search_class(Cs=Cs, gammas=gammas, **svm_params, **options)
    reference = GridSearchCV(estimator_class(**svm_params), {"C": Cs, "gamma": gammas}, **options)
    actual = search.fit(X, y, **fit_params).cv_results_
    expected = reference.fit(X, y, **fit_params).cv_results_
    assert actual.keys() == {key for key in expected if not key.endswith("_time")}
    for key in (key for key in actual if key.startswith(("split", "mean"))):
        assert_allclose(actual[key], expected[key], atol=1e-4, err_msg=key)
    assert getattr(search, "best_params_", None) == getattr(reference, "best_params_", None)
    return search, reference


SCORERS = {
    "shifted input": lambda model, X, y: (model.predict(X + 1) == y).mean(),
    "score": lambda model, X, y: model.score(X, y),
    "subset": lambda model, X, y: model.score(X[y > 0], y[y > 0]),
    "attributes": lambda model, X, y: (
        model.C + model.gamma + model.shape_fit_[0] + model.support_.sum() + model.intercept_[0]
    ),
    "in place": lambda model, X, y: (model.predict(np.negative(X, out=X)) == y).mean(),
}


@pytest.mark.parametrize("name", SCORERS)
def test_custom_scorer_receives_complete_estimator(name):
    assert_matches_grid_search(X, y, scoring=SCORERS[name], cv=3)


def test_custom_scorer_receives_data_frame():
    def score_by_column_name(model, X, y):
        return (y == model.predict(X.assign(a=0.0)))[X["b"] > 0].mean()

    assert_matches_grid_search(
        pd.DataFrame(X, columns=list("abcdefgh")), pd.Series(y), scoring=score_by_column_name, cv=3
    )


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_custom_scorer_with_precomputed_or_callable_kernel_matches_grid_search(kernel):
    inputs = rbf_kernel(X) if kernel == "precomputed" else X
    assert_matches_grid_search(
        inputs, y, svm_params={"kernel": kernel}, gammas=[1.0], scoring=SCORERS["score"], cv=3
    )


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "f1_macro"])
def test_scoring_with_probability_enabled_matches_grid_search(scoring):
    assert_matches_grid_search(
        X, y, GPUSVC, {"probability": True, "random_state": 0}, scoring=scoring, cv=3
    )


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [
        (["accuracy", "f1_macro"], "f1_macro"),
        ({"a": "accuracy", "b": SCORERS["shifted input"]}, "b"),
        ({"a": "accuracy", "b": "f1_macro"}, False),
        (["accuracy", "f1_macro"], lambda results: 2),
        (lambda model, X, y: {"a": model.score(X, y), "b": -len(model.support_)}, "b"),
    ],
)
def test_multimetric_scoring_matches_grid_search(scoring, refit):
    search, reference = assert_matches_grid_search(X, y, scoring=scoring, refit=refit, cv=3)
    assert not isinstance(refit, str) or search.score(X, y) == reference.score(X, y)


def test_multimetric_scoring_without_refit_metric_raises_value_error():
    with pytest.raises(ValueError, match="refit must be"):
        GPUSVCCV(scoring=["accuracy", "f1_macro"]).fit(X, y)


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_sample_weight_applies_to_classification_scores(scoring):
    search, _ = assert_matches_grid_search(
        X, y, GPUSVC, fit_params={"sample_weight": WEIGHTS}, scoring=scoring, cv=3
    )
    has_weight = WEIGHTS > 0
    assert search.score(X, y, sample_weight=has_weight) == pytest.approx(
        search.score(X[has_weight], y[has_weight])
    )


def test_sample_weight_applies_to_regression_scores():
    assert_matches_grid_search(
        *make_svm_data("SVR", 150), SVR, fit_params={"sample_weight": WEIGHTS + 0.1}, cv=3
    )


@pytest.mark.parametrize(
    "svm_params", [{"class_weight": "balanced"}, {"multiclass": "tree"}], ids=str
)
def test_fold_model_depends_only_on_training_rows(svm_params, device):
    X, y = make_clusters(200, 5)
    order = np.argsort(y + np.random.default_rng(0).normal(0, 2, len(y)))  # uneven folds
    scoring = lambda model, X, y: model.decision_function(X)[:, 0].mean()  # noqa: E731
    assert_matches_grid_search(
        X[order],
        y[order],
        GPUSVC,
        svm_params | {"device": device},
        Cs=[3, 9],
        scoring=scoring,
        cv=KFold(3),
    )


def test_split_with_duplicate_training_rows_matches_grid_search():
    rng = np.random.default_rng(0)
    assert_matches_grid_search(
        X, y, cv=[(rng.integers(0, 100, 100), np.arange(100, 150)) for _ in range(2)]
    )


def test_failing_c_does_not_affect_other_candidates(monkeypatch):
    def solve(self, dual, original_solve=Solver.solve):
        if max(dual.path) * dual.problems.scale.max() > 100:
            raise ValueError("too large")
        return original_solve(self, dual)

    expected = GPUSVCCV(Cs=[1], gammas=[0.1], tol=1e-8).fit(X, y).best_score_
    monkeypatch.setattr(Solver, "solve", solve)
    with pytest.warns(FitFailedWarning, match="1 of 2 .*\n.*too large"):
        assert GPUSVCCV(Cs=[1, 1e3], gammas=[0.1], tol=1e-8).fit(X, y).best_score_ == expected


def make_swarm_search(estimator, ranges=None, **options):
    ranges = ranges or {"C": (0.1, 10.0, "log")}
    return SwarmSearchCV(estimator, ranges, n_particles=3, n_rounds=2, random_state=0, **options)


@pytest.mark.parametrize("model", [GPUSVC(gamma=0.1, tol=1e-8), GPUSVC(), SVC()], ids=repr)
def test_swarm_search_with_weights_and_multimetric_scoring_matches_grid_search(model):
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": 3}
    actual = make_swarm_search(model, **options).fit(X, y, sample_weight=WEIGHTS + 0.1)
    grid = {"C": list(actual.cv_results_["param_C"])}
    expected = GridSearchCV(model, grid, **options).fit(X, y, sample_weight=WEIGHTS + 0.1)
    for key in ("mean_test_accuracy", "mean_test_f1_macro"):
        assert_allclose(actual.cv_results_[key], expected.cv_results_[key])
    assert_allclose(actual.decision_function(X), expected.decision_function(X))


def test_swarm_search_passes_weights_to_last_pipeline_step():
    model = make_pipeline(StandardScaler(), GPUSVC())
    actual = make_swarm_search(model, {"gpusvc__C": (1.0, 9.0)}).fit(X, y, sample_weight=y < 2)
    assert actual.classes_.tolist() == [0, 1]
    assert actual.best_score_ > 0.8


@pytest.mark.parametrize("search_type", ["grid", "swarm"])
def test_nested_validation_with_routed_groups_and_weights_matches_grid_search(search_type):
    groups, inner_cv = np.arange(len(y)) % 10, GroupKFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        model = GPUSVC(gamma=0.1, tol=1e-8).set_fit_request(sample_weight=True)
        reference = GridSearchCV(model, {"C": [2.0]}, cv=inner_cv, scoring=scorer)
        search = make_swarm_search(model, {"C": (2.0, 2.0)}, cv=inner_cv, scoring=scorer)
        if search_type == "grid":
            search = GPUSVCCV(Cs=[2], gammas=[0.1], tol=1e-8, cv=inner_cv)
            assert len(cross_val_score(search, X, y, params={"groups": groups})) == 5
            search.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        options = {"params": {"groups": groups, "sample_weight": WEIGHTS}, "return_estimator": True}
        actual, expected = (
            cross_validate(candidate, X, y, cv=GroupKFold(2), **options)
            for candidate in (search, reference)
        )
    assert_allclose(actual["test_score"], expected["test_score"])
    actual_scores, expected_scores = (
        [fitted.best_score_ for fitted in result["estimator"]] for result in (actual, expected)
    )
    assert_allclose(actual_scores, expected_scores)


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", "roc_auc_ovr", ["accuracy", "neg_brier_score"]]
)
def test_probability_scorer_without_probability_raises_before_training(scoring):
    kernel = Mock(spec=rbf_kernel, side_effect=AssertionError)
    options = {"scoring": scoring, "refit": False}
    with pytest.raises(ValueError, match="Set probability=True"):
        GPUSVCCV(kernel=kernel, **options).fit(X, y)
    with pytest.raises(ValueError, match="Set gpusvc__probability=True"):
        SwarmSearchCV(make_pipeline(GPUSVC(kernel=kernel)), {"gpusvc__C": (1, 2)}, **options).fit(
            X, y
        )
    kernel.assert_not_called()


def test_custom_probability_scorer_without_probability_raises_at_first_call():
    def score_confidence(model, X, y):
        calls.append(model)
        return model.predict_proba(X).max()

    calls = []
    with pytest.raises(ValueError, match="Set probability=True"):
        GPUSVCCV(scoring=score_confidence).fit(X, y)
    assert len(calls) == 1
