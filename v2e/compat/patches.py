"""Patches of fast-reid: permanent ones that are applied on import, and temporary ones as context managers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from v2e.compat.registry import register_by_priority


def _enable_registration_priority(module: ModuleType) -> None:
    module.Registry._do_register = register_by_priority


def _disable_contiguous_parameters(module: ModuleType) -> None:
    """On torch 2, zero_grad() detaches the flat parameter buffers, and the optimizer then updates nothing."""
    module.build_optimizer.__defaults__ = (False,)


def _disable_cython_build(module: ModuleType) -> None:
    """Upstream runs `make` inside the package, and exits if that fails. Its evaluator has a Python fallback."""
    vars(module)["compile_helper"] = lambda: None


IMPORT_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "fastreid.utils.registry": _enable_registration_priority,
    "fastreid.solver.build": _disable_contiguous_parameters,
    "fastreid.evaluation.reid_evaluation": _disable_cython_build,
}


@contextmanager
def patch_attributes(module: ModuleType, **values: object) -> Iterator[None]:
    """Set attributes of `module`, and restore them on exit."""
    original_values = {name: getattr(module, name) for name in values}
    vars(module).update(values)
    try:
        yield
    finally:
        vars(module).update(original_values)


@contextmanager
def observe_config_reads(callback: Callable[[Any, str], None]) -> Iterator[None]:
    """Call `callback(node, key)` for each attribute, item or `get` access to a fast-reid config node."""
    node_class = import_module("fastreid.config").CfgNode

    def wrap_getter(name: str) -> Callable[..., Any]:
        original_getter = getattr(node_class, name)

        def get_value(node: Any, key: str, *default: Any) -> Any:
            callback(node, key)
            return original_getter(node, key, *default)

        return get_value

    previous_getters = {name: vars(node_class).get(name) for name in ("__getitem__", "get")}
    for name in previous_getters:
        setattr(node_class, name, wrap_getter(name))
    try:
        yield
    finally:
        for name, previous_getter in previous_getters.items():
            if previous_getter is None:
                delattr(node_class, name)
            else:
                setattr(node_class, name, previous_getter)


def simulate_single_process() -> AbstractContextManager[None]:
    """Make fast-reid see rank 0 of 1, so that its samplers draw whole batches instead of one rank's shard."""
    return patch_attributes(import_module("fastreid.utils.comm"), get_rank=lambda: 0, get_world_size=lambda: 1)


def use_torch_data_loader() -> AbstractContextManager[None]:
    """Make fast-reid's loader builders return torch's `DataLoader`.

    Their `DataLoaderX` needs CUDA, and hangs after a corrupt image. This also replaces the start method "forkserver",
    Python 3.14's default on Linux, with "fork": its workers can import neither fast-reid nor a plugin file.
    """
    import multiprocessing

    import torch

    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)

    def create_loader(_local_rank: int, pin_memory: bool, **options: Any) -> Any:
        return torch.utils.data.DataLoader(**options, pin_memory=pin_memory and torch.cuda.is_available())

    return patch_attributes(import_module("fastreid.data.build"), DataLoaderX=create_loader)
