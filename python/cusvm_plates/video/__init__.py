"""Traffic video: one record a vehicle."""

from cusvm_plates import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(
    __name__,
    {
        "._reader": "VideoReader",
        "._records": "VehicleRecord",
        "._source": "VideoError",
        "._generated": "generate_traffic",
    },
)
