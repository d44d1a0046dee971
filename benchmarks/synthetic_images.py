"""Synthetic training images for vehicle types. They cover cases that the real images lack."""

import cv2
import numpy as np
from cusvm_plates import generate_traffic

CANVAS_SIDE_PIXELS = 128


def _draw_road_marking(rng, image):
    """Draw a lane marking or a kerb, which becomes a false track when the camera drifts."""
    width, slant = rng.uniform(15, 80), rng.uniform(-40, 40)
    top, bottom = rng.uniform(-20, 25), rng.uniform(100, 150)
    corners = [(64 + slant + sign * width / 2, top) for sign in (-1, 1)]
    corners += [(64 - slant + sign * width / 2, bottom) for sign in (1, -1)]
    mask = cv2.fillPoly(
        np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.float32), [np.int32(corners)], 1
    )
    return image * (1 + rng.uniform(0.3, 2) * np.rot90(mask, rng.integers(4))[..., None])


def _draw_light_patch(rng, image):
    """Draw a hard shadow or a soft patch of light."""
    corners = cv2.convexHull(
        rng.integers(5, CANVAS_SIDE_PIXELS - 5, (rng.integers(4, 14), 2), np.int32)
    )
    patch = cv2.fillPoly(
        np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.float32), [corners], 1
    )
    gain, blur = (-0.7, 1.0) if rng.random() < 0.6 else (2.5, 7.0)
    patch = cv2.GaussianBlur(patch, (0, 0), blur * rng.uniform(0.5, 2))
    return image * (1 + gain * rng.uniform(0.6, 1.2) * patch[..., None])


def _draw_pedestrian(rng, image):
    """Draw a pedestrian, resized to a square like every classifier input."""
    canvas = cv2.resize(image, (CANVAS_SIDE_PIXELS, 2 * CANVAS_SIDE_PIXELS))
    coat, trousers, skin, hair = (rng.uniform(0, 230) * rng.uniform(0.6, 1, 3) for _ in "1234")
    neck, hip = rng.normal((64, 66), 4), rng.normal((64, 140), 5)

    def draw_limb(start, step, lateral_std, colour, width):
        for _ in range(2):
            end = start + rng.normal(step, (lateral_std, 3))
            cv2.line(
                canvas, np.int32(start).tolist(), np.int32(end).tolist(), colour.tolist(), width
            )
            start, width = end, round(0.8 * width)

    body_scale = rng.uniform(0.9, 1.5)
    for side in (-1, 1):
        draw_limb(np.add(hip, (13 * side, 0)), (7 * side, 44), 9, trousers, round(24 * body_scale))
    draw_limb(np.add(neck, (0, 16)), (hip - neck - (0, 24)) / 2, 2, coat, round(52 * body_scale))
    for side in (-1, 1):
        sleeve = (coat if rng.random() < 0.6 else skin) * rng.uniform(0.7, 1.1)
        draw_limb(
            np.add(neck, (25 * body_scale * side, 8)),
            (6 * side, 34),
            9,
            sleeve,
            round(14 * body_scale),
        )
    for colour, height_above_neck in ((hair, 25), (skin, 19)):
        centre = np.int32(neck + rng.normal((0, -height_above_neck), 2)).tolist()
        cv2.circle(canvas, centre, round(14 * body_scale), colour.tolist(), cv2.FILLED)
    cloth_texture = cv2.resize(
        rng.normal(1, 0.12, (24, 12)),
        (CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS),
        interpolation=cv2.INTER_CUBIC,
    )
    return (
        cv2.resize(canvas, (CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), interpolation=cv2.INTER_AREA)
        * cloth_texture[..., None]
    )


def _simulate_camera(rng, image):
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 2))
    image = cv2.resize(image, (64, 64), interpolation=cv2.INTER_AREA)
    return np.uint8((image + rng.normal(0, 2, (64, 64, 1))).clip(0, 255))


def _render_car(rng):
    """Return the crop of a car from `generate_traffic`."""
    plate = "blue" if rng.random() < 0.5 else None
    frames = list(generate_traffic([plate], size=(192, 108), seed=rng.integers(2**31)))
    frame = frames[39]
    rows, columns = np.nonzero((frame != frames[0]).any(axis=2))
    min_corner, max_corner = np.array([[rows.min(), columns.min()], [rows.max(), columns.max()]])
    margins = (max_corner - min_corner) * rng.uniform(0.03, 0.14, (2, 2))
    (top, left), (bottom, right) = np.int32(
        [min_corner - margins[0], max_corner + margins[1]]
    ).clip(0)
    return cv2.resize(frame[top:bottom, left:right], (64, 64), interpolation=cv2.INTER_AREA)


def _blend_crop(image, crop, left, top, width, height):
    """Scale `image` to the brightness of the crop's margin, and alpha-blend the crop into it."""
    crop = cv2.resize(np.float32(crop), (width, height))
    image *= (crop[:, [0, -1]].mean() + 1) / (image.mean() + 1)
    alpha_ramps = (
        np.minimum(x := np.linspace(0, 10, length), x[::-1]).clip(0, 1)
        for length in (height, width)
    )
    target = image[top : top + height, left : left + width]
    target += np.outer(*alpha_ramps)[..., None] * (crop - target)


def _draw_vehicle_pair(rng, image, far_crop, near_crop):
    """Draw two vehicles in one box, as in a track that has not been split."""
    far_size, near_size = rng.integers(38, 62, 2).tolist(), rng.integers(52, 80, 2).tolist()
    left = rng.integers(0, 6) if rng.random() < 0.75 else rng.integers(0, 50)
    _blend_crop(image, far_crop, left, rng.integers(0, 8), *far_size)
    _blend_crop(
        image, near_crop, *(CANVAS_SIDE_PIXELS - rng.integers(0, 8, 2) - near_size), *near_size
    )
    return image[:, :: rng.choice([1, -1])]


def _draw_vehicle_with_shadow(rng, image, vehicle):
    """Draw a vehicle with a long shadow, which moves with it and widens its box."""
    width, top = int(rng.integers(76, 108)), rng.uniform(45, 95)
    _blend_crop(image, vehicle, 2, 0, width, CANVAS_SIDE_PIXELS)
    side, tip = 0.88 * width, rng.uniform(top, 112)
    corners = [
        (side, top),
        (rng.uniform(105, 119), top + 6),
        (119, tip),
        (side + 8, 117),
        (side - 8, 117),
    ]
    shadow = cv2.fillPoly(
        np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.float32), [np.int32(corners)], 1
    )
    return (image * (1 - rng.uniform(0.4, 0.8) * shadow[..., None]))[:, :: rng.choice([1, -1])]


def generate_training_images(backgrounds, vehicles, types):
    """Return synthetic 64 x 64 BGR images and their labels.

    `backgrounds` are real images without a vehicle, and `vehicles` are real images with the labels
    `types`.
    """
    rng = np.random.default_rng(0)

    def render_image(draw, *crops):
        background = cv2.resize(
            np.float32(rng.choice(backgrounds)), (CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS)
        )
        return _simulate_camera(rng, draw(rng, background, *crops))

    negatives = [
        render_image(draw)
        for draw in [_draw_road_marking] * 150
        + [_draw_light_patch] * 250
        + [_draw_pedestrian] * 400
    ]
    negatives += [render_image(_draw_vehicle_pair, *rng.choice(vehicles, 2)) for _ in range(400)]
    shadow_indices = rng.choice(len(vehicles), 700, replace=False)
    cars = [_render_car(rng) for _ in range(60)]
    return (
        [
            *negatives,
            *cars,
            *(
                render_image(_draw_vehicle_with_shadow, vehicle)
                for vehicle in vehicles[shadow_indices]
            ),
        ],
        ["none"] * len(negatives) + ["car"] * len(cars) + types[shadow_indices].tolist(),
    )
