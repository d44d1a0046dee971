"""Renders synthetic silhouettes of vehicles that are modelled as sets of convex parts.

Lengths are in metres. x runs from the front to the back, y across the vehicle, and z upwards. Each
part is an (n, 3) array of points whose convex hull is the solid.
"""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

CANVAS_SIDE_PIXELS = 160
OCCLUSION_PROBABILITY = 0.3  # that another vehicle covers part of the silhouette
OVERHEAD_VIEW_PROBABILITY = 0.12  # that the camera is on a gantry above the lane
UniformSampler = Callable[[float, float], float]
ConvexParts = Iterator[np.ndarray]


def _mirror_points(*points: tuple[float, float, float]) -> np.ndarray:
    """Return the points together with their reflections in the plane y = 0."""
    return np.concatenate([points, np.multiply(points, (1, -1, 1))])


def _make_cuboid(
    front: float, back: float, half_width: float, bottom: float, top: float
) -> np.ndarray:
    return _mirror_points(*((x, half_width, z) for x in (front, back) for z in (bottom, top)))


def _make_wheels(
    axles: list[float], half_width: float, radius: float, tyre_width: float
) -> ConvexParts:
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    rim = np.c_[np.cos(angles), 0 * angles, 1 + np.sin(angles)] * radius
    for axle in axles:
        for side in (-1, 1):
            hubs = np.array([(axle, side * y, 0) for y in (half_width, half_width - tyre_width)])
            yield np.concatenate(hubs[:, None] + rim)


def _make_car(uniform: UniformSampler) -> ConvexParts:
    length, half_width, height = uniform(3.5, 5.0), uniform(0.8, 0.98), uniform(1.3, 1.9)
    floor, beltline = uniform(0.12, 0.3), height * uniform(0.56, 0.68)
    bonnet = length * uniform(0.14, 0.32)
    boot = length * uniform(0.1, 0.2) if height < 1.6 and uniform(0, 1) < 0.6 else 0.08
    yield _mirror_points(
        *((x, 0.7 * half_width, z) for x in (0, length) for z in (floor + 0.12, 0.65 * beltline)),
        *((x, half_width, z) for x in (0.5, length - 0.4) for z in (floor, 0.72 * beltline)),
        *((x, 0.95 * half_width, beltline) for x in (bonnet, length - 0.2)),
    )
    roof = (
        bonnet + uniform(0.6, 1.0),
        length - boot - (uniform(0.6, 0.9) if boot > 0.1 else uniform(0.15, 0.7)),
    )
    roof_half_width = half_width * uniform(0.62, 0.8)
    yield _mirror_points(
        *((x, 0.93 * half_width, beltline) for x in (bonnet, length - boot)),
        *((x, roof_half_width, height - 0.08) for x in roof),
        (sum(roof) / 2, 0.75 * roof_half_width, height),
    )
    if uniform(0, 1) < 0.4:
        yield _make_cuboid(
            bonnet + 0.3, bonnet + 0.4, half_width + 0.12, beltline, beltline + 0.12
        )  # the mirrors
    yield from _make_wheels([0.19 * length, 0.8 * length], half_width, uniform(0.29, 0.38), 0.23)


def _make_bus(uniform: UniformSampler) -> ConvexParts:
    length, half_width, floor = uniform(7, 13), uniform(1.1, 1.28), uniform(0.2, 0.45)
    height, bevel = (
        uniform(4.1, 4.4) if uniform(0, 1) < 0.2 else uniform(2.8, 3.7),
        uniform(0.03, 0.25),
    )
    yield _mirror_points(
        *((x, half_width, z) for x in (0, length) for z in (floor, height / 2)),
        *((x, half_width - bevel, height) for x in (uniform(0, 0.6), length - bevel)),
        *((x, half_width, height - bevel) for x in (0.6, length - bevel)),
    )
    if uniform(0, 1) < 0.4:
        yield _make_cuboid(0.3 * length, 0.6 * length, 0.7 * half_width, height, height + 0.25)
    yield from _make_wheels([0.2 * length, 0.73 * length], half_width, 0.5, 0.4)


def _make_truck(uniform: UniformSampler) -> ConvexParts:
    length = uniform(12, 17) if uniform(0, 1) < 0.25 else uniform(5, 10)
    half_width, cab = uniform(0.98, 1.27), min(uniform(2.1, 2.5) + 0.08 * length, 3.7)
    bonnet, deck = uniform(0.7, 1.5) * (uniform(0, 1) < 0.4), uniform(0.7, 1.2)
    back = bonnet + uniform(1.5, 2.2)
    yield _make_cuboid(0, back, 0.92 * half_width, 0.4, cab * 0.55)
    yield _mirror_points(
        *((x, 0.92 * half_width, cab * 0.55) for x in (bonnet, back)),
        *((x, 0.84 * half_width, cab) for x in (bonnet + uniform(0.1, 0.6), back)),
    )
    yield _make_cuboid(back, length, 0.6 * half_width, 0.45, deck)
    # The cargo section is either a box body or an open bed.
    top = min(cab + uniform(0, 1.1), 4.2) if uniform(0, 1) < 0.75 else uniform(deck + 0.3, cab)
    yield _make_cuboid(back + uniform(0, 0.4), length, half_width, deck, top)
    axles = [uniform(0.9, 1.3), 0.76 * length, 0.76 * length + 1.2, 4.6]
    yield from _make_wheels(
        axles[: 2 + (length >= 8) + (length >= 12)], half_width, uniform(0.38, 0.52), 0.5
    )


def _render_mask(parts: ConvexParts, uniform: UniformSampler) -> np.ndarray:
    """Project the parts through a random perspective camera onto a square mask."""
    solids = list(parts)
    corners = np.concatenate(solids)
    centre, length = (corners.min(axis=0) + corners.max(axis=0)) / 2, np.ptp(corners[:, 0])
    # Most traffic cameras point along the road at a shallow pitch.
    yaw = (
        (90 + 180 * (uniform(0, 1) < 0.5) + uniform(-30, 30))
        if uniform(0, 1) < 0.5
        else uniform(0, 360)
    )
    pitch = 70 * uniform(0, 1) ** 3 - 3
    if uniform(0, 1) < OVERHEAD_VIEW_PROBABILITY:
        yaw, pitch = 90 + 180 * (uniform(0, 1) < 0.5) + uniform(-12, 12), uniform(40, 90)
    rotation = Rotation.from_euler("zxy", (yaw, pitch, uniform(-4, 4)), degrees=True)
    distance = length * uniform(0.9, 2) + 40 * uniform(0, 1) ** 2
    rotated_solids = [rotation.apply(solid - centre) for solid in solids]
    projections = [solid[:, ::2] * (1, -1) / (distance + solid[:, 1:2]) for solid in rotated_solids]
    origin, extent = (
        np.concatenate(projections).min(axis=0),
        np.ptp(np.concatenate(projections), axis=0),
    )
    scale = CANVAS_SIDE_PIXELS * uniform(0.3, 0.9) / extent.max()
    mask = np.zeros((CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS), np.uint8)
    for points in projections:
        pixels = (
            ((points - origin - extent / 2) * scale + CANVAS_SIDE_PIXELS / 2)
            .round()
            .astype(np.int32)
        )
        cv2.fillConvexPoly(mask, cv2.convexHull(pixels), 255)
    return mask


def _add_edge_noise(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate the imprecise edges of background subtraction or of a quick manual annotation."""
    size = np.sqrt(np.count_nonzero(mask))
    blurred = cv2.GaussianBlur(mask, (0, 0), size * rng.uniform(0.005, 0.05))
    threshold = cv2.resize(rng.normal(125, 25, (12, 12)).clip(40, 215), mask.shape[::-1])
    return np.asarray((blurred > threshold) * np.uint8(255))


def generate_silhouette(kind: str, seed: int | np.random.Generator = 0) -> np.ndarray:
    """Return the (160, 160) mask of a random "car" or "truck" from a random viewpoint.

    Trucks include buses.
    """
    if kind not in ("car", "truck"):
        raise ValueError(f"kind must be 'car' or 'truck'; got {kind!r}.")
    rng = np.random.default_rng(seed)
    uniform = rng.uniform
    make_vehicle = _make_car if kind == "car" else _make_bus if uniform(0, 1) < 0.4 else _make_truck
    mask = _render_mask(make_vehicle(uniform), uniform)
    if uniform(0, 1) < OCCLUSION_PROBABILITY:
        shift = np.c_[
            np.eye(2), np.array([uniform(-0.4, 0.4), uniform(0, 0.25)]) * CANVAS_SIDE_PIXELS
        ]
        make_occluder = _make_car if uniform(0, 1) < 0.7 else _make_bus
        occluder = cv2.warpAffine(_render_mask(make_occluder(uniform), uniform), shift, mask.shape)
        visible_mask = mask * (occluder == 0)
        mask = visible_mask if visible_mask.sum() > 0.35 * mask.sum() else mask
    return _add_edge_noise(mask, rng)
