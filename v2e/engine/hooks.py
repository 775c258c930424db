"""The hooks of the training loop: progress logging, layer freezing, checkpointing and periodic evaluation."""

import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from types import FrameType
from typing import Any

from fastreid.engine import HookBase
from fastreid.utils import comm
from torch import nn
from tqdm import tqdm

from v2e.data.loader import TrainLoader
from v2e.errors import ConfigError, create_unknown_name_error

logger = logging.getLogger(__name__)

# Metrics are read from the device, and processes agree on whether to save, once in this many steps.
SYNC_INTERVAL_STEPS = 20
LOG_INTERVAL_SECONDS = 60
LOG_FORMAT_BY_METRIC = {
    "total_loss": "loss {:.3f}",
    "cls_accuracy": "accuracy {:.0%}",
    "grad_norm": "gradient norm {:.3g}",
}


class TrainingInterrupted(KeyboardInterrupt):
    """Training received a signal, saved resume.pth and stopped."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class ProgressHook(HookBase):
    """Reads the metrics periodically, and sends them to the writers, a progress bar and one log line per epoch.

    If there is no terminal for the progress bar, it also logs a line every LOG_INTERVAL_SECONDS.
    """

    def __init__(self) -> None:
        self.unlogged_metrics: dict[str, list[float]] = defaultdict(list)

    def before_train(self) -> None:
        trainer = self.trainer
        self.writers = trainer.build_writers() if comm.is_main_process() else []
        self.start_time = time.monotonic()
        self.last_log_time = self.start_time
        disable = None if comm.is_main_process() else True  # with None, tqdm shows the bar only on a terminal
        self.progress_bar = tqdm(
            total=trainer.max_iter, initial=trainer.iter, unit="step", leave=False, disable=disable
        )

    def after_step(self) -> None:
        trainer = self.trainer
        self.progress_bar.update()
        completed_steps = trainer.iter + 1
        is_epoch_end = completed_steps % trainer.iters_per_epoch == 0
        if completed_steps % SYNC_INTERVAL_STEPS and not is_epoch_end:
            return
        metrics = trainer.read_metrics()
        learning_rate = trainer.learning_rate
        trainer.storage.put_scalars(**metrics, lr=learning_rate, smoothing_hint=False)
        for name, value in metrics.items():
            self.unlogged_metrics[name].append(value)
        self.progress_bar.set_postfix(epoch=f"{trainer.epoch + 1}/{trainer.max_epoch}", loss=metrics["total_loss"])
        if is_epoch_end or (self.progress_bar.disable and time.monotonic() - self.last_log_time > LOG_INTERVAL_SECONDS):
            self._log_progress(learning_rate)
        for writer in self.writers:
            writer.write()

    def after_train(self) -> None:
        self.progress_bar.close()
        for writer in self.writers:
            writer.write()
            writer.close()

    def _log_progress(self, learning_rate: float) -> None:
        trainer = self.trainer
        self.last_log_time = time.monotonic()
        elapsed_seconds = self.last_log_time - self.start_time
        completed_steps = trainer.iter + 1
        seconds_per_step = elapsed_seconds / (completed_steps - trainer.start_iter)
        fields = [f"epoch {completed_steps / trainer.iters_per_epoch:.4g}/{trainer.max_epoch}"]
        for name, template in LOG_FORMAT_BY_METRIC.items():
            if name in self.unlogged_metrics:
                fields.append(template.format(fmean(self.unlogged_metrics[name])))
        fields.append(f"lr {learning_rate:.1e}")
        fields.append(f"{trainer.cfg.SOLVER.IMS_PER_BATCH / seconds_per_step:.0f} images/s")
        if "peak_memory_gib" in self.unlogged_metrics:
            fields.append(f"peak memory {self.unlogged_metrics['peak_memory_gib'][-1]:.1f} GiB")
        fields.append(f"ETA {tqdm.format_interval(self._estimate_remaining_seconds(completed_steps, elapsed_seconds))}")
        logger.info("  ".join(fields))
        self.unlogged_metrics.clear()

    def _estimate_remaining_seconds(self, completed_steps: int, elapsed_seconds: float) -> float:
        """Extrapolate by cost and not by step count, because progressive resizing makes later steps slower."""
        trainer = self.trainer
        loader = trainer.data_loader
        compute_cost = loader.resize_schedule.compute_cumulative_cost if isinstance(loader, TrainLoader) else float
        remaining_cost = compute_cost(trainer.max_iter) - compute_cost(completed_steps)
        elapsed_cost = compute_cost(completed_steps) - compute_cost(trainer.start_iter)
        return remaining_cost / elapsed_cost * elapsed_seconds


class LayerFreezeHook(HookBase):
    """Keeps the given layers in eval mode for the first `frozen_step_count` steps, also after evaluating or resuming.

    This freezes their batch norm statistics. `TrainingStep` discards their gradients.
    """

    def __init__(self, model: nn.Module, layer_names: Sequence[str], frozen_step_count: int) -> None:
        children = dict(model.named_children())
        self.layers = [children[name] for name in layer_names if name in children]
        self.frozen_step_count = frozen_step_count
        if layer_names and not any(key.startswith(tuple(layer_names)) for key in model.state_dict()):
            raise create_unknown_name_error(
                "MODEL.FREEZE_LAYERS entry", layer_names[0], children, error_type=ConfigError
            )

    def before_step(self) -> None:
        if self.trainer.iter < self.frozen_step_count:
            for layer in self.layers:
                layer.eval()
        elif self.trainer.iter == self.frozen_step_count:
            self.trainer.model.train()


class CheckpointHook(HookBase):
    """Writes resume.pth every `resume_interval_minutes`, at checkpoint epochs, and on SIGINT or SIGTERM.

    Every `checkpoint_period` epochs is a checkpoint epoch, at which it also writes model_NNNN.pth.
    """

    def __init__(self, resume_interval_minutes: float, checkpoint_period: int) -> None:
        self.resume_interval_seconds = 60 * resume_interval_minutes
        self.checkpoint_period = checkpoint_period
        self.received_signal = 0
        self.previous_handlers: dict[signal.Signals, Any] = {}

    def before_train(self) -> None:
        self.last_save_time = time.monotonic()
        # The previous process may have been killed between writing resume.pth and the epoch checkpoint.
        self._save_epoch_checkpoint_if_due()
        if threading.current_thread() is threading.main_thread() and self.trainer.iter < self.trainer.max_iter:
            self.previous_handlers = {
                number: signal.signal(number, self._record_signal) for number in (signal.SIGINT, signal.SIGTERM)
            }

    def after_step(self) -> None:
        completed_steps = self.trainer.iter + 1
        if completed_steps % self.trainer.iters_per_epoch == 0:
            return  # after_epoch follows
        # Several processes need an all-gather to agree on saving, so they check less often.
        if comm.get_world_size() == 1 or completed_steps % SYNC_INTERVAL_STEPS == 0:
            self._save_resume_state_if_due(completed_steps)

    def after_epoch(self) -> None:
        trainer = self.trainer
        is_last_epoch = trainer.epoch + 1 == trainer.max_epoch
        self._save_resume_state_if_due(trainer.iter, force=self._is_checkpoint_epoch_end() or is_last_epoch)
        self._save_epoch_checkpoint_if_due()
        if is_last_epoch:
            self.after_train()  # the state is saved, so a signal may now abort the evaluation immediately

    def after_train(self) -> None:
        for number, handler in self.previous_handlers.items():
            signal.signal(number, handler)

    def _is_checkpoint_epoch_end(self) -> bool:
        completed_steps = self.trainer.iter
        period_steps = self.checkpoint_period * self.trainer.iters_per_epoch
        return period_steps > 0 and completed_steps % period_steps == 0 and 0 < completed_steps < self.trainer.max_iter

    def _save_epoch_checkpoint_if_due(self) -> None:
        if self._is_checkpoint_epoch_end():
            epoch_index = self.trainer.iter // self.trainer.iters_per_epoch - 1
            self.trainer.checkpointer.save(f"model_{epoch_index:04d}")

    def _record_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        self.received_signal = signal_number

    def _save_resume_state_if_due(self, completed_steps: int, force: bool = False) -> None:
        """Save if any process is due or received a signal. After a signal, raise TrainingInterrupted."""
        is_due = force or time.monotonic() - self.last_save_time >= self.resume_interval_seconds
        signal_numbers, due_flags = zip(*comm.all_gather((self.received_signal, is_due)))
        signal_number = max(signal_numbers)
        if signal_number or any(due_flags):
            self.trainer.save_for_resume(completed_steps)
            self.last_save_time = time.monotonic()
        if signal_number:
            logger.info(f"Stopped and saved after step {completed_steps}. Pass `resume=True` to continue.")
            raise TrainingInterrupted(signal_number)


class EvaluationHook(HookBase):
    """Evaluates every `period` epochs, or never if `period` is 0. The trainer itself evaluates the final model."""

    def __init__(self, period: int) -> None:
        self.period = period

    def after_epoch(self) -> None:
        trainer = self.trainer
        completed_epochs = trainer.epoch + 1
        if self.period > 0 and completed_epochs % self.period == 0 and completed_epochs < trainer.max_epoch:
            # The writers skip the scalars of a step that they have already written.
            trainer.storage.iter = trainer.iter
            trainer.evaluate()
