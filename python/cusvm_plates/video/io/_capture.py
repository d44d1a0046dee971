"""Demuxes and decodes one connection to a video source, and detects truncation."""

import contextlib
import errno
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator

import av

from cusvm_plates.video.io._cameras import poll_packets
from cusvm_plates.video.io._frame_conversion import DecodedFrame, convert_frames
from cusvm_plates.video.io._input import VideoInput
from cusvm_plates.video.io._threads import call_in_thread
from cusvm_plates.video.io._timeline import MAX_JITTER_SECONDS

DEFAULT_FPS = 25.0
MAX_FPS = 1000.0
# These formats are live unless they declare a duration. Their size, if any, is that of a playlist.
STREAM_FORMATS = {"mpjpeg", "hls", "dash", "sdp"}
# These formats have no timestamps, so FFmpeg generates them at 25 frames per second.
UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}
# After PROBE_SECONDS, a download must have arrived at this multiple of its playback speed.
MIN_DOWNLOAD_SPEED_RATIO = 2.0
PROBE_SECONDS = 2.0
MAX_LIVE_BURST_SECONDS = 20.0  # A live server may send this much video to a new client at once.
DURATION_TOLERANCE_SECONDS = 0.5  # A complete file may be this much shorter than it declares.
MAX_DAMAGED_FRAME_FRACTION = 0.03  # A file with more damaged frames counts as truncated.
AVI_UNKNOWN_FRAME_COUNT = 1 << 30  # An AVI file that was written to a pipe declares this count.
RTSP_DURATION_TOLERANCE_SECONDS = 1.0  # A recorder rounds its range to whole seconds.
MIN_HLS_VIDEO_FRACTION = 0.9  # A playlist may round up the duration of each segment.
MAX_REORDERED_FRAMES = 16
MAX_QUEUED_PACKETS = 4096
MAX_DECODER_DELAY_PACKETS = 64
# A live stream may start between key frames, so decoding a frame may take this many timeouts.
DECODE_TIMEOUT_FACTOR = 3
# The ASF file properties object starts with this GUID, and has the file size 24 bytes after it.
ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_HEADER_BYTES = 1 << 16


class Capture:
    """A single-use iterable over the decoded frames of a video input.

    `damaged_frame_count` counts the frames that could not be decoded, and `concealed_frame_count`
    those that were decoded in part. `is_truncated` is valid once the iteration has ended.
    """

    def __init__(self, video_input: VideoInput) -> None:
        self._input, self._open_time = video_input, time.monotonic()
        self._container, self._stream = (
            video_input.open() if video_input.is_camera else call_in_thread(video_input.open)
        )
        self._stream.codec_context.thread_type = "AUTO"
        self._format = self._container.format.name.partition(",")[0]
        declared_fps = float(self._stream.guessed_rate or 0)
        self.fps = declared_fps if 0 < declared_fps <= MAX_FPS else DEFAULT_FPS
        self.has_timestamps = self._format not in UNTIMED_FORMATS
        self.is_segmented = self._format == "hls"
        self.damaged_frame_count = self.concealed_frame_count = 0
        self.is_truncated = self._is_live = False
        self._video_seconds = 0.0  # the length of the video so far, without gaps
        self._packets = self._demux_packets()
        self._buffered_packets: deque[tuple[av.Packet, float]] = deque()

    def __iter__(self) -> Iterator[DecodedFrame]:
        with self._container:
            packets = (packet for packet, _ in self._read_packets() if packet is not None)
            yield from convert_frames(self._decode_frames(packets), self._stream)
        self.is_truncated |= self._input.has_missing_data

    def receive_frames(self) -> Iterator[DecodedFrame]:
        """Yield the frames of a live source, until it ends or its video stops.

        A background thread receives packets, which take far less memory than frames.
        """
        self._is_live = True
        packet_queue = queue.Queue[tuple[av.Packet, float] | None](MAX_QUEUED_PACKETS)
        is_finished = threading.Event()
        recent_arrivals = deque[tuple[float | None, float]](maxlen=MAX_DECODER_DELAY_PACKETS)
        last_arrival_time = self._open_time

        def fill_queue() -> None:
            with self._container:
                for packet, arrival_time in self._read_packets():
                    if is_finished.is_set():
                        return
                    if packet is not None:
                        packet_queue.put((packet, arrival_time))
                packet_queue.put(None)
                is_finished.wait()

        def drain_queue() -> Iterator[av.Packet]:
            decode_timeout = DECODE_TIMEOUT_FACTOR * self._input.timeout
            with contextlib.suppress(queue.Empty):
                while item := packet_queue.get(timeout=self._input.timeout):
                    packet, arrival_time = item
                    if arrival_time - last_arrival_time > decode_timeout:
                        return
                    timestamp = None if packet.pts is None else float(packet.pts * packet.time_base)
                    recent_arrivals.append((timestamp, arrival_time))
                    yield packet

        threading.Thread(target=fill_queue, daemon=True).start()
        try:
            for frame in convert_frames(self._decode_frames(drain_queue()), self._stream):
                last_arrival_time = recent_arrivals[-1][1]
                arrival_time = dict(recent_arrivals).get(frame.timestamp, last_arrival_time)
                yield frame._replace(arrival_time=arrival_time)
        finally:
            is_finished.set()
            while not packet_queue.empty():  # This unblocks `put`.
                packet_queue.get()

    def detect_live_source(self) -> bool:
        """Return whether the source produces frames in real time. This may buffer some packets."""
        if self._input.path:
            return self._input.is_camera
        if self._input.transport_stream:
            return False
        if self._input.rtsp_duration is not None:
            return not self._input.rtsp_duration
        is_fragmented = self._format == "mov" and not self._stream.frames
        # A fragmented MP4 file declares only the duration of its first fragment.
        if self._container.duration and not is_fragmented:
            return False
        if self._format in STREAM_FORMATS or not self._input.is_http:
            return True
        return not self._container.size and not self._is_faster_than_real_time()

    def _is_faster_than_real_time(self) -> bool:
        """Return whether the data arrives faster than it plays.

        It must do so up to its end, or until it is further ahead than a live server could be.
        """
        for packet in self._packets:
            if packet is not None:
                self._buffered_packets.append((packet, time.monotonic()))
            elapsed_seconds = time.monotonic() - self._open_time
            buffered_seconds = len(self._buffered_packets) / self.fps
            if elapsed_seconds > max(PROBE_SECONDS, buffered_seconds / MIN_DOWNLOAD_SPEED_RATIO):
                return False
            if buffered_seconds - elapsed_seconds > MAX_LIVE_BURST_SECONDS:
                break
        return True

    def _read_packets(self) -> Iterator[tuple[av.Packet | None, float]]:
        """Yield the buffered and the remaining packets, with their arrival times."""
        while self._buffered_packets:
            yield self._buffered_packets.popleft()
        for packet in self._packets:
            yield packet, time.monotonic()

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        """Yield the video packets, and None for any other packet and at the end.

        The packets of all streams count towards the duration.
        """
        end_seconds, last_video_ticks = 0.0, 0
        max_step = max(MAX_JITTER_SECONDS, MAX_REORDERED_FRAMES / self.fps)
        # Corrupt packets are withheld until an intact one follows. A partial packet at the end
        # would lose the frames that the decoder's threads still hold.
        pending_packets: list[av.Packet] = []
        try:
            for packet in poll_packets(self._container, self._input.timeout):
                if not packet.size:
                    continue
                # Only the last packet counts, except in MPEG-PS, whose parser splits a partial one.
                self.is_truncated = packet.is_corrupt or (
                    self.is_truncated and self._format == "mpeg"
                )
                ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                end_seconds = max(end_seconds, float(ticks * packet.time_base))
                if packet.stream_index == self._stream.index:
                    step = float((ticks - last_video_ticks) * packet.time_base)
                    self._video_seconds += step if abs(step) < max_step else 1 / self.fps
                    last_video_ticks = ticks
                    pending_packets.append(packet)
                    if not packet.is_corrupt:
                        yield from pending_packets
                        pending_packets.clear()
                        continue
                yield None
        except av.FFmpegError as error:
            # FFmpeg reports EIO when a server that declared no length closes the connection.
            has_unknown_length = self._input.is_http and not self._container.size
            is_normal_end = has_unknown_length and error.errno == errno.EIO
            # A recorder may end its playback by sending nothing more.
            self.is_truncated |= not (is_normal_end or self._input.rtsp_duration)
        self.is_truncated |= self._is_shorter_than_declared(
            end_seconds + DURATION_TOLERANCE_SECONDS + 1 / self.fps
        )
        yield None

    def _is_shorter_than_declared(self, seconds: float) -> bool:
        """Return whether the header declares more than `seconds`, or bytes beyond the file."""
        container, stream = self._container, self._stream
        if self._input.rtsp_duration:
            return self._input.rtsp_duration > seconds + RTSP_DURATION_TOLERANCE_SECONDS
        if self.is_segmented:  # Its timestamps may restart, and PyAV ignores a new stream.
            declared_seconds = (container.duration or 0) / av.time_base
            return (
                self._video_seconds + DURATION_TOLERANCE_SECONDS
                < MIN_HLS_VIDEO_FRACTION * declared_seconds
            )
        if self._format == "asf" and (path := self._input.path) and path.is_file():
            with open(path, "rb") as file:  # FFmpeg discards a cut file's duration.
                properties = file.read(ASF_HEADER_BYTES).partition(ASF_FILE_PROPERTIES_GUID)[2]
            return int.from_bytes(properties[24:32], "little") > path.stat().st_size
        if self._format == "mov":  # An edit list can set any duration, but the index is exact.
            size = container.size or float("inf")
            return any(entry.pos + entry.size > size for entry in stream.index_entries)
        if self._format == "avi":  # FFmpeg shortens the duration to match the file size.
            return (
                stream.frames < AVI_UNKNOWN_FRAME_COUNT
                and stream.frames * stream.time_base > seconds
            )
        is_declared = container.duration_estimation_method == "stream"
        return is_declared and (container.duration or 0) / av.time_base > seconds

    def _decode_frames(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        frame_count, leading_packet_count, has_key_packet = 0, 0, False
        last_pts, concealed_pts = None, set[int | None]()
        for packet in itertools.chain(packets, [None]):  # None flushes the decoder.
            if packet is not None:
                last_pts, has_key_packet = packet.pts, has_key_packet or packet.is_keyframe
                leading_packet_count += not (has_key_packet or packet.is_discard)
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self.damaged_frame_count += frame_count > 0
                continue
            # The decoder drops the frames before the first key frame. A live stream starts there.
            if frames and not frame_count and frames[0].key_frame and not self._is_live:
                self.damaged_frame_count += leading_packet_count * has_key_packet
            for frame in frames:
                frame_count += 1
                if frame.is_corrupt and not self._is_live:
                    self.concealed_frame_count += 1
                    concealed_pts.add(frame.pts)
                yield frame
        # A transport stream declares no length, so any damaged frame may be where it was cut.
        max_fraction = 0 if self._format == "mpegts" else MAX_DAMAGED_FRAME_FRACTION
        self.is_truncated |= (
            self.damaged_frame_count + self.concealed_frame_count > max_fraction * frame_count
            or last_pts in concealed_pts
        )
