"""Estimates how large a scene's people are, which determines the resolution and rate of detection."""

import math
from dataclasses import dataclass, field
from statistics import median_low

from v2e.structures import Detections
from v2e.structures.boxes import compute_sizes
from v2e.video.config import DetectorConfig

SAMPLE_COUNT = 32  # of the most recent heights
ZOOM_STEP_COUNT = 10  # the relative zoom is quantized, since each new input size has a warm-up cost


@dataclass
class SceneScale:
    """Heights are sampled in full-resolution passes only, since a reduced pass misses the smallest people."""

    heights: list[float] = field(default_factory=list)  # longer box sides, in frame pixels
    sampled_at: float = -math.inf  # the last full-resolution pass

    @property
    def median_height(self) -> float:
        """0 if no person has been sampled."""
        return median_low(self.heights) if self.heights else 0

    def add_samples(self, detections: Detections, seconds: float, config: DetectorConfig) -> None:
        heights = compute_sizes(detections.get_boxes_above(config.full_frame_score)).max(1)
        self.heights = (self.heights + heights.tolist())[-max(SAMPLE_COUNT, len(heights)) :]
        self.sampled_at = seconds

    def select_relative_zoom(self, frame_zoom: float, config: DetectorConfig) -> float | None:
        """Return the factor on `frame_zoom` for a reduced pass, or None if half of the people are small."""
        input_height = self.median_height * frame_zoom
        if input_height < config.small_person_pixels:
            return None
        step_count = math.ceil(ZOOM_STEP_COUNT * config.large_person_pixels / input_height)
        return min(1, max(step_count / ZOOM_STEP_COUNT, config.min_relative_zoom))
