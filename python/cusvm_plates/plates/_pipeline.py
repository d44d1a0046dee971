"""The default pipeline: locate, align coarsely, verify, align finely, and read."""

import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    find_nms_suppressed,
    is_plausible_plate,
    make_rectangles,
    project_points,
)
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._kinds import Catalogue
from cusvm_plates.plates._locate import FILTER_PLATE_WIDTH_PIXELS, Proposals
from cusvm_plates.plates._model import PlateModel
from cusvm_plates.plates._recognition import Reading, compute_verifier_scores, recognise_windows


class StageThresholds(NamedTuple):
    """A stage keeps all scores above `accept_score`, and the `top_k` best if above `min_score`."""

    accept_score: float
    top_k: int
    min_score: float

    def select_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return a mask (n,) of the kept `scores`, which must be in descending order."""
        is_top_k = np.arange(len(scores)) < self.top_k
        return np.asarray((scores > self.accept_score) | (is_top_k & (scores > self.min_score)))


class SearchPass(NamedTuple):
    locator_thresholds: StageThresholds
    verifier_thresholds: StageThresholds


# The first pass runs on every image. The second runs only on images without a confident reading.
SEARCH_PASSES = (
    SearchPass(StageThresholds(-0.3, 20, -1.0), StageThresholds(-0.2, 3, -0.7)),
    SearchPass(StageThresholds(-0.3, 120, -1.6), StageThresholds(-0.2, 5, -1.3)),
)
# The default minimum plate width is the larger of a width in pixels, which depends on the pass,
# and a fraction of the image's longer side.
MIN_PLATE_WIDTH_PIXELS = 46
SECOND_PASS_MIN_PLATE_WIDTH_PIXELS = 36
MIN_PLATE_WIDTH_FRACTION = 1 / 38
# A poor coarse alignment lowers the scores of the rejectors and the verifier, so a positive locator
# score is added to them with this weight.
LOCATOR_SCORE_WEIGHT = 0.5

MEDIUM_CONFIDENCE = 0.3
HIGH_CONFIDENCE = 0.8
RESOLVED_CONFIDENCE = 0.98  # No other window is read at the position of such a reading.
MIN_ALIGNED_MEAN_SCORE = 0.3
MIN_PLATE_DISTANCE_WIDTHS = 0.6  # Closer windows belong to the same plate.

# A candidate is also read as the next best families, if their verifier scores are within this
# margin of the best.
ALTERNATIVE_FAMILY_MARGIN = 0.7
MAX_ALTERNATIVE_FAMILY_COUNT = 2

# Retry: an unresolved reading is aligned again from nearby quads and as other layouts. The
# thresholds apply to `compute_retry_score`. Quads are relative to the reading's unit square.
RETRY_THRESHOLDS = StageThresholds(0.3, 2, -0.6)
MAX_RETRY_LAYOUT_COUNT = 4  # applies to readings with a positive mean score
_CENTRED_SQUARE = UNIT_SQUARE - 0.5
NEARBY_QUADS = 0.5 + np.array(
    [_CENTRED_SQUARE * 0.87, _CENTRED_SQUARE * 1.3]
    + [
        _CENTRED_SQUARE * (stretch, 1) + (shift, 0)
        for stretch, distance in ((1, 0.12), (1.17, 0.085))
        for shift in (distance, -distance)
    ]
)
ENLARGED_QUADS = 0.5 + np.array(
    [_CENTRED_SQUARE * (1.4, 1.1) + (shift, 0) for shift in (-0.15, 0.15)]
)

# Restart: a high-scoring window without a reading may have the wrong size or shape. The best such
# windows of an image are verified again at other scales and shifts, and in the other shape.
MIN_RESTART_LOCATOR_SCORE = 1.2
MIN_RESTART_VERIFIER_SCORE = -0.4
MAX_RESTARTS_PER_IMAGE = 2
RESTART_THRESHOLDS = StageThresholds(0.3, 2, -0.5)
RESCALED_QUADS = 0.5 + np.array(
    [_CENTRED_SQUARE * 0.75, _CENTRED_SQUARE * 1.35]
    + [
        _CENTRED_SQUARE * scale + (sign * shift, 0)
        for scale, shift in ((0.75, 0.15), (1.5, 0.3))
        for sign in (-1, 1)
    ]
)
WIDE_TO_TALL_QUADS = 0.5 + np.array(
    [_CENTRED_SQUARE * (1, 1.4) - (0, 0.15), _CENTRED_SQUARE * (0.75, 1.2)]
)
TALL_TO_WIDE_QUADS = 0.5 + np.array([_CENTRED_SQUARE * (1, 0.64), _CENTRED_SQUARE * (1.5, 0.95)])

# The initial quads in a crop: width and height as fractions of the crop's, and slope.
CROP_INITIAL_POSES = [
    (1, 0.95, 0),
    (0.85, 0.7, 0),
    (0.95, 0.65, 0.35),
    (0.95, 0.65, -0.35),
    (0.7, 0.5, 0),
]
CROP_THRESHOLDS = StageThresholds(0, 5, -np.inf)

EXTENDED_QUAD = UNIT_SQUARE[None] * (1.13, 1)  # a plate with one more character on its right
MAX_COLOUR_PENALTY_INCREASE = 0.5  # from a reading to its extension


@dataclass
class Candidates(Windows):
    verifier_scores: np.ndarray  # (n, family_count)

    def to_windows(self) -> Windows:
        return Windows(self.image_indices, self.quads, self.family_indices)


class Pipeline:
    """Finds the plates in one image batch, and records each stage's windows and time."""

    def __init__(
        self, model: PlateModel, batch: ImageBatch, min_width: float | None = None
    ) -> None:
        self.model, self.batch, self.min_width = model, batch, min_width
        self.stage_seconds: defaultdict[str, float] = defaultdict(float)
        self.proposed_windows: list[Windows] = []
        self.verified_windows: list[Windows] = []

    @contextmanager
    def time_stage(self, name: str) -> Generator[None]:
        start = time.perf_counter()
        yield
        self.stage_seconds[name] += time.perf_counter() - start

    def read_scenes(self) -> list[Reading]:
        """Return the best reading at each position of each image, by descending confidence."""
        pending = {index: self.propose_windows(index) for index in range(len(self.batch.images))}
        readings: list[Reading] = []
        for search_pass in SEARCH_PASSES:
            selected = []
            for image_index, remaining in pending.items():
                if search_pass is SEARCH_PASSES[-1]:
                    remaining = self._add_small_proposals(image_index, remaining)
                is_selected = search_pass.locator_thresholds.select_scores(remaining.scores)
                selected.append(remaining[is_selected])
                pending[image_index] = remaining[~is_selected]
            proposals = exclude_near_readings(
                Proposals.concatenate(selected), [*filter(is_aligned, readings)]
            )
            score_offsets = LOCATOR_SCORE_WEIGHT * proposals.scores.clip(0, None)
            candidates = self._verify_proposals(
                proposals, search_pass.verifier_thresholds, score_offsets
            )
            new_readings = self._read_candidates(candidates, readings)
            readings = select_best_per_position(readings + new_readings)
            kept_new = [kept for kept in readings if any(kept is new for new in new_readings)]
            if retried := self._retry_readings(kept_new, readings):
                readings = select_best_per_position(readings + retried)
            if restarted := self._restart_unread_windows(proposals, candidates, readings):
                readings = select_best_per_position(readings + restarted)
            for reading in readings:
                if reading.confidence >= HIGH_CONFIDENCE:
                    pending.pop(reading.image_index, None)
            if not pending:
                break
        return self._extend_readings(readings)

    def read_crops(self) -> list[Reading]:
        """Return the best reading of each image, assuming that one plate fills it."""
        catalogue, images = self.model.catalogue, self.batch.images
        initial = Windows.concatenate(
            [
                make_crop_windows(catalogue, index, *image.shape[:2])
                for index, image in enumerate(images)
            ]
        )
        proposals = Proposals(
            initial.image_indices, initial.quads, initial.family_indices, np.zeros(len(initial))
        )
        candidates = self._verify_proposals(proposals, CROP_THRESHOLDS)
        readings = select_best_per_image(self._read_candidates(candidates, []))
        confident_images = [
            reading.image_index for reading in readings if reading.confidence >= HIGH_CONFIDENCE
        ]
        if len(confident_images) < len(images):
            # Read the other images directly from the initial quads, without coarse alignment.
            unaligned = self._assign_families(
                initial[~np.isin(initial.image_indices, confident_images)]
            )
            windows = Windows.concatenate(
                [unaligned.to_windows(), get_alternative_families(unaligned, np.inf)]
            )
            readings = select_best_per_image(readings + self.read_windows(windows))
        readings = select_best_per_image(readings + self._retry_readings(readings, []))
        return self._extend_readings(readings)

    def propose_windows(self, image_index: int) -> Proposals:
        """Return the proposals that any search pass may select, best first."""
        min_width = self._get_min_width(image_index, MIN_PLATE_WIDTH_PIXELS)
        return self._scan_image(image_index, min_width)

    def _add_small_proposals(self, image_index: int, proposals: Proposals) -> Proposals:
        min_width = self._get_min_width(image_index, SECOND_PASS_MIN_PLATE_WIDTH_PIXELS)
        if 1.1 * min_width > self._get_min_width(image_index, MIN_PLATE_WIDTH_PIXELS):
            return proposals  # The first scan already covered this width.
        small_proposals = self._scan_image(image_index, min_width, max_level_count=1)
        proposals = Proposals.concatenate([proposals, small_proposals])
        return proposals[np.argsort(-proposals.scores, kind="stable")]

    def _get_min_width(self, image_index: int, default_pixels: float) -> float:
        longer_side = max(self.batch.images[image_index].shape[:2])
        return self.min_width or max(default_pixels, MIN_PLATE_WIDTH_FRACTION * longer_side)

    def _scan_image(
        self, image_index: int, min_width: float, max_level_count: int | None = None
    ) -> Proposals:
        scale = FILTER_PLATE_WIDTH_PIXELS / (1.06 * min_width)
        catalogue, thresholds = self.model.catalogue, SEARCH_PASSES[-1].locator_thresholds
        with self.time_stage("locate"):
            proposals = self.model.locator.propose_windows(
                catalogue, self.batch, image_index, scale, thresholds.min_score, max_level_count
            )
            return proposals[thresholds.select_scores(proposals.scores)]

    def _align_windows[W: Windows](
        self, windows: W, *, fine: bool, score_offsets: np.ndarray | None = None
    ) -> W:
        with self.time_stage("align"):
            windows = self.model.align_windows(
                self.batch, windows, fine=fine, score_offsets=score_offsets
            )
            return windows[is_plausible_plate(windows.quads)]

    def _assign_families(self, windows: Windows) -> Candidates:
        """Give each window the family of its shape that has the highest verifier score."""
        is_tall = self.model.catalogue.is_tall
        scores = np.empty((0, len(is_tall)))
        if len(windows):
            with self.time_stage("verify"):
                scores = compute_verifier_scores(self.model, self.batch, windows)
        scores[is_tall[windows.family_indices, None] != is_tall] = -np.inf
        return Candidates(windows.image_indices, windows.quads, scores.argmax(axis=1), scores)

    def _verify_proposals(
        self,
        proposals: Proposals,
        thresholds: StageThresholds,
        score_offsets: np.ndarray | None = None,
    ) -> Candidates:
        """Align coarsely, and return the windows that pass `thresholds`, best first per image."""
        self.proposed_windows.append(proposals)
        aligned = self._align_windows(proposals, fine=False, score_offsets=score_offsets)
        candidates, kept_rows = self._assign_families(aligned), [np.empty(0, int)]
        locator_bonus = LOCATOR_SCORE_WEIGHT * aligned.scores.clip(0, 2)
        scores = candidates.verifier_scores.max(axis=1) + locator_bonus
        for image_index in set(candidates.image_indices.tolist()):
            is_in_image = candidates.image_indices == image_index
            (rows,) = np.nonzero(is_in_image & (scores > thresholds.min_score))
            rows = rows[np.argsort(-scores[rows], kind="stable")]
            is_tall = self.model.catalogue.is_tall[candidates.family_indices[rows]]
            rows = rows[
                ~find_nms_suppressed(
                    candidates.quads[rows], is_tall, max_distance=0.07, max_width_ratio=1.15
                )
            ]
            kept_rows.append(rows[thresholds.select_scores(scores[rows])])
        return candidates[np.concatenate(kept_rows)]

    def _read_candidates(self, candidates: Candidates, previous: list[Reading]) -> list[Reading]:
        """Read the best candidate at each position, and the others if it remains unresolved."""
        is_best = ~find_nms_suppressed(
            candidates.quads, candidates.image_indices, MIN_PLATE_DISTANCE_WIDTHS, np.inf
        )
        readings = self.read_windows(filter_unresolved(candidates[is_best].to_windows(), previous))
        alternatives = get_alternative_families(candidates, ALTERNATIVE_FAMILY_MARGIN)
        others = Windows.concatenate([candidates[~is_best].to_windows(), alternatives])
        return readings + self.read_windows(filter_unresolved(others, previous + readings))

    def read_windows(self, windows: Windows) -> list[Reading]:
        """Align each window with the fine cascade of its family, and read it."""
        if len(windows) == 0:
            return []
        self.verified_windows.append(windows)
        windows = self._align_windows(windows, fine=True)
        if len(windows) == 0:
            return []
        with self.time_stage("read"):
            verifier_scores = compute_verifier_scores(self.model, self.batch, windows)
            return recognise_windows(self.model, self.batch, windows, verifier_scores)

    def _retry_readings(
        self, readings: list[Reading], all_readings: list[Reading]
    ) -> list[Reading]:
        """Read the unresolved `readings` again from other initial quads and layouts.

        Alignment can converge one character off, or to the wrong layout.
        """
        confident_images = {
            reading.image_index for reading in all_readings if reading.confidence >= HIGH_CONFIDENCE
        }
        unresolved_by_image = defaultdict(list)
        for reading in sorted(readings, key=compute_retry_score, reverse=True):
            if reading.confidence < RESOLVED_CONFIDENCE:
                unresolved_by_image[reading.image_index].append(reading)
        retry_windows = []
        for image_index, unresolved in unresolved_by_image.items():
            thresholds = RETRY_THRESHOLDS
            if image_index in confident_images:  # Spend time only on a probable second plate.
                thresholds = thresholds._replace(min_score=0.1)
            mask = thresholds.select_scores(np.array([*map(compute_retry_score, unresolved)]))
            for reading, is_selected in zip(unresolved, mask, strict=True):
                if is_selected:
                    retry_windows += self._make_retry_windows(reading)
        return self.read_windows(Windows.concatenate(retry_windows)) if retry_windows else []

    def _make_retry_windows(self, reading: Reading) -> list[Windows]:
        windows = [
            make_relative_windows(reading, NEARBY_QUADS),
            get_alternative_layouts(self.model.catalogue, reading),
        ]
        if reading.confidence < HIGH_CONFIDENCE:
            # The quad may cover only part of the plate, so repeat the coarse alignment.
            enlarged = make_relative_windows(reading, ENLARGED_QUADS)
            aligned = self._align_windows(enlarged, fine=False)
            windows.append(self._assign_families(aligned).to_windows())
        return windows

    def _restart_unread_windows(
        self, proposals: Proposals, candidates: Candidates, readings: list[Reading]
    ) -> list[Reading]:
        """Try other sizes and the other shape at high-scoring windows that have no reading."""
        high_scoring = [
            candidates[candidates.verifier_scores.max(axis=1) > MIN_RESTART_VERIFIER_SCORE],
            proposals[proposals.scores > MIN_RESTART_LOCATOR_SCORE],
        ]
        unread = exclude_near_readings(
            Windows.concatenate(high_scoring), [*filter(is_aligned, readings)]
        )
        is_tall, groups = self.model.catalogue.is_tall, []
        for image_index in set(unread.image_indices.tolist()):
            best = unread[unread.image_indices == image_index][:MAX_RESTARTS_PER_IMAGE]
            for quad, family_index in zip(best.quads, best.family_indices.tolist(), strict=True):
                other_shape_index = int((is_tall != is_tall[family_index]).argmax())
                reshaped = WIDE_TO_TALL_QUADS if is_tall[other_shape_index] else TALL_TO_WIDE_QUADS
                relative_quads = np.concatenate([RESCALED_QUADS, reshaped])
                quad_count = len(relative_quads)
                is_same_shape = np.arange(quad_count) < len(RESCALED_QUADS)
                groups.append(
                    Proposals(
                        np.full(quad_count, image_index),
                        project_points(quad[None], relative_quads)[0],
                        np.where(is_same_shape, family_index, other_shape_index),
                        np.zeros(quad_count),
                    )
                )
        if not groups:
            return []
        restarts = Proposals.concatenate(groups)
        verified = self._verify_proposals(restarts, RESTART_THRESHOLDS, restarts.scores)
        return self._read_candidates(verified, readings)

    def _extend_readings(self, readings: list[Reading]) -> list[Reading]:
        """Replace each reading by a confident one with one more character, if the colours agree.

        The first seven of a green plate's eight characters also form a valid yellow plate.
        """
        catalogue, results = self.model.catalogue, []
        for reading in readings:
            extensions = []
            if reading.confidence >= MEDIUM_CONFIDENCE:
                for index in catalogue.find_longer_families(reading.family_index, reading.text):
                    windows = make_relative_windows(reading, EXTENDED_QUAD, index)
                    extensions += self.read_windows(windows)
            max_penalty = reading.colour_match.colour_penalty + MAX_COLOUR_PENALTY_INCREASE
            extensions = [
                extension
                for extension in extensions
                if extension.confidence >= HIGH_CONFIDENCE
                and extension.text[:-1] == reading.text
                and extension.colour_match.colour_penalty < max_penalty
            ]
            results += extensions[:1] or [reading]
        return _sort_readings(results)


def is_aligned(reading: Reading) -> bool:
    """Return whether the slots lie on characters, of a plate or a sign, so no restart can help."""
    return reading.confidence >= MEDIUM_CONFIDENCE or reading.mean_score > MIN_ALIGNED_MEAN_SCORE


def compute_retry_score(reading: Reading) -> float:
    """Return the priority of retrying `reading`.

    A plate that is aligned one character off has a low mean score but a high verifier score.
    """
    return max(reading.mean_score, min(float(reading.verifier_scores.max()) - 1, 0.25))


def make_relative_windows(
    reading: Reading, relative_quads: np.ndarray, family_index: int | None = None
) -> Windows:
    """Return windows at `relative_quads` (n, 4, 2), given in the unit square of `reading.quad`."""
    quad_count = len(relative_quads)
    return Windows(
        np.full(quad_count, reading.image_index),
        project_points(reading.quad[None], relative_quads)[0],
        np.full(quad_count, reading.family_index if family_index is None else family_index),
    )


def get_alternative_layouts(catalogue: Catalogue, reading: Reading) -> Windows:
    """Return `reading.quad` once for each of the best other families of its shape and ink."""
    current = reading.family_index
    is_similar = (catalogue.is_tall == catalogue.is_tall[current]) & (
        catalogue.dark_ink == catalogue.dark_ink[current]
    )
    is_similar[current] = False
    order = np.argsort(-reading.verifier_scores[is_similar], kind="stable")
    max_count = MAX_RETRY_LAYOUT_COUNT if reading.mean_score > 0 else MAX_ALTERNATIVE_FAMILY_COUNT
    family_indices = np.flatnonzero(is_similar)[order][:max_count]
    window_count = len(family_indices)
    return Windows(
        np.full(window_count, reading.image_index),
        np.tile(reading.quad, (window_count, 1, 1)),
        family_indices,
    )


def get_alternative_families(candidates: Candidates, margin: float) -> Windows:
    """Return each candidate with its next best families that score within `margin` of its own."""
    scores, rows = candidates.verifier_scores.copy(), np.arange(len(candidates))
    min_scores = scores[rows, candidates.family_indices] - margin
    scores[rows, candidates.family_indices] = -np.inf
    best = np.argsort(-scores, axis=1, kind="stable")[:, :MAX_ALTERNATIVE_FAMILY_COUNT]
    rows, ranks = np.nonzero(scores[rows[:, None], best] > min_scores[:, None])
    return Windows(candidates.image_indices[rows], candidates.quads[rows], best[rows, ranks])


def filter_unresolved(windows: Windows, readings: list[Reading]) -> Windows:
    """Drop the windows at the position of a reading with at least RESOLVED_CONFIDENCE."""
    resolved = [reading for reading in readings if reading.confidence >= RESOLVED_CONFIDENCE]
    return exclude_near_readings(windows, resolved)


def exclude_near_readings[W: Windows](windows: W, readings: list[Reading]) -> W:
    if not readings or len(windows) == 0:
        return windows
    quads = np.concatenate([[reading.quad for reading in readings], windows.quads])
    image_indices = np.concatenate(
        [[reading.image_index for reading in readings], windows.image_indices]
    )
    is_suppressed = find_nms_suppressed(
        quads, image_indices, MIN_PLATE_DISTANCE_WIDTHS, np.inf, len(readings)
    )
    return windows[~is_suppressed[len(readings) :]]


def make_crop_windows(catalogue: Catalogue, image_index: int, height: int, width: int) -> Windows:
    """Return CROP_INITIAL_POSES as a wide family, and also as a tall one if width < 3 * height."""
    width_fractions, height_fractions, slopes = np.array(CROP_INITIAL_POSES).T
    quads = make_rectangles((0.5, 0.5), width_fractions, height_fractions)
    quads[..., 1] += slopes[:, None] * (UNIT_SQUARE[:, 0] - 0.5)
    family_indices = [catalogue.is_tall.argmin()]
    if width < 3 * height:
        family_indices.append(catalogue.is_tall.argmax())
    return Windows(
        np.full(len(family_indices) * len(quads), image_index),
        np.tile(quads * (width, height), (len(family_indices), 1, 1)),
        np.repeat(family_indices, len(quads)),
    )


def _sort_readings(readings: list[Reading]) -> list[Reading]:
    """Sort by rounded confidence, then by mean score, which orders confidences near zero."""
    return sorted(
        readings, key=lambda reading: (-round(reading.confidence, 4), -reading.mean_score)
    )


def select_best_per_position(readings: list[Reading]) -> list[Reading]:
    if len(readings) < 2:
        return readings
    readings = _sort_readings(readings)
    quads = np.array([reading.quad for reading in readings])
    image_indices = np.array([reading.image_index for reading in readings])
    mask = find_nms_suppressed(quads, image_indices, MIN_PLATE_DISTANCE_WIDTHS, np.inf)
    return [
        reading for reading, is_suppressed in zip(readings, mask, strict=True) if not is_suppressed
    ]


def select_best_per_image(readings: list[Reading]) -> list[Reading]:
    best_by_image = {reading.image_index: reading for reading in reversed(_sort_readings(readings))}
    return _sort_readings([*best_by_image.values()])
