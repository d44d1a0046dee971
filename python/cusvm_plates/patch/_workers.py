"""Propagates the patch to worker processes, in the objects that are pickled for them anyway."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cusvm_plates.patch._call_log import CallRecord, capture_calls, record_call

# Sets the patch's device in a worker (None disables the patch), and returns the previous device.
# It must be a module-level function, because it is pickled by reference.
type StateSetter = Callable[[str | None], str | None]
# The result of __reduce__: a callable and its arguments.
type ReduceValue = tuple[Callable[..., Any], tuple[Any, ...]]
type Batch = Callable[[], list[Any]]


def reduce_batch(
    set_state: StateSetter, original: Callable[[Batch], ReduceValue], device: str, batch: Batch
) -> ReduceValue:
    """Replace joblib's `BatchedCalls.__reduce__`.

    joblib reuses its workers across calls, so every batch of tasks must carry the patch state.
    """
    constructor, arguments = original(batch)
    return _rebuild_batch, (set_state, device, constructor, arguments)


def _rebuild_batch(
    set_state: StateSetter,
    device: str,
    constructor: Callable[..., Batch],
    arguments: tuple[Any, ...],
) -> Batch:
    return _PatchedBatch(set_state, device, constructor(*arguments))


@dataclass
class _PatchedBatch:
    """Enables the patch while a batch of tasks runs, and then restores the previous state."""

    set_state: StateSetter
    device: str
    batch: Batch

    def __call__(self) -> "_BatchResults":
        previous_device = self.set_state(self.device)
        try:
            with capture_calls() as calls:
                return _BatchResults(self.batch(), calls)
        finally:
            self.set_state(previous_device)


class _BatchResults(list[Any]):
    """Unpickles as a plain list, and logs the worker's calls in the process that unpickles it."""

    def __init__(self, results: list[Any], calls: list[CallRecord]) -> None:
        super().__init__(results)
        self.calls = calls

    def __reduce__(self) -> ReduceValue:
        return _receive_results, (list(self), self.calls)


def _receive_results(results: list[Any], calls: list[CallRecord]) -> list[Any]:
    for call in calls:
        record_call(call._replace(is_in_worker=True))
    return results


def get_preparation_data(
    set_state: StateSetter, original: Callable[[str], dict[str, Any]], device: str, name: str
) -> dict[str, Any]:
    """Extend the data that multiprocessing sends to a process that it starts without forking."""
    return original(name) | {"cusvm_plates": _PatchOnUnpickle(set_state, device)}


@dataclass
class _PatchOnUnpickle:
    """Enables the patch in the process that unpickles it."""

    set_state: StateSetter
    device: str

    def __reduce__(self) -> ReduceValue:
        return self.set_state, (self.device,)
