"""Tunes the HOG bin count, C and gamma jointly, by swarm optimisation with cross-validation.

An interrupted search resumes from its last iteration when it is run again.

Example: cusvm-plates tune site_photos/ --out settings.json --plot convergence.png
         cusvm-plates train site_photos/ --settings settings.json --out site.plates
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from cusvm_plates.cli import _plate_options as plate_options
from cusvm_plates.cli._messages import print_error
from cusvm_plates.files import check_output_paths
from cusvm_plates.plates import (
    TUNING_RANGES,
    CharacterClassifiers,
    Labelled,
    Trainer,
    TrainingContext,
    TuningWindows,
    get_default_model,
    get_packaged_glyphs,
    load_character_images,
    write_settings,
)
from cusvm_plates.tuning import SWARM_OPTIMIZERS, SwarmSearchCV, create_figure, save_figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plate_options.add_training_data_options(parser)
    add = parser.add_argument
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the settings to write")
    add("--plot", type=Path, metavar="FILE", help="plot the convergence (requires matplotlib)")
    add(
        "--swarm",
        choices=SWARM_OPTIMIZERS,
        default="particle",
        help="optimiser (default %(default)s)",
    )
    add("--particles", type=int, default=20, help="swarm size (default %(default)s)")
    add("--rounds", type=int, default=10, help="number of iterations (default %(default)s)")
    add(
        "--folds",
        type=int,
        default=3,
        help="number of cross-validation folds (default %(default)s)",
    )
    add(
        "--most",
        type=int,
        default=6000,
        dest="max_characters",
        metavar="N",
        help="maximum number of characters to use (default %(default)s)",
    )
    add("--seed", type=int, default=0, help="random seed (default 0)")
    add("-q", "--quiet", action="store_true", help="suppress progress output")
    plate_options.add_device_option(parser)


def run_command(options: argparse.Namespace) -> int:
    images, character_sources = plate_options.load_training_data(options)
    checkpoint = Path(f"{options.out}.checkpoint")
    check_output_paths(
        [options.out, options.plot, checkpoint],
        plate_options.list_input_files(options.data + character_sources, images),
    )
    figure = create_figure(options.plot) if options.plot else None
    windows, read_errors = _extract_windows(options, images, character_sources)
    search = SwarmSearchCV(
        CharacterClassifiers(windows, options.device),
        TUNING_RANGES,
        swarm=options.swarm,
        n_particles=options.particles,
        n_rounds=options.rounds,
        cv=StratifiedKFold(options.folds, shuffle=True, random_state=options.seed),
        refit=False,
        checkpoint=checkpoint,
        random_state=options.seed,
        verbose=not options.quiet,
    ).fit(np.arange(len(windows.labels))[:, None], windows.labels)
    write_settings(options.out, search.best_params_, search.best_score_)
    if figure:
        search.plot(figure.subplots())
        save_figure(figure, options.plot)
    checkpoint.unlink()
    bins, C, gamma = (search.best_params_[name] for name in TUNING_RANGES)
    print(f"{bins} bins, C {C:.3g}, gamma {gamma:.3g}: {search.best_score_:.2%} of windows right")
    return int(bool(read_errors))


def _extract_windows(
    options: argparse.Namespace, images: list[Labelled], character_sources: list[str]
) -> tuple[TuningWindows, list[str]]:
    """Return the character windows to tune on, and the error messages of unusable inputs."""
    context = TrainingContext(
        get_packaged_glyphs(), options.seed, options.device, not options.quiet
    )
    trainer = Trainer(context, images, {})
    alignments = trainer.align_images(get_default_model()) if images else []
    samples = [sample for alignment in alignments for sample in alignment.samples]
    characters = [
        pair
        for source in character_sources
        for pair in load_character_images(source, trainer.error_messages)
    ]
    for message in trainer.error_messages:
        print_error(message)
    return TuningWindows(
        context, samples, characters, options.max_characters
    ), trainer.error_messages
