"""The conditions under which a match threshold does not apply. Each check returns the reason, or None."""

import os
from collections.abc import Sequence
from pathlib import Path

from v2e.data.agreid_format import SYNTHETIC_MARKER_FILE
from v2e.io.images import ImageLike, get_image_size
from v2e.structures.threshold import MatchThreshold

MIN_FRAME_WIDTH = 720
MIN_LANDSCAPE_FRAME_WIDTH = 320


def is_frame_size(width: int, height: int) -> bool:
    """Return whether an image of this size is probably a whole frame instead of a person crop."""
    return width >= MIN_FRAME_WIDTH or (width > height and width >= MIN_LANDSCAPE_FRAME_WIDTH)


def check_for_whole_frames(images: Sequence[ImageLike]) -> str | None:
    """Return a reason if one of `images` is a whole frame. One camera's frames are similar whoever is in them."""
    for width, height in map(get_image_size, images):
        if is_frame_size(width, height):
            return f"an image of {width}x{height} pixels looks like a whole frame. Crop it to one person"
    return None


def check_threshold_source(
    threshold: MatchThreshold | None, images: Sequence[ImageLike], is_synthetic: bool
) -> str | None:
    """Return the reason why `threshold` does not apply to `images`, or None if it does.

    A threshold from a public dataset does not transfer to other cameras, so it gives no match decision. The exception
    is a model trained on synthetic data (`is_synthetic`), for the images of a synthetic dataset.
    """
    advice = "Compare through a gallery of your cameras (`v2e compare --gallery`), or see `v2e calibrate`"
    if threshold is None:
        return f"this model has no threshold. {advice}"
    if threshold.is_public and not (is_synthetic and all(map(_is_synthetic_image, images))):
        return f"this model's threshold is for the cameras of {threshold.source}. {advice}"
    return None


def _is_synthetic_image(image: ImageLike) -> bool:
    """Return whether `image` is a file in a dataset that has the generator's marker file."""
    if not isinstance(image, (str, os.PathLike)):
        return False
    return any(os.path.isfile(directory / SYNTHETIC_MARKER_FILE) for directory in Path(image).absolute().parents)
