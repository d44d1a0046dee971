"""Visualisation of results: annotated images, the stages of a reading, and contact sheets."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from cusvm_plates.plates._geometry import (
    compute_quad_widths,
    pad_unit_square,
    project_points,
    rectify_quad,
)
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch
from cusvm_plates.plates._kinds import SLOT_WINDOW_SCALE
from cusvm_plates.plates._reader import Explanation
from cusvm_plates.plates._results import Character, Plate
from cusvm_plates.plates.render.glyphs import load_font, render_text_mask

Colour = tuple[int, ...]  # BGR
GREEN = (60, 200, 60)
ORANGE = (0, 150, 255)
BLUE = (255, 170, 60)
RED = (50, 50, 220)
TEXT_COLOUR = (30, 30, 30)
BACKGROUND_COLOUR = (245, 245, 245)
LOW_CONFIDENCE_THRESHOLD = 0.9  # Confidences below this are highlighted.
CHARACTER_IMAGE_SIZE = (72, 120)
PAGE_WIDTH_PIXELS = 960


def draw_caption(
    text: str,
    font_size: int = 18,
    colour: Colour = TEXT_COLOUR,
    background: Colour = BACKGROUND_COLOUR,
) -> np.ndarray:
    mask = render_text_mask(text, load_font(size=font_size))
    opacity = np.pad(mask, font_size // 4)[..., None] / 255
    return np.asarray(np.add(background, np.subtract(colour, background) * opacity), np.uint8)


def stack_images(images: Sequence[np.ndarray], axis: int, gap: int = 6) -> np.ndarray:
    """Pad `images` to a common size, and join them vertically (axis 0) or horizontally (axis 1)."""
    extent = max(image.shape[1 - axis] for image in images)
    padded = []
    for image in images:
        height, width = image.shape[:2]
        bottom, right = (gap, extent - width) if axis == 0 else (extent - height, gap)
        padded.append(
            cv2.copyMakeBorder(
                image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=BACKGROUND_COLOUR
            )
        )
    return np.concatenate(padded, axis)


def draw_outlines(
    image: np.ndarray, quads: Iterable[np.ndarray], colour: Colour, thickness: int
) -> None:
    polygons = [np.asarray(np.clip(quad, -1e5, 1e5), np.int32) for quad in quads]
    cv2.polylines(image, polygons, True, colour, thickness, cv2.LINE_AA)


def annotate_image(image: np.ndarray, plates: Sequence[Plate]) -> np.ndarray:
    """Return a copy of `image` with each plate outlined and labelled."""
    image = image.copy()
    for plate in plates:
        quad, colour = (
            np.array(plate.corners),
            GREEN if plate.confidence >= LOW_CONFIDENCE_THRESHOLD else ORANGE,
        )
        font_size = int(np.clip(max(compute_quad_widths(quad) / 5, max(image.shape) / 50), 12, 120))
        draw_outlines(image, [quad], colour, max(font_size // 10, 1))
        text = f"{plate.text} {plate.confidence:.0%}"
        draw_label_above(image, quad.min(axis=0), text, font_size, colour)
    return image


def draw_label_above(
    image: np.ndarray, point: np.ndarray, text: str, font_size: int, colour: Colour
) -> None:
    """Draw `text` above `point` (x, y), shifted if necessary to stay inside `image`."""
    label = draw_caption(text, font_size, TEXT_COLOUR, colour)[: len(image), : image.shape[1]]
    corner = point[::-1] - (len(label) + 3, 0)
    top, left = corner.clip(0, np.subtract(image.shape[:2], label.shape[:2])).astype(int)
    image[top : top + len(label), left : left + label.shape[1]] = label


def crop_plate(image: np.ndarray, quad: np.ndarray, width: int = 360) -> np.ndarray:
    """Return a rectified crop of the plate at `quad`, with a small margin."""
    height_ratio = np.linalg.norm(quad[3] - quad[0]) / max(compute_quad_widths(quad), 1)
    return rectify_quad(
        image,
        project_points(quad[None], pad_unit_square(0.03, 0.08))[0],
        (width, round(width * np.clip(height_ratio, 0.3, 0.55))),
    )


def draw_character_images(
    batch: ImageBatch, character: Character, descriptor: Descriptor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the character's crop from the first image of `batch`, and an image of its HOG.

    The HOG image shows one line per cell and orientation bin, along the edge direction.
    """
    slot_window = pad_unit_square(*(np.array(SLOT_WINDOW_SCALE) - 1) / 2)
    quads = project_points(np.array([character.corners]), slot_window)
    hog = descriptor.hog
    grid_shape = (descriptor.height // hog.cell, descriptor.width // hog.cell)
    features = batch.compute_hog(descriptor, np.zeros(1, int), quads).reshape(*grid_shape, hog.bins)
    angles = np.arange(hog.bins) * np.pi * (1 + hog.signed) / hog.bins
    y, x = np.mgrid[-5.5:6, -5.5:6]
    lines = (
        1 - abs(np.multiply.outer(np.cos(angles), x) + np.multiply.outer(np.sin(angles), y))
    ).clip(0, 1)
    intensity = np.einsum("rcb,byx->rycx", features**2, lines).reshape(12 * grid_shape[0], -1)
    hog_image = cv2.resize(
        (500 * intensity).clip(0, 255).astype(np.uint8),
        CHARACTER_IMAGE_SIZE,
        interpolation=cv2.INTER_AREA,
    )
    crop = rectify_quad(batch.images[0], quads[0], CHARACTER_IMAGE_SIZE)
    return crop, cv2.cvtColor(hog_image, cv2.COLOR_GRAY2BGR)


def resize_to_fit(image: np.ndarray, longer_side: int) -> np.ndarray:
    """Resize `image` to `longer_side` pixels, but enlarge it by at most a factor of 2."""
    scale = min(longer_side / max(image.shape[:2]), 2)
    size = np.maximum(np.multiply(image.shape[1::-1], scale).astype(int), 1).tolist()
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def draw_candidates(explanation: Explanation) -> np.ndarray:
    image = resize_to_fit(explanation.photo, PAGE_WIDTH_PIXELS)
    scale = max(image.shape[:2]) / max(explanation.photo.shape[:2])
    draw_outlines(image, explanation.proposed * scale, BLUE, 1)
    draw_outlines(image, explanation.verified * scale, ORANGE, 2)
    draw_outlines(
        image, (np.multiply(plate.corners, scale) for plate in explanation.plates), GREEN, 2
    )
    return image


def draw_explanation(explanation: Explanation, descriptor: Descriptor) -> np.ndarray:
    """Return one image that shows the results of every stage."""
    timings = ", ".join(
        f"{name} {1000 * seconds:.1f} ms" for name, seconds in explanation.seconds.items()
    )
    rows = [
        draw_caption("Blue: proposed. Orange: read. Green: accepted."),
        draw_candidates(explanation),
        draw_caption(timings or "-"),
    ]
    batch = ImageBatch([explanation.photo])
    for plate in explanation.plates or explanation.rejected[:1]:
        suffix = "" if explanation.plates else ", below the threshold"
        title = f"{plate.text}, {plate.colour}, confidence {plate.confidence:.3f}{suffix}"
        rows.append(draw_caption(title, 24))
        rows.append(crop_plate(explanation.photo, np.array(plate.corners)))
        columns = []
        for character in plate.characters:
            runner_up_captions = [
                draw_caption(f"{text} {probability:.2f}", 14)
                for text, probability in character.runners_up
            ]
            caption = draw_caption(
                f"{character.text} {character.confidence:.2f}",
                18,
                TEXT_COLOUR if character.confidence >= LOW_CONFIDENCE_THRESHOLD else RED,
            )
            images = draw_character_images(batch, character, descriptor)
            columns.append(stack_images([*images, caption, *runner_up_captions], 0, 2))
        rows.append(stack_images(columns, 1))
    return stack_images(rows, 0)


def draw_contact_sheet(thumbnails: Sequence[np.ndarray], column_count: int = 5) -> np.ndarray:
    thumbnails = thumbnails or [draw_caption("No failures")]
    rows = [
        stack_images(thumbnails[start : start + column_count], 1)
        for start in range(0, len(thumbnails), column_count)
    ]
    return stack_images(rows, 0)
