"""Finds the per-image labels, such as `camids`, on which a model's embeddings depend."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from v2e.compat.registry import BUILTIN_PRIORITY, get_module_priority
from v2e.data.views import AERIAL_VIEW, GROUND_VIEW, VIEW_IDS
from v2e.modeling.camera_input import takes_camera_ids
from v2e.modeling.feature_shapes import use_eval_mode
from v2e.modeling.interface import Declarations

# Ascending, so that an embedding table shows its effect before an index is out of its range.
PROBE_INDICES = (*range(1, 33), 1000)
PROBE_VALUES: dict[str, Sequence[Any]] = {
    "camids": PROBE_INDICES,
    "targets": (0, *PROBE_INDICES),
    "views": (VIEW_IDS[GROUND_VIEW], VIEW_IDS[AERIAL_VIEW]),
    "viewids": (GROUND_VIEW, AERIAL_VIEW),
}
METADATA_FUNCTIONS = ("__get__", "__len__", "size", "dim", "numel")

Batch = dict[str, Any]


def may_read_labels(model: nn.Module) -> bool:
    """Return False if `model` is known to read only `images` in eval mode, as built-in models do."""
    is_built_in = get_module_priority(type(model).__module__) == BUILTIN_PRIORITY and isinstance(model, Declarations)
    return not is_built_in or takes_camera_ids(getattr(model, "backbone", None))


def find_required_labels(model: nn.Module, batch: Batch) -> frozenset[str]:
    """Return the keys of `batch` whose values change the output of `model` in eval mode.

    One forward pass shows which labels are read at all. Only those are then varied.

    Args:
        model: any meta-architecture.
        batch: two images on the model's device, with placeholder labels.
    """
    with torch.inference_mode(False), torch.no_grad(), use_eval_mode(model):
        names = _trace_label_reads(model, batch)
        if names & {"camids", "targets"} and batch["images"].device.type != "cpu":
            # On a GPU, an index out of range is a device-side assertion, from which the process cannot recover.
            model = copy.deepcopy(model).cpu()
            batch = {name: value.cpu() if isinstance(value, Tensor) else value for name, value in batch.items()}
        return frozenset(name for name in names if _changes_output(model, batch, name))


class _TensorReadTracer(TorchFunctionMode):
    """Adds to `read_names` the name of each tensor of `labels` whose values an operation uses."""

    def __init__(self, labels: Mapping[str, Tensor], read_names: set[str]) -> None:
        super().__init__()
        self.name_by_id = {id(tensor): name for name, tensor in labels.items()}
        self.read_names = read_names

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if id(leaf) in self.name_by_id]
        names = {self.name_by_id[id(operand)] for operand in operands} - self.read_names
        self.read_names |= names  # before the call, which may raise on a placeholder
        result = func(*args, **(kwargs or {}))
        is_metadata = getattr(func, "__name__", "") in METADATA_FUNCTIONS and not isinstance(result, Tensor)
        if is_metadata or (len(operands) == 1 and result is operands[0]):  # such as a `.to` that changes nothing
            self.read_names -= names
        return result


class _TracedList(list[str]):
    """Calls `on_read` when its items are accessed, and not for its length."""

    on_read: Callable[[], None]

    def __getitem__(self, index: Any) -> Any:
        self.on_read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.on_read()
        return super().__iter__()

    def __contains__(self, value: object) -> bool:
        self.on_read()
        return super().__contains__(value)

    def __getattribute__(self, name: str) -> Any:
        if name in ("count", "index", "copy", "pop"):
            self.on_read()
        return super().__getattribute__(name)


def _trace_label_reads(model: nn.Module, batch: Batch) -> set[str]:
    read_names: set[str] = set()
    inputs = _copy_batch(batch)
    for name, value in inputs.items():
        if isinstance(value, list):
            inputs[name] = _TracedList(value)
            inputs[name].on_read = partial(read_names.add, name)
    labels = {name: value for name, value in inputs.items() if name != "images" and isinstance(value, Tensor)}
    # A model that fails on a placeholder has read it. Any other error recurs when the model is used.
    with suppress(Exception), _TensorReadTracer(labels, read_names):
        model(inputs)
    return read_names


def _changes_output(model: nn.Module, batch: Batch, name: str) -> bool:
    expected = _compute_output(model, _copy_batch(batch))
    if expected is None or name not in PROBE_VALUES:  # paths cannot be enumerated
        return True
    for value in PROBE_VALUES[name]:
        inputs = _copy_batch(batch)
        inputs[name][-1] = value
        output = _compute_output(model, inputs)
        if output is not None and not torch.allclose(output, expected, atol=1e-7, equal_nan=True):
            return True
    return False


def _compute_output(model: nn.Module, batch: Batch) -> Tensor | None:
    try:
        return model(batch).float()
    except Exception:  # a label is outside the model's range
        return None


def _copy_batch(batch: Batch) -> Batch:
    """Return a copy of `batch` and its values, because fast-reid's models modify their inputs in place."""
    return {name: value.clone() if isinstance(value, Tensor) else list(value) for name, value in batch.items()}
