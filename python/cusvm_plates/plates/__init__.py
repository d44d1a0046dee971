"""Reads Chinese number plates with HOG features and SVMs."""

from cusvm_plates import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(
    __name__,
    {
        "._reader": "PlateReader",
        "._results": "Plate Character",
        "cusvm_plates._images": "ImageError",
        ".render.photos": "generate_photo",
    },
)
