"""The native extension for the CPU.

Names with a leading underscore exist only in this stub. The protocols list the attributes that
csrc/bindings/convert.cpp reads; engine/_native.py implements and documents them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Protocol, Self, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix

# The name of an instruction set in this module, and the id of a GPU in _cuda.
type _BackendId = str | int
type _Array = NDArray[Any]  # the binding converts it to the dtype that it needs
type _Float64Array = NDArray[np.float64]
type _Float32Array = NDArray[np.float32]
type _Int64Array = NDArray[np.int64]
type _Int32Array = NDArray[np.int32]
type _HostMatrix = _Array | csr_array | csr_matrix
type _Matrix = _HostMatrix | _DeviceMatrix

# (bin count, cell size, whether orientations are signed, the weights of the local and the global
# energy in a cell's divisor, and the constant term of that divisor)
type _Hog = tuple[int, int, bool, float, float, float]
# (width, height, HOG settings, (horizontal margin, vertical margin))
type _Descriptor = tuple[int, int, _Hog, tuple[float, float]]
# (descriptor, regression weights, rejector weights or None)
type _AlignmentStage = tuple[_Descriptor, _Array, _Array | None]
# (grey image, colour of each cell)
type _PyramidLevel = Sequence[_Array]
# (weights of shape (height, width, n_channels), bias)
type _Filter = tuple[_Array, float]
# (seconds per cycle, seconds per step, limit in seconds, callback at the limit)
type _GpuSwitch = tuple[float, float, float, Callable[[], object]]
# The fields of engine._native.SolverState.
type _SolverStateFields = tuple[
    _Int32Array,
    _Float64Array,
    _Float64Array,
    _Float64Array,
    _Float64Array,
    int,
    tuple[float, float],
    float,
    float,
    int,
    bool,
]

class _DeviceMatrix(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def pointer(self) -> int: ...
    @property
    def is_float64(self) -> bool: ...

class _CSRArrays(Protocol):
    @property
    def indptr(self) -> _Array: ...
    @property
    def indices(self) -> _Array: ...
    @property
    def data(self) -> _Array: ...

class _Kernel(Protocol):
    @property
    def code(self) -> int: ...
    @property
    def gamma(self) -> float: ...
    @property
    def coef0(self) -> float: ...
    @property
    def degree(self) -> int: ...

class _KernelCallback(Protocol):
    def compute_submatrix(self, rows: _Int32Array, /) -> _Array: ...
    def compute_product(
        self, rows: _Int32Array, delta_beta: _Float64Array, targets: _Int32Array, /
    ) -> _Array: ...

class _Batch(Protocol):
    @property
    def X(self) -> _Matrix: ...
    @property
    def kernel(self) -> _Kernel: ...
    @property
    def rows(self) -> _Array: ...
    @property
    def linear(self) -> _Array: ...
    @property
    def bound(self) -> _Array: ...
    @property
    def group_start(self) -> _Array: ...
    @property
    def class_start(self) -> _Array: ...
    @property
    def epsilon(self) -> float: ...
    @property
    def has_two_constraints(self) -> bool: ...
    @property
    def path(self) -> _Array: ...
    @property
    def is_search(self) -> bool: ...
    @property
    def span_start(self) -> _Array: ...
    @property
    def span_group(self) -> _Array: ...
    @property
    def span_bound_type(self) -> _Array: ...
    @property
    def span_scale(self) -> _Array: ...
    @property
    def tolerance(self) -> _Array: ...
    @property
    def held_out(self) -> _Array: ...
    @property
    def split(self) -> _Array: ...
    @property
    def initial_coefs(self) -> _CSRArrays | None: ...
    @property
    def probe_rows(self) -> _Array: ...
    @property
    def kernel_callback(self) -> _KernelCallback | None: ...

class _Settings(Protocol):
    @property
    def max_iter(self) -> int: ...
    @property
    def shrinking(self) -> bool: ...
    @property
    def cache_bytes(self) -> int: ...
    @property
    def working_set_size(self) -> int: ...

class _Fallback(Protocol):
    base_step_count: int
    steps_per_variable: int
    def run_fallback(
        self, solution_index: int, /, *fields: *_SolverStateFields
    ) -> tuple[_Array, int, _Array]: ...

class _DecisionFunctions(Protocol):
    @property
    def kernel(self) -> _Kernel: ...
    @property
    def vectors(self) -> _HostMatrix: ...
    @property
    def support(self) -> _Array: ...
    @property
    def coef(self) -> csr_array: ...
    @property
    def intercept(self) -> _Array: ...
    @property
    def rule(self) -> int: ...
    @property
    def class_count(self) -> int: ...
    @property
    def children(self) -> _Array: ...
    @property
    def tree_margin(self) -> float: ...

class _SolveResult(TypedDict):
    """One solution for each problem and path point. Shapes are (n_solutions,) unless noted."""

    # β in CSR layout, shape (n_solutions, n_rows)
    indptr: _Int64Array
    rows: _Int32Array
    beta: _Float64Array
    rho: _Float64Array  # (2 * n_solutions,) rho of each equality constraint
    scores: _Float64Array  # Kβ at the held-out rows, concatenated by solution
    score_counts: _Int64Array
    gaps: _Float64Array
    squared_norms: _Float64Array  # β'Kβ
    mean_scores: _Float64Array  # the mean of Kβ, including the held-out rows
    rounding_errors: _Float64Array  # the estimated rounding error of Kβ
    float64_errors: _Float64Array  # the same, if Kβ is computed in float64
    probe_indices: _Int32Array  # (2 * n_products,) pairs of a solution index and a probe index
    probe_products: _Float64Array  # (n_products,) Kβ at those probes
    step_counts: _Int64Array
    serial_step_counts: _Int64Array
    status: _Int32Array  # values of Status

# The interface that _cuda shares

class NonFiniteError(ValueError): ...

class _Predictor:
    def __init__(
        self, backend_id: _BackendId, functions: _DecisionFunctions, thread_count: int, /
    ) -> None: ...
    @property
    def rounding_error(self) -> float: ...
    def predict(
        self,
        X: _Matrix,
        output_address: int,
        return_labels: bool,
        error_bound: float,
        thread_count: int,
        /,
    ) -> None: ...

class Float32Predictor(_Predictor): ...
class Float64Predictor(_Predictor): ...

class ImageBatch:
    def __init__(self, backend_id: _BackendId, pyramids: Iterable[Iterable[_Array]], /) -> None: ...
    def compute_hog(
        self,
        descriptor: _Descriptor,
        image_indices: _Array,
        quads: _Array,
        is_inverted: _Array | bool,
        thread_count: int,
        /,
    ) -> _Float32Array: ...
    def align(
        self,
        stages: Iterable[_AlignmentStage],
        image_indices: _Array,
        quads: _Array,
        is_inverted: _Array,
        score_offsets: _Array,
        thread_count: int,
        /,
    ) -> tuple[_Int32Array, _Float64Array]: ...

def solve(
    backend_id: _BackendId,
    batch: _Batch,
    settings: _Settings,
    thread_count: int,
    on_progress: Callable[[float], object] | None,
    gpu_switch: _GpuSwitch | None,
    fallback: _Fallback | None,
    /,
) -> _SolveResult: ...
def compute_image_hogs(
    backend_id: _BackendId,
    hog: _Hog,
    images: _Matrix,
    width: int,
    output_address: int,
    thread_count: int,
    /,
) -> None: ...
def scan_levels(
    backend_id: _BackendId,
    hog: _Hog,
    levels: Iterable[_PyramidLevel],
    filters: Iterable[_Filter],
    min_score: float,
    /,
) -> _Float32Array: ...

# The interface that only this module has

NEEDS_FLOAT64: int
NEEDS_ALL_NODES: int

class CostModel:
    cpu_cycles_per_second: float
    cpu_multiply_adds_per_second: float
    cpu_cached_values_per_second: float
    cpu_step_seconds: float
    gpu_multiply_adds_per_second: float
    gpu_cached_values_per_second: float
    gpu_step_seconds: float
    gpu_iteration_seconds: float
    gpu_combine_seconds: float
    gpu_call_seconds: float
    gpu_start_seconds: float
    gpu_multiprocessor_count: float
    transfer_bytes_per_second: float
    kernel_function_multiply_adds: float
    cpu_sparse_entry_multiply_adds: float
    gpu_sparse_entry_multiply_adds: float
    def get_cpu_value_seconds(self, width: float, entry_count: float, /) -> float: ...
    def get_gpu_value_seconds(self, width: float, entry_count: float, /) -> float: ...

class _Enum:
    __members__: ClassVar[dict[str, Self]]
    def __int__(self) -> int: ...

class KernelType(_Enum): ...

class BoundType(_Enum):
    POSITIVE: ClassVar[BoundType]
    NEGATIVE: ClassVar[BoundType]
    EITHER: ClassVar[BoundType]

class Status(_Enum):
    CONVERGED: ClassVar[Status]
    STEP_LIMIT: ClassVar[Status]
    IMPRECISE: ClassVar[Status]

class MulticlassRule(_Enum):
    ONE_VS_ONE: ClassVar[MulticlassRule]
    ONE_VS_REST: ClassVar[MulticlassRule]
    TREE: ClassVar[MulticlassRule]

def get_instruction_sets() -> list[str]: ...
def compute_kernel_values(
    backend_id: _BackendId,
    X: _HostMatrix,
    rows: _Array,
    Z: _HostMatrix,
    kernel: _Kernel,
    thread_count: int,
    /,
) -> _Float64Array: ...
def compute_kernel_diagonal(
    backend_id: _BackendId, X: _HostMatrix, kernel: _Kernel, thread_count: int, /
) -> _Float64Array: ...
def solve_linear(
    backend_id: _BackendId,
    X: _HostMatrix,
    problems: tuple[Any, ...],  # engine/linear/_problems.py defines this and `parameters`
    parameters: tuple[Any, ...],
    max_iter: int,
    max_dual_passes: float,
    thread_count: int,
    on_progress: Callable[[float], object] | None,
    /,
) -> tuple[_Float64Array, _Int32Array, NDArray[np.bool_]]: ...
def take_rows(X: _Array, rows: _Array, thread_count: int, /) -> _Array: ...
def build_tree(gram: _Array, labels: _Array, class_count: int, /) -> _Int32Array: ...
def compute_variance(X: _HostMatrix, rows: _Array, thread_count: int, /) -> float: ...
def compute_weighted_sum(
    X: _HostMatrix, rows: _Array, weights: _Array, thread_count: int, /
) -> _Float64Array: ...
def fit_sigmoids(
    values: _Array, is_positive: _Array, weights: _Array, offsets: _Array, thread_count: int, /
) -> _Float64Array: ...
def couple_pairwise_probabilities(
    pairwise: _Array, class_count: int, thread_count: int, /
) -> _Float64Array: ...
def compute_class_scores(
    values: _Array, class_count: int, children: _Array, tree_margin: float, /
) -> _Float64Array: ...
def compute_channels(
    backend_id: _BackendId, hog: _Hog, level: _PyramidLevel, /
) -> _Float32Array: ...
def project_points(quads: _Array, unit_points: _Array, point_count: int, /) -> _Float64Array: ...
def resize_image(
    backend_id: _BackendId, grey: _Array, width: int, height: int, /
) -> NDArray[np.uint8]: ...
def find_plausible_quads(quads: _Array, /) -> NDArray[np.bool_]: ...
def apply_regression_step(quads: _Array, features: _Array, weights: _Array, /) -> _Float64Array: ...
def find_nms_suppressed(
    quads: _Array,
    groups: _Array,
    max_distance: float,
    max_scale: float,
    max_suppressor_count: int,
    /,
) -> NDArray[np.bool_]: ...
def parse_rows(
    text: bytes, leading_count: int, first_line: int, max_row_count: int, /
) -> tuple[int, _Float64Array, _Float64Array, _Array, _Array]: ...
def format_rows(leading: _Array, pairs: _HostMatrix, digit_count: int, /) -> bytes: ...
