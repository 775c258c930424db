"""Selects the faster channels-last memory format for the layers that support it, and contiguous for all others."""

from collections.abc import Iterator
from typing import Any

import torch
from fastreid.layers import pooling
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

# Prefixes of the Python modules whose layers support channels-last. Third-party layers may call `.view` on a feature
# map, which requires the contiguous format.
CHANNELS_LAST_PREFIXES = (
    *("torch.", "timm.", "v2e."),
    *(f"fastreid.layers.{name}" for name in ("any_softmax", "batch_norm", "non_local", "pooling", "se_layer", "splat")),
    *(
        f"fastreid.modeling.backbones.{name}"
        for name in ("mobilenet", "osnet", "regnet", "repvgg", "resnet", "resnext", "resnest")
    ),
    "fastreid.layers.drop",
)
UPSTREAM_VIT_MODULE = "fastreid.modeling.backbones.vision_transformer"


def optimize_memory_format(model: nn.Module) -> None:
    """Convert `model` to channels-last, except for its third-party modules, which also get contiguous inputs."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in _iterate_third_party_modules(model):
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        module.register_forward_pre_hook(_make_inputs_contiguous)
        backbone = getattr(module, "backbone", None)
        if isinstance(backbone, nn.Module):
            backbone.register_forward_hook(_make_outputs_contiguous)  # a ViT's feature map is always channels-last


def has_third_party_modules(model: nn.Module) -> bool:
    """Return whether `model` has a module that is not known to support channels-last tensors."""
    return next(_iterate_third_party_modules(model), None) is not None


def _iterate_third_party_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost modules that are not known to support channels-last tensors."""
    origin = type(module).__module__
    supports_channels_last = origin.startswith(CHANNELS_LAST_PREFIXES) or origin == UPSTREAM_VIT_MODULE
    if not supports_channels_last or isinstance(module, pooling.Flatten):
        yield module
    else:
        for child in module.children():
            yield from _iterate_third_party_modules(child)


def _make_inputs_contiguous(_module: nn.Module, inputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.contiguous, inputs)


def _make_outputs_contiguous(_module: nn.Module, _inputs: Any, outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.contiguous, outputs)
