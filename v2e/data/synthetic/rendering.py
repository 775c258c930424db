"""Renders a synthetic person as seen from a drone, a CCTV camera or a wearable camera."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from v2e.data.agreid_format import AERIAL, CCTV, WEARABLE
from v2e.data.synthetic.person import Capsule, Person, build_body

BACKGROUND_COLORS = {AERIAL: (132, 142, 120), CCTV: (150, 146, 140), WEARABLE: (168, 174, 182)}
SUPERSAMPLING_FACTOR = 2


class ProjectedBody(NamedTuple):
    """A body in camera coordinates, in meters from its feet."""

    parts: list[Capsule]
    endpoints: np.ndarray  # [parts, 2, (right, down, toward the camera)]
    radii: np.ndarray

    def compute_bounds(
        self, top_left_margin: np.ndarray | float, bottom_right_margin: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the top left and bottom right corners of the bounding box, extended by the margins."""
        points = self.endpoints[..., :2]
        radii = self.radii[:, None, None]
        return (points - radii).min((0, 1)) - top_left_margin, (points + radii).max((0, 1)) + bottom_right_margin


def project_body(person: Person, stride: float, heading: float, pitch_degrees: float) -> ProjectedBody:
    parts = build_body(person, stride)
    view_matrix = _compute_view_matrix(heading, np.radians(pitch_degrees))
    endpoints = np.array([(part.start, part.end) for part in parts]) @ view_matrix.T
    return ProjectedBody(parts, endpoints, np.array([part.radius for part in parts]))


def draw_body(draw: ImageDraw.ImageDraw, body: ProjectedBody, origin: np.ndarray, pixels_per_meter: float) -> None:
    """Draw the parts from back to front. `origin` is the image's top left corner in the body's coordinates."""
    for index in np.argsort(body.endpoints[..., 2].mean(1)):
        points = ((body.endpoints[index, :, :2] - origin) * pixels_per_meter).tolist()
        radius = body.radii[index] * pixels_per_meter
        color = body.parts[index].color
        draw.line([tuple(point) for point in points], color, round(2 * radius))
        for x, y in points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), color)


def render_crop(person: Person, camera: int, altitude: int, rng: np.random.Generator) -> Image.Image:
    """Render a tight crop. A higher `altitude` gives a steeper pitch and a lower resolution."""
    pitch, height = {AERIAL: (44 + 7 * altitude, 84 - 18 * altitude), CCTV: (16, 90), WEARABLE: (0, 130)}[camera]
    stride = rng.uniform(-0.22, 0.22)
    heading = rng.uniform(-0.9, 0.9) + np.pi * (rng.random() < 0.3)
    body = project_body(person, stride, heading, pitch + rng.uniform(-4, 4))
    top_left, bottom_right = body.compute_bounds(rng.uniform(0.02, 0.1, 2), rng.uniform(0.02, 0.1, 2))
    size_meters = bottom_right - top_left
    pixels_per_meter = height * rng.uniform(0.7, 1.4) * SUPERSAMPLING_FACTOR / size_meters[1]
    canvas = _render_background(tuple((size_meters * pixels_per_meter).astype(int).tolist()), camera, rng)
    draw_body(ImageDraw.Draw(canvas), body, top_left, pixels_per_meter)

    pixels = np.asarray(canvas.reduce(SUPERSAMPLING_FACTOR), np.float32) * rng.uniform(0.85, 1.12)
    return Image.fromarray((pixels + rng.normal(0, 3, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8))


def _compute_view_matrix(heading: float, pitch: float) -> np.ndarray:
    yaw_matrix = np.array([[np.cos(heading), -np.sin(heading), 0], [np.sin(heading), np.cos(heading), 0], [0, 0, 1]])
    pitch_matrix = np.array([[1, 0, 0], [0, np.sin(pitch), -np.cos(pitch)], [0, np.cos(pitch), np.sin(pitch)]])
    return pitch_matrix @ yaw_matrix


def _render_background(size: tuple[int, ...], camera: int, rng: np.random.Generator) -> Image.Image:
    base_color = BACKGROUND_COLORS[camera] + rng.normal(0, 14, 3)
    patches = base_color + rng.normal(0, 14, (4, 3, 1)) + rng.normal(0, 6, (4, 3, 3))
    return Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((size[0], size[1]), Image.Resampling.BILINEAR)
