"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) on sparse matrices, in memory linear in the gallery size."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from v2e.errors import InvalidArgumentError
from v2e.retrieval.gpu import GpuDevice
from v2e.retrieval.neighbors import build_neighbor_graph, build_reciprocal_graph
from v2e.retrieval.similarity import (
    find_neighbors_within,
    iterate_similarity_blocks,
    l2_normalize,
    validate_query_and_gallery,
)


def rerank(
    query: ArrayLike, gallery: ArrayLike, k1: int = 20, k2: int = 6, lambda_value: float = 0.3, metric: str = "cosine"
) -> np.ndarray:
    """Compute the re-ranked distances: (1 - lambda) * Jaccard + lambda * original.

    As in the authors' code, "original" is the square of the `metric` distance, divided by its row's maximum.

    Args:
        query: embeddings [Q, D].
        gallery: embeddings [G, D].
        k1: the number of neighbors for the k-reciprocal sets.
        k2: the number of neighbors for the local query expansion.
        lambda_value: the weight of the original distance, from 0 to 1.
        metric: "cosine" or "euclidean".

    Returns:
        float32 distances [Q, G].

    Raises:
        InvalidArgumentError: if a parameter is out of range, the shapes disagree, or an embedding is not finite.

    Example:
        nearest_first = rerank(query, gallery).argsort(1)
    """
    reranker = Reranker(query, gallery, k1, k2, lambda_value, metric)
    distances = np.empty((reranker.query_count, len(reranker.embeddings) - reranker.query_count), np.float32)
    start = 0
    for block in reranker.iterate_similarity_blocks():
        np.negative(block, out=distances[start : start + len(block)])
        start += len(block)
    return distances


class Reranker:
    """Computes the distances of `rerank` one block of queries at a time. Equation numbers are the paper's."""

    def __init__(
        self,
        query: ArrayLike,
        gallery: ArrayLike,
        k1: int,
        k2: int,
        lambda_value: float,
        metric: str = "cosine",
        gpu: GpuDevice | None = None,
    ) -> None:
        if min(k1, k2) < 1 or not 0 <= lambda_value <= 1:
            raise InvalidArgumentError(
                f"Re-ranking needs k1, k2 >= 1 and lambda_value in [0, 1], got {k1}, {k2} and {lambda_value}."
            )
        query, gallery = validate_query_and_gallery(query, gallery)
        self.query_count = len(query)
        self.lambda_value = lambda_value
        self.metric = metric
        self.gpu = gpu
        self.embeddings = np.concatenate([query, gallery])
        if metric == "cosine":
            self.embeddings = l2_normalize(self.embeddings)
        neighbors, min_similarities = find_neighbors_within(self.embeddings, max(k1 + 1, k2), metric, gpu)
        self.max_squared_distances = np.maximum(self._convert_to_squared_distances(min_similarities), 1e-12)
        encoding = self._encode_neighbors(neighbors, k1)
        if k2 > 1:  # local query expansion, Eq. 11
            encoding = build_neighbor_graph(neighbors[:, :k2], 1 / min(k2, len(neighbors))) @ encoding
        self.query_encoding = encoding[: self.query_count]
        self.inverted_index = encoding[self.query_count :].T.tocsr()

    def iterate_similarity_blocks(self, query_indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the negated re-ranked distances of all queries, or of `query_indices`, in consecutive blocks."""
        query_indices = np.arange(self.query_count) if query_indices is None else query_indices
        remaining_indices = iter(query_indices)
        gallery = self.embeddings[self.query_count :]
        for block in iterate_similarity_blocks(self.embeddings[query_indices], gallery, self.metric, self.gpu):
            for row, query_index in zip(self._convert_to_squared_distances(block), remaining_indices):
                row *= -self.lambda_value / self.max_squared_distances[query_index]
                row -= 1 - self.lambda_value
                intersections = self._compute_intersections(query_index)
                columns = np.flatnonzero(intersections > 0)
                row[columns] += (1 - self.lambda_value) * intersections[columns] / (2 - intersections[columns])
            yield block

    def _encode_neighbors(self, neighbors: np.ndarray, k1: int) -> csr_array:
        """Return each image's expanded k-reciprocal set, weighted by exp(-distance) to sum to 1 (Eq. 4 and 7)."""
        full_sets = build_reciprocal_graph(neighbors[:, : k1 + 1])
        half_sets = build_reciprocal_graph(neighbors[:, : round(k1 / 2) + 1])
        overlaps = (full_sets @ half_sets).multiply(full_sets).tocsr()
        overlaps.data = (3 * overlaps.data > 2 * np.diff(half_sets.indptr)[overlaps.indices]).astype(np.float32)
        encoding = full_sets + overlaps @ half_sets
        for row, embedding in enumerate(self.embeddings):
            span = slice(*encoding.indptr[row : row + 2])
            members = self.embeddings[encoding.indices[span]]
            similarities = members @ embedding if self.metric == "cosine" else -np.square(members - embedding).sum(1)
            weights = np.exp(-self._convert_to_squared_distances(similarities) / self.max_squared_distances[row])
            encoding.data[span] = weights / weights.sum()
        return encoding

    def _compute_intersections(self, query_index: int) -> np.ndarray:
        """Return the sum of minima of Eq. 10 between the query and every gallery image."""
        span = slice(*self.query_encoding.indptr[query_index : query_index + 2])
        members = self.query_encoding.indices[span]
        inverted = self.inverted_index
        starts = inverted.indptr[members]
        counts = inverted.indptr[members + 1] - starts
        entries = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        minima = np.minimum(inverted.data[entries], np.repeat(self.query_encoding.data[span], counts))
        return np.bincount(inverted.indices[entries], minima, inverted.shape[1])

    def _convert_to_squared_distances(self, similarities: np.ndarray) -> np.ndarray:
        """Convert `similarities` in place, and return the array."""
        if self.metric == "euclidean":
            return np.negative(similarities, out=similarities)
        similarities -= 1
        return np.square(similarities, out=similarities)
