"""Renders synthetic scenes of cars with plates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cusvm_plates.plates._catalogue import PLATE_TYPES
from cusvm_plates.plates._kinds import clean_text
from cusvm_plates.plates.render.augmentation import paste_plate, sample_pose
from cusvm_plates.plates.render.glyphs import get_packaged_glyphs
from cusvm_plates.plates.render.plate_image import draw_plate, sample_plate_type, sample_text


class GeneratedPlate(NamedTuple):
    """The ground truth of one generated plate."""

    text: str
    kind: str  # the name of the plate type
    colour: str
    corners: np.ndarray  # (4, 2)


def generate_photo(
    plates: int | Sequence[str | tuple[str, str]] = 1,
    *,
    size: tuple[int, int] = (960, 600),
    seed: int = 0,
) -> tuple[np.ndarray, list[GeneratedPlate]]:
    """Return a BGR image of cars seen from the front, and the ground truth of their plates.

    `plates` is a number of random plates, or a sequence that gives each plate's text, type name, or
    (text, type name). Random plates have the types blue, black, yellow, white, police, green and
    two_row; docs/plates.md also lists the rare types. `size` is (width, height).
    """
    rng = np.random.default_rng(seed)
    common_types = [plate_type for plate_type in PLATE_TYPES.values() if not plate_type.is_rare]
    specs = (
        [sample_plate_type(rng, common_types).name for _ in range(plates)]
        if isinstance(plates, int)
        else plates
    )
    image = cv2.resize(
        rng.normal(105, 14, (4, 6, 1)).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC
    )
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    column_count = max(math.ceil(math.sqrt(len(specs))), 1)
    cell_size = np.divide(size, (column_count, max(math.ceil(len(specs) / column_count), 1)))
    ground_truth = []
    for index, spec in enumerate(specs):
        text, type_name = resolve_plate_spec(rng, spec)
        plate_type = PLATE_TYPES[type_name]
        width = min(cell_size[0], 1.5 * cell_size[1]) * rng.uniform(0.22, 0.28)
        centre = (
            cell_size * (index % column_count + 0.5, index // column_count + 0.68)
            + rng.normal(size=2) * 0.02 * cell_size
        )
        draw_car(rng, image, centre, width)
        quad = sample_pose(rng, centre, width, plate_type.size[0] / plate_type.size[1], tilt=0.5)
        paste_plate(rng, draw_plate(rng, get_packaged_glyphs(), plate_type, text), image, quad)
        ground_truth.append(GeneratedPlate(text, type_name, plate_type.colour, quad))
    noise = 2 * rng.standard_normal((size[1], size[0], 3), np.float32)
    return cv2.add(cv2.GaussianBlur(image, (0, 0), 0.6), noise, dtype=cv2.CV_8U), ground_truth


def resolve_plate_spec(rng: np.random.Generator, spec: str | tuple[str, str]) -> tuple[str, str]:
    """Complete a text, a type name, or a pair of both to a valid (text, type name)."""
    if isinstance(spec, str) and spec in PLATE_TYPES:
        return sample_text(rng, PLATE_TYPES[spec]), spec
    text, type_names = (spec, [*PLATE_TYPES]) if isinstance(spec, str) else (spec[0], [spec[1]])
    for name in type_names:
        if name in PLATE_TYPES and PLATE_TYPES[name].is_valid_text(clean_text(text)):
            return clean_text(text), name
    raise ValueError(
        f"Each item of plates must match a known plate type ({', '.join(PLATE_TYPES)}); "
        f"got {spec!r}."
    )


def draw_car(
    rng: np.random.Generator, image: np.ndarray, plate_centre: np.ndarray, plate_width: float
) -> None:
    def fill_symmetric_polygon(colour: Sequence[float], *right_half: tuple[float, float]) -> None:
        """The vertices of `right_half` are in plate widths, relative to `plate_centre`."""
        points = np.array([*right_half, *((-x, y) for x, y in reversed(right_half))])
        polygon = (plate_centre + points * plate_width).astype(np.int32)
        cv2.fillPoly(image, [polygon], colour, cv2.LINE_AA)

    paint = (rng.uniform(40, 220) * rng.uniform(0.6, 1.1, 3)).tolist()
    # The wheels, the body, the windscreen, the headlights, the panel between them, and the grille.
    fill_symmetric_polygon((25, 25, 25), (1.55, 0), (1.55, 0.75), (1.1, 0.75), (1.1, 0))
    fill_symmetric_polygon(paint, (1.15, -2.3), (1.5, -1.4), (1.7, -1.1), (1.7, 0.35), (1.5, 0.48))
    fill_symmetric_polygon((75, 62, 50), (1.05, -2.18), (1.35, -1.42))
    fill_symmetric_polygon((225, 230, 230), (1.55, -0.95), (1.6, -0.62))
    fill_symmetric_polygon(paint, (0.95, -1.0), (0.95, -0.55))
    for bar in range(4):
        fill_symmetric_polygon((30, 30, 30), (0.8, -0.98 + 0.13 * bar), (0.78, -0.9 + 0.13 * bar))
