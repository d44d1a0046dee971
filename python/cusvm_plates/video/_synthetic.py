"""Generates synthetic video of cars in one lane."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from cusvm_plates.plates import (
    PLATE_TYPES,
    draw_car,
    draw_plate,
    get_packaged_glyphs,
    make_rectangles,
    paste_plate,
    resolve_plate_spec,
)

FRAMES_PER_VEHICLE = 40
GAP_FRAMES = 15
PLATE_WIDTH_FRACTION = 0.13  # of the frame width


def generate_traffic(
    plates: Sequence[str | None], *, size: tuple[int, int] = (640, 360), seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield BGR frames, at 25 per second, of cars that pass one at a time.

    `plates` has one entry for each car, where None is a car without a plate. `size` is the
    (width, height) of the frames.
    """
    rng = np.random.default_rng(seed)
    road, plate_width = draw_road(rng, size), PLATE_WIDTH_FRACTION * size[0]
    yield from (road.copy() for _ in range(GAP_FRAMES))
    for plate in plates:
        car = _draw_car_with_plate(rng, plate, plate_width)
        car_mask = np.asarray(car.any(axis=2), np.uint8)
        for top in np.linspace(-len(car), size[1], FRAMES_PER_VEHICLE + GAP_FRAMES) * (
            1 + GAP_FRAMES / FRAMES_PER_VEHICLE / 2
        ):
            translation = np.array(
                [[1, 0, (size[0] - car.shape[1]) // 2], [0, 1, round(top)]], float
            )
            shifted_car, mask = (
                cv2.warpAffine(image, translation, size) for image in (car, car_mask)
            )
            yield cv2.copyTo(shifted_car, mask, road.copy())


def draw_road(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Return a BGR image of asphalt texture, with `size` as its (width, height)."""
    intensities = sum(
        cv2.resize(
            rng.normal(mean, std, (grid_side, grid_side)), size, interpolation=cv2.INTER_CUBIC
        )
        for mean, std, grid_side in ((110, 8, 5), (0, 4, 120))
    )
    return cv2.cvtColor(np.asarray(intensities, np.uint8), cv2.COLOR_GRAY2BGR)


def _draw_car_with_plate(
    rng: np.random.Generator, plate: str | None, plate_width: float
) -> np.ndarray:
    car = np.zeros((round(3.2 * plate_width), round(3.6 * plate_width), 3), np.uint8)
    centre = np.array([1.8, 2.4]) * plate_width
    draw_car(rng, car, centre, plate_width)
    if plate is not None:
        text, plate_type = resolve_plate_spec(rng, plate)
        layout_width, layout_height = PLATE_TYPES[plate_type].layout.size
        quad = make_rectangles(centre, plate_width, plate_width * layout_height / layout_width)
        paste_plate(
            rng, draw_plate(rng, get_packaged_glyphs(), PLATE_TYPES[plate_type], text), car, quad
        )
    return car
