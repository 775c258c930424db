"""Selects a track's best crops, distributed over its duration."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from v2e.structures.boxes import compute_areas, compute_intersections, compute_sizes, crop_box
from v2e.video.readers.base import Frame, Size

MAX_CROP_SIZE = (256, 384)
FULL_QUALITY_HEIGHT = 160  # pixels
OCCLUSION_BLOCK_SIZE = 128  # boxes


@dataclass
class CropBuffer:
    """Parallel lists with one item for each crop, in time order."""

    seconds: list[float] = field(default_factory=list)
    qualities: list[float] = field(default_factory=list)
    pixels: list[np.ndarray] = field(default_factory=list)

    def add_crop(self, frame: Frame, box: np.ndarray, quality: float, max_count: int) -> None:
        """Add a crop. Beyond `max_count`, evict the most redundant one."""
        self.seconds.append(frame.position.seconds)
        self.qualities.append(quality)
        if len(self.seconds) > max_count:
            evicted_index = _find_most_redundant(np.array(self.seconds), np.array(self.qualities))
            del self.seconds[evicted_index], self.qualities[evicted_index]
            if evicted_index == len(self.pixels):  # the new crop
                return
            del self.pixels[evicted_index]
        crop = Image.fromarray(crop_box(frame.pixels, box))
        crop.thumbnail(MAX_CROP_SIZE)
        self.pixels.append(np.asarray(crop))

    def select_best(self, min_relative_quality: float, max_count: int | None = None) -> list[np.ndarray]:
        """Return up to `max_count` of the crops with at least `min_relative_quality` times the highest quality."""
        qualities = np.array(self.qualities)
        indices = np.flatnonzero(qualities >= min_relative_quality * qualities.max(initial=0))
        while max_count is not None and len(indices) > max_count:
            indices = np.delete(indices, _find_most_redundant(np.array(self.seconds)[indices], qualities[indices]))
        return [self.pixels[index] for index in indices]


def _find_most_redundant(seconds: np.ndarray, qualities: np.ndarray) -> int:
    """Return the index of the crop with the least quality³ times gap to its nearest neighbor."""
    gaps = np.diff(seconds)
    nearest_gaps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    return int(np.argmin(nearest_gaps * qualities**3))


def compute_occlusions(boxes: np.ndarray) -> np.ndarray:
    """Return the fraction of each box that the others cover. A box with a higher bottom is behind, and counts half."""
    occlusions = np.zeros(len(boxes))
    order = np.argsort(boxes[:, 0])
    for start in range(0, len(boxes), OCCLUSION_BLOCK_SIZE):  # all pairs at once would need quadratic memory
        rows = order[start : start + OCCLUSION_BLOCK_SIZE]
        block = boxes[rows]
        columns = np.flatnonzero((boxes[:, 2] > block[:, 0].min()) & (boxes[:, 0] < block[:, 2].max()))
        fractions = compute_intersections(block, boxes[columns]) / compute_areas(block)[:, None].clip(1)
        weights = np.where(boxes[columns, 3] > block[:, 3, None], 1, 0.5) * (columns != rows[:, None])
        occlusions[rows] = (fractions * weights).sum(1)
    return occlusions.clip(0, 1)


def compute_crop_qualities(boxes: np.ndarray, frame_size: Size) -> np.ndarray:
    """Return a quality in [0, 1] for each box: 1 if it is large, unoccluded and away from the frame's edges."""
    is_at_edge = ((boxes[:, :2] < 2) | (boxes[:, 2:] > np.array(frame_size) - 2)).any(1)
    resolution = (compute_sizes(boxes).max(1) / FULL_QUALITY_HEIGHT).clip(0, 1) ** 0.25
    return resolution * np.where(is_at_edge, 0.4, 1) * (1 - 0.9 * compute_occlusions(boxes)) ** 2
