"""Classifies the type of a vehicle from its mask or outline."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from cusvm_plates._public import set_module
from cusvm_plates.features import (
    PROFILE_BAND_COUNT,
    PROFILE_ORIENTATION_COUNT,
    BoundaryMoments,
    ShapeProfile,
    resample_contours,
)
from cusvm_plates.files import Archive, FileLike, open_archive, write_archive
from cusvm_plates.rbf import RBFNetworkClassifier, network_from_archive, network_to_archive
from cusvm_plates.svm import GPUSVC, from_archive, integer_interval, string_options
from cusvm_plates.vehicles._pictures import IMAGE_METHOD, VehicleImageClassifier
from cusvm_plates.vehicles._silhouettes import generate_silhouette

DEFAULT_OUTLINE_MODEL_PATH = Path(__file__).with_name("data") / "default.types"
# Each method's feature groups, as (feature count, total standard deviation after scaling).
OUTLINE_METHODS = {
    "svm": [(7, 0.4), (1, 1.0), (3, 0.5), (PROFILE_BAND_COUNT * PROFILE_ORIENTATION_COUNT, 2.0)],
    "moments": [(1, 1.0)] * 7,
}
SVM_GAMMA = 0.055
REAL_SAMPLE_WEIGHT = 3.0  # A synthetic silhouette has the weight 1.


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class VehicleTypeClassifier(ClassifierMixin, BaseEstimator):
    """Classifies vehicle types from masks or outlines.

    `load()` returns the packaged model, whose classes are "car" and "truck".

    Parameters
    ----------
    method : {"svm", "moments"}, default="svm"
        "svm" is a `GPUSVC` on `BoundaryMoments` and `ShapeProfile`, for upright vehicles. "moments"
        is the published method: an evolved `RBFNetworkClassifier` on the moments alone.
    generated : int, default=0
        The number of synthetic silhouettes to add to each of the classes "car" and "truck".
    random_state : int, default=0
        Seeds the synthetic silhouettes and the RBF network.

    Examples
    --------
    >>> from cusvm_plates import VehicleTypeClassifier, generate_silhouette
    >>> masks = [generate_silhouette("car", seed=1), generate_silhouette("truck", seed=1)]
    >>> VehicleTypeClassifier.load().predict(masks).tolist()
    ['car', 'truck']
    """

    method: str = "svm"
    generated: int = 0
    random_state: int | np.random.RandomState | None = 0

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "method": [string_options(*OUTLINE_METHODS)],
        "generated": [integer_interval(0, 100_000)],
        "random_state": ["random_state"],
    }

    def fit(self, X: Iterable[ArrayLike], y: ArrayLike) -> Self:
        """Train on masks or outlines, and on their mirror images."""
        self._validate_params()
        features, labels = self._compute_features(X), column_or_1d(y)
        check_consistent_length(features[0], labels)
        features, labels = np.concatenate(features), np.tile(labels, 2)
        weights = REAL_SAMPLE_WEIGHT * compute_sample_weight("balanced", labels)
        seed = check_random_state(self.random_state).randint(2**31)
        if self.generated:
            if not {"car", "truck"} <= set(labels.tolist()):
                raise ValueError(
                    f"generated={self.generated} requires the types 'car' and 'truck' in y; "
                    f"got {np.unique(labels).tolist()}."
                )
            synthetic_labels, rng = ["car", "truck"] * self.generated, np.random.default_rng(seed)
            synthetic_features = self._describe_outlines(
                resample_contours(generate_silhouette(label, rng) for label in synthetic_labels)
            )
            features, labels = (
                np.append(features, synthetic_features, axis=0),
                np.append(labels, synthetic_labels),
            )
            weights = np.append(weights, np.ones(len(synthetic_labels)))
        feature_counts, target_stds = zip(*OUTLINE_METHODS[self.method], strict=True)
        variances = np.add.reduceat(features.var(axis=0), np.cumsum([0, *feature_counts[:-1]]))
        self.scale_ = np.repeat(target_stds / np.sqrt(np.maximum(variances, 1e-6)), feature_counts)
        features *= self.scale_
        self.estimator_: Any
        if self.method == "svm":
            self.estimator_ = GPUSVC(gamma=SVM_GAMMA).fit(features, labels, weights)
        else:
            network = RBFNetworkClassifier(centres="evolved", random_state=seed)
            self.estimator_ = network.fit(features, labels)
        return self

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator_.classes_)

    def _describe_outlines(self, outlines: Iterable[np.ndarray]) -> np.ndarray:
        transformers = [BoundaryMoments(log=True)] + [ShapeProfile()] * (self.method == "svm")
        return np.array(
            [
                np.concatenate(
                    [transformer.compute_features(outline) for transformer in transformers]
                )
                for outline in outlines
            ]
        )

    def _compute_features(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """Return the features of the shapes and their mirror images, as (2, n, n_features)."""
        outlines = list(resample_contours(X))
        return np.array(
            [
                self._describe_outlines(outline * (x_sign, 1) for outline in outlines)
                for x_sign in (1, -1)
            ]
        )

    def _compute_scores(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """Return the (n, n_classes) scores, summed over each shape and its mirror image."""
        check_is_fitted(self)
        scores = sum(
            map(self.estimator_.decision_function, self._compute_features(X) * self.scale_)
        )
        return np.asarray(np.c_[-scores, scores] if len(self.classes_) == 2 else scores)

    def predict(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """Return the vehicle type of each mask or outline."""
        class_indices = self._compute_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def vote(self, X: Iterable[ArrayLike]) -> Any:
        """Return the type of one vehicle from several of its masks or outlines."""
        class_index = self._compute_scores(X).sum(axis=0).argmax()
        return self.classes_.tolist()[class_index]

    def save(self, path: FileLike) -> None:
        """Save the model to a file that contains no executable code."""
        check_is_fitted(self)
        is_svm = isinstance(self.estimator_, GPUSVC)
        header = {"method": "svm" if is_svm else "moments", "generated": int(self.generated)}
        archive = Archive(header, {"scale": self.scale_})
        archive.add_section(
            "estimator",
            self.estimator_.to_archive() if is_svm else network_to_archive(self.estimator_),
        )
        write_archive(path, "types", archive, compress=True)

    @classmethod
    def load(cls, path: FileLike = DEFAULT_OUTLINE_MODEL_PATH) -> Self:
        """Load a file that `save` wrote. The default is the packaged model."""
        with open_archive(path, "types") as archive:
            return cls.from_archive(archive)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        if (method := archive.get_field("method", str)) == IMAGE_METHOD:
            raise ValueError("it classifies images. Open it with VehicleImageClassifier.")
        model = cls(method=method, generated=archive.get_field("generated", int))
        model._validate_params()
        load_estimator = from_archive if model.method == "svm" else network_from_archive
        estimator: Any = load_estimator(archive.get_section("estimator"))
        model.estimator_ = estimator
        feature_count = sum(count for count, _ in OUTLINE_METHODS[model.method])
        if not hasattr(model, "classes_") or model.estimator_.n_features_in_ != feature_count:
            raise ValueError(
                f"the field 'estimator' must be a classifier with {feature_count} features"
            )
        model.scale_ = archive.get_array("scale", "f", feature_count)
        return model


TypeClassifier = VehicleImageClassifier | VehicleTypeClassifier


def load_type_classifier(path: FileLike) -> TypeClassifier:
    """Load an image classifier or an outline classifier, according to the file's method."""
    with open_archive(path, "types") as archive:
        is_image_model = archive.get_field("method", str) == IMAGE_METHOD
        classifier_class = VehicleImageClassifier if is_image_model else VehicleTypeClassifier
        return classifier_class.from_archive(archive)
