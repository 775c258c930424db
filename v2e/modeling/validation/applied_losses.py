"""Finds the names in MODEL.LOSSES.NAME that a third-party meta-architecture never applies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from fastreid.config import CfgNode
from fastreid.modeling import META_ARCH_REGISTRY
from fastreid.utils.events import EventStorage
from torch import nn

from v2e.compat.patches import simulate_single_process
from v2e.compat.registry import BUILTIN_PRIORITY, UPSTREAM_PRIORITY, get_module_priority, get_registry_entries
from v2e.config import apply_overrides
from v2e.errors import ConfigError
from v2e.modeling.embedder import create_unlabeled_batch
from v2e.modeling.feature_shapes import get_input_size
from v2e.modeling.losses import LOSS_REGISTRY
from v2e.modeling.validation.ignored_keys import is_plugin_component

# Base configs name these, and a model that hard-codes its losses may apply them without reading MODEL.LOSSES.NAME.
STANDARD_LOSSES = ("CrossEntropyLoss", "TripletLoss")
UPSTREAM_LOSSES = (*STANDARD_LOSSES, "CircleLoss", "Cosface")
# The sizes of the synthetic batch.
IDENTITY_COUNT = 2
ATTRIBUTE_COUNT = 2

ModelBuilder = Callable[[CfgNode], nn.Module]


def reject_unapplied_losses(cfg: CfgNode, build_model: ModelBuilder) -> None:
    """Raise ConfigError if the model computes the same losses with and without one of MODEL.LOSSES.NAME.

    The model is built and run on a synthetic batch, with and without each name. Built-in models are skipped.
    """
    architecture = get_registry_entries(META_ARCH_REGISTRY).get(cfg.MODEL.META_ARCHITECTURE)
    if architecture is None or get_module_priority(architecture.__module__) == BUILTIN_PRIORITY:
        return
    names = cfg.MODEL.LOSSES.NAME
    unapplied_names = [name for name in names if _is_shadowed(name, architecture)]
    custom_names = [name for name in names if name not in (*STANDARD_LOSSES, *unapplied_names)]
    if custom_names:
        all_names = list(dict.fromkeys([*names, STANDARD_LOSSES[0]]))  # so that no trial has an empty list
        losses = _compute_trial_losses(cfg, all_names, build_model)
        if losses is not None:
            for name in custom_names:
                other_losses = _compute_trial_losses(cfg, [other for other in all_names if other != name], build_model)
                if other_losses is not None and _are_same_losses(losses, other_losses):
                    unapplied_names.append(name)
    if unapplied_names:
        raise ConfigError(
            f"MODEL.LOSSES.NAME has {', '.join(unapplied_names)}, which {cfg.MODEL.META_ARCHITECTURE} never applies. "
            "To apply registered losses, subclass v2e.modeling.Baseline and call its losses method, or call a "
            "v2e.modeling.LossSet. Otherwise correct or remove the name."
        )


def _is_shadowed(name: str, architecture: Any) -> bool:
    """Return whether a plugin registered `name` again, but the model runs fast-reid's loss of that name instead."""
    module_name = getattr(getattr(architecture, "losses", None), "__module__", "")
    return (
        name in UPSTREAM_LOSSES
        and is_plugin_component(LOSS_REGISTRY, name)
        and get_module_priority(module_name) == UPSTREAM_PRIORITY
    )


def _compute_trial_losses(cfg: CfgNode, names: Sequence[str], build_model: ModelBuilder) -> dict[str, float] | None:
    """Return the training losses of a seeded model on a synthetic batch, or None if it cannot run on one."""
    sizes = {"HEADS.NUM_CLASSES": IDENTITY_COUNT, "V2E.EXPLAIN.NUM_ATTRIBUTES": ATTRIBUTE_COUNT}
    cfg = apply_overrides(cfg, ["MODEL", {**sizes, "LOSSES.NAME": list(names), "BACKBONE.PRETRAIN": False}])
    try:
        with simulate_single_process(), EventStorage(), torch.no_grad():
            torch.manual_seed(0)
            model = build_model(cfg).train()
            torch.manual_seed(0)
            batch = create_unlabeled_batch(
                255 * torch.rand(2 * IDENTITY_COUNT, 3, *get_input_size(cfg)).to(cfg.MODEL.DEVICE)
            )
            targets = torch.arange(IDENTITY_COUNT).repeat_interleave(2).to(cfg.MODEL.DEVICE)
            batch |= {"targets": targets, "attributes": targets[:, None].repeat(1, ATTRIBUTE_COUNT).float()}
            return {key: float(value) for key, value in model(batch).items()}
    except Exception:  # the model needs its real batches, or has an error that training will report
        return None


def _are_same_losses(first: dict[str, float], second: dict[str, float]) -> bool:
    if list(first) != list(second):
        return False
    first_values = torch.tensor(list(first.values()))
    second_values = torch.tensor(list(second.values()))
    return torch.allclose(first_values, second_values, rtol=1e-6, atol=0, equal_nan=True)
