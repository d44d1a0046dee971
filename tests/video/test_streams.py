"""Tests of cameras, live streams and downloads, including disconnection and shutdown."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest
from cusvm_plates import VideoError, VideoReader, generate_traffic
from cusvm_plates.video import Source

from tests.conftest import PLATES_EXECUTABLE
from tests.video.clips import PLATE_TEXTS, make_noise_frames, write_clip
from tests.video.servers import run_http_server, run_mjpeg_server, run_rtsp_server


@pytest.mark.parametrize("suffix", ["h264", "ts", "mkv"])
@pytest.mark.parametrize("has_length", [True, False])
def test_source_http_download_is_read_once(suffix, has_length, tmp_path):
    data = write_clip(tmp_path / f"a.{suffix}", make_noise_frames()).read_bytes()
    with run_http_server(
        lambda: [data], {"Content-Length": len(data)} if has_length else {}
    ) as url:
        source = Source(url)
        times = [frame.time for frame in itertools.islice(source, 100)]
    assert times == pytest.approx(np.arange(75) / 25)
    assert not source.is_truncated


def test_source_interrupted_download_is_truncated(tmp_path):
    data = write_clip(tmp_path / "a.ts", make_noise_frames()).read_bytes()
    with run_http_server(lambda: [data[: 188 * 300]], {"Content-Length": len(data)}) as url:
        source = Source(url)
        with pytest.warns(UserWarning, match="truncated"):
            list(source)
    assert source.is_truncated


def read_until_reconnect(source, frame_count):
    """Read beyond the `frame_count` frames of one connection, which forces a reconnection."""
    with pytest.warns(UserWarning, match="dropped"):
        frames = list(itertools.takewhile(lambda frame: frame.frame_id <= frame_count, source))
    assert (np.diff([frame.time for frame in frames]) > 0).all()
    return frames


@pytest.mark.parametrize("suffix", ["h264", "ts"])
def test_source_real_time_http_stream_is_live(suffix, tmp_path):
    data = write_clip(tmp_path / f"a.{suffix}", make_noise_frames(200)).read_bytes()
    chunks = np.array_split(np.frombuffer(data, np.uint8), 200)
    with run_http_server(lambda: chunks, {}, delay_seconds=0.04) as url:
        assert Source(url).is_live


def test_source_rtsp_disconnect_reconnects(raw_video_path):
    with run_rtsp_server(raw_video_path) as url, contextlib.closing(Source(url)) as source:
        frames = read_until_reconnect(source, 50)
    np.testing.assert_allclose(frames[-1].image, 100, atol=6)


def test_source_camera_index_opens_v4l2_device(tmp_path, monkeypatch):
    path, opened_devices, original_open = (
        write_clip(tmp_path / "a.mkv", make_noise_frames(10)),
        set(),
        av.open,
    )

    def open_device(name, mode, format, options):
        opened_devices.add((name, format))
        return original_open(str(path))

    monkeypatch.setattr(av, "open", open_device)
    with contextlib.closing(Source(2)) as source:
        read_until_reconnect(source, 30)
    assert opened_devices == {("/dev/video2", "v4l2")}


def test_video_command_missing_camera_reports_error(run_plates_cli):
    assert (
        "camera 987654: there is no such camera"
        in run_plates_cli("video", "987654", expected_status=1).err
    )


def test_source_mjpeg_stream_uses_arrival_times():
    """FFmpeg reports 25 frames per second, but this server sends at most 5."""
    with (
        run_mjpeg_server(make_noise_frames(1), delay_seconds=0.2) as url,
        contextlib.closing(Source(url)) as source,
    ):
        frame = next(frame for frame in source if frame.frame_id >= 10)
    assert frame.time / frame.frame_id > 0.1


def test_source_stream_without_frames_raises_video_error():
    with run_mjpeg_server([]) as url, pytest.raises(VideoError, match="sends no video"):
        Source(url)


def test_reader_dropped_stream_reconnects_and_yields_record(reader):
    road, *frames = generate_traffic(PLATE_TEXTS[:1])
    with run_mjpeg_server([road] * 30, [road] * 30 + frames) as url:
        records = VideoReader(reader).read(url)
        with pytest.warns(UserWarning, match="dropped"):
            record = next(records)
        records.close()
    assert record.plate == PLATE_TEXTS[0]
    assert record.clock is not None


def test_interpreter_with_open_stream_exits_cleanly():
    program = "import sys, cusvm_plates.video.io._source as s; next(iter(s.Source(sys.argv[1])))"
    with run_mjpeg_server(list(generate_traffic([]))) as url:
        assert subprocess.run([sys.executable, "-c", program, url]).returncode == 0


def test_source_interrupt_while_pipe_blocks_raises_keyboard_interrupt(tmp_path):
    data = write_clip(tmp_path / "a.mkv", make_noise_frames(5)).read_bytes()
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, data[:4000])
    arguments = threading.get_ident(), signal.SIGINT
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Timer(0.2, signal.pthread_kill, arguments).start()
        list(Source(f"/dev/fd/{read_descriptor}"))
    os.close(write_descriptor)
    os.close(read_descriptor)


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_video_command_signal_keeps_finished_records(signal_number, expected_status, tmp_path):
    output_path, (road, *frames) = tmp_path / "r.jsonl", generate_traffic(PLATE_TEXTS[:1])
    with run_mjpeg_server([road] * 30 + frames) as url:
        process = subprocess.Popen([PLATES_EXECUTABLE, "video", url, "--out", output_path])
        while process.poll() is None and not (output_path.exists() and output_path.stat().st_size):
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert process.wait(30) == expected_status
    assert json.loads(output_path.read_text())["plate"] == PLATE_TEXTS[0]
