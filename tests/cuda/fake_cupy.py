"""A NumPy implementation of the subset of CuPy that the package uses.

As in CuPy, implicit conversion to a NumPy array raises, so a test fails if data is copied through
the host. Using an array while another device is current also fails.
"""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np

from tests.conftest import load_emulator_library

calls = []  # "synchronize", and the shape of each array that get() copies to the host


def _unwrap(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(_unwrap, value))
    if not isinstance(value, Array):
        return value
    assert value.device.id == Device.current[-1], (
        f"array on device {value.device.id} used while device {Device.current[-1]} is current"
    )
    return value.values


def _wrap_function(function):
    def call(*arguments, **options):
        return _wrap_result(function(*_unwrap(arguments), **options))

    return call


def _wrap_result(result):
    if isinstance(result, tuple):
        return tuple(map(_wrap_result, result))
    return Array(result) if isinstance(result, np.ndarray) else result


class Device:
    current = (0,)

    def __init__(self, device_id):
        self.id = device_id

    def __enter__(self):
        Device.current += (self.id,)

    def __exit__(self, *_):
        Device.current = Device.current[:-1]


def _register_memory(values, device_id):
    load_emulator_library().emulator_register_memory(
        ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes), device_id
    )


class Array:
    __array_ufunc__ = None  # so that NumPy's scalars defer to the reflected operators

    def __init__(self, values):
        self.values, self.device, self.is_registered = values, Device(Device.current[-1]), False
        self.__cuda_array_interface__ = values.__array_interface__

    @property
    def data(self):
        """The device pointer. Reading it registers the memory for use by emulated kernels."""
        self.is_registered = True
        _register_memory(self.values, self.device.id)
        return SimpleNamespace(ptr=self.values.ctypes.data)

    def __del__(self):
        if self.is_registered:
            _register_memory(self.values, -1)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self.values, name)
        return _wrap_function(attribute) if callable(attribute) else _wrap_result(attribute)

    def get(self):
        calls.append(self.values.shape)
        return self.values.copy()


OPERATORS = (
    "abs add and eq ge getitem gt iadd imul invert isub le len lt matmul mul neg pow radd rmul "
    "rsub rtruediv setitem sub truediv"
)
for _name in OPERATORS.split():
    setattr(Array, f"__{_name}__", _wrap_function(getattr(np.ndarray, f"__{_name}__")))


def from_dlpack(array):
    return array.owner


linalg = SimpleNamespace(eigh=_wrap_function(np.linalg.eigh))
cuda = SimpleNamespace(
    Device=Device,
    MemoryPool=lambda: SimpleNamespace(malloc=None),
    using_allocator=contextlib.nullcontext,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: calls.append("synchronize")),
)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _wrap_function(getattr(np, name))
