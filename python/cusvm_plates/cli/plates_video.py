"""Writes one record for each vehicle in a video, as the vehicle leaves.

Ctrl-C stops reading, and records the vehicles that are still in view.
The exit status is 1 if the file is truncated.

Example: cusvm-plates video lane.mp4 --out records.jsonl --annotate marked.mp4
"""

import argparse
import contextlib
import signal
from collections.abc import Generator
from pathlib import Path

from tqdm import tqdm

from cusvm_plates.cli._plate_options import add_reader_options, create_reader
from cusvm_plates.files import check_output_paths
from cusvm_plates.vehicles import DEFAULT_IMAGE_MODEL_PATH, load_type_classifier
from cusvm_plates.video import MIN_SIZE, Source, VideoReader, open_record_writer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a file, a camera index, or a stream's URL")
    add(
        "-o",
        "--out",
        type=Path,
        metavar="FILE",
        help="JSON Lines, or .csv (default: standard output)",
    )
    add("--csv", action="store_true", help="write CSV, regardless of the file extension")
    add("--append", action="store_true", help="append to the existing records in FILE")
    add("--annotate", type=Path, metavar="VIDEO", help="write a video with the vehicles annotated")
    add(
        "--snapshots",
        type=Path,
        metavar="DIR",
        help="save a crop of each vehicle and its plate to DIR",
    )
    add(
        "--types",
        default=DEFAULT_IMAGE_MODEL_PATH,
        metavar="FILE",
        help="classifier from `cusvm-plates types train`",
    )
    add(
        "--region",
        nargs=4,
        type=int,
        metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"),
        help="region of interest, in pixels",
    )
    add(
        "--min-size",
        type=float,
        default=MIN_SIZE,
        metavar="FRACTION",
        help="minimum vehicle size, as a fraction of the frame width (default %(default)s)",
    )
    add("--fps", type=float, help="override the frame rate stored in the file")
    add(
        "--certificate",
        type=Path,
        metavar="FILE",
        help="PEM file with a camera's own TLS certificate, or with its issuer's",
    )
    add_reader_options(parser)


@contextlib.contextmanager
def _close_on_signal(source: Source) -> Generator[list[int]]:
    """Close `source` on the first SIGINT or SIGTERM, and yield the list of received signals.

    A second signal goes to the previous handler.
    """
    received_signals: list[int] = []

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        source.close()
        restore_handlers()

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received_signals
    finally:
        restore_handlers()


def run_command(options: argparse.Namespace) -> int:
    reader = VideoReader(
        create_reader(options),
        load_type_classifier(options.types),
        min_size=options.min_size,
        region=options.region,
    )
    is_camera = options.source.isdecimal() and not Path(options.source).is_file()
    source = Source(
        int(options.source[:9]) if is_camera else options.source, options.fps, options.certificate
    )
    check_output_paths(
        [options.out, options.annotate],
        [source.path, options.model, options.types, options.certificate],
    )
    records = reader.read(source, annotate=options.annotate, snapshots=options.snapshots)
    as_csv = options.csv or (options.out is not None and options.out.suffix.lower() == ".csv")
    with (
        open_record_writer(options.out, as_csv=as_csv, append=options.append) as write_record,
        _close_on_signal(source) as signals,
    ):
        for record in tqdm(records, unit=" vehicles", disable=None if options.out else True):
            try:
                write_record(record)
            # Raise inside the generator, so that a partial annotated video does not replace an
            # existing file.
            except OSError as error:
                records.throw(error)
    return 128 + signals[0] if signals else int(source.is_truncated)
