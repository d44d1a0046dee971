"""Yang and Zhang's pipeline: locate by edges and colour, binarise, and segment by projection.

It needs no layout to find the characters, and reads only single-row plates.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    make_rectangles,
    pad_unit_square,
    project_points,
    rectify_quad,
)
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._kinds import SLOT_WINDOW_SCALE
from cusvm_plates.plates._pipeline import Pipeline, select_best_per_image, select_best_per_position
from cusvm_plates.plates._recognition import (
    Reading,
    compute_verifier_scores,
    score_characters,
    score_readings,
)

MAX_IMAGE_SIDE_PIXELS = 1280
# The lower and upper HSV bounds of blue, yellow and green. OpenCV's hue ranges from 0 to 180.
PLATE_HSV_RANGES = [
    ((98, 70, 45), (126, 255, 255)),
    ((12, 80, 70), (36, 255, 255)),
    ((40, 35, 70), (92, 255, 255)),
]
# Morphological closing at these widths connects the strokes of small, medium and large plates.
CLOSING_WIDTHS_PIXELS = (11, 25, 45)
MAX_CANDIDATE_COUNT = 24
MAX_CROP_ASPECT_RATIO = 20  # A plate's ratio is about 3, and a thin strip is slow to warp.
RECTIFIED_WIDTH = 220
RECTIFIED_HEIGHT = 70
RECTIFIED_SIZE = (RECTIFIED_WIDTH, RECTIFIED_HEIGHT)
SHEAR_CANDIDATES = np.linspace(-0.5, 0.5, 21)


class ClassicPipeline(Pipeline):
    def read_scenes(self) -> list[Reading]:
        readings: list[Reading] = []
        for image_index, image in enumerate(self.batch.images):
            with self.time_stage("locate"):
                quads = locate_plates(image)
            readings += self._segment_and_read(image_index, quads)
        return select_best_per_position(readings)

    def read_crops(self) -> list[Reading]:
        readings = []
        for image_index, image in enumerate(self.batch.images):
            if max(image.shape[:2]) < MAX_CROP_ASPECT_RATIO * min(image.shape[:2]):
                image_quad = UNIT_SQUARE * image.shape[1::-1]
                quads = np.array([image_quad, *locate_plates(image)])
                readings += self._segment_and_read(image_index, quads)
        return select_best_per_image(readings)

    def _segment_and_read(self, image_index: int, quads: np.ndarray) -> list[Reading]:
        self.proposed_windows.append(
            Windows(np.full(len(quads), image_index), quads, np.zeros(len(quads), int))
        )
        grey = self.batch.pyramids[image_index][0]
        readings: list[Reading] = []
        for quad in quads:
            for has_dark_ink in (False, True):
                with self.time_stage("cut"):
                    deskewed = deskew_quad(grey, quad, has_dark_ink)
                    plate = rectify_quad(grey, deskewed, RECTIFIED_SIZE)
                    binary = binarise_plate(plate, has_dark_ink)
                    boxes = segment_characters(binary)
                with self.time_stage("read"):
                    readings += self._read_boxes(image_index, deskewed, binary, boxes, has_dark_ink)
        return readings

    def _read_boxes(
        self,
        image_index: int,
        quad: np.ndarray,
        binary: np.ndarray,
        boxes: np.ndarray,
        has_dark_ink: bool,
    ) -> Iterator[Reading]:
        """Read each sequence of consecutive `boxes` (n, 4, 2) that has a family's slot count.

        There may be extra boxes, because the plate's border is often segmented as a character.
        """
        blurred = ImageBatch([cv2.GaussianBlur(binary, (0, 0), 0.9)], self.batch.device)
        for family_index, family in enumerate(self.model.catalogue.families):
            slot_count = len(family.layout.slots)
            if (
                family.dark_ink != has_dark_ink
                or family.layout.is_tall
                or family.is_rare
                or not slot_count <= len(boxes) <= slot_count + 2
            ):
                continue
            sequences = np.array(
                [boxes[start : start + slot_count] for start in range(len(boxes) - slot_count + 1)]
            )
            slot_window = pad_unit_square(*(np.array(SLOT_WINDOW_SCALE) - 1) / 2)
            zeros = np.zeros(len(sequences), int)
            family_indices = zeros + family_index
            slot_quads = [project_points(sequence, slot_window) for sequence in sequences]
            scores = score_characters(
                self.model, blurred, zeros, slot_quads, family_indices, zeros > 0
            )
            character_quads = project_points(quad[None], sequences / RECTIFIED_SIZE)[0]
            first, last = character_quads[:, 0], character_quads[:, -1]
            text_quads = np.stack([first[:, 0], last[:, 1], last[:, 2], first[:, 3]], axis=1)
            plate_quads = project_points(text_quads, pad_unit_square(0.036, 0.28))
            windows = Windows(zeros + image_index, plate_quads, family_indices)
            self.verified_windows.append(windows)
            verifier_scores = compute_verifier_scores(self.model, self.batch, windows)
            yield from score_readings(
                self.model, self.batch, windows, character_quads, np.stack(scores), verifier_scores
            )


def locate_plates(image: np.ndarray) -> np.ndarray:
    """Return quads (n, 4, 2) around plate-shaped regions of vertical edges or of a plate colour."""
    scale = min(MAX_IMAGE_SIDE_PIXELS / max(image.shape), 1)
    size = np.maximum(np.multiply(image.shape[1::-1], scale).astype(int), 1).tolist()
    resized = cv2.GaussianBlur(cv2.resize(image, size, interpolation=cv2.INTER_AREA), (3, 3), 0)
    gradient = cv2.convertScaleAbs(
        cv2.Sobel(cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY), cv2.CV_16S, 1, 0)
    )
    edges = cv2.threshold(gradient, 0, 255, cv2.THRESH_OTSU)[1]
    hsv = cv2.cvtColor(resized, cv2.COLOR_BGR2HSV)
    masks = [(cv2.inRange(hsv, np.array(low), np.array(high)), 9) for low, high in PLATE_HSV_RANGES]
    scored_quads = []
    for mask, kernel_width in masks + [(edges, width) for width in CLOSING_WIDTHS_PIXELS]:
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, kernel_width), np.uint8))
        regions = cv2.morphologyEx(
            closed, cv2.MORPH_OPEN, np.ones((kernel_width // 4 + 2, kernel_width // 2), np.uint8)
        )
        for contour in cv2.findContours(regions, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            centre, (width, height), degrees = cv2.minAreaRect(contour)
            if width < height:
                width, height, degrees = height, width, degrees + 90
            degrees = (degrees + 90) % 180 - 90
            if width >= 40 and 1.7 * height < width < 7 * height and abs(degrees) < 40:
                quad = make_rectangles(np.add(centre, 0.5), width, height, np.radians(degrees))
                if mask is edges:  # An edge region covers the text, but not the plate's margin.
                    quad = project_points(quad[None], pad_unit_square(0.03, 0.15))[0]
                score = rectify_quad(edges, quad, (44, 14)).mean() + 60 * (mask is not edges)
                scored_quads.append((score, quad / scale))
    scored_quads.sort(key=lambda pair: -pair[0])
    return np.reshape([quad for _, quad in scored_quads[:MAX_CANDIDATE_COUNT]], (-1, 4, 2))


def deskew_quad(grey: np.ndarray, quad: np.ndarray, has_dark_ink: bool) -> np.ndarray:
    """Apply the shear that maximises the sum of squares of the ink's vertical projection."""
    ink = binarise_plate(rectify_quad(grey, quad, RECTIFIED_SIZE), has_dark_ink)
    rows, columns = np.nonzero(ink[RECTIFIED_HEIGHT // 6 : -RECTIFIED_HEIGHT // 6])
    centred_rows = rows - RECTIFIED_HEIGHT / 3
    energies = [
        np.square(
            np.bincount((columns - shear * centred_rows + RECTIFIED_HEIGHT).astype(int))
        ).sum()
        for shear in SHEAR_CANDIDATES
    ]
    best_shear = SHEAR_CANDIDATES[np.argmax(energies)]
    sheared = UNIT_SQUARE.copy()
    sheared[:, 0] += best_shear * (UNIT_SQUARE[:, 1] - 0.5) * RECTIFIED_HEIGHT / RECTIFIED_WIDTH
    return np.asarray(project_points(quad[None], sheared)[0])


def select_threshold(plate: np.ndarray) -> int:
    """Return Yang and Zhang's threshold, which increases with the fraction of bright pixels."""
    fraction = np.mean(plate > 125)
    return 160 if fraction < 0.4 else 180 if fraction <= 0.5 else 200 if fraction <= 0.6 else 220


def binarise_plate(plate: np.ndarray, has_dark_ink: bool) -> np.ndarray:
    """Return a mask with 255 for ink. `select_threshold` assumes daylight, so stretch first."""
    plate = 255 - plate if has_dark_ink else plate
    darkest, lightest = np.percentile(plate[12:-12, 12:-12], [8, 90])
    plate = ((plate - darkest) * 255 / max(lightest - darkest, 1)).clip(0, 255)
    return np.asarray(255 * (plate > select_threshold(plate)), np.uint8)


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the half-open index ranges (n, 2) of the runs of true values in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def segment_characters(binary: np.ndarray) -> np.ndarray:
    """Return a quad (n, 4, 2) per character, from the vertical projection of the text rows."""
    row_ranges = _find_runs(np.count_nonzero(np.diff(binary, axis=1), axis=1) >= 12)
    if len(row_ranges) == 0:
        return np.empty((0, 4, 2))
    top, bottom = row_ranges[np.ptp(row_ranges, axis=1).argmax()]
    band = binary[top:bottom] > 0
    segments = _find_runs(band.sum(axis=0) > 0.06 * len(band)).tolist()
    character_widths = [
        right - left
        for left, right in segments
        if RECTIFIED_WIDTH / 16 < right - left < RECTIFIED_WIDTH / 7
    ]
    width = float(np.median(character_widths or [RECTIFIED_WIDTH / 10]))
    spans: list[tuple[float, float]] = []
    # Scan from the right, because the first character may consist of several segments.
    for left, right in reversed(segments):
        if spans and spans[-1][1] - left < 1.2 * width:
            spans[-1] = left, spans[-1][1]
        elif band[:, left:right].any(axis=1).mean() > 0.45:  # taller than the separator dot
            bounds = np.linspace(right, left, max(round((right - left) / (1.2 * width)), 1) + 1)
            spans += zip(bounds[1:], bounds[:-1], strict=True)
    centres = [((left + right) / 2, (top + bottom) / 2) for left, right in reversed(spans)]
    return make_rectangles(np.reshape(centres, (-1, 2)), 1.04 * width, bottom - top)
