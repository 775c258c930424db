"""Same-person decisions with a gallery's thresholds, for the hits of a search and for a pair of images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.sighting import Hit
from v2e.gallery.storage.entries import compute_content_key, compute_file_key
from v2e.gallery.storage.metadata import GalleryMetadata
from v2e.inference.comparison import Comparison, compute_cosine_distance
from v2e.inference.threshold_validity import check_for_whole_frames
from v2e.io.images import ImageLike
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation
from v2e.retrieval.adaptation.fitting import MIN_IDENTITY_COUNT
from v2e.retrieval.threshold import FALSE_MATCH_RATE
from v2e.structures.threshold import MatchThreshold

NEAR_IMPOSTOR_PROBABILITY = 0.2  # that a search has an impostor within `MatchClassifier.near_threshold`


class MatchDecision(NamedTuple):
    """The values of `Hit.same_person` and `Hit.looks_alike`."""

    same_person: bool | None = None
    looks_alike: bool | None = None


@dataclass(frozen=True, kw_only=True)
class MatchClassifier:
    """The distance thresholds for one search, or the reason why there are none."""

    no_decision_reason: str | None = None
    pair_threshold: float = 0  # 1% of impostor pairs are closer
    search_threshold: float = 0  # before whitening; 1% of searches have a closer impostor (Bonferroni correction)
    near_threshold: float = 0  # see NEAR_IMPOSTOR_PROBABILITY
    identity_count: int = 0  # an estimate for the searched sightings
    threshold_source: str | None = "this gallery"

    @classmethod
    def from_snapshot(cls, snapshot: GallerySnapshot, searched_count: int) -> "MatchClassifier":
        """Use the gallery's impostor statistics or, until it has any, a threshold that the user calibrated."""
        adaptation = snapshot.adaptation
        impostors = adaptation.sighting_impostors
        if impostors is not None and adaptation.unwhitened_impostors is not None:
            identity_count = max(1, round(adaptation.identities_per_sighting * searched_count))
            near_rate = min(FALSE_MATCH_RATE, NEAR_IMPOSTOR_PROBABILITY / identity_count)
            return cls(
                pair_threshold=impostors.compute_threshold(),
                search_threshold=adaptation.unwhitened_impostors.compute_threshold(FALSE_MATCH_RATE / identity_count),
                near_threshold=impostors.compute_threshold(near_rate),
                identity_count=identity_count,
            )
        threshold = snapshot.store.metadata.match_threshold
        if threshold is not None and not threshold.is_public:
            return cls(
                pair_threshold=threshold.distance,
                search_threshold=threshold.distance,
                near_threshold=threshold.distance,
                threshold_source=threshold.source,
            )
        return cls(no_decision_reason=_explain_missing_threshold(snapshot.store.metadata))

    def apply_image_checks(self, images: Sequence[ImageLike]) -> "MatchClassifier":
        """Return a copy that makes no decisions if any of the query `images` is a whole frame."""
        return replace(self, no_decision_reason=check_for_whole_frames(images) or self.no_decision_reason)

    def classify_matches(
        self, adaptation: CameraAdaptation, query: np.ndarray, hit_embeddings: np.ndarray
    ) -> list[MatchDecision]:
        """Return a decision for each of `hit_embeddings`, given adapted embeddings."""
        if self.no_decision_reason or not len(hit_embeddings):
            return [MatchDecision()] * len(hit_embeddings)
        is_similar = 1 - hit_embeddings @ query <= self.pair_threshold
        # Whitening was fitted on the gallery's most similar pairs, correct or not, so it cannot confirm a match.
        unwhitened = np.vstack([query, hit_embeddings])
        if adaptation.whitening is not None:
            unwhitened = adaptation.whitening.inverse_transform(unwhitened)
        is_same = is_similar & (1 - unwhitened[1:] @ unwhitened[0] <= self.search_threshold)
        return list(map(MatchDecision, is_same.tolist(), is_similar.tolist()))

    def describe_result(self, hits: Sequence[Hit], min_distance: float) -> str:
        """Return `SearchResult.verdict`, given the smallest cosine distance of any candidate."""
        if self.no_decision_reason:
            return f"No verdict: {self.no_decision_reason}."
        scope = f" among about {self.identity_count:,} people" if self.identity_count else ""
        match_count = sum(hit.same_person is True for hit in hits)
        if match_count:
            text = f'Probably the same person: the {match_count} marked "same", closer than other people get{scope}'
        elif min_distance <= self.near_threshold:
            text = f'Nobody is a confident match{scope}. Check those marked "maybe"'
        else:
            text = f"Nobody is close, beyond what is expected by coincidence{scope}"
        return f"{text} (measured on {self.threshold_source})."


def adapt_query_embeddings(
    embeddings: np.ndarray, images: Sequence[ImageLike], snapshot: GallerySnapshot
) -> np.ndarray:
    """Apply the camera adaptation, with the stored camera of an indexed file and the predicted one of other images."""
    adaptation = snapshot.adaptation
    camera_ids = adaptation.predict_cameras(embeddings)
    if len(adaptation.camera_centers) > 1:
        for image_index, image in enumerate(images):
            if isinstance(image, (str, os.PathLike, bytes)):
                key = compute_content_key(image) if isinstance(image, bytes) else compute_file_key(image)
                stored_camera_id = snapshot.store.get_image_camera_id(key)
                if stored_camera_id is not None:
                    camera_ids[image_index] = stored_camera_id
    return adaptation.adapt_embeddings(embeddings, camera_ids)


def adapt_comparison(
    comparison: Comparison, stored_embeddings: Mapping[int, np.ndarray], snapshot: GallerySnapshot
) -> Comparison:
    """Return `comparison` with the gallery's distance and threshold.

    `stored_embeddings` has the adapted embedding of each side (0 or 1) that is a sighting.
    """
    adaptation = snapshot.adaptation
    images = [image.source for image in comparison.images]
    embeddings = adapt_query_embeddings(np.stack([image.embedding for image in comparison.images]), images, snapshot)
    embeddings = np.stack([stored_embeddings.get(side, embedding) for side, embedding in enumerate(embeddings)])
    comparison = replace(comparison, distance=compute_cosine_distance(*embeddings))
    impostors = adaptation.sighting_impostors if len(stored_embeddings) == 2 else adaptation.image_impostors
    if impostors is None:
        for threshold in (comparison.match_threshold, snapshot.store.metadata.match_threshold):
            if threshold is not None and not threshold.is_public:
                return replace(comparison, match_threshold=threshold, no_verdict=check_for_whole_frames(images))
        return replace(comparison, no_verdict=_explain_missing_threshold(snapshot.store.metadata))
    threshold = MatchThreshold(
        distance=impostors.compute_threshold(),
        false_match_rate=FALSE_MATCH_RATE,
        identity_count=round(adaptation.identities_per_sighting * snapshot.store.count_sightings()),
        source=f"the gallery {snapshot.store.directory.name}",
    )
    return replace(comparison, match_threshold=threshold, no_verdict=check_for_whole_frames(images))


def _explain_missing_threshold(metadata: GalleryMetadata) -> str:
    if metadata.sighting_count_at_fit is None:
        return "this gallery measures its threshold at its next `v2e index`"
    return (
        "this gallery has too little data to measure a threshold. "
        f"It needs about {MIN_IDENTITY_COUNT} people whom its model can distinguish"
    )
