"""Builds the verifier's examples, and mines hard negatives for all window classifiers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    compute_quad_widths,
    is_plausible_plate,
    move_quads,
    project_points,
)
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch, Windows
from cusvm_plates.plates._model import PlateModel
from cusvm_plates.plates._pipeline import Pipeline
from cusvm_plates.plates._recognition import compute_verifier_scores
from cusvm_plates.plates.training.aligners import simulate_proposals
from cusvm_plates.plates.training.classifiers import Examples
from cusvm_plates.plates.training.locator import generate_negative_image
from cusvm_plates.plates.training.samples import Sample, TrainingContext

MAX_CORNER_ERROR_WIDTHS = 0.11  # of a successful coarse alignment
WINDOWS_PER_FOREIGN_PLATE = 3  # The hardest third of all these windows is kept.


def is_coarsely_aligned(quads: np.ndarray, true_quads: np.ndarray) -> np.ndarray:
    """Return a mask (n,) of the `quads` (n, 4, 2) whose corners are all near `true_quads`."""
    errors = np.linalg.norm(quads - true_quads, axis=2).max(axis=1)
    return np.asarray(errors <= MAX_CORNER_ERROR_WIDTHS * compute_quad_widths(true_quads))


def build_plate_examples(
    context: TrainingContext, model: PlateModel, samples: Sequence[Sample], descriptor: Descriptor
) -> Examples:
    """Return the verifier's positives, at the quads that coarse alignment produces.

    Failed alignments and a random 10% of the others use the true quad instead.
    """
    batch, plates = context.make_batch(samples)
    proposals = replace(plates, quads=simulate_proposals(context.rng, context.catalogue, plates))
    aligned = model.align_windows(batch, proposals, fine=False)
    has_failed = ~is_coarsely_aligned(aligned.quads, plates.quads)
    use_true_quad = has_failed | (context.rng.random(len(plates)) < 0.1)
    quads = np.where(use_true_quad[:, None, None], plates.quads, aligned.quads)
    labels = np.array(context.catalogue.classes["verifier"])[plates.family_indices]
    return Examples(batch.compute_hog(descriptor, plates.image_indices, quads), labels)


def mine_plate_negatives(
    context: TrainingContext,
    model: PlateModel,
    descriptor: Descriptor,
    image_count: int,
    max_per_image: int,
    *,
    hard: bool,
) -> Examples:
    """Return the top proposals in negative images, by verifier score if `hard`, else locator's."""

    def mine_image(rng: np.random.Generator, _: int) -> np.ndarray:
        image = generate_negative_image(rng, context, distractor_count=int(rng.integers(3)))
        batch = ImageBatch([image])
        windows = model.align_windows(batch, Pipeline(model, batch).propose_windows(0), fine=False)
        windows = windows[is_plausible_plate(windows.quads)]
        features = batch.compute_hog(descriptor, windows.image_indices, windows.quads)
        if hard and len(features):
            features = features[np.argsort(-model.verifier.score_features(features).max(axis=1))]
        return features[:max_per_image]

    chunks = context.map_with_rng("Mining false plates", mine_image, range(image_count))
    return Examples.from_negatives(np.concatenate(chunks))


def mine_character_negatives(
    context: TrainingContext, model: PlateModel, image_count: int
) -> dict[str, Examples]:
    """Return slots of the most confident readings in negative images, by classifier name.

    Distractor text contains real letters and digits, so it yields only province negatives.
    """

    def mine_image(rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        has_distractors = index % 3 > 0
        image = generate_negative_image(rng, context, distractor_count=4 * has_distractors)
        batch = ImageBatch([image])
        features = {
            name: [np.empty((0, getattr(model, name).descriptor.feature_count), np.float32)]
            for name in ("provinces", "symbols")
        }
        for reading in Pipeline(model, batch).read_scenes()[:3]:
            family = model.catalogue.families[reading.family_index]
            slot_quads = project_points(reading.quad[None], family.layout.windows)[0]
            province_slot = model.catalogue.get_province_slot(reading.family_index)
            for name, quads in (
                ("provinces", slot_quads[[province_slot]]),
                ("symbols", slot_quads[:0] if has_distractors else slot_quads[1::2]),
            ):
                descriptor = getattr(model, name).descriptor
                features[name].append(
                    batch.compute_hog(descriptor, np.zeros(len(quads), int), quads, family.dark_ink)
                )
        return {name: np.concatenate(chunks) for name, chunks in features.items()}

    results = context.map_with_rng("Mining false characters", mine_image, range(image_count))
    return {
        name: Examples.from_negatives(np.concatenate([result[name] for result in results]))
        for name in results[0]
    }


def mine_foreign_province_negatives(
    context: TrainingContext, model: PlateModel, samples: Sequence[Sample]
) -> Examples:
    """Return the letters, bands and badges of foreign plates with the highest province scores."""
    catalogue = context.catalogue
    batch, plates = context.make_batch(samples)
    repeated = Windows.concatenate([plates] * WINDOWS_PER_FOREIGN_PLATE)
    windows = _align_to_foreign_plates(context, model, batch, repeated)
    scores = compute_verifier_scores(model, batch, windows)
    has_province = np.array([mask[:, 0].any() for mask in catalogue.slot_classes])
    scores += context.rng.normal(0, 0.2, scores.shape)  # Sometimes select the next best families.
    is_eligible = has_province & ~catalogue.is_tall
    windows.family_indices = np.where(is_eligible, scores, -np.inf).argmax(axis=1)
    windows = model.align_windows(batch, windows, fine=True)
    windows = windows[is_plausible_plate(windows.quads)]
    province_quads = np.array(
        [
            family.layout.windows[catalogue.get_province_slot(index)]
            for index, family in enumerate(catalogue.families)
        ]
    )
    features = batch.compute_hog(
        model.provinces.descriptor,
        windows.image_indices,
        move_quads(windows.quads, province_quads[windows.family_indices]),
        catalogue.dark_ink[windows.family_indices],
    )
    hardest_rows = np.argsort(-model.provinces.score_features(features).max(axis=1))[: len(samples)]
    return Examples.from_negatives(features[hardest_rows])


def _align_to_foreign_plates(
    context: TrainingContext, model: PlateModel, batch: ImageBatch, plates: Windows
) -> Windows:
    """Coarsely align a proposal on a random section of each plate, since foreign ones are wider."""
    rng = context.rng
    width_fractions = rng.uniform(0.7, 1, (len(plates), 1))
    x = UNIT_SQUARE[:, 0] * width_fractions + (1 - width_fractions) * rng.random((len(plates), 1))
    sections = np.stack(np.broadcast_arrays(x, UNIT_SQUARE[:, 1]), axis=-1)
    plates = replace(plates, quads=move_quads(plates.quads, sections))
    plates.quads = simulate_proposals(rng, context.catalogue, plates)
    aligned = model.align_windows(batch, plates, fine=False)
    return aligned[is_plausible_plate(aligned.quads)]
