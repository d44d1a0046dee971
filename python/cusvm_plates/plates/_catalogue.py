"""Parses and validates a catalogue from a TOML file or a model's header (see docs/plates.md)."""

import functools
import reprlib
import tomllib
from pathlib import Path

import numpy as np

from cusvm_plates.files import PathLike
from cusvm_plates.plates._align import SHAPE_NAMES
from cusvm_plates.plates._kinds import Catalogue, Kind, Layout, Pattern, TomlTable

DATA_DIRECTORY = Path(__file__).with_name("data")
# These limits exceed every real plate. They bound the time and memory that a file can require.
MAX_TABLE_ENTRIES = 100
MAX_ALPHABET_SIZE = 200
SLOT_COUNT_RANGE = range(2, 17)
PLATE_SIDE_BOUNDS_MM = (50, 2000)
MIN_SLOT_SIDE_MM = 5


def parse_catalogue(tables: TomlTable) -> Catalogue:
    sets = _get_table(tables, "sets", "the catalogue")
    for name, characters in {"p": None, **sets}.items():
        is_valid = isinstance(characters, str) and 0 < len(characters) <= MAX_ALPHABET_SIZE
        if not (is_valid and len(name) == 1):
            requirement = f"a string of 1 to {MAX_ALPHABET_SIZE} characters with a one-letter name"
            raise _make_field_error(f"sets.{name}", requirement, characters)
    layouts = {
        name: _parse_layout(name, _get_table(tables["layouts"], name, "layouts"))
        for name in _get_table(tables, "layouts", "the catalogue")
    }
    plate_types = {
        name: _parse_plate_type(name, _get_table(tables["kinds"], name, "kinds"), layouts, sets)
        for name in _get_table(tables, "kinds", "the catalogue")
    }
    catalogue = Catalogue(plate_types, sets["p"], tables)
    if not catalogue.symbols:
        raise ValueError("kinds must use at least one character that is not in sets.p")
    if len(set(catalogue.is_tall)) != 2:
        shape = SHAPE_NAMES[int(catalogue.is_tall[0])]
        raise ValueError(f"kinds must have a wide plate and a tall one; got only {shape} plates")
    if len(catalogue.alphabet) > MAX_ALPHABET_SIZE:
        raise ValueError(
            f"kinds may use at most {MAX_ALPHABET_SIZE} characters; got {len(catalogue.alphabet)}"
        )
    return catalogue


def read_catalogue(path: PathLike) -> Catalogue:
    try:
        return parse_catalogue(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None


def _make_field_error(key_path: str, requirement: str, value: object) -> ValueError:
    return ValueError(f"{key_path} must be {requirement}; got {reprlib.repr(value)}")


def _get_table(parent: TomlTable, key: str, parent_name: str) -> TomlTable:
    table = parent.get(key)
    if not (isinstance(table, dict) and 0 < len(table) <= MAX_TABLE_ENTRIES):
        requirement = f"a table of 1 to {MAX_TABLE_ENTRIES} entries"
        raise _make_field_error(f"{key!r} in {parent_name}", requirement, table)
    return table


def _parse_array(
    value: object, key_path: str, shape: tuple[int, ...], minimum: float, maximum: float
) -> np.ndarray:
    """Convert `value` to a float array, and check it. A -1 in `shape` matches any length."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    has_shape = array.ndim == len(shape) and all(
        required in (-1, length) for required, length in zip(shape, array.shape, strict=True)
    )
    if not (has_shape and ((minimum <= array) & (array <= maximum)).all()):
        size = " by ".join(map(str, shape)).replace("-1", "n") + " numbers" if shape else "a number"
        raise _make_field_error(key_path, f"{size} from {minimum:g} to {maximum:g}", value)
    return array


def _check_field_names(table: TomlTable, key_path: str, known_fields: str) -> None:
    if unknown_fields := sorted(table.keys() - set(known_fields.split())):
        raise ValueError(f"{key_path} has unknown fields: {', '.join(unknown_fields)}")


def _parse_layout(name: str, table: TomlTable) -> Layout:
    key_path = f"layouts.{name}"
    if name in SHAPE_NAMES:
        raise ValueError(f"{key_path} needs another name, because {name!r} is reserved")
    _check_field_names(table, key_path, "size mark slots")
    size = _parse_array(table.get("size"), f"{key_path}.size", (2,), *PLATE_SIDE_BOUNDS_MM)
    mark = _parse_array(table.get("mark"), f"{key_path}.mark", (3,), 0, size.max())
    slots = _parse_array(
        table.get("slots"), f"{key_path}.slots", (-1, 4), MIN_SLOT_SIDE_MM, size.max()
    )
    is_inside = (abs(slots[:, :2] - size / 2) + slots[:, 2:] / 2 <= size / 2).all()
    if not (len(slots) in SLOT_COUNT_RANGE and is_inside):
        requirement = f"{SLOT_COUNT_RANGE[0]} to {SLOT_COUNT_RANGE[-1]} boxes inside the plate"
        raise _make_field_error(f"{key_path}.slots", requirement, table["slots"])
    return Layout(name, size, mark, slots)


def _parse_plate_type(
    name: str, table: TomlTable, layouts: dict[str, Layout], sets: dict[str, str]
) -> Kind:
    key_path = f"kinds.{name}"
    _check_field_names(table, key_path, "layout size colour ink paper patterns red share rare")
    if table.get("layout") not in [*layouts]:  # A list, because the value may be unhashable.
        raise _make_field_error(f"{key_path}.layout", "the name of a layout", table.get("layout"))
    if not (isinstance(table.get("colour"), str) and table["colour"].isalpha()):
        raise _make_field_error(f"{key_path}.colour", "a word", table.get("colour"))
    if table.get("ink") not in ("dark", "light"):
        raise _make_field_error(f"{key_path}.ink", "dark or light", table.get("ink"))
    layout = layouts[table["layout"]]
    slot_count = len(layout.slots)
    patterns: dict[Pattern, float] = {}
    for text, weight in _get_table(table, "patterns", key_path).items():
        pattern = tuple(sets.get(char, char) for char in text)
        is_valid = all(char.isalnum() and not char.islower() for char in "".join(pattern))
        if not (len(pattern) == slot_count and is_valid):
            raise ValueError(
                f"{key_path}.patterns: {text!r} must be {slot_count} set names, capital letters, "
                "digits or Chinese characters"
            )
        patterns[pattern] = float(
            _parse_array(weight, f"{key_path}.patterns.{text}", (), 1e-6, 1e6)
        )
    size = _parse_array(
        table.get("size", layout.size), f"{key_path}.size", (2,), *PLATE_SIDE_BOUNDS_MM
    )
    background_rgb = _parse_array(table.get("paper"), f"{key_path}.paper", (2, 3), 0, 255)
    red_slots = _parse_array(table.get("red", []), f"{key_path}.red", (-1,), 0, slot_count - 1)
    return Kind(
        name=name,
        layout=layout,
        size=size,
        colour=table["colour"],
        dark_ink=table["ink"] == "dark",
        paper=background_rgb[:, ::-1],
        patterns=patterns,
        red=tuple(map(int, red_slots)),
        share=float(_parse_array(table.get("share"), f"{key_path}.share", (), 1e-6, 1e6)),
        is_rare=bool(table.get("rare")),
    )


@functools.cache
def get_v1_catalogue() -> Catalogue:
    """Return the catalogue that all version 1 model files implicitly use."""
    return read_catalogue(DATA_DIRECTORY / "kinds-1.toml")


CATALOGUE = read_catalogue(DATA_DIRECTORY / "kinds.toml")
PLATE_TYPES = CATALOGUE.kinds


def is_plate(text: str) -> bool:
    """Return whether `text` is valid for any plate type of the packaged model."""
    return CATALOGUE.is_valid_text(text)
