"""Segments a vehicle in a disparity map, and detects where nearer objects occlude it.

The disparity map and all masks have the shape (height, width).
"""

from typing import NamedTuple

import cv2
import numpy as np

# A disparity step between neighbouring pixels separates two surfaces if it reaches both limits.
MIN_STEP_FRACTION = 0.04  # of the disparity
MIN_STEP_PIXELS = 1.25
MIN_CANDIDATE_AREA_FRACTION = 0.25  # of the largest surface in the box
EDGE_BLUR_PIXELS = 5  # The matcher blurs or drops this many pixels at a disparity step.
# An end is occluded if nearer objects border more than this fraction of its rows.
END_OCCLUSION_THRESHOLD = 0.4
# The top is occluded if nearer objects border more than this fraction of its columns.
TOP_OCCLUSION_THRESHOLD = 0.3


class Occlusion(NamedTuple):
    left: bool
    right: bool
    top: bool


def segment_vehicle(
    disparity: np.ndarray, above_road_mask: np.ndarray, roi_mask: np.ndarray
) -> np.ndarray:
    """Return the mask of the vehicle: a large surface in `roi_mask` without a disparity step.

    An object in front of or behind the vehicle continues outside `roi_mask`, so each surface's area
    is weighted by the fraction of it that lies inside.
    """
    smooth_mask = _find_smooth_pixels(disparity, above_road_mask)
    label_count, labels = _label_components(smooth_mask & roi_mask)
    if label_count == 1:
        return np.zeros_like(roi_mask)
    areas = np.bincount(labels[labels > 0], minlength=label_count)
    _, image_labels = _label_components(smooth_mask)
    total_areas = np.ones(label_count)
    total_areas[labels] = np.bincount(image_labels.ravel())[image_labels]
    scores = (areas >= MIN_CANDIDATE_AREA_FRACTION * areas.max()) * areas**2 / total_areas
    return np.asarray(labels == scores.argmax())


def _label_components(mask: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of connected components, including the background, and their labels."""
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    return label_count, np.asarray(labels, np.int32)


def _find_smooth_pixels(disparity: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` whose 3 x 3 neighbourhood contains no disparity step."""
    kernel = np.ones((3, 3), np.uint8)
    local_max = cv2.dilate(np.where(mask, disparity, 0), kernel)
    local_min = cv2.erode(np.where(mask, disparity, np.inf), kernel)
    return np.asarray(
        mask & (local_max - local_min < np.maximum(MIN_STEP_FRACTION * local_max, MIN_STEP_PIXELS))
    )


def find_occluded_sides(
    disparity: np.ndarray, above_road_mask: np.ndarray, vehicle_mask: np.ndarray
) -> Occlusion:
    """Return the sides on which the vehicle borders a nearer object, and may continue behind it."""
    object_disparity = np.where(
        above_road_mask, disparity, np.where(np.isfinite(disparity), 0, np.nan)
    )
    left, right, top = (
        _compute_occluded_fraction(orient(object_disparity), orient(vehicle_mask))
        for orient in (np.fliplr, np.asarray, lambda image: np.fliplr(image.T))
    )
    return Occlusion(
        left > END_OCCLUSION_THRESHOLD,
        right > END_OCCLUSION_THRESHOLD,
        top > TOP_OCCLUSION_THRESHOLD,
    )


def _compute_occluded_fraction(disparity: np.ndarray, vehicle_mask: np.ndarray) -> float:
    """Return the fraction of the rows that extend furthest right and end at a nearer object."""
    (rows,) = np.nonzero(vehicle_mask.any(axis=1))
    ends = vehicle_mask.shape[1] - vehicle_mask[rows, ::-1].argmax(axis=1)
    is_outermost = ends >= np.percentile(ends, 90) - 2 * EDGE_BLUR_PIXELS
    is_occluded = []
    for row, end in zip(rows[is_outermost], ends[is_outermost], strict=True):
        edge_disparity, outer_disparities = disparity[row, end - 1], disparity[row, end:]
        (matched_offsets,) = np.nonzero(np.isfinite(outer_disparities))
        # The other camera cannot see a strip beside a nearer object. It is as wide as the step.
        steps = outer_disparities[matched_offsets[: 3 * EDGE_BLUR_PIXELS]] - edge_disparity
        is_adjacent = matched_offsets[: 3 * EDGE_BLUR_PIXELS] < 3 * EDGE_BLUR_PIXELS + steps
        is_nearer = steps > max(MIN_STEP_FRACTION * edge_disparity, MIN_STEP_PIXELS)
        is_occluded.append(np.count_nonzero(is_adjacent & is_nearer) >= EDGE_BLUR_PIXELS)
    return float(np.mean(is_occluded))
