"""The result types of `PlateReader`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.plates._decode import glyph_to_character
from cusvm_plates.plates._recognition import Reading

RUNNER_UP_COUNT = 2
Corners = tuple[tuple[float, float], ...]


@set_module("cusvm_plates")
@dataclass(frozen=True)
class Character:
    """One character of a plate.

    `confidence` is its probability. `runners_up` holds the next most probable characters, as
    (character, probability).
    """

    text: str
    confidence: float
    corners: Corners
    runners_up: tuple[tuple[str, float], ...]


@set_module("cusvm_plates")
@dataclass(frozen=True)
class Plate:
    """One plate in an image.

    `confidence` is the probability that it is a plate and that all of `text` is correct. `corners`
    are (x, y) in pixels of the upright image: top left, top right, bottom right, bottom left.
    `colour` is "blue", "yellow", "green", "white" or "black".
    """

    text: str
    confidence: float
    corners: Corners
    colour: str
    layout: str
    characters: tuple[Character, ...]

    def __repr__(self) -> str:
        return f"<Plate {self.text} {self.colour} {self.confidence:.3f}>"

    def translate(self, x: float, y: float) -> "Plate":
        """Return a copy with all corners shifted by (x, y), such as from a crop to its image."""
        characters = (
            replace(character, corners=_to_corners(np.add(character.corners, (x, y))))
            for character in self.characters
        )
        corners = _to_corners(np.add(self.corners, (x, y)))
        return replace(self, corners=corners, characters=tuple(characters))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serialisable values."""
        return vars(self) | {"characters": [dict(vars(character)) for character in self.characters]}


def to_image_record(name: object, result: list[Plate] | Exception) -> dict[str, Any]:
    """Return the JSON record of one image, as the command line and the HTTP API report it."""
    if isinstance(result, Exception):
        return {"file": str(name), "plates": [], "error": str(result)}
    return {"file": str(name), "plates": [plate.to_dict() for plate in result]}


def _to_corners(quad: np.ndarray) -> Corners:
    return tuple([(x, y) for x, y in quad.round(1).tolist()])


def to_plate(reading: Reading) -> Plate:
    """Convert an internal `Reading` to the public result type, with rounded values."""
    probabilities = reading.probabilities.round(4).tolist()
    character_quads = reading.character_quads.round(1).tolist()
    order = np.argsort(-reading.probabilities, axis=1, kind="stable")
    top_indices = order[:, : RUNNER_UP_COUNT + 1].tolist()
    characters = []
    for slot, selected_index in enumerate(reading.glyph_indices.tolist()):
        runners_up = [
            (
                glyph_to_character(reading.alphabet[index], reading.pattern[slot]),
                probabilities[slot][index],
            )
            for index in top_indices[slot]
            if index != selected_index
        ]
        characters.append(
            Character(
                reading.text[slot],
                probabilities[slot][selected_index],
                tuple([(x, y) for x, y in character_quads[slot]]),
                tuple(runners_up[:RUNNER_UP_COUNT]),
            )
        )
    plate_type = reading.colour_match.plate_type
    return Plate(
        text=reading.text,
        confidence=round(reading.confidence, 4),
        corners=_to_corners(reading.quad),
        colour=plate_type.colour,
        layout=plate_type.layout.name,
        characters=tuple(characters),
    )
