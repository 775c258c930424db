"""The optimizer and gradient clipping. They replace fast-reid's, whose optimizer updates no weights on torch 2."""

from collections import defaultdict
from typing import Any

import torch
from fastreid.config import CfgNode
from fastreid.solver import optim
from fastreid.solver.build import get_default_optimizer_params
from torch import Tensor, nn

from v2e.errors import ConfigError, create_unknown_name_error
from v2e.modeling.interface import count_blocks_above, get_model_interface

OPTIMIZER_CLASSES = {
    name: value
    for name, value in (vars(optim) | vars(torch.optim)).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer) and name not in ("Optimizer", "SWA")
}
FUSED_OPTIMIZER_NAMES = ("SGD", "Adam", "AdamW")
CLIP_TYPES = ("norm", "value")


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Build SOLVER.OPT with fast-reid's per-parameter settings. Equal settings share a group, for fused kernels."""
    solver = cfg.SOLVER
    if solver.OPT not in OPTIMIZER_CLASSES:
        raise create_unknown_name_error("SOLVER.OPT", solver.OPT, OPTIMIZER_CLASSES, error_type=ConfigError)
    name_by_parameter = {parameter: name for name, parameter in model.named_parameters()}
    parameters_by_settings = defaultdict(list)
    for settings in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        heads_lr_factor=solver.HEADS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        freeze_layers=cfg.MODEL.FREEZE_LAYERS,
    ):
        (parameter,) = settings["params"]
        lr = settings["lr"] * _compute_lr_factor(solver, model, name_by_parameter[parameter])
        starts_frozen = settings["freeze_status"] == "freeze"
        parameters_by_settings[lr, settings["weight_decay"], starts_frozen].append(parameter)

    # The keys "base_lr" and "starts_frozen" are stored in resume.pth.
    parameter_groups = [
        {"params": parameters, "lr": lr, "base_lr": lr, "weight_decay": weight_decay, "starts_frozen": starts_frozen}
        for (lr, weight_decay, starts_frozen), parameters in parameters_by_settings.items()
    ]
    options: dict[str, Any] = {"fused": True} if solver.OPT in FUSED_OPTIMIZER_NAMES else {}
    if solver.OPT == "SGD":
        options |= {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV}
    optimizer = OPTIMIZER_CLASSES[solver.OPT](parameter_groups, **options)
    if options.get("momentum"):
        # Fused SGD leaves these buffers uninitialized if the gradient scaler skips the first step.
        for parameters in parameters_by_settings.values():
            for parameter in parameters:
                optimizer.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
    return optimizer


def _compute_lr_factor(solver: CfgNode, model: nn.Module, parameter_name: str) -> float:
    """Return the model's learning rate factor for a parameter, times its layer-wise decay."""
    model_factor = get_model_interface(model).rate_factor(parameter_name, solver)
    return model_factor * solver.LAYER_DECAY ** count_blocks_above(model, parameter_name)


class GradientClipper:
    """Clips gradients by global norm or by value. The model's `clipped_apart` parameters have a separate norm."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.options = cfg.SOLVER.CLIP_GRADIENTS
        if self.options.CLIP_TYPE not in CLIP_TYPES:
            raise create_unknown_name_error(
                "SOLVER.CLIP_GRADIENTS.CLIP_TYPE", self.options.CLIP_TYPE, CLIP_TYPES, error_type=ConfigError
            )
        self.is_enabled = self.options.ENABLED
        self.main_parameters: list[nn.Parameter] = []
        self.separate_parameters: list[nn.Parameter] = []
        separate_prefixes = tuple(get_model_interface(model).clipped_apart)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                group = self.separate_parameters if name.startswith(separate_prefixes) else self.main_parameters
                group.append(parameter)

    def __call__(self) -> Tensor:
        """Clip the gradients if clipping is enabled. Return the gradient norm of the main parameters before that."""
        if self.separate_parameters:
            self._clip_group(self.separate_parameters)
        return self._clip_group(self.main_parameters)

    def _clip_group(self, parameters: list[nn.Parameter]) -> Tensor:
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, self.options.NORM_TYPE, foreach=True)
        if self.is_enabled and self.options.CLIP_TYPE == "norm":
            nn.utils.clip_grads_with_norm_(parameters, self.options.CLIP_VALUE, norm, foreach=True)
        elif self.is_enabled and gradients:
            nn.utils.clip_grad_value_(parameters, self.options.CLIP_VALUE, foreach=True)
        return norm
