"""Classifies vehicle sizes with one enclosing sphere (SVDD) for each class."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cusvm_plates._public import set_module
from cusvm_plates.files import Archive, FileLike, open_archive, write_archive
from cusvm_plates.svm import GPUSVDD, from_archive, real_interval

DEFAULT_CLASS_NAMES = np.array(["small", "medium", "large"])
MIN_SIZE_METRES = (0.5, 0.1, 0.2)  # below the size of a scooter or a flat trailer
MAX_SIZE_METRES = (200.0, 10.0, 10.0)  # above the size of a road train, a tram or a wide load
SVDD_TOLERANCE = 1e-5  # The solver's tolerance enlarges a sphere by this fraction.
MIN_SQUARED_RADIUS = 1e-7  # This floor applies to the sphere of a single point.


@set_module("cusvm_plates")
class SizeVerdict(NamedTuple):
    """The size class of one vehicle, and how it was determined.

    `claims` lists the classes whose spheres contain the vehicle, in ascending order of length.
    `status` is "clear" for one such class, "resolved" for adjacent classes, "conflict" for classes
    that are not adjacent, and "unclaimed" for none.
    """

    size_class: Any
    status: str
    claims: tuple[Any, ...]


@set_module("cusvm_plates")
@dataclass(kw_only=True, repr=False, eq=False)
class VehicleSizeClassifier(ClassifierMixin, BaseEstimator):
    """Classifies vehicles by their length, width and height in metres.

    Each class has a `GPUSVDD`. Among the spheres that contain a vehicle, the prediction is the one
    whose centre is nearest relative to its radius. If no sphere contains it, the prediction is the
    nearest class, and `judge` reports the status "unclaimed".

    Parameters
    ----------
    gamma : float, default=0.01
        Coefficient of the Gaussian kernel, in 1 / m².
    C : float, default=1.0
        At most 1 / C vehicles of a class are left outside its sphere.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        The device of each `GPUSVDD`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    spheres_ : list of GPUSVDD
        The sphere of each class, in the order of `classes_`.
    means_ : ndarray of shape (n_classes, 3)
        The mean size of each class. The order of the mean lengths defines the adjacent classes.
    spreads_ : ndarray of shape (n_classes,)
        The root-mean-square distance of each class's sizes from their mean.

    Examples
    --------
    >>> from cusvm_plates import VehicleSizeClassifier
    >>> sizes = [[4, 1.7, 1.4], [4.8, 1.9, 1.6], [7, 2.2, 2.6], [8, 2.4, 3], [12, 2.5, 3.8]]
    >>> model = VehicleSizeClassifier().fit(sizes)
    >>> for verdict in model.judge([[4.4, 1.8, 1.5], [18, 2.5, 4]]):
    ...     print(verdict.size_class, verdict.status)
    small clear
    large unclaimed
    """

    gamma: float = 0.01
    C: float = 1.0
    device: str = "auto"

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "gamma": [real_interval(0)],
        "C": [real_interval(0)],
        "device": [str],
    }

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit a sphere to each class. X is (n_vehicles, 3), and y is (n_vehicles,).

        If y is None, k-means labels the rows "small", "medium" and "large".
        """
        self._validate_params()
        if y is None:
            y = cluster_sizes(X := _validate_sizes(validate_data(self, X)))
        else:
            X, y = validate_data(self, X, y)
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        class_sizes = [_validate_sizes(X[y == name]) for name in self.classes_]
        self.means_ = np.array([rows.mean(axis=0) for rows in class_sizes])
        self.spreads_ = np.sqrt([rows.var(axis=0).sum() for rows in class_sizes])
        parameters = self.get_params() | {"tol": SVDD_TOLERANCE}
        self.spheres_ = [GPUSVDD(**parameters).fit(rows) for rows in class_sizes]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each row of X, which is (n_vehicles, 3)."""
        return np.asarray(self.classes_[self._classify_sizes(X)[0]])

    def judge(self, X: ArrayLike) -> list[SizeVerdict]:
        """Return the class of each row of X, with its status and the spheres that contain it."""
        class_indices, claims = self._classify_sizes(X)
        order, names = self.means_[:, 0].argsort(), self.classes_.tolist()
        verdicts = []
        for class_index, row in zip(class_indices.tolist(), claims[:, order].tolist(), strict=True):
            ranks = [rank for rank, is_claimed in enumerate(row) if is_claimed]
            rank_range = ranks[-1] - ranks[0] if ranks else -1
            status = {-1: "unclaimed", 0: "clear", 1: "resolved"}.get(rank_range, "conflict")
            claimed_classes = tuple(names[order[rank]] for rank in ranks)
            verdicts.append(SizeVerdict(names[class_index], status, claimed_classes))
        return verdicts

    def _classify_sizes(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) class indices, and the (n, n_classes) mask of containing spheres."""
        check_is_fitted(self)
        X = _validate_sizes(validate_data(self, X, reset=False))
        margins = np.transpose([sphere.decision_function(X) for sphere in self.spheres_])
        claims = margins >= 0
        relative_margins = margins / [
            max(sphere.radius_**2, MIN_SQUARED_RADIUS) for sphere in self.spheres_
        ]
        # Kernel distances saturate far from all spheres, so these distances are in metres. A few
        # samples cover little of a wide class, so half of each class's spread is subtracted.
        distances = np.linalg.norm(X[:, None] - self.means_, axis=2) - self.spreads_ / 2
        return np.where(
            claims.any(axis=1), relative_margins.argmax(axis=1), distances.argmin(axis=1)
        ), claims

    def save(self, path: FileLike) -> None:
        """Save the model to a file that contains no executable code."""
        check_is_fitted(self)
        arrays = {"classes": np.array(self.classes_.tolist()), "means": self.means_}
        archive = Archive({}, arrays | {"spreads": self.spreads_})
        for index, sphere in enumerate(self.spheres_):
            archive.add_section(f"sphere{index}", sphere.to_archive())
        write_archive(path, "sizes", archive)

    @classmethod
    def load(cls, path: FileLike) -> Self:
        """Load a file that `save` wrote."""
        with open_archive(path, "sizes") as archive:
            classes = archive.get_array("classes", "biufU", None)
            spheres: Any = [
                from_archive(archive.get_section(f"sphere{index}")) for index in range(len(classes))
            ]
            if {(type(sphere), sphere.n_features_in_) for sphere in spheres} != {(GPUSVDD, 3)}:
                raise ValueError("each class must have a GPUSVDD with 3 features")
            model = cls(gamma=spheres[0].gamma, C=spheres[0].C, device=spheres[0].device)
            model.classes_, model.spheres_ = classes, spheres
            model.n_features_in_ = 3  # ty: ignore[missing-attribute]
            model.means_ = archive.get_array("means", "f", len(classes), 3)
            model.spreads_ = archive.get_array("spreads", "f", len(classes))
            return model


def _validate_sizes(X: np.ndarray) -> np.ndarray:
    if X.shape[1] != 3:
        raise ValueError(f"X must have 3 columns (length, width and height); got {X.shape[1]}.")
    if len(invalid_sizes := X[((X < MIN_SIZE_METRES) | (X > MAX_SIZE_METRES)).any(axis=1)]):
        raise ValueError(
            f"No vehicle measures {' x '.join(f'{value:g}' for value in invalid_sizes[0])} metres."
        )
    return X.astype(float)


def cluster_sizes(X: np.ndarray) -> np.ndarray:
    """Label the (n, 3) sizes "small", "medium" or "large", by k-means clusters in length order."""
    if (distinct_count := len(np.unique(X, axis=0))) < len(DEFAULT_CLASS_NAMES):
        raise ValueError(
            f"X must contain at least three different sizes if y is None; got {distinct_count}."
        )
    # Without clipping, one tram among a thousand cars and trucks would form its own cluster.
    clipped = np.minimum(X, np.quantile(X, 0.998, axis=0, method="higher"))
    kmeans = KMeans(len(DEFAULT_CLASS_NAMES), n_init=10, random_state=0).fit(clipped)
    return np.asarray(
        DEFAULT_CLASS_NAMES[kmeans.cluster_centers_[:, 0].argsort().argsort()][kmeans.labels_]
    )
