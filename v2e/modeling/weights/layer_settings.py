"""Layer settings that come from pretrained weights. No config key or state dict stores them, so checkpoints do."""

from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import get_act_layer
from torch import Tensor, nn

# timm's activation names. Checkpoints store the index, so only append.
ACTIVATIONS = ("gelu", "quick_gelu", "gelu_tanh")


def set_epsilon(layer: Any, epsilon: float) -> None:
    """Set a LayerNorm's epsilon, and mark it for `get_layer_settings`."""
    layer.eps = epsilon
    layer.has_custom_epsilon = True


def set_activation(mlp: Any, name: str) -> None:
    """Set an MLP's activation to `name` from ACTIVATIONS, and mark it for `get_layer_settings`."""
    activation_class: Any = get_act_layer(name)
    mlp.act = activation_class()
    mlp.activation_index = ACTIVATIONS.index(name)


def get_layer_settings(model: nn.Module) -> dict[str, Tensor]:
    """Return the marked settings of `model` as scalar tensors, with state dict style names."""
    settings = {}
    for name, layer in model.named_modules():
        if getattr(layer, "has_custom_epsilon", False):
            settings[f"{name}.eps"] = torch.tensor(layer.eps, dtype=torch.float64)
        if hasattr(layer, "activation_index"):
            settings[f"{name}.activation_index"] = torch.tensor(layer.activation_index)
    return settings


def apply_layer_settings(model: nn.Module, weights: Mapping[str, Tensor]) -> set[str]:
    """Apply the entries of `weights` that `get_layer_settings` wrote, and return their names."""
    applied_names = set()
    for name, layer in list(model.named_modules()):
        epsilon_key = f"{name}.eps"
        if isinstance(layer, nn.LayerNorm) and epsilon_key in weights:
            set_epsilon(layer, weights[epsilon_key].item())
            applied_names.add(epsilon_key)
        activation_key = f"{name}.activation_index"
        if hasattr(layer, "act") and activation_key in weights:
            set_activation(layer, ACTIVATIONS[int(weights[activation_key])])
            applied_names.add(activation_key)
    return applied_names


def copy_module_state(source: nn.Module, target: nn.Module) -> None:
    """Copy the state dict and the layer settings of `source` to `target`, which has the same structure."""
    target.load_state_dict(source.state_dict())
    apply_layer_settings(target, get_layer_settings(source))
