"""Interoperability with GPU arrays. CuPy is imported only when it is needed."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

# Values of DLPack's DLDeviceType.
DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13

# CuPy is optional and GPU arrays are duck-typed, so neither has a static type.
type CupyArray = Any
type HostOrDeviceArray = Any


class DeviceMatrixView(NamedTuple):
    """A C-contiguous matrix in GPU memory, in the form that the native extension accepts."""

    shape: tuple[int, int]
    pointer: int
    is_float64: bool


def is_on_gpu(array: HostOrDeviceArray) -> bool:
    if isinstance(array, np.ndarray):
        return False
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def import_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ModuleNotFoundError:
        raise ImportError(
            "Arrays on a GPU need CuPy: install cusvm-plates[cuda12] or cusvm-plates[cuda13]."
        ) from None


def has_cupy() -> bool:
    """Return whether CuPy is installed, without importing it."""
    return "cupy" in sys.modules or importlib.util.find_spec("cupy") is not None


def get_device_id(array: HostOrDeviceArray) -> int | None:
    """Return the ID of the GPU that stores `array`, or None for a host array."""
    if not is_on_gpu(array):
        return None
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA:
        return int(array.__dlpack_device__()[1])
    return int(as_cupy(array).device.id)


def use_device_of(array: HostOrDeviceArray) -> contextlib.AbstractContextManager[object]:
    """Return a context manager that makes the GPU of `array`, if any, CuPy's current device."""
    device_id = get_device_id(array)
    return contextlib.nullcontext() if device_id is None else import_cupy().cuda.Device(device_id)


def on_input_device[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method to run under `use_device_of(X)`, where X is its first argument."""

    @functools.wraps(method)
    def wrapper(self: object, X: HostOrDeviceArray, *args: object, **kwargs: object) -> object:
        if not is_on_gpu(X):
            return method(self, X, *args, **kwargs)
        with use_device_of(X):
            return method(self, X, *args, **kwargs)

    return cast(Method, wrapper)


def get_namespace(array: HostOrDeviceArray) -> ModuleType:
    """Return the array module for `array`: CuPy or NumPy."""
    return import_cupy() if is_on_gpu(array) else np


def as_cupy(array: HostOrDeviceArray) -> CupyArray:
    """Return a CuPy view of `array`. Both protocols synchronise with the producer's stream."""
    return (
        import_cupy().from_dlpack(array)
        if hasattr(array, "__dlpack__")
        else import_cupy().asarray(array)
    )


def as_device_matrix(array: HostOrDeviceArray) -> CupyArray:
    """Return a non-empty 2D array as a C-contiguous CuPy array of float32 or float64."""
    array = as_cupy(array)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"Expected a 2D array with rows and columns, got shape {array.shape}.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return import_cupy().ascontiguousarray(array, dtype=dtype)


def to_host(array: HostOrDeviceArray) -> HostOrDeviceArray:
    """Copy a GPU array to a NumPy array, and return any other object unchanged."""
    if not is_on_gpu(array):
        return array
    with use_device_of(array):
        return as_cupy(array).get()


def get_data_pointer(array: HostOrDeviceArray) -> int:
    """Return the address of the array's data, after synchronising CuPy's stream on its device."""
    if isinstance(array, np.ndarray):
        return int(array.__array_interface__["data"][0])
    with array.device:
        import_cupy().cuda.get_current_stream().synchronize()
    return int(array.data.ptr)


def to_native_matrix(matrix: HostOrDeviceArray) -> Any:
    """Wrap a GPU matrix in a DeviceMatrixView, and return a host matrix unchanged."""
    if not is_on_gpu(matrix):
        return matrix
    return DeviceMatrixView(matrix.shape, get_data_pointer(matrix), matrix.dtype == np.float64)
