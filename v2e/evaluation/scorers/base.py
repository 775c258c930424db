"""The scorer interface, and the scorers of the retrieval metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from fastreid.utils.registry import Registry

from v2e.data.datasets import TestSet
from v2e.evaluation.features import EmbeddingLookup
from v2e.evaluation.method import EvaluationMethod
from v2e.retrieval.bootstrap import IdentityMean
from v2e.retrieval.gpu import Embeddings, GpuDevice, to_numpy
from v2e.retrieval.metrics import GroundTruth, Ranking, Scores, find_accepted_matches, rank_blocks
from v2e.retrieval.query_expansion import expand_queries
from v2e.retrieval.reranking import Reranker
from v2e.retrieval.similarity import iterate_similarity_blocks

# For each name in a model's `extra_scorers`, the entry is called with (cfg, model, metadata).
SCORER_REGISTRY = Registry("SCORER")
FALSE_POSITIVE_RATES = (1e-4, 1e-3, 1e-2)


@dataclass
class Retrieval:
    """The embeddings of one test set and their ranking, which is computed once for all scorers.

    Attributes:
        test_set: the query and gallery samples.
        query_embeddings: [Q, D], as a NumPy array or a tensor that may be on the GPU.
        gallery_embeddings: [G, D], of the same type.
        method: the distance metric, query expansion and re-ranking settings.
        gpu: the GPU that computes similarities, or None for the CPU.
    """

    test_set: TestSet
    query_embeddings: Embeddings
    gallery_embeddings: Embeddings
    method: EvaluationMethod
    gpu: GpuDevice | None = None

    @cached_property
    def query(self) -> np.ndarray:
        """The query embeddings as a NumPy array [Q, D]."""
        return to_numpy(self.query_embeddings)

    @cached_property
    def gallery(self) -> np.ndarray:
        """The gallery embeddings as a NumPy array [G, D]."""
        return to_numpy(self.gallery_embeddings)

    @cached_property
    def ground_truth(self) -> GroundTruth:
        """The identities and cameras of the queries and the gallery."""
        _, query_ids, query_cameras = zip(*self.test_set.query)
        _, gallery_ids, gallery_cameras = zip(*self.test_set.gallery)
        return GroundTruth(query_ids, gallery_ids, query_cameras, gallery_cameras)

    @cached_property
    def similarities(self) -> Callable[..., Iterator[np.ndarray]]:
        """A function that yields row blocks of the similarity matrix, for all queries or the given query indices."""
        method = self.method
        query = self.query_embeddings
        gallery = self.gallery_embeddings
        if method.expansion or method.reranking:  # both use sparse matrices in host memory
            query = self.query
            gallery = self.gallery
        if method.expansion:
            query, gallery = expand_queries(query, gallery, *method.expansion, self.gpu)
        if method.reranking:
            return Reranker(query, gallery, *method.reranking, method.metric, self.gpu).iterate_similarity_blocks

        def iterate_blocks(query_indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
            selected_queries = query if query_indices is None else query[query_indices.tolist()]
            return iterate_similarity_blocks(selected_queries, gallery, method.metric, self.gpu)

        return iterate_blocks

    @cached_property
    def ranking(self) -> Ranking:
        """The ranks of each query's true matches."""
        return rank_blocks(self.similarities(), self.ground_truth)

    @cached_property
    def scores(self) -> Scores:
        """The per-query retrieval metrics."""
        return self.ranking.compute_scores()

    @property
    def query_identities(self) -> np.ndarray:
        """The identity index of each query, as int [Q]."""
        return self.ground_truth.query_ids


class Scorer:
    """The base class of scorers. Each scorer adds its metrics to the results of a test set.

    Args:
        cfg: the config of the evaluation.
        model: the evaluated network.
        metadata: the checkpoint's metadata, such as its attribute schema.

    Example:
        @SCORER_REGISTRY.register()
        class EmbeddingNorm(Scorer):
            def score(self, retrieval):
                return {"norm": float(np.linalg.norm(retrieval.query, axis=1).mean())}
    """

    def __init__(self, cfg: Any = None, model: Any = None, metadata: Any = None) -> None:
        self.cfg = cfg
        self.model = model
        self.metadata = metadata

    def vectors_of(self, test_sets: Sequence[TestSet]) -> EmbeddingLookup | None:
        """Run a custom pass over the test images. Called in every process, before `score`.

        Args:
            test_sets: all test sets of the evaluation.

        Returns:
            A function from samples to the model's embeddings [N, D], if this pass computes them too. The default
            embedding pass is then skipped. Otherwise None.
        """
        return None

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        """Compute the metrics of one test set. Called in the main process only.

        Args:
            retrieval: the test set, its embeddings and their ranking.

        Returns:
            JSON-serializable values to add to the test set's results.

        Raises:
            NotImplementedError: the subclass does not override this method.
        """
        raise NotImplementedError

    def write(self, directory: Path) -> None:
        """Write additional files. Does nothing by default.

        Args:
            directory: the directory of results.json.
        """


def estimate_percentages(means: Mapping[str, IdentityMean], is_signed: bool = False) -> dict[str, Any]:
    """Return each mean in percent, and its 95% confidence interval under the key "<name> interval"."""
    metrics: dict[str, Any] = {}
    for name, mean in means.items():
        value, low, high = mean.estimate_signed_mean() if is_signed else mean.estimate_fraction()
        metrics[name] = 100 * value
        metrics[f"{name} interval"] = [round(100 * low, 4), round(100 * high, 4)]
    return metrics


def compute_query_metrics(scores: Scores) -> dict[str, np.ndarray]:
    """Return each retrieval metric per query, from 0 to 1. A query without a match has NaN."""
    ranks = scores.first_match_rank
    rank_metrics = {f"Rank-{k}": np.where(ranks > 0, ranks <= k, np.nan) for k in (1, 5, 10)}
    return {"mAP": scores.average_precision, **rank_metrics, "mINP": scores.inverse_negative_penalty}


class RetrievalScorer(Scorer):
    """Scores the ranking."""

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        """Return mAP, Rank-k, mINP, the query and identity counts, and the CMC curve."""
        scores = retrieval.scores
        means = {
            name: IdentityMean.from_values(values, retrieval.query_identities)
            for name, values in compute_query_metrics(scores).items()
        }
        return {
            **estimate_percentages(means),
            "queries": len(retrieval.test_set.query),
            "queries without a match": scores.queries_without_match,
            "identities": means["mAP"].identity_count,
            "CMC": (100 * scores.cmc).tolist(),
        }


class RocScorer(Scorer):
    """Scores pairwise verification."""

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        """Return the true positive rate at each of FALSE_POSITIVE_RATES."""
        query_indices, accepted_by_rate = find_accepted_matches(
            retrieval.similarities, retrieval.ground_truth, FALSE_POSITIVE_RATES
        )
        identities = retrieval.query_identities[query_indices]
        means = {
            f"TPR@FPR={rate:.0e}": IdentityMean.from_values(is_accepted, identities)
            for rate, is_accepted in zip(FALSE_POSITIVE_RATES, accepted_by_rate)
        }
        return estimate_percentages(means)
