"""Hyperparameter searches: a grid search over C and gamma, and a swarm search for any estimator."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
