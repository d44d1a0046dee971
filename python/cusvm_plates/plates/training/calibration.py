"""Calibrates the confidence of readings on held-out plates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from cusvm_plates.plates._geometry import compute_quad_widths
from cusvm_plates.plates._image_batch import ImageBatch
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates._model import PlateModel
from cusvm_plates.plates._pipeline import Pipeline, get_alternative_layouts
from cusvm_plates.plates.training.locator import generate_negative_image
from cusvm_plates.plates.training.samples import Sample, TrainingContext

ALTERNATIVE_LAYOUT_PROBABILITY = 0.4
SAMPLE_WEIGHT = 3.0  # relative to the L2 penalty, like an SVM's C


class CalibrationExample(NamedTuple):
    features: np.ndarray  # (CONFIDENCE_FEATURE_COUNT,)
    is_on_plate: bool
    is_correct: bool


def fit_calibration(
    context: TrainingContext,
    model: PlateModel,
    samples: Sequence[Sample],
    negative_image_count: int,
) -> np.ndarray:
    """Return a new `PlateModel.calibration`. A sample with an empty text is a foreign plate."""

    def collect_examples(
        rng: np.random.Generator, sample: Sample | None
    ) -> list[CalibrationExample]:
        if sample is None:
            image = generate_negative_image(rng, context, distractor_count=4)
            return [
                CalibrationExample(reading.confidence_features, False, False)
                for reading in Pipeline(model, ImageBatch([image])).read_scenes()
                if reading.confidence
            ]
        pipeline, width = (
            Pipeline(model, ImageBatch([sample.image])),
            compute_quad_widths(sample.quad),
        )
        is_crop = sample.image.shape[1] < 1.3 * width
        readings = pipeline.read_crops() if is_crop else pipeline.read_scenes()
        # Readings in a wrong layout compete with the correct one, so they need calibration too.
        if readings and sample.text and rng.random() < ALTERNATIVE_LAYOUT_PROBABILITY:
            others = pipeline.read_windows(get_alternative_layouts(model.catalogue, readings[0]))
            readings = readings + sorted(others, key=lambda reading: -reading.mean_score)[:1]
        return [
            CalibrationExample(
                reading.confidence_features,
                bool(sample.text and abs(reading.quad - sample.quad).max() < 0.25 * width),
                to_glyphs(reading.text) == to_glyphs(sample.text),
            )
            for reading in readings
            if reading.confidence  # It is zero if the colour check has rejected the reading.
        ]

    groups = context.map_with_rng(
        "Calibrating", collect_examples, [*samples, *[None] * negative_image_count]
    )
    features, is_on_plate, is_correct = map(
        np.array, zip(*(example for group in groups for example in group), strict=True)
    )
    is_on_plate |= is_correct
    plate_weights = _fit_logistic(features, is_on_plate)
    text_weights = _fit_logistic(features[is_on_plate], is_correct[is_on_plate])
    return np.column_stack([plate_weights, text_weights])


def _fit_logistic(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return weights (d + 1,), intercept last, for `features` (n, d) and boolean `labels` (n,)."""
    # Add the mean row with each label, so that a small set without errors cannot give certainty.
    X = np.vstack([features, np.tile(features.mean(axis=0), (2, 1))])
    weights = np.full(len(X), SAMPLE_WEIGHT)
    regression = LogisticRegression(max_iter=1000).fit(X, np.append(labels, [False, True]), weights)
    return np.append(regression.coef_[0], regression.intercept_)
