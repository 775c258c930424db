"""Loads plugins: files or modules that register components, and may define `add_config(cfg)` and `Trainer`."""

import importlib.util
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from v2e.compat import registry
from v2e.errors import ConfigError, FileFormatError, NotFoundError
from v2e.utils.paths import PathLike

ENTRY_POINT_GROUP = "v2e.plugins"


class Plugin(NamedTuple):
    """A loaded plugin.

    Attributes:
        name: the file or module name without its directory, which checkpoints store.
        source: the argument of `load_plugin` that loads it again in another process.
        module: the imported module.
    """

    name: str
    source: str
    module: ModuleType


_plugin_by_source: dict[str, Plugin] = {}
_plugin_name_by_module: dict[str, str] = {}  # for each module that registered a component while a plugin was loading


def load_plugin(source: PathLike) -> ModuleType:
    """Import a plugin, as `--plugin` does. Loading it again has no effect.

    Args:
        source: a .py file, a package's directory, or the name of an importable module.

    Returns:
        The plugin's module.

    Raises:
        NotFoundError: if `source` is neither an existing file nor an installed module.
        FileFormatError: if `source` is a file that Python cannot import.
        ConfigError: if another plugin has registered one of the same names.

    Example:
        v2e.load_plugin("my_ideas.py")
        model = v2e.load("logs/mine/model_final.pth")
    """
    path = Path(source).expanduser()
    is_path = path.suffix == ".py" or len(path.parts) > 1 or (path / "__init__.py").is_file()
    resolved_source = str(path.resolve()) if is_path else os.fspath(source)
    if resolved_source not in _plugin_by_source:
        previous_modules = set(registry.module_by_registered_name.values())
        module = _import_file(Path(resolved_source)) if is_path else _import_by_name(resolved_source)
        plugin = Plugin(Path(resolved_source).name, resolved_source, module)
        _plugin_by_source[resolved_source] = plugin
        new_modules = set(registry.module_by_registered_name.values()) - previous_modules
        _plugin_name_by_module.update(dict.fromkeys(new_modules, plugin.name))
    return _plugin_by_source[resolved_source].module


def list_loaded_plugins() -> list[Plugin]:
    """Load the plugins of the `v2e.plugins` entry point group, and return them with those of `load_plugin`."""
    for module_name in _list_entry_point_modules():
        if module_name not in _plugin_by_source and not _is_being_imported(module_name):
            load_plugin(module_name)
    return list(_plugin_by_source.values())


def add_plugin_config(cfg: Any) -> None:
    """Call `add_config(cfg)` of each plugin that defines it."""
    for plugin in list_loaded_plugins():
        if hasattr(plugin.module, "add_config"):
            plugin.module.add_config(cfg)


def find_plugin_trainer() -> type | None:
    """Return the class that a plugin defines as `Trainer`, if any. Raise ConfigError if there are several."""
    candidate_by_plugin = {plugin.name: vars(plugin.module).get("Trainer") for plugin in list_loaded_plugins()}
    trainer_by_plugin = {
        name: trainer
        for name, trainer in candidate_by_plugin.items()
        if trainer and _is_third_party(trainer.__module__)
    }
    if len(set(trainer_by_plugin.values())) > 1:
        raise ConfigError(
            f"The plugins {' and '.join(trainer_by_plugin)} each define a Trainer. Combine them in one class."
        )
    return next(iter(trainer_by_plugin.values()), None)


def find_plugin_name(module_name: str) -> str | None:
    """Return the name of the plugin that provides `module_name`, or None for a module of v2e or fast-reid."""
    if not _is_third_party(module_name):
        return None
    is_script = module_name in ("__main__", "__mp_main__")
    script_path = getattr(sys.modules.get(module_name), "__file__", None) if is_script else None
    return _plugin_name_by_module.get(module_name) or os.path.basename(script_path or module_name)


def _is_third_party(module_name: str) -> bool:
    return registry.get_module_priority(module_name) == registry.PLUGIN_PRIORITY


@cache
def _list_entry_point_modules() -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry_point.module for entry_point in entry_points(group=ENTRY_POINT_GROUP))


def _is_being_imported(module_name: str) -> bool:
    spec = getattr(sys.modules.get(module_name), "__spec__", None)
    return getattr(spec, "_initializing", False)


def _import_by_name(module_name: str) -> ModuleType:
    local_path = Path(f"{module_name}.py")
    if local_path.is_file():  # the `v2e` script, unlike `python -m`, has no working directory on sys.path
        return _import_file(local_path.resolve())
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):  # the plugin exists, and one of its imports failed
            raise
        raise NotFoundError(f"The plugin {module_name} is neither a file nor an installed module.") from None


def _import_file(path: Path) -> ModuleType:
    file_path = path / "__init__.py" if path.is_dir() else path
    if not file_path.is_file():
        raise NotFoundError(f"The plugin {file_path} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that the plugin can import its sibling modules
    module_name = path.stem.replace(".", "_")
    while module_name in sys.modules:
        if Path(getattr(sys.modules[module_name], "__file__", None) or "").resolve() == file_path:
            return sys.modules[module_name]
        module_name += "_"
    spec = importlib.util.spec_from_file_location(module_name, file_path)
    if spec is None or spec.loader is None:
        raise FileFormatError(f"The plugin {file_path} is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module
