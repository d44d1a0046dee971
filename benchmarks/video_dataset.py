"""Loads the labelled clips of real traffic, and scores records against their labels."""

import csv
from collections import Counter

import cv2
import numpy as np
from cusvm_plates import VideoReader
from cusvm_plates.video import Source
from scipy.optimize import linear_sum_assignment

from benchmarks.vehicles import VEHICLES_DIRECTORY

CLIPS_DIRECTORY = VEHICLES_DIRECTORY / "labelled_video"
REGIONS = {"wet_dusk.mp4": (400, 290, 1280, 720)}  # Only the near carriageway is labelled.
TIME_TOLERANCE_SECONDS = 0.3  # A record may miss the time of its label by this much.
ACCEPTED_TYPES = {"van": ("car", "truck")}


def load_labels_by_clip():
    rows = list(csv.DictReader((CLIPS_DIRECTORY / "labels.csv").read_text().splitlines()))
    return {row["file"]: [other for other in rows if other["file"] == row["file"]] for row in rows}


def read_clip_records(clip, max_shake_pixels):
    """Return the clip's records, after shifting each frame by up to `max_shake_pixels` per axis."""
    source, rng = Source(CLIPS_DIRECTORY / clip), np.random.default_rng(0)

    def shake_frame(frame):
        shift = np.c_[np.eye(2), rng.uniform(-max_shake_pixels, max_shake_pixels, 2)]
        size = frame.image.shape[1::-1]
        return cv2.warpAffine(frame.image, shift, size, borderMode=cv2.BORDER_REFLECT)

    frames = Source(map(shake_frame, source), source.fps) if max_shake_pixels else source
    return list(VideoReader(region=REGIONS.get(clip)).read(frames))


def is_fully_visible(clip, label):
    """Return False for the vehicles that are never fully visible. This is model-labelled."""
    return clip != "beijing_day.mp4" and "hardly visible" not in label["note"]


def match_records(records, labels):
    """Match each record to at most one label whose time it spans. Types are ignored."""

    def score_match(record, label):
        label_time = float(label["seconds"])
        if (
            not record.entered - TIME_TOLERANCE_SECONDS
            <= label_time
            <= record.left + TIME_TOLERANCE_SECONDS
        ):
            return 0
        is_same_plate = (record.plate or "") == label["plate"]
        time_offset = abs(label_time - (record.entered + record.left) / 2)
        return 100 + 100 * (label["needed"] == "yes") + 50 * is_same_plate - min(time_offset, 20)

    scores = np.reshape(
        [score_match(record, label) for record in records for label in labels], (-1, len(labels))
    )
    assignment = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    return [(records[row], labels[column]) for row, column in assignment if scores[row, column]]


def score_records(clip, records, labels):
    matched = match_records(records, labels)
    required = [label for label in labels if label["needed"] == "yes"]
    detected = [(record, label) for record, label in matched if label in required]
    typed = [(record.type, label) for record, label in detected if record.type]
    return Counter(
        {
            "vehicles": len(required),
            "found": len(detected),
            "false records": len(records) - len(matched),
            "plates": sum(bool(label["plate"]) for label in required),
            "read": sum(record.plate == label["plate"] for record, label in detected),
            "misread": sum(
                record.plate not in (None, label["plate"]) for record, label in detected
            ),
            "whole": sum(is_fully_visible(clip, label) for label in required),
            "whole and typed": sum(is_fully_visible(clip, label) for _, label in typed),
            "types given": len(typed),
            "right": sum(
                predicted in ACCEPTED_TYPES.get(label["type"], [label["type"]])
                for predicted, label in typed
            ),
        }
    )
