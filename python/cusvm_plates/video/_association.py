"""Associates plate tracks with vehicle tracks, and decides when each vehicle has left.

Plates take priority. Each plate produces one record, to which its vehicle tracks only contribute
their times and views.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cusvm_plates.plates import PlateReader
from cusvm_plates.video._boxes import contains_points, get_box_areas, pad_box
from cusvm_plates.video._motion import Mover, Scene
from cusvm_plates.video._plate_track import PlateTrack
from cusvm_plates.video._roi_scheduler import Reading
from cusvm_plates.video._sightings import View
from cusvm_plates.video._text_voting import TextVoter, is_similar_text
from cusvm_plates.video.io import FrameTime

# A plate whose score is below the threshold is dropped after this time without a reading.
WEAK_PLATE_TIMEOUT_SECONDS = 3.0
# A second plate on one vehicle track needs this score to count as another vehicle.
MIN_SECOND_PLATE_SCORE = 0.8
# The velocities of a plate and its vehicle track may differ by this fraction of the plate's speed,
# plus one plate width per second.
MAX_VELOCITY_DIFFERENCE_FRACTION = 0.4
# A vehicle track is associated with a plate if they moved together in at least this fraction of the
# frames of the plate's best vehicle track.
MIN_SHARED_FRAME_FRACTION = 0.5


class FinishedVehicle(NamedTuple):
    """A vehicle that has left, with the data for its record."""

    first_seen: FrameTime
    last_seen: FrameTime
    best_view: View
    views: tuple[View, ...]  # the views in which it is fully visible
    voter: TextVoter | None = None
    plate_crop: np.ndarray | None = None


@dataclass(eq=False)
class VehicleEntry:
    """A vehicle track. The entry outlives the track until its plates are finalized."""

    track: Mover
    last_seen: FrameTime
    has_plate_record: bool = False


class PlateVehicleAssociator:
    def __init__(self, reader: PlateReader, threshold: float) -> None:
        self.threshold, self._reader = threshold, reader
        self._active_vehicles: dict[int, VehicleEntry] = {}  # by track id
        self._ended_vehicles: list[VehicleEntry] = []
        # For each plate, this counts the frames in which each vehicle track moved with it.
        self._plates: dict[PlateTrack, Counter[VehicleEntry]] = {}
        self._time = 0.0

    @property
    def accepted_plates(self) -> list[PlateTrack]:
        """The plates that would produce a record if they were finalized now."""
        candidates = [plate for plate in self._plates if plate.score >= self.threshold]
        return [
            plate
            for plate in candidates
            if not any(self._is_duplicate_of(plate, other) for other in candidates)
        ]

    @property
    def converged_track_ids(self) -> set[int]:
        """The ids of the vehicle tracks with a visible plate whose vote has converged."""
        plates = (plate for plate in self._plates if plate.is_visible and plate.voter.has_converged)
        return {vehicle.track.number for plate in plates for vehicle in self.get_vehicles(plate)}

    def update(self, scene: Scene, readings: list[Reading]) -> Iterator[FinishedVehicle]:
        """Process one frame, and yield the vehicles that have left."""
        time = scene.frame.time
        # The interval is capped so that an outage does not expire the plates.
        elapsed_seconds, self._time = min(time - self._time, 0.5), time
        self._update_vehicles(scene)
        for plate in self._plates:
            plate.update_position(scene.frame)
        for reading in readings:
            self._assign_reading(reading, scene)
        for plate, frame_counts in self._plates.items():
            plate.update_fusion(scene.frame, self._reader)
            tracks = _find_tracks_at(scene, plate.centre, plate.width)
            if plate.is_visible:
                frame_counts.update(
                    self._active_vehicles[track.number]
                    for track in tracks
                    if _is_moving_with(track, plate)
                )
            # The timeout pauses while a moving vehicle occludes a stationary plate.
            elif not (plate.is_stationary and any(not track.is_standing for track in tracks)):
                plate.seconds_until_timeout -= elapsed_seconds
        for plate in list(self._plates):
            if plate in self._plates and self._is_finished(plate):
                yield from self._finalize_plate(plate)
        yield from self._finalize_plateless_vehicles()

    def close(self) -> Iterator[FinishedVehicle]:
        """Yield all remaining vehicles, in the order in which they were last seen."""
        self._ended_vehicles += self._active_vehicles.values()
        finished: list[FinishedVehicle] = []
        while self._plates:
            finished += self._finalize_plate(next(iter(self._plates)))
        yield from sorted(
            [*finished, *self._finalize_plateless_vehicles()], key=lambda vehicle: vehicle.last_seen
        )

    def get_vehicles(self, plate: PlateTrack) -> list[VehicleEntry]:
        """Return the vehicle tracks that are associated with `plate`, the best match first."""
        frame_counts = self._plates[plate]
        return [
            vehicle
            for vehicle, frame_count in frame_counts.most_common()
            if frame_count >= MIN_SHARED_FRAME_FRACTION * max(frame_counts.values())
        ]

    def _update_vehicles(self, scene: Scene) -> None:
        for track in scene.movers + scene.ended:
            vehicle = self._active_vehicles.setdefault(
                track.number, VehicleEntry(track, scene.frame.frame_time)
            )
            vehicle.track = track
            vehicle.last_seen = scene.frame.frame_time if track.is_seen else vehicle.last_seen
        for track in scene.ended:
            vehicle = self._active_vehicles.pop(track.number)
            if track.joined is None:
                self._ended_vehicles.append(vehicle)
            elif merged := self._active_vehicles.get(track.joined):
                merged.has_plate_record |= vehicle.has_plate_record
                for frame_counts in self._plates.values():
                    if vehicle in frame_counts:
                        frame_counts[merged] = max(frame_counts[merged], frame_counts.pop(vehicle))

    def _assign_reading(self, reading: Reading, scene: Scene) -> None:
        """Add `reading` to the plate track that matches it best, or to a new one."""
        tracks = _find_tracks_at(scene, reading.quad.mean(axis=0), 0)
        priorities = {
            plate: (plate.get_match_priority(reading), plate.voter.confidence)
            for plate in self._plates
        }
        plate = max(
            (plate for plate in priorities if priorities[plate][0]),
            key=priorities.__getitem__,
            default=None,
        )
        if plate is None:
            velocity = tracks[0].velocity if tracks else np.zeros(2)
            plate = PlateTrack(scene.frame, reading.quad, velocity)
            self._plates[plate] = Counter()
        plate.add_reading(scene.frame, reading, tracks[0].box if tracks else None)

    def _is_finished(self, plate: PlateTrack) -> bool:
        if plate.score < self.threshold:
            return self._time - plate.voter.last_reading.time > WEAK_PLATE_TIMEOUT_SECONDS
        if plate.seconds_until_timeout >= 0:
            return False
        # A traffic queue can remain one track for hours, so a later plate also ends a vehicle.
        active = {
            vehicle
            for vehicle in self.get_vehicles(plate)
            if vehicle.track.number in self._active_vehicles
        }
        return active <= self._get_vehicles_of_later_plates(plate) if active else True

    def _get_vehicles_of_later_plates(self, plate: PlateTrack) -> set[VehicleEntry]:
        later = (other for other in self.accepted_plates if other.first_seen > plate.first_seen)
        return {vehicle for other in later for vehicle in self.get_vehicles(other)}

    def _is_duplicate_of(self, plate: PlateTrack, other: PlateTrack) -> bool:
        """Return whether `plate` should be suppressed in favour of the higher-scoring `other`.

        That is so if the texts are equal, if they are similar and `plate` has a low confidence, or
        if both are on one vehicle track and `plate` is too weak to count as a second vehicle. The
        last case removes other lettering on the vehicle.
        """
        if (plate.score, other.first_seen) >= (other.score, plate.first_seen):
            return False
        if is_similar_text(plate.voter.text, other.voter.text) and not plate.voter.is_confident:
            return True
        is_same_vehicle = not set(self.get_vehicles(plate)).isdisjoint(self.get_vehicles(other))
        return plate.voter.text == other.voter.text or (
            is_same_vehicle and not _can_be_second_vehicle(plate)
        )

    def _finalize_plate(self, plate: PlateTrack) -> Iterator[FinishedVehicle]:
        """Remove `plate`, and yield its vehicle unless the plate is weak or a duplicate."""
        if plate.score < self.threshold:
            del self._plates[plate]
            return
        if stronger := next(
            (other for other in self._plates if self._is_duplicate_of(plate, other)), None
        ):
            self._merge_plates(plate, stronger)
            return
        for weaker in [other for other in self._plates if self._is_duplicate_of(other, plate)]:
            self._merge_plates(weaker, plate)
        vehicles, continuing = self.get_vehicles(plate), self._get_vehicles_of_later_plates(plate)
        del self._plates[plate]
        unrecorded = [vehicle for vehicle in vehicles if not vehicle.has_plate_record]
        if vehicles and not unrecorded and not _can_be_second_vehicle(plate):
            return
        first_seen = min([plate.first_seen, *(vehicle.track.first for vehicle in unrecorded)])
        last_seen = max(
            [
                plate.last_seen,
                *(vehicle.last_seen for vehicle in vehicles if vehicle not in continuing),
            ]
        )
        tracks = [vehicle.track for vehicle in unrecorded if vehicle not in continuing]
        views = (
            max(tracks, key=lambda track: (track.is_vehicle, track.size)).views if tracks else ()
        )
        for vehicle in vehicles:
            vehicle.has_plate_record = True
        best = plate.best_observation
        yield FinishedVehicle(
            first_seen, last_seen, best.vehicle_view, views, plate.voter, best.plate_crop
        )

    def _merge_plates(self, weaker: PlateTrack, stronger: PlateTrack) -> None:
        frame_counts = self._plates.pop(weaker)
        if is_similar_text(weaker.voter.text, stronger.voter.text):
            self._plates[stronger] |= frame_counts
            stronger.first_seen = min(stronger.first_seen, weaker.first_seen)

    def _finalize_plateless_vehicles(self) -> Iterator[FinishedVehicle]:
        """Remove the ended tracks that have no pending plate, and yield those without a record."""
        pending_plates = (
            plate for plate in self._plates if plate.has_moved or plate.score >= self.threshold
        )
        pending = {vehicle for plate in pending_plates for vehicle in self.get_vehicles(plate)}
        for vehicle in [entry for entry in self._ended_vehicles if entry not in pending]:
            self._ended_vehicles.remove(vehicle)
            for frame_counts in self._plates.values():
                del frame_counts[vehicle]
            track = vehicle.track
            if track.is_vehicle and track.best and not vehicle.has_plate_record:
                yield FinishedVehicle(track.first, vehicle.last_seen, track.best, track.views)


def _can_be_second_vehicle(plate: PlateTrack) -> bool:
    """Return whether `plate` is reliable enough to count as another vehicle on the same track."""
    return plate.voter.reading_count > 1 and plate.score >= MIN_SECOND_PLATE_SCORE


def _find_tracks_at(scene: Scene, position: np.ndarray, plate_width: float) -> list[Mover]:
    """Return the visible vehicle tracks that contain the (2,) `position`, the largest first."""
    tracks = (
        track
        for track in scene.movers
        if track.is_seen and contains_points(pad_box(track.box, plate_width / 4), position)
    )
    return sorted(tracks, key=lambda track: -float(get_box_areas(track.box)))


def _is_moving_with(track: Mover, plate: PlateTrack) -> bool:
    if not plate.has_moved and plate.is_stationary and not track.is_standing:
        return False  # The track is passing a parked vehicle.
    max_difference = MAX_VELOCITY_DIFFERENCE_FRACTION * np.hypot(*plate.velocity) + plate.width
    is_inside = contains_points(pad_box(track.body, plate.width / 2), plate.centre)
    return bool(is_inside and np.hypot(*(track.velocity - plate.velocity)) < max_difference)
