"""Renders a frame of a video, or a WebM excerpt with a track's box drawn on it."""

import io
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, takewhile

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from v2e.errors import InvalidArgumentError
from v2e.structures import Trajectory
from v2e.utils.optional_imports import import_optional
from v2e.video.readers.base import Frame, Size, VideoSource

MAX_SIDE = 960
MAX_FPS = 15
BIT_RATE = 3_000_000
BOX_COLOR = (255, 210, 0)
OUTLINE_COLOR = (0, 0, 0)
MAX_BOX_TIME_OFFSET = 0.02  # seconds between a frame and the box that is drawn on it


def render_frame(video: VideoSource, seconds: float) -> Image.Image:
    """Return the first frame from `seconds` on."""
    frame = next(video.seek_frames(seconds), None)
    if frame is None:
        raise InvalidArgumentError(f"{video.path} has no frame at {seconds:g} seconds.")
    return Image.fromarray(frame.pixels)


def render_webm(video: VideoSource, trajectory: Trajectory, start: float, end: float) -> bytes:
    """Encode the seconds from `start` to `end` as VP8, with the boxes of `trajectory`. `start` becomes time 0."""
    frames = takewhile(lambda frame: frame.position.seconds <= end, video.seek_frames(start))
    first_frame = next(frames, None)
    if first_frame is None:
        raise InvalidArgumentError(f"{video.path} has no frame at {start:g} seconds.")
    size = _scale_size(first_frame.size, min(1, MAX_SIDE / max(first_frame.size)))
    av = import_optional("av")
    content = io.BytesIO()
    with av.open(content, "w", "webm") as container:
        stream = container.add_stream("libvpx", MAX_FPS, {"deadline": "realtime", "cpu-used": "8"})
        encoder = stream.codec_context
        encoder.width, encoder.height = size
        encoder.bit_rate = BIT_RATE
        encoder.time_base = Fraction(1, 1000)
        for frame in _limit_frame_rate(chain([first_frame], frames)):
            if frame.size == first_frame.size:
                picture = _draw_box(frame, trajectory, size)
            else:  # letterboxed, to keep its pixels square
                fitted_size = _scale_size(frame.size, min(size[0] / frame.size[0], size[1] / frame.size[1]))
                picture = ImageOps.pad(_draw_box(frame, trajectory, fitted_size), size)
            image = av.VideoFrame.from_image(picture)
            image.pts = max(0, round(1000 * (frame.position.seconds - start)))
            image.time_base = Fraction(1, 1000)
            container.mux(stream.encode(image))
        container.mux(stream.encode())
    return content.getvalue()


def _scale_size(size: Size, scale: float) -> Size:
    """Scale `size` to even numbers, which 4:2:0 chroma needs."""
    return max(2, round(size[0] * scale / 2) * 2), max(2, round(size[1] * scale / 2) * 2)


def _limit_frame_rate(frames: Iterable[Frame]) -> Iterable[Frame]:
    next_seconds = -1.0
    for frame in frames:
        if frame.position.seconds >= next_seconds:
            next_seconds = frame.position.seconds + 1 / MAX_FPS - 0.005
            yield frame


def _draw_box(frame: Frame, trajectory: Trajectory, size: Size) -> Image.Image:
    image = Image.fromarray(frame.get_resized(size))
    time_offsets = np.abs(trajectory.seconds - frame.position.seconds)
    row = time_offsets.argmin()
    if time_offsets[row] <= MAX_BOX_TIME_OFFSET:
        scales = np.tile(np.divide(size, frame.size), 2)
        left, top, width, height = (trajectory.boxes_xywh[row] * scales).tolist()
        for margin, color, thickness in ((6, OUTLINE_COLOR, 5), (5, BOX_COLOR, 3)):
            corners = (left - margin, top - margin, left + width + margin, top + height + margin)
            ImageDraw.Draw(image).rectangle(corners, outline=color, width=thickness)
    return image
