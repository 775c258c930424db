"""fast-reid's Distiller, with teachers from v2e or fast-reid checkpoints that are loaded only for training."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from fastreid.config import CfgNode, configurable
from fastreid.modeling import META_ARCH_REGISTRY, meta_arch
from torch import Tensor, nn

from v2e.errors import ConfigError, ModelError
from v2e.modeling.camera_input import run_backbone
from v2e.modeling.interface import ModelLoader
from v2e.modeling.meta_arch.baselines import Baseline, extract_labels
from v2e.modeling.weights.layer_settings import copy_module_state
from v2e.utils.amp import disable_autocast


@META_ARCH_REGISTRY.register()
class Distiller(Baseline):
    """`Baseline` with a Jensen-Shannon loss between its class probabilities and those of each teacher.

    Args:
        teacher_files: the (config file, weights file) of each teacher.
        momentum: the momentum of an exponential moving average of the student, as another teacher. None disables it.
        **baseline_options: the arguments of `Baseline`.
    """

    optional_parts = ("average",)
    jsdiv_loss = meta_arch.Distiller.jsdiv_loss
    _kldiv = staticmethod(meta_arch.Distiller._kldiv)

    @configurable
    def __init__(
        self, *, teacher_files: Sequence[tuple[str, str]], momentum: float | None, **baseline_options: Any
    ) -> None:
        super().__init__(**baseline_options)
        self.teacher_files = teacher_files
        self.momentum = momentum
        self.teachers: list[Any] = []  # a plain list, which keeps them out of the student's state dict
        self.average: nn.ModuleDict | None = None  # KD.EMA's moving average of the student

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            **super().from_config(cfg),
            "teacher_files": list(zip(cfg.KD.MODEL_CONFIG, cfg.KD.MODEL_WEIGHTS)),
            "momentum": cfg.KD.EMA.MOMENTUM if cfg.KD.EMA.ENABLED else None,
        }

    @classmethod
    def check_training_settings(cls, cfg: CfgNode) -> None:
        super().check_training_settings(cfg)
        if len(cfg.KD.MODEL_CONFIG) != len(cfg.KD.MODEL_WEIGHTS) or not (cfg.KD.MODEL_WEIGHTS or cfg.KD.EMA.ENABLED):
            raise ConfigError("Distiller requires KD.EMA.ENABLED, or one KD.MODEL_CONFIG for each of KD.MODEL_WEIGHTS.")

    def prepare_training(self, attribute_rates: Tensor | None, open_model: ModelLoader) -> None:
        for config_file, weights_file in self.teacher_files:
            teacher = open_model(config_file, weights_file).requires_grad_(False)
            identity_count = len(self.heads.weight)
            if not hasattr(teacher, "heads") or len(teacher.heads.weight) != identity_count:
                raise ModelError(
                    f"The teacher {weights_file} must have one head, for this run's {identity_count} identities."
                )
            # As in fast-reid, a teacher normalizes with batch statistics, not running statistics.
            self.teachers.append(teacher.train())
        if self.momentum is not None:
            self.average = copy.deepcopy(self._get_student_modules()).requires_grad_(False)

    def restart_parts(self, missing: Sequence[str]) -> None:
        if self.average is not None and "average" in missing:
            copy_module_state(self._get_student_modules(), self.average)

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        if not self.training:
            return super().forward(batched_inputs)
        images = self.preprocess_image(batched_inputs)
        labels = extract_labels(batched_inputs)
        outputs = self.heads(run_backbone(self.backbone, images, labels), labels["targets"])
        with torch.no_grad():
            teacher_inputs = [
                (teacher, teacher.preprocess_image(batched_inputs["images"].clone())) for teacher in self.teachers
            ]
            if self.average is not None and self.momentum is not None:
                for average, parameter in zip(self.average.parameters(), self._get_student_modules().parameters()):
                    average.lerp_(parameter, 1 - self.momentum)
                teacher_inputs.append((self.average, images))
            teacher_logits = [
                teacher.heads(run_backbone(teacher.backbone, inputs, labels), labels["targets"])["pred_class_logits"]
                for teacher, inputs in teacher_inputs
            ]
        with disable_autocast(images.device):
            student_logits = outputs["pred_class_logits"].float()
            divergences = [self.jsdiv_loss(student_logits, logits.float()) for logits in teacher_logits]
        return self.losses(labels | outputs, labels["targets"]) | {"loss_jsdiv": torch.stack(divergences).mean()}

    def _get_student_modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({"backbone": self.backbone, "heads": self.heads})
