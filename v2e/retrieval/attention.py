"""Metrics of attention maps [N, h, w]: localization on the body, and equivariance to shifts and flips."""

from collections.abc import Sequence

import numpy as np


def compute_upper_half_fraction(maps: np.ndarray) -> np.ndarray:
    """Return [N]: the fraction of each map's mass in the upper half of its image. A middle row counts half."""
    row_count = maps.shape[1]
    return _normalize_maps(maps).sum(2) @ np.clip(row_count / 2 - np.arange(row_count), 0, 1)


def compute_shift_equivariance(maps: np.ndarray, shifted_maps: np.ndarray, shift: Sequence[float]) -> np.ndarray:
    """Return [N]: the displacement of each map's centroid along `shift`, as a fraction of `shift`.

    `shift` is (down, right) in fractions of the image. A fixed template scores 0, and an equivariant map 1.
    """
    change = _normalize_maps(shifted_maps) - _normalize_maps(maps)
    height, width = maps.shape[1:]
    down = change.sum(2) @ np.arange(height) / height
    right = change.sum(1) @ np.arange(width) / width
    return (down * shift[0] + right * shift[1]) / (shift[0] ** 2 + shift[1] ** 2)


def compute_flip_equivariance(maps: np.ndarray, flipped_image_maps: np.ndarray) -> np.ndarray:
    """Return [N]: the correlation of each map's left-right asymmetry with that of its flipped image's, flipped back.

    The mean map is subtracted first, so a fixed template scores 0. A map that is invariant to the flip scores -1.
    """
    original = _compute_asymmetry(maps)
    flipped = _compute_asymmetry(flipped_image_maps[:, :, ::-1])
    norm_products = np.linalg.norm(original, axis=1) * np.linalg.norm(flipped, axis=1)
    return (original * flipped).sum(1) / np.maximum(norm_products, 1e-9)


def _normalize_maps(maps: np.ndarray) -> np.ndarray:
    return maps / maps.sum((1, 2), keepdims=True)


def _compute_asymmetry(maps: np.ndarray) -> np.ndarray:
    normalized = _normalize_maps(maps)
    residuals = normalized - normalized.mean(0)
    return (residuals - residuals[:, :, ::-1]).reshape(len(maps), -1)
