"""Operations on quadrilaterals (quads).

A quad has shape (4, 2): the (x, y) of its top left, top right, bottom right and bottom left
corners. Pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cusvm_plates.engine import CPU

UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
_native_project = CPU.project_points


def project_points(quads: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map `points` (..., 2) of the unit square into each of `quads` (n, 4, 2).

    The result has shape (n, *points.shape).
    """
    projected = _native_project(quads, points, points.size // 2)
    return np.asarray(projected).reshape(len(quads), *points.shape)


def move_quads(quads: np.ndarray, relative_quads: np.ndarray) -> np.ndarray:
    """Map `relative_quads[i]` from the unit square into `quads[i]`. All shapes are (n, 4, 2)."""
    return np.asarray(_native_project(quads, relative_quads, 4))


def to_relative_quads(quads: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Express `targets[i]` in the unit square of `quads[i]`. This inverts `move_quads`."""
    return np.array(
        [
            cv2.perspectiveTransform(target[None], compute_homography(quad, UNIT_SQUARE))[0]
            for quad, target in zip(quads, targets, strict=True)
        ]
    )


def compute_homography(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the (3, 3) matrix that maps the quad `source` to the quad `target`."""
    return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))


def pad_unit_square(margin_x: float, margin_y: float) -> np.ndarray:
    """Return the unit square with the margins added on each side."""
    return np.asarray(UNIT_SQUARE + (2 * UNIT_SQUARE - 1) * (margin_x, margin_y))


def make_rectangles(
    centres: ArrayLike, widths: ArrayLike, heights: ArrayLike, angles: ArrayLike = 0.0
) -> np.ndarray:
    """Return rectangles (..., 4, 2) around `centres` (..., 2).

    `angles` are clockwise, in radians. All arguments broadcast.
    """
    x, y = (UNIT_SQUARE - 0.5).T
    corners = np.asarray(widths)[..., None] * x + 1j * (np.asarray(heights)[..., None] * y)
    corners = corners * np.exp(1j * np.asarray(angles))[..., None]
    return np.stack([corners.real, corners.imag], axis=-1) + np.asarray(centres)[..., None, :]


def compute_baselines(quads: np.ndarray) -> np.ndarray:
    """Return the vector x + iy from the midpoint of each quad's left side to that of its right."""
    vectors = (quads[..., 1, :] + quads[..., 2, :] - quads[..., 0, :] - quads[..., 3, :]) / 2
    return vectors[..., 0] + 1j * vectors[..., 1]


def compute_quad_widths(quads: np.ndarray) -> np.ndarray:
    """Return the baseline lengths of `quads` (..., 4, 2), with shape (...)."""
    return abs(compute_baselines(quads))


def is_plausible_plate(quads: np.ndarray) -> np.ndarray:
    """Return a mask (n,) of the quads that could be a plate seen from the front."""
    return np.asarray(CPU.find_plausible_quads(quads))


def find_nms_suppressed(
    quads: np.ndarray,
    group_ids: np.ndarray,
    max_distance: float,
    max_width_ratio: float,
    suppressor_count: int | None = None,
) -> np.ndarray:
    """Return a mask (n,) of the quads that non-maximum suppression removes.

    `quads` (n, 4, 2) are sorted best first. A quad is suppressed by an earlier one with the same
    entry of `group_ids` (n,) if their distance is below `max_distance`, in widths of the wider
    quad, and the ratio of their widths is below `max_width_ratio`. If `suppressor_count` is given,
    only that many leading quads can suppress others.
    """
    if suppressor_count is None:
        suppressor_count = len(quads)
    return np.asarray(
        CPU.find_nms_suppressed(quads, group_ids, max_distance, max_width_ratio, suppressor_count)
    )


def rectify_quad(image: np.ndarray, quad: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Warp `quad` to an upright image of `size` (width, height), with anti-aliasing."""
    reduction = float(compute_quad_widths(quad)) / size[0]
    if reduction > 1.5:  # Warping directly to `size` would alias.
        full_size = round(size[0] * reduction), round(size[1] * reduction)
        return cv2.resize(rectify_quad(image, quad, full_size), size, interpolation=cv2.INTER_AREA)
    return warp_quad(image, quad, size)


def warp_quad(image: np.ndarray, quad: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Warp `quad` like `rectify_quad`, but faster and without anti-aliasing."""
    matrix = compute_homography(quad - 0.5, UNIT_SQUARE * size - 0.5)
    return cv2.warpPerspective(image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
