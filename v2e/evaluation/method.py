"""The test-time settings that must be equal for two scores to be comparable."""

from dataclasses import dataclass
from typing import Any, Self

from fastreid.config import CfgNode

from v2e.errors import ConfigError, create_unknown_name_error
from v2e.io.serializer import Serializer
from v2e.retrieval.similarity import METRICS


@dataclass(frozen=True, kw_only=True)
class EvaluationMethod:
    """How embeddings were computed and ranked.

    Attributes:
        metric: "cosine" or "euclidean".
        flip: whether flip augmentation was used. None if other code computed the embeddings.
        size: the input (height, width). None if other code computed the embeddings.
        expansion: (k, alpha, rounds) of query expansion, if it is enabled.
        reranking: (k1, k2, lambda) of k-reciprocal re-ranking, if it is enabled.
    """

    metric: str = "cosine"
    flip: bool | None = None
    size: tuple[int, ...] | None = None
    expansion: tuple[int, float, int] | None = None
    reranking: tuple[int, int, float] | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        test = cfg.TEST
        if test.METRIC not in METRICS:
            raise create_unknown_name_error("TEST.METRIC", test.METRIC, METRICS, error_type=ConfigError)
        return cls(
            metric=test.METRIC,
            flip=test.FLIP.ENABLED,
            size=tuple(cfg.INPUT.SIZE_TEST),
            expansion=(test.AQE.QE_K, test.AQE.ALPHA, test.AQE.QE_TIME) if test.AQE.ENABLED else None,
            reranking=(test.RERANK.K1, test.RERANK.K2, test.RERANK.LAMBDA) if test.RERANK.ENABLED else None,
        )

    def to_dict(self) -> dict[str, Any]:
        values = METHOD_SERIALIZER.to_dict(self)
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


METHOD_SERIALIZER = Serializer(
    EvaluationMethod, metric="metric", flip="flip", size="size", expansion="expansion", reranking="reranking"
)
