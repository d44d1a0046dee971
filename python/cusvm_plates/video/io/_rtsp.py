"""Reads the duration of an RTSP stream, which FFmpeg leaves uninitialised for a clock range."""

import base64
import contextlib
import http.client
import re
import socket
import urllib.request
from datetime import datetime
from urllib.parse import urlsplit

from cusvm_plates.video.io._address import extract_credentials
from cusvm_plates.video.io._tls import TLS_PORTS, TrustStore

RTSP_PORT = 554
MAX_REDIRECT_COUNT = 3


def fetch_description(
    url: str, trust_store: TrustStore, timeout: float, redirect_count: int = 0
) -> str | None:
    """Return the SDP of `url`, or None if the server refuses the DESCRIBE request."""
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    url = extract_credentials(url, passwords)
    parts, authorization = urlsplit(url), ""
    address = parts.hostname, parts.port or TLS_PORTS.get(parts.scheme, RTSP_PORT)
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.create_connection(address, timeout))
        if parts.scheme in TLS_PORTS:
            connection = stack.enter_context(
                trust_store.context.wrap_socket(connection, server_hostname=parts.hostname)
            )
        response = stack.enter_context(connection.makefile("rb"))
        for sequence_number in (1, 2):  # The second request answers a challenge.
            connection.sendall(
                f"DESCRIBE {url} RTSP/1.0\r\nCSeq: {sequence_number}\r\n"
                f"Accept: application/sdp\r\n{authorization}\r\n".encode()
            )
            status = response.readline(1024).split()[1:2]
            headers = http.client.parse_headers(response)
            body = response.read(int(headers.get("Content-Length", 0)))
            if status != [b"401"]:
                break
            challenges = headers.get_all("WWW-Authenticate", [])
            authorization = f"Authorization: {_answer_challenge(url, challenges, passwords)}\r\n"
    if status == [b"200"]:
        return body.decode(errors="replace")
    if "Location" in headers and redirect_count < MAX_REDIRECT_COUNT:
        return fetch_description(headers["Location"], trust_store, timeout, redirect_count + 1)
    return None


def _answer_challenge(
    url: str, challenges: list[str], passwords: urllib.request.HTTPPasswordMgr
) -> str:
    for challenge in challenges:
        if challenge.lower().startswith("digest "):
            fields = urllib.request.parse_keqv_list(urllib.request.parse_http_list(challenge[7:]))
            request = urllib.request.Request(url, method="DESCRIBE")
            request.selector = url  # RTSP signs the whole URL, whereas HTTP signs the path.
            handler = urllib.request.HTTPDigestAuthHandler(passwords)
            return f"Digest {handler.get_authorization(request, fields)}"
    credentials = ":".join(field or "" for field in passwords.find_user_password("", url))
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def parse_duration(description: str) -> float:
    """Return the seconds in the longest closed range of an SDP, which is 0 for a live stream."""
    durations = [0.0]
    for unit, start, end in re.findall(r"a=range: *(npt|clock) *= *(\S*?) *- *(\S+)", description):
        with contextlib.suppress(ValueError):  # A bound such as "now" is not a time.
            durations.append(_parse_seconds(unit, end) - _parse_seconds(unit, start))
    return max(durations)


def _parse_seconds(unit: str, text: str) -> float:
    if unit == "clock":
        return datetime.fromisoformat(text).timestamp()
    return sum(float(part or 0) * 60**power for power, part in enumerate(text.split(":")[::-1]))
