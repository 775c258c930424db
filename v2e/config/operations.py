"""Compares configs, and creates modified copies of them."""

from collections.abc import Iterable, Sequence
from typing import Any

from fastreid.config import CfgNode

from v2e.config.merging import flatten_config, merge_overrides
from v2e.utils.paths import redact_path


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> CfgNode:
    """Set values in a copy of a config.

    Args:
        cfg: the config, which is not modified.
        overrides: KEY, VALUE, KEY, VALUE, ...

    Returns:
        The frozen copy.

    Raises:
        ConfigError: if a key is unknown, or a value has the wrong type or range.
    """
    cfg = cfg.clone()
    cfg.defrost()
    merge_overrides(cfg, overrides)
    cfg.freeze()
    return cfg


def copy_config_values(cfg: CfgNode, source_cfg: CfgNode, keys: Iterable[str]) -> CfgNode:
    """Set values from another config in a copy of a config, without validation.

    Args:
        cfg: the config, which is not modified. It need not have `keys`.
        source_cfg: the config that supplies the values.
        keys: the dotted keys to copy.

    Returns:
        The frozen copy.
    """
    cfg = cfg.clone()
    source_values = flatten_config(source_cfg)
    for key in keys:
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node.setdefault(parent, CfgNode())
        node[leaf] = source_values[key]
    cfg.freeze()
    return cfg


def redact_config_paths(cfg: CfgNode) -> CfgNode:
    """Remove directory names from a config, for files that may be shared.

    Args:
        cfg: the config, which is not modified.

    Returns:
        A copy in which each absolute path is reduced to its base name.
    """
    cfg = cfg.clone()
    for key, value in cfg.items():
        cfg[key] = redact_config_paths(value) if isinstance(value, CfgNode) else _redact_value(value)
    return cfg


def diff_configs(old_cfg: CfgNode, new_cfg: CfgNode) -> dict[str, str]:
    """Compare two configs. A tuple equals a list with the same items, since YAML has no tuples.

    Args:
        old_cfg: the stored config.
        new_cfg: the current config.

    Returns:
        For each dotted key whose values differ, a phrase such as "SEED (0 there, 1 here)".
    """
    old_values = flatten_config(old_cfg)
    new_values = flatten_config(new_cfg)
    return {
        key: f"{key} ({old_values.get(key)!r} there, {new_values.get(key)!r} here)"
        for key in sorted(old_values.keys() | new_values.keys())
        if _convert_tuples_to_lists(old_values.get(key)) != _convert_tuples_to_lists(new_values.get(key))
    }


def _redact_value(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(map(_redact_value, value))
    return redact_path(value) if isinstance(value, str) else value


def _convert_tuples_to_lists(value: Any) -> Any:
    return [_convert_tuples_to_lists(item) for item in value] if isinstance(value, (list, tuple)) else value
