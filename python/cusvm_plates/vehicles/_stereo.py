"""Measures a vehicle's length, width and height from a stereo pair."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import cast

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.files import ImageLike, load_image, load_mask
from cusvm_plates.vehicles._footprint import Side, extract_contour, fit_sides
from cusvm_plates.vehicles._point_cloud import PointCloud, Rectifier, compute_disparity
from cusvm_plates.vehicles._rig import StereoRig
from cusvm_plates.vehicles._segmentation import Occlusion, find_occluded_sides, segment_vehicle

VIEWS = ("auto", "end", "side")
MAX_ROAD_HEIGHT_METRES = 0.2  # Points up to this height above the road plane count as road.
MIN_POINT_COUNT = 60
# A side that is viewed at less than about 35 degrees is not matched up to its far end.
MIN_VIEW_COSINE = 0.57
# No road vehicle exceeds these two limits. They only decide whether a face is the side or the end.
MAX_WIDTH_METRES = 2.85
MAX_WIDTH_TO_HEIGHT_RATIO = 1.65
# A vehicle may be taller at an occluded end if its box or its roofline rises by more than this
# fraction of its height.
MAX_ROOF_RISE_FRACTION = 0.1
# An unoccluded surface that fills less of the box's width is another object that hides the vehicle.
MIN_BOX_FILL_FRACTION = 0.55

type BoxOrMask = Sequence[float] | ImageLike


@set_module("cusvm_plates")
@dataclass(frozen=True)
class VehicleSize:
    """A vehicle's dimensions and its distance from the cameras, in metres.

    A dimension is None if its side faced away, was occluded, or extended beyond the image.
    """

    length: float | None
    width: float | None
    height: float | None
    distance: float

    @property
    def unseen(self) -> tuple[str, ...]:
        """The names of the dimensions that are None."""
        return tuple(name for name, value in asdict(self).items() if value is None)


@set_module("cusvm_plates")
class StereoPair:
    """Two simultaneous images from a `StereoRig`. They are matched once, for all their vehicles.

    The road must be visible around each vehicle, because heights are measured from it.
    """

    def __init__(self, left: ImageLike, right: ImageLike, rig: StereoRig) -> None:
        images = [load_image(left), load_image(right)]
        if images[0].shape != images[1].shape:
            sizes = " and ".join("{1} x {0}".format(*image.shape) for image in images)
            raise ValueError(f"The left and right images must have the same size; got {sizes}.")
        self._shape = images[0].shape[:2]
        self._rectify = Rectifier(rig, self._shape[::-1])
        disparity = compute_disparity(
            *(self._rectify(image, camera_index) for camera_index, image in enumerate(images))
        )
        baseline = float(np.linalg.norm(rig.translation))
        self._cloud = PointCloud(disparity, self._rectify.matrix, baseline)

    def measure(self, vehicle: BoxOrMask, view: str = "auto") -> VehicleSize:
        """Measure `vehicle`, which is a (left, top, right, bottom) box or a mask in the left image.

        `view` specifies whether its "end" or its "side" faces the cameras. "auto" treats a face as
        the side if it is wider than any vehicle, which fails for a motorcycle or a very short car.
        """
        if view not in VIEWS:
            raise ValueError(f"view must be one of {', '.join(VIEWS)}; got {view!r}.")
        cloud, input_mask = self._cloud, self._to_mask(vehicle)
        roi_mask = self._rectify(input_mask * np.uint8(255)) > 127
        road_plane = cloud.fit_road_plane(_get_road_search_mask(roi_mask))
        if road_plane is None:
            raise ValueError(
                "No road was matched around the vehicle. Are the left and right images swapped?"
            )
        up, camera_height = road_plane
        above_road_mask = np.isfinite(cloud.disparity)
        above_road_mask[above_road_mask] = (
            cloud.compute_points(above_road_mask) @ up + camera_height > MAX_ROAD_HEIGHT_METRES
        )
        vehicle_mask = segment_vehicle(cloud.disparity, above_road_mask, roi_mask)
        if np.count_nonzero(vehicle_mask) < MIN_POINT_COUNT:
            raise ValueError("Too little of the vehicle was matched. It is too far, or too near.")

        points = cloud.compute_points(vehicle_mask)
        heights = points @ up + camera_height
        height = float(np.percentile(heights, 99.5))
        lateral = np.cross(up, (0, 0, 1)) / np.linalg.norm(np.cross(up, (0, 0, 1)))
        ground_points = points @ np.array([lateral, np.cross(up, lateral)]).T
        # The windows and the roof are excluded, because they slope inwards and reflect the street.
        is_low = heights < max(0.6 * height, np.percentile(heights, 30))
        contour = extract_contour(ground_points[is_low], np.nonzero(vehicle_mask)[1][is_low])
        if len(contour) < 8:
            raise ValueError("Too little of the vehicle was matched. It is too far, or too near.")
        occlusion = find_occluded_sides(cloud.disparity, above_road_mask, vehicle_mask)
        frontal, oblique = fit_sides(contour, occlusion.left, occlusion.right)
        side_lengths = [
            None if side.is_occluded or side.view_cosine < min_cosine else side.length
            for side, min_cosine in ((frontal, 0), (oblique, MIN_VIEW_COSINE))
        ]
        if view == "auto":
            max_width = min(MAX_WIDTH_METRES, MAX_WIDTH_TO_HEIGHT_RATIO * height)
            view = _infer_view(frontal, oblique, max_width)
        if view == "auto":
            side_lengths = [None, None]
        # The first columns of the left image are outside the right camera's field of view.
        unmatched_column_count = int(np.median(cloud.disparity[vehicle_mask])) + 2
        if input_mask[:, [0, -1]].any() or roi_mask[:, :unmatched_column_count].any():
            side_lengths = [None, None]
        length, width = side_lengths if view == "side" else side_lengths[::-1]
        is_height_unknown = (
            occlusion.top
            or input_mask[0].any()
            or _can_peak_be_occluded(vehicle_mask, roi_mask, occlusion)
        )
        dimensions = length, width, None if is_height_unknown else height
        distance = round(float(np.hypot(*contour.T).min()), 2)
        is_narrow = (
            vehicle_mask.any(axis=0).sum() < MIN_BOX_FILL_FRACTION * roi_mask.any(axis=0).sum()
        )
        if is_narrow and not (occlusion.left or occlusion.right):
            dimensions = None, None, None
        length, width, visible_height = (value and round(value, 2) for value in dimensions)
        return VehicleSize(length, width, visible_height, distance)

    def _to_mask(self, vehicle: BoxOrMask) -> np.ndarray:
        """Convert a box or a mask image to a boolean (height, width) array."""
        height, width = self._shape
        if np.shape(cast(np.ndarray, vehicle)) == (4,):
            box = np.nan_to_num(np.asarray(vehicle, float)).clip(0, max(self._shape)).round()
            left, top, right, bottom = box.astype(int)
            mask = np.zeros(self._shape, bool)
            # A box that was drawn up to the image border may end one pixel before it.
            mask[top:bottom, left : width if right >= width - 1 else right] = True
        elif (mask := load_mask(cast(ImageLike, vehicle))).shape != self._shape:
            raise ValueError(
                f"The mask must have the size of the images, {width} x {height}; "
                f"got {mask.shape[1]} x {mask.shape[0]}."
            )
        if not mask.any():
            raise ValueError(f"The box or mask contains no pixel of the {width} x {height} image.")
        return mask


def _infer_view(frontal: Side, oblique: Side, max_width: float) -> str:
    """Classify `frontal` as "side" or "end". Return "auto" if occlusion makes it ambiguous."""
    if oblique.view_cosine < MIN_VIEW_COSINE:
        return "side" if frontal.length > max_width else "end"
    longer, shorter = (frontal, oblique) if frontal.length > oblique.length else (oblique, frontal)
    if shorter.is_occluded and longer.length <= max_width:
        return "auto"
    return "side" if longer is frontal else "end"


def _can_peak_be_occluded(
    vehicle_mask: np.ndarray, roi_mask: np.ndarray, occlusion: Occlusion
) -> bool:
    """Return whether the highest point of the vehicle could lie at an occluded end."""
    top_rows = vehicle_mask.argmax(axis=0)[vehicle_mask.any(axis=0)]
    max_rise = MAX_ROOF_RISE_FRACTION * np.count_nonzero(vehicle_mask.any(axis=1))
    quarters = np.array_split(top_rows, 4)
    return any(
        is_occluded
        and min(roi_mask.any(axis=1).argmax() - top_rows.min(), end_row - inner_row) < -max_rise
        for is_occluded, end_row, inner_row in (
            (occlusion.left, np.median(quarters[0]), np.median(quarters[1])),
            (occlusion.right, np.median(quarters[3]), np.median(quarters[2])),
        )
    )


def _get_road_search_mask(roi_mask: np.ndarray) -> np.ndarray:
    """Return the pixels below `roi_mask` and beside its lower half, where the road is expected."""
    left, top, width, height = cv2.boundingRect(roi_mask.view(np.uint8))
    mask = np.zeros_like(roi_mask)
    mask[top + height // 2 : top + 3 * height, max(left - width, 0) : left + 2 * width] = True
    return np.asarray(mask & ~roi_mask)
