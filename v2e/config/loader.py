"""Creates configs from YAML files, from the text in a checkpoint, and from fast-reid's configs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastreid.config import CfgNode

from v2e.config.defaults import create_default_config
from v2e.config.merging import flatten_config, merge_overrides, merge_stored_settings, merge_user_settings
from v2e.config.operations import apply_overrides
from v2e.config.yaml_parser import MAX_CONFIG_BYTES, parse_yaml, validate_nesting
from v2e.errors import ConfigError
from v2e.utils.paths import PathLike, find_config_file, read_text

# Instance attributes of a loaded config. They are not config keys, so `CfgNode.dump` omits them.
OVERRIDDEN_KEYS_ATTRIBUTE = "__overridden__"
ASSIGNMENT_ORDER_ATTRIBUTE = "__assignment_order__"


def load_config(file: PathLike, overrides: Sequence[Any] = ()) -> CfgNode:
    """Load a config: the defaults, then the `_BASE_` files of `file`, then `file`, then `overrides`.

    Args:
        file: a YAML file, or a bundled config by its path in the repository.
        overrides: KEY, VALUE, KEY, VALUE, ...

    Returns:
        The frozen config.

    Raises:
        NotFoundError: if `file` or one of its bases does not exist.
        FileFormatError: if a file is not UTF-8 text, or is larger than 1 MiB.
        ConfigError: if the YAML is invalid, a key is unknown or repeated, or a value has the wrong type or range.

    Example:
        cfg = load_config("projects/V2E/configs/market1501.yml", ["SOLVER.MAX_EPOCH", 60])
    """
    cfg = create_default_config()
    for path, settings in _read_inheritance_chain(find_config_file(file)):
        file_keys = merge_user_settings(cfg, settings, str(path))
    override_keys = merge_overrides(cfg, overrides)
    cfg.freeze()
    vars(cfg)[OVERRIDDEN_KEYS_ATTRIBUTE] = set(override_keys)
    # `path` and `file_keys` are now those of `file` itself. A run's config.yaml lists every key, used or not.
    file_order = {} if path.name == "config.yaml" else dict.fromkeys(file_keys, 0)
    vars(cfg)[ASSIGNMENT_ORDER_ATTRIBUTE] = file_order | {key: index for index, key in enumerate(override_keys, 1)}
    return cfg


def get_assignment_order(cfg: CfgNode) -> dict[str, int]:
    """Return the order in which the user set keys.

    Args:
        cfg: a config from `load_config`.

    Returns:
        0 for each key that the file sets, without its bases, and 1, 2, ... for the overrides.
    """
    return vars(cfg).get(ASSIGNMENT_ORDER_ATTRIBUTE, {})


def get_overridden_keys(cfg: CfgNode) -> set[str]:
    """Return the keys that the user set for one command, instead of in a file.

    Args:
        cfg: a config from `load_config`.

    Returns:
        The dotted keys of its `overrides`.
    """
    return vars(cfg).get(OVERRIDDEN_KEYS_ATTRIBUTE, set())


def parse_config(text: str, source: str) -> CfgNode:
    """Parse a stored config. Unknown keys are kept, and MODEL.DEVICE becomes this machine's default.

    Args:
        text: the output of `CfgNode.dump`.
        source: the origin of `text`, for error messages.

    Returns:
        The frozen config.

    Raises:
        ConfigError: if `text` is corrupt.
    """
    cfg = create_default_config()
    device = cfg.MODEL.DEVICE
    settings = parse_yaml(text, source)
    validate_nesting(settings, source)
    merge_stored_settings(cfg, settings, source)
    return apply_overrides(cfg, ["MODEL.DEVICE", device])


def complete_config(cfg: CfgNode) -> CfgNode:
    """Supply v2e's keys, for scripts that start from fast-reid's `get_cfg()`.

    Args:
        cfg: a config with or without v2e's keys.

    Returns:
        `cfg` if it has them, otherwise a copy that has their default values.
    """
    if "V2E" in cfg.MODEL:
        return cfg
    completed_cfg = create_default_config()
    merge_stored_settings(completed_cfg, cfg, "The config")
    return completed_cfg


def read_file_settings(file: PathLike) -> dict[str, Any]:
    """Read the settings of a config file, without those that it inherits.

    Args:
        file: a YAML file, or a bundled config by its path in the repository.

    Returns:
        The unvalidated values by dotted key.

    Raises:
        NotFoundError: if `file` or one of its bases does not exist.
        ConfigError: if the YAML is invalid.
    """
    *_, (_, settings) = _read_inheritance_chain(find_config_file(file))
    return flatten_config(settings)


def _read_inheritance_chain(path: Path, child_paths: tuple[Path, ...] = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the path and the settings of each `_BASE_` file from the root down, and lastly those of `path`."""
    if path.resolve() in child_paths:
        raise ConfigError(f"{path} inherits from itself through _BASE_.")
    settings = parse_yaml(read_text(path, MAX_CONFIG_BYTES), str(path))
    if "_BASE_" in settings:
        base_path = find_config_file(str(settings.pop("_BASE_")), child_config=path)
        yield from _read_inheritance_chain(base_path, (*child_paths, path.resolve()))
    yield path, settings
