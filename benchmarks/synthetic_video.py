"""Synthetic video in which real images move through the frame like approaching vehicles."""

import cv2
import numpy as np
from cusvm_plates.video._synthetic import draw_road

FRAMES_PER_VEHICLE = 36
GAP_FRAMES = 6
FRAME_SIZE = (1920, 1080)


def generate_moving_images(samples, plate_widths=(70, 150), seed=0):
    """Yield each frame with the index of its sample, or None. Blur, exposure and noise vary."""
    rng = np.random.default_rng(seed)
    road = draw_road(rng, FRAME_SIZE)
    noise = rng.integers(0, 9, (FRAME_SIZE[1] + 64, FRAME_SIZE[0], 3), np.uint8)
    frame_count = 0

    def simulate_camera(frame):
        nonlocal frame_count
        frame_count += 1
        grain = noise[rng.integers(64) :][: FRAME_SIZE[1]]
        return cv2.addWeighted(frame, 1 + 0.15 * np.sin(frame_count / 40), grain, 1, -4)

    for sample_index, sample in enumerate(samples):
        for _ in range(GAP_FRAMES):
            yield simulate_camera(road), None
        height, width = sample.image.shape[:2]
        max_scale = min(plate_widths[1] / sample.plate_width, 1000 / height, 1500 / width)
        start_scale, end_scale = max_scale * plate_widths[0] / plate_widths[1], max_scale
        lane_x, drift = rng.uniform(0.42, 0.58) * FRAME_SIZE[0], rng.uniform(-150, 150)
        for progress in np.linspace(0, 1, FRAMES_PER_VEHICLE):
            scale = start_scale + progress * (end_scale - start_scale)
            image = cv2.resize(sample.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            image = cv2.blur(image, (1, int(rng.integers(1, 6))))
            top = round(-start_scale * height + progress * (FRAME_SIZE[1] + start_scale * height))
            left = max(round(lane_x + progress * drift - image.shape[1] / 2), 0)
            frame = road.copy()
            target = frame[max(top, 0) : max(top + len(image), 0), left : left + image.shape[1]]
            target[:] = image[max(-top, 0) :][: len(target), : target.shape[1]]
            yield simulate_camera(frame), sample_index
