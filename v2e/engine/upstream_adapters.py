"""Validates what a trainer's overridden builders return in fast-reid's formats, and adapts it to v2e's engine."""

from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import torch
from fastreid.config import CfgNode
from fastreid.utils import comm
from fastreid.utils.params import ContiguousParams
from torch import nn

from v2e.data.loader import TrainLoader
from v2e.engine.lr_scheduler import PerStepScheduler
from v2e.errors import ConfigError, DatasetError, InvalidArgumentError
from v2e.modeling import Declarations

CONTIGUOUS_PARAMETERS_MESSAGE = (
    "build_optimizer used contiguous=True, with which torch 2 updates no weights. Pass contiguous=False."
)


def validate_train_loader(cfg: CfgNode, loader: Any) -> None:
    dataset = getattr(loader, "dataset", None)
    if not isinstance(dataset, Sized) or not (cfg.MODEL.HEADS.NUM_CLASSES or hasattr(dataset, "num_classes")):
        raise InvalidArgumentError(
            "build_train_loader must return a loader whose .dataset has a length and .num_classes, "
            f"got {type(loader).__name__}."
        )
    process_count = comm.get_world_size()
    if not isinstance(loader, TrainLoader) and cfg.SOLVER.IMS_PER_BATCH % process_count:
        raise ConfigError(
            "With a custom build_train_loader, SOLVER.IMS_PER_BATCH must be a multiple of the process count "
            f"({process_count}), got {cfg.SOLVER.IMS_PER_BATCH}."
        )


def validate_shard_size(cfg: CfgNode, model: nn.Module) -> None:
    """Require two whole identities per process for an upstream model, which mines pairs only in its local shard."""
    process_count = comm.get_world_size()
    if process_count == 1 or isinstance(model, Declarations) or "Identity" not in cfg.DATALOADER.SAMPLER_TRAIN:
        return
    divisor = process_count * cfg.DATALOADER.NUM_INSTANCE
    identities_per_process, remainder = divmod(cfg.SOLVER.IMS_PER_BATCH, divisor)
    if identities_per_process < 2 or remainder:
        raise ConfigError(
            f"{type(model).__name__} computes its losses per process, so each process needs at least two identities. "
            f"SOLVER.IMS_PER_BATCH must be a multiple of {divisor} and at least {2 * divisor}, "
            f"got {cfg.SOLVER.IMS_PER_BATCH}."
        )


def is_seekable(loader: Any) -> bool:
    """Return whether `loader.iter_batches(step)` continues the sequence that iterating over `loader` yields."""
    return isinstance(loader, TrainLoader) and type(loader).__iter__ is TrainLoader.__iter__


def iterate_training_batches(loader: Any, first_step: int) -> Iterator[dict[str, Any]]:
    """Yield the batches of `loader` from `first_step` on, and restart it whenever it is exhausted."""
    if is_seekable(loader):
        yield from loader.iter_batches(first_step)
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if sampler is not None and hasattr(sampler, "_seed"):  # otherwise, a resumed run would repeat the first batches
        sampler._seed = (sampler._seed + first_step) % 2**31
    while True:
        batch = None
        for batch in loader:
            if not isinstance(batch, Mapping) or "images" not in batch:
                raise InvalidArgumentError(
                    'The loader from build_train_loader must yield dicts with the key "images", as fast-reid\'s does.'
                )
            yield dict(batch)
        if batch is None:
            raise DatasetError(
                "The loader from build_train_loader yields no batch. Its dataset may be smaller than one batch."
            )


def call_optimizer_builder(build_optimizer: Callable[[], Any]) -> torch.optim.Optimizer:
    """Return the optimizer from a builder that returns one, or fast-reid's pair (optimizer, parameter wrapper)."""
    try:
        result = build_optimizer()
    except RuntimeError as error:
        if "view size is not compatible" not in str(error):  # raised by ContiguousParams for channels-last weights
            raise
        raise InvalidArgumentError(CONTIGUOUS_PARAMETERS_MESSAGE) from None
    optimizer, parameter_wrapper = result if isinstance(result, tuple) else (result, None)
    if isinstance(parameter_wrapper, ContiguousParams):
        raise InvalidArgumentError(CONTIGUOUS_PARAMETERS_MESSAGE)
    if not hasattr(optimizer, "param_groups"):
        raise InvalidArgumentError(f"build_optimizer must return an optimizer, got {type(optimizer).__name__}.")
    return optimizer


def normalize_schedulers(result: Any) -> dict[str, Any]:
    """Return the `result` of build_lr_scheduler as fast-reid's dict.

    "warmup_sched" is stepped after each warm-up step, and "lr_sched" after each later epoch.
    """
    schedulers = dict(result) if isinstance(result, Mapping) else {"lr_sched": result}
    if not hasattr(schedulers.get("lr_sched"), "step") or schedulers.keys() - {"lr_sched", "warmup_sched"}:
        raise InvalidArgumentError(
            'build_lr_scheduler must return a scheduler, or a dict with "lr_sched" and optionally "warmup_sched".'
        )
    if len({isinstance(scheduler, PerStepScheduler) for scheduler in schedulers.values()}) > 1:
        raise InvalidArgumentError(
            'build_lr_scheduler replaced only one of "lr_sched" and "warmup_sched", which are one object in v2e. '
            "Start from fastreid.solver.build_lr_scheduler instead."
        )
    return schedulers
