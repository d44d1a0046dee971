"""The catalogue of plate types, and each version of the model file format."""

import copy
import json
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cusvm_plates import PlateReader, generate_photo
from cusvm_plates.files import save_image
from cusvm_plates.plates import CATALOGUE, DEFAULT_MODEL_PATH, is_plate, load_model, read_catalogue
from cusvm_plates.plates._align import Aligner
from cusvm_plates.plates._catalogue import parse_catalogue
from cusvm_plates.plates._model import PlateModel
from numpy.testing import assert_allclose, assert_array_equal

# Commit 0b94440 saved this small model, and produced these readings with it.
V1_MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "small_v1.plates"
V1_READINGS = json.loads(V1_MODEL_PATH.with_suffix(".json").read_text("utf-8"))


def read_header(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read("header.json"))


def test_default_model_header_matches_packaged_catalogue():
    header = read_header(DEFAULT_MODEL_PATH)
    assert (header["version"], header["catalogue"]) == (2, CATALOGUE.tables)


@pytest.mark.parametrize("expected", V1_READINGS, ids=lambda reading: reading["kind"])
def test_v1_model_reproduces_recorded_readings(expected):
    image, _ = generate_photo(
        [(expected["text"], expected["kind"])], size=(480, 320), seed=expected["seed"]
    )
    (plate,) = PlateReader(V1_MODEL_PATH).read(image)
    assert (plate.text, plate.colour, plate.layout) == (
        expected["text"],
        expected["colour"],
        expected["layout"],
    )
    assert plate.confidence == pytest.approx(expected["confidence"], abs=0.03)
    assert_allclose(plate.corners, expected["corners"], atol=1.5)


def test_v1_model_saves_as_v2_without_loss(tmp_path, sample_image):
    load_model(V1_MODEL_PATH).save(tmp_path / "new.plates")
    assert (
        read_header(V1_MODEL_PATH)["version"],
        read_header(tmp_path / "new.plates")["version"],
    ) == (1, 2)
    with np.load(V1_MODEL_PATH) as old, np.load(tmp_path / "new.plates") as new:
        assert not any(new[name].any() for name in set(new.files) - set(old.files))
        for name in set(old.files) - {"header.json", "calibration"}:
            assert_array_equal(old[name], new[name], name)
        assert_array_equal(old["calibration"], new["calibration"][new["calibration"].any(axis=1)])
    assert (
        PlateReader(tmp_path / "new.plates").read(sample_image)
        == PlateReader(V1_MODEL_PATH).read(sample_image)
        != []
    )


def test_pickle_without_catalogue_is_upgraded(sample_image):
    model = load_model(V1_MODEL_PATH)
    with np.load(V1_MODEL_PATH) as file:
        old = replace(model, calibration=file["calibration"])
    cascades = model.aligner.weights.items()
    old.aligner = Aligner(
        {name: [stage for stage in stages if stage.any()] for name, stages in cascades}
    )
    del old.catalogue
    unpickled = pickle.loads(pickle.dumps(old))
    assert isinstance(unpickled, PlateModel)
    assert PlateReader(unpickled).read(sample_image) == PlateReader(model).read(sample_image) != []


def test_train_on_v1_base_keeps_v1_catalogue(run_plates_cli, sample_image):
    Path("site").mkdir()
    save_image("site/京A12345.png", sample_image)
    save_image("site/使198476.png", generate_photo(["使198476"], size=(480, 320))[0])
    output = run_plates_cli(
        "train", "site", "--base", str(V1_MODEL_PATH), "--size", "0.02", "-q", "-o", "new"
    )
    assert "使198476 in" in output.err
    reader = PlateReader("new")
    assert "embassy" not in reader.model.catalogue.kinds
    assert [plate.text for plate in reader.read(sample_image)] == ["京A12345"]


@pytest.mark.parametrize(
    "text",
    [
        "沪A1707领",
        "沪22478领",
        "使198476",
        "224578使",
        "WJ粤6788B",
        "WJ1605001",
        "GA13189",
        "皖1946673",
        "民航B9016",
        "桂X6022应急",
    ],
)
def test_is_plate_rare_type_accepts_only_complete_text(text):
    assert is_plate(text)
    assert not is_plate(text[:6])
    assert not is_plate(f"{text}京")


@pytest.mark.parametrize(
    ("key_path", "value", "expected_message"),
    [
        (["sets"], {"d": "01"}, "sets.p"),
        (["sets", "d"], 5, "sets.d"),
        (["layouts"], [], "'layouts'"),
        (["layouts", "farm"], 3, "'farm'"),
        (["layouts", "farm", "size"], [1e9, 100], "layouts.farm.size"),
        (["layouts", "farm", "slots"], [[1, 2], [3]], "layouts.farm.slots"),
        (["layouts", "farm", "slots"], [[290, 80, 60, 60]] * 8, "inside the plate"),
        (["layouts", "farm", "mark"], "dot", "layouts.farm.mark"),
        (["kinds", "blue", "layout"], ["standard"], "kinds.blue.layout"),
        (["kinds", "blue", "colour"], "=1+1", "kinds.blue.colour"),
        (["kinds", "blue", "ink"], "red", "dark or light"),
        (["kinds", "blue", "patterns"], {"plxxxx": 1}, "'plxxxx' must be 7"),
        (["kinds", "blue", "patterns"], {"plxxxxq": 1}, "'plxxxxq'"),
        (["kinds", "blue", "patterns"], {"=lxxxxx": 1}, "'=lxxxxx'"),
        (["kinds", "blue", "patterns"], {"plxxxxx": 0}, "patterns.plxxxxx"),
        (["kinds", "blue", "red"], [7], "kinds.blue.red"),
        (["kinds", "blue", "share"], float("nan"), "kinds.blue.share"),
        (["kinds", "blue", "color"], "blue", "unknown fields: color"),
        (["kinds"], {"blue": CATALOGUE.tables["kinds"]["blue"]}, "a tall one"),
    ],
)
def test_parse_catalogue_invalid_field_raises_descriptive_error(key_path, value, expected_message):
    table = tables = copy.deepcopy(CATALOGUE.tables)
    for key in key_path[:-1]:
        table = table[key]
    table[key_path[-1]] = value
    with pytest.raises(ValueError, match=expected_message):
        parse_catalogue(tables)


def test_read_catalogue_invalid_toml_error_names_file(tmp_path):
    (tmp_path / "kinds.toml").write_text("[sets")
    with pytest.raises(ValueError, match=r"Cannot load .*kinds\.toml"):
        read_catalogue(tmp_path / "kinds.toml")
