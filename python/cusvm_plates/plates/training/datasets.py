"""Loads images that are labelled by a table, by their file names, or by their directories."""

import itertools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cusvm_plates.files import (
    ImageError,
    PathLike,
    Table,
    extract_zip,
    find_images,
    load_image,
    read_table,
)
from cusvm_plates.plates._catalogue import CATALOGUE, is_plate
from cusvm_plates.plates._kinds import Catalogue, clean_text, to_glyphs, to_slot_regexes

LABELS_FILE_NAME = "labels.csv"
SEPARATOR_REGEX = r"[\s.·_-]?"
# In a file name, a separator may follow each of this many leading characters of a plate. A later
# separator begins the file's sequence number.
SEPARABLE_CHARACTER_COUNT = 4


@dataclass(frozen=True)
class Labelled:
    """An image file and the labels of its plates."""

    path: Path
    texts: tuple[str, ...]  # empty if the image shows no plate
    corners: tuple[np.ndarray | None, ...] = ()  # an approximate quad or None for each of `texts`

    @property
    def plates(self) -> list[tuple[str, np.ndarray | None]]:
        """The text of each plate, with its corners if they are known."""
        return list(itertools.zip_longest(self.texts, self.corners))

    @property
    def has_all_corners(self) -> bool:
        return all(corners is not None for _, corners in self.plates)


def load_labelled_images(
    source: PathLike, encoding: str = "utf-8", catalogue: Catalogue = CATALOGUE
) -> list[Labelled]:
    """Load labels from a table, a directory or ZIP file with labels.csv, or image file names.

    A label may have any plate type of the packaged catalogue or of `catalogue`.
    """
    path = Path(source)
    if not path.exists():
        raise FileNotFoundError(f"{source} does not exist.")
    if path.suffix.lower() == ".zip" and path.is_file():
        path = extract_zip(path, encoding)
    if path.is_dir():
        path = next(
            (file for file in path.iterdir() if file.name.lower() == LABELS_FILE_NAME), path
        )
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
        return list(_parse_table(read_table(path, ["file", "plate"], encoding), catalogue))
    image_paths = find_images(path) if path.is_dir() else [path]
    if not image_paths:
        raise ValueError(f"{source} has no images and no {LABELS_FILE_NAME}.")
    regexes = _compile_file_name_regexes(catalogue)
    return [Labelled(file, (_parse_file_name(file, regexes),)) for file in image_paths]


def _compile_file_name_regexes(catalogue: Catalogue) -> list[re.Pattern[str]]:
    regexes, families = [], catalogue.families + CATALOGUE.families
    for pattern in dict.fromkeys(pattern for family in families for pattern in family.patterns):
        slots, split_index = to_slot_regexes(pattern), SEPARABLE_CHARACTER_COUNT + 1
        regex = SEPARATOR_REGEX.join(slots[:split_index]) + "".join(slots[split_index:])
        if pattern[0].isascii():  # Such a plate must not be part of a longer word.
            regex = f"(?<![0-9A-Z]){regex}(?![0-9A-Z])"
        regexes.append(re.compile(regex, re.IGNORECASE))
    return regexes


def _parse_file_name(path: Path, regexes: list[re.Pattern[str]]) -> str:
    """Return the plate text in the name. Prefer one with a Chinese character, then the longest."""
    name = path.stem.translate(str.maketrans("OoIi", "0011"))
    matches = (regex.search(name) for regex in regexes)
    texts = [clean_text(path.stem[slice(*match.span())]) for match in matches if match]
    if not texts:
        raise ValueError(
            f"{path}: the file name contains no plate text. Use a name like 京A12345_1.jpg, or a "
            f"{LABELS_FILE_NAME}."
        )
    return max(texts, key=lambda text: (not text.isascii(), len(text)))


def _parse_table(table: Table, catalogue: Catalogue) -> Iterator[Labelled]:
    directory = Path(table.path).parent
    corner_cells, error_cells = (
        table.get_cells(column) if table.has_column(column) else [""] * len(table.rows)
        for column in ("corners", "error")
    )
    labels_by_path: dict[Path, Labelled] = {}
    skipped_names: dict[Path, str] = {}
    for row, (name, cell) in enumerate(
        zip(table.get_required_cells("file"), table.get_cells("plate"), strict=True)
    ):
        path = directory / name.replace("\\", "/")
        texts, quads = _parse_row(table, row, cell, corner_cells[row], catalogue)
        if error_cells[row] and not texts:  # The web page marks unread images in this way.
            skipped_names[path] = name
        previous = labels_by_path.get(path, Labelled(path, ()))
        labels_by_path[path] = Labelled(path, previous.texts + texts, previous.corners + quads)
    if skipped_names:
        warnings.warn(
            f"{table.path}: {len(skipped_names)} images have an error instead of a plate, and are "
            f"left out: {', '.join([*skipped_names.values()][:5])}",
            stacklevel=1,
        )
    yield from (labelled for path, labelled in labels_by_path.items() if path not in skipped_names)


def _parse_row(
    table: Table, row: int, plate_cell: str, corner_cell: str, catalogue: Catalogue
) -> tuple[tuple[str, ...], tuple[np.ndarray | None, ...]]:
    """Return the texts of a row and a quad or None for each. "|" separates plates in both cells."""
    texts = tuple(filter(None, map(clean_text, plate_cell.split("|"))))
    for text in texts:
        if not (is_plate(text) or catalogue.is_valid_text(text)):
            raise table.make_cell_error(
                row, "plate", f"is {text!r}, which matches no known plate type"
            )
    quads = [_parse_quad(table, row, field.strip()) for field in corner_cell.split("|")]
    if texts and any(quad is not None for quad in quads[len(texts) :]):
        raise table.make_cell_error(
            row, "corners", f"has corners for {len(quads)} plates, but the row lists {len(texts)}"
        )
    return texts, (*quads, *[None] * len(texts))[: len(texts)]


def _parse_quad(table: Table, row: int, field: str) -> np.ndarray | None:
    if not field:
        return None
    if not re.fullmatch(r"(-?\d{1,6}(\.\d+)?\s+){8}", f"{field} "):
        raise table.make_cell_error(
            row, "corners", f"must be eight numbers for each plate, or empty; got {field!r}"
        )
    return np.array(field.split(), float).reshape(4, 2)


def is_character_directory(source: PathLike) -> bool:
    """Return whether `source` contains only subdirectories with single-character names."""
    entries = [path for path in Path(source).glob("*") if not path.name.startswith(".")]
    return bool(entries) and all(path.is_dir() and len(path.name) == 1 for path in entries)


def load_character_images(
    source: PathLike, error_messages: list[str], alphabet: str = CATALOGUE.alphabet
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (character, grey image) pairs. Append to `error_messages` for each unreadable image.

    `source` has a subdirectory per character, or is an .npz file with pairs of arrays such as
    `images` and `labels`, or `gray_images` and `gray_labels`.
    """
    if Path(source).suffix == ".npz":
        with np.load(source) as file:
            for key in (name for name in file.files if name.endswith("images")):
                labels = file[key.replace("images", "labels")].tolist()
                characters = (_parse_character(label, source, alphabet) for label in labels)
                yield from zip(characters, file[key], strict=True)
        return
    paths = find_images(source)
    if not paths:
        raise ValueError(f"{source} has no subdirectories with character images.")
    for path in paths:
        character = _parse_character(path.parent.name, path.parent, alphabet)
        try:
            yield character, cv2.cvtColor(load_image(path), cv2.COLOR_BGR2GRAY)
        except (ImageError, OSError) as error:
            error_messages.append(str(error))


def _parse_character(label: str, source: PathLike, alphabet: str) -> str:
    character = to_glyphs(clean_text(label))
    if len(character) != 1 or character not in alphabet:
        raise ValueError(f"{source}: a label must be a single plate character; got {label!r}.")
    return character


def is_crop(image: np.ndarray) -> bool:
    """Return whether `image` is too small and too wide to show more than a plate."""
    height, width = image.shape[:2]
    return bool(height <= 260 and width >= 1.7 * height)
