"""Benchmarks of data loading and augmentation on one core, and of the time from a config to the first batch."""

import os
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from tools.benchmarks.harness import Case, Setup, Workload
from tools.benchmarks.inputs import prepare_dataset

if TYPE_CHECKING:
    from fastreid.config import CfgNode

AGREID_TRAINING_IMAGE_COUNT = 51_530


def _configure_single_core(config_stem: str, image_count: int, work_directory: Path) -> "CfgNode":
    """Pin this process to one core, and return the config for a dataset of `image_count` images."""
    os.environ["FASTREID_DATASETS"] = str(prepare_dataset(work_directory, image_count))
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import torch

    import v2e.registration  # noqa: F401
    from v2e.config import load_config

    torch.set_num_threads(1)
    return load_config(f"configs/AGReIDv2/{config_stem}.yml", ["MODEL.DEVICE", "cpu", "DATALOADER.NUM_WORKERS", 1])


def prepare_v2e_loading(
    config_stem: str, image_count: int, batch_count: int, is_cold: bool, work_directory: Path
) -> Workload:
    """If `is_cold`, each repeat builds a new loader. Otherwise all repeats use one whose image cache is full."""
    cfg = _configure_single_core(config_stem, image_count, work_directory)
    from v2e.engine.trainer import Trainer
    from v2e.utils.memory import reuse_freed_memory

    reuse_freed_memory()
    warm_batches = Trainer.build_train_loader(cfg).iter_batches(0)
    for _ in islice(warm_batches, 0 if is_cold else 3 * batch_count):
        pass

    def load_batches() -> int:
        batches = Trainer.build_train_loader(cfg).iter_batches(0) if is_cold else warm_batches
        return sum(1 for _ in islice(batches, batch_count))

    return load_batches


def prepare_upstream_loading(config_stem: str, image_count: int, batch_count: int, work_directory: Path) -> Workload:
    cfg = _configure_single_core(config_stem, image_count, work_directory)
    from fastreid.data import build
    from torch.utils.data import BatchSampler, DataLoader

    def load_batches() -> int:
        components = build._train_loader_from_config(cfg)
        sampler = BatchSampler(components["sampler"], cfg.SOLVER.IMS_PER_BATCH, True)
        loader = DataLoader(components["train_set"], batch_sampler=sampler, collate_fn=build.fast_batch_collator)
        return sum(1 for _ in islice(loader, batch_count))

    return load_batches


def _build_epoch_case(name: str, config_stem: str, is_cold: bool) -> Case:
    variants: dict[str, Setup] = {
        "v2e": partial(prepare_v2e_loading, config_stem, 2048, 32, is_cold),
        "upstream": partial(prepare_upstream_loading, config_stem, 2048, 32),
    }
    small_setup = partial(prepare_v2e_loading, config_stem, 512, 8, is_cold)
    large_setup = partial(prepare_v2e_loading, config_stem, 5120, 80, is_cold)
    return Case(name, variants, scaling_pair=(small_setup, large_setup))


def _build_first_batch_case(name: str, config_stem: str) -> Case:
    small_setup = partial(prepare_v2e_loading, config_stem, 5120, 1, True)
    large_setup = partial(prepare_v2e_loading, config_stem, AGREID_TRAINING_IMAGE_COUNT, 1, True)
    upstream_setup = partial(prepare_upstream_loading, config_stem, AGREID_TRAINING_IMAGE_COUNT, 1)
    return Case(name, {"v2e": large_setup, "upstream": upstream_setup}, scaling_pair=(small_setup, large_setup))


CASES = [
    _build_epoch_case("load-bot-first-epoch", "bagtricks_R50", is_cold=True),
    _build_epoch_case("load-bot-later", "bagtricks_R50", is_cold=False),
    _build_epoch_case("load-sbs-first-epoch", "sbs_R50", is_cold=True),
    _build_epoch_case("load-sbs-later", "sbs_R50", is_cold=False),
    _build_first_batch_case("load-first-batch", "bagtricks_R50"),
]
