"""Tracks people with the detector on a subset of the frames, and interpolates the boxes in between."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Self

import numpy as np

from v2e.structures import Detections
from v2e.structures.boxes import compute_areas, compute_centers, compute_intersections, compute_sizes
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DEFAULT_TRACKER_CONFIG, DetectorConfig, TrackerConfig
from v2e.video.detection.camera_motion import is_identity
from v2e.video.detection.change_detection import ChangeDetector
from v2e.video.detection.scene_scale import SceneScale
from v2e.video.detection.scheduler import DetectFunction, DetectionScheduler
from v2e.video.readers.base import TIME_TOLERANCE, Frame, Size
from v2e.video.tracking.crops import CropBuffer, compute_crop_qualities, compute_occlusions
from v2e.video.tracking.cuts import CutDetector, have_people_changed
from v2e.video.tracking.matching import extract_appearances, match_detections, trim_shadow
from v2e.video.tracking.track import FinishedTrack, Track

SIDEWAYS_ASPECT_RATIO = 1.25  # width / height, from which a box counts as horizontal
MIN_SIDEWAYS_COUNT = 5  # of horizontal boxes


@dataclass
class Tracker:
    """A multi-object tracker for one video. All times are in seconds since its first frame."""

    frame_size: Size
    scheduler: DetectionScheduler
    tracks: list[Track] = field(default_factory=list)
    timeline: list[list[float]] = field(default_factory=list)  # [frame index, seconds] of each recent frame
    last_pass_at: float = -math.inf  # the last detection pass, also one that the scheduler skipped
    motion_estimated_at: float = -math.inf
    camera_moved_at: float = 0  # a camera counts as moving at the start
    finished_count: int = 0
    config: TrackerConfig = DEFAULT_TRACKER_CONFIG
    cuts: CutDetector | None = None  # this and the next two are None in a scan that an older release began
    orientation_counts: list[int] | None = None  # of confident boxes: [horizontal, other]
    interval_seconds: float | None = None  # from the last pass to the next

    @classmethod
    def from_first_frame(
        cls,
        frame: Frame,
        config: TrackerConfig = DEFAULT_TRACKER_CONFIG,
        detector_config: DetectorConfig = DEFAULT_DETECTOR_CONFIG,
    ) -> Self:
        """Return a tracker with no tracks. Pass `frame` to `update` too."""
        scheduler = _create_scheduler(frame, detector_config)
        return cls(frame.size, scheduler, config=config, cuts=CutDetector(), orientation_counts=[0, 0])

    @property
    def is_probably_sideways(self) -> bool:
        """Whether most people so far were horizontal, as in the video of a camera that is rotated by 90 degrees."""
        horizontal_count, other_count = self.orientation_counts or (0, 0)
        return horizontal_count >= MIN_SIDEWAYS_COUNT and horizontal_count > other_count

    def update(self, frame: Frame, detect: DetectFunction, is_last: bool = False) -> list[FinishedTrack]:
        """Process the next frame.

        Args:
            frame: each frame of the video, in order.
            detect: a `Detector`, or a function with its signature.
            is_last: whether to end all tracks.

        Returns:
            The confirmed tracks that have ended.
        """
        config = self.config
        seconds = frame.position.seconds
        finished_tracks = self._handle_discontinuity(frame)
        self.timeline.append([frame.position.frame_index, seconds])
        is_pass_due = is_last or seconds - self.last_pass_at >= self._get_interval() - TIME_TOLERANCE
        is_motion_due = seconds - self.motion_estimated_at >= config.motion_interval_seconds - TIME_TOLERANCE
        is_camera_moving = seconds - self.camera_moved_at <= config.camera_settle_seconds
        if is_pass_due or (is_camera_moving and is_motion_due):
            self._compensate_camera_motion(frame)
        if not is_pass_due:
            return finished_tracks
        detections = self.scheduler.detect_people(frame, self._predict_boxes(self.tracks, seconds), detect)
        if detections is not None:
            finished_tracks += self._handle_jump_cut(detections, seconds)
            self._apply_detections(frame, detections)
            self._count_orientations(detections)
        else:  # nothing has changed, so the people of the last pass are stationary
            for track in self.tracks:
                if track.detected_at == self.last_pass_at:
                    track.update_position(track.box, seconds, config)
                    track.velocity = np.zeros(2)
        self.last_pass_at = seconds
        self._split_long_tracks(frame)
        if self.scheduler.scale is not None:
            factor = config.large_person_interval_factor if self.scheduler.has_large_people(self.frame_size) else 1
            self.interval_seconds = factor * config.detection_interval_seconds
        finished_tracks += self._finish_tracks([is_last or self._has_ended(track, seconds) for track in self.tracks])
        timeline_start = min((track.started_at for track in self.tracks), default=seconds)
        timeline_start -= config.detection_interval_seconds
        del self.timeline[: next(row for row, (_, time) in enumerate(self.timeline) if time >= timeline_start)]
        return finished_tracks

    def _get_interval(self) -> float:
        return self.interval_seconds or self.config.detection_interval_seconds

    def _handle_discontinuity(self, frame: Frame) -> list[FinishedTrack]:
        """If `frame` does not continue the previous frame's view, end all tracks and make a detection pass due."""
        if frame.follows_discontinuity or tuple(frame.size) != tuple(self.frame_size):
            last_seconds = math.inf
            self.cuts = CutDetector()
            self.cuts.detect_cut(frame, self.config)
        elif self.cuts is not None:
            last_seconds = self.cuts.compared_at
            if not self.cuts.detect_cut(frame, self.config):
                return []
        else:
            return []
        finished_tracks = self._finish_scene(last_seconds)
        self.frame_size = frame.size
        self.scheduler = _create_scheduler(frame, self.scheduler.config)
        self.last_pass_at = -math.inf
        self.camera_moved_at = frame.position.seconds
        return finished_tracks

    def _handle_jump_cut(self, detections: Detections, seconds: float) -> list[FinishedTrack]:
        """End all tracks if the image has changed abruptly since the last pass, and other people are in it."""
        spike = self.cuts.find_spike(self.last_pass_at) if self.cuts else None
        recent_tracks = [track for track in self.tracks if track.detected_at == self.last_pass_at]
        if spike and have_people_changed(recent_tracks, detections, seconds, self.frame_size, self.config):
            return self._finish_scene(*spike)
        return []

    def _finish_scene(self, last_seconds: float, next_seconds: float = math.inf) -> list[FinishedTrack]:
        """End all tracks by `last_seconds`. No later track extends back beyond `next_seconds`."""
        next_timeline = [row for row in self.timeline if row[1] >= next_seconds]
        self.timeline = [row for row in self.timeline if row[1] <= max(last_seconds, self.last_pass_at)]
        finished_tracks = self._finish_tracks([True] * len(self.tracks))
        self.timeline = next_timeline
        return finished_tracks

    def _count_orientations(self, detections: Detections) -> None:
        if self.orientation_counts is not None:
            widths, heights = compute_sizes(detections.get_boxes_above(self.config.new_track_score)).T
            horizontal_count = int((widths >= SIDEWAYS_ASPECT_RATIO * heights).sum())
            self.orientation_counts[0] += horizontal_count
            self.orientation_counts[1] += len(widths) - horizontal_count

    def _compensate_camera_motion(self, frame: Frame) -> None:
        seconds = frame.position.seconds
        motion = self.scheduler.update_camera_motion(frame)
        self.motion_estimated_at = seconds
        if not is_identity(motion):
            self.camera_moved_at = seconds
        for track in self.tracks:
            track.apply_camera_motion(motion, seconds)

    def _predict_boxes(self, tracks: list[Track], seconds: float) -> np.ndarray:
        return np.reshape([track.predict_box(seconds, self.config) for track in tracks], (-1, 4))

    def _apply_detections(self, frame: Frame, detections: Detections) -> None:
        config = self.config
        seconds = frame.position.seconds
        boxes = detections.boxes.copy()
        scores = detections.scores
        matches = match_detections(self.tracks, detections, frame.pixels, seconds, config)
        track_by_row = {row: self.tracks[track_index] for track_index, row in matches}
        for row, track in track_by_row.items():
            boxes[row] = trim_shadow(track, frame.pixels, boxes[row])
            track.update_position(boxes[row], seconds, config)

        appearances = extract_appearances(frame.pixels, boxes)
        for row in np.flatnonzero(scores >= config.new_track_score).tolist():
            box = boxes[row]
            covered_area = compute_intersections(box[None], boxes[list(track_by_row)]).sum()
            is_fragment = covered_area > config.max_new_track_overlap * compute_areas(box)
            if row not in track_by_row and (scores[row] >= config.certain_score or not is_fragment):
                height = float(compute_sizes(box).max())
                track_by_row[row] = Track(box, seconds, appearances[row], height, [[seconds, *box.tolist()]])
                self.tracks.append(track_by_row[row])

        tracked_boxes = boxes[list(track_by_row)]
        occlusions = compute_occlusions(tracked_boxes)
        qualities = compute_crop_qualities(tracked_boxes, self.frame_size)
        for (row, track), box, occlusion, quality in zip(track_by_row.items(), tracked_boxes, occlusions, qualities):
            other_boxes = self._predict_boxes([other for other in self.tracks if other is not track], seconds)
            covered_area = compute_intersections(box[None], other_boxes).sum()
            track.isolated_count += int(covered_area < config.isolation_overlap * compute_areas(box))
            track.scores.append(float(scores[row]))
            track.update_appearance(appearances[row], 1 - occlusion, config)
            track.crops.add_crop(frame, box, float(quality * scores[row] ** 2), config.max_crop_count)

    def _split_long_tracks(self, frame: Frame) -> None:
        seconds = frame.position.seconds
        for track in list(self.tracks):
            if track.detected_at == seconds > track.started_at + self.config.max_track_seconds:
                crops = CropBuffer()
                crops.add_crop(frame, track.box, track.crops.qualities[-1], self.config.max_crop_count)
                scores = track.scores[-self.config.min_overlapped_detections :]
                keyframes = [[seconds, *track.box.tolist()]]
                self.tracks.append(replace(track, keyframes=keyframes, scores=scores, crops=crops))
                track.is_split = True

    def _has_ended(self, track: Track, seconds: float) -> bool:
        center = compute_centers(track.predict_box(seconds, self.config))
        has_left_frame = bool(((center < 0) | (center > self.frame_size)).any())
        is_tentative = len(track.scores) <= 1 or has_left_frame
        max_age = self.config.max_tentative_age_seconds if is_tentative else self.config.max_age_seconds
        return seconds - track.detected_at > max_age or track.is_split

    def _is_confirmed(self, track: Track) -> bool:
        """Reject weak tracks, and short ones that always overlap another, such as a person's legs under a sign."""
        config = self.config
        if len(track.scores) < config.min_overlapped_detections and not track.isolated_count:
            return False
        scene_height = self.scheduler.scale.median_height if self.scheduler.scale else 0
        if track.height < config.min_relative_height * scene_height:
            return median(track.scores) >= config.certain_score
        if max(track.scores) >= config.certain_score:
            return True
        confident_count = sum(score >= config.new_track_score for score in track.scores)
        return confident_count >= config.min_confident_detections and fmean(track.scores) >= config.min_mean_score

    def _finish_tracks(self, ended_flags: list[bool]) -> list[FinishedTrack]:
        margin_seconds = self._get_interval() / 2 - TIME_TOLERANCE
        max_crop_count = self.config.max_embedded_crop_count if self.scheduler.scale else None
        finished_tracks = []
        for track, has_ended in zip(self.tracks, ended_flags):
            if has_ended and self._is_confirmed(track):
                trajectory = track.interpolate_trajectory(np.array(self.timeline), margin_seconds, self.frame_size)
                if len(trajectory):
                    self.finished_count += 1
                    crops = track.crops.select_best(self.config.min_relative_crop_quality, max_crop_count)
                    finished_tracks.append(FinishedTrack(str(self.finished_count), trajectory, crops))
        self.tracks = [track for track, has_ended in zip(self.tracks, ended_flags) if not has_ended]
        return finished_tracks


def _create_scheduler(frame: Frame, config: DetectorConfig) -> DetectionScheduler:
    return DetectionScheduler(ChangeDetector.from_first_frame(frame), config=config, scale=SceneScale())
