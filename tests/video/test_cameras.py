"""Tests of the arguments for each platform's camera driver. No camera is opened."""

import errno
from types import SimpleNamespace

import av
import pytest
from cusvm_plates.video.io import VideoError, _cameras
from cusvm_plates.video.io._input import VideoInput

DEVICES = [
    av.DeviceInfo(name, name, False, [media_type])
    for name, media_type in [("front", "video"), ("microphone", "audio"), ("back", "video")]
]


@pytest.fixture
def set_platform(monkeypatch):
    monkeypatch.setattr(av, "enumerate_input_devices", {"dshow": DEVICES}.get)
    monkeypatch.setattr(av, "open", lambda name, mode, format, options: (name, format))
    return lambda name: monkeypatch.setattr(_cameras, "sys", SimpleNamespace(platform=name))


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("darwin", ("1:none", "avfoundation")), ("win32", ("video=back", "dshow"))],
)
def test_open_camera_index_selects_platform_device(set_platform, platform, expected):
    set_platform(platform)
    assert _cameras.open_camera(1) == expected


def test_open_missing_windows_camera_reports_camera_count(set_platform):
    set_platform("win32")
    with pytest.raises(VideoError, match=r"no such camera.*2 were found"):
        VideoInput(2).open()


def test_poll_packets_without_data_retries_until_timeout():
    packet_batches = [[], ["first"], [], ["second", "third"]]

    def demux():
        yield from packet_batches.pop(0) if packet_batches else []
        raise av.error.BlockingIOError(errno.EAGAIN, "again")

    packets = _cameras.poll_packets(SimpleNamespace(demux=demux), timeout=0.5)
    assert [next(packets) for _ in range(3)] == ["first", "second", "third"]
    with pytest.raises(av.error.BlockingIOError):
        next(packets)
