import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUNuSVC, load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from benchmarks import DATA_DIRECTORY
from tests.reference import compute_raw_outputs, make_clusters

STRATEGIES = ["ovo", "ovr", "tree"]


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_and_ties_match_libsvm(break_ties, device):
    X, y = make_clusters(150, 5)
    X_test = np.random.default_rng(0).normal(size=(1500, 8))
    model = GPUSVC(device=device, tol=1e-8, break_ties=break_ties).fit(X, y)
    reference = SVC(tol=1e-8, break_ties=break_ties).fit(X, y)
    assert_array_equal(model.predict(X_test), reference.predict(X_test))
    assert_allclose(model.decision_function(X_test), reference.decision_function(X_test), atol=1e-5)


def test_one_vs_rest_matches_scikit_learn(device):
    X, y = make_clusters(300, 4)
    model = GPUSVC(multiclass="ovr", gamma=0.1, tol=1e-5, device=device).fit(X, y)
    reference = OneVsRestClassifier(SVC(gamma=0.1, tol=1e-5)).fit(X, y)
    assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-4)
    assert_array_equal(model.predict(X), reference.predict(X))


def test_tree_node_matches_binary_svm_on_its_classes(device):
    X, y = make_clusters(400, 6)
    model = GPUSVC(multiclass="tree", gamma=0.1, tol=1e-5, device=device).fit(X, y)
    assert_array_equal(model.predict(X), model.decision_function(X).argmax(axis=1))
    values = compute_raw_outputs(model, X)
    for node in range(5):
        left, right = model.tree_.split(node)
        is_in_node = np.isin(y, [*left, *right])
        reference = SVC(gamma=0.1, tol=1e-5).fit(X[is_in_node], np.isin(y[is_in_node], left))
        assert_allclose(values[:, node], reference.decision_function(X), atol=1e-4)


def test_tree_splits_similar_classes_last():
    X, y = make_blobs(200, centers=[[0, 0], [9, 9], [0, 2], [9, 11]], random_state=0)
    tree = GPUSVC(multiclass="tree").fit(X, np.array(list("O8DB"))[y]).tree_
    assert str(tree).splitlines() == [
        "node 0",
        "├─ node 1",
        "│  ├─ 8",
        "│  └─ B",
        "└─ node 2",
        "   ├─ D",
        "   └─ O",
    ]


@pytest.mark.parametrize("multiclass", STRATEGIES)
def test_fit_25_classes_with_singleton_class_is_accurate(multiclass, device):
    centres = 10 * np.mgrid[:5, :5].reshape(2, -1).T
    X, y = make_blobs([1] + [5] * 24, centers=centres, cluster_std=0.5, random_state=0)
    model = GPUSVC(multiclass=multiclass, C=100, gamma=0.05, device=device).fit(X, y)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("multiclass", STRATEGIES)
@pytest.mark.parametrize("estimator_class", [GPUSVC, GPUNuSVC])
def test_probabilities_log_loss_is_close_to_scikit_learn(estimator_class, multiclass, device):
    X, y = make_clusters(900, 3)
    y = np.array(["c", "a", "b"])[y]
    options = {"multiclass": multiclass, "device": device} | (
        {"nu": 0.2} if estimator_class is GPUNuSVC else {}
    )
    model = estimator_class(probability=True, random_state=0, **options).fit(X[:300], y[:300])
    reference = CalibratedClassifierCV(SVC(), ensemble=False).fit(X[:300], y[:300])
    actual = model.predict_proba(X[300:])
    assert_allclose(actual.sum(axis=1), 1)
    assert log_loss(y[300:], actual) < 1.2 * log_loss(y[300:], reference.predict_proba(X[300:]))
    assert_allclose(np.exp(model.predict_log_proba(X[300:])), actual)
    assert_array_equal(
        model.dual_coef_, estimator_class(**options).fit(X[:300], y[:300]).dual_coef_
    )


@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [2, 0, 1]])
def test_signs_and_columns_follow_sorted_classes(labels):
    y = np.repeat(labels, 20)
    X = np.random.default_rng(0).normal(size=(len(y), 2)) + 6 * y[:, None]
    model = GPUSVC(probability=True, random_state=0).fit(X, y)
    scores = model.decision_function(X)
    assert_array_equal(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), y)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), y)


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_probability_of_tiny_class_is_high_near_its_rows(row_count):
    X = np.r_[np.linspace(0, 1, 30), 5 + np.linspace(0, 0.1, row_count)][:, None]
    model = GPUSVC(C=10, probability=True, random_state=0).fit(X, X[:, 0] > 3)
    far_probability, near_probability = model.predict_proba([[0.5], [5]])[:, 1]
    assert near_probability > 0.5 > far_probability


def test_calibrated_classifier_matches_scikit_learn():
    X, y = make_clusters()
    actual, expected = (
        CalibratedClassifierCV(estimator_class(tol=1e-8)).fit(X, y)
        for estimator_class in (GPUSVC, SVC)
    )
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("class_fractions", [[0.5, 0.5], [0.9, 0.1], [0.8, 0.15, 0.05]], ids=str)
@pytest.mark.parametrize("gamma", [1e-4, 0.05, 3])
def test_probabilities_log_loss_is_close_to_libsvm_across_c_and_gamma(gamma, class_fractions):
    options = {
        "n_informative": 6,
        "n_classes": len(class_fractions),
        "weights": class_fractions,
        "random_state": 0,
    }
    X, y = make_classification(2400, 10, **options)

    def compute_log_loss(estimator_class, C):
        model = estimator_class(C=C, gamma=gamma, probability=True, random_state=0).fit(
            X[:600], y[:600]
        )
        return log_loss(y[600:], model.predict_proba(X[600:]))

    actual_losses, reference_losses = (
        [compute_log_loss(estimator_class, C) for C in np.logspace(-3, 3, 7)]
        for estimator_class in (GPUSVC, SVC)
    )
    assert np.mean(actual_losses) < 1.05 * np.mean(reference_losses)


def make_gaussian_split(class_count, rows_per_class, column_count, centre_std):
    rng = np.random.default_rng(0)
    y = np.arange(class_count * (rows_per_class + 15)) % class_count
    X = centre_std * rng.normal(size=(class_count, column_count))[y] + rng.normal(
        size=(len(y), column_count)
    )
    train_row_count = class_count * rows_per_class
    return X[:train_row_count], y[:train_row_count], X[train_row_count:], y[train_row_count:]


def test_tree_without_safe_split_falls_back_to_one_vs_one(tmp_path):
    X, y, X_test, y_test = make_gaussian_split(100, 10, 384, 0.42)
    GPUSVC(multiclass="tree").fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(X_test, y_test) > 0.99
    assert str(model.tree_) == "one-vs-one among all 100 classes"


def test_tree_row_near_boundary_evaluates_all_nodes(backend):
    X, y, X_test, y_test = make_gaussian_split(11, 30, 30, 0.6)
    model = GPUSVC(multiclass="tree", device=backend).fit(X, y)
    predictions = model.predict(X_test)
    assert_array_equal(predictions, model.decision_function(X_test).argmax(axis=1))
    values, greedy_predictions = compute_raw_outputs(model, X_test), []
    for row in values:
        node = 0
        while node >= 0:
            node = model.tree_.children[node, int(row[node] <= 0)]
        greedy_predictions.append(~node)
    assert np.mean(predictions == y_test) > np.mean(greedy_predictions == y_test)


@pytest.mark.skipif(
    not (DATA_DIRECTORY / "svm" / "banking77.npz").exists(), reason="the real data is absent"
)
@pytest.mark.parametrize("C", [1, 10])
@pytest.mark.parametrize("rows_per_class", [10, None])
def test_tree_accuracy_on_embeddings_is_close_to_one_vs_one(rows_per_class, C):
    with np.load(DATA_DIRECTORY / "svm" / "banking77.npz") as file:
        X, y, X_test, y_test = (
            file[f"{name}_{subset}"] for subset in ("train", "test") for name in "Xy"
        )
    row_indices = np.concatenate(
        [np.flatnonzero(y == label)[:rows_per_class] for label in range(77)]
    )
    tree_accuracy, ovo_accuracy = (
        GPUSVC(C=C, multiclass=strategy).fit(X[row_indices], y[row_indices]).score(X_test, y_test)
        for strategy in ("tree", "ovo")
    )
    assert tree_accuracy > ovo_accuracy - 0.01


def test_archive_version_is_2_only_for_tree():
    versions = [
        GPUSVC(multiclass=strategy).fit(*make_clusters(90)).to_archive().version
        for strategy in STRATEGIES
    ]
    assert versions == [1, 1, 2]
