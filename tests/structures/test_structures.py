import numpy as np
import pytest

from v2e.structures import Detections, Trajectory
from v2e.structures.boxes import (
    clip_boxes,
    compute_enclosing_box,
    compute_iou,
    convert_to_xywh,
    convert_to_xyxy,
    crop_box,
    expand_boxes,
)

BOXES = np.array([[10.0, 20, 30, 60], [20, 20, 40, 60]])


def test_box_layouts_convert_both_ways():
    assert convert_to_xywh(BOXES).tolist() == [[10, 20, 20, 40], [20, 20, 20, 40]]
    np.testing.assert_array_equal(convert_to_xyxy(convert_to_xywh(BOXES)), BOXES)


def test_iou_is_pairwise_and_zero_for_disjoint_or_empty_boxes():
    others = np.array([BOXES[0], [50, 20, 70, 60], [0, 0, 0, 0]])
    np.testing.assert_allclose(compute_iou(BOXES, others), [[1, 0, 0], [1 / 3, 0, 0]])


def test_boxes_expand_clip_and_enclose():
    expanded = expand_boxes(BOXES, np.array([15, 1]))
    assert clip_boxes(expanded, (42, 70)).tolist() == [[0, 5, 42, 70], [19, 19, 41, 61]]
    assert compute_enclosing_box(BOXES).tolist() == [10, 20, 40, 60]


def test_crop_outside_the_image_is_the_nearest_pixel():
    assert crop_box(np.arange(12).reshape(3, 4), np.array([9, 9, 20, 20])).tolist() == [[11]]


def test_detections_keep_boxes_and_scores_aligned():
    detections = Detections.concatenate([Detections.create_empty(), Detections(BOXES, np.array([0.5, 0.9]))])
    assert detections[::-1].to_array().tolist() == [[20, 20, 40, 60, 0.9], [10, 20, 30, 60, 0.5]]
    assert Detections.from_array(detections.to_array()).get_boxes_above(0.5).tolist() == [[20, 20, 40, 60]]


def test_trajectory_round_trips_through_its_stored_layout_exactly():
    stored = np.array([[7, 0.6, 10.1, 20.2, 30.3, 60.7], [8, 0.7, 1e3, 0.1, 1e-3, 60]], "<f4")
    trajectory = Trajectory.from_array(stored)
    assert trajectory.to_array().tobytes() == stored.tobytes()
    assert trajectory[1:].frame_indices.tolist() == [8]
    np.testing.assert_array_equal(trajectory.to_mot_array(), stored[:, [0, 2, 3, 4, 5]].astype(float), strict=True)
    np.testing.assert_allclose(trajectory.boxes_xyxy[0], [10.1, 20.2, 40.4, 80.9], rtol=1e-6)


def test_detections_reject_mismatched_shapes():
    with pytest.raises(ValueError, match="scores"):
        Detections(BOXES, np.ones(3))


def test_trajectory_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match="boxes_xywh"):
        Trajectory(np.arange(2), np.zeros(2), np.zeros((2, 5)))
