"""Gallery ranking and retrieval metrics on NumPy arrays. Imports neither torch nor fast-reid."""

from typing import TYPE_CHECKING

from v2e.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from v2e.retrieval.metrics import Scores, evaluate
    from v2e.retrieval.query_expansion import expand_queries
    from v2e.retrieval.reranking import rerank

__all__ = ["Scores", "evaluate", "expand_queries", "rerank"]
__getattr__ = create_lazy_getattr(
    __name__, {"Scores": "metrics", "evaluate": "metrics", "expand_queries": "query_expansion", "rerank": "reranking"}
)
