"""Config keys and their defaults, and functions that load, copy and compare configs."""

from v2e.config.defaults import add_v2e_config, create_builtin_config, create_default_config
from v2e.config.loader import (
    complete_config,
    get_assignment_order,
    get_overridden_keys,
    load_config,
    parse_config,
    read_file_settings,
)
from v2e.config.merging import TIMM_ARGS_PREFIX, flatten_config
from v2e.config.operations import apply_overrides, copy_config_values, diff_configs, redact_config_paths
from v2e.config.yaml_parser import MAX_CONFIG_BYTES

__all__ = [
    "MAX_CONFIG_BYTES",
    "TIMM_ARGS_PREFIX",
    "add_v2e_config",
    "apply_overrides",
    "complete_config",
    "copy_config_values",
    "create_builtin_config",
    "create_default_config",
    "diff_configs",
    "flatten_config",
    "get_assignment_order",
    "get_overridden_keys",
    "load_config",
    "parse_config",
    "read_file_settings",
    "redact_config_paths",
]
