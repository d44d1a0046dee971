"""Finds and follows what moves, on a small copy of each frame."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates.vehicles import TypeClassifier, VehicleImageClassifier
from cusvm_plates.video._boxes import get_box_areas, pad_box
from cusvm_plates.video._points import Points
from cusvm_plates.video._road import Road
from cusvm_plates.video._shake import Shake
from cusvm_plates.video._sightings import View
from cusvm_plates.video._texture import WINDOW, pyramid, texture
from cusvm_plates.video._track import Track
from cusvm_plates.video._tracker import Tracker
from cusvm_plates.video._verdicts import judge_for
from cusvm_plates.video._viewing import Viewer
from cusvm_plates.video.io import Frame, FrameTime

WORKING_PIXELS, LEAST_SIDE = 480 * 270, 48
MIN_SIZE = 0.04  # of the frame's longer side
MARK_PERIOD = 0.075  # seconds between groupings of the points
LONELY = 0.6  # seconds after which a point that belongs to no track is dropped
# A point is stranded if it moved less than these pixels in these marks, with so much road there.
STRANDED, STRANDED_MARKS, STRANDED_ROAD = 0.5, 3, 0.8
STEADY = 0.1  # pixels of shake that need no correction


class Mover(NamedTuple):
    """A track at one moment, in pixels of the whole frame."""

    number: int
    first: FrameTime
    box: np.ndarray
    body: np.ndarray  # the part of the box where a vehicle was plainly seen, or else all of it
    velocity: np.ndarray  # a second
    size: float  # the greatest that it has had
    best: View | None
    views: tuple[View, ...]  # the best in which it is whole
    is_vehicle: bool  # it has earned a record, even without a plate
    is_seen: bool
    is_standing: bool
    joined: int | None


class Scene(NamedTuple):
    frame: Frame
    movers: list[Mover]
    ended: list[Mover]


def stretch(aspect: float) -> np.ndarray:
    """The factors on a frame's width and height that make its pixels square."""
    return np.array([max(aspect, 1), 1 / min(aspect, 1)])


class Motion:
    def __init__(self, first: Frame, judge: VehicleImageClassifier, min_size: float) -> None:
        self.size = tuple(
            map(round, np.multiply(first.image.shape[1::-1], stretch(first.aspect)).tolist())
        )
        small = np.multiply(self.size, (WORKING_PIXELS / np.prod(self.size)) ** 0.5)
        self._small_size = small.round().clip(LEAST_SIDE, WORKING_PIXELS // LEAST_SIDE).astype(int)
        self._scale = self.size / self._small_size
        self._least_size = min_size * self._small_size.max()
        self._time, self._clock, self._marked = first.time, 0.0, 0.0
        self._shake, self._tracker = Shake(), Tracker(self._small_size)
        small, textures = self._steadied(first.image)
        self._points, self._road = Points(textures, first.frame_time), Road(small)
        self._viewer = Viewer(judge, self._tracker, self._road, self._in_frame)

    def _steadied(self, image: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The small frame as a camera at rest would show it, and its textures."""
        size = self._small_size.tolist()
        if self._scale.max() > 1.5:  # four samples a pixel are enough, and much quicker than all
            image = cv2.resize(image, (2 * self._small_size).tolist())
        small = cv2.resize(image, size)
        finest = texture(grey := cv2.cvtColor(small, cv2.COLOR_BGR2GRAY))
        offset = self._shake.measure(finest, self._clock)
        if abs(offset).max() > STEADY:
            back = np.c_[np.eye(2), -offset]
            small = cv2.warpAffine(small, back, size, borderMode=cv2.BORDER_REPLICATE)
            finest = texture(grey := cv2.cvtColor(small, cv2.COLOR_BGR2GRAY))
        return small, [finest, *pyramid(cv2.pyrDown(grey))]

    def see(self, frame: Frame) -> Scene:
        if frame.image.shape[1::-1] != self.size:
            frame = frame._replace(image=cv2.resize(frame.image, self.size))
        is_seeding = self._clock == self._marked
        # Time in which nothing was seen does not count against any track.
        self._clock += float(np.clip(frame.time - self._time, 1e-3, 0.3))
        self._time = frame.time
        small, textures = self._steadied(frame.image)
        self._points.follow(textures, self._clock, frame.frame_time, seeding=is_seeding)
        ended = []
        if self._clock - self._marked >= MARK_PERIOD:
            self._points.mark()
            ended = self._regroup(small)
            self._viewer.look(frame, self._clock, self._points.all)
        movers = list(map(self._mover, self._tracker.tracks.values()))
        return Scene(frame, movers, list(map(self._mover, ended)))

    def _regroup(self, small: np.ndarray) -> list[Track]:
        seconds, self._marked = self._clock - self._marked, self._clock
        self._road.see(small)
        points = self._points.all[~self._are_stranded(self._points.all)]
        proved = points[points["is_proved"]]
        ended = self._tracker.update(proved, self._road, seconds)
        points[points["is_proved"]] = proved
        self._points.all = points[points["alone"] < LONELY]
        self._road.learn(seconds, list(map(self._occupied, self._tracker.tracks.values())))
        return ended

    def _occupied(self, track: Track) -> tuple[np.ndarray, float]:
        """Where its vehicle is, and the seconds in which that goes half its size."""
        box = track.box if track.silhouette is None else track.silhouette
        return box, float(np.sqrt(get_box_areas(box)) / (2 * np.hypot(*track.velocity) + 1e-6))

    def _are_stranded(self, points: np.ndarray) -> np.ndarray:
        """Whether each has slipped off its vehicle, and now stands on the road."""
        stands = np.hypot(*(points["place"] - points["trail"][:, STRANDED_MARKS]).T) < STRANDED
        road = self._road.share_in(pad_box(np.tile(points["place"], 2), WINDOW / 2))
        return np.asarray(points["is_proved"] & stands & (road > STRANDED_ROAD))

    def _in_frame(self, box: np.ndarray) -> np.ndarray:
        corners = (box.reshape(2, 2) + self._shake.offset + 0.5) * self._scale
        return np.asarray(corners.clip(0, self.size).ravel())

    def _mover(self, track: Track) -> Mover:
        since = track.velocity * (self._clock - self._marked)
        body = track.box if track.vehicle is None else track.vehicle
        return Mover(
            track.number,
            track.first,
            self._in_frame(track.box.reshape(2, 2) + since),
            self._in_frame(body.reshape(2, 2) + since),
            track.velocity * self._scale,
            track.size,
            track.sightings.best,
            track.sightings.whole,
            track.size >= self._least_size and track.is_vehicle,
            not track.missing,
            not track.is_moving,
            track.joined.number if track.joined else None,
        )


def scenes(
    frames: Iterable[Frame], judge: VehicleImageClassifier, min_size: float = MIN_SIZE
) -> Iterator[Scene]:
    """`judge` tells vehicles from whatever else moves."""
    motion = None
    for frame in frames:
        motion = motion or Motion(frame, judge, min_size)
        yield motion.see(frame)


def vehicle_views(
    frames: Iterable[Frame], types: TypeClassifier | None = None
) -> Iterator[tuple[View, ...]]:
    """The best few views of each vehicle in which it is whole; none if it never is."""
    remaining: list[Mover] = []
    for scene in scenes(frames, judge_for(types)):
        remaining = scene.movers
        yield from (m.views for m in scene.ended if m.is_vehicle and m.joined is None)
    yield from (mover.views for mover in remaining if mover.is_vehicle)
