"""Evaluates a model on labelled images: accuracy, false readings and character confusions.

Example: cusvm-plates evaluate test/ --model site.plates --sheet failures.png
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from cusvm_plates.cli import _plate_options as plate_options
from cusvm_plates.cli._messages import escape_control_characters, print_error, show_progress
from cusvm_plates.files import check_output_paths, save_image
from cusvm_plates.plates import Evaluation, draw_contact_sheet, evaluate_reader

MAX_LISTED_ITEMS = 15  # applies to confusions and to failures in the text report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plate_options.add_labelled_data_options(parser)
    add = parser.add_argument
    add(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="save a contact sheet of the failures (.png or .jpg)",
    )
    add("--json", action="store_true", help="print the scores and all the failures as JSON")
    add(
        "--crops",
        action=argparse.BooleanOptionalAction,
        help="treat the images as cropped plates (default: only small, wide images)",
    )
    plate_options.add_reader_options(parser)


def run_command(options: argparse.Namespace) -> int:
    if options.sheet and options.sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"--sheet must end in .png or .jpg; got {options.sheet}.")
    reader = plate_options.create_reader(options)
    images = plate_options.load_data_sources(options, reader.model.catalogue)
    check_output_paths(
        [options.sheet], [*plate_options.list_input_files(options.data, images), options.model]
    )
    evaluation = evaluate_reader(reader, show_progress(images, len(images)), options.crops)
    for message in evaluation.error_messages:
        print_error(message)
    if options.sheet:
        save_image(options.sheet, draw_contact_sheet(evaluation.thumbnails))
    print(
        json.dumps(evaluation.to_dict(), ensure_ascii=False)
        if options.json
        else "\n".join(_format_report(evaluation))
    )
    return int(bool(evaluation.error_messages))


def _format_report(evaluation: Evaluation) -> Iterator[str]:
    metrics = {
        "Plates read exactly": (evaluation.correct_count, evaluation.plate_count),
        "Plates misread": (evaluation.misread_count, evaluation.plate_count),
        "Plates missed": (evaluation.missed_count, evaluation.plate_count),
        "Characters right": (evaluation.correct_character_count, evaluation.character_count),
        "False readings": (evaluation.false_reading_count, evaluation.reading_count),
        "False alarms": (evaluation.false_alarm_count, evaluation.negative_image_count),
    }
    for title, (count, total) in metrics.items():
        yield f"{title + ':':21}{count} of {total}" + (f" ({count / total:.2%})" if total else "")
    confusions = ", ".join(
        f"{expected}→{predicted} {count}"
        for (expected, predicted), count in evaluation.confusions.most_common(MAX_LISTED_ITEMS)
    )
    yield f"{'Confusions:':21}{confusions or 'none'}"
    for failure in evaluation.failures[:MAX_LISTED_ITEMS]:
        expected, predicted = failure["plate"] or "no plate", failure["read"] or "nothing"
        yield f"  {escape_control_characters(failure['file'])}: {expected}, read {predicted}"
    if len(evaluation.failures) > MAX_LISTED_ITEMS:
        yield f"  and {len(evaluation.failures) - MAX_LISTED_ITEMS} more; --json lists them"
