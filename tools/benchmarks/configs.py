"""The configs and checkpoints that the benchmarks run. Weights are random, which does not affect timing."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastreid.config import CfgNode

RESNET_CONFIG = "configs/AGReIDv2/bagtricks_R50.yml"
CLS_VIT_CONFIG = "configs/AGReIDv2/vit_cls.yml"
V2E_CONFIG = "projects/V2E/configs/agreid_v2.yml"
SINGLE_STREAM_CONFIG = "projects/V2E/configs/ablations/vit.yml"
STREAM_CONFIGS = {"one stream": SINGLE_STREAM_CONFIG, "three streams": V2E_CONFIG}


def load_benchmark_config(config_file: str, datasets_root: Path, *overrides: object) -> "CfgNode":
    """Load `config_file` with AG-ReID.v2's head sizes, and point FASTREID_DATASETS at `datasets_root`."""
    from v2e.config import load_config

    os.environ["FASTREID_DATASETS"] = str(datasets_root)
    base_overrides = [
        *("MODEL.HEADS.NUM_CLASSES", 807, "MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", 88),
        *("MODEL.BACKBONE.PRETRAIN", False, "TEST.FLIP.ENABLED", False, "OUTPUT_DIR", str(datasets_root / "run")),
    ]
    return load_config(config_file, [*base_overrides, *overrides])


def write_random_checkpoint(cfg: "CfgNode", work_directory: Path) -> Path:
    from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
    from v2e.modeling import build_model

    path = work_directory / "model.pth"
    Checkpoint(collect_weights(build_model(cfg)), cfg).write(path)
    return path


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
