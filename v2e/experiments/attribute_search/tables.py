"""The protocols of the attribute paper's Tables III and V, and of Market-1501, on precomputed features."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from v2e.data.peta_format import DISTINCT_GROUPS, SCHEMA
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.description.attributes.error_rates import ERROR_RATES
from v2e.description.likelihood_ranker import Likelihood
from v2e.description.people import People
from v2e.description.rankers import DAP, ESZSL, EXEM, Ranker
from v2e.description.ranking.metrics import compute_metrics, rank_matches
from v2e.experiments.attribute_search.observers import SEVERITIES, simulate_answers
from v2e.structures.attributes import AttributeSchema

TABLE_5_GALLERY_SIZE = 50
# Table V's conditions: the source of the descriptions, and the attribute groups that they state.
EXPERT_ALL = "expert, all"
EXPERT_DISTINCT = "expert, distinct"
OBSERVERS_DISTINCT = "observers, distinct"
# (ranker name, condition) -> the metrics of each split, in percent. The condition is "" outside Table V.
BenchmarkResults = dict[tuple[str, str], list[dict[str, float]]]


class IdentitySplit(NamedTuple):
    """Three disjoint arrays of identity indices."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class ObserverDescriptions(NamedTuple):
    identity_indices: np.ndarray  # [Q]: the identity that each description refers to
    descriptions: np.ndarray  # [Q, 44]


def format_simulated_condition(severity: float) -> str:
    return f"simulated x{severity:g}, distinct"


def fit_rankers(
    schema: AttributeSchema, training: People, validation: People, prior: AttributeClassifier | None = None
) -> list[Ranker]:
    """Fit the four rankers. `Likelihood` gets error rates of 0, for descriptions that are the dataset's labels."""
    rankers = (DAP(), ESZSL(), EXEM(), Likelihood(schema, prior, dict.fromkeys(schema.columns_by_group, 0.0)))
    return [ranker.fit(training, validation) for ranker in rankers]


def evaluate_market_protocol(
    schema: AttributeSchema, training: People, validation: People, test: People
) -> BenchmarkResults:
    """Use each distinct attribute vector of `test` as a query, which matches every image with exactly that vector."""
    descriptions, matches = test.build_queries()
    scores_by_ranker = {}
    for ranker in fit_rankers(schema, training, validation):
        scores_by_ranker[ranker.name] = ranker.score(descriptions, test.features)
        if isinstance(ranker, Likelihood):
            scores_by_ranker[f"{ranker.name}, re-ranked"] = ranker.score(descriptions, test.features, rerank=True)
    return _evaluate_scores(scores_by_ranker, matches)


def _evaluate_scores(scores_by_ranker: Mapping[str, np.ndarray], matches: np.ndarray) -> BenchmarkResults:
    return {(name, ""): [compute_metrics(rank_matches(scores, matches))] for name, scores in scores_by_ranker.items()}


@dataclass
class TwoCameraBenchmark:
    """Rankers are fitted on both cameras. The gallery has camera B's one image of each test identity."""

    features: np.ndarray  # [identities, 2, D]
    attributes: np.ndarray  # [identities, 44]
    prior: AttributeClassifier | None = None
    distinct_groups: Sequence[str] = DISTINCT_GROUPS
    error_rates: Mapping[str, float] = field(default_factory=lambda: ERROR_RATES)

    def evaluate_table_3(self, split: IdentitySplit) -> BenchmarkResults:
        scores_by_ranker = {
            ranker.name: ranker.score(self.attributes[split.test], self.features[split.test, 1])
            for ranker in self._fit_rankers(split)
        }
        return _evaluate_scores(scores_by_ranker, np.eye(len(split.test), dtype=bool))

    def evaluate_table_5(
        self, split: IdentitySplit, seed: int, observer_descriptions: ObserverDescriptions | None = None
    ) -> BenchmarkResults:
        """Compare expert and observer descriptions.

        By default the observers are simulated, and the test identities are divided into as many galleries of 50 as
        they fill. With `observer_descriptions`, all test identities form one gallery.
        """
        if observer_descriptions is None:
            rng = np.random.default_rng(seed)
            # With fewer than 50 test identities, the slice keeps all of them.
            query_identities = split.test[: len(split.test) // TABLE_5_GALLERY_SIZE * TABLE_5_GALLERY_SIZE or None]
            gallery_identities = query_identities
            gallery_indices = np.arange(len(query_identities)) // TABLE_5_GALLERY_SIZE
            is_candidate = gallery_indices[:, None] == gallery_indices
            answers_by_condition = {
                format_simulated_condition(severity): simulate_answers(self.attributes[query_identities], severity, rng)
                for severity in SEVERITIES
            }
        else:
            query_identities = observer_descriptions.identity_indices
            gallery_identities = split.test
            is_candidate = np.ones((len(query_identities), len(gallery_identities)), bool)
            answers_by_condition = {OBSERVERS_DISTINCT: observer_descriptions.descriptions}

        def evaluate_ranker(ranker: Ranker, descriptions: np.ndarray) -> list[dict[str, float]]:
            scores = np.where(is_candidate, ranker.score(descriptions, self.features[gallery_identities, 1]), -np.inf)
            return [compute_metrics(rank_matches(scores, query_identities[:, None] == gallery_identities))]

        results: BenchmarkResults = {}
        expert_descriptions = self.attributes[query_identities]
        columns = np.concatenate([SCHEMA.columns_by_group[group] for group in self.distinct_groups])
        for full_ranker, ranker in zip(self._fit_rankers(split), self._fit_rankers(split, columns)):
            results[ranker.name, EXPERT_ALL] = evaluate_ranker(full_ranker, expert_descriptions)
            results[ranker.name, EXPERT_DISTINCT] = evaluate_ranker(ranker, expert_descriptions[:, columns])
            if isinstance(ranker, Likelihood):
                ranker.error_rates = self.error_rates
            for condition, answers in answers_by_condition.items():
                results[ranker.name, condition] = evaluate_ranker(ranker, answers[:, columns])
        return results

    def _fit_rankers(self, split: IdentitySplit, columns: np.ndarray | None = None) -> list[Ranker]:
        columns = np.arange(len(SCHEMA)) if columns is None else columns
        training = self._select_images(split.training).select_attributes(columns)
        validation = self._select_images(split.validation).select_attributes(columns)
        return fit_rankers(SCHEMA.select_columns(columns), training, validation, self.prior)

    def _select_images(self, identity_indices: np.ndarray) -> People:
        image_identities = identity_indices.repeat(2)
        features = np.concatenate(self.features[identity_indices])
        return People(features, self.attributes[image_identities], image_identities)


def merge_results(split_results: Iterable[BenchmarkResults]) -> BenchmarkResults:
    merged: BenchmarkResults = defaultdict(list)
    for results in split_results:
        for row_key, metrics in results.items():
            merged[row_key] += metrics
    return dict(merged)
