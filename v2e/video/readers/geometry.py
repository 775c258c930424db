"""Maps between a file's own pixels, to which a MOT file refers, and square pixels with the user's rotation."""

from typing import NamedTuple

import numpy as np

Size = tuple[int, int]  # width and height


class FrameGeometry(NamedTuple):
    """The size of a frame after its display matrix, and the corrections that follow."""

    width: int
    height: int
    pixel_aspect_ratio: float = 1.0  # the width of a pixel divided by its height
    rotation: int = 0  # clockwise degrees: 0, 90, 180 or 270

    @property
    def square_size(self) -> Size:
        """The size with square pixels, before `rotation`. One side is enlarged, so that no detail is lost."""
        ratio = self.pixel_aspect_ratio
        return round(self.width * max(1, ratio)), round(self.height / min(1, ratio))

    @property
    def size(self) -> Size:
        """The size with square pixels, after `rotation`."""
        width, height = self.square_size
        return (height, width) if self.rotation % 180 else (width, height)

    def convert_to_frame_boxes(self, boxes_xywh: np.ndarray, origin: int = 0) -> np.ndarray:
        """Map [N, 4] boxes from the file's pixels to `size`. `origin` is the first pixel's coordinate in both."""
        offset = np.array([origin, origin, 0, 0])
        rotated = _rotate_boxes((boxes_xywh - offset) * self._scales, self.square_size, self.rotation)
        return np.asarray(rotated + offset)

    def convert_to_file_boxes(self, boxes_xywh: np.ndarray, origin: int = 0) -> np.ndarray:
        """Invert `convert_to_frame_boxes`."""
        offset = np.array([origin, origin, 0, 0])
        return np.asarray(_rotate_boxes(boxes_xywh - offset, self.size, -self.rotation % 360) / self._scales + offset)

    @property
    def _scales(self) -> np.ndarray:
        return np.tile(np.divide(self.square_size, (self.width, self.height)), 2)


def _rotate_boxes(boxes_xywh: np.ndarray, size: Size, clockwise_degrees: int) -> np.ndarray:
    for _ in range(clockwise_degrees // 90):
        left, top, width, height = boxes_xywh.T
        boxes_xywh = np.column_stack([size[1] - top - height, left, height, width])
        size = (size[1], size[0])
    return boxes_xywh
