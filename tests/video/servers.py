"""Runs video servers on the loopback interface."""

import base64
import contextlib
import hashlib
import http.server
import itertools
import re
import socketserver
import ssl
import struct
import threading
import time

import av
import cv2

RTP_CLOCK_RATE_HZ = 90_000


@contextlib.contextmanager
def run_tcp_server(handler, scheme="http", certificate=None, port=0):
    """Yield the server's URL. With `certificate`, whose key has the suffix .key, it uses TLS."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), handler) as server:
        server.daemon_threads = True
        if certificate:
            context, scheme = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), f"{scheme}s"
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_address[1]}/lane"
        finally:
            server.shutdown()


def run_file_server(get_response, login=None, **server_options):
    """Respond to /lane/NAME with `get_response(NAME)`: a body, an error status, or a redirect."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_authorized = not login or self.headers["Authorization"] == (
                f"Basic {base64.b64encode(login.encode()).decode()}"
            )
            response = get_response(self.path.removeprefix("/lane/")) if is_authorized else 401
            status, body, headers = 200, response, {}
            if isinstance(response, int):
                status, body, headers = response, b"", {"WWW-Authenticate": 'Basic realm="lane"'}
            elif isinstance(response, str):
                status, body, headers = 302, b"", {"Location": response}
            elif match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                status, body = 206, body[int(match[1]) : int(match[2]) + 1]
            headers |= {"Content-Length": len(body)}
            if body.startswith(b"#EXTM3U"):
                headers |= {"Content-Type": "application/vnd.apple.mpegurl"}
            with contextlib.suppress(OSError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format, *arguments):
            pass

    return run_tcp_server(Handler, **server_options)


def run_http_server(get_chunks, headers, delay_seconds=0.0):
    """Respond to each request with the chunks of `get_chunks()`, and sleep after each chunk."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                for chunk in get_chunks():
                    self.wfile.write(chunk)
                    time.sleep(delay_seconds)

    return run_tcp_server(Handler)


def run_mjpeg_server(*connections, delay_seconds=0.04):
    """Serve an MJPEG stream, with one list of frames for each connection.

    Each connection closes after its frames, except the last, which repeats its final frame.
    """
    remaining = [
        [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames] for frames in connections
    ]

    def get_chunks():
        frames = remaining.pop(0) if remaining else []
        for jpeg in frames + frames[-1:] * 2000 * (not remaining):
            header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
            yield header % len(jpeg) + jpeg + b"\r\n"

    return run_http_server(
        get_chunks, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}, delay_seconds
    )


def run_rtsp_server(
    path, *, delay_seconds=0.04, sdp_range="npt=now-", login=None, has_audio=False, **server_options
):
    """Stream a raw H.264 file without B-frames to each client over TCP, and then disconnect.

    With `has_audio`, audio follows the video until the client disconnects.
    """
    with av.open(str(path)) as container:
        frames = [
            re.split(b"\0?\0\0\1", bytes(packet))[1:] for packet in container.demux() if packet.size
        ]
    sdp = f"v=0\r\ns=lane\r\na=range:{sdp_range}\r\n"
    sdp += "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
    sdp += "m=audio 0 RTP/AVP 0\r\n" * has_audio

    def is_authorized(request):
        def compute_hash(*fields):
            return hashlib.md5(":".join(fields).encode()).hexdigest()

        user, _, password = login.partition(":")
        request_hash = compute_hash(*request.split()[:2])
        return compute_hash(compute_hash(user, "lane", password), "1", request_hash) in request

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while request := b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode():
                    self.send_response(request)
                    if request.startswith("PLAY"):
                        return self.send_media()

        def send_response(self, request):
            is_refused = login and not is_authorized(request)
            body = sdp if request.startswith("DESCRIBE") and not is_refused else ""
            channels = re.search(r"interleaved=\d-\d|$", request)[0]
            response_lines = [
                "RTSP/1.0 401 Unauthorized" if is_refused else "RTSP/1.0 200 OK",
                re.search(r"CSeq: \d+", request)[0],
                'WWW-Authenticate: Digest realm="lane", nonce="1"' if is_refused else "Session: 1",
                f"Transport: RTP/AVP/TCP;unicast;{channels}",
                f"Content-Length: {len(body)}",
            ]
            self.wfile.write("\r\n".join([*response_lines, "", body]).encode())

        def send_media(self):
            sequence_numbers = itertools.count()
            for index, nal_units in enumerate(frames):
                for nal_unit in nal_units:
                    payload_type = 96 + 128 * (nal_unit is nal_units[-1])  # 128 is the marker bit.
                    timestamp = index * RTP_CLOCK_RATE_HZ // 25
                    self.send_packet(0, payload_type, next(sequence_numbers), timestamp, nal_unit)
                time.sleep(delay_seconds)
            for index in itertools.count() if has_audio else ():
                self.send_packet(2, 0, index, 160 * index, bytes(160))
                time.sleep(0.02)

        def send_packet(self, channel, payload_type, sequence_number, timestamp, payload):
            header = struct.pack(">BBHII", 128, payload_type, sequence_number, timestamp, 1)
            packet = header + payload
            self.wfile.write(struct.pack(">cBH", b"$", channel, len(packet)) + packet)

    return run_tcp_server(Handler, "rtsp", **server_options)
