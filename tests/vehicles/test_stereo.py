import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from cusvm_plates import StereoPair, StereoRig
from cusvm_plates.files import save_image
from cusvm_plates.vehicles._rig import Camera
from numpy.testing import assert_allclose

from tests.vehicles.stereo_renderer import (
    BASELINE_METRES,
    CAMERA_MATRIX,
    get_mask_box,
    render_stereo_pair,
)

RECTIFIED_RIG = StereoRig.rectified(500, BASELINE_METRES, (320, 150))
UNRECTIFIED_RIG = StereoRig(
    Camera(CAMERA_MATRIX, np.array([-0.1, 0.02, 0, 0, 0])),
    Camera(np.array([[506.0, 0, 324], [0, 506, 147], [0, 0, 1]]), np.array([-0.07, 0, 0, 0, 0])),
    cv2.Rodrigues(np.array([0.01, 0.015, -0.008]))[0],
    np.array([-BASELINE_METRES, 0.01, 0.005]),
)
CAR_SIZE = (4.4, 1.8, 1.5)
KITTI_CALIBRATION = "P2: 500 0 320 25 0 500 150 0 0 0 1 0\nP3: 500 0 320 -225 0 500 150 0 0 0 1 0\n"


def measure_box(size, distance, rig=RECTIFIED_RIG, **render_options):
    left, right, mask = render_stereo_pair(size, distance, rig=rig, **render_options)
    return StereoPair(left, right, rig).measure(get_mask_box(mask))


@pytest.mark.parametrize(
    ("size", "distance"),
    [((3, 1.6, 1.5), 8), (CAR_SIZE, 9), ((8, 2.4, 3), 13), ((12, 2.5, 3.6), 17)],
)
def test_measure_side_view_returns_length_and_height(size, distance):
    actual = measure_box(size, distance)
    assert_allclose([actual.length, actual.height], size[::2], rtol=0.05)
    assert actual.unseen == ("width",)


def test_measure_end_view_returns_width_and_height():
    actual = measure_box(CAR_SIZE, 11, yaw=90)
    assert_allclose([actual.width, actual.height], CAR_SIZE[1:], rtol=0.07)
    assert actual.unseen == ("length",)


def test_measure_oblique_view_returns_all_dimensions():
    actual = measure_box(CAR_SIZE, 10, yaw=45)
    assert_allclose([actual.length, actual.width, actual.height], CAR_SIZE, rtol=0.1)


def test_measure_vehicle_beyond_image_border_has_no_length():
    assert measure_box((12, 2.5, 2), 9).unseen == ("length", "width")


@pytest.mark.parametrize(
    ("yaw", "other_box", "expected_unseen"),
    [
        (0, ((3, 1, 1.6), (2, 0, 7)), "length width"),  # in front of the right end
        (0, ((3, 1, 1.6), (-2, 0, 7)), "length width"),
        (0, ((4, 1, 2), (-1.6, 0, 7)), "length width"),  # in front of most of the vehicle
        (0, ((0.3, 0.3, 3), (0.4, 0, 7)), "length width"),  # a post
        (0, ((9, 0.3, 1), (0, -1.2, 7)), "width height"),  # a beam in front of the roof
        (0, ((3, 1, 1.6), (3, 0, 14)), "width"),  # behind the vehicle
        (0, ((2, 1, 1.6), (3.3, 0, 7)), "width"),  # nearer, but not overlapping
        (90, ((2, 1, 1.6), (1.3, 0, 6)), "length width"),
        (45, ((2, 0.5, 1.8), (-1.6, 0, 6.5)), "length"),
        (45, ((2, 0.5, 1.8), (2.1, 0, 6.5)), "width"),
    ],
)
def test_measure_partial_occlusion_returns_only_visible_dimensions(yaw, other_box, expected_unseen):
    actual = measure_box(CAR_SIZE, 10, yaw=yaw, other_box=other_box)
    assert actual.unseen == tuple(expected_unseen.split())
    for value, expected in zip((actual.length, actual.width, actual.height), CAR_SIZE, strict=True):
        assert value is None or value == pytest.approx(expected, rel=0.1)


def test_measure_unrectified_rig_returns_length_and_height():
    actual = measure_box(CAR_SIZE, 9, rig=UNRECTIFIED_RIG)
    assert_allclose([actual.length, actual.height], CAR_SIZE[::2], rtol=0.05)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_rig_load_split_opencv_files_converts_millimetres(suffix, tmp_path):
    entries_by_file = {
        "intrinsics": dict(
            zip(
                ("M1", "D1", "M2", "D2"),
                (*UNRECTIFIED_RIG.left, *UNRECTIFIED_RIG.right),
                strict=True,
            )
        ),
        "extrinsics": {"R": UNRECTIFIED_RIG.rotation, "T": 1000 * UNRECTIFIED_RIG.translation},
    }
    paths = [tmp_path / f"{name}.{suffix}" for name in entries_by_file]
    for path, entries in zip(paths, entries_by_file.values(), strict=True):
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        for name, value in entries.items():
            storage.write(name, np.atleast_2d(value))
        storage.release()
    rig = StereoRig.load(*paths, unit="mm")
    assert_allclose(rig.translation, UNRECTIFIED_RIG.translation)
    assert_allclose(rig.right.matrix, UNRECTIFIED_RIG.right.matrix)
    with pytest.raises(ValueError, match="specify their unit"):
        StereoRig.load(*paths)
    comment = {"xml": "<!-- gate\n3 -->\n", "json": "// gate 3\n"}.get(suffix, "# gate\n\n# 3\n")
    paths[0].write_text(comment + paths[0].read_text())
    paths[1].write_text(comment + re.sub(r"%YAML.*|<\?xml.*", "", paths[1].read_text()))
    assert_allclose(StereoRig.load(*paths, unit="mm").translation, UNRECTIFIED_RIG.translation)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither P2 and P3"),
        (KITTI_CALIBRATION.replace(" 25 ", " "), "P2 has 11 numbers"),
        (KITTI_CALIBRATION.replace("-225", "275"), "not to the right"),
        (KITTI_CALIBRATION.replace("500", "0"), "focal length"),
        ("%YAML:1.0\nM1: [", "cannot parse"),
    ],
)
def test_rig_load_invalid_calibration_raises_value_error(text, message, tmp_path):
    (tmp_path / "calib.txt").write_text(text)
    with pytest.raises(ValueError, match=f"calib.txt: .*{message}"):
        StereoRig.load(tmp_path / "calib.txt")


def test_measure_command_prints_sizes_and_reports_errors(run_plates_cli):
    left, right, mask = render_stereo_pair(CAR_SIZE, 9)
    for name, image in {"l": left, "r": right, "mask": mask * np.uint8(255)}.items():
        save_image(f"{name}.png", image)
    Path("calib.txt").write_text(KITTI_CALIBRATION)
    options = ["--calibration", "calib.txt", "--mask", "mask.png"]
    result = run_plates_cli(
        "measure", "l.png", "r.png", *options, "--box", 9, 9, 9, 9, expected_status=1
    )
    _, length, width, height, _, actual_unseen = result.out.splitlines()[1].split(",")
    assert_allclose([float(length), float(height)], CAR_SIZE[::2], rtol=0.05)
    assert (width, actual_unseen) == ("", "width")
    assert "vehicle 2: The box or mask contains no pixel" in result.err
    assert "swapped" in run_plates_cli("measure", "r.png", "l.png", *options, expected_status=1).err
