"""Recursive search for image files."""

import warnings
from collections.abc import Container
from pathlib import Path

from cusvm_plates.files._atomic import PathLike
from cusvm_plates.files._image_formats import is_image_suffix

# Label, note and model files are common in image directories, and are skipped without a warning.
SIDECAR_SUFFIXES = {
    ".csv",
    ".db",
    ".ini",
    ".json",
    ".md",
    ".plates",
    ".tsv",
    ".txt",
    ".xml",
    ".xmp",
}
MAX_LISTED_FILES = 10


def find_images(directory: PathLike, extra_suffixes: Container[str] = ()) -> list[Path]:
    """Return the sorted paths of the images and the files with `extra_suffixes` under `directory`.

    A warning lists the files of unknown formats. Hidden files and directories, such as the ._ files
    of macOS, are ignored.
    """
    image_paths, skipped_names = [], []
    for path in sorted(Path(directory).rglob("*")):
        suffix, relative_path = path.suffix.lower(), path.relative_to(directory)
        if (
            suffix in SIDECAR_SUFFIXES
            or path.is_dir()
            or any(component.startswith(".") for component in relative_path.parts)
        ):
            continue
        if suffix in extra_suffixes or is_image_suffix(suffix):
            image_paths.append(path)
        else:
            skipped_names.append(repr(str(relative_path)))
    if skipped_names:
        remainder = (
            f" and {len(skipped_names) - MAX_LISTED_FILES} more"
            if len(skipped_names) > MAX_LISTED_FILES
            else ""
        )
        warnings.warn(
            f"Skipped files in {directory} that have no known format: "
            f"{', '.join(skipped_names[:MAX_LISTED_FILES])}{remainder}.",
            stacklevel=2,
        )
    return image_paths
