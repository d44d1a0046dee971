"""Positive and negative examples for the character classifiers, from plates with known corners."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cusvm_plates.plates._classify import NEGATIVE_LABEL
from cusvm_plates.plates._geometry import UNIT_SQUARE, move_quads, project_points
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch
from cusvm_plates.plates._kinds import Catalogue, to_glyphs
from cusvm_plates.plates.training.classifiers import Examples
from cusvm_plates.plates.training.samples import Sample, TrainingContext

SHIFTED_NEGATIVES_PER_POSITIVE = 0.12


def jitter_quads(rng: np.random.Generator, quads: np.ndarray) -> np.ndarray:
    """Perturb character `quads` (n, 4, 2) by the typical residual error of the aligner."""
    x, y = (UNIT_SQUARE - 0.5).T
    shift_x, shift_y, scale_x, scale_y, shear = rng.normal(size=(5, len(quads), 1))
    jittered_x = x * (1 + 0.045 * scale_x) + 0.04 * shear * y + 0.035 * shift_x
    jittered_y = y * (1 + 0.035 * scale_y) + 0.028 * shift_y
    return move_quads(quads, 0.5 + np.stack([jittered_x, jittered_y], axis=-1))


@dataclass(frozen=True)
class CharacterWindows:
    """Labelled character windows in the images of an `ImageBatch`."""

    image_indices: np.ndarray  # (n,)
    quads: np.ndarray  # (n, 4, 2)
    is_inverted: np.ndarray  # (n,)
    labels: np.ndarray  # (n,)

    @classmethod
    def from_samples(cls, catalogue: Catalogue, samples: Sequence[Sample]) -> "CharacterWindows":
        """Return the slots of `samples`, whose images must be the first ones of the batch."""
        layouts = (catalogue.families[sample.family_index].layout for sample in samples)
        quads = [
            project_points(sample.quad[None], layout.windows)[0]
            for sample, layout in zip(samples, layouts, strict=True)
        ]
        image_indices = np.repeat(np.arange(len(samples)), [len(sample.text) for sample in samples])
        family_indices = np.array([sample.family_index for sample in samples], int)
        labels = np.array([*to_glyphs("".join(sample.text for sample in samples))], "U1")
        return cls(
            image_indices,
            np.concatenate([np.empty((0, 4, 2)), *quads]),
            catalogue.dark_ink[family_indices[image_indices]],
            labels,
        )

    def compute_examples(self, batch: ImageBatch, descriptor: Descriptor) -> Examples:
        features = batch.compute_hog(descriptor, self.image_indices, self.quads, self.is_inverted)
        return Examples(features, self.labels)

    def sample_training_windows(
        self, context: TrainingContext, classifier_name: str, max_per_class: int
    ) -> "CharacterWindows":
        """Return jittered positives and negatives for the "provinces" or "symbols" classifier."""
        rng, quads, labels = context.rng, self.quads, self.labels
        is_target = np.isin(labels, context.catalogue.classes[classifier_name])
        rows_by_class = (
            np.flatnonzero(is_target & (labels == label)) for label in np.unique(labels[is_target])
        )
        positive_rows = np.concatenate(
            [rng.permutation(rows)[:max_per_class] for rows in rows_by_class]
        )
        # A negative is shifted far off its slot, has the wrong ink polarity, or shows a character
        # of the other classifier.
        shifted_count = round(SHIFTED_NEGATIVES_PER_POSITIVE * len(positive_rows))
        other_count = shifted_count if classifier_name == "provinces" else shifted_count // 3
        shifted_rows, flipped_rows, other_rows = (
            rng.choice(np.flatnonzero(mask), row_count if mask.any() else 0)
            for mask, row_count in (
                (is_target, shifted_count),
                (is_target, shifted_count // 3),
                (~is_target, other_count),
            )
        )
        shape = (shifted_count, 1)
        distances = rng.choice([-1, 1], shape) * rng.uniform(0.3, 0.6, shape)
        shifts = np.where(
            rng.random(shape) < 0.6,
            distances * (1, 0),
            distances * (0, 1) + rng.uniform(-0.5, 0.5, shape) * (1, 0),
        )
        rows = np.concatenate([positive_rows, shifted_rows, flipped_rows, other_rows])
        shifted_quads = move_quads(quads[shifted_rows], UNIT_SQUARE + shifts[:, None])
        selected_quads = np.concatenate(
            [quads[positive_rows], shifted_quads, quads[flipped_rows], quads[other_rows]]
        )
        is_inverted = np.concatenate(
            [
                self.is_inverted[positive_rows],
                self.is_inverted[shifted_rows],
                ~self.is_inverted[flipped_rows],
                self.is_inverted[other_rows],
            ]
        )
        is_positive = np.arange(len(rows)) < len(positive_rows)
        return CharacterWindows(
            self.image_indices[rows],
            jitter_quads(rng, selected_quads),
            is_inverted,
            np.where(is_positive, labels[rows], NEGATIVE_LABEL),
        )


def build_character_examples(
    context: TrainingContext,
    samples: Sequence[Sample],
    descriptors: Mapping[str, Descriptor],
    max_per_class: Mapping[str, int],
) -> dict[str, Examples]:
    """Return examples for each classifier name in both `descriptors` and `max_per_class`."""
    batch, _ = context.make_batch(samples)
    windows = CharacterWindows.from_samples(context.catalogue, samples)
    examples = {}
    for name, max_count in max_per_class.items():
        if name in descriptors:
            selected = windows.sample_training_windows(context, name, max_count)
            examples[name] = selected.compute_examples(batch, descriptors[name])
    return examples
