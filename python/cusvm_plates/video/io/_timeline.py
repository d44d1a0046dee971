"""Converts timestamps, which may be missing, wrong or reset, to increasing times from 0."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator

from cusvm_plates.video.io._frame_conversion import DecodedFrame

# A timestamp that deviates by more than this comes from a clock that was reset or is wrong.
MAX_JITTER_SECONDS = 1.0
MIN_FRAME_INTERVAL_SECONDS = 0.001
# After a jump, this much video is searched for a return to the previous clock.
MAX_LOOKAHEAD_SECONDS = 10.0
MAX_LOOKAHEAD_BYTES = 1 << 28
# A first or last frame that is this far from the rest of the video has a wrong timestamp.
MAX_EDGE_GAP_SECONDS = 60.0


def remove_outlier_timestamps(frames: Iterable[DecodedFrame], fps: float) -> Iterator[DecodedFrame]:
    """Set timestamps to None where they leave the stream's clock, and later return to it.

    A jump that persists is a gap in the recording or a reset, and is kept.
    """
    frames, window = iter(frames), deque[DecodedFrame]()
    last_timestamp, last_step = None, math.inf

    def fill_window(frame_count: int) -> list[float]:
        """Return the timestamps of the next `frame_count` frames, with NaN for a missing one."""
        window.extend(itertools.islice(frames, max(frame_count - len(window), 0)))
        return [math.nan if frame.timestamp is None else frame.timestamp for frame in window]

    while window or fill_window(1):
        timestamp, outlier_count = window[0].timestamp, 0
        if timestamp is None:
            yield window.popleft()
            continue
        if last_timestamp is None:
            steps = [abs(b - a) for a, b in itertools.pairwise(fill_window(3))]
            outlier_count = int(len(steps) > 1 and _is_edge_outlier(*steps[:2]))
        elif abs(timestamp - last_timestamp) > MAX_JITTER_SECONDS:
            frame_count = min(
                int(MAX_LOOKAHEAD_SECONDS * fps), MAX_LOOKAHEAD_BYTES // window[0].image.nbytes
            )
            timestamps = fill_window(max(frame_count, 2))
            outlier_count = _count_outliers(last_timestamp, timestamps) or int(
                len(timestamps) == 1 and _is_edge_outlier(timestamp - last_timestamp, last_step)
            )
        for _ in range(outlier_count):
            yield window.popleft()._replace(timestamp=None)
        if not outlier_count:
            last_step = math.inf if last_timestamp is None else timestamp - last_timestamp
            last_timestamp = timestamp
            yield window.popleft()


def _is_edge_outlier(step: float, adjacent_step: float) -> bool:
    return step > MAX_EDGE_GAP_SECONDS and adjacent_step < MAX_JITTER_SECONDS


def _count_outliers(last_timestamp: float, timestamps: list[float]) -> int:
    """Return the index at which `timestamps` jump back to the clock of `last_timestamp`, or 0."""
    for index, (previous, timestamp) in enumerate(itertools.pairwise(timestamps), 1):
        is_after_lead = timestamp < min(previous, timestamps[0])
        is_after_lag = previous < last_timestamp and timestamp - previous > MAX_JITTER_SECONDS
        if timestamp > last_timestamp and (is_after_lead or is_after_lag):
            return index
    return 0


class Timeline:
    """Times frames by their timestamps alone."""

    def __init__(self, fps: float) -> None:
        self._frame_interval, self.last_time = 1 / fps, -1 / fps
        self._last_timestamp: float | None = None
        self._offset = 0.0

    def advance_time(self, timestamp: float | None) -> float:
        """Return the time of the next frame, in seconds."""
        previous = self._last_timestamp
        if timestamp is not None and previous is not None and timestamp > previous:
            self.last_time = max(
                timestamp + self._offset, self.last_time + MIN_FRAME_INTERVAL_SECONDS
            )
        else:
            self.last_time += self._frame_interval
        if timestamp is not None:
            if previous is None or timestamp < previous - MAX_JITTER_SECONDS:
                self._offset = self.last_time - timestamp
            self._last_timestamp = timestamp
        return self.last_time


class LiveTimeline:
    """Times frames by their timestamps, and by their arrival where timestamps are implausible.

    Timestamps remove network jitter, but only the local clock measures outages.
    `max_burst_seconds` is the length of video that may arrive at once, and `max_drift_seconds`
    limits the difference between a frame's time and its arrival.
    """

    def __init__(self, fps: float, max_burst_seconds: float, max_drift_seconds: float) -> None:
        self._frame_interval, self.last_time = 1 / fps, 0.0
        self._max_burst_seconds, self._max_drift_seconds = max_burst_seconds, max_drift_seconds
        self._last_timestamp: float | None = None
        self._first_arrival_time: float | None = None
        self._last_arrival_time = 0.0

    def advance_time(self, timestamp: float | None, arrival_time: float, is_gap: bool) -> float:
        """Return the time of the next frame. `is_gap` means that the frame rate does not apply."""
        last_timestamp, self._last_timestamp = self._last_timestamp, timestamp
        elapsed_seconds = arrival_time - self._last_arrival_time
        self._last_arrival_time = arrival_time
        if self._first_arrival_time is None:
            self._first_arrival_time = arrival_time
            return 0.0
        step = (
            math.nan if timestamp is None or last_timestamp is None else timestamp - last_timestamp
        )
        now = arrival_time - self._first_arrival_time
        is_plausible = 0 < step <= elapsed_seconds + self._max_burst_seconds
        if is_gap and not (is_plausible and step >= elapsed_seconds - self._max_burst_seconds):
            step = elapsed_seconds
        elif not is_plausible:
            step = self._frame_interval
        seconds = min(
            max(self.last_time + step, now - self._max_drift_seconds), now + self._max_drift_seconds
        )
        self.last_time = max(seconds, self.last_time + MIN_FRAME_INTERVAL_SECONDS)
        return self.last_time
