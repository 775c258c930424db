"""Logs the model, data and schedule at the start of a training run."""

import logging
from typing import Any

import torch

from v2e.data.datasets.custom.csv_dataset import CsvDataset

logger = logging.getLogger(__name__)


def log_run_summary(trainer: Any, dtype: torch.dtype) -> None:
    cfg = trainer.cfg
    parameter_count = sum(parameter.numel() for parameter in trainer.model.parameters())
    logger.info(
        f"Training {cfg.MODEL.META_ARCHITECTURE} ({parameter_count / 1e6:.1f} M parameters) on {cfg.MODEL.DEVICE} "
        f"in {str(dtype).removeprefix('torch.')}, seed {cfg.SEED}, into {trainer.output_dir}"
    )

    schema = trainer.metadata.schema
    synthetic_suffix = " (synthetic data)" if trainer.metadata.is_synthetic else ""
    attribute_suffix = f", {len(schema)} binary attributes" if schema else ""
    logger.info(
        f"Data: {', '.join(cfg.DATASETS.NAMES)}{synthetic_suffix}, {len(trainer.data_loader.dataset):,} images of "
        f"{cfg.MODEL.HEADS.NUM_CLASSES:,} identities{attribute_suffix}"
    )
    for source in getattr(trainer.dataset, "sources", ()):
        if isinstance(source, CsvDataset):
            logger.info(source.describe_columns())
    if schema:
        logger.info(f"Attributes: {', '.join(schema.columns_by_group)}")

    schedule = trainer.schedule
    schedule_summary = schedule.format_summary() if schedule else type(trainer.scheduler["lr_sched"]).__name__
    logger.info(
        f"Schedule: {trainer.max_epoch} epochs of {trainer.iters_per_epoch} steps, "
        f"{type(trainer.optimizer).__name__} at {cfg.SOLVER.BASE_LR:g}; {schedule_summary}"
    )
