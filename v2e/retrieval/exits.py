"""Budgeted early exits (Wang et al., CVPR 2018): a query stops at the first exit at which its margin is large."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from v2e.retrieval.metrics import encode_labels
from v2e.retrieval.similarity import iterate_similarity_blocks


def compute_margins(
    query: np.ndarray,
    gallery: np.ndarray,
    gallery_ids: ArrayLike,
    cameras: tuple[ArrayLike, ArrayLike] | None = None,
    metric: str = "euclidean",
) -> np.ndarray:
    """Measure each query's confidence at one exit.

    Args:
        query: embeddings [Q, D].
        gallery: embeddings [G, D].
        gallery_ids: the identity of each gallery row.
        cameras: (query cameras, gallery cameras), to exclude the images from a query's camera, as the metrics do.
        metric: "cosine" or "euclidean".

    Returns:
        [Q]: the distance to the second-nearest identity, minus the distance to the nearest.

    Raises:
        InvalidArgumentError: if `metric` is unknown.
    """
    identities = np.unique(np.asarray(gallery_ids), return_inverse=True)[1]
    top_two: list[tuple[float, float]] = []
    if cameras is not None:
        query_cameras, gallery_cameras = encode_labels(*cameras)
    for block in iterate_similarity_blocks(query, gallery, metric):
        for row in block:
            if cameras is not None:
                row[gallery_cameras == query_cameras[len(top_two)]] = -np.inf
            nearest = row.argmax()
            top_two.append((row[nearest], row.max(initial=-np.inf, where=identities != identities[nearest])))
    similarities = np.nan_to_num(np.array(top_two, np.float64), neginf=-1e30)
    distances = np.sqrt(np.maximum(-similarities, 0)) if metric == "euclidean" else 1 - similarities
    return distances[:, 1] - distances[:, 0]


def compute_exit_fractions(costs: Sequence[float], budget: float) -> np.ndarray:
    """Distribute the queries over the exits.

    Args:
        costs: the cost of a query that stops at each exit.
        budget: the mean cost of a query. It is clipped to the attainable range.

    Returns:
        The fraction of queries that stop at each exit s: proportional to q^s, with the q that meets `budget`.
    """

    def compute_fractions(log_q: float) -> np.ndarray:
        weights = np.exp(log_q * np.arange(len(costs)))
        return weights / weights.sum()

    target_cost = np.clip(budget, compute_fractions(-30) @ costs, compute_fractions(30) @ costs)
    return compute_fractions(brentq(lambda log_q: compute_fractions(log_q) @ costs - target_cost, -30, 30))


def compute_exit_thresholds(validation_margins: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Fit the margin thresholds on validation queries.

    Args:
        validation_margins: [exits, Q], from `compute_margins`.
        fractions: [exits], from `compute_exit_fractions`.

    Returns:
        [exits - 1]: the margin that lets each exit's fraction of these queries stop there.
    """
    query_count = validation_margins.shape[1]
    quotas = np.diff(np.round(fractions.cumsum() * query_count), prepend=0).astype(int)
    is_remaining = np.ones(query_count, bool)
    thresholds = []
    for margins, quota in zip(validation_margins[:-1], quotas):
        descending = np.sort(margins[is_remaining])[::-1]
        thresholds.append(np.inf if quota == 0 else 0.0 if quota >= len(descending) else descending[quota - 1])
        is_remaining &= margins < thresholds[-1]
    return np.array(thresholds)


def select_exits(query_margins: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Route each query to an exit.

    Args:
        query_margins: [exits, Q], from `compute_margins`.
        thresholds: [exits - 1], from `compute_exit_thresholds`.

    Returns:
        [Q]: the index of the first exit at which the margin reaches the threshold, or else of the last exit.
    """
    return (query_margins >= np.append(thresholds, -np.inf)[:, None]).argmax(0)
