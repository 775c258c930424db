"""The tracker, on synthetic videos with known ground truth."""

import numpy as np
import pytest
from synthetic_video import THREE_PEDESTRIANS, ColorDetector, Pedestrian, get_true_boxes, render_frames
from tracker_support import compute_recall, run_tracker

from v2e.structures import Detections
from v2e.video.detection.tiling import Tiler
from v2e.video.state import deserialize_state, serialize_state

STATIONARY_PEDESTRIAN = Pedestrian("red", 1, 200, (100, 100), (100, 100))


def test_sparse_detections_give_one_contiguous_track_per_pedestrian():
    tracks, call_count = run_tracker(render_frames())
    assert len(tracks) == 3
    assert call_count <= 14
    assert min(compute_recall(tracks, get_true_boxes(pedestrian)) for pedestrian in THREE_PEDESTRIANS) > 0.85
    assert all(2 <= len(track.crops) <= 8 for track in tracks)
    assert all((np.diff(track.trajectory.frame_indices) == 1).all() for track in tracks)


def test_appearance_separates_pedestrians_who_meet_and_reverse():
    red = [Pedestrian("red", 1, 26, (20, 80), (135, 80)), Pedestrian("red", 27, 52, (131, 80), (20, 80))]
    blue = [Pedestrian("blue", 1, 26, (276, 80), (161, 80)), Pedestrian("blue", 27, 52, (165, 80), (276, 80))]
    tracks, _ = run_tracker(render_frames([*red, *blue], 52))
    for segments in (red, blue):
        assert compute_recall(tracks, np.vstack([get_true_boxes(segment) for segment in segments])) > 0.9


def test_track_survives_occlusion():
    def draw_wall(draw, _):
        draw.rectangle((120, 0, 200, 240), "gray")

    pedestrian = Pedestrian("red", 1, 60, (10, 80), (280, 80))
    tracks, _ = run_tracker(render_frames([pedestrian], draw_overlay=draw_wall))
    assert len(tracks) == 1
    assert compute_recall(tracks, get_true_boxes(pedestrian)) > 0.75


def test_camera_shake_is_compensated():
    def get_offset(frame_index):
        return round(45 * np.sin(frame_index / 2.5)), round(25 * np.sin(frame_index / 1.7))

    pedestrians = [Pedestrian("red", 1, 60, (110, 80), (140, 85)), Pedestrian("red", 1, 60, (160, 90), (190, 85))]
    tracks, _ = run_tracker(render_frames(pedestrians, camera_offset=get_offset))
    assert len(tracks) == 2
    assert min(compute_recall(tracks, get_true_boxes(pedestrian, get_offset)) for pedestrian in pedestrians) > 0.9


def test_noise_and_time_overlay_rarely_trigger_detector():
    def draw_time_overlay(draw, frame_index):
        draw.text((5, 5), str(frame_index * 37 % 100), "white", font_size=16)

    rng = np.random.default_rng(0)
    late_pedestrian = Pedestrian("red", 561, 600, (10, 100), (250, 100))
    images = render_frames([late_pedestrian], 600, draw_overlay=draw_time_overlay)
    tracks, call_count = run_tracker(pixels + rng.integers(0, 8, pixels.shape, np.uint8) for pixels in images)
    assert call_count <= 8 + 9
    assert compute_recall(tracks, get_true_boxes(late_pedestrian)) > 0.85


def test_stationary_pedestrian_needs_one_detector_call():
    tracks, call_count = run_tracker(render_frames([STATIONARY_PEDESTRIAN], 200))
    assert len(tracks) == 1
    assert call_count == 1
    assert compute_recall(tracks, get_true_boxes(STATIONARY_PEDESTRIAN)) == 1


def test_track_is_split_at_max_track_seconds():
    tracks, _ = run_tracker(render_frames([STATIONARY_PEDESTRIAN], 200), max_track_seconds=5)
    frame_indices = np.concatenate([track.trajectory.frame_indices for track in tracks])
    assert len(tracks) == 4
    assert len(np.unique(frame_indices)) > 190


@pytest.mark.parametrize("pan_speed", [0, 3])
def test_tiles_detect_small_pedestrians_in_large_frame(pan_speed):
    def get_offset(frame_index):
        return pan_speed * frame_index, 0

    red = Pedestrian("red", 1, 40, (1500, 900), (1560, 910), 30)
    blue = Pedestrian("blue", 6, 40, (700, 400), (800, 440), 30)
    images = list(render_frames([red, blue], 40, (1920, 1080), get_offset))
    assert not len(ColorDetector()(images[9], Tiler((1920, 1080)).frame_zoom))
    tracks, _ = run_tracker(images)
    assert len(tracks) == 2
    assert compute_recall(tracks, get_true_boxes(red, get_offset)) > 0.9
    assert compute_recall(tracks, get_true_boxes(blue, get_offset)) > (0.35 if pan_speed else 0.9)


def test_state_round_trip_at_every_frame_preserves_tracks():
    def get_offset(frame_index):
        return frame_index, 0

    expected_tracks, _ = run_tracker(render_frames(camera_offset=get_offset))
    tracks, _ = run_tracker(
        render_frames(camera_offset=get_offset), lambda tracker: deserialize_state(serialize_state(tracker))
    )
    assert len(tracks) == len(expected_tracks) > 0
    for track, expected in zip(tracks, expected_tracks):
        np.testing.assert_array_equal(track.trajectory.to_mot_array(), expected.trajectory.to_mot_array())
        np.testing.assert_array_equal(track.trajectory.seconds, expected.trajectory.seconds)
        assert [crop.tobytes() for crop in track.crops] == [crop.tobytes() for crop in expected.crops]


def test_shadow_is_trimmed_from_box():
    class ShadowIncludingDetector(ColorDetector):
        def __call__(self, pixels, zoom):
            detections = super().__call__(pixels, zoom)
            return Detections(detections.boxes + np.array([0, 0, 28 * (self.call_count > 2), 0]), detections.scores)

    pedestrian = Pedestrian("red", 1, 40, (20, 80), (200, 80))
    tracks, _ = run_tracker(render_frames([pedestrian], 40), detect=ShadowIncludingDetector())
    assert compute_recall(tracks, get_true_boxes(pedestrian)) > 0.9
