"""Encodes timestamped images as H.264 video."""

import contextlib
from collections.abc import Callable, Generator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer

from cusvm_plates.files import PathLike, atomic_path

CONTAINER_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
TICKS_PER_SECOND = 1000  # At this rate, one MP4 frame can span an outage of 24 days.
# With the index at the start, a browser can begin playback before the download is complete.
MP4_OPTIONS = {"movflags": "+faststart", "video_track_timescale": str(TICKS_PER_SECOND)}
# With a constant quantiser, x264 skips its lookahead pass, which takes a third of its time.
# OpenCV converts with BT.601. Without the tag, a player would assume BT.709 for a large frame.
H264_OPTIONS = {"preset": "ultrafast", "qp": "25", "colorspace": "smpte170m", "color_range": "tv"}


def get_container_format(path: PathLike) -> str:
    if (format_name := CONTAINER_FORMATS.get(Path(path).suffix.lower())) is None:
        raise ValueError(
            f"Cannot write {path}: its name must end in one of {', '.join(CONTAINER_FORMATS)}."
        )
    return format_name


@contextlib.contextmanager
def open_video_writer(path: PathLike, fps: float) -> Generator[Callable[[np.ndarray, float], None]]:
    """Yield a function `write(image, seconds)` that accepts BGR images of one size.

    `path` is replaced only by a complete video with at least one frame.
    """
    format_name, encoder = get_container_format(path), None
    with contextlib.ExitStack() as stack:

        def write(image: np.ndarray, seconds: float) -> None:
            nonlocal encoder
            with _translate_errors(path):
                if encoder is None:
                    temporary_path = stack.enter_context(atomic_path(path)).absolute()
                    options = MP4_OPTIONS if format_name in ("mp4", "mov") else {}
                    container = av.open(
                        str(temporary_path), "w", format_name, container_options=options
                    )
                    stack.callback(_close_quietly, container)
                    encoder = _Encoder(container, fps, image)
                encoder.write(image, seconds)

        with contextlib.suppress(GeneratorExit):  # A consumer that stops early is not an error.
            yield write
        if encoder:
            with _translate_errors(path), stack.pop_all():
                encoder.finish()


@contextlib.contextmanager
def _translate_errors(path: PathLike) -> Generator[None]:
    """Raise errors as an OSError that names `path` instead of the temporary file."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error


def _close_quietly(container: OutputContainer) -> None:
    with contextlib.suppress(av.FFmpegError):  # It would mask the original error.
        container.close()


class _Encoder:
    def __init__(self, container: OutputContainer, fps: float, first_image: np.ndarray) -> None:
        rate = Fraction(min(max(fps, 1 / TICKS_PER_SECOND), TICKS_PER_SECOND)).limit_denominator(
            1001
        )
        # AVI has no timestamps, so its time base is one frame at a constant rate.
        self._time_base = (
            1 / rate if container.format.name == "avi" else Fraction(1, TICKS_PER_SECOND)
        )
        self._container = container
        self._stream = container.add_stream(
            "libx264", rate, H264_OPTIONS, time_base=self._time_base
        )
        codec = self._stream.codec_context
        codec.height, codec.width = _pad_to_even_size(first_image).shape[:2]
        codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
        self._last_pts: int | None = None
        self._frame_duration = round(1 / rate / self._time_base)

    def write(self, image: np.ndarray, seconds: float) -> None:
        pts = round(seconds / self._time_base)
        if self._last_pts is not None:
            if pts <= self._last_pts:  # A frame with this timestamp was already written.
                return
            self._frame_duration = pts - self._last_pts
        planes = cv2.cvtColor(_pad_to_even_size(image), cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(np.asarray(planes, np.uint8), "yuv420p")
        frame.pts, frame.time_base, self._last_pts = pts, self._time_base, pts
        self._encode_frame(frame)

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_duration  # This only affects the last frame.
            self._container.mux(packet)

    def finish(self) -> None:
        self._encode_frame(None)
        self._container.close()


def _pad_to_even_size(image: np.ndarray) -> np.ndarray:
    """Repeat the last row or column of an odd side, because yuv420p has 2 x 2 chroma blocks."""
    bottom_padding, right_padding = image.shape[0] % 2, image.shape[1] % 2
    if bottom_padding or right_padding:
        return cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)
    return image
