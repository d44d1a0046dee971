import numpy as np
import pytest
from cusvm_plates import generate_traffic

from tests.video.clips import PLATE_TEXTS, make_noise_frames, write_clip


@pytest.fixture(scope="package")
def traffic_video_path(tmp_path_factory):
    """A video in which three cars with PLATE_TEXTS pass."""
    path = tmp_path_factory.mktemp("clips") / "车道 12:00.avi"
    return write_clip(path, list(generate_traffic(PLATE_TEXTS)), codec="mjpeg", qmax="3")


@pytest.fixture(scope="package")
def raw_video_path(tmp_path_factory):
    """50 grey frames of raw H.264, for `run_rtsp_server`."""
    path = tmp_path_factory.mktemp("clips") / "a.h264"
    return write_clip(path, np.full((50, 48, 64, 3), 100, np.uint8), bf="0")


@pytest.fixture(scope="package")
def hls_files(tmp_path_factory):
    """The content of a.m3u8, and of its segments a0.ts to a4.ts, which have 100 frames each."""
    directory = tmp_path_factory.mktemp("hls")
    images = make_noise_frames(500)[:, :16, :16].copy()
    muxer_options = {"hls_time": "4", "hls_list_size": "0"}
    write_clip(directory / "a.m3u8", images, muxer_options=muxer_options, preset="ultrafast")
    return {path.name: path.read_bytes() for path in directory.iterdir()}
