"""Evaluation of a model on test sets: scorers, breakdowns, confidence intervals and tables of runs."""

from typing import TYPE_CHECKING

from v2e.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from v2e.evaluation.api import evaluate
    from v2e.evaluation.scorers.base import SCORER_REGISTRY, Scorer

__all__ = ["SCORER_REGISTRY", "Scorer", "evaluate"]
__getattr__ = create_lazy_getattr(
    __name__, {"SCORER_REGISTRY": "scorers.base", "Scorer": "scorers.base", "evaluate": "api"}
)
