"""Fits a camera adaptation to unlabeled sightings. docs/benchmarks.md says how the constants were chosen."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from v2e.retrieval.adaptation.camera_adaptation import P90_FALSE_MATCH_RATE, CameraAdaptation, ImpostorQuantiles
from v2e.retrieval.adaptation.whitening import TRAINED_WHITENING, ZERO_SHOT_WHITENING, fit_whitening
from v2e.retrieval.similarity import compute_squared_norms, l2_normalize
from v2e.retrieval.threshold import FALSE_MATCH_RATE

MIN_IDENTITY_COUNT = 30
MIN_ZERO_SHOT_SIGHTINGS = 3
# By default, clusters merge at this many robust standard deviations above the median cosine.
SAME_IDENTITY_Z_SCORE = 3.25
IQR_PER_STD = 1.349  # of a normal distribution
COARSE_CLUSTER_COSINE = 0.3  # merges different identities more often than it splits one
# One identity within one camera. The bias of an uncentered camera alone makes impostors nearly this similar.
FINE_CLUSTER_COSINE = 0.6
MIN_COARSE_CLUSTER_COUNT = 22
MIN_FINE_CLUSTER_COUNT = 150
POSE_CLUSTERS_PER_IDENTITY = 20
MIN_CONCURRENT_TRACKS = 3


class ShrinkageConfig(NamedTuple):
    """How the weight of a camera's own mean grows with the number of its identities."""

    cluster_cosine: float  # the similarity at which two sightings count as one identity
    zero_weight_count: int
    full_weight_count: int


TRAINED_SHRINKAGE = ShrinkageConfig(FINE_CLUSTER_COSINE, zero_weight_count=10, full_weight_count=MIN_IDENTITY_COUNT)
ZERO_SHOT_SHRINKAGE = ShrinkageConfig(COARSE_CLUSTER_COSINE, zero_weight_count=9, full_weight_count=20)
# For a zero-shot model on a camera with concurrent tracks, where each track counts as an identity.
CONCURRENT_SHRINKAGE = ZERO_SHOT_SHRINKAGE._replace(zero_weight_count=MIN_CONCURRENT_TRACKS, full_weight_count=10)


class CameraSample(NamedTuple):
    """A sample of one camera's sightings."""

    embeddings: np.ndarray  # [N, D], raw
    max_concurrent_count: int = 0  # the most sightings in one frame, which are certainly different identities


class SightingSample(NamedTuple):
    """A random sample of a gallery's sightings."""

    embeddings: np.ndarray  # [N, D], raw
    cameras: np.ndarray  # [N]
    tracks: Mapping[int, np.ndarray]  # row -> the embeddings of some of its images, if the sighting has several


def fit_camera_adaptation(
    sample: SightingSample,
    camera_samples: Iterable[tuple[int, CameraSample]],
    adapt: bool = True,
    is_zero_shot: bool = False,
) -> CameraAdaptation:
    """Fit the camera centers, the whitening and the impostor quantiles. With `adapt=False`, only the quantiles.

    The mean of a few identities contains their own signal, so subtracting it harms a trained model. A zero-shot
    model's embeddings have so large a common component that centering helps even then.
    """
    sighting_count = len(sample.embeddings)
    has_enough_identities = _has_enough_identities(sample)
    if not (has_enough_identities or (is_zero_shot and adapt and sighting_count >= MIN_ZERO_SHOT_SIGHTINGS)):
        return CameraAdaptation()
    shrinkage_factor = np.float32(1 if has_enough_identities else 1 - 0.3 / sighting_count)
    adaptation = CameraAdaptation(global_center=sample.embeddings.mean(0) * shrinkage_factor, is_zero_shot=is_zero_shot)
    centers = {camera: estimate_camera_center(adaptation, camera_sample) for camera, camera_sample in camera_samples}
    adaptation = replace(adaptation, camera_centers=centers)
    centered = adaptation.center_embeddings(sample.embeddings, sample.cameras)
    if adapt:
        # Cameras with too few identities for a center count as one camera: each may be one identity's directory.
        centered_cameras = [camera for camera, center in centers.items() if center is not adaptation.global_center]
        cameras = np.where(np.isin(sample.cameras, centered_cameras), sample.cameras, -1)
        config = ZERO_SHOT_WHITENING if is_zero_shot else TRAINED_WHITENING
        adaptation = replace(adaptation, whitening=fit_whitening(centered, cameras, sample.tracks, config))
    else:
        adaptation = CameraAdaptation()
    if not has_enough_identities:
        return adaptation

    adapted = adaptation.adapt_embeddings(sample.embeddings, sample.cameras)
    pseudo_labels = _cluster_identities(adapted if is_zero_shot and adapt else centered)
    impostor_mask = np.triu(pseudo_labels[:, None] != pseudo_labels)
    sighting_impostors = _measure_impostors(adapted, impostor_mask)
    image_impostors = sighting_impostors
    if sample.tracks:
        first_images = np.stack([sample.tracks.get(row, [mean])[0] for row, mean in enumerate(sample.embeddings)])
        image_impostors = _measure_impostors(adaptation.adapt_embeddings(first_images, sample.cameras), impostor_mask)
    unwhitened = adaptation.center_embeddings(sample.embeddings, sample.cameras)
    return replace(
        adaptation,
        identities_per_sighting=_compute_perplexity(pseudo_labels) / len(pseudo_labels),
        sighting_impostors=sighting_impostors,
        image_impostors=image_impostors,
        unwhitened_impostors=_measure_impostors(unwhitened, impostor_mask),
    )


def estimate_camera_center(adaptation: CameraAdaptation, sample: CameraSample) -> np.ndarray:
    """Return the camera's mean with James-Stein shrinkage toward the global center, and more if it has few identities.

    A camera with too few identities gets the `global_center` object itself.
    """
    global_center = adaptation.global_center
    assert global_center is not None
    embeddings = sample.embeddings
    if adaptation.is_zero_shot and sample.max_concurrent_count >= MIN_CONCURRENT_TRACKS:
        config = CONCURRENT_SHRINKAGE
        identity_count = float(len(embeddings))
    else:
        config = ZERO_SHOT_SHRINKAGE if adaptation.is_zero_shot else TRAINED_SHRINKAGE
        pseudo_labels = _cluster_identities(l2_normalize(embeddings - global_center), config.cluster_cosine)
        # A strong camera bias merges all identities into one cluster, which the second count is robust to.
        identity_count = max(_compute_perplexity(pseudo_labels), _count_coarse_clusters(embeddings))
    if identity_count <= config.zero_weight_count:
        return global_center
    camera_mean = embeddings.mean(0)
    offset = camera_mean - global_center
    sampling_variance = compute_squared_norms(embeddings - camera_mean).mean() / identity_count
    shrinkage_factor = np.clip(1 - sampling_variance / max(offset @ offset, 1e-12), 0, 1)
    count_weight = np.interp(identity_count, [config.zero_weight_count, config.full_weight_count], [0, 1])
    return global_center + np.float32(shrinkage_factor * count_weight) * offset


def _has_enough_identities(sample: SightingSample) -> bool:
    if len(sample.embeddings) < MIN_IDENTITY_COUNT:
        return False
    per_camera = (sample.embeddings[sample.cameras == camera] for camera in np.unique(sample.cameras))
    subsets = [sample.embeddings, *per_camera]
    if any(_count_coarse_clusters(embeddings) >= MIN_COARSE_CLUSTER_COUNT for embeddings in subsets):
        return True
    # A weak model gives few coarse clusters for any population, but more fine ones than a few identities' poses do.
    centered = l2_normalize(sample.embeddings - sample.embeddings.mean(0))
    return _compute_perplexity(_cluster_identities(centered, FINE_CLUSTER_COSINE)) >= MIN_FINE_CLUSTER_COUNT


def _cluster_identities(embeddings: np.ndarray, min_cosine: float | None = None) -> np.ndarray:
    """Return pseudo-labels [N] by average-linkage clustering. By default, only outlier similarities are merged."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(embeddings) < 2:
        return np.zeros(len(embeddings))
    cosines = (embeddings @ embeddings.T)[np.triu(np.ones((len(embeddings),) * 2, bool), 1)]
    if min_cosine is None:
        q1, median, q3 = np.quantile(cosines[:: 1 + len(cosines) // 500_000], [0.25, 0.5, 0.75])
        min_cosine = min(0.75, median + SAME_IDENTITY_Z_SCORE * (q3 - q1) / IQR_PER_STD)
    return fcluster(linkage((1 - cosines).clip(0), "average"), 1 - min_cosine, "distance")


def _count_coarse_clusters(embeddings: np.ndarray) -> float:
    """Return a low estimate of the identity count.

    If all embeddings are similar they may be one identity, whose poses form many clusters after centering.
    """
    mean = embeddings.mean(0)
    cluster_count = _compute_perplexity(_cluster_identities(l2_normalize(embeddings - mean), COARSE_CLUSTER_COSINE))
    return cluster_count - POSE_CLUSTERS_PER_IDENTITY if mean @ mean > 0.5 else cluster_count


def _compute_perplexity(labels: np.ndarray) -> float:
    """Return the effective number of clusters, which is robust to singletons and to one very frequent identity."""
    fractions = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(np.exp(-(fractions * np.log(fractions)).sum()))


def _measure_impostors(embeddings: np.ndarray, impostor_mask: np.ndarray) -> ImpostorQuantiles:
    cosines = (embeddings @ embeddings.T)[impostor_mask]
    return ImpostorQuantiles(*np.quantile(cosines, [1 - P90_FALSE_MATCH_RATE, 1 - FALSE_MATCH_RATE]).tolist())
