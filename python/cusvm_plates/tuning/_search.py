"""The base class of the searches: results in GridSearchCV's format, and the refitted estimator."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from cusvm_plates.hardware import is_on_gpu, to_host
from cusvm_plates.svm import (
    MatrixLike,
    ParameterConstraints,
    available_if,
    string_options,
    to_sklearn,
)
from cusvm_plates.tuning._evaluation import CandidateEvaluator, Trial
from cusvm_plates.tuning._scoring import (
    SINGLE_METRIC_NAME,
    Scoring,
    make_scorers,
    make_weight_metadata,
)
from cusvm_plates.tuning._typing import Estimator, Metadata, Scorer, ScoringLike

type CVResults = dict[str, Any]  # the format of GridSearchCV.cv_results_


def is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _make_method_check(name: str) -> Callable[["BaseSearch"], bool]:
    """Return a predicate for whether a search's refitted estimator has the method `name`."""
    return lambda search: (
        bool(search.refit)
        and hasattr(getattr(search, "best_estimator_", search._get_base_estimator()), name)
    )


@dataclass(kw_only=True, repr=False, eq=False)
class BaseSearch(BaseEstimator):
    """Base class of the parameter searches. Its parameters are those of `GridSearchCV`."""

    cv: Any = 5
    scoring: ScoringLike = None
    refit: bool | str | Callable[[CVResults], int] = True
    error_score: float | str = np.nan
    verbose: bool | int = False

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "cv": ["cv_object"],
        "scoring": [None, str, callable, list, tuple, set, dict],
        "refit": ["boolean", str, callable],
        "error_score": [string_options("raise"), Real],
        "verbose": ["verbose"],
    }

    def _get_base_estimator(self) -> Estimator:
        """Return the unfitted estimator whose parameters are searched."""
        raise NotImplementedError

    def _get_routed_scorers(self) -> Mapping[str, Scorer]:
        """Return the scorers that request their own metadata when routing is enabled."""
        return make_scorers(self._get_base_estimator(), self.scoring)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._get_base_estimator())

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the routing of the metadata that is passed to `fit` and `score`."""
        router = MetadataRouter(owner=type(self).__name__)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        scorer_mapping = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        for name, scorer in self._get_routed_scorers().items():
            router.add(**{f"scorer {name}": scorer}, method_mapping=scorer_mapping)
        return router

    def _reject_unrouted_metadata(self, metadata: Metadata) -> None:
        if metadata and not is_routing_enabled():
            raise TypeError(
                f"{type(self).__name__} accepts {', '.join(metadata)} only with "
                "enable_metadata_routing=True."
            )

    def _make_scoring(self, estimator: Estimator, method: str, metadata: Metadata) -> Scoring:
        """Resolve `scoring`, and give each scorer its part of the metadata passed to `method`."""
        scorers = make_scorers(estimator, self.scoring)
        is_routed = is_routing_enabled() and metadata
        routed = process_routing(self, method, **metadata) if is_routed else {}
        metadata_by_scorer = {
            name: dict(routed[f"scorer {name}"]["score"])
            if f"scorer {name}" in routed
            else make_weight_metadata(scorer, metadata.get("sample_weight"))
            for name, scorer in scorers.items()
        }
        return Scoring(self.scoring, scorers, metadata_by_scorer)

    def _make_evaluator(
        self,
        estimator: Estimator,
        X: MatrixLike,
        y: ArrayLike | None,
        metadata: Metadata,
        fit_metadata: Metadata,
    ) -> CandidateEvaluator:
        """Split the data. `fit_metadata` is the part of `metadata` for the estimator's `fit`."""
        scoring = self._make_scoring(estimator, "fit", metadata)
        scoring.check_response_methods(estimator)
        if list(scoring.scorers) != [SINGLE_METRIC_NAME]:
            self._get_refit_metric(list(scoring.scorers))  # Validate refit before any training.
        split_metadata = {"groups": metadata["groups"]} if "groups" in metadata else {}
        if is_routing_enabled() and metadata:
            split_metadata = process_routing(self, "fit", **metadata).splitter.split
        splitter = check_cv(self.cv, y, classifier=is_classifier(estimator))
        samples = np.zeros(len(X)) if is_on_gpu(X) else X
        host_metadata = {name: to_host(value) for name, value in split_metadata.items()}
        splits = list(splitter.split(samples, y, **host_metadata))
        if not splits:
            raise ValueError(f"cv must yield at least one split; got cv={self.cv!r}.")
        return CandidateEvaluator(y, splits, fit_metadata, scoring, self.error_score)

    def _get_refit_metric(self, metric_names: Sequence[str]) -> str | None:
        """Return the metric that ranks candidates, or None if `refit` names none of several."""
        if list(metric_names) in ([], [SINGLE_METRIC_NAME]):
            return SINGLE_METRIC_NAME
        if isinstance(self.refit, str) and self.refit in metric_names:
            return self.refit
        if self.refit and not callable(self.refit):
            raise ValueError(
                "With several metrics, refit must be False, a callable, or one of "
                f"{list(metric_names)}; got {self.refit!r}."
            )
        return None

    def _finalize_search(
        self,
        estimator: Estimator,
        trials: Sequence[Trial],
        X: MatrixLike,
        y: ArrayLike | None,
        fit_metadata: Metadata,
    ) -> None:
        """Select and refit the best candidate, and only then replace the fitted attributes."""
        metric_names = get_metric_names(trials)
        metric = self._get_refit_metric(metric_names)
        self._report_failures(trials, metric or metric_names[0])
        candidates = [trial.parameters for trial in trials]
        results: CVResults = {
            f"param_{name}": np.ma.array([candidate[name] for candidate in candidates])
            for name in candidates[0]
        }
        results["params"] = candidates
        for name in metric_names:
            scores = to_score_matrix(trials, name, self.error_score)
            means = scores.mean(axis=1)
            results |= {f"split{i}_test_{name}": column for i, column in enumerate(scores.T)}
            results[f"mean_test_{name}"], results[f"std_test_{name}"] = means, scores.std(axis=1)
            ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), "min")
            results[f"rank_test_{name}"] = ranks.astype(np.int32)

        best_index = None
        if callable(self.refit):
            best_index = int(cast("Callable[[CVResults], int]", self.refit)(results))
        elif metric:
            best_index = int(results[f"rank_test_{metric}"].argmin())
        if self.refit and best_index is not None:
            best_estimator = clone(estimator).set_params(**candidates[best_index])
            best_estimator = best_estimator.fit(X, y, **fit_metadata)

        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.cv_results_, self.n_splits_ = results, len(trials[0].scores)
        if best_index is not None:
            self.best_index_, self.best_params_ = best_index, candidates[best_index]
            if metric:
                self.best_score_ = float(results[f"mean_test_{metric}"][best_index])
            if self.refit:
                self.best_estimator_ = best_estimator

    def _report_failures(self, trials: Sequence[Trial], metric: str) -> None:
        """Warn if some candidates failed, and raise ValueError if none has a valid mean score."""
        errors = Counter(trial.error for trial in trials if trial.error)
        details = "\n".join(f"{count} x {error}" for error, count in errors.most_common(3))
        # One fold may fail for every candidate, for example if it has a single class. error_score
        # then applies, unless no fold succeeded at all.
        fill_value = self.error_score if any(any(trial.scores) for trial in trials) else np.nan
        if np.isnan(to_score_matrix(trials, metric, fill_value)).any(axis=1).all():
            raise ValueError(
                f"All {len(trials)} candidates failed.\n{details or 'Their scores are NaN.'}"
            )
        if errors:
            warnings.warn(
                f"{errors.total()} of {len(trials)} candidates failed, and were scored with "
                f"error_score={self.error_score}.\n{details}",
                FitFailedWarning,
                stacklevel=4,
            )

    @property
    def _refitted_estimator(self) -> Estimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def to_sklearn(self) -> BaseEstimator:
        """Convert `best_estimator_` to scikit-learn's classes. The search has no equivalent."""
        return to_sklearn(self._refitted_estimator)

    @property
    def classes_(self) -> np.ndarray:
        """Class labels of `best_estimator_`."""
        return self._refitted_estimator.classes_

    @property
    def n_features_in_(self) -> int:
        """Number of features seen during `fit`."""
        return int(self._refitted_estimator.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Names of the features seen during `fit`."""
        return self._refitted_estimator.feature_names_in_

    @property
    def n_iter_(self) -> Any:
        """Number of iterations of `best_estimator_`."""
        return self._refitted_estimator.n_iter_

    @available_if(_make_method_check("predict"))
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Call `predict` on `best_estimator_`."""
        return self._refitted_estimator.predict(X)

    @available_if(_make_method_check("decision_function"))
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Call `decision_function` on `best_estimator_`."""
        return self._refitted_estimator.decision_function(X)

    @available_if(_make_method_check("predict_proba"))
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Call `predict_proba` on `best_estimator_`."""
        return self._refitted_estimator.predict_proba(X)

    @available_if(_make_method_check("predict_log_proba"))
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Call `predict_log_proba` on `best_estimator_`."""
        return self._refitted_estimator.predict_log_proba(X)

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> float:
        """Score `best_estimator_` on the given data, with the metric that `scoring` defines.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Test samples.
        y : array-like of shape (n_samples,), default=None
            True class labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.
        **params : dict
            Metadata for the scorers. Requires metadata routing.

        Returns
        -------
        score : float
            With several metrics, the one that `refit` names, or else the first.
        """
        self._reject_unrouted_metadata(params)
        estimator = self._refitted_estimator
        metadata = drop_none_values(sample_weight=sample_weight, **params)
        scoring = self._make_scoring(estimator, "score", metadata)
        scores = scoring.score_estimator(estimator, X, to_host(y))
        return scores[self._get_refit_metric(list(scores)) or next(iter(scores))]


def drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def get_metric_names(trials: Sequence[Trial]) -> list[str]:
    names = (name for trial in trials for scores in trial.scores for name in scores)
    return list(dict.fromkeys(names))


def to_score_matrix(trials: Sequence[Trial], metric: str, fill_value: float | str) -> np.ndarray:
    """Return scores of shape (n_trials, n_splits), with `fill_value` for failed splits."""
    return np.array(
        [[scores.get(metric, fill_value) for scores in trial.scores] for trial in trials], float
    )
