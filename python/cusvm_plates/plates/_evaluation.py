"""Evaluates a reader on labelled images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, TypedDict

import cv2
import numpy as np

from cusvm_plates.files import ImageError, load_image
from cusvm_plates.plates._drawing import RED, crop_plate, draw_caption, stack_images
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates._reader import PlateReader, parallel_map
from cusvm_plates.plates._results import Plate
from cusvm_plates.plates.training.datasets import Labelled, is_crop

MAX_THUMBNAIL_COUNT = 100
THUMBNAIL_SIZE = (260, 160)
MIN_MATCH_SIMILARITY = 0.5  # the fraction of characters that a reading shares with its label


class Failure(TypedDict):
    file: str
    plate: str  # the label, or "" for an extra reading
    read: str  # the reading, or "" for a missed plate


def match_labels(labels: Sequence[str], plates: Sequence[Plate]) -> list[tuple[str, Plate | None]]:
    """Match `labels` to `plates` greedily by text similarity.

    Returns (label, plate or None) for each label, followed by ("", plate) for each unmatched plate.
    """
    similarities = [
        (SequenceMatcher(None, to_glyphs(label), to_glyphs(plate.text)).ratio(), row, column)
        for row, label in enumerate(labels)
        for column, plate in enumerate(plates)
    ]
    matched: dict[int, Plate] = {}
    unmatched = dict(enumerate(plates))
    for similarity, row, column in sorted(similarities, key=lambda entry: -entry[0]):
        if similarity >= MIN_MATCH_SIMILARITY and row not in matched and column in unmatched:
            matched[row] = unmatched.pop(column)
    pairs = [(label, matched.get(row)) for row, label in enumerate(labels)]
    return pairs + [("", plate) for plate in unmatched.values()]


@dataclass
class Evaluation:
    """Accumulates results. Each labelled plate is correct, misread or missed; O equals 0."""

    positive_image_count: int = 0  # images with a labelled plate
    plate_count: int = 0
    correct_count: int = 0
    misread_count: int = 0
    missed_count: int = 0
    character_count: int = 0
    correct_character_count: int = 0
    negative_image_count: int = 0  # images without a labelled plate
    false_alarm_count: int = 0  # negative images with a reading
    reading_count: int = 0
    extra_reading_count: int = 0  # readings that match no label, in any image
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)  # (expected, actual)
    failures: list[Failure] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)  # a message per unreadable image
    thumbnails: list[np.ndarray] = field(default_factory=list)  # images of the first failures

    @property
    def false_reading_count(self) -> int:
        return self.misread_count + self.extra_reading_count

    def add_image(self, labelled: Labelled, image: np.ndarray, plates: list[Plate]) -> None:
        self.positive_image_count += bool(labelled.texts)
        self.negative_image_count += not labelled.texts
        self.false_alarm_count += bool(plates) and not labelled.texts
        self.reading_count += len(plates)
        for label, plate in match_labels(labelled.texts, plates):
            expected, actual = to_glyphs(label), to_glyphs(plate.text) if plate else ""
            if expected:
                self._add_plate(expected, actual)
            else:
                self.extra_reading_count += 1
            if actual != expected:
                self._add_failure(labelled, image, label, plate)

    def _add_plate(self, expected: str, actual: str) -> None:
        self.plate_count += 1
        self.correct_count += actual == expected
        self.misread_count += actual not in (expected, "")
        self.missed_count += not actual
        self.character_count += len(expected)
        if len(actual) == len(expected):
            mismatches = [pair for pair in zip(expected, actual, strict=True) if pair[0] != pair[1]]
            self.correct_character_count += len(expected) - len(mismatches)
            self.confusions.update(mismatches)
        else:
            blocks = SequenceMatcher(None, expected, actual).get_matching_blocks()
            self.correct_character_count += sum(block.size for block in blocks)

    def _add_failure(
        self, labelled: Labelled, image: np.ndarray, label: str, plate: Plate | None
    ) -> None:
        text = plate.text if plate else ""
        self.failures.append({"file": str(labelled.path), "plate": label, "read": text})
        if len(self.thumbnails) == MAX_THUMBNAIL_COUNT:
            return
        if plate:
            thumbnail = crop_plate(image, np.array(plate.corners), THUMBNAIL_SIZE[0])
        else:
            scale = np.divide(THUMBNAIL_SIZE, image.shape[1::-1]).min()
            size = np.maximum(np.multiply(image.shape[1::-1], scale).astype(int), 1)
            thumbnail = cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA)
        description = f"read {text} {plate.confidence:.2f}" if plate else "read nothing"
        captions = [
            draw_caption(labelled.path.name[-28:], 14),
            draw_caption(label or "no plate"),
            draw_caption(description, colour=RED),
        ]
        self.thumbnails.append(stack_images([thumbnail, *captions], 0, 0))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `cusvm-plates evaluate`."""
        return {
            "images_with_plates": self.positive_image_count,
            "plates": self.plate_count,
            "plate_accuracy": self.correct_count / self.plate_count
            if self.positive_image_count
            else None,
            "character_accuracy": self.correct_character_count / self.character_count
            if self.positive_image_count
            else None,
            "missed": self.missed_count,
            "misread": self.misread_count,
            "readings": self.reading_count,
            "false_readings": self.false_reading_count,
            "extra_readings": self.extra_reading_count,
            "images_without_plates": self.negative_image_count,
            "false_alarms": self.false_alarm_count,
            "confusions": [[*pair, count] for pair, count in self.confusions.most_common()],
            "failures": self.failures,
            "unreadable": self.error_messages,
        }


def evaluate_reader(
    reader: PlateReader, images: Iterable[Labelled], crops: bool | None = None
) -> Evaluation:
    """Read `images` and score the results. With `crops=None`, `is_crop` decides for each image."""

    def read_image(labelled: Labelled) -> tuple[Labelled, np.ndarray, list[Plate]] | str:
        try:
            image = load_image(labelled.path)
        except (ImageError, OSError) as error:
            return str(error)
        if is_crop(image) if crops is None else crops:
            return labelled, image, [*filter(None, [reader.read_crop(image)])]
        return labelled, image, reader.read(image)

    evaluation = Evaluation()
    for result in parallel_map(read_image, images, reader.n_jobs):
        if isinstance(result, str):
            evaluation.error_messages.append(result)
        else:
            evaluation.add_image(*result)
    return evaluation
