"""Axis-aligned boxes, stored as (..., 4) arrays of left, top, right and bottom."""

import numpy as np


def get_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the (4,) bounding box of (n, 2) points."""
    return np.append(points.min(axis=0), points.max(axis=0)).astype(float)


def get_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return (..., 2) widths and heights. The intersection of disjoint boxes has a negative one."""
    return np.asarray(boxes[..., 2:] - boxes[..., :2])


def get_box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(get_box_sizes(boxes).clip(0, None).prod(axis=-1))


def get_box_centres(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[..., :2] + boxes[..., 2:]) / 2)


def intersect_boxes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], axis=-1)


def get_enclosing_box(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a, b)[..., :2], np.maximum(a, b)[..., 2:]], axis=-1)


def pad_box(box: np.ndarray, margin: float | np.ndarray) -> np.ndarray:
    """Expand the box on all sides by `margin`, which is a scalar or an (x, y) pair."""
    return np.asarray(box + np.resize(margin, 4) * (-1, -1, 1, 1))


def contains_points(box: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether the (4,) box contains each of the (..., 2) points."""
    return np.asarray(((box[:2] <= points) & (points <= box[2:])).all(axis=-1))


def box_to_slices(box: np.ndarray) -> tuple[slice, slice]:
    """Return the (rows, columns) slices that crop an image to the box."""
    left, top, right, bottom = (max(round(value), 0) for value in box.tolist())
    return slice(top, bottom), slice(left, right)
