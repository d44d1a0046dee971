import os
import shutil
from pathlib import Path

import cv2
import pytest
from cusvm_plates.plates import DEFAULT_MODEL_PATH

from tests.conftest import FIXTURE_DIRECTORY


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "train set.zip --out set.zip",
        "train set --out set/labels.csv",
        "train set/labels.csv --out set/a.png",
        "train set --base m.plates --out ./m.plates",
        "train set --settings t.csv --out t.csv",
        "train --characters glyphs --out glyphs/A/1.png",
        "tune set.zip --out link",
        "tune set --out settings --plot set/a.png",
        "evaluate set --sheet set/a.png",
        "read set/a.png a.plates.jpg --annotate .",
        "types train glyphs --out glyphs/A/1.png",
        "vehicles train t.csv --out hard",
        "vehicles classify t.csv --model m --out m",
        "vehicles classify t.csv --model m --out t.csv",
    ],
)
def test_command_output_same_as_input_is_rejected(arguments, run_plates_cli, sample_image):
    for name in ("set/a.png", "glyphs/A/1.png", "a.plates.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(name, sample_image)
    Path("set/labels.csv").write_text("file,plate\na.png,京A12345\n", "utf-8")
    Path("t.csv").write_text("length,width,height\n4,2,1.5\n")
    shutil.make_archive("set", "zip", "set")
    shutil.copy(FIXTURE_DIRECTORY / "fleet_v1.sizes", "m")
    shutil.copy(DEFAULT_MODEL_PATH, "m.plates")
    os.symlink("set.zip", "link")
    os.link("t.csv", "hard")
    expected = read_all_files()
    assert "would replace its source" in run_plates_cli(*arguments.split(), expected_status=1).err
    assert read_all_files() == expected


def test_evaluate_existing_output_in_input_directory_is_replaced(run_plates_cli, sample_image):
    cv2.imwrite("a.png", sample_image)
    Path("labels.csv").write_text("file,plate\na.png,京A12346\n", "utf-8")
    Path("sheet.png").write_text("old")
    run_plates_cli("evaluate", ".", "--sheet", "sheet.png")
    assert cv2.imread("sheet.png").size
