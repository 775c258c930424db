"""Reads a ViT, a DINOv2, or the vision encoder of a CLIP or SigLIP that transformers saved, without importing it."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from v2e.errors import FileFormatError, ModelError
from v2e.modeling.weights.layer_settings import set_activation, set_epsilon
from v2e.utils.paths import read_text

# transformers' defaults, which a config.json may omit.
DEFAULT_EPSILONS = {"vit": 1e-12, "siglip": 1e-6, "dinov2": 1e-6, "dinov2_with_registers": 1e-6, "clip": 1e-5}
CLIP_DEFAULTS = {"hidden_act": "quick_gelu", "num_attention_heads": 12}
# The families whose position embeddings are resized as transformers does it, and whether that antialiases.
POSITION_ANTIALIASING = {"dinov2": False, "dinov2_with_registers": True, "clip": False}
TIMM_ACTIVATIONS = {
    "gelu": "gelu",
    "quick_gelu": "quick_gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}
# (Pattern, replacement) from the keys of transformers' files, and of its version 4 and 5 state dicts, to timm's.
KEY_RENAMES = (
    (r"embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"embeddings\.register_tokens", "reg_token"),
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.position_embedding\.weight", "pos_embed"),
    (r"embeddings\.(patch_embeddings\.projection|patch_embedding)\.", "patch_embed.proj."),
    (r"^(encoder\.layers?|layers)\.", "blocks."),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"^pre_laye?rnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"layer_scale([12])\.lambda1", r"ls\1.gamma"),
    (r"self_attn\.", "attention."),
    (r"attention\.(attention\.)?([qkv])(uery|ey|alue|_proj)", r"attn.\2"),
    (r"attention\.(output\.dense|o_proj|out_proj)", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.(weights_out|down_proj)", "mlp.fc2"),
)
# timm's fused layers, and the layers that each concatenates.
FUSED_LAYERS = {".attn.qkv.": (".attn.q.", ".attn.k.", ".attn.v."), ".mlp.fc1.": (".mlp.gate_proj.", ".mlp.up_proj.")}
# A backbone without one of these tensors would load all its others, and compute different features.
OPTIONAL_TENSORS = {
    "cls_token": "a class token",
    "reg_token": "register tokens",
    "norm_pre.weight": "a LayerNorm before the first block",
    "patch_embed.proj.bias": "a patch embedding bias",
    "blocks.0.ls1.gamma": "LayerScale",
    "blocks.0.attn.qkv.bias": "attention biases",
}
EXAMPLE_MODELS = {
    "vit": "vit_base_patch16_224",
    "siglip": "vit_base_patch16_siglip_224",
    "dinov2": "vit_base_patch14_dinov2",
    "dinov2_with_registers": "vit_base_patch14_reg4_dinov2",
    "clip": "vit_base_patch16_clip_224",
}
PATCH_EMBEDDING_PATTERN = re.compile(r"embeddings\.(patch_embeddings\.projection|patch_embedding)\.weight$")


def is_from_transformers(weights: dict[str, Tensor]) -> bool:
    return any(map(PATCH_EMBEDDING_PATTERN.search, weights))


def convert_to_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the vision encoder's tensors in `weights`, with timm's keys and fused layers."""
    prefix = PATCH_EMBEDDING_PATTERN.sub("", next(filter(PATCH_EMBEDDING_PATTERN.search, weights)))
    renamed = {}
    for name, value in weights.items():
        if not name.startswith(prefix):  # such as a text encoder
            continue
        name = name.removeprefix(prefix)
        for pattern, replacement in KEY_RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = value.reshape(1, -1, value.shape[-1]) if name in ("pos_embed", "cls_token") else value
    for fused_layer, layers in FUSED_LAYERS.items():
        for first_key in [name for name in renamed if layers[0] in name]:
            keys = [first_key.replace(layers[0], layer) for layer in layers]
            if all(key in renamed for key in keys):
                renamed[first_key.replace(layers[0], fused_layer)] = torch.cat([renamed.pop(key) for key in keys])
    if {"reg_token", "cls_token", "pos_embed"} <= renamed.keys():  # timm then has position embeddings for patches only
        positions = renamed["pos_embed"].float()
        renamed["cls_token"] = renamed["cls_token"] + positions[:, :1]
        renamed["pos_embed"] = positions[:, 1:]
    return renamed


def detect_family(weights: dict[str, Tensor]) -> str:
    """Return the key of DEFAULT_EPSILONS for the output of `convert_to_timm_names`."""
    if "blocks.0.ls1.gamma" in weights:
        return "dinov2_with_registers" if "reg_token" in weights else "dinov2"
    if "norm_pre.weight" in weights:
        return "clip"
    return "vit" if "cls_token" in weights else "siglip"


def validate_architecture(backbone: Any, weights: dict[str, Tensor], weights_path: Path) -> None:
    """Raise ModelError if `weights` has one of OPTIONAL_TENSORS and `backbone` does not."""
    unexpected_keys = weights.keys() - backbone.state_dict().keys()
    features = [feature for name, feature in OPTIONAL_TENSORS.items() if name in unexpected_keys]
    if features:
        raise ModelError(
            f"{weights_path} does not match this backbone, which lacks {' and '.join(features)}. Set "
            f"MODEL.BACKBONE.TIMM.NAME to a matching model, such as {EXAMPLE_MODELS[detect_family(weights)]}."
        )


def apply_saved_settings(backbone: Any, weights_path: Path, family: str) -> None:
    """Apply the settings that tensor shapes do not show, from config.json and preprocessor_config.json."""
    settings = _read_json(weights_path.with_name("config.json"))
    if settings:
        settings = (CLIP_DEFAULTS if family == "clip" else {}) | settings.get("vision_config", settings)
    head_count = backbone.blocks[0].attn.num_heads
    expected_count = settings.get("num_attention_heads", head_count)
    if expected_count != head_count:
        raise ModelError(
            f"{weights_path} has num_attention_heads {expected_count}, but this backbone has {head_count}. "
            f"With a timm backbone, set MODEL.BACKBONE.TIMM.ARGS.num_heads {expected_count}."
        )
    # SigLIP's tanh form of GELU is within 0.0005 of the exact one, and SwiGLU has no hidden_act.
    if "hidden_act" in settings and family != "siglip" and not settings.get("use_swiglu_ffn"):
        _apply_activation(backbone, settings["hidden_act"], weights_path)
    for layer in backbone.modules():
        if isinstance(layer, nn.LayerNorm):
            set_epsilon(layer, settings.get("layer_norm_eps", DEFAULT_EPSILONS[family]))
    preprocessor_settings = _read_json(weights_path.with_name("preprocessor_config.json"))
    if hasattr(backbone, "pretrained_cfg") and {"image_mean", "image_std"} <= preprocessor_settings.keys():
        pixel_statistics = {"mean": preprocessor_settings["image_mean"], "std": preprocessor_settings["image_std"]}
        backbone.pretrained_cfg = backbone.pretrained_cfg | pixel_statistics


def _apply_activation(backbone: Any, hidden_act: str, weights_path: Path) -> None:
    if hidden_act not in TIMM_ACTIVATIONS:
        raise ModelError(f"{weights_path} has hidden_act {hidden_act}; supported are {', '.join(TIMM_ACTIVATIONS)}.")
    for block in backbone.blocks:
        is_exact_gelu = isinstance(block.mlp.act, nn.GELU) and block.mlp.act.approximate == "none"
        if not (hidden_act == "gelu" and is_exact_gelu):
            set_activation(block.mlp, TIMM_ACTIVATIONS[hidden_act])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(read_text(path)) if path.is_file() else {}
    except json.JSONDecodeError as error:
        raise FileFormatError(f"{path} is not valid JSON: {error}.") from None
