"""Completes and validates the model's settings before a training run reads any data."""

from collections.abc import Callable

from fastreid.config import CfgNode
from torch import nn

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.checkpoints.migrations import inherit_legacy_keys
from v2e.evaluation.run_directory import find_resume_checkpoint
from v2e.modeling.backbones.timm_options import find_configured_keys
from v2e.modeling.validation.applied_losses import reject_unapplied_losses
from v2e.modeling.validation.ignored_keys import find_checked_keys


def prepare_model_config(cfg: CfgNode, build_model: Callable[[CfgNode], nn.Module]) -> CfgNode:
    """Return `cfg` with the MODEL.LEGACY_KEYS of the checkpoint that the run resumes or explains.

    Raises:
        ConfigError: a new run names a loss that its model never applies.
    """
    resume_path = find_resume_checkpoint(cfg.OUTPUT_DIR, resume=True)
    explain_cfg = cfg.MODEL.V2E.EXPLAIN
    checkpoint_path = resume_path or (explain_cfg.ENABLED and explain_cfg.FROZEN_TARGET and cfg.MODEL.WEIGHTS)
    if checkpoint_path and (find_checked_keys(cfg) or find_configured_keys(cfg)):
        cfg = inherit_legacy_keys(cfg, Checkpoint.read(checkpoint_path).config or cfg)
    if resume_path is None:
        reject_unapplied_losses(cfg, build_model)
    return cfg
