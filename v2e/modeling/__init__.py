"""Backbones, heads, losses and meta-architectures. Importing this package registers them with fast-reid."""

from v2e.modeling import backbones  # noqa: F401
from v2e.modeling.build import build_model
from v2e.modeling.heads import EmbeddingHead
from v2e.modeling.interface import Declarations
from v2e.modeling.losses import LOSS_REGISTRY, LossSet
from v2e.modeling.meta_arch import V2E, Baseline

__all__ = ["LOSS_REGISTRY", "V2E", "Baseline", "Declarations", "EmbeddingHead", "LossSet", "build_model"]
