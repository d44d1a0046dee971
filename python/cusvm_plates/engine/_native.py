"""The structures that are exchanged with the native extension.

csrc/bindings/convert.cpp reads the arguments' fields by name. csrc/core/problem.hpp and
csrc/core/model.hpp define the corresponding C++ structures.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp

from cusvm_plates import _cpu
from cusvm_plates.hardware import get_data_pointer, get_namespace, to_native_matrix

if TYPE_CHECKING:
    from cusvm_plates._cpu import _KernelCallback, _Predictor

CPU = _cpu
BoundType = CPU.BoundType
MulticlassRule = CPU.MulticlassRule
Status = CPU.Status

# LIBSVM's kernels come first, in the order of its -t option.
KERNEL_NAMES: tuple[str, ...] = tuple(CPU.KernelType.__members__)
# These kernels sum absolute values where LIBSVM's kernels sum squares.
MAGNITUDE_KERNELS = ("laplacian", "chi2", "intersection")
HISTOGRAM_KERNELS = ("chi2", "intersection")  # defined only for non-negative features
RADIAL_KERNELS = ("rbf", "laplacian", "chi2")  # K(x, x) = 1
NORMALIZED_KERNELS = ("tanimoto", "cosine")  # K(x, x) = 1, but all values of a row of zeros are 0
NON_LIBSVM_KERNELS = (*MAGNITUDE_KERNELS, *NORMALIZED_KERNELS)
KERNELS_WITHOUT_GAMMA = ("linear", "precomputed", "intersection", *NORMALIZED_KERNELS)

CSRMatrix = sp.csr_array | sp.csr_matrix
# A C-ordered float32 or float64 array, or a CSR matrix in canonical format. Throughout the engine
# a CuPy array is annotated as np.ndarray, whose interface it has.
FeatureMatrix = np.ndarray | CSRMatrix
NO_CHILDREN = np.empty((0, 2), np.int32)


class Kernel(NamedTuple):
    name: str
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0

    @property
    def code(self) -> int:
        return KERNEL_NAMES.index(self.name)


class CSRArrays(NamedTuple):
    """Dual coefficients in CSR layout, shape (n_problems, n_rows). An index may be repeated."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class Batch(NamedTuple):
    """A list of problems over one matrix. `Dual` and `Problems` describe most of the fields."""

    X: FeatureMatrix
    kernel: Kernel
    rows: np.ndarray
    linear: np.ndarray  # (n_rows,), or (n_problems, n_rows) if the problems' terms differ
    bound: np.ndarray
    group_start: np.ndarray
    class_start: np.ndarray
    epsilon: float
    has_two_constraints: bool  # whether each sign has its own equality constraint
    path: np.ndarray
    is_search: bool  # whether many problems need each kernel value
    span_start: np.ndarray
    span_group: np.ndarray
    span_bound_type: np.ndarray
    span_scale: np.ndarray
    tolerance: np.ndarray  # (n_problems,)
    held_out: np.ndarray  # (n_splits, n_rows) mask
    split: np.ndarray  # (n_problems,): 0, or 1 + the problem's row in `held_out`
    initial_coefs: CSRArrays | None  # a feasible initial β; None means zero
    probe_rows: np.ndarray = np.empty(0, np.int32)  # indices into `rows` at which Kβ is reported
    kernel_callback: "_KernelCallback | None" = None  # supplies the values of a callable kernel

    def get_linear(self, solution_indices: int | np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the linear term of each solution's problem at `indices` into `rows`."""
        linear = np.broadcast_to(self.linear, (len(self.tolerance), len(self.rows)))
        return np.asarray(linear[solution_indices // len(self.path), indices])


class Settings(NamedTuple):
    max_iter: int
    shrinking: bool
    cache_bytes: int
    working_set_size: int = 0  # the working set's size; 0 lets the device choose


class SolverState(NamedTuple):
    """A paused problem, in the order in which the extension passes it to the fallback.

    The arrays have shape (n_variables,).
    """

    rows: np.ndarray  # indices into Batch.rows
    lower: np.ndarray  # lower ≤ β ≤ upper
    upper: np.ndarray
    beta: np.ndarray
    f: np.ndarray  # Kβ + linear
    second_constraint_start: int  # n_variables if there is only one equality constraint
    rho: tuple[float, float]  # the multipliers of the equality constraints
    gap: float
    tolerance: float
    work_units: int  # the solver's work on this problem so far
    is_stalled: bool  # whether rounding errors prevent further progress


class DecisionFunctions(NamedTuple):
    """The part of a model that the extension evaluates: one output for each binary SVM."""

    kernel: Kernel
    vectors: FeatureMatrix  # (n_support, n_features); (0, n_training_rows) for a precomputed kernel
    support: np.ndarray  # (n_support,) columns to read from a precomputed kernel
    coef: sp.csr_array  # (n_outputs, n_support)
    intercept: np.ndarray  # (n_outputs,)
    rule: int  # a Rule
    class_count: int  # the number of classes
    children: np.ndarray = NO_CHILDREN
    tree_margin: float = 0.0


def run_native_predictor(
    predictor: "_Predictor",
    X: FeatureMatrix,
    output_count: int,
    thread_count: int,
    *,
    return_labels: bool = False,
    error_bound: float = -1.0,
) -> np.ndarray:
    """Return class indices (n_rows,) or decision values (n_rows, output_count) on X's device.

    A class index is CPU.NEEDS_FLOAT64 if an error of `error_bound` in a decision value could
    change it. A negative `error_bound` disables that check.
    """
    empty = get_namespace(X).empty
    out = empty(X.shape[0], np.int32) if return_labels else empty((X.shape[0], output_count))
    predictor.predict(
        to_native_matrix(X), get_data_pointer(out), return_labels, error_bound, thread_count
    )
    return out
