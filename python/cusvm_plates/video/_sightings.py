"""What a track has looked like: how much like a vehicle, and in which frames best."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cusvm_plates.vehicles import CROP_MARGIN_FRACTION
from cusvm_plates.video._boxes import box_to_slices, get_box_areas, get_box_sizes, pad_box

# A likeness is the best type's score less that of `none`. Above the first value it is plainly a
# vehicle's. Below the second, the picture may still show half of one, or two.
PLAIN, DOUBTFUL = 0.5, 2.0
# A track's likeness is the mean of its best views: of this share of them, within these numbers.
BEST_SHARE, FEWEST, MOST = 0.25, 3, 10
UNSEEN = -1.0  # the likeness of each of those that it lacks
WHOLE_VIEWS = 5  # that are kept to tell its type


class View(NamedTuple):
    """A vehicle in one frame."""

    frame: int
    box: np.ndarray  # in pixels of the whole frame
    picture: np.ndarray
    is_whole: bool = False  # clear of the frame's border
    likeness: float = UNSEEN
    turns: int = 0  # the quarter turns that set the picture upright
    outline: np.ndarray | None = None  # if it is whole

    @property
    def upright(self) -> np.ndarray:
        return np.rot90(self.picture, self.turns)


def picture_of(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A copy of the box with its margin, as far as the frame has it."""
    return image[box_to_slices(pad_box(box, CROP_MARGIN_FRACTION * get_box_sizes(box) + 1))].copy()


def _worth(view: View) -> float:
    """A view's size, which counts for less if it is cut or is not plainly a vehicle's."""
    return float(
        get_box_areas(view.box) * (1 + view.is_whole) * np.exp(2 * min(view.likeness, DOUBTFUL))
    )


@dataclass(eq=False)
class Sightings:
    time: float = -np.inf  # of the last view
    count: int = 0
    doubts: int = 0  # views in a row in which it looked like more than one vehicle
    best: View | None = None
    whole: tuple[View, ...] = ()  # the best that are whole
    _likenesses: list[float] = field(default_factory=lambda: [UNSEEN] * FEWEST)

    def add(self, view: View) -> None:
        self.count += 1
        self._likenesses = sorted([*self._likenesses, view.likeness], reverse=True)[:MOST]
        self.best = max(self.best or view, view, key=_worth)
        if view.is_whole:
            self.whole = tuple(sorted([*self.whole, view], key=_worth, reverse=True)[:WHOLE_VIEWS])

    @property
    def likeness(self) -> float:
        best = self._likenesses[: max(round(BEST_SHARE * self.count), FEWEST)]
        return sum(best) / len(best)
