"""Decides whether the detector runs on a frame, and on which regions of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from v2e.structures import Detections
from v2e.structures.boxes import clip_boxes, compute_intersections, compute_sizes, crop_box, expand_boxes
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DetectorConfig
from v2e.video.detection.camera_motion import transform_boxes
from v2e.video.detection.change_detection import ChangeDetector
from v2e.video.detection.merging import map_to_frame, merge_detections
from v2e.video.detection.scene_scale import SceneScale
from v2e.video.detection.tiling import Tiler
from v2e.video.readers.base import Frame, Size

DetectFunction = Callable[[np.ndarray, float], Detections]  # see `Detector.__call__`
PERSON_MARGIN = 0.4  # of a box's longer side, which allows for a step and a shadow
MIN_BOX_SIDE = 2  # pixels


@dataclass
class DetectionScheduler:
    changes: ChangeDetector
    detected_at: float = -math.inf
    background_checked_at: float = -math.inf  # when dynamic background was last included
    sweep_position: float = 0  # how many grid tiles have been swept
    detections: Detections = field(default_factory=Detections.create_empty)  # the latest, moved with the camera
    config: DetectorConfig = DEFAULT_DETECTOR_CONFIG
    scale: SceneScale | None = None  # None in a scan that an older release began: no pass is reduced

    def has_large_people(self, frame_size: Size) -> bool:
        """Return whether the people in view are large enough for passes at `min_relative_zoom`."""
        return self._select_relative_zoom(Tiler(frame_size, self.config).frame_zoom) == self.config.min_relative_zoom

    def update_camera_motion(self, frame: Frame) -> np.ndarray:
        """Return the camera's motion since the previous call, and apply it to `detections`."""
        motion = self.changes.update_camera_motion(frame)
        self.detections = Detections(transform_boxes(self.detections.boxes, motion), self.detections.scores)
        return motion

    def detect_people(self, frame: Frame, predicted_boxes: np.ndarray, detect: DetectFunction) -> Detections | None:
        """Return the people in `frame`, or None if it has not changed. `predicted_boxes` are the active tracks'."""
        changes = self.changes
        config = self.config
        seconds = frame.position.seconds
        changed_cells = changes.find_changed_cells()
        foreground_cells = changed_cells & ~changes.find_dynamic_cells()
        dynamic_count = (changed_cells & ~foreground_cells).sum()
        recheck_interval = np.interp(dynamic_count, config.dynamic_cell_counts, config.recheck_seconds)
        is_recheck_due = seconds - self.background_checked_at >= recheck_interval
        due_cells = changed_cells if is_recheck_due else foreground_cells
        known_boxes = np.vstack([predicted_boxes, self.detections.get_boxes_above(config.confident_score)])
        have_people_moved = compute_intersections(changes.get_cell_boxes(changed_cells, frame.size), known_boxes).any()
        is_first_pass = self.detected_at == -math.inf
        needs_full_frame = is_first_pass or changes.camera_has_moved
        if not (needs_full_frame or due_cells.any() or have_people_moved):
            return None

        def detect_in_region(region: np.ndarray, zoom: float) -> Detections:
            return map_to_frame(detect(crop_box(frame.pixels, region), zoom), region, frame.size)

        def find_unexplained_cells(cells: np.ndarray, detections: Detections) -> np.ndarray:
            person_boxes = np.vstack([known_boxes, detections.get_boxes_above(config.confident_score)])
            return changes.exclude_boxes(cells, _add_margins(person_boxes), frame.size)

        tiler = Tiler(frame.size, config)
        sampled_at = self.scale.sampled_at if self.scale else self.detected_at
        is_sample_due = seconds - sampled_at >= config.full_resolution_seconds
        relative_zoom = None if is_sample_due else self._select_relative_zoom(tiler.frame_zoom)
        if needs_full_frame:
            region = np.array([0, 0, *frame.size])
        else:
            due_boxes = expand_boxes(changes.get_cell_boxes(due_cells, frame.size), config.small_person_pixels / 2)
            region = tiler.select_region(np.vstack([_add_margins(known_boxes), due_boxes]), relative_zoom or 1)
        full_frame = detect_in_region(region, tiler.frame_zoom * (relative_zoom or 1))

        tiles = tiler.grid if relative_zoom is None else tiler.grid[:0]
        if len(tiles) and not is_first_pass:
            person_boxes = np.vstack([known_boxes, full_frame.get_boxes_above(config.tile_candidate_score)])
            change_boxes = changes.get_cell_boxes(find_unexplained_cells(foreground_cells, full_frame), frame.size)
            tiles = self._schedule_tiles(tiler, seconds - sampled_at, person_boxes, change_boxes, is_recheck_due)
        by_tile = [detect_in_region(tile, config.tile_zoom) for tile in tiles]
        merged = merge_detections(full_frame, by_tile, tiler.frame_zoom, config)
        clipped = Detections(clip_boxes(merged.boxes, frame.size), merged.scores.clip(0, 1))
        self.detections = clipped[compute_sizes(clipped.boxes).min(1) >= MIN_BOX_SIDE]
        if self.scale and relative_zoom is None:
            self.scale.add_samples(self.detections, seconds, config)

        changes.update_background(find_unexplained_cells(changed_cells, self.detections), seconds - self.detected_at)
        self.detected_at = seconds
        if is_recheck_due:
            self.background_checked_at = seconds
        return self.detections

    def _select_relative_zoom(self, frame_zoom: float) -> float | None:
        """Return None for a full-resolution pass, as when nobody is in view: the next person may be of any size."""
        if self.scale is None or not len(self.detections.get_boxes_above(self.config.full_frame_score)):
            return None
        return self.scale.select_relative_zoom(frame_zoom, self.config)

    def _schedule_tiles(
        self, tiler: Tiler, elapsed: float, person_boxes: np.ndarray, change_boxes: np.ndarray, is_recheck_due: bool
    ) -> np.ndarray:
        """Return tiles on small people, and on `change_boxes` (static camera) or next in the sweep (moving camera)."""
        config = self.config
        tile_count = len(tiler.grid)
        is_small = compute_sizes(person_boxes).max(1) * tiler.frame_zoom < config.small_person_pixels
        targets = _add_margins(person_boxes[is_small])
        sweep_start = int(self.sweep_position)
        sweep_stop = sweep_start
        if self.changes.camera_has_moved or len(change_boxes) > self.changes.background_activity.size / 4:
            self.sweep_position += tile_count * min(1, elapsed / config.sweep_seconds)
            sweep_stop = int(self.sweep_position)
        else:
            if self.changes.find_dynamic_cells().sum() > config.dynamic_cell_counts[1] and is_recheck_due:
                self.sweep_position += 1
                sweep_stop += 1
            targets = np.vstack([targets, expand_boxes(change_boxes, config.small_person_pixels / 2)])
        tile_indices = np.arange(sweep_start, sweep_stop) % tile_count
        return tiler.select_tiles(targets, tiler.grid[tile_indices])


def _add_margins(person_boxes: np.ndarray) -> np.ndarray:
    return expand_boxes(person_boxes, PERSON_MARGIN * compute_sizes(person_boxes).max(1))
