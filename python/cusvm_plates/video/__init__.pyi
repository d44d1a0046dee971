from ._motion import MIN_SIZE, vehicle_views
from ._reader import VideoReader
from ._records import VehicleRecord, open_record_writer
from ._synthetic import generate_traffic
from ._verdicts import evidence, type_of
from .io import VIDEO_SUFFIXES, Source, VideoError

__all__ = [
    "MIN_SIZE",
    "VIDEO_SUFFIXES",
    "Source",
    "VehicleRecord",
    "VideoError",
    "VideoReader",
    "evidence",
    "generate_traffic",
    "open_record_writer",
    "type_of",
    "vehicle_views",
]
