"""Tests of VehicleImageClassifier and of the `types` command on images."""

import csv
import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from cusvm_plates import (
    VehicleImageClassifier,
    VehicleTypeClassifier,
    generate_silhouette,
    generate_traffic,
)
from cusvm_plates.files import is_mask, save_image
from cusvm_plates.vehicles import DEFAULT_IMAGE_MODEL_PATH, DEFAULT_OUTLINE_MODEL_PATH

from tests.video.clips import write_clip


@pytest.fixture(scope="module")
def packaged_model():
    return VehicleImageClassifier.load()


def make_car_and_road(seed):
    """Return the crop of a car with its margin, and a frame of the empty road."""
    frames = list(generate_traffic([None], size=(160, 90), seed=seed))
    return frames[39][8:86, 38:122], frames[0]


def test_predict_any_image_size_returns_expected_types(packaged_model, tmp_path):
    car, road = make_car_and_road(1)
    save_image(tmp_path / "car.png", car)
    cars = [cv2.resize(car, (900, 700)), car[::2, ::2], car[..., 1], tmp_path / "car.png"]
    assert packaged_model.predict([*cars, road, road[:1, :1]]).tolist() == 4 * ["car"] + 2 * [
        "none"
    ]
    assert packaged_model.classes_.tolist() == ["bus", "car", "motorcycle", "none", "truck"]


def test_vote_without_clear_vehicle_class_returns_none(packaged_model):
    car, road = make_car_and_road(2)
    assert [packaged_model.vote(images) for images in ([car], [car, road, road], [road])] == [
        "car",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("images", "message"), [([], "at least one"), (make_car_and_road(0)[0], "in a list")]
)
def test_predict_invalid_images_raises_value_error(images, message, packaged_model):
    with pytest.raises(ValueError, match=message):
        packaged_model.predict(images)


def test_load_wrong_model_file_names_matching_classifier():
    with pytest.raises(ValueError, match="Open it with VehicleTypeClassifier"):
        VehicleImageClassifier.load(DEFAULT_OUTLINE_MODEL_PATH)
    with pytest.raises(ValueError, match="Open it with VehicleImageClassifier"):
        VehicleTypeClassifier.load(DEFAULT_IMAGE_MODEL_PATH)


def test_is_mask_distinguishes_masks_from_images():
    mask = generate_silhouette("car")
    encoded_masks = [cv2.imencode(".jpg", mask)[1].tobytes(), mask // 255, 255 - mask]
    assert all(
        map(
            is_mask,
            [
                *encoded_masks,
                np.dstack([make_car_and_road(0)[0], np.tri(78, 84, dtype=np.uint8) * 255]),
            ],
        )
    )
    assert not any(is_mask(image) for seed in range(5) for image in make_car_and_road(seed))


def test_train_command_images_and_clips_learns_custom_types(run_plates_cli):
    for name in ("own", "upturned"):
        Path("site", name).mkdir(parents=True)
    for seed in range(8):
        save_image(f"site/upturned/{seed}.jpg", make_car_and_road(seed)[0][::-1])
        save_image(f"site/own/{seed}.jpg", make_car_and_road(seed)[0])
    write_clip("site/own/lane.mp4", list(generate_traffic([None], size=(320, 180))))
    assert "from these pictures" in (
        train_output := run_plates_cli("types", "train", "site", "-o", "m").out
    )
    assert int(train_output.partition("pictures: ")[2].split()[0]) > 8
    save_image("new.png", make_car_and_road(20)[0][::-1])
    output = run_plates_cli("types", "classify", "new.png", "site/own/lane.mp4", "--model", "m").out
    assert [row["type"] for row in csv.DictReader(io.StringIO(output))] == ["upturned", "own"]
    result = run_plates_cli(
        "types", "train", "site", "-om", "--method=pictures", "--generated=5", expected_status=1
    )
    assert "needs --method svm" in result.err


def test_classify_command_without_model_selects_packaged_model_per_file(run_plates_cli):
    save_image("mask.png", generate_silhouette("truck", seed=1))
    save_image("car.jpg", make_car_and_road(3)[0])
    output = run_plates_cli("types", "classify", "mask.png", "car.jpg").out
    assert output.splitlines()[1:] == ["mask.png,1,truck", "car.jpg,1,car"]
