"""Builds the model that a config describes."""

from typing import Any

import timm
import torch
from fastreid.config import CfgNode
from fastreid.layers import pooling
from fastreid.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, REID_HEADS_REGISTRY, build_backbone
from torch import nn

from v2e.compat.registry import get_registered, get_registering_module, get_registry_entries
from v2e.config import apply_overrides, complete_config, flatten_config
from v2e.errors import ConfigError
from v2e.modeling.embedder import create_unlabeled_batch
from v2e.modeling.feature_shapes import get_input_size, infer_feature_dim, use_eval_mode
from v2e.modeling.interface import Declarations, get_class_interface
from v2e.modeling.memory_format import has_third_party_modules, optimize_memory_format
from v2e.modeling.validation.ignored_keys import record_backbone_reads, reject_ignored_keys
from v2e.plugins import find_plugin_name
from v2e.utils.device import validate_device

REGISTRY_BY_KEY = {
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.HEADS.NAME": REID_HEADS_REGISTRY,
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
}


def build_model(cfg: CfgNode) -> nn.Module:
    """Build the meta-architecture of `cfg`.

    Args:
        cfg: the config. MODEL.HEADS.NUM_CLASSES sets the size of the identity classifiers.

    Returns:
        The model on MODEL.DEVICE. Its backbone has pretrained weights if MODEL.BACKBONE.PRETRAIN is set.

    Raises:
        ConfigError: if `cfg` names an unregistered component, or sets a key that is invalid or has no effect.
        ModelError: if the pretrained weights do not match the backbone.
        DownloadError: if the pretrained weights are not cached and cannot be downloaded.

    Example:
        model = build_model(load_config("configs/Market1501/sbs_R50.yml", ["MODEL.HEADS.NUM_CLASSES", 751]))
    """
    cfg = complete_config(cfg)
    device = validate_device(cfg.MODEL.DEVICE)
    settings = flatten_config(cfg)
    # Looking up all three names reports an unknown one before anything is built.
    entry_by_key = {key: get_registered(registry, settings[key], key) for key, registry in REGISTRY_BY_KEY.items()}
    architecture = entry_by_key["MODEL.META_ARCHITECTURE"]
    if get_class_interface(architecture) is Declarations:
        cfg = _resolve_pixel_statistics(cfg)
    with record_backbone_reads() as read_keys:
        model = architecture(cfg)
    reject_ignored_keys(cfg, model, read_keys)
    # Third-party code may give FEAT_DIM another meaning, so the configured value is kept unless the model fails.
    if has_third_party_modules(model) and not _can_run_forward(model, cfg):
        model = _rebuild_with_inferred_feature_dim(model, architecture, cfg)
    optimize_memory_format(model)
    return model.to(device)


def get_configured_interface(cfg: CfgNode) -> type[Declarations]:
    """Return the class of MODEL.META_ARCHITECTURE if it subclasses `Declarations`, else `Declarations`."""
    return get_class_interface(get_registry_entries(META_ARCH_REGISTRY).get(cfg.MODEL.META_ARCHITECTURE))


def find_required_plugins(cfg: CfgNode) -> dict[str, str]:
    """Map each config key that selects a plugin's model component to the name of that plugin."""
    settings = flatten_config(cfg)
    module_by_key = {
        key: get_registering_module(registry, settings[key])
        for key, registry in REGISTRY_BY_KEY.items()
        if settings[key] in get_registry_entries(registry)
    }
    pooling_class = getattr(pooling, cfg.MODEL.HEADS.POOL_LAYER, None)
    if pooling_class:
        module_by_key["MODEL.HEADS.POOL_LAYER"] = pooling_class.__module__
    plugin_by_key = {key: find_plugin_name(module_name) for key, module_name in module_by_key.items()}
    return {key: plugin_name for key, plugin_name in plugin_by_key.items() if plugin_name}


def _rebuild_with_inferred_feature_dim(model: nn.Module, architecture: Any, cfg: CfgNode) -> nn.Module:
    """Return `architecture` built with the backbone's actual FEAT_DIM if that runs, else `model`."""
    backbone = build_backbone(apply_overrides(cfg, ["MODEL.BACKBONE.PRETRAIN", False]))
    if not _can_run_forward(backbone, cfg, takes_batch=False):
        return model
    inferred_cfg = infer_feature_dim(cfg, backbone)
    if inferred_cfg == cfg:
        return model
    rebuilt_model = architecture(inferred_cfg)
    return rebuilt_model if _can_run_forward(rebuilt_model, inferred_cfg) else model


def _can_run_forward(model: nn.Module, cfg: CfgNode, takes_batch: bool = True) -> bool:
    images = torch.zeros(2, 3, *get_input_size(cfg))
    try:
        with torch.no_grad(), use_eval_mode(model):
            model(create_unlabeled_batch(images) if takes_batch else images)
    except Exception:  # the error recurs, with its traceback, when the model is used
        return False
    return True


def _resolve_pixel_statistics(cfg: CfgNode) -> CfgNode:
    """Fill in an empty MODEL.PIXEL_MEAN or MODEL.PIXEL_STD from timm. v2e's models read them from the backbone."""
    if cfg.MODEL.PIXEL_MEAN and cfg.MODEL.PIXEL_STD:
        return cfg
    is_timm = cfg.MODEL.BACKBONE.NAME == "build_timm_backbone"
    pretrained_cfg = timm.get_pretrained_cfg(cfg.MODEL.BACKBONE.TIMM.NAME) if is_timm else None
    if pretrained_cfg is None:
        raise ConfigError("MODEL.PIXEL_MEAN and MODEL.PIXEL_STD may be empty only with a timm backbone. Set both.")
    pixel_mean = [255 * value for value in pretrained_cfg.mean]
    pixel_std = [255 * value for value in pretrained_cfg.std]
    return apply_overrides(cfg, ["MODEL.PIXEL_MEAN", pixel_mean, "MODEL.PIXEL_STD", pixel_std])
