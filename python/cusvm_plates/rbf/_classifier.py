"""The RBF network as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cusvm_plates._public import set_module
from cusvm_plates.optimize import GeneticAlgorithm
from cusvm_plates.rbf._centres import compute_class_centres
from cusvm_plates.rbf._evolution import NetworkEvolution
from cusvm_plates.rbf._network import (
    compute_activations,
    compute_squared_distances,
    fit_output_layer,
)
from cusvm_plates.svm import ParameterConstraints, integer_interval, real_interval, string_options

WIDTH_RANGE = (0.08, 1.0)  # of evolved widths, as multiples of the largest distance between centres
MAX_EVOLUTION_ROWS = 2000  # exceeded only to provide four rows per node
PREDICTION_BATCH_ROWS = 4096


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class RBFNetworkClassifier(ClassifierMixin, BaseEstimator):
    """Radial basis function network with Gaussian nodes and one linear output per class.

    The output weights are fitted by least squares.

    Parameters
    ----------
    centres : {"clustered", "evolved"}, default="clustered"
        How the centres are chosen. "clustered" uses nearest-neighbour clustering and k-means within
        each class. "evolved" optimises the centres, their widths and their number jointly with a
        genetic algorithm, which suits data with few features.
    widths : {"evolved", "common"} or float, default="evolved"
        Node widths for centres="clustered". "evolved" minimises the squared error over each width
        with a genetic algorithm. "common" uses d / sqrt(2m) for m centres whose largest distance
        is d. A float is used for all nodes.
    coverage : float, default=0.9
        Each class keeps its largest clusters until they contain this fraction of its samples.
    max_nodes : int, default=12
        Maximum number of nodes for centres="evolved".
    population : int, default=20
        Population size of the genetic algorithm.
    generations : int, default=30
        Number of generations of the genetic algorithm.
    random_state : int or RandomState, default=None
        Controls the genetic algorithm and the subsample that it is evaluated on.

    Attributes
    ----------
    centres_ : ndarray of shape (n_nodes, n_features)
        Centre of each node.
    widths_ : ndarray of shape (n_nodes,)
        Standard deviation of each node's Gaussian.
    coef_ : ndarray of shape (n_classes, n_nodes)
        Weights of the output layer.
    intercept_ : ndarray of shape (n_classes,)
        Intercepts of the output layer.
    classes_ : ndarray of shape (n_classes,)
        Class labels, in ascending order.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from cusvm_plates import RBFNetworkClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> RBFNetworkClassifier(random_state=0).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    centres: str = "clustered"
    widths: str | float = "evolved"
    coverage: float = 0.9
    max_nodes: int = 12
    population: int = 20
    generations: int = 30
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "centres": [string_options("clustered", "evolved")],
        "max_nodes": [integer_interval(1)],
        "widths": [string_options("evolved", "common"), real_interval(0)],
        "coverage": [real_interval(0, 1, closed="right")],
        "population": [integer_interval(2)],
        "generations": [integer_interval(1)],
        "random_state": ["random_state"],
    }

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the network to the training data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self : object
            Fitted estimator.
        """
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, class_indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        self.classes_ = classes
        targets = 2.0 * (class_indices[:, None] == np.arange(len(classes))) - 1
        if self.centres == "evolved":
            rows, seed = self._draw_rows_and_seed(len(X), self.max_nodes)
            evolution = NetworkEvolution(X[rows], targets[rows], self.max_nodes)
            self.centres_, self.widths_ = evolution.evolve_nodes(
                self.population, self.generations, seed
            )
        else:
            self.centres_ = np.concatenate(
                [
                    compute_class_centres(X[class_indices == index], self.coverage)
                    for index in range(len(classes))
                ]
            )
            self.widths_ = self._fit_widths(X, targets)
        weights, self.intercept_, _ = fit_output_layer(self._compute_hidden_layer(X), targets)
        self.coef_ = weights.T
        return self

    def _compute_hidden_layer(self, X: np.ndarray) -> np.ndarray:
        return compute_activations(compute_squared_distances(X, self.centres_), self.widths_)

    def _draw_rows_and_seed(self, sample_count: int, node_count: int) -> tuple[np.ndarray, int]:
        """Return the row indices of a subsample for the genetic algorithm, and a seed for it."""
        random_state = check_random_state(self.random_state)
        rows = random_state.permutation(sample_count)[: max(MAX_EVOLUTION_ROWS, 4 * node_count)]
        return rows, random_state.randint(2**31)

    def _fit_widths(self, X: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the widths of the nodes at `centres_`, of shape (n_nodes,)."""
        node_count, max_distance = len(self.centres_), pdist(self.centres_).max() or 1.0
        if self.widths == "common":
            return np.full(node_count, max_distance / np.sqrt(2 * node_count))
        if self.widths != "evolved":
            return np.full(node_count, self.widths)
        rows, seed = self._draw_rows_and_seed(len(X), node_count)
        squared_distances = compute_squared_distances(X[rows], self.centres_)
        targets = targets[rows]

        # Gene 0 scales all widths, because the per-node genes alone do not find their common scale.
        def decode_widths(genes: np.ndarray) -> np.ndarray:
            return np.asarray(max_distance * np.exp(genes[0] + genes[1:]))

        def compute_error(genes: np.ndarray) -> float:
            activations = compute_activations(squared_distances, decode_widths(genes))
            return fit_output_layer(activations, targets).squared_error

        def compute_fitness(population: np.ndarray) -> np.ndarray:
            return np.array([1 / compute_error(genes) for genes in population])

        min_log_scale, max_log_scale = np.log(WIDTH_RANGE)
        bounds = [(min_log_scale, max_log_scale)] + [(-0.4, 0.4)] * node_count
        optimizer = GeneticAlgorithm(bounds, self.population, seed)
        return decode_widths(optimizer.maximize(compute_fitness, self.generations).best)

    def _compute_outputs(self, X: ArrayLike) -> np.ndarray:
        """Return the output layer's values, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        samples = validate_data(self, X, dtype=np.float64, reset=False)
        outputs = [
            self._compute_hidden_layer(samples[batch]) @ self.coef_.T
            for batch in gen_batches(len(samples), PREDICTION_BATCH_ROWS)
        ]
        return np.asarray(np.concatenate(outputs) + self.intercept_)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the network's outputs for the samples in X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            Each output is trained towards 1 for its class and -1 for the others. With two classes
            the shape is (n_samples,), with the output for `classes_[1]`.
        """
        outputs = self._compute_outputs(X)
        return outputs[:, 1] if len(self.classes_) == 2 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict class labels for the samples in X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted class labels.
        """
        class_indices = self._compute_outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])
