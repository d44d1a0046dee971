"""Features of images and shapes."""

from cusvm_plates import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(
    __name__, {"._hog": "HOG", "._moments": "BoundaryMoments", "._profile": "ShapeProfile"}
)
