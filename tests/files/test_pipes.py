"""An image that comes through a pipe gives the same result as its file."""

import os
import threading
from pathlib import Path

import pytest
from cusvm_plates import PlateReader
from cusvm_plates.files import load_image
from numpy.testing import assert_array_equal

from tests.files.test_images import encode_image

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires POSIX pipes")


@pytest.fixture
def make_fifo(tmp_path):
    def start_writer(content):
        os.mkfifo(path := tmp_path / "fifo")
        threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
        return path

    return start_writer


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "TGA", "HEIF", "AVIF"]
)
def test_load_image_from_pipe_matches_bytes(format, make_fifo, sample_image):
    content = encode_image(sample_image[:64, :64], format)
    assert_array_equal(load_image(make_fifo(content)), load_image(content))


def test_reader_reads_jpeg_without_end_marker_from_pipe(make_fifo, sample_image):
    path = make_fifo(encode_image(sample_image, "JPEG")[:-2])
    assert [plate.text for plate in PlateReader().read(path)] == ["京A12345"]


@pytest.mark.parametrize("command", ["read --csv", "read --explain --csv", "types classify"])
def test_command_reads_image_from_pipe(command, make_fifo, run_plates_cli, sample_image):
    Path("regular").write_bytes(content := encode_image(sample_image, "BMP"))
    expected = run_plates_cli(*command.split(), "regular").out
    path = str(make_fifo(content))
    assert run_plates_cli(*command.split(), path).out == expected.replace("regular", path)


@pytest.mark.parametrize("command", ["train", "tune"])
def test_training_command_rejects_pipe(command, run_plates_cli):
    os.mkfifo("京A12345.png")
    assert (
        "is a pipe"
        in run_plates_cli(command, "--out", "model", "京A12345.png", expected_status=1).err
    )
