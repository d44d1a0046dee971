"""VehicleRecord, and a durable writer of records as CSV or JSON Lines."""

import codecs
import contextlib
import csv
import itertools
import json
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from cusvm_plates._public import set_module
from cusvm_plates.files import PathLike, atomic_path, format_csv_row, require_writable


@set_module("cusvm_plates")
@dataclass(frozen=True)
class VehicleRecord:
    """The record of one vehicle that passed the camera.

    `entered` and `left` are seconds since the first frame. `clock` is the local time of `entered`,
    for a live source. `plate`, `confidence` and `colour` are None if no plate could be read, and
    `readings` is the number of readings that voted. `type` is None if the prediction is uncertain.

    `box` is (left, top, right, bottom) in `best_frame`, the frame with the best view of the plate,
    or of the vehicle if it has no plate. `snapshot` and `plate_snapshot` are the paths of the crops
    of the vehicle and the plate, if those are saved.
    """

    vehicle: int
    entered: float
    left: float
    plate: str | None
    confidence: float | None
    type: str | None
    colour: str | None
    readings: int
    first_frame: int
    last_frame: int
    clock: str | None
    best_frame: int | None = None
    box: tuple[int, ...] | None = None
    snapshot: str | None = None
    plate_snapshot: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


COLUMNS = [field.name for field in fields(VehicleRecord)]
CSV_HEADER = format_csv_row(COLUMNS)
# Every release has written these columns. An existing file may lack the others.
REQUIRED_COLUMNS = {field.name for field in fields(VehicleRecord) if field.default is MISSING}
JSON_RECORD_PREFIX = '{"vehicle":'
PROBE_BYTES = 1 << 16  # This much of each end of a file is checked before appending.


@contextlib.contextmanager
def open_record_writer(
    path: PathLike | None, *, as_csv: bool, append: bool
) -> Generator[Callable[[VehicleRecord], None]]:
    """Yield a function that writes one record to `path`, or to stdout if `path` is None.

    When that function returns, the record is on disk. If it fails, no partial record remains.
    """
    preamble, columns = f"{CSV_HEADER}\n" if as_csv else "", COLUMNS
    if path is not None:
        require_writable(path)
        if os.path.isfile(path) and os.path.getsize(path):
            if not append:
                raise FileExistsError(f"{path} already exists. Use --append, or another name.")
            preamble = _prepare_append(Path(path), as_csv)
            if as_csv:
                with _open_appender(path) as write_text:
                    write_text(preamble)
                preamble, columns = "", _migrate_csv(Path(path))
    with (
        contextlib.nullcontext(_write_stdout)
        if path is None
        else _open_appender(path) as write_text
    ):

        def write(record: VehicleRecord) -> None:
            if as_csv:
                cells = record.to_dict() | {"box": " ".join(map(str, record.box or ()))}
                write_text(format_csv_row(map(cells.get, columns)) + "\n")
            else:
                write_text(json.dumps(record.to_dict(), ensure_ascii=False) + "\n")

        write_text(preamble)
        yield write


def _write_stdout(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


@contextlib.contextmanager
def _open_appender(path: PathLike) -> Generator[Callable[[str], None]]:
    """Yield a function that appends and syncs text, and rolls the file back on an error."""
    with open(path, "ab", buffering=0) as stream:
        is_file = os.path.isfile(path)

        def write_text(text: str) -> None:
            original_size, remaining = os.fstat(stream.fileno()).st_size, text.encode()
            try:
                while remaining:
                    remaining = remaining[stream.write(remaining) :]
                if is_file:
                    os.fsync(stream.fileno())
            except OSError as error:
                if is_file:
                    stream.truncate(original_size)
                raise type(error)(f"Cannot write {path}: {error.strerror}.") from error

        yield write_text


def _prepare_append(path: Path, as_csv: bool) -> str:
    """Check that records can be appended to the file, and remove a partial last UTF-8 character.

    Return the text that must precede the new records.
    """
    with open(path, "rb") as stream:
        head = stream.read(PROBE_BYTES)
        stream.seek(max(path.stat().st_size - PROBE_BYTES, 0))
        unterminated_line = stream.read().rpartition(b"\n")[2]
    try:
        head_text = codecs.getincrementaldecoder("utf-8-sig")().decode(head).lstrip()
    except UnicodeDecodeError:
        raise ValueError(f"Cannot append to {path}: it is not UTF-8 text.") from None
    first_line = head_text.partition("\n")[0].rstrip().replace('"', "" if as_csv else '"')
    expected = f"{CSV_HEADER}\n" if as_csv else JSON_RECORD_PREFIX
    if expected.startswith(head_text):  # The first line is incomplete.
        if as_csv:
            return expected.removeprefix(head_text)
    elif not (
        REQUIRED_COLUMNS.issubset(first_line.split(","))
        if as_csv
        else first_line.startswith(expected)
    ):
        format_name = "CSV" if as_csv else "JSON Lines"
        raise ValueError(
            f"Cannot append to {path}: it does not contain vehicle records as {format_name}. "
            "Use another path, or the format of the existing file."
        )
    if not unterminated_line:
        return ""
    warnings.warn(f"The last line of {path} has no newline, and may be incomplete.", stacklevel=2)
    # A partial character would make the file undecodable, and an unclosed quote would make the new
    # rows part of one CSV field.
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(unterminated_line)
    os.truncate(path, path.stat().st_size - len(decoder.getstate()[0]))
    return '"\n' if as_csv and unterminated_line.count(b'"') % 2 else "\n"


def _migrate_csv(path: Path) -> list[str]:
    """Rewrite the file atomically if it lacks any of COLUMNS, and return its columns.

    The added cells are empty. Columns that are not in COLUMNS move to the end.
    """
    original_mtime = path.stat().st_mtime_ns
    with contextlib.closing(_read_csv_rows(path)) as rows:
        header = next(rows)
        if set(COLUMNS).issubset(header):
            return header
        indices = [header.index(name) if name in header else None for name in COLUMNS]
        other_indices = [index for index in range(len(header)) if index not in indices]
        columns = COLUMNS + [header[index] for index in other_indices]
        migrated_rows = (
            [*map(dict(enumerate(row)).get, indices + other_indices), *row[len(header) :]]
            for row in rows
        )
        try:
            with atomic_path(path) as temporary_path:
                _write_csv_rows(temporary_path, itertools.chain([columns], migrated_rows), path)
                if path.stat().st_mtime_ns != original_mtime:
                    raise OSError("another process is writing to it")
        except (OSError, csv.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise OSError(f"Cannot add the new columns to {path}: {cause}.") from error
    return columns


def _read_csv_rows(path: Path) -> Generator[list[str]]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        yield from (row for row in csv.reader(file) if "".join(row).strip())


def _write_csv_rows(path: Path, rows: Iterable[Iterable[str | None]], template_path: Path) -> None:
    """Write `rows` with the byte-order mark and the line ending of `template_path`."""
    with open(template_path, "rb") as template:
        first_line = template.readline()
    encoding = "utf-8-sig" if first_line.startswith(codecs.BOM_UTF8) else "utf-8"
    line_ending = "\r\n" if first_line.endswith(b"\r\n") else "\n"
    with open(path, "w", encoding=encoding, errors="surrogateescape", newline="") as file:
        csv.writer(file, lineterminator=line_ending).writerows(rows)
