"""The state of one active track: its motion model, its appearance and its past boxes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from v2e.structures import Trajectory
from v2e.structures.boxes import clip_boxes, compute_centers, compute_sizes, convert_to_xywh
from v2e.video.config import TrackerConfig
from v2e.video.detection.camera_motion import transform_boxes
from v2e.video.readers.base import Size
from v2e.video.tracking.crops import CropBuffer


class FinishedTrack(NamedTuple):
    name: str
    trajectory: Trajectory
    crops: list[np.ndarray]  # uint8 RGB [H, W, 3]


@dataclass
class Track:
    box: np.ndarray  # the last detection, with the camera's motion since then applied
    detected_at: float  # seconds
    appearance: np.ndarray  # of unit length
    height: float  # the box's longer side, smoothed: the unit of distances
    keyframes: list[list[float]]  # [seconds, *box]. Those after `detected_at` have the camera's motion only
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # pixels a second, relative to the background
    scores: list[float] = field(default_factory=list)  # of each detection
    isolated_count: int = 0  # see `TrackerConfig.isolation_overlap`
    mean_size: np.ndarray = field(default_factory=lambda: np.zeros(2))  # width and height, smoothed
    is_split: bool = False  # another track continues this one
    crops: CropBuffer = field(default_factory=CropBuffer)

    @property
    def started_at(self) -> float:
        return self.keyframes[0][0]

    def predict_box(self, seconds: float, config: TrackerConfig) -> np.ndarray:
        """Extrapolate the box to `seconds`. The velocity decays, since an occluded person may stop."""
        age = seconds - self.detected_at
        return self.box + np.tile(self.velocity, 2) * config.coasting_seconds * np.tanh(age / config.coasting_seconds)

    def apply_camera_motion(self, motion: np.ndarray, seconds: float) -> None:
        velocity = motion[0] * complex(*self.velocity)
        scale = abs(motion[0])
        self.box = transform_boxes(self.box, motion)
        self.velocity = np.array([velocity.real, velocity.imag])
        self.height = self.height * scale
        self.mean_size = self.mean_size * scale
        self.keyframes.append([seconds, *self.box.tolist()])

    def update_position(self, box: np.ndarray, seconds: float, config: TrackerConfig) -> None:
        """Move to the detected `box`, and distribute the displacement over the keyframes since the last detection."""
        displacement = box - self.box
        elapsed = seconds - self.detected_at
        for keyframe in reversed(self.keyframes):
            if keyframe[0] <= self.detected_at:
                break
            keyframe[1:] = (keyframe[1:] + displacement * (keyframe[0] - self.detected_at) / elapsed).tolist()
        momentum = config.velocity_momentum if len(self.scores) > 1 else 0
        self.velocity = momentum * self.velocity + (1 - momentum) * compute_centers(displacement) / elapsed
        height = float(compute_sizes(box).max())
        self.height = config.height_momentum * self.height + (1 - config.height_momentum) * height
        self.box = box
        self.detected_at = seconds

    def update_appearance(self, appearance: np.ndarray, visible_fraction: float, config: TrackerConfig) -> None:
        size_weight = 1 - config.box_size_momentum if self.mean_size.any() else 1
        self.mean_size = self.mean_size + (compute_sizes(self.box) - self.mean_size) * size_weight
        appearance_weight = (1 - config.appearance_momentum) * visible_fraction
        appearance = self.appearance + appearance_weight * (appearance - self.appearance)
        self.appearance = appearance / np.linalg.norm(appearance)

    def interpolate_trajectory(self, timeline: np.ndarray, margin_seconds: float, frame_size: Size) -> Trajectory:
        """Return a box for each frame from `margin_seconds` before the first detection to as long after the last.

        `timeline` is [N, 2] of frame index and seconds. Frames in which the box is out of view are omitted.
        """
        keyframes = np.array([keyframe for keyframe in self.keyframes if keyframe[0] <= self.detected_at])
        if len(keyframes) > 1:
            first = _extrapolate_keyframe(keyframes[0], keyframes[1], -margin_seconds)
            last = _extrapolate_keyframe(keyframes[-1], keyframes[-2], margin_seconds)
            keyframes = np.vstack([first, keyframes, last])
        frame_indices, seconds = timeline.T
        keyframe_seconds = keyframes[:, 0]
        is_in_range = (seconds >= keyframe_seconds[0]) & (seconds <= keyframe_seconds[-1])
        sides = [np.interp(seconds[is_in_range], keyframe_seconds, side) for side in keyframes[:, 1:].T]
        boxes = clip_boxes(np.stack(sides, 1), frame_size)
        trajectory = Trajectory(frame_indices[is_in_range].astype(int), seconds[is_in_range], convert_to_xywh(boxes))
        return trajectory[compute_sizes(boxes).min(1) >= 1]


def _extrapolate_keyframe(end: np.ndarray, neighbor: np.ndarray, offset_seconds: float) -> np.ndarray:
    shift = compute_centers(end[1:] - neighbor[1:]) * offset_seconds / (end[0] - neighbor[0])
    return end + np.array([offset_seconds, *shift, *shift])
