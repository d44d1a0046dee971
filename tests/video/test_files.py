"""Tests of the frames and times that Source reads from video files."""

import os
import warnings
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from cusvm_plates import VideoError, VideoReader, generate_traffic
from cusvm_plates.video import Source

from tests.video.clips import (
    PLATE_TEXTS,
    add_silence,
    make_noise_frames,
    shift_timestamps,
    write_clip,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read_frame_times(path, **options):
    return [frame.time for frame in Source(path, **options)]


def expect_uniform_times(frame_count, rate=25):
    return pytest.approx(np.arange(frame_count) / rate, abs=0.002)


@pytest.mark.skipif(os.name == "nt", reason="Windows allows none of these names")
@pytest.mark.parametrize("name", ["车道".encode("gbk"), b"12:00", b"100%d?#"])
def test_video_command_unusual_file_name_succeeds(name, run_plates_cli):
    name = os.fsdecode(name)
    write_clip(Path(f"{name}.mkv").absolute(), make_noise_frames(5))
    run_plates_cli("video", f"{name}.mkv", "--annotate", f"{name}.mp4", "--out", f"{name}.csv")
    assert read_frame_times(f"{name}.mp4") == expect_uniform_times(5)


def test_source_gbk_metadata_yields_all_frames(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4",
        make_noise_frames(5),
        configure_stream=lambda stream: stream.container.metadata.update(title="LANE"),
    )
    path.write_bytes(path.read_bytes().replace(b"LANE", "车道".encode("gbk")))
    assert read_frame_times(path) == expect_uniform_times(5)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv", "ts"])
def test_source_longer_audio_is_not_truncated(suffix, tmp_path):
    assert read_frame_times(
        write_clip(tmp_path / f"a.{suffix}", make_noise_frames(), audio_seconds=6)
    ) == expect_uniform_times(75)


@pytest.mark.parametrize(("start", "frame_count"), [(-1.6, 35), (100, 75)])
def test_source_edit_list_is_not_truncated(start, frame_count, tmp_path):
    """`ffmpeg -ss 1.6 -c copy` keeps the frames before the cut, with negative timestamps."""
    path = write_clip(tmp_path / "a.mp4", make_noise_frames(), times=start + np.arange(75) / 25)
    assert read_frame_times(path) == expect_uniform_times(frame_count)


@pytest.mark.parametrize(("suffix", "codec"), [("h264", "libx264"), ("hevc", "libx265")])
def test_source_without_timestamps_uses_frame_rate(suffix, codec, tmp_path):
    path = write_clip(tmp_path / f"a.{suffix}", make_noise_frames(20), codec=codec, rate=10)
    assert read_frame_times(path) == expect_uniform_times(20, 10)
    assert read_frame_times(path, fps=5) == expect_uniform_times(20, 5)


def test_source_restarting_timestamps_yields_increasing_times(tmp_path):
    path = write_clip(tmp_path / "a.ts", make_noise_frames())
    path.write_bytes(2 * path.read_bytes())
    assert read_frame_times(path) == expect_uniform_times(150)


@pytest.mark.parametrize(
    ("indices", "shift_seconds"),
    [
        ([30], 36_000),
        ([30], -3600),
        ([30], 3),
        ([0], 36_000),
        ([0], -3600),
        ([1], 36_000),
        ([74], 36_000),
        ([20, 22, 50], 36_000),
        (range(10, 50), 36_000),
        (range(10, 50), -3600),
    ],
)
def test_source_outlier_timestamps_do_not_shift_times(indices, shift_seconds, tmp_path):
    path = write_clip(tmp_path / "a.ts", make_noise_frames(), bf="0")
    shift_timestamps(path, indices, shift_seconds)
    assert read_frame_times(path) == expect_uniform_times(75)


def test_source_recording_gaps_are_kept(tmp_path):
    times = np.arange(30) / 25 + np.repeat([0, 36_000, 36_005], 10)
    path = write_clip(tmp_path / "a.mkv", make_noise_frames(30), times=times)
    assert read_frame_times(path) == pytest.approx(times, abs=0.002)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mpg", "mpeg2video"), ("wmv", "wmv2"), ("h264", "libx264")]
)
def test_source_file_without_index_cut_in_frame_is_truncated(suffix, codec, tmp_path):
    path = write_clip(tmp_path / f"a.{suffix}", make_noise_frames(), codec=codec)
    assert len(read_frame_times(path)) == 75
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.warns(UserWarning, match="truncated"):
        read_frame_times(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv", "avi"])
@pytest.mark.parametrize("byte_offset", [0, 40])
def test_source_truncated_file_warns_and_sets_flag(suffix, byte_offset, tmp_path):
    muxer_options = {"movflags": "faststart"} if suffix == "mp4" else None
    path = write_clip(
        tmp_path / f"a.{suffix}", make_noise_frames(), muxer_options=muxer_options, bf="0"
    )
    with av.open(str(path)) as container:
        end = list(container.demux())[50].pos + byte_offset
    os.truncate(path, end)
    source = Source(path)
    with pytest.warns(UserWarning, match="truncated or damaged: 50 frames"):
        list(source)
    assert source.is_truncated


def test_source_single_damaged_frame_is_skipped(tmp_path):
    path = write_clip(tmp_path / "a.avi", make_noise_frames(), codec="mjpeg")
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux())[30])
    path.write_bytes(path.read_bytes().replace(packet, bytes(len(packet))))
    source = Source(path)
    with pytest.warns(UserWarning, match="damaged frames: 1 skipped"):
        assert [frame.time for frame in source] == pytest.approx(np.delete(np.arange(75), 30) / 25)
    assert not source.is_truncated


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv"])
def test_source_random_corruption_yields_frames_or_video_error(suffix, tmp_path):
    path = write_clip(tmp_path / f"a.{suffix}", make_noise_frames(10))
    data, rng, success_count = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(30):
        np.where(rng.random(len(data)) < 0.002, ~data, data).tofile(path)
        try:
            with warnings.catch_warnings(action="ignore"):
                times = read_frame_times(path)
        except VideoError:
            continue
        assert (np.diff(times) > 0).all()
        success_count += 1
    assert success_count > 10


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_source_display_matrix_yields_upright_frames(degrees, mirrored, tmp_path):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :32] = 255
    path = write_clip(
        tmp_path / "a.mp4",
        [image],
        configure_stream=lambda stream: stream.set_display_rotation(degrees, mirrored),
    )
    (frame,) = Source(path)
    rotated = np.rot90(image, degrees // 90)
    np.testing.assert_array_equal(
        frame.image > 128, (rotated[:, ::-1] if mirrored else rotated) > 128
    )


def test_source_interlaced_video_is_deinterlaced(tmp_path):
    images = np.full((10, 64, 320, 3), 60, np.uint8)
    for index, image in enumerate(images):  # A bar moves between the two fields.
        image[::2, 30 * index :][:, :15] = image[1::2, 30 * index + 15 :][:, :15] = 200
    frames = list(Source(write_clip(tmp_path / "a.ts", images, flags="+ildct+ilme", crf="5")))
    assert [frame.time for frame in frames] == expect_uniform_times(10)
    middle = frames[5].image[8:-8].astype(int)
    assert middle.max() > 180
    assert np.abs(np.diff(middle, axis=0)).max() < 30


@pytest.mark.parametrize("matrix", ["smpte170m", "YCgCo", "ICtCp"])
def test_source_unsupported_colour_matrix_yields_frame(matrix, tmp_path):
    grey = np.full((1, 48, 64, 3), 100, np.uint8)
    encoder_options = {"x264-params": f"colormatrix={matrix}"}
    (frame,) = Source(write_clip(tmp_path / "a.h264", grey, **encoder_options))
    np.testing.assert_allclose(frame.image, 100, atol=6)


def test_source_resolution_change_keeps_first_size(tmp_path):
    sizes = [(64, 48), (128, 96), (32, 32)]
    images = [np.full((5, height, width, 3), 100, np.uint8) for width, height in sizes]
    path = tmp_path / "a.h264"
    path.write_bytes(b"".join(write_clip(path, segment).read_bytes() for segment in images))
    frames = [frame.image for frame in Source(path)]
    np.testing.assert_allclose(frames, np.full((15, 48, 64, 3), 100), atol=6)


def test_reader_non_square_pixels_are_stretched_after_region_crop(reader, tmp_path):
    def set_aspect_ratio(video):
        video.codec_context.sample_aspect_ratio = Fraction(2)

    images = [
        cv2.resize(frame, (480, 540))
        for frame in generate_traffic(PLATE_TEXTS[:1], size=(960, 540))
    ]
    path = write_clip(
        tmp_path / "a.mp4", images, configure_stream=set_aspect_ratio, preset="ultrafast"
    )
    video = VideoReader(reader, region=(40, 0, 440, 540))
    assert [
        record.plate for record in video.read(path, annotate=tmp_path / "b.mp4")
    ] == PLATE_TEXTS[:1]
    assert next(iter(Source(tmp_path / "b.mp4"))).image.shape == (540, 800, 3)


def test_classify_command_clip_prints_one_row_per_vehicle(traffic_video_path, run_plates_cli):
    rows = run_plates_cli("types", "classify", traffic_video_path).out.splitlines()[1:]
    assert [row.split(",")[1:] for row in rows] == [
        [str(vehicle_id), "car"] for vehicle_id in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.mp4", "no such file"),
        (".", "a directory"),
        ("notes.txt", "not a video"),
        ("empty.mp4", "not a video"),
        ("sound.mp4", "sound, but no video"),
    ],
)
def test_video_command_unreadable_source_reports_cause(name, message, run_plates_cli):
    Path("notes.txt").write_text("some words\n" * 200)
    Path("empty.mp4").touch()
    with av.open("sound.mp4", "w") as container:
        add_silence(container, 1)
    assert message in run_plates_cli("video", name, "--out", "r.jsonl", expected_status=1).err
    assert not Path("r.jsonl").exists()
