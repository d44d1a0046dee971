"""Trains window classifiers: a PCA projection followed by an RBF SVM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from cusvm_plates.engine import Model, Parameters, TrainingData, train
from cusvm_plates.features import HogSpec
from cusvm_plates.plates._classify import (
    NEGATIVE_LABEL,
    Projection,
    WindowClassifier,
    standardize_rows,
)
from cusvm_plates.plates._image_batch import Descriptor

# Each component is divided by this power of its variance, so that small strokes contribute too.
WHITENING_EXPONENT = 0.15
MAX_PCA_ROW_COUNT = 20_000
# Scores are compared at a resolution of about 0.1, so a smaller tolerance would change no reading.
SVM_TOLERANCE = 0.02


@dataclass(frozen=True)
class ClassifierConfig:
    descriptor: Descriptor
    component_count: int
    C: float
    gamma: float
    multiclass: str = "ovr"

    @classmethod
    def from_classifier(cls, classifier: WindowClassifier) -> "ClassifierConfig":
        svm = _require_svm(classifier)
        settings = float(svm.parameters.C or 1), svm.kernel.gamma, svm.parameters.multiclass
        return cls(classifier.descriptor, svm.shape[1], *settings)

    def replace_settings(self, bins: int | None = None, **fields: Any) -> "ClassifierConfig":
        """Return a copy with another number of HOG `bins`, or other values of `fields`."""
        hog = self.descriptor.hog._replace(bins=bins or self.descriptor.hog.bins)
        return replace(self, descriptor=self.descriptor._replace(hog=hog), **fields)

    def train_svm(self, X: np.ndarray, labels: np.ndarray, device: str) -> Model:
        parameters = Parameters(
            C=self.C, gamma=self.gamma, tol=SVM_TOLERANCE, multiclass=self.multiclass
        )
        return train(replace(parameters, device=device), TrainingData.from_labels(X, labels))


def _require_svm(classifier: WindowClassifier) -> Model:
    if classifier.svm is None:
        raise ValueError(
            "Retraining needs a model whose classifiers are cusvm_plates SVMs; got "
            f"{type(classifier.estimator).__name__}."
        )
    return classifier.svm


DEFAULT_CONFIGS = {
    "verifier": ClassifierConfig(
        Descriptor(92, 32, HogSpec(8, 4), (0.05, 0.1)), component_count=56, C=4, gamma=1.0
    ),
    "provinces": ClassifierConfig(
        Descriptor(32, 48, HogSpec(12, 4, overall=1.0)), component_count=96, C=5, gamma=1.2
    ),
    "symbols": ClassifierConfig(
        Descriptor(24, 40, HogSpec(12, 4, overall=1.0)), component_count=64, C=8, gamma=0.6
    ),
}


@dataclass
class Examples:
    features: np.ndarray  # (n, feature_count)
    labels: np.ndarray  # (n,)

    @classmethod
    def concatenate(cls, groups: Sequence["Examples"]) -> "Examples":
        return cls(
            np.concatenate([group.features for group in groups]),
            np.concatenate([group.labels for group in groups]),
        )

    @classmethod
    def from_negatives(cls, features: np.ndarray) -> "Examples":
        return cls(features, np.full(len(features), NEGATIVE_LABEL))


def fit_projection(examples: Examples, component_count: int) -> Projection:
    """Fit a partially whitened PCA to an evenly spaced sample of the positive examples."""
    positive_rows = np.flatnonzero(examples.labels != NEGATIVE_LABEL)
    stride = len(positive_rows) // MAX_PCA_ROW_COUNT + 1
    X = standardize_rows(examples.features[positive_rows[::stride]])
    mean = X.mean(axis=0)
    X -= mean
    index_range = (max(len(mean) - component_count, 0), len(mean) - 1)
    variances, directions = scipy.linalg.eigh(
        (X.T @ X).astype(float) / len(X), subset_by_index=index_range
    )
    axes = directions[:, ::-1] * np.maximum(variances[::-1], 1e-9) ** -WHITENING_EXPONENT
    return Projection((mean @ axes).astype(np.float32), axes.astype(np.float32))


def project_features(projection: Projection, features: np.ndarray) -> np.ndarray:
    """Project `features`, and round to float16, in which model files store support vectors."""
    chunks = [projection(features[start : start + 4096]) for start in range(0, len(features), 4096)]
    return np.concatenate(chunks).astype(np.float16).astype(np.float32)


def train_classifier(
    classes: list[str], config: ClassifierConfig, examples: Examples, device: str
) -> WindowClassifier:
    projection = fit_projection(examples, config.component_count)
    svm = config.train_svm(project_features(projection, examples.features), examples.labels, device)
    return WindowClassifier(config.descriptor, projection, svm, classes)


def retrain_classifier(
    classifier: WindowClassifier,
    fit: Callable[[np.ndarray, np.ndarray], object],
    examples: Examples | None = None,
) -> WindowClassifier:
    """Return a classifier from `fit(X, y)` on the support vectors of `classifier` and `examples`.

    The support vectors determine the original SVM, so they can replace its training data.
    """
    svm = _require_svm(classifier)
    X, y = svm.vectors.astype(np.float32), np.repeat(svm.labels, svm.support_counts)
    if examples is not None and len(examples.labels):
        X = np.concatenate([X, project_features(classifier.projection, examples.features)])
        y = np.concatenate([y, examples.labels])
    return WindowClassifier(
        classifier.descriptor, classifier.projection, fit(X, y), classifier.names
    )
