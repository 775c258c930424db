"""Search by images and sightings, with optional relevance feedback and a description."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from v2e.errors import InvalidArgumentError
from v2e.gallery.options import RERANK_CANDIDATE_COUNT, SearchOptions
from v2e.gallery.results import SearchContext, SearchResult
from v2e.gallery.search.description_search import DescriptionScorer
from v2e.gallery.search.match_decision import MatchClassifier, adapt_query_embeddings
from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.sighting import Hit, Sighting, SightingNotFoundError
from v2e.io.images import ImageLike
from v2e.retrieval.gpu import GpuDevice
from v2e.retrieval.similarity import l2_normalize
from v2e.retrieval.top_k import find_stable_top_k

NEGATIVE_FEEDBACK_WEIGHT = 0.25  # of the negative sightings' mean embedding, relative to the query (Rocchio)
DESCRIPTION_WEIGHT = 0.7  # of the description score relative to the image distance, both standardized over the gallery
DISTANCE_STD_SAMPLE_SIZE = 200
MAX_COSINE_DISTANCE = 2


class ImageQuery(NamedTuple):
    """A query for one person: raw embeddings, sightings, or both."""

    embeddings: np.ndarray | None = None
    images: Sequence[ImageLike] = ()  # those that `embeddings` came from, if known
    sightings: Sequence[Sighting] = ()


def search_by_embeddings(
    snapshot: GallerySnapshot,
    queries: Sequence[ImageQuery],
    options: SearchOptions,
    context: SearchContext,
    gpu: GpuDevice | None,
    scorer: DescriptionScorer | None = None,
) -> list[SearchResult[Hit]]:
    """Return one result per query. A query may have sightings only if it is the only one."""
    index = snapshot.index
    positives = queries[0].sightings
    negatives = context.negative_sightings
    allowed = snapshot.build_mask(options.camera, options.since, options.until, excluded=[*positives, *negatives])
    # Candidates are ranked with the refined embeddings, but match decisions use the original ones.
    query_embeddings = _compute_query_embeddings(queries, snapshot)
    refined_embeddings = query_embeddings
    if negatives:
        negative_mean = get_sighting_embeddings(negatives, snapshot).mean(0)
        refined_embeddings = l2_normalize(query_embeddings - NEGATIVE_FEEDBACK_WEIGHT * negative_mean)
    searched_count = int(np.count_nonzero(allowed))
    context = replace(context, searched_count=searched_count, is_reranked=options.rerank, positive_sightings=positives)
    if scorer is not None:
        context = replace(context, terms=scorer.terms, ignored_words=scorer.ignored_words)
    description_scores = scorer.score_sightings(snapshot) if scorer is not None and searched_count else None
    candidate_count = options.candidate_count
    if description_scores is not None:  # half of the candidates come from the images, and half from the description
        candidate_count = max(options.top, RERANK_CANDIDATE_COUNT // 2)
    neighbors = index.find_neighbors(refined_embeddings, candidate_count, allowed, options.exact, gpu)

    gallery_classifier = MatchClassifier.from_snapshot(snapshot, searched_count)
    results = []
    for query, query_embedding, refined_embedding, distances, positions in zip(
        queries, query_embeddings, refined_embeddings, 1 - neighbors.similarities, neighbors.positions
    ):
        if description_scores is not None:
            positions = np.union1d(positions, find_stable_top_k(description_scores, candidate_count, allowed))
        candidates = index.get_embeddings(positions)
        classifier = gallery_classifier.apply_image_checks(query.images)
        min_distance = float((1 - candidates @ query_embedding).min()) if len(candidates) else MAX_COSINE_DISTANCE
        if options.rerank and len(candidates):
            from v2e.retrieval import reranking

            distances = reranking.rerank(refined_embedding[None], candidates)[0]
        elif description_scores is not None:
            distances = 1 - candidates @ refined_embedding
        if description_scores is not None:
            penalties = _compute_penalties(description_scores, positions, refined_embedding, allowed, snapshot)
            distances = distances + penalties
        order = np.argsort(distances, kind="stable")[: options.top]
        sightings = snapshot.get_sightings_at(positions[order])
        decisions = classifier.classify_matches(snapshot.adaptation, query_embedding, candidates[order])
        hits = [
            Hit(
                **vars(sighting),
                distance=distance,
                distance_type=context.image_distance_type,
                same_person=decision.same_person,
                looks_alike=decision.looks_alike,
            )
            for sighting, distance, decision in zip(
                sightings, distances[order].clip(0).tolist(), decisions, strict=True
            )
        ]
        verdict = classifier.describe_result(hits, min_distance)
        results.append(SearchResult(hits, replace(context, images=query.images), verdict))
    return results


def get_sighting_embeddings(sightings: Sequence[Sighting], snapshot: GallerySnapshot) -> np.ndarray:
    """Return the adapted embeddings of `sightings`, which must belong to this gallery."""
    positions = np.array([_find_position(sighting, snapshot) for sighting in sightings], int)
    return snapshot.index.get_embeddings(positions)


def _compute_penalties(
    description_scores: np.ndarray,
    positions: np.ndarray,
    query_embedding: np.ndarray,
    allowed: np.ndarray,
    snapshot: GallerySnapshot,
) -> np.ndarray:
    """Return how far the description scores at `positions` are below the best, on the scale of the image distances."""
    allowed_positions = np.flatnonzero(allowed)
    sample_positions = allowed_positions[:: 1 + len(allowed_positions) // DISTANCE_STD_SAMPLE_SIZE]
    distance_std = (snapshot.index.get_embeddings(sample_positions) @ query_embedding).std()
    allowed_scores = description_scores[allowed_positions]
    score_gaps = allowed_scores.max() - description_scores[positions]
    return DESCRIPTION_WEIGHT * distance_std * score_gaps / max(allowed_scores.std(), 1e-9)


def _find_position(sighting: Sighting, snapshot: GallerySnapshot) -> int:
    directory = snapshot.store.directory
    position = snapshot.index.find_position(sighting.id)
    if position is None:
        raise SightingNotFoundError(f"The gallery {directory} has no sighting {sighting.id}.")
    (stored,) = snapshot.store.get_sightings([sighting.id])
    if os.path.basename(stored.path) != os.path.basename(sighting.path) and stored.source != sighting.source:
        raise InvalidArgumentError(
            f"Sighting {sighting.id} is from another gallery than {directory}. Search by its path instead."
        )
    return position


def _compute_query_embeddings(queries: Sequence[ImageQuery], snapshot: GallerySnapshot) -> np.ndarray:
    """Return one row per query: the normalized sum of the adapted embeddings of its images and sightings."""
    raw_embeddings = [query.embeddings for query in queries if query.embeddings is not None]
    sightings = queries[0].sightings
    sums = get_sighting_embeddings(sightings, snapshot).sum(0, keepdims=True) if sightings else np.float32(0)
    if raw_embeddings:
        query_dim = raw_embeddings[0].shape[1]
        gallery_dim = snapshot.index.embedding_dim
        if gallery_dim not in (0, query_dim):
            raise InvalidArgumentError(
                f"Query embeddings have {query_dim} dimensions, but the gallery's have {gallery_dim}."
            )
        images = [image for query in queries for image in query.images]
        adapted_embeddings = adapt_query_embeddings(l2_normalize(np.concatenate(raw_embeddings)), images, snapshot)
        sums = sums + np.add.reduceat(adapted_embeddings, np.cumsum([0, *map(len, raw_embeddings[:-1])]))
    return l2_normalize(np.asarray(sums))
