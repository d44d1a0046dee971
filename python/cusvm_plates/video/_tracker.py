"""Makes a track of the points of each vehicle. Lengths are pixels of the small frame."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from cusvm_plates.video._boxes import (
    contains_points,
    get_bounding_box,
    get_box_areas,
    get_box_centres,
    get_box_sizes,
    get_enclosing_box,
    intersect_boxes,
    pad_box,
)
from cusvm_plates.video._groups import Groups, components, links
from cusvm_plates.video._road import Road
from cusvm_plates.video._sightings import DOUBTFUL
from cusvm_plates.video._surroundings import give_silhouettes, note_surroundings
from cusvm_plates.video._track import Track
from cusvm_plates.video.io import FrameTime

LEAST_PART, LEAST_TRACK = 3, 5  # points
# How far a part may stray from a body, as a share of its way. One that is large enough to be
# another vehicle must keep close. Twice as much is allowed within the body, and half as much again
# for a part that is already its own.
SMALL_SLIP, LARGE_SLIP, INNER, OWN = 0.25, 0.1, 2.0, 1.5
LARGE, LEAST_LARGE = 0.15, 15  # of the body's points, and at least so many
ALIGNED = 0.6  # of a large part's width or height must lie within the body's
# The widest gap within a vehicle, as a share of its size: if the road shows there, and if not.
OPEN_GAP, CLOSED_GAP, ROAD_SHARE = 0.15, 0.5, 0.6
APART = 0.3  # seconds after which a stray part leaves its track
TOGETHER = 0.6  # of its way: a track that went so much of it as a part of another is one with it
EDGE = 7  # pixels from the frame's border, within which a box may go on beyond it
GONE = 0.05  # of a vehicle's box, that is still in the frame when it has left


def are_parts(
    groups: Groups, body: Groups, road: Road, core: np.ndarray, is_own: np.ndarray | bool = False
) -> np.ndarray:
    """Whether each group lies and moves as a part of the body would."""
    box = body.boxes[0]
    shared = intersect_boxes(box, groups.boxes)
    overlaps = get_box_sizes(shared)
    gaps = np.hypot(*(-overlaps).clip(0, None).T)
    size = np.sqrt(max(get_box_areas(box), get_box_sizes(box).max() ** 2 / 2))
    between = np.sort(shared.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    shown, slips = road.share_in(pad_box(between, 1)), groups.slips(body)
    is_near = gaps <= size * np.where(shown > ROAD_SHARE, OPEN_GAP, CLOSED_GAP)
    smaller = np.minimum(get_box_sizes(groups.boxes), get_box_sizes(core))
    is_in_line = get_box_sizes(intersect_boxes(core, groups.boxes)) >= ALIGNED * smaller
    is_large = groups.counts >= max(LARGE * body.counts[0], LEAST_LARGE)
    is_inner = np.where(is_large, is_in_line.all(axis=1), gaps == 0)
    allowed = np.where(is_large, LARGE_SLIP, SMALL_SLIP) * INNER**is_inner * OWN**is_own
    is_aligned = ~is_large | is_in_line.any(axis=1)
    is_placed = is_near & is_aligned
    if (silhouette := road.silhouette(box)) is not None:  # smooth paint has no points
        is_placed |= contains_points(silhouette, groups.boxes.reshape(-1, 2, 2)).all(axis=1)
    return np.asarray(is_placed & (slips < allowed))


class Tracker:
    def __init__(self, size: np.ndarray) -> None:
        self.inner = pad_box(np.append((0, 0), size), -EDGE)
        self.tracks: dict[int, Track] = {}
        self._numbers = itertools.count(1)

    def update(self, points: np.ndarray, road: Road, seconds: float) -> list[Track]:
        """Gives these proved points their owners, at a mark. Returns the tracks that end."""
        for track in self.tracks.values():
            track.count, track.missing, track.silhouette = 0, track.missing + seconds, None
        parts = components(len(points), *links(points)) if len(points) else np.empty(0, int)
        is_used = np.bincount(parts)[parts] >= LEAST_PART
        if is_used.any():
            used = points[is_used]
            self._assign(used, parts[is_used], road, seconds)
            points["owner"][is_used] = used["owner"]
        points["alone"] = (points["alone"] + seconds) * ~(is_used & (points["owner"] > 0))
        for track in list(self.tracks.values()):
            if track.missing:
                track.coast(seconds)
            elif self._is_succeeded(track):
                own = points["owner"] == track.number
                track.heir = self._branch(track, points, own)
        ended = [track for track in self.tracks.values() if track.has_ended]
        for track in ended:
            del self.tracks[track.number]
            heir = track.joined.number if track.joined else 0
            points["owner"][points["owner"] == track.number] = heir
        return ended

    def _is_succeeded(self, track: Track) -> bool:
        """Whether its vehicle has left the frame, while the track goes on, as in a queue."""
        if track.vehicle is None or track.joined or track.count < 2 * LEAST_LARGE:
            return False
        return bool(
            get_box_areas(intersect_boxes(track.vehicle, self.inner))
            < GONE * get_box_areas(track.vehicle)
        )

    def _assign(self, points: np.ndarray, parts: np.ndarray, road: Road, seconds: float) -> None:
        _inherit(points, parts)
        labels = self._bodies(points, parts, road)
        bodies = Groups.of(points, labels)
        owners = np.zeros(len(bodies.counts), int)
        np.maximum.at(owners, labels, points["owner"])
        weights = np.bincount(labels, points["marks"])
        held: dict[int, Track] = {}
        straying = set()
        for body in np.lexsort((-weights, owners == 0)).tolist():
            track = self.tracks.get(owners[body])
            box, count = bodies.boxes[body], int(bodies.counts[body])
            step = bodies.steps[body]
            if track and track.count:  # it has taken a larger one
                straying.add(track)
                if track.apart < APART:
                    continue
                track = None
            if track is None and count >= LEAST_TRACK:
                track = self._found_again(box, step / seconds, seconds)
                track = track or self._begin(points[labels == body])
            points["owner"][labels == body] = track.number if track else 0
            if track:
                held[body] = track
                track.take(box, count, step, seconds)
        for track in self.tracks.values():
            track.apart = (
                track.apart + seconds if track in straying and track.apart < APART else 0.0
            )
        self._join(held, bodies, road, seconds)
        tracks = [track for track in held.values() if not track.joined]
        give_silhouettes(tracks, road)
        note_surroundings(tracks, road, seconds)

    def _bodies(self, points: np.ndarray, parts: np.ndarray, road: Road) -> np.ndarray:
        """A label for each point. A body grows from a large part, and has at most one owner."""
        _, firsts, labels = np.unique(
            parts + (parts.max() + 1) * points["owner"], return_index=True, return_inverse=True
        )
        cells, owners = Groups.of(points, labels), points["owner"][firsts]
        bodies, numbers = np.full(len(owners), -1), itertools.count()
        for first in np.lexsort((-cells.counts, owners == 0)).tolist():
            if bodies[first] >= 0:
                continue
            bodies[first] = number = next(numbers)
            is_own = (owners == owners[first]) & (owners > 0)
            while (is_free := (bodies < 0) & (is_own | (owners == 0))).any():
                body = cells.joined(bodies == number)
                is_large = (bodies == number) & (cells.counts >= LARGE * cells.counts[first])
                is_free &= are_parts(cells, body, road, cells.joined(is_large).boxes[0], is_own)
                if not is_free.any():
                    break
                bodies[is_free] = number
        return np.asarray(bodies[labels])

    def _found_again(self, box: np.ndarray, velocity: np.ndarray, seconds: float) -> Track | None:
        """The track without points that should be here by now, at this speed."""
        for track in self.tracks.values():
            expected = track.box + np.tile(track.velocity * seconds, 2)
            is_there = get_box_areas(intersect_boxes(expected, box)) > 0.3 * min(
                get_box_areas(expected), get_box_areas(box)
            )
            allowed = 0.5 * np.hypot(*track.velocity) + 0.5 * get_box_areas(track.box) ** 0.5
            if not track.count and is_there and np.hypot(*(velocity - track.velocity)) < allowed:
                return track
        return None

    def _begin(self, points: np.ndarray) -> Track:
        first = FrameTime(*points["first"][points["born"].argmin()].tolist())
        track = Track(next(self._numbers), get_bounding_box(points["place"]), first)
        self.tracks[track.number] = track
        return track

    def _branch(self, track: Track, points: np.ndarray, leaving: np.ndarray) -> Track:
        other = self._begin(points[leaving])
        points["owner"][leaving] = other.number
        other.velocity, other.count = track.velocity, int(np.sum(points["alone"][leaving] == 0))
        return other

    def split(self, track: Track, points: np.ndarray, boxes: np.ndarray) -> Track | None:
        """Makes another vehicle of the track's points that are nearer the first of two boxes."""
        places, is_own = points["place"][:, None], points["owner"] == track.number
        outside = np.maximum(boxes[:, :2] - places, places - boxes[:, 2:]).max(axis=2)
        leaving = is_own & (outside[:, 0] < outside[:, 1])
        if not (leaving.any() and (staying := is_own & ~leaving).any()):
            return None
        other = self._branch(track, points, leaving)
        other.rivals = track.rivals & self.tracks.keys() | {track.number}
        track.rivals = track.rivals & self.tracks.keys() | {other.number}
        track.box = track.vehicle = get_bounding_box(points["place"][staying])
        return other

    def _join(self, held: dict[int, Track], bodies: Groups, road: Road, seconds: float) -> None:
        """Notes which tracks move as parts of others, and joins those that mostly have."""
        for body, track in held.items():
            is_part = bodies.counts <= track.count
            if is_part.sum() > 1:
                is_part &= are_parts(bodies, bodies.joined([body]), road, track.box)
            for other in (held.get(k) for k in np.flatnonzero(is_part).tolist()):
                if other is None or (other.count, other.number) >= (track.count, track.number):
                    continue
                if other.number in track.rivals:
                    continue
                other.beside[track.number] += (step := np.hypot(*other.velocity) * seconds)
                track.beside[other.number] += step
                is_small = other.size < LARGE**0.5 * track.size
                is_speck = is_small and contains_points(track.box, get_box_centres(other.box))
                likeness = min(track.sightings.likeness, other.sightings.likeness)
                are_two = likeness > DOUBTFUL and not is_speck
                if track.joined or other.joined or are_two:
                    continue
                young, old = sorted((track, other), key=lambda track: track.way * track.most**0.5)
                if young.beside[old.number] > TOGETHER * young.way:
                    young.joined, old.box = old, get_enclosing_box(old.box, young.box)


def _inherit(points: np.ndarray, parts: np.ndarray) -> None:
    """A point without an owner takes that of the nearest point in its part."""
    is_owned = points["owner"] > 0
    if is_owned.any():
        places = np.c_[points["place"], 1e4 * parts]
        distances, nearest = KDTree(places[is_owned]).query(places[~is_owned])
        points["owner"][~is_owned] = points["owner"][is_owned][nearest] * (distances < 1e4)
