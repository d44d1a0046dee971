"""Plate proposals from linear SVMs that run as sliding-window filters over a feature pyramid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.engine import get_cpu_device
from cusvm_plates.features import HogSpec
from cusvm_plates.plates._geometry import find_nms_suppressed, make_rectangles
from cusvm_plates.plates._image_batch import ImageBatch, Windows, halve_image
from cusvm_plates.plates._kinds import Catalogue

CELL_PIXELS = 4
CHANNEL_COUNT = 8
LOCATOR_HOG = HogSpec(bins=4, cell=CELL_PIXELS, signed=False, overall=0.0, floor=0.6)
# The filters detect plates at this width, where the text is illegible but its texture is visible.
FILTER_PLATE_WIDTH_PIXELS = 32
LEVEL_SCALE_RATIO = 1.3
MAX_PEAK_COUNT = 3000  # enough for a crowded car park
MAX_WEAK_PEAK_COUNT = 300  # of the peaks without a positive score
# Each level has fewer positions than the previous one, and therefore fewer false peaks.
SCORE_BONUS_PER_LEVEL = 0.06
TILT_PENALTY = 0.35  # Tilted plates are rare.


class Pose(NamedTuple):
    """The size of one filter, and the rotation and shape of the plates that it detects."""

    width_cells: int
    height_cells: int
    angle: float  # radians
    is_tall: bool = False

    @property
    def aspect_ratio(self) -> float:
        return 2.0 if self.is_tall else 3.15


POSES = (Pose(10, 4, 0), Pose(9, 5, 0, is_tall=True), Pose(9, 7, 0.48), Pose(9, 7, -0.48))
_POSE_WIDTHS, _POSE_HEIGHTS, _POSE_ANGLES, _POSE_IS_TALL = np.array(POSES).T
_POSE_ASPECT_RATIOS = np.array([pose.aspect_ratio for pose in POSES])
_POSE_PENALTIES = TILT_PENALTY * (_POSE_ANGLES != 0)

Level = tuple[np.ndarray, np.ndarray]  # a grey image, and a BGR image with one pixel per cell


def resize_grey(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize bilinearly. The native code is faster than OpenCV at scales above one half."""
    if grey.shape[1] >= 2 * width:
        return cv2.resize(grey, (width, height))
    device = get_cpu_device()
    return np.asarray(device.module.resize_image(device.backend_id, grey, width, height))


def generate_levels(
    image: np.ndarray, grey_pyramid: list[np.ndarray], scale: float
) -> Iterator[tuple[Level, tuple[float, float]]]:
    """Yield each level from `scale` downwards, with its cell size in pixels of `image`."""
    height, width = image.shape[:2]
    colour = image
    while True:
        column_count = round(width * scale / CELL_PIXELS)
        row_count = round(height * scale / CELL_PIXELS)
        if column_count < _POSE_WIDTHS.min() or row_count < _POSE_HEIGHTS.min():
            return
        level_width, level_height = column_count * CELL_PIXELS, row_count * CELL_PIXELS
        source = next(
            (grey for grey in reversed(grey_pyramid) if grey.shape[1] >= level_width),
            grey_pyramid[0],
        )
        # Sampling 2 x 2 pixels per cell is sufficient, and avoids a pass over the full image.
        if colour is image:
            colour = cv2.resize(image, (2 * column_count, 2 * row_count))
        while colour.shape[1] >= 2 * column_count and colour.shape[0] >= 2 * row_count:
            colour = halve_image(colour)
        level = (
            resize_grey(source, level_width, level_height),
            cv2.resize(colour, (column_count, row_count)),
        )
        yield level, (width / column_count, height / row_count)
        scale /= LEVEL_SCALE_RATIO


def compute_channels(level: Level) -> np.ndarray:
    """Return the feature map (row_count, column_count, CHANNEL_COUNT) of `level`."""
    device = get_cpu_device()
    channels = device.module.compute_channels(device.backend_id, LOCATOR_HOG, level)
    return np.asarray(channels).reshape(*level[1].shape[:2], -1)


def compute_peak_quads(
    pose_indices: np.ndarray, positions: np.ndarray, cell_sizes: np.ndarray
) -> np.ndarray:
    """Return the plate quads (n, 4, 2) of filters whose top left cells are `positions` (n, 2)."""
    filter_sizes = np.stack([_POSE_WIDTHS[pose_indices], _POSE_HEIGHTS[pose_indices]], axis=1)
    centres = (positions + filter_sizes / 2) * cell_sizes
    widths = cell_sizes[:, 0] * FILTER_PLATE_WIDTH_PIXELS / CELL_PIXELS
    heights = widths / _POSE_ASPECT_RATIOS[pose_indices]
    return make_rectangles(centres, widths, heights, _POSE_ANGLES[pose_indices])


@dataclass
class Proposals(Windows):
    scores: np.ndarray  # (n,): the locator's scores


@set_module("cusvm_plates.plates")
@dataclass
class Locator:
    # For each of POSES, the weights (height_cells, width_cells, CHANNEL_COUNT) and the bias.
    filters: list[tuple[np.ndarray, float]]

    def find_peaks(
        self, batch: ImageBatch, levels: Sequence[Level], min_score: float
    ) -> np.ndarray:
        """Return local maxima as rows of (score, level index, pose index, x, y), best first."""
        device = batch.device
        peaks = np.asarray(
            device.module.scan_levels(
                device.backend_id, LOCATOR_HOG, levels, self.filters, min_score
            )
        )
        return peaks[np.argsort(-peaks[:, 0], kind="stable")]

    def propose_windows(
        self,
        catalogue: Catalogue,
        batch: ImageBatch,
        image_index: int,
        scale: float,
        min_score: float,
        max_level_count: int | None = None,
    ) -> Proposals:
        """Return one image's proposals, best first. Each has the first family of its shape."""
        levels = generate_levels(batch.images[image_index], batch.pyramids[image_index], scale)
        pyramid = list(islice(levels, max_level_count))
        peaks = self.find_peaks(batch, [level for level, _ in pyramid], min_score)
        penalties = _POSE_PENALTIES[peaks[:, 2].astype(int)]
        scores = peaks[:, 0] + SCORE_BONUS_PER_LEVEL * peaks[:, 1] - penalties
        peak_count = min(np.count_nonzero(scores > 0) + MAX_WEAK_PEAK_COUNT, MAX_PEAK_COUNT)
        order = np.argsort(-scores, kind="stable")[:peak_count]
        peaks = peaks[order]
        level_indices, pose_indices = peaks[:, 1:3].astype(int).T
        cell_sizes = np.reshape([size for _, size in pyramid], (-1, 2))[level_indices]
        quads = compute_peak_quads(pose_indices, peaks[:, 3:], cell_sizes)
        family_indices = np.where(
            _POSE_IS_TALL[pose_indices], catalogue.is_tall.argmax(), catalogue.is_tall.argmin()
        )
        proposals = Proposals(
            np.full(len(peaks), image_index), quads, family_indices, scores[order]
        )
        return proposals[
            ~find_nms_suppressed(quads, pose_indices, max_distance=0.15, max_width_ratio=1.35)
        ]
