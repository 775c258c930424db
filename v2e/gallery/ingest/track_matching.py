"""Decides which tracks are of one person: in two scans of one video, and across two consecutive videos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from v2e.structures import Trajectory
from v2e.structures.boxes import compute_areas, compute_centers, compute_sizes

MIN_BOX_IOU = 0.3  # from which two scans' boxes in one frame are of the same person
MIN_OVERLAP_FRACTION = 0.5  # of the shorter trajectory's frames
MAX_BOUNDARY_SECONDS = 4.0  # for which a person may be unseen at a boundary, as within a video
VELOCITY_WINDOW_SECONDS = 1.0
BASE_DISTANCE = 0.35  # in body heights, between a box and its prediction
DISTANCE_PER_SECOND = 0.35  # added to that for each second in which the person is unseen
MAX_SIZE_RATIO = 1.6
MAX_APPEARANCE_DISTANCE = 0.25  # 1 - the cosine similarity of color features
# Boxes that coincide in adjacent frames outweigh colors, which an occlusion changes. The limit is then this one.
MAX_CONTIGUOUS_APPEARANCE_DISTANCE = 0.5
MAX_CONTIGUOUS_SECONDS = 0.3
MAX_CONTIGUOUS_DISTANCE = 0.1  # in body heights
MAX_OUT_OF_FRAME_SECONDS = 0.9  # after which whoever enters the frame is another person
REJECTED_COST = 10.0


class BoundaryTrack(NamedTuple):
    trajectory: Trajectory
    appearance: np.ndarray  # unit length
    frame_size: tuple[int, int] | None  # unknown for a scan of format 2


def match_rescanned_tracks(old: Sequence[Trajectory], new: Sequence[Trajectory]) -> list[tuple[int, int]]:
    """Return (old index, new index) pairs. An old track has at most one, but a new track may join old fragments."""
    if not (old and new):
        return []
    overlaps = np.zeros((len(old), len(new)), np.float32)
    first_frames, last_frames = np.array([trajectory.frame_indices[[0, -1]] for trajectory in new]).T
    for row, trajectory in enumerate(old):
        is_concurrent = (first_frames <= trajectory.frame_indices[-1]) & (last_frames >= trajectory.frame_indices[0])
        for column in np.flatnonzero(is_concurrent).tolist():
            ious = _compute_frame_ious(trajectory, new[column])
            if (ious >= MIN_BOX_IOU).sum() >= MIN_OVERLAP_FRACTION * min(len(trajectory), len(new[column])):
                overlaps[row, column] = ious.sum()
    assignment = zip(*linear_sum_assignment(overlaps, maximize=True))
    column_by_row = {int(row): int(column) for row, column in assignment if overlaps[row, column]}
    for row in np.flatnonzero(overlaps.any(1)).tolist():
        column = int(overlaps[row].argmax())
        frame_indices = old[row].frame_indices
        # Concurrent tracks are different people, even if one new track covers both.
        matched_trajectories = (
            old[other_row] for other_row, other_column in column_by_row.items() if other_column == column
        )
        if row not in column_by_row and not any(
            np.isin(other.frame_indices, frame_indices).any() for other in matched_trajectories
        ):
            column_by_row[row] = column
    return sorted(column_by_row.items())


def match_boundary_tracks(
    ending: Sequence[BoundaryTrack], starting: Sequence[BoundaryTrack], start_offsets: Sequence[float]
) -> list[tuple[int, int]]:
    """Return the (ending index, starting index) pairs that agree in time, box position and appearance.

    `start_offsets` are the plausible times of the second video's first frame, in seconds of the first video.
    """
    if not (ending and starting):
        return []
    costs = np.array(
        [
            [min(_compute_cost(first, second, offset) for offset in start_offsets) for second in starting]
            for first in ending
        ]
    )
    pairs = zip(*linear_sum_assignment(np.minimum(costs, 2)))
    return [(int(row), int(column)) for row, column in pairs if costs[row, column] < REJECTED_COST]


def _compute_frame_ious(first: Trajectory, second: Trajectory) -> np.ndarray:
    """Return the IoU of the two boxes in each frame that both trajectories have."""
    _, first_rows, second_rows = np.intersect1d(first.frame_indices, second.frame_indices, return_indices=True)
    first_boxes, second_boxes = first.boxes_xyxy[first_rows], second.boxes_xyxy[second_rows]
    sizes = np.minimum(first_boxes[:, 2:], second_boxes[:, 2:]) - np.maximum(first_boxes[:, :2], second_boxes[:, :2])
    intersections = sizes.clip(0).prod(1)
    return intersections / (compute_areas(first_boxes) + compute_areas(second_boxes) - intersections).clip(1e-9)


def _compute_cost(ending: BoundaryTrack, starting: BoundaryTrack, start_offset: float) -> float:
    """Return the sum of the position error and the appearance distance, each as a fraction of its limit."""
    first, second = ending.trajectory, starting.trajectory
    tail = first[first.seconds >= first.seconds[-1] - VELOCITY_WINDOW_SECONDS]
    head = second[second.seconds <= second.seconds[0] + VELOCITY_WINDOW_SECONDS]
    unseen_seconds = start_offset + float(head.seconds[0] - tail.seconds[-1])
    sizes = [float(np.median(compute_sizes(part.boxes_xyxy).max(1))) for part in (tail, head)]
    if abs(unseen_seconds) > MAX_BOUNDARY_SECONDS or max(sizes) > MAX_SIZE_RATIO * min(sizes):
        return REJECTED_COST
    if unseen_seconds > MAX_OUT_OF_FRAME_SECONDS and ending.frame_size is not None:
        predicted_center = compute_centers(tail.boxes_xyxy[-1]) + _estimate_velocity(tail) * MAX_OUT_OF_FRAME_SECONDS
        if ((predicted_center < 0) | (predicted_center > ending.frame_size)).any():
            return REJECTED_COST
    displacement = compute_centers(head.boxes_xyxy[0]) - compute_centers(tail.boxes_xyxy[-1])
    velocity = (_estimate_velocity(tail) + _estimate_velocity(head)) / 2
    distance = np.linalg.norm(displacement - velocity * unseen_seconds) / max(*sizes, 1)
    position_cost = distance / (BASE_DISTANCE + DISTANCE_PER_SECOND * abs(unseen_seconds))
    is_contiguous = abs(unseen_seconds) <= MAX_CONTIGUOUS_SECONDS and distance <= MAX_CONTIGUOUS_DISTANCE
    appearance_limit = MAX_CONTIGUOUS_APPEARANCE_DISTANCE if is_contiguous else MAX_APPEARANCE_DISTANCE
    appearance_cost = (1 - ending.appearance @ starting.appearance) / appearance_limit
    return float(position_cost + appearance_cost) if max(position_cost, appearance_cost) < 1 else REJECTED_COST


def _estimate_velocity(trajectory: Trajectory) -> np.ndarray:
    """Return the mean velocity of the box center, in pixels per second."""
    centers = compute_centers(trajectory.boxes_xyxy)
    return (centers[-1] - centers[0]) / max(float(trajectory.seconds[-1] - trajectory.seconds[0]), 1e-3)
