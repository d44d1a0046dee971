"""Scores a fitted estimator as GridSearchCV does, with multiple scorers and their metadata."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, r2_score

from cusvm_plates.hardware import to_host
from cusvm_plates.svm import MatrixLike, index_rows
from cusvm_plates.tuning._typing import Estimator, Metadata, Scorer, ScoringLike

SINGLE_METRIC_NAME = "score"  # as in GridSearchCV's "mean_test_score"
PROBABILITY_METHODS = {"predict_proba", "predict_log_proba"}

type Scores = dict[str, float]  # by metric name


class MissingProbabilityError(ValueError):
    """A scorer needs probabilities that no candidate has, so `error_score` does not apply."""


def index_metadata(metadata: Metadata, row_indices: np.ndarray, sample_count: int) -> Metadata:
    """Select `row_indices` of each value with `sample_count` rows. Other values are unchanged."""

    def is_per_sample(value: Any) -> bool:
        return not isinstance(value, str | Mapping) and np.shape(value)[:1] == (sample_count,)

    return {
        name: index_rows(value, row_indices) if is_per_sample(value) else value
        for name, value in metadata.items()
    }


def make_scorers(estimator: Estimator, scoring: ScoringLike) -> dict[str, Scorer]:
    """Resolve the `scoring` parameter to one scorer per metric name."""
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        return {SINGLE_METRIC_NAME: check_scoring(estimator, scoring)}
    check_scoring(estimator, scoring)
    by_name = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
    return {name: check_scoring(estimator, scorer) for name, scorer in by_name.items()}


def make_weight_metadata(scorer: Scorer, sample_weight: ArrayLike | None) -> Metadata:
    """Return the arguments that pass `sample_weight` to `scorer`, or warn if it accepts none."""
    if sample_weight is None:
        return {}
    # Every scikit-learn scorer has the parameter, so it must be asked whether its metric has it.
    check = getattr(scorer, "_accept_sample_weight", None)
    if check() if check else "sample_weight" in inspect.signature(scorer).parameters:
        return {"sample_weight": to_host(sample_weight)}
    warnings.warn(f"The scoring {scorer} does not support sample_weight.", stacklevel=2)
    return {}


@dataclass(frozen=True)
class Scoring:
    """The scorers of a search, with their metadata for all samples. Both are keyed by name."""

    specification: ScoringLike  # the search's `scoring` parameter
    scorers: Mapping[str, Scorer]
    metadata: Mapping[str, Metadata] = field(default_factory=dict)

    def score_estimator(
        self,
        estimator: Estimator,
        X: MatrixLike,
        y: ArrayLike | None,
        row_indices: np.ndarray | None = None,
        sample_count: int = 0,
    ) -> Scores:
        """Apply every scorer. `X` and `y` are `row_indices` of `sample_count` samples, or all."""
        scores: Scores = {}
        for name, scorer in self.scorers.items():
            metadata = self.metadata.get(name, {})
            if row_indices is not None:
                metadata = index_metadata(metadata, row_indices, sample_count)
            try:
                result = scorer(estimator, X, y, **metadata)
            except AttributeError as error:
                if any(method in str(error) for method in PROBABILITY_METHODS):
                    self._require_probability_enabled(estimator)
                raise
            scores |= result if isinstance(result, Mapping) else {name: result}
        return {name: float(score) for name, score in scores.items()}

    def check_response_methods(self, estimator: Estimator) -> None:
        """Raise before any training if a scorer declares that it needs disabled probabilities."""
        for scorer in self.scorers.values():
            if set(np.atleast_1d(getattr(scorer, "_response_method", ""))) <= PROBABILITY_METHODS:
                self._require_probability_enabled(estimator)

    def _require_probability_enabled(self, estimator: Estimator) -> None:
        names = [name for name in estimator.get_params() if name.split("__")[-1] == "probability"]
        if names and not hasattr(estimator, "predict_proba"):
            raise MissingProbabilityError(
                f"scoring={self.specification!r} needs predict_proba, which an SVM has only with "
                f"probability=True. Set {names[-1]}=True, or use another scoring."
            )

    def is_default_metric(self, estimator: Estimator) -> bool:
        """Return whether `score_predictions` is equivalent to `score_estimator`."""
        is_default = self.specification in (None, "accuracy" if is_classifier(estimator) else "r2")
        return is_default and self.metadata.get(SINGLE_METRIC_NAME, {}).keys() <= {"sample_weight"}

    def can_use_probabilities(self) -> bool:
        """Return whether a scorer may call `predict_proba`.

        scikit-learn's scorers declare their response methods. Any other scorer may call anything.
        """
        methods = (
            getattr(scorer, "_response_method", "predict_proba") for scorer in self.scorers.values()
        )
        return self.specification is not None and any(
            method == "predict_proba" or method[0] == "predict_proba" for method in methods
        )

    def score_predictions(
        self, estimator: Estimator, predictions: np.ndarray, y: np.ndarray, row_indices: np.ndarray
    ) -> Scores:
        """Return the accuracy or R² of `predictions` against `y[row_indices]`.

        This bypasses the scorer, whose input validation can take longer than fitting a fold.
        """
        metadata = index_metadata(self.metadata.get(SINGLE_METRIC_NAME, {}), row_indices, len(y))
        weights = metadata.get("sample_weight")
        if is_classifier(estimator):
            score = np.average(predictions == y[row_indices], weights=weights)
        else:
            score = r2_score(y[row_indices], predictions, sample_weight=weights)
        return {SINGLE_METRIC_NAME: float(score)}
