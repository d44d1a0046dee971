"""Glyph masks: uint8 images of single characters, light on dark, scaled to fill a slot."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cusvm_plates.plates._catalogue import CATALOGUE, DATA_DIRECTORY

DEFAULT_FONT_PATH = DATA_DIRECTORY / "plate-sans.otf"
MASK_WIDTH = 36
MASK_HEIGHT = 72
MASK_SIZE = (MASK_WIDTH, MASK_HEIGHT)
# The real examples that are least similar to their mean are often mislabelled or badly cropped.
KEPT_EXAMPLE_FRACTION = 0.8
MAX_EXAMPLE_COUNT = 200  # per character and image shape


def sample_item[Item](
    rng: np.random.Generator, items: Sequence[Item], weights: Iterable[float] | None = None
) -> Item:
    """Return a random item, drawn uniformly or in proportion to `weights`."""
    if weights is None:
        return items[int(rng.integers(len(items)))]
    cumulative = np.cumsum([*weights])
    return items[int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]


@functools.lru_cache(maxsize=256)
def load_font(path: Path = DEFAULT_FONT_PATH, size: int = 110) -> ImageFont.FreeTypeFont:
    """Load a font. From a CJK collection, select the face for simplified Chinese."""
    font = ImageFont.truetype(path, size)
    return font.font_variant(index=2) if "CJK JP" in str(font.getname()[0]) else font


def render_text_mask(text: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    left, top, right, bottom = map(int, font.getbbox(text))
    canvas = Image.new("L", (max(right - left, 1), max(bottom - top, 1)))
    ImageDraw.Draw(canvas).text((-left, -top), text, 255, font)
    return np.asarray(canvas)


def has_glyph(font: ImageFont.FreeTypeFont, character: str) -> bool:
    mask = render_text_mask(character, font)
    return bool(mask.any()) and not np.array_equal(mask, render_text_mask("\U0010fffd", font))


def normalize_mask(mask: np.ndarray, character: str) -> np.ndarray:
    """Crop `mask` to its ink and stretch it to MASK_SIZE. The narrow 1 is padded instead."""
    left, top, width, height = cv2.boundingRect((mask > 110).astype(np.uint8))
    ink = mask[top : top + height, left : left + width] if width else mask
    target_width = (
        min(round(ink.shape[1] * MASK_HEIGHT / ink.shape[0] * 0.8) + 1, 20)
        if character == "1"
        else MASK_WIDTH
    )
    interpolation = cv2.INTER_AREA if ink.shape[0] > MASK_HEIGHT else cv2.INTER_CUBIC
    padding = MASK_WIDTH - target_width
    return np.pad(
        cv2.resize(ink, (target_width, MASK_HEIGHT), interpolation=interpolation),
        ((0, 0), (padding // 2, padding - padding // 2)),
    )


@dataclass
class Glyphs:
    """The masks from which each character of a generated plate is sampled."""

    synthetic_masks: dict[str, list[np.ndarray]]  # from fonts, and from means of real examples
    real_masks: dict[str, list[np.ndarray]] = field(default_factory=dict)
    font_paths: Sequence[Path] = (DEFAULT_FONT_PATH,)
    prefer_real: bool = False  # whether generated plates should mostly use `real_masks`

    @classmethod
    def from_fonts(
        cls, font_paths: Sequence[Path] = (DEFAULT_FONT_PATH,), alphabet: str = ""
    ) -> "Glyphs":
        """Render the characters of the packaged catalogue, and those of `alphabet`."""
        fonts = [load_font(path) for path in font_paths]
        masks_by_character = {
            character: [
                normalize_mask(render_text_mask(character, font), character)
                for font in fonts
                if has_glyph(font, character)
            ]
            for character in dict.fromkeys(CATALOGUE.alphabet + alphabet)
        }
        if missing := "".join(char for char, masks in masks_by_character.items() if not masks):
            raise ValueError(f"No font has the characters {missing!r}. Add one with --font.")
        # On plates, the 1 is a plain vertical bar.
        masks_by_character["1"].append(normalize_mask(np.full((90, 13), 255, np.uint8), "1"))
        return cls(masks_by_character, font_paths=font_paths)

    def add_examples(self, examples: Iterable[tuple[str, np.ndarray]]) -> None:
        """Add real masks from (character, grey image) pairs of either ink polarity."""
        groups: dict[tuple[str, tuple[int, ...]], list[np.ndarray]] = defaultdict(list)
        for character, image in examples:
            if len(groups[character, image.shape]) < MAX_EXAMPLE_COUNT:
                groups[character, image.shape].append(self._to_mask(character, image))
        for character in {character for character, _ in groups}:
            masks = [mask for key in groups if key[0] == character for mask in groups[key]]
            mean = np.mean(masks, axis=0)
            masks.sort(key=lambda mask: -_compute_similarity(mask, mean))
            self.real_masks[character] = masks[: round(KEPT_EXAMPLE_FRACTION * len(masks)) or 1]
            if character.isascii() and len(masks) > 20:
                # The mean of many examples approximates the official typeface.
                mean = np.mean(self.real_masks[character], axis=0)
                sharpened = [
                    ((mean - threshold) * 5 + 128).clip(0, 255).astype(np.uint8)
                    for threshold in (100, 125, 150)
                ]
                self.synthetic_masks[character] += 2 * sharpened

    def _to_mask(self, character: str, image: np.ndarray) -> np.ndarray:
        darkest, lightest = np.percentile(image, [5, 97])
        mask = ((image - darkest) * 255 / max(lightest - darkest, 1)).clip(0, 255).astype(np.uint8)
        border_low, border_high = np.percentile(mask[:, [0, -1]], [15, 85])
        if border_high < 20 or border_low > 235:  # A uniform border determines the polarity.
            return normalize_mask(mask if border_high < 20 else 255 - mask, character)
        polarities = normalize_mask(mask, character), normalize_mask(255 - mask, character)
        template = np.mean(self.synthetic_masks[character], axis=0)
        return max(polarities, key=lambda option: _compute_similarity(option, template))

    def sample_mask(self, rng: np.random.Generator, character: str) -> np.ndarray:
        real = self.real_masks.get(character, [])
        real_probability = bool(real) if self.prefer_real else 0.5 * len(real) / (len(real) + 15)
        if rng.random() < real_probability:
            return sample_item(rng, real)
        mask = sample_item(rng, self.synthetic_masks[character])
        return _distort_mask(rng, mask, 0.5 if character.isascii() else 1.1)


@functools.cache
def get_packaged_glyphs() -> Glyphs:
    return Glyphs.from_fonts()


def _compute_similarity(mask: np.ndarray, template: np.ndarray) -> float:
    """Return the normalised cross-correlation of the two images after blurring."""
    a, b = (cv2.GaussianBlur(image.astype(np.float32), (0, 0), 2) for image in (mask, template))
    return float(cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0])


_PIXEL_GRID = np.dstack(np.meshgrid(*map(np.arange, MASK_SIZE))).astype(np.float32)


def _distort_mask(rng: np.random.Generator, mask: np.ndarray, strength: float) -> np.ndarray:
    """Distort elastically and vary the stroke width, since no font matches real plates exactly."""
    shifts = (rng.normal(size=(5, 3, 2)) * (0.7 * strength, 1.2 * strength)).astype(np.float32)
    positions = _PIXEL_GRID + cv2.resize(shifts, MASK_SIZE, interpolation=cv2.INTER_CUBIC)
    blurred = cv2.GaussianBlur(
        cv2.remap(mask, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR), (0, 0), 0.9
    )
    return cv2.addWeighted(blurred, 2.2, blurred, 0, 128 - 2.2 * rng.uniform(85, 150))
