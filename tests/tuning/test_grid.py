import numpy as np
import pytest
import scipy.sparse as sp
from cusvm_plates import GPUSVC, GPUSVCCV, GPUSVRCV
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.reference import make_clusters, make_svm_data

CS = [30, 0.01, 0.1, 1]
GAMMAS = [0.02, 0.3]


def assert_matches_grid_search(search, estimator, X, y, atol=1e-9, **options):
    expected = GridSearchCV(estimator, {"C": CS, "gamma": GAMMAS}, **options).fit(X, y)
    search.set_params(Cs=CS, gammas=GAMMAS, **options).fit(X, y)
    keys = [
        key for key in expected.cv_results_ if key.endswith("_test_score") and "rank" not in key
    ]
    for key in keys:
        assert_allclose(search.cv_results_[key], expected.cv_results_[key], atol=atol, err_msg=key)
    assert search.cv_results_["params"] == expected.cv_results_["params"]
    assert search.best_params_ == expected.best_params_
    assert search.score(X, y) == pytest.approx(expected.score(X, y), abs=atol)


@pytest.mark.parametrize("class_count", [2, 3])
def test_svccv_matches_grid_search_over_libsvm(class_count, device):
    X, y = make_clusters(300, class_count)
    assert_matches_grid_search(
        GPUSVCCV(device=device, tol=1e-6), SVC(tol=1e-6), X, np.array(list("cab"))[y], cv=3
    )


def test_svrcv_matches_grid_search_over_libsvm(device):
    assert_matches_grid_search(
        GPUSVRCV(device=device), SVR(), *make_svm_data("SVR"), atol=1e-3, cv=3
    )


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "roc_auc"},
        {"scoring": "f1"},
        {"cv": ShuffleSplit(4, train_size=0.5, test_size=0.2, random_state=0)},
        {"scoring": lambda model, X, y: np.mean(model.decision_function(X) * (2 * y - 1))},
    ],
)
def test_svccv_with_custom_scorer_or_splitter_matches_grid_search(options):
    X, y = make_clusters(200, 2)
    assert_matches_grid_search(
        GPUSVCCV(tol=1e-8), SVC(tol=1e-8), sp.csr_matrix(X), y, 1e-5, **options
    )


def test_svccv_on_wide_data_with_small_cache_gives_same_scores():
    X, y = make_clusters(1200, 2, column_count=150)
    scores = [GPUSVCCV(Cs=3, gammas=1, cache_size=size).fit(X, y).scores_ for size in (100, 1)]
    assert_array_equal(*scores)
    assert scores[0].max() > 0.8


def test_svccv_with_ovr_or_precomputed_kernel_matches_reference():
    X, y = make_clusters(150)
    assert_matches_grid_search(
        GPUSVCCV(multiclass="ovr", tol=1e-7), GPUSVC(multiclass="ovr", tol=1e-7), X, y
    )
    actual = GPUSVCCV(Cs=CS, kernel="precomputed", tol=1e-7).fit(rbf_kernel(X, gamma=0.3), y)
    expected = GPUSVCCV(Cs=CS, gammas=[0.3], tol=1e-7).fit(X, y)
    assert_allclose(actual.scores_, expected.scores_)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_default_grid_adapts_to_feature_scale(scale):
    X, y = make_clusters()
    search = GPUSVCCV().fit(scale * (X + 1000), y)
    assert search.best_score_ > 0.93
    assert search.plot(Figure().subplots()).images[0].get_array().shape == (6, 6)


def test_svccv_with_classes_missing_from_folds_matches_grid_search(device):
    X, y = make_clusters(90, 2)
    y[:2] = 2, 3
    with pytest.warns(UserWarning, match="least populated class"):
        GPUSVCCV(Cs=1, gammas=1).fit(X, y)
    assert_matches_grid_search(GPUSVCCV(tol=1e-7, device=device), SVC(tol=1e-7), X, y, cv=KFold(3))


def test_failing_candidate_does_not_affect_other_candidates():
    X, y = make_clusters(60)
    search = GPUSVCCV(kernel="poly", degree=9, Cs=[1], gammas=[0.1, 1e60])
    with pytest.warns(FitFailedWarning, match="1 of 2 candidates failed(.|\n)*overflow"):
        assert np.isnan(search.fit(X, y).scores_).tolist() == [[False, True]]
    with pytest.raises(ValueError, match="overflow"):
        search.set_params(error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match="Cs must be"):
        GPUSVCCV(Cs=[]).fit(X, y)


@parametrize_with_checks(
    [GPUSVCCV(Cs=2, gammas=2, cv=2), GPUSVRCV(Cs=3, gammas=2, cv=2)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{input_format}_data": "as for SVC"
        for input_format in ("dense", "sparse")
    },
)
def test_search_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1e5])
def test_svrcv_default_grid_is_invariant_to_target_scale(scale):
    X, y = make_svm_data("SVR", 200)
    unscaled, scaled = (GPUSVRCV().fit(X, factor * y) for factor in (1, scale))
    assert unscaled.best_score_ > 0.6
    assert_allclose(scaled.scores_, unscaled.scores_, atol=2e-3)
    assert_allclose(scaled.predict(X) / scale, unscaled.predict(X), atol=0.01)


def test_default_axis_extends_past_best_point_unlike_fixed_length_axis():
    X = np.random.default_rng(0).uniform(size=(600, 1))
    y = np.sin(90 * X[:, 0]) > 0
    search = GPUSVCCV().fit(X, y)
    assert len(search.gammas_) > 6
    assert search.scores_.shape == (len(search.Cs_), len(search.gammas_))
    fixed_length = GPUSVCCV(Cs=6, gammas=6).fit(X, y)
    assert fixed_length.scores_.shape == (6, 6)
    assert search.gamma_ > fixed_length.gammas_[-1]
    assert search.best_score_ > fixed_length.best_score_ + 0.02


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_linear_kernel_default_grid_is_invariant_to_feature_scale(scale):
    X, y = make_clusters(200)
    unscaled, scaled = (GPUSVCCV(kernel="linear").fit(factor * X, y) for factor in (1, scale))
    assert_allclose(scaled.scores_, unscaled.scores_, atol=0.011)
