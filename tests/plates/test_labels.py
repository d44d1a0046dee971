"""Label tables for images with several plates, and the forced alignment of those labels."""

from pathlib import Path

import numpy as np
import pytest
from cusvm_plates import generate_photo
from cusvm_plates.files import save_image
from cusvm_plates.plates import load_labelled_images
from cusvm_plates.plates.training.forced_alignment import align_labels

A = "京A12345"
B = "沪AD12345"
C = "苏E1234学"
TEXTS = (A, B, C)
BACKGROUND_CORNERS = "10 10 110 10 110 40 10 40"


@pytest.fixture
def label_loader(tmp_path, monkeypatch):
    """A function that writes and loads (plate, corners) rows for an image of plates A, B and C.

    In a corners cell, {0}, {1} and {2} are replaced by the true corners of those plates.
    """
    monkeypatch.chdir(tmp_path)
    image, ground_truth = generate_photo(TEXTS)
    save_image("a.png", image)
    corners = [" ".join(f"{value:.1f}" for value in plate.corners.flat) for plate in ground_truth]

    def load_rows(*rows):
        lines = [f"a.png,{plates},{quads.format(*corners)}" for plates, quads in rows]
        Path("labels.csv").write_text("\n".join(["file,plate,corners", *lines]), "utf-8")
        (labelled,) = load_labelled_images("labels.csv")
        return labelled

    return load_rows


@pytest.mark.parametrize(
    ("rows", "expected_has_corners"),
    [
        ([(f"{A}|{B}|{C}", "{0}|{1} | {2}")], [True, True, True]),
        ([(f"{A}|{B}|{C}", "{0}")], [True, False, False]),
        ([(f"{A}|{B}|{C}", "|{1}|")], [False, True, False]),
        ([(f"{A}|{B}|{C}", "")], [False, False, False]),
        ([(A, ""), (B, "{1}"), (C, "{2}")], [False, True, True]),
        ([(f"{A}|{B}|{C}", f"{{1}}|{BACKGROUND_CORNERS}|{{2}}")], [True, True, True]),
    ],
    ids=["all", "first", "second", "none", "row per plate", "wrong positions"],
)
def test_align_labels_with_any_corners_finds_all_plates(
    rows, expected_has_corners, label_loader, reader
):
    labelled = label_loader(*rows)
    assert [corners is not None for _, corners in labelled.plates] == expected_has_corners
    result = align_labels(np.random.default_rng(0), reader.model, labelled)
    assert sorted(sample.text for sample in result.samples) == sorted(TEXTS)
    assert result.background is not None


@pytest.mark.slow
def test_train_label_similar_to_another_plate_is_reported_missing(label_loader, run_plates_cli):
    label_loader((f"京A12346|{A}|{B}|{C}", ""))
    output = run_plates_cli("train", "labels.csv", "--size", "0.05", "--out", "m.plates", "--quiet")
    assert "1 of 4 labelled plates" in output.err
    assert "京A12346 in a.png" in output.err


@pytest.mark.parametrize("corners", ["{0}|{1}", "1 2 3"])
def test_label_table_with_invalid_corners_raises(corners, label_loader):
    with pytest.raises(ValueError, match=r"line 2.*corners"):
        label_loader((A, corners))
