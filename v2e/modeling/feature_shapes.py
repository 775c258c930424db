"""Infers a backbone's output shape, so that users need not set MODEL.BACKBONE.FEAT_DIM."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from fastreid.config import CfgNode
from fastreid.layers import pooling
from torch import Tensor, nn

from v2e.config import apply_overrides
from v2e.modeling.camera_input import run_backbone


def get_input_size(cfg: CfgNode) -> Sequence[int]:
    """Return the (height, width) of the backbone's input in training."""
    return cfg.INPUT.CROP.SIZE if cfg.INPUT.CROP.ENABLED else cfg.INPUT.SIZE_TRAIN


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, then restore each layer's previous mode, so that frozen layers stay frozen."""
    mode_by_layer = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for layer, is_training in mode_by_layer.items():
            layer.training = is_training


def compute_sample_output(cfg: CfgNode, backbone: nn.Module) -> Any:
    """Return the output of `backbone` for one all-zero image."""
    images = torch.zeros(1, 3, *get_input_size(cfg))
    with torch.no_grad(), use_eval_mode(backbone):
        return run_backbone(backbone, images, {"camids": torch.zeros(1, dtype=torch.int64)})


def infer_feature_dim(cfg: CfgNode, backbone: Any) -> CfgNode:
    """Return `cfg` with MODEL.BACKBONE.FEAT_DIM set to the dimension of the backbone's pooled output."""
    pool_layer = getattr(pooling, cfg.MODEL.HEADS.POOL_LAYER, pooling.Identity)()
    is_builtin = type(pool_layer).__module__.startswith(("fastreid.", "v2e."))
    preserves_channels = is_builtin and not isinstance(pool_layer, pooling.Flatten)
    if preserves_channels and isinstance(getattr(backbone, "channels", None), int):
        return apply_overrides(cfg, ["MODEL.BACKBONE.FEAT_DIM", backbone.channels])
    output = compute_sample_output(cfg, backbone)
    feature_maps = output[0] if isinstance(output, (tuple, list)) else output
    if not isinstance(feature_maps, Tensor):
        return cfg
    pooled = feature_maps if preserves_channels else pool_layer(feature_maps.contiguous())
    return apply_overrides(cfg, ["MODEL.BACKBONE.FEAT_DIM", pooled.shape[1]])
