"""Parses the YAML of a config, and rejects duplicate keys and unbounded alias expansion."""

from itertools import chain, islice
from typing import Any

import yaml

from v2e.errors import ConfigError

MAX_CONFIG_BYTES = 2**20
MAX_NESTING_DEPTH = 12


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys. PyYAML would let a second SOLVER section silently replace the first."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        seen_keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen_keys:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} sets {key.value} twice.")
            seen_keys.add(key.value)
        super().flatten_mapping(node)
        # A merge key (<<) repeats keys, and nested merges would double them at every level.
        unique_items = {
            key.value if isinstance(key, yaml.ScalarNode) else key: (key, value) for key, value in node.value
        }
        node.value = list(unique_items.values())


def parse_yaml(text: str, source: str) -> dict[str, Any]:
    """Parse `text`, which must be a YAML mapping. `source` is its origin, for error messages."""
    try:
        settings = yaml.load(text, _UniqueKeyLoader)
    except Exception as error:  # PyYAML propagates any exception of its int, date and other constructors
        raise ConfigError(f"{source} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{source} holds no KEY: VALUE settings.")
    return settings


def validate_nesting(settings: dict[str, Any], source: str) -> None:
    """Reject `settings` that are too deep or too wide. YAML aliases can form a cycle, or expand exponentially."""
    level: list[Any] = [settings]
    for _ in range(MAX_NESTING_DEPTH):
        children = (
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, (dict, list))
        )
        level = list(islice(chain.from_iterable(children), MAX_CONFIG_BYTES))
        if not level:
            return
        if len(level) == MAX_CONFIG_BYTES:
            break
    raise ConfigError(f"{source} is corrupt: its settings are nested too deeply.")
