"""Builds any timm model, such as ViT, Swin, SwinV2 or HRNet, as a fast-reid backbone."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from fastreid.config import CfgNode
from fastreid.modeling import BACKBONE_REGISTRY
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from v2e.errors import ConfigError, create_unknown_name_error
from v2e.io.hub import translate_download_errors
from v2e.modeling.backbones.patch_stride import count_patches, get_patch_grid, set_patch_stride
from v2e.modeling.backbones.timm_options import TimmOptions
from v2e.modeling.backbones.vit import TokenGridViT
from v2e.modeling.feature_shapes import get_input_size
from v2e.modeling.weights.download import DOWNLOAD_ADVICE, ORIGINAL_REPOSITORY_BY_TIMM_NAME, resolve_weights_path
from v2e.modeling.weights.pretrained import load_pretrained


class FeatureMapBackbone(nn.Module):
    """Returns a timm model's last feature map as [B, C, h, w], whatever its internal layout."""

    def __init__(self, model: Any, input_size: Sequence[int]) -> None:
        super().__init__()
        self.model = model
        self.eval()
        with torch.no_grad():
            self.channels = self(torch.zeros(1, 3, *input_size)).shape[1]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        try:
            features = self.model.forward_features(images)
        except AssertionError as error:  # models such as Swin are built for one input size
            raise ConfigError(
                f"{error} This backbone requires INPUT.SIZE_TEST and MODEL.V2E.ELEVATED.SIZE to equal INPUT.SIZE_TRAIN."
            ) from None
        if features.ndim == 3:
            row_count, column_count = get_patch_grid(self.model.patch_embed, images.shape[2:])
            return features[:, -row_count * column_count :].transpose(1, 2).unflatten(2, (row_count, column_count))
        return features.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else features


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode) -> nn.Module:
    """Build MODEL.BACKBONE.TIMM.NAME, with the attributes `channels`, `pixel_mean` and `pixel_std`."""
    backbone_cfg = cfg.MODEL.BACKBONE
    input_size = get_input_size(cfg)
    timm_options = TimmOptions.from_config(cfg)
    model = _create_timm_model(backbone_cfg, input_size, timm_options)
    timm_options.validate_model(model, _is_plain_vit(model))
    if _is_plain_vit(model):
        backbone: Any = TokenGridViT(model, input_size, backbone_cfg.STRIDE_SIZE)
    else:
        stride = timm_options.get_overlapping_stride(model)
        if stride:
            # A model for this larger size has its position embeddings on the grid of the overlapping patches.
            patch_size = model.patch_embed.patch_size
            grid = count_patches(input_size, patch_size, stride)
            tiled_size = [patch_count * side for patch_count, side in zip(grid, patch_size)]
            model = _create_timm_model(backbone_cfg, tiled_size, timm_options)
            set_patch_stride(model.patch_embed, input_size, stride)
        backbone = FeatureMapBackbone(model, input_size)
    if cfg.MODEL.DEVICE == "cpu":
        # On the CPU, the fused kernel's backward pass costs as much as all the linear layers together.
        for module in backbone.modules():
            if isinstance(module, Attention):
                module.fused_attn = False  # type: ignore[misc]
    backbone.pixel_mean = [255 * value for value in model.pretrained_cfg["mean"]]
    backbone.pixel_std = [255 * value for value in model.pretrained_cfg["std"]]
    return backbone


def _is_plain_vit(model: Any) -> bool:
    return type(model) is VisionTransformer and type(model.patch_embed) is PatchEmbed


def _create_timm_model(backbone_cfg: CfgNode, input_size: Sequence[int], timm_options: TimmOptions) -> Any:
    name = backbone_cfg.TIMM.NAME
    if not timm.is_model(name):
        raise create_unknown_name_error("timm model", name, timm.list_models(), error_type=ConfigError)
    try:
        pretrained_cfg = timm.get_pretrained_cfg(name)
    except RuntimeError:
        valid_names = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise create_unknown_name_error("timm weights", name, valid_names, error_type=ConfigError) from None
    arguments = {"num_classes": 0, **timm_options.get_arguments()}
    if pretrained_cfg is not None and pretrained_cfg.fixed_input_size:
        arguments.setdefault("img_size", tuple(input_size))
    weights_source = backbone_cfg.PRETRAIN_PATH
    if not weights_source and name in ORIGINAL_REPOSITORY_BY_TIMM_NAME:
        weights_source = f"hf-hub:{ORIGINAL_REPOSITORY_BY_TIMM_NAME[name]}"
    uses_timm_weights = backbone_cfg.PRETRAIN and not weights_source
    repository_name = pretrained_cfg.hf_hub_id if uses_timm_weights and pretrained_cfg else None
    try:
        with translate_download_errors(name, DOWNLOAD_ADVICE, repository_name):
            model: Any = timm.create_model(name, pretrained=uses_timm_weights, **arguments)
    except (TypeError, RuntimeError) as error:
        timm_options.reject_unsupported_argument(error)
        raise ConfigError(f"timm cannot build {name} with {arguments}: {error}") from None
    timm_options.set_remaining_rates(model, _is_plain_vit(model))
    if _is_plain_vit(model):
        model.attn_pool = None  # only the patch tokens are used
    if backbone_cfg.PRETRAIN and weights_source:
        load_pretrained(model, resolve_weights_path(weights_source), backbone_cfg.PRETRAIN_GRID)
    return model
