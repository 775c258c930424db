"""Migrates checkpoints that earlier releases of v2e and fast-reid wrote to the current format."""

import re
from typing import Any

from fastreid.config import CfgNode
from torch import Tensor

from v2e.checkpoints.metadata import collect_training_splits
from v2e.config import apply_overrides, diff_configs
from v2e.modeling.backbones.timm_options import find_configured_keys
from v2e.modeling.validation.ignored_keys import find_checked_keys
from v2e.structures.threshold import MatchThreshold

# (Pattern, replacement) for the state-dict keys in fast-reid's model zoo that predate its current head.
MODEL_ZOO_RENAMES = (
    (re.compile(r"\.bnneck\.(?=[a-z])"), ".bottleneck.0."),
    (re.compile(r"\.classifier\.weight$"), ".weight"),
)
# Galleries and exports store this text as the threshold's source, so it must not change.
FORMAT_1_CALIBRATE_SOURCE = "the folder that was given to `v2e calibrate`"


def migrate_format_1_content(content: dict[str, Any], cfg: CfgNode) -> dict[str, Any]:
    """Add the fields of format 2, which otherwise differs only in that it keeps a user's custom config keys."""
    trained_on = content.get("trained_on") or collect_training_splits(cfg)  # early format 1 files lack it
    calibration = content.get("calibration")
    if calibration is not None:
        calibration = _infer_threshold_source(MatchThreshold.from_dict(calibration), cfg).to_dict()
    return {**content, "trained_on": trained_on, "calibration": calibration}


def migrate_format_2_config(cfg: CfgNode) -> CfgNode:
    """List in MODEL.LEGACY_KEYS the settings that timm backbones ignored before format 3, and now apply or reject."""
    keys = find_configured_keys(cfg)
    return apply_overrides(cfg, ["MODEL.LEGACY_KEYS", keys]) if keys else cfg


def inherit_legacy_keys(cfg: CfgNode, trained_cfg: CfgNode) -> CfgNode:
    """Return `cfg` with each setting that it shares with `trained_cfg` handled as it was in that training run."""
    legacy_keys = {*trained_cfg.MODEL.LEGACY_KEYS, *find_checked_keys(trained_cfg)}
    changed_keys = diff_configs(trained_cfg, cfg).keys()
    keys = legacy_keys - changed_keys
    return apply_overrides(cfg, ["MODEL.LEGACY_KEYS", sorted(keys)])


def rename_model_zoo_keys(weights: dict[str, Tensor], model_keys: set[str]) -> dict[str, Tensor]:
    """Return `weights` with MODEL_ZOO_RENAMES applied to each key that is not in `model_keys`."""
    renamed_weights = {}
    for key, tensor in weights.items():
        for pattern, replacement in MODEL_ZOO_RENAMES:
            if key not in model_keys:
                key = pattern.sub(replacement, key)
        renamed_weights[key] = tensor
    return renamed_weights


def migrate_gem_pooling_config(cfg: CfgNode, weights: dict[str, Tensor]) -> CfgNode:
    """Select GeM with a trainable exponent if `weights` has one.

    The model zoo's files store a trained exponent, although their configs now name the layer with a fixed one.
    """
    has_trained_exponent = any(key.endswith(".pool_layer.p") for key in weights)
    if has_trained_exponent and cfg.MODEL.HEADS.POOL_LAYER == "GeneralizedMeanPooling":
        return apply_overrides(cfg, ["MODEL.HEADS.POOL_LAYER", "GeneralizedMeanPoolingP"])
    return cfg


def _infer_threshold_source(threshold: MatchThreshold, cfg: CfgNode) -> MatchThreshold:
    """Attribute `threshold` to training if its identity count fits the validation set, else to `v2e calibrate`."""
    validation_count = cfg.DATASETS.VALIDATION_IDENTITIES
    if 0.9 * validation_count <= threshold.identity_count <= validation_count:
        from v2e.data.datasets import includes_public_dataset  # the dataset readers are slow to import

        return threshold.with_source(cfg.DATASETS.NAMES, includes_public_dataset(cfg.DATASETS.NAMES))
    return threshold.with_source([FORMAT_1_CALIBRATE_SOURCE], is_public=False)
