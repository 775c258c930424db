"""Within-class covariance normalization (WCCN) without labels.

It attenuates the directions in which one identity varies: within a track, and between soft matches across cameras.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from v2e.retrieval.adaptation.camera_adaptation import Whitening

MATCHING_ROUNDS = 2
SINKHORN_ITERATIONS = 20
MAX_FIT_DIM = 1024  # longer embeddings are fitted in their leading principal subspace
MAX_SUBSPACE_RESIDUALS = 3000


class WhiteningConfig(NamedTuple):
    """The weights apply to scatter matrices with unit trace. The cross-camera scatter has weight 1."""

    track_scatter_weight: float
    total_scatter_weight: float
    temperature: float  # of the soft matching
    ridge: float  # shrinkage toward the identity matrix, in mean variances over the dimensions that the sample spans
    ridge_with_tracks: float
    rank: int
    min_track_count: int


TRAINED_WHITENING = WhiteningConfig(
    track_scatter_weight=0.25,
    total_scatter_weight=0,
    temperature=0.06,
    ridge=2,
    ridge_with_tracks=2,
    rank=128,
    min_track_count=30,
)
ZERO_SHOT_WHITENING = WhiteningConfig(
    track_scatter_weight=4,
    total_scatter_weight=0.3,
    temperature=0.025,
    ridge=2,
    ridge_with_tracks=0.5,
    rank=384,
    min_track_count=3,
)


def fit_whitening(
    centered: np.ndarray, cameras: np.ndarray, tracks: Mapping[int, np.ndarray], config: WhiteningConfig
) -> Whitening | None:
    """Return the WCCN transform, or None if the sample shows no within-class variation.

    Args:
        centered: [N, D], the centered embeddings of sightings.
        cameras: [N], their camera ids.
        tracks: the embeddings of some of a sighting's images, by its row.
        config: the settings for the kind of model.
    """
    has_tracks = len(tracks) >= config.min_track_count
    residuals = np.concatenate([centered[:0], *(track - track.mean(0) for track in tracks.values() if has_tracks)])
    basis = _find_principal_subspace(centered, residuals) if centered.shape[1] > MAX_FIT_DIM else None
    if basis is not None:
        centered = centered @ basis
        residuals = residuals @ basis
    ridge = config.ridge_with_tracks if has_tracks else config.ridge
    base_scatter = config.track_scatter_weight * _normalize_trace(residuals.T @ residuals)
    base_scatter += config.total_scatter_weight * _normalize_trace(centered.T @ centered)
    whitening = _compute_wccn(base_scatter, len(centered), ridge, config.rank) if base_scatter.any() else None
    for _ in range(MATCHING_ROUNDS if len(set(cameras.tolist())) > 1 else 0):
        whitened = centered if whitening is None else whitening.transform(centered)
        weights = _match_across_cameras(whitened, cameras, config.temperature)
        match_scatter = (centered.T * weights.sum(1)) @ centered - centered.T @ (weights @ centered)
        whitening = _compute_wccn(base_scatter + _normalize_trace(match_scatter), len(centered), ridge, config.rank)
    if whitening is None or basis is None:
        return whitening
    return whitening._replace(directions=basis @ whitening.directions)


def _find_principal_subspace(centered: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis [D, at most MAX_FIT_DIM].

    It uses a randomized range finder (Halko et al., 2011), and is exact for up to `MAX_FIT_DIM` rows.
    """
    from scipy.linalg import qr

    residuals = residuals[:: 1 + len(residuals) // MAX_SUBSPACE_RESIDUALS]
    rows = np.vstack([centered, residuals * (np.linalg.norm(centered) / (np.linalg.norm(residuals) + 1e-6))])
    span = rows.T
    if len(rows) > MAX_FIT_DIM:
        span = rows.T @ np.random.default_rng(0).standard_normal((len(rows), MAX_FIT_DIM), np.float32)
        span = rows.T @ qr(rows @ span, mode="economic", check_finite=False)[0]
    return qr(span, mode="economic", check_finite=False)[0]


def _match_across_cameras(embeddings: np.ndarray, cameras: np.ndarray, temperature: float) -> np.ndarray:
    """Return soft match weights [N, N]. Sinkhorn normalization (Sinkhorn and Knopp, 1967) removes hubness."""
    logits = (embeddings @ embeddings.T - np.float32(0.5)) / np.float32(temperature)
    weights = np.exp(logits.clip(-25))  # the clip keeps their squares out of float32's slow subnormal range
    weights[cameras[:, None] == cameras] = 0
    scale = np.ones(len(weights), np.float32)
    for _ in range(SINKHORN_ITERATIONS):
        scale = np.sqrt(scale / (weights @ scale))
    weights *= scale * scale[:, None]
    return np.square(weights * (weights > 1e-9))


def _normalize_trace(scatter: np.ndarray) -> np.ndarray:
    return scatter / max(np.trace(scatter), 1e-6)


def _compute_wccn(scatter: np.ndarray, sighting_count: int, ridge: float, rank: int) -> Whitening:
    """Return the inverse square root of the regularized `scatter`, limited to its `rank` leading eigenvectors."""
    spanned_dim = min(len(scatter), sighting_count)
    variances, directions = (array[..., -rank:] for array in np.linalg.eigh(scatter))
    gains = (variances.clip(0) * spanned_dim / max(np.trace(scatter), 1e-6) + ridge) ** -0.5
    return Whitening(np.ascontiguousarray(directions, np.float32), (gains / gains[0]).astype(np.float32))
