"""A vehicle's type, voted over the views in which it is whole."""

import functools
from collections.abc import Sequence

import numpy as np

from cusvm_plates.vehicles import (
    NON_VEHICLE_LABEL,
    TypeClassifier,
    VehicleImageClassifier,
    make_thumbnail,
)
from cusvm_plates.video._sightings import DOUBTFUL, PLAIN, View


def judge_for(types: TypeClassifier | None) -> VehicleImageClassifier:
    """What tells vehicles from whatever else moves: `types` if it can, or the packaged model."""
    if isinstance(types, VehicleImageClassifier) and NON_VEHICLE_LABEL in types.classes_.tolist():
        return types
    return _packaged_judge()


@functools.cache
def _packaged_judge() -> VehicleImageClassifier:
    """Opened once, however many clips are read."""
    return VehicleImageClassifier.load()


def evidence(types: TypeClassifier, views: Sequence[View]) -> list[np.ndarray]:
    """The pictures or outlines, as `types` takes them, of those views that show just a vehicle.

    The others show a piece of it, or its neighbour too.
    """
    plain = [view for view in views if view.likeness > PLAIN]
    if isinstance(types, VehicleImageClassifier):
        return [make_thumbnail(view.upright) for view in plain]
    return [view.outline for view in plain if view.outline is not None]


def type_of(types: TypeClassifier, views: Sequence[View]) -> str | None:
    """None if it has hardly been seen whole, or if the vote is not sure."""
    if sum(view.likeness for view in views if view.likeness > PLAIN) < DOUBTFUL:
        return None
    kind = types.vote(evidence(types, views))
    return None if kind is None else str(kind)
