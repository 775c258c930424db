"""Passes camera ids to fast-reid's ViT if it has side information embeddings (SIE), which its Baseline never does."""

from typing import Any

from fastreid.modeling.backbones.vision_transformer import VisionTransformer
from torch import Tensor

from v2e.errors import ModelError


def takes_camera_ids(backbone: Any) -> bool:
    """Return whether `backbone` is fast-reid's ViT, built with `camera` above 0."""
    return isinstance(backbone, VisionTransformer) and backbone.cam_num > 0


def run_backbone(backbone: Any, images: Tensor, inputs: Any) -> Any:
    """Return `backbone(images)`, with the `camids` of the batch `inputs` if the backbone takes them."""
    if not takes_camera_ids(backbone):
        return backbone(images)
    if not isinstance(inputs, dict) or "camids" not in inputs:
        raise ModelError("This backbone has camera embeddings, so the model requires a batch with `camids`.")
    return backbone(images, inputs["camids"])
