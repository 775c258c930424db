"""The heights of a scene's people determine the zoom, the interval, the tiles and which tracks are kept."""

import numpy as np
import pytest
from synthetic_video import ColorDetector, Pedestrian, get_true_boxes, render_frames
from tracker_support import compute_recall, run_tracker

from v2e.structures import Detections
from v2e.structures.boxes import compute_sizes

LARGE_PEDESTRIAN = Pedestrian("red", 1, 200, (20, 20), (200, 20), 200)


class RecordingDetector(ColorDetector):
    def __init__(self):
        super().__init__()
        self.zooms = []

    def __call__(self, pixels, zoom):
        self.zooms.append(zoom)
        return super().__call__(pixels, zoom)


@pytest.mark.parametrize(("height", "expected_zooms"), [(26, [2] * 5), (60, [2] + [1.6] * 4), (120, [2] + [1.4] * 7)])
def test_zoom_and_interval_follow_person_height(height, expected_zooms):
    detector = RecordingDetector()
    run_tracker(render_frames([Pedestrian("red", 1, 21, (20, 20), (120, 20), height)], 21), detect=detector)
    assert detector.zooms == pytest.approx(expected_zooms)


def test_full_resolution_pass_finds_small_newcomer():
    newcomer = Pedestrian("blue", 60, 130, (20, 222), (160, 222), 14)
    tracks, _ = run_tracker(render_frames([LARGE_PEDESTRIAN, newcomer], 130))
    assert len(tracks) == 2
    assert compute_recall(tracks, get_true_boxes(newcomer)) > 0


def test_large_people_need_no_tiles_after_first_pass():
    detector = RecordingDetector()
    pedestrian = Pedestrian("red", 1, 8, (300, 100), (330, 100), 300)
    run_tracker(render_frames([pedestrian], 8, (1280, 720), lambda index: (3 * index, 0)), detect=detector)
    assert detector.zooms[-3:] == pytest.approx([0.527] * 3, abs=0.001)


@pytest.mark.parametrize(("small_score", "expected_count"), [(0.9, 1), (0.99, 2)])
def test_far_smaller_track_needs_certain_scores(small_score, expected_count):
    class SizeDependentDetector(ColorDetector):
        def __call__(self, pixels, zoom):
            boxes = super().__call__(pixels, zoom).boxes
            return Detections(boxes, np.where(compute_sizes(boxes)[:, 1] < 50, small_score, 0.99))

    pedestrians = [LARGE_PEDESTRIAN, Pedestrian("blue", 1, 20, (250, 20), (280, 20), 30)]
    tracks, _ = run_tracker(render_frames(pedestrians, 20), detect=SizeDependentDetector())
    assert len(tracks) == expected_count
