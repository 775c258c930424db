"""Assigns detections to tracks, by position, size and appearance."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment

from v2e.inference.color_features import compute_stripe_histograms
from v2e.structures import Detections
from v2e.structures.boxes import compute_areas, compute_centers, compute_intersections, compute_sizes, crop_box
from v2e.video.config import TrackerConfig
from v2e.video.tracking.track import Track

APPEARANCE_CROP_SIZE = (16, 32)
APPEARANCE_STRIPE_COUNT = 4
DEGREES_OF_FREEDOM = 4  # of Student's t. Its heavy tails allow for sudden turns and box jitter
OVERSIZE_RATIO = 1.3  # of a track's mean width or height, above which a box may include a shadow
TRIMMED_SIZE_RATIO = 1.1  # of the same, to which such a box is trimmed
UPRIGHT_ASPECT_RATIOS = (0.3, 0.6)  # width / height. Outside this range, a person may be partly out of view
MIN_SIMILARITY_GAIN = 0.005  # that trimming must bring


def extract_appearances(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return unit-length color features [N, D]. They cost 1% of an embedding, and suffice over a few seconds."""
    if not len(boxes):
        return np.empty((0, 0), np.float32)
    images = (Image.fromarray(crop_box(pixels, box)) for box in boxes)
    crops = np.array([image.resize(APPEARANCE_CROP_SIZE, Image.Resampling.BILINEAR) for image in images])
    return compute_stripe_histograms(
        torch.from_numpy(crops).permute(0, 3, 1, 2).float(), APPEARANCE_STRIPE_COUNT
    ).numpy()


def match_detections(
    tracks: Sequence[Track], detections: Detections, pixels: np.ndarray, seconds: float, config: TrackerConfig
) -> list[tuple[int, int]]:
    """Return the (track index, detection index) pairs of the minimum-cost assignment."""
    if not (len(tracks) and len(detections)):
        return []
    appearances = extract_appearances(pixels, detections.boxes)
    costs = np.empty((len(tracks), len(detections)))
    for track_index, track in enumerate(tracks):
        predicted_box = track.predict_box(seconds, config)
        trimmed, trimmed_appearances = _trim_candidates(track, predicted_box, detections, appearances, pixels)
        costs[track_index] = _compute_costs(track, predicted_box, trimmed, trimmed_appearances, seconds, config)
    pairs = zip(*linear_sum_assignment(np.minimum(costs, config.max_match_cost)))
    return [(int(row), int(column)) for row, column in pairs if costs[row, column] < config.max_match_cost]


def trim_shadow(track: Track, pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the part of an oversized `box` that is most similar to `track`. Aerial boxes often include a shadow."""
    box_size = compute_sizes(box)
    is_oversized = box_size > OVERSIZE_RATIO * track.mean_size
    width, height = track.mean_size
    if not (is_oversized.any() and UPRIGHT_ASPECT_RATIOS[0] * height < width < UPRIGHT_ASPECT_RATIOS[1] * height):
        return box
    trimmed_size = np.where(is_oversized, TRIMMED_SIZE_RATIO * track.mean_size, box_size)
    corners = box[:2] + (box_size - trimmed_size) * np.array(list(product((0, 0.5, 1), repeat=2)))
    candidates = np.vstack([box, np.unique(np.hstack([corners, corners + trimmed_size]), axis=0)])
    similarities = extract_appearances(pixels, candidates) @ track.appearance
    return candidates[similarities.argmax()] if similarities.max() > similarities[0] + MIN_SIMILARITY_GAIN else box


def _trim_candidates(
    track: Track, predicted_box: np.ndarray, detections: Detections, appearances: np.ndarray, pixels: np.ndarray
) -> tuple[Detections, np.ndarray]:
    """Return copies of `detections` and `appearances`, with each box that covers most of `predicted_box` trimmed."""
    boxes = detections.boxes.copy()
    appearances = appearances.copy()
    covered_areas = compute_intersections(predicted_box[None], boxes)[0]
    for row in np.flatnonzero(covered_areas > compute_areas(predicted_box) / 2):
        box = trim_shadow(track, pixels, boxes[row])
        if (box != boxes[row]).any():
            boxes[row] = box
            appearances[row] = extract_appearances(pixels, box[None])[0]
    return Detections(boxes, detections.scores), appearances


def _compute_costs(
    track: Track,
    predicted_box: np.ndarray,
    detections: Detections,
    appearances: np.ndarray,
    seconds: float,
    config: TrackerConfig,
) -> np.ndarray:
    """Return the negative log-likelihood that each detection belongs to `track`."""
    drift_std = config.drift_std if len(track.scores) > 1 else config.initial_drift_std
    position_std = config.position_std + drift_std * (seconds - track.detected_at)
    offsets = compute_centers(detections.boxes) - compute_centers(predicted_box)
    distances = np.linalg.norm(offsets, axis=1) / track.height
    normalization = 2 * np.log(position_std / config.position_std)
    position_costs = _compute_student_t_nll(distances / position_std, dimension_count=2) + normalization
    log_size_ratios = np.log(compute_sizes(detections.boxes).max(1) / track.height)
    size_costs = _compute_student_t_nll(log_size_ratios / config.log_size_std, dimension_count=1)
    appearance_costs = config.appearance_weight * (1 - appearances @ track.appearance)
    return position_costs + size_costs + appearance_costs + config.score_weight * (1 - detections.scores)


def _compute_student_t_nll(deviations: np.ndarray, dimension_count: int) -> np.ndarray:
    """Return the negative log-likelihood of standardized `deviations`, up to a constant."""
    return (DEGREES_OF_FREEDOM + dimension_count) / 2 * np.log1p(deviations**2 / DEGREES_OF_FREEDOM)
