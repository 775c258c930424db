"""Average precision, shared by the metrics of retrieval, explanations and text search."""

import numpy as np


def compute_average_precision(relevant: np.ndarray, negatives_ahead: np.ndarray | None = None) -> np.ndarray:
    """Return [Q]: the mean of i / r_i over each row's relevant entries at ranks r_1 < r_2 < ..., or NaN if it has none.

    Args:
        relevant: bool [Q, N], in rank order.
        negatives_ahead: [Q, N], if the rows omit the negatives: the number of negatives that rank above each entry.
    """
    hit_counts = relevant.cumsum(1, dtype=np.float32)
    if negatives_ahead is None:
        ranks = np.arange(1, relevant.shape[1] + 1)
    else:
        ranks = np.maximum(hit_counts + negatives_ahead, 1.0)
    with np.errstate(invalid="ignore"):
        return np.vecdot(hit_counts * relevant, 1 / ranks) / hit_counts[:, -1]
