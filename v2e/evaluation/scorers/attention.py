"""Measures whether the attention maps of clothing attributes localize that clothing, on the queries of a test set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from v2e.data.datasets.base import select_evenly_spaced
from v2e.data.datasets.containers import encode_as_indices
from v2e.evaluation.features import FeatureExtractor
from v2e.evaluation.scorers.base import SCORER_REGISTRY, Retrieval, Scorer, estimate_percentages
from v2e.retrieval.attention import compute_flip_equivariance, compute_shift_equivariance, compute_upper_half_fraction
from v2e.retrieval.bootstrap import IdentityMean

MAX_IMAGE_COUNT = 500
SHIFT_FRACTION = 1 / 8  # of the image size, down and to the right
# The (upper, lower) attribute groups to measure: the colors, or the garments if the data has no colors.
CLOTHING_GROUP_PAIRS = (("upper_color", "lower_color"), ("upper", "lower"))
# The scores of a uniform attention map, reported as "<metric> blind".
UNIFORM_MAP_SCORES = {"Upper attention": 50.0, "Lower attention": 50.0, "Follows a shift": 0.0, "Follows a mirror": 0.0}


@SCORER_REGISTRY.register()
class AttentionScorer(Scorer):
    """Needs no attribute labels. Adds no metrics if the model's schema has none of CLOTHING_GROUP_PAIRS."""

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        columns_by_group = self.metadata.schema.columns_by_group if self.metadata.schema else {}
        groups = next((pair for pair in CLOTHING_GROUP_PAIRS if set(pair) <= columns_by_group.keys()), None)
        if groups is None:
            return {}
        group_columns = [columns_by_group[group] for group in groups]
        max_count = min(self.cfg.TEST.EXPLAIN.MAX_QUERIES or MAX_IMAGE_COUNT, MAX_IMAGE_COUNT)
        samples = select_evenly_spaced(retrieval.test_set.query, max_count)
        extractor = FeatureExtractor(self.cfg, self.model)
        height, width = extractor.input_size
        shift_y = max(1, round(SHIFT_FRACTION * height))
        shift_x = max(1, round(SHIFT_FRACTION * width))

        map_batches = []
        with extractor.use_inference_mode():
            for pixels, labels in extractor.iterate_labeled_batches(retrieval.test_set, samples):
                variants = (pixels, _shift_pixels(pixels, shift_y, shift_x), pixels.flip(2))
                map_batches.append([_compute_maps(extractor, variant, labels, group_columns) for variant in variants])
        original_maps, shifted_maps, flipped_maps = np.concatenate(map_batches, axis=2)  # each [2, N, h, w]

        relative_shift = (shift_y / height, shift_x / width)
        shift_scores = [compute_shift_equivariance(*pair, relative_shift) for pair in zip(original_maps, shifted_maps)]
        flip_scores = [compute_flip_equivariance(*pair) for pair in zip(original_maps, flipped_maps)]
        identities = encode_as_indices(sample.identity for sample in samples)
        localization_means = {
            "Upper attention": IdentityMean.from_values(compute_upper_half_fraction(original_maps[0]), identities),
            "Lower attention": IdentityMean.from_values(1 - compute_upper_half_fraction(original_maps[1]), identities),
        }
        equivariance_means = {
            "Follows a shift": IdentityMean.from_values(np.mean(shift_scores, axis=0), identities),
            "Follows a mirror": IdentityMean.from_values(np.mean(flip_scores, axis=0), identities),
        }
        metrics = estimate_percentages(localization_means) | estimate_percentages(equivariance_means, is_signed=True)
        for name, value in UNIFORM_MAP_SCORES.items():
            metrics |= {f"{name} blind": value, f"{name} blind interval": [value, value]}
        return metrics


def _shift_pixels(pixels: Tensor, shift_y: int, shift_x: int) -> Tensor:
    """Shift [B, H, W, 3] down and to the right, with replicate padding."""
    rows = torch.arange(pixels.shape[1], device=pixels.device)
    columns = torch.arange(pixels.shape[2], device=pixels.device)
    return pixels[:, (rows - shift_y).clamp(min=0)][:, :, (columns - shift_x).clamp(min=0)]


def _compute_maps(
    extractor: FeatureExtractor, pixels: Tensor, labels: dict[str, Any], group_columns: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the attention maps [groups, B, h, w], each summed over the attribute columns of its group."""
    attention = extractor.embedder.explain(pixels, labels).decomposition.attention.double().cpu().numpy()
    return np.stack([attention[:, columns].sum(1) for columns in group_columns])
