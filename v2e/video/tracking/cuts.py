"""Detects cuts: a change of the whole view, or a jump in time in which the view stays and its people change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import linear_sum_assignment

from v2e.structures import Detections
from v2e.structures.boxes import compute_centers, compute_sizes
from v2e.video.config import TrackerConfig
from v2e.video.readers.base import TIME_TOLERANCE, Frame, Size
from v2e.video.tracking.track import Track

THUMBNAIL_PIXEL_COUNT = 80 * 60
FILTER_SIDE = 7  # thumbnail pixels, of the high-pass filter and the contrast normalization
NOISE_LEVEL = 2  # intensity levels. Contrast below this is not amplified
MIN_TEXTURED_FRACTION = 0.25  # of a thumbnail's pixels. With fewer, as in darkness, views cannot be compared
MIN_OVERLAP = 0.4  # of the two views, at any shift that is tried
HISTORY_LENGTH = 12  # comparisons, whose median is the video's usual correlation
MIN_SPIKE_RATIO = 3  # of 1 - correlation at a jump cut to its usual value
MIN_JUMP_TRACK_COUNT = 2  # one person can change direction as another appears
MAX_JUMP_DEVIATION = 2  # standard deviations of position and size, within which a detection continues a track


@dataclass
class CutDetector:
    """Compares thumbnails at every shift, after normalizing contrast, so that a pan or a lighting change is no cut."""

    texture: np.ndarray | None = None  # of the last frame that was compared
    compared_at: float = -math.inf
    history: list[list[float]] = field(default_factory=list)  # [earlier frame's seconds, later's, correlation]

    def detect_cut(self, frame: Frame, config: TrackerConfig) -> bool:
        """Return whether `frame` shows another view than the frame at `compared_at`, if a comparison is due."""
        if frame.position.seconds - self.compared_at < config.motion_interval_seconds - TIME_TOLERANCE:
            return False
        texture = _extract_texture(frame)
        if texture is None:
            return False
        previous = self.texture
        previous_seconds = self.compared_at
        self.texture = texture
        self.compared_at = frame.position.seconds
        if previous is None:
            return False
        correlation = _compute_peak_correlation(previous, texture)
        # A moving camera at a low frame rate has a low correlation throughout, so a cut must also halve it.
        usual_correlation = np.median([row[2] for row in self.history] or [1])
        self.history = [*self.history, [previous_seconds, self.compared_at, correlation]][-HISTORY_LENGTH:]
        return bool(correlation < min(config.cut_correlation, usual_correlation / 2))

    def find_spike(self, after_seconds: float) -> tuple[float, float] | None:
        """Return the times of two compared frames since `after_seconds` that differ far more than usual, if any."""
        recent_rows = [row for row in self.history if row[1] > after_seconds]
        if not recent_rows:
            return None
        before, after, correlation = min(recent_rows, key=lambda row: row[2])
        usual_correlation = np.median([row[2] for row in self.history])
        return (before, after) if 1 - correlation > MIN_SPIKE_RATIO * (1 - usual_correlation) else None


def have_people_changed(
    tracks: Sequence[Track], detections: Detections, seconds: float, frame_size: Size, config: TrackerConfig
) -> bool:
    """Return whether most of `tracks` have vanished at once, and other people have appeared.

    Only geometry is compared, since lighting changes appearance. `tracks` are those of the previous detection pass.
    """
    tracks = [track for track in tracks if len(track.scores) > 1 and track.scores[-1] >= config.certain_score]
    centers = compute_centers(np.reshape([track.predict_box(seconds, config) for track in tracks], (-1, 4)))
    is_in_frame = ((centers > 0) & (centers < frame_size)).all(1)
    if is_in_frame.sum() < MIN_JUMP_TRACK_COUNT:
        return False
    heights = np.array([track.height for track in tracks])[:, None]
    position_std = config.position_std + config.drift_std * (seconds - tracks[0].detected_at)
    distances = np.linalg.norm(centers[:, None] - compute_centers(detections.boxes), axis=2) / heights
    log_size_ratios = np.log(compute_sizes(detections.boxes).max(1) / heights)
    is_near = np.hypot(distances / position_std, log_size_ratios / config.log_size_std) < MAX_JUMP_DEVIATION
    has_new_person = (detections.scores[~is_near.any(0)] >= config.certain_score).any()
    is_near = is_near[is_in_frame][:, detections.scores >= config.new_track_score]
    continued_count = is_near[linear_sum_assignment(is_near, maximize=True)].sum()
    return bool(has_new_person and continued_count < config.cut_track_fraction * is_in_frame.sum())


def _extract_texture(frame: Frame) -> np.ndarray | None:
    """Return a high-pass thumbnail with unit local contrast, or None if the frame is almost uniform."""
    width, height = frame.size
    scale = min(1, math.sqrt(THUMBNAIL_PIXEL_COUNT / (width * height)))
    intensity = frame.get_resized((math.ceil(width * scale), math.ceil(height * scale))).mean(2, dtype=np.float32)
    detail = intensity - ndimage.uniform_filter(intensity, FILTER_SIDE)
    contrast = ndimage.uniform_filter(np.abs(detail), FILTER_SIDE)
    if (contrast > NOISE_LEVEL).mean() < MIN_TEXTURED_FRACTION:
        return None
    return detail / (contrast + NOISE_LEVEL)


def _compute_peak_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the highest normalized cross-correlation over the shifts at which the images overlap by `MIN_OVERLAP`."""
    shape = [fft.next_fast_len(2 * side, real=True) for side in first.shape]
    first_spectrum, second_spectrum, mask = fft.rfft2(np.stack([first, second, np.ones_like(first)]), shape)
    products, pixel_counts = fft.irfft2(np.stack([first_spectrum * second_spectrum.conj(), mask * mask.conj()]), shape)
    is_valid = pixel_counts >= MIN_OVERLAP * first.size
    return float((products[is_valid] / pixel_counts[is_valid]).max() / (first.std() * second.std()))
