"""Selects a device and its cache size, and falls back to the CPU when a GPU fails."""

import functools
import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from cusvm_plates.engine._native import CPU
from cusvm_plates.engine.devices import _cost_model
from cusvm_plates.hardware import get_core_count, get_free_memory, get_thread_count

MEGABYTE = 2**20
# cache_size="auto" takes this fraction of the free memory, within these limits.
CACHE_MEMORY_FRACTION = 0.3
MIN_CACHE_BYTES = 64 * MEGABYTE
MAX_CACHE_BYTES = 8192 * MEGABYTE


class Device(NamedTuple):
    name: str  # "cpu" or "cuda:N"
    module: ModuleType  # cusvm_plates._cpu or cusvm_plates._cuda
    # The first argument of the module's functions: an instruction set's name, or a GPU's id.
    backend_id: str | int


class GPUError(RuntimeError):
    """A GPU cannot be used, has failed, or has returned a wrong result."""


class NoGPUError(GPUError):
    """This process has no such GPU, which is not a failure."""


class GpuRestartError(Exception):
    """Aborts a fit on the CPU, so that it can be restarted on a GPU."""


_opened_gpu_ids: set[int] = set()
# The GPUs that device="auto" no longer tries. None denotes the default GPU.
_faulty_gpu_ids: set[int | None] = set()


def get_cpu_device() -> Device:
    return Device("cpu", CPU, os.environ.get("CUSVM_ISA", ""))


@functools.cache
def load_cuda_module() -> ModuleType | None:
    """Import the CUDA extension. Returns None if the package was built without it."""
    try:
        return importlib.import_module("cusvm_plates._cuda")
    except ModuleNotFoundError:
        return None


def _require_cuda_module() -> ModuleType:
    module = load_cuda_module()
    if module is None:
        raise NoGPUError(
            "CUDA is not available. cusvm_plates was built without it: install the CUDA toolkit, "
            "put nvcc on PATH and reinstall."
        )
    return module


def _get_dask_worker_index() -> int | None:
    """The workers of a local Dask cluster have integer names, and each of them sees every GPU."""
    try:
        name = sys.modules["distributed"].get_worker().name
    except (KeyError, ValueError):
        return None
    return name if isinstance(name, int) else None


def _call_cuda(function: Callable[[ModuleType], int]) -> int:
    """Return function(CUDA extension), with its errors converted to GPUError."""
    module = _require_cuda_module()
    try:
        return function(module)
    except RuntimeError as error:
        error_type = NoGPUError if isinstance(error, module.NoDeviceError) else GPUError
        raise error_type(f"CUDA is not available. {error}") from None


def _count_gpus() -> int:
    return _call_cuda(lambda module: module.get_device_count())


def open_gpu_device(gpu_id: int | None = None) -> Device:
    """Open a GPU. The default is a Dask worker's own GPU, or else the thread's current one."""
    if gpu_id is None and (worker_index := _get_dask_worker_index()) is not None:
        gpu_id = worker_index % _count_gpus()
    opened_id = _call_cuda(lambda module: module.open_device(-1 if gpu_id is None else gpu_id))
    _opened_gpu_ids.add(opened_id)
    return Device(f"cuda:{opened_id}", _require_cuda_module(), opened_id)


def _parse_gpu_id(name: str) -> int | None:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", name)
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    return int(match[1]) if match[1] else None


def choose_device(name: str, *, required: bool = True) -> Device:
    """Return the device for a small job, for which "auto" is the CPU.

    If the named GPU cannot be opened, this raises if `required`, and otherwise returns the CPU.
    """
    if name in ("cpu", "auto"):
        return get_cpu_device()
    try:
        return open_gpu_device(_parse_gpu_id(name))
    except (GPUError, MemoryError):
        if required:
            raise
        return get_cpu_device()


def _disable_gpu(gpu_id: int | None, error: Exception) -> None:
    """Warn of a GPU's failure, and exclude it from "auto" unless the failure is transient."""
    if isinstance(error, NoGPUError):
        return
    if not isinstance(error, MemoryError):
        _faulty_gpu_ids.add(gpu_id)
    warnings.warn(f"{error} Falling back to the CPU.", RuntimeWarning, stacklevel=2)


def has_gpu() -> bool:
    """Return whether device="auto" has a GPU to try, without opening one."""
    try:
        return None not in _faulty_gpu_ids and _count_gpus() > 0
    except GPUError as error:
        _disable_gpu(None, error)
        return False


def request_gpu_restart() -> None:
    """Raise GpuRestartError if there is a GPU. The CPU solver calls this when a fit runs long."""
    if has_gpu():
        raise GpuRestartError


def is_worth_gpu(core_seconds: float, byte_count: float) -> bool:
    """Return whether a job without serial steps is faster on a GPU, including any CUDA start."""
    seconds = _cost_model.estimate_parallel_seconds(core_seconds, byte_count)
    start_seconds = 0 if _opened_gpu_ids else _cost_model.COSTS.gpu_start_seconds
    return seconds.gpu + start_seconds < seconds.cpu


def run_on_device[Result](
    task: Callable[[Device], Result], name: str, gpu_id: int | None = None, *, required: bool = True
) -> Result:
    """Return task(device) on the named device, or on the GPU `gpu_id` that holds the input.

    Unless `name` requests CUDA, a task that fails on the GPU is repeated on the CPU with a warning.
    `required` is as in choose_device().
    """
    if name == "cpu" and gpu_id is None:
        return task(get_cpu_device())
    if name not in ("auto", "cpu"):
        device = (
            choose_device(name, required=required) if gpu_id is None else open_gpu_device(gpu_id)
        )
        try:
            return task(device)
        except RuntimeError as error:
            raise GPUError(f"{error} Use device='auto' or 'cpu'.") from None
    if gpu_id in _faulty_gpu_ids:
        return task(get_cpu_device())
    try:
        return task(open_gpu_device(gpu_id))
    except (RuntimeError, MemoryError, ValueError) as error:
        gpu_error = error.with_traceback(None)
    # A hardware fault can look like invalid input. If the input is invalid, the CPU raises too.
    result = task(get_cpu_device())
    _disable_gpu(gpu_id, gpu_error)
    return result


def compute_cache_bytes(cache_size: float | str, device: Device, row_count: int) -> int:
    """Convert `cache_size`, in megabytes or "auto", to the kernel cache's size in bytes."""
    if not isinstance(cache_size, str):
        return int(min(cache_size * MEGABYTE, 2**62))
    if 16 * row_count * row_count < MIN_CACHE_BYTES:
        return MIN_CACHE_BYTES
    # A parallel worker that may use a fraction of the cores gets the same fraction of the memory.
    core_fraction = get_thread_count(None) / get_core_count()
    if device.name != "cpu":
        free_bytes = device.module.get_free_memory(device.backend_id)
        return int(2 * CACHE_MEMORY_FRACTION * core_fraction * free_bytes)
    cache_bytes = CACHE_MEMORY_FRACTION * core_fraction * get_free_memory()
    return int(min(max(cache_bytes, MIN_CACHE_BYTES), MAX_CACHE_BYTES))
