from . import features, optimize, plates, rbf, svm, tuning, vehicles, video
from .engine import ClassTree
from .features import HOG, BoundaryMoments, ShapeProfile
from .files import ImageError
from .patch import load_ipython_extension, patch_sklearn, unload_ipython_extension, unpatch_sklearn
from .plates import Character, Plate, PlateReader, generate_photo
from .rbf import RBFNetworkClassifier
from .svm import (
    GPUSVC,
    GPUSVDD,
    GPUSVR,
    GPULinearSVC,
    GPULinearSVR,
    GPUNuSVC,
    GPUNuSVR,
    GPUOneClassSVM,
    from_sklearn,
    load,
    to_sklearn,
)
from .tuning import GPUSVCCV, GPUSVRCV, SwarmSearchCV
from .vehicles import (
    SizeVerdict,
    StereoPair,
    StereoRig,
    VehicleImageClassifier,
    VehicleSize,
    VehicleSizeClassifier,
    VehicleTypeClassifier,
    generate_silhouette,
)
from .video import VehicleRecord, VideoError, VideoReader, generate_traffic

__version__: str
__all__ = [
    "GPUSVC",
    "GPUSVCCV",
    "GPUSVDD",
    "GPUSVR",
    "GPUSVRCV",
    "HOG",
    "BoundaryMoments",
    "Character",
    "ClassTree",
    "GPULinearSVC",
    "GPULinearSVR",
    "GPUNuSVC",
    "GPUNuSVR",
    "GPUOneClassSVM",
    "ImageError",
    "Plate",
    "PlateReader",
    "RBFNetworkClassifier",
    "ShapeProfile",
    "SizeVerdict",
    "StereoPair",
    "StereoRig",
    "SwarmSearchCV",
    "VehicleImageClassifier",
    "VehicleRecord",
    "VehicleSize",
    "VehicleSizeClassifier",
    "VehicleTypeClassifier",
    "VideoError",
    "VideoReader",
    "features",
    "from_sklearn",
    "generate_photo",
    "generate_silhouette",
    "generate_traffic",
    "load",
    "load_ipython_extension",
    "optimize",
    "patch_sklearn",
    "plates",
    "rbf",
    "svm",
    "to_sklearn",
    "tuning",
    "unload_ipython_extension",
    "unpatch_sklearn",
    "vehicles",
    "video",
]
