"""Tells streams, which can be read or written only once, from regular files."""

import os

from cusvm_plates.files import PathLike


def is_stream(path: PathLike) -> bool:
    """Return whether `path` is a pipe, a device or one of this process's file descriptors."""
    return os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or (
        os.path.exists(path) and not os.path.isfile(path)
    )
