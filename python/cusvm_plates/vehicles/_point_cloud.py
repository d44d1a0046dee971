"""Stereo rectification, disparity matching, back-projection and road plane fitting."""

from dataclasses import dataclass

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.vehicles._rig import StereoRig

MAX_IMAGE_SIDE_PIXELS = 1600  # Larger images are downscaled before matching.
MAX_DISPARITY_FRACTION = 0.2  # This fraction of the image width sets the minimum distance.
MATCHING_WINDOW_PIXELS = 5
RANSAC_TRIAL_COUNT = 300
RANSAC_SAMPLE_COUNT = 4000
MAX_INLIER_DISPARITY_ERROR_PIXELS = 0.75
# The tilt is the angle between the camera's downward axis and the normal of the road.
MIN_TILT_COSINE = np.cos(np.radians(65))


@set_module("cusvm_plates.vehicles")
class Rectifier:
    """Warps both images so that corresponding points lie in the same row.

    `matrix` is the (3, 3) intrinsic matrix of the rectified left camera.
    """

    def __init__(self, rig: StereoRig, size: tuple[int, int]) -> None:
        centre = rig.left.matrix[:2, 2]
        if (abs(centre / size - 0.5) > 0.22).any():
            raise ValueError(
                f"The calibration's principal point, ({centre[0]:.0f}, {centre[1]:.0f}), does not "
                f"match images of {size[0]} x {size[1]} pixels. Were they cropped or resized?"
            )
        rotations, matrices = [np.eye(3)] * 2, [rig.left.matrix, rig.right.matrix]
        if not rig.is_rectified:
            translation = rig.translation.reshape(3, 1)
            result = cv2.stereoRectify(*rig.left, *rig.right, size, rig.rotation, translation)
            rotations = [np.asarray(rotation, float) for rotation in result[:2]]
            matrices = [projection[:, :3] for projection in result[2:4]]
        scale = min(MAX_IMAGE_SIDE_PIXELS / max(size), 1)
        scaling = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
        self.matrix, self._blur = scaling @ matrices[0], 0.5 * np.sqrt(scale**-2 - 1)
        new_size = [round(scale * side) for side in size]
        self._maps = [
            cv2.initUndistortRectifyMap(*camera, rotation, scaling @ matrix, new_size, cv2.CV_32FC1)
            for camera, rotation, matrix in zip(
                (rig.left, rig.right), rotations, matrices, strict=True
            )
        ]

    def __call__(self, image: np.ndarray, camera_index: int = 0) -> np.ndarray:
        """Rectify an image of the left (0) or the right (1) camera."""
        smoothed = cv2.GaussianBlur(image, (0, 0), self._blur) if self._blur > 0.3 else image
        x, y = self._maps[camera_index]
        return cv2.remap(smoothed, x, y, cv2.INTER_LINEAR)


def compute_disparity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Match two (height, width, 3) images, and return the (height, width) disparity of `left`.

    Unmatched pixels are NaN.
    """
    disparity_count = 16 * int(np.ceil(MAX_DISPARITY_FRACTION * left.shape[1] / 16))
    penalty = 3 * MATCHING_WINDOW_PIXELS**2
    matcher = cv2.StereoSGBM.create(
        numDisparities=disparity_count,
        blockSize=MATCHING_WINDOW_PIXELS,
        P1=8 * penalty,
        P2=32 * penalty,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # The matcher skips the first `disparity_count` columns, so the images are padded by as many.
    padded = [np.pad(image, ((0, 0), (disparity_count, 0), (0, 0))) for image in (left, right)]
    disparity = matcher.compute(*padded)[:, disparity_count:] / np.float32(16)
    return np.where((disparity > 0.5) & (disparity <= np.arange(left.shape[1])), disparity, np.nan)


@set_module("cusvm_plates.vehicles")
@dataclass
class PointCloud:
    """The 3D points of a disparity map, where disparity = baseline * focal length / depth.

    Each `mask` parameter is a boolean array with the shape of `disparity`.
    """

    disparity: np.ndarray  # (height, width)
    matrix: np.ndarray  # the (3, 3) camera intrinsics
    baseline: float

    def compute_rays(self, mask: np.ndarray) -> np.ndarray:
        """Return the (n, 3) directions of the masked pixels, scaled to a depth of 1."""
        rows, columns = np.nonzero(mask)
        return np.c_[columns, rows, np.ones(len(rows))] @ np.linalg.inv(self.matrix).T

    def compute_points(self, mask: np.ndarray) -> np.ndarray:
        """Return the (n, 3) camera coordinates of the masked pixels, in metres."""
        depths = self.baseline * self.matrix[0, 0] / self.disparity[mask]
        return np.asarray(self.compute_rays(mask) * depths[:, None])

    def fit_road_plane(self, mask: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Fit a near-horizontal plane to the masked pixels by RANSAC.

        Return its (3,) upward normal and its distance from the camera, or None if there is none.
        The fit is in disparity space, where a plane is linear too and the noise does not depend on
        the distance.
        """
        mask = mask & np.isfinite(self.disparity)
        if np.count_nonzero(mask) < 100:
            return None
        rng = np.random.default_rng(0)
        indices = rng.integers(np.count_nonzero(mask), size=RANSAC_SAMPLE_COUNT)
        rays, disparities = self.compute_rays(mask)[indices], self.disparity[mask][indices]
        triples = rng.integers(RANSAC_SAMPLE_COUNT, size=(RANSAC_TRIAL_COUNT, 3))
        planes = (np.linalg.pinv(rays[triples]) @ disparities[triples, None])[..., 0]
        is_horizontal = planes[:, 1] > MIN_TILT_COSINE * np.linalg.norm(planes, axis=1)
        errors = disparities - planes @ rays.T
        inlier_counts = (abs(errors) < MAX_INLIER_DISPARITY_ERROR_PIXELS).sum(axis=1)
        # Points below a plane count against it, because nothing is visible under a road.
        scores = inlier_counts - (errors < -3 * MAX_INLIER_DISPARITY_ERROR_PIXELS).sum(axis=1)
        if (scores * is_horizontal).max() < 0.05 * RANSAC_SAMPLE_COUNT:
            return None
        plane = planes[(scores * is_horizontal).argmax()]
        for _ in range(3):
            is_inlier = abs(disparities - rays @ plane) < MAX_INLIER_DISPARITY_ERROR_PIXELS
            plane = np.linalg.lstsq(rays[is_inlier], disparities[is_inlier], rcond=None)[0]
        norm = float(np.linalg.norm(plane))
        return -plane / norm, self.baseline * self.matrix[0, 0] / norm
