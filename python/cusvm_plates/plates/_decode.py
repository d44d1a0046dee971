"""Decodes character scores into the best text that a plate's grammar allows."""

import functools
from dataclasses import dataclass

import numpy as np

from cusvm_plates.plates._kinds import Family, Pattern, to_glyphs

FORBIDDEN_SCORE = -50.0
MAX_ABS_SCORE = 20.0  # Scores are clipped so that no classifier can override the grammar.
# The score penalty of a pattern is this factor times the log of its relative frequency.
PATTERN_PRIOR_WEIGHT = 0.12
# In a slot that allows both, a digit is several times as frequent as a letter.
LETTER_PENALTY = 0.15
# Converts scores to logits. This value minimised the loss on held-out plates.
SCORE_TO_LOGIT_SCALE = 5.0


def _build_slot_mask(allowed: str, alphabet: str) -> list[float]:
    letter_offset = -LETTER_PENALTY if any(map(str.isdigit, allowed)) else 0
    glyphs = to_glyphs(allowed)
    return [
        letter_offset * glyph.isalpha() if glyph in glyphs else FORBIDDEN_SCORE
        for glyph in alphabet
    ]


@functools.lru_cache(maxsize=256)
def _build_grammar(family: Family, alphabet: str) -> tuple[np.ndarray, np.ndarray]:
    """Return additive masks (pattern_count, slot_count, len(alphabet)) and pattern log priors."""
    masks = [
        [_build_slot_mask(allowed, alphabet) for allowed in pattern] for pattern in family.patterns
    ]
    weights = np.array([*family.patterns.values()])
    return np.array(masks), PATTERN_PRIOR_WEIGHT * np.log(weights / weights.max())


@dataclass
class DecodedPlates:
    """The best texts of n plates of one family."""

    patterns: list[Pattern]
    glyph_indices: np.ndarray  # (n, slot_count): indices into the alphabet
    scores: np.ndarray  # (n, slot_count): the scores of the selected glyphs
    probabilities: np.ndarray  # (n, slot_count, len(alphabet)), given that the window is a plate

    @property
    def character_confidences(self) -> np.ndarray:
        """The probabilities (n, slot_count) of the selected glyphs."""
        return np.take_along_axis(self.probabilities, self.glyph_indices[..., None], axis=2)[..., 0]

    @property
    def mean_scores(self) -> np.ndarray:
        """The mean capped score (n,) of each plate, which is comparable across families."""
        return np.asarray(np.minimum(self.scores, 1.2).mean(axis=1))


def decode_plates(
    family: Family, alphabet: str, scores: np.ndarray, pattern_costs: np.ndarray | float = 0.0
) -> DecodedPlates:
    """Select the pattern and the glyphs with the highest total score for each plate.

    `scores` has shape (n, slot_count, len(alphabet)), and `pattern_costs` (n, pattern_count).
    """
    masks, priors = _build_grammar(family, alphabet)
    masked_scores = scores.clip(-MAX_ABS_SCORE, MAX_ABS_SCORE)[:, None] + masks
    slot_maxima = masked_scores.max(axis=3)
    totals = slot_maxima.sum(axis=2) + priors - pattern_costs
    best = np.arange(len(scores)), totals.argmax(axis=1)
    # The highest total of any text that has a given glyph in a given slot.
    max_marginals = (masked_scores + (totals[..., None] - slot_maxima)[..., None]).max(axis=1)
    weights = np.exp(
        SCORE_TO_LOGIT_SCALE * (max_marginals - max_marginals.max(axis=2, keepdims=True))
    )
    patterns = [*family.patterns]
    return DecodedPlates(
        [patterns[index] for index in best[1].tolist()],
        masked_scores[best].argmax(axis=2),
        slot_maxima[best],
        weights / weights.sum(axis=2, keepdims=True),
    )


def glyph_to_character(glyph: str, allowed: str) -> str:
    """Map the glyphs 0 and 1 to O and I if `allowed` has the letter but not the digit."""
    letter = {"0": "O", "1": "I"}.get(glyph, glyph)
    return letter if letter in allowed and glyph not in allowed else glyph
