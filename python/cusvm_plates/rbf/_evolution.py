"""Evolves a network's centres, widths and number of nodes (Zhang, Fei and Li, 2009)."""

from typing import NamedTuple

import numpy as np
import scipy.optimize

from cusvm_plates.optimize import GeneticAlgorithm
from cusvm_plates.rbf._network import (
    compute_activations,
    compute_squared_distances,
    fit_output_layer,
)

WIDTH_RANGE = (0.3, 3.0)  # as multiples of the data's root-mean-square radius
GRADIENT_STEP_COUNT = 3  # per individual and generation
INITIAL_STEP_SIZE = 0.1  # the change of the gene with the largest gradient
MAX_LBFGS_ITERATIONS = 40
MIN_NODE_CONTRIBUTION = 0.02  # to the outputs, whose targets are -1 and 1
# The search stops once this fraction of the population has the same number of nodes.
MIN_CONVERGED_FRACTION = 0.95
MIN_ROWS_PER_NODE = 4  # With fewer, minimising the squared error overfits.


class Evaluation(NamedTuple):
    """The training error of a set of nodes with least-squares output weights."""

    squared_error: float
    gradient: np.ndarray  # (n_nodes, 1 + n_features), with respect to log width and centre
    contributions: np.ndarray  # (n_nodes,), each node's largest effect on an output


class NetworkEvolution:
    """A genetic algorithm with local gradient steps, on centred and rescaled data.

    An individual has the shape (node_count, 2 + n_features). Each row contains a gene that enables
    the node if it is positive, the logarithm of the node's width, and its centre. The arrays named
    `nodes` contain the enabled rows without the first column.
    """

    def __init__(self, X: np.ndarray, targets: np.ndarray, max_nodes: int) -> None:
        self.origin, self.radius = X.mean(axis=0), np.sqrt(X.var(axis=0).sum()) or 1.0
        self.X, self.targets = (X - self.origin) / self.radius, targets
        self.node_count = min(max_nodes, max(len(X) // MIN_ROWS_PER_NODE, targets.shape[1]))
        self.low = np.r_[-1, np.log(WIDTH_RANGE[0]), self.X.min(axis=0)]
        self.high = np.r_[1, np.log(WIDTH_RANGE[1]), self.X.max(axis=0)]

    def evolve_nodes(
        self, population_size: int, generation_count: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres (n_nodes, n_features) and widths (n_nodes,) in the original units."""
        bounds = [*zip(self.low, self.high, strict=True)] * self.node_count
        optimizer = GeneticAlgorithm(bounds, population_size, seed)
        shape = population_size, self.node_count
        for generation in range(generation_count):
            population = optimizer.ask().reshape(*shape, -1)
            if generation == 0:  # Start at samples, because most of the box is far from the data.
                population[..., 2:] = optimizer.rng.choice(self.X, shape)
            errors = np.array([self._improve_individual(genes) for genes in population])
            optimizer.tell(1 / errors, population.reshape(population_size, -1))
            node_counts = (population[..., 0] > 0).sum(axis=1)
            if np.bincount(node_counts).max() >= MIN_CONVERGED_FRACTION * population_size:
                break
        best = optimizer.best.reshape(self.node_count, -1)
        nodes = self._refine_nodes(best[best[:, 0] > 0, 1:])
        return self.origin + self.radius * nodes[:, 1:], self.radius * np.exp(nodes[:, 0])

    def _evaluate_nodes(self, nodes: np.ndarray) -> Evaluation:
        centres, widths = nodes[:, 1:], np.exp(nodes[:, 0])
        squared_distances = compute_squared_distances(self.X, centres)
        activations = compute_activations(squared_distances, widths)
        weights, intercepts, error = fit_output_layer(activations, self.targets)
        # The weights are optimal, so their dependence on the nodes adds nothing to the gradient.
        residuals = activations @ weights + intercepts - self.targets
        factors = 2 * (residuals @ weights.T) * activations / widths**2
        width_gradient = (factors * squared_distances).sum(axis=0)
        centre_gradient = factors.T @ self.X - factors.sum(axis=0)[:, None] * centres
        contributions = abs(weights).max(axis=1) * activations.std(axis=0)
        return Evaluation(error, np.c_[width_gradient, centre_gradient], contributions)

    def _improve_individual(self, genes: np.ndarray) -> float:
        """Take gradient steps and disable negligible nodes, in place. Return the squared error."""
        genes[genes[:, 0].argmax(), 0] = 1  # At least one node must be enabled.
        (enabled,) = np.nonzero(genes[:, 0] > 0)
        step_size = INITIAL_STEP_SIZE
        error, gradient, contributions = self._evaluate_nodes(genes[enabled, 1:])
        for _ in range(GRADIENT_STEP_COUNT):
            candidate = genes[enabled, 1:] - step_size * gradient / (abs(gradient).max() or 1)
            candidate = candidate.clip(self.low[1:], self.high[1:])
            evaluation = self._evaluate_nodes(candidate)
            if evaluation.squared_error < error:
                genes[enabled, 1:] = candidate
                error, gradient, contributions = evaluation
            else:
                step_size /= 3
        is_negligible = contributions < min(MIN_NODE_CONTRIBUTION, contributions.max())
        genes[enabled[is_negligible], 0] *= -1
        if is_negligible.any():
            return self._evaluate_nodes(genes[enabled[~is_negligible], 1:]).squared_error
        return error

    def _refine_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """Minimise the squared error over the widths and centres with L-BFGS-B."""

        def evaluate_objective(genes: np.ndarray) -> tuple[float, np.ndarray]:
            error, gradient, _ = self._evaluate_nodes(genes.reshape(nodes.shape))
            return error, gradient.ravel()

        result = scipy.optimize.minimize(
            evaluate_objective,
            nodes.ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=[*zip(self.low[1:], self.high[1:], strict=True)] * len(nodes),
            options={"maxiter": MAX_LBFGS_ITERATIONS},
        )
        return np.asarray(result.x.reshape(nodes.shape))
