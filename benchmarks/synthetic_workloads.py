"""Synthetic workloads with properties that the real data sets lack."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize, scale

from benchmarks.workloads import FeatureMatrix, Split, Workload

LabelledData = tuple[FeatureMatrix, np.ndarray]
DataGenerator = Callable[[int], LabelledData]  # takes the row count


@dataclass(frozen=True, kw_only=True)
class SyntheticWorkload(Workload):
    generate: DataGenerator
    row_count: int
    dtype: type = np.float64

    @property
    def is_available(self) -> bool:
        return True

    def load(self) -> Split:
        """Generate `row_count` training rows, and a third as many test rows."""
        X, y = self.generate(self.row_count * 4 // 3)
        X = X.astype(self.dtype, copy=False)
        if self.parameters.get("kernel") == "precomputed":
            X = rbf_kernel(X, X[: self.row_count], gamma=0.02)
        return Split(
            X[: self.row_count], y[: self.row_count], X[self.row_count :], y[self.row_count :]
        )


def make_cluster_generator(
    column_count: int = 20, informative_count: int = 10, **options: Any
) -> DataGenerator:
    return lambda row_count: make_classification(
        row_count, column_count, n_informative=informative_count, random_state=0, **options
    )


def make_unscaled_data(row_count: int) -> LabelledData:
    X, y = make_cluster_generator()(row_count)
    return X * np.logspace(0, 4, 20) + 1e4, y


def make_text_data(
    row_count: int, word_count: int = 80, vocabulary_size: int = 50_000
) -> LabelledData:
    rng = np.random.default_rng(0)
    column_indices = np.int32(5 * rng.pareto(0.35, row_count * word_count) % vocabulary_size)
    coordinates = np.arange(row_count, dtype=np.int32).repeat(word_count), column_indices
    X = normalize(
        sp.csr_matrix(
            (rng.random(row_count * word_count), coordinates), (row_count, vocabulary_size)
        )
    )
    scores = X @ rng.normal(size=vocabulary_size)
    return X, np.int32(scores > np.median(scores))


def make_torchkm_mixture(
    row_count: int, column_count: int = 1000, cluster_count: int = 5
) -> LabelledData:
    """Return TorchKM's benchmark data. Each class's centres are shifted in half of the columns."""
    shift, noise_std = 2, 3
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(2, cluster_count, column_count))
    centres[0, :, : column_count // 2] += shift
    centres[1, :, column_count // 2 :] += shift
    y = rng.integers(2, size=row_count)
    X = rng.normal(centres[y, rng.integers(cluster_count, size=row_count)], noise_std)
    return scale(X), y


def make_workload(
    name: str, row_count: int, generate: DataGenerator, **parameters: Any
) -> SyntheticWorkload:
    return SyntheticWorkload(
        name, "", parameters=parameters, row_count=row_count, generate=generate
    )


WORKLOADS = [
    make_workload("clouds", 40_000, make_cluster_generator()),
    make_workload("large_C", 10_000, make_cluster_generator(flip_y=0.03), C=1000),
    make_workload("unscaled", 10_000, make_unscaled_data, C=100),
    make_workload(
        "100_classes", 10_000, make_cluster_generator(50, 30, n_classes=100, n_clusters_per_class=1)
    ),
    make_workload("wide", 6000, make_cluster_generator(2000, 50)),
    make_workload("wide_linear", 6000, make_cluster_generator(2000, 50), kernel="linear", C=0.01),
    make_workload("text", 12_000, make_text_data, C=10, gamma=1),
    make_workload("text_linear", 12_000, make_text_data, kernel="linear"),
    make_workload("precomputed", 6000, make_cluster_generator(), kernel="precomputed"),
]
LARGE = [
    make_workload(f"clouds_{row_count}", row_count, make_cluster_generator())
    for row_count in (50_000, 500_000)
]
