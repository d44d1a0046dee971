from ._genetic import GeneticAlgorithm
from ._optimizer import Iteration, Optimizer
from ._swarms import FruitFly, ParticleSwarm

__all__ = ["FruitFly", "GeneticAlgorithm", "Iteration", "Optimizer", "ParticleSwarm"]
