"""Tests of the annotated video and the record files, and that existing files are preserved."""

import contextlib
import csv
import json
import os
import resource
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from cusvm_plates import VideoReader
from cusvm_plates.vehicles import VehicleTypeClassifier
from cusvm_plates.video import Source, VehicleRecord, open_record_writer
from cusvm_plates.video.io import open_video_writer

from tests.video.clips import PLATE_TEXTS, make_noise_frames, write_clip

RECORD = VehicleRecord(1, 0.5, 2.0, PLATE_TEXTS[0], 0.9, "van, small", "blue", 5, 12, 50, None)
FIRST_RELEASE_COLUMNS = [
    *("vehicle", "entered", "left", "plate", "confidence", "type", "colour", "readings"),
    *("first_frame", "last_frame", "clock"),
]


def load_plate_texts(path):
    return [json.loads(line)["plate"] for line in Path(path).read_text().splitlines()]


def append_record(path):
    with open_record_writer(path, as_csv=path.suffix == ".csv", append=True) as write:
        write(RECORD)
    return path.read_bytes()


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk by limiting every file to `max_bytes`."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_video_command_writes_jsonl_csv_snapshots_and_annotated_video(
    traffic_video_path, run_plates_cli
):
    run_plates_cli("video", traffic_video_path, "--out", "r.jsonl", "--annotate", "marked.mp4")
    assert load_plate_texts("r.jsonl") == PLATE_TEXTS
    original, annotated = (list(Source(path)) for path in (traffic_video_path, "marked.mp4"))
    assert len(annotated) == len(original)
    assert cv2.absdiff(original[40].image, annotated[40].image).max() > 100
    for _ in range(2):
        run_plates_cli(
            "video", traffic_video_path, "--out", "r.csv", "--append", "--snapshots", "seen"
        )
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    snapshot_paths = {Path(row[name]) for row in rows for name in ("snapshot", "plate_snapshot")}
    assert (len(snapshot_paths), snapshot_paths) == (12, set(Path("seen").iterdir()))
    assert len(list(map(int, rows[0]["box"].split()))) == 4
    assert [row["plate"] for row in rows] == 2 * PLATE_TEXTS


def test_video_command_truncated_file_keeps_records(traffic_video_path, run_plates_cli):
    Path("cut.avi").write_bytes(
        traffic_video_path.read_bytes()[: traffic_video_path.stat().st_size * 2 // 3]
    )
    assert (
        "truncated" in run_plates_cli("video", "cut.avi", "--out", "r.jsonl", expected_status=1).err
    )
    assert load_plate_texts("r.jsonl") == PLATE_TEXTS[:2]


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "avi"])
def test_annotated_video_odd_size_is_padded_h264_yuv420p(suffix, reader, tmp_path):
    path, colour = tmp_path / f"a.{suffix}", (200, 60, 30)
    list(VideoReader(reader).read(np.full((10, 721, 1281, 3), colour, np.uint8), annotate=path))
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert (codec.width, codec.height, container.duration) == (1282, 722, 400_000)
    np.testing.assert_allclose(next(iter(Source(path))).image[-1, -1], colour, atol=4)


def test_annotated_video_variable_frame_rate_keeps_timestamps(run_plates_cli):
    times = np.cumsum([0] + [0.1] * 10 + [3] + [0.02] * 10)
    write_clip("a.mkv", make_noise_frames(len(times)), times=times, rate=60)
    run_plates_cli("video", "a.mkv", "--annotate", "b.mp4")
    with av.open("b.mp4") as container:
        assert [frame.time for frame in container.decode()] == pytest.approx(times)
        assert container.duration == 4_220_000
    written = Path("b.mp4").read_bytes()
    assert written.index(b"moov") < written.index(b"mdat")


def test_annotated_video_fps_option_sets_frame_rate(run_plates_cli):
    run_plates_cli(
        "video", write_clip("a.mp4", make_noise_frames(10)), "--fps", "12.5", "--annotate", "b.mp4"
    )
    assert [frame.time for frame in Source("b.mp4")] == pytest.approx(np.arange(10) / 12.5)


def test_annotated_video_early_close_is_playable(traffic_video_path, reader, tmp_path):
    records = VideoReader(reader).read(traffic_video_path, annotate=tmp_path / "a.mp4")
    first_record = next(records)
    records.close()
    assert first_record.last_frame <= len(list(Source(tmp_path / "a.mp4"))) < 180


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.9999])
def test_video_writer_full_disk_keeps_existing_file(suffix, size_fraction, tmp_path):
    def write_video():
        with open_video_writer(path, 25) as write:
            for index, image in enumerate(make_noise_frames(400)):
                write(image, index / 25)

    path = tmp_path / f"a.{suffix}"
    write_video()
    original_bytes = path.read_bytes()
    with (
        pytest.raises(OSError, match=f"a.{suffix}: File too"),
        limit_file_size(int(size_fraction * len(original_bytes))),
    ):
        write_video()
    assert path.read_bytes() == original_bytes
    assert list(tmp_path.iterdir()) == [path]


def test_video_command_write_error_keeps_existing_video(traffic_video_path, run_plates_cli):
    Path("old.mp4").write_text("yesterday")
    with limit_file_size(50_000):
        assert (
            "old.mp4"
            in run_plates_cli(
                "video", traffic_video_path, "--annotate", "old.mp4", expected_status=1
            ).err
        )
    result = run_plates_cli(
        "video",
        traffic_video_path,
        "--annotate",
        "old.mp4",
        "--out",
        "/dev/full",
        expected_status=1,
    )
    assert "No space left" in result.err
    assert os.listdir() == ["old.mp4"]
    assert Path("old.mp4").read_text() == "yesterday"


def test_annotated_video_empty_source_keeps_existing_file(reader, tmp_path):
    (path := tmp_path / "old.mp4").write_text("yesterday")
    assert list(VideoReader(reader).read([], annotate=path)) == []
    assert path.read_text() == "yesterday"


def test_video_command_conflicting_output_overwrites_nothing(traffic_video_path, run_plates_cli):
    def get_error_output(*arguments):
        return run_plates_cli("video", *arguments, expected_status=1).err

    Path("r.jsonl").write_text("yesterday\n")
    VehicleTypeClassifier.load().save("types.mp4")
    assert "--append" in get_error_output(traffic_video_path, "--out", "r.jsonl")
    assert Path("r.jsonl").read_text() == "yesterday\n"
    assert "its source" in get_error_output(traffic_video_path, "--annotate", traffic_video_path)
    assert "its source" in get_error_output(
        f"file://{traffic_video_path}", "--out", traffic_video_path, "--append"
    )
    assert "its source" in get_error_output(
        traffic_video_path, "--types", "types.mp4", "--annotate", "types.mp4"
    )
    assert "same file" in get_error_output(
        traffic_video_path, "--out", "a.mp4", "--annotate", "./a.mp4"
    )
    assert "must end in" in get_error_output(
        traffic_video_path, "--out", "r.csv", "--annotate", "a.gif"
    )
    assert sorted(os.listdir()) == ["r.jsonl", "types.mp4"]


@pytest.mark.filterwarnings("ignore:The last line")
@pytest.mark.parametrize("name", ["r.csv", "r.jsonl"])
def test_append_after_truncation_at_any_byte_adds_valid_record(name, tmp_path):
    path = tmp_path / name
    data = append_record(path)
    for end in range(len(data)):
        path.write_bytes(data[:end])
        text = append_record(path).decode()
        assert text.startswith(data[:end].decode(errors="ignore"))
        if name == "r.csv":
            last_record = list(csv.DictReader(text.splitlines()))[-1]
        else:
            last_record = json.loads(text.splitlines()[-1])
        assert (last_record["plate"], last_record["type"]) == (RECORD.plate, RECORD.type)


def test_append_spreadsheet_export_accepts_bom_and_rejects_gbk(tmp_path):
    path = tmp_path / "r.csv"
    text = append_record(path).decode().replace("\n", "\r\n")
    path.write_bytes(text.encode("gbk"))
    with pytest.raises(ValueError, match="not UTF-8"):
        append_record(path)
    path.write_bytes(text.encode("utf-8-sig"))
    assert append_record(path).count(PLATE_TEXTS[0].encode()) == 2


def write_earlier_csv(path, columns, row_count, encoding="utf-8", line_ending="\n"):
    rows = [{name: f'{name}, "京"\n{index}' for name in columns} for index in range(row_count)]
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator=line_ending)
        writer.writeheader()
        writer.writerows(rows)
    return rows


@pytest.mark.parametrize("row_count", [0, 500])
@pytest.mark.parametrize(
    ("columns", "encoding", "line_ending"),
    [
        (FIRST_RELEASE_COLUMNS, "utf-8", "\n"),
        ([*FIRST_RELEASE_COLUMNS, "best_frame", "snapshot"], "utf-8-sig", "\r\n"),
        (["note", *FIRST_RELEASE_COLUMNS[::-1]], "utf-8", "\n"),
    ],
)
def test_append_earlier_csv_migrates_all_rows(columns, encoding, line_ending, row_count, tmp_path):
    path, record = tmp_path / "r.csv", replace(RECORD, box=(1, 2, 3, 4), snapshot="a.jpg")
    earlier_rows = write_earlier_csv(path, columns, row_count, encoding, line_ending)
    for _ in range(2):
        with open_record_writer(path, as_csv=True, append=True) as write:
            write(record)
    with open(path, encoding=encoding, newline="") as file:
        *rows, _, last_row = csv.DictReader(file)
    assert list(last_row) == list(record.to_dict() | dict.fromkeys(columns))
    assert rows == [dict.fromkeys(last_row, "") | row for row in earlier_rows]
    assert (last_row["box"], last_row["snapshot"]) == ("1 2 3 4", "a.jpg")
    assert path.read_bytes().startswith("vehicle,".encode(encoding))


def test_append_earlier_csv_full_disk_keeps_file(tmp_path):
    write_earlier_csv(path := tmp_path / "r.csv", FIRST_RELEASE_COLUMNS, 50)
    original_bytes = path.read_bytes()
    with (
        pytest.raises(OSError, match=r"r\.csv: File too"),
        limit_file_size(len(original_bytes) + 20),
    ):
        append_record(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (original_bytes, [path])


@pytest.mark.parametrize(("name", "other_name"), [("r.csv", "r.jsonl"), ("r.jsonl", "r.csv")])
def test_append_unrelated_file_raises_value_error(name, other_name, tmp_path):
    path = tmp_path / name
    for original_bytes in (
        append_record(tmp_path / other_name),
        b"vehicle,price\n1,2\n",
        b'{"level": "info"}\n',
    ):
        path.write_bytes(original_bytes)
        with pytest.raises(ValueError, match="does not contain vehicle records"):
            append_record(path)
        assert path.read_bytes() == original_bytes


def test_append_full_disk_leaves_no_partial_record(tmp_path):
    path = tmp_path / "r.jsonl"
    original_bytes = append_record(path)
    with (
        pytest.raises(OSError, match=r"r\.jsonl: File too"),
        limit_file_size(len(original_bytes) + 20),
    ):
        append_record(path)
    assert path.read_bytes() == original_bytes
