"""Cross-validated parameter search with a swarm optimiser."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from cusvm_plates._public import set_module
from cusvm_plates.files import PathLike
from cusvm_plates.optimize import FruitFly, ParticleSwarm
from cusvm_plates.svm import MatrixLike, ParameterConstraints, integer_interval, string_options
from cusvm_plates.tuning._checkpoint import Checkpoint
from cusvm_plates.tuning._evaluation import CandidateEvaluator, FeatureCache, JoblibTask, Trial
from cusvm_plates.tuning._fingerprint import compute_fingerprint
from cusvm_plates.tuning._plots import get_or_create_axes
from cusvm_plates.tuning._search import (
    BaseSearch,
    drop_none_values,
    get_metric_names,
    is_routing_enabled,
    to_score_matrix,
)
from cusvm_plates.tuning._space import parse_ranges
from cusvm_plates.tuning._typing import Estimator, Metadata

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SWARM_OPTIMIZERS = {"particle": ParticleSwarm, "fruit_fly": FruitFly}


@set_module("cusvm_plates")
@dataclass(repr=False, eq=False)
class SwarmSearchCV(BaseSearch):
    """Cross-validated search over parameter ranges of any estimator, with a swarm optimiser.

    Parameters
    ----------
    estimator : estimator
        Estimator or pipeline to tune. Leading stateless steps of a pipeline, such as `HOG`, run
        only once for each combination of their parameters.
    ranges : dict
        Maps each parameter name to (low, high) or (low, high, "log"). If both bounds are integers,
        the parameter is an integer.
    swarm : {"particle", "fruit_fly"}, default="particle"
        Optimiser: `ParticleSwarm` or `FruitFly`.
    n_particles : int, default=20
        Number of candidates per iteration.
    n_rounds : int, default=10
        Number of iterations.
    cv, scoring, refit, error_score
        As in `GridSearchCV`. With several metrics, the swarm maximises the one that `refit` names.
    checkpoint : str or path-like, default=None
        File that is updated after each iteration. If it exists, the search resumes from it.
    n_jobs : int, default=None
        Number of joblib workers. None suits this package's SVMs, which already use all cores.
    random_state : int or RandomState, default=None
        Controls the optimiser's random numbers.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_
        As in `GridSearchCV`. Each distinct candidate appears once.
    history_ : ndarray of shape (n_rounds, n_particles)
        Mean cross-validated score of each particle in each iteration.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from cusvm_plates import GPUSVC, SwarmSearchCV
    >>> ranges = {"C": (0.01, 100.0, "log"), "gamma": (0.001, 10.0, "log")}
    >>> search = SwarmSearchCV(GPUSVC(), ranges, n_rounds=3, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_score_ > 0.97
    True
    """

    estimator: Estimator
    ranges: Mapping[str, tuple[Any, ...]]
    _: KW_ONLY
    swarm: str = "particle"
    n_particles: int = 20
    n_rounds: int = 10
    checkpoint: PathLike | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "ranges": [Mapping],
        "swarm": [string_options(*SWARM_OPTIMIZERS)],
        "n_particles": [integer_interval(2)],
        "n_rounds": [integer_interval(1)],
        "checkpoint": [None, str, os.PathLike],
        "n_jobs": [None, integer_interval(-(2**31))],
        "random_state": ["random_state"],
        **BaseSearch._parameter_constraints,
    }

    def _get_base_estimator(self) -> Estimator:
        return self.estimator

    def get_metadata_routing(self) -> MetadataRouter:
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return super().get_metadata_routing().add(estimator=self.estimator, method_mapping=mapping)

    def _get_fit_metadata(self, metadata: Metadata) -> Metadata:
        """Return the estimator's metadata. Without routing, a pipeline's last step gets weights."""
        if is_routing_enabled():
            return dict(process_routing(self, "fit", **metadata).estimator.fit)
        fit_metadata = {name: value for name, value in metadata.items() if name != "groups"}
        if isinstance(self.estimator, Pipeline) and "sample_weight" in fit_metadata:
            last_step_name = self.estimator.steps[-1][0]
            fit_metadata[f"{last_step_name}__sample_weight"] = fit_metadata.pop("sample_weight")
        return fit_metadata

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Run the search, and refit the best candidate on all data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data.
        y : array-like of shape (n_samples,), default=None
            Class labels or target values.
        groups : array-like of shape (n_samples,), default=None
            Group labels for the cross-validation splitter.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights, which apply to both training and scoring.
        **params : dict
            Further arguments for the estimator's `fit`.

        Returns
        -------
        self : object
            Fitted search.
        """
        self._validate_params()
        ranges = parse_ranges(self.ranges)
        midpoint = {name: interval.interpolate(0.5) for name, interval in ranges.items()}
        clone(self.estimator).set_params(**midpoint)  # Raises for an unknown parameter name.
        X, y, groups = indexable(X, y, groups)
        metadata = drop_none_values(groups=groups, sample_weight=sample_weight, **params)
        fit_metadata = self._get_fit_metadata(metadata)
        evaluator = self._make_evaluator(self.estimator, X, y, metadata, fit_metadata)
        checkpoint, feature_cache = self._open_checkpoint(X, evaluator), FeatureCache(X)
        swarm = SWARM_OPTIMIZERS[self.swarm](
            [(0, 1)] * len(ranges), self.n_particles, checkpoint.seed
        )

        visited: dict[str, Trial] = {}
        with tqdm(
            range(self.n_rounds), "Searching", unit=" rounds", disable=not self.verbose
        ) as progress:
            for _ in progress:
                candidates = [
                    {
                        name: ranges[name].interpolate(fraction)
                        for name, fraction in zip(ranges, point, strict=True)
                    }
                    for point in swarm.ask().tolist()
                ]
                keys = [json.dumps(candidate) for candidate in candidates]
                new_keys = [key for key in dict.fromkeys(keys) if key not in checkpoint.trials]
                new_trials = self._evaluate_candidates(new_keys, feature_cache, evaluator)
                checkpoint.trials |= zip(new_keys, new_trials, strict=True)
                checkpoint.save()
                visited |= {key: checkpoint.trials[key] for key in keys}
                trials = [visited[key] for key in keys]
                if (metric := self._get_refit_metric(get_metric_names(trials))) is None:
                    raise ValueError(
                        "With several metrics, refit must name the one to maximise; "
                        f"got {self.refit!r}."
                    )
                swarm.tell(to_score_matrix(trials, metric, np.nan).mean(axis=1).tolist())
                progress.set_postfix(best=f"{swarm.best_score:.4f}", refresh=False)
        self._finalize_search(self.estimator, [*visited.values()], X, y, fit_metadata)
        scores = np.array([iteration.scores for iteration in swarm.history])
        self.history_ = np.where(scores > -np.inf, scores, np.nan)
        return self

    def _open_checkpoint(self, X: MatrixLike, evaluator: CandidateEvaluator) -> Checkpoint:
        seed = int(check_random_state(self.random_state).randint(2**31))
        if self.checkpoint is None:
            return Checkpoint(None, "", seed)
        settings = (
            clone(self.estimator),
            dict(self.ranges),
            self.swarm,
            self.n_particles,
            self.scoring,
            evaluator.fit_metadata,
            evaluator.scoring.metadata,
        )
        fixed_seed = seed if isinstance(self.random_state, int) else None
        fingerprint = compute_fingerprint((X, evaluator.y, evaluator.splits, settings, fixed_seed))
        return Checkpoint(self.checkpoint, fingerprint, seed)

    def _evaluate_candidates(
        self, keys: list[str], feature_cache: FeatureCache, evaluator: CandidateEvaluator
    ) -> list[Trial]:
        """Cross-validate one candidate per key. A key is the candidate's parameters as JSON."""
        trials = [Trial(json.loads(key), [{}] * len(evaluator.splits)) for key in keys]
        submitted: list[Trial] = []

        def generate_tasks() -> Iterator[JoblibTask]:
            for trial in trials:
                candidate = clone(self.estimator).set_params(**trial.parameters)
                inputs = evaluator.try_call([trial], feature_cache.apply_stateless_steps, candidate)
                if inputs is not None:
                    submitted.append(trial)
                    yield evaluator.make_task(*inputs)

        for index, (result,) in enumerate(joblib.Parallel(self.n_jobs)(generate_tasks())):
            submitted[index].scores, submitted[index].error = result.scores, result.error
        return trials

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each particle's score and the best score so far against the iteration.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Axes to draw on. None creates a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes with the plot.
        """
        check_is_fitted(self)
        ax, iterations = get_or_create_axes(ax), np.arange(1, len(self.history_) + 1)
        ax.plot(iterations, self.history_, ".", color="silver")
        best_so_far = np.fmax.accumulate(np.fmax.reduce(self.history_, axis=1))
        ax.plot(iterations, best_so_far, "o-", label="best so far")
        # The lowest quartile is cut off, because it would compress the range of the good scores.
        y_min = np.nanpercentile(self.history_, 25)
        ax.set_ylim(y_min, self.best_score_ + 0.1 * (self.best_score_ - y_min) + 1e-4)
        ax.set(xlabel="round", ylabel="cross-validated score")
        ax.legend()
        return ax
