"""Rejects MODEL.* settings that the chosen backbone, head or losses would ignore."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastreid.config import CfgNode
from fastreid.layers import Non_local
from fastreid.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, REID_HEADS_REGISTRY
from torch import nn

from v2e.compat.patches import observe_config_reads
from v2e.compat.registry import PLUGIN_PRIORITY, get_module_priority, get_registering_module, get_registry_entries
from v2e.config import create_builtin_config, diff_configs, flatten_config, get_assignment_order
from v2e.errors import ConfigError
from v2e.modeling.backbones.timm_options import BACKBONE_PREFIX, find_configured_keys
from v2e.modeling.losses import LOSS_REGISTRY

# The keys that define a backbone's layers. One has an effect if it is read while the model is built.
BACKBONE_KEYS = (
    *("DEPTH", "LAST_STRIDE", "NORM", "WITH_IBN", "WITH_SE", "WITH_NL"),
    *("SIE_COE", "STRIDE_SIZE", "DROP_PATH_RATIO", "DROP_RATIO", "ATT_DROP_RATE"),
)
BACKBONE_SELECTOR = "MODEL.BACKBONE.NAME"
HEAD_SELECTOR = "MODEL.HEADS.NAME"
ARCHITECTURE_SELECTOR = "MODEL.META_ARCHITECTURE"
LOSS_SELECTOR = "MODEL.LOSSES.NAME"
LOSS_SECTIONS = {
    "CE": "CrossEntropyLoss",
    "TRI": "TripletLoss",
    "CIRCLE": "CircleLoss",
    "COSFACE": "Cosface",
    "PROTOTYPES": "PrototypeLoss",
    "FL": "FocalLoss",
}
EMBEDDING_HEAD_KEYS = ("NORM", "NECK_FEAT", "POOL_LAYER", "CLS_LAYER", "MARGIN", "SCALE", "WITH_BNNECK")


@contextmanager
def record_backbone_reads() -> Iterator[set[str]]:
    """Yield a set that collects the names that are read from any config's MODEL.BACKBONE section."""
    names: set[str] = set()

    def record_read(node: Any, name: str) -> None:
        if "SIE_COE" in node:  # only MODEL.BACKBONE has this key
            names.add(name)

    with observe_config_reads(record_read):
        yield names


def find_checked_keys(cfg: CfgNode) -> set[str]:
    """Return the non-default keys that `reject_ignored_keys` could reject, unless timm would apply them."""
    backbone_keys = {BACKBONE_PREFIX + name for name in BACKBONE_KEYS} & _find_changed_keys(cfg)
    name = cfg.MODEL.BACKBONE.NAME
    if name == "build_timm_backbone" or is_plugin_component(BACKBONE_REGISTRY, name):  # which may call the timm builder
        backbone_keys -= set(find_configured_keys(cfg))
    return backbone_keys | _find_unselected_options(cfg).keys()


def reject_ignored_keys(cfg: CfgNode, model: nn.Module, read_names: set[str]) -> None:
    """Raise ConfigError for the non-default settings that have no effect on `model`, except MODEL.LEGACY_KEYS.

    Args:
        cfg: the config that `model` was built from.
        model: the built model.
        read_names: what `record_backbone_reads` collected while it was built.
    """
    ignored_keys = dict.fromkeys(_find_unread_backbone_keys(cfg, model, read_names), BACKBONE_SELECTOR)
    # Options may be inherited from a base config, or precede the override that deselects their component.
    order = get_assignment_order(cfg)
    for key, selector in _find_unselected_options(cfg).items():
        if key in order and order[key] >= order.get(selector, 0):
            ignored_keys[key] = selector
    values = flatten_config(cfg)
    problems = [
        f"{key} {values[key]} has no effect with {selector} {values[selector]}"
        for key, selector in sorted(ignored_keys.items())
        if key not in cfg.MODEL.LEGACY_KEYS
    ]
    if problems:
        defaults = flatten_config(create_builtin_config())
        resets = " ".join(f'{key} "{defaults[key]}"' for key in sorted(ignored_keys) if key in defaults)
        raise ConfigError(f"{'; '.join(problems)}. Remove each such key" + (f", or set {resets}." if resets else "."))


def _find_changed_keys(cfg: CfgNode) -> set[str]:
    return diff_configs(create_builtin_config(), cfg).keys() & flatten_config(cfg).keys()


def _find_unread_backbone_keys(cfg: CfgNode, model: nn.Module, read_names: set[str]) -> set[str]:
    options = cfg.MODEL.BACKBONE
    third_party_layers = (
        layer for layer in model.modules() if get_module_priority(type(layer).__module__) == PLUGIN_PRIORITY
    )
    if any(
        isinstance(value, CfgNode) and _contains_backbone_section(value)
        for layer in third_party_layers
        for value in vars(layer).values()
    ):
        return set()  # it may read any key later
    names = set(BACKBONE_KEYS) - read_names
    # ResNet-18, ResNet-34 and MGN read WITH_NL, and build no non-local block.
    if not _has_plugin_components(cfg) and not any(isinstance(layer, Non_local) for layer in model.modules()):
        names.add("WITH_NL")
    # fast-reid's ResNeSt configs inherit WITH_NL from their ResNet bases.
    if options.NAME == "build_resnest_backbone" and BACKBONE_PREFIX + "WITH_NL" not in get_assignment_order(cfg):
        names.discard("WITH_NL")
    if options.DROP_PATH_RATIO == 0:  # which is what a backbone without stochastic depth does
        names.discard("DROP_PATH_RATIO")
    return {BACKBONE_PREFIX + name for name in names} & _find_changed_keys(cfg)


def _contains_backbone_section(node: CfgNode) -> bool:
    return any(key.endswith("SIE_COE") for key in flatten_config(node))


def _find_unselected_options(cfg: CfgNode) -> dict[str, str]:
    """Map each non-default option of a component that is not selected to the key that selects the component."""
    if _has_plugin_components(cfg):  # they may read any option
        return {}
    model_cfg = cfg.MODEL
    heads_cfg = cfg.MODEL.HEADS
    # (Prefix of the options, selecting key, whether they are used).
    rules = [
        (BACKBONE_PREFIX + "TIMM.", BACKBONE_SELECTOR, model_cfg.BACKBONE.NAME == "build_timm_backbone"),
        ("MODEL.HEADS.MARGIN", "MODEL.HEADS.CLS_LAYER", heads_cfg.CLS_LAYER != "Linear"),
        ("MODEL.HEADS.NORM", "MODEL.HEADS.WITH_BNNECK", heads_cfg.WITH_BNNECK or model_cfg.V2E.ELEVATED.ENABLED),
        *((f"MODEL.HEADS.{name}", HEAD_SELECTOR, heads_cfg.NAME != "StageFusionHead") for name in EMBEDDING_HEAD_KEYS),
        *(
            (f"MODEL.LOSSES.{key}.", LOSS_SELECTOR, name in model_cfg.LOSSES.NAME)
            for key, name in LOSS_SECTIONS.items()
        ),
        ("MODEL.QUEUE_SIZE", ARCHITECTURE_SELECTOR, model_cfg.META_ARCHITECTURE == "MoCo"),
        ("KD.", ARCHITECTURE_SELECTOR, model_cfg.META_ARCHITECTURE == "Distiller"),
    ]
    changed_keys = _find_changed_keys(cfg) & {
        *flatten_config(create_builtin_config()),
        *flatten_config(model_cfg.BACKBONE, BACKBONE_PREFIX),
    }
    return {
        key: selector
        for prefix, selector, is_used in rules
        for key in changed_keys
        if not is_used and key.startswith(prefix)
    }


def _has_plugin_components(cfg: CfgNode) -> bool:
    model_cfg = cfg.MODEL
    components = [
        (META_ARCH_REGISTRY, model_cfg.META_ARCHITECTURE),
        (BACKBONE_REGISTRY, model_cfg.BACKBONE.NAME),
        (REID_HEADS_REGISTRY, model_cfg.HEADS.NAME),
        *((LOSS_REGISTRY, name) for name in model_cfg.LOSSES.NAME),
    ]
    return any(is_plugin_component(registry, name) for registry, name in components)


def is_plugin_component(registry: Any, name: str) -> bool:
    """Return whether a plugin registered `name` in `registry`."""
    return (
        name in get_registry_entries(registry)
        and get_module_priority(get_registering_module(registry, name)) == PLUGIN_PRIORITY
    )
