"""Window classification: HOG features, a PCA projection, and a classifier."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.engine import Model
from cusvm_plates.plates._image_batch import Descriptor

NEGATIVE_LABEL = ""  # the label of a window that shows none of the classes
UNSEEN_CLASS_SCORE = -9.0  # the score of a class that had no training examples


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit L2 norm."""
    return np.asarray(rows / np.sqrt(np.vecdot(rows, rows) + 1e-12)[:, None])


def standardize_rows(features: np.ndarray) -> np.ndarray:
    """Give each row zero mean and unit L2 norm."""
    return normalize_rows(features - features.mean(axis=1, keepdims=True))


@set_module("cusvm_plates.plates")
@dataclass
class Projection:
    """A PCA projection of standardised features."""

    mean: np.ndarray  # (component_count,): the mean of the projected training features
    axes: np.ndarray  # (feature_count, component_count)

    @functools.cached_property
    def _centring_axes(self) -> np.ndarray:
        """`axes` with zero-mean columns, so that projecting a row also subtracts its mean.

        An extra last column is the constant unit vector. The square of a row's projection onto it
        is the amount by which centring reduces the row's squared norm.
        """
        constant = np.full(len(self.axes), len(self.axes) ** -0.5, self.axes.dtype)
        return np.ascontiguousarray(np.column_stack([self.axes - self.axes.mean(axis=0), constant]))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map `features` (n, feature_count) to unit vectors (n, component_count).

        This equals `normalize_rows(standardize_rows(features) @ axes - mean)`, but does not copy
        `features`.
        """
        projected = features @ self._centring_axes
        squared_norms = np.maximum(np.vecdot(features, features) - projected[:, -1] ** 2, 1e-12)
        return normalize_rows(projected[:, :-1] / np.sqrt(squared_norms)[:, None] - self.mean)


@set_module("cusvm_plates.plates")
class Sketch(NamedTuple):
    """A reduced-set approximation of an SVM: a few hundred centres, at about 5% of its cost."""

    centres: np.ndarray  # (centre_count, component_count)
    weights: np.ndarray  # (centre_count, class_count)
    bias: np.ndarray  # (class_count,)

    @staticmethod
    def compute_kernel(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return exp(2 x·c - 2), which for unit vectors is the RBF kernel with gamma = 1."""
        return np.asarray(np.exp(2 * X @ centres.T - 2))

    def compute_margins(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.compute_kernel(X, self.centres) @ self.weights + self.bias)


@set_module("cusvm_plates.plates")
class WindowClassifier:
    """Scores windows for each class in `names`: about 1 for a clear match, and -1 for a mismatch.

    `estimator` is an engine `Model`, or any fitted scikit-learn classifier.
    """

    device: str = "auto"
    n_jobs: int | None = None
    sketch: Sketch | None = None

    def __init__(
        self, descriptor: Descriptor, projection: Projection, estimator: Any, names: list[str]
    ) -> None:
        self.descriptor = descriptor
        self.projection = projection
        self.estimator = estimator
        self.names = names
        labels = self.labels.tolist()
        # The column of each name in the estimator's output, or -1 if it was not trained on it.
        self._columns = np.array([labels.index(name) if name in labels else -1 for name in names])

    @property
    def labels(self) -> np.ndarray:
        is_engine_model = isinstance(self.estimator, Model)
        return np.asarray(self.estimator.labels if is_engine_model else self.estimator.classes_)

    @property
    def svm(self) -> Model | None:
        model = getattr(self.estimator, "model_", self.estimator)
        return model if isinstance(model, Model) else None

    def score_features(self, features: np.ndarray) -> np.ndarray:
        """Return the exact scores (n, len(names)) of HOG `features` (n, feature_count)."""
        return self.score_exact(self.projection(features))

    def score_exact(self, X: np.ndarray) -> np.ndarray:
        """Return the scores (n, len(names)) of projected features `X` (n, component_count)."""
        return self._margins_to_scores(self.compute_margins(X))

    def score_approximate(self, X: np.ndarray) -> np.ndarray:
        """Like `score_exact`, but use the reduced set if there is one. Its error is about 0.2."""
        return self._margins_to_scores((self.sketch or self).compute_margins(X).astype(float))

    def _margins_to_scores(self, margins: np.ndarray) -> np.ndarray:
        if self.labels[0] == NEGATIVE_LABEL:  # The empty string sorts first.
            margins = margins - np.maximum(margins[:, :1], 0)
        return np.where(self._columns >= 0, margins[:, self._columns], UNSEEN_CLASS_SCORE)

    def compute_margins(self, X: np.ndarray) -> np.ndarray:
        """Return one margin per class, with shape (n, len(labels))."""
        if svm := self.svm:
            is_pairwise = svm.strategy.name == "ovo"
            values = svm.compute_decision_function(
                X, self.device, self.n_jobs, by_output=is_pairwise
            )
            # A class tree returns negated losses, which are at most 0. Shift them to margins.
            values = values + svm.strategy.margin
        elif hasattr(self.estimator, "decision_function"):
            is_pairwise = getattr(self.estimator, "decision_function_shape", None) == "ovo"
            values = np.asarray(self.estimator.decision_function(X))
        else:
            return np.asarray(2 * self.estimator.predict_proba(X) - 1)
        if values.ndim == 1:
            return np.stack([-values, values], axis=1)
        return _compute_min_pairwise_margins(values, len(self.labels)) if is_pairwise else values


def _compute_min_pairwise_margins(values: np.ndarray, class_count: int) -> np.ndarray:
    """Reduce one-vs-one `values` (n, pair_count) to each class's minimum margin (n, class_count).

    Unlike a vote count, the minimum margin measures the confidence of a decision.
    """
    margins = np.full((len(values), class_count, class_count), np.inf)
    first, second = np.triu_indices(class_count, 1)
    margins[:, first, second], margins[:, second, first] = values, -values
    return np.asarray(margins.min(axis=2))
