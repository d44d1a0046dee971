import csv
import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from cusvm_plates import BoundaryMoments, VehicleTypeClassifier, generate_silhouette
from cusvm_plates.files import load_mask, save_image
from numpy.testing import assert_allclose

from benchmarks.vehicles import rotate_mask
from tests.conftest import FIXTURE_DIRECTORY


def make_silhouettes(mask_count, first_seed=0):
    labels = ["car", "truck"] * (mask_count // 2)
    return [
        generate_silhouette(label, first_seed + index) for index, label in enumerate(labels)
    ], labels


def test_moments_circle_matches_closed_form():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    (moments,) = BoundaryMoments().transform([30 * np.c_[np.cos(angles), np.sin(angles)]])
    assert_allclose(moments, [1 / (2 * np.pi) ** 2, 0, 0, 0, 0, 0, 0], atol=1e-5)


@pytest.mark.parametrize(("angle", "scale"), [(0, 2), (30, 1), (90, 1), (160, 1.5)])
def test_moments_similarity_transform_preserves_first_moment(angle, scale):
    masks = [mask > 0 for mask in make_silhouettes(10)[0]]
    transformed = [rotate_mask(mask, angle, scale) for mask in masks]
    expected, actual = map(BoundaryMoments().transform, (masks, transformed))
    assert_allclose(actual[:, 0], expected[:, 0], rtol=0.03)


def test_moments_mirror_image_negates_only_seventh_moment():
    outline = np.array([[0, 0], [9, 0], [9, 2], [4, 3], [2, 6], [0, 5]])
    original, mirrored = BoundaryMoments().transform([outline, outline * (-1, 1)])
    assert abs(original[6]) > 1e-8
    assert_allclose(mirrored, original * [1, 1, 1, 1, 1, 1, -1], rtol=1e-6)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "at least one"),
        (np.ones((9, 9)), "in a list"),
        ([np.ones((9, 9)), np.zeros((9, 9))], "shape 1: it is empty"),
        ([np.full((9, 9), np.nan)], "finite"),
        ([np.ones((9, 9, 3))], "neither a mask nor an outline"),
    ],
)
def test_moments_invalid_shapes_raises_value_error(shapes, message):
    with pytest.raises(ValueError, match=message):
        BoundaryMoments().transform(shapes)


def test_load_mask_any_encoding_returns_same_mask():
    mask = generate_silhouette("car")
    cut_out = np.dstack([np.zeros_like(mask)] * 3 + [mask])
    for image in (mask, mask // 255, 255 - mask, cut_out):
        assert (load_mask(cv2.imencode(".png", image)[1].tobytes()) == (mask > 0)).all()


def test_packaged_model_synthetic_silhouettes_meets_accuracy():
    assert VehicleTypeClassifier.load().score(*make_silhouettes(200, 10_000)) > 0.85


@pytest.mark.parametrize(("method", "min_accuracy"), [("svm", 0.75), ("moments", 0.55)])
def test_fit_meets_accuracy_and_load_preserves_predictions(method, min_accuracy, tmp_path):
    model, (masks, labels) = VehicleTypeClassifier(method=method), make_silhouettes(100, 1000)
    model.fit(*make_silhouettes(200)).save(tmp_path / "model")
    assert model.score(masks, labels) > min_accuracy
    loaded = VehicleTypeClassifier.load(tmp_path / "model")
    assert (loaded.predict(masks) == model.predict(masks)).all()


@pytest.mark.parametrize("method", ["svm", "moments"])
def test_load_version_1_file_predicts_expected_types(method):
    boxes = [np.array([[0, 0], [width, 0], [width, 10], [0, 10]]) for width in (11, 42)]
    model = VehicleTypeClassifier.load(FIXTURE_DIRECTORY / f"{method}_v1.types")
    assert model.predict(boxes).tolist() == ["short", "long"]


def test_types_commands_masks_match_python_api(run_plates_cli):
    for index, (mask, label) in enumerate(zip(*make_silhouettes(60), strict=True)):
        Path("shapes", label).mkdir(parents=True, exist_ok=True)
        save_image(f"shapes/{label}/{index}.png", mask)
    assert "30 of car, 30 of truck" in run_plates_cli("types", "train", "shapes", "-o", "m").out
    save_image("shapes/car/blank.png", np.zeros((9, 9), np.uint8))
    result = run_plates_cli("types", "classify", "shapes", "--model", "m", expected_status=1)
    rows = list(csv.DictReader(io.StringIO(result.out)))
    expected = VehicleTypeClassifier.load("m").predict(load_mask(row["file"]) for row in rows)
    assert [row["type"] for row in rows] == expected.tolist()
    assert (len(rows), set(expected)) == (60, {"car", "truck"})
    assert "blank.png: it is empty" in result.err
    assert (
        "two or more"
        in run_plates_cli("types", "train", "shapes/car", "-o", "m", expected_status=1).err
    )
