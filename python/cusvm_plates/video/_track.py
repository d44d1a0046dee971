"""One track: where it has been, what it has looked like, and whether that makes it a vehicle.

Lengths are pixels of the small frame.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cusvm_plates.video._boxes import (
    get_box_areas,
    get_box_centres,
    get_box_sizes,
    get_enclosing_box,
    intersect_boxes,
)
from cusvm_plates.video._sightings import PLAIN, Sightings, View
from cusvm_plates.video.io import FrameTime

PATIENCE, STANDING_PATIENCE = 0.6, 30.0  # seconds for which a track may have no points
STILL, STOPPED = 1.5, 0.3  # a track stands once it has kept within these pixels for these seconds
# A track has faded if it has stood for these seconds with this share of the most points that it has
# had, and fewer than these. It is at the horizon, or has left some points behind.
FADING, FADED, FEW = 1.0, 0.2, 15
PARKED = 900.0  # seconds after which a standing vehicle is a part of the scene
SAME_VEHICLE = 0.6  # of the box of the vehicle that was seen, within that of a new view

LEAST_TRAVEL = 20.0
PIECE = 0.5  # of its time within a larger track
# A track that went so many times its size, with so much road around it, needs only a fair likeness.
FAR, OPEN, FAIR = 2.5, 0.7, 0.0


@dataclass(eq=False)
class Track:
    number: int
    box: np.ndarray
    first: FrameTime
    count: int = 0  # of its points; none while it is hidden
    most: int = 0  # points
    size: float = 0.0  # the greatest side of a square as large as it was
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    shift: np.ndarray = field(default_factory=lambda: np.zeros(2))  # the sum of its steps
    rest: np.ndarray = field(default_factory=lambda: np.zeros(2))  # the shift when it stopped
    reach: np.ndarray = field(init=False)  # the box of all the centres that it has had
    way: float = 0.0  # the length of its path
    travel: float = 0.0  # the furthest that it has been from its start
    missing: float = 0.0  # these six are seconds
    apart: float = 0.0
    standing: float = 0.0
    moving: float = 0.0
    nested: float = 0.0  # those of `moving` within a larger track that went the same way
    in_open: float = 0.0  # the same, each weighted by the share of road around it
    sightings: Sightings = field(default_factory=Sightings)
    silhouette: np.ndarray | None = None  # the box of the one in which it is the chief track
    vehicle: np.ndarray | None = None  # where the vehicle that was plainly seen must be by now
    beside: Counter[int] = field(default_factory=Counter)  # its way as a part of each other track
    rivals: set[int] = field(default_factory=set)  # tracks that were seen to be other vehicles
    joined: "Track | None" = None  # the one that it turned out to be a part of
    heir: "Track | None" = None  # what remained of it when its vehicle had left

    def __post_init__(self) -> None:
        self.reach = np.tile(get_box_centres(self.box), 2)

    def take(self, box: np.ndarray, count: int, step: np.ndarray, seconds: float) -> None:
        self.box, self.count, self.missing = box, count, 0.0
        self.velocity, self.way = step / seconds, self.way + float(np.hypot(*step))
        self.most, self.size = (
            max(self.most, count),
            max(self.size, float(get_box_areas(box)) ** 0.5),
        )
        self._move(step, seconds)
        # A codec can drag the texture on and on through a box that stays where it is.
        self.reach = get_enclosing_box(self.reach, np.tile(get_box_centres(box), 2))
        travel = min(np.hypot(*self.shift), 2 * np.hypot(*get_box_sizes(self.reach)))
        self.travel = max(self.travel, float(travel))

    def coast(self, seconds: float) -> None:
        self.box = self.box + np.tile(self.velocity * seconds, 2)
        self._move(self.velocity * seconds, seconds)

    def _move(self, step: np.ndarray, seconds: float) -> None:
        self.shift = self.shift + step
        self.vehicle = None if self.vehicle is None else self.vehicle + np.tile(step, 2)
        self.standing += seconds
        if np.hypot(*(self.shift - self.rest)) > STILL:
            self.rest, self.standing = self.shift, 0.0

    def note(self, view: View) -> None:
        self.sightings.add(view)
        if self.vehicle is None:
            self.vehicle = self.box if self.looks_whole else None
        elif view.is_whole or view.likeness > PLAIN:
            shared = get_box_areas(intersect_boxes(self.vehicle, self.box))
            if shared > SAME_VEHICLE * get_box_areas(self.vehicle):
                self.vehicle = self.box

    @property
    def is_moving(self) -> bool:
        return self.standing < STOPPED

    @property
    def looks_whole(self) -> bool:
        return self.sightings.likeness > PLAIN

    @property
    def has_moved(self) -> bool:
        return self.travel >= LEAST_TRAVEL

    @property
    def has_driven_alone(self) -> bool:
        is_alone = self.in_open > OPEN * self.moving and self.nested < PIECE * self.moving / 2
        return is_alone and self.travel > FAR * self.size

    @property
    def is_vehicle(self) -> bool:
        """It moves like one, is no piece of another, and looks like one."""
        least = FAIR if self.has_driven_alone else PLAIN
        is_piece = self.nested > PIECE * self.moving
        return self.has_moved and not is_piece and self.sightings.likeness > least

    @property
    def has_ended(self) -> bool:
        has_stood = self.standing > self.missing + STOPPED
        patience = STANDING_PATIENCE if has_stood and self.is_vehicle else PATIENCE
        has_faded = self.standing > FADING and 0 < self.count < min(FADED * self.most, FEW)
        is_over = self.missing > patience or self.standing > PARKED
        return has_faded or is_over or self.joined is not None or self.heir is not None
