"""Accuracy versus inference cost for a model with early exits."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from v2e.data.datasets import Sample, TestSet, load_training_set
from v2e.evaluation.features import EmbeddingLookup, FeatureExtractor
from v2e.evaluation.scorers.base import SCORER_REGISTRY, Retrieval, Scorer
from v2e.modeling.embedder import create_unlabeled_batch
from v2e.report.exits import format_exit_table, write_exit_curves
from v2e.retrieval.exits import compute_exit_fractions, compute_exit_thresholds, compute_margins, select_exits
from v2e.retrieval.metrics import GroundTruth, Scores, score_blocks
from v2e.retrieval.similarity import iterate_similarity_blocks
from v2e.utils.paths import redact_path

logger = logging.getLogger(__name__)

BUDGET_COUNT = 13  # the points on the budgeted curve

CurvePoint = dict[str, Any]
# Maps N samples to their embeddings [exits, N, D].
ExitEmbeddingLookup = Callable[[Sequence[Sample]], np.ndarray]


@SCORER_REGISTRY.register()
class ExitScorer(Scorer):
    """Writes exits.json and exits.png, for a model whose `exits(inputs)` yields one embedding per exit."""

    def vectors_of(self, test_sets: Sequence[TestSet]) -> EmbeddingLookup | None:
        self.curves_by_test_set: dict[str, dict[str, list[CurvePoint]]] = {}
        extractor = FeatureExtractor(self.cfg, ConcatenatedExits(self.model))
        input_size = extractor.input_size
        required_labels = FeatureExtractor(self.cfg, self.model).embedder.get_required_labels(input_size)
        self.is_enabled = not required_labels or required_labels <= extractor.embedder.get_required_labels(input_size)
        if not self.is_enabled:
            logger.info(f"No scores by exit: forward() depends on {sorted(required_labels)}, and exits() does not.")
            return None
        with extractor.use_inference_mode():
            self.costs = measure_exit_costs(self.model, input_size)
        has_validation_set = self.cfg.DATASETS.VALIDATION_IDENTITIES
        self.validation_set = load_training_set(self.cfg).validation if has_validation_set else None
        embedded_sets = [*test_sets, self.validation_set] if self.validation_set else test_sets
        self.get_concatenated_embeddings = extractor.embed_test_sets(embedded_sets)
        return lambda samples: self._get_exit_embeddings(samples)[-1]

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        if self.is_enabled:
            test_set = retrieval.test_set
            self.curves_by_test_set[redact_path(test_set.name)] = compute_exit_curves(
                self.costs, self._get_exit_embeddings, test_set, self.validation_set, retrieval.method.metric
            )
        return {}

    def write(self, directory: Path) -> None:
        if not self.is_enabled:
            return
        write_exit_curves(directory, self.curves_by_test_set)
        table = format_exit_table(self.curves_by_test_set)
        logger.info(f"\nBy exit (exits.json and exits.png also have budgeted exits):\n{table}")

    def _get_exit_embeddings(self, samples: Sequence[Sample]) -> np.ndarray:
        embeddings = self.get_concatenated_embeddings(samples).reshape(len(samples), len(self.costs), -1)
        return np.ascontiguousarray(embeddings.swapaxes(0, 1))


class ConcatenatedExits(torch.nn.Module):
    """Returns the embeddings of all exits as [B, exits * D], so that one pass computes them all."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Any) -> torch.Tensor:
        return torch.cat(list(self.model.exits(inputs)), 1)


def measure_exit_costs(model: Any, input_size: Sequence[int]) -> list[float]:
    """Return the cumulative cost of each exit for one image, in billions of multiply-adds."""
    with FlopCounterMode(display=False) as counter:
        images = torch.zeros(1, 3, *input_size, device=model.device)
        return [counter.get_total_flops() / 2e9 for _ in model.exits(create_unlabeled_batch(images))]


def compute_exit_curves(
    costs: list[float],
    get_embeddings: ExitEmbeddingLookup,
    test_set: TestSet,
    validation_set: TestSet | None,
    metric: str,
) -> dict[str, list[CurvePoint]]:
    """Return two curves of accuracy versus cost.

    In "anytime", all queries use the same exit. In "budgeted", each query takes the first exit whose margin passes a
    threshold that is fitted on `validation_set`. Without a validation set, that curve is empty.
    """
    query = test_set.query
    gallery = test_set.gallery
    ground_truth = GroundTruth(
        _list_identities(query), _list_identities(gallery), _list_cameras(query), _list_cameras(gallery)
    )
    exit_scores = [
        score_blocks(iterate_similarity_blocks(query_embeddings, gallery_embeddings, metric), ground_truth)
        for query_embeddings, gallery_embeddings in zip(get_embeddings(query), get_embeddings(gallery))
    ]

    def compute_point(exit_indices: np.ndarray) -> CurvePoint:
        selected_scores = Scores(
            exit_indices.choose([scores.average_precision for scores in exit_scores]),
            exit_indices.choose([scores.inverse_negative_penalty for scores in exit_scores]),
            exit_indices.choose([scores.first_match_rank for scores in exit_scores]),
        )
        mean_cost = float(np.take(costs, exit_indices).mean())
        return {"cost": mean_cost, "mAP": 100 * selected_scores.mAP, "Rank-1": 100 * float(selected_scores.cmc[0])}

    anytime_curve = [compute_point(np.full(len(query), exit_index)) for exit_index in range(len(costs))]
    budgeted_curve = []
    if validation_set is not None:
        # Margins shrink as a gallery grows, so the validation queries also search the test gallery.
        combined_gallery = sorted({*validation_set.gallery, *gallery}, key=str)
        validation_margins = _compute_exit_margins(get_embeddings, validation_set.query, combined_gallery, metric)
        test_margins = _compute_exit_margins(get_embeddings, query, gallery, metric)
        for cost_budget in np.linspace(costs[0], costs[-1], BUDGET_COUNT).tolist():
            thresholds = compute_exit_thresholds(validation_margins, compute_exit_fractions(costs, cost_budget))
            point = compute_point(select_exits(test_margins, thresholds))
            json_thresholds = [threshold if np.isfinite(threshold) else None for threshold in thresholds.tolist()]
            budgeted_curve.append({"budget": cost_budget, **point, "thresholds": json_thresholds})
    return {"anytime": anytime_curve, "budgeted": budgeted_curve}


def _compute_exit_margins(
    get_embeddings: ExitEmbeddingLookup, query: Sequence[Sample], gallery: Sequence[Sample], metric: str
) -> np.ndarray:
    """Return the margin of each query at each exit, as [exits, Q]."""
    gallery_ids = _list_identities(gallery)
    cameras = (_list_cameras(query), _list_cameras(gallery))
    embedding_pairs = zip(get_embeddings(query), get_embeddings(gallery))
    return np.stack([compute_margins(*pair, gallery_ids, cameras, metric) for pair in embedding_pairs])


def _list_identities(samples: Sequence[Sample]) -> list[str]:
    return [str(sample.identity) for sample in samples]


def _list_cameras(samples: Sequence[Sample]) -> list[str]:
    return [str(sample.camera) for sample in samples]
