"""Loads third-party pretrained weights into a backbone, and reports the keys that they lack."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from math import isqrt
from pathlib import Path
from typing import Any

from torch import Tensor

from v2e.errors import ConfigError, ModelError, format_truncated_list
from v2e.modeling.weights import transformers_vit
from v2e.modeling.weights.files import extract_state_dict, find_missing_keys, read_weight_file
from v2e.modeling.weights.position_embeddings import adapt_position_embeddings

# fast-reid adds non-local blocks to an ImageNet ResNet, and initializes them as the identity.
NON_LOCAL_PREFIX = "NL_"


def load_pretrained(backbone: Any, weights_path: Path, grid: Sequence[int] = ()) -> None:
    """Load the file at `weights_path` into `backbone`.

    Args:
        backbone: a model of timm or fast-reid.
        weights_path: a file in the format of timm, of transformers, or of the model's authors.
        grid: the (rows, columns) of a ViT's position embeddings in the file. By default, it is inferred.

    Raises:
        ModelError: if the file lacks a tensor of `backbone`, or has it with another shape.
        ConfigError: if `grid` is invalid or has no effect, or is empty and cannot be inferred.
    """
    weights = extract_state_dict(read_weight_file(weights_path))
    family = ""
    if transformers_vit.is_from_transformers(weights) and hasattr(backbone, "pos_embed"):
        weights = transformers_vit.convert_to_timm_names(weights)
        family = transformers_vit.detect_family(weights)
        transformers_vit.validate_architecture(backbone, weights, weights_path)
        transformers_vit.apply_saved_settings(backbone, weights_path, family)
    weights = _strip_common_prefix(weights, set(backbone.state_dict()))
    positions = weights.pop("pos_embed", None)
    if positions is not None and getattr(backbone, "pos_embed", None) is not None:
        if family in transformers_vit.POSITION_ANTIALIASING:  # their grids are square; isqrt drops the class token
            grid = grid or [isqrt(positions.shape[1])] * 2
        antialias = transformers_vit.POSITION_ANTIALIASING.get(family, True)
        is_dinov2 = "mask_token" in weights
        weights["pos_embed"] = adapt_position_embeddings(positions, backbone, is_dinov2, grid, weights_path, antialias)
    elif grid:
        raise ConfigError(
            f"MODEL.BACKBONE.PRETRAIN_GRID has no effect: {weights_path} has no position embeddings. Remove the key."
        )
    # timm defines the converter for each family's original format (CLIP, DINOv2, Swin, ...) in the model's module.
    convert_weights = getattr(sys.modules[type(backbone).__module__], "checkpoint_filter_fn", None)
    if convert_weights is not None:
        try:
            weights = convert_weights(weights, backbone)
        except (KeyError, RuntimeError, ValueError, AssertionError) as error:
            raise ModelError(f"{weights_path} does not match this backbone: {error}") from None
    missing_keys = [key for key in find_missing_keys(backbone, weights) if not key.startswith(NON_LOCAL_PREFIX)]
    if missing_keys:
        raise ModelError(
            f"{weights_path} does not match this backbone. "
            f"Missing keys or mismatched shapes: {format_truncated_list(missing_keys)}."
        )
    backbone.load_state_dict(weights, strict=False)


def _strip_common_prefix(weights: dict[str, Tensor], model_keys: set[str]) -> dict[str, Tensor]:
    """Select and strip the prefix, such as "backbone." or "base.", under which over half of `model_keys` appear."""
    prefix_counts = Counter(
        key[:offset]
        for key in weights
        for offset in (0, *_iterate_offsets_after_dots(key))
        if key[offset:] in model_keys and "." in key[offset:]
    )
    prefix, match_count = prefix_counts.most_common(1)[0] if prefix_counts else ("", 0)
    if match_count <= len(model_keys) // 2:
        prefix = ""
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _iterate_offsets_after_dots(key: str) -> Iterator[int]:
    return (index + 1 for index, character in enumerate(key) if character == ".")
