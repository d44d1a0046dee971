"""The FastAPI application and its routes."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from cusvm_plates import __version__
from cusvm_plates.files import ImageError, ImageTooLargeError, load_image, read_pixel_count
from cusvm_plates.hardware import get_thread_count
from cusvm_plates.plates import CATALOGUE, PlateReader, generate_photo, to_image_record
from cusvm_plates.web._auth import SecurityMiddleware, require_token
from cusvm_plates.web._plate_text import validate_plate_text
from cusvm_plates.web._schemas import IMAGE_ROUTE_OPTIONS, Health, PlateValidation, Reading
from cusvm_plates.web._stages import encode_jpeg, explain_image
from cusvm_plates.web._uploads import Upload, UploadLimiter
from cusvm_plates.web._workers import WorkerPool

STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(
    reader: PlateReader | None = None, *, model_name: str = "default", token: str | None = None
) -> FastAPI:
    """Create the page and the API. Without a `token`, only requests to localhost are served."""
    if token is not None and not (
        token.isascii() and token.isprintable() and token.split() == [token]
    ):
        raise ValueError("The API token must be ASCII, with no spaces, and not empty.")
    # FastAPI's own documentation pages would load their scripts from another site.
    app = FastAPI(title="cusvm-plates", version=__version__, docs=None)
    app.add_middleware(SecurityMiddleware, is_local_only=token is None)
    app.include_router(
        _create_router(reader or PlateReader(), model_name),
        prefix="/api",
        dependencies=[require_token(token)] if token else [],
    )
    app.get("/", include_in_schema=False)(lambda: FileResponse(STATIC_DIRECTORY / "index.html"))
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    return app


def _to_jpeg_response(image: np.ndarray) -> Response:
    return Response(encode_jpeg(image), media_type="image/jpeg")


def _create_router(reader: PlateReader, model_name: str) -> APIRouter:
    router, upload_limiter = APIRouter(), UploadLimiter()
    worker_pool = WorkerPool(get_thread_count(reader.n_jobs))

    async def process_upload(request: Request, handler: Callable[[Upload], Response]) -> Response:
        async with upload_limiter.receive_upload(request) as upload:
            try:
                pixel_count = await asyncio.to_thread(read_pixel_count, upload.content)
                return await worker_pool.run_task(request, pixel_count, lambda: handler(upload))
            except ImageError as error:
                status_code = 413 if isinstance(error, ImageTooLargeError) else 400
                raise HTTPException(status_code, str(error)) from None

    @router.post("/read", name="read", response_model=list[Reading], **IMAGE_ROUTE_OPTIONS)
    async def read_plates(request: Request) -> Response:
        """The plates in an image, as `cusvm-plates read --json` prints them: a list of one item."""
        return await process_upload(
            request,
            lambda upload: JSONResponse(
                [to_image_record(upload.name, reader.read(upload.content))]
            ),
        )

    @router.get("/health", name="health")
    async def get_health() -> Health:
        """The package version, the model name and the device."""
        return Health(__version__, model_name, reader.device_)

    @router.post("/explain", include_in_schema=False)
    async def explain_stages(request: Request) -> Response:
        return await process_upload(
            request, lambda upload: JSONResponse(explain_image(reader, upload.content))
        )

    @router.post("/decode", include_in_schema=False)
    async def decode_image(request: Request) -> Response:
        return await process_upload(
            request, lambda upload: _to_jpeg_response(load_image(upload.content))
        )

    @router.get("/spelling", include_in_schema=False)
    async def validate_plate(text: str) -> PlateValidation:
        return validate_plate_text(text, reader.model.catalogue.families + CATALOGUE.families)

    @router.get("/sample", include_in_schema=False)
    async def get_sample(seed: Annotated[int, Query(ge=0, lt=2**32)] = 0) -> Response:
        # This runs on the event loop, so that concurrent requests cannot accumulate in worker
        # threads.
        return _to_jpeg_response(generate_photo(seed=seed)[0])

    return router
