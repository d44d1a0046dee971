"""Checks a reading, which was made in greyscale, against the colours of the plate."""

import functools
from typing import NamedTuple

import numpy as np

from cusvm_plates.plates._geometry import warp_quad
from cusvm_plates.plates._kinds import Family, Kind

# Haze, glare and low light leave about this fraction of a tint, so a weak tint is significant.
FADED_TINT_FRACTION = 0.3
CROP_SIZE = (64, 20)
MIN_COLOURED_TINT = 0.2  # of a coloured background in normal light
MAX_NEUTRAL_TINT = 0.25  # of a white or black background
MAX_BLACK_LEVEL = 60  # A nominal background with all channels below this is black.
# The penalty of a black plate rises over this range of background brightness / ink brightness.
# The lower end still occurs in haze.
BLACK_BRIGHTNESS_RATIO_RANGE = (0.55, 0.85)
# The confidence factor rises from 0 to 1 over this range of `_measure_redness`.
REDNESS_RANGE = (0.04, 0.12)


class ColourMatch(NamedTuple):
    plate_type: Kind  # the type with the nearest colour among those that allow the text
    pale_penalty: float = 0.0  # how much of that type's tint the background lacks
    vivid_penalty: float = 0.0  # how much of a different tint the background has
    confidence_factor: float = 1.0

    @property
    def colour_penalty(self) -> float:
        return self.pale_penalty + self.vivid_penalty


def match_colours(image: np.ndarray, quad: np.ndarray, family: Family, text: str) -> ColourMatch:
    """Select the plate type of `family` that fits `text` and the colours inside `quad`."""
    plate_types = [plate_type for plate_type in family.kinds if plate_type.is_valid_text(text)]
    crop = warp_quad(image, quad, CROP_SIZE).astype(np.float32)
    # (3, pixel_count) in BGR. The left end is skipped, because it is yellow on a green bus plate.
    pixels = crop[2:-2, 18:-3].transpose(2, 0, 1).reshape(3, -1)
    is_grey = (pixels == pixels[0]).all()
    if is_grey:
        match = ColourMatch(max(plate_types, key=lambda plate_type: plate_type.share))
    else:
        sums = pixels.sum(axis=0)
        order = np.argsort(-sums if family.dark_ink else sums)  # background first, ink last
        background_indices, ink_indices = order[: len(order) // 2], order[-len(order) // 8 :]
        background = pixels.take(background_indices, axis=1).sum(axis=1) / len(background_indices)
        ink_level = sums[ink_indices].sum() / (3 * len(ink_indices))
        plate_type = (
            plate_types[0]
            if len(plate_types) == 1
            else _find_nearest_type(plate_types, background, ink_level)
        )
        pale_penalty, vivid_penalty = _compute_tint_penalties(
            _compute_tint(background), _get_nominal_colour(plate_type)[0]
        )
        if plate_type.paper.max() < MAX_BLACK_LEVEL:
            # Black has no tint that could fade, so penalise a grey background instead.
            ratio = background.mean() / max(ink_level, 1)
            pale_penalty = float(np.interp(ratio, BLACK_BRIGHTNESS_RATIO_RANGE, (0, 1.5)))
        match = ColourMatch(plate_type, pale_penalty, vivid_penalty)
    # Only red ink distinguishes a plate without a Chinese character from a foreign plate.
    if text.isascii() and match.plate_type.red:
        redness = _measure_redness(crop, match.plate_type)
        return match._replace(confidence_factor=float(np.interp(redness, REDNESS_RANGE, (0, 1))))
    return match


def _compute_tint(colour: np.ndarray) -> np.ndarray:
    """Return the deviation (3,) of a BGR colour from grey, relative to its brightness."""
    mean = colour.sum() / 3
    return np.asarray((colour - mean) / (mean + 20))


def _compute_lightness(background: np.ndarray, ink_level: float | np.floating) -> float:
    return float(1.5 * min(background.sum() / 3 / max(ink_level, 1), 0.6))


@functools.lru_cache(maxsize=256)
def _get_nominal_colour(plate_type: Kind) -> tuple[np.ndarray, float]:
    """Return the tint and the lightness of the plate type's background."""
    background = plate_type.paper.mean(axis=0)
    return _compute_tint(background), _compute_lightness(background, 235)


def _find_nearest_type(
    plate_types: list[Kind], background: np.ndarray, ink_level: float | np.floating
) -> Kind:
    """Compare by tint, and by lightness relative to the ink to tell faded blue from black."""

    def compute_distance(plate_type: Kind) -> float:
        nominal_tint, nominal_lightness = _get_nominal_colour(plate_type)
        tint_error = tint - FADED_TINT_FRACTION * nominal_tint
        return float(tint_error @ tint_error + (lightness - nominal_lightness) ** 2)

    tint, lightness = _compute_tint(background), _compute_lightness(background, ink_level)
    return min(plate_types, key=compute_distance)


def _compute_tint_penalties(tint: np.ndarray, nominal_tint: np.ndarray) -> tuple[float, float]:
    """Return the penalties for too little of `nominal_tint`, and for the residual of `tint`."""
    pale_penalty, nominal_norm = 0.0, float(np.sqrt(nominal_tint @ nominal_tint))
    if nominal_norm > MIN_COLOURED_TINT:
        component = float(tint @ nominal_tint) / nominal_norm
        pale_penalty = 1 - component / MIN_COLOURED_TINT
        tint = tint - max(component, 0) / nominal_norm * nominal_tint
    vivid_penalty = float(np.sqrt(tint @ tint)) / MAX_NEUTRAL_TINT - 1
    return min(max(pale_penalty, 0), 1.5), min(max(vivid_penalty, 0), 1.5)


def _measure_redness(crop: np.ndarray, plate_type: Kind) -> float:
    """Return the redness of the first red slot minus the median redness of the non-red slots."""
    by_slot = []
    for (left, top), _, (right, bottom), _ in (plate_type.layout.boxes * CROP_SIZE).tolist():
        pixels = crop[int(top) : int(bottom) + 1, int(left) : int(right) + 1].reshape(-1, 3)
        excess = (pixels[:, 2] - pixels[:, :2].mean(axis=1)) / (pixels.mean() + 20)
        by_slot.append(np.sort(excess)[-len(excess) // 4 :].mean())
    non_red = np.delete(by_slot, plate_type.red)
    return float(by_slot[plate_type.red[0]] - (np.median(non_red) if len(non_red) else 0))
