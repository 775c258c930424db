"""The page of a comparison: a sentence, one chart, attention maps and the head box (the paper's Figure 11)."""

from typing import Any

import numpy as np
from PIL import Image

from v2e.report.html import write_page
from v2e.utils.paths import PathLike

MAX_ATTENTION_GROUPS = 4
DISPLAY_SIZE = (128, 256)  # width, height
OVERLAY_COLOR = (110, 140, 175)  # a midtone, which contrasts with both black and white clothes
MAX_OVERLAY_OPACITY = 0.8


def write_comparison_page(path: PathLike, comparison: Any) -> None:
    """Write the page of `comparison`, a `v2e.Comparison`, whose type this lower layer cannot import."""
    previews = [image.rgb_image.resize(DISPLAY_SIZE, Image.Resampling.BICUBIC) for image in comparison.images]
    overlays_by_label = {
        difference.label: [
            _overlay_attention(preview, image.attention[difference.group])
            for preview, image in zip(previews, comparison.images)
        ]
        for difference in comparison.chart_differences[:MAX_ATTENTION_GROUPS]
    }
    write_page(
        path,
        "comparison.html",
        comparison=comparison,
        previews=previews,
        overlays_by_label=overlays_by_label,
        is_synthetic=comparison.is_synthetic,
    )


def _overlay_attention(image: Image.Image, attention: np.ndarray) -> Image.Image:
    """Blend in an overlay that is transparent in proportion to `attention`, so a uniform map highlights nothing."""
    upsampled = np.asarray(Image.fromarray(attention).resize(image.size, Image.Resampling.BICUBIC)).clip(min=0)
    opacity = MAX_OVERLAY_OPACITY * (1 - upsampled[..., None] / max(upsampled.max(), 1e-12))
    return Image.fromarray((np.asarray(image) * (1 - opacity) + opacity * OVERLAY_COLOR).astype(np.uint8))
