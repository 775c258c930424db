"""Runs a list of scorers on test sets."""

from collections.abc import Sequence

from fastreid.config import CfgNode
from fastreid.utils import comm
from torch import nn

from v2e.checkpoints.metadata import Metadata
from v2e.compat.registry import get_registered
from v2e.data.datasets import TestSet
from v2e.evaluation.features import EmbeddingLookup, FeatureExtractor
from v2e.evaluation.method import EvaluationMethod
from v2e.evaluation.results import Evaluation, Results
from v2e.evaluation.scorers import attention, early_exit, explanation  # noqa: F401  (they register their scorers)
from v2e.evaluation.scorers.base import SCORER_REGISTRY, Retrieval, RetrievalScorer, RocScorer, Scorer
from v2e.evaluation.scorers.breakdown import BreakdownScorer
from v2e.modeling.embedder import get_model_gpu
from v2e.modeling.interface import get_model_interface
from v2e.retrieval.gpu import GpuDevice


def build_default_scorers(cfg: CfgNode) -> list[Scorer]:
    """Return the scorers that need only embeddings."""
    roc_scorers = [RocScorer()] if cfg.TEST.ROC.ENABLED else []
    return [RetrievalScorer(), *roc_scorers, BreakdownScorer()]


def build_model_scorers(cfg: CfgNode, model: nn.Module, metadata: Metadata) -> list[Scorer]:
    """Return the default scorers, followed by the model's `extra_scorers`."""
    scorers = build_default_scorers(cfg)
    for name in get_model_interface(model).extra_scorers:
        scorers.append(get_registered(SCORER_REGISTRY, name, "scorer")(cfg, model, metadata))
    return scorers


def score_model(cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet], scorers: Sequence[Scorer]) -> Evaluation:
    """Embed `test_sets` in all processes, and score them in the main process. The others get an empty result."""
    if not test_sets:
        return Evaluation({})
    scorer_lookups = [scorer.vectors_of(test_sets) for scorer in scorers]
    get_embeddings = next((lookup for lookup in scorer_lookups if lookup is not None), None)
    if get_embeddings is None:
        get_embeddings = FeatureExtractor(cfg, model).embed_test_sets(test_sets, keep_on_device=True)
    evaluation = Evaluation({})
    if comm.is_main_process():
        method = EvaluationMethod.from_config(cfg)
        evaluation = score_embeddings(get_embeddings, test_sets, method, scorers, get_model_gpu(model))
    comm.synchronize()
    return evaluation


def score_embeddings(
    get_embeddings: EmbeddingLookup,
    test_sets: Sequence[TestSet],
    method: EvaluationMethod,
    scorers: Sequence[Scorer],
    gpu: GpuDevice | None = None,
) -> Evaluation:
    retrievals = [
        Retrieval(test_set, get_embeddings(test_set.query), get_embeddings(test_set.gallery), method, gpu)
        for test_set in test_sets
    ]
    results: Results = {}
    for retrieval in retrievals:
        metrics = {}
        for scorer in scorers:
            metrics.update(scorer.score(retrieval))
        results[retrieval.test_set.name] = metrics
    return Evaluation(results, retrievals, scorers)
