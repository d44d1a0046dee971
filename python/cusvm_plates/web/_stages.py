"""The response of /api/explain: an image's plates, with a visualisation of each stage."""

import base64
from typing import Any

import cv2
import numpy as np

from cusvm_plates.plates import (
    LOW_CONFIDENCE_THRESHOLD,
    ImageBatch,
    PlateReader,
    crop_plate,
    draw_character_images,
    resize_to_fit,
)

MAX_PREVIEW_SIDE_PIXELS = 1200


def encode_jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _to_data_url(image: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image)).decode()}"


def explain_image(reader: PlateReader, content: bytes) -> dict[str, Any]:
    """Read the encoded image `content`, and return the JSON object that the page renders."""
    explanation = reader.explain(content)
    image, batch = explanation.photo, ImageBatch([explanation.photo])
    plates = []
    for plate in explanation.plates:
        plate_json: dict[str, Any] = plate.to_dict() | {
            "picture": _to_data_url(crop_plate(image, np.array(plate.corners)))
        }
        for character, character_json in zip(
            plate.characters, plate_json["characters"], strict=True
        ):
            visualisations = draw_character_images(
                batch, character, reader.model.symbols.descriptor
            )
            character_json["cut"], character_json["hog"] = map(_to_data_url, visualisations)
        plates.append(plate_json)
    return {
        "size": image.shape[1::-1],
        "preview": _to_data_url(resize_to_fit(image, MAX_PREVIEW_SIDE_PIXELS)),
        "proposed": explanation.proposed.round(1).tolist(),
        "verified": explanation.verified.round(1).tolist(),
        "plates": plates,
        "seconds": explanation.seconds,
        "doubtful_below": LOW_CONFIDENCE_THRESHOLD,
    }
