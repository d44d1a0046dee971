"""Sorts moving points into groups that lie together and move as one."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cusvm_plates.video._boxes import get_bounding_box

NEIGHBOURS, LINK = 8, 11.0  # how many of them a point may be linked to, and over how many pixels
# Two points of a vehicle may go ways that differ by these pixels, and by this share of the way.
JITTER, SLIP = 0.7, 0.06
DEPTH = 150.0  # and by the whole way over these pixels between them, since a vehicle grows
CUTS = np.array([[1, 0], [0, 1], [1, 1], [1, -1]])  # the directions across which points are cut
KNOWN = 0.3  # of a group's points must have been followed for as long as a way is measured


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label for each node of a graph with these edges."""
    graph = sp.csr_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def links(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of neighbours that have moved alike for as long as both were followed."""
    places = points["place"]
    distances, others = KDTree(places).query(places, NEIGHBOURS + 1, distance_upper_bound=LINK)
    first, column = np.nonzero(np.isfinite(distances[:, 1:]))
    second, apart = others[first, column + 1], distances[first, column + 1]
    marks = np.minimum(points["marks"][first], points["marks"][second]) - 1
    one, other = (places[end] - points["trail"][end, marks] for end in (first, second))
    shorter = np.minimum(np.hypot(*one.T), np.hypot(*other.T))
    is_linked = np.hypot(*(one - other).T) < JITTER + shorter * (SLIP + apart / DEPTH)
    return first[is_linked], second[is_linked]


def portions(points: np.ndarray, least: int) -> list[np.ndarray]:
    """Masks of what could be single vehicles: the largest parts, and the sides of two cuts."""
    parts = components(len(points), *links(points))
    masks = [parts == part for part in np.argsort(-np.bincount(parts), kind="stable")[:2]]
    sides = _best_cut(points["place"], least), _two_means(points["place"])
    return [
        mask
        for mask in (*masks, *sides, *np.logical_not(np.array(sides)))
        if least <= mask.sum() <= len(points) - least
    ]


def _two_means(places: np.ndarray) -> np.ndarray:
    places = places - places.mean(axis=0)
    side = places @ np.linalg.eigh(places.T @ places)[1][:, -1] > 0
    for _ in range(4):
        if side.any() and not side.all():
            one, other = places[side].mean(axis=0), places[~side].mean(axis=0)
            side = (places - (one + other) / 2) @ (one - other) > 0
    return np.asarray(side)


def _best_cut(places: np.ndarray, least: int) -> np.ndarray:
    """One side of the straight cut that leaves the points of both sides in the least area."""
    order = np.argsort(places @ CUTS.T, axis=0, kind="stable")
    ranked, counts = places[order].astype(float), np.arange(1, len(places) + 1)[:, None]

    def spreads(rows: np.ndarray) -> np.ndarray:
        means, squares = (power.cumsum(axis=0) / counts[..., None] for power in (rows, rows**2))
        return np.asarray(counts * np.sqrt(abs(squares - means**2).prod(axis=2)))

    costs = spreads(ranked)[:-1] + spreads(ranked[::-1])[-2::-1]
    count, cut = divmod(int(costs[least - 1 : len(places) - least].argmin()), len(CUTS))
    return np.isin(np.arange(len(places)), order[: count + least, cut])


class Groups(NamedTuple):
    """Each array has a row for each group of points."""

    counts: np.ndarray
    boxes: np.ndarray
    # For each mark of the trail, over the points that were followed so long, the sums of: 1, the
    # place, the way since then, |place|², and conj(place) way. Places and ways are complex.
    sums: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, labels: np.ndarray) -> Self:
        """`labels` count from 0, and leave no number out."""
        counts, order = np.bincount(labels), np.argsort(labels, kind="stable")
        starts, places = counts.cumsum() - counts, points["place"][order].astype(float)
        boxes = np.hstack([end.reduceat(places, starts) for end in (np.minimum, np.maximum)])
        here = places.view(complex)
        way = here - points["trail"][order].view(np.complex64)[..., 0]
        has = np.arange(way.shape[1]) < points["marks"][order, None]
        terms = (has * term for term in (1, here, way, abs(here) ** 2, here.conj() * way))
        return cls(counts, boxes, np.stack([np.add.reduceat(t, starts) for t in terms], axis=1))

    def joined(self, which: np.ndarray | list[int]) -> "Groups":
        """These groups as a single one."""
        box = get_bounding_box(self.boxes[which].reshape(-1, 2))
        return Groups(self.counts[which].sum()[None], box[None], self.sums[which].sum(axis=0)[None])

    @property
    def steps(self) -> np.ndarray:
        """How far each has moved since the last mark."""
        return (self.sums[:, 2, 1:2] / np.maximum(self.sums[:, 0, 1:2].real, 1)).view(float)

    @property
    def _marks(self) -> np.ndarray:
        return np.asarray((self.sums[:, 0].real >= KNOWN * self.counts[:, None]).sum(axis=1) - 1)

    def slips(self, body: "Groups") -> np.ndarray:
        """How far each has strayed from a single body that shifts, turns and grows, for its way."""
        marks = np.minimum(self._marks, body._marks)
        own = self.sums[np.arange(len(marks)), :, marks].T
        _, place, seen, _, _ = own / own[0]
        _, centre, way, square, product = body.sums[0][:, marks] / body.sums[0][0, marks]
        spread = square.real - abs(centre) ** 2
        growth = (product - centre.conj() * way) / (spread + LINK**2 / 4)
        strayed = abs(seen - way - growth * (place - centre))
        # Parallax makes a near corner faster, which is no growth that further parts would share.
        strayed = np.minimum(strayed, abs(seen - way))
        return np.asarray((strayed - JITTER) / (abs(way) + abs(growth) * spread**0.5 + JITTER))
