"""Alpha-weighted query expansion (Radenovic et al., 2018), in memory that is linear in the gallery size."""

import numpy as np
from numpy.typing import ArrayLike

from v2e.retrieval.gpu import GpuDevice
from v2e.retrieval.neighbors import build_neighbor_graph
from v2e.retrieval.similarity import find_nearest, validate_query_and_gallery


def expand_queries(
    query: ArrayLike, gallery: ArrayLike, k: int = 5, alpha: float = 3.0, rounds: int = 1, gpu: GpuDevice | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Replace every embedding by mean(max(cos, 0)^alpha * neighbor) over its k nearest neighbors, itself included.

    Args:
        query: embeddings [Q, D].
        gallery: embeddings [G, D].
        k: the number of neighbors.
        alpha: the exponent of their weights.
        rounds: the number of times to repeat the expansion.
        gpu: the device for the neighbor search, which v2e's evaluator passes. By default, the CPU.

    Returns:
        The expanded query and gallery embeddings, float32 [Q, D] and [G, D].

    Raises:
        InvalidArgumentError: if the shapes disagree, or an embedding is not finite.

    Example:
        query, gallery = expand_queries(query, gallery, k=5)
    """
    query, gallery = validate_query_and_gallery(query, gallery)
    embeddings = np.concatenate([query, gallery])
    for _ in range(rounds):
        similarities, neighbors = find_nearest(embeddings, embeddings, k, gpu)
        embeddings = build_neighbor_graph(neighbors, similarities.clip(0) ** alpha / neighbors.shape[1]) @ embeddings
    return embeddings[: len(query)], embeddings[len(query) :]
