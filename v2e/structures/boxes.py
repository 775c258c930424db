"""Box geometry. Unless its name ends in `xywh`, a box array is float [..., 4]: left, top, right, bottom in pixels."""

from typing import Any

import numpy as np

from v2e.errors import InvalidArgumentError


def parse_boxes(boxes: Any) -> np.ndarray:
    """Return user input as float [N, 4]. Further columns, such as a tracker's score and class, are dropped.

    Raises:
        InvalidArgumentError: if `boxes` is not a numeric [N, 4], is normalized to [0, 1], or has an invalid box.
    """
    try:
        array = np.atleast_2d(np.asarray(boxes, float))
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            "`boxes` must be numeric, with one row of left, top, right and bottom per box."
        ) from None
    if not array.size:
        return np.empty((0, 4))
    if array.ndim != 2 or array.shape[1] < 4:
        raise InvalidArgumentError(
            f"`boxes` must be [N, 4] of left, top, right and bottom in pixels, got {list(array.shape)}."
        )
    array = array[:, :4]
    invalid_rows = np.flatnonzero(~np.isfinite(array).all(1) | (compute_sizes(array) < 0).any(1))
    if len(invalid_rows):
        row = invalid_rows[0]
        raise InvalidArgumentError(
            f"Box {row} of `boxes` must be finite, with left <= right and top <= bottom, got {array[row].tolist()}."
        )
    if 0 < array.max() <= 1:
        raise InvalidArgumentError(
            "All values of `boxes` are at most 1, so they are fractions of the frame. Pass pixels."
        )
    return array


def convert_to_xyxy(boxes_xywh: np.ndarray) -> np.ndarray:
    """Return the corners of boxes given as left, top, width and height."""
    bottom_right: np.ndarray = boxes_xywh[..., :2] + boxes_xywh[..., 2:]
    return np.concatenate([boxes_xywh[..., :2], bottom_right], -1)


def convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Return each box as left, top, width and height."""
    return np.concatenate([boxes[..., :2], compute_sizes(boxes)], -1)


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return [..., 2]: width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return [..., 2]: x and y."""
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return [...]: width times height."""
    return compute_sizes(boxes).prod(-1)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return [N, M]: the intersection area of each pair of `first` [N, 4] and `second` [M, 4]."""
    pairs = first[:, None]
    top_left: np.ndarray = np.maximum(pairs[..., :2], second[:, :2])
    bottom_right: np.ndarray = np.minimum(pairs[..., 2:], second[:, 2:])
    return (bottom_right - top_left).clip(0).prod(-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return [N, M]: the intersection over union of each pair of `first` [N, 4] and `second` [M, 4]."""
    intersections = compute_intersections(first, second)
    unions: np.ndarray = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return intersections / np.maximum(unions, 1e-9)


def compute_enclosing_box(boxes: np.ndarray) -> np.ndarray:
    """Return the smallest box that contains all of `boxes` [N, 4]."""
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def expand_boxes(boxes: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
    """Move each side of `boxes` [N, 4] outward by `margins`, a scalar or [N] in pixels."""
    return boxes + np.reshape(margins, (-1, 1)) * [-1, -1, 1, 1]


def clip_boxes(boxes: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """Limit `boxes` to a frame of `frame_size`, width and height."""
    return boxes.clip(0, [*frame_size, *frame_size])


def crop_box(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return a view of `pixels` [H, W, ...] in `box`. An empty or outside box gives the nearest row or column."""
    height, width = pixels.shape[:2]
    left, top = np.rint(box[:2]).clip(0, [width - 1, height - 1]).astype(int)
    right, bottom = np.rint(box[2:]).clip([left + 1, top + 1], [width, height]).astype(int)
    return pixels[top:bottom, left:right]
