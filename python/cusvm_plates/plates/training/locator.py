"""Trains the locator's filters, with hard negative mining."""

from collections.abc import Sequence

import cv2
import numpy as np

from cusvm_plates.engine import Parameters, TrainingData, train
from cusvm_plates.plates._geometry import compute_baselines
from cusvm_plates.plates._image_batch import ImageBatch, halve_image
from cusvm_plates.plates._locate import (
    CELL_PIXELS,
    CHANNEL_COUNT,
    FILTER_PLATE_WIDTH_PIXELS,
    LEVEL_SCALE_RATIO,
    POSES,
    Locator,
    Pose,
    compute_channels,
    generate_levels,
)
from cusvm_plates.plates.render.augmentation import vary_lighting
from cusvm_plates.plates.render.distractors import add_distractor_text
from cusvm_plates.plates.render.glyphs import sample_item
from cusvm_plates.plates.training.samples import Sample, TrainingContext

LOCATOR_C = 0.03
MINING_ROUND_COUNT = 4
MAX_NEGATIVES_PER_IMAGE = 14  # for each filter
# A positive is rendered with this border, so that its outer cells are normalised as in a scene.
BORDER_CELLS = 2


def generate_negative_image(
    rng: np.random.Generator, context: TrainingContext, distractor_count: int
) -> np.ndarray:
    """Return a randomly rotated and recoloured background, with `distractor_count` texts."""
    image = sample_item(rng, context.backgrounds)
    angle = rng.normal(0, 4) if rng.random() < 0.7 else rng.uniform(-180, 180)
    size = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), angle, rng.uniform(0.6, 1.2))
    image = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.35:
        image = np.ascontiguousarray(image[..., rng.permutation(3)])
    for _ in range(distractor_count):
        add_distractor_text(rng, context.glyphs, image)
    return vary_lighting(rng, image)


def train_locator(
    context: TrainingContext,
    samples: Sequence[Sample],
    positive_count: int,
    negative_image_count: int,
) -> Locator:
    """Train a filter for each pose. Each mining round scans up to `negative_image_count` images.

    The filters for tall and for tilted plates use half of `positive_count`.
    """
    positives = []
    for pose in POSES:
        pose_samples = [
            sample
            for sample in samples
            if context.catalogue.is_tall[sample.family_index] == pose.is_tall
            and _has_context(sample)
        ]
        tasks = [
            (sample_item(context.rng, pose_samples), pose)
            for _ in range(positive_count // (1 + (pose.is_tall or pose.angle != 0)))
        ]
        rows = context.map_with_rng("Rendering the locator's positives", _render_positive, tasks)
        positives.append(np.array(rows))
    negatives: list[list[np.ndarray]] = [[] for _ in POSES]
    # Random filters with a large bias make the first round sample random negatives.
    shapes = [(pose.height_cells, pose.width_cells, CHANNEL_COUNT) for pose in POSES]
    locator = Locator(
        [(context.rng.normal(size=shape).astype(np.float32), 99.0) for shape in shapes]
    )
    for round_index in range(MINING_ROUND_COUNT):
        image_count = negative_image_count if round_index else negative_image_count // 4
        for image_negatives in context.map_with_rng(
            "Mining hard negatives",
            lambda rng, current: _mine_negatives(rng, context, current),
            [locator] * image_count,
        ):
            for pose_index, features in image_negatives:
                negatives[pose_index].append(features)
        locator = Locator(
            [_fit_filter(context, *data) for data in zip(POSES, positives, negatives, strict=True)]
        )
    return locator


def _has_context(sample: Sample) -> bool:
    """Return whether the sample's image includes the surroundings of its plate."""
    return bool(sample.image.shape[1] > 1.3 * abs(compute_baselines(sample.quad)))


def _render_positive(rng: np.random.Generator, task: tuple[Sample, Pose]) -> np.ndarray:
    """Return the flattened channels of the sample's plate, warped to about the given pose."""
    sample, pose = task
    image, quad = sample.image, sample.quad
    while abs(compute_baselines(quad)) > 4 * FILTER_PLATE_WIDTH_PIXELS:
        image, quad = halve_image(image), quad / 2
    baseline = compute_baselines(quad)
    angle = pose.angle + rng.uniform(-0.25, 0.25) if pose.angle else rng.normal(0, 0.08)
    rotation = angle - np.angle(baseline)
    if rng.random() < 0.6:
        cos, sin = np.cos(rotation), np.sin(rotation)
        matrix = np.array([[cos, -sin], [sin, cos]])
    else:  # Simulate a side view: the baseline slopes, and the characters stay upright.
        matrix = np.array([[1, 0], [np.tan(angle) - baseline.imag / baseline.real, 1]])
    # Render at twice the size, then halve.
    width = 2 * FILTER_PLATE_WIDTH_PIXELS * LEVEL_SCALE_RATIO ** rng.uniform(-0.55, 0.55)
    matrix = matrix * width / np.linalg.norm(matrix @ (baseline.real, baseline.imag))
    size = 2 * CELL_PIXELS * (np.array([pose.width_cells, pose.height_cells]) + 2 * BORDER_CELLS)
    centre = size / 2 + rng.uniform(-CELL_PIXELS, CELL_PIXELS, 2)
    affine = np.column_stack([matrix, centre - 0.5 - matrix @ (quad.mean(axis=0) - 0.5)])
    warped = cv2.warpAffine(image, affine, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    grey = halve_image(cv2.cvtColor(warped, cv2.COLOR_BGR2GRAY))
    level, _ = next(generate_levels(warped, [grey], 0.5))
    return compute_channels(level)[BORDER_CELLS:-BORDER_CELLS, BORDER_CELLS:-BORDER_CELLS].ravel()


def _mine_negatives(
    rng: np.random.Generator, context: TrainingContext, locator: Locator
) -> list[tuple[int, np.ndarray]]:
    """Return (pose index, flattened channels) for the highest peaks in one negative image."""
    image = generate_negative_image(rng, context, distractor_count=int(rng.random() < 0.3))
    batch = ImageBatch([image])
    levels = [
        level for level, _ in generate_levels(image, batch.pyramids[0], rng.uniform(0.6, 0.9))
    ]
    peaks = locator.find_peaks(batch, levels, -1.0)[:, 1:].astype(int)
    maps = [compute_channels(level) for level in levels]
    return [
        (index, maps[level_index][y : y + pose.height_cells, x : x + pose.width_cells].flatten())
        for index, pose in enumerate(POSES)
        for level_index, _, x, y in peaks[peaks[:, 1] == index][:MAX_NEGATIVES_PER_IMAGE]
    ]


def _fit_filter(
    context: TrainingContext, pose: Pose, positives: np.ndarray, negatives: list[np.ndarray]
) -> tuple[np.ndarray, float]:
    weights, bias = fit_linear_svm(context, positives, np.array(negatives), LOCATOR_C)
    return weights.reshape(pose.height_cells, pose.width_cells, CHANNEL_COUNT), bias


def fit_linear_svm(
    context: TrainingContext, positives: np.ndarray, negatives: np.ndarray, C: float
) -> tuple[np.ndarray, float]:
    """Return weights (d,) and a bias that separate `positives` (n, d) from `negatives` (m, d)."""
    X = np.concatenate([positives, negatives])
    mean = X.mean(axis=0)
    parameters = Parameters(kernel="linear", C=C, tol=0.05, device=context.device)
    svm = train(parameters, TrainingData.from_labels(X - mean, np.arange(len(X)) < len(positives)))
    weights, bias = svm.sign * svm.compute_linear_weights()[0], svm.sign * svm.intercept[0]
    return weights.astype(np.float32), float(bias - weights @ mean)
