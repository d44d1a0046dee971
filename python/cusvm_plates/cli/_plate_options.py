"""Options and input loading shared by the plate reader's commands."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from cusvm_plates.plates import (
    CATALOGUE,
    DEFAULT_THRESHOLD,
    PIPELINES,
    Catalogue,
    Labelled,
    PlateReader,
    is_character_directory,
    load_labelled_images,
)

ReadJob = tuple[Path, str]  # (image path, file name stem of its output images)
LABELS_HELP = """
DATA is any of:
  a CSV table with the columns `file` and `plate` (empty: no plate; several: A|B)
  a directory or ZIP file that contains such a table, named labels.csv
  images, or directories of images, with the plate text in their file names: 京A12345_1.jpg
Images may be full images or cropped plates."""


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        metavar="FILE",
        help="model from `cusvm-plates train` (default: the packaged model)",
    )
    add(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="minimum confidence (default %(default)s)",
    )
    add(
        "--pipeline",
        choices=PIPELINES,
        default="default",
        help="classic uses edge detection, colour and character segmentation",
    )
    add("--min-width", type=float, metavar="PIXELS", help="minimum plate width")
    add("--jobs", type=int, metavar="N", help="number of threads (default: all cores)")
    add_device_option(parser)


def create_reader(options: argparse.Namespace) -> PlateReader:
    # The reader runs one thread per image, so OpenCV and BLAS must not start more threads.
    cv2.setNumThreads(1)
    threadpool_limits(1, "blas")
    reader_options = {
        name: getattr(options, name) for name in ("threshold", "pipeline", "min_width", "device")
    }
    return PlateReader(options.model, n_jobs=options.jobs, **reader_options)


def add_labelled_data_options(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.epilog = LABELS_HELP
    parser.add_argument("data", nargs=nargs, metavar="DATA", help="labelled images; see below")
    parser.add_argument(
        "--encoding", default="utf-8", help="encoding of label tables (default utf-8)"
    )


def load_data_sources(options: argparse.Namespace, catalogue: Catalogue) -> list[Labelled]:
    return [
        image
        for source in options.data
        for image in load_labelled_images(source, options.encoding, catalogue)
    ]


def list_input_files(sources: list[str], images: list[Labelled]) -> Iterator[Path]:
    """Yield every file that is read for `images` and for the label or character `sources`."""
    yield from (image.path for image in images)
    for source in map(Path, sources):
        yield source
        yield from (file for file in source.glob("*") if file.name.lower() == "labels.csv")
        # A character directory has a one-character name.
        yield from source.glob("**/?/*")


def add_training_data_options(parser: argparse.ArgumentParser) -> None:
    add_labelled_data_options(parser, "*")
    parser.add_argument(
        "--characters",
        action="append",
        default=[],
        metavar="DIR",
        help="directory with one subdirectory of images per character",
    )


def load_training_data(
    options: argparse.Namespace, catalogue: Catalogue = CATALOGUE
) -> tuple[list[Labelled], list[str]]:
    """Return the labelled images, and the paths of the character image sources."""
    if not (options.data or options.characters):
        raise ValueError("Specify DATA or --characters. Try --help.")
    character_directories = [source for source in options.data if is_character_directory(source)]
    options.data = [source for source in options.data if source not in character_directories]
    images = load_data_sources(options, catalogue)
    for image in images:
        if image.path.is_fifo():
            raise ValueError(
                f"Training reads each image several times, but {image.path} is a pipe."
            )
    return images, options.characters + character_directories
