from ._classifier import RBFNetworkClassifier
from ._serialization import network_from_archive, network_to_archive

__all__ = ["RBFNetworkClassifier", "network_from_archive", "network_to_archive"]
