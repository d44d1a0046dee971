"""Counts the work of a call on the emulated GPU."""

import contextlib
import ctypes
from types import SimpleNamespace
from unittest import mock

from cusvm_plates.engine._solver import Solver

from tests.conftest import load_emulator_library

# The fields of Traffic in tests/native/emulator/state.hpp.
COUNTER_NAMES = (
    "launches",
    "waits",
    "allocations",
    "bytes_up",
    "bytes_down",
    "bytes_allocated",
    "exponentials",
    "read_only_loads",
)


def count_traffic(call):
    counts = (ctypes.c_long * len(COUNTER_NAMES)).in_dll(
        load_emulator_library(), "emulator_counters"
    )
    counts[:] = [0] * len(COUNTER_NAMES)
    call()
    return SimpleNamespace(**dict(zip(COUNTER_NAMES, counts, strict=True)))


@contextlib.contextmanager
def record_solves():
    """Yields a list that receives the extension's result for each batch that is solved."""
    results, solve_on_device = [], Solver._solve_on_device

    def record(*arguments, **options):
        results.append(solve_on_device(*arguments, **options))
        return results[-1]

    with mock.patch.object(Solver, "_solve_on_device", record):
        yield results
