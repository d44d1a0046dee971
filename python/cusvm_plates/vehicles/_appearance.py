"""Embeds a vehicle image: HOG features, pooled codebook activations and a linear projection.

The codebook is learned without labels, as in Coates, Lee and Ng (2011).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from cusvm_plates._public import set_module
from cusvm_plates.features import HOG
from cusvm_plates.files import Archive

THUMBNAIL_SIDE_PIXELS = 64
FINE_HOG = HOG(cell_size=4, bins=12, device="cpu", n_jobs=1)
COARSE_HOG = HOG(cell_size=8, bins=16, device="cpu", n_jobs=1)
PATCH_SIDE_CELLS = 3  # A codeword describes a patch of 3 x 3 cells of FINE_HOG.
CODEWORD_COUNT = 256
POOLING_GRID_SIDE = 4  # Activations are pooled over 4 x 4 regions.
PATCHES_PER_SIDE = THUMBNAIL_SIDE_PIXELS // FINE_HOG.cell_size - PATCH_SIDE_CELLS + 1
FEATURE_COUNT = (
    POOLING_GRID_SIDE**2 * CODEWORD_COUNT
    + (THUMBNAIL_SIDE_PIXELS // COARSE_HOG.cell_size) ** 2 * COARSE_HOG.bins
)
ACTIVATION_THRESHOLD_SIGMAS = 0.5
BATCH_SIZE = 16  # The activations of this many images fit in the CPU cache.
MAX_PCA_SAMPLE_COUNT = 6000
PCA_COMPONENT_COUNT = 800
INVARIANT_AXIS_COUNT = 96
MAX_CLUSTERS_PER_CLASS = 8


def _compute_pooling_weights() -> np.ndarray:
    """Return the bilinear weight of each patch in each pooling region, as (regions, patches)."""
    width = PATCHES_PER_SIDE / POOLING_GRID_SIDE
    distances = abs(
        np.arange(PATCHES_PER_SIDE) + 0.5 - width * (np.arange(POOLING_GRID_SIDE)[:, None] + 0.5)
    )
    weights = normalize(np.maximum(width - distances, 0), "l1")
    return np.kron(weights, weights).astype(np.float32)


_POOLING_WEIGHTS = _compute_pooling_weights()


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Convert a BGR image to the (64, 64) grey input of the classifier.

    The classifier gives the same result for the thumbnail as for the image. Colour is discarded
    because it depends more on the country and the camera than on the vehicle type.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    reduced_size = np.minimum(grey.shape[::-1], THUMBNAIL_SIDE_PIXELS).tolist()
    return cv2.resize(
        cv2.resize(grey, reduced_size, interpolation=cv2.INTER_AREA),
        (THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS),
    )


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6))


def _extract_patches(thumbnails: np.ndarray) -> np.ndarray:
    """Return the HOG patches of (n, 64, 64) thumbnails, as (n * patches, patch features)."""
    cells = FINE_HOG.transform(thumbnails).reshape(
        len(thumbnails), THUMBNAIL_SIDE_PIXELS // FINE_HOG.cell_size, -1, FINE_HOG.bins
    )
    patches = sliding_window_view(cells, (PATCH_SIDE_CELLS, PATCH_SIDE_CELLS), (1, 2)).transpose(
        0, 1, 2, 4, 5, 3
    )
    return np.asarray(patches.reshape(-1, PATCH_SIDE_CELLS**2 * FINE_HOG.bins))


def _learn_codebook(thumbnails: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run spherical k-means on whitened patches.

    The result is (patch features + 1, CODEWORD_COUNT). Its last row holds the thresholds.
    """
    patches = rng.choice(_extract_patches(rng.choice(thumbnails, 400)), 30_000)
    mean = patches.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(patches.T))
    whitening = (axes / np.sqrt(variances + 0.3 * variances.mean() + 1e-9)).astype(np.float32)
    whitened = (patches - mean) @ whitening
    centres = _normalize_rows(rng.normal(size=(CODEWORD_COUNT, len(mean))).astype(np.float32))
    for _ in range(8):
        scores = whitened @ centres.T
        centres = _normalize_rows(
            centres + (scores * (scores == scores.max(axis=1)[:, None])).T @ whitened
        )
    codewords = whitening @ centres.T / ((whitened @ centres.T).std() + 1e-6)
    return np.vstack([codewords, mean @ codewords + ACTIVATION_THRESHOLD_SIGMAS])


def _compute_features(thumbnails: np.ndarray, codebook: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the features of (n, 64, 64) thumbnails in batches of (BATCH_SIZE, FEATURE_COUNT)."""
    for start in range(0, len(thumbnails), BATCH_SIZE):
        batch = thumbnails[start : start + BATCH_SIZE]
        activations = _extract_patches(batch) @ codebook[:-1]
        activations -= codebook[-1]
        pooled = _POOLING_WEIGHTS @ np.maximum(activations, 0, out=activations).reshape(
            len(batch), -1, CODEWORD_COUNT
        )
        feature_groups = np.sqrt(pooled).reshape(len(batch), -1), COARSE_HOG.transform(batch)
        yield np.hstack([_normalize_rows(group) for group in feature_groups])


def _project_batches(
    batches: Iterable[np.ndarray], mean: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    return np.concatenate([(batch - mean) @ axes for batch in batches])


def _fit_invariant_axes(views: np.ndarray) -> np.ndarray:
    """Return the axes that maximise the variance between images relative to that of augmentation.

    `views` is (4, images, components), and the result is (components, INVARIANT_AXIS_COUNT).
    """
    rows = views.reshape(-1, views.shape[2])
    differences = (views[:2] - views[2:]).reshape(-1, views.shape[2])
    covariance = rows.T @ rows / len(rows)
    noise_covariance = differences.T @ differences / len(differences)
    ridge = np.eye(len(covariance)) * (covariance.diagonal().mean() + 1e-9)
    ratios, axes = scipy.linalg.eigh(covariance, ridge + 3 * noise_covariance)
    return np.asarray(
        (axes * np.maximum(ratios, 1e-6) ** -0.1)[:, ::-1][:, :INVARIANT_AXIS_COUNT], np.float32
    )


def _fit_discriminative_axes(
    views: np.ndarray, invariant_axes: np.ndarray, class_indices: np.ndarray
) -> np.ndarray:
    """Fit a ridge regression to the indicators of each class and of its k-means clusters.

    The clusters mostly correspond to viewpoints. `views` is (4, images, components), and the
    result is (components, indicators).
    """
    targets = []
    for class_index in range(class_indices.max() + 1):
        is_member = np.tile(class_indices == class_index, 2)
        members = views[:2].reshape(len(is_member), -1)[is_member] @ invariant_axes
        cluster_count = np.clip(len(members) // 100, 1, MAX_CLUSTERS_PER_CLASS)
        target = np.zeros((len(is_member), cluster_count + 1), np.float32)
        kmeans = KMeans(cluster_count, n_init=1, random_state=0)
        target[is_member, kmeans.fit_predict(_normalize_rows(members))] = 1
        target[is_member, -1] = 0.5
        targets.append(target - target.mean(axis=0))
    rows = views.reshape(-1, views.shape[2])
    gram = rows.T @ rows
    gram[np.diag_indices_from(gram)] += gram.diagonal().mean() / 2 + 1e-6
    return np.linalg.solve(gram, rows.T @ np.tile(np.hstack(targets), (2, 1)))


def _round_to_float16(array: np.ndarray) -> np.ndarray:
    """Round to the precision of the model file, so that saving does not change predictions."""
    return array.astype(np.float16).astype(np.float32)


@set_module("cusvm_plates.vehicles")
@dataclass
class Appearance:
    """Maps (n, 64, 64) thumbnails to (n, dimensions) embeddings of unit length."""

    motifs: np.ndarray  # the codebook, (patch features + 1, CODEWORD_COUNT)
    mean: np.ndarray  # (FEATURE_COUNT,)
    axes: np.ndarray  # (FEATURE_COUNT, dimensions)

    def __call__(self, thumbnails: np.ndarray) -> np.ndarray:
        return _normalize_rows(
            _project_batches(_compute_features(thumbnails, self.motifs), self.mean, self.axes)
        )

    @classmethod
    def fit_transform(
        cls, views: np.ndarray, class_indices: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray]:
        """Return the fitted model and the (4, images, dimensions) embeddings of `views`.

        `views` is (4, images, 64, 64): the thumbnails, their mirror images, and an augmented copy
        of each of those two. `class_indices` is (images,), and counts from 0.
        """
        thumbnails = views.reshape(-1, THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS)
        codebook = _round_to_float16(_learn_codebook(thumbnails, rng))
        sample = rng.choice(thumbnails, min(MAX_PCA_SAMPLE_COUNT, len(thumbnails)), replace=False)
        rows = np.concatenate(list(_compute_features(sample, codebook)))
        mean = _round_to_float16(rows.mean(axis=0))
        pca_axes = randomized_svd(rows - mean, PCA_COMPONENT_COUNT, n_iter=1, random_state=0)[2].T
        rows = _project_batches(_compute_features(thumbnails, codebook), mean, pca_axes)
        rows_by_view = rows.reshape(*views.shape[:2], -1)
        invariant_axes = _fit_invariant_axes(rows_by_view)
        discriminative_axes = _fit_discriminative_axes(rows_by_view, invariant_axes, class_indices)
        axes = np.hstack(
            [
                group * weight / (np.linalg.norm(rows @ group, axis=1).mean() + 1e-3)
                for group, weight in ((invariant_axes, 1.0), (discriminative_axes, 0.7))
            ]
        ).astype(np.float32)
        embeddings = _normalize_rows(rows @ axes).reshape(*views.shape[:2], -1)
        return cls(codebook, mean, _round_to_float16(pca_axes @ axes)), embeddings

    def to_archive(self) -> Archive:
        return Archive({}, {name: array.astype(np.float16) for name, array in vars(self).items()})

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        shapes: dict[str, tuple[int | None, ...]] = {
            "motifs": (PATCH_SIDE_CELLS**2 * FINE_HOG.bins + 1, CODEWORD_COUNT),
            "mean": (FEATURE_COUNT,),
            "axes": (FEATURE_COUNT, None),
        }
        return cls(
            *(
                archive.get_array(name, "f", *shape).astype(np.float32)
                for name, shape in shapes.items()
            )
        )
