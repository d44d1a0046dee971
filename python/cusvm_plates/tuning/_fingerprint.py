"""A hash of a search's inputs that changes when a function among them is edited."""

import contextlib
import dis
import inspect
from collections.abc import Iterator
from numbers import Number
from types import CodeType, FunctionType

import numpy as np
from joblib.hashing import NumpyHasher

# Lists, dicts and other objects are excluded, because functions use them as logs and caches.
SETTING_TYPES = (Number, str, bytes, tuple, np.ndarray, FunctionType)


def compute_fingerprint(value: object) -> str:
    return str(_CodeHasher().hash(value))


class _CodeHasher(NumpyHasher):
    """Like `joblib.hash`, which identifies a function by its name alone, and rejects a lambda."""

    def __init__(self) -> None:
        super().__init__()
        self._visited: set[FunctionType] = set()

    def save(self, obj: object) -> None:
        if isinstance(obj, FunctionType):
            is_new = obj not in self._visited
            self._visited.add(obj)
            definition = (
                obj.__code__,
                obj.__defaults__,
                obj.__kwdefaults__,
                [*_iterate_settings(obj)],
            )
            obj = obj.__qualname__, definition if is_new else None
        elif isinstance(obj, CodeType):
            obj = obj.co_code, obj.co_consts, obj.co_names
        super().save(obj)


def _iterate_settings(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the global and closure variables that `function` reads and does not assign."""
    variables = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is empty
            variables[name] = cell.cell_contents
    instructions = list(_iterate_instructions(function.__code__))
    loaded, stored = (
        {item.argval for item in instructions if item.opname in (f"{verb}_GLOBAL", f"{verb}_DEREF")}
        for verb in ("LOAD", "STORE")
    )
    for name in sorted(loaded - stored):
        value = variables.get(name)
        # Following a global function into another module would traverse entire libraries.
        is_imported = (
            inspect.isfunction(value)
            and value.__globals__ is not function.__globals__
            and name not in function.__code__.co_freevars
        )
        if is_imported:
            yield name, (value.__module__, value.__qualname__)
        elif isinstance(value, SETTING_TYPES):
            yield name, value


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)
