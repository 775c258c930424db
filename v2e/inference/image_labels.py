"""Validates the per-image labels that a caller passes with images, and converts them to a batch's keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from v2e.data.views import VIEW_IDS
from v2e.errors import InvalidArgumentError, create_unknown_name_error

CameraIds = int | Sequence[int] | np.ndarray
ViewNames = str | Sequence[str]
ImageLabels = dict[str, np.ndarray]  # batch key -> one value per image


def create_image_labels(images: Sequence[Any], cameras: CameraIds | None, views: ViewNames | None) -> ImageLabels:
    """Return the available labels: `camids`, `views` and `viewids`, and `img_paths` if all `images` are paths."""
    labels = {}
    if cameras is not None:
        camera_ids = _broadcast_to_images(cameras, len(images), "cameras")
        if not all(isinstance(value, (int, np.integer)) and 0 <= value < 2**63 for value in camera_ids):
            raise InvalidArgumentError(
                f"`cameras` must be non-negative integers, the `camids` of training, got {cameras!r}."
            )
        labels["camids"] = camera_ids.astype(np.int64)
    if views is not None:
        labels["viewids"] = _broadcast_to_images(views, len(images), "views")
        unknown_names = set(labels["viewids"]) - VIEW_IDS.keys()
        if unknown_names:
            raise create_unknown_name_error("view", unknown_names.pop(), VIEW_IDS)
        labels["views"] = np.array([VIEW_IDS[name] for name in labels["viewids"]], np.int64)
    if all(isinstance(image, str) for image in images):
        labels["img_paths"] = np.array(images, object)
    return labels


def _broadcast_to_images(value: Any, image_count: int, parameter: str) -> np.ndarray:
    values = np.array(value.tolist() if hasattr(value, "tolist") else value, object).reshape(-1)
    if len(values) not in (1, image_count):
        raise InvalidArgumentError(
            f"`{parameter}` must have one value, or one for each of {image_count} images, got {len(values)}."
        )
    return np.resize(values, image_count)
