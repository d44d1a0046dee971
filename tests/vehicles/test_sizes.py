import csv
import io
from pathlib import Path

import numpy as np
import pytest
from cusvm_plates import VehicleSizeClassifier
from cusvm_plates.vehicles._size_classes import cluster_sizes
from cusvm_plates.vehicles._size_table import read_sizes
from numpy.testing import assert_allclose

from tests.conftest import FIXTURE_DIRECTORY

MEAN_SIZES = {"small": (4.2, 1.8, 1.5), "medium": (7.5, 2.2, 2.8), "large": (12.5, 2.5, 3.6)}


def make_fleet(count_per_class, seed=0):
    labels = np.repeat(list(MEAN_SIZES), count_per_class)
    factors = np.random.default_rng(seed).uniform(0.9, 1.1, (len(labels), 3))
    return (np.array([MEAN_SIZES[label] for label in labels]) * factors).round(2), labels


def write_table(name, sizes, labels):
    rows = (",".join(map(str, [*size, tag])) for size, tag in zip(sizes, labels, strict=True))
    Path(name).write_text("\n".join(["length,width,height,tag", *rows]))


def test_fit_without_labels_recovers_size_classes(device):
    model = VehicleSizeClassifier(device=device).fit(make_fleet(10)[0])
    assert model.score(*make_fleet(100, seed=1)) == 1


def test_cluster_sizes_single_outlier_forms_no_cluster():
    sizes, labels = make_fleet(400)
    assert (cluster_sizes(np.r_[sizes, [[190, 2.4, 3.4]]])[:-1] == labels).all()


def test_judge_overlapping_classes_returns_each_status():
    lengths = {"a": (3, 7), "b": (6, 9), "c": (8.5, 12), "wide": (8.6, 15)}
    rows = [
        ([length, 2, 2], name) for name, length_range in lengths.items() for length in length_range
    ]
    model = VehicleSizeClassifier().fit(*map(np.array, zip(*rows, strict=True)))
    assert model.judge([[length, 2, 2] for length in (4, 6.9, 8.9, 1)]) == [
        ("a", "clear", ("a",)),
        ("b", "resolved", ("a", "b")),
        ("c", "conflict", ("b", "c", "wide")),
        ("a", "unclaimed", ()),
    ]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([[4, 2]] * 4, "must have 3 columns .*; got 2"),
        ([[4200, 1800, 1500]] * 4, "No vehicle measures 4200 x 1800 x 1500"),
        ([[4, 2, 1]] * 4, "three different sizes"),
    ],
)
def test_fit_invalid_sizes_raises_value_error(sizes, message):
    with pytest.raises(ValueError, match=message):
        VehicleSizeClassifier().fit(sizes)


def test_load_current_and_version_1_files_preserves_verdicts(tmp_path):
    model, sizes = VehicleSizeClassifier().fit(*make_fleet(10)), make_fleet(30, seed=1)[0]
    model.save(tmp_path / "model")
    for path in (tmp_path / "model", FIXTURE_DIRECTORY / "fleet_v1.sizes"):
        assert VehicleSizeClassifier.load(path).judge(sizes) == model.judge(sizes)


@pytest.mark.parametrize(
    "text",
    [
        "length_m,width_m,height_m\n4.2,1.8,1.5\n",
        "\ufeffGate 3;;\r\n\r\nHeight;WIDTH; Length\r\n1,5;1,8;4,2\r\n;;\r\n",
        "Length (mm)\tWidth [cm]\theight\n4200\t180\t1.5",
    ],
)
def test_read_sizes_any_dialect_and_unit_returns_metres(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert_allclose(read_sizes(tmp_path / "t.csv", [], "utf-8")[1], [[4.2, 1.8, 1.5]])


def test_classify_command_declared_column_prints_mismatches(run_plates_cli):
    write_table("known.csv", *make_fleet(10))
    assert run_plates_cli("vehicles", "train", "known.csv", "-o", "m").out.startswith(
        "small: 10 vehicles"
    )
    sizes, labels = make_fleet(3, seed=1)
    labels[[0, 7]] = "SMALL."
    write_table("today.csv", sizes, labels)
    options = ["--model", "m", "--declared", "Tag", "-o", "all.csv"]
    (row,) = csv.DictReader(
        io.StringIO(run_plates_cli("vehicles", "classify", "today.csv", *options).out)
    )
    assert (float(row["length"]), row["tag"], row["size_class"]) == (sizes[7, 0], "SMALL.", "large")
    assert len(Path("all.csv").read_text().splitlines()) == 10
    result = run_plates_cli("vehicles", "train", "known.csv", "-o", "known.csv", expected_status=1)
    assert "its source" in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("length,width\n4,2\n", "no column 'height'"),
        ("length,width,height\n4,2,1\n4,two,1\n", "line 3: 'width' is 'two'"),
        ("length,width,height\n4200,1800,1500\n", "length_mm"),
        ("length,width,height\n" + "4,2,1\n" * 9 + "36,18,9", "line 11: 'width' is 18 m"),
    ],
)
def test_train_command_invalid_table_reports_error(text, message, run_plates_cli):
    Path("t.csv").write_text(text)
    assert message in run_plates_cli("vehicles", "train", "t.csv", "-o", "m", expected_status=1).err
