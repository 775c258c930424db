"""The paper's stream 3 (Eq. 6 and 7): decomposes stream 1's embedding into one part per attribute."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from fastreid.config import CfgNode, configurable
from fastreid.layers import pooling
from fastreid.modeling import REID_HEADS_REGISTRY
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from v2e.errors import ConfigError
from v2e.modeling.heads.pooling import SignedGeM, gem, signed_gem
from v2e.utils.amp import upcast_tensor

AVERAGE_POOL_LAYERS = (pooling.GlobalAvgPool, pooling.FastGlobalAvgPool)
DECOMPOSABLE_POOL_LAYERS = (SignedGeM, pooling.GeneralizedMeanPooling, *AVERAGE_POOL_LAYERS)


class Decomposition(NamedTuple):
    """The output of stream 3 for B images and M binary attributes. The field names are also keys that losses read."""

    embedding: Tensor  # [B, C]: e, stream 1's embedding with norm sqrt(C)
    parts: Tensor  # [B, M, C]: e^k
    attention: Tensor  # [B, M, h, w]: A of Eq. 6
    presence: Tensor | None = None  # [B, M]: each attribute's probability, if the model has an attribute head

    @staticmethod
    def concatenate(batches: Sequence["Decomposition"]) -> "Decomposition":
        fields: list[Any] = [None if tensors[0] is None else torch.cat(tensors) for tensors in zip(*batches)]
        return type(batches[0])(*fields)

    def compute_distances(self, other: "Decomposition") -> tuple[Tensor, Tensor]:
        """Return the distances d [B, B'] to the images of `other`, and their per-attribute parts d^k [B, B', M]."""
        left = self.parts.transpose(0, 1)
        right = other.parts.transpose(0, 1)
        squared_parts = left.square().sum(2)[:, :, None] + right.square().sum(2)[:, None] - 2 * left @ right.mT
        # d is computed from differences, so that it is exactly 0 for two copies of an image.
        distances = torch.cdist(self.embedding, other.embedding, compute_mode="donot_use_mm_for_euclid_dist")
        return distances, squared_parts.clamp(min=1e-12).sqrt().permute(1, 2, 0)


def apply_attention_activation(logits: Tensor, exponent: float = 0.5) -> Tensor:
    """Return Eq. 6 without its factor K: (x + 1)^T for x > 0, otherwise exp(x).

    Each branch gets 0 for the inputs that it does not use, which keeps its gradient finite. A clamp would instead
    give no gradient at 0, where the zero-initialized head starts.
    """
    is_positive = logits > 0
    positive_branch = (torch.where(is_positive, logits, 0) + 1).pow(exponent)
    negative_branch = torch.where(is_positive, 0, logits).exp()
    return torch.where(is_positive, positive_branch, negative_branch)


def validate_decomposable(embedding_head: nn.Module) -> None:
    """Raise ConfigError unless `embedding_head` is average or GeM pooling followed by batch normalization."""
    neck = getattr(embedding_head, "bottleneck", None)
    has_batch_norm_neck = isinstance(neck, nn.Sequential) and len(neck) == 1 and isinstance(neck[0], _BatchNorm)
    if not (has_batch_norm_neck and isinstance(getattr(embedding_head, "pool_layer", None), DECOMPOSABLE_POOL_LAYERS)):
        raise ConfigError(
            "Stream 3 requires MODEL.HEADS with average or GeM pooling, WITH_BNNECK True, NORM BN and EMBEDDING_DIM 0, "
            f"as the modules pool_layer and bottleneck. To train this {type(embedding_head).__name__}, "
            "set MODEL.V2E.EXPLAIN.ENABLED False."
        )


def get_attribute_count(cfg: CfgNode) -> int:
    attribute_count = cfg.MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES
    if attribute_count < 1:
        raise ConfigError(
            f"MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES must be at least 1 for stream 3, got {attribute_count}. "
            "v2e's trainer sets it from the dataset."
        )
    return attribute_count


class DetachedHead:
    """Stream 1's pooling and neck as fixed functions, with detached parameters.

    No gradient reaches stream 1, which could otherwise shrink its distances to match their explanation, and masked
    features never update the neck's running statistics.
    """

    def __init__(self, embedding_head: Any) -> None:
        pool_layer = embedding_head.pool_layer
        neck = embedding_head.bottleneck[0]
        self.neck = neck
        p = 1.0 if isinstance(pool_layer, AVERAGE_POOL_LAYERS) else pool_layer.p
        self.p = p.detach() if isinstance(p, Tensor) else p
        self.pool = gem if isinstance(pool_layer, pooling.GeneralizedMeanPooling) else signed_gem
        self.scale = neck.weight.detach() / (neck.running_var + neck.eps).sqrt()
        self.offset = neck.bias.detach() - self.scale * neck.running_mean

    def compute_embedding(self, feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return e [B, C] for `feature_maps` [B, C, h, w], and the RMS [B, 1] that the neck's output was divided by."""
        neck_output = self.scale * self.pool(feature_maps, self.p) + self.offset
        rms = neck_output.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)
        return neck_output / rms, rms

    def pool_weighted(self, feature_maps: Tensor, weights: Tensor) -> Tensor:
        """Pool to [B, M, C], with the mean over positions weighted by each map of `weights` [B, M, h, w].

        Each map must sum to 1.
        """
        position_count = weights.shape[2] * weights.shape[3]
        return self.pool(feature_maps, self.p, (position_count * weights).clamp(min=1e-9).pow(1 / self.p))


@REID_HEADS_REGISTRY.register()
class AttributeDecompositionHead(nn.Module):
    """Predicts one attention map per attribute, and decomposes stream 1's embedding with them.

    Args:
        channels: the channel count of the feature maps.
        attribute_count: the number M of binary attributes.
        exponent: T of Eq. 6.
        is_guided: whether the attention also depends on the predicted attribute probabilities. This is not in the
            paper: from the pair losses alone, this stream learns only slowly which attributes an image has.
    """

    @configurable
    def __init__(self, *, channels: int, attribute_count: int, exponent: float = 0.5, is_guided: bool = False) -> None:
        super().__init__()
        self.exponent = exponent
        self.reduce = nn.Conv2d(channels, channels // 8, 3, padding=1, bias=False)
        self.attend = nn.Conv2d(channels // 8, attribute_count, 1, bias=False)
        if is_guided:
            self.attend_if_present = nn.Conv2d(channels // 8, attribute_count, 1)
            self.shift = nn.Linear(attribute_count, attribute_count)
        for name, parameter in self.named_parameters():
            if not name.startswith("reduce"):
                nn.init.zeros_(parameter)  # so that the parts sum exactly to the embedding at initialization

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int = 0, is_guided: bool = False) -> dict[str, Any]:
        return {
            "channels": channels or cfg.MODEL.BACKBONE.FEAT_DIM,
            "attribute_count": get_attribute_count(cfg),
            "exponent": cfg.MODEL.V2E.EXPLAIN.EXPONENT,
            "is_guided": is_guided,
        }

    def forward(self, feature_maps: Tensor, presence: Tensor | None = None) -> Tensor:
        """Return the attention logits [B, M, h, w] for stream 3's `feature_maps` [B, C, h, w].

        A guided head also takes `presence` [B, M], each attribute's predicted probability.
        """
        hidden = self.reduce(feature_maps)
        logits = upcast_tensor(self.attend(hidden))
        if presence is None:
            return logits
        logits = logits + presence[..., None, None] * self.attend_if_present(hidden)
        return logits + self.shift(presence)[..., None, None]

    def decompose_embedding(self, logits: Tensor, body_maps: Tensor, embedding_head: nn.Module) -> Decomposition:
        """Apply Eq. 7 to stream 1's feature maps `body_maps` and its `embedding_head`."""
        body_maps = body_maps.detach()
        head = DetachedHead(embedding_head)
        attribute_count = logits.shape[1]
        embedding, rms = head.compute_embedding(body_maps)
        attention = apply_attention_activation(logits, self.exponent)
        factor = 1 / (attribute_count * rms[:, None])
        parts = torch.addcmul(head.offset * factor, head.pool(body_maps, head.p, attention), head.scale * factor)
        return Decomposition(embedding, parts, attention / attribute_count)
