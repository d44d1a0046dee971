import numpy as np
import pytest
from cusvm_plates import RBFNetworkClassifier
from cusvm_plates.rbf._centres import compute_class_centres, select_initial_centres
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.reference import make_clusters


def test_class_centres_keep_largest_clusters_up_to_coverage():
    X = np.r_[np.linspace(0, 1, 21), np.linspace(50, 51, 9)][:, None]
    assert select_initial_centres(X)[0, 0] in (X[14, 0], X[15, 0])  # the two medians
    assert_allclose(compute_class_centres(X, 0.9).ravel(), [0.5, 50.5])
    assert_allclose(compute_class_centres(X, 0.6).ravel(), [0.5])


def test_common_width_network_matches_least_squares_solution():
    X, y = make_clusters(150)
    model = RBFNetworkClassifier(widths="common").fit(X, y)
    assert_allclose(model.widths_, pdist(model.centres_).max() / np.sqrt(2 * len(model.centres_)))
    design_matrix = np.c_[
        np.exp(-(cdist(X, model.centres_) ** 2) / (2 * model.widths_**2)), np.ones(150)
    ]
    assert_allclose(
        model.decision_function(X),
        design_matrix @ np.linalg.pinv(design_matrix) @ (2 * np.eye(3)[y] - 1),
        atol=1e-4,
    )


def test_evolved_widths_give_lower_error_than_common_width():
    X, y = make_clusters(150)
    errors = [
        np.square(
            RBFNetworkClassifier(widths=widths, random_state=0).fit(X, y).decision_function(X)
            - (2 * np.eye(3)[y] - 1)
        ).mean()
        for widths in ("evolved", "common")
    ]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize("class_size", [1, 9])
def test_network_with_identical_rows_per_class_predicts_labels(class_size):
    X, y = np.repeat([[0.0], [1]], class_size, axis=0), np.repeat([3, 4], class_size)
    assert RBFNetworkClassifier(random_state=0).fit(X, y).predict([[0], [1]]).tolist() == [3, 4]


@parametrize_with_checks([RBFNetworkClassifier(generations=3)])
def test_network_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)
