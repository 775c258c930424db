"""The config keys and input files that determine the weights of a training run."""

from collections.abc import Mapping
from pathlib import Path

from fastreid.config import CfgNode

from v2e.config import diff_configs, flatten_config, redact_config_paths
from v2e.data.datasets import TrainingSet
from v2e.utils.hashing import compute_digest, compute_file_sha256

# Prefixes of the keys that do not affect the weights.
RUNTIME_KEYS = (
    "TEST.",
    "OUTPUT_DIR",
    "CUDNN_BENCHMARK",
    "INPUT.SIZE_TEST",
    "MODEL.DEVICE",
    "MODEL.LEGACY_KEYS",  # a resumed run takes them from its checkpoint
    "DATASETS.TESTS",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.CACHE_FRACTION",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.COMPILE",
    "SOLVER.RESUME_MINUTES",
)
INITIAL_WEIGHTS_KEYS = ("MODEL.WEIGHTS", "MODEL.BACKBONE.PRETRAIN", "MODEL.BACKBONE.PRETRAIN_PATH")
# The trainer infers each of these from the dataset if it is 0.
DATASET_SIZE_KEYS = ("MODEL.HEADS.NUM_CLASSES", "MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES")


def find_changed_settings(saved_cfg: CfgNode, cfg: CfgNode) -> dict[str, str]:
    """Return a description, by key, of each difference that would change the weights.

    A key of DATASET_SIZE_KEYS that is 0 in `cfg` is not a difference.
    """
    description_by_key = diff_configs(redact_config_paths(saved_cfg), redact_config_paths(cfg))
    settings = flatten_config(cfg)
    return {
        key: description
        for key, description in description_by_key.items()
        if not key.startswith(RUNTIME_KEYS) and not (key in DATASET_SIZE_KEYS and settings[key] == 0)
    }


def compute_input_digests(cfg: CfgNode, dataset: TrainingSet | None) -> dict[str, str]:
    """Return the digests of the initial weights file ("start"), if it exists, and of `dataset` ("data")."""
    backbone_cfg = cfg.MODEL.BACKBONE
    weights_path = Path(cfg.MODEL.WEIGHTS or (backbone_cfg.PRETRAIN_PATH if backbone_cfg.PRETRAIN else "")).expanduser()
    digests = {}
    if weights_path.is_file():
        digests["start"] = compute_file_sha256(weights_path)[:16]
    if dataset is not None:
        digests["data"] = dataset.digest
    return digests


def compute_recipe_digest(cfg: CfgNode, input_digests: Mapping[str, str]) -> str:
    """Return a digest that is equal for runs that differ only in SEED and RUNTIME_KEYS."""
    settings = flatten_config(redact_config_paths(cfg))
    recipe = {key: value for key, value in settings.items() if not key.startswith(RUNTIME_KEYS) and key != "SEED"}
    return compute_digest(recipe, cfg.TEST.PRECISE_BN.ENABLED, dict(input_digests))
