import os
import signal

import joblib
import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUSVCCV, HOG, SwarmSearchCV
from cusvm_plates.optimize import FruitFly, GeneticAlgorithm, ParticleSwarm
from cusvm_plates.optimize._genetic import compute_adaptive_probability
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tests.reference import make_clusters

RANGES = {"C": (0.01, 100.0, "log"), "gamma": (0.001, 1.0, "log")}


def make_search(estimator=None, ranges=RANGES, **options):
    settings = {"n_particles": 5, "n_rounds": 4, "cv": 3, "random_state": 0} | options
    return SwarmSearchCV(estimator or GPUSVC(), ranges, **settings)


@pytest.mark.parametrize("optimizer_class", [ParticleSwarm, FruitFly, GeneticAlgorithm])
def test_optimizer_finds_maximum_reproducibly(optimizer_class):
    def compute_objective(points):
        return np.where(points[:, 0] < -4, np.nan, -np.square(points - (1, -2, 30)).sum(axis=1))

    first, second = (
        optimizer_class([(-5, 5), (-5, 5), (25, 30)], 20, seed=1).maximize(compute_objective, 60)
        for _ in range(2)
    )
    assert_allclose(first.best, (1, -2, 30), atol=0.2)
    assert_array_equal(first.best, second.best)
    assert (np.diff([iteration.best_score for iteration in first.history]) >= 0).all()
    assert max(iteration.population[:, 2].max() for iteration in first.history) <= 30


def test_adaptive_probability_matches_published_formula():
    population = np.array([1.0, 2, 5, 8])
    assert_allclose(compute_adaptive_probability(population, population), [1, 1, 0.75, 0])


@pytest.mark.parametrize("swarm", ["particle", "fruit_fly"])
def test_pipeline_search_computes_hog_once_per_parameter_value(swarm, monkeypatch):
    calls, transform = [], HOG.transform
    monkeypatch.setattr(
        HOG, "transform", lambda self, X: calls.append(self.bins) or transform(self, X)
    )
    digits = load_digits()
    X, y, model = (
        digits.images[:300],
        digits.target[:300],
        make_pipeline(HOG(cell_size=2), GPUSVC(tol=1e-6)),
    )
    ranges = {"hog__bins": (1, 6)} | {f"gpusvc__{name}": bounds for name, bounds in RANGES.items()}
    search = make_search(model, ranges, swarm=swarm, refit=False).fit(X, y)
    assert sorted(calls) == sorted(set(search.cv_results_["param_hog__bins"]))
    assert search.history_.shape == (4, 5)
    assert search.best_score_ == pytest.approx(
        cross_val_score(model.set_params(**search.best_params_), X, y, cv=3).mean()
    )
    assert search.best_score_ > 0.9


def test_search_over_sklearn_estimator_skips_failing_candidates():
    X, y = make_clusters(60)
    with pytest.warns(FitFailedWarning, match="n_neighbors"):
        search = make_search(KNeighborsClassifier(), {"n_neighbors": (1, 200, "log")}).fit(X, y)
    assert search.best_estimator_.n_neighbors == search.best_params_["n_neighbors"] <= 40
    assert search.predict_proba(X).shape == (60, 3)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({}, "empty"),
        ({"C": (2, 1)}, "empty"),
        ({"C": (0, 1, "log")}, "above 0"),
        ({"C": 3}, "low, high"),
        ({"D": (1, 2)}, "'D'"),
    ],
)
def test_search_with_invalid_range_raises_value_error(ranges, message):
    with pytest.raises(ValueError, match=message):
        make_search(ranges=ranges).fit(*make_clusters(60))


SCORER_CALLS = []


def score_or_interrupt(model, X, y):
    SCORER_CALLS.append(None)
    if len(SCORER_CALLS) == 35:
        raise KeyboardInterrupt
    return model.score(X, y)


def test_interrupted_search_resumes_from_checkpoint(tmp_path):
    X, y = make_clusters(90)
    search = make_search(scoring=score_or_interrupt, checkpoint=tmp_path / "state")
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    search.fit(X, y)
    assert len(SCORER_CALLS) <= 35 + 2 * 5 * 3
    assert_array_equal(search.history_, make_search(scoring=score_or_interrupt).fit(X, y).history_)
    with pytest.raises(ValueError, match="other data or settings"):
        search.fit(X + 1, y)


def test_search_on_dask_with_killed_worker_gives_same_scores(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, parent_pid = tmp_path / "killed", os.getpid()

    def score_or_kill_worker(model, X, y):
        if os.getpid() != parent_pid and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.mean(model.predict(X) == y)

    X, y = make_clusters(150)
    searches = [
        make_search(scoring=score_or_kill_worker, n_rounds=2),
        GPUSVCCV(Cs=3, gammas=4, scoring=score_or_kill_worker),
    ]
    expected = [search.fit(X, y).cv_results_["mean_test_score"] for search in searches]
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        for search, scores in zip(searches, expected, strict=True):
            client.wait_for_workers(2)  # With only one, joblib would run the tasks in this process.
            marker.unlink(missing_ok=True)
            assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], scores)
            assert marker.exists()


def compile_scorer(source):
    exec(source, namespace := {})
    return namespace["score"]


@pytest.mark.parametrize(
    "sources",
    [
        ("score = lambda model, X, y: 1", "score = lambda model, X, y: 2"),
        ("def score(model, X, y, k=1): return k", "def score(model, X, y, k=2): return k"),
        [f"K = {k}\ndef score(model, X, y): return sum(K for _ in y)" for k in (1, 2)],
        [f"def get_k(): return {k}\ndef score(model, X, y): return get_k()" for k in (1, 2)],
        [f"score = (lambda k: lambda model, X, y: k)({k})" for k in (1, 2)],
    ],
    ids=["code", "default", "global", "helper", "closure"],
)
def test_checkpoint_with_edited_function_is_refused(sources, tmp_path):
    X, y = make_clusters(30)
    search = make_search(checkpoint=tmp_path / "state", n_rounds=1)
    for _ in range(2):
        search.set_params(scoring=compile_scorer(sources[0])).fit(X, y)
    with pytest.raises(ValueError, match="other data or settings"):
        search.set_params(scoring=compile_scorer(sources[1])).fit(X, y)


def test_checkpoint_with_other_inputs_is_refused(tmp_path):
    X, y = make_clusters(30)
    search = make_search(checkpoint=tmp_path / "state", n_rounds=1, scoring="f1_macro").fit(X, y)
    for parameters, arguments in [
        ({"cv": 2}, {}),
        ({"scoring": "accuracy"}, {}),
        ({"estimator__kernel": "poly"}, {}),
        ({}, {"y": y + 1}),
        ({}, {"sample_weight": np.arange(1, 31)}),
    ]:
        with pytest.raises(ValueError, match="other data or settings"):
            clone(search).set_params(**parameters).fit(X, **{"y": y} | arguments)
