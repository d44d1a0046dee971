"""Classifies the type of a vehicle from its image."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from cusvm_plates._public import set_module
from cusvm_plates.files import (
    Archive,
    FileLike,
    ImageLike,
    load_image,
    open_archive,
    write_archive,
)
from cusvm_plates.hardware import limit_blas_threads
from cusvm_plates.svm import GPUSVC, from_archive
from cusvm_plates.vehicles._appearance import THUMBNAIL_SIDE_PIXELS, Appearance, make_thumbnail

DEFAULT_IMAGE_MODEL_PATH = Path(__file__).with_name("data") / "pictures.types"
IMAGE_METHOD = "pictures"  # the value of "method" in this classifier's model file
NON_VEHICLE_LABEL = "none"  # the class of an image that shows no vehicle, or only part of one
CROP_MARGIN_FRACTION = 0.1  # A crop adds this much of the box's width and height on each side.
SVM_C = 3.0
SVM_GAMMA = 1.5
SVM_TOLERANCE = 0.05
# Unfamiliar images score low for every vehicle class. Without these two corrections, "none" would
# be predicted too often for a new camera.
NON_VEHICLE_SAMPLE_WEIGHT = 0.5
NON_VEHICLE_SCORE_PENALTY = 0.3
# `vote` requires this gap between the two best scores. Its precision is then over 90%, even for
# single images.
MIN_SCORE_MARGIN = 0.75
# Support vectors are rounded to multiples of 1 / QUANTIZATION_SCALE, so that the file compresses.
QUANTIZATION_SCALE = 128


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class VehicleImageClassifier(ClassifierMixin, BaseEstimator):
    """Classifies vehicle types from images, with HOG features and a `GPUSVC`.

    An image is a BGR array of any size or an image file. It shows the vehicle's bounding box with
    a margin of 10% on each side. `load()` returns the packaged model, whose classes are "car",
    "truck", "bus", "motorcycle" and "none".

    Parameters
    ----------
    random_state : int, default=0
        Seeds the augmentation and the codebook.

    Examples
    --------
    >>> from cusvm_plates import VehicleImageClassifier, generate_traffic
    >>> empty_road = next(generate_traffic([]))
    >>> VehicleImageClassifier.load().predict([empty_road]).tolist()
    ['none']
    """

    random_state: int | np.random.RandomState | None = 0

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {"random_state": ["random_state"]}

    def fit(self, X: Iterable[ImageLike], y: ArrayLike) -> Self:
        """Train on the images, and on mirrored, shifted, blurred and darkened copies."""
        self._validate_params()
        thumbnails, labels = _load_thumbnails(X), column_or_1d(y)
        check_consistent_length(thumbnails, labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must contain two or more types; got {classes.tolist()}.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        originals = [thumbnails, thumbnails[..., ::-1]]
        views = np.array(
            [*originals, *([_augment_image(image, rng) for image in view] for view in originals)]
        )
        appearance, embeddings = Appearance.fit_transform(views, class_indices, rng)
        rows = np.concatenate([embeddings[0], embeddings[3]])
        rows = (rows * QUANTIZATION_SCALE).round() / QUANTIZATION_SCALE
        weights = np.where(labels == NON_VEHICLE_LABEL, NON_VEHICLE_SAMPLE_WEIGHT, 1)
        svm = GPUSVC(C=SVM_C, gamma=SVM_GAMMA, tol=SVM_TOLERANCE, multiclass="ovr")
        self.estimator_ = svm.fit(rows, np.tile(labels, 2), np.tile(weights, 2))
        self.appearance_ = appearance
        return self

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator_.classes_)

    def decision_function(self, X: Iterable[ImageLike]) -> np.ndarray:
        """Return (n_images, n_classes) scores: about 1 for a clear match, and -1 for a mismatch."""
        check_is_fitted(self)
        thumbnails = _load_thumbnails(X)
        with limit_blas_threads():  # The products are small, so more threads would only busy-wait.
            rows = self.appearance_(np.concatenate([thumbnails, thumbnails[..., ::-1]]))
        scores = np.mean(np.split(self.estimator_.decision_function(rows), 2), axis=0)
        scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
        return np.asarray(scores - NON_VEHICLE_SCORE_PENALTY * (self.classes_ == NON_VEHICLE_LABEL))

    def predict(self, X: Iterable[ImageLike]) -> np.ndarray:
        """Return the vehicle type of each image, as (n_images,)."""
        class_indices = self.decision_function(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def vote(self, X: Iterable[ImageLike]) -> Any:
        """Return the type of one vehicle from several of its images.

        The result is None if the best class is "none", or if no class has a clear margin.
        """
        scores = self.decision_function(X).mean(axis=0)
        second_index, best_index = np.argsort(scores)[-2:]
        label = self.classes_.tolist()[best_index]
        margin = scores[best_index] - scores[second_index]
        return label if label != NON_VEHICLE_LABEL and margin >= MIN_SCORE_MARGIN else None

    def save(self, path: FileLike) -> None:
        """Save the model to a file that contains no executable code."""
        check_is_fitted(self)
        archive, svm = Archive({"method": IMAGE_METHOD}, {}), self.estimator_.to_archive()
        svm.arrays["support_vectors"] = svm.arrays["support_vectors"].astype(np.float16)
        archive.add_section("appearance", self.appearance_.to_archive())
        archive.add_section("estimator", svm)
        write_archive(path, "types", archive, compress=True)

    @classmethod
    def load(cls, path: FileLike = DEFAULT_IMAGE_MODEL_PATH) -> Self:
        """Load a file that `save` wrote. The default is the packaged model."""
        with open_archive(path, "types") as archive:
            return cls.from_archive(archive)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        if archive.get_field("method", str) != IMAGE_METHOD:
            raise ValueError("it classifies outlines. Open it with VehicleTypeClassifier.")
        model = cls()
        model.appearance_ = Appearance.from_archive(archive.get_section("appearance"))
        svm = from_archive(archive.get_section("estimator"))
        feature_count = model.appearance_.axes.shape[1]
        if not isinstance(svm, GPUSVC) or svm.n_features_in_ != feature_count:
            raise ValueError(
                f"the field 'estimator' must be a classifier with {feature_count} features"
            )
        model.estimator_ = svm
        return model


def _load_thumbnails(images: Iterable[ImageLike]) -> np.ndarray:
    """Return the thumbnails of the images, as (n_images, 64, 64)."""
    is_single_array = isinstance(images, np.ndarray) and images.shape[2:] in ((3,), (4,))
    if is_single_array or isinstance(images, str | bytes | Path):
        raise ValueError("X must be an iterable of images; got a single image. Put it in a list.")
    if not (thumbnails := [make_thumbnail(load_image(image)) for image in images]):
        raise ValueError("X must contain at least one image; got none.")
    return np.array(thumbnails)


def _augment_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate a less accurate bounding box and a worse camera on a (64, 64) thumbnail."""
    size = (THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS)
    centre = np.full(2, (THUMBNAIL_SIDE_PIXELS - 1) / 2)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 4), 1)[:, :2]
    linear = rotation * np.exp(rng.normal(0, 0.06, (2, 1)))
    matrix = np.c_[linear, centre + rng.normal(0, 2, 2) - linear @ centre]
    image = cv2.warpAffine(
        image, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    if rng.random() < 0.6:
        reduced_size = [int(rng.integers(18, 44))] * 2
        image = cv2.resize(cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA), size)
    tone_curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.35)) * rng.uniform(128, 255)
    return cv2.LUT(image, tone_curve.astype(np.uint8))
