"""Radial basis function networks."""

from cusvm_plates import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(__name__, {"._classifier": "RBFNetworkClassifier"})
