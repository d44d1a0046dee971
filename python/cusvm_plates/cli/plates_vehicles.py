"""Trains and applies a size classifier on a CSV table with the columns length, width and height.

The values are in metres, unless the column name ends in another unit: length_mm, or Width (cm).

Examples: cusvm-plates vehicles train measured.csv --out toll.sizes
          cusvm-plates vehicles classify today.csv --model toll.sizes --declared tag
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

from cusvm_plates.cli._messages import escape_control_characters
from cusvm_plates.files import Table, atomic_write, check_output_paths
from cusvm_plates.vehicles import VehicleSizeClassifier, read_sizes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    train = actions.add_parser("train", help="fit an SVDD sphere to each class")
    classify = actions.add_parser("classify", help="print the table with each vehicle's class")
    for action in (train, classify):
        action.add_argument("table", type=Path, metavar="TABLE")
        action.add_argument(
            "--encoding", default="utf-8", help="encoding of the table (default utf-8)"
        )
    add = train.add_argument
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the model to write")
    add(
        "--label",
        metavar="COLUMN",
        help="class label column (default classes: small, medium and large)",
    )
    add(
        "--gamma",
        type=float,
        default=VehicleSizeClassifier().gamma,
        help="RBF kernel coefficient (default %(default)s)",
    )
    add = classify.add_argument
    add("--model", required=True, metavar="FILE", help="model from `cusvm-plates vehicles train`")
    add(
        "--declared",
        metavar="COLUMN",
        help="print only the vehicles whose predicted class differs from this column",
    )
    add("-o", "--out", type=Path, metavar="FILE", help="write all rows to FILE")


def run_command(options: argparse.Namespace) -> int:
    check_output_paths([options.out], [options.table, getattr(options, "model", None)])
    (_train_model if options.action == "train" else _classify_table)(options)
    return 0


def _train_model(options: argparse.Namespace) -> None:
    extra_columns = [options.label] if options.label else []
    table, sizes = read_sizes(options.table, extra_columns, options.encoding)
    labels = table.get_categories(options.label) if extra_columns else None
    model = VehicleSizeClassifier(gamma=options.gamma).fit(sizes, labels)
    model.save(options.out)
    for class_index in model.means_[:, 0].argsort():
        size = " x ".join(f"{value:.2f}" for value in model.means_[class_index])
        vehicle_count = model.spheres_[class_index].shape_fit_[0]
        print(
            f"{escape_control_characters(model.classes_[class_index])}: "
            f"{vehicle_count} vehicles, {size} m on average"
        )


def _classify_table(options: argparse.Namespace) -> None:
    model = VehicleSizeClassifier.load(options.model)
    extra_columns = [options.declared] if options.declared else []
    table, sizes = read_sizes(options.table, extra_columns, options.encoding)
    verdicts = model.judge(sizes)
    added_columns = ["size_class", "status", "claims"]
    added_cells = [
        [str(verdict.size_class), verdict.status, "|".join(map(str, verdict.claims))]
        for verdict in verdicts
    ]
    status_counts = Counter(verdict.status for verdict in verdicts)
    is_printed = [not options.out] * len(added_cells)
    if extra_columns:
        declared_classes = _read_declared_classes(
            table, options.declared, list(map(str, model.classes_))
        )
        is_printed = [
            declared_class != cells[0]
            for declared_class, cells in zip(declared_classes, added_cells, strict=True)
        ]
        added_columns.append("mismatch")
        for cells, is_mismatch in zip(added_cells, is_printed, strict=True):
            cells.append("yes" if is_mismatch else "no")
        status_counts["mismatched"] = sum(is_printed)
    header = table.dialect.format_extended_row(
        table.header, (_make_unique_column_name(name, table) for name in added_columns)
    )
    rows = list(map(table.dialect.format_extended_row, table.rows, added_cells))
    if options.out:
        with atomic_write(options.out) as file:
            file.write(table.dialect.encode_rows([header, *rows]))
    if extra_columns or not options.out:
        printed_rows = [header, *itertools.compress(rows, is_printed)]
        if sys.stdout.isatty():
            print(*(escape_control_characters(row.expandtabs()) for row in printed_rows), sep="\n")
        else:
            sys.stdout.buffer.write(table.dialect.encode_rows(printed_rows))
    summary = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    print(f"{len(rows)} vehicles: {summary}.", file=sys.stderr)


def _read_declared_classes(table: Table, column: str, known_classes: list[str]) -> list[str]:
    """Return the declared class of each row, and raise ValueError for an unknown class."""
    classes = table.get_categories(column, known_classes)
    for row_index, name in enumerate(classes):
        if name not in known_classes:
            description = f"is {name!r}, but the model's classes are {', '.join(known_classes)}"
            raise table.make_cell_error(row_index, column, description)
    return classes


def _make_unique_column_name(name: str, table: Table) -> str:
    """Return `name`, or the first of `name_2`, `name_3`, ... that is not a column of `table`."""
    numbered_names = (f"{name}_{number}" for number in itertools.count(2))
    return next(
        candidate
        for candidate in itertools.chain([name], numbered_names)
        if not table.has_column(candidate)
    )
