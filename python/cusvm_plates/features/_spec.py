"""HOG parameters in the form that the extension takes. csrc/vision/hog.hpp has the formulas."""

from typing import NamedTuple

from cusvm_plates._public import set_module

MAX_HOG_BINS = 64


@set_module("cusvm_plates.features")
class HogSpec(NamedTuple):
    """Histograms are divided by `local * nearby_energy + overall * image_energy + floor`.

    A cell's energy is the sum of its bins. `nearby_energy` is the mean over the surrounding 3 x 3
    cells, and `image_energy` the mean over all cells.
    """

    bins: int  # number of orientation bins
    cell: int  # side length of a cell, in pixels
    signed: bool = True  # whether orientations span 360 degrees instead of 180
    local: float = 1.0
    overall: float = 0.5
    floor: float = 0.05  # in grey levels per pixel
