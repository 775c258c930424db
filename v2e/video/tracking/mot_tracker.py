"""Collects the crops of the tracks in a user's MOT file, which needs no detector."""

import math
from dataclasses import dataclass, field

import numpy as np

from v2e.io.mot import MOT_ORIGIN
from v2e.structures import Trajectory
from v2e.structures.boxes import compute_areas, compute_intersections, convert_to_xyxy
from v2e.video.config import DEFAULT_TRACKER_CONFIG, TrackerConfig
from v2e.video.readers.base import TIME_TOLERANCE, Frame
from v2e.video.tracking.crops import CropBuffer, compute_crop_qualities
from v2e.video.tracking.track import FinishedTrack


class MotTable:
    """The result of `read_tracks`, indexed by frame."""

    def __init__(self, rows: np.ndarray) -> None:
        self.frame_indices = rows[:, 0].copy()  # contiguous, or each searchsorted would copy it
        self.track_ids = rows[:, 1].astype(int)
        self.boxes_xywh = rows[:, 2:]
        self.last_frame_by_track = dict(zip(self.track_ids.tolist(), self.frame_indices.tolist()))

    def get_boxes(self, frame_index: int) -> tuple[list[int], np.ndarray]:
        """Return the track IDs and xywh boxes in one frame."""
        rows = slice(*np.searchsorted(self.frame_indices, [frame_index, frame_index + 1]))
        return self.track_ids[rows].tolist(), self.boxes_xywh[rows]


@dataclass
class MotTrack:
    track_id: int
    trajectory_rows: list[list[float]] = field(default_factory=list)  # for `Trajectory.from_array`
    crops: CropBuffer = field(default_factory=CropBuffer)
    cropped_at: float = -math.inf


@dataclass
class MotTracker:
    tracks: list[MotTrack] = field(default_factory=list)
    out_of_frame_count: int = 0  # ended tracks that never intersected the frame
    config: TrackerConfig = DEFAULT_TRACKER_CONFIG

    def update(self, frame: Frame, table: MotTable, is_last: bool = False) -> list[FinishedTrack]:
        """Process the next frame, and return the tracks that end in it."""
        frame_index = frame.position.frame_index
        seconds = frame.position.seconds
        track_by_id = {track.track_id: track for track in self.tracks}
        track_ids, boxes_xywh = table.get_boxes(frame_index)
        boxes_xywh = frame.geometry.convert_to_frame_boxes(boxes_xywh)
        boxes = convert_to_xyxy(boxes_xywh)
        boxes_xywh[:, :2] += MOT_ORIGIN  # a trajectory keeps the file's numbers
        frame_box = np.array([[0, 0, *frame.size]])
        visible_fractions = compute_intersections(boxes, frame_box)[:, 0] / compute_areas(boxes)
        qualities = compute_crop_qualities(boxes, frame.size) * visible_fractions
        for track_id, box_xywh, box, quality in zip(track_ids, boxes_xywh.tolist(), boxes, qualities):
            track = track_by_id.setdefault(track_id, MotTrack(track_id))
            track.trajectory_rows.append([frame_index, seconds, *box_xywh])
            if quality > 0 and seconds - track.cropped_at >= self.config.mot_crop_interval_seconds - TIME_TOLERANCE:
                track.crops.add_crop(frame, box, float(quality), self.config.max_crop_count)
                track.cropped_at = seconds

        self.tracks = []
        finished_tracks = []
        for track_id, track in track_by_id.items():
            if not is_last and table.last_frame_by_track.get(track_id, 0) > frame_index:
                self.tracks.append(track)
            elif track.crops.pixels:
                trajectory = Trajectory.from_array(np.array(track.trajectory_rows))
                crops = track.crops.select_best(self.config.min_relative_crop_quality)
                finished_tracks.append(FinishedTrack(str(track_id), trajectory, crops))
            else:
                self.out_of_frame_count += 1
        return finished_tracks
