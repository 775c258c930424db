"""An identity loss on a memory bank with one prototype for each identity and camera."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from fastreid.config import CfgNode
from torch import Tensor, nn

from v2e.errors import ConfigError
from v2e.modeling.losses.registry import LOSS_REGISTRY

MASKED_LOGIT = -1e4  # has zero weight in a softmax and, unlike -inf, keeps the gradient finite


@LOSS_REGISTRY.register()
class PrototypeLoss(nn.Module):
    """Requires each embedding to be closer to every positive than to any negative.

    The candidates are the other embeddings of the batch, and the prototypes: running means of one identity's embeddings
    from one camera. Unlike a classifier's weights, the means are accurate from their first update, and an identity's
    hardest camera has the same weight as its most frequent one.
    """

    memory: Tensor  # [identities, cameras, D]; a prototype is zero until its identity occurs in its camera

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.options = cfg.MODEL.LOSSES.PROTOTYPES
        if self.options.CAMERAS < 1 or not 0 <= self.options.MOMENTUM < 1:
            raise ConfigError(
                "MODEL.LOSSES.PROTOTYPES requires CAMERAS of at least 1 and MOMENTUM in [0, 1), "
                f"got {self.options.CAMERAS} and {self.options.MOMENTUM}."
            )
        shape = (cfg.MODEL.HEADS.NUM_CLASSES, self.options.CAMERAS, cfg.MODEL.BACKBONE.FEAT_DIM)
        self.register_buffer("memory", torch.zeros(shape))

    def forward(self, outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        embeddings = F.normalize(outputs["features"])
        targets = outputs["targets"]
        prototypes = self.memory.flatten(0, 1)
        camera_count = self.options.CAMERAS
        prototype_identities = torch.arange(len(prototypes), device=targets.device) // camera_count
        is_same_identity = targets[:, None] == torch.cat([prototype_identities, targets])
        is_other_image = ~torch.eye(len(targets), dtype=torch.bool, device=targets.device)
        is_candidate = torch.cat([prototypes.any(1).expand(len(targets), -1), is_other_image], dim=1)

        logits = self.options.SHARPNESS * embeddings @ torch.cat([prototypes, embeddings]).T
        negative_logit = logits.masked_fill(is_same_identity | ~is_candidate, MASKED_LOGIT).logsumexp(1, keepdim=True)
        is_positive = is_same_identity & is_candidate
        pair_losses = F.softplus(negative_logit - logits + self.options.SHARPNESS * self.options.MARGIN)
        losses = (pair_losses * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)
        if torch.is_grad_enabled():  # PreciseBN runs the model with placeholder labels
            self._update_memory(embeddings.detach(), targets * camera_count + outputs["camids"] % camera_count)
        return {"loss_prototypes": self.options.SCALE * losses.mean()}

    def _update_memory(self, embeddings: Tensor, rows: Tensor) -> None:
        prototypes = self.memory.flatten(0, 1)
        # Images with the same row write the same mean to it, so that the result does not depend on the write order.
        means = F.normalize((rows[:, None] == rows).to(embeddings) @ embeddings)
        prototypes[rows] = F.normalize(means.lerp(prototypes[rows], self.options.MOMENTUM))
