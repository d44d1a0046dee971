"""Workloads that are large enough to need a GPU."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks import synthetic_workloads, workloads
from benchmarks.synthetic_workloads import DataGenerator, LabelledData, make_cluster_generator
from benchmarks.workloads import Split, Workload


@dataclass(frozen=True)
class ShiftedImages(Workload):
    """Square images, followed by their four one-pixel shifts."""

    def load(self) -> Split:
        X, y, X_test, y_test = super().load()
        side = round(X.shape[1] ** 0.5)
        offsets = (0, 1, -1, side, -side)  # the images have blank borders, so nothing wraps around
        shifted = np.concatenate([np.roll(X, offset, axis=1) for offset in offsets])
        return Split(shifted, np.tile(y, len(offsets)), X_test, y_test)


def make_embeddings(
    column_count: int, topic_count: int, class_count: int, noise: float
) -> DataGenerator:
    """Unit vectors around topic centres, with the decaying spectrum of a neural encoder's output.

    Topic t has the label t % class_count. `noise` is the ratio of the spread within a topic to the
    spread between topics.
    """

    def generate(row_count: int) -> LabelledData:
        rng = np.random.default_rng(0)
        centres = rng.standard_normal((topic_count, column_count), np.float32)
        topics = np.arange(row_count) % topic_count
        X = rng.standard_normal((row_count, column_count), np.float32)
        X *= noise
        X += centres[topics]
        X *= np.arange(1, column_count + 1, dtype=np.float32) ** -0.5
        return normalize(X, copy=False), topics % class_count

    return generate


def _make_float32_workload(
    name: str, row_count: int, generate: DataGenerator, **parameters: object
) -> Workload:
    return replace(
        synthetic_workloads.make_workload(name, row_count, generate, **parameters), dtype=np.float32
    )


MNIST, A9A_LARGE_C = workloads.LARGE
WORKLOADS = [
    MNIST,
    A9A_LARGE_C,
    synthetic_workloads.LARGE[-1],
    _make_float32_workload("embeddings", 200_000, make_embeddings(768, 40, 2, noise=2)),
    ShiftedImages(**asdict(MNIST) | {"name": "mnist_shifted"}),
    _make_float32_workload("500_classes", 50_000, make_embeddings(512, 500, 500, noise=1.5)),
    _make_float32_workload("text_50000", 50_000, synthetic_workloads.make_text_data, C=10, gamma=1),
    # flip_y redraws labels at random, so half of the redrawn labels are wrong.
    _make_float32_workload("noisy_labels", 200_000, make_cluster_generator(28, 14, flip_y=0.4)),
    _make_float32_workload("clouds_C1000", 50_000, make_cluster_generator(), C=1000),
    _make_float32_workload(
        "linear_300000", 300_000, make_cluster_generator(50, 25), kernel="linear"
    ),
]
