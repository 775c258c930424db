"""Device selection and validation, host-to-device copies, and out-of-memory errors."""

import logging
import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from v2e.errors import InvalidArgumentError, V2EError

logger = logging.getLogger(__name__)


class DeviceUnavailableError(V2EError):
    """A GPU exists, but torch cannot run a kernel on it."""


class GPUOutOfMemoryError(V2EError):
    """A batch does not fit in GPU memory."""


def get_default_device() -> str:
    """Return "cuda" if there is a GPU, even an unusable one, so that a long run never silently starts on the CPU."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `validate_device` reports an outdated driver
        if torch.cuda.is_available():
            return "cuda"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "cuda" if not is_hidden and has_nvidia_gpu() else "cpu"


def get_usable_device() -> str:
    """Return the default device, or "cpu" with a warning if it is unusable. For workloads that a CPU can finish."""
    name = get_default_device()
    try:
        validate_device(name)
    except DeviceUnavailableError as error:
        logger.warning(f"Using the CPU. {error.args[0].splitlines()[0]}")
        return "cpu"
    return name


def validate_device(name: str) -> torch.device:
    """Run a kernel on the device `name`, and return the device. "cuda:N" also becomes the current CUDA device."""
    device_type, _, index_text = name.partition(":")
    if device_type not in ("cpu", "cuda") or not (index_text or "0").isdecimal():
        raise InvalidArgumentError(f"The device must be cpu, cuda or cuda:N, got {name!r}.")
    if device_type == "cpu":
        return torch.device("cpu")
    device_index = int(index_text or 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        gpu_count = torch.cuda.device_count()
        if device_index >= gpu_count and (gpu_count or not has_nvidia_gpu()):
            raise InvalidArgumentError(f"The device {name} was requested, but torch sees {gpu_count} GPUs. Use cpu.")
        try:
            if index_text:
                torch.cuda.set_device(device_index)
            torch.ones(1, device=name).add_(1).item()
        except (RuntimeError, AssertionError) as error:  # a torch build without CUDA raises AssertionError
            raise _create_device_error(device_index, str(error).strip().splitlines()[0]) from None
    return torch.device(name)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy `tensor` to `device` without blocking the host on queued GPU kernels."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def translate_out_of_memory(setting_name: str, batch_size: int) -> Iterator[None]:
    """Convert `torch.OutOfMemoryError` to an error that names `setting_name`, which controls `batch_size`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise GPUOutOfMemoryError(
            f"The GPU ran out of memory at a batch size of {batch_size}. "
            f"Lower {setting_name}, or stop other processes on the GPU."
        ) from None


@cache
def has_nvidia_gpu() -> bool:
    """Return whether the NVIDIA driver reports a GPU, even one that the installed torch cannot see."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return False
    result = subprocess.run([program, "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    if result.returncode == 0:
        return bool(result.stdout.strip())
    return "mismatch" in result.stdout  # the driver was updated and the machine has not been restarted


def _create_device_error(device_index: int, torch_message: str) -> DeviceUnavailableError:
    if "out of memory" in torch_message:
        return DeviceUnavailableError(
            f"GPU {device_index} has no free memory. Stop the processes that use it, or select another GPU."
        )
    return DeviceUnavailableError(
        f"torch {torch.__version__} cannot use GPU {device_index}: {torch_message}\n"
        "Check that nvidia-smi works, and install a torch build that supports this GPU and driver: "
        "https://pytorch.org/get-started/locally/\n"
        "To continue without the GPU, set MODEL.DEVICE cpu when training, or `device` to cpu for other commands."
    )
