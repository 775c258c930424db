"""Synthetic videos: each person is a colored rectangle on a gray background, which `ColorDetector` can detect."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from v2e.io.mot import write_tracks
from v2e.structures import Detections

COLORS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (220, 220, 30)}


class Pedestrian(NamedTuple):
    """A box that moves linearly. Frame indices count from 1, and corners are its top left on the background."""

    color: str
    first_frame: int
    last_frame: int
    start_corner: tuple[int, int]
    end_corner: tuple[int, int]
    height: int = 60

    def get_box(self, frame_index, offset=(0, 0)):
        """Return the xywh box in a frame whose camera is at `offset`."""
        progress = (frame_index - self.first_frame) / max(1, self.last_frame - self.first_frame)
        corner = np.add(self.start_corner, progress * np.subtract(self.end_corner, self.start_corner)) - offset
        return [*np.rint(corner), round(self.height * 0.4), self.height]


THREE_PEDESTRIANS = (
    Pedestrian("red", 1, 40, (10, 20), (270, 30)),
    Pedestrian("green", 11, 60, (280, 100), (20, 100)),
    Pedestrian("blue", 31, 60, (20, 170), (200, 165)),
)


def _get_zero_offset(frame_index):
    return 0, 0


def render_frames(
    pedestrians=THREE_PEDESTRIANS, frame_count=60, size=(320, 240), camera_offset=_get_zero_offset, draw_overlay=None
):
    """Yield RGB arrays.

    `camera_offset(frame_index)` returns the camera's (x, y) on the background. `draw_overlay(draw, frame_index)` may
    draw over each frame.
    """
    noise = np.random.default_rng(0).integers(90, 160, (size[1] // 8 + 50, size[0] // 8 + 50), np.uint8)
    background = Image.fromarray(noise).resize((size[0] + 400, size[1] + 400), Image.Resampling.BICUBIC).convert("RGB")
    for frame_index in range(1, frame_count + 1):
        x, y = camera_offset(frame_index)
        image = background.crop((200 + x, 200 + y, 200 + x + size[0], 200 + y + size[1]))
        draw = ImageDraw.Draw(image)
        for pedestrian in pedestrians:
            if pedestrian.first_frame <= frame_index <= pedestrian.last_frame:
                left, top, width, height = pedestrian.get_box(frame_index, (x, y))
                draw.rectangle((left, top, left + width - 1, top + height - 1), COLORS[pedestrian.color])
        if draw_overlay:
            draw_overlay(draw, frame_index)
        yield np.asarray(image)


def write_video(path, frames=None, codec="libx264", timestamps_ms=None, options=None, rotation=0, **tags):
    """Encode `frames` at 10 fps, or at `timestamps_ms`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = list(render_frames() if frames is None else frames)
    with av.open(f"file:{path}", "w", options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, 10)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.gop_size = 12
        encoder.bit_rate = 1_000_000
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if timestamps_ms is not None:
            encoder.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index if timestamps_ms is None else timestamps_ms[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def get_true_boxes(pedestrian, camera_offset=_get_zero_offset):
    """Return [frames, 5] of frame index and xywh box."""
    frame_indices = range(pedestrian.first_frame, pedestrian.last_frame + 1)
    return np.array([[index, *pedestrian.get_box(index, camera_offset(index))] for index in frame_indices])


def write_video_with_tracks(path, pedestrians=THREE_PEDESTRIANS, frame_count=60, **options):
    """Write a video and its MOT file, and return both paths."""
    mot_path = path.with_suffix(".txt")
    write_tracks(mot_path, dict(enumerate(map(get_true_boxes, pedestrians), 1)), origin=1)  # as sightings keep them
    return write_video(path, render_frames(pedestrians, frame_count), **options), mot_path


class ColorDetector:
    """A fake detector. Like a real one, it misses people who are small in its input."""

    def __init__(self):
        self.call_count = 0

    def __call__(self, pixels, zoom):
        self.call_count += 1
        detection_rows = []
        is_bright = pixels > 185
        is_saturated = pixels.min(2) < 65
        for color in COLORS.values():
            labels, _ = ndimage.label(is_saturated & (is_bright == (np.array(color) > 185)).all(2))
            for rows, columns in ndimage.find_objects(labels):
                if (rows.stop - rows.start) * zoom >= 24 and columns.stop - columns.start > 3:
                    detection_rows.append([columns.start, rows.start, columns.stop, rows.stop, 0.99])
        return Detections.from_array(np.reshape(detection_rows, (-1, 5)).astype(float))
