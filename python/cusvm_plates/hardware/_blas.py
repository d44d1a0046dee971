"""Limits BLAS to one thread, because its results depend on the thread count."""

import contextlib
import functools
import threading
from collections.abc import Generator

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_reference_count = 0
# Each library's thread count from before the outermost limit.
_original_thread_counts: list[int] = []


@functools.cache  # library discovery takes milliseconds
def _find_blas_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_thread_count(library: LibController, num_threads: int) -> None:
    """Set the thread count of `library` from any calling thread.

    threadpoolctl ignores OpenBLAS requests from all but one controlling thread, so that is cleared.
    """
    clear_controlling_thread = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_controlling_thread(force=True)
    library.set_num_threads(num_threads)
    clear_controlling_thread(force=True)


@contextlib.contextmanager
def limit_blas_threads() -> Generator[None]:
    """Limit BLAS to one thread. The limit is process-wide, and lasts until the last block exits."""
    global _reference_count
    with _lock:
        if _reference_count == 0:
            _original_thread_counts[:] = [library.num_threads for library in _find_blas_libraries()]
        _reference_count += 1
        for library in _find_blas_libraries():
            _set_thread_count(library, 1)
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                for library, num_threads in zip(
                    _find_blas_libraries(), _original_thread_counts, strict=True
                ):
                    _set_thread_count(library, num_threads)
