"""Text that the reader must reject: timestamps, signs and telephone numbers."""

import string

import cv2
import numpy as np

from cusvm_plates.plates.render.augmentation import paste_plate, sample_pose
from cusvm_plates.plates.render.glyphs import Glyphs, load_font, render_text_mask, sample_item

SIGN_CHARACTERS = (
    "停车场入口出东西南北门路街道号通限速禁止行人收费站区中国电话联系安全"
    "第一慢星期二三四五六日年月时公司市大学院"
)
SIGN_COLOURS = [
    (170, 70, 20),
    (40, 180, 230),
    (235, 235, 235),
    (60, 130, 20),
    (40, 40, 190),
    (25, 25, 25),
]
OVERLAY_COLOURS = [(255, 255, 255)] * 3 + [(0, 0, 0), (0, 230, 255)]


def sample_distractor_text(rng: np.random.Generator) -> str:
    def sample_word(alphabet: str, min_length: int, max_length: int) -> str:
        length = rng.integers(min_length, max_length + 1)
        return "".join(sample_item(rng, alphabet) for _ in range(length))

    date = "{}{separator}{:02}{separator}{:02}".format(
        *rng.integers((2005, 1, 1), (2035, 13, 29)), separator=sample_item(rng, "-/.")
    )
    time = "{:02}:{:02}:{:02}".format(*rng.integers((24, 60, 60)))
    letters, digits = string.ascii_uppercase, string.digits
    texts = [
        date,
        f"{date} {time}",
        f"{date} {time} {sample_word(SIGN_CHARACTERS, 2, 4)}",
        sample_word(SIGN_CHARACTERS, 3, 8),
        sample_word(digits, 6, 11),
        sample_word(SIGN_CHARACTERS, 1, 2)
        + sample_item(rng, ["", " ", ":"])
        + sample_word(digits + letters[:6], 5, 8),
        sample_word(letters, 2, 2) + sample_item(rng, " -·") + sample_word(digits, 5, 5),
        sample_word(letters, 5, 9),
        sample_word(letters, 2, 4) + sample_item(rng, ["", " ", "-"]) + sample_word(digits, 2, 5),
    ]
    return sample_item(rng, texts)


def add_distractor_text(rng: np.random.Generator, glyphs: Glyphs, image: np.ndarray) -> np.ndarray:
    """Draw random text into `image`, as a sign or as an overlay. Return its quad (4, 2)."""
    text = sample_distractor_text(rng)
    if text.isascii() and rng.random() < 0.4:
        font_id, thickness = int(rng.integers(5)), int(rng.integers(2, 5))
        mask = np.zeros((70, cv2.getTextSize(text, font_id, 1.6, thickness)[0][0] + 8), np.uint8)
        cv2.putText(mask, text, (4, 52), font_id, 1.6, (255,), thickness, cv2.LINE_AA)
    else:
        mask = render_text_mask(text, load_font(sample_item(rng, glyphs.font_paths), 48))
    left, top, ink_width, ink_height = cv2.boundingRect(mask)
    mask = np.pad(mask[top : top + ink_height, left : left + ink_width], ((10, 10), (12, 12)))
    aspect_ratio = mask.shape[1] / mask.shape[0] * rng.uniform(0.55, 1.1)
    height, width = image.shape[:2]
    text_width = min(np.exp(rng.uniform(np.log(16), np.log(60))) * aspect_ratio, 0.9 * width)
    centre = rng.uniform((text_width / 2, 0.04 * height), (width - text_width / 2, 0.96 * height))
    opacity: np.ndarray = mask[..., None] / np.float32(255)
    if rng.random() < 0.5:
        background = np.array(sample_item(rng, SIGN_COLOURS), np.float32)
        sign = background + ((20 if background.mean() > 120 else 240) - background) * opacity
        quad = sample_pose(rng, centre, text_width, aspect_ratio)
        paste_plate(rng, sign.astype(np.uint8), image, quad)
        return quad
    quad = sample_pose(rng, centre, text_width, aspect_ratio, tilt=0)
    size = (round(text_width), max(round(text_width / aspect_ratio), 1))
    left, top = np.maximum(centre - np.divide(size, 2), 0).astype(int)
    region = image[top : top + size[1], left : left + size[0]]
    opacity = cv2.resize(opacity, size, interpolation=cv2.INTER_AREA)
    opacity = opacity[: region.shape[0], : region.shape[1], None]
    region[:] = region + (np.array(sample_item(rng, OVERLAY_COLOURS)) - region) * opacity
    return quad
