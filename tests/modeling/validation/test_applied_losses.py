"""A loss in MODEL.LOSSES.NAME is applied, or the trainer stops before training."""

import pytest
from fastreid.modeling import META_ARCH_REGISTRY, meta_arch
from fastreid.utils.events import EventStorage
from support import build_tiny_config

import v2e
from v2e.errors import ConfigError
from v2e.modeling import LOSS_REGISTRY, LossSet


def SmallNorm(cfg):  # noqa: N802
    return lambda outputs: {"loss_norm": outputs["features"].square().mean()}


class UpstreamSubclass(meta_arch.Baseline):
    pass


class BypassesCriterion(v2e.modeling.Baseline):
    def losses(self, outputs, gt_labels):
        return {"loss_logits": outputs["cls_outputs"].square().mean()}


class CallsLossSet(meta_arch.Baseline):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.criterion = LossSet(cfg, cfg.MODEL.LOSSES.NAME)

    def losses(self, outputs, gt_labels):
        return self.criterion({**outputs, "targets": gt_labels})


class ChecksLossNames(meta_arch.Baseline):
    def losses(self, outputs, gt_labels):
        is_listed = "Unregistered" in self.loss_kwargs["loss_names"]
        return super().losses(outputs, gt_labels) | (SmallNorm(None)(outputs) if is_listed else {})


@pytest.fixture
def create_trainer(isolated_registries, tmp_path):
    LOSS_REGISTRY.register(SmallNorm)

    def register_and_create(architecture, loss_name):
        META_ARCH_REGISTRY.register(architecture)
        model_settings = {"META_ARCHITECTURE": architecture.__name__, "LOSSES.NAME": ["CrossEntropyLoss", loss_name]}
        model_settings |= {"V2E": {"ELEVATED.ENABLED": False, "EXPLAIN.ENABLED": False}}
        return v2e.Trainer(build_tiny_config(tmp_path, "MODEL", model_settings))

    return register_and_create


@pytest.mark.parametrize(
    ("architecture", "loss_name"),
    [
        (UpstreamSubclass, "SmallNorm"),
        (UpstreamSubclass, "PrototypeLoss"),
        (UpstreamSubclass, "TripletLos"),
        (BypassesCriterion, "SmallNorm"),
    ],
)
def test_unapplied_loss_is_rejected(create_trainer, architecture, loss_name):
    with pytest.raises(ConfigError, match=rf"{loss_name}\b.* {architecture.__name__}"):
        create_trainer(architecture, loss_name)


def test_replaced_standard_loss_is_rejected_on_upstream_model(create_trainer):
    @LOSS_REGISTRY.register()
    def TripletLoss(cfg):  # noqa: N802
        return SmallNorm(cfg)

    with pytest.raises(ConfigError, match=r"TripletLoss.* UpstreamSubclass"):
        create_trainer(UpstreamSubclass, "TripletLoss")


@pytest.mark.parametrize(
    ("architecture", "loss_name", "metric_name"),
    [
        (UpstreamSubclass, "CircleLoss", "loss_circle"),
        (CallsLossSet, "SmallNorm", "loss_norm"),
        (ChecksLossNames, "Unregistered", "loss_norm"),
    ],
)
def test_applied_loss_trains(create_trainer, architecture, loss_name, metric_name):
    trainer = create_trainer(architecture, loss_name)
    trainer.iter = 0
    with EventStorage():
        trainer.run_step()
    assert trainer.read_metrics()[metric_name] > 0
