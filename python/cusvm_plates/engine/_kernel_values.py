"""Kernel values in float64 on the CPU, for the few that are needed outside the extension."""

import numpy as np

from cusvm_plates.engine._matrix_utils import drop_empty_columns, take_rows
from cusvm_plates.engine._native import (
    CPU,
    NORMALIZED_KERNELS,
    RADIAL_KERNELS,
    FeatureMatrix,
    Kernel,
)
from cusvm_plates.engine.devices import get_cpu_device
from cusvm_plates.hardware import is_on_gpu, to_host


def compute_kernel_values(
    X: FeatureMatrix, kernel: Kernel, rows: np.ndarray, other_rows: np.ndarray, thread_count: int
) -> np.ndarray:
    """Return K(X[rows], X[other_rows]). `rows` may be long, and `other_rows` should be short."""
    if kernel.name == "precomputed":
        return np.asarray(to_host(X[:, other_rows][rows]), np.float64)
    Z = take_rows(X, other_rows, thread_count)
    if is_on_gpu(X):
        X, rows = take_rows(X, rows, thread_count), np.arange(len(rows))
    return CPU.compute_kernel_values(get_cpu_device().backend_id, X, rows, Z, kernel, thread_count)


def compute_kernel_diagonal(X: FeatureMatrix, kernel: Kernel, thread_count: int) -> np.ndarray:
    """Return K(x, x) for each row x, shape (n_rows,)."""
    if kernel.name == "precomputed":
        return np.asarray(to_host(X.diagonal()), np.float64)
    if kernel.name in RADIAL_KERNELS:
        return np.ones(X.shape[0])
    if kernel.name in NORMALIZED_KERNELS:
        return np.asarray(to_host((X != 0).sum(axis=1)) > 0, np.float64).ravel()
    if kernel.name == "intersection":
        return np.asarray(to_host(X.sum(axis=1, dtype=np.float64))).ravel()
    if is_on_gpu(X):  # K(x, x) depends only on the norm of x, so only the norms are transferred
        X = to_host((X.astype(np.float64) ** 2).sum(axis=1, keepdims=True) ** 0.5)
    return CPU.compute_kernel_diagonal(
        get_cpu_device().backend_id, drop_empty_columns(X), kernel, thread_count
    )
