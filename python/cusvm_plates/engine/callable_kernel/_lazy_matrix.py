"""The kernel matrix of a user-supplied function, computed only where it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from cusvm_plates.hardware import get_namespace, to_host

# The side of a square tile. Its values fit in the CPU's cache while the function computes them, and
# are enough to amortise a Python call. A GPU needs a larger tile to be fully occupied.
TILE_SIZE = 512
GPU_TILE_SIZE = 4096
DIAGONAL_TILE_SIZE = 32

# Returns the items with the given indices, in whatever container the kernel function takes.
ItemGetter = Callable[[np.ndarray], Any]
Index = slice | np.ndarray | list[int]


@dataclass(frozen=True, eq=False)
class LazyKernelMatrix:
    """A substitute for a precomputed kernel matrix. Indexing it computes no kernel values."""

    function: Callable[[Any, Any], np.ndarray]  # maps two item collections to validated values
    get_row_items: ItemGetter
    get_column_items: ItemGetter
    rows: np.ndarray  # (n_rows,) item indices
    columns: np.ndarray  # (n_columns,) item indices
    is_on_gpu: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def __getitem__(self, key: Index | tuple[Index, Index]) -> Self:
        """Select rows and columns. Two index arrays select their outer product, as np.ix_ does."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(to_host(self.materialize()), dtype)

    def materialize(self) -> np.ndarray:
        """Compute all values, on the device and in the dtype that the function returns."""
        has_same_items = self.get_row_items is self.get_column_items
        is_symmetric = has_same_items and np.array_equal(self.rows, self.columns)
        values = None
        for rows, columns, tile in self.iterate_tiles(lower_only=is_symmetric):
            if tile.shape == self.shape:
                return tile
            if values is None:
                values = get_namespace(tile).empty(self.shape, tile.dtype)
            values[rows, columns] = tile
            if is_symmetric and rows != columns:
                values[columns, rows] = tile.T
        return np.empty(self.shape) if values is None else values

    def diagonal(self) -> np.ndarray:
        """Return K(x, x) for the item x of each row, shape (n_rows,)."""
        row_ranges = _split_evenly(len(self.rows), DIAGONAL_TILE_SIZE)
        chunks = (self.get_row_items(self.rows[row_range]) for row_range in row_ranges)
        return np.concatenate([to_host(self.function(items, items)).diagonal() for items in chunks])

    def iterate_tiles(
        self, *, lower_only: bool = False
    ) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Yield (rows, columns, values). `lower_only` skips the tiles above the diagonal."""
        (height, width), size = self.shape, GPU_TILE_SIZE if self.is_on_gpu else TILE_SIZE
        if not (height and width):
            return
        # A matrix with few columns gets taller tiles, and one with few rows gets wider tiles.
        row_ranges = _split_evenly(height, size**2 // min(width, size))
        for index, columns in enumerate(_split_evenly(width, size**2 // min(height, size))):
            column_items = self.get_column_items(self.columns[columns])
            for rows in row_ranges[index if lower_only else 0 :]:
                is_diagonal = lower_only and rows == columns
                row_items = column_items if is_diagonal else self.get_row_items(self.rows[rows])
                yield rows, columns, self.function(row_items, column_items)


def _split_evenly(size: int, max_length: int) -> list[slice]:
    """Split range(size) into the fewest slices of at most `max_length`, of nearly equal lengths."""
    slice_count = -(-size // max_length)
    return [
        slice(size * index // slice_count, size * (index + 1) // slice_count)
        for index in range(slice_count)
    ]
