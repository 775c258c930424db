"""The result of one search, and its text, JSON and HTML forms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from v2e.gallery.sighting import DescriptionHit, DistanceType, Hit, Sighting
from v2e.inference.comparison import get_image_name
from v2e.io.images import ImageLike
from v2e.utils.paths import PathLike


@dataclass(frozen=True, kw_only=True)
class SearchContext:
    """The query of a search, and what a report needs from the gallery.

    Attributes:
        searched_count: the number of sightings that passed the filters.
        is_synthetic: whether the gallery's model was trained on synthetic data.
        get_thumbnail: returns the JPEG thumbnail of a sighting id, if there is one.
        images: the query images.
        positive_sightings: the sightings in the query.
        negative_sightings: the sightings that were passed as `unlike`.
        terms: the parsed description.
        ignored_words: the words of the description that were not used.
        is_reranked: whether an image search used k-reciprocal re-ranking.
    """

    searched_count: int = 0
    is_synthetic: bool
    get_thumbnail: Callable[[int], bytes | None]
    images: Sequence[ImageLike] = ()
    positive_sightings: Sequence[Sighting] = ()
    negative_sightings: Sequence[Sighting] = ()
    terms: Sequence[str] = ()
    ignored_words: Sequence[str] = ()
    is_reranked: bool = False

    @property
    def image_distance_type(self) -> DistanceType:
        """The type of the distances, if the query has an image or a sighting."""
        if self.terms:
            return DistanceType.RERANKED_WITH_TEXT if self.is_reranked else DistanceType.COSINE_WITH_TEXT
        return DistanceType.RERANKED if self.is_reranked else DistanceType.COSINE


class SearchResult[HitType: Hit](list[HitType]):
    """A list of hits, nearest first. `print` shows it as a table.

    Attributes:
        context: the query, and the number of sightings that were searched.
        verdict: one sentence that says whether any hit is a match. Empty for a search by description alone.
    """

    def __init__(self, hits: Iterable[HitType], context: SearchContext, verdict: str = "") -> None:
        super().__init__(hits)
        self.context = context
        self.verdict = verdict if context.searched_count else "There is no sighting to search."

    @property
    def query(self) -> list[str]:
        """The terms of the description, the names of the query images, and the paths of the query sightings."""
        sighting_paths = [sighting.path for sighting in self.context.positive_sightings]
        return [*self.context.terms, *map(get_image_name, self.context.images), *sighting_paths]

    @property
    def ignored(self) -> list[str]:
        """The words of the description that were not used."""
        return list(self.context.ignored_words)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `v2e search` prints for one query."""
        return {
            "query": self.query,
            "ignored": self.ignored,
            "searched": self.context.searched_count,
            "verdict": self.verdict,
            "hits": [hit.to_dict() for hit in self],
        }

    def write_html(self, path: PathLike) -> None:
        """Write a self-contained HTML page. It shows the gallery's thumbnails, so the sources need not be available.

        Args:
            path: the output file.

        Raises:
            V2EError: `path` cannot be written.
        """
        write_results_page(path, [self])

    def __str__(self) -> str:
        note = " (as one person)" if len(self.context.images) + len(self.context.positive_sightings) > 1 else ""
        if any(isinstance(hit, DescriptionHit) and hit.agrees for hit in self):
            note = "   (+ agrees, - does not)"
        lines = [f"Query: {', '.join(self.query)}{note}"]
        if self.ignored:
            lines.append(f"Not used: {', '.join(self.ignored)}")
        for rank, hit in enumerate(self, 1):
            label = f"{hit.match_label:<5}"
            if isinstance(hit, DescriptionHit):
                label = " ".join(f"{'+' if agrees else '-'}{term}" for term, agrees in hit.agrees.items())
            lines.append(f"{rank:>4}  {hit.distance:.4f}  {label}  id {hit.id:<5}  {hit.caption}  {hit.path}")
        return "\n".join([*lines, self.verdict]).rstrip()


def write_results_page(path: PathLike, results: Sequence[SearchResult[Any]]) -> None:
    """Write one HTML page to `path` that shows all `results`, which must be from the same kind of query."""
    from v2e.report.html import write_page

    context = results[0].context
    is_description_only = context.terms and not (context.images or context.positive_sightings)
    template_name = "description_search.html" if is_description_only else "search.html"
    write_page(path, template_name, results=results, is_synthetic=context.is_synthetic)
