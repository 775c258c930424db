"""Merges settings into a config. Each error names the file and the key."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from fastreid.config import CfgNode

from v2e.config.yaml_parser import MAX_NESTING_DEPTH, parse_yaml, validate_nesting
from v2e.errors import ConfigError, create_unknown_name_error

TIMM_ARGS_PREFIX = "MODEL.BACKBONE.TIMM.ARGS."  # the keys with this prefix have no fixed name, type or nesting
# Inclusive bounds. They are checked on loading, because some values would otherwise fail after hours of training.
VALUE_RANGES = {
    "SEED": (0, 2**32 - 1),
    "DATASETS.VALIDATION_IDENTITIES": (0, inf),
    "DATALOADER.CACHE_FRACTION": (0, 1),
    "INPUT.PADDING.SIZE": (0, inf),
    "SOLVER.BASE_LR": (0, inf),
    "SOLVER.MAX_EPOCH": (0, inf),
    "TEST.IMS_PER_BATCH": (1, inf),
    "TEST.AQE.QE_K": (1, inf),
    "TEST.RERANK.K1": (1, inf),
    "TEST.RERANK.K2": (1, inf),
    "TEST.RERANK.LAMBDA": (0, 1),
    "TEST.PRECISE_BN.NUM_ITER": (1, inf),
}
# The values that earlier releases stored: key -> {old value: new value}.
RENAMED_VALUES = {"MODEL.META_ARCHITECTURE": {"AttributeRecogniser": "AttributeBaseline"}}


def flatten_config(cfg: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a config or any nested mapping.

    Args:
        cfg: the mapping.
        prefix: prepended to each key.

    Returns:
        The leaf values by dotted key, such as `{"SOLVER.BASE_LR": 0.008}`.
    """
    values = {}
    for name, value in cfg.items():
        key = f"{prefix}{name}"
        values.update(flatten_config(value, f"{key}.") if isinstance(value, Mapping) else {key: value})
    return values


def merge_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> list[str]:
    """Validate and set KEY, VALUE, KEY, VALUE, ..., and return the dotted keys in order."""
    if len(overrides) % 2:
        raise ConfigError(f"Config overrides must be KEY VALUE pairs, got: {' '.join(map(str, overrides))}")
    return merge_user_settings(cfg, dict(zip(overrides[::2], overrides[1::2])), "Command line")


def merge_user_settings(cfg: CfgNode, settings: Mapping[str, Any], source: str, prefix: str = "") -> list[str]:
    """Validate and set `settings`, whose names may be nested or dotted, and return the dotted keys in order."""
    assigned_keys = []
    for name, value in settings.items():
        key = f"{prefix}{name}"
        location = f"{source}: {key}"
        if key.count(".") > MAX_NESTING_DEPTH:
            raise ConfigError(f"{location} is nested more than {MAX_NESTING_DEPTH} levels deep.")
        *parents, leaf = key.split(".")
        is_timm_argument = key.startswith(TIMM_ARGS_PREFIX)
        node = _find_section(cfg, parents, create_missing=is_timm_argument)
        if is_timm_argument or (node is not None and isinstance(node.get(leaf), CfgNode)):
            value = _parse_mapping(value, location)
        if is_timm_argument and node is not None and isinstance(value, Mapping):
            validate_nesting(dict(value), source)
            node.setdefault(leaf, CfgNode(new_allowed=True))
        if node is None or not (leaf in node or is_timm_argument or node.is_new_allowed()):
            hint = "If a plugin adds it, pass `plugin`."
            raise ConfigError(f"{source}: {create_unknown_name_error('config key', key, flatten_config(cfg), hint)}")
        if not isinstance(node.get(leaf), CfgNode):
            default = None if is_timm_argument else node.get(leaf)
            node[leaf] = _migrate_value(key, _coerce_value(default, value, location))
            assigned_keys.append(key)
            if key in VALUE_RANGES and not VALUE_RANGES[key][0] <= node[leaf] <= VALUE_RANGES[key][1]:
                raise ConfigError(f"{location} must be in the range {list(VALUE_RANGES[key])}, got {node[leaf]}.")
        elif isinstance(value, Mapping):
            assigned_keys += merge_user_settings(cfg, value, source, f"{key}.")
        else:
            choices = f" Its keys are {', '.join(node[leaf])}." if node[leaf] else ""
            raise ConfigError(f'{location} is a section; set {key}.KEY VALUE, or pass "{{KEY: VALUE}}".{choices}')
    return assigned_keys


def merge_stored_settings(node: CfgNode, settings: Mapping[str, Any], source: str, prefix: str = "") -> None:
    """Set the `settings` that a run stored. They were valid for that run's code, so any key and value is accepted."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        default = node.get(name)
        if isinstance(value, Mapping) and (default is None or isinstance(default, CfgNode)):
            node[name] = CfgNode() if default is None else default
            merge_stored_settings(node[name], value, source, f"{key}.")
        elif isinstance(default, CfgNode) or isinstance(value, Mapping):
            raise ConfigError(f"{source} is corrupt: {key} has the wrong type.")
        elif isinstance(default, tuple) and isinstance(value, list):
            node[name] = tuple(value)
        else:
            node[name] = _migrate_value(key, value)


def _find_section(cfg: CfgNode, names: Sequence[str], create_missing: bool) -> CfgNode | None:
    """Return the node at the path `names`, or None if that is missing or is a leaf value."""
    node = cfg
    for name in names:
        node = node.setdefault(name, CfgNode(new_allowed=True)) if create_missing else node.get(name)
        if not isinstance(node, CfgNode):
            return None
    return node


def _parse_mapping(value: Any, location: str) -> Any:
    """Parse text such as "{depth: 3}", in Python's or YAML's syntax. Return any other `value` unchanged."""
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    literal = _parse_literal(value)
    mapping = literal if isinstance(literal, dict) else parse_yaml(value, location)
    validate_nesting(mapping, location)
    if not isinstance(literal, dict) and re.search(r"\w:[^\s/]|\w=", " ".join(flatten_config(mapping))):
        raise ConfigError(f'{location} expects "{{KEY: VALUE, ...}}" with a space after each colon, got {value!r}.')
    return mapping


def _migrate_value(key: str, value: Any) -> Any:
    return RENAMED_VALUES.get(key, {}).get(value, value) if isinstance(value, str) else value


def _coerce_value(default: Any, value: Any, location: str) -> Any:
    """Convert `value` to the type of `default`. If `default` is None, any scalar or flat list is accepted."""
    if isinstance(default, str) and isinstance(value, (str, int, float)):
        return str(value)
    if isinstance(value, str):
        value = _parse_literal(value.capitalize() if isinstance(default, bool) else value)
    if value is None and default is None:
        return None
    items = value if isinstance(value, (list, tuple)) else [value]
    # YAML aliases can nest lists without bound, so allow one level of nesting, and only if the default is nested.
    is_nested = isinstance(default, (list, tuple)) and any(isinstance(item, (list, tuple)) for item in default)
    leaves = (leaf for item in items for leaf in (item if is_nested and isinstance(item, (list, tuple)) else [item]))
    if all(isinstance(leaf, (str, int, float)) for leaf in leaves):
        if isinstance(default, (list, tuple)) and (items is value or isinstance(value, str)):
            return type(default)(items)
        if type(default) is float and type(value) is int:
            return float(value)
        if default is None or type(value) is type(default):
            return value
    raise ConfigError(f"{location} expects a value like {default!r}, got a value of type {type(value).__name__}.")


def _parse_literal(text: str) -> Any:
    """Parse a Python literal, as fast-reid does, or a YAML list such as [AGReIDv2,VIPeR]. Otherwise return `text`."""
    value = text
    with suppress(TypeError, MemoryError, RecursionError):  # Python's parser raises these for some malformed literals
        value = CfgNode._decode_cfg_value(text)
    if value == text and text.startswith("["):
        with suppress(ConfigError):
            return parse_yaml(f"value: {text}", "")["value"]
    return value
