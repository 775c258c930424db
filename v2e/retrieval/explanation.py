"""How well per-attribute distances explain a pair of images: X-mAP and ADRE (Chen et al., ICCV 2021)."""

from collections import defaultdict

import numpy as np

from v2e.retrieval.average_precision import compute_average_precision
from v2e.retrieval.bootstrap import IdentityMean

PAIRS_PER_SHUFFLE = 1024
MIN_DISTANCE = 1e-3


def compute_explanation_precision(contributions: np.ndarray, exclusive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's AP of exclusive attributes by descending contribution, and of common ones by ascending.

    Args:
        contributions: [P, M], or [1, M] to rank all pairs in one order.
        exclusive: bool [P, M], with at least one exclusive and one common attribute in each pair.
    """
    ranked = np.take_along_axis(exclusive, np.argsort(-contributions, axis=1, kind="stable"), axis=1)
    return compute_average_precision(ranked), compute_average_precision(~ranked[:, ::-1])


class ExplanationAccumulator:
    """Accumulates the metrics over chunks of pairs, with two baselines that do not use the images.

    The "random" baseline shuffles the attributes, and gives them equal contributions. The "blind" baseline ranks and
    weights them by `label_variance`, and its ADRE is that of predicting the mean distance for every pair.
    """

    def __init__(self, label_variance: np.ndarray, identity_count: int = 1, seed: int = 0) -> None:
        self.label_variance = label_variance
        self.identity_count = identity_count
        self.rng = np.random.default_rng(seed)
        self.totals_and_counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, identity_count)))
        self.distance_chunks: list[tuple[np.ndarray, np.ndarray]] = []  # (distances, identities)

    def add_pairs(
        self, distances: np.ndarray, parts: np.ndarray, exclusive: np.ndarray, identities: np.ndarray | None = None
    ) -> None:
        """Add P pairs to the metrics.

        Args:
            distances: [P].
            parts: [P, M], each attribute's contribution to the distance.
            exclusive: bool [P, M], true where the two images' labels differ.
            identities: [P], the integer label of each pair's query.
        """
        identities = np.zeros(len(distances), np.int64) if identities is None else identities
        is_nonzero = distances >= MIN_DISTANCE
        relative_errors = np.abs(distances - parts.sum(1))[is_nonzero] / distances[is_nonzero]
        self._add_values("ADRE", relative_errors, identities[is_nonzero])
        self.distance_chunks.append((distances[is_nonzero], identities[is_nonzero]))

        mixed_pairs = np.flatnonzero(exclusive.any(1) & ~exclusive.all(1))
        uniform_weights = np.ones(parts.shape[1])
        for start in range(0, len(mixed_pairs), PAIRS_PER_SHUFFLE):
            pairs = mixed_pairs[start : start + PAIRS_PER_SHUFFLE]
            for suffix, weights in (("", parts[pairs]), (" blind", self.label_variance), (" random", uniform_weights)):
                exclusive_fractions = (weights * exclusive[pairs]).sum(1) / np.maximum(weights.sum(-1), 1e-12)
                self._add_values("Differing share" + suffix, exclusive_fractions, identities[pairs])
            permutation = self.rng.permutation(parts.shape[1])  # breaks ties
            permuted_labels = exclusive[pairs][:, permutation]
            for suffix, contributions, labels in (
                ("", parts[pairs][:, permutation], permuted_labels),
                (" blind", self.label_variance[None, permutation], permuted_labels),
                (" random", np.zeros((1, len(permutation))), self.rng.permuted(permuted_labels, axis=1)),
            ):
                for name, values in zip(("X-mAP_e", "X-mAP_c"), compute_explanation_precision(contributions, labels)):
                    self._add_values(name + suffix, values, identities[pairs])

    def compute_means(self) -> dict[str, IdentityMean]:
        """Return each metric that has values, as a fraction, by name."""
        means = {
            name: IdentityMean(totals, counts)
            for name, (totals, counts) in self.totals_and_counts.items()
            if counts.any()
        }
        if "ADRE" in means:
            distances, identities = map(np.concatenate, zip(*self.distance_chunks))
            means["ADRE blind"] = IdentityMean.from_values(np.abs(distances - distances.mean()) / distances, identities)
        return means

    def _add_values(self, name: str, values: np.ndarray, identities: np.ndarray) -> None:
        totals = np.bincount(identities, values, self.identity_count)
        counts = np.bincount(identities, minlength=self.identity_count)
        self.totals_and_counts[name] += (totals, counts)
