"""Evaluation without training: of a checkpoint, an ONNX export, a pretrained model or a feature file."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastreid.config import CfgNode

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.checkpoints.run_signature import compute_recipe_digest
from v2e.checkpoints.state_loading import restore_model
from v2e.config import (
    apply_overrides,
    copy_config_values,
    create_default_config,
    flatten_config,
    get_overridden_keys,
    parse_config,
    redact_config_paths,
)
from v2e.data.datasets import load_test_sets
from v2e.data.datasets.build import VALIDATION_SET_NAME
from v2e.errors import ConfigError, InvalidArgumentError, format_truncated_list
from v2e.evaluation.evaluator import ScorerEvaluator, TrainerClass
from v2e.evaluation.feature_files import read_feature_file
from v2e.evaluation.features import create_embedding_lookup
from v2e.evaluation.leakage import validate_held_out, validate_validation_size
from v2e.evaluation.method import EvaluationMethod
from v2e.evaluation.provenance import Provenance
from v2e.evaluation.results import Evaluation
from v2e.evaluation.run_directory import CONFIG_FILE
from v2e.evaluation.scoring import build_default_scorers, score_embeddings
from v2e.inference.backends.onnx_model import OnnxModel
from v2e.inference.factory import load
from v2e.modeling import build_model
from v2e.utils.paths import PathLike, read_text

logger = logging.getLogger(__name__)

# The config keys that still apply when the embeddings cannot be changed.
RANKING_KEY_PREFIXES = ("TEST.METRIC", "TEST.AQE.", "TEST.RERANK.", "TEST.ROC.", "DATASETS.", "MODEL.DEVICE")


def restore_dataset_paths(checkpoint: Checkpoint) -> CfgNode:
    """Return the checkpoint's config, with its redacted dataset paths restored from the config.yaml beside it."""
    cfg = checkpoint.config
    assert cfg is not None
    config_path = Path(checkpoint.source).with_name(CONFIG_FILE)
    if config_path.is_file():
        run_cfg = parse_config(read_text(config_path), str(config_path))
        if redact_config_paths(run_cfg.DATASETS) == cfg.DATASETS:
            return copy_config_values(cfg, run_cfg, flatten_config(run_cfg.DATASETS, "DATASETS."))
    return cfg


def inherit_input_size(checkpoint: Checkpoint, cfg: CfgNode) -> CfgNode:
    """Return `cfg` with the input size and crop of the checkpoint, except for the keys that the user set."""
    saved_cfg = checkpoint.config
    if saved_cfg is None:
        return cfg
    size_keys = {key for key in flatten_config(cfg) if key.startswith(("INPUT.SIZE_", "INPUT.CROP."))}
    explicit_keys = get_overridden_keys(cfg)
    # A config with the checkpoint's training size and a different test size sets that test size deliberately.
    if cfg.INPUT.SIZE_TRAIN == saved_cfg.INPUT.SIZE_TRAIN != cfg.INPUT.SIZE_TEST:
        explicit_keys = explicit_keys | {"INPUT.SIZE_TEST"}
    resized_cfg = copy_config_values(cfg, saved_cfg, size_keys - explicit_keys)
    if resized_cfg.INPUT.SIZE_TEST != cfg.INPUT.SIZE_TEST:
        logger.info(
            f"Evaluating at the checkpoint's input size, {resized_cfg.INPUT.SIZE_TEST}. "
            "Override INPUT.SIZE_TEST to change it."
        )
    return resized_cfg


def evaluate_checkpoint(checkpoint: Checkpoint, cfg: CfgNode, trainer_class: TrainerClass | None = None) -> Evaluation:
    """Evaluate with the test sets and TEST settings of `cfg`, and the builders of `trainer_class` if it is given."""
    evaluator = trainer_class.select_evaluator() if trainer_class else ScorerEvaluator()
    test_sets = evaluator.load_test_sets(cfg)
    if VALIDATION_SET_NAME in cfg.DATASETS.TESTS and checkpoint.config is not None:
        validate_validation_size(checkpoint.config.DATASETS, cfg.DATASETS, checkpoint.source)
    validate_held_out(test_sets, checkpoint.metadata, checkpoint.source)
    model = restore_model(checkpoint, cfg, trainer_class.build_model if trainer_class else build_model)
    logger.info(f"Evaluating {checkpoint.source} on {cfg.MODEL.DEVICE}")
    evaluation = evaluator.evaluate_model(cfg, model, test_sets, checkpoint.metadata)
    evaluation.add_provenance(_get_checkpoint_provenance(checkpoint))
    return evaluation


def evaluate_inference_model(source: Path, overrides: Sequence[Any], device: str | None = None) -> Evaluation:
    """Evaluate an ONNX export or a pretrained model. Neither has a config."""
    model = load(source, device)
    run_info: dict[str, Any] = model.export_metadata.get("run", {}) if isinstance(model, OnnxModel) else {"flip": False}
    default_datasets = run_info.get("datasets") or {"NAMES": list(model.metadata.trained_on), "TESTS": []}
    cfg = _create_ranking_config(default_datasets, overrides, source)
    test_sets = load_test_sets(cfg)
    validate_held_out(test_sets, model.metadata, source)
    paths = sorted({sample.path for test_set in test_sets for sample in test_set.samples})
    method = replace(EvaluationMethod.from_config(cfg), flip=run_info.get("flip"), size=tuple(model.input_size))
    get_embeddings = create_embedding_lookup(paths, model.embed(paths, progress=True))
    evaluation = score_embeddings(get_embeddings, test_sets, method, build_default_scorers(cfg))
    evaluation.add_provenance(Provenance.from_source(source, run_info.get("seed"), run_info.get("recipe")))
    return evaluation


def evaluate_feature_file(path: PathLike, overrides: Sequence[Any]) -> Evaluation:
    """Evaluate an .npz file with the arrays "vectors" [N, D] and "paths" [N]."""
    cfg = _create_ranking_config({"NAMES": [], "TESTS": []}, overrides, path)
    feature_file = read_feature_file(path)
    test_sets = load_test_sets(cfg)
    method = replace(EvaluationMethod.from_config(cfg), flip=None, size=None)
    evaluation = score_embeddings(
        feature_file.match_test_sets(test_sets), test_sets, method, build_default_scorers(cfg)
    )
    evaluation.add_provenance(Provenance.from_source(path))
    return evaluation


def _get_checkpoint_provenance(checkpoint: Checkpoint) -> Provenance:
    if checkpoint.config is None or not checkpoint.was_written_by_v2e:
        return Provenance.from_source(checkpoint.source)
    recipe_digest = compute_recipe_digest(checkpoint.config, checkpoint.metadata.input_digests)
    return Provenance.from_source(checkpoint.source, checkpoint.config.SEED, recipe_digest)


def _create_ranking_config(default_datasets: dict[str, Any], overrides: Sequence[Any], source: PathLike) -> CfgNode:
    """Return the default config with `overrides`, which may affect only the test sets and the ranking."""
    cfg = apply_overrides(create_default_config(), ["DATASETS", default_datasets])
    cfg = apply_overrides(cfg, overrides)
    ignored_keys = [key for key in overrides[::2] if not key.startswith(RANKING_KEY_PREFIXES)]
    if ignored_keys:
        raise ConfigError(
            f"The embeddings of {source} are fixed, so {format_truncated_list(ignored_keys)} can have no effect."
        )
    if not (cfg.DATASETS.NAMES or cfg.DATASETS.TESTS):
        raise InvalidArgumentError(f"{source} does not name a test set. Pass `datasets`.")
    return cfg
