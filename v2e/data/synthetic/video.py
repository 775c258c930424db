"""Renders videos of synthetic pedestrians from a fixed camera and a drifting drone, with ground-truth tracks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from v2e.data.agreid_format import AERIAL, CCTV
from v2e.data.synthetic.person import Person, sample_person
from v2e.data.synthetic.rendering import BACKGROUND_COLORS, draw_body, project_body
from v2e.io.files import atomic_write
from v2e.io.mot import write_tracks
from v2e.utils.optional_imports import import_optional

FRAME_SIZE = (640, 360)  # width, height
FRAME_RATE = 10
PERSON_COUNT = 12
ENTRY_INTERVAL_SECONDS = 1.5
CROSSING_SECONDS = 6
BACKGROUND_MARGIN = 40  # pixels outside the frame, which the drone's drift reveals
VIDEO_COMMENT = "Cartoon pedestrians drawn by v2e."


class Camera(NamedTuple):
    name: str
    agreid_camera_id: int
    pitch_degrees: float  # below the horizon
    pixels_per_meter: float
    drift_pixels: float
    creation_time: str


CAMERAS = (
    Camera("gate", CCTV, 16, 56, 0, "2026-05-31T14:30:00Z"),
    Camera("drone", AERIAL, 44, 52, 30, "2026-05-31T14:30:40Z"),
)


def generate_videos(directory: Path, seed: int = 1) -> None:
    """Write NAME.mp4 and the MOT file NAME.txt for each camera, unless they exist. A track's ID is its identity."""
    rng = np.random.default_rng(seed)
    persons = [sample_person(rng) for _ in range(PERSON_COUNT)]
    for camera_index, camera in enumerate(CAMERAS):
        tracks_path = directory / f"{camera.name}.txt"
        if not tracks_path.exists():
            boxes_by_track: dict[int, list[list[float]]] = {}
            frames = _render_frames(persons, camera, np.random.default_rng([seed, camera_index]), boxes_by_track)
            _write_video(directory / f"{camera.name}.mp4", frames, camera.creation_time)
            write_tracks(tracks_path, {track_id: np.array(rows) for track_id, rows in boxes_by_track.items()})


def _render_frames(
    persons: Sequence[Person], camera: Camera, rng: np.random.Generator, boxes_by_track: dict[int, list[list[float]]]
) -> Iterator[Image.Image]:
    """Yield each frame, and append [frame number, left, top, width, height] to `boxes_by_track` for each person."""
    background = _render_background(camera, rng)
    entry_order = rng.permutation(len(persons))
    lane_positions = np.resize([170, 330, 250], len(persons)) + rng.uniform(-12, 12, len(persons))
    frame_width, frame_height = FRAME_SIZE
    frame_count = round(FRAME_RATE * (ENTRY_INTERVAL_SECONDS * (len(persons) - 1) + CROSSING_SECONDS))
    for frame_index in range(frame_count):
        seconds = frame_index / FRAME_RATE
        camera_offset = np.rint(camera.drift_pixels * np.sin([0.5 * seconds, 0.3 * seconds]))
        left, top = (camera_offset + BACKGROUND_MARGIN).astype(int).tolist()
        image = background.crop((left, top, left + frame_width, top + frame_height))
        for entry_index in np.argsort(lane_positions).tolist():  # from back to front
            progress = (seconds - entry_index * ENTRY_INTERVAL_SECONDS) / CROSSING_SECONDS
            if not 0 <= progress <= 1:
                continue
            person_index = int(entry_order[entry_index])
            direction = 1 if entry_index % 2 else -1
            stride = 0.22 * np.sin(6 * seconds + entry_index)
            body = project_body(persons[person_index], stride, -0.7 * direction, camera.pitch_degrees)
            foot_x = frame_width / 2 + direction * (progress - 0.5) * (frame_width - 140)
            foot_y = lane_positions[entry_index] - camera.drift_pixels / 2
            foot_position = np.array([foot_x, foot_y]) - camera_offset
            draw_body(ImageDraw.Draw(image), body, -foot_position / camera.pixels_per_meter, camera.pixels_per_meter)
            top_left, bottom_right = (
                foot_position + camera.pixels_per_meter * corner for corner in body.compute_bounds(0.05, 0.05)
            )
            box = [frame_index + 1, *top_left, *(bottom_right - top_left)]
            boxes_by_track.setdefault(person_index + 1, []).append(box)
        yield image


def _render_background(camera: Camera, rng: np.random.Generator) -> Image.Image:
    width, height = (length + 2 * BACKGROUND_MARGIN for length in FRAME_SIZE)
    base_color = BACKGROUND_COLORS[camera.agreid_camera_id]
    patches = base_color + rng.normal(0, 9, (8, 12, 1)) + rng.normal(0, 4, (8, 12, 3))
    smooth = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)
    return Image.fromarray((np.asarray(smooth) + rng.normal(0, 4, (height, width, 1))).clip(0, 255).astype(np.uint8))


def _write_video(path: Path, frames: Iterator[Image.Image], creation_time: str) -> None:
    av = import_optional("av")
    with atomic_write(path) as file, av.open(file, "w", "mp4") as container:
        container.metadata.update(creation_time=creation_time, comment=VIDEO_COMMENT)
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast", "g": str(2 * FRAME_RATE)})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
