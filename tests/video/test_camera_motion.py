import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from synthetic_video import render_frames

from v2e.video.detection.camera_motion import estimate_motion, is_identity, warp_image


def estimate_rgb_motion(before, after):
    return estimate_motion(before[..., 1].astype(np.float32), after[..., 1].astype(np.float32))


@given(st.floats(-40, 40), st.floats(-25, 25), st.floats(-0.03, 0.03), st.floats(0.98, 1.02))
def test_estimate_recovers_pan_roll_and_zoom(shift_x, shift_y, roll, zoom):
    before = next(render_frames(size=(480, 270)))
    motion = np.array([zoom * np.exp(1j * roll), complex(shift_x, shift_y)])
    estimate = estimate_rgb_motion(before, warp_image(before, motion))
    points = np.array([100 + 70j, 380 + 200j])
    assert np.abs((estimate[0] - motion[0]) * points + estimate[1] - motion[1]).max() < 1.5


def test_estimate_ignores_moving_pedestrians():
    first, *_, last = render_frames(frame_count=20)
    assert is_identity(estimate_rgb_motion(first, last))
