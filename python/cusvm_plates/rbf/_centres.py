"""Selects the RBF centres of one class by clustering (Zhang and others, 2017)."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

MIN_REMAINING_ROWS = 5  # No further centre is selected from fewer rows.
# Selecting the initial centres needs all pairwise distances, so larger classes are subsampled.
MAX_SAMPLE_ROWS = 1000


def select_initial_centres(X: np.ndarray) -> np.ndarray:
    """Return rows of `X` as initial centres, of shape (n_centres, n_features).

    Each iteration selects the medoid, and removes the rows that are closer to it than average.
    """
    X = X[:: (len(X) - 1) // MAX_SAMPLE_ROWS + 1]
    all_distances, remaining = cdist(X, X), np.arange(len(X))
    centre_indices: list[int] = []
    while not centre_indices or len(remaining) >= MIN_REMAINING_ROWS:
        distances = all_distances[np.ix_(remaining, remaining)]
        medoid = distances.sum(axis=1).argmin()
        centre_indices.append(remaining[medoid])
        to_medoid = distances[medoid]
        remaining = remaining[(to_medoid >= to_medoid.mean()) & (to_medoid > 0)]
    return X[centre_indices]


def compute_class_centres(X: np.ndarray, coverage: float) -> np.ndarray:
    """Refine the initial centres by k-means, and return those of the largest clusters.

    The kept clusters contain at least the fraction `coverage` of the rows of `X`.
    """
    initial_centres = select_initial_centres(X)
    kmeans = KMeans(len(initial_centres), init=initial_centres, n_init=1).fit(X)
    sizes = np.bincount(kmeans.labels_, minlength=len(initial_centres))
    order = np.argsort(-sizes, kind="stable")
    centre_count = np.searchsorted(np.cumsum(sizes[order]), coverage * len(X) - 1e-9) + 1
    return np.asarray(kmeans.cluster_centers_[order[:centre_count]])
