"""Top-k selection, for a matrix of scores and for one ranked list."""

import faiss
import numpy as np

# With fewer rows, faiss's threads lose more time contending with NumPy's than its heaps save.
MIN_HEAP_ROWS = 128


def find_top_k(scores: np.ndarray, k: int, *, is_sorted: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the columns of the `k` largest scores in each row, both [rows, min(k, N)].

    Args:
        scores: contiguous float32 [rows, N].
        k: the number of scores to select from each row.
        is_sorted: whether they must be in descending order. False is faster for few rows. Ties are in no fixed order.
    """
    k = min(k, scores.shape[1])
    if not is_sorted and len(scores) < MIN_HEAP_ROWS:
        columns = np.argpartition(scores, -k, axis=1)[:, -k:]
        return np.take_along_axis(scores, columns, 1), columns
    heap = faiss.ResultHeap(len(scores), k, keep_max=True)
    heap.heaps.addn(scores.shape[1], faiss.swig_ptr(scores))
    heap.finalize()
    return heap.D, heap.I


def find_stable_top_k(scores: np.ndarray, k: int, allowed: np.ndarray | None = None) -> np.ndarray:
    """Return the indices of the `k` largest `scores` [N] in descending order, with ties broken by the lower index.

    `allowed` is a boolean mask [N] of the candidates. By default, all are.
    """
    indices = np.arange(len(scores)) if allowed is None else np.flatnonzero(allowed)
    if len(indices) > k:
        negated = -scores[indices]
        indices = indices[negated <= np.partition(negated, k - 1)[k - 1]]
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
