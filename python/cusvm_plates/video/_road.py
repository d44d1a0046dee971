"""Where the empty road shows. That tells a gap between two vehicles from one smooth bonnet."""

import cv2
import numpy as np

from cusvm_plates.video._boxes import (
    box_to_slices,
    contains_points,
    get_bounding_box,
    get_box_areas,
    get_box_sizes,
    pad_box,
)
from cusvm_plates.video._texture import DARK

STEADY = 0.3  # seconds for which a pixel must keep its colour, to be taken for the road
# Levels are logarithms, on which a change of the exposure is a shift. This one is about 10%.
_LEVELS, CHANGE = np.uint8(90 * np.log1p(np.arange(256) / DARK)), 9
# The band around a box begins and ends so far from it: in pixels, and as a share of its size.
BAND = (3, 0.15), (7, 0.4)
# A vehicle may go on for this share of its points' box, unless so much of that strip is road.
NEAR_BORDER, BORDER_ROAD = 0.4, 0.3
# A silhouette hides the road in one piece, with at least these pixels and this share of its box.
LEAST_AREA, SOLID = 900, 0.72
OUTSIDE = 6  # pixels by which a vehicle's points may lie outside its silhouette
_GAP = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


def _differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.absdiff(a, b), cv2.COLOR_BGR2GRAY)


class Road:
    def __init__(self, image: np.ndarray) -> None:
        self._scene = cv2.LUT(cv2.GaussianBlur(image, (3, 3), 0), _LEVELS)
        self._settled, self._size = self._scene.copy(), np.array(image.shape[1::-1])
        self._steady = np.zeros(image.shape[:2], np.float32)  # for how long it has been as settled
        self.see(image)

    def see(self, image: np.ndarray) -> None:
        self._frame = cv2.LUT(cv2.GaussianBlur(image, (3, 3), 0), _LEVELS)
        # The commonest change is that of the exposure.
        changes = self._frame[::8, ::8, 1].astype(int) - self._scene[::8, ::8, 1]
        counts = np.convolve(np.bincount(changes.ravel() + 255), [1, 2, 3, 2, 1], "same")
        scene = cv2.addWeighted(self._scene, 1, self._scene, 0, int(counts.argmax()) - 255)
        self._shows = (_differences(self._frame, scene) < CHANGE).view(np.uint8)
        self._sums = cv2.integral(self._shows)
        found, _ = cv2.findContours(1 - self._shows, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        large = [(area, c) for c in found if (area := cv2.contourArea(c)) > LEAST_AREA]
        boxes = [(area, get_bounding_box(contour[:, 0])) for area, contour in large]
        self._silhouettes = [box for area, box in boxes if area > SOLID * get_box_areas(box)]

    def silhouette(self, box: np.ndarray) -> np.ndarray | None:
        """The box of the one that holds this box, with room for its points."""
        rooms = (pad_box(silhouette, OUTSIDE) for silhouette in self._silhouettes)
        return next(
            (room for room in rooms if contains_points(room, box.reshape(2, 2)).all()), None
        )

    def _counts(self, boxes: np.ndarray) -> np.ndarray:
        """The pixels of road in each box, and all its pixels in the frame."""
        limits = np.tile(self._size, 2)
        left, top, right, bottom = np.moveaxis(boxes.round().clip(0, limits).astype(int), -1, 0)
        sums = self._sums
        count = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return np.array([count, (right - left) * (bottom - top)])

    def share_in(self, boxes: np.ndarray) -> np.ndarray:
        road, pixels = self._counts(boxes)
        return np.asarray(road / np.maximum(pixels, 1))

    def share_around(self, boxes: np.ndarray) -> np.ndarray:
        sizes = np.sqrt(get_box_areas(boxes))[:, None]
        near, far = (boxes + (least + share * sizes) * (-1, -1, 1, 1) for least, share in BAND)
        road, pixels = self._counts(far) - self._counts(near)
        return np.asarray(road / np.maximum(pixels, 1))

    def outline(self, box: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of what hides the road in this box, and of the points in it."""
        rows, columns = box_to_slices(pad_box(box, BAND[0][0]))
        mask = 1 - self._shows[rows, columns]
        x, y = (places[contains_points(box, places)] - (columns.start, rows.start)).astype(int).T
        mask[y, x] = 1
        mask = cv2.erode(cv2.dilate(cv2.copyMakeBorder(mask, 5, 5, 5, 5, 0), _GAP), _GAP[2:5, 2:5])
        found, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return np.asarray(max(found, key=cv2.contourArea))

    def is_clear_of_border(self, box: np.ndarray) -> bool:
        """Whether, on each side where the frame's border is near, the road shows in between."""
        frame, strips = np.append((0, 0), self._size), np.tile(box, (4, 1))
        for side in range(4):
            strips[side, [side, (side + 2) % 4]] = frame[side], box[side]
        is_near = abs(frame - box) < NEAR_BORDER * np.tile(get_box_sizes(box), 2)
        return not np.any(is_near & (self.share_in(strips) < BORDER_ROAD))

    def learn(self, seconds: float, occupied: list[tuple[np.ndarray, float]]) -> None:
        """In each `occupied` box, smooth paint could keep a pixel steady for those seconds."""
        has_changed = _differences(self._frame, self._settled) > CHANGE // 2
        cv2.copyTo(self._frame, has_changed.view(np.uint8), self._settled)
        self._steady = (self._steady + np.float32(seconds)) * ~has_changed
        is_road = self._steady > STEADY
        for box, wait in occupied:
            place = box_to_slices(pad_box(box, 4))
            is_road[place] &= self._steady[place] > wait
        cv2.copyTo(self._frame, is_road.view(np.uint8), self._scene)
