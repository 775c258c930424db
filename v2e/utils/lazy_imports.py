"""Public names that are imported on first use, so that each command loads only what it needs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def create_lazy_getattr(package: str, submodule_by_name: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports each name from its submodule of `package`."""

    def import_attribute(name: str) -> Any:
        if name not in submodule_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{submodule_by_name[name]}"), name)

    return import_attribute
