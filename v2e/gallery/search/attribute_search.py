"""Search by description with a model's attribute classifier."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.description.attributes.vocabulary import AttributeTerm
from v2e.description.parsing.attribute_extraction import extract_attributes
from v2e.description.parsing.text_query import Description
from v2e.description.ranking.likelihood import AttributeRanker, compute_joint_probability
from v2e.errors import ModelError
from v2e.gallery.options import SearchOptions
from v2e.gallery.search.description_search import DescriptionScorer
from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.sighting import DescriptionHit, DistanceType
from v2e.retrieval.top_k import find_stable_top_k


class TermAgreement(NamedTuple):
    """How well sightings satisfy one term. Both arrays have one value per sighting."""

    agrees: np.ndarray
    probabilities: np.ndarray


class AttributeScorer(DescriptionScorer):
    """Scores sightings by the log-likelihood of a description's attributes."""

    def __init__(self, description: Description, classifier: AttributeClassifier) -> None:
        self._classifier = classifier
        self._ranker = AttributeRanker(classifier.schema)
        self._attribute_terms, self.ignored_words = extract_attributes(description, classifier.vocabulary)
        self.terms = [term.text for term in self._attribute_terms]
        self._query_labels = classifier.vocabulary.encode_terms(self._attribute_terms)[None]

    def score_sightings(self, snapshot: GallerySnapshot) -> np.ndarray:
        if snapshot.attribute_classifier is None or snapshot.attribute_classifier.schema != self._classifier.schema:
            raise ModelError("The gallery's attribute vocabulary changed during the search. Search again.")
        return self._ranker.score_images(self._query_labels, snapshot.index.attribute_logits).scores[0]

    def find_hits(self, snapshot: GallerySnapshot, allowed: np.ndarray, options: SearchOptions) -> list[DescriptionHit]:
        index = snapshot.index

        def find_neighbors(positions: np.ndarray, k: int) -> np.ndarray:
            return index.find_neighbors(index.get_embeddings(positions), k, index.is_live, options.exact).positions

        scores = self.score_sightings(snapshot)
        positions = find_stable_top_k(scores, options.candidate_count, allowed)
        logits = index.attribute_logits[:, positions]
        scores = scores[positions]
        if options.rerank:
            reranked = self._ranker.rerank_images(self._query_labels, index.attribute_logits, positions, find_neighbors)
            order = find_stable_top_k(reranked.scores[0], options.top)
            positions = positions[order]
            logits = reranked.logits[:, order]
            scores = reranked.scores[0, order]
        agreements = {term.text: _evaluate_term(term, self._classifier, logits) for term in self._attribute_terms}
        sightings = snapshot.get_sightings_at(positions)
        return [
            DescriptionHit(
                **vars(sighting),
                distance=-score,
                distance_type=DistanceType.ATTRIBUTES,
                agrees={text: bool(agreement.agrees[rank]) for text, agreement in agreements.items()},
                probabilities={text: float(agreement.probabilities[rank]) for text, agreement in agreements.items()},
            )
            for rank, (sighting, score) in enumerate(zip(sightings, scores.tolist(), strict=True))
        ]


def require_attribute_classifier(
    classifier: AttributeClassifier | None, gallery_directory: Path
) -> AttributeClassifier:
    """Return `classifier`, or raise `ModelError` if the gallery has none."""
    if classifier is None:
        raise ModelError(
            f"The model of {gallery_directory} has no attribute classifier. Fit one with "
            "`v2e calibrate --attributes DATASET`, then run `v2e index` on this gallery with the new weights; "
            "no image is embedded again."
        )
    return classifier


def _evaluate_term(term: AttributeTerm, classifier: AttributeClassifier, logits: np.ndarray) -> TermAgreement:
    columns = list(term.label_by_column)
    labels = np.array(list(term.label_by_column.values()))
    probabilities = compute_joint_probability(labels, logits[columns])
    group = classifier.schema.attributes[columns[0]].group
    if len(columns) > 1 or group in classifier.multi_valued_groups:
        return TermAgreement(probabilities >= 0.5, probabilities)
    # Among a dozen exclusive values, the most probable may be well under 0.5. "None of them" (-1) competes too.
    group_columns = classifier.schema.columns_by_group[group]
    value_probabilities = np.stack(
        [compute_joint_probability(np.ones(1), logits[[column]]) for column in group_columns]
    )
    none_probabilities = 1 - value_probabilities.sum(0)
    predicted_columns = np.append(group_columns, -1)[np.vstack([value_probabilities, none_probabilities]).argmax(0)]
    return TermAgreement((predicted_columns == columns[0]) == labels[0], probabilities)
