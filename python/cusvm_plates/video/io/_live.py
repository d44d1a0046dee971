"""Receives a live source in the background, reconnects to it, and reports skipped frames."""

import math
import threading
import time
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Iterator

from cusvm_plates.video.io._capture import Capture
from cusvm_plates.video.io._frame import Frame
from cusvm_plates.video.io._frame_conversion import DecodedFrame
from cusvm_plates.video.io._input import VideoError, VideoInput
from cusvm_plates.video.io._timeline import (
    MAX_JITTER_SECONDS,
    LiveTimeline,
    remove_outlier_timestamps,
)

POLL_INTERVAL_SECONDS = 0.1
MAX_RECONNECT_DELAY_SECONDS = 2.0
MAX_QUEUED_FRAMES = 4
# A frame waits this long for a slow consumer. HLS starts with three segments at once.
MAX_LAG_SECONDS = 5.0
MAX_HLS_LAG_SECONDS = 30.0
MIN_HLS_GAP_SECONDS = 0.5  # A longer step between two frames means that a segment is missing.
MIN_HLS_GAP_FRAMES = 3
MAX_REPLAYED_FRAMES = 4096  # A new HLS connection repeats the last segments.
MIN_REPORT_INTERVAL_SECONDS = 10.0


def reconnect(
    video_input: VideoInput,
    is_closed: Callable[[], bool],
    retried_error: type[VideoError] = VideoError,
    last_message: str | None = None,
) -> Capture | None:
    """Open `video_input` with exponential backoff, and warn once for each cause of failure."""
    delay = POLL_INTERVAL_SECONDS
    while True:
        time.sleep(delay)
        if is_closed():
            return None
        try:
            return Capture(video_input)
        except retried_error as error:
            if str(error) != last_message and not is_closed():
                warnings.warn(f"{error} Retrying.", stacklevel=2)
            last_message, delay = str(error), min(2 * delay, MAX_RECONNECT_DELAY_SECONDS)


class LiveReceiver:
    """A single-use iterable over the frames of a live source, across all its connections."""

    def __init__(
        self, video_input: VideoInput, capture: Capture, is_closed: Callable[[], bool]
    ) -> None:
        self._input, self._first_capture, self._is_closed = video_input, capture, is_closed
        self.start_time: float | None = None  # the Unix time of the first frame
        self._is_segmented = capture.is_segmented
        self._max_lag_seconds = MAX_HLS_LAG_SECONDS if capture.is_segmented else MAX_LAG_SECONDS
        self._timeline = (
            LiveTimeline(capture.fps, MAX_HLS_LAG_SECONDS, math.inf)
            if capture.is_segmented
            else LiveTimeline(capture.fps, MAX_JITTER_SECONDS, MAX_LAG_SECONDS)
        )
        self._next_frame_id = 0
        self._recent_frames = deque[tuple[float | None, int]](maxlen=MAX_REPLAYED_FRAMES)
        self._queue = deque[Frame](maxlen=MAX_QUEUED_FRAMES)
        self._queue_changed = threading.Condition()
        self._is_finished = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Frame]:
        threading.Thread(target=self._fill_queue, daemon=True).start()
        frame_count = skipped_count = reported_count = 0
        next_report_time = seconds = 0.0

        def report_skipped_frames() -> None:
            nonlocal reported_count, next_report_time
            if skipped_count > reported_count:
                reported_count = skipped_count
                next_report_time = time.monotonic() + MIN_REPORT_INTERVAL_SECONDS
                warnings.warn(
                    f"{skipped_count} frames of {self._input.name} were skipped up to "
                    f"{seconds:.1f} s: the reader fell behind, or they were lost or damaged.",
                    stacklevel=2,
                )

        try:
            while (frame := self._take_frame()) is not None:
                skipped_count, seconds = frame.frame_id - frame_count, frame.time
                frame_count += 1
                if time.monotonic() >= next_report_time:
                    report_skipped_frames()
                yield frame
        finally:
            report_skipped_frames()
        if self._error:
            raise self._error

    def _take_frame(self) -> Frame | None:
        with self._queue_changed:
            while not (self._queue or self._is_finished or self._is_closed()):
                self._queue_changed.wait(POLL_INTERVAL_SECONDS)
            self._queue_changed.notify()
            return self._queue.popleft() if self._queue else None

    def _fill_queue(self) -> None:
        try:
            for frame, arrival_time in self._receive_frames():
                with self._queue_changed:
                    # After the timeout, appending drops the oldest frame.
                    self._queue_changed.wait_for(
                        lambda: len(self._queue) < MAX_QUEUED_FRAMES,
                        arrival_time + self._max_lag_seconds - time.monotonic(),
                    )
                    self._queue.append(frame)
                    self._queue_changed.notify()
        except Exception as error:
            self._error = error
        self._is_finished = True

    def _receive_frames(self) -> Iterator[tuple[Frame, float]]:
        """Yield each frame with its arrival time, and reconnect until an HLS playlist has ended."""
        capture, has_ended = self._first_capture, False
        while True:
            first_frame_id = self._next_frame_id
            yield from self._receive_connection(capture, has_ended)
            if has_ended or self._is_closed():
                return
            has_new_frames = self._next_frame_id > first_frame_id
            should_warn = has_new_frames or capture is self._first_capture
            if should_warn and not self._is_segmented:
                self._report_disconnection()
            time.sleep(0 if has_new_frames else MAX_RECONNECT_DELAY_SECONDS)
            if (capture := reconnect(self._input, self._is_closed)) is None:
                return
            # Only a new connection tells whether a playlist has ended or has stalled.
            has_ended = self._is_segmented and not capture.detect_live_source()
            if should_warn and self._is_segmented and not has_ended:
                self._report_disconnection()

    def _report_disconnection(self) -> None:
        warnings.warn(
            f"The connection to {self._input.name} dropped, or its video stopped, at "
            f"{self._timeline.last_time:.1f} s. Reconnecting.",
            stacklevel=2,
        )

    def _receive_connection(
        self, capture: Capture, has_ended: bool
    ) -> Iterator[tuple[Frame, float]]:
        frames, is_first_frame, damaged_count = capture.receive_frames(), True, 0
        if self._is_segmented:
            frames = remove_outlier_timestamps(
                self._skip_replayed_frames(frames, has_ended), capture.fps
            )
        for image, timestamp, aspect, arrival_time in frames:
            if self._is_closed():
                return
            last_time = self._timeline.last_time
            seconds = self._timeline.advance_time(
                timestamp if capture.has_timestamps else None,
                arrival_time,
                is_gap=is_first_frame or not capture.has_timestamps,
            )
            lost_count = capture.damaged_frame_count - damaged_count
            damaged_count, step = capture.damaged_frame_count, seconds - last_time
            if self._is_segmented and step > max(
                MIN_HLS_GAP_SECONDS, MIN_HLS_GAP_FRAMES / capture.fps
            ):
                lost_count = round(step * capture.fps) - 1
            # No frame arrives before it is recorded, and an HLS frame arrives seconds after.
            start_time = time.time() - (time.monotonic() - arrival_time) - seconds
            if self.start_time is None or (self._is_segmented and start_time < self.start_time):
                self.start_time = start_time
            frame_id, is_first_frame = self._next_frame_id + lost_count, False
            self._next_frame_id = frame_id + 1
            yield Frame(image, frame_id, seconds, aspect), arrival_time

    def _skip_replayed_frames(
        self, frames: Iterator[DecodedFrame], has_ended: bool
    ) -> Iterator[DecodedFrame]:
        """Skip the frames that the previous connection delivered.

        A playlist that has ended is replayed from its start, so only the timestamps identify them.
        """
        previous_frames = set(self._recent_frames)
        last_timestamp = self._recent_frames[-1][0] if has_ended and previous_frames else None
        for frame in frames:
            key = frame.timestamp, zlib.crc32(frame.image[::16, ::16].tobytes())
            if key in previous_frames or (
                last_timestamp is not None and (frame.timestamp or 0) <= last_timestamp
            ):
                continue
            self._recent_frames.append(key)
            yield frame
