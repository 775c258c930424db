"""DaRe's head: an embedding of each ResNet stage, and their weighted sum."""

from collections.abc import Sequence
from typing import Any

import torch
from fastreid.config import CfgNode, configurable
from fastreid.modeling import REID_HEADS_REGISTRY
from torch import Tensor, nn

from v2e.errors import ConfigError
from v2e.utils.amp import disable_autocast, upcast_tensor

HIDDEN_DIM = 1024


@REID_HEADS_REGISTRY.register()
class StageFusionHead(nn.Module):
    """Embeds each stage's feature maps with a separate MLP, and fuses the embeddings with trainable weights.

    Args:
        stage_channels: the channel count of each stage.
        embedding_dim: the dimension D of every embedding.
    """

    @configurable
    def __init__(self, *, stage_channels: Sequence[int], embedding_dim: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.Linear(channels, HIDDEN_DIM, bias=False),
                nn.BatchNorm1d(HIDDEN_DIM),
                nn.ReLU(),
                nn.Linear(HIDDEN_DIM, embedding_dim),
            )
            for channels in stage_channels
        )
        self.stage_weights = nn.Parameter(torch.full((len(stage_channels),), 1 / len(stage_channels)))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        embedding_dim = cfg.MODEL.HEADS.EMBEDDING_DIM
        if embedding_dim < 1:
            raise ConfigError(
                f"MODEL.HEADS.EMBEDDING_DIM must be at least 1 for StageFusionHead, got {embedding_dim}. "
                "The paper uses 128."
            )
        stage_channels = [cfg.MODEL.BACKBONE.FEAT_DIM // divisor for divisor in (8, 4, 2, 1)]
        return {"stage_channels": stage_channels, "embedding_dim": embedding_dim}

    def embed_stage(self, stage_index: int, feature_maps: Tensor) -> Tensor:
        """Return phi_s [B, D] for one stage's `feature_maps` [B, C, h, w]."""
        with disable_autocast(feature_maps.device):
            return self.stages[stage_index](upcast_tensor(feature_maps.mean((2, 3))))

    def fuse_embeddings(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Return Eq. 1: sum_s w_s phi_s."""
        return (torch.stack(list(embeddings), 2) * self.stage_weights).sum(2)
