from ._appearance import Appearance, make_thumbnail
from ._pictures import (
    CROP_MARGIN_FRACTION,
    DEFAULT_IMAGE_MODEL_PATH,
    IMAGE_METHOD,
    NON_VEHICLE_LABEL,
    VehicleImageClassifier,
)
from ._point_cloud import PointCloud, Rectifier
from ._rig import METRES_PER_UNIT, Camera, StereoRig
from ._silhouettes import generate_silhouette
from ._size_classes import SizeVerdict, VehicleSizeClassifier
from ._size_table import read_sizes
from ._stereo import VIEWS, StereoPair, VehicleSize
from ._types import (
    DEFAULT_OUTLINE_MODEL_PATH,
    OUTLINE_METHODS,
    TypeClassifier,
    VehicleTypeClassifier,
    load_type_classifier,
)

__all__ = [
    "CROP_MARGIN_FRACTION",
    "DEFAULT_IMAGE_MODEL_PATH",
    "DEFAULT_OUTLINE_MODEL_PATH",
    "IMAGE_METHOD",
    "METRES_PER_UNIT",
    "NON_VEHICLE_LABEL",
    "OUTLINE_METHODS",
    "VIEWS",
    "Appearance",
    "Camera",
    "PointCloud",
    "Rectifier",
    "SizeVerdict",
    "StereoPair",
    "StereoRig",
    "TypeClassifier",
    "VehicleImageClassifier",
    "VehicleSize",
    "VehicleSizeClassifier",
    "VehicleTypeClassifier",
    "generate_silhouette",
    "load_type_classifier",
    "make_thumbnail",
    "read_sizes",
]
