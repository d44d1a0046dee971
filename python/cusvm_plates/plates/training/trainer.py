"""Runs the training steps in order, from scratch or to fine-tune an existing model."""

import functools
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cusvm_plates.files import ImageError, load_image
from cusvm_plates.plates._classify import WindowClassifier
from cusvm_plates.plates._image_batch import Descriptor
from cusvm_plates.plates._model import CONFIDENCE_FEATURE_COUNT, PlateModel
from cusvm_plates.plates.render.scenes import generate_photo
from cusvm_plates.plates.training.aligners import train_aligner
from cusvm_plates.plates.training.calibration import fit_calibration
from cusvm_plates.plates.training.characters import build_character_examples
from cusvm_plates.plates.training.classifiers import (
    DEFAULT_CONFIGS,
    ClassifierConfig,
    Examples,
    retrain_classifier,
    train_classifier,
)
from cusvm_plates.plates.training.datasets import Labelled
from cusvm_plates.plates.training.forced_alignment import (
    AlignmentResult,
    align_labels,
    erase_plates,
)
from cusvm_plates.plates.training.locator import train_locator
from cusvm_plates.plates.training.reduced_set import fit_reduced_set
from cusvm_plates.plates.training.rejectors import train_rejectors
from cusvm_plates.plates.training.samples import Sample, TrainingContext
from cusvm_plates.plates.training.verifier import (
    build_plate_examples,
    mine_character_negatives,
    mine_foreign_province_negatives,
    mine_plate_negatives,
)

CHARACTER_CLASSIFIER_NAMES = ("provinces", "symbols")
MIN_GENERATED_PLATE_COUNT = 500  # so that every layout has examples
HOLD_OUT_MODULUS = 10  # One real plate in this many is held out for the calibration.
# Fitting a reduced set takes seconds at any `size_factor`, and only speeds up reading, so small
# training runs skip it.
MIN_REDUCED_SET_SIZE_FACTOR = 0.5
# Until the calibration is fitted, the confidence depends only on the mean score (feature 2).
INITIAL_CALIBRATION = np.zeros((CONFIDENCE_FEATURE_COUNT + 1, 2))
INITIAL_CALIBRATION[2, 0] = 6
INITIAL_CALIBRATION[-1] = (-2, 9)


@dataclass
class Trainer:
    context: TrainingContext
    images: Sequence[Labelled]
    # Keyword arguments of ClassifierConfig.replace_settings for the character classifiers.
    overrides: Mapping[str, Any]
    size_factor: float = 1.0  # scales the number of examples in every step

    def __post_init__(self) -> None:
        self.error_messages: list[str] = []  # a message for each unreadable image
        self.configs = {
            name: self._apply_overrides(name, config) for name, config in DEFAULT_CONFIGS.items()
        }

    def _apply_overrides(self, name: str, config: ClassifierConfig) -> ClassifierConfig:
        if name not in CHARACTER_CLASSIFIER_NAMES:
            return config
        return config.replace_settings(**self.overrides)

    def _scale_count(self, example_count: int) -> int:
        return max(round(example_count * self.size_factor), 4)

    def train_from_scratch(self) -> PlateModel:
        """Train all stages.

        A bootstrap model is trained on generated plates, and locates the real plates by forced
        alignment. The final model is trained on both.
        """
        context, scale_count = self.context, self._scale_count
        model = self._create_untrained_model()
        context.set_backgrounds(self._load_initial_backgrounds())
        generated = context.generate_samples(max(scale_count(22_000), MIN_GENERATED_PLATE_COUNT))
        bootstrap = generated[: max(scale_count(5000), MIN_GENERATED_PLATE_COUNT)]
        model = replace(model, aligner=train_aligner(context, bootstrap, scale_count(10_000)))
        examples = build_character_examples(
            context, bootstrap, self._get_descriptors(), self._get_class_limits(130, 250)
        )
        model = self._train_character_classifiers(model, [examples])
        if not all(image.has_all_corners for image in self.images):
            model.locator = train_locator(context, bootstrap, scale_count(1500), scale_count(60))

        alignments = self.align_images(model)
        context.set_backgrounds(alignment.background for alignment in alignments)
        if not context.backgrounds:
            raise ValueError(
                "Training from scratch needs backgrounds: uncropped images in which all labelled "
                f"plates are found, or images without plates. None of the {len(self.images)} "
                "images qualifies."
            )
        real = [sample for alignment in alignments for sample in alignment.samples]
        held_out = [sample for sample in real if _is_held_out(sample)]
        real = [sample for sample in real if not _is_held_out(sample)]
        return self._train_final_model(model, generated, real, held_out)

    def _train_final_model(
        self, model: PlateModel, generated: list[Sample], real: list[Sample], held_out: list[Sample]
    ) -> PlateModel:
        context, scale_count = self.context, self._scale_count
        uncropped = [
            sample for sample in real if sample.image.shape[1] > 1.4 * np.ptp(sample.quad[:, 0])
        ]
        augmented = context.degrade_samples(real + 4 * uncropped)
        augmented += context.recomposite_samples(2 * real)
        recoloured = context.recolour_samples(real + 4 * uncropped)
        samples = generated + real + augmented + recoloured[::2]
        samples += context.degrade_samples(recoloured[1::2])
        model.aligner = train_aligner(context, samples, scale_count(50_000))
        model.locator = train_locator(
            context, samples + 3 * uncropped, scale_count(14_000), scale_count(500)
        )
        subset_indices = context.rng.permutation(len(samples))[: scale_count(17_000)]
        subset = [samples[index] for index in subset_indices]
        model.aligner.gates = train_rejectors(context, model, subset, scale_count(400))
        foreign = context.generate_foreign_samples(scale_count(2500))
        self._train_verifier(model, subset + uncropped)
        model = self._train_final_character_classifiers(model, generated, real, augmented, foreign)
        model.calibration = self._fit_calibration(model, held_out)
        return model

    def _train_verifier(self, model: PlateModel, samples: list[Sample]) -> None:
        context, config = self.context, self.configs["verifier"]
        groups = [build_plate_examples(context, model, samples, config.descriptor)]
        for hard in (False, True):
            groups.append(
                mine_plate_negatives(
                    context, model, config.descriptor, self._scale_count(700), 10, hard=hard
                )
            )
            model.verifier = self._train_classifier("verifier", config, groups)
        model.verifier = self._add_reduced_set(model.verifier, Examples.concatenate(groups))

    def _train_final_character_classifiers(
        self,
        model: PlateModel,
        generated: list[Sample],
        real: list[Sample],
        augmented: list[Sample],
        foreign: list[Sample],
    ) -> PlateModel:
        context = self.context
        sources = [
            (generated, self._get_class_limits(600, 800)),
            (real, self._get_class_limits(100, 250)),
            (augmented, self._get_class_limits(200, 450)),
        ]
        groups = [
            build_character_examples(context, samples, self._get_descriptors(), limits)
            for samples, limits in sources
            if samples
        ]
        groups.append(mine_character_negatives(context, model, self._scale_count(900)))
        groups.append({"provinces": mine_foreign_province_negatives(context, model, foreign)})
        model = self._train_character_classifiers(model, groups)
        for name in context.show_progress("Fitting the reduced sets", CHARACTER_CLASSIFIER_NAMES):
            examples = Examples.concatenate([group[name] for group in groups if name in group])
            setattr(model, name, self._add_reduced_set(getattr(model, name), examples))
        return model

    def _fit_calibration(self, model: PlateModel, held_out: list[Sample]) -> np.ndarray:
        context = self.context
        samples = held_out + context.degrade_samples(3 * held_out)
        samples += context.recomposite_samples(2 * held_out)
        samples += context.degrade_samples(context.recolour_samples(held_out))
        samples += context.generate_samples(self._scale_count(900))
        samples += context.generate_foreign_samples(self._scale_count(1200))
        return fit_calibration(context, model, samples, self._scale_count(900))

    def fine_tune(self, base: PlateModel) -> PlateModel:
        """Retrain the classifiers of `base` on its support vectors and on the new data.

        The locator, the aligner and the calibration are unchanged.
        """
        context = self.context
        context.catalogue = base.catalogue
        alignments = self.align_images(base)
        context.glyphs.prefer_real = True
        context.set_backgrounds(alignment.background for alignment in alignments)
        real = [sample for alignment in alignments for sample in alignment.samples]
        if not (real or context.glyphs.real_masks or context.backgrounds):
            raise ValueError(
                f"None of the labelled plates was found in the {len(self.images)} images."
            )
        # Oversample the few new plates, to balance them against thousands of support vectors.
        repeat_count = int(np.clip(300 // max(len(real), 1), 1, 8))
        samples = repeat_count * real + context.degrade_samples(repeat_count * real)
        if context.glyphs.real_masks:
            samples += context.generate_samples(self._scale_count(2000))
        descriptors = {name: getattr(base, name).descriptor for name in DEFAULT_CONFIGS}
        examples: dict[str, Examples] = {}
        verifier_groups = []
        if samples:
            limits = self._get_class_limits(300, 600)
            examples = build_character_examples(context, samples, descriptors, limits)
            subset = samples[: self._scale_count(4000)]
            verifier_groups.append(
                build_plate_examples(context, base, subset, descriptors["verifier"])
            )
        if context.backgrounds:
            image_count = min(2 * len(context.backgrounds), self._scale_count(300))
            verifier_groups.append(
                mine_plate_negatives(
                    context, base, descriptors["verifier"], image_count, 5, hard=True
                )
            )
        examples["verifier"] = Examples.concatenate(verifier_groups)
        model = replace(base)
        for name in context.show_progress("Training the classifiers", DEFAULT_CONFIGS):
            updated = self._update_classifier(
                getattr(base, name), name, examples.get(name), samples
            )
            has_same_features = updated.descriptor == descriptors[name]
            usable_examples = examples.get(name) if has_same_features else None
            setattr(model, name, self._add_reduced_set(updated, usable_examples))
        return model

    def _add_reduced_set(
        self, classifier: WindowClassifier, examples: Examples | None
    ) -> WindowClassifier:
        if self.size_factor < MIN_REDUCED_SET_SIZE_FACTOR:
            return classifier
        return fit_reduced_set(self.context.rng, classifier, examples)

    def _update_classifier(
        self, base: WindowClassifier, name: str, examples: Examples | None, samples: list[Sample]
    ) -> WindowClassifier:
        context = self.context
        config = self._apply_overrides(name, ClassifierConfig.from_classifier(base))
        if config.descriptor == base.descriptor:
            fit = functools.partial(config.train_svm, device=context.device)
            return retrain_classifier(base, fit, examples)
        warnings.warn(
            f"bins={config.descriptor.hog.bins} differs from the base model's "
            f"{base.descriptor.hog.bins}, so the {name} classifier is trained from scratch, on "
            "your data and generated plates. Check the result with `cusvm-plates evaluate`.",
            stacklevel=1,
        )
        sources = filter(None, [samples, context.generate_samples(self._scale_count(8000))])
        limits = self._get_class_limits(300, 600)
        groups = [
            build_character_examples(context, source, {name: config.descriptor}, limits)[name]
            for source in sources
        ]
        return self._train_classifier(name, config, groups)

    def _train_classifier(
        self, name: str, config: ClassifierConfig, groups: list[Examples]
    ) -> WindowClassifier:
        classes = self.context.catalogue.classes[name]
        return train_classifier(classes, config, Examples.concatenate(groups), self.context.device)

    def align_images(self, model: PlateModel) -> list[AlignmentResult]:
        """Run forced alignment on `images`. Record unreadable images, and warn of missed labels."""

        def align_image(rng: np.random.Generator, image: Labelled) -> AlignmentResult | str:
            try:
                return align_labels(rng, model, image)
            except (ImageError, OSError) as error:
                return str(error)

        results = self.context.map_with_rng("Finding the labelled plates", align_image, self.images)
        self.error_messages = [result for result in results if isinstance(result, str)]
        alignments = [result for result in results if isinstance(result, AlignmentResult)]
        missed = [
            f"{text} in {alignment.source.path}"
            for alignment in alignments
            for text in alignment.missed_texts
        ]
        if missed:
            label_count = sum(len(alignment.source.texts) for alignment in alignments)
            warnings.warn(
                f"{len(missed)} of {label_count} labelled plates were not found, and are left out. "
                f"Check their text, or give their corners: {', '.join(missed[:5])}",
                stacklevel=1,
            )
        return alignments

    def _load_initial_backgrounds(self) -> list[np.ndarray | None]:
        """Return the images whose plates all have labelled corners, with those plates erased.

        If there are no such images, return generated scenes instead.
        """

        def load_background(_: np.random.Generator, image: Labelled) -> np.ndarray | None:
            try:
                quads = [corners for corners in image.corners if corners is not None]
                return erase_plates(load_image(image.path), quads)
            except (ImageError, OSError):
                return None  # `align_images` reports the error later.

        images = [image for image in self.images if image.has_all_corners]
        if images:
            return self.context.map_with_rng("Loading backgrounds", load_background, images)
        scenes = (generate_photo(4, seed=seed) for seed in range(20))
        return [
            erase_plates(scene, [plate.corners for plate in plates]) for scene, plates in scenes
        ]

    def _get_descriptors(self) -> dict[str, Descriptor]:
        return {name: self.configs[name].descriptor for name in CHARACTER_CLASSIFIER_NAMES}

    def _get_class_limits(self, per_province: int, per_symbol: int) -> dict[str, int]:
        """Return the scaled maximum number of examples per class, by classifier name."""
        return {
            "provinces": self._scale_count(per_province),
            "symbols": self._scale_count(per_symbol),
        }

    def _train_character_classifiers(
        self, model: PlateModel, groups: list[dict[str, Examples]]
    ) -> PlateModel:
        title = "Training the character classifiers"
        classifiers = {
            name: self._train_classifier(
                name, self.configs[name], [group[name] for group in groups if name in group]
            )
            for name in self.context.show_progress(title, CHARACTER_CLASSIFIER_NAMES)
        }
        return replace(model, **classifiers)

    def _create_untrained_model(self) -> PlateModel:
        """Return a model whose five trainable stages are None until they are assigned."""
        fields: list[Any] = [None] * 5 + [INITIAL_CALIBRATION, self.context.catalogue]
        return PlateModel(*fields)


def _is_held_out(sample: Sample) -> bool:
    """Split by a hash of the text, so that all images of one plate are on the same side."""
    return zlib.crc32(sample.text.encode()) % HOLD_OUT_MODULUS == 0
