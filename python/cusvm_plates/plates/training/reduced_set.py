"""Fits a reduced-set approximation of an SVM (Burges, 1996) by gradient descent."""

import copy

import numpy as np
import scipy.linalg

from cusvm_plates.plates._classify import Sketch, WindowClassifier, normalize_rows
from cusvm_plates.plates.training.classifiers import Examples, project_features

CENTRE_COUNT = 512
MIN_SUPPORT_VECTORS_PER_CENTRE = 4  # A smaller SVM is fast enough without an approximation.
STEP_COUNT = 5000
WARM_UP_STEP_COUNT = 50
BATCH_SIZE = 256
MAX_LEARNING_RATE = 0.012
RIDGE_ALPHA = 0.02
# A class whose exact and approximate margins are both below this cannot be selected, so its error
# has a lower weight.
LOW_MARGIN_THRESHOLD = -0.8
LOW_MARGIN_WEIGHT = 0.1


def fit_reduced_set(
    rng: np.random.Generator, classifier: WindowClassifier, examples: Examples | None
) -> WindowClassifier:
    """Return a copy of `classifier` with a reduced set, if it is a large one-vs-rest SVM.

    Its training `examples` are optional, and make the approximation more accurate.
    """
    svm = classifier.svm
    min_vector_count = MIN_SUPPORT_VECTORS_PER_CENTRE * CENTRE_COUNT
    if svm is None or svm.strategy.name != "ovr" or len(svm.vectors) < min_vector_count:
        return classifier
    # Support vectors supply hard examples, mixtures within a class supply easy ones, and mixtures
    # of arbitrary rows resemble windows that show no class.
    vectors, class_sizes = svm.vectors.astype(np.float32), np.asarray(svm.support_counts)
    class_starts = np.repeat(np.cumsum(class_sizes) - class_sizes, class_sizes)
    same_class_rows = class_starts + rng.integers(class_sizes.repeat(class_sizes))
    chunks = [vectors, _mix_rows(rng, vectors, vectors[same_class_rows])]
    if examples is not None and len(examples.labels):
        chunks.append(project_features(classifier.projection, examples.features))
    X = np.concatenate(chunks)
    X = rng.permutation(np.concatenate([X, _mix_rows(rng, X, rng.permutation(X))[::2]]))
    margins = classifier.compute_margins(X).astype(np.float32)
    classifier = copy.copy(classifier)
    classifier.sketch = _run_adam(rng, _initialize_reduced_set(rng, X, margins), X, margins)
    return classifier


def _mix_rows(rng: np.random.Generator, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return normalize_rows(rows + rng.uniform(0.1, 1, (len(rows), 1)).astype(np.float32) * others)


def _initialize_reduced_set(rng: np.random.Generator, X: np.ndarray, margins: np.ndarray) -> Sketch:
    """Use random rows of `X` (n, d) as centres, and ridge-regress `margins` (n, class_count)."""
    centres, rows = X[rng.choice(len(X), CENTRE_COUNT, replace=False)], slice(30 * CENTRE_COUNT)
    K, mean_margin = Sketch.compute_kernel(X[rows], centres), margins[rows].mean(axis=0)
    kernel_mean = K.mean(axis=0)
    K -= kernel_mean
    gram = (K.T @ K).astype(float) + RIDGE_ALPHA * np.eye(CENTRE_COUNT)
    weights = scipy.linalg.solve(gram, K.T @ (margins[rows] - mean_margin), assume_a="pos")
    bias = mean_margin - kernel_mean @ weights
    return Sketch(centres, weights.astype(np.float32), bias.astype(np.float32))


def _run_adam(
    rng: np.random.Generator, reduced_set: Sketch, X: np.ndarray, margins: np.ndarray
) -> Sketch:
    """Minimise the squared error of the margins with Adam (Kingma and Ba, 2015), in place."""
    first_moments = [np.zeros_like(parameter) for parameter in reduced_set]
    second_moments = [np.zeros_like(parameter) for parameter in reduced_set]
    for step in range(1, STEP_COUNT + 1):
        rows = rng.integers(len(X), size=BATCH_SIZE)
        X_batch, targets = X[rows], margins[rows]
        K = Sketch.compute_kernel(X_batch, reduced_set.centres)
        predictions = K @ reduced_set.weights + reduced_set.bias
        errors = predictions - targets
        errors[np.maximum(predictions, targets) < LOW_MARGIN_THRESHOLD] *= LOW_MARGIN_WEIGHT
        # Adam is invariant to the scale of a gradient, so constant factors are omitted.
        gradients = ((errors @ reduced_set.weights.T * K).T @ X_batch, K.T @ errors, errors.sum(0))
        learning_rate = MAX_LEARNING_RATE * min(step / WARM_UP_STEP_COUNT, 1 - step / STEP_COUNT)
        for parameter, gradient, first_moment, second_moment in zip(
            reduced_set, gradients, first_moments, second_moments, strict=True
        ):
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += max(0.01, 1 / step) * (gradient * gradient - second_moment)
            parameter -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-8)
    return reduced_set
