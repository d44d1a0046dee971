"""Opens cameras with the FFmpeg input device of each operating system."""

import errno
import sys
import time
from collections.abc import Iterator

import av
from av.container import InputContainer

# Nearly every camera supports this mode at its full rate. Otherwise Linux selects the nearest mode.
CAPTURE_OPTIONS = {"video_size": "640x480", "framerate": "30"}
POLL_INTERVAL_SECONDS = 0.002


def open_camera(camera: int | str) -> InputContainer:
    """Open a camera by its index, or by its device path on Linux."""
    if isinstance(camera, str):
        name, driver = camera, "v4l2"
    elif sys.platform == "darwin":
        name, driver = f"{camera}:none", "avfoundation"  # "none" disables audio.
    elif sys.platform == "win32":
        name, driver = f"video={_get_directshow_name(camera)}", "dshow"
    else:
        name, driver = f"/dev/video{camera}", "v4l2"
    return av.open(name, "r", format=driver, options=CAPTURE_OPTIONS)


def _get_directshow_name(camera_index: int) -> str:
    devices = av.enumerate_input_devices("dshow")
    names = [device.name for device in devices if "video" in device.media_types]
    if not 0 <= camera_index < len(names):
        raise av.error.FileNotFoundError(errno.ENOENT, f"{len(names)} were found")
    return names[camera_index]


def poll_packets(container: InputContainer, timeout: float) -> Iterator[av.Packet]:
    """Yield each packet, and retry non-blocking reads for up to `timeout` seconds.

    A camera on macOS raises BlockingIOError instead of waiting for its next frame.
    """
    last_packet_time = time.monotonic()
    while True:
        try:
            for packet in container.demux():
                yield packet
                last_packet_time = time.monotonic()
            return
        except av.error.BlockingIOError:
            if time.monotonic() - last_packet_time > timeout:
                raise
            time.sleep(POLL_INTERVAL_SECONDS)
