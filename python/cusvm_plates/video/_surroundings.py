"""What lies around each track: the road, a silhouette, or a larger track that it is a piece of."""

import numpy as np

from cusvm_plates.video._boxes import (
    contains_points,
    get_box_areas,
    get_box_centres,
    intersect_boxes,
)
from cusvm_plates.video._road import Road
from cusvm_plates.video._sightings import DOUBTFUL
from cusvm_plates.video._track import Track

NESTED, SAME_SPEED = 0.7, 0.6  # of a box within a larger one, and of that one's speed
AROUND = 0.3  # of a track's size: what lies so near it may be a piece of it


def give_silhouettes(tracks: list[Track], road: Road) -> None:
    for track in tracks:
        if track.is_moving and (box := road.silhouette(track.box)) is not None:
            inside = (other for other in tracks if contains_points(box, get_box_centres(other.box)))
            if max(inside, key=lambda other: (other.most, other.number)) is track:
                track.silhouette = box


def note_surroundings(tracks: list[Track], road: Road, seconds: float) -> None:
    """In each matrix, a row is a track that may be a piece, and a column is its possible whole."""
    boxes = np.reshape([track.box for track in tracks], (-1, 4))
    velocities, sizes = (
        np.array([complex(*track.velocity) for track in tracks]),
        get_box_areas(boxes),
    )
    shared = get_box_areas(intersect_boxes(boxes[:, None], boxes))
    around = boxes + AROUND * np.sqrt(sizes)[:, None] * (-1, -1, 1, 1)
    is_beside = get_box_areas(intersect_boxes(boxes[:, None], around)) >= NESTED * sizes[:, None]
    is_within = (shared >= NESTED * sizes[:, None]) & (sizes > sizes[:, None])
    for column, track in enumerate(tracks):
        if track.silhouette is not None:
            is_within[:, column] |= contains_points(track.silhouette, get_box_centres(boxes))
    is_doubtful = np.array([track.sightings.likeness < DOUBTFUL for track in tracks], bool)
    is_piece = (is_beside & (sizes > 2 * sizes[:, None])) | (is_within & is_doubtful[:, None])
    np.fill_diagonal(is_piece, False)
    allowed = SAME_SPEED * np.maximum(abs(velocities), np.sqrt(sizes) / 2)
    is_nested = (is_piece & (np.abs(velocities[:, None] - velocities) < allowed)).any(axis=1)
    for track, nested, share in zip(tracks, is_nested, road.share_around(boxes), strict=True):
        if track.is_moving:
            track.moving += seconds
            track.nested += seconds * bool(nested)
            track.in_open += seconds * float(share)
