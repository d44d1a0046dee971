"""Parsing of locale-formatted numbers: 1234.5, 1234,5, 1.234,5, 1,234.5 or 1 234,5.

A `column` is one string with a line per cell, which is much faster to process than a list of cells.
"""

import re
from collections.abc import Iterable

import numpy as np

DECIMAL_SEPARATORS = {".": "point", ",": "comma"}
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
_LEADING_GROUP = r"[-+]?[1-9]\d{0,2}"
_GROUPING_CHARACTERS = " '’\u00a0\u202f"
_NON_NUMERIC_PATTERN = re.compile(rf"[^-+−\d.,eE\n{_GROUPING_CHARACTERS}]")
# Matches numbers such as 1.450, whose value differs by a factor of 1000 between the two decimal
# separators.
_AMBIGUOUS_PATTERN = re.compile(rf"^{_LEADING_GROUP}[.,]\d{{3}}$", re.MULTILINE)
# For each decimal separator, matches numbers with thousands separators.
_GROUPED_PATTERNS = {
    decimal: re.compile(
        rf"^{_LEADING_GROUP}(?:[{thousands}{_GROUPING_CHARACTERS}]\d{{3}})+(?:[{decimal}]\d*)?$",
        re.MULTILINE,
    )
    for decimal, thousands in _THOUSANDS_SEPARATORS.items()
}
# For each decimal separator, matches numbers that are valid only with that separator.
_UNAMBIGUOUS_PATTERNS = {
    decimal: re.compile(
        rf"^(?!{_AMBIGUOUS_PATTERN.pattern})[-+−]?(?:\d*|{_LEADING_GROUP}(?:[{thousands}{_GROUPING_CHARACTERS}]\d{{3}})+)"
        rf"[{decimal}]\d+(?:[eE][-+]?\d+)?$",
        re.MULTILINE,
    )
    for decimal, thousands in _THOUSANDS_SEPARATORS.items()
}
_INTEGER_PATTERN = re.compile(r"^[-+]?\d+$", re.MULTILINE)
# Decimal separator detection depends only on which of these patterns match some cell.
_DETECTION_PATTERNS = (
    *(re.compile(pattern) for pattern in (r"[^\n]", r"\.", ",")),
    *(_NON_NUMERIC_PATTERN, _AMBIGUOUS_PATTERN, _INTEGER_PATTERN, *_UNAMBIGUOUS_PATTERNS.values()),
)


def sample_numeric_cells(column: str) -> list[str]:
    """Return the first cell that matches each of `_DETECTION_PATTERNS`.

    Decimal separator detection gives the same result on this sample as on the entire column.
    """
    cells = column.split("\n")
    matches = filter(None, (pattern.search(column) for pattern in _DETECTION_PATTERNS))
    return [cells[column.count("\n", 0, match.start())] for match in matches]


def has_integer(column: str) -> bool:
    return bool(_INTEGER_PATTERN.search(column))


def detect_decimal_separators(columns: Iterable[str]) -> set[str]:
    """Return the decimal separators of the unambiguous numbers in the numeric `columns`."""
    separators: set[str] = set()
    for column in columns:
        for decimal in DECIMAL_SEPARATORS.keys() - separators:
            if (
                decimal in column
                and not _NON_NUMERIC_PATTERN.search(column)
                and _UNAMBIGUOUS_PATTERNS[decimal].search(column)
            ):
                separators.add(decimal)
    return separators


def find_first_ambiguous_row(column: str) -> int | None:
    """Return the row index of the first ambiguous number, such as 1.450 or 1,450."""
    match = _AMBIGUOUS_PATTERN.search(column)
    return column.count("\n", 0, match.start()) if match else None


def parse_numbers(column: str, decimal: str) -> np.ndarray:
    """Return the values, of shape (row_count,), with NaN for each line that is not a number."""
    if any(
        separator in column for separator in _THOUSANDS_SEPARATORS[decimal] + _GROUPING_CHARACTERS
    ):
        deletion_table = dict.fromkeys(
            map(ord, _THOUSANDS_SEPARATORS[decimal] + _GROUPING_CHARACTERS)
        )
        column = _GROUPED_PATTERNS[decimal].sub(
            lambda match: match[0].translate(deletion_table), column
        )
    # float() would parse 1_1 as 11.
    column = column.replace("_", "?").replace(_THOUSANDS_SEPARATORS[decimal], "?")
    cells = column.replace(decimal, ".").replace("−", "-").split("\n")
    return np.fromiter(map(_parse_float, cells), float, len(cells))


def is_number(cell: str) -> bool:
    return any(np.isfinite(parse_numbers(cell, decimal)).all() for decimal in DECIMAL_SEPARATORS)


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
