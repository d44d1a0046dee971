"""Particle swarm (Kennedy and Eberhart, 1995) and fruit fly (Pan, 2012) optimisation."""

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.optimize._optimizer import Optimizer


@set_module("cusvm_plates.optimize")
class ParticleSwarm(Optimizer):
    """Particle swarm: each particle accelerates towards its personal best and the global best.

    See `Optimizer` for the parameters and attributes.
    """

    # Clerc and Kennedy's constriction coefficients. The original inertia of 1 does not converge.
    INERTIA = 0.7298
    ACCELERATION = 1.4962
    MAX_VELOCITY = 0.4  # per iteration, as a fraction of each dimension's range

    def _generate_population(self, scores: np.ndarray) -> np.ndarray:
        points = self._points
        if len(self.history) == 1:
            self._personal_best, self._personal_best_scores = points, scores
            self._velocity = np.zeros_like(points)
        has_improved = scores > self._personal_best_scores
        self._personal_best = np.where(has_improved[:, None], points, self._personal_best)
        self._personal_best_scores = np.maximum(scores, self._personal_best_scores)
        cognitive, social = self.ACCELERATION * self.rng.random((2, *points.shape))
        force = cognitive * (self._personal_best - points) + social * (self._best_point - points)
        velocity = self.INERTIA * self._velocity + force
        new_points = (points + velocity.clip(-self.MAX_VELOCITY, self.MAX_VELOCITY)).clip(0, 1)
        self._velocity = new_points - points  # Clipping at a bound also reduces the velocity.
        return np.asarray(new_points)


@set_module("cusvm_plates.optimize")
class FruitFly(Optimizer):
    """Fruit fly optimisation: uniform sampling around the best point, with a decaying radius.

    See `Optimizer` for the parameters and attributes.
    """

    # Radii are fractions of each dimension's range.
    INITIAL_RADIUS = 0.4
    MIN_RADIUS = 1e-3
    RADIUS_DECAY = 0.85  # per iteration

    def _generate_population(self, scores: np.ndarray) -> np.ndarray:
        decay = self.RADIUS_DECAY ** (len(self.history) - 1)
        radius = max(self.INITIAL_RADIUS * decay, self.MIN_RADIUS)
        return np.asarray(self._best_point + self.rng.uniform(-radius, radius, self._points.shape))
