from ._problems import LinearParameters, LinearSolutions
from ._training import train_linear

__all__ = ["LinearParameters", "LinearSolutions", "train_linear"]
