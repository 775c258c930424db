"""A fake GPU: operations run on the CPU, but follow CUDA's rules for mixing devices.

It records each source location at which the host would synchronize with the device, and counts operations and
host-to-device copies. It does not cover compilation, streams, NCCL or faiss.
"""

import sys
import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
TRANSFER_FUNCTIONS = (Tensor.to, Tensor.cpu, Tensor.cuda, torch.as_tensor)
INDEXING_OPS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# For these, the host needs a value or the size of the result.
SYNCHRONIZING_OPS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal)
MATMUL_OPS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward)


def run_kernel(function, args, kwargs):
    """Run half-precision products in float32, as a GPU accumulates them. Most CPUs emulate them 100 times slower."""
    if function.overloadpacket not in MATMUL_OPS or args[0].dtype not in (torch.bfloat16, torch.float16):
        return function(*args, **kwargs)
    dtype = args[0].dtype
    if any(tensor.dtype != dtype for tensor in collect_tensors(args)):
        raise RuntimeError(f"{function} was given tensors of different dtypes.")
    result = function(*tree_map_only(Tensor, Tensor.float, args), **kwargs)
    return tree_map_only(Tensor, lambda tensor: tensor.to(dtype), result)


def collect_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def parse_device(value):
    """Return the device that an argument names, or None if it is not a device."""
    if isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda"):
        return torch.device(value)
    return value if isinstance(value, torch.device) else None


class FakeGpu:
    def __init__(self):
        self.storages = weakref.WeakSet()
        self.sync_locations = []  # "file:line" in v2e or fast-reid
        self.current_device = 0  # set by torch.cuda.set_device
        self.reset_counters()

    def reset_counters(self):
        self.operation_count = 0
        self.upload_count = 0
        self.uploaded_bytes = 0

    def is_on_device(self, tensor):
        return tensor.untyped_storage() in self.storages

    def register_tensors(self, result):
        self.storages.update(tensor.untyped_storage() for tensor in collect_tensors(result))

    def record_sync(self):
        frame = sys._getframe()
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith(("v2e", "fastreid")):
            frame = frame.f_back
        self.sync_locations.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")


class _DeviceMode(TorchFunctionMode):
    """Reports each tensor's fake device, and redirects every request for CUDA to the CPU."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu = self.gpu
        kwargs = kwargs or {}
        is_on_gpu = bool(args) and isinstance(args[0], Tensor) and gpu.is_on_device(args[0])
        if function == Tensor.device.__get__ and is_on_gpu:
            return torch.device("cuda", gpu.current_device)
        if function == Tensor.is_cuda.__get__:
            return is_on_gpu
        if function is Tensor.pin_memory:
            return args[0].clone()
        if function in (Tensor.numpy, Tensor.__array__) and is_on_gpu:
            raise TypeError("A tensor on the GPU cannot be converted to a NumPy array.")
        if function is Tensor.tolist and is_on_gpu:
            gpu.record_sync()
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)

        target_devices = [device for device in map(parse_device, (*args, kwargs.get("device"))) if device]
        if function is Tensor.to and len(args) > 1 and isinstance(args[1], Tensor):
            target_devices = [torch.device("cuda" if gpu.is_on_device(args[1]) else "cpu")]
        if function in (Tensor.cpu, Tensor.cuda):
            target_devices = [torch.device(function.__name__)]
            function = Tensor.to
            args = (args[0], "cpu")
        if not target_devices or target_devices[0].type == "meta":
            return function(*args, **kwargs)

        targets_gpu = target_devices[0].type == "cuda"
        args, kwargs = tree_map(lambda value: torch.device("cpu") if parse_device(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        is_transfer = function in TRANSFER_FUNCTIONS and is_on_gpu != targets_gpu
        is_list_upload = function is torch.tensor and targets_gpu
        is_non_blocking = targets_gpu and (kwargs.get("non_blocking") or any(value is True for value in args))
        if (is_transfer or is_list_upload) and not is_non_blocking:
            gpu.record_sync()
        if is_transfer and targets_gpu:
            gpu.upload_count += 1
            gpu.uploaded_bytes += result.nbytes
        if is_transfer:
            result = result.clone()
        update_storages = gpu.storages.add if targets_gpu else gpu.storages.discard
        for tensor in collect_tensors(result):
            update_storages(tensor.untyped_storage())
        return result


class _KernelMode(TorchDispatchMode):
    """Rejects operations that mix devices, and assigns each result to the device of its inputs."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        gpu = self.gpu
        kwargs = kwargs or {}
        inputs = collect_tensors(args, kwargs)
        gpu.operation_count += 1
        runs_on_gpu = any(map(gpu.is_on_device, inputs)) and function.overloadpacket is not aten.copy_
        if runs_on_gpu:
            self._validate_devices(function, args, inputs)
        result = run_kernel(function, args, kwargs)
        if runs_on_gpu:
            gpu.register_tensors(result)
        return result

    def _validate_devices(self, function, args, inputs):
        gpu = self.gpu
        operation = function.overloadpacket
        indices = collect_tensors(args[1]) if operation in INDEXING_OPS else []
        if indices and gpu.is_on_device(args[0]):  # the indices may be on the CPU
            inputs = collect_tensors(args[0], args[2:])
        if any(tensor.ndim and tensor.numel() and not gpu.is_on_device(tensor) for tensor in inputs):
            raise RuntimeError(f"{function} was given tensors on the CPU and on the GPU.")
        has_blocking_index = any(index.dtype == torch.bool or not gpu.is_on_device(index) for index in indices)
        if operation in SYNCHRONIZING_OPS or has_blocking_index:
            gpu.record_sync()


@contextmanager
def use_fake_gpu(supports_bfloat16=True, device_count=1, free_bytes=24 * 2**30):
    gpu = FakeGpu()
    real_autocast = torch.autocast
    group_by_real_device = torch._C._group_tensors_by_device_and_dtype

    def group_by_fake_device(tensor_lists, with_indices):
        """Optimizers group their tensors in C++, which sees the real device."""
        groups = group_by_real_device(tensor_lists, with_indices)
        return {(tensors[0][0].device, dtype): (tensors, indices) for (_, dtype), (tensors, indices) in groups.items()}

    cuda_stubs = {
        "is_available": lambda: True,
        "device_count": lambda: device_count,
        "set_device": lambda device_index: setattr(gpu, "current_device", device_index),
        "current_device": lambda: gpu.current_device,
        "get_device_name": lambda _=None: "a fake GPU",
        "get_device_capability": lambda _=None: (8, 0) if supports_bfloat16 else (7, 5),
        "is_bf16_supported": lambda **_: supports_bfloat16,
        "mem_get_info": lambda _=None: (free_bytes, free_bytes),
        "max_memory_allocated": lambda _=None: 3 * 2**29,
        **dict.fromkeys(["_lazy_init", "manual_seed", "reset_peak_memory_stats", "synchronize"], lambda *_: None),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda_stubs))
        stack.enter_context(patch("torch.autocast", lambda _, *args, **kwargs: real_autocast("cpu", *args, **kwargs)))
        stack.enter_context(patch("torch._C._group_tensors_by_device_and_dtype", group_by_fake_device))
        graph_check_name = "torch.optim.Optimizer._accelerator_graph_capture_health_check"
        stack.enter_context(patch(graph_check_name, lambda _: None, create=True))
        stack.enter_context(_DeviceMode(gpu))
        stack.enter_context(_KernelMode(gpu))
        yield gpu
