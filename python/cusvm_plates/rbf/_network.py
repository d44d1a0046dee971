"""The hidden layer of Gaussian nodes, and the linear output layer fitted by least squares."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

# Ridge penalty relative to each node's variance. It replaces the cut-off of a pseudo-inverse.
RELATIVE_RIDGE = 1e-7
MIN_EXPONENT = -300  # avoids subnormal numbers, which are slow


class OutputLayer(NamedTuple):
    weights: np.ndarray  # (n_nodes, n_classes)
    intercepts: np.ndarray  # (n_classes,)
    squared_error: float  # summed over the training samples and the classes


def compute_squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances, of shape (n_samples, n_nodes)."""
    origin = centres.mean(axis=0)  # Centring avoids cancellation if the data has a large offset.
    X, centres = X - origin, centres - origin
    squares = np.einsum("ij,ij->i", X, X)[:, None] - 2 * X @ centres.T + (centres**2).sum(axis=1)
    return np.asarray(np.maximum(squares, 0))


def compute_activations(squared_distances: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return exp(-d² / (2 width²)) for `squared_distances` of shape (n_samples, n_nodes)."""
    return np.asarray(np.exp(np.maximum(squared_distances * (-0.5 / widths**2), MIN_EXPONENT)))


def fit_output_layer(activations: np.ndarray, targets: np.ndarray) -> OutputLayer:
    """Regress `targets` (n_samples, n_classes) on `activations` (n_samples, n_nodes)."""
    activation_mean, target_mean = activations.mean(axis=0), targets.mean(axis=0)
    centred, centred_targets = activations - activation_mean, targets - target_mean
    gram, cross_products = centred.T @ centred, centred.T @ centred_targets
    gram[np.diag_indices_from(gram)] += RELATIVE_RIDGE * gram.diagonal() + 1e-200
    weights = scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(gram, check_finite=False), cross_products, check_finite=False
    )
    error = np.square(centred_targets).sum() - (weights * cross_products).sum()
    return OutputLayer(weights, target_mean - activation_mean @ weights, max(float(error), 1e-12))
