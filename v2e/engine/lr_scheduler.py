"""The learning rate as a pure function of the step, so that resuming needs no scheduler state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from fastreid.config import CfgNode
from fastreid.solver.lr_scheduler import _get_warmup_factor_at_epoch as get_warmup_factor

from v2e.errors import ConfigError, create_unknown_name_error

SCHEDULE_NAMES = ("MultiStepLR", "CosineAnnealingLR", "CosinePerStep", "LateExponential", "LateLinear")
WARMUP_METHODS = ("constant", "linear", "exp")


@dataclass(frozen=True)
class LearningRateSchedule:
    """A warm-up, followed by the decay that `name` selects.

    - MultiStepLR and CosineAnnealingLR behave as in fast-reid: they change once per epoch, and count epochs from the
      end of the warm-up or of `delay_epochs`.
    - CosinePerStep follows one half cosine over the whole run.
    - LateExponential is constant for the first half of the run, and then decays smoothly by the factor `gamma`.
    - LateLinear is constant for `delay_epochs`, and then decays linearly to `min_lr`.
    """

    name: str
    steps_per_epoch: int
    epoch_count: int
    warmup_steps: int = 0
    warmup_factor: float = 0.1
    warmup_method: str = "linear"
    delay_epochs: int = 0
    milestones: Sequence[int] = ()
    gamma: float = 0.1
    min_lr: float = 0.0

    @classmethod
    def from_config(cls, cfg: CfgNode, steps_per_epoch: int) -> Self:
        solver = cfg.SOLVER
        if solver.SCHED not in SCHEDULE_NAMES:
            raise create_unknown_name_error("SOLVER.SCHED", solver.SCHED, SCHEDULE_NAMES, error_type=ConfigError)
        if solver.WARMUP_METHOD not in WARMUP_METHODS:
            raise create_unknown_name_error(
                "SOLVER.WARMUP_METHOD", solver.WARMUP_METHOD, WARMUP_METHODS, error_type=ConfigError
            )
        return cls(
            name=solver.SCHED,
            steps_per_epoch=steps_per_epoch,
            epoch_count=solver.MAX_EPOCH,
            warmup_steps=solver.WARMUP_ITERS,
            warmup_factor=solver.WARMUP_FACTOR,
            warmup_method=solver.WARMUP_METHOD,
            delay_epochs=solver.DELAY_EPOCHS,
            milestones=solver.STEPS,
            gamma=solver.GAMMA,
            min_lr=solver.ETA_MIN_LR,
        )

    def compute_learning_rate(self, base_lr: float, step: int) -> float:
        warmup_lr = base_lr * get_warmup_factor(self.warmup_method, step, self.warmup_steps, self.warmup_factor)
        decay_epochs = max(0, step // self.steps_per_epoch - self._first_decay_epoch + 1)
        if self.name == "MultiStepLR":
            return warmup_lr * self.gamma ** sum(decay_epochs >= milestone for milestone in self.milestones)
        if self.name == "LateLinear":
            remaining_epochs = self.epoch_count - step / self.steps_per_epoch
            remaining_fraction = remaining_epochs / (self.epoch_count - self._constant_epochs)
            return self.min_lr + (warmup_lr - self.min_lr) * min(1.0, remaining_fraction)
        progress = step / max(1, self.epoch_count * self.steps_per_epoch)
        if self.name == "LateExponential":
            return warmup_lr * self.gamma ** max(0.0, 2 * progress - 1)
        if self.name == "CosineAnnealingLR":
            progress = decay_epochs / max(1, self.epoch_count - max(self._warmup_epochs, self.delay_epochs))
        return self.min_lr + (warmup_lr - self.min_lr) * (1 + math.cos(math.pi * progress)) / 2

    def format_summary(self) -> str:
        """Describe the effective schedule for the log."""
        total_steps = self.epoch_count * self.steps_per_epoch
        if self.warmup_steps >= total_steps:
            return (
                f"the warm-up of {self.warmup_steps} steps covers the whole run of {total_steps}; "
                "lower SOLVER.WARMUP_ITERS"
            )
        warmup = f"warm-up for {self.warmup_steps / self.steps_per_epoch:.1f} epochs"
        if self.name == "MultiStepLR":
            milestone_epochs = [self._first_decay_epoch - 1 + milestone for milestone in self.milestones]
            reached_epochs = [epoch for epoch in milestone_epochs if epoch < self.epoch_count]
            return f"{warmup}, then x{self.gamma:g} after epochs {reached_epochs}"
        if self.name == "LateExponential":
            return f"{warmup}, exponential decay to x{self.gamma:g} over the second half"
        if self.name == "LateLinear":
            return f"{warmup}, linear decay to {self.min_lr:g} after epoch {self._constant_epochs}"
        decay_start = "" if self.name == "CosinePerStep" else f" after epoch {self._first_decay_epoch}"
        return f"{warmup}, cosine decay to {self.min_lr:g}{decay_start}"

    @property
    def _warmup_epochs(self) -> int:
        return math.ceil(self.warmup_steps / self.steps_per_epoch)

    @property
    def _constant_epochs(self) -> int:
        """LateLinear's `delay_epochs`, limited so that a shortened run still ends with one epoch of decay."""
        return min(self.delay_epochs, self.epoch_count - 1)

    @property
    def _first_decay_epoch(self) -> int:
        return max(self._warmup_epochs, self.delay_epochs + 1)


class PerStepScheduler:
    """Adapts a `LearningRateSchedule` to fast-reid's scheduler interface. The trainer calls `set_step` in each step."""

    def __init__(self, schedule: LearningRateSchedule, optimizer: torch.optim.Optimizer) -> None:
        self.schedule = schedule
        self.optimizer = optimizer

    def set_step(self, step: int) -> None:
        for group in self.optimizer.param_groups:
            base_lr = group.setdefault("base_lr", group["lr"])  # a custom optimizer has no "base_lr" at first
            group["lr"] = self.schedule.compute_learning_rate(base_lr, step)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Do nothing. fast-reid's LRScheduler hook calls this."""
