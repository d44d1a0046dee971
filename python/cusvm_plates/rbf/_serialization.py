"""Stores an RBF network in a model file. docs/formats.md describes the keys."""

import numpy as np

from cusvm_plates.files import Archive
from cusvm_plates.rbf._classifier import RBFNetworkClassifier


def network_to_archive(network: RBFNetworkClassifier) -> Archive:
    names = ("centres", "widths", "coef", "intercept")
    arrays = {name: getattr(network, f"{name}_") for name in names}
    arrays["classes"] = np.array(network.classes_.tolist())
    return Archive({"centres": network.centres}, arrays)


def network_from_archive(archive: Archive) -> RBFNetworkClassifier:
    network = RBFNetworkClassifier(centres=archive.get_field("centres", str))
    network.centres_ = archive.get_array("centres", "f", None, None)
    network.classes_ = archive.get_array("classes", "biufU", None)
    node_count, feature_count = network.centres_.shape
    class_count = len(network.classes_)
    vars(network)["n_features_in_"] = feature_count  # In a fit, validate_data sets it.
    network.widths_ = archive.get_array("widths", "f", node_count)
    network.coef_ = archive.get_array("coef", "f", class_count, node_count)
    network.intercept_ = archive.get_array("intercept", "f", class_count)
    if class_count < 2 or node_count < 1 or network.widths_.min() <= 0:
        raise ValueError(
            "the array 'classes' needs at least 2 labels and 'widths' at least 1 value, all "
            f"positive; got {class_count} labels and the widths {network.widths_}"
        )
    return network
