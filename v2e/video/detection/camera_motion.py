"""Estimates camera motion between two frames: phase correlation of patches, then a robust fit to their shifts.

A motion is a similarity transform (pan, roll and zoom) as complex [2]: z = x + iy maps to motion[0] * z + motion[1].
"""

import numpy as np
from PIL import Image
from scipy import fft

from v2e.structures.boxes import compute_centers, compute_sizes

IDENTITY = np.array([1, 0], complex)
MAX_PATCH_SIDE = 64
MIN_PATCH_SIDE = 16
PATCH_GRID = (4, 6)  # rows and columns
MIN_PEAK = 0.12  # of a patch's phase correlation
MAX_INLIER_ERROR = 1.0  # pixels
MIN_INLIER_COUNT = 4
MIN_SHIFT = 0.25  # pixels, at a corner of the frame


def estimate_motion(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the motion between two grayscale frames [H, W], or `IDENTITY` if it is tiny or has too few inliers."""
    height, width = before.shape
    patch_side = min(MAX_PATCH_SIDE, height // 2, width // 2)
    if patch_side < MIN_PATCH_SIDE:
        return IDENTITY
    coarse_shift = _correlate_phases(before[None, ::2, ::2], after[None, ::2, ::2])[0][0] * 2
    best_motion = IDENTITY
    best_inlier_count = MIN_INLIER_COUNT - 1
    for shift in dict.fromkeys([0j, complex(round(coarse_shift.real), round(coarse_shift.imag))]):
        sources, targets = _match_patches(before, after, int(shift.real), int(shift.imag), patch_side)
        motion, inlier_count = _fit_motion(sources, targets)
        if inlier_count > best_inlier_count:
            best_motion = motion
            best_inlier_count = inlier_count
        if 2 * best_inlier_count > PATCH_GRID[0] * PATCH_GRID[1]:
            break
    corners = np.array([0, width, 1j * height, width + 1j * height])
    corner_shifts = np.abs(best_motion[0] * corners + best_motion[1] - corners)
    return best_motion if corner_shifts.max() > MIN_SHIFT else IDENTITY


def is_identity(motion: np.ndarray) -> bool:
    return bool((motion == IDENTITY).all())


def compose_transforms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the motion that applies `first` and then `second`."""
    return np.array([second[0] * first[0], second[0] * first[1] + second[1]])


def transform_boxes(boxes: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Move the centers of `boxes` and scale their sizes. They stay axis-aligned."""
    points = motion[0] * (compute_centers(boxes) @ [1, 1j]) + motion[1]
    centers = np.stack([points.real, points.imag], -1)
    half_sizes = compute_sizes(boxes) * abs(motion[0]) / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], -1)


def warp_image(pixels: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Apply `motion` to an RGB frame. Pixels that come into view are black."""
    rotation = 1 / motion[0]
    shift = -motion[1] / motion[0]
    matrix = (rotation.real, -rotation.imag, shift.real, rotation.imag, rotation.real, shift.imag)
    image = Image.fromarray(pixels)
    return np.asarray(image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))


def _match_patches(
    before: np.ndarray, after: np.ndarray, shift_x: int, shift_y: int, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex centers in `before` and `after` of the patches with a clear peak, given a coarse shift."""
    tops, lefts = (
        np.unique(np.linspace(max(0, -shift), length - side - max(0, shift), count).astype(int))
        for length, shift, count in zip(before.shape, (shift_y, shift_x), PATCH_GRID)
    )
    corners = [(top, left) for top in tops for left in lefts]
    if min(tops[0] + shift_y, lefts[0] + shift_x, tops[0], lefts[0]) < 0:
        return np.empty(0, complex), np.empty(0, complex)
    first = np.stack([before[top : top + side, left : left + side] for top, left in corners])
    second = np.stack([after[top + shift_y :, left + shift_x :][:side, :side] for top, left in corners])
    shifts, peaks = _correlate_phases(first, second)
    sources = np.array(corners) @ [1j, 1] + side * (0.5 + 0.5j)
    targets = sources + shifts + complex(shift_x, shift_y)
    return sources[peaks > MIN_PEAK], targets[peaks > MIN_PEAK]


def _correlate_phases(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex subpixel shift and the peak height of each pair of images [N, H, W]."""
    count, height, width = first.shape
    window = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    first_spectra, second_spectra = (
        fft.rfft2((images - images.mean((1, 2), keepdims=True)) * window) for images in (first, second)
    )
    cross_power = second_spectra * first_spectra.conj()
    correlation = fft.irfft2(cross_power / (np.abs(cross_power) + 1e-3), (height, width))
    rows, columns = np.divmod(correlation.reshape(count, -1).argmax(1), width)
    offsets = np.arange(-1, 2)
    neighborhoods = correlation[
        np.arange(count)[:, None, None],
        (rows[:, None] + offsets)[..., None] % height,
        (columns[:, None] + offsets)[:, None] % width,
    ].clip(1e-6)
    subpixel_y, subpixel_x = (neighborhoods.sum(axis) @ offsets / neighborhoods.sum((1, 2)) for axis in (2, 1))
    shift_y = subpixel_y + (rows + height // 2) % height - height // 2
    shift_x = subpixel_x + (columns + width // 2) % width - width // 2
    return shift_x + 1j * shift_y, neighborhoods[:, 1, 1]


def _fit_motion(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a motion and its inlier count, by MSAC over all pairs of points and least squares on the inliers."""
    if len(sources) < MIN_INLIER_COUNT:
        return IDENTITY, 0
    first, second = np.triu_indices(len(sources), 1)
    rotations = (targets[first] - targets[second]) / (sources[first] - sources[second])
    errors = np.abs(rotations[:, None] * (sources - sources[first, None]) + targets[first, None] - targets)
    is_inlier = errors[np.minimum(errors, MAX_INLIER_ERROR).sum(1).argmin()] < MAX_INLIER_ERROR
    motion = np.linalg.lstsq(np.stack([sources, np.ones(len(sources))], 1)[is_inlier], targets[is_inlier])[0]
    return (motion, int(is_inlier.sum())) if 0.5 < abs(motion[0]) < 2 else (IDENTITY, 0)
