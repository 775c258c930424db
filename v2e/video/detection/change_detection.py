"""Estimates camera motion and detects changed regions, on a downscaled copy of each frame."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from v2e.structures.boxes import compute_intersections
from v2e.video.detection.camera_motion import (
    IDENTITY,
    compose_transforms,
    estimate_motion,
    is_identity,
    transform_boxes,
    warp_image,
)
from v2e.video.readers.base import Frame, Size

DOWNSCALED_SIDE = 480  # pixels
MAX_DOWNSCALE_FACTOR = 4
CELL_SIDE = 8  # pixels of the downscaled frame
NOISE_MULTIPLIER = 7  # the change threshold, in median absolute deviations
THRESHOLD_RANGE = (12, 40)  # its bounds, in intensity levels
MIN_CHANGED_PIXELS = 3  # of a changed cell
MAX_ACTIVITY = 5
DYNAMIC_ACTIVITY = 2.5  # from which a cell is dynamic background
ACTIVITY_DECAY_SECONDS = 300


@dataclass
class ChangeDetector:
    """Frame differencing on a grid of cells. A `cells` argument or result is a bool mask of that grid.

    Cells that keep changing with no person in them, such as a time overlay or foliage, are dynamic background.
    """

    current: np.ndarray  # the latest frame, downscaled
    reference: np.ndarray  # the frame of the last detection, downscaled
    background_activity: np.ndarray  # by cell: a decaying count of changes that no person explained
    motion_since_reference: np.ndarray = field(default_factory=IDENTITY.copy)  # in downscaled pixels

    @classmethod
    def from_first_frame(cls, frame: Frame) -> Self:
        pixels = _downscale_frame(frame)
        return cls(pixels, pixels, np.zeros(_count_per_cell(pixels[..., 0] > 0).shape))

    @property
    def camera_has_moved(self) -> bool:
        return not is_identity(self.motion_since_reference)

    def update_camera_motion(self, frame: Frame) -> np.ndarray:
        """Make `frame` current, and return the camera's motion since the previous one, in full-size pixels."""
        previous = self.current
        self.current = _downscale_frame(frame)
        motion = estimate_motion(_get_intensity(previous), _get_intensity(self.current))
        if not is_identity(motion):
            # On a textureless background the patches follow people, so the motion must reduce the difference.
            aligned = _align_image(previous, self.current, motion)
            if _compute_difference(aligned, self.current) >= _compute_difference(previous, self.current):
                motion = IDENTITY
        self.motion_since_reference = compose_transforms(self.motion_since_reference, motion)
        return motion * [1, frame.size[0] / self.current.shape[1]]

    def find_changed_cells(self) -> np.ndarray:
        """Return the cells that differ from `reference`, apart from camera motion, global brightness and noise."""
        aligned = _align_image(self.reference, self.current, self.motion_since_reference)
        differences = self.current.astype(np.int16) - aligned
        sample = differences[::7, ::7]
        brightness_change = int(np.median(sample))
        noise_level = float(np.median(np.abs(sample - brightness_change)))
        threshold = int(np.clip(NOISE_MULTIPLIER * noise_level, *THRESHOLD_RANGE))
        is_changed = np.abs(differences - brightness_change) > threshold
        return _count_per_cell(is_changed[..., 0] | is_changed[..., 1] | is_changed[..., 2]) >= MIN_CHANGED_PIXELS

    def find_dynamic_cells(self) -> np.ndarray:
        return self.background_activity >= DYNAMIC_ACTIVITY

    def get_cell_boxes(self, cells: np.ndarray, frame_size: Size) -> np.ndarray:
        """Return the box of each of `cells`, in full-size pixels."""
        corners = np.argwhere(cells)[:, ::-1]
        scale = CELL_SIDE * frame_size[0] / self.current.shape[1]
        return transform_boxes(np.hstack([corners, corners + 1]), np.array([scale, 0]))

    def exclude_boxes(self, cells: np.ndarray, boxes: np.ndarray, frame_size: Size) -> np.ndarray:
        """Return those of `cells` that intersect none of `boxes`."""
        remaining = cells.copy()
        remaining[cells] = ~compute_intersections(self.get_cell_boxes(cells, frame_size), boxes).any(1)
        return remaining

    def update_background(self, unexplained_cells: np.ndarray, elapsed_seconds: float) -> None:
        """After a detection pass, count `unexplained_cells` as background activity and reset `reference`."""
        self.background_activity = self.background_activity * np.exp(-elapsed_seconds / ACTIVITY_DECAY_SECONDS)
        if not self.camera_has_moved:
            self.background_activity = np.minimum(self.background_activity + unexplained_cells, MAX_ACTIVITY)
        self.reference = self.current
        self.motion_since_reference = IDENTITY


def _downscale_frame(frame: Frame) -> np.ndarray:
    width, height = frame.size
    factor = np.clip(max(width, height) / DOWNSCALED_SIDE, 1, MAX_DOWNSCALE_FACTOR)
    return frame.get_resized((max(1, round(width / factor)), max(1, round(height / factor))))


def _get_intensity(pixels: np.ndarray) -> np.ndarray:
    """Return the green channel, an approximation of luminance."""
    return pixels[..., 1].astype(np.float32)


def _align_image(before: np.ndarray, after: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Warp `before` by `motion`, and fill the pixels that have come into view from `after`."""
    if is_identity(motion):
        return before
    before = warp_image(before, motion)
    return np.where(before.any(2, keepdims=True), before, after)


def _compute_difference(before: np.ndarray, after: np.ndarray) -> float:
    """Return the mean square root of the absolute difference, in which the background outweighs a few people."""
    return float(np.sqrt(np.abs(_get_intensity(after) - _get_intensity(before))).mean())


def _count_per_cell(mask: np.ndarray) -> np.ndarray:
    """Return the number of true pixels of `mask` [H, W] in each cell."""
    padded = np.pad(mask, [(0, -side % CELL_SIDE) for side in mask.shape]).view(np.uint8)
    rows = padded.reshape(-1, CELL_SIDE, padded.shape[1]).sum(1, dtype=np.uint8)
    return rows.reshape(len(rows), -1, CELL_SIDE).sum(2)
