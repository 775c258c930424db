"""An inverted file (IVF) index over PCA-projected embeddings, which selects the candidates for an exact rescoring."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import faiss
import numpy as np

from v2e.retrieval.similarity import l2_normalize
from v2e.retrieval.top_k import find_top_k

TARGET_RECALL = 0.97  # of the probed cells
PROJECTION_RECALL = 0.995
PROJECTION_DIMS = (64, 96, 128, 192, 256, 384, 512, 1024)
MAX_PCA_SAMPLE_SIZE = 30_000
FILTER_FRACTIONS = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])  # of the gallery that passes a filter
MIN_SCANNED_VECTORS = 16_000
FULL_SCAN_FACTOR = 1.5  # up to this multiple of the scan limit, all allowed rows are scanned without probing cells
ROWS_PER_THREAD = 40_000  # fewer rows do not amortize a thread's start

if hasattr(os, "register_at_fork"):  # a forked process deadlocks on its parent's OpenMP threads
    os.register_at_fork(after_in_child=lambda: faiss.omp_set_num_threads(1))


def compute_candidate_count(k: int) -> int:
    """Return how many candidates are rescored to find `k` nearest neighbors."""
    return 3 * k + 20


@dataclass
class IVFQuantizer:
    """A PCA projection, and the coarse quantizer that assigns projected embeddings to cells."""

    projection: np.ndarray  # [embedding dim, projected dim]: the leading principal components
    centroids: np.ndarray  # [cell count, projected dim]
    max_scanned_vectors: np.ndarray  # the scan limit of one query, for each of FILTER_FRACTIONS

    @classmethod
    def fit(cls, sample: np.ndarray, gallery_size: int) -> "IVFQuantizer":
        """Fit on a shuffled random `sample` of a gallery's `gallery_size` unit embeddings."""
        projection = _fit_projection(sample[:MAX_PCA_SAMPLE_SIZE])
        cell_count = int(2 * gallery_size**0.5)
        kmeans = faiss.Kmeans(
            projection.shape[1], cell_count, niter=8, spherical=True, seed=0, min_points_per_centroid=1
        )
        kmeans.train(l2_normalize(sample @ projection))
        return cls(projection, np.asarray(kmeans.centroids), np.full(len(FILTER_FRACTIONS), gallery_size))

    def encode_embeddings(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the projected embeddings [N, projected dim] and their cells [N]."""
        projected = embeddings @ self.projection
        return projected, (projected @ self.centroids.T).argmax(1)

    def rank_cells(self, projected_query: np.ndarray) -> np.ndarray:
        """Return all cells, nearest first."""
        return np.argsort(-(self.centroids @ projected_query))


@dataclass
class IVFIndex:
    quantizer: IVFQuantizer
    projected_embeddings: np.ndarray  # [N, projected dim]
    cells: np.ndarray  # [N]

    @cached_property
    def _inverted_lists(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows sorted by cell, and the offset of each cell's first row."""
        cells = np.asarray(self.cells, np.uint16)  # NumPy sorts 16-bit integers in linear time
        cell_sizes = np.bincount(cells, minlength=len(self.quantizer.centroids))
        return np.argsort(cells, kind="stable"), np.concatenate([[0], np.cumsum(cell_sizes)])

    def find_candidates(self, queries: np.ndarray, k: int, allowed: np.ndarray) -> np.ndarray:
        """Return the rows [query count, `compute_candidate_count(k)`]. The mask `allowed` must keep that many."""
        allowed_count = int(np.count_nonzero(allowed))
        candidate_count = compute_candidate_count(k)
        interpolated_limit = np.interp(
            np.log(allowed_count / len(allowed)), np.log(FILTER_FRACTIONS), self.quantizer.max_scanned_vectors
        )
        scan_limit = max(int(interpolated_limit), 20 * candidate_count)
        all_rows = np.flatnonzero(allowed) if allowed_count <= FULL_SCAN_FACTOR * scan_limit else None
        candidates = []
        for query in queries @ self.quantizer.projection:
            rows = self._probe_cells(query, allowed, allowed_count, scan_limit) if all_rows is None else all_rows
            products = self._compute_inner_products(query, rows)
            _, columns = find_top_k(products[None], candidate_count, is_sorted=False)
            candidates.append(rows[columns[0]])
        return np.stack(candidates)

    def measure_scan_limit(self, queries: np.ndarray, true_neighbors: np.ndarray, allowed: np.ndarray) -> int:
        """Return how many allowed rows a query must scan to reach `TARGET_RECALL` of `true_neighbors`."""
        cell_sizes = np.bincount(self.cells[allowed], minlength=len(self.quantizer.centroids))
        required_counts = []
        for query, neighbor_rows in zip(queries @ self.quantizer.projection, true_neighbors):
            ranked_cells = self.quantizer.rank_cells(query)
            scanned_count_by_cell = np.empty_like(cell_sizes)
            scanned_count_by_cell[ranked_cells] = np.cumsum(cell_sizes[ranked_cells])
            required_counts.append(scanned_count_by_cell[self.cells[neighbor_rows]])
        return max(MIN_SCANNED_VECTORS, int(np.quantile(required_counts, TARGET_RECALL)))

    def _compute_inner_products(self, projected_query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Use Python threads, because faiss's OpenMP threads would compete for the cores with NumPy's BLAS threads."""

        def compute_shard(shard_rows: np.ndarray) -> np.ndarray:
            faiss.omp_set_num_threads(1)  # affects only this thread
            products = np.empty(len(shard_rows), np.float32)
            arrays = (products, projected_query, np.asarray(self.projected_embeddings), shard_rows)
            faiss.fvec_inner_products_by_idx(  # type: ignore[attr-defined]
                *map(faiss.swig_ptr, arrays), len(projected_query), 1, len(shard_rows)
            )
            return products

        thread_count = min(faiss.omp_get_max_threads(), 1 + len(rows) // ROWS_PER_THREAD)
        with ThreadPoolExecutor(thread_count) as executor:
            return np.concatenate(list(executor.map(compute_shard, np.array_split(rows, thread_count))))

    def _probe_cells(
        self, projected_query: np.ndarray, allowed: np.ndarray, allowed_count: int, scan_limit: int
    ) -> np.ndarray:
        """Return approximately `scan_limit` allowed rows from the cells nearest to the query."""
        sorted_rows, offsets = self._inverted_lists
        ranked_cells = self.quantizer.rank_cells(projected_query)
        cumulative_sizes = np.cumsum(np.diff(offsets)[ranked_cells])
        target_row_count = scan_limit * len(allowed) / allowed_count
        while True:
            cells = ranked_cells[: np.searchsorted(cumulative_sizes, target_row_count) + 1]
            rows = np.concatenate([sorted_rows[start:end] for start, end in zip(offsets[cells], offsets[cells + 1])])
            rows = rows[allowed[rows]]
            if len(rows) >= 0.9 * min(scan_limit, allowed_count):
                return rows
            target_row_count *= 1.5  # the rows that pass a filter may lie in cells far from the query


def _fit_projection(sample: np.ndarray) -> np.ndarray:
    """Return the smallest PCA projection whose candidates have `PROJECTION_RECALL` of the ten nearest neighbors."""
    components = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    queries = sample[:300]
    _, true_neighbors = find_top_k(queries @ sample.T, 11)  # including the query itself
    for projected_dim in PROJECTION_DIMS:
        projection = np.ascontiguousarray(components[:, :projected_dim])
        _, candidates = find_top_k((queries @ projection) @ (sample @ projection).T, compute_candidate_count(10))
        if (true_neighbors[:, :, None] == candidates[:, None]).any(2).mean() >= PROJECTION_RECALL:
            return projection
    return np.ascontiguousarray(components)
