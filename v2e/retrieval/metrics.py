"""mAP, mINP, CMC and ROC under the Market-1501 protocol, computed by counting instead of sorting the gallery."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from v2e.errors import DatasetError, InvalidArgumentError
from v2e.retrieval.average_precision import compute_average_precision
from v2e.retrieval.similarity import iterate_similarity_blocks, validate_query_and_gallery


@dataclass(frozen=True, repr=False)
class Scores:
    """Per-query retrieval metrics, and their means as fractions.

    Attributes:
        average_precision: [Q]; NaN for a query with no true match.
        inverse_negative_penalty: [Q]; NaN for a query with no true match.
        first_match_rank: [Q], counted from 1; 0 for a query with no true match.
        max_rank: the length of `cmc`.
    """

    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray
    first_match_rank: np.ndarray
    max_rank: int = 50

    @property
    def mAP(self) -> float:  # noqa: N802
        """The mean average precision."""
        return float(np.nanmean(self.average_precision))

    @property
    def mINP(self) -> float:  # noqa: N802
        """The mean inverse negative penalty."""
        return float(np.nanmean(self.inverse_negative_penalty))

    @property
    def cmc(self) -> np.ndarray:
        """The CMC curve: cmc[k - 1] is the fraction of queries with a true match in their top k."""
        counts = np.bincount(self.first_match_rank, minlength=self.max_rank + 1)[1:]
        return np.cumsum(counts[: self.max_rank]) / counts.sum()

    @property
    def queries_without_match(self) -> int:
        """The number of queries with no true match. They are excluded from every mean."""
        return int(np.count_nonzero(self.first_match_rank == 0))

    def __repr__(self) -> str:
        return (
            f"Scores(mAP={self.mAP:.4f}, mINP={self.mINP:.4f}, rank1={self.cmc[0]:.4f}, "
            f"queries={len(self.first_match_rank)}, without_match={self.queries_without_match})"
        )


@dataclass(frozen=True)
class Ranking:
    """The ranks of each query's true matches, nearest first. Rows are padded to the longest.

    Attributes:
        columns: [Q, n], the gallery index of each match, or -1 for padding.
        negatives_ahead: [Q, n], the number of non-matches that rank above it.
    """

    columns: np.ndarray
    negatives_ahead: np.ndarray

    def compute_scores(self, match_mask: np.ndarray | None = None, max_rank: int = 50) -> Scores:
        """Return the metrics. With a boolean `match_mask` [Q, n], the other matches are ignored."""
        match_mask = self.columns >= 0 if match_mask is None else match_mask
        match_counts = match_mask.sum(1)
        has_match = match_counts > 0
        rows = np.arange(len(match_mask))
        first_ranks = self.negatives_ahead[rows, match_mask.argmax(1)] + 1
        last_ranks = self.negatives_ahead[rows, -1 - match_mask[:, ::-1].argmax(1)] + match_counts
        return Scores(
            average_precision=compute_average_precision(match_mask, self.negatives_ahead),
            inverse_negative_penalty=np.where(has_match, match_counts / np.maximum(last_ranks, 1), np.nan),
            first_match_rank=np.where(has_match, first_ranks, 0),
            max_rank=max_rank,
        )


class GroundTruth:
    """The gallery images that match each query. Images with both its identity and its camera are ignored."""

    def __init__(
        self, query_ids: ArrayLike, gallery_ids: ArrayLike, query_cameras: ArrayLike, gallery_cameras: ArrayLike
    ) -> None:
        self.query_ids, self.gallery_ids = encode_labels(query_ids, gallery_ids)
        self.query_cameras, self.gallery_cameras = encode_labels(query_cameras, gallery_cameras)
        self.shape = (len(self.query_ids), len(self.gallery_ids))
        camera_counts = (len(self.query_cameras), len(self.gallery_cameras))
        if camera_counts != self.shape:
            raise InvalidArgumentError(
                "`query_cameras` and `gallery_cameras` must have one camera for each identity label: "
                f"expected the lengths {self.shape}, got {camera_counts}."
            )
        self._columns_by_identity = np.argsort(self.gallery_ids, kind="stable")
        sorted_ids = self.gallery_ids[self._columns_by_identity]
        self._bounds = np.stack([np.searchsorted(sorted_ids, self.query_ids, side) for side in ("left", "right")], 1)

    @property
    def max_match_count(self) -> int:
        """The largest number of gallery images of any query's identity."""
        return int(np.diff(self._bounds).max())

    def get_identity_columns(self, query_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the gallery columns of the query's identity, as (true matches, ignored)."""
        columns = self._columns_by_identity[slice(*self._bounds[query_index])]
        is_ignored = self.gallery_cameras[columns] == self.query_cameras[query_index]
        return columns[~is_ignored], columns[is_ignored]

    def split_rows(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each query's match columns, their similarities, and its row with -inf for all but the non-matches."""
        for query_index, row in enumerate(chain.from_iterable(blocks)):
            match_columns, ignored_columns = self.get_identity_columns(query_index)
            match_similarities = row[match_columns]
            row[match_columns] = -np.inf
            row[ignored_columns] = -np.inf
            yield match_columns, match_similarities, row


def evaluate(
    query: ArrayLike,
    gallery: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike,
    gallery_cameras: ArrayLike,
    *,
    metric: str = "cosine",
    max_rank: int = 50,
) -> Scores:
    """Rank a gallery for each query, and score the ranking.

    With a query's n true matches at ranks r_1 < ... < r_n: AP = mean(i / r_i), INP = n / r_n, and CMC counts r_1.
    A non-match that ties with a match ranks ahead of it, so the order of the gallery never matters.

    Args:
        query: embeddings [Q, D].
        gallery: embeddings [G, D].
        query_ids: the identity of each query, as numbers or strings.
        gallery_ids: the identity of each gallery row.
        query_cameras: the camera of each query, as numbers or strings.
        gallery_cameras: the camera of each gallery row.
        metric: "cosine" or "euclidean".
        max_rank: the length of the CMC curve.

    Returns:
        The metrics of each query, and their means.

    Raises:
        InvalidArgumentError: if the shapes disagree, an embedding is not finite, or `metric` is unknown.
        DatasetError: if no query has a true match.

    Example:
        scores = evaluate(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras)
        print(scores.mAP, scores.cmc[0])
    """
    query, gallery = validate_query_and_gallery(query, gallery)
    ground_truth = GroundTruth(query_ids, gallery_ids, query_cameras, gallery_cameras)
    if ground_truth.shape != (len(query), len(gallery)):
        raise InvalidArgumentError(
            "`query_ids` and `gallery_ids` must have one label for each embedding: "
            f"expected {(len(query), len(gallery))} labels, got {ground_truth.shape}."
        )
    return score_blocks(iterate_similarity_blocks(query, gallery, metric), ground_truth, max_rank)


def score_blocks(blocks: Iterable[np.ndarray], ground_truth: GroundTruth, max_rank: int = 50) -> Scores:
    """Return the metrics of any similarities, given as for `rank_blocks`."""
    return rank_blocks(blocks, ground_truth).compute_scores(max_rank=max_rank)


def rank_blocks(blocks: Iterable[np.ndarray], ground_truth: GroundTruth) -> Ranking:
    """Rank the true matches by similarities (higher is nearer) in consecutive `blocks` of rows, which it overwrites."""
    query_count, gallery_count = ground_truth.shape
    shape = (query_count, ground_truth.max_match_count)
    columns = np.full(shape, -1, np.int32)
    negatives_ahead = np.full(shape, gallery_count, np.int32)
    for query_index, (match_columns, similarities, row) in enumerate(ground_truth.split_rows(blocks)):
        match_count = len(match_columns)
        if match_count:
            order = similarities.argsort()[::-1]
            # Only the negatives that are at least as near as the farthest match affect a rank.
            negatives = row.compress(row >= similarities[order[-1]])
            negatives.sort()
            columns[query_index, :match_count] = match_columns[order]
            negatives_ahead[query_index, :match_count] = len(negatives) - negatives.searchsorted(similarities[order])
    if not (columns >= 0).any():
        raise DatasetError("No query has a true match in the gallery: a match has its identity and another camera.")
    return Ranking(columns, negatives_ahead)


def find_accepted_matches(
    make_blocks: Callable[[], Iterable[np.ndarray]], ground_truth: GroundTruth, false_positive_rates: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each matching pair's query [P], and whether the lowest threshold within each rate accepts it [rates, P].

    It reads the blocks twice: first for the matches, then to count the negatives at or above each match.
    """
    per_query = [similarities for _, similarities, _ in ground_truth.split_rows(make_blocks())]
    query_indices = np.repeat(np.arange(len(per_query)), [len(similarities) for similarities in per_query])
    match_similarities = np.concatenate(per_query)
    order = match_similarities.argsort()
    ascending = match_similarities[order]
    histogram = np.zeros(len(ascending) + 1, np.int64)  # [n]: the negatives that are at least as near as n matches
    negative_count = 0
    for _, _, row in ground_truth.split_rows(make_blocks()):
        negative_count += int(np.count_nonzero(row > -np.inf))
        np.add.at(histogram, ascending.searchsorted(np.sort(row[row >= ascending[0]]), "right"), 1)
    false_positives = np.cumsum(histogram[::-1])[-2::-1]
    return query_indices[order], np.stack([false_positives <= rate * negative_count for rate in false_positive_rates])


def encode_labels(query_labels: ArrayLike, gallery_labels: ArrayLike) -> list[np.ndarray]:
    """Return both arrays of labels as integers from 0, which are equal where the labels are."""
    arrays = [np.asarray(labels).reshape(-1) for labels in (query_labels, gallery_labels)]
    return np.split(np.unique(np.concatenate(arrays), return_inverse=True)[1], [len(arrays[0])])
