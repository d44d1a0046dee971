"""Logs each patched call with its device, and prints the summary table at exit."""

import atexit
import contextlib
import logging
import sys
import threading
from collections import defaultdict
from collections.abc import Generator
from typing import NamedTuple

logger = logging.getLogger("cusvm_plates.patch")


class CallRecord(NamedTuple):
    method: str  # qualified with the class name, such as "SVC.fit"
    device: str  # or "scikit-learn", with the reason
    row_count: int
    seconds: float
    is_in_worker: bool = False

    @property
    def location(self) -> str:
        return f"{self.device} in a worker" if self.is_in_worker else self.device


class CallTotals(NamedTuple):
    call_count: int = 0
    row_count: int = 0
    seconds: float = 0.0

    def merge(self, other: "CallTotals") -> "CallTotals":
        return CallTotals(
            self.call_count + other.call_count,
            self.row_count + other.row_count,
            self.seconds + other.seconds,
        )


# Keyed by (method, location, thread ID), and None until the summary is enabled. Each thread updates
# only its own entries, so there is no lock that a fork could copy while it is held.
_totals: defaultdict[tuple[str, str, int], CallTotals] | None = None
_captured_calls: list[CallRecord] | None = None


def record_call(call: CallRecord) -> None:
    if _captured_calls is not None:
        _captured_calls.append(call)
        return
    level = logging.INFO if call.method.endswith(".fit") else logging.DEBUG
    message = "%s ran on %s: %d rows in %.3g s"
    logger.log(level, message, call.method, call.location, call.row_count, call.seconds)
    if _totals is not None:
        key = call.method, call.location, threading.get_ident()
        _totals[key] = _totals[key].merge(CallTotals(1, call.row_count, call.seconds))


@contextlib.contextmanager
def capture_calls() -> Generator[list[CallRecord]]:
    """Collect the records instead of logging them, so that a worker can send them to its parent."""
    global _captured_calls
    previous, _captured_calls = _captured_calls, []
    try:
        yield _captured_calls
    finally:
        _captured_calls = previous


def enable_exit_summary() -> None:
    global _totals
    if _totals is None:
        _totals = defaultdict(CallTotals)
        atexit.register(lambda: print(_format_summary(), file=sys.stderr))


def _format_summary() -> str:
    totals: defaultdict[tuple[str, str], CallTotals] = defaultdict(CallTotals)
    for (method, location, _), thread_totals in dict(_totals or {}).items():
        totals[method, location] = totals[method, location].merge(thread_totals)
    if not totals:
        return "cusvm_plates ran nothing: no estimator of sklearn.svm was called."
    table = [("cusvm_plates ran", "on", "calls", "rows", "seconds")]
    for key, (call_count, row_count, seconds) in sorted(totals.items()):
        table.append((*key, f"{call_count:,}", f"{row_count:,}", f"{seconds:.3f}"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map("{:{}{}}".format, row, "<<>>>", widths)) for row in table)
