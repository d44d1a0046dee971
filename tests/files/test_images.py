import io
import json
import struct
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from cusvm_plates import PlateReader
from cusvm_plates.files import ImageError, load_image, load_mask
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

pillow_heif.register_heif_opener()


def encode_image(pixels, format, **options):
    """Encode a BGR array with Pillow."""
    Image.fromarray(pixels[..., ::-1]).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def build_exif(*entries):
    """Return an EXIF block. Each entry is a tuple (tag, type, count, four value bytes)."""
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + fields + bytes(4)


ROTATE_90_TAG = (0x112, 3, 1, b"\x06\0\0\0")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "mistyped_tag",
    [
        (0x11A, 2, 3, b"72\0\0"),  # a resolution as text
        (0x131, 11, 1, b"\0\0\x80?"),  # the software's name as a float
        (0x128, 9, 1, b"\xff\xff\xff\xff"),  # a negative unit
        (0x8769, 4, 1, b"\xff\xff\xff\x7f"),  # a pointer past the end
        (0x8825, 2, 2, b"x\0\0\0"),  # a pointer as text
    ],
)
def test_load_image_mistyped_exif_tag_keeps_pixels_and_orientation(
    format, mistyped_tag, sample_image
):
    content = encode_image(
        np.rot90(sample_image), format, exif=build_exif(ROTATE_90_TAG, mistyped_tag), quality=95
    )
    assert np.abs(load_image(content) - sample_image.astype(int)).mean() < 8


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_load_image_exif_orientation_matches_pillow(orientation, format, sample_image):
    tags = Image.Exif()
    tags[0x112] = orientation
    expected = ImageOps.exif_transpose(
        Image.open(io.BytesIO(encode_image(sample_image, "PNG", exif=tags)))
    )
    assert_array_equal(
        load_image(encode_image(sample_image, format, exif=tags))[..., ::-1], expected
    )


def test_load_image_corrupt_metadata_is_ignored(sample_image):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("note", "word")
    wrong_checksum = encode_image(sample_image, "PNG", pnginfo=png_info).replace(b"word", b"ward")
    png_info.add_text("long", "x" * 2**21, zip=True)
    unreadable_exif = encode_image(sample_image, "PNG", exif=b"Exif\0\0rubbish")
    for content in (
        wrong_checksum,
        encode_image(sample_image, "PNG", pnginfo=png_info),
        unreadable_exif,
    ):
        assert_array_equal(load_image(content), sample_image)
    jpeg = encode_image(sample_image, "JPEG")
    for segment in (b"\xff\xe0\0\x07JFIF\0", b"\xff\xe2\0\x0eICC_PROFILE\0"):
        assert_array_equal(load_image(jpeg[:2] + segment + jpeg[2:]), load_image(jpeg))


def test_read_directory_reads_known_formats_and_lists_skipped_files(run_plates_cli, sample_image):
    Path("in").mkdir()
    formats = {"a.HEIC": "HEIF", "b.avif": "AVIF", "c.jp2": "JPEG2000", "d.tga": "TGA"}
    for name, format in formats.items():
        Path("in", name).write_bytes(encode_image(sample_image, format))
    for name in ("e.cr3", "f", "notes.txt", ".DS_Store"):
        Path("in", name).write_text("x")
    output = run_plates_cli("read", "in", "--json")
    assert [item["plates"][0]["text"] for item in json.loads(output.out)] == ["京A12345"] * 4
    assert output.err.endswith("no known format: 'e.cr3', 'f'.\n")


def test_load_image_postscript_is_rejected(sample_image):
    with pytest.raises(ImageError, match="not an image"):
        load_image(encode_image(sample_image, "EPS"))


def test_load_image_all_zero_alpha_is_ignored(sample_image):
    padded = np.dstack([sample_image, np.zeros(sample_image.shape[:2], np.uint8)])
    for source in (
        padded,
        *(cv2.imencode(suffix, padded)[1].tobytes() for suffix in (".png", ".bmp")),
    ):
        assert_array_equal(load_image(source), sample_image)
        assert_array_equal(load_mask(source), load_mask(sample_image))


def test_evaluate_zip_with_gbk_names_requires_encoding_option(run_plates_cli, sample_image):
    name = "京A12345.png".encode("gbk")
    with zipfile.ZipFile("set.zip", "w") as file:
        file.writestr("X" * len(name), encode_image(sample_image, "PNG"))
    Path("set.zip").write_bytes(Path("set.zip").read_bytes().replace(b"X" * len(name), name))
    assert (
        "names in set.zip are not UTF-8"
        in run_plates_cli("evaluate", "set.zip", expected_status=1).err
    )
    assert "1 of 1" in run_plates_cli("evaluate", "set.zip", "--encoding", "gb18030").out


@pytest.mark.parametrize("pipeline", ["default", "classic"])
@pytest.mark.parametrize("shape", [(1, 30_000), (3, 300_000), (300_000, 3)])
def test_reader_extreme_aspect_ratio_returns_no_plate(pipeline, shape):
    reader, strip = PlateReader(pipeline=pipeline), np.full(shape, 99, np.uint8)
    assert (reader.read(strip), reader.read_crop(strip)) == ([], None)
