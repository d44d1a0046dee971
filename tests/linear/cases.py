"""The settings and data on which the linear SVMs are compared with LIBLINEAR."""

import cusvm_plates
import numpy as np
import pytest
import sklearn.svm

SETTINGS = {
    "squared_hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "l1": ("LinearSVC", {"penalty": "l1"}),
    "tube": ("LinearSVR", {"epsilon": 0.2}),
    "squared_tube": ("LinearSVR", {"epsilon": 0.2, "loss": "squared_epsilon_insensitive"}),
}
parametrize_settings = pytest.mark.parametrize("setting", SETTINGS)


def make_model(setting, **options):
    class_name, defaults = SETTINGS[setting]
    return getattr(cusvm_plates, f"GPU{class_name}")(**defaults | options)


def make_reference(setting, **options):
    class_name, defaults = SETTINGS[setting]
    return getattr(sklearn.svm, class_name)(random_state=0, **defaults | options)


def make_data(setting, row_count=120, column_count=9, class_count=3, density=1.0):
    """Return rows of about unit norm, and noisy labels or targets."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    X *= (rng.random(X.shape) < density) / np.sqrt(density * column_count)
    scores = X @ rng.normal(size=(column_count, class_count))
    scores += 0.3 * rng.normal(size=scores.shape)
    return X, scores[:, 0] + 1 if "tube" in setting else scores.argmax(axis=1)
