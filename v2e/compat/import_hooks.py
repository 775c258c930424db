"""Makes fast-reid importable, and applies each of `IMPORT_PATCHES` when its module is first imported.

`import v2e` installs the hooks. After that, the order of imports does not matter.
"""

import collections
import collections.abc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from v2e.compat.patches import IMPORT_PATCHES

# These import torch._six or collections.Mapping, which no longer exist.
_MODULES_USING_REMOVED_NAMES = ("fastreid.data.build", "fastreid.evaluation.testing")


def install_import_hooks() -> None:
    # Appended, so that a user's fast-reid checkout takes precedence over the vendored copy.
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "_vendor"))
    sys.meta_path.insert(0, _PatchingFinder())
    for name in IMPORT_PATCHES.keys() & sys.modules.keys():
        IMPORT_PATCHES[name](sys.modules[name])


@contextmanager
def _provide_removed_names() -> Iterator[None]:
    """Define the removed names only during an import, so that no other library detects an old Python or torch."""
    six_module = ModuleType("torch._six")
    vars(six_module)["string_classes"] = str
    sys.modules["torch._six"] = six_module
    vars(collections)["Mapping"] = collections.abc.Mapping
    try:
        yield
    finally:
        sys.modules.pop("torch._six", None)
        vars(collections).pop("Mapping", None)


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in _MODULES_USING_REMOVED_NAMES:
            with _provide_removed_names():
                super().exec_module(module)
        else:
            super().exec_module(module)
            IMPORT_PATCHES[self.name](module)


class _PatchingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "fastreid" and PathFinder.find_spec(name) is None:
            raise ImportError("fast-reid is copied into v2e/_vendor during installation: run `pip install -e .` first.")
        if name not in IMPORT_PATCHES and name not in _MODULES_USING_REMOVED_NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec
