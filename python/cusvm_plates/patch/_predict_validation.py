"""A fast path for scikit-learn's input validation, which is most of a prediction of a few rows."""

from collections.abc import Callable
from typing import Any

import numpy as np


def validate_for_predict(original: Callable[..., Any], device: str, self: Any, X: Any) -> Any:
    """Return a valid float array in LIBSVM's layout. `original` converts or rejects all others."""
    attributes = vars(self)
    if (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.shape[1:] == (attributes.get("n_features_in_"),)
        and X.size > 0
        and "feature_names_in_" not in attributes
        and _is_consistent_dense_model(attributes)
    ):
        rows = np.ascontiguousarray(X, np.float64)
        if np.isfinite(rows).all():
            return rows
    return original(self, X)


def _is_consistent_dense_model(attributes: dict[str, Any]) -> bool:
    """LIBSVM would read out of bounds if `_n_support` disagreed with the support vectors."""
    if "_n_support" not in attributes or attributes["_sparse"]:
        return False
    # Without classes, only the first count is meaningful.
    support_counts = attributes["_n_support"][: None if "classes_" in attributes else 1]
    return attributes["kernel"] in ("rbf", "linear", "poly", "sigmoid") and sum(
        support_counts.tolist()
    ) == len(attributes["support_vectors_"])
