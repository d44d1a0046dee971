"""The container format of all model files: a ZIP file with a JSON header and NumPy arrays.

It contains no executable code.
"""

import contextlib
import io
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from cusvm_plates.files._atomic import PathLike, atomic_write
from cusvm_plates.hardware import get_free_memory

HEADER_FILE_NAME = "header.json"
MAX_FORMAT_VERSION = 3
# The exceptions that zipfile, json and NumPy raise for a corrupt file.
_CORRUPT_FILE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError),
    *(KeyError, ValueError, TypeError, OverflowError, RuntimeError, MemoryError),
)

FileLike = PathLike | IO[bytes]


@dataclass
class Archive:
    """The contents of a model file: JSON header fields and named arrays."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    # The lowest format version that can store the contents, so that older releases can read the
    # file whenever possible.
    version: int = 1

    def check_version(self) -> None:
        if self.version not in range(1, MAX_FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format version {self.version}, and this release reads up to "
                f"{MAX_FORMAT_VERSION}. Upgrade cusvm-plates."
            )

    def get_field(self, name: str, expected_type: type | tuple[type, ...]) -> Any:
        """Return the header field `name`, which must have `expected_type` and be finite."""
        value = self.header.get(name)
        if not isinstance(value, expected_type) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise ValueError(f"the field {name!r} is missing or invalid in version {self.version}")
        return value

    def get_array(self, name: str, dtype_kinds: str, *shape: int | None) -> np.ndarray:
        """Return the array `name`, after validating its dtype kind, shape and finiteness.

        None in `shape` matches any length.
        """
        if name not in self.arrays:
            raise ValueError(f"the array {name!r} is missing")
        array = self.arrays[name]
        shape_matches = array.ndim == len(shape) and all(
            expected_length in (None, length)
            for expected_length, length in zip(shape, array.shape, strict=True)
        )
        if not shape_matches or array.dtype.kind not in dtype_kinds:
            raise ValueError(f"the array {name!r} cannot be {array.dtype} of shape {array.shape}")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"the array {name!r} is not finite")
        return array

    def add_section(self, name: str, section: "Archive") -> None:
        """Store the header of `section` as the field `name`, and its arrays under `name/`."""
        self.header[name], self.version = section.header, max(self.version, section.version)
        self.arrays |= {f"{name}/{key}": array for key, array in section.arrays.items()}

    def get_section(self, name: str) -> "Archive":
        """Return the nested archive that `add_section` stored under `name`."""
        prefix = f"{name}/"
        arrays = {
            key.removeprefix(prefix): array
            for key, array in self.arrays.items()
            if key.startswith(prefix)
        }
        return Archive(self.get_field(name, dict), arrays, self.version)


def _require_binary_file(file: object, method_name: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method_name):
        raise TypeError(f"path must be a path or a binary file object; got {file!r:.80}.")


@contextlib.contextmanager
def _open_output(path: FileLike) -> Generator[BinaryIO]:
    """Yield a stream whose contents are written to `path` if the `with` block succeeds."""
    if isinstance(path, str | os.PathLike):
        with atomic_write(path) as stream:
            yield stream
        return
    _require_binary_file(path, "write")
    # zipfile seeks back to complete its headers, which corrupts a file that is in append mode.
    yield (buffer := io.BytesIO())
    remaining = buffer.getvalue()
    while remaining:  # An unbuffered stream may write only a part.
        remaining = remaining[path.write(remaining) or len(remaining) :]


def _open_input(path: FileLike) -> BinaryIO:
    """Return a seekable stream of the contents of `path`, which the caller must close."""
    if not isinstance(path, str | os.PathLike):
        _require_binary_file(path, "read")
        return io.BytesIO(path.read())
    return open(path, "rb") if os.path.isfile(path) else io.BytesIO(Path(path).read_bytes())


def write_archive(
    path: FileLike, model_type: str, archive: Archive, *, compress: bool = False
) -> None:
    header = {"format": f"cusvm-plates/{model_type}", "version": archive.version, **archive.header}
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with _open_output(path) as stream, zipfile.ZipFile(stream, "w", compression) as file:
        with file.open(HEADER_FILE_NAME, "w") as member:
            member.write(json.dumps(header, indent=1).encode())
        for name, array in archive.arrays.items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextlib.contextmanager
def open_archive(path: FileLike, model_type: str) -> Generator[Archive]:
    """Read an archive of the format `cusvm-plates/<model_type>`.

    Any ValueError, including one from the caller's `with` block, is re-raised with `path` in its
    message.
    """
    with _open_input(path) as stream:
        try:
            yield _read_archive(stream, model_type)
        except ValueError as error:
            name = (
                path if isinstance(path, str | os.PathLike) else getattr(path, "name", "the file")
            )
            raise ValueError(f"Cannot load {name}: {error}") from None


def _read_archive(stream: BinaryIO, model_type: str) -> Archive:
    member_name = "the ZIP directory"
    try:
        with zipfile.ZipFile(stream) as file:
            if sum(member.file_size for member in file.infolist()) > get_free_memory():
                raise ValueError("its contents are larger than the free memory")
            # zipfile would silently read the last of several concatenated archives.
            if min(member.header_offset for member in file.infolist()) > 0:
                raise ValueError("other data precedes the archive")
            member_name = HEADER_FILE_NAME
            header = json.loads(file.read(HEADER_FILE_NAME))
            arrays = {}
            for member_name in file.namelist():
                if member_name.endswith(".npy"):
                    with file.open(member_name) as member:
                        arrays[member_name[:-4]] = np.lib.format.read_array(
                            member, allow_pickle=False
                        )
                        # zipfile verifies the CRC at the end of the member.
                        member.read()
    except _CORRUPT_FILE_ERRORS as error:
        raise ValueError(f"{member_name} is damaged or missing ({error})") from None
    file_format = header.get("format") if isinstance(header, Mapping) else None
    if file_format != f"cusvm-plates/{model_type}":
        raise ValueError(f"its format is {file_format!r}, not 'cusvm-plates/{model_type}'")
    archive = Archive(header, arrays, header.pop("version", None))
    archive.check_version()
    return archive
