"""Shows the tracks to the classifier of pictures in turn, and parts those of two vehicles."""

from collections.abc import Callable

import numpy as np

from cusvm_plates.vehicles import NON_VEHICLE_LABEL, VehicleImageClassifier
from cusvm_plates.video._boxes import (
    contains_points,
    get_box_areas,
    get_box_centres,
    get_box_sizes,
    get_enclosing_box,
    intersect_boxes,
    pad_box,
)
from cusvm_plates.video._groups import portions
from cusvm_plates.video._road import OUTSIDE, Road
from cusvm_plates.video._sightings import DOUBTFUL, View, picture_of
from cusvm_plates.video._texture import WINDOW
from cusvm_plates.video._track import Track
from cusvm_plates.video._tracker import Tracker
from cusvm_plates.video.io import Frame

PERIOD, MOST_VIEWS = 0.15, 3  # seconds between views of a track; views at one mark
LEAST_POINTS = 6
FILLED = 1.3  # a silhouette is worth a view if it is so many times as large as its track
# A camera may lie on its side, or look straight down. These quarter turns of a picture are tried,
# and no turn has a start of so many views. They end once one leads by so many.
TURNS, UPRIGHT, SETTLED = (0, 1, 3), 2, 15
SECOND_TRY = 1.0  # what an unusual turn loses of its likeness
LEAST_PORTION = 10  # points
PORTION, LEAD = 0.8, 1.0  # the likeness of a portion that is a vehicle, and a clear lead
OVERLAP = 0.35  # of the smaller of two portions, at most
LOOSE = 1.7  # one vehicle's box is seldom so many times as large as two portions of it
DOUBTS = 2  # views in a row with two such portions; a clear lead counts twice


class Viewer:
    """`in_frame` takes a box from the small frame to the whole one."""

    def __init__(
        self,
        judge: VehicleImageClassifier,
        tracker: Tracker,
        road: Road,
        in_frame: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._judge, self._tracker, self._road, self._in_frame = judge, tracker, road, in_frame
        # For each heading, the views that each turn set upright.
        self._turns = {heading: np.array([UPRIGHT, 0, 0]) for heading in (-1, 0, 1)}

    def look(self, frame: Frame, time: float, points: np.ndarray) -> None:
        tracks = self._due(time)
        owns = [points[(points["owner"] == t.number) & (points["alone"] == 0)] for t in tracks]
        views = self._judged(
            [
                self._view(frame, t, _trimmed(own["place"]))
                for t, own in zip(tracks, owns, strict=True)
            ]
        )
        for track, own, view in zip(tracks, owns, views, strict=True):
            box, view = self._filled(view, track, frame)
            is_inside = contains_points(self._tracker.inner, box.reshape(2, 2)).all()
            if is_inside and (view.likeness > DOUBTFUL or self._road.is_clear_of_border(box)):
                view = self._upright(view, track)
                view = view._replace(is_whole=True, outline=self._road.outline(box, own["place"]))
            track.sightings.time = time
            track.note(view)
            self._part(track, points, own, frame, view.likeness)

    def _due(self, time: float) -> list[Track]:
        """A track waits the longer, the longer it has stood and the fewer points it has."""
        waiting = [
            track
            for track in self._tracker.tracks.values()
            if track.count >= LEAST_POINTS
            and get_box_sizes(track.box).min() >= WINDOW
            and time - track.sightings.time >= PERIOD + track.standing
        ]
        waiting.sort(key=lambda track: max(track.sightings.time - time, -1) * track.count**0.5)
        return waiting[:MOST_VIEWS]

    def _view(self, frame: Frame, track: Track, box: np.ndarray) -> View:
        box, turns = self._in_frame(box), TURNS[self._turns[_heading(track)].argmax()]
        return View(frame.frame_id, box, picture_of(frame.image, box), turns=turns)

    def _judged(self, views: list[View]) -> list[View]:
        if not views:
            return []
        scores = self._judge.decision_function([view.upright for view in views])
        is_none = self._judge.classes_ == NON_VEHICLE_LABEL
        likenesses = (scores[:, ~is_none].max(axis=1) - scores[:, is_none][:, 0]).tolist()
        return [view._replace(likeness=x) for view, x in zip(views, likenesses, strict=True)]

    def _filled(self, view: View, track: Track, frame: Frame) -> tuple[np.ndarray, View]:
        """The track's box and view, or its silhouette's if that is larger and looks better."""
        if track.silhouette is None or get_box_areas(track.silhouette) < FILLED * get_box_areas(
            track.box
        ):
            return track.box, view
        box = pad_box(track.silhouette, -OUTSIDE)
        (other,) = self._judged([self._view(frame, track, box)])
        return (box, other) if other.likeness > view.likeness else (track.box, view)

    def _upright(self, view: View, track: Track) -> View:
        """Tries the other turns of what crosses the frame, until it is clear which is upright."""
        votes = self._turns[_heading(track)]
        if not _heading(track) or votes.max() - np.median(votes) > SETTLED:
            return view
        others = [view._replace(turns=turns) for turns in TURNS if turns != view.turns]
        best = max([view, *self._judged(others)], key=lambda view: view.likeness)
        votes[TURNS.index(best.turns)] += best.likeness > DOUBTFUL
        second = best._replace(likeness=best.likeness - SECOND_TRY)
        return second if second.likeness > view.likeness else view

    def _part(
        self, track: Track, points: np.ndarray, own: np.ndarray, frame: Frame, whole: float
    ) -> None:
        """Splits the track, once two portions of it have looked better than the whole."""
        doubts, track.sightings.doubts = track.sightings.doubts, 0
        if whole >= DOUBTFUL or len(own) < 2 * LEAST_PORTION or not track.is_moving:
            return
        boxes = np.reshape(
            [_trimmed(own["place"][m]) for m in portions(own, LEAST_PORTION)], (-1, 4)
        )
        sizes = get_box_areas(boxes)
        is_apart = get_box_areas(
            intersect_boxes(boxes[:, None], boxes)
        ) < OVERLAP * np.minimum.outer(sizes, sizes)
        pairs = np.argwhere(np.triu(is_apart))
        if len(pairs) == 0:
            return
        used = np.unique(pairs).tolist()
        views = dict(
            zip(used, self._judged([self._view(frame, track, boxes[k]) for k in used]), strict=True)
        )
        found = np.array([[views[k].likeness for k in pair] for pair in pairs.tolist()])
        is_loose = get_box_areas(get_enclosing_box(*boxes[pairs.T])) > LOOSE * sizes[pairs].sum(
            axis=1
        )
        # Both must be vehicles, or else they lie apart, and the other must fend for itself.
        leads = np.maximum(
            found.min(axis=1) - max(whole, PORTION),
            found.max(axis=1) - np.where(is_loose, max(whole, PORTION), np.inf),
        )
        if leads.max() <= 0:
            return
        doubts += 1 + bool(leads.max() > LEAD)
        if doubts < DOUBTS:
            track.sightings.doubts = doubts
            return
        best = np.where(leads > 0, found.sum(axis=1), -np.inf).argmax()
        # What the track has earned goes to the one in front, which has less time left to earn it,
        # unless that is small and no vehicle, as its light on the road is.
        hinder, front = pair = pairs[best][
            np.argsort(get_box_centres(boxes[pairs[best]]) @ track.velocity)
        ]
        if views[front].likeness < PORTION and sizes[front] < sizes[hinder] / 2:
            pair = pair[::-1]
        if other := self._tracker.split(track, points, boxes[pair]):
            other.sightings.add(views[pair[0]])
            track.sightings.add(views[pair[1]])


def _heading(track: Track) -> int:
    """1 to the right, -1 to the left, and 0 up or down."""
    across, down = track.velocity
    return int(np.sign(across)) if abs(across) > abs(down) else 0


def _trimmed(places: np.ndarray) -> np.ndarray:
    return np.percentile(places, [2, 98], axis=0).ravel()
