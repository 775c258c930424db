"""Search by description with a pretrained model's text encoder."""

from typing import TYPE_CHECKING

import numpy as np

from v2e.description.parsing.text_query import Description
from v2e.description.ranking.text_ranker import TextQuery
from v2e.gallery.options import RERANK_CANDIDATE_COUNT, SearchOptions
from v2e.gallery.search.description_search import DescriptionScorer
from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.sighting import DescriptionHit, DistanceType
from v2e.retrieval.top_k import find_stable_top_k

if TYPE_CHECKING:
    from v2e.inference.backends.text_model import TextEncoder

NEIGHBOR_COUNT = 3
NEIGHBOR_WEIGHT = 0.3
# A neighbor has full weight this far above the 99th percentile of impostor similarities, in units of p99 - p90.
FULL_CONFIDENCE_MARGIN = 2


class TextScorer(DescriptionScorer):
    """Scores sightings by the similarity of their part embeddings to a text embedding."""

    def __init__(self, description: Description, encoder: "TextEncoder") -> None:
        self._ranker = encoder.ranker
        self._query = TextQuery.from_description(description, encoder.fits_context)
        self.terms = [self._query.text]
        self.ignored_words = self._query.ignored_words
        self._text_embedding = encoder.embed_sentences(self.terms)[0]

    def score_sightings(self, snapshot: GallerySnapshot) -> np.ndarray:
        segment_scores = [
            self._ranker.score_images(self._text_embedding, self._query.class_weights, part_embeddings, image_features)
            for part_embeddings, image_features in snapshot.iterate_derived(self._ranker.compute_image_features)
        ]
        return np.concatenate(segment_scores)

    def find_hits(self, snapshot: GallerySnapshot, allowed: np.ndarray, options: SearchOptions) -> list[DescriptionHit]:
        scores = self.score_sightings(snapshot)
        positions = find_stable_top_k(scores, max(options.top, RERANK_CANDIDATE_COUNT), allowed)
        scores = scores[positions]
        reranked = slice(RERANK_CANDIDATE_COUNT)
        scores[reranked] = _smooth_scores(scores[reranked], positions[reranked], snapshot)
        order = find_stable_top_k(scores, options.top)
        sightings = snapshot.get_sightings_at(positions[order])
        return [
            DescriptionHit(
                **vars(sighting), distance=1 - score, distance_type=DistanceType.TEXT, agrees={}, probabilities={}
            )
            for sighting, score in zip(sightings, scores[order].tolist(), strict=True)
        ]


def _smooth_scores(scores: np.ndarray, positions: np.ndarray, snapshot: GallerySnapshot) -> np.ndarray:
    """Average each score with those of its mutual nearest neighbors, weighted by their margin over impostor pairs."""
    impostors = snapshot.adaptation.sighting_impostors
    if impostors is None or len(positions) <= NEIGHBOR_COUNT:
        return scores
    embeddings = snapshot.index.get_embeddings(positions)
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -1)
    is_neighbor = similarities >= np.partition(similarities, -NEIGHBOR_COUNT)[:, -NEIGHBOR_COUNT, None]
    confidences = (similarities - impostors.p99) / (FULL_CONFIDENCE_MARGIN * max(impostors.p99 - impostors.p90, 1e-6))
    weights = NEIGHBOR_WEIGHT * confidences.clip(0, 1) * (is_neighbor & is_neighbor.T)
    return (scores + weights @ scores) / (1 + weights.sum(1))
