"""Bounds the suboptimality of a fitted linear SVM, using only its fitted attributes.

With the dual coefficients c, w = Σ cᵢxᵢ and f(x) = w·x + b, the optimum lies between

    dual   = Σ (cᵢyᵢ − ε|cᵢ|) − ½‖w‖²
    primal = ½‖w‖² + C Σ loss(yᵢ, f(xᵢ))

A classifier has y = ±1, ε = 0 and the hinge loss. On unscaled columns, cancellation in w loses many
digits, so every sum is computed in np.longdouble.
"""

import itertools

import numpy as np
from sklearn.base import BaseEstimator, is_classifier


def compute_objectives(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the primal and dual objectives of a C-SVC or ε-SVR, with shape (binary SVMs, 2)."""
    X = X.astype(np.longdouble)
    coef_matrix = np.zeros((len(model.dual_coef_), len(y)), np.longdouble)
    coef_matrix[:, model.support_] = model.dual_coef_
    if not is_classifier(model):
        return np.array(
            [_compute_binary_objectives(model, X, y, coef_matrix[0], model.intercept_[0])]
        )
    class_indices = np.searchsorted(model.classes_, y)
    first_sign = -1 if len(model.classes_) == 2 else 1  # scikit-learn's convention
    pairs = itertools.combinations(range(len(model.classes_)), 2)
    objectives = []
    for (i, j), intercept in zip(pairs, model.intercept_, strict=True):
        is_in_pair = np.isin(class_indices, (i, j))
        is_first = class_indices[is_in_pair] == i
        dual_coef = np.where(is_first, coef_matrix[j - 1, is_in_pair], coef_matrix[i, is_in_pair])
        signs = np.where(is_first, first_sign, -first_sign)
        objectives.append(
            _compute_binary_objectives(model, X[is_in_pair], signs, dual_coef, intercept)
        )
    return np.array(objectives)


def _compute_binary_objectives(
    model: BaseEstimator, X: np.ndarray, y: np.ndarray, dual_coef: np.ndarray, intercept: float
) -> tuple[np.longdouble, np.longdouble]:
    w = dual_coef @ X
    decision_values = X @ w + intercept
    epsilon = 0 if is_classifier(model) else model.epsilon
    losses = 1 - y * decision_values if is_classifier(model) else abs(y - decision_values) - epsilon
    primal = w @ w / 2 + model.C * losses.clip(min=0).sum()
    return primal, dual_coef @ y - epsilon * abs(dual_coef).sum() - w @ w / 2
