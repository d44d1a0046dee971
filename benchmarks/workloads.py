"""The real data sets, and the models to fit on them. docs/performance.md gives the file layout."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_files

from benchmarks import DATA_DIRECTORY

FeatureMatrix = np.ndarray | sp.csr_matrix


class Split(NamedTuple):
    X_train: FeatureMatrix
    y_train: np.ndarray
    X_test: FeatureMatrix
    y_test: np.ndarray


def get_dense_path(directory: Path, name: str) -> Path:
    return directory / f"{name}.npz"


def get_sparse_paths(directory: Path, name: str) -> list[Path]:
    return [directory / f"{name}.{subset}.libsvm.gz" for subset in ("train", "test")]


def is_stored(directory: Path, name: str) -> bool:
    return get_dense_path(directory, name).exists() or all(
        map(Path.exists, get_sparse_paths(directory, name))
    )


def read_dataset(directory: Path, name: str) -> Split:
    if get_dense_path(directory, name).exists():
        with np.load(get_dense_path(directory, name)) as archive:
            return Split(**archive)
    X, y, X_test, y_test = load_svmlight_files(get_sparse_paths(directory, name))
    for matrix in (X, X_test):
        matrix.indices, matrix.indptr = np.int32(matrix.indices), np.int32(matrix.indptr)
    return Split(X, y, X_test, y_test)


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: str
    svm_type: str = "SVC"  # scikit-learn's name of the estimator
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)
    # A numeric divisor, "zscore", or "raw" for the stored columns and targets in float64.
    scaling: str = ""
    row_count: int | None = None
    binarize_labels: bool = False  # replaces y by y % 2

    @property
    def is_available(self) -> bool:
        return is_stored(DATA_DIRECTORY / "svm", self.dataset)

    @property
    def is_regression(self) -> bool:
        return self.svm_type.endswith("SVR")

    def limit_rows(self, row_count: int) -> Self:
        return replace(self, row_count=min(row_count, self.row_count or row_count))

    def load(self) -> Split:
        X, y, X_test, y_test = read_dataset(DATA_DIRECTORY / "svm", self.dataset)
        X, y = X[: self.row_count], y[: self.row_count]
        if self.binarize_labels:
            y, y_test = y % 2, y_test % 2
        if sp.issparse(X):
            return Split(X, y, X_test, y_test)
        if self.scaling == "raw":
            return Split(*(array.astype(np.float64) for array in (X, y, X_test, y_test)))
        if self.scaling == "zscore":
            X, X_test = standardize(X, X_test)
        if self.is_regression:
            y, y_test = standardize(y, y_test)
        divisor = np.float32(1 if self.scaling in ("", "zscore") else self.scaling)
        return Split(X.astype(np.float32) / divisor, y, X_test.astype(np.float32) / divisor, y_test)


def standardize(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    mean, std = train.mean(axis=0, dtype=float), train.std(axis=0, dtype=float)
    return [(array - mean) / np.where(std > 0, std, 1) for array in (train, test)]


def _make_rbf_workload(name: str, dataset: str, C: float, gamma: float, **options: Any) -> Workload:
    return Workload(name, dataset, "SVC", {"C": C, "gamma": gamma}, **options)


CLASSIFICATION = [
    _make_rbf_workload("satimage", "satimage", 10, 0.1, scaling="zscore"),
    _make_rbf_workload("letter", "letter_scale", 16, 4),
    _make_rbf_workload("usps", "usps", 10, 0.01),
    _make_rbf_workload("shuttle", "shuttle", 100, 0.5, scaling="zscore"),
    _make_rbf_workload("covtype", "covtype_sample", 100, 0.1, scaling="zscore"),
    _make_rbf_workload("cod_rna", "cod_rna", 10, 0.5),
    _make_rbf_workload("ijcnn", "ijcnn1_12f", 32, 2),
    _make_rbf_workload("a9a", "a9a", 1, 0.05),
    _make_rbf_workload("w8a", "w8a", 10, 0.05),
    _make_rbf_workload("connect4", "connect4", 10, 0.05, row_count=20_000),
    _make_rbf_workload("mnist20k", "mnist", 10, 0.02, scaling="255", row_count=20_000),
]
OTHER_MODELS = [
    Workload("svr_housing", "california_housing", "SVR", {"C": 4, "gamma": 0.3}, "zscore"),
    Workload("svr_cpusmall", "cpusmall", "SVR", {"C": 10, "epsilon": 0.05}, "zscore"),
    Workload("nusvr_abalone", "abalone", "NuSVR", {"C": 4}, "zscore"),
    Workload("nusvc_pendigits", "pendigits", "NuSVC", {"nu": 0.1}, "100"),
    Workload("oneclass_ijcnn", "ijcnn1_12f", "OneClassSVM", {"nu": 0.1, "gamma": 2}),
    _make_rbf_workload("sparse_rcv1", "rcv1_sample", 10, 0.5),
    _make_rbf_workload("sparse_news20", "news20_pcmac", 10, 0.002),
    Workload("linear_dna", "dna", "SVC", {"kernel": "linear"}),
    Workload("poly_usps", "usps", "SVC", {"kernel": "poly", "C": 10, "coef0": 1}),
    Workload("sigmoid_a9a", "a9a", "SVC", {"kernel": "sigmoid", "gamma": 0.01}, row_count=12000),
]
WIDE = [
    Workload("banking77", "banking77"),
    Workload("banking77_binary", "banking77", binarize_labels=True),
    replace(CLASSIFICATION[-1], name="mnist20k_binary", binarize_labels=True),
]
REAL = {workload.name: workload for workload in CLASSIFICATION + OTHER_MODELS + WIDE}
LARGE = [
    replace(REAL["mnist20k"], name="mnist", row_count=None),
    _make_rbf_workload("a9a_C100", "a9a", 100, 0.5),
]


def get_workloads(*names: str) -> list[Workload]:
    return [REAL[name] for name in names]


def filter_available(workloads: Iterable[Workload]) -> list[Workload]:
    return [workload for workload in workloads if workload.is_available]


def list_classification_workloads() -> list[Workload]:
    """Return the RBF classification workloads whose data is available."""
    return filter_available(CLASSIFICATION)


def list_other_workloads() -> list[Workload]:
    """Return the workloads for other estimators and kernels whose data is available."""
    return filter_available(OTHER_MODELS)
