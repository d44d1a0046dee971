"""Keeps FFmpeg's Python callbacks off the main thread, where they would swallow a Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def call_in_thread[Result](function: Callable[[], Result]) -> Result:
    """Call `function` in a daemon thread, which cannot block the interpreter's exit, and wait."""
    future = Future[Result]()

    def set_result() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=set_result, daemon=True).start()
    return future.result()
