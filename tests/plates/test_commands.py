import csv
import io
import json
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from cusvm_plates import PlateReader, generate_photo
from cusvm_plates.cli import plates_tune
from cusvm_plates.files import load_image, save_image
from cusvm_plates.plates import PLATE_TYPES, Glyphs, draw_plate
from cusvm_plates.plates._catalogue import DATA_DIRECTORY
from cusvm_plates.plates._geometry import project_points, rectify_quad
from cusvm_plates.plates.render.glyphs import get_packaged_glyphs
from cusvm_plates.plates.training.characters import build_character_examples
from cusvm_plates.plates.training.classifiers import DEFAULT_CONFIGS, train_classifier
from cusvm_plates.plates.training.datasets import load_labelled_images
from cusvm_plates.plates.training.samples import TrainingContext
from cusvm_plates.plates.training.tuning import CharacterClassifiers, TuningWindows

from tests.conftest import start_local_cluster


@pytest.fixture
def image_directory(run_plates_cli, sample_image):
    """A directory with two images of one plate each, and one image without a plate."""
    Path("photos/更多").mkdir(parents=True)
    save_image("photos/=车.JPG", sample_image)
    save_image("photos/更多/=车.png", generate_photo(["苏E1234学"], size=(480, 320))[0])
    save_image("photos/road.jpg", generate_photo(0)[0])
    Path("photos/._road.jpg").write_text("macOS metadata")
    return "photos"


def test_read_json_csv_and_text_outputs_agree(run_plates_cli, image_directory):
    records = json.loads(run_plates_cli("read", image_directory, "--json").out)
    assert [[plate["text"] for plate in record["plates"]] for record in records] == [
        ["京A12345"],
        [],
        ["苏E1234学"],
    ]
    rows = list(csv.DictReader(io.StringIO(run_plates_cli("read", image_directory, "--csv").out)))
    assert [(Path(row["file"]).as_posix(), row["plate"]) for row in rows] == [
        ("photos/=车.JPG", "京A12345"),
        ("photos/road.jpg", ""),
        ("photos/更多/=车.png", "苏E1234学"),
    ]
    assert [
        line.split()[0] for line in run_plates_cli("read", image_directory).out.splitlines()
    ] == [
        "plate",
        "京A12345",
        "no",
        "苏E1234学",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="file names cannot contain control characters")
def test_read_escapes_formulas_and_control_characters_in_file_names(
    run_plates_cli, image_directory
):
    for name in ("=1+1.jpg", "\x1b[2J.jpg"):
        shutil.copy("photos/road.jpg", name)
    assert run_plates_cli("read", "=1+1.jpg", "--csv").out.splitlines()[1] == "'=1+1.jpg,,,,"
    assert "\x1b" not in run_plates_cli("read", "\x1b[2J.jpg").out


def test_read_invalid_image_reports_error_and_continues(run_plates_cli, image_directory):
    Path("photos/broken.jpg").write_text("no image")
    output = run_plates_cli("read", image_directory, "absent.jpg", "--json", expected_status=1)
    assert f"{Path('photos/broken.jpg')} is not an image" in output.err
    assert "absent.jpg" in output.err
    assert sum(len(record["plates"]) for record in json.loads(output.out)) == 2


def test_read_on_cluster_matches_local_output(run_plates_cli, image_directory):
    Path("photos/broken.jpg").write_text("no image")
    expected = run_plates_cli("read", image_directory, "--csv", expected_status=1).out
    with start_local_cluster() as client:
        scheduler_options = "--scheduler", client.scheduler.address
        output = run_plates_cli(
            "read",
            image_directory,
            "--csv",
            "--annotate",
            "drawn",
            *scheduler_options,
            expected_status=1,
        )
        assert (
            "absent.plates"
            in run_plates_cli(
                "read",
                image_directory,
                "--model",
                "absent.plates",
                *scheduler_options,
                expected_status=1,
            ).err
        )
    assert (
        "tcp://"
        in run_plates_cli(
            "read", image_directory, "--scheduler", "nonsense://", expected_status=1
        ).err
    )
    assert output.out == expected
    assert "broken.jpg is not an image" in output.err
    assert len(list(Path("drawn").iterdir())) == 3


def test_read_annotations_have_unique_names_and_are_not_reread(
    run_plates_cli, image_directory, sample_image
):
    for _ in range(2):
        run_plates_cli("read", image_directory, "--annotate", "photos/out", "--explain")
    expected_names = {
        f"{stem}.{suffix}"
        for stem in ("=车", "=车-2", "road")
        for suffix in ("plates.jpg", "stages.png")
    }
    assert {path.name for path in Path("photos/out").iterdir()} == expected_names
    green_mask = cv2.inRange(load_image("photos/out/=车.plates.jpg"), (30, 170, 30), (90, 230, 90))
    assert 500 < np.count_nonzero(green_mask) < sample_image.size / 30


def test_evaluate_reports_accuracy_confusions_and_contact_sheet(run_plates_cli, image_directory):
    save_image("photos/empty.jpg", generate_photo(0)[0])
    table = "file,plate\n=车.JPG,京A12845\n更多\\=车.png,沪A00000|苏E1234学\n"
    table += "road.jpg,\nempty.jpg,京B11111\n"
    Path("photos/labels.csv").write_text(table, "utf-8")
    scores = json.loads(
        run_plates_cli("evaluate", image_directory, "--json", "--sheet", "sheet.png").out
    )
    assert (scores["plate_accuracy"], scores["character_accuracy"]) == (1 / 4, 13 / 28)
    assert (scores["missed"], scores["images_without_plates"], scores["false_alarms"]) == (2, 1, 0)
    assert scores["confusions"] == [["8", "3", 1]]
    assert load_image("sheet.png").shape[1] > 500
    assert "1 of 4 (25.00%)" in run_plates_cli("evaluate", image_directory).out


def test_evaluate_multiple_plates_counts_each_plate_and_false_reading(run_plates_cli):
    save_image("a.png", generate_photo(["京A12345", "京A12346", "苏E1234学", "粤BD98760"])[0])
    Path("labels.csv").write_text(
        "file,plate\na.png,京A12845|京A12346|苏E1234学|藏C77777\n", "utf-8"
    )
    scores = json.loads(run_plates_cli("evaluate", "labels.csv", "--json").out)
    keys = "plates plate_accuracy misread missed readings extra_readings false_readings"
    assert [scores[key] for key in keys.split()] == [4, 0.5, 1, 1, 4, 1, 2]
    assert [(failure["plate"], failure["read"]) for failure in scores["failures"]] == [
        ("京A12845", "京A12345"),
        ("藏C77777", ""),
        ("", "粤BD98760"),
    ]


def test_label_table_accepts_excel_formats_and_reports_errors(run_plates_cli):
    Path("a.csv").write_bytes(
        "\ufeffGate 1;\r\nFile;Plate\r\na.jpg;京a·12345\r\n;\r\nb.jpg;粤B d12.345\r\n".encode()
    )
    assert [image.texts for image in load_labelled_images("a.csv")] == [
        ("京A12345",),
        ("粤BD12345",),
    ]
    Path("b.csv").write_bytes("file,plate\na.jpg,京A12345\n".encode("gbk"))
    assert "--encoding" in run_plates_cli("evaluate", "b.csv", expected_status=1).err
    assert load_labelled_images("b.csv", "gbk")[0].texts == ("京A12345",)
    Path("c.csv").write_text("file,plate\na.jpg,京A123\n", "utf-8")
    assert "c.csv, line 2" in run_plates_cli("train", "c.csv", "-o", "m", expected_status=1).err


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("京A12345", "京A12345"),
        ("0301_京a·12345_2", "京A12345"),
        ("粤BD12345 (1)", "粤BD12345"),
        ("苏E1234学", "苏E1234学"),
        ("粤OT9048_1", "粤OT9048"),
        ("使198·476_1", "使198476"),
        ("cam_224578使", "224578使"),
        ("WJ粤-6788B", "WJ粤6788B"),
        ("WJ16-05001_2", "WJ1605001"),
        ("桂X6022应急", "桂X6022应急"),
        ("皖19 46673", "皖1946673"),
        ("GA13189_3", "GA13189"),
        ("DC12345_京A12345", "京A12345"),
    ],
)
def test_file_name_with_plate_text_yields_label(name, expected, tmp_path):
    (tmp_path / f"{name}.jpg").touch()
    assert load_labelled_images(tmp_path)[0].texts == (expected,)


@pytest.mark.parametrize("name", ["IMG12345", "DSC_12345", "AB123456", "京A123"])
def test_file_name_without_plate_text_raises(name, tmp_path):
    (tmp_path / f"{name}.jpg").touch()
    with pytest.raises(ValueError, match="contains no plate text"):
        load_labelled_images(tmp_path)


def generate_site_image(seed):
    """Return (image, text, corners) for a site whose plates show the province 琼 as a ring."""
    text = f"琼A{seed * 7919 % 100_000:05}"
    image, (ground_truth,) = generate_photo([text], size=(480, 320), seed=seed)
    box = project_points(ground_truth.corners[None], PLATE_TYPES["blue"].layout.boxes[0])[0]
    cv2.fillConvexPoly(image, box.round().astype(np.int32), (185, 75, 25))
    centre = box.mean(axis=0).round().astype(int).tolist()
    axes = (np.ptp(box, axis=0) / 2.4).astype(int).tolist()
    cv2.ellipse(image, centre, axes, 0, 0, 360, (240,) * 3, 2, cv2.LINE_AA)
    return image, text, ground_truth.corners


@pytest.mark.parametrize("crops", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_training_on_base_learns_new_plates_and_retains_old_ones(crops, run_plates_cli, reader):
    Path("site").mkdir()
    for image, text, corners in map(generate_site_image, range(10)):
        save_image(f"site/{text}.png", rectify_quad(image, corners, (136, 44)) if crops else image)
    # At --size 1 the reduced sets are fitted again, which is slow, so only one case uses it.
    run_plates_cli(
        "train", "site", "--out", "site.plates", "--quiet", "--size", "0.4" if crops else "1"
    )
    trained, held_out = (
        PlateReader("site.plates"),
        [generate_site_image(seed)[:2] for seed in range(20, 30)],
    )
    correct_before, correct_after = (
        sum([plate.text for plate in current.read(image)] == [text] for image, text in held_out)
        for current in (reader, trained)
    )
    assert correct_before <= 2
    assert correct_after >= 9
    assert (trained.model.provinces.sketch is None) == crops
    image, ground_truth = generate_photo(4, seed=1)
    assert {plate.text for plate in trained.read(image)} == {plate.text for plate in ground_truth}


@pytest.mark.slow
def test_training_from_character_directories_learns_new_glyph(run_plates_cli):
    Path("characters/琼").mkdir(parents=True)
    for seed in range(20):
        image, _, corners = generate_site_image(seed)
        box = project_points(corners[None], PLATE_TYPES["blue"].layout.boxes[0])[0]
        save_image(f"characters/琼/{seed}.png", rectify_quad(image, box, (20, 40)))
    run_plates_cli(
        "train",
        "characters",
        "--out",
        "site.plates",
        "--quiet",
        "--size",
        "0.4",
        "--multiclass",
        "tree",
    )
    image, text, _ = generate_site_image(50)
    assert PlateReader("site.plates").read(image)[0].text == text


CUSTOM_PLATE_TYPE_TOML = """
[layouts.yard]
size = [400, 140]
mark = [105, 70, 5]
slots = [[55, 70, 60, 90], [155, 70, 50, 90],
         [220, 70, 50, 90], [285, 70, 50, 90], [350, 70, 50, 90]]

[kinds.yard]
layout = "yard"
colour = "orange"
ink = "dark"
paper = [[240, 120, 30], [240, 120, 30]]
patterns = { "场dddd" = 1 }
share = 0.2
"""


def test_training_from_scratch_learns_custom_plate_type(run_plates_cli):
    Path("site").mkdir()
    for seed in range(12):
        image, (ground_truth,) = generate_photo(1, size=(480, 320), seed=seed)
        save_image(f"site/{ground_truth.text}.jpg", image)
    Path("kinds.toml").write_text(
        (DATA_DIRECTORY / "kinds-1.toml").read_text("utf-8") + CUSTOM_PLATE_TYPE_TOML, "utf-8"
    )
    options = ["site", "--kinds", "kinds.toml", "--size", "0.05", "--out", "new.plates", "--quiet"]
    assert "needs --from-scratch" in run_plates_cli("train", *options, expected_status=1).err
    run_plates_cli("train", *options, "--from-scratch")
    Path("kinds.toml").unlink()
    reader = PlateReader("new.plates")
    cases = [generate_photo(["blue"], size=(480, 320), seed=seed) for seed in range(20, 40)]
    results = reader.read_batch(image for image, _ in cases)
    correct_count = sum(
        [plate.text for plate in plates] == [ground_truth.text]
        for plates, (_, (ground_truth,)) in zip(results, cases, strict=True)
    )
    assert correct_count >= 12

    rng, plate_type = np.random.default_rng(0), reader.model.catalogue.kinds["yard"]
    glyphs = Glyphs.from_fonts(alphabet="场")
    Path("yard").mkdir()
    for number in range(1023, 9999, 997):
        plate_image = draw_plate(rng, glyphs, plate_type, f"场{number}")
        save_image(f"yard/场{number}.png", cv2.GaussianBlur(plate_image, (0, 0), 1))
    scores = json.loads(run_plates_cli("evaluate", "yard", "--model", "new.plates", "--json").out)
    assert scores["plate_accuracy"] >= 0.7


@pytest.mark.slow
def test_tuning_writes_settings_that_training_applies(run_plates_cli):
    Path("site").mkdir()
    for seed in range(25):
        image, (ground_truth,) = generate_photo(["green"], size=(480, 320), seed=seed)
        save_image(f"site/{ground_truth.text}.jpg", image)
    run_plates_cli(
        "tune",
        "site",
        "-o",
        "best.json",
        "--plot",
        "plot.png",
        "--rounds",
        "2",
        "--particles",
        "4",
        "-q",
    )
    settings = json.loads(Path("best.json").read_text())
    assert {path.name for path in Path().iterdir()} == {"site", "best.json", "plot.png"}
    run_plates_cli(
        "train", "site", "--settings", "best.json", "--size", "0.15", "-o", "tuned.plates", "-q"
    )
    reader = PlateReader("tuned.plates")
    symbols = reader.model.symbols
    C = symbols.svm.parameters.C
    assert (symbols.descriptor.hog.bins, C) == (settings["bins"], settings["C"])
    assert reader.read(image)[0].text == ground_truth.text


def test_tuning_resumes_only_with_same_images(run_plates_cli, monkeypatch, sample_image):
    arguments = ["tune", ".", "--out=best.json", "--rounds=1", "--particles=2", "--folds=2", "-q"]
    save_image("京A12345_copy.png", sample_image)
    save_image("京A12345.png", sample_image)
    with monkeypatch.context() as patch:
        patch.setattr(plates_tune, "write_settings", Mock(side_effect=OSError("disk full")))
        run_plates_cli(*arguments, expected_status=1)
    save_image("京A12345.png", sample_image | 1)
    assert "other data" in run_plates_cli(*arguments, expected_status=1).err
    save_image("京A12345.png", sample_image)
    monkeypatch.setattr(CharacterClassifiers, "fit", Mock(side_effect=AssertionError))
    run_plates_cli(*arguments)


@pytest.mark.slow
def test_training_inherits_base_settings_unless_overridden(run_plates_cli):
    Path("site").mkdir()
    image, (ground_truth,) = generate_photo(1, size=(480, 320), seed=1)
    save_image(f"site/{ground_truth.text}.jpg", image)
    Path("s.json").write_text('{"bins": 12, "C": 3, "gamma": 0.7}')
    base_options = ["site", "--size", "0.02", "-q", "-o"]
    run_plates_cli(
        "train", *base_options, "ovo.plates", "--multiclass", "ovo", "--settings", "s.json"
    )
    run_plates_cli("train", *base_options, "inherited.plates", "--base", "ovo.plates")
    run_plates_cli(
        "train", *base_options, "ovr.plates", "--base", "ovo.plates", "--multiclass", "ovr"
    )
    svms = [PlateReader(f"{name}.plates").model.symbols.svm for name in ("ovo", "inherited", "ovr")]
    actual = [(svm.strategy.name, svm.parameters.C, svm.kernel.gamma) for svm in svms]
    assert actual == [("ovo", 3, 0.7), ("ovo", 3, 0.7), ("ovr", 3, 0.7)]


def test_tuning_estimator_matches_training_classifiers():
    def create_context():
        return TrainingContext(get_packaged_glyphs())

    samples, settings = create_context().generate_samples(60), {"bins": 7, "C": 2.0, "gamma": 0.4}
    windows = TuningWindows(create_context(), samples, [], 10_000)
    tuned = CharacterClassifiers(windows, **settings)
    tuned.fit(np.arange(len(windows.labels))[:, None], windows.labels)
    for name, svm in tuned.models_.items():
        config = DEFAULT_CONFIGS[name].replace_settings(**settings)
        mask = windows.classifier_names == name
        examples = build_character_examples(
            create_context(), samples, {name: config.descriptor}, {name: 10_000}
        )
        expected = train_classifier([], config, examples[name], "auto").svm
        assert (svm.parameters, svm.shape) == (expected.parameters, expected.shape)
        assert sorted(windows.labels[mask]) == sorted(examples[name].labels)
        assert (svm.strategy.name, svm.labels[0]) == ("ovr", "")
    assert len(tuned.models_) == 2
