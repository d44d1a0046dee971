"""Renders frontal images of plates."""

from collections.abc import Sequence

import cv2
import numpy as np

from cusvm_plates.plates._kinds import Kind, to_glyphs
from cusvm_plates.plates.render.glyphs import Glyphs, sample_item

PIXELS_PER_MM = 0.8
RED_INK = (40, 35, 200)
# The probability of restricting a slot to its digits. Real serial numbers are mostly digits, but
# letters need training examples too.
FORCE_DIGIT_PROBABILITY = 0.3


def sample_plate_type(rng: np.random.Generator, plate_types: Sequence[Kind]) -> Kind:
    return sample_item(rng, plate_types, (plate_type.share for plate_type in plate_types))


def sample_text(rng: np.random.Generator, plate_type: Kind, preferred_characters: str = "") -> str:
    """Return a random valid text of `plate_type`, oversampling `preferred_characters`."""

    def sample_character(allowed: str) -> str:
        preferred = [character for character in allowed if character in preferred_characters]
        if preferred and rng.random() < 0.3:
            return sample_item(rng, preferred)
        digits = "".join(filter(str.isdigit, allowed))
        is_digit = digits and rng.random() < FORCE_DIGIT_PROBABILITY
        return sample_item(rng, digits if is_digit else allowed)

    pattern = sample_item(rng, [*plate_type.patterns], plate_type.patterns.values())
    return "".join(map(sample_character, pattern))


def draw_plate(rng: np.random.Generator, glyphs: Glyphs, plate_type: Kind, text: str) -> np.ndarray:
    """Return a BGR image of the plate, with small random variations of geometry and colour."""
    layout = plate_type.layout
    scale = PIXELS_PER_MM * plate_type.size / layout.size
    width, height = (plate_type.size * PIXELS_PER_MM).round().astype(int).tolist()
    slots = _jitter_slots(rng, layout.slots, layout.size) if plate_type.is_rare else layout.slots
    ink_mask, red_mask = np.zeros((2, height, width), np.uint8)
    for index, (character, slot) in enumerate(zip(to_glyphs(text), slots, strict=True)):
        size = (slot[2:] * scale * rng.uniform((0.93, 0.97), 1.02)).round().astype(int)
        corner = slot[:2] * scale - size / 2 + rng.normal(size=2) * 0.5
        size = size.clip(1, (width, height))
        left, top = corner.round().astype(int).clip(0, (width, height) - size)
        is_red = index in plate_type.red and (index == 0 or rng.random() < 0.85)
        (red_mask if is_red else ink_mask)[top : top + size[1], left : left + size[0]] = cv2.resize(
            glyphs.sample_mask(rng, character), size.tolist()
        )
    _add_border_dot_and_bolts(rng, ink_mask, layout.mark * (*scale, scale[0]))

    tint = rng.normal(size=3) * 0.1 * plate_type.paper.mean()
    top_colour, bottom_colour = plate_type.paper * rng.uniform(0.8, 1.15) + tint
    background = np.linspace(top_colour, bottom_colour, height, dtype=np.float32)[:, None]
    ink_level = rng.uniform(10, 55) if plate_type.dark_ink else rng.uniform(205, 255)
    ink_colour = np.full(3, ink_level, np.float32)
    plate = background + (ink_colour - background) * (ink_mask[..., None] * np.float32(1 / 255))
    if red_mask.any():
        # Red ink fades to pink on a light background, and is dim on a dark one.
        offset, gain = rng.uniform(-15, 60), rng.uniform(0.5, 1.2)
        red = np.add(RED_INK, offset) if plate_type.dark_ink else np.multiply(RED_INK, gain)
        plate += (red.astype(np.float32) - plate) * (red_mask[..., None] * np.float32(1 / 255))
    return np.asarray(plate.clip(0, 255).astype(np.uint8))


def recolour_plate(
    rng: np.random.Generator,
    image: np.ndarray,
    quad: np.ndarray,
    has_dark_ink: bool,
    target_type: Kind,
) -> np.ndarray:
    """Return a copy of `image` in which the plate at `quad` has the colours of `target_type`."""
    is_inside = (
        cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), quad.astype(np.int32), (1,)) > 0
    )
    if not is_inside.any():
        return image
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[is_inside].astype(np.float32)
    background_level, ink_level = np.percentile(grey, (70, 5) if has_dark_ink else (30, 95))
    contrast = ink_level - background_level + (-1 if has_dark_ink else 1)
    ink_fraction = (grey - background_level) / contrast
    gain = np.clip(max(background_level, ink_level) / 220 * rng.uniform(0.7, 1.2), 0.15, 1.1)
    background = target_type.paper.mean(axis=0) * rng.normal(1, 0.06, 3)
    target_ink_level = 35 if target_type.dark_ink else 230
    colours = background + ink_fraction[:, None] * (target_ink_level - background)
    result = image.copy()
    result[is_inside] = (gain * colours).clip(0, 255)
    return result


def _jitter_slots(rng: np.random.Generator, slots: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return a random variation of `slots` (slot_count, 4).

    Rare plate types have no real training images, so the variation must cover the error of their
    estimated layouts.
    """
    slots = slots.copy()
    for row_y in np.unique(slots[:, 1]):
        is_in_row = slots[:, 1] == row_y
        slots[is_in_row, 1] += rng.normal(0, 0.012) * size[1]
        slots[is_in_row, 2:] *= rng.uniform(0.92, 1.06, 2)
    slots[:, 0] += rng.normal(0, 0.003, len(slots)) * size[0]
    return slots


def _add_border_dot_and_bolts(rng: np.random.Generator, mask: np.ndarray, dot: np.ndarray) -> None:
    """Draw into `mask` in place. `dot` is the separator's (x, y, radius) in pixels."""
    height, width = mask.shape
    if rng.random() < 0.85:
        inset = int(rng.integers(2, 6))
        corner = (width - 1 - inset, height - 1 - inset)
        cv2.rectangle(mask, (inset, inset), corner, rng.uniform(110, 255), int(rng.integers(1, 4)))
    x, y, radius = dot.round().astype(int).tolist()
    if rng.random() < 0.9 and radius:
        intensity = rng.uniform(120, 255) if radius < 8 else rng.uniform(20, 140)
        cv2.circle(mask, (x, y), radius, intensity, -1)
    for x_fraction in (0.24, 0.76):
        for row in (10, height - 10):
            if rng.random() < 0.65:
                centre = (round(x_fraction * width + rng.normal() * 5), row)
                cv2.circle(mask, centre, int(rng.integers(4, 9)), rng.uniform(0, 255), -1)
