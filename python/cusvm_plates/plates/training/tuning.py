"""Hyperparameter search for the character classifiers (Yang and Zhang), and its settings file."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from cusvm_plates.features import MAX_HOG_BINS
from cusvm_plates.files import PathLike, atomic_write
from cusvm_plates.plates._geometry import UNIT_SQUARE
from cusvm_plates.plates._image_batch import ImageBatch
from cusvm_plates.plates.training.characters import CharacterWindows
from cusvm_plates.plates.training.classifiers import (
    DEFAULT_CONFIGS,
    fit_projection,
    project_features,
)
from cusvm_plates.plates.training.samples import Sample, TrainingContext
from cusvm_plates.plates.training.trainer import CHARACTER_CLASSIFIER_NAMES

# The features are unit vectors, so outside this range of gamma the kernel is near 1 or 0 for all
# pairs.
TUNING_RANGES = {"bins": (1, 36), "C": (0.1, 100.0, "log"), "gamma": (0.05, 5.0, "log")}


class TuningWindows:
    """The training windows of both character classifiers, with a cache of their features.

    At most `max_character_count` characters are sampled from the plates in `samples` and the
    (label, image) pairs in `character_crops`.
    """

    def __init__(
        self,
        context: TrainingContext,
        samples: Sequence[Sample],
        character_crops: Sequence[tuple[str, np.ndarray]],
        max_character_count: int,
    ) -> None:
        crops = [crop for _, crop in character_crops]
        self._images = [*(sample.image for sample in samples), *crops]
        crop_windows = CharacterWindows(
            len(samples) + np.arange(len(crops)),
            np.reshape([UNIT_SQUARE * crop.shape[1::-1] for crop in crops], (-1, 4, 2)),
            np.zeros(len(crops), bool),
            np.array([label for label, _ in character_crops], "U1"),
        )
        plate_windows = CharacterWindows.from_samples(context.catalogue, samples)
        columns = [
            *map(np.concatenate, zip(astuple(plate_windows), astuple(crop_windows), strict=True))
        ]
        rows = context.rng.permutation(len(columns[0]))[: max(max_character_count, 0)]
        selected = CharacterWindows(*(column[rows] for column in columns))
        self._windows = {
            name: selected.sample_training_windows(context, name, max_character_count)
            for name in CHARACTER_CLASSIFIER_NAMES
            if np.isin(selected.labels, context.catalogue.classes[name]).any()
        }
        if not self._windows:
            raise ValueError(
                f"There are no characters to tune on: the data has {len(columns[0])}, and the "
                f"limit is {max_character_count}."
            )
        self.labels = np.concatenate([windows.labels for windows in self._windows.values()])
        window_counts = [len(windows.labels) for windows in self._windows.values()]
        self.classifier_names = np.repeat([*self._windows], window_counts)
        self._worker_count = context.worker_count
        self._feature_cache: dict[tuple[str, int], np.ndarray] = {}

    def __sklearn_clone__(self) -> Self:
        return self  # All candidates share the feature cache.

    def get_features(self, name: str, bins: int, rows: np.ndarray) -> np.ndarray:
        """Return the projected features of the windows `rows`, which belong to classifier `name`.

        All folds share one projection, because it does not depend on the character labels.
        """
        if (name, bins) not in self._feature_cache:
            config = DEFAULT_CONFIGS[name].replace_settings(bins)
            batch = ImageBatch(self._images, thread_count=self._worker_count)
            examples = self._windows[name].compute_examples(batch, config.descriptor)
            projection = fit_projection(examples, config.component_count)
            self._feature_cache[name, bins] = project_features(projection, examples.features)
        return self._feature_cache[name, bins][rows - np.argmax(self.classifier_names == name)]


@dataclass(repr=False, eq=False)
class CharacterClassifiers(ClassifierMixin, BaseEstimator):
    """Both character classifiers as one estimator, built as `cusvm-plates train` builds them.

    `X` has shape (n, 1), and holds indices into `windows`.
    """

    windows: TuningWindows
    device: str = "auto"
    bins: int = DEFAULT_CONFIGS["symbols"].descriptor.hog.bins
    C: float = DEFAULT_CONFIGS["symbols"].C
    gamma: float = DEFAULT_CONFIGS["symbols"].gamma

    def _split_by_classifier(self, X: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
        """Return (name, mask of its rows in `X`, their features) for each classifier."""
        names = self.windows.classifier_names[X[:, 0]]
        return [
            (name, names == name, self.windows.get_features(name, self.bins, X[names == name, 0]))
            for name in np.unique(names).tolist()
        ]

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.models_ = {
            name: DEFAULT_CONFIGS[name]
            .replace_settings(self.bins, C=self.C, gamma=self.gamma)
            .train_svm(features, y[mask], self.device)
            for name, mask, features in self._split_by_classifier(X)
            if len(set(y[mask])) > 1
        }
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predict labels. A classifier that had fewer than two classes in `fit` predicts "?"."""
        predictions = np.full(len(X), "?")
        for name, mask, features in self._split_by_classifier(X):
            if name in self.models_:
                predictions[mask] = self.models_[name].predict(features, self.device)
        return predictions


def write_settings(path: PathLike, settings: dict[str, Any], accuracy: float) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(settings | {"accuracy": accuracy}, indent=1).encode() + b"\n")


def read_settings(path: PathLike) -> dict[str, Any]:
    try:
        settings = json.loads(Path(path).read_bytes())
        bins, C, gamma = int(settings["bins"]), float(settings["C"]), float(settings["gamma"])
    except (ValueError, TypeError, KeyError, OverflowError):
        raise ValueError(f"{path} must be JSON with the numbers bins, C and gamma.") from None
    if not (0 < bins <= MAX_HOG_BINS and 0 < min(C, gamma) <= max(C, gamma) < np.inf):
        raise ValueError(
            f"{path} must have bins from 1 to {MAX_HOG_BINS}, and a finite positive C and gamma; "
            "got "
            f"bins={bins}, C={C}, gamma={gamma}."
        )
    return {"bins": bins, "C": C, "gamma": gamma}
