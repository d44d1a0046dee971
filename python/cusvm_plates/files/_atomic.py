"""Output path validation, and atomic writes that keep the previous file if they fail."""

import contextlib
import os
import re
import shutil
import sys
import uuid
from collections import Counter
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike) -> None:
    """Raise OSError unless `path` is writable, so that a long job can fail before it starts."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist.")
    if not os.access(path if os.path.exists(path) else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: permission denied.")


def check_output_paths(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]
) -> None:
    """Raise an error if an output is not writable, or is the same file as an input or output.

    Links and different paths to one file count as the same file. None denotes an omitted option,
    and is ignored.
    """
    output_paths = [path for path in outputs if path is not None]
    for path in output_paths:
        require_writable(path)
    regular_files = [
        path for path in output_paths if os.path.isfile(path) or not os.path.exists(path)
    ]
    for path, occurrence_count in Counter(Path(path).resolve() for path in regular_files).items():
        if occurrence_count > 1:
            raise ValueError(f"Two outputs name the same file, {path}.")
    outputs_by_file_id = {
        _get_file_id(path): path for path in regular_files if os.path.exists(path)
    }
    for input_path in inputs if outputs_by_file_id else ():
        if (
            input_path is not None
            and os.path.isfile(input_path)
            and _get_file_id(input_path) in outputs_by_file_id
        ):
            raise ValueError(
                f"{outputs_by_file_id[_get_file_id(input_path)]} is both read and written. "
                "Choose another name, or the output would replace its source."
            )


def _get_file_id(file: PathLike | int) -> tuple[int, int]:
    """Return the device and inode numbers of a path or file descriptor."""
    stat_result = os.stat(file)
    return stat_result.st_dev, stat_result.st_ino


def _find_inherited_descriptor(path: PathLike) -> int | None:
    """Return the inherited file descriptor that refers to `path`, as in `/dev/stdout >> log`."""
    match = re.fullmatch(r"(?:/dev|/proc/self)/fd/(\d+)", os.fspath(path))
    for descriptor in [int(match[1])] if match else [1, 2]:
        with contextlib.suppress(OSError):
            # On Windows all pipes and devices have the ID (0, 0), so NUL would compare equal to the
            # console.
            if _get_file_id(descriptor) == _get_file_id(path) != (0, 0):
                return descriptor
    return None


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Generator[Path]:
    """Yield a temporary path, and rename it to `path` if the `with` block succeeds."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    require_writable(path)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part{target.suffix[:8]}")
    try:
        with open(temporary_path, "xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield temporary_path
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Generator[BinaryIO]:
    """Yield a binary stream whose contents replace `path` if the `with` block succeeds.

    If `path` refers to an inherited file descriptor, the stream writes to it directly.
    """
    if (descriptor := _find_inherited_descriptor(path)) is not None:
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
    else:
        with atomic_path(path) as temporary_path, open(temporary_path, "wb") as stream:
            yield stream
