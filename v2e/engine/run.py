"""A complete training or evaluation run, as executed by each of its processes."""

import logging
from contextlib import nullcontext
from pathlib import Path

from fastreid.config import CfgNode
from fastreid.utils import comm

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.config import complete_config
from v2e.engine.fine_tuning import inherit_model_settings
from v2e.engine.trainer import Trainer
from v2e.errors import ConfigError
from v2e.evaluation.evaluator import resolve_trainer_class
from v2e.evaluation.results import Results
from v2e.evaluation.run_directory import CONFIG_FILE, find_resume_checkpoint, open_run_directory, write_evaluation
from v2e.evaluation.standalone import evaluate_checkpoint, inherit_input_size
from v2e.io.files import write_text

logger = logging.getLogger(__name__)


def run(cfg: CfgNode, eval_only: bool = False, resume: bool = False, trainer: type[Trainer] | None = None) -> Results:
    """Train and evaluate a model, as `v2e train` does, and write the results to OUTPUT_DIR.

    Args:
        cfg: a config from `load_config`, or from fast-reid's `get_cfg`.
        eval_only: whether to evaluate MODEL.WEIGHTS without training.
        resume: whether to continue from the checkpoint in OUTPUT_DIR, if there is one.
        trainer: a subclass of `Trainer`. By default, that of a loaded plugin, or else `Trainer` itself.

    Returns:
        The content of results.json: the metrics in percent, by test set name.

    Raises:
        ConfigError: a setting is invalid, or differs from that of the resumed run.
        DatasetError: the data is missing or inconsistent, or a test set has identities that are used in training.
        DirectoryLockedError: another process is writing to OUTPUT_DIR.
        InvalidArgumentError: OUTPUT_DIR contains checkpoints that are not resumed, or `trainer` is not a subclass of
            `Trainer`.
        TrainingDivergedError: a loss is not finite.

    Example:
        results = run(load_config("projects/V2E/configs/market1501.yml"), resume=True)
    """
    cfg = complete_config(cfg)
    trainer_class = resolve_trainer_class(trainer) or Trainer
    with open_run_directory(cfg.OUTPUT_DIR) if comm.is_main_process() else nullcontext():
        if eval_only:
            return _evaluate_weights(cfg, trainer_class)
        find_resume_checkpoint(cfg.OUTPUT_DIR, resume)  # rejects another run's directory before any slow work
        trainer_instance = trainer_class(cfg)
        trainer_instance.resume_or_load(resume)
        return trainer_instance.train()


def _evaluate_weights(cfg: CfgNode, trainer_class: type[Trainer]) -> Results:
    if not cfg.MODEL.WEIGHTS:
        raise ConfigError("`eval_only` requires weights. Set MODEL.WEIGHTS path/to/model_final.pth.")
    output_directory = Path(cfg.OUTPUT_DIR)
    weights_path = Path(cfg.MODEL.WEIGHTS).expanduser()
    checkpoint = Checkpoint.read(weights_path)
    cfg = inherit_input_size(checkpoint, inherit_model_settings(cfg))
    evaluation = evaluate_checkpoint(checkpoint, cfg, trainer_class)
    if comm.is_main_process():
        logger.info(evaluation)
        write_evaluation(evaluation, output_directory, weights_path, cfg)
        config_path = output_directory / CONFIG_FILE
        if not config_path.exists():  # the config of a training run is preserved
            write_text(config_path, cfg.dump())
    return evaluation.results
