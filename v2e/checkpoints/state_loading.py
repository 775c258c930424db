"""Loads a checkpoint's weights into a model, and reports the keys that do not match."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from fastreid.config import CfgNode
from fastreid.modeling import heads
from torch import Tensor, nn

from v2e import modeling
from v2e.checkpoints.checkpoint import PIXEL_STATISTICS_NAMES, Checkpoint
from v2e.checkpoints.migrations import inherit_legacy_keys, migrate_gem_pooling_config, rename_model_zoo_keys
from v2e.compat.registry import get_registry_entries
from v2e.config import apply_overrides, copy_config_values, diff_configs, flatten_config
from v2e.errors import ModelError, format_truncated_list
from v2e.modeling import LOSS_REGISTRY, EmbeddingHead, LossSet
from v2e.modeling.build import find_required_plugins, get_configured_interface
from v2e.modeling.interface import Declarations, get_model_interface
from v2e.modeling.weights.files import find_missing_keys
from v2e.modeling.weights.layer_settings import apply_layer_settings

CLASSIFIER_KEY_PATTERN = re.compile(r"\w*heads?(\.classifier)?\.weight")
# A head with one of these `forward` methods uses its classifier only in training.
STANDARD_HEAD_FORWARDS = (heads.EmbeddingHead.forward, EmbeddingHead.forward)


def restore_model(
    checkpoint: Checkpoint, cfg: CfgNode, build_model: Callable[[CfgNode], nn.Module] = modeling.build_model
) -> nn.Module:
    """Return the model of `cfg` with the weights of `checkpoint`, in eval mode. Downloads nothing."""
    validate_plugins(checkpoint, cfg)
    cfg = inherit_legacy_keys(cfg, checkpoint.config or cfg)
    identity_count = _infer_identity_count(checkpoint, cfg)
    overrides: list[Any] = ["MODEL.BACKBONE.PRETRAIN", False, "MODEL.HEADS.NUM_CLASSES", identity_count]
    if checkpoint.config is not None:
        # The losses determine which layers stream 3 has.
        stream_3_keys = ["MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", "MODEL.V2E.EXPLAIN.LOSSES"]
        cfg = copy_config_values(cfg, checkpoint.config, stream_3_keys)
    stored_children = set(map(_get_child_name, checkpoint.weights))
    if cfg.MODEL.V2E.EXPLAIN.ENABLED and not {"explain_head", "region_head"} & stored_children:
        raise ModelError(f"{checkpoint.source} has no stream 3. Set MODEL.V2E.EXPLAIN.ENABLED False to evaluate it.")
    if get_configured_interface(cfg) is not Declarations:
        overrides += _create_loss_overrides(cfg)
    model = build_model(apply_overrides(migrate_gem_pooling_config(cfg, checkpoint.weights), overrides))
    load_weights(checkpoint, model, optional_keys=_find_training_only_keys(model))
    _validate_defining_keys(checkpoint, cfg)
    return model.eval()


def load_initial_weights(checkpoint: Checkpoint, model: nn.Module, cfg: CfgNode) -> None:
    """Load `checkpoint` for fine-tuning.

    Tensors whose shape depends on the dataset, and optional child modules that the checkpoint lacks, need not match.
    """
    interface = get_model_interface(model)
    state_dict = model.state_dict()
    weights = _get_renamed_weights(checkpoint, model)
    required_children = {_get_child_name(key) for key in weights} | set(interface.fixed_parts)
    new_children = [
        name
        for name in interface.optional_parts
        if name not in required_children and getattr(model, name, None) is not None
    ]
    if interface.fixed_parts:
        _validate_defining_keys(checkpoint, cfg)
    identity_counts = (_infer_identity_count(checkpoint, cfg), cfg.MODEL.HEADS.NUM_CLASSES)
    optional_keys = {key for key in state_dict if _get_child_name(key) in (*new_children, *interface.attribute_parts)}
    optional_keys |= {
        key
        for key in state_dict.keys() & weights.keys()
        if _differs_only_in_identity_count(weights[key], state_dict[key], identity_counts)
    }
    load_weights(checkpoint, model, optional_keys | _find_training_only_keys(model))
    interface.restart_parts(new_children)


def load_weights(checkpoint: Checkpoint, model: Any, optional_keys: Iterable[str] = ()) -> None:
    """Load the weights of `checkpoint` into `model`, without logging.

    Args:
        checkpoint: the source of the weights.
        model: the model to modify.
        optional_keys: state-dict keys that keep their values if `checkpoint` lacks them or has another shape.

    Raises:
        ModelError: if any other key is missing or has another shape, or if `checkpoint` has an unexpected key.
    """
    weights = _get_renamed_weights(checkpoint, model)
    model_keys = model.state_dict().keys()
    missing_keys = set(find_missing_keys(model, weights))
    missing_required_keys = sorted(missing_keys - set(optional_keys))
    if missing_required_keys:
        raise ModelError(
            f"{checkpoint.source} does not match this model. "
            f"Missing keys or mismatched shapes: {format_truncated_list(missing_required_keys)}."
        )
    used_keys = model_keys | apply_layer_settings(model, weights)
    # An optional child module or a loss may be disabled. Any other unexpected key means a different architecture.
    optional_children = {*get_model_interface(model).optional_parts, *_get_stored_optional_parts(checkpoint)}
    disabled_children = optional_children - {_get_child_name(key) for key in model_keys}
    ignored_children = {*PIXEL_STATISTICS_NAMES, *disabled_children, *map(_get_child_name, _find_loss_sets(model))}
    unexpected_keys = [key for key in weights if key not in used_keys and _get_child_name(key) not in ignored_children]
    if unexpected_keys:
        raise ModelError(
            f"{checkpoint.source} does not match this model. Unexpected keys: {format_truncated_list(unexpected_keys)}."
        )
    model.load_state_dict({key: weights[key] for key in model_keys & (weights.keys() - missing_keys)}, strict=False)
    for name in PIXEL_STATISTICS_NAMES:
        if name in weights and hasattr(model, name):
            buffer = getattr(model, name)
            buffer.copy_(weights[name].view_as(buffer))


def validate_plugins(checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """Raise ModelError if `checkpoint` requires a plugin that is not loaded. A checkpoint never imports code."""
    if checkpoint.config is None:
        return
    stored_settings = flatten_config(checkpoint.config)
    settings = flatten_config(cfg)
    loaded_plugin_by_key = find_required_plugins(cfg)
    for key, plugin_name in checkpoint.metadata.plugins.items():
        if stored_settings[key] == settings[key] and key not in loaded_plugin_by_key:
            raise ModelError(
                f"{checkpoint.source} requires the plugin {plugin_name} for {key} {settings[key]}. Pass it as the "
                f'command\'s `plugin` option, or in Python call v2e.load_plugin("{plugin_name}") first.'
            )


def _get_renamed_weights(checkpoint: Checkpoint, model: nn.Module) -> dict[str, Tensor]:
    return rename_model_zoo_keys(checkpoint.weights, set(model.state_dict()))


def _get_child_name(key: str) -> str:
    """Return the name of the model's direct child that owns the state-dict `key`."""
    return key.partition(".")[0]


def _get_stored_optional_parts(checkpoint: Checkpoint) -> Iterable[str]:
    return () if checkpoint.config is None else get_configured_interface(checkpoint.config).optional_parts


def _infer_identity_count(checkpoint: Checkpoint, cfg: CfgNode) -> int:
    """Return the number of identities that the weights were trained on. The model zoo's configs do not state it."""
    if checkpoint.config is not None and checkpoint.config.MODEL.HEADS.NUM_CLASSES:
        return checkpoint.config.MODEL.HEADS.NUM_CLASSES
    for key, tensor in checkpoint.weights.items():
        if CLASSIFIER_KEY_PATTERN.fullmatch(key) and tensor.ndim == 2:
            return len(tensor)
    return cfg.MODEL.HEADS.NUM_CLASSES or 1


def _differs_only_in_identity_count(stored: Tensor, current: Tensor, identity_counts: tuple[int, int]) -> bool:
    """Return whether the (stored, current) sizes of each dimension are equal, or are `identity_counts`."""
    if stored.ndim != current.ndim:
        return False
    return all(sizes[0] == sizes[1] or sizes == identity_counts for sizes in zip(stored.shape, current.shape))


def _find_loss_sets(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, LossSet)]


def _find_training_only_keys(model: nn.Module) -> set[str]:
    """Return the state-dict keys of the identity classifiers and of the losses."""
    classifier_keys = {
        f"{name}.weight" for name, module in model.named_modules() if type(module).forward in STANDARD_HEAD_FORWARDS
    }
    loss_prefixes = tuple(f"{name}." for name in _find_loss_sets(model))
    return classifier_keys | {key for key in model.state_dict() if key.startswith(loss_prefixes)}


def _create_loss_overrides(cfg: CfgNode) -> list[Any]:
    """Return overrides that drop unregistered losses, so that inference does not require a loss-only plugin."""
    names_by_key = {
        "MODEL.LOSSES.NAME": cfg.MODEL.LOSSES.NAME,
        "MODEL.V2E.EXPLAIN.LOSSES": cfg.MODEL.V2E.EXPLAIN.LOSSES,
    }
    overrides: list[Any] = []
    for key, names in names_by_key.items():
        registered_names = [name for name in names if name in get_registry_entries(LOSS_REGISTRY)]
        overrides += [key, registered_names or ["TripletLoss"]]
    return overrides


def _validate_defining_keys(checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """Raise ModelError if `cfg` and the checkpoint's config differ in one of `Declarations.defining_keys`."""
    description_by_key = diff_configs(checkpoint.config or cfg, cfg)
    defining_keys = tuple(get_configured_interface(cfg).defining_keys)
    conflicts = [description for key, description in description_by_key.items() if key.startswith(defining_keys)]
    if conflicts:
        raise ModelError(
            f"{checkpoint.source} was trained with different settings: {format_truncated_list(conflicts)}."
        )
