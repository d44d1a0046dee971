"""Trains the alignment cascades by supervised descent (Xiong and De la Torre, 2013)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from cusvm_plates.plates._align import (
    COARSE_STAGES,
    Aligner,
    apply_regression,
    get_cascade_name,
    get_cascades,
)
from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    compute_baselines,
    make_rectangles,
    move_quads,
    to_relative_quads,
)
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch, Windows
from cusvm_plates.plates._kinds import Catalogue
from cusvm_plates.plates._locate import POSES
from cusvm_plates.plates.training.samples import Sample, TrainingContext

RIDGE_ALPHA = 8.0
# Each stage excludes this fraction of the examples, whose errors are too large for it to correct.
OUTLIER_FRACTIONS = (0.0, 0.03, 0.06, 0.1)


def perturb_quads(
    rng: np.random.Generator, quad_count: int, strength: float | np.ndarray
) -> np.ndarray:
    """Return randomly shifted, scaled and sheared unit squares (quad_count, 4, 2).

    `strength` is a scalar or has shape (quad_count,). A value of 1 gives a poor initial quad.
    """

    def sample_noise(std: float, column_count: int = 1) -> np.ndarray:
        noise = rng.normal(size=(quad_count, column_count)).clip(-2.3, 2.3)
        return noise * std * np.reshape(strength, (-1, 1))

    x, y = (UNIT_SQUARE - 0.5).T
    log_scale = sample_noise(0.07)
    # The terms are scale, shear, shift, and independent noise for each corner.
    perturbed_x = (
        x * np.exp(log_scale + sample_noise(0.05))
        + y * sample_noise(0.06)
        + sample_noise(0.05)
        + sample_noise(0.005, 4)
    )
    perturbed_y = (
        y * np.exp(log_scale + sample_noise(0.12))
        + x * sample_noise(0.2)
        + sample_noise(0.11)
        + sample_noise(0.025, 4)
    )
    return 0.5 + np.stack([perturbed_x, perturbed_y], axis=-1)


def simulate_proposals(
    rng: np.random.Generator, catalogue: Catalogue, windows: Windows
) -> np.ndarray:
    """Return quads (n, 4, 2) that deviate from `windows` as the locator's proposals do."""
    window_count, baselines = len(windows), compute_baselines(windows.quads)
    ratio_by_shape = {pose.is_tall: pose.aspect_ratio for pose in POSES}
    aspect_ratios = np.where(
        catalogue.is_tall[windows.family_indices], ratio_by_shape[True], ratio_by_shape[False]
    )
    # The locator sometimes responds one or two pyramid levels away from the correct one.
    log_stds = np.where(rng.random(window_count) < 0.3, 0.25, 0.13)
    log_scales = 0.01 + log_stds * rng.normal(size=window_count).clip(-2.2, 2.2)
    widths = abs(baselines) * np.exp(log_scales)
    shifts = rng.normal(size=(window_count, 2)) * (0.06, 0.04) * widths[:, None]
    angles = np.angle(baselines) + rng.normal(0, 0.13, window_count)
    return make_rectangles(
        windows.quads.mean(axis=1) + shifts, widths, widths / aspect_ratios, angles
    )


def train_aligner(
    context: TrainingContext, samples: Sequence[Sample], max_example_count: int
) -> Aligner:
    """Train each cascade on at most `max_example_count` random initial quads."""
    batch, plates = context.make_batch(samples)
    rng, catalogue, weights = context.rng, context.catalogue, {}
    cascades = get_cascades(catalogue)
    for name, stages in context.show_progress("Training the aligners", cascades.items()):
        fine = stages is not COARSE_STAGES
        names = np.array([get_cascade_name(family, fine=fine) for family in catalogue.families])
        targets = plates[names[plates.family_indices] == name]
        if len(targets) == 0:
            raise ValueError(
                f"No training plate has the layout {name!r}. Increase --size, or the share of a "
                "plate type with this layout."
            )
        example_count = min(max_example_count, 10 * len(targets))
        targets = targets[np.resize(rng.permutation(len(targets)), example_count)]
        if fine:
            strengths = rng.uniform(0.2, 1.25, len(targets))
            initial_quads = move_quads(targets.quads, perturb_quads(rng, len(targets), strengths))
        else:
            initial_quads = simulate_proposals(rng, catalogue, targets)
        weights[name] = _train_cascade(
            context, batch, stages, replace(targets, quads=initial_quads), targets.quads
        )
    return Aligner(weights)


def _train_cascade(
    context: TrainingContext,
    batch: ImageBatch,
    stages: Sequence[Descriptor],
    initial: Windows,
    true_quads: np.ndarray,
) -> list[np.ndarray]:
    rng, is_inverted = context.rng, context.catalogue.dark_ink[initial.family_indices]
    weights, quads = [], initial.quads
    for stage_index, descriptor in enumerate(stages):
        features = batch.compute_hog(descriptor, initial.image_indices, quads, is_inverted)
        offsets = to_relative_quads(quads, true_quads) - UNIT_SQUARE
        errors = np.linalg.norm(offsets * (1, 0.32), axis=2).mean(axis=1)
        is_inlier = errors <= np.nanquantile(errors, 1 - OUTLIER_FRACTIONS[stage_index])
        targets = offsets[is_inlier].reshape(-1, 8).clip(-1, 1).astype(np.float32)
        weights.append(_fit_ridge(features[is_inlier], targets))
        quads = apply_regression(quads, features, weights[-1])
        # A stage's test error exceeds its training error, so add noise to the next stage's input.
        is_perturbed = rng.random(len(quads)) < 0.5
        perturbations = perturb_quads(rng, int(is_perturbed.sum()), 0.25 / (stage_index + 1))
        quads[is_perturbed] = move_quads(quads[is_perturbed], perturbations)
    return weights


def _fit_ridge(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return weights (d + 1, k), bias last, for `X` (n, d) and `targets` (n, k). Overwrites `X`."""
    mean, target_mean = X.mean(axis=0), targets.mean(axis=0)
    X -= mean
    gram = (X.T @ X).astype(float) + RIDGE_ALPHA * np.eye(len(mean))
    weights = scipy.linalg.solve(gram, X.T @ (targets - target_mean), assume_a="pos")
    return np.vstack([weights, target_mean - mean @ weights]).astype(np.float32)
