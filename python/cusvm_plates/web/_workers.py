"""A thread pool with a pixel budget, which skips the tasks of disconnected clients."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from cusvm_plates.files import MAX_IMAGE_PIXELS
from cusvm_plates.web._uploads import make_busy_error

# Memory and time scale with an image's pixel count, not its file size. Large and small images each
# have a budget of MAX_RUNNING_PIXELS, which fits one image of the maximum size.
MAX_SMALL_IMAGE_PIXELS = 25_000_000
MAX_RUNNING_PIXELS = MAX_IMAGE_PIXELS
MAX_TOTAL_PIXELS = 8 * MAX_IMAGE_PIXELS  # queued and running


class WorkerPool:
    """Schedules tasks by pixel count. It is not thread-safe: only the event loop may use it."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count, self._executor = thread_count, ThreadPoolExecutor(thread_count)
        # These map each task's start signal to its pixel count, in arrival order.
        self._queued: dict[asyncio.Future[None], int] = {}
        self._running: dict[asyncio.Future[None], int] = {}

    async def run_task[Result](
        self, request: Request, pixel_count: int, task: Callable[[], Result]
    ) -> Result:
        """Run `task` on a thread, and return its result. The request body must have been read."""
        if pixel_count + sum([*self._queued.values(), *self._running.values()]) > MAX_TOTAL_PIXELS:
            raise make_busy_error()
        start_signal: asyncio.Future[None] = asyncio.Future()
        disconnect: asyncio.Future[Message]
        # The only message that can follow the body is http.disconnect.
        disconnect = asyncio.ensure_future(request.receive())
        self._queued[start_signal] = pixel_count
        try:
            self._start_queued_tasks()
            await asyncio.wait([start_signal, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if disconnect.done():
                raise HTTPException(408, "The client has disconnected.")
            return await asyncio.wrap_future(self._executor.submit(task))
        finally:
            disconnect.cancel()
            self._queued.pop(start_signal, None)
            self._running.pop(start_signal, None)
            self._start_queued_tasks()

    def _start_queued_tasks(self) -> None:
        """Start queued tasks in arrival order, with separate queues for large and small images."""
        pixel_budgets = {False: MAX_RUNNING_PIXELS, True: MAX_RUNNING_PIXELS}
        for pixel_count in self._running.values():
            pixel_budgets[pixel_count > MAX_SMALL_IMAGE_PIXELS] -= pixel_count
        for start_signal, pixel_count in list(self._queued.items()):
            pixel_budgets[pixel_count > MAX_SMALL_IMAGE_PIXELS] -= pixel_count
            if (
                pixel_budgets[pixel_count > MAX_SMALL_IMAGE_PIXELS] >= 0
                and len(self._running) < self._thread_count
            ):
                self._running[start_signal] = self._queued.pop(start_signal)
                start_signal.set_result(None)
