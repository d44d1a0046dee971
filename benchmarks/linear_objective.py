"""LIBLINEAR's primal objective, computed from an estimator's public attributes."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight


def compute_linear_objective(model, X, y, sample_weight=None) -> float:
    """Return the sum of the objectives of all the model's problems."""
    coef = np.atleast_2d(model.coef_)
    intercept = np.zeros(len(coef)) + model.intercept_
    scores, y = X @ coef.T + intercept, np.asarray(y)[:, None]
    cost = model.C * np.reshape(1.0 if sample_weight is None else sample_weight, (-1, 1))
    if is_classifier(model):
        weights = compute_class_weight(
            model.class_weight, classes=model.classes_, y=y[:, 0], sample_weight=sample_weight
        )
        is_positive = y == model.classes_[-len(coef) :]
        losses = np.maximum(1 - np.where(is_positive, scores, -scores), 0)
        cost = cost * np.where(is_positive, weights[-len(coef) :], weights[0] ** (len(coef) == 1))
    else:
        losses = np.maximum(abs(scores - y) - model.epsilon, 0)
    w = np.append(coef, intercept / model.intercept_scaling)
    penalty = abs(w).sum() if getattr(model, "penalty", "l2") == "l1" else w @ w / 2
    return float(penalty + (cost * losses ** (2 if "squared" in model.loss else 1)).sum())
