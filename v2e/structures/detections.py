"""The scored boxes of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's output for one image.

    Attributes:
        boxes: float [N, 4] of left, top, right and bottom in pixels.
        scores: float [N] in [0, 1].

    Raises:
        ValueError: if the shapes are not [N, 4] and [N].
    """

    boxes: np.ndarray
    scores: np.ndarray

    def __post_init__(self) -> None:
        if self.scores.ndim != 1 or self.boxes.shape != (len(self.scores), 4):
            raise ValueError(f"boxes must be [N, 4] and scores [N], got {self.boxes.shape} and {self.scores.shape}.")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        """Return the detections that a boolean mask, an index array or a slice selects."""
        return type(self)(self.boxes[selection], self.scores[selection])

    @classmethod
    def create_empty(cls) -> Self:
        """Return detections with no boxes."""
        return cls(np.empty((0, 4)), np.empty(0))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return all detections of `parts`, in order."""
        return cls(np.concatenate([part.boxes for part in parts]), np.concatenate([part.scores for part in parts]))

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Invert `to_array`."""
        return cls(array[:, :4], array[:, 4])

    def to_array(self) -> np.ndarray:
        """Return the stored layout: [N, 5] of left, top, right, bottom and score."""
        return np.column_stack([self.boxes, self.scores])

    def get_boxes_above(self, score_threshold: float) -> np.ndarray:
        """Return the boxes whose score is greater than `score_threshold`."""
        return self.boxes[self.scores > score_threshold]
