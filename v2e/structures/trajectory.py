"""The boxes of one person over time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from v2e.structures.boxes import convert_to_xyxy


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One box for each frame in which a person is tracked, in time order.

    Boxes are kept as xywh, the stored layout, because a round trip through xyxy is not exact in floating point.

    Attributes:
        frame_indices: int [N], counted from 1 as in MOT files.
        seconds: float [N], since the video's first frame.
        boxes_xywh: float [N, 4] of left, top, width and height in pixels.

    Raises:
        ValueError: if the shapes are not [N], [N] and [N, 4].
    """

    frame_indices: np.ndarray
    seconds: np.ndarray
    boxes_xywh: np.ndarray

    def __post_init__(self) -> None:
        shapes = (self.frame_indices.shape, self.seconds.shape, self.boxes_xywh.shape)
        if shapes != ((len(self),), (len(self),), (len(self), 4)):
            raise ValueError(f"frame_indices, seconds and boxes_xywh must be [N], [N] and [N, 4], got {shapes}.")

    def __len__(self) -> int:
        return len(self.frame_indices)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        """Return the frames that a boolean mask, an index array or a slice selects."""
        return type(self)(self.frame_indices[selection], self.seconds[selection], self.boxes_xywh[selection])

    @property
    def boxes_xyxy(self) -> np.ndarray:
        """Float [N, 4] of left, top, right and bottom in pixels."""
        return convert_to_xyxy(self.boxes_xywh)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Invert `to_array`. `seconds` and `boxes_xywh` are views of `array`."""
        return cls(array[:, 0].astype(int), array[:, 1], array[:, 2:])

    def to_array(self) -> np.ndarray:
        """Return the stored layout: float32 [N, 6] of frame index, seconds, left, top, width and height."""
        columns: np.ndarray = np.column_stack([self.frame_indices, self.seconds, self.boxes_xywh])
        return columns.astype("<f4")

    def to_mot_array(self) -> np.ndarray:
        """Return the layout of `Sighting.boxes`: float64 [N, 5] of frame index, left, top, width and height."""
        columns: np.ndarray = np.column_stack([self.frame_indices, self.boxes_xywh])
        return columns.astype(float, copy=False)
