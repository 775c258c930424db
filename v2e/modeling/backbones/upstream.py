"""Re-registers fast-reid's backbones with fused attention, and with pretrained weights that load fully or raise."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path

import torch.nn.functional as F
from fastreid.config import CfgNode
from fastreid.modeling import BACKBONE_REGISTRY, backbones
from fastreid.modeling.backbones.vision_transformer import Attention
from torch import Tensor, nn

from v2e.errors import ConfigError
from v2e.modeling.weights.download import (
    ORIGINAL_VIT_REPOSITORY,
    download_hub_weights,
    download_url_weights,
    resolve_weights_path,
)
from v2e.modeling.weights.pretrained import load_pretrained

FAMILIES = ("resnet", "resnest", "resnext", "osnet", "vit", "mobilenetv2", "mobilenetv3", "shufflenetv2", "repvgg")
# fast-reid's ViT config names this file by a path on its author's machine.
ORIGINAL_VIT_FILE = "jx_vit_base_p16_224-80ecf9dd.pth"


class FusedAttention(Attention):
    """The attention layer of fast-reid's ViT, with the same weights, computed by torch's fused kernels."""

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        dropout_rate = self.attn_drop.p if self.training else 0.0
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout_rate, scale=self.scale)
        return self.proj_drop(self.proj(attended.transpose(1, 2).flatten(2)))


def fuse_attention(backbone: nn.Module) -> None:
    for module in backbone.modules():
        if type(module) is Attention:
            module.__class__ = FusedAttention


def _wrap_builder(family: str) -> Callable[[CfgNode], nn.Module]:
    """Return a replacement for fast-reid's `build_<family>_backbone`, with the same name."""
    build_upstream_backbone = getattr(backbones, f"build_{family}_backbone")

    @wraps(build_upstream_backbone)
    def build_backbone(cfg: CfgNode) -> nn.Module:
        backbone_cfg = cfg.MODEL.BACKBONE
        random_init_cfg = cfg.clone()
        random_init_cfg.defrost()
        random_init_cfg.MODEL.BACKBONE.PRETRAIN = False
        try:
            backbone = build_upstream_backbone(random_init_cfg)
        except KeyError:
            raise ConfigError(
                f"{backbone_cfg.NAME} does not support MODEL.BACKBONE.DEPTH {backbone_cfg.DEPTH!r}."
            ) from None
        # A ResNet sets its empty non-local index lists to [-1] in its first pass, which would force a recompilation.
        for name, value in vars(backbone).items():
            if name.startswith("NL_") and value == []:
                value.append(-1)
        if family == "resnet":  # spares `infer_feature_dim` a forward pass
            backbone.channels = backbone.inplanes
        if cfg.MODEL.DEVICE != "cpu":  # on a CPU, the fused kernel's backward pass is slower
            fuse_attention(backbone)
        if backbone_cfg.PRETRAIN:
            weights_path = _resolve_pretrained_weights(family, backbone_cfg)
            load_pretrained(backbone, weights_path, backbone_cfg.get("PRETRAIN_GRID", ()))
        return backbone

    return build_backbone


def _resolve_pretrained_weights(family: str, backbone_cfg: CfgNode) -> Path:
    """Return the local path of the backbone's pretrained weights, after downloading them if necessary."""
    path = Path(backbone_cfg.PRETRAIN_PATH).expanduser()
    if path.name == ORIGINAL_VIT_FILE and not path.exists():
        return resolve_weights_path(f"hf-hub:{ORIGINAL_VIT_REPOSITORY}")
    if backbone_cfg.PRETRAIN_PATH:
        return resolve_weights_path(backbone_cfg.PRETRAIN_PATH)
    # Reading a key counts as using it (see ignored_keys.py), so each is read only for the families that have it.
    variant = "se_" if family == "resnet" and backbone_cfg.WITH_SE else ""
    variant += "ibn_" if family in ("resnet", "resnext", "osnet") and backbone_cfg.WITH_IBN else ""
    if family == "resnet" and not variant:
        return download_hub_weights(f"timm/resnet{backbone_cfg.DEPTH.removesuffix('x')}.tv_in1k")
    if family == "vit" and backbone_cfg.DEPTH == "base":
        return resolve_weights_path(f"hf-hub:{ORIGINAL_VIT_REPOSITORY}")
    if family == "osnet":
        return download_hub_weights("kaiyangzhou/osnet", f"osnet_{variant}{backbone_cfg.DEPTH}_imagenet.pth")
    if family in ("resnet", "resnext", "resnest"):  # their authors publish these outside the hub
        depth = backbone_cfg.DEPTH
        url_key = f"resnest{depth.removesuffix('x')}" if family == "resnest" else variant + depth
        url = import_module(f"fastreid.modeling.backbones.{family}").model_urls.get(url_key)
        if url:
            return download_url_weights(url)
    raise ConfigError(f"No pretrained weights are known for this {family}. Set MODEL.BACKBONE.PRETRAIN_PATH to a file.")


for _family in FAMILIES:
    BACKBONE_REGISTRY.register(_wrap_builder(_family))
