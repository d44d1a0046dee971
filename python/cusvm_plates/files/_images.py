"""Conversion of paths, encoded bytes, arrays and Pillow images to 8-bit BGR images and masks."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from cusvm_plates._public import set_module
from cusvm_plates.files._atomic import PathLike, atomic_write
from cusvm_plates.files._image_formats import apply_exif_orientation, open_image, strip_metadata
from cusvm_plates.hardware import to_host

MAX_IMAGE_PIXELS = 100_000_000
type ImageLike = np.ndarray | PathLike | bytes | bytearray | memoryview | Image.Image


@set_module("cusvm_plates")
class ImageError(ValueError):
    """An image cannot be read. The message gives its name and the cause."""


@set_module("cusvm_plates.files")
class ImageTooLargeError(ImageError):
    """An image has more than MAX_IMAGE_PIXELS pixels."""


def load_image(source: ImageLike) -> np.ndarray:
    """Return a uint8 BGR array of shape (height, width, 3)."""
    pixels = _load_pixels(source)
    if pixels.shape[2:] == (4,):  # composite over white, as image viewers do
        alpha = cv2.cvtColor(pixels[..., 3], cv2.COLOR_GRAY2BGR)
        return 255 - cv2.multiply(255 - pixels[..., :3], alpha, scale=1 / 255)
    pixels = np.ascontiguousarray(pixels)
    return pixels if pixels.shape[2:] == (3,) else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)


def load_mask(source: ImageLike) -> np.ndarray:
    """Return the foreground as a boolean array of shape (height, width).

    The foreground is the opaque pixels of an image with transparency. Otherwise it is the bright
    pixels, or the dark ones if the entire border is bright.
    """
    channels = np.atleast_3d(_load_pixels(source))
    has_transparency = channels.shape[2] == 4 and channels[..., 3].min() < 128
    intensities = channels[..., 3] if has_transparency else channels[..., :3].max(axis=2)
    mask = intensities > intensities.max() // 2
    has_bright_border = mask[[0, -1]].all() and mask[:, [0, -1]].all() and not mask.all()
    return np.asarray(~mask if has_bright_border and not has_transparency else mask)


def is_mask(source: ImageLike) -> bool:
    """Return whether the image has transparency, or is binary except for antialiased edges."""
    channels = np.atleast_3d(_load_pixels(source))
    if channels.shape[2] == 4 and channels[..., 3].min() < 128:
        return True
    intensities = channels[..., :3].max(axis=2)
    low, high = int(intensities.min()), int(intensities.max())
    is_intermediate = abs(intensities - (low + high) / 2) < 0.42 * (high - low)
    return bool(low <= high // 2 and is_intermediate.mean() < 0.1)


def _load_pixels(source: ImageLike) -> np.ndarray:
    """Return a uint8 greyscale, BGR or BGRA array of shape (height, width[, channels])."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode_image(io.BytesIO(source), "The image")
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as stream:
            # Each attempt to decode rewinds the stream, which a pipe does not allow.
            seekable_stream = stream if stream.seekable() else io.BytesIO(stream.read())
            return _decode_image(seekable_stream, os.fspath(source))
    if isinstance(source, Image.Image):
        return _convert_pillow_image(source)
    if source is None:
        raise ImageError("The image is None, which cv2.imread returns for a file it cannot read.")
    return _convert_array(np.asarray(to_host(source)))


def _check_image_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise ImageTooLargeError(
            f"{name} has {width} x {height} pixels; the limit is 100 megapixels."
        )


def read_pixel_count(content: bytes) -> int:
    """Return the pixel count of an encoded image, reading only its header."""
    return _read_with_retry(
        io.BytesIO(content), "The image", lambda image, _: image.width * image.height
    )


def _decode_image(stream: BinaryIO, name: str) -> np.ndarray:
    def decode_pixels(image: Image.Image, is_stripped: bool) -> np.ndarray:
        # Some cameras omit the last bytes of a JPEG. The decoder fills missing blocks with grey
        # (128), so a grey row 32 pixels from the bottom means that more is missing.
        has_added_end_marker = is_stripped and image.format == "JPEG"
        if has_added_end_marker and (np.asarray(image)[-min(image.height, 32)] == 128).all():
            raise OSError("the file is truncated")
        return _convert_pillow_image(image)

    return _read_with_retry(stream, name, decode_pixels)


def _read_with_retry[Result](
    stream: BinaryIO, name: str, read: Callable[[Image.Image, bool], Result]
) -> Result:
    """Return `read(image, is_stripped)`. If that fails, retry with the metadata stripped."""
    errors = []
    for is_stripped in (False, True):
        try:
            if is_stripped:
                stream.seek(0)
                stream = strip_metadata(stream)
            image = open_image(stream)
            _check_image_size(name, *image.size)
            return read(image, is_stripped)
        except (ImageError, MemoryError):
            raise
        except Image.DecompressionBombError:
            raise ImageTooLargeError(f"{name} has more than the limit of 100 megapixels.") from None
        except Exception as error:  # each Pillow decoder has its own exception types
            errors.append(error)
    if isinstance(errors[0], UnidentifiedImageError):
        raise ImageError(f"{name} is not an image in a known format, such as JPEG, PNG or HEIC.")
    raise ImageError(f"{name} is damaged: {errors[0]}")


def _convert_pillow_image(image: Image.Image) -> np.ndarray:
    image = apply_exif_orientation(image)
    if image.mode.startswith(("I", "F")):
        return _convert_array(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return _convert_array(
        cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA if mode == "RGBA" else cv2.COLOR_RGB2BGR)
    )


def _convert_array(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.size == 0:
        raise ImageError(
            f"Expected a grey, BGR or BGRA image; got an array of shape {pixels.shape}."
        )
    _check_image_size("The image", pixels.shape[1], pixels.shape[0])
    # An all-zero alpha channel is padding, as in many 32-bit files.
    if pixels.shape[2:] == (4,) and not pixels[..., 3].any():
        pixels = pixels[..., :3]
    return pixels if pixels.dtype == np.uint8 else _to_uint8(pixels)


def _to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Rescale to uint8. The range is inferred, because cameras store 10 or 12 bits in 16."""
    if pixels.dtype.kind not in "biuf" or not np.isfinite(pixels).all():
        raise ImageError(f"The image's values must be finite numbers; got {pixels.dtype}.")
    channels = np.atleast_3d(pixels).astype(np.float32).clip(0, None)
    for channel_group in (channels[..., :3], channels[..., 3:]):
        max_value = float(channel_group.max(initial=0))
        channel_group *= 255 / (1 if max_value <= 1 else max(max_value, 255))
    return np.asarray(channels.round().astype(np.uint8))


def save_image(path: PathLike, image: np.ndarray) -> None:
    with atomic_write(path) as file:
        file.write(cv2.imencode(Path(path).suffix, image)[1].tobytes())
