"""Fits the match threshold to labeled embeddings."""

from collections.abc import Sequence

import numpy as np

from v2e.retrieval.similarity import l2_normalize
from v2e.structures.threshold import MatchThreshold

FALSE_MATCH_RATE = 0.01
MIN_IDENTITIES = 15  # fewer form under 100 pairs of identities, too few for a 1% quantile
MAX_IMAGES = 5000


def fit_match_threshold(embeddings: np.ndarray, identities: Sequence[int | str]) -> MatchThreshold | None:
    """Return the threshold that accepts `FALSE_MATCH_RATE` of the impostor pairs, or None for too few identities.

    The model must not have been trained on `identities`.
    """
    sampled_rows = np.random.default_rng(0).permutation(len(embeddings))[:MAX_IMAGES]
    unique_identities, labels = np.unique(np.asarray(identities)[sampled_rows], return_inverse=True)
    if len(unique_identities) < MIN_IDENTITIES:
        return None
    normalized = l2_normalize(embeddings[sampled_rows])
    pair_mask = np.tri(len(normalized), k=-1, dtype=bool)
    distances = (1 - normalized @ normalized.T)[pair_mask]
    is_genuine = (labels[:, None] == labels)[pair_mask]
    threshold = float(np.quantile(distances[~is_genuine], FALSE_MATCH_RATE))
    return MatchThreshold(
        distance=threshold,
        false_match_rate=FALSE_MATCH_RATE,
        identity_count=len(unique_identities),
        true_match_rate=float(np.mean(distances[is_genuine] <= threshold)) if is_genuine.any() else None,
    )
