"""The mean rank, CMC and mAP of a ranker's scores."""

import numpy as np

from v2e.retrieval.average_precision import compute_average_precision

CMC_RANKS = (1, 5, 10, 25)


def rank_matches(scores: np.ndarray, matches: np.ndarray, seed: int = 0) -> np.ndarray:
    """Sort each row of the mask `matches` [Q, G] by descending score. A shuffle with `seed` breaks ties."""
    permutation = np.random.default_rng(seed).permutation(scores.shape[1])
    order = np.argsort(-scores[:, permutation], axis=1, kind="stable")
    return np.take_along_axis(matches[:, permutation], order, axis=1)


def compute_mean_rank(scores: np.ndarray, matches: np.ndarray) -> float:
    """Return the matches' mean rank. It selects hyperparameters, since Rank-1 on a few dozen queries is too coarse."""
    return float(rank_matches(scores, matches).nonzero()[1].mean() + 1)


def compute_metrics(ranked_matches: np.ndarray) -> dict[str, float]:
    """Return CMC and mAP in percent for the output of `rank_matches`. Every query must have a match."""
    first_match_indices = ranked_matches.argmax(1)
    cmc = {f"Rank-{rank}": 100 * float(np.mean(first_match_indices < rank)) for rank in CMC_RANKS}
    return cmc | {"mAP": 100 * float(compute_average_precision(ranked_matches).mean())}
