from ._archive import Archive, FileLike, open_archive, write_archive
from ._atomic import PathLike, atomic_path, atomic_write, check_output_paths, require_writable
from ._csv import format_csv_cell, format_csv_row
from ._directories import find_images
from ._images import (
    MAX_IMAGE_PIXELS,
    ImageError,
    ImageLike,
    ImageTooLargeError,
    is_mask,
    load_image,
    load_mask,
    read_pixel_count,
    save_image,
)
from ._tables import Table, read_table, read_table_in_chunks
from ._zip import extract_zip

__all__ = [
    "MAX_IMAGE_PIXELS",
    "Archive",
    "FileLike",
    "ImageError",
    "ImageLike",
    "ImageTooLargeError",
    "PathLike",
    "Table",
    "atomic_path",
    "atomic_write",
    "check_output_paths",
    "extract_zip",
    "find_images",
    "format_csv_cell",
    "format_csv_row",
    "is_mask",
    "load_image",
    "load_mask",
    "open_archive",
    "read_pixel_count",
    "read_table",
    "read_table_in_chunks",
    "require_writable",
    "save_image",
    "write_archive",
]
