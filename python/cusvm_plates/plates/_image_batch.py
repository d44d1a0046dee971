"""Batches of images, and the HOG features of windows in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import cv2
import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.engine import Device, get_cpu_device
from cusvm_plates.features import HogSpec

MIN_PYRAMID_SIDE_PIXELS = 24


@set_module("cusvm_plates.plates")
class Descriptor(NamedTuple):
    """The features of a quad: HOG of the quad plus `margin`, resampled to `width` x `height`."""

    width: int
    height: int
    hog: HogSpec
    margin: tuple[float, float] = (0.0, 0.0)  # per side, as fractions of the quad's size

    @property
    def feature_count(self) -> int:
        return (self.width // self.hog.cell) * (self.height // self.hog.cell) * self.hog.bins


@dataclass
class Windows:
    """Quads in the images of an `ImageBatch`, stored as parallel arrays."""

    image_indices: np.ndarray  # (n,)
    quads: np.ndarray  # (n, 4, 2)
    # (n,) indices into Catalogue.families: the family to read the window as, or an initial estimate
    family_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.image_indices)

    def __getitem__(self, selection: np.ndarray | slice | list[int]) -> Self:
        return type(self)(*[column[selection] for column in vars(self).values()])

    @classmethod
    def concatenate(cls, groups: Sequence[Self]) -> Self:
        return cls(
            *(
                np.concatenate([getattr(group, field.name) for group in groups])
                for field in fields(cls)
            )
        )


def halve_image(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(
        image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA
    )


def build_pyramid(image: np.ndarray) -> list[np.ndarray]:
    """Return grey copies of `image`, each half the size of the previous one."""
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    levels = [grey if min(grey.shape) > 1 else np.pad(grey, ((0, 1), (0, 1)), "edge")]
    while min(levels[-1].shape) >= 2 * MIN_PYRAMID_SIDE_PIXELS:
        levels.append(halve_image(levels[-1]))
    return levels


class ImageBatch:
    """Images with their grey pyramids, prepared for feature extraction on one device."""

    def __init__(
        self, images: Sequence[np.ndarray], device: Device | None = None, thread_count: int = 1
    ) -> None:
        self.images = images
        self.pyramids = list(map(build_pyramid, images))
        self.device, self.thread_count = device or get_cpu_device(), thread_count
        self._native = self.device.module.ImageBatch(self.device.backend_id, self.pyramids)

    def compute_hog(
        self,
        descriptor: Descriptor,
        image_indices: np.ndarray,
        quads: np.ndarray,
        is_inverted: np.ndarray | bool = False,
    ) -> np.ndarray:
        """Return the features (n, descriptor.feature_count) of `quads` (n, 4, 2).

        The grey values of a window are negated where `is_inverted`, a scalar or (n,), is true.
        """
        return np.asarray(
            self._native.compute_hog(
                descriptor, image_indices, quads, is_inverted, self.thread_count
            )
        )

    def align_quads(
        self,
        stages: Iterable[tuple[Descriptor, np.ndarray, np.ndarray | None]],
        image_indices: np.ndarray,
        quads: np.ndarray,
        is_inverted: np.ndarray,
        score_offsets: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run a cascade of (descriptor, regression weights, rejector or None) on `quads` (n, 4, 2).

        A quad is dropped if a rejector's score plus its entry of `score_offsets` (n,) is negative.
        Returns the indices (k,) of the remaining quads and their aligned corners (k, 4, 2).
        """
        kept_indices, quads = self._native.align(
            stages, image_indices, quads, is_inverted, score_offsets, self.thread_count
        )
        return kept_indices, quads
