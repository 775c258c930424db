"""Makes distributed training equal one process on the global batch: in losses, batch statistics and DropPath."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from fastreid.utils import comm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from v2e.data.samplers import select_rank_rows
from v2e.utils.amp import upcast_tensor

STANDARD_BATCH_NORM_FORWARDS = (_BatchNorm.forward, nn.SyncBatchNorm.forward)


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _AllReduceSum.forward(context, gradient)


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the differentiable sum of `values` over all ranks."""
    return values if comm.get_world_size() == 1 else torch.compiler.disable(_AllReduceSum.apply)(values)


def gather_rows(local_rows: Tensor, batch_size: int) -> Tensor:
    """Return the rows of all ranks [batch_size, ...] given this rank's [b, ...]. Gradients flow back to each rank."""
    if comm.get_world_size() == 1:
        return local_rows
    if local_rows.dtype == torch.bool:
        return gather_rows(local_rows.to(torch.uint8), batch_size).bool()
    row_count, local_slice = _locate_local_rows(len(local_rows), batch_size)
    # Sums zero-padded shards, because gloo cannot gather on a GPU, and NCCL cannot gather shards of unequal size.
    leading_zeros = local_rows.new_zeros(local_slice.start, *local_rows.shape[1:])
    trailing_zeros = local_rows.new_zeros(row_count - local_slice.stop, *local_rows.shape[1:])
    return all_reduce_sum(torch.cat([leading_zeros, local_rows, trailing_zeros]))


class GlobalBatch(Mapping[str, Any]):
    """Per-image values by name. Each is gathered from all ranks when it is first read."""

    def __init__(self, local_batch: Mapping[str, Any], batch_size: int) -> None:
        self.local_batch = local_batch
        self.batch_size = batch_size
        self.gathered_values: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self.gathered_values:
            value = self.local_batch[key]
            if isinstance(value, list) and all(isinstance(item, str) for item in value):
                value = [item for rank_items in comm.all_gather(value) for item in rank_items]
            elif isinstance(value, Tensor) and value.ndim:
                value = gather_rows(value, self.batch_size)
            self.gathered_values[key] = value
        return self.gathered_values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.local_batch)

    def __len__(self) -> int:
        return len(self.local_batch)


def create_global_batch(local_batch: Mapping[str, Any], batch_size: int) -> Mapping[str, Any]:
    return local_batch if comm.get_world_size() == 1 else GlobalBatch(local_batch, batch_size)


def extend_global_batch(global_batch: Mapping[str, Any], values: dict[str, Any]) -> Mapping[str, Any]:
    """Return `global_batch` with `values`, which already cover all ranks. Gathers nothing."""
    if isinstance(global_batch, dict):
        return {**global_batch, **values}
    return ChainMap(values, global_batch)  # type: ignore[arg-type]


def synchronize_layers(model: nn.Module, batch_size: int, sync_batch_norm: bool) -> None:
    """Patch the batch normalization and DropPath layers of `model` to compute what one process would."""
    for layer in model.modules():
        is_synchronized = sync_batch_norm or isinstance(layer, nn.SyncBatchNorm)
        if is_synchronized and type(layer).forward in STANDARD_BATCH_NORM_FORWARDS:
            layer.forward = partial(_apply_global_batch_norm, layer)
        elif type(layer).__name__ == "DropPath":  # timm's and fast-reid's
            layer.forward = partial(_apply_global_drop_path, layer.forward, batch_size)


def _locate_local_rows(local_row_count: int, batch_size: int) -> tuple[int, slice]:
    """Return the row count of the global batch, and the slice of this rank's rows in it."""
    world_size = comm.get_world_size()
    # A model may stack several views of each image, so equal shards can have more than `batch_size` rows in total.
    row_count = batch_size if batch_size % world_size else local_row_count * world_size
    return row_count, select_rank_rows(row_count, comm.get_rank(), world_size)


def _apply_global_drop_path(drop_path: Callable[[Tensor], Tensor], batch_size: int, values: Tensor) -> Tensor:
    row_count, local_slice = _locate_local_rows(len(values), batch_size)
    global_mask = drop_path(values.new_ones(row_count, *[1] * (values.ndim - 1)))
    return values * global_mask[local_slice]


def _apply_global_batch_norm(layer: Any, values: Tensor) -> Tensor:
    """Compute what torch's SyncBatchNorm does, which requires a GPU and synchronizes the host with it."""
    if not layer.training:
        return type(layer).forward(layer, values)
    local_variance, local_mean = torch.var_mean(upcast_tensor(values), [0, *range(2, values.ndim)], correction=0)
    local_mean = local_mean.double()
    local_count = values.numel() // values.shape[1]
    moments = torch.stack([torch.ones_like(local_mean), local_mean, local_variance + local_mean.square()])
    count, total, sum_of_squares = all_reduce_sum(local_count * moments)
    mean = total / count
    variance = (sum_of_squares / count - mean.square()).clamp(min=0)
    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            momentum = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            layer.running_mean.lerp_(mean.to(layer.running_mean), momentum)
            layer.running_var.lerp_((variance * count / (count - 1)).to(layer.running_var), momentum)
    channel_shape = (-1, *[1] * (values.ndim - 2))
    inverse_std = (variance + layer.eps).rsqrt()
    mean = mean.to(local_variance).view(channel_shape)
    scale = inverse_std.to(local_variance).view(channel_shape)
    if not layer.affine:
        return ((values - mean) * scale).to(values.dtype)
    scale = scale * layer.weight.view(channel_shape)
    return torch.addcmul(layer.bias.view(channel_shape), values - mean, scale).to(values.dtype)
