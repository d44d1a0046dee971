"""Stereo calibration, and its file formats from KITTI and OpenCV."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.files import PathLike

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# A baseline outside this range indicates that the calibration has another unit.
MIN_BASELINE_METRES = 0.02
MAX_BASELINE_METRES = 5.0
MAX_FILE_BYTES = 2**24
# The keys of the left and right projection matrices of rectified images. Colour cameras come first.
PROJECTION_KEYS = (("p_rect_02", "p_rect_03"), ("p2", "p3"), ("p1", "p2"), ("p0", "p1"))
MATRIX_KEYS = (
    "m{n}",
    "k{n}",
    "cm{n}",
    "cameramatrix{n}",
    "cameramatrix{side}",
    "k{side}",
    "mtx{side}",
)
DISTORTION_KEYS = ("d{n}", "dist{n}", "distcoeffs{n}", "distcoeffs{side}", "d{side}", "dist{side}")


@set_module("cusvm_plates.vehicles")
class Camera(NamedTuple):
    matrix: np.ndarray  # the (3, 3) intrinsics
    distortion: np.ndarray  # OpenCV's 4, 5, 8, 12 or 14 coefficients


@set_module("cusvm_plates")
@dataclass(frozen=True)
class StereoRig:
    """The calibration of two cameras that are mounted side by side. Lengths are in metres.

    A point x in the left camera's coordinates is `rotation @ x + translation` in the right one's.
    Create a rig with `load`, or with `rectified` from a focal length, baseline and principal point.
    """

    left: Camera
    right: Camera
    rotation: np.ndarray
    translation: np.ndarray

    def __post_init__(self) -> None:
        for matrix, distortion in (self.left, self.right):
            if not (matrix[0, 0] > 0 and matrix[1, 1] > 0 and np.isfinite(matrix).all()):
                raise ValueError(
                    "the focal lengths must be positive and the camera matrix finite; "
                    f"got {matrix.tolist()}"
                )
            if len(distortion) not in (4, 5, 8, 12, 14) or not np.isfinite(distortion).all():
                raise ValueError(
                    "distortion must have 4, 5, 8, 12 or 14 finite coefficients; "
                    f"got {distortion.tolist()}"
                )
        if not np.allclose(self.rotation @ self.rotation.T, np.eye(3), atol=1e-2):
            raise ValueError(f"R must be a rotation matrix; got {self.rotation.tolist()}")
        baseline = np.linalg.norm(self.translation)
        if not MIN_BASELINE_METRES <= baseline <= MAX_BASELINE_METRES:
            raise ValueError(
                f"the baseline would be {baseline:.4g} m. If the lengths are not in metres, "
                "specify their unit"
            )
        if -self.translation[0] < baseline / 2:
            raise ValueError(
                "the second camera is not to the right of the first; "
                f"got the translation {self.translation.tolist()}"
            )

    @classmethod
    def rectified(cls, focal_length: float, baseline: float, centre: tuple[float, float]) -> Self:
        """Create a rig for rectified images. `focal_length` and `centre` are in pixels."""
        matrix = np.array([[focal_length, 0, centre[0]], [0, focal_length, centre[1]], [0, 0, 1]])
        camera = Camera(matrix.astype(float), np.zeros(5))
        return cls(camera, camera, np.eye(3), np.array([-baseline, 0.0, 0]))

    @classmethod
    def load(cls, *paths: PathLike, unit: str = "m") -> Self:
        """Load a calibration from KITTI text, or from OpenCV YAML, XML or JSON.

        It may be split over several files. With M1, D1, M2, D2, R and T, the images are assumed to
        be unrectified. With only projection matrices, they are assumed to be rectified. `unit` is
        the unit of the file's lengths: "m", "cm" or "mm".
        """
        if unit not in METRES_PER_UNIT:
            raise ValueError(f"unit must be one of {', '.join(METRES_PER_UNIT)}; got {unit!r}.")
        try:
            entries = {name: value for path in paths for name, value in _read_entries(path).items()}
            left, right, rotation, translation = _parse_calibration(entries)
            return cls(left, right, rotation, translation * METRES_PER_UNIT[unit])
        except ValueError as error:
            names = ", ".join(map(str, paths))
            raise ValueError(f"Cannot use the calibration {names}: {error}.") from None

    @property
    def is_rectified(self) -> bool:
        return not (
            (self.rotation != np.eye(3)).any()
            or self.translation[1:].any()
            or any(camera.distortion.any() for camera in (self.left, self.right))
            or (self.left.matrix != self.right.matrix).any()
        )


def _normalize_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()).replace("left", "l").replace("right", "r")


def _read_entries(path: PathLike) -> dict[str, np.ndarray]:
    """Return the flattened numeric entries of a calibration file, by normalized key."""
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ValueError("it is larger than 16 MB")
    text = Path(path).read_text("utf-8-sig").strip()
    # OpenCV detects the format from the first line, which must be present and not a comment.
    text = re.sub(r"\A(?:\s*(?:(?:#|//).*\n|<!--(?s:.*?)-->))*+\s*", "", text)
    if text.startswith("<opencv_storage"):
        text = f'<?xml version="1.0"?>\n{text}'
    elif "!!opencv-matrix" in text and not text.startswith("%YAML"):
        text = f"%YAML:1.0\n{text}"
    if not text.startswith(("%YAML", "<?xml", "{")):
        lines = re.findall(r"^\s*(\w+)\s*:(.*)$", text, re.MULTILINE)
        number_pattern = r"[-+]?[\d.]+(?:e[-+]?\d+)?|nan|inf"
        return {
            _normalize_key(name): np.array(values.split(), float)
            for name, values in lines
            if all(re.fullmatch(number_pattern, value, re.IGNORECASE) for value in values.split())
        }
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        root = storage.root()
        nodes = {_normalize_key(name): root.getNode(name) for name in root.keys()}  # noqa: SIM118
        return {
            name: np.ravel(node.mat()).astype(float)
            for name, node in nodes.items()
            if node.isMap() and not node.getNode("dt").empty()
        }
    except (cv2.error, SystemError):
        raise ValueError("OpenCV cannot parse it") from None


def _parse_calibration(
    entries: dict[str, np.ndarray],
) -> tuple[Camera, Camera, np.ndarray, np.ndarray]:
    """Return the left and right cameras, the (3, 3) rotation and the (3,) translation."""

    def get_entry(names: tuple[str, ...], *shape: int, **placeholders: int | str) -> np.ndarray:
        candidates = [name.format(**placeholders) for name in names]
        name = next((name for name in candidates if _normalize_key(name) in entries), None)
        if name is None:
            raise ValueError(f"it has no {' or '.join(candidates[:2]).upper()}")
        values = entries[_normalize_key(name)]
        if shape and values.size != np.prod(shape):
            raise ValueError(f"{name.upper()} has {values.size} numbers; expected {np.prod(shape)}")
        return values.reshape(shape or -1)

    if any(name.format(n=1, side="l") in entries for name in MATRIX_KEYS):
        left, right = (
            Camera(
                get_entry(MATRIX_KEYS, 3, 3, n=n, side=side),
                get_entry(DISTORTION_KEYS, n=n, side=side),
            )
            for n, side in ((1, "l"), (2, "r"))
        )
        rotation_values = get_entry(("r",))
        rotation = (
            cv2.Rodrigues(rotation_values)[0]
            if rotation_values.size == 3
            else get_entry(("r",), 3, 3)
        )
        return left, right, rotation, get_entry(("t",), 3)
    names = next((pair for pair in PROJECTION_KEYS if _normalize_key(pair[1]) in entries), None)
    if "p0" in entries and "p2" in entries:  # In KITTI's files, P1 and P2 are not a pair.
        names = ("p2", "p3")
    if names is None:
        raise ValueError("it has neither P2 and P3, nor P1 and P2, nor M1, D1, M2, D2, R and T")
    left_projection, right_projection = (get_entry((name,), 3, 4) for name in names)
    x_translation = (right_projection[0, 3] - left_projection[0, 3]) / (
        left_projection[0, 0] or np.nan
    )
    cameras = (
        Camera(np.ascontiguousarray(projection[:, :3]), np.zeros(5))
        for projection in (left_projection, right_projection)
    )
    return next(cameras), next(cameras), np.eye(3), np.array([x_translation, 0, 0])
