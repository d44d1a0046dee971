"""Multi-frame super-resolution of a plate.

Each frame samples the plate at a different subpixel offset and has independent noise.
"""

import cv2
import numpy as np

from cusvm_plates.plates import compute_quad_widths
from cusvm_plates.video._boxes import get_bounding_box, get_box_centres, get_box_sizes

PLATE_WIDTH_PIXELS = 112  # in the fused image
CANVAS_TO_PLATE_RATIOS = (1.5, 2.2)  # (width, height)
MIN_ALIGNMENT_CORRELATION = 0.8  # between a frame and the sum of the earlier frames
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)


class FrameFusion:
    """The running mean of upscaled crops of one plate, aligned with subpixel accuracy."""

    def __init__(self, quad: np.ndarray) -> None:
        self.frame_count, self._scale = 0, PLATE_WIDTH_PIXELS / float(compute_quad_widths(quad))
        self._size = (
            (get_box_sizes(get_bounding_box(quad)) * CANVAS_TO_PLATE_RATIOS * self._scale)
            .round()
            .astype(int)
        )
        self._sum = np.zeros((*self._size[::-1], 3), np.float32)
        # This (2, 2) matrix maps the fused image to the last frame, apart from the translation.
        self._linear_transform = np.eye(2) / self._scale
        # The alignment is masked to the plate, because the road around it moves differently.
        plate_polygon = (
            quad - get_box_centres(get_bounding_box(quad))
        ) * 1.15 * self._scale + self._size / 2
        self._mask = np.zeros(self._size[::-1], np.uint8)
        cv2.fillConvexPoly(self._mask, plate_polygon.astype(np.int32), 1)

    def add_frame(self, image: np.ndarray, quad: np.ndarray) -> None:
        """Add the plate near the (4, 2) corners `quad`. Skip the frame if the alignment fails."""
        warp = np.c_[
            self._linear_transform,
            get_box_centres(get_bounding_box(quad)) - self._linear_transform @ self._size / 2,
        ]
        if self.frame_count:
            grey_images = (
                cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)
                for crop in (self._sum, self._warp_image(image, warp))
            )
            identity = np.eye(2, 3, dtype=np.float32)
            try:
                correlation, correction = cv2.findTransformECC(
                    next(grey_images),
                    next(grey_images),
                    identity,
                    cv2.MOTION_AFFINE,
                    _ECC_CRITERIA,
                    self._mask,
                    3,
                )
            except cv2.error:  # OpenCV raises this if the images are uncorrelated.
                return
            if correlation < MIN_ALIGNMENT_CORRELATION:
                return
            warp = warp @ np.vstack([correction, (0, 0, 1)])
        self._sum += self._warp_image(image, warp)
        self.frame_count, self._linear_transform = self.frame_count + 1, warp[:, :2]

    def _warp_image(self, image: np.ndarray, warp: np.ndarray) -> np.ndarray:
        flags, size = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, self._size.tolist()
        crop = cv2.warpAffine(image, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return crop.astype(np.float32)

    @property
    def mean_image(self) -> np.ndarray:
        return np.asarray((self._sum / self.frame_count).round(), np.uint8)
