"""Feature scaling as in LIBSVM's svm-scale, and its range file format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from cusvm_plates.files import atomic_write
from cusvm_plates.libsvm.text import LineReader, format_rows
from cusvm_plates.libsvm.truncation import is_range_file_truncated

VALUES_PER_CHUNK = 2**20


@dataclass
class Ranges:
    """Maps [minimum, maximum] of each listed feature to [lower, upper], and drops the others."""

    lower: float
    upper: float
    indices: np.ndarray  # ascending
    minima: np.ndarray  # same shape as indices
    maxima: np.ndarray  # same shape as indices

    @classmethod
    def from_data(cls, X: sp.csr_array, lower: float, upper: float) -> Self:
        """Compute the ranges of the non-constant features of X."""
        indices, range_indices = np.unique(X.indices, return_inverse=True)
        packed = sp.csr_array((X.data, range_indices, X.indptr), (X.shape[0], len(indices))).tocsc()
        minima, maxima = (
            extrema.toarray().ravel() for extrema in (packed.min(axis=0), packed.max(axis=0))
        )
        is_varying = minima < maxima
        return cls(lower, upper, indices[is_varying], minima[is_varying], maxima[is_varying])

    def scale_values(self, values: np.ndarray, range_indices: np.ndarray | int) -> np.ndarray:
        """Scale each of `values` with the range at the corresponding `range_indices`."""
        minimum, maximum = self.minima[range_indices], self.maxima[range_indices]
        with np.errstate(all="ignore"):
            scaled = self.lower + (self.upper - self.lower) * (values - minimum) / (
                maximum - minimum
            )
        return np.where(
            values == minimum, self.lower, np.where(values == maximum, self.upper, scaled)
        )


def format_scaled_rows(X: sp.csr_array, y: np.ndarray, ranges: Ranges) -> Iterator[bytes]:
    """Yield the scaled rows as text, in chunks because scaling can make sparse data dense."""
    feature_count = len(ranges.indices)
    scaled_zeros = ranges.scale_values(np.zeros(feature_count), np.arange(feature_count))
    filled_indices = np.flatnonzero(scaled_zeros)
    rows_per_chunk = max(int(VALUES_PER_CHUNK / (len(filled_indices) + X.nnz / len(y) + 1)), 1)
    for start in range(0, len(y), rows_per_chunk):
        chunk = X[start : start + rows_per_chunk].tocoo()
        range_indices = np.searchsorted(ranges.indices, chunk.col)
        has_range = np.append(ranges.indices, [-1])[range_indices] == chunk.col
        row_indices, range_indices = chunk.row[has_range].astype(np.int64), range_indices[has_range]
        row_count = chunk.shape[0]
        # For a duplicate key, np.unique returns the first occurrence, which is the stored value.
        keys = np.append(
            row_indices * feature_count + range_indices,
            np.add.outer(np.arange(row_count) * feature_count, filled_indices),
        )
        values = np.append(
            ranges.scale_values(chunk.data[has_range], range_indices),
            np.tile(scaled_zeros[filled_indices], row_count),
        )
        keys, first_occurrences = np.unique(keys, return_index=True)
        row_indices, range_indices = np.divmod(keys, max(feature_count, 1))
        matrix = sp.csr_array(
            (values[first_occurrences], (row_indices, ranges.indices[range_indices])),
            (row_count, 2**31 - 1),
        )
        yield format_rows(y[start : start + rows_per_chunk], matrix, digits=6)


def make_label_range(lower: float, upper: float, minimum: float, maximum: float) -> Ranges:
    return Ranges(lower, upper, np.zeros(1, int), np.array([minimum]), np.array([maximum]))


def write_ranges(path: str, feature_ranges: Ranges, label_range: Ranges | None) -> None:
    lines = []
    if label_range:
        lines += ["y", f"{label_range.lower:.17g} {label_range.upper:.17g}"]
        lines.append(f"{label_range.minima[0]:.17g} {label_range.maxima[0]:.17g}")
    lines += ["x", f"{feature_ranges.lower:.17g} {feature_ranges.upper:.17g}"]
    entries = zip(feature_ranges.indices, feature_ranges.minima, feature_ranges.maxima, strict=True)
    lines += [f"{index} {minimum:.17g} {maximum:.17g}" for index, minimum, maximum in entries]
    with atomic_write(path) as file:
        file.write("\n".join([*lines, ""]).encode())


def read_ranges(path: str) -> tuple[Ranges | None, Ranges | None]:
    """Return the feature ranges and the label range. A file may contain either or both."""
    reader = LineReader(path)
    label_range = None
    if (tokens := reader.read_tokens()) == ["y"]:
        label_range = make_label_range(
            *reader.parse_floats(reader.read_tokens(), 2),
            *reader.parse_floats(reader.read_tokens(), 2),
        )
        if not (tokens := reader.read_tokens()):
            reader.check_last_line(is_range_file_truncated)
            return None, label_range
    if tokens != ["x"]:
        raise reader.make_error("expected 'x' or 'y', as a range file has")
    lower, upper = reader.parse_floats(reader.read_tokens(), 2)
    entries = [np.array([-1.0, 0, 0])]
    while tokens := reader.read_tokens():
        entries.append(reader.parse_floats(tokens, 3))
        if not entries[-2][0] < entries[-1][0] < 2**31 - 1 or entries[-1][0] % 1:
            raise reader.make_error("indices must be ascending integers")
    reader.check_last_line(is_range_file_truncated)
    indices, minima, maxima = np.array(entries).T
    is_varying = minima != maxima
    feature_ranges = Ranges(
        lower, upper, indices[is_varying].astype(int), minima[is_varying], maxima[is_varying]
    )
    return feature_ranges, label_range
