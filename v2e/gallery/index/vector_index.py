"""Filtered nearest-neighbor search over a gallery's embeddings: exact, or through the IVF index of a large gallery."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from v2e.gallery.index.ivf import IVFIndex
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation
from v2e.retrieval.gpu import GpuDevice, search_on_gpu
from v2e.retrieval.similarity import compute_block_row_count, l2_normalize
from v2e.retrieval.top_k import find_top_k

# The labels of one sighting, as stored in the vector cache. An erased row has a negative id.
ROW_DTYPE = np.dtype([("id", "<i8"), ("camera", "<i4"), ("cell", "<i4"), ("time", "<f8"), ("until", "<f8")])
MIN_GPU_QUERY_COUNT = 256  # an estimate: the CPU answers fewer queries before the upload to the GPU would finish
MAX_BLOCK_ROWS = 16_384
MAX_UNMERGED_BLOCKS = 16
MAX_EXACT_SCAN_ROWS = 2000  # if a filter keeps no more rows than this, the IVF index is bypassed
TRANSPOSE_BLOCK_ROWS = 1024  # a block of this size stays in the CPU cache

DescriptionFeatureExtractor = Callable[[np.ndarray], np.ndarray]


class RowFilter(NamedTuple):
    camera_ids: tuple[int, ...] | None = None
    since: float = -math.inf
    until: float = math.inf


class Neighbors(NamedTuple):
    """Both arrays have the shape [query count, neighbor count]."""

    similarities: np.ndarray  # exact cosine similarities
    positions: np.ndarray


@dataclass
class Segment:
    """A consecutive range of an index's rows."""

    rows: np.ndarray  # [N] of ROW_DTYPE
    embeddings: np.ndarray  # [N, embedding dim], camera-adapted and L2-normalized
    # [N, M], which a description is compared with: attribute logits, or a pretrained model's part embeddings.
    description_features: np.ndarray | None = None
    ivf_index: IVFIndex | None = None

    @classmethod
    def from_raw_embeddings(
        cls,
        rows: np.ndarray,
        raw_embeddings: np.ndarray,
        adaptation: CameraAdaptation,
        compute_features: DescriptionFeatureExtractor | None,
    ) -> "Segment":
        description_features = None if compute_features is None else compute_features(l2_normalize(raw_embeddings))
        return cls(rows, adaptation.adapt_embeddings(raw_embeddings, rows["camera"]), description_features)


class VectorIndex:
    """The vector cache's segment, followed by those read from the database. A position counts rows across all."""

    def __init__(
        self, cached_segment: Segment | None, stale_ids: Sequence[int], uncached_segments: list[Segment]
    ) -> None:
        self.segments = uncached_segments if cached_segment is None else [cached_segment, *uncached_segments]
        self.is_cached = cached_segment is not None
        self._offsets = np.cumsum([0, *(len(segment.rows) for segment in self.segments)])
        self.embedding_dim = self.segments[0].embeddings.shape[1] if self.segments else 0
        self.ids = self._concatenate_column("id")
        self.is_live = self.ids > 0  # false for erased and stale rows
        if cached_segment is not None and len(stale_ids):
            self.is_live[: len(cached_segment.rows)] &= ~np.isin(cached_segment.rows["id"], stale_ids)

    @cached_property
    def camera_ids(self) -> np.ndarray:
        return self._concatenate_column("camera")

    @cached_property
    def start_times(self) -> np.ndarray:
        return self._concatenate_column("time")

    @cached_property
    def end_times(self) -> np.ndarray:
        return self._concatenate_column("until")

    @cached_property
    def attribute_logits(self) -> np.ndarray:
        """The description features, transposed to [M, N], so that a query reads only the attributes that it states."""
        blocks = [segment.description_features for segment in self.segments if segment.description_features is not None]
        logits = np.empty((blocks[0].shape[1], len(self.ids)), np.float32)
        for offset, features in zip(self._offsets, blocks):
            for start in range(0, len(features), TRANSPOSE_BLOCK_ROWS):
                end = min(start + TRANSPOSE_BLOCK_ROWS, len(features))
                logits[:, offset + start : offset + end] = features[start:end].T
        return logits

    def build_mask(self, row_filter: RowFilter) -> np.ndarray:
        """Return a boolean mask [N] of the live rows that pass. A track passes if it overlaps the time range."""
        allowed = self.is_live.copy()
        if row_filter.camera_ids is not None:
            allowed &= np.logical_or.reduce([self.camera_ids == camera_id for camera_id in row_filter.camera_ids])
        if row_filter.since > -math.inf:
            allowed &= self.end_times >= row_filter.since
        if row_filter.until < math.inf:
            allowed &= self.start_times <= row_filter.until
        return allowed

    def find_position(self, sighting_id: int) -> int | None:
        return next(iter(np.flatnonzero((self.ids == sighting_id) & self.is_live).tolist()), None)

    def get_embeddings(self, positions: np.ndarray) -> np.ndarray:
        embeddings = np.empty((len(positions), self.embedding_dim), np.float32)
        for offset, segment in zip(self._offsets, self.segments):
            is_in_segment = (positions >= offset) & (positions < offset + len(segment.rows))
            if is_in_segment.any():
                embeddings[is_in_segment] = read_rows(segment.embeddings, positions[is_in_segment] - offset)
        return embeddings

    def find_neighbors(
        self, queries: np.ndarray, k: int, allowed: np.ndarray, exact: bool = False, gpu: GpuDevice | None = None
    ) -> Neighbors:
        """Return up to `k` neighbors of each query among the positions in the mask `allowed`, nearest first."""
        results = [Neighbors(np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64))]
        for offset, segment in zip(self._offsets, self.segments):
            segment_mask = allowed[offset : offset + len(segment.rows)]
            neighbor_count = min(k, int(np.count_nonzero(segment_mask)))
            if neighbor_count:
                similarities, rows = _search_segment(segment, queries, neighbor_count, segment_mask, exact, gpu)
                results.append(Neighbors(similarities, rows + offset))
        return _merge_neighbors(results, k)

    def _concatenate_column(self, name: str) -> np.ndarray:
        return np.concatenate([np.empty(0, ROW_DTYPE)[name], *(segment.rows[name] for segment in self.segments)])


def read_rows(embeddings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `embeddings[rows]`. A memory map is read through its file, because accessed pages would stay resident."""
    if not isinstance(embeddings, np.memmap) or embeddings.offset:
        return embeddings[rows]
    selected = np.empty((len(rows), embeddings.shape[1]), np.float32)
    with open(str(embeddings.filename), "rb", buffering=0) as file:
        for embedding, row in zip(selected, rows.tolist()):
            file.seek(row * embedding.nbytes)
            file.readinto(embedding)
    return selected


def find_exact_neighbors(queries: np.ndarray, embeddings: np.ndarray, k: int, allowed: np.ndarray) -> Neighbors:
    """Scan the allowed rows of `embeddings`, one block at a time."""
    results = []
    block_size = min(MAX_BLOCK_ROWS, compute_block_row_count(len(queries)))
    for start in range(0, len(embeddings), block_size):
        block = np.asarray(embeddings[start : start + block_size])
        rows = np.flatnonzero(allowed[start : start + block_size])
        if not len(rows):
            continue
        if 3 * len(rows) < len(block):
            similarities = queries @ block[rows].T
        else:
            similarities = queries @ block.T
            if len(rows) < len(block):
                similarities = similarities.take(rows, axis=1)
        top_similarities, columns = find_top_k(similarities, k, is_sorted=False)
        results.append(Neighbors(top_similarities, rows[columns] + start))
        if len(results) > MAX_UNMERGED_BLOCKS:
            results = [_merge_neighbors(results, k)]
    return _merge_neighbors(results, k)


def _search_segment(
    segment: Segment, queries: np.ndarray, k: int, allowed: np.ndarray, exact: bool, gpu: GpuDevice | None
) -> Neighbors:
    if len(queries) >= MIN_GPU_QUERY_COUNT:
        gpu_result = search_on_gpu(queries, segment.embeddings, k, gpu, allowed)
        if gpu_result:
            return Neighbors(*gpu_result)
    if exact or segment.ivf_index is None or np.count_nonzero(allowed) <= max(MAX_EXACT_SCAN_ROWS, 8 * k):
        return find_exact_neighbors(queries, segment.embeddings, k, allowed)
    candidates = segment.ivf_index.find_candidates(queries, k, allowed)
    similarities = np.stack([read_rows(segment.embeddings, rows) @ query for query, rows in zip(queries, candidates)])
    return _merge_neighbors([Neighbors(similarities, candidates)], k)


def _merge_neighbors(results: list[Neighbors], k: int) -> Neighbors:
    """Return the `k` most similar of all `results`, nearest first. Ties go to the lower position."""
    similarities = np.concatenate([result.similarities for result in results], axis=1)
    positions = np.concatenate([result.positions for result in results], axis=1)
    order = np.lexsort((positions, -similarities))[:, :k]
    return Neighbors(np.take_along_axis(similarities, order, 1), np.take_along_axis(positions, order, 1))
