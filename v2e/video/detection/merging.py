"""Merges the detections from several regions of a frame into one box for each person."""

import numpy as np

from v2e.structures import Detections
from v2e.structures.boxes import compute_areas, compute_intersections, compute_iou, compute_sizes
from v2e.video.config import DetectorConfig
from v2e.video.readers.base import Size

EDGE_MARGIN = 3  # pixels from a region's edge within which a box counts as truncated
SCORE_MARGIN = 0.2  # by which a later pass must exceed an earlier pass's duplicate to be kept
HIGH_SCORE = 0.9
HIGH_SCORE_DUPLICATE_IOU = 0.7  # two people can overlap heavily, but then both have a high score


def map_to_frame(detections: Detections, region: np.ndarray, frame_size: Size) -> Detections:
    """Translate detections from `region` to frame coordinates, without those that an inner edge of it truncates."""
    left, top = region[:2]
    boxes: np.ndarray = detections.boxes + np.array([left, top, left, top])
    offsets: np.ndarray = boxes - region
    inward_offsets: np.ndarray = offsets * [1, 1, -1, -1]
    is_inner_edge: np.ndarray = region != [0, 0, *frame_size]
    is_truncated = ((inward_offsets < EDGE_MARGIN) & is_inner_edge).any(1)
    return Detections(boxes, detections.scores)[~is_truncated]


def merge_detections(
    full_frame: Detections, by_tile: list[Detections], frame_zoom: float, config: DetectorConfig
) -> Detections:
    """Prefer the full-frame pass for large people with a high score, and the tiles for the rest."""
    if not by_tile:
        return _suppress_duplicates(full_frame, config)
    is_large = compute_sizes(full_frame.boxes).max(1) * frame_zoom >= config.small_person_pixels
    is_preferred = is_large & (full_frame.scores >= config.full_frame_score)
    merged = _suppress_duplicates(full_frame[is_preferred], config)
    for detections in [*by_tile, full_frame[~is_preferred]]:
        candidates = _suppress_duplicates(detections, config)
        smaller_areas: np.ndarray = np.minimum(compute_areas(candidates.boxes)[:, None], compute_areas(merged.boxes))
        containment = compute_intersections(candidates.boxes, merged.boxes) / smaller_areas.clip(1)
        iou = compute_iou(candidates.boxes, merged.boxes)
        is_same_person = (iou > config.duplicate_iou) | (containment > config.duplicate_containment)
        is_duplicate = is_same_person & (merged.scores > candidates.scores[:, None] - SCORE_MARGIN)
        merged = Detections.concatenate([merged, candidates[~is_duplicate.any(1)]])
    return _suppress_duplicates(merged, config)


def _suppress_duplicates(detections: Detections, config: DetectorConfig) -> Detections:
    """Apply Fast NMS: drop each box that overlaps any box with a higher score."""
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    max_ious = np.where(detections.scores > HIGH_SCORE, HIGH_SCORE_DUPLICATE_IOU, config.duplicate_iou)
    ious = np.tril(compute_iou(detections.boxes, detections.boxes), -1)
    return detections[~(ious > max_ious[:, None]).any(1)]
