"""Cross-validates the candidates of a search. A candidate is one set of parameter values."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from cusvm_plates.engine import Fold, Split, count_rows
from cusvm_plates.hardware import get_free_memory, use_device_of
from cusvm_plates.svm import GPUSVC, GPUSVR, MatrixLike, index_rows, is_block_dependent
from cusvm_plates.tuning._scoring import MissingProbabilityError, Scores, Scoring, index_metadata
from cusvm_plates.tuning._typing import Estimator, Metadata

MAX_FEATURE_CACHE_FRACTION = 0.25  # of the free memory

# The result of joblib.delayed: a function, its arguments and its keyword arguments.
type JoblibTask = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class FeatureCache:
    """Caches the output of a pipeline's leading stateless steps, such as HOG.

    Such steps cannot leak data between folds, so they run once on all rows for each combination of
    their parameters.
    """

    def __init__(self, X: MatrixLike) -> None:
        self._X = X
        self._features_by_hash: dict[str, MatrixLike] = {}
        self._remaining_bytes = MAX_FEATURE_CACHE_FRACTION * get_free_memory()

    def apply_stateless_steps(self, estimator: Estimator) -> tuple[Estimator, MatrixLike]:
        """Return the estimator without its leading stateless steps, and their output."""
        if not isinstance(estimator, Pipeline):
            return estimator, self._X
        steps = [step for _, step in estimator.steps]
        stateless_count = 0
        while (
            stateless_count < len(steps) - 1
            and hasattr(steps[stateless_count], "transform")
            and not get_tags(steps[stateless_count]).requires_fit
        ):
            stateless_count += 1
        features = self._get_features(estimator[:stateless_count]) if stateless_count else self._X
        return estimator[stateless_count:], features

    def _get_features(self, transformer: Pipeline) -> MatrixLike:
        key = joblib.hash(transformer)
        if key in self._features_by_hash:
            return self._features_by_hash[key]
        features = clone(transformer).fit_transform(self._X)
        self._remaining_bytes -= getattr(features, "nbytes", 0)
        if self._remaining_bytes > 0:
            self._features_by_hash[key] = features
        return features


@dataclass
class Trial:
    """The cross-validation result of one candidate."""

    parameters: dict[str, Any]
    scores: list[Scores]  # one entry per split, which is empty if that split failed
    error: str = ""  # the last exception's type and message


@dataclass(frozen=True)
class CandidateEvaluator:
    """Cross-validates candidates. X is passed separately, because it can differ between them."""

    y: MatrixLike
    splits: Sequence[Split]
    fit_metadata: Metadata
    scoring: Scoring
    error_score: float | str

    def make_task(
        self, estimator: Estimator, X: MatrixLike, Cs: Sequence[float] = ()
    ) -> JoblibTask:
        """Return a joblib task that calls `run_trials`.

        The arguments are bound to the function, because joblib's Dask backend would scatter them,
        and scattered data is lost with its worker.
        """
        return joblib.delayed(functools.partial(self.run_trials, estimator, X, Cs))()

    def run_trials(self, estimator: Estimator, X: MatrixLike, Cs: Sequence[float]) -> list[Trial]:
        """Return one trial per value in `Cs` (GPUSVC and GPUSVR only), or one if `Cs` is empty."""
        trials = [Trial({"C": C}, []) for C in Cs] or [Trial({}, [])]
        svm, metadata = _unwrap_svm(estimator, self.fit_metadata)
        folds: list[Fold] | None = None
        if svm is not None and is_block_dependent(svm.kernel, X):
            svm = None  # Each fold has its own kernel values.
        if svm is not None:
            if getattr(svm, "probability", False) and not self.scoring.can_use_probabilities():
                svm = clone(svm).set_params(probability=False)
            weights = metadata.get("sample_weight")
            folds = self.try_call(trials, svm.train_folds, X, self.y, weights, self.splits, Cs)
        for split_index, split in enumerate(self.splits):
            for path_index, trial in enumerate(trials):
                if svm is None:
                    candidate = clone(estimator).set_params(**trial.parameters)
                    scores = self.try_call([trial], self._fit_and_score, candidate, X, split)
                elif folds:
                    fold = folds[split_index]
                    scores = self.try_call([trial], self._score_fold, svm, X, fold, path_index)
                else:
                    scores = None
                trial.scores.append(scores or {})
        return trials

    def try_call[Result](
        self, trials: Sequence[Trial], function: Callable[..., Result], *args: object
    ) -> Result | None:
        """Return `function(*args)`. If it raises, record the error in `trials` and return None."""
        try:
            return function(*args)
        except Exception as error:  # An estimator or a scorer may raise any exception.
            if self.error_score == "raise" or isinstance(error, MissingProbabilityError):
                raise
            for trial in trials:
                trial.error = f"{type(error).__name__}: {error}"
            return None

    def _fit_and_score(self, estimator: Estimator, X: MatrixLike, split: Split) -> Scores:
        train = split[0]
        metadata = index_metadata(self.fit_metadata, train, count_rows(X))
        X_train = _index_samples(estimator, X, train, train)
        estimator.fit(X_train, index_rows(self.y, train), **metadata)
        return self._score_split(estimator, X, split)

    def _score_fold(
        self, svm: GPUSVC | GPUSVR, X: MatrixLike, fold: Fold, path_index: int
    ) -> Scores:
        """Score the fold's model for `Cs[path_index]`."""
        train, test = fold.split
        with use_device_of(X):
            if self.scoring.is_default_metric(svm) and fold.data.y.ndim == 1:
                y = np.ravel(self.y) if fold.data.labels.size else fold.data.y
                return self.scoring.score_predictions(
                    svm, fold.predict_test_rows(path_index), y, test
                )
            X_train = index_rows(X, train) if callable(svm.kernel) else None
            fitted = svm.copy_with_model(fold.build_fold_model(path_index), X_train)
            fitted.set_params(C=fold.settings[path_index].C)
            return self._score_split(fitted, X, fold.split)

    def _score_split(self, fitted: Estimator, X: MatrixLike, split: Split) -> Scores:
        train, test = split
        X_test, y_test = _index_samples(fitted, X, test, train), index_rows(self.y, test)
        return self.scoring.score_estimator(fitted, X_test, y_test, test, count_rows(X))


def _index_samples(
    estimator: Estimator, X: MatrixLike, row_indices: np.ndarray, train_indices: np.ndarray
) -> MatrixLike:
    """Select rows of `X`. For a precomputed kernel, also select the training samples' columns."""
    subset = index_rows(X, row_indices)
    if not get_tags(estimator).input_tags.pairwise:
        return subset
    if hasattr(subset, "iloc"):
        return subset.iloc[:, train_indices]
    return (np.asarray(subset) if isinstance(subset, list) else subset)[:, train_indices]


def _unwrap_svm(
    estimator: Estimator, metadata: Metadata
) -> tuple[GPUSVC | GPUSVR | None, Metadata]:
    """Return the SVM and its fit metadata, if `estimator` is only a GPUSVC or GPUSVR, else None.

    The folds of such an estimator can share kernel values. A one-step pipeline qualifies too.
    """
    if isinstance(estimator, Pipeline) and len(estimator) == 1:
        ((name, estimator),) = estimator.steps
        metadata = {key.removeprefix(f"{name}__"): value for key, value in metadata.items()}
    is_plain_svm = type(estimator) in (GPUSVC, GPUSVR) and metadata.keys() <= {"sample_weight"}
    return estimator if is_plain_svm else None, metadata
