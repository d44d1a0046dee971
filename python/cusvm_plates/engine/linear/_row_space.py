"""Replaces a few wide rows by their coordinates in the space that they span.

With the L2 penalty the solution lies in that space, and the objective and the gradient's norm are
the same in any orthonormal basis of it.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from cusvm_plates.hardware import get_namespace, to_host

# Above this value of C |x|², the rounding errors of the rows' products would affect the solution.
MAX_SCALED_SQUARED_NORM = 1e10


class RowSpace(NamedTuple):
    X: np.ndarray  # (n_rows, n_features) in float64, on any device
    coordinates: np.ndarray  # (n_rows, rank) on the host
    pivots: np.ndarray  # (rank,) the rows whose coordinates form a lower triangular matrix

    @classmethod
    def from_rows(cls, X: np.ndarray, max_cost: float) -> Self | None:
        """Return the space by a pivoted Cholesky factorisation, or None if that is too inexact."""
        X = X.astype(np.float64, copy=False)
        gram = to_host(X @ X.T)
        if not 0 < max_cost * gram.diagonal().max() < MAX_SCALED_SQUARED_NORM:
            return None
        factor, order, rank, _ = lapack.dpstrf(gram, lower=True)  # ty: ignore[missing-attribute]
        coordinates = np.empty((len(gram), rank))
        coordinates[order - 1] = np.tril(factor[:, :rank])
        return cls(X, coordinates, order[:rank] - 1)

    def expand_weights(self, weights: np.ndarray) -> np.ndarray:
        """Map weights (n_problems, rank + 1) to the columns of X. The last weight is the bias's."""
        coef = np.zeros((len(weights), len(self.X)))
        triangle = self.coordinates[self.pivots]
        coef[:, self.pivots] = solve_triangular(triangle, weights[:, :-1].T, "T", lower=True).T
        return np.hstack([to_host(get_namespace(self.X).asarray(coef) @ self.X), weights[:, -1:]])
