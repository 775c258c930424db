"""Tracks end at a cut, and continue through a fast pan or a lighting change."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_video import ColorDetector, Pedestrian, render_frames
from tracker_support import create_frames, run_tracker

from v2e.video import Tracker
from v2e.video.state import deserialize_state, serialize_state

PEDESTRIAN = Pedestrian("red", 1, 30, (140, 90), (155, 90))


def list_frame_ranges(tracks):
    return sorted((track.trajectory.frame_indices[0], track.trajectory.frame_indices[-1]) for track in tracks)


def test_change_of_view_splits_track_also_after_resume():
    images = list(render_frames([PEDESTRIAN], 30))
    tracks, _ = run_tracker(
        images[:12] + [pixels[::-1, ::-1] for pixels in images[12:]],
        lambda tracker: deserialize_state(serialize_state(tracker)),
    )
    assert list_frame_ranges(tracks) == [(1, 12), (13, 30)]


def test_jump_cut_with_same_background_splits_track():
    before = [Pedestrian(color, 1, 17, (x, 20), (x + 17, 20)) for color, x in (("green", 20), ("blue", 240))]
    after = [Pedestrian("yellow", 18, 30, (40, 170), (52, 170))]
    tracks, _ = run_tracker(render_frames([PEDESTRIAN, *before, *after], 30))
    assert list_frame_ranges(tracks) == [(1, 17)] * 3 + [(19, 30)] * 2


@pytest.mark.parametrize("size", [(320, 240), (256, 200)])
def test_discontinuity_splits_track(size):
    images = list(render_frames([PEDESTRIAN], 30))
    frames = list(create_frames(images[:12] + [pixels[: size[1], : size[0]] for pixels in images[12:]]))
    frames[12] = replace(frames[12], follows_discontinuity=True)
    tracker = Tracker.from_first_frame(frames[0])
    tracks = [track for frame in frames for track in tracker.update(frame, ColorDetector(), frame is frames[-1])]
    assert list_frame_ranges(tracks) == [(1, 12), (13, 30)]


def test_fast_pan_is_no_cut():
    def get_offset(frame_index):
        return int(np.clip(60 * (frame_index - 13), -120, 120)), 0

    tracks, _ = run_tracker(render_frames([PEDESTRIAN], 30, camera_offset=get_offset))
    assert list_frame_ranges(tracks) == [(1, 30)]


def test_lighting_change_is_no_cut():
    images = list(render_frames([PEDESTRIAN], 30))
    gains = np.linspace(1.15, 0.6, 320)[:, None]
    gains[130:190] = 1  # `ColorDetector` needs the original color
    tracks, _ = run_tracker(images[:12] + [(pixels * gains).astype(np.uint8) for pixels in images[12:]])
    assert list_frame_ranges(tracks) == [(1, 30)]
