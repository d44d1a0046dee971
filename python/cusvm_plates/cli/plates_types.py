"""Trains and applies a vehicle type classifier on images, masks and fixed-camera video clips.

Training takes a directory with one subdirectory per type, which labels every vehicle in its clips.
An image is a vehicle's bounding box with a 10% margin, as `cusvm-plates video --snapshots` saves.

Examples: cusvm-plates types train vehicles/ --out site.types
          cusvm-plates types classify picture.jpg lane.mp4 --model site.types
"""

import argparse
import contextlib
import functools
from collections import Counter
from collections.abc import Generator
from pathlib import Path

import numpy as np

from cusvm_plates.cli._messages import escape_control_characters, print_error
from cusvm_plates.cli._streams import is_stream
from cusvm_plates.features import extract_polygon
from cusvm_plates.files import (
    check_output_paths,
    find_images,
    format_csv_row,
    is_mask,
    load_image,
    load_mask,
)
from cusvm_plates.vehicles import (
    DEFAULT_IMAGE_MODEL_PATH,
    DEFAULT_OUTLINE_MODEL_PATH,
    IMAGE_METHOD,
    OUTLINE_METHODS,
    TypeClassifier,
    VehicleImageClassifier,
    VehicleTypeClassifier,
    load_type_classifier,
    make_thumbnail,
)
from cusvm_plates.video import VIDEO_SUFFIXES, Source, evidence, type_of, vehicle_views

# The maximum number of images sampled to detect whether the inputs are masks.
MAX_SAMPLED_IMAGES = 25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    add = actions.add_parser("train", help="train on labelled images, masks or clips").add_argument
    add("directory", type=Path, metavar="DIR", help="directory with one subdirectory per type")
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the model to write")
    add(
        "--method",
        choices=[IMAGE_METHOD, *OUTLINE_METHODS],
        help="svm and moments classify contours (default: svm for masks, otherwise pictures)",
    )
    add(
        "--generated",
        type=int,
        default=0,
        metavar="N",
        help="add N synthetic car and truck silhouettes",
    )
    add("--seed", type=int, default=0, help="random seed (default 0)")
    add = actions.add_parser("classify", help="print a CSV row for each vehicle").add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="images, masks, clips or directories")
    add(
        "--model", metavar="FILE", help="classifier (default: the packaged one for each input type)"
    )


def run_command(options: argparse.Namespace) -> int:
    failed_files: list[Path] = []
    (_train_model if options.action == "train" else _classify_files)(options, failed_files)
    return int(bool(failed_files))


def _list_inputs(path: Path) -> list[Path]:
    if not (files := find_images(path, VIDEO_SUFFIXES) if path.is_dir() else [path]):
        raise ValueError(f"{path} has no images, masks or clips.")
    return files


def _is_clip(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


@contextlib.contextmanager
def _record_failure(file: Path, failed_files: list[Path]) -> Generator[None]:
    """Report an input error and append `file` to `failed_files`, instead of raising the error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        failed_files.append(file)
        print_error(error if str(file) in str(error) else f"Cannot use {file}: {error}.")


def _load_example(model: TypeClassifier, image: Path | bytes) -> np.ndarray:
    """Return the input of `model` for an image file: a thumbnail or a contour polygon."""
    if isinstance(model, VehicleImageClassifier):
        return make_thumbnail(load_image(image))
    return extract_polygon(load_mask(image))


def _create_classifier(options: argparse.Namespace, files: list[Path]) -> TypeClassifier:
    method = options.method or (
        "svm" if options.generated or _has_mostly_masks(files) else IMAGE_METHOD
    )
    if method != IMAGE_METHOD:
        return VehicleTypeClassifier(
            method=method, generated=options.generated, random_state=options.seed
        )
    if options.generated:
        raise ValueError("--generated adds silhouettes, so it needs --method svm or moments.")
    return VehicleImageClassifier(random_state=options.seed)


def _has_mostly_masks(files: list[Path]) -> bool:
    """Return whether most images in a sample of `files` are masks."""
    images, mask_flags = [file for file in files if not _is_clip(file)], []
    for file in images[:: len(images) // MAX_SAMPLED_IMAGES + 1]:
        # The error is reported later, when the file is loaded for training.
        with contextlib.suppress(ValueError, OSError):
            mask_flags.append(is_mask(file))
    return 2 * sum(mask_flags) > len(mask_flags)


def _train_model(options: argparse.Namespace, failed_files: list[Path]) -> None:
    check_output_paths([options.out], options.directory.glob("*/**/*"))
    type_directories = [
        path
        for path in sorted(options.directory.iterdir())
        if path.is_dir() and path.name[0] != "."
    ]
    if len(type_directories) < 2:
        raise ValueError(
            f"{options.directory} must have a subdirectory for each of two or more types; "
            f"got {len(type_directories)}."
        )
    files_by_directory = {directory: _list_inputs(directory) for directory in type_directories}
    model = _create_classifier(
        options, [file for type_files in files_by_directory.values() for file in type_files]
    )
    examples: list[np.ndarray] = []
    labels: list[str] = []
    for directory, type_files in files_by_directory.items():
        for file in type_files:
            with _record_failure(file, failed_files):
                if _is_clip(file):
                    examples += (
                        example
                        for observations in vehicle_views(Source(file))
                        for example in evidence(model, observations)
                    )
                else:
                    examples.append(_load_example(model, file))
        if len(examples) == len(labels):
            raise ValueError(f"No vehicle was found in {directory}.")
        labels += [directory.name] * (len(examples) - len(labels))
    model.fit(examples, labels).save(options.out)
    counts = ", ".join(
        f"{count} of {escape_control_characters(name)}" for name, count in Counter(labels).items()
    )
    input_type = "pictures" if isinstance(model, VehicleImageClassifier) else "outlines"
    print(f"Saved {options.out}, from these {input_type}: {counts}.")


def _classify_files(options: argparse.Namespace, failed_files: list[Path]) -> None:
    load_packaged_model = functools.cache(load_type_classifier)
    user_model = load_type_classifier(options.model) if options.model else None
    print("file,vehicle,type")
    for file in (file for path in options.paths for file in _list_inputs(path)):
        with _record_failure(file, failed_files):
            if _is_clip(file):
                model = user_model or load_packaged_model(DEFAULT_IMAGE_MODEL_PATH)
                for vehicle_id, observations in enumerate(vehicle_views(Source(file), model), 1):
                    print(format_csv_row([file, vehicle_id, type_of(model, observations)]))
            else:
                image = file.read_bytes() if is_stream(file) else file  # It is decoded twice.
                model = user_model or load_packaged_model(
                    DEFAULT_OUTLINE_MODEL_PATH if is_mask(image) else DEFAULT_IMAGE_MODEL_PATH
                )
                print(format_csv_row([file, 1, *model.predict([_load_example(model, image)])]))
