"""One optimization step, without host-device synchronization."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

import torch
from fastreid.config import CfgNode
from fastreid.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from v2e.data.image_cache import move_batch_to_device
from v2e.engine.compilation import CompiledForward, select_compile_mode, should_compile
from v2e.engine.optimizer import GradientClipper
from v2e.engine.upstream_adapters import is_seekable, iterate_training_batches
from v2e.errors import V2EError
from v2e.modeling import Declarations
from v2e.modeling.distributed import synchronize_layers
from v2e.modeling.memory_format import has_third_party_modules
from v2e.utils.amp import enable_autocast, resolve_dtype
from v2e.utils.device import translate_out_of_memory


class TrainingDivergedError(V2EError):
    """A training loss is NaN or infinite."""


class TrainingStep:
    """Replaces fast-reid's SimpleTrainer and AMPTrainer. Metrics stay on the device until `read_metrics`."""

    def __init__(
        self, cfg: CfgNode, model: nn.Module, data_loader: Any, optimizer: torch.optim.Optimizer, step_count: int
    ) -> None:
        self.model = model.train()
        self.optimizer = optimizer
        self.data_loader = data_loader
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.dtype = resolve_dtype(cfg.SOLVER.AMP.DTYPE if cfg.SOLVER.AMP.ENABLED else "float32", self.device)
        self.grad_scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.gradient_clipper = GradientClipper(cfg, model)
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        self.frozen_step_count = cfg.SOLVER.FREEZE_ITERS
        self.forward: Callable[[dict[str, Any]], dict[str, Tensor]] = model
        if comm.get_world_size() > 1:
            synchronize_layers(model, self.batch_size, cfg.MODEL.SYNC_BATCH_NORM)
            # Searching for unused parameters is slow, and v2e's modules have none if the classifier has a loss.
            may_have_unused = has_third_party_modules(model) or "CrossEntropyLoss" not in cfg.MODEL.LOSSES.NAME
            self.forward = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=may_have_unused
            )
        # Models written for upstream fast-reid synchronize in every step, so "auto" does not compile them.
        if should_compile(cfg.SOLVER.COMPILE, self.device, step_count if isinstance(model, Declarations) else 0):
            self.forward = CompiledForward(self.forward, select_compile_mode(self.device, comm.get_world_size()))
        self.iter = 0
        self._loss_names: list[str] = []
        self._pending_metrics: list[Tensor] = []  # one result of _update_weights per step

    @property
    def data_loader(self) -> Any:
        return self._data_loader

    @data_loader.setter
    def data_loader(self, loader: Any) -> None:
        self._data_loader = loader
        # fast-reid's attribute name, which its users assign to.
        self._data_loader_iter: Iterator[dict[str, Any]] | None = None

    def run_step(self) -> None:
        is_first_batch = self._data_loader_iter is None
        if self._data_loader_iter is None:
            self._data_loader_iter = iterate_training_batches(self.data_loader, self.iter)
        with translate_out_of_memory("SOLVER.IMS_PER_BATCH", self.batch_size):
            batch = move_batch_to_device(next(self._data_loader_iter), self.device)
            metrics = self._update_weights(batch)
        self._pending_metrics.append(metrics)
        # The model's GPU memory use is known only after its first step.
        loader = self.data_loader
        if is_first_batch and is_seekable(loader) and loader.move_cache_to_device(self.iter):
            self._data_loader_iter = iterate_training_batches(loader, self.iter + 1)

    def _update_weights(self, batch: dict[str, Any]) -> Tensor:
        """Train on `batch`. Return its losses, followed by the gradient norm or NaN if that was not computed."""
        images = batch["images"]
        memory_format = torch.channels_last if images.ndim == 4 else torch.preserve_format
        images = images.to(torch.float32, memory_format=memory_format)
        self.optimizer.zero_grad()
        with enable_autocast(self.device, self.dtype):
            loss_by_name = self.forward({**batch, "images": images})
        if self._pending_metrics and list(loss_by_name) != self._loss_names:
            self._pending_metrics.clear()  # a loss was added or removed during the run, so the means restart
        self._loss_names = list(loss_by_name)
        # A disabled loss may be the Python number 0.
        tensors = (loss if isinstance(loss, Tensor) else images.new_full((), loss) for loss in loss_by_name.values())
        losses = torch.stack([loss.float().reshape(()) for loss in tensors])

        self.grad_scaler.scale(losses.sum()).backward()
        self.grad_scaler.unscale_(self.optimizer)  # before freezing, because the scaler fails if no gradient remains
        for group in self.optimizer.param_groups:
            if group.get("starts_frozen") and self.iter < self.frozen_step_count:
                for parameter in group["params"]:
                    parameter.grad = None
        # Without clipping, the norm is computed once per call of read_metrics.
        needs_norm = self.gradient_clipper.is_enabled or not self._pending_metrics
        gradient_norm = self.gradient_clipper().to(losses) if needs_norm else losses.new_full((), math.nan)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        return torch.cat([losses.detach(), gradient_norm[None]])

    def read_metrics(self) -> dict[str, float]:
        """Return the mean metrics of all processes since the previous call.

        Raises:
            TrainingDivergedError: a loss is not finite.
        """
        if not self._pending_metrics:
            return {}
        step_metrics = torch.stack(self._pending_metrics)
        mean_losses = step_metrics[:, :-1].mean(0)
        gradient_norms = step_metrics[:, -1].tolist()
        self._pending_metrics.clear()
        if comm.get_world_size() > 1:
            torch.distributed.all_reduce(mean_losses)
            mean_losses /= comm.get_world_size()
        metrics = dict(zip(self._loss_names, mean_losses.tolist()))
        non_finite_names = [name for name, value in metrics.items() if not math.isfinite(value)]
        if non_finite_names:
            raise TrainingDivergedError(
                f"Training diverged by step {self.iter + 1}: {', '.join(non_finite_names)} not finite. "
                "Saved checkpoints are intact. Lower SOLVER.BASE_LR or enable SOLVER.CLIP_GRADIENTS."
            )
        total_loss = sum(value for name, value in metrics.items() if name != "cls_accuracy")
        return {"total_loss": total_loss, **metrics, **self._collect_diagnostics(gradient_norms)}

    def _collect_diagnostics(self, gradient_norms: list[float]) -> dict[str, float]:
        diagnostics = {}
        # A step in which float16 overflows is skipped, and has no finite norm.
        finite_norms = list(filter(math.isfinite, gradient_norms))
        if finite_norms:
            diagnostics["grad_norm"] = fmean(finite_norms)
        if self.grad_scaler.is_enabled():
            diagnostics["loss_scale"] = self.grad_scaler.get_scale()
        if self.device.type == "cuda":
            diagnostics["peak_memory_gib"] = torch.cuda.max_memory_allocated(self.device) / 2**30
        return diagnostics
