"""Saves crops of vehicles and plates, so that a person can verify a record."""

import contextlib
import itertools
import os
from pathlib import Path

import numpy as np

from cusvm_plates.files import PathLike, save_image


class SnapshotWriter:
    """Writes numbered images. Ids continue after those in the directory, so none is overwritten."""

    def __init__(self, directory: PathLike) -> None:
        self._directory = Path(directory)
        if self._directory.exists() and not self._directory.is_dir():
            raise NotADirectoryError(
                f"Cannot save snapshots in {directory}: it is not a directory."
            )
        self._directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            raise PermissionError(f"Cannot save snapshots in {directory}: permission denied.")
        prefixes = (name.partition("-")[0] for name in os.listdir(directory))
        self._ids = itertools.count(
            1 + max((int(prefix) for prefix in prefixes if prefix.isdecimal()), default=0)
        )

    def save_crops(
        self, vehicle_crop: np.ndarray, plate_crop: np.ndarray | None
    ) -> tuple[str, str | None]:
        """Save the crops, and return their paths."""
        snapshot_id = self._reserve_id()
        paths = self._get_path(snapshot_id, "vehicle.jpg"), self._get_path(snapshot_id, "plate.png")
        try:
            save_image(paths[0], vehicle_crop)
        except OSError:
            paths[0].unlink()
            raise
        if plate_crop is None:
            return str(paths[0]), None
        save_image(paths[1], plate_crop)
        return str(paths[0]), str(paths[1])

    def _reserve_id(self) -> int:
        """Reserve an id by creating its file atomically. Other readers may share the directory."""
        while True:
            with contextlib.suppress(FileExistsError):
                self._get_path(snapshot_id := next(self._ids), "vehicle.jpg").touch(exist_ok=False)
                return snapshot_id

    def _get_path(self, snapshot_id: int, suffix: str) -> Path:
        return self._directory / f"{snapshot_id:06}-{suffix}"
