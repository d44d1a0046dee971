"""Tracks a plate by template matching, independently of the vehicle tracker.

A quad is the (4, 2) array of a plate's corners, in pixels of the frame.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates.plates import PlateReader, compute_quad_widths
from cusvm_plates.video._boxes import (
    contains_points,
    get_bounding_box,
    get_box_centres,
    get_box_sizes,
    get_enclosing_box,
    pad_box,
)
from cusvm_plates.video._frame_fusion import FrameFusion
from cusvm_plates.video._roi_scheduler import Reading
from cusvm_plates.video._sightings import View, picture_of
from cusvm_plates.video._text_voting import HIGH_CONFIDENCE, TextVoter, is_similar_text
from cusvm_plates.video.io import Frame

TEMPLATE_WIDTH_PIXELS = 40  # A plate is scaled to this width for template matching.
SEARCH_RADIUS_PLATE_WIDTHS = 0.6
MIN_TEMPLATE_CORRELATION = 0.65
MAX_READING_DISTANCE_PLATE_WIDTHS = 0.8  # from the predicted position
MAX_EXTRAPOLATION_SECONDS = 0.5  # A lost plate is assumed to keep its velocity for this long.
MAX_STATIONARY_PLATE_WIDTHS_PER_SECOND = 0.3
LOST_PLATE_TIMEOUT_SECONDS = 1.5
LOST_STATIONARY_PLATE_TIMEOUT_SECONDS = 10.0
MAX_FUSION_WIDTH_PIXELS = 130  # Frame fusion is used only for narrower plates.
FRAMES_PER_FUSION = 6
MAX_FUSION_COUNT = 8
# These boxes are relative to the centre of the plate, in plate widths.
CAR_BOX = np.array([-2.2, -3.0, 2.2, 1.0])
MAX_VEHICLE_BOX = np.array([-6.0, -10.0, 6.0, 3.0])


class BestObservation(NamedTuple):
    """The frame with the best reading of a plate."""

    quality: tuple[bool, float]  # (the confidence is high, confidence * plate width)
    vehicle_view: View
    plate_crop: np.ndarray


class PlateTrack:
    best_observation: BestObservation

    def __init__(self, frame: Frame, quad: np.ndarray, velocity: np.ndarray) -> None:
        self.voter = TextVoter(frame.frame_time)
        self.first_seen = self.last_seen = frame.frame_time
        self.quad, self.velocity, self._time = quad, velocity, frame.time
        self.seconds_until_timeout = LOST_PLATE_TIMEOUT_SECONDS
        self.has_moved, self._initial_centre = False, self.centre
        self.best_observation = BestObservation(
            (False, -1), View(0, get_bounding_box(quad), frame.image), frame.image
        )
        self._template = np.empty((0, 0), np.uint8)
        self._fusion: FrameFusion | None = None
        self._fusion_count = 0

    @property
    def centre(self) -> np.ndarray:
        return get_box_centres(get_bounding_box(self.quad))

    @property
    def width(self) -> float:
        return float(compute_quad_widths(self.quad))

    @property
    def is_visible(self) -> bool:
        return self.last_seen.time == self._time

    @property
    def is_stationary(self) -> bool:
        return bool(np.hypot(*self.velocity) < MAX_STATIONARY_PLATE_WIDTHS_PER_SECOND * self.width)

    @property
    def score(self) -> float:
        """The confidence of the vote, or of the best reading if the plate has never moved.

        All frames of a static sign give the same reading, so their number adds no evidence.
        """
        return self.voter.confidence if self.has_moved else self.voter.best_readings[0].confidence

    def update_position(self, frame: Frame) -> None:
        """Predict the position from the velocity, and correct both by template matching."""
        elapsed_seconds, self._time = frame.time - self._time, frame.time
        seconds_since_seen = frame.time - self.last_seen.time
        if self.is_stationary or seconds_since_seen - elapsed_seconds < MAX_EXTRAPOLATION_SECONDS:
            displacement = self.velocity * elapsed_seconds * (not self.is_stationary)
            self.quad = self.quad + displacement
            search_radius = SEARCH_RADIUS_PLATE_WIDTHS * self.width + abs(displacement) / 2
            if (offset := self._match_template(frame.image, search_radius)) is not None:
                self.velocity = self.velocity + offset / max(seconds_since_seen, 0.1)
                self._mark_visible(frame, self.quad + offset)

    def _match_template(self, image: np.ndarray, search_radius: np.ndarray) -> np.ndarray | None:
        """Return the plate's (2,) offset from its predicted position, or None without a match."""
        frame_box = np.append((0, 0), image.shape[1::-1])
        scale = TEMPLATE_WIDTH_PIXELS / self.width
        if not contains_points(frame_box, self.centre):
            return None
        margin = np.ceil(np.minimum(search_radius * scale, 2 * TEMPLATE_WIDTH_PIXELS)).astype(int)
        window = self._extract_patch(image, self._template.shape[::-1] + 2 * margin)
        correlations = cv2.matchTemplate(window, self._template, cv2.TM_CCOEFF_NORMED)
        _, max_correlation, _, position = cv2.minMaxLoc(correlations)
        return (position - margin) / scale if max_correlation >= MIN_TEMPLATE_CORRELATION else None

    def _extract_patch(self, image: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return a grey patch of `size` (width, height) around the plate, at template scale."""
        source_size = np.maximum(size * self.width / TEMPLATE_WIDTH_PIXELS, 1).round().astype(int)
        patch = cv2.getRectSubPix(image, source_size.tolist(), self.centre.tolist())
        grey = cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY)
        return cv2.resize(grey, size.tolist(), interpolation=cv2.INTER_AREA)

    def _mark_visible(self, frame: Frame, quad: np.ndarray) -> None:
        self.quad, self.last_seen = quad, frame.frame_time
        self.has_moved |= bool(np.hypot(*(self.centre - self._initial_centre)) > self.width)
        self.seconds_until_timeout = (
            LOST_STATIONARY_PLATE_TIMEOUT_SECONDS
            if self.is_stationary
            else LOST_PLATE_TIMEOUT_SECONDS
        )

    def get_match_priority(self, reading: Reading) -> int:
        """Rank `reading` as a match for this plate.

        The result is 3 for equal text, 2 for a match by position, 1 for similar text while the
        plate is lost, and 0 for no match.
        """
        voter, plate = self.voter, reading.plate
        if voter.text == plate.text:
            return 3
        if voter.last_reading.time == self._time:
            return 0
        is_similar = is_similar_text(voter.text, plate.text)
        is_uncertain = min(voter.confidence, plate.confidence) < HIGH_CONFIDENCE
        is_recent = self._time - self.last_seen.time < MAX_EXTRAPOLATION_SECONDS
        if is_recent and self.is_near(reading.quad):
            return 2 * (is_similar or is_uncertain)
        return int(is_similar and is_uncertain and not self.is_visible)

    def is_near(self, quad: np.ndarray) -> bool:
        distance = np.hypot(*(quad.mean(axis=0) - self.centre))
        return bool(distance < MAX_READING_DISTANCE_PLATE_WIDTHS * self.width)

    def add_reading(self, frame: Frame, reading: Reading, track_box: np.ndarray | None) -> None:
        """Add a reading. `track_box` is the box of the vehicle track that contains it, if any."""
        plate, quad = reading
        # A low-confidence reading may be poorly localised too, so it cannot move a visible plate.
        should_move = (
            not self.is_visible
            or plate.confidence >= min(self.voter.confidence, HIGH_CONFIDENCE) / 2
        )
        self.voter.add_reading(plate, frame.frame_time)
        if not should_move:
            return
        if not self.is_visible:
            offset = get_box_centres(get_bounding_box(quad)) - self.centre
            self.velocity = self.velocity + offset / max(frame.time - self.last_seen.time, 0.1)
        self._mark_visible(frame, quad)
        template_size = (
            get_box_sizes(get_bounding_box(quad)) * TEMPLATE_WIDTH_PIXELS / self.width
            + TEMPLATE_WIDTH_PIXELS / 8
        )
        self._template = self._extract_patch(frame.image, template_size.round().astype(int))
        quality = plate.confidence >= HIGH_CONFIDENCE, plate.confidence * self.width
        if quality > self.best_observation.quality:
            self.best_observation = BestObservation(
                quality, self._crop_vehicle(frame, track_box), _crop_plate(frame.image, quad)
            )

    def _crop_vehicle(self, frame: Frame, track_box: np.ndarray | None) -> View:
        """Crop the vehicle with a box between CAR_BOX and MAX_VEHICLE_BOX.

        `track_box` alone may cover only part of the vehicle, or an entire traffic queue.
        """
        box, max_box = (
            np.tile(self.centre, 2) + self.width * relative_box
            for relative_box in (CAR_BOX, MAX_VEHICLE_BOX)
        )
        if track_box is not None:
            box = np.clip(get_enclosing_box(box, track_box).reshape(2, 2), max_box[:2], max_box[2:])
        box = np.clip(box.reshape(2, 2), 0, frame.image.shape[1::-1]).ravel()
        return View(frame.frame_id, box, picture_of(frame.image, box))

    def update_fusion(self, frame: Frame, reader: PlateReader) -> None:
        """Average the frames of a small plate and vote with the result, until convergence."""
        if (
            self.voter.has_converged
            or self.width >= MAX_FUSION_WIDTH_PIXELS
            or self._fusion_count >= MAX_FUSION_COUNT
        ):
            self._fusion = None
            return
        if self.is_visible:
            self._fusion = self._fusion or FrameFusion(self.quad)
            self._fusion.add_frame(frame.image, self.quad)
        if self._fusion and (self._fusion.frame_count >= FRAMES_PER_FUSION or not self.is_visible):
            fusion, self._fusion = self._fusion, None
            if fusion.frame_count > 1:
                self._fusion_count += 1
                if plate := reader.read_crop(fusion.mean_image):
                    self.voter.add_reading(plate, self.last_seen, fusion.frame_count)


def _crop_plate(image: np.ndarray, quad: np.ndarray) -> np.ndarray:
    return picture_of(image, pad_box(get_bounding_box(quad), float(compute_quad_widths(quad)) / 20))
