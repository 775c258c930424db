"""Chooses the regions of a frame on which the detector runs. Tiles are upscaled, for small people."""

import math

import numpy as np

from v2e.structures.boxes import (
    clip_boxes,
    compute_areas,
    compute_centers,
    compute_enclosing_box,
    compute_intersections,
    compute_sizes,
)
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DetectorConfig
from v2e.video.readers.base import Size

REGION_STEP = 128  # pixels of the detector's input
MIN_REGION_STEPS = (4, 3)  # of width and height. In a smaller input, DETR's boxes are displaced by up to 12 pixels
MAX_TARGETS_PER_TILE = 200  # that are tried, nearest first


class Tiler:
    """The regions for frames of one size. Regions, tiles and targets are xyxy boxes in frame pixels."""

    def __init__(self, frame_size: Size, config: DetectorConfig = DEFAULT_DETECTOR_CONFIG) -> None:
        self.frame_size = frame_size
        self.config = config
        self.tile_size: np.ndarray = np.minimum(config.tile_size, frame_size)
        pixel_count = frame_size[0] * frame_size[1]
        input_pixel_count = min(max(pixel_count, config.min_input_pixels), config.max_input_pixels)
        self.frame_zoom = min(config.max_zoom, math.sqrt(input_pixel_count / pixel_count))
        self.grid = self._build_grid()

    def select_region(self, targets: np.ndarray, relative_zoom: float = 1) -> np.ndarray:
        """Return a region that contains `targets`. Its size is quantized, since each new size has a warm-up cost."""
        step = REGION_STEP / (self.frame_zoom * relative_zoom)
        enclosing_box = compute_enclosing_box(clip_boxes(targets, self.frame_size))
        step_counts: np.ndarray = np.maximum(np.ceil(compute_sizes(enclosing_box) / step), MIN_REGION_STEPS)
        size: np.ndarray = np.minimum(np.rint(step_counts * step), self.frame_size)
        return self._center_region(enclosing_box, size)

    def select_tiles(self, targets: np.ndarray, required_tiles: np.ndarray) -> np.ndarray:
        """Return `required_tiles` and greedily added tiles that contain every target, or `grid` if that has fewer."""
        tiles = list(required_tiles)
        targets = clip_boxes(targets, self.frame_size)
        uncovered = targets[~_compute_containment(required_tiles, targets).any(0)]
        while len(uncovered):
            if len(tiles) >= len(self.grid):
                return self.grid
            group = uncovered[:1]
            others = uncovered[1:]
            distances = np.abs(compute_centers(others) - compute_centers(uncovered[0])).sum(1)
            for target in others[np.argsort(distances, kind="stable")][:MAX_TARGETS_PER_TILE]:
                extended_group = np.vstack([group, target])
                if (compute_sizes(compute_enclosing_box(extended_group)) <= self.tile_size).all():
                    group = extended_group
            tiles.append(self._center_region(compute_enclosing_box(group), self.tile_size))
            uncovered = others[~_compute_containment(tiles[-1][None], others)[0]]
        return np.reshape(tiles, (-1, 4))

    def _build_grid(self) -> np.ndarray:
        """Return tiles that overlap by a small person's height, or none if the full-frame pass suffices."""
        if self.frame_zoom >= self.config.tiling_zoom:
            return np.empty((0, 4))
        overlap = min(self.config.small_person_pixels / self.frame_zoom, self.config.tile_size[1] / 3)
        lefts, tops = (
            np.linspace(0, side - tile_side, max(1, math.ceil((side - overlap) / max(1, tile_side - overlap))))
            for side, tile_side in zip(self.frame_size, self.tile_size)
        )
        width, height = self.tile_size
        return np.rint([[left, top, left + width, top + height] for top in tops for left in lefts])

    def _center_region(self, box: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return a region of `size` that is centered on `box`, as far as the frame allows."""
        corner: np.ndarray = np.rint(compute_centers(box) - size / 2).clip(0, self.frame_size - size)
        return np.concatenate([corner, corner + size])


def _compute_containment(tiles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return bool [tiles, targets]: whether the tile contains the target."""
    return compute_intersections(tiles, targets) >= compute_areas(targets) - 1e-6
