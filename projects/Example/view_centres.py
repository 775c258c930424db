"""An example plugin: a loss with trainable weights and custom config keys, and a head."""

from typing import Any

import torch
from fastreid.config import CfgNode, configurable
from fastreid.modeling import REID_HEADS_REGISTRY
from torch import Tensor, nn

from v2e.modeling import LOSS_REGISTRY, EmbeddingHead


def add_config(cfg: CfgNode) -> None:
    """Define the plugin's config keys and their defaults."""
    cfg.MODEL.LOSSES.VIEW_CENTRE = CfgNode({"SCALE": 0.5, "AERIAL_WEIGHT": 2.0})


@LOSS_REGISTRY.register()
class ViewCentreLoss(nn.Module):
    """A center loss: pulls each embedding toward its identity's trainable center, with more weight on aerial views."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.options = cfg.MODEL.LOSSES.VIEW_CENTRE
        # v2e has set both sizes: the number of identities, and the dimension of `features`.
        self.centres = nn.Parameter(0.01 * torch.randn(cfg.MODEL.HEADS.NUM_CLASSES, cfg.MODEL.BACKBONE.FEAT_DIM))

    def forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        distances = 1 - torch.cosine_similarity(batch["features"], self.centres[batch["targets"]])
        weights = torch.where(batch["views"] == 1, self.options.AERIAL_WEIGHT, 1.0)
        return {"loss_view_centre": self.options.SCALE * (weights * distances).sum() / weights.sum()}


@REID_HEADS_REGISTRY.register()
class GatedHead(EmbeddingHead):
    """Applies a trainable spatial gate to the feature maps before pooling, to suppress the background."""

    @configurable
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.gate = nn.Conv2d(options["feat_dim"], 1, 1, bias=False)
        nn.init.zeros_(self.gate.weight)  # so that the head initially equals EmbeddingHead

    def embed(self, maps: Tensor) -> Any:
        """Gate the feature maps [B, C, h, w], then pool them and apply the neck."""
        return super().embed(maps * 2 * self.gate(maps).sigmoid())
