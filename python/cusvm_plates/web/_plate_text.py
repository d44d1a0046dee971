"""Validates plate text that a user typed, and converts it to the reader's spelling."""

import operator
from collections.abc import Iterable

from cusvm_plates.plates import Family, clean_text
from cusvm_plates.web._schemas import PlateValidation

HOMOGLYPHS = {"O": "0", "0": "O", "I": "1", "1": "I"}


def validate_plate_text(text: str, families: Iterable[Family]) -> PlateValidation:
    """Match `text` to a pattern of `families`, with the fewest substitutions of HOMOGLYPHS."""
    text, spellings = clean_text(text), []
    for pattern in (pattern for family in families for pattern in family.patterns):
        spelling = "".join(
            character if character in allowed else HOMOGLYPHS.get(character, character)
            for character, allowed in zip(text, pattern, strict=False)
        )
        if len(text) == len(pattern) and all(map(operator.contains, pattern, spelling)):
            spellings.append(spelling)
    closest = min(spellings, key=lambda other: sum(map(operator.ne, other, text)), default=text)
    return PlateValidation(closest, bool(spellings))
