"""Converts masks and polygons to evenly spaced contours, the input of the shape transformers."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

CONTOUR_POINT_COUNT = 512
# Gaussian sigma as a fraction of the perimeter. Smoothing removes the staircase of the pixel grid,
# whose length depends on the angle of the edge.
SMOOTHING_SIGMA_FRACTION = 0.012


def extract_polygon(shape: ArrayLike) -> np.ndarray:
    """Return the vertices (n_vertices, 2) of a polygon or of a mask's largest component.

    `shape` is a mask (height, width) or a polygon (n_vertices, 2) or (n_vertices, 1, 2). Error
    messages are clauses, to which the caller prefixes the name of the shape.
    """
    array = np.asarray(shape)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("it must be an array of finite numbers")
    if array.shape[1:] in ((2,), (1, 2)):
        vertices = array.reshape(-1, 2).astype(float)
    elif array.ndim == 2 and array.size:
        mask = (array > array.max() / 2).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        largest = max(contours, key=cv2.contourArea, default=np.empty((0, 1, 2)))
        vertices = largest[:, 0].astype(float)
    else:
        raise ValueError(f"an array of shape {array.shape} is neither a mask nor an outline")
    if len(vertices) < 3 or not np.ptp(vertices, axis=0).all():
        raise ValueError("it is empty, or has no area")
    return vertices


def resample_contour(shape: ArrayLike) -> np.ndarray:
    """Return the smoothed, evenly spaced contour of `shape`, as (CONTOUR_POINT_COUNT, 2)."""
    points = _resample_by_arc_length(extract_polygon(shape))
    sigma = SMOOTHING_SIGMA_FRACTION * CONTOUR_POINT_COUNT
    return _resample_by_arc_length(gaussian_filter1d(points, sigma, axis=0, mode="wrap"))


def _resample_by_arc_length(points: np.ndarray) -> np.ndarray:
    closed = np.append(points, points[:1], axis=0) @ (1, 1j)  # as complex numbers x + iy
    arc_lengths = np.append([0], abs(np.diff(closed)).cumsum())
    positions = np.arange(CONTOUR_POINT_COUNT) * arc_lengths[-1] / CONTOUR_POINT_COUNT
    return np.interp(positions, arc_lengths, closed).view(float).reshape(-1, 2)


def compute_perimeter(contour: np.ndarray) -> float:
    return float(np.hypot(*(contour - np.roll(contour, 1, axis=0)).T).sum())


def resample_contours(shapes: Iterable[ArrayLike]) -> Iterator[np.ndarray]:
    """Yield `resample_contour(shape)` for each shape. An error names the index of the shape."""
    if isinstance(shapes, np.ndarray) and shapes.ndim == 2:
        raise ValueError(
            f"Expected a sequence of masks or outlines; got one array of shape {shapes.shape}. "
            "Put a single one in a list."
        )
    index = None
    for index, shape in enumerate(shapes):
        try:
            yield resample_contour(shape)
        except ValueError as error:
            raise ValueError(f"Cannot use shape {index}: {error}.") from None
    if index is None:
        raise ValueError("Expected at least one mask or outline; got none.")


class ShapeTransformer(TransformerMixin, BaseEstimator):
    """Base class of stateless transformers that compute features from contours."""

    @abstractmethod
    def compute_features(self, contour: np.ndarray) -> np.ndarray:
        """Return the features (n_features,) of an evenly spaced contour (n_points, 2)."""

    def fit(self, X: Iterable[ArrayLike], y: object = None) -> Self:
        """Do nothing and return the transformer, which is stateless."""
        return self

    def transform(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """Compute the features of each shape.

        Parameters
        ----------
        X : iterable of array-like
            Masks of shape (height, width), or contours of shape (n_points, 2).

        Returns
        -------
        features : ndarray of shape (n_shapes, n_features)
            One row per shape.
        """
        return np.array(list(map(self.compute_features, resample_contours(X))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
