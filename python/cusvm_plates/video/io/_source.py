"""Timestamped frames from a file, a camera, a network stream or a Python iterable."""

import itertools
import os
import warnings
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from cusvm_plates.files import PathLike, load_image
from cusvm_plates.plates import parallel_map
from cusvm_plates.video.io._capture import DEFAULT_FPS, Capture
from cusvm_plates.video.io._frame import Frame
from cusvm_plates.video.io._frame_conversion import DecodedFrame
from cusvm_plates.video.io._input import UnavailableError, VideoError, VideoInput
from cusvm_plates.video.io._live import LiveReceiver, reconnect
from cusvm_plates.video.io._threads import call_in_thread
from cusvm_plates.video.io._timeline import Timeline, remove_outlier_timestamps

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".flv", ".wmv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc"),
}
SourceLike = PathLike | int | Iterable[np.ndarray]


class Source:
    """A single-use iterable over frames. Every frame is resized to the size of the first.

    If a camera or a server is down, the constructor warns, and the iteration waits for it.
    """

    _frames: Generator[Frame]

    def __init__(
        self, source: SourceLike, fps: float | None = None, certificate: PathLike | None = None
    ) -> None:
        if fps is not None and not 0 < fps < np.inf:
            raise ValueError(f"fps must be a positive number; got {fps!r}.")
        self.is_closed = self.is_truncated = self.is_live = False
        self.fps, self._uses_timestamps = fps or DEFAULT_FPS, fps is None
        self._capture: Capture | None = None
        self._receiver: LiveReceiver | None = None
        self._open_error: UnavailableError | None = None
        self.path: Path | None = None
        if not isinstance(source, str | os.PathLike | int):
            # Plates are read several frames later, by when the caller may have reused its array.
            self._frames = (
                Frame(load_image(image).copy(), frame_id, frame_id / self.fps)
                for frame_id, image in enumerate(source)
            )
            return
        self._input = VideoInput(source, certificate)
        self.name, self.path = self._input.name, self._input.path
        self._frames = self._read_frames()
        try:
            self._set_capture(Capture(self._input))
        except UnavailableError as error:
            self._open_error, self.is_live = error, True
            warnings.warn(f"{error} Retrying.", stacklevel=2)

    @property
    def start_time(self) -> float | None:
        """The Unix time of a live source's first frame."""
        return self._receiver.start_time if self._receiver else None

    def wait_until_open(self) -> None:
        """Retry a source that was down, until it opens or is closed. Then `fps` is final."""
        error, self._open_error = self._open_error, None
        if error and (
            capture := reconnect(self._input, lambda: self.is_closed, UnavailableError, str(error))
        ):
            self._set_capture(capture)

    def _set_capture(self, capture: Capture) -> None:
        self._capture, self.is_live = capture, capture.detect_live_source()
        self.fps = capture.fps if self._uses_timestamps else self.fps

    def __iter__(self) -> Iterator[Frame]:
        size = None
        try:
            for frame in self._frames:
                if self.is_closed:
                    return
                size = size or frame.image.shape[1::-1]
                if frame.image.shape[1::-1] != size:
                    frame = frame._replace(image=cv2.resize(frame.image, size))
                yield frame
        except GeneratorExit:
            self.close()
            raise
        finally:
            self._frames.close()

    def close(self) -> None:
        """Stop the iteration. This is safe to call from any thread, and from a signal handler."""
        self.is_closed = True

    def _read_frames(self) -> Generator[Frame]:
        self.wait_until_open()
        if self._capture is None:
            return
        if not self.is_live:
            yield from self._read_all_frames(self._capture)
            return
        self._receiver = LiveReceiver(self._input, self._capture, lambda: self.is_closed)
        yield from self._receiver

    def _read_all_frames(self, first_capture: Capture) -> Iterator[Frame]:
        timeline, frame_count, skipped_count, concealed_count = Timeline(self.fps), 0, 0, 0
        is_truncated = False

        def decode_parts() -> Iterator[DecodedFrame]:
            nonlocal is_truncated, skipped_count, concealed_count
            capture, transport_stream = first_capture, self._input.transport_stream
            while True:
                yield from capture
                is_truncated |= capture.is_truncated
                skipped_count += capture.damaged_frame_count
                concealed_count += capture.concealed_frame_count
                if not (transport_stream and transport_stream.skip_to_next_part()):
                    return
                try:
                    capture = Capture(self._input)
                except VideoError:
                    is_truncated = True
                    return

        frames = _decode_in_background(
            decode_parts(), self.path is not None and self.path.is_file()
        )
        for frame in (
            remove_outlier_timestamps(frames, self.fps) if self._uses_timestamps else frames
        ):
            seconds = timeline.advance_time(frame.timestamp if self._uses_timestamps else None)
            yield Frame(frame.image, frame_count, seconds, frame.aspect)
            frame_count += 1
        if frame_count == 0:
            raise VideoError(f"{self.name} has no frame that can be decoded.")
        self.is_truncated = is_truncated
        if is_truncated:
            progress = f"{frame_count} frames were read, up to {timeline.last_time:.1f} s"
            warnings.warn(f"{self.name} is truncated or damaged: {progress}.", stacklevel=2)
        elif skipped_count or concealed_count:
            counts = f"{skipped_count} skipped, {concealed_count} decoded in part"
            warnings.warn(f"{self.name} has damaged frames: {counts}.", stacklevel=2)


def _decode_in_background(frames: Iterator[DecodedFrame], is_file: bool) -> Iterator[DecodedFrame]:
    """Decode in another thread. A regular file is prefetched, because its reads cannot block."""
    if not is_file:
        return iter(lambda: call_in_thread(lambda: next(frames, None)), None)
    prefetched = parallel_map(lambda _: next(frames, None), itertools.count(), 1)
    return iter(prefetched.__next__, None)
