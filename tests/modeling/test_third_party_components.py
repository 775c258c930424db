"""Heads, losses, layers and models that were written for upstream fast-reid can be trained, saved and loaded."""

import json
import shutil

import numpy as np
import pytest
import torch
from fastreid.modeling import META_ARCH_REGISTRY, REID_HEADS_REGISTRY, heads, meta_arch
from support import SMALL_RESNET_OVERRIDES, assert_same_weights, build_tiny_config, extract_scores, load_saved_weights

import v2e
from v2e.compat.registry import get_registry_entries
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.errors import ConfigError, ModelError
from v2e.evaluation import evaluate
from v2e.modeling import LOSS_REGISTRY

pytestmark = pytest.mark.usefixtures("isolated_registries")
SINGLE_STREAM_OVERRIDES = ("MODEL.V2E.ELEVATED.ENABLED", False, "MODEL.V2E.EXPLAIN.ENABLED", False)
BASELINE_OVERRIDES = (*SINGLE_STREAM_OVERRIDES, "MODEL.META_ARCHITECTURE", "Baseline")
SHORT_RUN_OVERRIDES = ("SOLVER.MAX_EPOCH", 1, "DATASETS.TESTS", "AGReIDv2_A2C")


class UpstreamHeadSubclass(heads.EmbeddingHead):
    pass


class CustomHead(torch.nn.Module):
    """Calls `.view` on the feature map, and names its neck and classifier as the model zoo's old files do."""

    def __init__(self, cfg):
        super().__init__()
        self.bnneck = torch.nn.BatchNorm1d(cfg.MODEL.BACKBONE.FEAT_DIM)
        self.classifier = torch.nn.Linear(cfg.MODEL.BACKBONE.FEAT_DIM, cfg.MODEL.HEADS.NUM_CLASSES)

    def forward(self, feature_maps, targets=None):
        batch_size, _, height, width = feature_maps.shape
        embeddings = self.bnneck(feature_maps.view(-1, height * width).mean(1).view(batch_size, -1))
        if not self.training:
            return embeddings
        logits = self.classifier(embeddings)
        return {"cls_outputs": logits, "pred_class_logits": logits, "features": embeddings}


class UpstreamModelSubclass(meta_arch.Baseline):
    """Reads the batch keys of upstream fast-reid and of VDT."""

    def forward(self, batch):
        assert len(batch["camids"]) == len(batch["img_paths"]) == len(batch["viewids"]) == len(batch["images"])
        return super().forward(batch)


class CenterLoss(torch.nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.centers = torch.nn.Parameter(torch.zeros(cfg.MODEL.HEADS.NUM_CLASSES, cfg.MODEL.BACKBONE.FEAT_DIM))

    def forward(self, outputs):
        is_aerial = [int("C0F" in path) for path in outputs["img_paths"]]
        assert outputs["views"].tolist() == is_aerial == (outputs["camids"] == 0).tolist()
        return {"loss_center": (outputs["features"] - self.centers[outputs["targets"]]).square().mean()}


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(("MODEL.HEADS.NAME", "UpstreamHeadSubclass"), id="head subclass, three streams"),
        pytest.param(("MODEL.HEADS.NAME", "CustomHead", *BASELINE_OVERRIDES), id="custom head, timm"),
        pytest.param(
            ("MODEL.HEADS.NAME", "CustomHead", "MODEL.V2E.EXPLAIN.ENABLED", False), id="custom head, two streams"
        ),
        pytest.param(
            ("MODEL.HEADS.NAME", "CustomHead", *BASELINE_OVERRIDES, *SMALL_RESNET_OVERRIDES), id="custom head, ResNet"
        ),
        pytest.param(("MODEL.HEADS.POOL_LAYER", "Flatten", *BASELINE_OVERRIDES, *SMALL_RESNET_OVERRIDES), id="Flatten"),
        pytest.param(
            (*SINGLE_STREAM_OVERRIDES, "MODEL.META_ARCHITECTURE", "UpstreamModelSubclass"), id="model subclass"
        ),
    ],
)
def test_component_trains_reloads_and_fine_tunes(overrides, crops, tmp_path):
    """MODEL.BACKBONE.FEAT_DIM keeps its default of 2048, which is wrong for all of these models."""
    REID_HEADS_REGISTRY.register(UpstreamHeadSubclass)
    REID_HEADS_REGISTRY.register(CustomHead)
    META_ARCH_REGISTRY.register(UpstreamModelSubclass)
    results = run(build_tiny_config(tmp_path / "run", *SHORT_RUN_OVERRIDES, *overrides))
    weights_path = tmp_path / "run/model_final.pth"
    assert extract_scores(evaluate(weights_path)) == extract_scores(results)
    assert v2e.load(weights_path).embed(crops).shape[0] == len(crops)

    # With another identity count, only the tensors whose shape depends on it are reinitialized.
    fine_tuning_overrides = ("MODEL.WEIGHTS", str(weights_path), "MODEL.HEADS.NUM_CLASSES", 30)
    cfg = build_tiny_config(tmp_path / "fine_tuned", *SHORT_RUN_OVERRIDES, *overrides, *fine_tuning_overrides)
    trainer = v2e.Trainer(cfg)
    trainer.resume_or_load(resume=False)
    state_dict = trainer.model.state_dict()
    key = next(key for key in state_dict if "running_mean" in key and key.startswith("heads"))
    assert torch.equal(state_dict[key].cpu(), load_saved_weights(weights_path)[key])


def test_stream_3_rejects_head_that_it_cannot_decompose(tmp_path):
    REID_HEADS_REGISTRY.register(CustomHead)
    with pytest.raises(ConfigError, match=r"CustomHead.*MODEL\.V2E\.EXPLAIN\.ENABLED False"):
        run(build_tiny_config(tmp_path, "MODEL.HEADS.NAME", "CustomHead"))


def test_loss_weights_are_trained_and_resumed_but_not_required_for_inference(crops, tmp_path):
    LOSS_REGISTRY.register(CenterLoss)
    overrides = ("MODEL.DEVICE", "cpu", "MODEL.LOSSES.NAME", ["CrossEntropyLoss", "CenterLoss"])
    run(build_tiny_config(tmp_path / "reference", *overrides))

    class InterruptedTrainer(v2e.Trainer):
        def after_epoch(self):
            self.save_for_resume(self.iter)
            raise TrainingInterrupted(2)

    with pytest.raises(TrainingInterrupted):
        run(build_tiny_config(tmp_path / "resumed", *overrides), trainer=InterruptedTrainer)
    run(build_tiny_config(tmp_path / "resumed", *overrides), resume=True)
    expected_weights = load_saved_weights(tmp_path / "reference/model_final.pth")
    assert_same_weights(expected_weights, load_saved_weights(tmp_path / "resumed/model_final.pth"))
    assert expected_weights["criterion.CenterLoss.centers"].any()
    del get_registry_entries(LOSS_REGISTRY)["CenterLoss"]
    assert v2e.load(tmp_path / "reference/model_final.pth").embed(crops[0]).shape == (1, 48)


def test_model_without_embedding_output_is_rejected_before_training(tmp_path):
    @META_ARCH_REGISTRY.register()
    class PairOutputModel(v2e.modeling.Baseline):
        def forward(self, batch):
            assert not self.training
            return (super().forward(batch),) * 2

    with pytest.raises(ModelError, match=r"PairOutputModel .* tuple"):
        run(build_tiny_config(tmp_path, *SINGLE_STREAM_OVERRIDES, "MODEL.META_ARCHITECTURE", "PairOutputModel"))


@pytest.mark.parametrize("teacher_type", ["v2e", "upstream", "moving average"])
def test_distiller_trains_with_teacher_and_loads_without_it(teacher_type, crops, tmp_path):
    teacher_overrides = () if teacher_type == "v2e" else BASELINE_OVERRIDES
    run(build_tiny_config(tmp_path / "teacher", *SHORT_RUN_OVERRIDES, *teacher_overrides))
    weights_path = tmp_path / "teacher/model_final.pth"
    if teacher_type == "upstream":
        content = {"model": load_saved_weights(weights_path), "metric": np.float64(0.8), "best": np.bool_(True)}
        torch.save(content, weights_path)
    if teacher_type == "moving average":
        distillation = {"EMA": {"ENABLED": True, "MOMENTUM": 0.9}}
    else:
        distillation = {"MODEL_CONFIG": [str(tmp_path / "teacher/config.yaml")], "MODEL_WEIGHTS": [str(weights_path)]}
    student_overrides = (*SINGLE_STREAM_OVERRIDES, "MODEL.META_ARCHITECTURE", "Distiller", "KD", distillation)
    run(build_tiny_config(tmp_path / "student", *SHORT_RUN_OVERRIDES, *student_overrides))
    assert json.loads((tmp_path / "student/metrics.json").read_text().splitlines()[0])["loss_jsdiv"] > 0
    shutil.rmtree(tmp_path / "teacher")
    assert v2e.load(tmp_path / "student/model_final.pth").embed(crops[0]).shape == (1, 24)
