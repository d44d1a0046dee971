"""Writes test videos."""

import re
import struct
from fractions import Fraction

import av
import numpy as np

PLATE_TEXTS = ["京A12345", "苏E1234学", "沪AD12345"]


def make_noise_frames(frame_count=75):
    """Return small random frames, which all compress to about the same size."""
    return np.random.default_rng(0).integers(0, 256, (frame_count, 48, 64, 3), np.uint8)


def write_clip(
    path,
    images,
    *,
    times=None,
    codec="libx264",
    rate=25,
    audio_seconds=0,
    configure_stream=None,
    muxer_options=None,
    **encoder_options,
):
    """Encode `images` to `path`, and return `path`.

    `audio_seconds` adds a silent audio stream. `configure_stream` is called with the video stream.
    """
    with av.open(str(path), "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, rate, {"g": "25"} | encoder_options)
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.time_base = Fraction(1, rate if times is None else 1000)
        if configure_stream:
            configure_stream(stream)
        if audio_seconds:
            add_silence(container, audio_seconds)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = index if times is None else round(1000 * times[index])
            frame.time_base = encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def add_silence(container, seconds):
    audio = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(audio.encode(frame) + audio.encode(None))


def shift_timestamps(path, indices, shift_seconds):
    """Shift the PTS of some frames of a transport stream without B-frames, bypassing the muxer."""
    data = bytearray(path.read_bytes())
    for index, match in enumerate(re.finditer(b"\0\0\1\xe0..\x80\x80\5", bytes(data), re.DOTALL)):
        pts = 90_000 * (7200 + shift_seconds * (index in indices)) + 3600 * index
        fields = 0x21 | pts >> 29 & 0x0E, pts >> 14 & 0xFFFE | 1, pts << 1 & 0xFFFE | 1
        struct.pack_into(">BHH", data, match.end(), *fields)
    path.write_bytes(data)
