"""The trainer for all models."""

import logging
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.engine import DefaultTrainer, HookBase, TrainerBase
from fastreid.engine.hooks import LRScheduler
from fastreid.evaluation.testing import flatten_results_dict
from fastreid.utils import comm
from fastreid.utils.events import EventStorage, EventWriter, JSONWriter, TensorboardXWriter
from fastreid.utils.precision_bn import update_bn_stats
from torch import nn

from v2e.checkpoints.checkpoint import Checkpoint, collect_weights, digest_weights
from v2e.checkpoints.metadata import Metadata
from v2e.checkpoints.run_signature import INITIAL_WEIGHTS_KEYS, compute_recipe_digest
from v2e.checkpoints.state_loading import load_initial_weights, restore_model, validate_plugins
from v2e.compat.patches import use_torch_data_loader
from v2e.compat.registry import BUILTIN_PRIORITY, get_module_priority
from v2e.config import apply_overrides, complete_config, copy_config_values
from v2e.data.datasets import TrainingSet, load_test_sets, load_training_set
from v2e.data.image_cache import move_batch_to_device
from v2e.data.loader import TrainLoader
from v2e.engine import hooks, upstream_adapters
from v2e.engine.checkpointer import Checkpointer, validate_same_run
from v2e.engine.fine_tuning import add_pseudo_labels, inherit_model_settings
from v2e.engine.lr_scheduler import LearningRateSchedule, PerStepScheduler
from v2e.engine.model_config import prepare_model_config
from v2e.engine.optimizer import build_optimizer
from v2e.engine.run_metadata import create_run_metadata, finalize_metadata, inherit_metadata
from v2e.engine.run_summary import log_run_summary
from v2e.engine.train_step import TrainingStep
from v2e.errors import ConfigError, InvalidArgumentError
from v2e.evaluation.evaluator import DelegatingEvaluator, Evaluator, ScorerEvaluator, UpstreamEvaluator
from v2e.evaluation.features import FeatureExtractor
from v2e.evaluation.leakage import select_held_out, validate_held_out, validate_validation_size
from v2e.evaluation.method import EvaluationMethod
from v2e.evaluation.provenance import Provenance
from v2e.evaluation.results import Evaluation, Results
from v2e.evaluation.run_directory import (
    CONFIG_FILE,
    FINAL_CHECKPOINT_FILE,
    METRICS_FILE,
    RESUME_CHECKPOINT_FILE,
    find_resume_checkpoint,
    truncate_metrics_file,
)
from v2e.evaluation.scorers.base import Scorer
from v2e.evaluation.scoring import build_model_scorers
from v2e.evaluation.upstream_adapters import RetrievalEvaluator, TestLoader
from v2e.io.files import write_text
from v2e.modeling.build import build_model, get_configured_interface
from v2e.modeling.interface import get_model_interface
from v2e.utils.logging import attach_upstream_log_handlers

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """fast-reid's DefaultTrainer, with support for torch 2 and the CPU.

    A subclass may override `test` and every `build_*` method. Evaluation is delegated to the `Evaluator` that
    `select_evaluator` returns.

    Args:
        cfg: a config from `load_config`, or from fast-reid's `get_cfg`.

    Raises:
        ConfigError: a setting is invalid.
        DatasetError: the training data or the test data is missing or inconsistent.
        InvalidArgumentError: an overridden builder returns an unsupported value.

    Example:
        trainer = Trainer(cfg)
        trainer.resume_or_load(resume=False)
        results = trainer.train()
    """

    def __init__(self, cfg: CfgNode) -> None:
        TrainerBase.__init__(self)  # DefaultTrainer.__init__ requires CUDA
        attach_upstream_log_handlers()
        cfg = inherit_model_settings(complete_config(cfg))
        EvaluationMethod.from_config(cfg)  # validates TEST.METRIC
        FeatureExtractor.validate_config(cfg)
        get_configured_interface(cfg).check_training_settings(cfg)
        cfg = prepare_model_config(cfg, self.build_model)
        _seed_generators(cfg.SEED)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

        with use_torch_data_loader():
            loader = self.build_train_loader(cfg)
        upstream_adapters.validate_train_loader(cfg, loader)
        self.dataset = loader.dataset if isinstance(loader.dataset, TrainingSet) else None
        self._model_evaluator = self.select_evaluator()
        # Loaded before any slow work, so that invalid test data fails now and not after training.
        self.test_sets = self._model_evaluator.load_test_sets(cfg, allow_empty=True)
        cfg = self.auto_scale_hyperparams(cfg, getattr(loader.dataset, "num_classes", 0))
        if self.dataset is not None:
            cfg = apply_overrides(cfg, ["MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", len(self.dataset.schema or ())])
        self.cfg = cfg
        self.output_dir = Path(cfg.OUTPUT_DIR)
        self.metadata = create_run_metadata(cfg, self.dataset)

        has_weights = bool(cfg.MODEL.WEIGHTS or find_resume_checkpoint(self.output_dir, resume=True))
        model = self.build_model(apply_overrides(cfg, ["MODEL.BACKBONE.PRETRAIN", False] if has_weights else []))
        get_model_interface(model).prepare_training(_compute_positive_rates(self.dataset), self._load_auxiliary_model)
        upstream_adapters.validate_shard_size(cfg, model)

        self.iters_per_epoch = max(1, len(loader.dataset) // cfg.SOLVER.IMS_PER_BATCH)
        self.max_epoch = cfg.SOLVER.MAX_EPOCH
        self.max_iter = self.max_epoch * self.iters_per_epoch
        self.start_epoch = 0
        self.start_iter = 0
        optimizer = upstream_adapters.call_optimizer_builder(lambda: self.build_optimizer(cfg, model))
        self._trainer = TrainingStep(cfg, model, loader, optimizer, self.max_iter)
        self.scheduler = upstream_adapters.normalize_schedulers(
            self.build_lr_scheduler(cfg, optimizer, self.iters_per_epoch)
        )
        self.warmup_iters = cfg.SOLVER.WARMUP_ITERS if "warmup_sched" in self.scheduler else 0
        self.delay_epochs = cfg.SOLVER.DELAY_EPOCHS
        stateful_schedulers = {
            name: scheduler for name, scheduler in self.scheduler.items() if hasattr(scheduler, "state_dict")
        }
        # These keywords are keys in resume.pth.
        self.checkpointer = Checkpointer(self, optimizer=optimizer, scaler=self.grad_scaler, **stateful_schedulers)
        self._is_state_loaded = False
        self._was_already_finished = False
        self._final_evaluation: Evaluation | None = None
        self.register_hooks(self.build_hooks())

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Build the network.

        Args:
            cfg: the config.

        Returns:
            The model of MODEL.META_ARCHITECTURE, on MODEL.DEVICE.
        """
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> Any:
        """Build the optimizer.

        Args:
            cfg: the config.
            model: the network to optimize.

        Returns:
            A torch optimizer. An override may also return fast-reid's pair (optimizer, parameter wrapper).
        """
        return build_optimizer(complete_config(cfg), model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer, iters_per_epoch: int) -> Any:
        """Build the learning rate schedulers.

        Args:
            cfg: the config.
            optimizer: the optimizer whose learning rates are scheduled.
            iters_per_epoch: the number of steps in an epoch.

        Returns:
            fast-reid's dict with the keys "lr_sched" and "warmup_sched". An override may also return one torch
            scheduler, which is stepped once per epoch.
        """
        scheduler = PerStepScheduler(LearningRateSchedule.from_config(cfg, iters_per_epoch), optimizer)
        return {"lr_sched": scheduler, "warmup_sched": scheduler}

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        """Build the training data loader.

        Args:
            cfg: the config.

        Returns:
            An iterable of batches, whose `dataset` attribute has a length and `num_classes`.

        Raises:
            DatasetError: a dataset in DATASETS.NAMES is missing or inconsistent.
        """
        cfg = complete_config(cfg)
        needs_attributes = get_configured_interface(cfg).learns_attributes(cfg)
        if cfg.MODEL.FINE_TUNE:
            return TrainLoader(cfg, add_pseudo_labels(cfg, load_training_set(cfg), needs_attributes))
        return TrainLoader(cfg, load_training_set(cfg, needs_attributes))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        """Build the data loader of one test set.

        Args:
            cfg: the config.
            dataset_name: the name or path of the test set.

        Returns:
            (loader, query count), as in fast-reid. The loader yields the queries before the gallery.

        Raises:
            InvalidArgumentError: `dataset_name` names a dataset with several protocols.
        """
        cfg = complete_config(cfg)
        test_set, *other_test_sets = load_test_sets(apply_overrides(cfg, ["DATASETS.TESTS", [dataset_name]]))
        if other_test_sets:
            raise InvalidArgumentError(
                f"`dataset_name` {dataset_name} has several protocols. Pass one of them, such as {test_set.name}."
            )
        return TestLoader(cfg, test_set), len(test_set.query)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str, output_dir: str | None = None) -> Any:
        """Build the data loader and the fast-reid evaluator of one test set.

        If a subclass overrides this method or `build_test_loader`, evaluation uses fast-reid's inference loop, and
        writes results.json without a report.

        Args:
            cfg: the config.
            dataset_name: the name or path of the test set.
            output_dir: unused; part of fast-reid's signature.

        Returns:
            (loader, DatasetEvaluator), as in fast-reid.
        """
        loader, query_count = cls.build_test_loader(cfg, dataset_name)
        return loader, RetrievalEvaluator(complete_config(cfg), query_count, output_dir)

    @classmethod
    def build_scorers(cls, cfg: CfgNode, model: nn.Module, metadata: Metadata) -> list[Scorer]:
        """Build the scorers. An override that appends a `Scorer` adds metrics and keeps v2e's report.

        Args:
            cfg: the config.
            model: the network to evaluate.
            metadata: the model's metadata, such as its attribute schema.

        Returns:
            The default scorers, followed by the model's `extra_scorers`.
        """
        return build_model_scorers(cfg, model, metadata)

    def build_hooks(self) -> list[HookBase]:
        """Build the hooks of the training loop.

        Returns:
            The hooks for layer freezing, progress logging, checkpointing and periodic evaluation. If
            `build_lr_scheduler` returns custom schedulers, fast-reid's LRScheduler hook precedes them.
        """
        solver = self.cfg.SOLVER
        scheduler_hooks = [] if self.schedule else [LRScheduler(self.optimizer, self.scheduler)]
        return [
            *scheduler_hooks,
            hooks.LayerFreezeHook(self.model, self.cfg.MODEL.FREEZE_LAYERS, solver.FREEZE_ITERS),
            hooks.ProgressHook(),
            hooks.CheckpointHook(solver.RESUME_MINUTES, solver.CHECKPOINT_PERIOD),
            hooks.EvaluationHook(self.cfg.TEST.EVAL_PERIOD),
        ]

    def build_writers(self) -> list[EventWriter]:
        """Build the metric writers, and discard the logged steps that a resumed run will repeat.

        Returns:
            The writers of metrics.json and of TensorBoard events.
        """
        metrics_path = self.output_dir / METRICS_FILE
        truncate_metrics_file(metrics_path, self.start_iter)
        return [JSONWriter(str(metrics_path)), TensorboardXWriter(str(self.output_dir), purge_step=self.start_iter + 1)]

    @staticmethod
    def auto_scale_hyperparams(cfg: CfgNode, num_classes: int) -> CfgNode:
        """Set the classifier size from the training data.

        Args:
            cfg: the config.
            num_classes: the number of training identities.

        Returns:
            A copy of `cfg` in which MODEL.HEADS.NUM_CLASSES is `num_classes` if it was 0.

        Raises:
            ConfigError: MODEL.HEADS.NUM_CLASSES is positive and less than `num_classes`.
        """
        configured_count = cfg.MODEL.HEADS.NUM_CLASSES
        if 0 < configured_count < num_classes:
            raise ConfigError(
                f"MODEL.HEADS.NUM_CLASSES is {configured_count}, but there are {num_classes} identities. Set it to 0."
            )
        return apply_overrides(cfg, ["MODEL.HEADS.NUM_CLASSES", configured_count or num_classes])

    @classmethod
    def select_evaluator(cls) -> Evaluator:
        """Select the evaluator that honors the overrides of this class.

        Returns:
            A `DelegatingEvaluator` if `test` is overridden; otherwise an `UpstreamEvaluator` if `build_evaluator` or
            `build_test_loader` is; otherwise a `ScorerEvaluator`.
        """
        return _create_evaluator(cls, _find_evaluation_overrides(cls))

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module) -> Results:
        """Evaluate a model and log the results. Writes no file.

        Args:
            cfg: the config, which names the test sets.
            model: the network to evaluate.

        Returns:
            The metrics by test set name. Empty in all processes but the main one.

        Raises:
            DatasetError: a test set is missing or cannot be scored.
        """
        attach_upstream_log_handlers()
        overrides = _find_evaluation_overrides(cls)
        # An overriding `test` may call this one, which must not call back into it.
        evaluator = _create_evaluator(cls, overrides - {"test"})
        evaluation = evaluator.evaluate_model(complete_config(cfg), model, None, Metadata())
        if evaluation.results and "test" not in overrides:  # the caller of an override logs its results
            logger.info(evaluation)
        return evaluation.results

    def resume_or_load(self, resume: bool = True) -> None:
        """Resume from the checkpoint in OUTPUT_DIR, or else load MODEL.WEIGHTS if it is set.

        Args:
            resume: whether to resume if OUTPUT_DIR contains resume.pth or model_final.pth.

        Raises:
            InvalidArgumentError: OUTPUT_DIR contains checkpoints that are not resumed.
            ConfigError: the checkpoint in OUTPUT_DIR has different settings or initial weights.
            DatasetError: that checkpoint has different training data, or MODEL.WEIGHTS was trained on this run's
                validation identities.
            ModelError: MODEL.WEIGHTS does not fit the model.
        """
        self._is_state_loaded = True
        resume_path = find_resume_checkpoint(self.output_dir, resume)
        if resume_path is not None:
            self._resume_run(Checkpoint.read(resume_path), is_finished=resume_path.name == FINAL_CHECKPOINT_FILE)
        elif self.cfg.MODEL.WEIGHTS:
            self._load_initial_checkpoint(Checkpoint.read(self.cfg.MODEL.WEIGHTS))
        schema = self.metadata.schema
        if schema:  # after loading, because the initial weights contain the attribute groups of their training data
            get_model_interface(self.model).group_attributes([attribute.group for attribute in schema.attributes])

    def train(self) -> Results:
        """Train until the last epoch, write model_final.pth, and evaluate it.

        Returns:
            The metrics by test set name, as written to results.json.

        Raises:
            DatasetError: a test set has identities that are used in training.
            TrainingDivergedError: a loss is not finite.
            TrainingInterrupted: SIGINT or SIGTERM was received, and resume.pth was saved.
        """
        if not self._is_state_loaded:
            self.resume_or_load(resume=False)
        self.test_sets = select_held_out(self.cfg, self.test_sets, self.metadata)
        if self._was_already_finished:
            logger.info(f"The run in {self.output_dir} has finished. Evaluating its model.")
        else:
            self._model_evaluator.run_smoke_test(self.cfg, self.model, self.test_sets)
            log_run_summary(self, self._trainer.dtype)
        # This is also a barrier: every process has read the directory before the main process writes to it.
        if len(set(comm.all_gather((self.start_iter, self._was_already_finished)))) > 1:
            raise InvalidArgumentError(
                f"The machines have different checkpoints in OUTPUT_DIR {self.output_dir}. "
                "Copy those of machine 0 to the others."
            )
        if comm.is_main_process():
            write_text(self.output_dir / CONFIG_FILE, self.cfg.dump())

        self.iter = self.start_iter
        self.epoch = max(0, min(self.start_epoch, self.max_epoch - 1))
        with EventStorage(self.start_iter) as self.storage:
            self.before_train()
            try:
                for epoch in range(self.start_epoch, self.max_epoch):
                    self._run_epoch(epoch)
                self._final_evaluation = self._finalize_model(should_save=not self._was_already_finished)
            finally:
                self.after_train()

        evaluation = self._final_evaluation  # after_train may have replaced it
        if comm.is_main_process():
            (self.output_dir / RESUME_CHECKPOINT_FILE).unlink(missing_ok=True)
            recipe_digest = compute_recipe_digest(self.cfg, self.metadata.input_digests)
            final_path = self.output_dir / FINAL_CHECKPOINT_FILE
            evaluation.add_provenance(Provenance.from_source(final_path, self.cfg.SEED, recipe_digest))
            evaluation.write_files(self.output_dir, self.output_dir / METRICS_FILE)
        return evaluation.results

    def after_train(self) -> None:
        """Call each hook's `after_train`. If one changes the weights, as EMA does, save and evaluate them again."""
        self.storage.iter = self.iter
        # A run that had finished before it was resumed has no hook state to restore, so its model must not change.
        accepts_new_weights = self._final_evaluation is not None and not self._was_already_finished
        # ProgressHook runs last, because it closes the writers.
        for hook in sorted(self._hooks, key=lambda hook: isinstance(hook, hooks.ProgressHook)):
            if not (accepts_new_weights and _may_run_user_code(hook)):
                hook.after_train()
                continue
            previous_digest = digest_weights(collect_weights(self.model))
            hook.after_train()
            if any(comm.all_gather(digest_weights(collect_weights(self.model)) != previous_digest)):
                logger.info(f"{type(hook).__name__}.after_train changed the weights. Saving and evaluating them.")
                _broadcast_tensors(self.model.parameters())
                self._final_evaluation = self._finalize_model(should_save=True)

    def run_step(self) -> None:
        """Set the learning rates for step `self.iter`, and run that optimization step."""
        if self.schedule:
            self.scheduler["lr_sched"].set_step(self.iter)
        super().run_step()

    def evaluate(self) -> Evaluation:
        """Evaluate the current weights, and log the metrics. Call it in every process, during `train`.

        Returns:
            The evaluation, whose `results` has the metrics by test set name.
        """
        self._broadcast_buffers()
        evaluation = self._model_evaluator.evaluate_model(self.cfg, self.model, self.test_sets, self.metadata)
        if comm.is_main_process():
            logger.info(evaluation)
        for test_set_name, metrics in evaluation.results.items():
            scalars = {key: value for key, value in metrics.items() if isinstance(value, (int, float))}
            self.storage.put_scalars(**flatten_results_dict({test_set_name: scalars}), smoothing_hint=False)
        return evaluation

    @property
    def data_loader(self) -> Any:
        """The training loader. If a hook assigns another, it supplies the batches from the next step on."""
        return self._trainer.data_loader

    @data_loader.setter
    def data_loader(self, loader: Any) -> None:
        self._trainer.data_loader = loader

    @property
    def schedule(self) -> LearningRateSchedule | None:
        """The learning rate schedule, or None if `build_lr_scheduler` returned custom schedulers."""
        return getattr(self.scheduler["lr_sched"], "schedule", None)

    @property
    def learning_rate(self) -> float:
        """The scheduled base learning rate. With custom schedulers, that of the largest parameter group."""
        if self.schedule:
            return self.schedule.compute_learning_rate(self.cfg.SOLVER.BASE_LR, self.iter)
        return max(self.optimizer.param_groups, key=lambda group: len(group["params"]))["lr"]

    @property
    def is_compiled(self) -> bool:
        """Whether the training step runs through torch.compile."""
        return getattr(self._trainer.forward, "compiled", None) is not None

    def read_metrics(self) -> dict[str, float]:
        """Read the training metrics from the device, which waits for it. Call it in every process.

        Returns:
            The mean losses since the previous call, with the gradient norm, loss scale and peak memory where they
            apply. Empty if no step has run since then.

        Raises:
            TrainingDivergedError: a loss is not finite.
        """
        return self._trainer.read_metrics()

    def save_for_resume(self, steps_done: int) -> None:
        """Write resume.pth. Call it in every process.

        Args:
            steps_done: the number of completed steps.

        Raises:
            TrainingDivergedError: a loss is not finite. The previous checkpoint is kept.
        """
        self.read_metrics()
        self.checkpointer.save(Path(RESUME_CHECKPOINT_FILE).stem, step=steps_done)

    def _load_auxiliary_model(self, config_file: str, weights: str) -> nn.Module:
        """Load another checkpoint, such as a distillation teacher, on this run's device."""
        checkpoint = Checkpoint.read(weights).resolve_config(config_file)
        return restore_model(checkpoint, apply_overrides(checkpoint.config, ["MODEL.DEVICE", self.cfg.MODEL.DEVICE]))

    def _resume_run(self, checkpoint: Checkpoint, is_finished: bool) -> None:
        validate_same_run(checkpoint, self.cfg, self.metadata.input_digests)
        extra_state = self.checkpointer.restore_state(checkpoint)
        # Later checkpoints must still record the initial weights that the run actually started from.
        if self.metadata.input_digests.get("start") != checkpoint.metadata.input_digests.get("start"):
            self.cfg = copy_config_values(self.cfg, checkpoint.config, INITIAL_WEIGHTS_KEYS)
        self.metadata = checkpoint.metadata
        self._was_already_finished = is_finished
        self.start_iter = self.max_iter if is_finished else extra_state["step"]
        self.start_epoch = self.start_iter // self.iters_per_epoch
        if not is_finished:
            logger.info(f"Resuming after step {self.start_iter} of {self.max_iter}.")

    def _load_initial_checkpoint(self, checkpoint: Checkpoint) -> None:
        validate_plugins(checkpoint, self.cfg)
        # Validation scores and the match threshold are valid only on identities that were never used in training.
        if checkpoint.config is not None:
            validate_validation_size(checkpoint.config.DATASETS, self.cfg.DATASETS, checkpoint.source)
        if self.dataset is not None and self.dataset.validation is not None:
            validate_held_out([self.dataset.validation], checkpoint.metadata, checkpoint.source)
        load_initial_weights(checkpoint, self.model, self.cfg)
        self.metadata = inherit_metadata(self.metadata, checkpoint.metadata, self.cfg, self.dataset)

    def _run_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.before_epoch()
        while self.iter < (epoch + 1) * self.iters_per_epoch:
            self.before_step()
            self.run_step()
            self.after_step()
            self.iter += 1
        self.after_epoch()

    def _finalize_model(self, should_save: bool) -> Evaluation:
        """Write model_final.pth if `should_save`, and evaluate the model."""
        self.storage.iter = self.iter
        if should_save:
            self.read_metrics()  # raises if a loss is not finite
            if self.cfg.TEST.PRECISE_BN.ENABLED:
                self._update_precise_batch_norm()
            self._broadcast_buffers()
            if self.dataset is not None:
                extractor = FeatureExtractor(self.cfg, self.model)
                self.metadata = finalize_metadata(self.metadata, self.dataset, self.cfg.DATASETS.NAMES, extractor)
            self.checkpointer.save(Path(FINAL_CHECKPOINT_FILE).stem)
        return self.evaluate()

    def _update_precise_batch_norm(self) -> None:
        options = self.cfg.TEST.PRECISE_BN
        with use_torch_data_loader():
            loader = self.build_train_loader(apply_overrides(self.cfg, ["DATASETS.NAMES", [options.DATASET]]))
        batches = upstream_adapters.iterate_training_batches(loader, 0)
        device_batches = (move_batch_to_device(batch, self._trainer.device) for batch in batches)
        float_batches = ({**batch, "images": batch["images"].float()} for batch in device_batches)
        update_bn_stats(self.model.train(), float_batches, options.NUM_ITER)

    def _broadcast_buffers(self) -> None:
        """Give every process the batch norm statistics of the main process, which are the ones that are saved."""
        _broadcast_tensors(self.model.buffers())


# The implementations that a subclass may replace to customize evaluation.
_DEFAULT_EVALUATION_METHODS = {
    name: vars(Trainer)[name].__func__ for name in ("test", "build_evaluator", "build_test_loader")
}


def _find_evaluation_overrides(trainer_class: type[Trainer]) -> set[str]:
    """Return the names in _DEFAULT_EVALUATION_METHODS that `trainer_class` overrides."""
    return {
        name
        for name, default_function in _DEFAULT_EVALUATION_METHODS.items()
        if getattr(getattr(trainer_class, name), "__func__", None) is not default_function
    }


def _create_evaluator(trainer_class: type[Trainer], overrides: set[str]) -> Evaluator:
    if "test" in overrides:
        return DelegatingEvaluator(trainer_class.test)
    if overrides:
        return UpstreamEvaluator(trainer_class.build_evaluator)
    return ScorerEvaluator(trainer_class.build_scorers)


def _compute_positive_rates(dataset: TrainingSet | None) -> torch.Tensor | None:
    """Return the fraction of positive labels for each attribute, or 0.5 for an attribute without labels."""
    if dataset is None or dataset.attributes is None:
        return None
    return torch.from_numpy(dataset.attributes).float().nanmean(0).nan_to_num(0.5)


def _broadcast_tensors(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite `tensors` with those of the main process."""
    if comm.get_world_size() > 1:
        for tensor in tensors:
            torch.distributed.broadcast(tensor.detach(), 0)


def _may_run_user_code(hook: HookBase) -> bool:
    """Return whether `hook` is defined outside v2e. fast-reid's hooks run user code through callbacks."""
    return get_module_priority(type(hook).__module__) != BUILTIN_PRIORITY


def _seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
