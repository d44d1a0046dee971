"""Converts decoded frames to deinterlaced, upright BGR images."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import av
import cv2
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

MAX_PIXEL_ASPECT_RATIO = 4  # No camera exceeds this, so a larger value is an error in the file.
# FFmpeg accepts only these H.273 matrix coefficient codes, but cameras may declare any value.
SUPPORTED_COLOUR_MATRICES = {0, 1, 4, 5, 6, 7, 9}
UNSPECIFIED_COLOUR_MATRIX = 2


class DecodedFrame(NamedTuple):
    image: np.ndarray  # (height, width, 3), BGR
    timestamp: float | None  # in seconds, on the stream's clock
    aspect: float  # pixel width / pixel height
    arrival_time: float = 0.0  # by time.monotonic(), for a live source


def convert_frames(
    frames: Iterable[av.VideoFrame], stream: av.VideoStream
) -> Iterator[DecodedFrame]:
    aspect = float(stream.sample_aspect_ratio or 1)
    aspect = aspect if 1 / MAX_PIXEL_ASPECT_RATIO <= aspect <= MAX_PIXEL_ASPECT_RATIO else 1.0
    converter, orientation = VideoReformatter(), None
    for frame in _deinterlace_frames(frames, stream):
        orientation = orientation or _Orientation.from_frame(frame)
        frame.colorspace = (
            frame.colorspace
            if frame.colorspace in SUPPORTED_COLOUR_MATRICES
            else UNSPECIFIED_COLOUR_MATRIX
        )
        ticks = frame.best_effort_timestamp
        yield DecodedFrame(
            orientation(converter.reformat(frame, format="bgr24", threads=1).to_ndarray()),
            None if ticks is None else float(ticks * stream.time_base),
            1 / aspect if orientation.is_transposed else aspect,
        )


def _deinterlace_frames(
    frames: Iterable[av.VideoFrame], stream: av.VideoStream
) -> Iterator[av.VideoFrame]:
    # A filter graph accepts one frame size and pixel format, but a stream may change both.
    groups = itertools.groupby(
        frames, lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name)
    )
    for (is_interlaced, width, height, pixel_format), group in groups:
        if not is_interlaced:
            yield from group
            continue
        graph = Graph()
        buffer_source = graph.add_buffer(
            width=width, height=height, format=pixel_format, time_base=stream.time_base
        )
        graph.link_nodes(buffer_source, graph.add("yadif"), graph.add("buffersink")).configure()
        for frame in itertools.chain(group, [None]):
            graph.vpush(frame)
            with contextlib.suppress(BlockingIOError, EOFError):  # No more output is ready.
                while True:
                    yield graph.vpull()


class _Orientation(NamedTuple):
    """The quarter turns and reflections that the display matrix of a file specifies."""

    is_transposed: bool = False
    is_flipped_horizontally: bool = False
    is_flipped_vertically: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The pixel (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        image = cv2.transpose(image) if self.is_transposed else image
        image = cv2.flip(image, 1) if self.is_flipped_horizontally else image
        return cv2.flip(image, 0) if self.is_flipped_vertically else np.ascontiguousarray(image)
