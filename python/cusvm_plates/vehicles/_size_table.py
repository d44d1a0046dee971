"""Reads tables of vehicle sizes. A column name may end in its unit: length_m, or Length (mm)."""

import re
from collections.abc import Sequence

import numpy as np

from cusvm_plates.files import PathLike, Table, read_table
from cusvm_plates.vehicles._size_classes import MAX_SIZE_METRES, MIN_SIZE_METRES

DIMENSIONS = ("length", "width", "height")
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
_UNIT_SUFFIX = re.compile(rf"[\W_]+({'|'.join(METRES_PER_UNIT)})\W*$", re.IGNORECASE)


def _normalize_column_name(name: str) -> str:
    return _UNIT_SUFFIX.sub("", name).strip().casefold()


def read_sizes(
    path: PathLike, extra_columns: Sequence[str], encoding: str
) -> tuple[Table, np.ndarray]:
    """Return the table and its (rows, 3) sizes in metres. It must also have `extra_columns`."""
    table = read_table(path, [*DIMENSIONS, *extra_columns], encoding, _normalize_column_name)
    return table, np.transpose([_read_metres(table, dimension) for dimension in DIMENSIONS])


def _read_metres(table: Table, dimension: str) -> np.ndarray:
    """Return the column of `dimension` in metres, and reject values that no vehicle has."""
    names = [name for name in table.column_names if _normalize_column_name(name) == dimension]
    names = names or [dimension]
    if len(names) > 1:
        raise ValueError(
            f"{table.path} has several columns for the {dimension}: {', '.join(names)}."
        )
    unit_match = _UNIT_SUFFIX.search(names[0])
    scale = METRES_PER_UNIT[unit_match[1].lower() if unit_match else "m"]
    min_metres, max_metres = (
        limits[DIMENSIONS.index(dimension)] for limits in (MIN_SIZE_METRES, MAX_SIZE_METRES)
    )
    values = table.get_numbers(names[0], (min_metres / scale, max_metres / scale)) * scale
    if (is_out_of_range := (values < min_metres) | (values > max_metres)).any():
        row = int(is_out_of_range.argmax())
        hint = "" if unit_match else f". If the unit is not metres, name it, as in {dimension}_mm"
        raise table.make_cell_error(
            row, names[0], f"is {values[row]:g} m, which no vehicle is{hint}"
        )
    return values
