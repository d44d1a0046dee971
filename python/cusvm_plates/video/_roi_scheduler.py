"""Schedules the regions of interest (ROIs) in which plates are read.

The schedule depends only on video time, and not on the wall clock.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates.plates import Plate, PlateReader, find_nms_suppressed
from cusvm_plates.video._boxes import (
    box_to_slices,
    get_box_areas,
    get_box_sizes,
    intersect_boxes,
    pad_box,
)
from cusvm_plates.video._motion import Scene

# A token bucket with this refill rate and capacity limits the ROIs of the tracks.
ROIS_PER_SECOND = 15.0
MAX_TOKENS = 4.0
FULL_FRAME_INTERVAL_SECONDS = 1.0
# This is the interval between the ROIs of a track that is stationary or whose vote has converged.
IDLE_INTERVAL_SECONDS = 0.4
MIN_TRACK_WIDTH_PIXELS = 80  # The plate of a narrower vehicle is unreadable.
# A smaller ROI is upscaled towards this size, so that the reader can detect a small plate.
TARGET_ROI_SIDE_PIXELS = 320
MAX_UPSCALE_FACTOR = 1.7
ROI_MARGIN_FRACTION = 0.12  # of the longer side of the track's box
# A track gets no ROI if a larger vehicle covers this fraction of its box.
MIN_COVERED_FRACTION = 0.9
Roi = tuple[slice, slice]  # (rows, columns)


class Reading(NamedTuple):
    plate: Plate
    quad: np.ndarray  # the (4, 2) corners, in pixels of the frame


def schedule_rois(
    scenes: Iterable[Scene], converged_ids_queue: deque[set[int]]
) -> Iterator[tuple[Scene, list[Roi]]]:
    """Yield each scene with its ROIs. The least recently read tracks are scheduled first.

    The full frame is also searched periodically, for plates where nothing moves. Each scene pops
    one set from `converged_ids_queue`: the ids of the tracks whose plates need no more readings.
    """
    tokens, previous_time, full_frame_time = MAX_TOKENS, 0.0, -np.inf
    last_read_times: dict[int, float] = {}
    for scene in scenes:
        time, converged_ids = scene.frame.time, converged_ids_queue.popleft()
        tokens = min(tokens + ROIS_PER_SECOND * (time - previous_time), MAX_TOKENS)
        previous_time = time
        last_read_times = {
            track.number: last_read_times.get(track.number, -np.inf) for track in scene.movers
        }
        readable = [
            track
            for track in scene.movers
            if track.is_seen and get_box_sizes(track.box)[0] >= MIN_TRACK_WIDTH_PIXELS
        ]
        due = [
            track
            for track in readable
            if time - last_read_times[track.number]
            >= IDLE_INTERVAL_SECONDS * (track.is_standing or track.number in converged_ids)
            and not any(
                _is_covering(other.box, track.box) for other in readable if other.is_vehicle
            )
        ]
        rois = []
        for track in sorted(due, key=lambda track: last_read_times[track.number])[: int(tokens)]:
            margin = ROI_MARGIN_FRACTION * get_box_sizes(track.box).max()
            rois.append(box_to_slices(pad_box(track.box, margin)))
            last_read_times[track.number], tokens = time, tokens - 1
        if time - full_frame_time >= FULL_FRAME_INTERVAL_SECONDS:
            rois.append((slice(0, None), slice(0, None)))
            full_frame_time = time
        yield scene, rois


def _is_covering(outer_box: np.ndarray, inner_box: np.ndarray) -> bool:
    inner_area = get_box_areas(inner_box)
    return bool(
        get_box_areas(outer_box) > inner_area
        and get_box_areas(intersect_boxes(outer_box, inner_box))
        >= MIN_COVERED_FRACTION * inner_area
    )


def read_plates_in_rois(reader: PlateReader, image: np.ndarray, rois: list[Roi]) -> list[Reading]:
    """Return the plates in the ROIs, in descending order of confidence.

    Duplicates and plates that cross the border of the frame are removed.
    """
    readings = [reading for roi in rois for reading in _read_roi(reader, image, roi)]
    if not readings:
        return []
    readings.sort(key=lambda reading: -reading.plate.confidence)
    quads = np.array([reading.quad for reading in readings])
    is_duplicate = find_nms_suppressed(
        quads, np.zeros(len(quads)), max_distance=0.6, max_width_ratio=np.inf
    )
    is_clipped = ((quads < -2) | (quads > np.add(image.shape[1::-1], 2))).any(axis=(1, 2))
    return [
        reading
        for reading, is_rejected in zip(readings, is_duplicate | is_clipped, strict=True)
        if not is_rejected
    ]


def _read_roi(reader: PlateReader, image: np.ndarray, roi: Roi) -> list[Reading]:
    crop, origin = image[roi], (roi[1].start, roi[0].start)
    if crop.size == 0:
        return []
    scale = float(np.clip(TARGET_ROI_SIDE_PIXELS / max(crop.shape[:2]), 1, MAX_UPSCALE_FACTOR))
    if scale > 1:
        crop = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return [Reading(plate, np.divide(plate.corners, scale) + origin) for plate in reader.read(crop)]
