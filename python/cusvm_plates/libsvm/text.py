"""LIBSVM's text format: rows of leading numbers followed by index:value pairs.

Column i of a matrix corresponds to LIBSVM's index i.
"""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine import CPU

CHUNK_BYTES = 2**23
LABEL_PATTERN = rb"\s*[-+]?(?:\.?\d[\d.]*(?:e[-+]?\d+)?|nan|inf)"


@contextlib.contextmanager
def _open_file(path: str) -> Generator[io.BufferedIOBase]:
    with gzip.open(path, "rb") if path.endswith(".gz") else open(path, "rb") as file:
        try:
            yield file
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None


def read_bytes(path: str) -> bytes:
    """Return the contents of a plain or gzip file, without a UTF-8 byte-order mark."""
    with _open_file(path) as file:
        return bytes(file.read().removeprefix(codecs.BOM_UTF8))


def _read_chunks(path: str) -> Iterator[bytes]:
    """Like `read_bytes`, but yield chunks that end at line boundaries."""
    with _open_file(path) as file:
        pending = [file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)]
        while chunk := file.read(CHUNK_BYTES):
            # A carriage return in the last byte may be the first half of a CRLF.
            if end := (chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1):
                yield b"".join([*pending, chunk[:end]])
                pending.clear()
            pending.append(chunk[end:])
        yield b"".join(pending)


def is_libsvm_format(path: str) -> bool:
    """Return whether the first line with more than a label continues with `index:`."""
    for line in itertools.chain.from_iterable(map(io.BytesIO, _read_chunks(path))):
        if not re.fullmatch(rb"(?:%b)?\s*(?:#.*\s*)?" % LABEL_PATTERN, line, re.IGNORECASE):
            return bool(re.match(LABEL_PATTERN + rb"\s+\+?\d+:", line, re.IGNORECASE))
    return True


def _parse_chunks(
    path: str, chunks: Iterable[bytes], leading_count: int, line_number: int, max_rows: int
) -> Iterator[tuple[np.ndarray, sp.csr_array]]:
    """Yield each chunk's leading numbers, of shape (row_count, leading_count), and its matrix.

    Each matrix has at least as many columns as the preceding ones.
    """
    ignored_text_line, total_row_count, total_value_count, column_count = 0, 0, 0, 1
    previous_chunk = b""
    for chunk in chunks:
        line_number += (
            previous_chunk.count(b"\n")
            + previous_chunk.count(b"\r")
            - previous_chunk.count(b"\r\n")
        )
        try:
            chunk_ignored_line, leading_values, data, indices, indptr = CPU.parse_rows(
                chunk, leading_count, line_number, max_rows
            )
        except ValueError as error:
            raise ValueError(f"{path}, {error}.") from None
        row_count = len(indptr) - 1
        column_count = max(column_count, int(indices.max(initial=0)) + 1)
        total_row_count += row_count
        total_value_count += len(data)
        ignored_text_line, previous_chunk = chunk_ignored_line or ignored_text_line, chunk
        if ignored_text_line and total_row_count and not total_value_count:
            raise ValueError(
                f"{path}, line {ignored_text_line}: expected index:value, and no row has any."
            )
        yield (
            leading_values.reshape(row_count, leading_count),
            sp.csr_array((data, indices, indptr), shape=(row_count, column_count)),
        )
    if ignored_text_line:
        warnings.warn(
            f"{path}, line {ignored_text_line}: text after the last index:value is ignored.",
            stacklevel=1,
        )


def parse_rows(
    path: str, content: bytes, leading_count: int, first_line: int = 1, max_rows: int = sys.maxsize
) -> tuple[np.ndarray, sp.csr_array]:
    """Return the leading numbers, of shape (row_count, leading_count), and the sparse matrix."""
    (parsed,) = _parse_chunks(path, [content], leading_count, first_line, max_rows)
    return parsed


def read_data(path: str) -> tuple[sp.csr_array, np.ndarray]:
    """Return X and the labels, of shape (row_count,). An unknown label may be NaN."""
    labels, X = parse_rows(path, read_bytes(path), 1)
    return X, labels.ravel()


def read_data_in_chunks(path: str) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
    """Like `read_data`, but yield chunks of rows."""
    for labels, X in _parse_chunks(path, _read_chunks(path), 1, 1, sys.maxsize):
        if len(labels):
            yield X, labels.ravel()


def format_rows(leading_values: np.ndarray, matrix: sp.csr_array, digits: int = 0) -> bytes:
    """Format the rows of `leading_values` and `matrix`, with `digits` significant digits.

    With `digits=0`, the values round-trip exactly.
    """
    return bytes(CPU.format_rows(leading_values, matrix, digits))


def pad_columns(X: sp.csr_array, column_count: int) -> sp.csr_array:
    """Return X with at least `column_count` columns, padded with zeros."""
    return sp.csr_array(
        (X.data, X.indices, X.indptr), shape=(X.shape[0], max(column_count, X.shape[1]))
    )


class LineReader:
    """Reads a file as lines of whitespace-separated tokens, and reports errors by line number."""

    def __init__(self, path: str) -> None:
        self.path, self.line_number = path, 0
        self.content = read_bytes(path)
        self.offset = 0

    def read_tokens(self) -> list[str]:
        """Return the tokens of the next non-empty line, or an empty list at the end of the file."""
        tokens: list[str] = []
        while not tokens and self.offset < len(self.content):
            end = self.content.find(b"\n", self.offset) + 1 or len(self.content)
            tokens = self.content[self.offset : end].decode(errors="replace").split()
            self.offset, self.line_number = end, self.line_number + 1
        return tokens

    def parse_floats(
        self, tokens: list[str], expected_count: int | None = None, *, require_finite: bool = True
    ) -> np.ndarray:
        with contextlib.suppress(ValueError):
            values = np.array(tokens, dtype=float)
            if expected_count in (None, len(values)) and (
                np.isfinite(values).all() or not require_finite
            ):
                return values
        raise self.make_error(
            f"expected {expected_count or 'only'} finite numbers, found {' '.join(tokens)[:40]!r}"
        )

    def check_last_line(self, is_truncated: Callable[[bytes], bool]) -> None:
        """Without a final newline, raise if `is_truncated(content)`, and otherwise warn.

        Some editors omit the final newline, but so does a truncated download.
        """
        if b"\n" in self.content[len(self.content.rstrip()) :]:
            return
        if is_truncated(self.content):
            raise ValueError(
                f"{self.path} is truncated: its last line has no newline, and is incomplete "
                "compared with the others. If that line is complete, add the newline."
            )
        warnings.warn(
            f"{self.path} has no final newline. Check that it is not truncated.", stacklevel=1
        )

    def make_error(self, description: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line_number}: {description}.")
