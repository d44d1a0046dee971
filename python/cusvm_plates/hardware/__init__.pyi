from ._blas import limit_blas_threads
from ._gpu_arrays import (
    as_cupy,
    as_device_matrix,
    get_data_pointer,
    get_device_id,
    get_namespace,
    has_cupy,
    import_cupy,
    is_on_gpu,
    on_input_device,
    to_host,
    to_native_matrix,
    use_device_of,
)
from ._resources import get_core_count, get_free_memory, get_thread_count

__all__ = [
    "as_cupy",
    "as_device_matrix",
    "get_core_count",
    "get_data_pointer",
    "get_device_id",
    "get_free_memory",
    "get_namespace",
    "get_thread_count",
    "has_cupy",
    "import_cupy",
    "is_on_gpu",
    "limit_blas_threads",
    "on_input_device",
    "to_host",
    "to_native_matrix",
    "use_device_of",
]
