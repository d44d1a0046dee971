"""Benchmarks of the video reader on moving images and on real traffic."""

from collections import defaultdict

import numpy as np
import psutil
import pytest
from cusvm_plates import PlateReader, VideoReader, generate_traffic
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.video.io import open_video_writer

from benchmarks.measure import get_executable_path, time_command
from benchmarks.plate_dataset import PLATES_DIRECTORY, load_validation_set
from benchmarks.synthetic_video import generate_moving_images
from benchmarks.vehicles import VEHICLES_DIRECTORY
from benchmarks.video_dataset import load_labels_by_clip, read_clip_records, score_records

pytestmark = pytest.mark.skipif(
    not VEHICLES_DIRECTORY.exists() or not PLATES_DIRECTORY.exists(), reason="no real data"
)
# Each value is (pixel row, number of vehicles that cross that row or start below it). The counts
# are model-labelled from a slit scan.
VEHICLE_COUNTS = {
    "intel_car_detection.mp4": (216, 4),
    "tfl_a12_20170721_1414.mp4": (125, 14),
    "tfl_a13_20170921_1022.mp4": (180, 26),
    "tfl_a13_20170928_1006.mp4": (180, 27),
    "motorway_cctv.avi": (85, 44),
}


@pytest.mark.parametrize("name", ["street", "scenes"])
def test_video_reader_accuracy_on_moving_images(name, quick, report):
    samples = [sample for sample in load_validation_set(name) if len(sample.texts) == 1][
        :: 1 + 9 * quick
    ]
    reader, sample_index_by_frame, single_frame_readings = PlateReader(), [], defaultdict(list)

    def generate_frames():
        for frame, index in generate_moving_images(samples):
            sample_index_by_frame.append(index)
            if index is not None and len(sample_index_by_frame) % 3 == 0:
                single_frame_readings[index] += reader.read(frame)[:1]
            yield frame

    def compute_rows():
        records = defaultdict(list)
        for record in VideoReader().read(generate_frames()):
            sample_indices = [
                index
                for index in sample_index_by_frame[record.first_frame : record.last_frame + 1]
                if index is not None
            ]
            records[max(set(sample_indices), key=sample_indices.count, default=None)].append(
                record.plate or ""
            )

        def format_mean(score_sample):
            scores = [score_sample(index, sample.texts) for index, sample in enumerate(samples)]
            return f"{np.mean(scores):.1%}"

        def compute_single_frame_accuracy(index, texts):
            return np.mean(
                [to_glyphs(plate.text) in texts for plate in single_frame_readings[index]] or 0
            )

        return [
            {
                "vehicles": f"{name} ({len(samples)})",
                "exactly one record": format_mean(lambda index, _: len(records[index]) == 1),
                "records of nothing": len(records[None]),
                "plate right, by vote": format_mean(
                    lambda index, texts: texts[0] in map(to_glyphs, records[index])
                ),
                "by a single frame in which one is read": format_mean(
                    compute_single_frame_accuracy
                ),
            }
        ]

    report("Photos that move through 1080p frames", compute_rows)


def test_video_command_frame_rate(tmp_path, quick, report):
    with open_video_writer(tmp_path / "clip.mp4", 30) as write:
        samples = load_validation_set("street")[: 5 if quick else 25]
        for frame_count, (frame, _) in enumerate(generate_moving_images(samples), 1):
            write(frame, (frame_count - 1) / 30)

    def measure_frame_rate(*options):
        elapsed_seconds = time_command(
            get_executable_path("cusvm-plates"), "video", tmp_path / "clip.mp4", *options
        )
        return f"{frame_count / elapsed_seconds:.0f}"

    report(
        "cusvm-plates video at 1080p: frames a second, from start to exit",
        lambda: [
            {
                "records": measure_frame_rate(),
                "with --annotate": measure_frame_rate("--annotate", tmp_path / "out.mp4"),
            }
        ],
    )


@pytest.mark.parametrize("name", VEHICLE_COUNTS)
def test_video_reader_vehicle_counts_on_real_traffic(name, report):
    def compute_rows():
        records = list(VideoReader().read(VEHICLES_DIRECTORY / "video" / name))
        row = {"clip": name, "model-labelled": VEHICLE_COUNTS[name][1], "records": len(records)}
        row["as trucks"] = sum(record.type == "truck" for record in records)
        return [row | {"with a plate": sum(record.plate is not None for record in records)}]

    report("Real traffic", compute_rows)


@pytest.mark.parametrize("max_shake_pixels", [0, 3])
def test_video_reader_accuracy_on_labelled_clips(max_shake_pixels, report):
    def compute_rows():
        scores = {
            clip: score_records(clip, read_clip_records(clip, max_shake_pixels), labels)
            for clip, labels in load_labels_by_clip().items()
        }
        scores["all"] = {
            name: sum(score[name] for score in scores.values()) for name in scores["overhead.avi"]
        }
        return [{"clip": clip} | dict(score) for clip, score in scores.items()]

    report(f"Labelled clips, with a shake of {max_shake_pixels} pixels", compute_rows)


def test_video_reader_memory_growth_over_one_hour(quick, report):
    """The video has 5 frames per second, so that the benchmark takes only minutes."""
    clip = list(generate_traffic(["京A12345", None, "苏E1234学"], size=(480, 270)))[::2]
    frames = (clip[index % len(clip)] for index in range(1800 if quick else 18_000))

    def compute_rows():
        rss_megabytes = [
            psutil.Process().memory_info().rss >> 20 for _ in VideoReader().read(frames, fps=5)
        ]
        rss_megabytes = np.subtract(rss_megabytes, rss_megabytes[0])
        early_peak = max(rss_megabytes[: len(rss_megabytes) // 10])
        return [
            {
                "records": len(rss_megabytes),
                "MB gained in the first tenth": early_peak,
                "MB at most": max(rss_megabytes),
            }
        ]

    report("An hour of video", compute_rows)
