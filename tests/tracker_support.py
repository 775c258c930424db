"""Runs the tracker on synthetic frames, and scores its tracks."""

from functools import partial
from itertools import pairwise

import numpy as np
from PIL import Image
from synthetic_video import ColorDetector

from v2e.structures.boxes import compute_iou, convert_to_xyxy
from v2e.video import Tracker, TrackerConfig
from v2e.video.readers.base import Frame, FramePosition


def create_frames(images):
    def resize_image(pixels, size):
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))

    for index, pixels in enumerate(images, 1):
        yield Frame(FramePosition(index, (index - 1) / 10), pixels.shape[1::-1], partial(resize_image, pixels))


def run_tracker(images, before_frame=lambda tracker: tracker, detect=None, **parameters):
    """Return the finished tracks and the number of detector calls."""
    detect = detect or ColorDetector()
    tracker = None
    tracks = []
    for frame, next_frame in pairwise([*create_frames(images), None]):
        tracker = before_frame(tracker or Tracker.from_first_frame(frame, TrackerConfig(**parameters)))
        tracks += tracker.update(frame, detect, is_last=next_frame is None)
    return tracks, detect.call_count


def compute_recall(tracks, true_boxes):
    """Return the largest fraction of `true_boxes` that a single track has."""

    def count_matches(trajectory):
        _, rows, true_rows = np.intersect1d(trajectory.frame_indices, true_boxes[:, 0], return_indices=True)
        ious = compute_iou(trajectory.boxes_xyxy[rows], convert_to_xyxy(true_boxes[true_rows, 1:]))
        return (np.diag(ious) > 0.5).sum()

    return max(count_matches(track.trajectory) for track in tracks) / len(true_boxes)
