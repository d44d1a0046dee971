"""A real-coded genetic algorithm with Srinivas and Patnaik's adaptive probabilities (1994)."""

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.optimize._optimizer import Optimizer


def compute_adaptive_probability(fitness: np.ndarray, population_fitness: np.ndarray) -> np.ndarray:
    """Return the crossover probability for each `fitness`. The mutation probability is half of it.

    It is 1 up to the population's mean fitness, and falls linearly to 0 at the best fitness.
    """
    best, mean = population_fitness.max(), population_fitness.mean()
    return np.minimum((best - fitness) / (best - mean), 1) if best > mean else np.ones(len(fitness))


@set_module("cusvm_plates.optimize")
class GeneticAlgorithm(Optimizer):
    """Genetic algorithm with roulette-wheel selection, elitism, blend crossover and mutation.

    See `Optimizer` for the parameters and attributes.
    """

    # A child may lie this fraction of its parents' distance beyond them, which preserves diversity.
    BLEND_ALPHA = 0.25
    GENE_MUTATION_PROBABILITY = 0.15  # within an individual that mutates
    MUTATION_STD = 0.1  # as a fraction of each dimension's range

    def _generate_population(self, scores: np.ndarray) -> np.ndarray:
        points = self._points
        size, gene_count = points.shape
        is_finite = np.isfinite(scores)
        # Scores may be negative or nearly equal, so fitness is measured from the worst score.
        fitness = np.where(is_finite, scores - np.min(scores, where=is_finite, initial=np.inf), 0)
        selection_probabilities = fitness / fitness.sum() if fitness.any() else None
        first_parents, second_parents = self.rng.choice(size, (2, size), p=selection_probabilities)

        max_parent_fitness = np.maximum(fitness[first_parents], fitness[second_parents])
        crossover_probabilities = compute_adaptive_probability(max_parent_fitness, fitness)
        has_crossover = self.rng.random(size) < crossover_probabilities
        blend = self.rng.uniform(-self.BLEND_ALPHA, 1 + self.BLEND_ALPHA, (size, gene_count))
        blend *= has_crossover[:, None]
        children = points[first_parents] + blend * (points[second_parents] - points[first_parents])

        mutation_probabilities = compute_adaptive_probability(fitness[first_parents], fitness) / 2
        has_mutation = self.rng.random(size) < mutation_probabilities
        gene_mask = self.rng.random((size, gene_count)) < self.GENE_MUTATION_PROBABILITY
        gene_mask[np.arange(size), self.rng.integers(gene_count, size=size)] = True  # at least one
        noise = self.rng.normal(0, self.MUTATION_STD, (size, gene_count))
        children += (gene_mask & has_mutation[:, None]) * noise
        children[0] = self._best_point
        return np.asarray(children)
