"""Downloads HLS playlists and segments for FFmpeg.

FFmpeg's own downloads ignore the TLS options, and skip a missing segment without an error.
"""

import http.client
import io
import re
import tempfile
import urllib.request
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, urljoin

import av
from av.container import InputContainer

from cusvm_plates.video.io._address import extract_credentials
from cusvm_plates.video.io._network_errors import REQUEST_ERRORS
from cusvm_plates.video.io._tls import TrustStore

# Segments are up to about 10 seconds long, and no data arrives between them.
HLS_TIMEOUT_SECONDS = 30.0
PLAYLIST_SIGNATURE = b"#EXTM3U"
_PLAYLIST_URL_PATTERN = re.compile(r'^[^#\s].*|(?<=URI=")[^"]+', re.MULTILINE)


class HlsClient:
    """An HTTP client for one connection to an HLS stream. `error` is its last failed download."""

    def __init__(self, trust_store: TrustStore) -> None:
        self.error: Exception | None = None
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=trust_store.context),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
            urllib.request.HTTPDigestAuthHandler(self._passwords),
            urllib.request.HTTPCookieProcessor(),
        )
        self._opener.addheaders = [("User-Agent", "cusvm-plates")]

    def open_playlist(self, url: str) -> InputContainer:
        # Both options make FFmpeg assume that the files are its own HTTP connections.
        options = {"http_persistent": "0", "http_multiple": "0"}
        try:
            return av.open(
                url, "r", "hls", options, timeout=HLS_TIMEOUT_SECONDS, io_open=self._open_file
            )
        except av.FFmpegError as error:
            raise self.error or error from None

    def send_request(self, url: str, byte_range: str | None = None) -> http.client.HTTPResponse:
        if not url.startswith(("http://", "https://", "data:")):
            raise ValueError("A playlist must not refer to a local file.")
        url = quote(extract_credentials(url, self._passwords), safe="%/:=&?~#+!$,;'@()*[]|")
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        request = urllib.request.Request(url, headers=headers)
        try:
            return self._opener.open(request, timeout=HLS_TIMEOUT_SECONDS)
        except HTTPError as error:
            error.close()
            raise

    def _open_file(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        try:
            return io.BytesIO(self._download_file(url, options))
        except REQUEST_ERRORS as error:
            self.error = error
            return io.BytesIO()  # FFmpeg continues with the next segment.

    def _download_file(self, url: str, options: dict[str, str]) -> bytes:
        if url.startswith("crypto+"):
            return _decrypt_segment(
                self._download_file(url.removeprefix("crypto+"), options), options
            )
        end_offset = options.get("end_offset")
        byte_range = f"{options['offset']}-{int(end_offset) - 1}" if end_offset else None
        with self.send_request(url, byte_range) as response:
            data = response.read()
        if not data.startswith(PLAYLIST_SIGNATURE):
            return data
        # FFmpeg does not see redirects, so relative URLs are resolved here.
        return _PLAYLIST_URL_PATTERN.sub(
            lambda match: urljoin(response.url, match[0].strip()), data.decode()
        ).encode()


def _decrypt_segment(data: bytes, options: dict[str, str]) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "segment")).write_bytes(data)
        cipher_options = {name: options[name] for name in ("key", "iv")}
        with av.open(f"crypto:{path}", "r", "data", cipher_options) as container:
            return b"".join(map(bytes, container.demux()))
