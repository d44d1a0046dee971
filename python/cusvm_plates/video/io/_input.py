"""Opens a file, a camera or a URL with FFmpeg, and translates its errors."""

import errno
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import av
from av.container import InputContainer
from av.stream import Disposition

from cusvm_plates._public import set_module
from cusvm_plates.files import PathLike
from cusvm_plates.video.io._address import redact_location
from cusvm_plates.video.io._cameras import open_camera
from cusvm_plates.video.io._hls import HLS_TIMEOUT_SECONDS, PLAYLIST_SIGNATURE, HlsClient
from cusvm_plates.video.io._network_errors import (
    REQUEST_ERRORS,
    describe_network_error,
    get_reason,
    suppress_request_errors,
)
from cusvm_plates.video.io._rtsp import fetch_description, parse_duration
from cusvm_plates.video.io._tls import TLS_PORTS, TrustStore
from cusvm_plates.video.io._transport_stream import (
    PROBE_BYTES,
    ChunkReader,
    TransportStream,
    find_packet_stride,
)

READ_TIMEOUT_SECONDS = 10.0
CHUNK_BYTES = 1 << 15
# FFmpeg uses these codecs to render a text file as video.
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}


@set_module("cusvm_plates")
class VideoError(ValueError):
    """A video source cannot be read. The message names the source and the cause."""


class UnavailableError(VideoError):
    """A camera or a server is down, so a later attempt may succeed."""


class VideoInput:
    """The location of a video: a file, a camera or a URL.

    `name` identifies it in messages, without secrets. `path` is None for a URL. `rtsp_duration` is
    the declared duration in seconds, which is 0 for a live stream and None if it is unknown.
    """

    def __init__(self, source: PathLike | int, certificate: PathLike | None = None) -> None:
        location = f"/dev/video{source}" if isinstance(source, int) else os.fspath(source)
        self._location = location.removeprefix("file://")
        self._camera = source if isinstance(source, int) else self._location
        self.path = None if "://" in self._location else Path(self._location).absolute()
        self._scheme = None if self.path else location.partition("://")[0]
        self.is_http = self._scheme in ("http", "https")
        self._is_rtsp = self._scheme in ("rtsp", "rtsps")
        self._is_hls = self.is_http and ".m3u8" in location
        self.is_camera = isinstance(source, int) or bool(self.path and self.path.is_char_device())
        self.name = f"camera {source}" if self.is_camera else redact_location(self._location)
        self.rtsp_duration: float | None = None
        self._trust_store = TrustStore(certificate)
        self._hls_client: HlsClient | None = None
        self.transport_stream: TransportStream | None = None
        self._has_read_error = False

    @property
    def timeout(self) -> float:
        """The seconds without data after which a connection counts as lost."""
        return HLS_TIMEOUT_SECONDS if self._is_hls else READ_TIMEOUT_SECONDS

    @property
    def has_missing_data(self) -> bool:
        """Whether data was lost before it reached FFmpeg."""
        return bool(
            self._has_read_error
            or (self._hls_client and self._hls_client.error)
            or (self.transport_stream and self.transport_stream.is_damaged)
        )

    def open(self) -> tuple[InputContainer, av.VideoStream]:
        """Connect to the source. For a transport stream, each call opens its next part."""
        try:
            container = self._open_container()
        except REQUEST_ERRORS as error:
            video_error = self._translate_error(error)
        else:
            stream = container.streams.best("video")
            if (
                not isinstance(stream, av.VideoStream)
                or stream.disposition & Disposition.attached_pic
            ):
                cause = (
                    "it has sound, but no video" if container.streams.audio else "it has no video"
                )
            elif not stream.codec_context:  # ty: ignore[redundant-condition]
                cause = "its video codec is unknown"
            elif stream.codec_context.name in TEXT_CODECS:
                cause = "it is text, not a video"
            else:
                return container, stream
            container.close()
            video_error = self._make_error(cause)
        if self.transport_stream and self.transport_stream.skip_to_next_part():
            self._has_read_error = True
            return self.open()
        raise video_error  # Inside `except`, its __context__ would reveal the full URL.

    def _open_container(self) -> InputContainer:
        if self.is_camera:
            return open_camera(self._camera)
        if self.transport_stream:
            return av.open(ChunkReader(self.transport_stream.current_part), "r", "mpegts")
        if not self.path:
            return self._open_url()
        if _is_transport_stream(self.path) if self.path.is_file() else self.path.exists():
            return self._open_chunks(_read_file_chunks(self.path))
        # The path is absolute, so FFmpeg cannot parse the 12 of 12:00.mp4 as a protocol.
        return av.open(str(self.path), "r")

    def _open_chunks(self, chunks: Iterator[bytes]) -> InputContainer:
        """Open a transport stream or a pipe, whose content is `chunks`."""
        head = b""
        while len(head) < PROBE_BYTES and (chunk := next(chunks, None)):
            head += chunk
        chunks = itertools.chain([head], chunks)
        if stride := find_packet_stride(head[:PROBE_BYTES]):
            self.transport_stream = TransportStream(chunks, stride)
            return self._open_container()
        return av.open(ChunkReader(chunks), "r")

    def _open_url(self) -> InputContainer:
        url = self._location
        _ = urlsplit(url).port  # This raises ValueError for a malformed host or port.
        options = {"rtsp_flags": "prefer_tcp"}
        if self.is_http or self._scheme in TLS_PORTS:  # HTTP may redirect to HTTPS.
            options |= self._trust_store.prepare_connection(url, self.timeout)
        if self._is_hls:
            self._hls_client = HlsClient(self._trust_store)
            return self._hls_client.open_playlist(url)
        if self._is_rtsp and self.rtsp_duration is None:
            with suppress_request_errors():
                if description := fetch_description(url, self._trust_store, self.timeout):
                    self.rtsp_duration = parse_duration(description)
        try:
            # FFmpeg rejects every HLS playlist with this option, so that HlsClient gets it.
            container = av.open(
                url, "r", None, options | {"allowed_segment_extensions": "-"}, timeout=self.timeout
            )
        except av.FFmpegError as error:
            is_vague = error.errno == errno.EIO or isinstance(error, av.error.InvalidDataError)
            head = self._fetch_head() if self.is_http and is_vague else None
            if head == b"":
                raise av.error.InvalidDataError(0, "the response is empty") from None
            if head != PLAYLIST_SIGNATURE:
                raise
            self._is_hls = True
            return self._open_url()
        if container.format.name == "mpegts" and self.is_http and container.size:
            container.close()
            return self._open_chunks(self._download_chunks(options))
        return container

    def _fetch_head(self) -> bytes | None:
        """Repeat a failed request. This also names a refused certificate, which FFmpeg does not."""
        with (
            suppress_request_errors(),
            HlsClient(self._trust_store).send_request(self._location) as response,
        ):
            return response.read(len(PLAYLIST_SIGNATURE))
        return None

    def _download_chunks(self, options: dict[str, str]) -> Iterator[bytes]:
        options = options | {"raw_packet_size": str(CHUNK_BYTES)}
        with av.open(self._location, "r", "data", options, timeout=self.timeout) as container:
            try:
                yield from (bytes(packet) for packet in container.demux() if packet.size)
            except av.FFmpegError:
                self._has_read_error = True

    def _translate_error(self, error: Exception) -> VideoError:
        if self.is_camera:
            is_busy = isinstance(error, OSError) and error.errno == errno.EBUSY
            cause = f"there is no such camera, or it cannot be used ({get_reason(error)})"
            return self._make_error(cause, is_transient=is_busy)
        if not self.path:
            return self._make_error(*describe_network_error(error, self._is_rtsp))
        if self.path.is_dir():
            return self._make_error("it is a directory")
        if not os.access(self.path, os.R_OK):
            return self._make_error("no such file, or no permission")
        return self._make_error(
            "it is not a video in a known format, or was truncated before its index"
        )

    def _make_error(self, cause: str, is_transient: bool = False) -> VideoError:
        return (UnavailableError if is_transient else VideoError)(
            f"Cannot open {self.name}: {cause}."
        )


def _is_transport_stream(path: Path) -> bool:
    with open(path, "rb", buffering=0) as file:
        head = file.read(PROBE_BYTES)
        file.seek(0)  # On macOS, all descriptors of /dev/stdin share one offset.
    return find_packet_stride(head) is not None


def _read_file_chunks(path: Path) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
