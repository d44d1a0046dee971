from ._hog import HOG
from ._moments import BoundaryMoments
from ._outlines import extract_polygon, resample_contours
from ._profile import PROFILE_BAND_COUNT, PROFILE_ORIENTATION_COUNT, ShapeProfile
from ._spec import MAX_HOG_BINS, HogSpec

__all__ = [
    "HOG",
    "MAX_HOG_BINS",
    "PROFILE_BAND_COUNT",
    "PROFILE_ORIENTATION_COUNT",
    "BoundaryMoments",
    "HogSpec",
    "ShapeProfile",
    "extract_polygon",
    "resample_contours",
]
