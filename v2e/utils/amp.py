"""Automatic mixed precision: dtype selection, autocast contexts and upcasting."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from v2e.errors import create_unknown_name_error

DTYPE_BY_NAME = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}


def resolve_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype `name`. "auto" and "fastest" select the fastest dtype that `device` supports natively."""
    if name in DTYPE_BY_NAME:
        return DTYPE_BY_NAME[name]
    if name not in ("auto", "fastest"):
        raise create_unknown_name_error("precision", name, ["auto", "fastest", *DTYPE_BY_NAME])
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def enable_autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[None]:
    """Return a context that autocasts to `dtype`, or that disables autocast if `dtype` is float32."""
    return disable_autocast(device) if dtype == torch.float32 else torch.autocast(device.type, dtype)


def disable_autocast(device: torch.device) -> AbstractContextManager[None]:
    """Return a context for heads and losses: in half precision, cubes underflow and close distances become equal."""
    return torch.autocast(device.type, enabled=False)


def upcast_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` with at least float32 precision."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def upcast_outputs(outputs: dict[str, Any]) -> dict[str, Any]:
    """Upcast the floating-point tensors in a head's `outputs`. A third-party head may return half precision."""
    return {
        key: upcast_tensor(value) if isinstance(value, torch.Tensor) and value.is_floating_point() else value
        for key, value in outputs.items()
    }
