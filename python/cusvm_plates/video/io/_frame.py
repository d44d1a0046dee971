"""A frame of a video, with its position."""

from typing import NamedTuple

import numpy as np


class FrameTime(NamedTuple):
    """The position of a frame in its video."""

    time: float
    frame_id: int


class Frame(NamedTuple):
    image: np.ndarray  # (height, width, 3), BGR
    frame_id: int  # It counts from 0, and includes dropped frames.
    time: float  # seconds since the first frame
    aspect: float = 1.0  # pixel width / pixel height

    @property
    def frame_time(self) -> FrameTime:
        return FrameTime(self.time, self.frame_id)
