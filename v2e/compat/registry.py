"""Access to fast-reid's registries, and the priority rule for two modules that register the same name."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from v2e.errors import ConfigError, create_unknown_name_error

if TYPE_CHECKING:
    from fastreid.utils.registry import Registry

# Of two entries with the same name, the one with the higher priority is kept, regardless of the import order.
UPSTREAM_PRIORITY = 0
BUILTIN_PRIORITY = 1
PLUGIN_PRIORITY = 2
module_by_registered_name: dict[tuple[str, str], str] = {}  # the key is (registry name, entry name)


def get_registry_entries(registry: "Registry") -> dict[str, Any]:
    """Return the registry's mutable dict of entries by name."""
    return registry._obj_map


def get_registered(registry: "Registry", name: str, kind: str) -> Any:
    """Return the entry `name`, or raise a `ConfigError` that calls it a `kind` and suggests the closest name."""
    entries = get_registry_entries(registry)
    if name not in entries:
        raise ConfigError(f"{create_unknown_name_error(kind, name, entries)} If a plugin registers it, pass `plugin`.")
    return registry.get(name)


def get_registering_module(registry: "Registry", name: str) -> str:
    """Return the name of the module that registered the entry `name`."""
    return module_by_registered_name.get((registry._name, name)) or get_registry_entries(registry)[name].__module__


def get_module_priority(module_name: str) -> int:
    package = module_name.partition(".")[0]
    return {"fastreid": UPSTREAM_PRIORITY, "v2e": BUILTIN_PRIORITY}.get(package, PLUGIN_PRIORITY)


def register_pooling_layer(layer: type) -> None:
    """Add `layer` to the module in which fast-reid's heads resolve MODEL.HEADS.POOL_LAYER."""
    setattr(import_module("fastreid.layers.pooling"), layer.__name__, layer)


def register_by_priority(registry: "Registry", name: str, entry: Any) -> None:
    """Register `entry` unless `name` has an entry of higher priority. Replaces `Registry._do_register`."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "") == "fastreid.utils.registry":
        frame = frame.f_back
    module_name = frame.f_globals.get("__name__", "")
    entries = get_registry_entries(registry)
    if name in entries:
        existing_module_name = get_registering_module(registry, name)
        priority = get_module_priority(module_name)
        existing_priority = get_module_priority(existing_module_name)
        if priority < existing_priority:
            return
        if priority == existing_priority == PLUGIN_PRIORITY and module_name != existing_module_name:
            raise ConfigError(
                f"The plugins {existing_module_name} and {module_name} both register {name!r}. Rename one of them."
            )
    entries[name] = entry
    module_by_registered_name[registry._name, name] = module_name
