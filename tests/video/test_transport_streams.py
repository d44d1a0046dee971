"""Tests of MPEG transport streams that are cut, or change their streams."""

import contextlib
import os
import threading

import numpy as np
import pytest
from cusvm_plates.video import Source

from tests.video.clips import make_noise_frames, write_clip
from tests.video.servers import run_file_server

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PACKET_BYTES = 188


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Transport streams of 50 frames, by the way in which they differ from "h264"."""
    path = tmp_path_factory.mktemp("clips") / "a.ts"
    variants = {
        "h264": {},
        "mpeg2": {"codec": "mpeg2video"},
        "pid": {"muxer_options": {"mpegts_start_pid": "300"}},
        "program": {"muxer_options": {"mpegts_service_id": "5", "mpegts_pmt_start_pid": "400"}},
        "audio": {"audio_seconds": 2},
        "m2ts": {"muxer_options": {"mpegts_m2ts_mode": "1"}},
    }
    return {
        name: write_clip(path, make_noise_frames(50), **options).read_bytes()
        for name, options in variants.items()
    }


@contextlib.contextmanager
def open_source(data, transport, path):
    if transport == "http":
        with run_file_server(lambda _: data) as url:
            yield Source(url)
        return
    if transport == "pipe":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
    else:
        path.write_bytes(data)
    yield Source(path)


@pytest.mark.parametrize("transport", ["file", "pipe", "http"])
@pytest.mark.parametrize("variant", ["mpeg2", "pid", "program", "audio"])
def test_source_stream_change_yields_all_frames(variant, transport, recordings, tmp_path):
    data = recordings["h264"] + recordings[variant] + recordings["h264"]
    with open_source(data, transport, tmp_path / "a") as source:
        times = [frame.time for frame in source]
    assert times == pytest.approx(np.arange(150) / 25, abs=0.002)


@pytest.mark.parametrize("variant", ["h264", "m2ts"])
def test_source_zero_padding_is_not_truncated(variant, recordings, tmp_path):
    with open_source(recordings[variant] + bytes(5000), "file", tmp_path / "a") as source:
        assert len(list(source)) == 50


@pytest.mark.parametrize("transport", ["file", "pipe", "http"])
@pytest.mark.parametrize("byte_offset", [0, 77])
@pytest.mark.parametrize(("start", "end"), [(0, 120), (150, 153), (150, 290), (303, 10**6)])
def test_source_cut_stream_is_truncated(start, end, byte_offset, transport, recordings, tmp_path):
    data = bytearray(recordings["h264"])
    del data[PACKET_BYTES * start + byte_offset * (start > 0) : PACKET_BYTES * end + byte_offset]
    with (
        open_source(bytes(data), transport, tmp_path / "a") as source,
        pytest.warns(UserWarning, match="truncated"),
    ):
        list(source)
    assert source.is_truncated


def test_source_other_format_in_pipe_yields_all_frames(tmp_path):
    data = write_clip(tmp_path / "a.mkv", make_noise_frames(10)).read_bytes()
    with open_source(data, "pipe", tmp_path / "a") as source:
        assert len(list(source)) == 10
