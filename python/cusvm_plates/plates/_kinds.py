"""Plate types, with their layouts and text grammar. Each model has its own catalogue of them."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.plates._geometry import UNIT_SQUARE

# The width and height of the window in which a character is classified, relative to its slot.
SLOT_WINDOW_SCALE = (1.4, 1.22)
Pattern = tuple[str, ...]  # the allowed characters of each slot
TomlTable = dict[str, Any]


def to_glyphs(text: str) -> str:
    """Replace O and I by 0 and 1, which have the same shapes and so the same classes."""
    return text.replace("O", "0").replace("I", "1")


def clean_text(text: str) -> str:
    """Normalise plate text that a user typed: apply NFKC, remove separators and use upper case."""
    return re.sub(r"[\s.·•・‧∙。_-]", "", unicodedata.normalize("NFKC", text)).upper()


def to_slot_regexes(pattern: Pattern) -> list[str]:
    """Return a regular expression for the allowed glyphs of each slot."""
    return [f"[{re.escape(to_glyphs(allowed))}]" for allowed in pattern]


@set_module("cusvm_plates.plates")
@dataclass(frozen=True, eq=False)
class Layout:
    """The positions of the characters on a plate, in millimetres."""

    name: str
    size: np.ndarray  # (2,): width and height
    mark: np.ndarray  # (3,): x, y and radius of the separator dot
    slots: np.ndarray  # (slot_count, 4): centre x, centre y, width and height

    @functools.cached_property
    def is_tall(self) -> bool:
        return bool(self.size[0] < 2.5 * self.size[1])

    @functools.cached_property
    def boxes(self) -> np.ndarray:
        """The quads (slot_count, 4, 2) of the slots, in the plate's unit square."""
        return self._compute_slot_quads((1, 1))

    @functools.cached_property
    def windows(self) -> np.ndarray:
        """`boxes`, enlarged by SLOT_WINDOW_SCALE."""
        return self._compute_slot_quads(SLOT_WINDOW_SCALE)

    def _compute_slot_quads(self, scale: tuple[float, float]) -> np.ndarray:
        centres, sizes = self.slots[:, None, :2], self.slots[:, None, 2:] * scale
        return np.asarray((centres + (UNIT_SQUARE - 0.5) * sizes) / self.size)


@set_module("cusvm_plates.plates")
@dataclass(frozen=True, eq=False)
class Kind:
    """A plate type, as defined by one entry of `kinds` in kinds.toml."""

    name: str
    layout: Layout
    size: np.ndarray  # (2,): the width and height to which the layout is stretched
    colour: str
    dark_ink: bool
    paper: np.ndarray  # (2, 3): the background's BGR at the top and at the bottom
    patterns: dict[Pattern, float]  # the relative frequency of each pattern
    red: tuple[int, ...]  # the indices of the slots with red ink
    share: float  # the sampling weight among generated plates
    is_rare: bool

    @functools.cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile("|".join("".join(to_slot_regexes(pattern)) for pattern in self.patterns))

    def is_valid_text(self, text: str) -> bool:
        return bool(self._expression.fullmatch(to_glyphs(text)))


@set_module("cusvm_plates.plates")
@dataclass(frozen=True, eq=False)
class Family:
    """The plate types with one layout and ink polarity, which look the same in greyscale."""

    layout: Layout
    dark_ink: bool
    kinds: tuple[Kind, ...]

    @property
    def name(self) -> str:
        return f"{self.layout.name}, {'dark' if self.dark_ink else 'light'} ink"

    @property
    def is_rare(self) -> bool:
        return all(plate_type.is_rare for plate_type in self.kinds)

    @functools.cached_property
    def patterns(self) -> dict[Pattern, float]:
        """The relative frequency of each pattern, summed over the plate types."""
        frequencies: dict[Pattern, float] = {}
        for plate_type in self.kinds:
            for pattern, weight in plate_type.patterns.items():
                frequencies[pattern] = frequencies.get(pattern, 0) + weight * plate_type.share
        return frequencies

    @functools.cached_property
    def colours(self) -> list[set[str]]:
        """For each of `patterns`, the colours of the plate types that use it."""
        return [
            {plate_type.colour for plate_type in self.kinds if pattern in plate_type.patterns}
            for pattern in self.patterns
        ]

    def is_valid_text(self, text: str) -> bool:
        return any(plate_type.is_valid_text(text) for plate_type in self.kinds)


@set_module("cusvm_plates.plates")
class Catalogue:
    """The plate types of a model, and the lookup tables derived from them.

    Other modules refer to a family by its index in `families`.
    """

    def __init__(self, plate_types: dict[str, Kind], provinces: str, tables: TomlTable) -> None:
        self.kinds, self.tables = plate_types, tables
        types_by_family: dict[tuple[Layout, bool], list[Kind]] = {}
        for plate_type in plate_types.values():
            key = plate_type.layout, plate_type.dark_ink
            types_by_family.setdefault(key, []).append(plate_type)
        self.families = [Family(*key, tuple(types)) for key, types in types_by_family.items()]
        self.dark_ink = np.array([family.dark_ink for family in self.families])
        self.is_tall = np.array([family.layout.is_tall for family in self.families])

        # The province classifier uses larger windows than the symbol classifier. It also covers
        # every other non-ASCII character that can begin a plate.
        patterns = [
            pattern for plate_type in plate_types.values() for pattern in plate_type.patterns
        ]
        prefixes = (char for pattern in patterns for char in pattern[0] if not char.isascii())
        self.provinces = "".join(dict.fromkeys([*provinces, *prefixes]))
        glyphs = {glyph for pattern in patterns for glyph in to_glyphs("".join(pattern))}
        self.symbols = "".join(sorted(glyphs - set(self.provinces)))
        self.alphabet = self.provinces + self.symbols
        self.classes = {
            "verifier": [family.name for family in self.families],
            "provinces": [*self.provinces],
            "symbols": [*self.symbols],
        }
        # For each family, a mask (slot_count, len(alphabet)) of the glyphs that each slot allows.
        self.slot_glyphs = [self._build_glyph_mask(family) for family in self.families]
        # For each family, a mask (slot_count, 2): whether a slot allows any province, any symbol.
        self.slot_classes = [
            np.column_stack([block.any(axis=1) for block in np.hsplit(mask, [len(self.provinces)])])
            for mask in self.slot_glyphs
        ]

    def _build_glyph_mask(self, family: Family) -> np.ndarray:
        by_slot = [set(to_glyphs("".join(slot))) for slot in zip(*family.patterns, strict=True)]
        return np.array([[glyph in allowed for glyph in self.alphabet] for allowed in by_slot])

    def get_province_slot(self, family_index: int) -> int:
        """Return the index of the family's province slot, or 0 if it has none."""
        return int(self.slot_classes[family_index][:, 0].argmax())

    def find_longer_families(self, family_index: int, text: str) -> list[int]:
        """Return the indices of the families that allow `text` followed by one more character.

        Only common families with the ink polarity and shape of `family_index` are considered.
        """
        base, glyphs = self.families[family_index], to_glyphs(text)
        return [
            index
            for index, family in enumerate(self.families)
            if len(family.layout.slots) == len(text) + 1
            and (family.dark_ink, family.layout.is_tall) == (base.dark_ink, base.layout.is_tall)
            and not family.is_rare
            and any(
                all(map(str.__contains__, map(to_glyphs, pattern), glyphs))
                for pattern in family.patterns
            )
        ]

    def is_valid_text(self, text: str) -> bool:
        return any(family.is_valid_text(text) for family in self.families)

    def get_family_index(self, plate_type: Kind) -> int:
        return next(
            index for index, family in enumerate(self.families) if plate_type in family.kinds
        )
