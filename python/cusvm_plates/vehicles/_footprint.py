"""Fits a rectangle to a vehicle's points in the ground plane, with the camera at the origin."""

from typing import NamedTuple

import numpy as np

CANDIDATE_ANGLES_RADIANS = np.radians(np.arange(0, 90, 1.0))
OUTLIER_PERCENT = 2  # This much is trimmed from each end of an axis.
MAX_SIDE_DISTANCE_METRES = 0.3  # A point within this distance of a side belongs to it.
END_POINT_COUNT = 5  # Each end of the contour is the median of this many points.


class Side(NamedTuple):
    length: float
    view_cosine: float  # the cosine of the angle between its normal and the line of sight
    is_occluded: bool  # True if it continues behind a nearer object


def extract_contour(ground_points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Select one point on the vehicle's near face for each image column.

    `ground_points` is (n, 2), and `columns` is (n,). The result is (m, 2), from left to right.
    """
    order = np.lexsort((np.hypot(*ground_points.T), columns))
    _, starts, counts = np.unique(columns[order], return_index=True, return_counts=True)
    return np.asarray(ground_points[order[(starts + 0.4 * counts).astype(int)[counts >= 3]]])


def fit_sides(contour: np.ndarray, is_left_occluded: bool, is_right_occluded: bool) -> list[Side]:
    """Return the two near sides of the rectangle that best fits the (m, 2) `contour`.

    The side that faces the camera more directly comes first.
    """
    line_of_sight = contour.mean(axis=0) / np.linalg.norm(contour.mean(axis=0))
    cosines, sines = np.cos(CANDIDATE_ANGLES_RADIANS), np.sin(CANDIDATE_ANGLES_RADIANS)
    axes = np.array([[cosines, sines], [-sines, cosines]])
    axes = axes.transpose(2, 0, 1)  # (angle, axis, coordinate)
    axes *= np.where(axes @ line_of_sight < 0, -1, 1)[..., None]
    projections = axes @ contour.T
    near, far = np.percentile(projections, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], axis=2)
    distances = abs(projections - near[..., None]).min(axis=1)
    best_index = int(distances.mean(axis=1).argmin())
    lengths = (far - near)[best_index] / (1 - OUTLIER_PERCENT / 50)
    # The side that is parallel to one axis lies at the near end of the other axis.
    side_distances = (projections - near[..., None])[best_index, ::-1]
    is_occluded = np.zeros(2, bool)
    for is_end_occluded, end_distances in (
        (is_left_occluded, side_distances[:, :END_POINT_COUNT]),
        (is_right_occluded, side_distances[:, -END_POINT_COUNT:]),
    ):
        medians = np.median(end_distances, axis=1)
        is_occluded |= is_end_occluded & (medians <= max(medians.min(), MAX_SIDE_DISTANCE_METRES))
    view_cosines = (axes[best_index] @ line_of_sight)[::-1]
    sides = map(Side, lengths.tolist(), view_cosines.tolist(), is_occluded.tolist())
    return sorted(sides, key=lambda side: -side.view_cosine)
