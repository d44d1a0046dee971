"""Plates of other countries, which the reader must reject."""

import string

import cv2
import numpy as np

from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates.render.glyphs import Glyphs, load_font, render_text_mask, sample_item

HEIGHT_PIXELS = 100
SEPARATORS = " -*"  # between groups of characters: a space, a dash, or a badge
# The probability of each (background, ink) pair, in BGR.
COLOUR_PROBABILITIES = {
    ((235, 235, 235), (25, 25, 25)): 0.66,
    ((30, 195, 235), (25, 25, 25)): 0.15,
    ((25, 25, 25), (230, 230, 230)): 0.09,
    ((150, 70, 20), (235, 235, 235)): 0.04,
    ((235, 235, 235), (40, 30, 160)): 0.03,
    ((235, 235, 235), (130, 50, 20)): 0.03,
}
BAND_COLOUR = (170, 70, 10)


def sample_foreign_text(rng: np.random.Generator) -> str:
    """Return six to eight letters and digits, in two or three groups."""
    length = sample_item(rng, (6, 7, 8), (0.25, 0.6, 0.15))
    first_length = sample_item(rng, (1, 2, 3, 4), (0.2, 0.5, 0.22, 0.08))
    last_length = sample_item(rng, (0, 2, 3), (0.35, 0.45, 0.2))
    middle_length = max(length - first_length - last_length, 1)
    groups: list[str] = []
    is_letter_group = rng.random() < 0.85
    for group_length in filter(None, (first_length, middle_length, last_length)):
        alphabet = string.ascii_uppercase if is_letter_group else string.digits
        separator = sample_item(rng, SEPARATORS if len(groups) == 1 else ["", "", " ", "-"])
        characters = "".join(sample_item(rng, alphabet) for _ in range(group_length))
        groups.append(separator * bool(groups) + characters)
        is_letter_group = not is_letter_group
    return "".join(groups)


def draw_foreign_plate(rng: np.random.Generator, glyphs: Glyphs) -> np.ndarray:
    """Return a BGR image of a random foreign plate.

    Most have the European shape and a blue band. Half use the typeface of Chinese plates.
    """
    background, ink = sample_item(rng, [*COLOUR_PROBABILITIES], COLOUR_PROBABILITIES.values())
    is_european = rng.random() < 0.75
    height_fraction = rng.uniform(0.64, 0.76) if is_european else rng.uniform(0.5, 0.7)
    glyph_height = round(HEIGHT_PIXELS * height_fraction)
    aspect_ratio = rng.uniform(0.5, 0.68) if is_european else rng.uniform(0.42, 0.55)
    glyph_width = round(glyph_height * aspect_ratio)
    gap, top = round(glyph_width * rng.uniform(0.12, 0.28)), (HEIGHT_PIXELS - glyph_height) // 2
    band_width = round(HEIGHT_PIXELS * rng.uniform(0.3, 0.45))
    band_width *= is_european and rng.random() < 0.75
    font = None if rng.random() < 0.5 else load_font(sample_item(rng, glyphs.font_paths), 64)

    text, left = sample_foreign_text(rng), band_width + int(rng.integers(6, 24))
    mask, badges = np.zeros((HEIGHT_PIXELS, 12 * HEIGHT_PIXELS), np.uint8), []
    for character in text:
        if character in SEPARATORS:
            width_range = (0.6, 1) if character == "*" else (0.25, 0.7)
            width = round(glyph_width * rng.uniform(*width_range))
            if character == "-":
                mask[HEIGHT_PIXELS // 2 - 4 : HEIGHT_PIXELS // 2 + 4, left : left + width] = 255
            elif character == "*":
                badges.append((left, width))
        else:
            if font is None or character in "1I":
                glyph = glyphs.sample_mask(rng, to_glyphs(character))
            else:
                glyph = render_text_mask(character, font)
            width = glyph_width
            glyph = cv2.resize(glyph, (width, glyph_height))
            mask[top : top + glyph_height, left : left + width] = glyph
        left += width + gap
    mask = mask[:, : left + int(rng.integers(2, 24))]
    if rng.random() < 0.7:
        cv2.rectangle(mask, (2, 2), (mask.shape[1] - 3, HEIGHT_PIXELS - 3), (255,), 2)

    palette = np.linspace(np.multiply(background, rng.uniform(0.75, 1.08)), ink, 256)
    plate: np.ndarray = palette.astype(np.uint8)[mask]
    for left, width in badges:
        _add_badge(rng, plate, left, width)
    if band_width:
        _add_country_band(rng, plate, band_width)
    return plate


def _add_badge(rng: np.random.Generator, plate: np.ndarray, left: int, width: int) -> None:
    """Draw a coat of arms, or two seals above each other."""
    is_single = rng.random() < 0.6
    rows = [HEIGHT_PIXELS // 2] if is_single else [3 * HEIGHT_PIXELS // 10, 7 * HEIGHT_PIXELS // 10]
    for row in rows:
        for fraction in (0.5, rng.uniform(0.15, 0.35)):
            axes = round(fraction * width), round(fraction * width * (1.3 if is_single else 1))
            colour = rng.uniform(20, 230, 3).tolist()
            cv2.ellipse(plate, (left + width // 2, row), axes, 0, 0, 360, colour, -1)


def _add_country_band(rng: np.random.Generator, plate: np.ndarray, width: int) -> None:
    """Draw a blue band with a ring of stars or a flag above a country code."""
    plate[:, :width] = np.multiply(BAND_COLOUR, rng.uniform(0.6, 1.3))
    if rng.random() < 0.75:
        cv2.circle(plate, (width // 2, HEIGHT_PIXELS // 3), width // 3, (90, 170, 190), 2)
    else:
        plate[HEIGHT_PIXELS // 5 : 2 * HEIGHT_PIXELS // 5, 4 : width - 4] = rng.uniform(40, 240, 3)
    code = "".join(sample_item(rng, string.ascii_uppercase) for _ in range(rng.integers(1, 3)))
    mask = cv2.resize(render_text_mask(code, load_font(size=32)), (width - 12, HEIGHT_PIXELS // 4))
    plate[-HEIGHT_PIXELS // 4 - 12 : -12, 6 : width - 6][mask > 128] = 235
