"""Pillow helpers that open images of any supported format and tolerate corrupt metadata."""

import functools
import io
import struct
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

# Pillow decodes these formats with an external program, or can only identify them.
EXCLUDED_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JPEG_START_MARKER = b"\xff\xd8"
JPEG_END_MARKER = b"\xff\xd9"
# The transposition that undoes each EXIF orientation.
EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@functools.cache
def _load_plugins() -> None:
    """Register all Pillow plugins. JPEG and PNG avoid this, as it costs several image decodes."""
    from pillow_heif import register_heif_opener

    Image.init()
    register_heif_opener(thumbnails=False)


def _list_formats() -> list[str]:
    _load_plugins()
    return [name for name in Image.ID if name not in EXCLUDED_FORMATS]


def is_image_suffix(suffix: str) -> bool:
    if suffix in (".jpg", ".jpeg", ".png"):
        return True
    formats = _list_formats()
    return Image.registered_extensions().get(suffix) in formats


def open_image(stream: BinaryIO) -> Image.Image:
    """Open an image lazily, reading only its header."""
    try:
        return Image.open(stream, formats=("JPEG", "PNG"))
    except UnidentifiedImageError:
        return Image.open(stream, formats=_list_formats())


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Return `image` rotated or flipped according to its EXIF orientation.

    Pillow's `exif_transpose` also rewrites the other tags, and fails if one has the wrong type.
    """
    image.load()
    try:
        transposition = EXIF_TRANSPOSITIONS[int(image.getexif()[ExifTags.Base.Orientation])]
    except Exception:  # corrupt EXIF data raises many exception types
        return image
    return image.transpose(transposition)


def strip_metadata(stream: BinaryIO) -> BinaryIO:
    """Return a copy of a PNG or JPEG stream without the metadata that decoding does not need.

    A JPEG also gets an end-of-image marker. For other formats, `stream` itself is returned.
    """
    signature = stream.read(len(PNG_SIGNATURE))
    content = (
        signature + stream.read()
        if signature.startswith((PNG_SIGNATURE, JPEG_START_MARKER))
        else b""
    )
    if content.startswith(PNG_SIGNATURE):
        kept_segments, offset = [PNG_SIGNATURE], len(PNG_SIGNATURE)
        while offset + 8 <= len(content):
            chunk_size, chunk_type = struct.unpack_from(">I4s", content, offset)
            if chunk_type in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
                kept_segments.append(content[offset : offset + chunk_size + 12])
            offset += chunk_size + 12
        return io.BytesIO(b"".join(kept_segments))
    if content.startswith(JPEG_START_MARKER):
        kept_segments, offset = [JPEG_START_MARKER], len(JPEG_START_MARKER)
        while b"\xff\xe0" <= content[offset : offset + 2] <= b"\xff\xef":  # APPn segments
            segment = content[
                offset : offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
            ]
            if segment[4:9] in (b"Exif\0", b"Adobe"):
                kept_segments.append(segment)
            offset += len(segment)
        return io.BytesIO(b"".join([*kept_segments, content[offset:], JPEG_END_MARKER]))
    return stream
