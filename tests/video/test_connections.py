"""Tests of TLS, logins, outages and recorders, and that no message reveals a secret."""

import contextlib
import itertools
import socket
import subprocess
import threading
import traceback

import numpy as np
import pytest
from cusvm_plates import VideoError
from cusvm_plates.video import Source
from cusvm_plates.video.io import _input, _tls
from cusvm_plates.video.io._timeline import LiveTimeline

from tests.video.servers import run_file_server, run_rtsp_server

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TWO_SECOND_RANGE = "clock=20260101T235959Z-20260102T000001Z"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed certificates. That of "camera" does not name the server's address."""
    directory = tmp_path_factory.mktemp("certificates")
    extensions = {"server": "subjectAltName=IP:127.0.0.1", "camera": "basicConstraints=CA:FALSE"}
    for name, extension in extensions.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += f" -subj /CN=IPC -keyout {name}.key -out {name}.pem -addext {extension}"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return {name: directory / f"{name}.pem" for name in extensions}


@pytest.fixture(params=["https", "hls", "rtsps"])
def run_tls_server(request, hls_files, raw_video_path):
    """A context manager that yields the URL and the frame count of a recording."""

    @contextlib.contextmanager
    def run_server(certificate):
        if request.param == "rtsps":
            with run_rtsp_server(
                raw_video_path, delay_seconds=0, sdp_range="npt=0-2", certificate=certificate
            ) as url:
                yield url, 50
        else:
            with run_file_server(hls_files.get, certificate=certificate) as url:
                yield (f"{url}/a.m3u8", 500) if request.param == "hls" else (f"{url}/a0.ts", 100)

    return run_server


def test_source_ssl_cert_file_is_trusted(run_tls_server, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["server"]))
    with run_tls_server(certificates["server"]) as (url, frame_count):
        assert len(list(Source(url))) == frame_count


def test_source_system_store_is_trusted(certificates, hls_files, monkeypatch):
    monkeypatch.setattr(_tls, "SYSTEM_BUNDLE_PATHS", [certificates["server"]])
    with run_file_server(hls_files.get, certificate=certificates["server"]) as url:
        assert len(list(Source(f"{url}/a0.ts"))) == 100


def test_source_camera_certificate_is_trusted_by_option(run_tls_server, certificates, monkeypatch):
    with run_tls_server(certificates["camera"]) as (url, frame_count):
        assert len(list(Source(url, certificate=certificates["camera"]))) == frame_count
        for certificate in (None, certificates["server"]):
            with pytest.raises(VideoError, match=r"certificate is not trusted \(self-signed"):
                Source(url, certificate=certificate)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["camera"]))
        with pytest.raises(VideoError, match=r"certificate is not trusted .*mismatch"):
            Source(url)


def test_video_command_invalid_certificate_reports_cause(raw_video_path, run_plates_cli):
    arguments = "video", raw_video_path, "--certificate", raw_video_path
    assert "not in PEM format" in run_plates_cli(*arguments, expected_status=1).err


@pytest.mark.parametrize("sdp_range", [TWO_SECOND_RANGE, "npt=0-2.000", "npt=0:00:01-0:00:03"])
def test_source_recorder_playback_is_read_once(sdp_range, raw_video_path):
    with run_rtsp_server(raw_video_path, delay_seconds=0, sdp_range=sdp_range, login="a:b") as url:
        source = Source(url.replace("//", "//a:b@"))
        times = [frame.time for frame in itertools.islice(source, 60)]
    assert times == pytest.approx(np.arange(50) / 25)


def test_source_interrupted_playback_is_truncated(raw_video_path):
    sdp_range = "clock=20260101T120000Z-20260101T130000Z"
    with (
        run_rtsp_server(raw_video_path, delay_seconds=0, sdp_range=sdp_range) as url,
        pytest.warns(match="truncated"),
    ):
        list(Source(url))


@pytest.mark.parametrize("sdp_range", ["clock=20260101T120000Z-", "npt=0-", "npt=now-"])
def test_source_open_range_is_live(sdp_range, raw_video_path):
    with run_rtsp_server(raw_video_path, delay_seconds=0, sdp_range=sdp_range) as url:
        assert Source(url).is_live


def test_source_video_stops_while_audio_continues_reconnects(raw_video_path, monkeypatch):
    with (
        run_rtsp_server(raw_video_path, delay_seconds=0, has_audio=True) as url,
        contextlib.closing(Source(url)) as source,
    ):
        monkeypatch.setattr(_input, "READ_TIMEOUT_SECONDS", 0.5)
        with pytest.warns(match="its video stopped"):
            assert len(list(itertools.islice(source, 60))) == 60


@pytest.mark.parametrize("shift_seconds", [36_000, -36_000, 3])
def test_live_timeline_outlier_timestamp_does_not_shift_times(shift_seconds):
    timeline, expected_times = LiveTimeline(25, 1, 5), np.arange(50) / 25
    times = [
        timeline.advance_time(seconds + shift_seconds * (index == 20), seconds, is_gap=False)
        for index, seconds in enumerate(expected_times)
    ]
    assert times == pytest.approx(expected_times)


@pytest.fixture
def refusing_socket():
    """A socket that reserves a port, and refuses connections to it."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket


def test_source_camera_down_at_start_is_retried(refusing_socket, raw_video_path):
    port = refusing_socket.getsockname()[1]
    with pytest.warns(match=r"does not respond \(Connection refused\)\. Retrying"):
        source = Source(f"rtsp://127.0.0.1:{port}/lane")
    refusing_socket.close()
    with run_rtsp_server(raw_video_path, delay_seconds=0, sdp_range=TWO_SECOND_RANGE, port=port):
        assert len(list(source)) == 50


@pytest.mark.parametrize("name", ["a0.ts", "a.m3u8"])
def test_source_server_error_is_retried_until_login_is_refused(name):
    statuses = iter([503, 503])
    with run_file_server(lambda _: next(statuses, 403)) as url:
        with pytest.warns(match="Retrying"):
            source = Source(f"{url}/{name}")
        with pytest.raises(VideoError, match="rejects the login"):
            list(source)


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps"])
def test_source_close_ends_retries(scheme, refusing_socket):
    with pytest.warns(match="Retrying"):
        source = Source(f"{scheme}://127.0.0.1:{refusing_socket.getsockname()[1]}")
    threading.Timer(0.15, source.close).start()
    assert list(source) == []


def get_error_text(location):
    """Return every message in the exception chain, including a suppressed context."""
    with pytest.raises(VideoError) as exception_info:
        Source(location)
    assert exception_info.value.__context__ is None
    return "".join(traceback.format_exception_only(exception_info.value))


@pytest.mark.parametrize(
    "template",
    [
        "{scheme}://admin:secret@{host}/lane",
        "{scheme}://{host}/user=admin_password=secret_channel=1",
        "{scheme}://{host}/password=secret@secret/a.m3u8",
        "{scheme}://{host}?token=secret#secret",
        "{scheme}://admin:secret@secret@{host}/secret/a.m3u8",
    ],
)
def test_source_messages_omit_secrets(template, raw_video_path):
    def fill_template(url):
        scheme, _, host = url.split("/")[:3]
        return template.format(scheme=scheme[:-1], host=host)

    with (
        run_file_server(lambda _: 404, login="a:b") as http_url,
        run_rtsp_server(raw_video_path, login="a:b") as rtsp_url,
    ):
        messages = [get_error_text(fill_template(url)) for url in (http_url, rtsp_url)]
    assert all("rejects the login" in message for message in messages)
    with (
        run_rtsp_server(raw_video_path, delay_seconds=0) as url,
        pytest.warns(match="dropped") as recorded_warnings,
    ):
        list(itertools.islice(Source(fill_template(url)), 51))
    assert "secret" not in str([*messages, *(warning.message for warning in recorded_warnings)])


@pytest.mark.parametrize(
    "location",
    [
        "rtsp://admin:secret/secret@127.0.0.1/lane",
        "rtsp://admin:secret",
        "rtsp://[secret/lane",
        "rtsp:/admin:secret@127.0.0.1/lane",
        "rstp://admin:secret@127.0.0.1/secret",
        "admin:secret@127.0.0.1/lane",
        "127.0.0.1/user=admin_password=secret",
    ],
)
def test_source_mistyped_url_fails_without_secrets(location):
    assert "secret" not in get_error_text(location)
