"""Trains the rejectors: linear SVMs that drop most false proposals before the verifier runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cusvm_plates.plates._align import (
    COARSE_STAGES,
    SHAPE_NAMES,
    apply_regression,
    make_pass_through_rejectors,
)
from cusvm_plates.plates._image_batch import ImageBatch, Windows
from cusvm_plates.plates._model import PlateModel
from cusvm_plates.plates._pipeline import Pipeline
from cusvm_plates.plates.training.aligners import simulate_proposals
from cusvm_plates.plates.training.locator import fit_linear_svm, generate_negative_image
from cusvm_plates.plates.training.samples import Sample, TrainingContext
from cusvm_plates.plates.training.verifier import is_coarsely_aligned

REJECTOR_C = 0.05
FALSE_NEGATIVE_RATE = 0.004  # the fraction of plates that each rejector may drop
MAX_PROPOSALS_PER_IMAGE = 30
MIN_EXAMPLES_PER_CLASS = 200  # With fewer, a rejector accepts every window.


def train_rejectors(
    context: TrainingContext,
    model: PlateModel,
    samples: Sequence[Sample],
    negative_image_count: int,
) -> dict[str, list[np.ndarray]]:
    """Return a new `Aligner.gates`. A third of the plates is held out to set the thresholds."""

    def mine_negatives(rng: np.random.Generator, _: int) -> list[list[np.ndarray]]:
        """Return the features of one image's false proposals, by shape and stage."""
        batch = ImageBatch([generate_negative_image(rng, context, distractor_count=0)])
        proposals = Pipeline(model, batch).propose_windows(0)
        proposals = proposals[rng.permutation(len(proposals))[:MAX_PROPOSALS_PER_IMAGE]]
        return [
            _run_coarse_stages(model, batch, _select_shape(model, proposals, name), name)[0]
            for name in SHAPE_NAMES
        ]

    negatives_by_image = context.map_with_rng(
        "Mining false proposals", mine_negatives, range(negative_image_count)
    )
    batch, plates = context.make_batch(samples)
    rejectors = make_pass_through_rejectors()
    for shape_index, name in enumerate(SHAPE_NAMES):
        targets = _select_shape(model, plates, name)
        initial_quads = simulate_proposals(context.rng, context.catalogue, targets)
        initial = replace(targets, quads=initial_quads)
        features, quads = _run_coarse_stages(model, batch, initial, name)
        is_aligned = is_coarsely_aligned(quads, targets.quads)
        for stage_index in range(len(COARSE_STAGES)):
            positives = features[stage_index][is_aligned]
            negatives = np.concatenate(
                [by_shape[shape_index][stage_index] for by_shape in negatives_by_image]
            )
            if min(len(positives), len(negatives)) >= MIN_EXAMPLES_PER_CLASS:
                held_out, training = np.split(positives, [len(positives) // 3])
                weights, _ = fit_linear_svm(context, training, negatives, REJECTOR_C)
                bias = -np.quantile(held_out @ weights, FALSE_NEGATIVE_RATE)
                rejectors[name][stage_index][:] = np.append(weights, bias)
    return rejectors


def _select_shape(model: PlateModel, windows: Windows, shape_name: str) -> Windows:
    is_tall = model.catalogue.is_tall[windows.family_indices]
    return windows[is_tall == SHAPE_NAMES.index(shape_name)]


def _run_coarse_stages(
    model: PlateModel, batch: ImageBatch, windows: Windows, shape_name: str
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the input features of each coarse stage, and the quads after the last stage."""
    features, quads = [], windows.quads
    for descriptor, weights in zip(COARSE_STAGES, model.aligner.weights[shape_name], strict=True):
        features.append(batch.compute_hog(descriptor, windows.image_indices, quads))
        quads = apply_regression(quads, features[-1], weights)
    return features, quads
