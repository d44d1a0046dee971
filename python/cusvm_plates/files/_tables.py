"""CSV tables, whose columns can be read as text, categories or numbers."""

import functools
import itertools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cusvm_plates.files._atomic import PathLike
from cusvm_plates.files._csv import (
    BYTE_ORDER_MARK,
    MAX_TITLE_ROWS,
    Dialect,
    Record,
    find_header,
    parse_records,
    read_lines,
)
from cusvm_plates.files._numbers import (
    DECIMAL_SEPARATORS,
    detect_decimal_separators,
    find_first_ambiguous_row,
    has_integer,
    parse_numbers,
    sample_numeric_cells,
)

CELLS_PER_CHUNK = 2**19  # a cell takes about 100 bytes of memory


def _normalize_name(name: str) -> str:
    """Normalise case, whitespace and Unicode character width, for comparisons."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass
class Table:
    """A CSV table, or a chunk of its rows. Every row has as many cells as `header`."""

    path: PathLike
    header: Record
    rows: list[Record]
    dialect: Dialect
    # Set only for a chunk, and shared by all the chunks of the file.
    number_format: "NumberFormat | None" = None

    @functools.cached_property
    def column_names(self) -> list[str]:
        return [name.strip() for name in self.header.cells]

    @functools.cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for column_index, name in enumerate(self.column_names):
            indices[_normalize_name(name)].append(column_index)
        return dict(indices)

    def has_column(self, name: str) -> bool:
        return _normalize_name(name) in self._column_indices

    def get_column_names_except(self, *excluded_names: str) -> list[str]:
        """Return the other column names, omitting unnamed columns such as a row index."""
        excluded_keys = {"", *map(_normalize_name, excluded_names)}
        return [name for name in self.column_names if _normalize_name(name) not in excluded_keys]

    def _get_column_index(self, name: str) -> int:
        indices = self._column_indices.get(_normalize_name(name), [])
        if len(indices) != 1:
            raise ValueError(f"{self.path} has {len(indices)} columns named {name!r}.")
        return indices[0]

    def get_cells(self, name: str) -> list[str]:
        return self._get_cells_at(self._get_column_index(name))

    def _get_cells_at(self, column_index: int) -> list[str]:
        return [row.cells[column_index].strip() for row in self.rows]

    def _get_column_with_samples(self, column_index: int) -> str:
        """Return the column's cells and, for a chunk, the file's sample cells, one per line."""
        return _join_cells(
            self._get_cells_at(column_index)
            + (self.number_format.sample_cells[column_index] if self.number_format else [])
        )

    def is_blank(self, name: str) -> bool:
        """Return whether the column is empty in the entire file."""
        return not (
            any(self.get_cells(name))
            or self._get_column_with_samples(self._get_column_index(name)).strip()
        )

    def get_required_cells(self, name: str) -> list[str]:
        """Return the column's cells, and raise ValueError if one is empty."""
        cells = self.get_cells(name)
        if "" in cells:
            raise self.make_cell_error(cells.index(""), name, "is empty")
        return cells

    def get_categories(self, name: str, known_categories: Sequence[str] = ()) -> list[str]:
        """Return the column's cells, with one spelling for each category.

        Cells that differ only in case, whitespace or a trailing full stop take the spelling in
        `known_categories`, or else the most frequent one.
        """
        cells = self.get_required_cells(name)
        preferred = [*known_categories, *(cell for cell, _ in Counter(cells).most_common())]
        spelling_by_key = {_normalize_name(text).rstrip("."): text for text in reversed(preferred)}
        return [spelling_by_key[_normalize_name(cell).rstrip(".")] for cell in cells]

    def get_numbers(self, name: str, valid_range: tuple[float, float] | None = None) -> np.ndarray:
        """Return the column as finite floats of shape (row_count,).

        The decimal separator is detected from the table. If a number such as 1.450 remains
        ambiguous, `valid_range` selects the interpretation; if it cannot, ValueError is raised.
        """
        cells = self.get_required_cells(name)
        column = _join_cells(cells)
        if self.number_format is None:
            decimal = self._choose_decimal_separator(name, column, valid_range)
        elif not (decimal := self.number_format.find_decimal_separator(name, column)):
            decimal = self._choose_decimal_separator(
                name, self._get_column_with_samples(self._get_column_index(name)), valid_range
            )
        values = parse_numbers(column, decimal)
        if not np.isfinite(values).all():
            row_index = int(np.isfinite(values).argmin())
            other_separators = detect_decimal_separators(
                [_join_cells(cells[row_index : row_index + 1])]
            ) - {decimal}
            cause = (
                f"but others have a decimal {DECIMAL_SEPARATORS[decimal]}"
                if other_separators
                else "not a finite number"
            )
            raise self.make_cell_error(row_index, name, f"is {cells[row_index]!r}, {cause}")
        return values

    @functools.cached_property
    def _detected_separators(self) -> set[str]:
        return detect_decimal_separators(
            map(self._get_column_with_samples, range(len(self.column_names)))
        )

    def _choose_decimal_separator(
        self, name: str, column: str, valid_range: tuple[float, float] | None
    ) -> str:
        if separators := detect_decimal_separators([column]):
            return min(separators)
        present_separators = [decimal for decimal in DECIMAL_SEPARATORS if decimal in column]
        if (row_index := find_first_ambiguous_row(column)) is None:
            return "," if present_separators == [","] else "."
        if len(self._detected_separators) == 1:
            return min(self._detected_separators)
        if valid_range:
            for decimal in DECIMAL_SEPARATORS:
                values = parse_numbers(column, decimal)
                if ((valid_range[0] <= values) & (values <= valid_range[1])).all():
                    return decimal
        # Comma-separated files conventionally use a decimal point, and semicolon-separated files a
        # decimal comma. Tabs are used with both, but with a fixed number of decimals a column would
        # not mix integers such as 950 with 1.450.
        conventional = {",": ".", ";": ","}.get(self.dialect.separator)
        if conventional is None and not has_integer(column):
            conventional = "."
        # If the ambiguous row is in another chunk, that chunk raises the error.
        if present_separators == [conventional] or row_index >= len(self.rows):
            return present_separators[0]
        raise self.make_cell_error(
            row_index,
            name,
            f"is {self.get_cells(name)[row_index]!r}, which may have decimals or thousands. "
            "Save the table without thousands separators, or with more or fewer than three "
            "decimals",
        )

    def make_cell_error(self, row_index: int, name: str, description: str) -> ValueError:
        return ValueError(
            f"{self.path}, line {self.rows[row_index].line_number}: {name!r} {description}."
        )


class NumberFormat:
    """Decimal separator state that the chunks of a file share, to parse numbers consistently."""

    def __init__(self, read_chunks: Callable[[], Iterator[Table]]) -> None:
        self._read_chunks = read_chunks
        self._separators: dict[str, str] = {}  # by column name, once detected

    def find_decimal_separator(self, name: str, column: str) -> str:
        """Return the decimal separator of a column's chunk, or "" if it depends on later rows."""
        if name not in self._separators and (separators := detect_decimal_separators([column])):
            self._separators[name] = min(separators)
        return self._separators.get(
            name, "" if any(decimal in column for decimal in DECIMAL_SEPARATORS) else "."
        )

    @functools.cached_property
    def sample_cells(self) -> list[list[str]]:
        """For each column, `sample_numeric_cells` of the entire file. This rereads the file."""
        samples: dict[int, list[str]] = defaultdict(list)
        for chunk in self._read_chunks():
            for column_index in range(len(chunk.column_names)):
                samples[column_index] = sample_numeric_cells(
                    _join_cells(samples[column_index] + chunk._get_cells_at(column_index))
                )
        return list(samples.values())


def _join_cells(cells: list[str]) -> str:
    """Join `cells` with newlines, replacing any newline within a cell by "?"."""
    column = "\n".join(cells)
    if column.count("\n") < len(cells):
        return column
    return "\n".join(cell.replace("\n", "?") for cell in cells)


def read_table(
    path: PathLike,
    required_columns: Sequence[str],
    encoding: str = "utf-8",
    get_stem: Callable[[str], str] = str,
) -> Table:
    """Read a CSV table that has `required_columns`, compared case-insensitively.

    A header cell also matches by its `get_stem(cell)`.
    """
    table, rows = _open_table(path, required_columns, encoding, get_stem)
    return replace(table, rows=[*table.rows, *rows])


def read_table_in_chunks(
    path: PathLike, required_columns: Sequence[str], encoding: str
) -> Iterator[Table]:
    """Like `read_table`, but in chunks of rows. A pipe is one chunk, as it cannot be reread."""

    def read_chunks() -> Iterator[Table]:
        table, remaining_rows = _open_table(path, required_columns, encoding, str)
        rows = itertools.chain(table.rows, remaining_rows)
        while chunk := list(itertools.islice(rows, CELLS_PER_CHUNK // len(table.column_names) + 1)):
            yield replace(table, rows=chunk)

    if not os.path.isfile(path):
        return iter([read_table(path, required_columns, encoding)])
    number_format = NumberFormat(read_chunks)
    return (replace(chunk, number_format=number_format) for chunk in read_chunks())


def _open_table(
    path: PathLike, required_columns: Sequence[str], encoding: str, get_stem: Callable[[str], str]
) -> tuple[Table, Iterator[Record]]:
    """Return the table with only its first row, and an iterator over the remaining rows."""
    required_by_key = {_normalize_name(name): name for name in required_columns}

    def find_missing_columns(cells: list[str]) -> list[str]:
        present_keys = {
            _normalize_name(name) for cell in set(cells) for name in (cell, get_stem(cell))
        }
        return [name for key, name in required_by_key.items() if key not in present_keys]

    lines = read_lines(path, encoding)
    first_line = next(lines, "")
    leading_lines = [
        first_line.removeprefix(BYTE_ORDER_MARK),
        *itertools.islice(lines, MAX_TITLE_ROWS),
    ]
    separator, header_index = find_header(path, leading_lines, find_missing_columns)
    rows = parse_records(
        path, itertools.chain(leading_lines[header_index:], lines), header_index, separator
    )
    header, row = next(rows), next(rows, None)
    if row is None:
        raise ValueError(f"{path} has no rows below its column names.")
    line_ending = "\r\n" if leading_lines[header_index].endswith("\r\n") else "\n"
    dialect = Dialect(separator, line_ending, encoding, first_line != leading_lines[0])
    return Table(path, header, [row], dialect), rows
