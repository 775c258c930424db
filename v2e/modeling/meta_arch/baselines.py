"""fast-reid's Baseline and MGN with the same state dicts, but with registered losses and no mutation of their input."""

from typing import Any

import torch
from fastreid.config import CfgNode, configurable
from fastreid.modeling import META_ARCH_REGISTRY, REID_HEADS_REGISTRY, build_backbone, build_heads, heads, meta_arch
from torch import Tensor, nn

from v2e.config import apply_overrides
from v2e.errors import ConfigError
from v2e.modeling.camera_input import run_backbone
from v2e.modeling.feature_shapes import infer_feature_dim
from v2e.modeling.interface import Declarations
from v2e.modeling.losses import LossSet
from v2e.utils.amp import disable_autocast, upcast_outputs

Batch = dict[str, Any]


def extract_labels(batch: Batch) -> Batch:
    """Return all values of a training batch other than `images`, for the losses."""
    labels = {key: value for key, value in batch.items() if key != "images"}
    return {**labels, "targets": batch["targets"].clamp(min=0)}  # PreciseBN passes -1


def _normalize_images(model: Any, inputs: Batch | Tensor) -> Tensor:
    """Return the images of `inputs`, normalized by the pixel statistics of `model`, as a new tensor."""
    images = inputs["images"] if isinstance(inputs, dict) else inputs
    return (images - model.pixel_mean).div_(model.pixel_std)


def _compute_accuracy(outputs: Batch, targets: Tensor) -> dict[str, Tensor]:
    """Return the metric to log with the losses. It has no gradient, so a trainer may add it to them."""
    if "pred_class_logits" not in outputs:
        return {}
    return {"cls_accuracy": (outputs["pred_class_logits"].argmax(1) == targets).float().mean()}


def _create_loss_config(cfg: CfgNode, is_after_neck: bool) -> CfgNode:
    """Return `cfg` with MODEL.BACKBONE.FEAT_DIM set to the dimension of the `features` that the losses read."""
    embedding_dim = cfg.MODEL.HEADS.EMBEDDING_DIM
    return apply_overrides(cfg, ["MODEL.BACKBONE.FEAT_DIM", embedding_dim]) if embedding_dim and is_after_neck else cfg


def _reject_extra_streams(cfg: CfgNode) -> None:
    if cfg.MODEL.V2E.ELEVATED.ENABLED or cfg.MODEL.V2E.EXPLAIN.ENABLED:
        raise ConfigError(
            f"{cfg.MODEL.META_ARCHITECTURE} has no streams 2 and 3. Set MODEL.META_ARCHITECTURE V2E, or set "
            "MODEL.V2E.ELEVATED.ENABLED and MODEL.V2E.EXPLAIN.ENABLED to False."
        )


@META_ARCH_REGISTRY.register()
class Baseline(Declarations, meta_arch.Baseline):
    """A backbone, a head, and the losses of MODEL.LOSSES.NAME. Subclass it to define a custom architecture.

    `Baseline(cfg)` builds the arguments with `from_config`.

    Args:
        criterion: the losses.
        **baseline_options: the arguments of fast-reid's `Baseline`: `backbone`, `heads`, `pixel_mean` and `pixel_std`.
    """

    preprocess_image = _normalize_images

    @configurable
    def __init__(self, *, criterion: LossSet, **baseline_options: Any) -> None:
        super().__init__(**baseline_options)
        self.criterion = criterion

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Build the backbone, the head and the losses.

        Args:
            cfg: the config. MODEL.BACKBONE.FEAT_DIM is inferred from the backbone where possible.

        Returns:
            The keyword arguments of the constructor.

        Raises:
            ConfigError: if MODEL.PIXEL_MEAN or MODEL.PIXEL_STD is empty, and the backbone is not from timm.
        """
        backbone = build_backbone(cfg)
        head_class = REID_HEADS_REGISTRY.get(cfg.MODEL.HEADS.NAME)
        is_embedding_head = isinstance(head_class, type) and issubclass(head_class, heads.EmbeddingHead)
        if is_embedding_head or hasattr(backbone, "channels"):
            cfg = infer_feature_dim(cfg, backbone)
        if not (cfg.MODEL.PIXEL_MEAN and cfg.MODEL.PIXEL_STD) and not hasattr(backbone, "pixel_mean"):
            raise ConfigError("MODEL.PIXEL_MEAN and MODEL.PIXEL_STD may be empty only with a timm backbone. Set both.")
        is_after_neck = cfg.MODEL.HEADS.NECK_FEAT == "after" or not is_embedding_head
        return {
            "backbone": backbone,
            "heads": build_heads(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN or backbone.pixel_mean,
            "pixel_std": cfg.MODEL.PIXEL_STD or backbone.pixel_std,
            "criterion": LossSet(_create_loss_config(cfg, is_after_neck), cfg.MODEL.LOSSES.NAME),
        }

    @classmethod
    def check_training_settings(cls, cfg: CfgNode) -> None:
        """Raise ConfigError if `cfg` enables stream 2 or 3."""
        _reject_extra_streams(cfg)

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        """Run the model.

        Args:
            batched_inputs: a batch whose `images` [B, 3, H, W] range from 0 to 255. In eval mode, that tensor suffices.

        Returns:
            The losses by metric name in training mode, and the embeddings [B, D] in eval mode.
        """
        features = run_backbone(self.backbone, self.preprocess_image(batched_inputs), batched_inputs)
        if not self.training:
            return self.heads(features)
        labels = extract_labels(batched_inputs)
        return self.losses(labels | self.heads(features, labels["targets"]), labels["targets"])

    def losses(self, outputs: Batch, gt_labels: Tensor) -> dict[str, Tensor]:
        """Compute the losses of MODEL.LOSSES.NAME in float32.

        Args:
            outputs: the head's outputs and the batch's labels, by name.
            gt_labels: the identity labels [B].

        Returns:
            The losses by metric name, and `cls_accuracy` if `outputs` has `pred_class_logits`.
        """
        with disable_autocast(gt_labels.device):
            losses = self.criterion({**upcast_outputs(outputs), "targets": gt_labels})
            return losses | _compute_accuracy(outputs, gt_labels)


@META_ARCH_REGISTRY.register()
class MGN(Declarations, meta_arch.MGN):
    """The Multiple Granularity Network: three branches with 1, 2 and 3 stripes, and eight heads.

    Args:
        criterion: one `LossSet` for each name in MODEL.LOSSES.NAME.
        **mgn_options: the arguments of fast-reid's `MGN`.
    """

    preprocess_image = _normalize_images

    @configurable
    def __init__(self, *, criterion: nn.ModuleDict, **mgn_options: Any) -> None:
        super().__init__(**mgn_options)
        self.criterion = criterion

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Return the constructor's arguments. Raise ConfigError unless the backbone is ResNet-50 or deeper."""
        if cfg.MODEL.BACKBONE.NAME != "build_resnet_backbone" or cfg.MODEL.BACKBONE.DEPTH in ("18x", "34x"):
            raise ConfigError(
                "MGN requires MODEL.BACKBONE.NAME build_resnet_backbone with a DEPTH of 50x or more, "
                f"got {cfg.MODEL.BACKBONE.NAME} with {cfg.MODEL.BACKBONE.DEPTH}."
            )
        cfg = apply_overrides(cfg, ["MODEL.BACKBONE.FEAT_DIM", 2048])
        loss_cfg = _create_loss_config(cfg, cfg.MODEL.HEADS.NECK_FEAT == "after")
        criterion = nn.ModuleDict({name: LossSet(loss_cfg, [name]) for name in cfg.MODEL.LOSSES.NAME})
        return {**super().from_config(cfg), "criterion": criterion}

    @classmethod
    def check_training_settings(cls, cfg: CfgNode) -> None:
        """Raise ConfigError if `cfg` enables stream 2 or 3."""
        _reject_extra_streams(cfg)

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        """Return the losses by metric name in training mode, and the embeddings [B, D] in eval mode."""
        if not self.training:
            return super().forward(batched_inputs)
        # fast-reid's training path reads the targets back from the GPU in every step, so it is reimplemented here.
        shared_maps = self.backbone(self.preprocess_image(batched_inputs))
        labels = extract_labels(batched_inputs)
        head_outputs = []
        for branch in (1, 2, 3):
            branch_maps = getattr(self, f"b{branch}")(shared_maps)
            numbered_stripes = enumerate(branch_maps.chunk(branch, 2), 1) if branch > 1 else ()
            for suffix, feature_maps in (("", branch_maps), *numbered_stripes):
                head = getattr(self, f"b{branch}{suffix}_head")
                head_outputs.append(labels | upcast_outputs(head(feature_maps, labels["targets"])))
        return self.losses(*head_outputs, labels["targets"])

    def losses(self, *arguments: Any) -> dict[str, Tensor]:
        """Return the mean cross-entropy of the eight heads, and each metric loss's mean over five embeddings.

        Args:
            *arguments: as in fast-reid, the outputs of the eight heads and then the identity labels.
        """
        *head_outputs, targets = arguments
        b1, b2, b21, b22, b3, b31, b32, b33 = head_outputs
        b2_stripes = {**b2, "features": torch.cat([b21["features"], b22["features"]], 1)}
        b3_stripes = {**b3, "features": torch.cat([b31["features"], b32["features"], b33["features"]], 1)}
        totals: dict[str, Tensor] = {}
        with disable_autocast(targets.device):
            for name, loss_set in self.criterion.items():
                if name == "CrossEntropyLoss":
                    loss_inputs = head_outputs
                elif loss_set.stateful_loss_names:
                    loss_inputs = [b1]
                else:
                    loss_inputs = [b1, b2, b3, b2_stripes, b3_stripes]
                for outputs in loss_inputs:
                    for metric_name, value in loss_set({**outputs, "targets": targets}, 1 / len(loss_inputs)).items():
                        totals[metric_name] = totals.get(metric_name, 0) + value
        return totals | _compute_accuracy(b1, targets)
