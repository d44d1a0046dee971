"""Reads the text of aligned windows, and estimates the confidence of each reading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cusvm_plates.plates._colours import ColourMatch, match_colours
from cusvm_plates.plates._decode import (
    FORBIDDEN_SCORE,
    DecodedPlates,
    decode_plates,
    glyph_to_character,
)
from cusvm_plates.plates._geometry import compute_quad_widths, project_points
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._kinds import Family, Pattern
from cusvm_plates.plates._model import PlateModel

# A reading with a lower mean score is rejected whatever its colours, so they are not measured.
MIN_COLOUR_CHECK_MEAN_SCORE = -0.45
# Converts the penalty of a wrong background tint to a pattern cost, in units of character score.
VIVID_PENALTY_WEIGHT = 3.5
# The province slot of an embassy plate allows only 使, so any seven digits would decode as one.
# The confidence of a rare family is therefore scaled from 0 to 1 over this range of that score.
RARE_PROVINCE_SCORE_RANGE = (-1.1, -0.5)
# The reduced set's best glyph is accepted if it has this score and this lead over the second.
MIN_APPROXIMATE_SCORE = 0.2
MIN_APPROXIMATE_LEAD = 1.0
# Other slots are rescored by the full SVM, if their plate's approximate mean score exceeds this.
MIN_RESCORE_MEAN_SCORE = 0.0


@dataclass
class Reading:
    """The result of reading one window as one family."""

    image_index: int
    family_index: int
    quad: np.ndarray  # (4, 2)
    character_quads: np.ndarray  # (slot_count, 4, 2)
    text: str
    colour_match: ColourMatch
    pattern: Pattern
    alphabet: str
    glyph_indices: np.ndarray  # (slot_count,)
    probabilities: np.ndarray  # (slot_count, len(alphabet))
    mean_score: float
    verifier_scores: np.ndarray  # (family_count,)
    confidence_features: np.ndarray  # (CONFIDENCE_FEATURE_COUNT,)
    confidence: float


def score_characters(
    model: PlateModel,
    batch: ImageBatch,
    image_indices: np.ndarray,
    slot_quads: Sequence[np.ndarray],
    family_indices: np.ndarray,
    is_inverted: np.ndarray,
    *,
    exact: bool = False,
) -> list[np.ndarray]:
    """Return the glyph scores (slot_count, len(alphabet)) of each plate.

    `slot_quads` has an array (slot_count, 4, 2) per plate, and the other arrays have one entry per
    plate. Unless `exact` is true, unambiguous characters and low-scoring plates keep the scores of
    the reduced-set approximation.
    """
    catalogue, slot_counts = model.catalogue, [len(quads) for quads in slot_quads]
    quads = np.concatenate(slot_quads)
    plate_indices = np.repeat(np.arange(len(slot_quads)), slot_counts)
    slot_classes = np.concatenate(
        [catalogue.slot_classes[index] for index in family_indices.tolist()]
    ).T
    scores, approximated = np.full((len(quads), len(catalogue.alphabet)), FORBIDDEN_SCORE), []
    classifier_tasks = (
        (model.provinces, slot_classes[0], slice(len(catalogue.provinces))),
        (model.symbols, slot_classes[1], slice(len(catalogue.provinces), None)),
    )
    for classifier, is_needed, columns in classifier_tasks:
        (rows,) = is_needed.nonzero()
        if len(row_plates := plate_indices[rows]):
            features = batch.compute_hog(
                classifier.descriptor,
                image_indices[row_plates],
                quads[rows],
                is_inverted[row_plates],
            )
            X = classifier.projection(features)
            scores[rows, columns] = (
                classifier.score_exact(X) if exact else classifier.score_approximate(X)
            )
            if classifier.sketch and not exact:
                approximated.append((classifier, rows, columns, X))
    if approximated:
        is_allowed = np.concatenate(
            [catalogue.slot_glyphs[index] for index in family_indices.tolist()]
        )
        is_ambiguous = _find_ambiguous_slots(
            np.where(is_allowed, scores, FORBIDDEN_SCORE), plate_indices
        )
        for classifier, rows, columns, X in approximated:
            if (is_rescored := is_ambiguous[rows]).any():
                scores[rows[is_rescored], columns] = classifier.score_exact(X[is_rescored])
    ends = np.cumsum(slot_counts).tolist()
    return [scores[end - count : end] for end, count in zip(ends, slot_counts, strict=True)]


def _find_ambiguous_slots(scores: np.ndarray, plate_indices: np.ndarray) -> np.ndarray:
    """Return a mask (n,) of the slots whose approximate `scores` (n, glyphs) need the full SVM."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    mean_scores = np.bincount(plate_indices, np.minimum(best, 1.2)) / np.bincount(plate_indices)
    is_uncertain = (best < MIN_APPROXIMATE_SCORE) | (best - second < MIN_APPROXIMATE_LEAD)
    return np.asarray(is_uncertain & (mean_scores[plate_indices] > MIN_RESCORE_MEAN_SCORE))


def score_slots(
    model: PlateModel, batch: ImageBatch, windows: Windows, *, exact: bool = False
) -> list[np.ndarray]:
    """Apply `score_characters` to the slots of each window's layout."""
    catalogue, family_indices = model.catalogue, windows.family_indices
    slot_quads = [
        project_points(quad[None], catalogue.families[index].layout.windows)[0]
        for quad, index in zip(windows.quads, family_indices.tolist(), strict=True)
    ]
    is_inverted = catalogue.dark_ink[family_indices]
    return score_characters(
        model, batch, windows.image_indices, slot_quads, family_indices, is_inverted, exact=exact
    )


def compute_verifier_scores(model: PlateModel, batch: ImageBatch, windows: Windows) -> np.ndarray:
    """Return scores (n, family_count). They are approximate, since the characters decide."""
    features = batch.compute_hog(model.verifier.descriptor, windows.image_indices, windows.quads)
    return model.verifier.score_approximate(model.verifier.projection(features))


def recognise_windows(
    model: PlateModel, batch: ImageBatch, windows: Windows, verifier_scores: np.ndarray
) -> list[Reading]:
    """Read each window as its family. `verifier_scores` has shape (n, family_count)."""
    if len(windows) == 0:
        return []
    scores, readings = score_slots(model, batch, windows), []
    for family_index in set(windows.family_indices.tolist()):
        (rows,) = np.nonzero(windows.family_indices == family_index)
        layout = model.catalogue.families[family_index].layout
        character_quads = project_points(windows.quads[rows], layout.boxes)
        family_scores = np.array([scores[row] for row in rows])
        readings += score_readings(
            model, batch, windows[rows], character_quads, family_scores, verifier_scores[rows]
        )
    return readings


def score_readings(
    model: PlateModel,
    batch: ImageBatch,
    windows: Windows,
    character_quads: np.ndarray,
    scores: np.ndarray,
    verifier_scores: np.ndarray,
) -> list[Reading]:
    """Decode n windows of one family, and compute their confidences.

    `character_quads` has shape (n, slot_count, 4, 2), `scores` (n, slot_count, len(alphabet)), and
    `verifier_scores` (n, family_count).
    """
    family_index, alphabet = int(windows.family_indices[0]), model.catalogue.alphabet
    family, image_indices = model.catalogue.families[family_index], windows.image_indices.tolist()
    decoded = decode_plates(family, alphabet, scores)
    texts, matches = _get_texts_and_colours(batch, windows, family, alphabet, decoded)
    if any(match.vivid_penalty for match in matches):
        # Decode again, and penalise the patterns that exist only in the mismatched colour.
        costs = [
            [
                match.vivid_penalty * (pattern_colours == {match.plate_type.colour})
                for pattern_colours in family.colours
            ]
            for match in matches
        ]
        initial_patterns = decoded.patterns
        decoded = decode_plates(family, alphabet, scores, VIVID_PENALTY_WEIGHT * np.array(costs))
        if decoded.patterns != initial_patterns:
            texts, matches = _get_texts_and_colours(batch, windows, family, alphabet, decoded)
    mean_scores = decoded.mean_scores.tolist()
    province_slot = model.catalogue.get_province_slot(family_index)
    features = _compute_confidence_features(
        decoded,
        province_slot,
        verifier_scores[:, family_index],
        compute_quad_widths(windows.quads),
        matches,
    )
    province_factors = (
        np.interp(decoded.scores[:, province_slot], RARE_PROVINCE_SCORE_RANGE, (0, 1))
        if family.is_rare
        else 1
    )
    confidences = (province_factors * compute_confidences(features, model.calibration)).tolist()
    return [
        Reading(
            image_index=image_indices[row],
            family_index=family_index,
            quad=windows.quads[row],
            character_quads=character_quads[row],
            text=texts[row],
            colour_match=matches[row],
            pattern=decoded.patterns[row],
            alphabet=alphabet,
            glyph_indices=decoded.glyph_indices[row],
            probabilities=decoded.probabilities[row],
            mean_score=mean_scores[row],
            verifier_scores=verifier_scores[row],
            confidence_features=features[row],
            confidence=confidences[row] * matches[row].confidence_factor,
        )
        for row in range(len(windows))
    ]


def _get_texts_and_colours(
    batch: ImageBatch, windows: Windows, family: Family, alphabet: str, decoded: DecodedPlates
) -> tuple[list[str], list[ColourMatch]]:
    texts, matches = [], []
    for row, mean_score in enumerate(decoded.mean_scores.tolist()):
        glyphs = (alphabet[index] for index in decoded.glyph_indices[row].tolist())
        texts.append(text := "".join(map(glyph_to_character, glyphs, decoded.patterns[row])))
        if mean_score > MIN_COLOUR_CHECK_MEAN_SCORE:
            image = batch.images[windows.image_indices[row]]
            matches.append(match_colours(image, windows.quads[row], family, text))
        else:
            plate_type = next(option for option in family.kinds if option.is_valid_text(text))
            matches.append(ColourMatch(plate_type, confidence_factor=not text.isascii()))
    return texts, matches


def compute_confidences(features: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Return P(plate) * P(correct text | plate) for each row of `features` (n, d).

    Each factor is a logistic regression. `calibration` (d + 1, 2) has one column per factor, with
    the intercepts in its last row.
    """
    logits = (features @ calibration[:-1] + calibration[-1]).clip(-30, 30)
    return np.asarray(1 / (1 + np.exp(-logits)).prod(axis=1))


def _compute_confidence_features(
    decoded: DecodedPlates,
    province_slot: int,
    verifier_scores: np.ndarray,
    plate_widths: np.ndarray,
    matches: list[ColourMatch],
) -> np.ndarray:
    """Return the inputs (n, CONFIDENCE_FEATURE_COUNT) of `compute_confidences`.

    A text is correct only if all its characters are, so the two lowest scores are features.
    """
    scores, mean_scores = decoded.scores.clip(-1.5, 1.2), decoded.mean_scores
    sorted_scores = np.minimum(np.sort(scores, axis=1), 0.5)
    text_probabilities = decoded.character_confidences.prod(axis=1).clip(1e-3, 1 - 1e-5)
    columns = (
        np.log(text_probabilities / (1 - text_probabilities)),
        np.minimum(mean_scores, 0.6),
        mean_scores,
        sorted_scores[:, 0],
        sorted_scores[:, 1],
        scores[:, province_slot],
        np.minimum(scores[:, province_slot], -0.3),
        verifier_scores.clip(-1.5, 1.0),
        verifier_scores.clip(-1.5, -0.3),
        np.log(np.minimum(plate_widths, 70) / 70),
        [match.pale_penalty for match in matches],
        [match.vivid_penalty for match in matches],
    )
    return np.array(columns).T
