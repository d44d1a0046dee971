"""Trains a model on images that are labelled only with their text.

It fine-tunes the packaged model (or --base), and does not need that model's training data.

Example: cusvm-plates train site_photos/ --out site.plates
"""

import argparse
from pathlib import Path

from cusvm_plates.cli import _plate_options as plate_options
from cusvm_plates.cli._messages import print_error
from cusvm_plates.engine import MULTICLASS_STRATEGIES, choose_device
from cusvm_plates.files import check_output_paths
from cusvm_plates.plates import (
    CATALOGUE,
    DEFAULT_FONT_PATH,
    DEFAULT_MODEL_PATH,
    Glyphs,
    Trainer,
    TrainingContext,
    load_character_images,
    load_model,
    read_catalogue,
    read_settings,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plate_options.add_training_data_options(parser)
    add = parser.add_argument
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the model to write")
    base_options = parser.add_mutually_exclusive_group()
    base_options.add_argument(
        "--base", default=DEFAULT_MODEL_PATH, metavar="FILE", help="the model to fine-tune"
    )
    base_options.add_argument(
        "--from-scratch", action="store_true", help="train every stage from scratch (takes minutes)"
    )
    add(
        "--font",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="additional font for synthetic plates",
    )
    add(
        "--kinds",
        metavar="FILE",
        help="TOML file of plate layouts and grammar; requires --from-scratch",
    )
    add("--settings", metavar="FILE", help="hyperparameters from `cusvm-plates tune`")
    add(
        "--multiclass",
        choices=MULTICLASS_STRATEGIES,
        help="multiclass strategy of the character SVMs (default: the base model's, or ovr)",
    )
    add(
        "--size",
        type=float,
        default=1.0,
        help="scale factor for the number of examples (default 1)",
    )
    add("--seed", type=int, default=0, help="random seed (default 0)")
    add("-q", "--quiet", action="store_true", help="suppress progress output")
    plate_options.add_device_option(parser)


def run_command(options: argparse.Namespace) -> int:
    if not 0 < options.size <= 10:
        raise ValueError(f"--size must be above 0 and at most 10; got {options.size}.")
    choose_device(options.device)
    if options.kinds and not options.from_scratch:
        raise ValueError(
            "--kinds needs --from-scratch, because the plate types affect every stage."
        )
    base_file = None if options.from_scratch else options.base
    base_model = load_model(base_file) if base_file else None
    catalogue = base_model.catalogue if base_model else CATALOGUE
    catalogue = read_catalogue(options.kinds) if options.kinds else catalogue
    images, character_sources = plate_options.load_training_data(options, catalogue)
    input_files = plate_options.list_input_files(options.data + character_sources, images)
    check_output_paths(
        [options.out], [*input_files, *options.font, options.settings, options.kinds, base_file]
    )

    read_errors: list[str] = []
    glyphs = Glyphs.from_fonts([DEFAULT_FONT_PATH, *options.font], catalogue.alphabet)
    glyphs.add_examples(
        example
        for source in character_sources
        for example in load_character_images(source, read_errors, catalogue.alphabet)
    )
    overrides = read_settings(options.settings) if options.settings else {}
    if options.multiclass:
        overrides["multiclass"] = options.multiclass
    trainer = Trainer(
        TrainingContext(glyphs, options.seed, options.device, not options.quiet, catalogue),
        images,
        overrides,
        options.size,
    )
    try:
        model = trainer.fine_tune(base_model) if base_model else trainer.train_from_scratch()
    finally:
        for message in read_errors + trainer.error_messages:
            print_error(message)
    model.save(options.out)
    if not options.quiet:
        print(f"Saved {options.out}. Use it with --model, or PlateReader({str(options.out)!r}).")
    return int(bool(read_errors or trainer.error_messages))
