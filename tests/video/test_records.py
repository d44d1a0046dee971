"""Tests of the records that VideoReader produces for synthetic traffic scenes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from cusvm_plates import (
    PlateReader,
    VehicleTypeClassifier,
    VideoReader,
    generate_photo,
    generate_traffic,
)
from cusvm_plates.plates import compute_quad_widths
from cusvm_plates.video._frame_fusion import FrameFusion
from cusvm_plates.video._text_voting import TextVoter
from cusvm_plates.video.io import FrameTime

PLATE_TEXTS = ["京A12345", None, "沪AD12345"]


@pytest.fixture(scope="module")
def clip():
    return list(generate_traffic(PLATE_TEXTS))


@pytest.fixture(scope="module")
def read_plate_texts(reader):
    video_reader = VideoReader(reader)
    return lambda frames, **options: [
        record.plate for record in video_reader.read(frames, **options)
    ]


def test_read_reused_frame_buffer_yields_same_records(clip):
    def reuse_buffer(buffer):
        for frame in clip:
            buffer[:] = frame
            yield buffer
            buffer[:] = 0

    video_reader = VideoReader()
    assert list(video_reader.read(reuse_buffer(np.empty_like(clip[0])))) == list(
        video_reader.read(clip)
    )


def test_read_yields_record_when_vehicle_leaves(clip):
    frames = iter(clip + clip[:1] * 100)
    records = VideoReader().read(frames)
    record = next(records)
    assert len(list(frames)) > 100
    assert (record.vehicle, record.plate, record.colour, record.type) == (
        1,
        PLATE_TEXTS[0],
        "blue",
        "car",
    )
    assert 0.6 <= record.entered < record.left <= 2.8
    assert record.confidence > 0.9
    assert record.readings > 3


@pytest.mark.parametrize("step", [1, 3])
def test_read_vehicle_without_plate_is_counted_at_any_frame_rate(step, clip, read_plate_texts):
    assert sorted(read_plate_texts(clip[::step], fps=25 / step), key=str) == sorted(
        PLATE_TEXTS, key=str
    )


def test_read_on_each_device_returns_plate(device, clip):
    (record,) = VideoReader(PlateReader(device=device)).read(clip[10:60:5], fps=25)
    assert record.plate == PLATE_TEXTS[0]


@pytest.mark.parametrize("vehicle_index", [0, 1])
def test_read_stopping_vehicle_yields_one_record(vehicle_index, clip, read_plate_texts):
    frames = clip[:15] + clip[15 + 55 * vehicle_index :][:55]
    assert read_plate_texts(frames[:38] + frames[38:39] * 400 + frames[38:]) == [
        PLATE_TEXTS[vehicle_index]
    ]


def test_vehicle_in_first_frame_yields_one_record(clip, read_plate_texts):
    assert read_plate_texts(clip[38:70] + clip[:1] * 100) == PLATE_TEXTS[:1]


def test_read_exposure_changes_yield_no_records(clip, read_plate_texts):
    gains = np.r_[[1] * 20, [1.5] * 20, [0.6] * 20, 1 + 0.4 * np.sin(np.arange(60) / 4)]
    assert read_plate_texts(cv2.convertScaleAbs(clip[0], alpha=gain) for gain in gains) == []


def test_read_moving_shadow_yields_no_records(clip, read_plate_texts):
    def draw_shadow(x):
        gain_map = cv2.circle(np.ones(clip[0].shape), (x, 180), 90, (0.6, 0.55, 0.52), cv2.FILLED)
        return np.uint8(clip[0] * cv2.blur(gain_map, (7, 7)))

    assert read_plate_texts(map(draw_shadow, range(-300, 800, 14))) == []


def test_read_static_plate_yields_one_record(sample_image, read_plate_texts):
    assert read_plate_texts([sample_image] * 100) == ["京A12345"]


@pytest.mark.parametrize("other_index", [1, 2])
def test_read_adjacent_vehicles_at_equal_speed_yield_two_records(
    other_index, clip, read_plate_texts
):
    lanes = [clip[:70], clip[:15] + clip[15 + 55 * other_index :][:55]]
    frames = (np.hstack([a[:, :500], b[:, 140:]]) for a, b in zip(*lanes, strict=True))
    assert sorted(read_plate_texts(frames), key=str) == sorted(
        [PLATE_TEXTS[0], PLATE_TEXTS[other_index]], key=str
    )


def test_read_camera_shake_yields_same_records(clip, reader):
    def shake_frame(frame):
        shift = np.c_[np.eye(2), rng.uniform(-4, 4, 2)]
        return cv2.warpAffine(frame, shift, (640, 360), borderMode=cv2.BORDER_REFLECT)

    rng = np.random.default_rng(0)
    records = sorted(
        VideoReader(reader).read(map(shake_frame, clip[:125])), key=lambda record: record.entered
    )
    assert [(record.plate, record.type) for record in records] == [
        (PLATE_TEXTS[0], "car"),
        (None, "car"),
    ]


def test_read_moving_light_yields_no_records(clip, read_plate_texts):
    def draw_headlights(y):
        gain_map = np.ones(clip[0].shape, np.float32)
        for x in (260, 380):
            cv2.ellipse(gain_map, (x, y), (45, 90), 0, 0, 360, (1.6, 1.9, 2.1), cv2.FILLED)
        return cv2.convertScaleAbs(clip[0] * cv2.blur(gain_map, (25, 25)))

    assert read_plate_texts(map(draw_headlights, range(-120, 480, 12))) == []


def test_read_moving_caption_yields_no_records(clip, read_plate_texts):
    def draw_caption(x):
        return cv2.putText(clip[0].copy(), "CAM 4 km 12", (x, 180), 0, 1.2, (255, 255, 255), 3)

    assert read_plate_texts(map(draw_caption, range(-260, 660, 16))) == []


def test_read_queue_without_gaps_yields_one_record_per_plate(clip, reader):
    texts = ["京A12345", "沪AD12345", "粤B67890"]
    cars = [
        list(generate_traffic([text], seed=n))[39][70:310, 185:455] for n, text in enumerate(texts)
    ]
    queue = np.vstack(cars[::-1])
    frames = (queue[top : top + 170] for top in range(len(queue) - 170, 0, -9))
    records = list(VideoReader(reader).read(frames))
    assert [(record.plate, record.type) for record in records] == [(text, None) for text in texts]


def test_frame_fusion_small_noisy_plate_becomes_readable(reader):
    photo, (plate,) = generate_photo(["京A12345"])
    rng, scale = np.random.default_rng(0), 34 / compute_quad_widths(plate.corners)
    blurred, fusion, single_frame_texts = cv2.GaussianBlur(photo, (0, 0), 0.4 / scale), None, []
    for _ in range(12):
        shift = rng.uniform(37, 43, 2) - scale * plate.corners.mean(axis=0)
        frame = cv2.warpAffine(blurred, np.c_[scale * np.eye(2), shift], (80, 80))
        frame = np.uint8((frame + rng.normal(0, 22, (80, 80, 1))).clip(0, 255))
        quad = scale * plate.corners + shift + rng.normal(0, 0.5, 2)
        fusion, single_frame = fusion or FrameFusion(quad), FrameFusion(quad)
        for accumulator in (fusion, single_frame):
            accumulator.add_frame(frame, quad)
        single_frame_texts.append(getattr(reader.read_crop(single_frame.mean_image), "text", None))
    assert single_frame_texts.count(plate.text) < 6
    assert reader.read_crop(fusion.mean_image).text == plate.text


def test_read_with_snapshots_returns_box_and_saves_crops(clip, reader, tmp_path):
    video_reader = VideoReader(reader, region=(100, 0, 640, 360))
    (tmp_path / "000007-vehicle.jpg").write_text("yesterday")
    records = sorted(
        video_reader.read(clip[:125], snapshots=tmp_path), key=lambda record: record.entered
    )
    for record in records:
        assert record.first_frame <= record.best_frame <= record.last_frame
        rows, columns = np.nonzero((clip[record.best_frame] != clip[0]).any(axis=2))
        expected_box = columns.min(), rows.min(), columns.max(), rows.max()
        assert record.box == pytest.approx(expected_box, abs=70)
    assert [plate.text for plate in reader.read(records[0].snapshot)] == PLATE_TEXTS[:1]
    assert reader.read_crop(records[0].plate_snapshot).text == PLATE_TEXTS[0]
    assert (video_reader.types.predict([records[1].snapshot]), records[1].plate_snapshot) == (
        "car",
        None,
    )
    assert (tmp_path / "000007-vehicle.jpg").read_text() == "yesterday"
    assert sorted(path.name[:6] for path in tmp_path.glob("*.jpg")) == [
        "000007",
        "000008",
        "000009",
    ]
    with pytest.raises(NotADirectoryError, match="not a directory"):
        video_reader.read(clip, snapshots=records[0].snapshot)


def test_read_with_outline_classifier_predicts_type(clip, reader):
    (record,) = VideoReader(reader, VehicleTypeClassifier.load()).read(clip[60:125])
    assert record.type == "car"


def test_read_any_thread_count_yields_same_records(clip):
    expected, actual = (list(VideoReader(PlateReader(n_jobs=n)).read(clip[10:60])) for n in (1, 8))
    assert expected == actual != []


def test_read_with_region_ignores_outside_pixels(clip):
    frames = [np.hstack([frame, clip[0]]) for frame in clip[:70]]
    assert list(VideoReader(region=(640, 0, 1280, 360)).read(frames)) == []
    with pytest.raises(ValueError, match="contains no pixel of the 1280 x 360 frame"):
        list(VideoReader(region=(2000, 0, 2100, 360)).read(frames))


def test_text_voter_all_readings_wrong_recovers_text(reader):
    (plate,) = reader.read(generate_photo(["京A12345"])[0])
    voter = TextVoter(FrameTime(0, 0))
    for index in (2, 4, 6):
        characters = list(plate.characters)
        characters[index] = replace(characters[index], text="8", confidence=0.6, runners_up=())
        text = "".join(character.text for character in characters)
        misread = replace(plate, text=text, characters=tuple(characters), confidence=0.6)
        voter.add_reading(misread, FrameTime(index, index))
    assert voter.text == "京A12345"
