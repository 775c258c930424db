"""Subclasses of Trainer that override each method of fast-reid's DefaultTrainer, as its projects do."""

import itertools
import json

import numpy as np
import pytest
import torch
from fastreid import data, solver
from fastreid.config import get_cfg
from fastreid.engine import CallbackHook, DefaultTrainer
from fastreid.evaluation import DatasetEvaluator
from support import assert_same_weights, build_tiny_config, extract_scores, load_saved_weights, run_steps

import v2e
from v2e.data.samplers import SAMPLER_REGISTRY
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.errors import InvalidArgumentError
from v2e.evaluation import Scorer, evaluate
from v2e.evaluation.evaluator import DelegatingEvaluator, ScorerEvaluator, UpstreamEvaluator

BASE_OVERRIDES = ("MODEL.V2E.EXPLAIN.ENABLED", False, "DATASETS.TESTS", "AGReIDv2_A2C", "DATALOADER.NUM_WORKERS", 0)


@pytest.fixture(autouse=True)
def _upstream_datasets_root(datasets, monkeypatch):
    monkeypatch.setattr(data.build, "_root", str(datasets))


def create_trainer_class(**methods):
    return type("CustomTrainer", (v2e.Trainer,), {name: classmethod(method) for name, method in methods.items()})


def create_trainer_class_with_hook(**callbacks):
    class HookedTrainer(v2e.Trainer):
        def build_hooks(self):
            return [*super().build_hooks(), CallbackHook(**callbacks)]

    return HookedTrainer


class CameraCountEvaluator(DatasetEvaluator):
    def reset(self):
        self.cameras = []

    def process(self, inputs, outputs):
        assert len(inputs["img_paths"]) == len(inputs["targets"]) == len(outputs)
        self.cameras += inputs["camids"].tolist()

    def evaluate(self):
        return {"aerial": np.float32(self.cameras.count(0)), "cctv": self.cameras.count(3)}


def build_camera_count_evaluator(cls, cfg, dataset_name):
    return cls.build_test_loader(cfg, dataset_name)[0], CameraCountEvaluator()


@pytest.mark.parametrize(
    ("overridden_names", "expected_type"),
    [
        ([], ScorerEvaluator),
        (["build_model", "build_scorers"], ScorerEvaluator),
        (["build_test_loader"], UpstreamEvaluator),
        (["build_evaluator"], UpstreamEvaluator),
        (["test"], DelegatingEvaluator),
        (["test", "build_evaluator"], DelegatingEvaluator),
    ],
)
def test_select_evaluator_depends_on_overridden_methods(overridden_names, expected_type):
    parent_class = create_trainer_class(**dict.fromkeys(overridden_names, lambda *_: None))
    assert type(type("Subclass", (parent_class,), {}).select_evaluator()) is expected_type


def test_custom_evaluator_supplies_results_of_training_and_eval_only(tmp_path):
    trainer_class = create_trainer_class(build_evaluator=build_camera_count_evaluator)
    results = run(build_tiny_config(tmp_path, *BASE_OVERRIDES), trainer=trainer_class)
    assert results == json.loads((tmp_path / "results.json").read_text()) == {"AGReIDv2_A2C": {"aerial": 6, "cctv": 12}}
    cfg = build_tiny_config(tmp_path / "eval", *BASE_OVERRIDES, "MODEL.WEIGHTS", str(tmp_path / "model_final.pth"))
    assert run(cfg, eval_only=True, trainer=trainer_class) == results


@pytest.mark.parametrize(
    ("methods", "metric"), [({}, "mAP"), ({"build_evaluator": build_camera_count_evaluator}, "cctv")]
)
def test_overridden_test_method_can_extend_inherited_results(methods, metric, tmp_path):
    class ExtendingTrainer(create_trainer_class(**methods)):
        @classmethod
        def test(cls, cfg, model):
            # Without the test set's name, as fast-reid returns the metrics of a single test set.
            return {"inherited": super().test(cfg, model)["AGReIDv2_A2C"][metric], "custom": np.float32(2)}

    results = run(build_tiny_config(tmp_path, *BASE_OVERRIDES, "SOLVER.MAX_EPOCH", 0), trainer=ExtendingTrainer)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert results["AGReIDv2_A2C"]["inherited"] > 0
    assert results["AGReIDv2_A2C"]["custom"] == 2


def test_upstream_loaders_and_optimizer_train_and_give_same_scores(tmp_path):
    trainer_class = create_trainer_class(
        build_train_loader=lambda _, cfg: data.build_reid_train_loader(cfg),
        build_test_loader=lambda _, cfg, name: data.build_reid_test_loader(cfg, dataset_name=name, num_workers=0),
        build_optimizer=lambda _, cfg, model: solver.build_optimizer(cfg, model),
    )
    results = run(build_tiny_config(tmp_path, *BASE_OVERRIDES), trainer=trainer_class)
    losses = [json.loads(line).get("total_loss") for line in (tmp_path / "metrics.json").open()]
    assert losses[1] < losses[0]
    assert extract_scores(results) == pytest.approx(extract_scores(evaluate(tmp_path / "model_final.pth")))


def test_custom_scheduler_is_stepped_saved_and_resumed(tmp_path):
    lr_factors = []

    class StepDecayTrainer(v2e.Trainer):
        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer, iters_per_epoch):
            return torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

        def before_epoch(self):
            initial_lr = self.optimizer.param_groups[0]["initial_lr"]
            lr_factors.append(self.scheduler["lr_sched"].get_last_lr()[0] / initial_lr)
            if len(lr_factors) == 2:
                self.save_for_resume(self.iter)
                raise TrainingInterrupted(2)

    cfg = build_tiny_config(tmp_path, *BASE_OVERRIDES, "SOLVER.MAX_EPOCH", 3)
    with pytest.raises(TrainingInterrupted):
        run(cfg, trainer=StepDecayTrainer)
    run(cfg, resume=True, trainer=StepDecayTrainer)
    assert lr_factors == [1, 0.5, 0.5, 0.25]


def test_hook_can_use_checkpointer_and_scheduler(tmp_path):
    def save_checkpoint(trainer):
        trainer.checkpointer.save("custom", lr=np.float64(trainer.scheduler["lr_sched"].get_last_lr()[0]))

    run(
        build_tiny_config(tmp_path, *BASE_OVERRIDES),
        trainer=create_trainer_class_with_hook(after_epoch=save_checkpoint),
    )
    assert torch.load(tmp_path / "custom.pth")["training"]["lr"] > 0
    assert v2e.load(tmp_path / "custom.pth").fingerprint == v2e.load(tmp_path / "model_final.pth").fingerprint


def test_weights_changed_in_after_train_are_saved_and_evaluated_once(tmp_path):
    final_path = tmp_path / "model_final.pth"

    def zero_half_of_neck(trainer):
        assert final_path.exists()
        trainer.model.heads.bottleneck[0].weight.data[::2] = 0

    def zero_classifier(trainer):
        trainer.model.heads.weight.data.zero_()

    cfg = build_tiny_config(tmp_path, *BASE_OVERRIDES, "SOLVER.MAX_EPOCH", 1)
    results = run(cfg, trainer=create_trainer_class_with_hook(after_train=zero_half_of_neck))
    weights = load_saved_weights(final_path)
    assert not weights["heads.bottleneck.0.weight"][::2].any()
    assert extract_scores(results) == extract_scores(evaluate(final_path))
    last_metrics = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert last_metrics["AGReIDv2_A2C/mAP"] == results["AGReIDv2_A2C"]["mAP"]

    run(cfg, resume=True, trainer=create_trainer_class_with_hook(after_train=zero_classifier))
    assert_same_weights(weights, load_saved_weights(final_path))


def test_run_interrupted_before_after_train_applies_it_on_resume(tmp_path):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    def fill_classifier(trainer):
        trainer.model.heads.weight.data.fill_(0.5)

    cfg = build_tiny_config(tmp_path, *BASE_OVERRIDES, "SOLVER.MAX_EPOCH", 1)
    with pytest.raises(KeyboardInterrupt):
        run(cfg, trainer=create_trainer_class_with_hook(after_train=raise_interrupt))
    run(cfg, resume=True, trainer=create_trainer_class_with_hook(after_train=fill_classifier))
    assert (load_saved_weights(tmp_path / "model_final.pth")["heads.weight"] == 0.5).all()


@pytest.mark.parametrize("attribute_name", ["data_loader", "_data_loader_iter"])
def test_loader_assigned_between_epochs_supplies_next_batches(attribute_name, tmp_path):
    batch = {"images": 255 * torch.rand(4, 3, 64, 32), "targets": torch.arange(4) // 2}

    def replace_loader(trainer):
        if attribute_name == "data_loader":
            trainer.data_loader = [batch]
        else:
            trainer._trainer._data_loader_iter = itertools.repeat(batch)

    trainer = create_trainer_class_with_hook(after_epoch=replace_loader)(build_tiny_config(tmp_path, *BASE_OVERRIDES))
    batch_sizes = []
    trainer.model.criterion.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0]["targets"])))
    trainer.train()
    steps_per_epoch = len(batch_sizes) // 2
    assert batch_sizes == [16] * steps_per_epoch + [4] * steps_per_epoch


@pytest.mark.parametrize("shape", [(4, 2, 3, 64, 32), (4, 24)], ids=["frame sequences", "embeddings"])
def test_custom_loader_may_yield_images_of_any_rank(shape, tmp_path):
    images = torch.rand(shape)
    received_images = []

    def replace_images(_, inputs):
        received_images.append(inputs[0]["images"].cpu())
        return inputs[0] | {"images": inputs[0]["images"].new_ones(4, 3, 64, 32)}

    trainer = v2e.Trainer(build_tiny_config(tmp_path, *BASE_OVERRIDES))
    trainer.data_loader = [{"images": images, "targets": torch.arange(4) // 2}]
    trainer.model.register_forward_pre_hook(replace_images)
    run_steps(trainer, [0])
    torch.testing.assert_close(received_images, [images])


def test_custom_scorer_adds_to_default_metrics(tmp_path):
    class DimensionScorer(Scorer):
        def score(self, retrieval):
            return {"embedding_dim": retrieval.query.shape[1]}

    trainer_class = create_trainer_class(
        build_scorers=lambda _, *arguments: [*v2e.Trainer.build_scorers(*arguments), DimensionScorer()]
    )
    metrics = run(build_tiny_config(tmp_path, *BASE_OVERRIDES, "SOLVER.MAX_EPOCH", 0), trainer=trainer_class)
    assert metrics["AGReIDv2_A2C"]["embedding_dim"] == 48
    assert "mAP interval" in metrics["AGReIDv2_A2C"]


@pytest.mark.usefixtures("isolated_registries")
def test_custom_sampler_selects_training_batches(tmp_path):
    @SAMPLER_REGISTRY.register()
    def sample_aerial_images(views):
        return [index for index, view in enumerate(views) if view == "Aerial"]

    cfg = build_tiny_config(tmp_path, "DATALOADER.SAMPLER_TRAIN", "sample_aerial_images")
    assert next(v2e.Trainer.build_train_loader(cfg).iter_batches(5))["viewids"] == ["Aerial"] * 16


def test_trainer_accepts_upstream_config_without_v2e_keys(tmp_path):
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.BACKBONE.DEPTH", "18x", "OUTPUT_DIR", str(tmp_path)])
    cfg.merge_from_list(["INPUT.SIZE_TRAIN", [32, 16], "INPUT.SIZE_TEST", [32, 16], "SOLVER.MAX_EPOCH", 1])
    cfg.merge_from_list(["DATASETS.NAMES", ("AGReIDv2",), "DATASETS.TESTS", ("AGReIDv2_A2C",)])
    assert v2e.Trainer(cfg).train()["AGReIDv2_A2C"]["queries"] == 6


@pytest.mark.parametrize(
    ("methods", "pattern"),
    [
        ({"build_optimizer": lambda _, cfg, model: solver.build_optimizer(cfg, model, True)}, "contiguous=False"),
        ({"build_train_loader": lambda *_: iter([])}, "build_train_loader"),
        ({"build_lr_scheduler": lambda *_: None}, "build_lr_scheduler"),
        ({"build_evaluator": lambda *_: CameraCountEvaluator()}, "build_evaluator"),
    ],
)
def test_invalid_builder_result_is_rejected_before_training(methods, pattern, tmp_path):
    with pytest.raises(InvalidArgumentError, match=pattern):
        run(build_tiny_config(tmp_path, *BASE_OVERRIDES), trainer=create_trainer_class(**methods))
    assert not list(tmp_path.glob("*.pth"))


def test_run_rejects_trainer_that_does_not_subclass_v2e_trainer(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"DefaultTrainer .* v2e\.Trainer"):
        run(build_tiny_config(tmp_path), trainer=DefaultTrainer)
