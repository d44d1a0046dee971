"""Proportions and contour orientation histograms of an upright shape."""

import math

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.features._outlines import ShapeTransformer, compute_perimeter

PROFILE_ORIENTATION_COUNT = 24
PROFILE_BAND_COUNT = 3  # horizontal bands of the shape, each with its own histogram
COSINE_EXPONENT = (
    PROFILE_ORIENTATION_COUNT**2 / 6
)  # makes cos^exponent about one orientation bin wide


@set_module("cusvm_plates")
class ShapeProfile(ShapeTransformer):
    """76 features per mask or contour, invariant to translation and scale but not to rotation.

    The features are the logarithm of the aspect ratio (width / height), three measures of convexity
    and rectangularity, and a histogram of 24 contour orientations for each of the top, middle and
    bottom of the shape.

    Examples
    --------
    >>> from cusvm_plates import ShapeProfile, generate_silhouette
    >>> ShapeProfile().transform([generate_silhouette("car")]).shape
    (1, 76)
    """

    def compute_features(self, contour: np.ndarray) -> np.ndarray:
        extent = np.ptp(contour, axis=0)
        points = ((contour - contour.min(axis=0)) / extent.max()).astype(np.float32)
        hull, signed_area = cv2.convexHull(points), cv2.contourArea(points, oriented=True)
        hull_area, box_area = cv2.contourArea(hull), math.prod(cv2.minAreaRect(hull)[1])
        solidity = abs(signed_area) / max(hull_area, 1e-9)
        rectangularity = hull_area / max(box_area, 1e-9)
        convexity = cv2.arcLength(hull, closed=True) / compute_perimeter(points)

        # The sign of the area makes the tangents independent of the contour's winding order.
        tangents = (np.roll(points, -2, axis=0) - np.roll(points, 2, axis=0)) * np.sign(signed_area)
        bin_angles = np.arange(PROFILE_ORIENTATION_COUNT) * 2 * np.pi / PROFILE_ORIENTATION_COUNT
        angle_offsets = np.arctan2(*tangents.T[::-1])[:, None] - bin_angles
        bin_weights = np.maximum(np.cos(angle_offsets), 0) ** COSINE_EXPONENT
        band_positions = points[:, 1:] / points[:, 1].max() * (PROFILE_BAND_COUNT - 1)
        band_weights = np.maximum(1 - abs(band_positions - np.arange(PROFILE_BAND_COUNT)), 0)
        histograms = band_weights.T @ bin_weights / len(points)
        proportions = [np.log(extent[0] / extent[1]), solidity, rectangularity, convexity]
        return np.concatenate([proportions, np.sqrt(histograms.ravel())])
