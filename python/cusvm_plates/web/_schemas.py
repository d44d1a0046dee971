"""Response schemas for the API's OpenAPI description."""

from dataclasses import dataclass
from typing import Any, TypedDict

from cusvm_plates.plates import Plate
from cusvm_plates.web._uploads import IMAGE_FIELD


@dataclass
class Reading:
    file: str
    plates: list[Plate]


@dataclass
class Health:
    version: str
    model: str
    device: str


@dataclass
class PlateValidation:
    text: str
    is_plate: bool


@dataclass
class ErrorResponse:
    detail: str


class _RouteOptions(TypedDict):
    responses: dict[int | str, dict[str, Any]]
    openapi_extra: dict[str, Any]


_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {
    "type": "object",
    "properties": {IMAGE_FIELD: _FILE_SCHEMA},
    "required": [IMAGE_FIELD],
}
_ERROR_DESCRIPTIONS = {
    400: "There is no image, or it is damaged.",
    401: "The API token is missing or wrong.",
    413: "The file is too large, or has too many pixels.",
    503: "The server is busy.",
}
IMAGE_ROUTE_OPTIONS: _RouteOptions = {
    "responses": {
        status_code: {"model": ErrorResponse, "description": text}
        for status_code, text in _ERROR_DESCRIPTIONS.items()
    },
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {
                "multipart/form-data": {"schema": _FORM_SCHEMA},
                "application/octet-stream": {"schema": _FILE_SCHEMA},
            },
        }
    },
}
