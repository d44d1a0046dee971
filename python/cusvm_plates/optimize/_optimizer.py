"""The base class of the optimisers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from cusvm_plates._pickle_compat import migrate_optimizer_state
from cusvm_plates._public import set_module


@set_module("cusvm_plates.optimize")
class Iteration(NamedTuple):
    """One entry of `Optimizer.history`."""

    population: np.ndarray  # (size, n_dimensions)
    scores: np.ndarray  # (size,)
    best_score: float  # over this iteration and all earlier ones


class Optimizer(ABC):
    """Maximises a function within box bounds, evaluating one population of points per iteration.

    Call `maximize`, or alternate between `ask` and `tell`. A NaN score counts as the worst score.

    Parameters
    ----------
    bounds : sequence of (float, float)
        Lower and upper bound of each dimension.
    size : int, default=20
        Number of points in the population.
    seed : int, default=None
        Seed of the random number generator.

    Attributes
    ----------
    best : ndarray of shape (n_dimensions,)
        Best point so far.
    best_score : float
        Score of `best`.
    history : list of Iteration
        Population and scores of every iteration.

    Examples
    --------
    >>> from cusvm_plates.optimize import ParticleSwarm
    >>> swarm = ParticleSwarm([(-5, 5)], seed=0).maximize(lambda x: -abs(x[:, 0] - 2), rounds=40)
    >>> swarm.best.round(2)
    array([2.])
    """

    def __init__(
        self, bounds: Sequence[tuple[float, float]], size: int = 20, seed: int | None = None
    ) -> None:
        limits = np.array(bounds, float)
        if (
            limits.shape[1:] != (2,)
            or not np.isfinite(limits).all()
            or (limits[:, 0] > limits[:, 1]).any()
        ):
            raise ValueError(f"bounds must be pairs (low, high) of finite numbers; got {bounds!r}.")
        if size < 2:
            raise ValueError(f"size must be at least 2; got {size}.")
        self.low, self.high = limits.T
        self.rng = np.random.default_rng(seed)
        self.history: list[Iteration] = []
        self.best_score = -np.inf
        # Points are stored in the unit hypercube. The first population is a Latin hypercube sample.
        strata = self.rng.permuted(np.tile(np.arange(size), (len(limits), 1)), axis=1).T
        self._points = (strata + self.rng.random(strata.shape)) / size
        self._best_point = self._points[0]

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(migrate_optimizer_state(state))

    @abstractmethod
    def _generate_population(self, scores: np.ndarray) -> np.ndarray:
        """Return the next population, (size, n_dimensions), given the scores of `_points`."""

    @property
    def best(self) -> np.ndarray:
        return np.asarray(self.low + self._best_point * (self.high - self.low))

    def ask(self) -> np.ndarray:
        """Return the points to evaluate, of shape (size, n_dimensions)."""
        return np.asarray(self.low + self._points * (self.high - self.low))

    def tell(
        self, scores: Sequence[float] | np.ndarray, improved: np.ndarray | None = None
    ) -> None:
        """Record the scores of the current population, and generate the next one.

        Parameters
        ----------
        scores : array-like of shape (size,)
            Scores of the points that `ask` returned, or of `improved` if it is given.
        improved : ndarray of shape (size, n_dimensions), default=None
            Points that replace the current population, for example after a local search.
        """
        values = np.where(np.isnan(scores), -np.inf, scores)
        if values.shape != (len(self._points),):
            raise ValueError(f"scores must have shape ({len(self._points)},); got {values.shape}.")
        if improved is not None:
            spans = np.where(self.high > self.low, self.high - self.low, 1)
            self._points = ((improved - self.low) / spans).clip(0, 1)
        if values.max() > self.best_score:
            self._best_point, self.best_score = self._points[values.argmax()], float(values.max())
        self.history.append(Iteration(self.ask(), values, self.best_score))
        self._points = self._generate_population(values).clip(0, 1)

    def maximize(self, score: Callable[[np.ndarray], np.ndarray], rounds: int) -> Self:
        """Run the optimiser for a fixed number of iterations.

        Parameters
        ----------
        score : callable
            Maps points of shape (size, n_dimensions) to scores of shape (size,).
        rounds : int
            Number of iterations.

        Returns
        -------
        self : object
            The optimiser, with the result in `best` and `best_score`.
        """
        for _ in range(rounds):
            self.tell(score(self.ask()))
        return self
