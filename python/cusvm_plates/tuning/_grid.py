"""Cross-validated grid search over C and gamma."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from joblib import Parallel
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from cusvm_plates._public import set_module
from cusvm_plates.engine import (
    KERNELS_WITHOUT_GAMMA,
    MAGNITUDE_KERNELS,
    Parameters,
    TrainingData,
    drop_empty_columns,
)
from cusvm_plates.hardware import is_on_gpu, on_input_device, to_host
from cusvm_plates.svm import (
    GPUSVC,
    GPUSVR,
    BaseSVM,
    KernelLike,
    MatrixLike,
    ParameterConstraints,
    integer_interval,
    require_finite,
)
from cusvm_plates.tuning._evaluation import CandidateEvaluator, Trial
from cusvm_plates.tuning._plots import draw_grid
from cusvm_plates.tuning._search import (
    BaseSearch,
    drop_none_values,
    get_metric_names,
    to_score_matrix,
)
from cusvm_plates.tuning._typing import Estimator, Scorer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The values of one parameter, their number, or None for the adaptive default.
type AxisSpec = int | Sequence[float] | np.ndarray | None
type GridPoint = tuple[float, float]  # (C, gamma)

DEFAULT_AXIS_LENGTH = 6
C_RANGE = (0.3, 1000)
# In units of 1 / (sum of the column variances). It contains the best gamma of every benchmark.
GAMMA_RANGE = (1 / 16, 16)
MAX_DISPERSION_SAMPLE_ROWS = 5000
# A default axis is extended while the score at one end exceeds all others by this fraction.
MIN_RELATIVE_SCORE_GAIN = 1e-4
MAX_AXIS_EXTENSIONS = 4


@dataclass(kw_only=True, repr=False, eq=False)
class BaseGridSearch(BaseSearch):
    """Base class of `GPUSVCCV` and `GPUSVRCV`."""

    Cs: AxisSpec = None
    gammas: AxisSpec = None
    kernel: KernelLike = Parameters.kernel
    degree: int = Parameters.degree
    coef0: float = Parameters.coef0
    shrinking: bool = Parameters.shrinking
    cache_size: float | str = Parameters.cache_size
    max_iter: int = Parameters.max_iter
    device: str = Parameters.device
    n_jobs: int | None = None

    _estimator_class: ClassVar[type[BaseSVM]]
    # Parameters without a constraint here are forwarded to the SVM, which validates them.
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "Cs": [None, integer_interval(1), "array-like"],
        "gammas": [None, integer_interval(1), "array-like"],
        **BaseSearch._parameter_constraints,
    }
    # The splitter requests groups, not the search itself.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _get_base_estimator(self) -> BaseSVM:
        parameters = self.get_params(deep=False)
        forwarded_names = parameters.keys() - self._parameter_constraints
        forwarded = drop_none_values(**{name: parameters[name] for name in forwarded_names})
        return self._estimator_class(**forwarded)

    def _get_routed_scorers(self) -> Mapping[str, Scorer]:
        """Omit scorers given as strings. They cannot request metadata, so they get the weights."""
        scoring_by_name = self.scoring if isinstance(self.scoring, Mapping) else {}
        return {
            name: scorer
            for name, scorer in super()._get_routed_scorers().items()
            if callable(scoring_by_name.get(name, self.scoring))
        }

    def get_metadata_routing(self) -> MetadataRouter:
        return super().get_metadata_routing().add_self_request(self)

    @on_input_device
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Run the search, and refit the best candidate on all data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data.
        y : array-like of shape (n_samples,)
            Class labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights, which apply to both training and scoring.
        groups : array-like of shape (n_samples,), default=None
            Group labels for the cross-validation splitter.
        **params : dict
            Metadata for the splitter and the scorers. Requires metadata routing.

        Returns
        -------
        self : object
            Fitted search.
        """
        self._validate_params()
        self._reject_unrouted_metadata(params)
        svm = self._get_base_estimator()
        _, data = svm.validate_fit_input(X, y, sample_weight)
        require_finite(data.X, svm)
        X, y = (X, to_host(y)) if is_on_gpu(X) else indexable(X, to_host(y))
        fit_metadata = {} if sample_weight is None else {"sample_weight": data.weights}
        metadata = drop_none_values(groups=groups, **fit_metadata, **params)
        evaluator = self._make_evaluator(svm, X, y, metadata, fit_metadata)

        has_gamma = isinstance(self.kernel, str) and self.kernel not in KERNELS_WITHOUT_GAMMA
        # The values of these kernels grow with the dispersion of X, so C must shrink with it.
        is_scale_dependent = self.kernel in ("linear", "intersection")
        needs_dispersion = has_gamma or is_scale_dependent
        dispersion = _estimate_dispersion(data, self.kernel) if needs_dispersion else 1.0
        C_unit = self._scale_to_targets(svm, data) / (dispersion if is_scale_dependent else 1)
        Cs = _make_axis("Cs", self.Cs, np.multiply(C_RANGE, C_unit))
        gammas = _make_axis("gammas", self.gammas, np.divide(GAMMA_RANGE, dispersion))
        gammas = gammas if has_gamma else gammas[:1]
        evaluated: dict[GridPoint, Trial] = {}
        while pending := [point for point in product(Cs, gammas) if point not in evaluated]:
            evaluated |= self._evaluate_points(svm, X, evaluator, pending)
            trials = [evaluated[point] for point in product(Cs, gammas)]
            metric_names = get_metric_names(trials)
            metric = self._get_refit_metric(metric_names) or metric_names[0]
            means = to_score_matrix(trials, metric, np.nan).mean(axis=1).reshape(len(Cs), -1)
            Cs = _extend_axis(Cs, means) if self.Cs is None else Cs
            gammas = _extend_axis(gammas, means.T) if self.gammas is None and has_gamma else gammas

        self._finalize_search(svm, trials, X, y, fit_metadata)
        self.Cs_, self.gammas_ = np.array(Cs), np.array(gammas)
        self.scores_ = self.cv_results_[f"mean_test_{metric}"].reshape(len(Cs), -1)
        if hasattr(self, "best_params_"):
            self.C_, self.gamma_ = self.best_params_["C"], self.best_params_["gamma"]
        return self

    def _scale_to_targets(self, svm: Estimator, data: TrainingData) -> float:
        """Scale the parameters of `svm` that have the unit of y, and return the unit of C."""
        return 1.0

    def _evaluate_points(
        self,
        svm: BaseSVM,
        X: MatrixLike,
        evaluator: CandidateEvaluator,
        points: Sequence[GridPoint],
    ) -> dict[GridPoint, Trial]:
        """Cross-validate `points`, with one task and one regularisation path per gamma."""
        paths = {gamma: [C for C, other in points if other == gamma] for _, gamma in points}
        tasks = (
            evaluator.make_task(clone(svm).set_params(gamma=gamma), X, Cs)
            for gamma, Cs in paths.items()
        )
        # joblib's configuration selects the backend. By default the tasks run here, sequentially.
        results = Parallel()(tqdm(tasks, "Searching gamma", len(paths), disable=not self.verbose))
        evaluated: dict[GridPoint, Trial] = {}
        for gamma, trials in zip(paths, results, strict=True):
            for trial in trials:
                trial.parameters["gamma"] = gamma
                evaluated[trial.parameters["C"], gamma] = trial
        return evaluated

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the mean score of each C and gamma as a heat map.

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
        return draw_grid(ax, self.Cs_.tolist(), self.gammas_.tolist(), self.scores_)


def _make_axis(name: str, spec: AxisSpec, bounds: np.ndarray) -> list[float]:
    """Return the values of one parameter. A count is spaced geometrically over `bounds`, (2,)."""
    if spec is None or isinstance(spec, int | np.integer):
        length = DEFAULT_AXIS_LENGTH if spec is None else int(spec)
        low, high = bounds
        values = np.geomspace(low, high, length) if length > 1 else np.sqrt([bounds.prod()])
    else:
        values = np.asarray(spec, float)
    if values.ndim != 1 or values.size == 0 or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(
            f"{name} must be a count, or a non-empty list of positive numbers; got {spec!r}."
        )
    return [float(value) for value in values]


def _extend_axis(axis: list[float], mean_scores: np.ndarray) -> list[float]:
    """Add one geometric step beyond an end of `axis`, if that end clearly has the best score.

    `mean_scores` has one row per value of `axis`.
    """
    scores = np.nan_to_num(mean_scores, nan=-np.inf).max(axis=1)
    second_best, best = np.sort(scores)[-2:]
    if len(axis) == DEFAULT_AXIS_LENGTH + MAX_AXIS_EXTENSIONS:
        return axis
    if not best > second_best + MIN_RELATIVE_SCORE_GAIN * abs(second_best):
        return axis
    if scores[0] == best:
        return [axis[0] ** 2 / axis[1], *axis]
    return [*axis, axis[-1] ** 2 / axis[-2]] if scores[-1] == best else axis


def _estimate_dispersion(data: TrainingData, kernel: KernelLike) -> float:
    """Estimate half the mean distance between rows, from a sample.

    The distance is L1 for MAGNITUDE_KERNELS, and squared Euclidean for all other kernels.
    """
    row_indices = np.flatnonzero(data.weights > 0)
    stride = len(row_indices) // MAX_DISPERSION_SAMPLE_ROWS + 1
    sample = drop_empty_columns(to_host(data.X[row_indices[::stride]])).astype(float)
    if kernel in MAGNITUDE_KERNELS:
        permutation = np.random.default_rng(0).permutation(sample.shape[0])
        return float(abs(sample - sample[permutation]).sum()) / (2 * len(permutation)) or 1.0
    variances = mean_variance_axis(sample, axis=0)[1] if sp.issparse(sample) else sample.var(axis=0)
    return float(variances.sum()) or 1.0


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class GPUSVCCV(BaseGridSearch):
    """`GPUSVC` with C and gamma selected by cross-validation.

    For each gamma, all folds and class pairs share their kernel values, and each C is warm-started
    from the previous one. Parameters that are not listed here are those of `GPUSVC`.

    Parameters
    ----------
    Cs, gammas : int or list of float, default=None
        Values to evaluate, or the number of values to space geometrically over a range that is
        derived from the data. None starts with six values, and extends the range while the best
        score is at one of its ends.
    cv, scoring, refit, error_score
        As in `GridSearchCV`. The default metric is accuracy.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_
        As in `GridSearchCV`.
    C_, gamma_ : float
        Selected values.
    Cs_, gammas_ : ndarray
        Values that were evaluated.
    scores_ : ndarray of shape (len(Cs_), len(gammas_))
        Mean cross-validated score of each combination.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from cusvm_plates import GPUSVCCV
    >>> GPUSVCCV(Cs=[0.01, 10], gammas=[0.1, 100]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10.0, 'gamma': 0.1}
    """

    tol: float = Parameters.tol
    probability: bool = Parameters.probability
    class_weight: dict[Any, float] | str | None = None
    break_ties: bool = Parameters.break_ties
    random_state: int | np.random.RandomState | None = None
    multiclass: str = Parameters.multiclass

    _estimator_class = GPUSVC


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class GPUSVRCV(BaseGridSearch):
    """`GPUSVR` with C and gamma selected by cross-validation.

    The default metric is R². See `GPUSVCCV` for the other parameters and the attributes.

    Parameters
    ----------
    epsilon, tol : float, default=None
        None uses 0.1 and 0.001 times the standard deviation of y, so that the result does not
        depend on the unit of y. If `Cs` is a list, whose values have the unit of y too, None uses
        0.1 and 0.001 as in `GPUSVR`.
    """

    epsilon: float | None = None
    tol: float | None = None

    _estimator_class = GPUSVR

    def _scale_to_targets(self, svm: GPUSVR, data: TrainingData) -> float:
        y_std = float(data.y[data.weights > 0].std()) or 1.0
        if self.Cs is None or np.ndim(self.Cs) == 0:
            svm.epsilon *= y_std if self.epsilon is None else 1
            svm.tol *= y_std if self.tol is None else 1
        return y_std / 10
