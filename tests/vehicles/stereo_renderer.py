"""Ray-traces stereo images of a box on a road."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

IMAGE_SIZE = (640, 300)
CAMERA_MATRIX = np.array([[500.0, 0, 320], [0, 500, 150], [0, 0, 1]])
BASELINE_METRES = 0.5
NOISE_TEXTURE = cv2.GaussianBlur(
    np.random.default_rng(0).normal(size=(512, 512)).astype("f4"), (0, 0), 1.5
)


def _sample_texture(points):
    u, v = (points @ np.array([[1, 0.37, 0.6], [0.3, 1, -0.7]]).T).astype("f4").transpose(2, 0, 1)
    layers = (
        cv2.remap(NOISE_TEXTURE, frequency * u % 511, frequency * v % 511, cv2.INTER_LINEAR)
        for frequency in (5, 25)
    )
    return 130 * sum(layers)


def _intersect_box(rays, origin, size, centre, yaw=0):
    """Return the distance along each ray to the box, or infinity if the ray misses it."""
    length, width, height = size
    rotation = Rotation.from_euler("y", yaw, degrees=True).as_matrix()
    local_origin, local_rays = (origin - centre) @ rotation, rays @ rotation
    bounds = np.array([[-length / 2, -height, -width / 2], [length / 2, -0.15, width / 2]])
    with np.errstate(divide="ignore", invalid="ignore"):
        slab_distances = (bounds[:, None, None] - local_origin) / local_rays
        entry_distances, exit_distances = (
            slab_distances.min(axis=0).max(axis=2),
            slab_distances.max(axis=0).min(axis=2),
        )
    return np.where(entry_distances < exit_distances, entry_distances, np.inf)


def _render_view(rays, origin, boxes):
    """Return the grey image and the unoccluded mask of the first box.

    The world axes are x to the right, y down and z forwards. The road is the plane y = 0.
    """
    background_distances = np.minimum(-origin[1] / rays[..., 1].clip(1e-9), 45 / rays[..., 2])
    distances = np.array(
        [background_distances, *(_intersect_box(rays, origin, *box) for box in boxes)]
    )
    points = origin + rays * distances.min(axis=0)[..., None]
    intensities = np.take([110, 150, 80], distances.argmin(axis=0)) + _sample_texture(points)
    return intensities.clip(0, 255).astype(np.uint8), np.isfinite(distances[1])


def render_stereo_pair(size, distance, yaw=0, pitch=3, elevation=1.8, rig=None, other_box=None):
    """Return the left image, the right image, and the box's unoccluded mask in the left image.

    At a yaw of 0, the side of the box faces the cameras. `other_box` is the (size, centre) of a
    second box.
    """
    boxes = [(size, (0, 0, distance), yaw), *([other_box] if other_box else [])]
    pixels = np.dstack(np.meshgrid(*map(np.arange, IMAGE_SIZE))).reshape(-1, 1, 2).astype(float)
    tilt = Rotation.from_euler("x", -pitch, degrees=True).as_matrix()
    cameras = [rig.left, rig.right] if rig else [(CAMERA_MATRIX, np.zeros(5))] * 2
    right_pose = (
        (rig.rotation, rig.translation) if rig else (np.eye(3), np.array([-BASELINE_METRES, 0, 0]))
    )
    views = []
    for camera, (rotation, translation) in zip(
        cameras, [(np.eye(3), np.zeros(3)), right_pose], strict=True
    ):
        normalized_pixels = cv2.undistortPoints(pixels, *camera).reshape(*IMAGE_SIZE[::-1], 2)
        rays = np.dstack([normalized_pixels, np.ones(IMAGE_SIZE[::-1])]) @ rotation @ tilt.T
        origin = -translation @ rotation @ tilt.T - (0, elevation, 0)
        views.append(_render_view(rays, origin, boxes))
    return views[0][0], views[1][0], views[0][1]


def get_mask_box(mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return left, top, left + width, top + height
