"""fast-reid's embedding head, computed in float32, with signed GeM pooling and access to its intermediate features."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fastreid.config import configurable
from fastreid.layers import any_softmax, pooling
from fastreid.modeling import REID_HEADS_REGISTRY, heads
from torch import Tensor

from v2e.compat.registry import register_pooling_layer
from v2e.errors import ConfigError, create_unknown_name_error
from v2e.modeling.feature_shapes import use_eval_mode
from v2e.modeling.heads.pooling import SignedGeM
from v2e.utils.amp import disable_autocast, upcast_tensor

MARGIN_LAYERS = (any_softmax.CosSoftmax, any_softmax.ArcSoftmax, any_softmax.CircleSoftmax)

register_pooling_layer(SignedGeM)


class Embedding(NamedTuple):
    """The result of `EmbeddingHead.embed`.

    Attributes:
        pooled: the pooled features [B, C], before the neck.
        neck: the output of the neck [B, D], which retrieval uses.
    """

    pooled: Tensor
    neck: Tensor


@REID_HEADS_REGISTRY.register()
class EmbeddingHead(heads.EmbeddingHead):
    """Pooling, a neck and an identity classifier, with the state dict of fast-reid's `EmbeddingHead`.

    To customize it, override `embed` or `classify`. With streams 2 and 3, a subclass that overrides `forward` is run
    twice in each training step.

    Args:
        **options: the keyword arguments of fast-reid's `EmbeddingHead`. `EmbeddingHead(cfg)` reads them from a config.

    Raises:
        ConfigError: if MODEL.HEADS.POOL_LAYER, CLS_LAYER or NECK_FEAT has an unknown value.
    """

    @configurable
    def __init__(self, **options: Any) -> None:
        if not hasattr(pooling, options["pool_type"]):
            pool_names = [*pooling.__all__, SignedGeM.__name__]
            raise create_unknown_name_error(
                "MODEL.HEADS.POOL_LAYER", options["pool_type"], pool_names, error_type=ConfigError
            )
        if not hasattr(any_softmax, options["cls_type"]):
            raise create_unknown_name_error(
                "MODEL.HEADS.CLS_LAYER", options["cls_type"], any_softmax.__all__, error_type=ConfigError
            )
        if options["neck_feat"] not in ("before", "after"):
            raise create_unknown_name_error(
                "MODEL.HEADS.NECK_FEAT", options["neck_feat"], ["before", "after"], error_type=ConfigError
            )
        super().__init__(**options)

    def forward(self, features: Tensor, targets: Tensor | None = None) -> Tensor | dict[str, Tensor]:
        """Run the head in float32.

        Args:
            features: the backbone's feature maps [B, C, h, w].
            targets: the identity labels [B], in training.

        Returns:
            The result of `classify` in training mode, and the embeddings [B, D] in eval mode.
        """
        with disable_autocast(features.device):
            embedding = self.embed(upcast_tensor(features))
            return self.classify(embedding, targets) if self.training else embedding.neck

    def embed(self, maps: Tensor) -> Embedding:
        """Apply the pooling layer and the neck.

        Args:
            maps: the backbone's feature maps [B, C, h, w].

        Returns:
            The features before and after the neck.
        """
        pooled = self.pool_layer(maps)
        return Embedding(pooled.flatten(1), self.bottleneck(pooled).flatten(1))

    def classify(self, embedding: Embedding, targets: Tensor | None) -> dict[str, Tensor]:
        """Compute the inputs of the identity losses.

        Args:
            embedding: the result of `embed`.
            targets: the identity labels [B], to which a margin classifier applies its margin.

        Returns:
            fast-reid's outputs: `cls_outputs` (logits with the margin), `pred_class_logits` (logits without it) and
            `features` (the input of the metric losses).

        Raises:
            ConfigError: if MODEL.HEADS.POOL_LAYER is Identity, and the backbone returns a feature map.
        """
        if isinstance(self.pool_layer, pooling.Identity) and embedding.neck.shape[1] > self.weight.shape[1]:
            raise ConfigError(
                "MODEL.HEADS.POOL_LAYER Identity requires a backbone that returns one embedding per image, but this "
                "one returns a feature map. Set MODEL.HEADS.POOL_LAYER to GlobalAvgPool or SignedGeM. For a ViT's "
                "class token, use MODEL.BACKBONE.NAME build_vit_backbone, as configs/Base-ViT.yml does."
            )
        if type(self.cls_layer) is any_softmax.Linear:
            logits = F.linear(embedding.neck, self.weight)
        else:
            logits = F.linear(F.normalize(embedding.neck), F.normalize(self.weight))
        return {
            "cls_outputs": apply_margin(self.cls_layer, logits, targets),
            "pred_class_logits": logits * self.cls_layer.s,
            "features": embedding.pooled if self.neck_feat == "before" else embedding.neck,
        }


def apply_margin(layer: Any, cosines: Tensor, targets: Tensor | None) -> Tensor:
    """Return `layer(cosines, targets)` for `cosines` [B, classes]: scaled logits with a margin on the true class.

    For fast-reid's MARGIN_LAYERS, this avoids their indexing, which synchronizes the host with the GPU.
    """
    layer_type = type(layer)
    margin = layer.m
    if targets is None or layer_type not in MARGIN_LAYERS:
        return layer(cosines.clone(), targets)
    is_target = targets[:, None] == torch.arange(cosines.shape[1], device=cosines.device)
    if layer_type is any_softmax.CosSoftmax:
        return layer.s * (cosines - margin * is_target)
    if layer_type is any_softmax.ArcSoftmax:
        return layer.s * (cosines.acos() + margin * is_target).cos()
    weights = torch.where(is_target, 1 + margin - cosines, cosines + margin).detach().clamp(min=0)
    return layer.s * weights * (cosines - torch.where(is_target, 1 - margin, margin))


def run_head(head: Any, feature_maps: Tensor, targets: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the embeddings [B, D] of any `head`, and the inputs of its losses, which are empty without `targets`."""
    with disable_autocast(feature_maps.device):
        if type(head).forward is EmbeddingHead.forward:
            embedding = head.embed(feature_maps)
            return embedding.neck, {} if targets is None else head.classify(embedding, targets)
        # A fast-reid head returns the loss inputs in training mode, and the embeddings in eval mode.
        outputs = {} if targets is None else head(feature_maps, targets)
        with use_eval_mode(head):
            return head(feature_maps), outputs
