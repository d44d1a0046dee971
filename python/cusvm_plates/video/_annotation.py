"""Draws vehicles and plates on video frames.

A car gets a rectangle and any other type a circle, as in the published method.
"""

import cv2
import numpy as np

from cusvm_plates.plates import BLUE, GREEN, draw_label_above, draw_outlines
from cusvm_plates.vehicles import TypeClassifier
from cusvm_plates.video._association import PlateVehicleAssociator
from cusvm_plates.video._motion import Scene
from cusvm_plates.video._verdicts import type_of

TYPE_REFRESH_INTERVAL_SECONDS = 1.0


class FrameAnnotator:
    def __init__(self, classifier: TypeClassifier, associator: PlateVehicleAssociator) -> None:
        self._classifier, self._associator = classifier, associator
        # This maps each track id to the time and the result of its last type prediction.
        self._type_cache: dict[int, tuple[float, str | None]] = {}

    def __call__(self, scene: Scene) -> np.ndarray:
        """Return a copy of the frame's image, with its vehicles and plates drawn on it."""
        image, time = scene.frame.image.copy(), scene.frame.time
        font_size = max(max(image.shape) // 50, 10)
        plates = self._associator.accepted_plates
        track_ids_with_plates = {
            vehicle.track.number
            for plate in plates
            for vehicle in self._associator.get_vehicles(plate)
        }
        self._type_cache = {
            track_id: entry
            for track_id, entry in self._type_cache.items()
            if time - entry[0] < TYPE_REFRESH_INTERVAL_SECONDS
        }
        for track in scene.movers:
            if track.is_seen and (track.is_vehicle or track.number in track_ids_with_plates):
                if track.views and track.number not in self._type_cache:
                    self._type_cache[track.number] = time, type_of(self._classifier, track.views)
                _draw_vehicle(
                    image, track.box, self._type_cache.get(track.number, (0, None))[1], font_size
                )
        for plate in plates:
            if plate.is_visible:
                draw_outlines(image, [plate.quad], GREEN, font_size // 10)
                draw_label_above(image, plate.quad.min(axis=0), plate.voter.text, font_size, GREEN)
        return image


def _draw_vehicle(
    image: np.ndarray, box: np.ndarray, vehicle_type: str | None, font_size: int
) -> None:
    top_left, bottom_right = box.reshape(2, 2).astype(int)
    if vehicle_type in ("car", None):
        cv2.rectangle(image, top_left.tolist(), bottom_right.tolist(), BLUE, font_size // 10)
    else:
        radius = int(np.hypot(*(bottom_right - top_left)) / 2)
        cv2.circle(image, ((top_left + bottom_right) // 2).tolist(), radius, BLUE, font_size // 10)
    if vehicle_type:
        draw_label_above(image, top_left, vehicle_type, font_size, BLUE)
