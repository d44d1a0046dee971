"""A frame's texture: its fine detail, without its light. Lamps and shadows leave it in place."""

import cv2
import numpy as np

WINDOW = 9  # pixels, the side of the patch by which a point is followed
DARK = 16.0  # added to levels before their logarithm, so that noise in the dark is no detail
FLAT = 0.04  # detail of less contrast than this stays faint
GAIN = 45
LEVELS = 4  # coarser textures, each of half the size, so a point can be found 60 pixels away
MISMATCH = 0.6  # patches that differ by this share of their contrast show different things
_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + DARK)
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_OFFSETS = np.mgrid[:WINDOW, :WINDOW].reshape(2, -1).astype(np.float32) - WINDOW // 2


def texture(grey: np.ndarray) -> np.ndarray:
    levels = cv2.GaussianBlur(cv2.LUT(grey, _LOGARITHMS), (3, 3), 0.6)
    detail: np.ndarray = levels - cv2.blur(levels, (WINDOW, WINDOW))
    detail /= cv2.blur(abs(detail), (WINDOW, WINDOW)) + FLAT
    return cv2.addWeighted(detail, GAIN, detail, 0, 128, dtype=cv2.CV_8U)


def pyramid(grey: np.ndarray) -> list[np.ndarray]:
    """The texture at each size, the finest first."""
    textures = [texture(grey)]
    while len(textures) < LEVELS:
        grey = cv2.pyrDown(grey)
        textures.append(texture(grey))
    return textures


def matched(
    before: np.ndarray, now: np.ndarray, points: np.ndarray, guesses: np.ndarray, levels: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Where each point has gone, by Lucas and Kanade's method, and how its patch differs there."""
    if len(points) == 0:
        return np.empty((0, 2), np.float32), np.empty(0, np.float32)
    places, status, errors = cv2.calcOpticalFlowPyrLK(
        before,
        now,
        np.array(points, np.float32, order="C"),
        np.array(guesses, np.float32, order="C"),
        winSize=(WINDOW, WINDOW),
        maxLevel=levels,
        criteria=_STOP,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    deviations = cv2.absdiff(before, 128)  # ty: ignore[no-matching-overload]
    contrast = cv2.blur(deviations, (WINDOW, WINDOW))
    x, y = points.clip(0, np.subtract(before.shape[::-1], 1)).astype(int).T
    errors[status == 0] = np.inf
    return places, errors.ravel() / (contrast[y, x] + np.float32(1))


def searched(before: list[np.ndarray], now: list[np.ndarray], points: np.ndarray) -> np.ndarray:
    """The rough step of each point, from the coarse textures of two pyramids."""
    steps = np.zeros_like(points)
    for level in range(LEVELS, 0, -1):
        small = points / 2**level
        places, errors = matched(before[level], now[level], small, small + steps / 2**level)
        steps = np.where(errors[:, None] < 1.6 * MISMATCH, places * 2**level - points, steps)
    return steps


def patches(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A row for each point, such that the product of two rows is their correlation."""
    if len(points) == 0:
        return np.empty((0, WINDOW**2), np.float32)
    x, y = points.T.astype(np.float32)[:, :, None] + _OFFSETS[:, None]
    rows = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    rows = rows - rows.mean(axis=1, keepdims=True, dtype=np.float32)
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1))


def corners(image: np.ndarray, spacing: int, least: float) -> np.ndarray:
    """The best corner in each square of this side, if it is sharp enough; the sharpest first."""
    down, across = np.floor_divide(image.shape, spacing)
    sharpness = cv2.cornerMinEigenVal(image, 3)[: down * spacing, : across * spacing]
    squares = sharpness.reshape(down, spacing, across, spacing).swapaxes(1, 2)
    squares = squares.reshape(down * across, spacing**2)
    best = squares.argmax(axis=1)
    values = squares[np.arange(len(best)), best]
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(values > least)]
    places = spacing * np.array(np.divmod(order, across)) + np.divmod(best[order], spacing)
    return np.asarray(places[::-1].T, np.float32)
