"""CSV parsing for spreadsheet exports, and CSV output that prevents formula injection."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cusvm_plates.files._atomic import PathLike
from cusvm_plates.files._numbers import is_number

SEPARATORS = ",;\t|"
# The maximum number of title and note rows above the header row.
MAX_TITLE_ROWS = 20
BYTE_ORDER_MARK = "\ufeff"
# Matches a formula, a function call or an external link, but not a dash or a telephone number.
_FORMULA_PATTERN = re.compile(r"\s*(=|[-+@].*?([^\W\d]\w*\s*\(|[|!]))", re.DOTALL)


class Record(NamedTuple):
    """One row of a CSV file.

    `text` is the row's original text, or None if cells were added or dropped to match the header.
    """

    line_number: int
    cells: list[str]
    text: str | None


class Dialect(NamedTuple):
    """The separator, line ending and encoding of a CSV file."""

    separator: str
    line_ending: str
    encoding: str
    has_byte_order_mark: bool

    def format_extended_row(self, record: Record, extra_cells: Iterable[object]) -> str:
        """Return the original text of `record` with `extra_cells` appended.

        Formulas in the record are escaped, and the other cells keep their values.
        """
        text = record.text
        if text is None or any(map(_FORMULA_PATTERN.match, record.cells)):
            text = self.separator.join(
                _quote_cell(f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell, self.separator)
                for cell in record.cells
            )
        return text + self.separator + format_csv_row(extra_cells, self.separator)

    def encode_rows(self, rows: Iterable[str]) -> bytes:
        prefix = BYTE_ORDER_MARK if self.has_byte_order_mark else ""
        return (prefix + "".join(row + self.line_ending for row in rows)).encode(self.encoding)


class _HeaderCandidate(NamedTuple):
    missing_columns: list[str]
    separator: str
    line_index: int
    cells: list[str]


def read_lines(path: PathLike, encoding: str) -> Iterator[str]:
    """Yield the lines with their original endings. The first may start with a byte-order mark."""
    try:
        with open(path, encoding=encoding, newline="") as file:
            yield from file
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.upper()} text. Save it as CSV UTF-8, or specify its "
            "encoding with --encoding (gb18030, cp1252 or utf-16, for example)."
        ) from None
    except LookupError as error:
        raise ValueError(f"{path}: {error}") from None


def find_header(
    path: PathLike, lines: list[str], find_missing_columns: Callable[[list[str]], list[str]]
) -> tuple[str, int]:
    """Return the separator and the zero-based line index of the header row.

    `find_missing_columns` returns the required column names that a row lacks. A title or a data row
    can also contain those names, so the header is the first row that has them all, unless a later
    such row is wider: by two or more cells (one may be a column of notes), or by one cell with at
    least as many non-numeric cells.
    """
    candidates = [
        _HeaderCandidate(find_missing_columns(cells), separator, line_index, cells)
        for separator in SEPARATORS
        for line_index, cells in _parse_leading_rows(lines, separator)
    ]
    if not candidates:
        raise ValueError(f"{path} is empty.")
    min_missing_count = min(len(candidate.missing_columns) for candidate in candidates)
    candidates = sorted(
        (
            candidate
            for candidate in candidates
            if len(candidate.missing_columns) == min_missing_count
        ),
        key=lambda candidate: candidate.line_index,
    )
    missing_columns, separator, line_index, header = candidates[0]
    for candidate in candidates[1:]:
        extra_cell_count = len(candidate.cells) - len(header)
        if extra_cell_count > 1 or (
            extra_cell_count == 1
            and _count_text_cells(candidate.cells) >= _count_text_cells(header)
        ):
            missing_columns, separator, line_index, header = candidate
    if missing_columns:
        raise ValueError(
            f"{path} has no column {missing_columns[0]!r}. Found: {', '.join(header[:12])[:300]}"
        )
    return separator, line_index


def _parse_leading_rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Parse a row at each leading line, and yield (line index, cells without trailing blanks)."""
    leading_lines = lines[: MAX_TITLE_ROWS + 1]
    for line_index in range(len(leading_lines)):
        try:
            cells = next(
                csv.reader(leading_lines[line_index:], delimiter=separator, skipinitialspace=True)
            )
        except csv.Error:  # with the wrong separator, a long line exceeds the field size limit
            continue
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line_index, cells


def _count_text_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) and not is_number(cell.strip()) for cell in cells)


def parse_records(
    path: PathLike, lines: Iterable[str], start_index: int, separator: str
) -> Iterator[Record]:
    """Yield the non-empty rows, padded or trimmed to the column count of the first.

    `start_index` is the zero-based index of the first of `lines` in the file.
    """
    record_lines: list[str] = []
    is_last_line = False

    def track_lines() -> Iterator[str]:
        nonlocal is_last_line
        for line, next_line in itertools.pairwise(itertools.chain(lines, [""])):
            record_lines.append(line)
            is_last_line = not next_line
            yield line

    line_index, column_count = start_index, 0
    try:
        for cells in csv.reader(track_lines(), delimiter=separator, skipinitialspace=True):
            column_count = column_count or len(cells)
            if len(record_lines) > 1 or (is_last_line and '"' in record_lines[0]):
                _require_closed_quotes(record_lines, separator, column_count)
            if any(map(str.strip, cells[column_count:])):
                raise csv.Error(f"{len(cells)} cells for {column_count} columns")
            if any(map(str.strip, cells)):
                text = "".join(record_lines).rstrip("\r\n") if len(cells) == column_count else None
                yield Record(
                    line_index + 1, cells[:column_count] + [""] * (column_count - len(cells)), text
                )
            line_index += len(record_lines)
            record_lines.clear()
    except csv.Error as error:
        cause = "a quote is not closed" if "field limit" in str(error) else error
        raise ValueError(f"{path}, line {line_index + 1}: {cause}.") from None


def _require_closed_quotes(lines: list[str], separator: str, column_count: int) -> None:
    """Raise csv.Error if the record in `lines` has an unclosed quote.

    Such a quote extends to the end of the file, or to the next quote across complete rows.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        next(reader)
        is_unclosed = len(lines) > 1 and _is_tabular(lines, separator, column_count)
    except csv.Error as error:
        is_unclosed = len(lines) > 1 or "end of data" in str(error)
    if is_unclosed:
        raise csv.Error("a quote is not closed")


def _is_tabular(lines: list[str], separator: str, column_count: int) -> bool:
    """Return whether every line has `column_count` cells and some column is entirely numeric."""
    rows = [line.strip("\r\n").split(separator) for line in lines if line.strip()]
    return all(len(cells) == column_count for cells in rows) and any(
        all(map(is_number, column)) for column in zip(*rows, strict=True)
    )


def format_csv_row(cells: Iterable[object], separator: str = ",") -> str:
    return separator.join(
        format_csv_cell("" if cell is None else str(cell), separator) for cell in cells
    )


def format_csv_cell(text: str, separator: str = ",") -> str:
    """Return `text` as a CSV cell, escaped so that a spreadsheet does not evaluate it."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text):
        text = f"'{text}"
    return _quote_cell(text, separator)


def _quote_cell(text: str, separator: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerow([text])
    return buffer.getvalue().removesuffix("\r\n") if text else ""
