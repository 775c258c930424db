"""Query-gallery similarities, computed in blocks of rows so that the full matrix is never allocated."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from v2e.errors import InvalidArgumentError, create_unknown_name_error, format_truncated_list
from v2e.retrieval.gpu import BYTES_PER_NEIGHBOR, MAX_NEIGHBORS, Embeddings, GpuDevice, GpuIndex, to_numpy
from v2e.retrieval.top_k import find_top_k

METRICS = ("cosine", "euclidean")
BLOCK_BYTES = 64 * 2**20
MAX_BLOCK_BYTES = 512 * 2**20
MIN_EFFICIENT_ROWS = 256  # a matrix product with fewer rows is limited by reading the gallery from memory


def validate_embeddings(embeddings: ArrayLike, name: str) -> np.ndarray:
    """Return `embeddings` as contiguous float32 [N, D], copied only if necessary. `name` starts an error's message."""
    array = np.ascontiguousarray(embeddings, np.float32)
    if array.ndim != 2 or 0 in array.shape:
        raise InvalidArgumentError(f"{name} embeddings must be a non-empty [N, D] array, got {list(array.shape)}.")
    invalid_rows = np.flatnonzero(~np.isfinite(compute_squared_norms(array)))
    if len(invalid_rows):
        raise InvalidArgumentError(f"{name} embeddings are not finite in rows {format_truncated_list(invalid_rows)}.")
    return array


def validate_query_and_gallery(query: ArrayLike, gallery: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return both as `validate_embeddings` does, and check that their dimensions are equal."""
    query = validate_embeddings(query, "Query")
    gallery = validate_embeddings(gallery, "Gallery")
    if query.shape[1] != gallery.shape[1]:
        raise InvalidArgumentError(
            f"Query embeddings have {query.shape[1]} dimensions, but gallery embeddings have {gallery.shape[1]}."
        )
    return query, gallery


def compute_squared_norms(embeddings: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", embeddings, embeddings)


def l2_normalize(embeddings: np.ndarray) -> np.ndarray:
    """Return each row of `embeddings` [N, D] scaled to unit length. A zero row stays zero."""
    return embeddings * _compute_inverse_norms(embeddings)[:, None]


def compute_block_row_count(column_count: int) -> int:
    """Return the number of rows in a float32 block with `column_count` columns."""
    row_bytes = 4 * column_count
    return max(1, min(max(BLOCK_BYTES // row_bytes, MIN_EFFICIENT_ROWS), MAX_BLOCK_BYTES // row_bytes))


def iterate_similarity_blocks(
    query: Embeddings, gallery: Embeddings, metric: str = "cosine", gpu: GpuDevice | None = None
) -> Iterator[np.ndarray]:
    """Yield consecutive rows of the [queries, gallery] matrix of cosines, or of negated squared Euclidean distances.

    All blocks use one buffer, so consume each before requesting the next. With a `gpu`, faiss computes them there.
    """
    buffer = np.empty((min(len(query), compute_block_row_count(len(gallery))), len(gallery)), np.float32)
    index = _create_gpu_index(gallery, metric, gpu, 2 * buffer.nbytes)
    if index is None:
        query = to_numpy(query)
        gallery = to_numpy(gallery)
        # The norms are applied to each block, because a normalized copy of a large gallery would double its memory.
        gallery_term = _compute_inverse_norms(gallery) if metric == "cosine" else compute_squared_norms(gallery)
    for start in range(0, len(query), len(buffer)):
        rows = query[start : start + len(buffer)]
        block = buffer[: len(rows)]
        if index is not None:
            index.compute_similarities(rows, block)
        elif metric == "cosine":
            np.matmul(l2_normalize(rows), gallery.T, out=block)
            block *= gallery_term
        else:
            np.matmul(2 * rows, gallery.T, out=block)
            block -= gallery_term
            block -= compute_squared_norms(rows)[:, None]
        yield block


def find_nearest(
    query: Embeddings, gallery: Embeddings, k: int, gpu: GpuDevice | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosine similarities and the gallery rows of each query's `k` nearest neighbors."""
    index = _create_knn_index(query, gallery, k, "cosine", gpu)
    if index is not None:
        return index.find_nearest(query, k)
    similarities, rows = zip(*(find_top_k(block, k) for block in iterate_similarity_blocks(query, gallery)))
    return np.concatenate(similarities), np.concatenate(rows)


def find_neighbors_within(
    embeddings: Embeddings, k: int, metric: str, gpu: GpuDevice | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's `k` nearest rows [N, k], and its similarity to the farthest [N].

    A row is its own first neighbor, even among exact duplicates.
    """
    index = _create_knn_index(embeddings, embeddings, k, metric, gpu)
    if index is not None:
        neighbors = index.find_nearest(embeddings, k)[1]
        rows = np.arange(len(embeddings))[:, None]
        other_rows = np.take_along_axis(neighbors, np.argsort(neighbors == rows, kind="stable"), 1)[:, :-1]
        return np.hstack([rows, other_rows]), index.find_min_similarities(embeddings)
    neighbor_blocks = []
    min_similarities = []
    start = 0
    for block in iterate_similarity_blocks(embeddings, embeddings, metric):
        min_similarities.append(block.min(1))
        np.fill_diagonal(block[:, start:], np.inf)
        neighbor_blocks.append(find_top_k(block, k)[1])
        start += len(block)
    return np.concatenate(neighbor_blocks), np.concatenate(min_similarities)


def _compute_inverse_norms(embeddings: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(np.sqrt(compute_squared_norms(embeddings)), 1e-12)


def _create_gpu_index(gallery: Embeddings, metric: str, gpu: GpuDevice | None, work_bytes: int) -> GpuIndex | None:
    """Return None if the work must run on the CPU. Every search starts here, so this validates `metric`."""
    if metric not in METRICS:
        raise create_unknown_name_error("metric", metric, METRICS)
    return GpuIndex.create_if_supported(gallery, metric, gpu, work_bytes)


def _create_knn_index(
    query: Embeddings, gallery: Embeddings, k: int, metric: str, gpu: GpuDevice | None
) -> GpuIndex | None:
    work_bytes = 2 * query.nbytes + BYTES_PER_NEIGHBOR * k * len(query)
    return _create_gpu_index(gallery, metric, gpu if k <= MAX_NEIGHBORS else None, work_bytes)
