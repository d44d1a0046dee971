from ._encoding import get_container_format, open_video_writer
from ._frame import Frame, FrameTime
from ._input import VideoError
from ._source import VIDEO_SUFFIXES, Source, SourceLike

__all__ = [
    "VIDEO_SUFFIXES",
    "Frame",
    "FrameTime",
    "Source",
    "SourceLike",
    "VideoError",
    "get_container_format",
    "open_video_writer",
]
