"""Reads the plates in images. The exit status is 1 if any image could not be read.

Example: cusvm-plates read photos/ --csv --annotate marked/ > plates.csv
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from cusvm_plates.cli._messages import escape_control_characters, print_error, show_progress
from cusvm_plates.cli._plate_options import ReadJob, add_reader_options, create_reader
from cusvm_plates.files import (
    ImageError,
    check_output_paths,
    find_images,
    format_csv_cell,
    save_image,
)
from cusvm_plates.plates import (
    PlateReader,
    ReadResult,
    annotate_image,
    draw_explanation,
    parallel_map,
    to_image_record,
)

DEFAULT_EXPLAIN_DIRECTORY = Path("explained")
ANNOTATED_SUFFIX = ".plates.jpg"
STAGES_SUFFIX = ".stages.png"
Results = Iterable[tuple[Path, ReadResult]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="images, or directories to search")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--json", action="store_true", help="print a JSON list with one item per image"
    )
    formats.add_argument(
        "--csv", action="store_true", help="print a CSV table with one row per plate"
    )
    add(
        "--annotate",
        type=Path,
        metavar="DIR",
        help="save each image to DIR, with its plates annotated",
    )
    add(
        "--explain",
        action="store_true",
        help=f"save a visualisation of each stage to the --annotate directory or "
        f"{DEFAULT_EXPLAIN_DIRECTORY}/",
    )
    add("--crops", action="store_true", help="treat each image as a cropped plate")
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="scheduler of a Dask cluster whose workers share this file system",
    )
    add_reader_options(parser)


def run_command(options: argparse.Namespace) -> int:
    files = [file for path in options.paths for file in _list_images(path)]
    options.output_directory = options.annotate or (
        DEFAULT_EXPLAIN_DIRECTORY if options.explain else None
    )
    if options.scheduler:
        from cusvm_plates.cli._cluster import read_on_cluster

        outcomes = read_on_cluster(_read_images, options, _create_jobs(files, options))
    else:
        outcomes = _read_images(create_reader(options), options, _create_jobs(files, options))
    failed_files = []

    def report_failures() -> Results:
        for file, outcome in zip(files, show_progress(outcomes, len(files)), strict=True):
            if isinstance(outcome, Exception):
                failed_files.append(file)
                print_error(outcome)
            yield file, outcome

    format_results = _format_json if options.json else _format_csv if options.csv else _format_table
    for line in format_results(report_failures()):
        tqdm.write(line)
    return int(bool(failed_files))


def _list_images(path: Path) -> list[Path]:
    """Expand a directory to its images, excluding the output images of earlier runs."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in find_images(path)
        if not file.name.endswith((ANNOTATED_SUFFIX, STAGES_SUFFIX))
    ]
    if not files:
        raise ValueError(f"{path} has no images.")
    return files


def _create_jobs(files: list[Path], options: argparse.Namespace) -> list[ReadJob]:
    """Pair each file with its output stem. Create and validate the output directory, if any."""
    if not options.output_directory:
        return [(file, "") for file in files]
    options.output_directory.mkdir(parents=True, exist_ok=True)
    stems = list(_make_unique_stems(files))
    suffixes = [ANNOTATED_SUFFIX] * bool(options.annotate) + [STAGES_SUFFIX] * options.explain
    outputs = [
        options.output_directory / f"{stem}{suffix}" for stem in stems for suffix in suffixes
    ]
    check_output_paths(outputs, [*files, options.model])
    return list(zip(files, stems, strict=True))


def _read_images(
    reader: PlateReader, options: argparse.Namespace, jobs: list[ReadJob]
) -> Iterator[ReadResult]:
    def read_and_draw(job: ReadJob) -> ReadResult:
        try:
            explanation = reader.explain(job[0], crop=options.crops)
        except (ImageError, OSError) as error:
            return error
        if options.annotate:
            save_image(
                output_directory / f"{job[1]}{ANNOTATED_SUFFIX}",
                annotate_image(explanation.photo, explanation.plates),
            )
        if options.explain:
            save_image(
                output_directory / f"{job[1]}{STAGES_SUFFIX}",
                draw_explanation(explanation, reader.model.symbols.descriptor),
            )
        return explanation.plates

    if output_directory := options.output_directory:
        return parallel_map(read_and_draw, jobs, reader.n_jobs)
    return reader.read_each((file for file, _ in jobs), crops=options.crops)


def _make_unique_stems(files: list[Path]) -> Iterator[str]:
    """Yield a case-insensitively unique stem for each file, appending -2, -3, ... if needed."""
    counters: dict[str, int] = {}
    for file in files:
        stem, key = file.stem, file.stem.casefold()
        while stem.casefold() in counters:
            counters[key] += 1
            stem = f"{file.stem}-{counters[key]}"
        counters[stem.casefold()] = 1
        yield stem


def _format_json(results: Results) -> Iterator[str]:
    for index, result in enumerate(results):
        yield (", " if index else "[ ") + json.dumps(to_image_record(*result), ensure_ascii=False)
    yield "]"


def _format_csv(results: Results) -> Iterator[str]:
    yield "file,plate,confidence,colour,corners"
    for file, outcome in results:
        file_cell = format_csv_cell(str(file))
        if outcome == []:
            yield f"{file_cell},,,,"
        for plate in outcome if isinstance(outcome, list) else []:
            corners = " ".join(f"{max(value, 0):g}" for corner in plate.corners for value in corner)
            yield f"{file_cell},{plate.text},{plate.confidence},{plate.colour},{corners}"


def _format_table(results: Results) -> Iterator[str]:
    yield f"{'plate':10}  confidence  colour  file"
    for file, outcome in results:
        if outcome == []:
            yield f"{'no plate':32}{escape_control_characters(file)}"
        for plate in outcome if isinstance(outcome, list) else []:
            # A Chinese character takes two terminal columns, and two bytes in GBK.
            padding = " " * (10 - len(plate.text.encode("gbk")))
            cells = (
                f"{plate.confidence:10.3f}",
                f"{plate.colour:6}",
                escape_control_characters(file),
            )
            yield "  ".join([plate.text + padding, *cells])
