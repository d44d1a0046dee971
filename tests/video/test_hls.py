"""Tests of finished and live HLS playlists."""

import contextlib
import itertools
import time

import numpy as np
import pytest
from cusvm_plates.video import Source
from cusvm_plates.video.io import _live

from tests.video.clips import make_noise_frames, write_clip
from tests.video.servers import run_file_server

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@contextlib.contextmanager
def open_live_source(files, *segment_counts):
    """Serve a playlist with the next of `segment_counts` at each request, and then end it.

    A count of 0 is a server error.
    """
    remaining_counts = iter(segment_counts)

    def get_response(name):
        if name != "a.m3u8":
            return files.get(name, 404)
        if (segment_count := next(remaining_counts, None)) is None:
            return files[name]
        # The declared duration sets how often FFmpeg reloads the playlist.
        segments = "".join(f"#EXTINF:0.05,\na{index}.ts\n" for index in range(segment_count))
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{segments}".encode() if segments else 503

    with (
        run_file_server(get_response) as url,
        contextlib.closing(Source(f"{url}/a.m3u8")) as source,
    ):
        assert source.is_live
        yield source


def test_source_live_hls_paused_consumer_gets_every_frame_once(hls_files):
    with open_live_source(hls_files, 3, 4) as source:
        frames = iter(source)
        first_frame = next(frames)
        time.sleep(0.3)
        times = [frame.time for frame in [first_frame, *frames]]
    assert times == pytest.approx(np.arange(500) / 25)
    assert source.start_time < time.time() - 19


def test_source_live_hls_reconnection_repeats_no_frame(hls_files):
    with open_live_source(hls_files, 3, 0, 0, 0, 4) as source, pytest.warns() as warnings:
        assert [frame.time for frame in source] == pytest.approx(np.arange(500) / 25)
    assert ["Retrying" in str(warning.message) for warning in warnings] == [True, False]


def test_source_live_hls_missing_segment_reports_skipped_frames(hls_files):
    with (
        open_live_source(hls_files | {"a3.ts": 404}, 3) as source,
        pytest.warns(match="^100 frames .* were skipped"),
    ):
        assert [frame.frame_id for frame in source] == [*range(300), *range(400, 500)]


def test_source_slow_consumer_reports_all_skipped_frames(hls_files, monkeypatch):
    monkeypatch.setattr(_live, "MAX_HLS_LAG_SECONDS", 0.0)
    with open_live_source(hls_files, 3) as source, pytest.warns(match="skipped") as warnings:
        frame_ids = [time.sleep(0.02) or frame.frame_id for frame in source]
    assert frame_ids[-1] == 499
    assert str(warnings[-1].message).startswith(f"{500 - len(frame_ids)} frames")


def test_source_finished_hls_missing_segment_is_truncated(hls_files):
    with (
        run_file_server((hls_files | {"a3.ts": 404}).get) as url,
        pytest.warns(match="truncated or damaged: 400 frames"),
    ):
        list(Source(f"{url}/a.m3u8"))


def test_source_finished_hls_stream_change_is_truncated(hls_files, tmp_path):
    muxer_options = {"mpegts_start_pid": "300"}
    segment = write_clip(tmp_path / "a.ts", make_noise_frames(100), muxer_options=muxer_options)
    with (
        run_file_server((hls_files | {"a3.ts": segment.read_bytes()}).get) as url,
        pytest.warns(match="truncated"),
    ):
        list(Source(f"{url}/a.m3u8"))


@pytest.mark.parametrize(
    "muxer_options",
    [{"hls_flags": "single_file"}, {"hls_segment_type": "fmp4"}, {"hls_enc": "1"}],
    ids=["byte ranges", "fragmented MP4", "AES-128"],
)
def test_source_hls_with_login_and_redirect_yields_all_frames(muxer_options, tmp_path):
    def get_response(name):
        if not name.startswith("media/"):
            return "media/a.m3u8"
        content = (tmp_path / name.removeprefix("media/")).read_bytes()
        return content.replace(f"{tmp_path}/".encode(), b"")

    write_clip(tmp_path / "a.m3u8", make_noise_frames(), muxer_options=muxer_options)
    with run_file_server(get_response, login="admin:p@ss") as url:
        source = Source(f"{url}/camera".replace("//", "//admin:p%40ss@"))
        assert len(list(itertools.islice(source, 100))) == 75
