"""Follows corners of the texture from frame to frame, and keeps those that truly move."""

from collections import deque

import cv2
import numpy as np
from scipy.spatial import KDTree

from cusvm_plates.video._texture import MISMATCH, corners, matched, patches, searched
from cusvm_plates.video.io import FrameTime

SPACING, SHARP = 6, 3e-3  # of new corners
MOST_POINTS, MOST_NEW = 900, 200
CHANGE, CHANGE_PERIOD = 12, 0.3  # corners are sought where the texture changed so much, so lately
CLOSE_MATCH = 0.3  # a patch that differs less is sought nowhere else
# A point proves that it moves once it has gone this many pixels: it must still look as it did, and
# the place that it left must not. Light fails, because the road's texture stays behind.
PROOF, SAME_LOOK, LEFT_BEHIND = 4.0, 0.6, 0.25
SLOWEST, GRACE = 2.0, 0.25  # pixels a second, and seconds: an unproved point must keep up with this
TRUST = 1.3  # so much more may the patch of a proved point differ
BORDER = 2
TRAIL = 10  # marks
POINT = np.dtype(
    [
        ("place", np.float32, 2),
        ("step", np.float32, 2),  # since the last frame
        ("start", np.float32, 2),
        ("look", np.float32, 81),  # its patch at the start
        ("trail", np.float32, (TRAIL, 2)),  # its places at the last marks, the newest first
        ("marks", int),  # how many of those it has
        ("leap", np.float32),  # its longest step
        ("born", float),  # by the tracker's clock
        ("first", [("time", float), ("number", int)]),  # the moment of that frame
        ("frames", int),
        ("alone", float),  # seconds for which it has been no part of a track
        ("is_proved", bool),
        ("owner", int),  # the number of its track, or 0
    ]
)


class Points:
    """`all` is an array of POINT."""

    def __init__(self, textures: list[np.ndarray], moment: FrameTime) -> None:
        self.all = np.zeros(0, POINT)
        self._textures, self._time, self._moment = textures, 0.0, moment
        self._earlier = deque([(0.0, textures[0])])

    def follow(
        self, textures: list[np.ndarray], time: float, moment: FrameTime, *, seeding: bool
    ) -> None:
        if seeding:
            self._seed(textures[0])
        points = self.all
        places, errors = self._found(textures)
        points["step"], points["place"] = places - points["place"], places
        points["frames"] += 1
        points["leap"] = np.maximum(points["leap"], np.hypot(*points["step"].T))
        limits = np.subtract(textures[0].shape[::-1], BORDER + 1)
        is_inside = ((places >= BORDER) & (places <= limits)).all(axis=1)
        is_found = errors < MISMATCH * np.where(points["is_proved"], TRUST, 1)
        self.all = points[is_inside & is_found & self._prove(textures[0], time)]
        self._textures, self._time, self._moment = textures, time, moment

    def _seed(self, now: np.ndarray) -> None:
        """New points in the last frame, at its corners that are changing and have no point."""
        before = self._textures[0]
        while len(self._earlier) > 1 and self._time - self._earlier[1][0] >= CHANGE_PERIOD:
            self._earlier.popleft()
        self._earlier.append((self._time, before))
        lately, at_once = (
            cv2.blur(cv2.absdiff(before, other), (5, 5)) for other in (self._earlier[0][1], now)
        )
        is_free = ((lately > CHANGE) | (at_once > CHANGE)).view(np.uint8)
        if not is_free.any():
            return
        taken = np.zeros_like(is_free)
        taken[tuple(self.all["place"].round().astype(int).T[::-1])] = 1
        is_free[cv2.dilate(taken, np.ones((SPACING + 1, SPACING + 1), np.uint8)) > 0] = 0
        places = corners(before, SPACING, SHARP)
        pixels = tuple(places.astype(int).T[::-1])
        order = np.argsort(-at_once[pixels].astype(int), kind="stable")
        room = np.clip(MOST_POINTS - len(self.all), 0, MOST_NEW)
        places = places[order[is_free[pixels][order] > 0][:room]]
        new = np.zeros(len(places), POINT)
        new["place"], new["start"], new["born"] = places, places, self._time
        new["look"], new["trail"][:, 0], new["marks"] = patches(before, places), places, 1
        new["first"] = self._moment
        self.all = np.concatenate([self.all, new])

    def _found(self, textures: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each point is sought a step further on, then far and wide, then as its neighbour went."""
        old, before, now = self.all["place"], self._textures[0], textures[0]
        places, errors = matched(before, now, old, old + self.all["step"], levels=1)

        def try_again(which: np.ndarray, steps: np.ndarray) -> None:
            is_new = np.hypot(*(old[which] + steps - places[which]).T) > 1
            which, steps = which[is_new], steps[is_new]
            others, their_errors = matched(before, now, old[which], old[which] + steps)
            is_better = their_errors < 0.8 * errors[which]
            places[which[is_better]] = others[is_better]
            errors[which[is_better]] = their_errors[is_better]

        is_young = self.all["frames"] == 0
        (unsure,) = np.nonzero(errors > np.where(is_young, CLOSE_MATCH, MISMATCH))
        try_again(unsure, searched(self._textures, textures, old[unsure]))
        steps = places - old
        is_steady = np.hypot(*(steps - self.all["step"]).T) < 0.3 * np.hypot(*steps.T)
        (guides,) = np.nonzero((errors < MISMATCH) & is_steady)
        if len(guides) and len(unsure):
            try_again(unsure, steps[guides[KDTree(old[guides]).query(old[unsure])[1]]])
        return places, errors

    def _prove(self, now: np.ndarray, time: float) -> np.ndarray:
        """Returns which points are worth following further."""
        points = self.all
        gone = np.hypot(*(points["place"] - points["start"]).T)
        is_worthy = points["is_proved"] | (gone >= SLOWEST * (time - points["born"] - GRACE))
        (due,) = np.nonzero(~points["is_proved"] & (gone > np.maximum(PROOF, 1.6 * points["leap"])))
        here, there = (
            (patches(now, points[where][due]) * points["look"][due]).sum(axis=1)
            for where in ("place", "start")
        )
        is_worthy[due] = points["is_proved"][due] = (here > SAME_LOOK) & (
            there < here - LEFT_BEHIND
        )
        return np.asarray(is_worthy)

    def mark(self) -> None:
        """Adds each point's place to its trail. Of points that have met, the oldest stays."""
        pairs = KDTree(self.all["place"]).query_pairs(SPACING / 2.5, output_type="ndarray")
        self.all = np.delete(self.all, pairs[:, 1])
        trails = self.all["trail"]
        trails[:, 1:], trails[:, 0] = trails[:, :-1].copy(), self.all["place"]
        self.all["marks"] = np.minimum(self.all["marks"] + 1, TRAIL)
