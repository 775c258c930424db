"""The input that third-party trackers give a re-ID model: normalized float RGB [B, 3, H, W], at the graph's size."""

from typing import NamedTuple

import numpy as np
from torch import Tensor


class InputNormalization(NamedTuple):
    """The per-channel statistics, for pixel values in [0, 1]."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the tracker's input for uint8 `pixels` [B, H, W, 3]."""
        return np.ascontiguousarray(((pixels / 255 - self.mean) / self.std).transpose(0, 3, 1, 2), np.float32)

    def to_pixels(self, images: Tensor) -> Tensor:
        """Invert `from_pixels`, in floating point."""
        scaled = images.permute(0, 2, 3, 1) * images.new_tensor(self.std) + images.new_tensor(self.mean)
        return (255 * scaled).clamp(0, 255)


NORMALIZATION_BY_TRACKER = {
    "ultralytics": InputNormalization(mean=(0, 0, 0), std=(1, 1, 1)),
    "boxmot": InputNormalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}
