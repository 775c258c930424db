"""Upstream fast-reid's model, optimizer and training loop, as the baseline of speed comparisons."""

from collections.abc import Iterable, Iterator

import torch
from fastreid.config import CfgNode
from fastreid.engine.train_loop import AMPTrainer, SimpleTrainer
from fastreid.modeling import backbones, heads
from fastreid.modeling.meta_arch import baseline
from fastreid.solver import build_optimizer

from v2e.compat.patches import patch_attributes


def build_upstream_trainer(cfg: CfgNode, batches: Iterable[dict[str, torch.Tensor]]) -> SimpleTrainer:
    """Return upstream's trainer for `cfg`. Its `run_step` must be called inside an `EventStorage`."""
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    # Bypass the registries, in which v2e's implementations replace upstream's.
    build_backbone = getattr(backbones, cfg.MODEL.BACKBONE.NAME)
    with patch_attributes(baseline, build_heads=heads.EmbeddingHead, build_backbone=build_backbone):
        model = baseline.Baseline(cfg).to(cfg.MODEL.DEVICE)
    trainer_class = SimpleTrainer if cfg.MODEL.DEVICE == "cpu" else AMPTrainer
    return trainer_class(model, batches, *build_optimizer(cfg, model))


def repeat_random_batch(cfg: CfgNode, batch_size: int) -> Iterator[dict[str, torch.Tensor]]:
    """Yield one random batch indefinitely. It is already on the device, so upstream's time excludes data loading."""
    images = 255 * torch.rand(batch_size, 3, *cfg.INPUT.SIZE_TRAIN, device=cfg.MODEL.DEVICE)
    targets = torch.arange(batch_size, device=cfg.MODEL.DEVICE) // cfg.DATALOADER.NUM_INSTANCE
    while True:
        yield {"images": images.clone(), "targets": targets}
