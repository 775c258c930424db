"""Progressive resizing: early steps use smaller images, and learn as much at a fraction of the cost."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch.nn.functional as F
from fastreid.config import CfgNode
from torch import Tensor

from v2e.errors import ConfigError


@dataclass(frozen=True)
class ResizeSchedule:
    scales: Sequence[float]  # of the images in each stage; the last is 1
    end_steps: Sequence[float]  # the step at which each stage ends

    @classmethod
    def from_config(cls, cfg: CfgNode, steps_per_epoch: int) -> Self:
        heights = list(cfg.INPUT.GROWTH.HEIGHTS)
        end_fractions = list(cfg.INPUT.GROWTH.UNTIL)
        is_valid = (
            len(heights) == len(end_fractions)
            and all(isinstance(height, int) and height > 0 for height in heights)
            and all(isinstance(fraction, (int, float)) and 0 < fraction <= 1 for fraction in end_fractions)
            and end_fractions == sorted(end_fractions)
        )
        if not is_valid:
            raise ConfigError(
                "INPUT.GROWTH needs an increasing fraction of the run in UNTIL for each of HEIGHTS, "
                f"such as HEIGHTS [128, 192] and UNTIL [0.7, 0.9]. Got HEIGHTS {heights} and UNTIL {end_fractions}."
            )
        full_height = cfg.INPUT.SIZE_TRAIN[0]
        total_steps = cfg.SOLVER.MAX_EPOCH * steps_per_epoch
        scales = [min(height / full_height, 1) for height in heights]
        end_steps = [fraction * total_steps for fraction in end_fractions]
        return cls([*scales, 1], [*end_steps, math.inf])

    def get_scale(self, step: int) -> float:
        return self.scales[bisect_right(self.end_steps, step)]

    def resize_images(self, images: Tensor, step: int) -> Tensor:
        """Resize uint8 [B, 3, H, W] to the scale of `step`."""
        scale = self.get_scale(step)
        if scale == 1:
            return images
        size = [max(1, round(scale * length)) for length in images.shape[2:]]
        return F.interpolate(images.float(), size, mode="bicubic", antialias=True).round().clamp(0, 255).to(images)

    def compute_cumulative_cost(self, step: int) -> float:
        """Return the cost of the steps before `step`, in full-size steps. Cost is proportional to the pixel count."""
        stage_lengths = np.diff(np.minimum([0, *self.end_steps], step))
        return float(stage_lengths @ np.square(self.scales))
