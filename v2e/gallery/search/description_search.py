"""Search by description: the interface that text and attribute queries share."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from v2e.gallery.options import SearchOptions
from v2e.gallery.results import SearchContext, SearchResult
from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.sighting import DescriptionHit


class DescriptionScorer(ABC):
    """Scores sightings against one description. Construction is slow, so it happens outside a read transaction."""

    terms: list[str]
    ignored_words: list[str]

    @abstractmethod
    def score_sightings(self, snapshot: GallerySnapshot) -> np.ndarray:
        """Return a score for each position in the index. Higher is better."""

    @abstractmethod
    def find_hits(self, snapshot: GallerySnapshot, allowed: np.ndarray, options: SearchOptions) -> list[DescriptionHit]:
        """Return the best `options.top` sightings among the positions in the mask `allowed`, best first."""


def search_by_description(
    snapshot: GallerySnapshot, scorer: DescriptionScorer, options: SearchOptions, context: SearchContext
) -> SearchResult[DescriptionHit]:
    allowed = snapshot.build_mask(options.camera, options.since, options.until, excluded=context.negative_sightings)
    searched_count = int(np.count_nonzero(allowed))
    context = replace(context, searched_count=searched_count, terms=scorer.terms, ignored_words=scorer.ignored_words)
    return SearchResult(scorer.find_hits(snapshot, allowed, options) if searched_count else [], context)
