"""Data augmentation: pose, dirt, lighting, blur, noise and compression."""

import cv2
import numpy as np

from cusvm_plates.plates._geometry import (
    UNIT_SQUARE,
    compute_homography,
    compute_quad_widths,
    make_rectangles,
    pad_unit_square,
    project_points,
)


def sample_pose(
    rng: np.random.Generator, centre: np.ndarray, width: float, aspect_ratio: float, tilt: float = 1
) -> np.ndarray:
    """Return a random quad (4, 2) around `centre`. `tilt` scales the distortions.

    Seen from the side, a plate narrows and its baseline slopes, but its sides stay upright.
    """
    log_stretch = rng.normal(0.02, 0.09) + tilt * rng.exponential(0.15) * (rng.random() < 0.4)
    height = width / aspect_ratio * np.exp(log_stretch)
    quad = make_rectangles((0, 0), width, height)
    quad[:, 1] *= 1 + rng.normal(0, 0.05 * tilt) * quad[:, 0] / width * 2
    quad[:, 0] += quad[:, 1] * rng.normal(0, 0.1 * tilt)
    quad[:, 1] += quad[:, 0] * rng.normal(0, 0.08 * tilt)
    rotated = quad.view(complex) * np.exp(1j * rng.normal(0, 0.06 * tilt))
    return np.asarray(rotated.view(float) + centre)


def paste_plate(
    rng: np.random.Generator, plate: np.ndarray, image: np.ndarray, quad: np.ndarray
) -> None:
    """Warp `plate` onto `quad` in `image`, in place. With probability 0.5, add a plate holder."""
    if rng.random() < 0.5:
        margin = rng.uniform(0.005, 0.03)
        holder = project_points(quad[None], pad_unit_square(margin, margin * rng.uniform(2, 5)))[0]
        cv2.fillConvexPoly(
            image, (holder * 16 - 8).astype(np.int32), (rng.uniform(0, 255),) * 3, cv2.LINE_AA, 4
        )
    scale = 1.2 * float(compute_quad_widths(quad)) / plate.shape[1]
    if scale < 1:
        plate = cv2.resize(plate, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    matrix = compute_homography(UNIT_SQUARE * plate.shape[1::-1] - 0.5, quad - 0.5)
    cv2.warpPerspective(plate, matrix, image.shape[1::-1], image, borderMode=cv2.BORDER_TRANSPARENT)


def add_stains(rng: np.random.Generator, plate: np.ndarray) -> np.ndarray:
    """Return a copy of `plate` with mud, worn paint, or the blooming that a flash causes."""
    plate = plate.copy()
    height, width = plate.shape[:2]
    background = np.median(plate[:: height // 8, :: width // 16].reshape(-1, 3), axis=0)
    for _ in range(rng.poisson(1.5)):
        centre = (int(rng.integers(width)), int(rng.integers(height)))
        axes = (rng.uniform(0.003, 0.02, 2) * width).round().astype(int).tolist()
        colour = (
            background if rng.random() < 0.6 else rng.uniform(30, 200) * np.array([0.8, 0.95, 1.1])
        )
        cv2.ellipse(plate, centre, axes, rng.uniform(0, 180), 0, 360, colour.tolist(), -1)
    if rng.random() < 0.15:  # Add a layer of dirt, which is darkest at the border.
        dirt: np.ndarray = cv2.resize(
            rng.uniform(0.45, 1, (5, 12)).astype(np.float32), (width, height)
        )
        dirt *= cv2.resize(
            np.pad(np.ones((4, 12), np.float32), 1, constant_values=rng.uniform(0.2, 0.9)),
            (width, height),
        )
        plate = cv2.multiply(plate, cv2.merge([dirt] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.1:
        plate = cv2.convertScaleAbs(
            cv2.GaussianBlur(plate, (0, 0), rng.uniform(1, 2.5)), alpha=rng.uniform(1.3, 2.6)
        )
    elif rng.random() < 0.2:
        morphology = cv2.dilate if rng.random() < 0.7 else cv2.erode
        plate = cv2.addWeighted(plate, 0.4, morphology(plate, np.ones((3, 3), np.uint8)), 0.6, 0)
    return plate


def bend_plate(rng: np.random.Generator, plate: np.ndarray) -> np.ndarray:
    """Simulate a plate that follows the curve of a bumper, seen from above."""
    height, width = plate.shape[:2]
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    offset_y = rng.normal(0.06, 0.06) * height * ((2 * x / width - 1) ** 2 - 1 / 3)
    return cv2.remap(plate, x, y + offset_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def vary_lighting(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Simulate uneven light, a shadow edge, glare, low light, haze, and faded or tinted colour."""
    size = image.shape[1::-1]
    illumination: np.ndarray = cv2.resize(
        (1 + rng.normal(size=(3, 5)) * 0.11).astype(np.float32), size
    )
    if rng.random() < 0.15:
        illumination[: round(size[1] * rng.uniform(0.35, 0.55))] *= rng.uniform(0.45, 0.85)
    if rng.random() < 0.12:
        illumination *= cv2.resize(rng.exponential(0.45, (3, 4)).astype(np.float32) + 1, size)
    gain = np.exp(-2.6 * rng.random() ** 2.5) * rng.uniform(0.9, 1.15)
    saturation = rng.uniform(0, 0.25) if rng.random() < 0.17 else rng.uniform(0.4, 1.1)
    colour_matrix = (
        (saturation * np.eye(3) + (1 - saturation) / 3) * gain * rng.normal(1, 0.05, (3, 1))
    )
    haze = np.full((3, 1), max(1 - gain, 0) * 210 * rng.random() ** 2)
    illuminated = cv2.multiply(image, cv2.merge([illumination] * 3), dtype=cv2.CV_8U)
    return cv2.transform(illuminated, np.hstack([colour_matrix, haze]))


def simulate_camera(
    rng: np.random.Generator, image: np.ndarray, quad: np.ndarray, severity: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return a downscaled, blurred and noisy copy of `image`, and `quad` in that copy."""
    width = float(compute_quad_widths(quad))
    target_width = min(np.exp(rng.uniform(np.log(44), np.log(230))), width)
    if rng.random() < 0.25 * severity:
        kernel = _make_motion_blur_kernel(rng.uniform(0.01, 0.04) * width, rng.uniform(0, np.pi))
        image = cv2.filter2D(image, -1, kernel)
    image = cv2.GaussianBlur(image, (0, 0), 0.3 + severity * width / 85 * rng.random() ** 2.5)
    size = np.maximum(np.multiply(image.shape[1::-1], target_width / width).round().astype(int), 4)
    quad = quad * size / image.shape[1::-1]
    interpolation = cv2.INTER_AREA if rng.random() < 0.7 else cv2.INTER_LINEAR
    image = cv2.resize(image, size.tolist(), interpolation=interpolation)
    if rng.random() < 0.3:  # Apply an unsharp mask.
        amount = rng.uniform(0.3, 1.4)
        image = cv2.addWeighted(
            image, 1 + amount, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2)), -amount, 0
        )
    noise_std = float(image[::4, ::4].std()) * 0.14 * severity * rng.random() ** 2
    noise = rng.standard_normal(image.shape[:2], np.float32) * noise_std
    image = cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.7:
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))]
        image = np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, options)[1], cv2.IMREAD_COLOR))
    return image, quad


def _make_motion_blur_kernel(length: float, angle: float) -> np.ndarray:
    radius = int(length / 2) + 1
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    offsets = np.linspace(-length / 2, length / 2, 16)
    indices = radius + np.outer((np.sin(angle), np.cos(angle)), offsets).round().astype(int)
    np.add.at(kernel, tuple(indices), 1 / 16)
    return kernel
