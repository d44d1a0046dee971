"""Type aliases for the scikit-learn objects that the searches accept."""

from collections.abc import Callable, Mapping
from typing import Any

# Any object with scikit-learn's estimator interface. BaseEstimator does not declare that interface.
type Estimator = Any
# Called as scorer(estimator, X, y, **metadata). It returns one score, or one per metric name.
type Scorer = Callable[..., float | Mapping[str, float]]
# The `scoring` parameter of GridSearchCV.
type ScoringLike = (
    str | Scorer | list[str] | tuple[str, ...] | set[str] | Mapping[str, str | Scorer] | None
)
# Keyword arguments for a fit method, a splitter or a scorer, such as sample_weight or groups.
type Metadata = Mapping[str, Any]
