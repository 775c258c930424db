"""torch.compile for the training step. On a single GPU, the step is also replayed as a CUDA graph."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException
from torch._functorch import config as functorch_config

from v2e.errors import ConfigError, create_unknown_name_error

logger = logging.getLogger(__name__)

COMPILE_POLICIES = ("auto", "always", "never")
# The estimated break-even point: two minutes of compilation versus 12 ms saved per step.
MIN_AUTO_COMPILE_STEPS = 10_000


def should_compile(policy: str, device: torch.device, step_count: int) -> bool:
    """Return whether to compile a run of `step_count` steps. `policy` is the value of SOLVER.COMPILE."""
    if policy not in COMPILE_POLICIES:
        raise create_unknown_name_error("SOLVER.COMPILE", policy, COMPILE_POLICIES, error_type=ConfigError)
    if policy == "auto":
        return device.type == "cuda" and step_count >= MIN_AUTO_COMPILE_STEPS
    return policy == "always"


def select_compile_mode(device: torch.device, process_count: int) -> str | None:
    """Return torch.compile's `mode`. CUDA graphs are known to crash with DistributedDataParallel."""
    return "reduce-overhead" if device.type == "cuda" and process_count == 1 else None


class CompiledForward:
    """Compiles `forward` and its backward pass. If compilation fails, logs one warning and falls back to eager mode."""

    def __init__(self, forward: Callable[[Any], Any], mode: str | None) -> None:
        self.eager = forward
        self.compiled: Callable[[Any], Any] | None = None
        try:
            self.compiled = torch.compile(forward, dynamic=False, mode=mode)
        except RuntimeError as error:  # the compiler does not support this Python version
            self._fall_back_to_eager(error)
        else:
            logger.info("The first steps will take a minute or more to compile. Set SOLVER.COMPILE never to skip that.")

    def __call__(self, batch: Any) -> Any:
        if self.compiled is not None:
            torch.compiler.cudagraph_mark_step_begin()
            try:
                # By default, the backward pass is traced under the forward pass's autocast, which would run the float32
                # heads in half precision. It is also compiled lazily, where a failure could no longer be caught.
                with functorch_config.patch(backward_pass_autocast="off", force_non_lazy_backward_lowering=True):
                    return self.compiled(batch)
            except TorchDynamoException as error:
                self._fall_back_to_eager(error)
        return self.eager(batch)

    def _fall_back_to_eager(self, error: Exception) -> None:
        self.compiled = None
        cause = getattr(error, "inner_exception", error)
        summary = " ".join(f"{type(cause).__name__}: {cause}".split())[:160]
        logger.warning(f"Compilation failed, so training continues in eager mode ({summary}).")
