"""k-nearest-neighbor graphs as sparse adjacency matrices."""

import numpy as np
from scipy.sparse import csr_array


def build_neighbor_graph(neighbors: np.ndarray, weights: np.ndarray | float = 1.0) -> csr_array:
    """Return [N, N] with weights[i, j] at (i, neighbors[i, j])."""
    row_count, k = neighbors.shape
    values = np.broadcast_to(weights, neighbors.shape).astype(np.float32)
    row_starts = np.arange(0, row_count * k + 1, k)
    return csr_array((values.ravel(), neighbors.flatten(), row_starts), shape=(row_count, row_count))


def build_reciprocal_graph(neighbors: np.ndarray) -> csr_array:
    """Return [N, N] with 1 at (i, j) if i and j are each other's neighbors."""
    graph = build_neighbor_graph(neighbors)
    return graph.multiply(graph.T).tocsr()
