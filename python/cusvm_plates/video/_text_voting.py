"""Combines the readings of one plate from several frames by a weighted vote on each character."""

import math
from collections import Counter, defaultdict
from difflib import SequenceMatcher

from cusvm_plates.plates import Plate, is_plate
from cusvm_plates.video.io import FrameTime

# Errors are correlated between frames, so only the best few readings add to the confidence.
TOP_K_READINGS = 3
HIGH_CONFIDENCE = 0.9
MIN_CONVERGED_CONFIDENCE = 0.99
MIN_TEXT_SIMILARITY = 0.7  # Two readings of one plate share this fraction of their characters.


def is_similar_text(a: str, b: str) -> bool:
    return SequenceMatcher(None, a, b).ratio() >= MIN_TEXT_SIMILARITY


class TextVoter:
    """The running vote on a plate's text. Its memory does not grow with the number of readings."""

    def __init__(self, frame_time: FrameTime) -> None:
        self.last_reading = frame_time
        self.reading_count, self.text, self.confidence = 0, "", 0.0
        self.best_readings: list[Plate] = []  # in descending order of confidence
        self._length_votes: dict[int, float] = defaultdict(float)
        # This maps (text length, character index) to the weight of each candidate character.
        self._character_votes: dict[tuple[int, int], dict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def add_reading(self, plate: Plate, frame_time: FrameTime, frame_count: int = 1) -> None:
        """Add a reading that was made from the mean of `frame_count` frames."""
        self.last_reading, self.reading_count = frame_time, self.reading_count + 1
        length = len(plate.text)
        weight = frame_count**0.5 * math.log1p(_sum_odds([plate.confidence]))
        self._length_votes[length] += weight
        for index, character in enumerate(plate.characters):
            candidates = (character.text, character.confidence), *character.runners_up
            for text, probability in candidates:
                self._character_votes[length, index][text] += weight * probability
        self.best_readings = sorted(
            [*self.best_readings, plate], key=lambda reading: -reading.confidence
        )[: 3 * TOP_K_READINGS]
        self._tally_votes()

    def _tally_votes(self) -> None:
        length = max(self._length_votes, key=self._length_votes.__getitem__)
        votes_by_index = [self._character_votes[length, index] for index in range(length)]
        self.text = "".join(max(votes, key=votes.__getitem__) for votes in votes_by_index)
        readings = self.best_readings
        if not is_plate(self.text):  # The characters may come from different plate patterns.
            self.text = next(
                (plate for plate in readings if len(plate.text) == length), readings[0]
            ).text
        supporting = sorted(
            (_compute_text_probability(self.text, plate) for plate in readings), reverse=True
        )
        opposing = [plate.confidence for plate in readings if plate.text != self.text]
        # The odds of this text are normalized against those of the best alternative text, and
        # against odds of 1 that neither is correct.
        self.confidence = _sum_odds(supporting) / (
            1 + _sum_odds(supporting) + _sum_odds(opposing[:1])
        )

    @property
    def colour(self) -> str:
        return Counter(plate.colour for plate in self.best_readings).most_common(1)[0][0]

    @property
    def is_confident(self) -> bool:
        return self.confidence >= HIGH_CONFIDENCE

    @property
    def has_converged(self) -> bool:
        return self.confidence >= MIN_CONVERGED_CONFIDENCE and self.reading_count > TOP_K_READINGS


def _compute_text_probability(text: str, plate: Plate) -> float:
    """Return the probability that the true text is `text`, given only the reading `plate`."""
    probability = plate.confidence * (len(text) == len(plate.text))
    for candidate, character in zip(text, plate.characters, strict=False):
        if candidate != character.text:
            ratio = dict(character.runners_up).get(candidate, 0) / max(character.confidence, 1e-4)
            probability *= min(ratio, 1)
    return probability


def _sum_odds(confidences: list[float]) -> float:
    """Return the sum of p / (1 - p) over the first TOP_K_READINGS values, smoothed near p = 1."""
    return sum(confidence / (1.002 - confidence) for confidence in confidences[:TOP_K_READINGS])
