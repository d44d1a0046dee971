"""Receives uploads in memory, with limits on their size, count and duration."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

IMAGE_FIELD = "image"
MAX_UPLOAD_BYTES = 64 * 2**20
# These two limits cover all requests that are uploading, queued or being processed.
MAX_ACTIVE_REQUESTS = 64
MAX_TOTAL_BYTES = 8 * MAX_UPLOAD_BYTES
UPLOAD_TIMEOUT_SECONDS = 120.0


class Upload(NamedTuple):
    name: str
    content: bytes


def make_busy_error() -> HTTPException:
    return HTTPException(503, "The server is busy. Try again.", {"Retry-After": "1"})


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_UPLOAD_BYTES  # uploads are never spooled to disk


class UploadLimiter:
    """Enforces the upload limits. It is not thread-safe: only the event loop may use it."""

    def __init__(self) -> None:
        self._byte_counts: dict[int, int] = {}  # keyed by id(request)

    @contextlib.asynccontextmanager
    async def receive_upload(self, request: Request) -> AsyncGenerator[Upload]:
        """Yield the upload of `request`, which counts against the limits until the block exits."""
        self._byte_counts[id(request)] = 0
        try:
            self._check_limits(int(request.headers.get("content-length", 0)))
            yield await self._read_body(request)
        finally:
            del self._byte_counts[id(request)]

    def _check_limits(self, byte_count: int) -> None:
        if byte_count > MAX_UPLOAD_BYTES:
            raise HTTPException(
                413, f"The upload is larger than the limit of {MAX_UPLOAD_BYTES >> 20} MB."
            )
        if (
            len(self._byte_counts) > MAX_ACTIVE_REQUESTS
            or sum(self._byte_counts.values()) > MAX_TOTAL_BYTES
        ):
            raise make_busy_error()

    async def _stream_body(self, request: Request) -> AsyncGenerator[bytes, None]:
        async for chunk in request.stream():
            self._byte_counts[id(request)] += len(chunk)
            if (
                self._byte_counts[id(request)] > MAX_UPLOAD_BYTES
                or sum(self._byte_counts.values()) > MAX_TOTAL_BYTES
            ):
                self._check_limits(self._byte_counts[id(request)])
            yield chunk

    async def _read_body(self, request: Request) -> Upload:
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
        try:
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                if is_form:
                    upload = await _parse_form(
                        _InMemoryParser(request.headers, self._stream_body(request))
                    )
                else:
                    upload = Upload(
                        IMAGE_FIELD, b"".join([chunk async for chunk in self._stream_body(request)])
                    )
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "The upload did not finish.") from None
        if not upload.content:
            raise HTTPException(
                400, f"The upload is empty. Send an image, or a form's {IMAGE_FIELD!r}."
            )
        return upload


async def _parse_form(parser: MultiPartParser) -> Upload:
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form is malformed: {error}") from None
    match form.getlist(IMAGE_FIELD):
        case [UploadFile() as file]:
            return Upload(file.filename or IMAGE_FIELD, await file.read())
    raise HTTPException(400, f"The form must have exactly one file, in the field {IMAGE_FIELD!r}.")
