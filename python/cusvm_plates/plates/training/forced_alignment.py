"""Forced alignment: finds the corners of a real plate by maximising the score of its known text."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates.files import load_image
from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    is_plausible_plate,
    move_quads,
    pad_unit_square,
    project_points,
)
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates._model import PlateModel
from cusvm_plates.plates._pipeline import Pipeline, make_crop_windows
from cusvm_plates.plates._recognition import score_slots
from cusvm_plates.plates.training.aligners import perturb_quads
from cusvm_plates.plates.training.datasets import Labelled, is_crop
from cusvm_plates.plates.training.samples import Sample, crop_with_context

# A lower mean score means that the text was not found, because the label or the corners are wrong.
MIN_MATCH_SCORE = -0.25
MAX_BACKGROUND_SIDE_PIXELS = 640
PROPOSALS_PER_PLATE = 12


@dataclass
class AlignmentResult:
    source: Labelled
    samples: list[Sample]
    missed_texts: list[str]  # the labels that were not found
    background: np.ndarray | None  # the image with its plates erased, if all of them were found


class PlateMatch(NamedTuple):
    text: str
    quad: np.ndarray
    family_index: int
    score: float


def align_labels(
    rng: np.random.Generator, model: PlateModel, labelled: Labelled
) -> AlignmentResult:
    """Search for each plate at its labelled corners, and failing that in the whole image."""
    image = load_image(labelled.path)
    batch = ImageBatch([image])
    corner_matches = (
        _match_text(rng, model, batch, _make_windows_near(rng, model, corners), text)
        for text, corners in labelled.plates
        if corners is not None
    )
    matches = [match for match in corner_matches if match]
    # Each iteration erases the matched plates, so that a similar text cannot match at the same
    # position. When training from scratch, there is no locator yet if every plate has corners.
    while (missed_texts := _get_missed_texts(labelled, matches)) and model.locator:
        if matches:
            quads = [match.quad for match in matches]
            batch = ImageBatch([erase_plates(image, quads, max(image.shape))])
        windows = _make_search_windows(model, batch, len(labelled.texts))
        candidates = [
            match
            for text in missed_texts
            if (match := _match_text(rng, model, batch, windows, text))
        ]
        if not candidates:
            break
        matches.append(max(candidates, key=lambda match: match.score))
    samples = [
        Sample(*crop_with_context(image, match.quad), match.family_index, match.text)
        for match in matches
    ]
    has_background = not missed_texts and not (labelled.texts and is_crop(image))
    quads = [match.quad for match in matches]
    background = erase_plates(image, quads) if has_background else None
    return AlignmentResult(labelled, samples, missed_texts, background)


def _get_missed_texts(labelled: Labelled, matches: list[PlateMatch]) -> list[str]:
    matched_texts = {to_glyphs(match.text) for match in matches}
    return [text for text in labelled.texts if to_glyphs(text) not in matched_texts]


def erase_plates(
    image: np.ndarray, quads: list[np.ndarray], max_side: int = MAX_BACKGROUND_SIDE_PIXELS
) -> np.ndarray:
    """Return a copy with each quad filled by its mean colour, downscaled to `max_side` pixels."""
    image = image.copy()
    for quad in quads:
        mask = np.zeros(image.shape[:2], np.uint8)
        padded_quad = project_points(quad[None], pad_unit_square(0.06, 0.2))[0]
        cv2.fillConvexPoly(mask, padded_quad.astype(np.int32), (1,))
        image[mask > 0] = cv2.mean(image, mask)[:3]
    scale = min(max_side / max(image.shape[:2]), 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _make_windows_near(rng: np.random.Generator, model: PlateModel, corners: np.ndarray) -> Windows:
    """Return four perturbations of the quad `corners`, each with every family."""
    quads = project_points(corners[None], perturb_quads(rng, 4, 0.3))[0]
    family_count = len(model.catalogue.families)
    return Windows(
        np.zeros(4 * family_count, int),
        np.tile(quads, (family_count, 1, 1)),
        np.repeat(np.arange(family_count), 4),
    )


def _make_search_windows(model: PlateModel, batch: ImageBatch, plate_count: int) -> Windows:
    """Return possible plate positions in the batch's one image, with every family of each shape."""
    (image,) = batch.images
    initial = make_crop_windows(model.catalogue, 0, *image.shape[:2])
    if not is_crop(image):
        proposals = Pipeline(model, batch).propose_windows(0)[: PROPOSALS_PER_PLATE * plate_count]
        initial = Windows.concatenate([initial[:2], proposals])
    groups = [initial[:1], model.align_windows(batch, initial, fine=False)]
    # The full pipeline of a trained model finds some plates that its proposals alone miss.
    if model.verifier and (readings := Pipeline(model, batch).read_scenes()):
        quads = np.array([reading.quad for reading in readings])
        read_families = np.array([reading.family_index for reading in readings])
        groups.append(Windows(np.zeros(len(readings), int), quads, read_families))
    windows, is_tall = Windows.concatenate(groups), model.catalogue.is_tall
    rows, family_indices = np.nonzero(is_tall[windows.family_indices, None] == is_tall)
    return replace(windows[rows], family_indices=family_indices)


def _match_text(
    rng: np.random.Generator, model: PlateModel, batch: ImageBatch, initial: Windows, text: str
) -> PlateMatch | None:
    """Align the `initial` windows, and refine the one in which `text` has the best mean score."""
    catalogue = model.catalogue
    label_indices = np.arange(len(text)), [catalogue.alphabet.find(g) for g in to_glyphs(text)]

    def score_text(windows: Windows) -> np.ndarray:
        slot_scores = score_slots(model, batch, windows, exact=True)
        return np.array([scores[label_indices].mean() for scores in slot_scores])

    is_valid_family = np.array([family.is_valid_text(text) for family in catalogue.families])
    compatible = initial[is_valid_family[initial.family_indices]]
    windows = model.align_windows(batch, compatible, fine=True)
    windows = windows[is_plausible_plate(windows.quads)]
    if len(windows) == 0:
        return None
    best = windows[[int(score_text(windows).argmax())]]
    perturbed = perturb_quads(rng, 5, 0.12)
    nearby = best[np.zeros(11, int)]
    relative_quads = np.concatenate([UNIT_SQUARE[None], perturbed, 2 * UNIT_SQUARE - perturbed])
    nearby.quads = move_quads(nearby.quads, relative_quads)
    scores = score_text(nearby)
    # A softmax-weighted mean of the quads is less noisy than the best quad alone.
    quad = np.average(nearby.quads, axis=0, weights=np.exp(10 * (scores - scores.max())))
    score, family_index = float(scores.max()), int(best.family_indices[0])
    return PlateMatch(text, quad, family_index, score) if score > MIN_MATCH_SCORE else None
