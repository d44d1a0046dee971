"""Hu's moment invariants of a contour (Zhang, Fei and Li, 2009)."""

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.features._outlines import ShapeTransformer, compute_perimeter

# Dividing by these powers of φ₁ cancels the perimeter, which is the least accurate measurement on a
# pixel grid.
NORMALIZATION_EXPONENTS = np.array([0, 2, 3, 3, 6, 4, 6])
MIN_INVARIANT_MAGNITUDE = 1e-12  # Smaller values are rounding error.


def compute_hu_invariants(contour: np.ndarray) -> np.ndarray:
    """Return the seven normalised invariants of an evenly spaced contour of shape (n_points, 2).

    Hu's polynomials are products of the complex moments c_pq = mean(z^p conj(z)^q).
    """
    z = (contour - contour.mean(axis=0)) @ (1, 1j) / compute_perimeter(contour)
    c11, c20, c30, c21 = np.mean([abs(z) ** 2, z**2, z**3, z * abs(z) ** 2], axis=1)
    c30_term, c20_term = c30 * c21.conj() ** 3, c20 * c21.conj() ** 2
    hu = np.array(
        [c11.real, *np.abs([c20, c30, c21]) ** 2, c30_term.real, c20_term.real, c30_term.imag]
    )
    return np.asarray(hu / hu[0] ** NORMALIZATION_EXPONENTS)


@set_module("cusvm_plates")
class BoundaryMoments(ShapeTransformer):
    """Seven moment features per shape that are invariant to rotation, translation and scale.

    A shape is a mask, of which the largest connected component is used, or a contour of shape
    (n_points, 2). The moments are sums along the contour, weighted by arc length and normalised by
    μ₀₀^(p+q+1). The features are Hu's φ₁, and φ₂ to φ₇ divided by powers of φ₁.

    Parameters
    ----------
    log : bool, default=False
        Whether to return -log10 of the magnitudes, which is a better scale for a classifier.

    Examples
    --------
    >>> import numpy as np
    >>> from cusvm_plates import BoundaryMoments
    >>> bar = np.pad(np.ones((20, 60)), 5)
    >>> BoundaryMoments().transform([bar, bar.T, bar.repeat(3, 0).repeat(3, 1)])[:, 0].round(3)
    array([0.021, 0.021, 0.021])
    """

    def __init__(self, *, log: bool = False) -> None:
        self.log = log

    def compute_features(self, contour: np.ndarray) -> np.ndarray:
        values = compute_hu_invariants(contour)
        return -np.log10(np.maximum(abs(values), MIN_INVARIANT_MAGNITUDE)) if self.log else values
