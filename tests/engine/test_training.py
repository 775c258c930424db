"""Complete training runs: their files, resuming, failures and solver options."""

import errno
import json
import shutil
import signal

import numpy as np
import pytest
import torch
from fastreid.engine import CallbackHook
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, roc_curve
from support import (
    SMALL_RESNET_OVERRIDES,
    assert_same_weights,
    build_tiny_config,
    extract_scores,
    load_saved_weights,
    run_steps,
)

import v2e
from v2e.data.datasets import load_protocols
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.engine.train_step import TrainingDivergedError
from v2e.engine.trainer import Trainer
from v2e.errors import ConfigError, InvalidArgumentError, ModelError
from v2e.evaluation.features import FeatureExtractor
from v2e.evaluation.run_directory import open_run_directory
from v2e.io import decoding
from v2e.io.files import DirectoryLockedError, WriteError, lock_directory
from v2e.io.images import UnreadableImageError, read_pixels
from v2e.retrieval import expand_queries, rerank

# Training is bitwise reproducible on the CPU only.
CPU_OVERRIDES = ("MODEL.DEVICE", "cpu")
FROZEN_RESNET_OVERRIDES = (
    *SMALL_RESNET_OVERRIDES,
    *("MODEL.V2E.ELEVATED.ENABLED", False, "MODEL.V2E.EXPLAIN.ENABLED", False, "MODEL.FREEZE_LAYERS", ["backbone"]),
)
# The settings of the `trained_run` fixture.
TRAINED_RUN_OVERRIDES = ("DATASETS.VALIDATION_IDENTITIES", 16, "SOLVER.MAX_EPOCH", 8)


def train_with_callback(cfg, step, callback):
    """Train, and call `callback(trainer)` after `step`, before the other hooks."""
    trainer = Trainer(cfg)
    hook = CallbackHook(after_step=lambda _: trainer.iter == step and callback(trainer))
    hook.trainer = trainer
    trainer._hooks.insert(0, hook)
    return trainer.train()


def train_until_interrupted(cfg, step):
    with pytest.raises(TrainingInterrupted):
        train_with_callback(cfg, step, lambda _: signal.raise_signal(signal.SIGTERM))


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.json").read_text().splitlines()]


def test_run_writes_output_files_and_deletes_resume_checkpoint(trained_run):
    file_names = {path.name for path in trained_run.iterdir()}
    assert {"config.yaml", "model_final.pth", "log.txt", "metrics.json", "results.json"} <= file_names
    assert any(name.startswith("events.out.tfevents") for name in file_names)
    assert "resume.pth" not in file_names


def test_results_have_retrieval_and_explanation_metrics(trained_run):
    results = read_results(trained_run)
    assert list(results) == ["AGReIDv2_A2C", "AGReIDv2_A2W", "AGReIDv2_C2A", "AGReIDv2_W2A"]
    assert {"mAP", "Rank-1", "mINP", "X-mAP_e", "X-mAP_e blind", "X-mAP_c", "ADRE"} <= results["AGReIDv2_A2C"].keys()


def test_log_has_progress_and_synthetic_data_notice(trained_run):
    log = (trained_run / "log.txt").read_text()
    assert "SYNTHETIC DATA" in log
    assert "ETA" in log


def test_metrics_file_has_decreasing_loss_and_final_scores(trained_run):
    metrics = read_metrics(trained_run)
    assert metrics[-2]["total_loss"] < metrics[0]["total_loss"]
    assert metrics[-1]["AGReIDv2_A2C/mAP"] == read_results(trained_run)["AGReIDv2_A2C"]["mAP"]


def test_eval_only_reproduces_training_results(trained_run, tmp_path):
    cfg = build_tiny_config(tmp_path, "MODEL.WEIGHTS", str(trained_run / "model_final.pth"))
    assert run(cfg, eval_only=True) == read_results(trained_run)
    assert read_results(tmp_path) == read_results(trained_run)


def test_eval_only_decodes_each_image_once(trained_run, tmp_path, monkeypatch):
    decoded_paths = []

    def record_and_read_pixels(path, size):
        decoded_paths.append(path)
        return read_pixels(path, size)

    monkeypatch.setattr(decoding, "read_pixels", record_and_read_pixels)
    overrides = ("MODEL.WEIGHTS", str(trained_run / "model_final.pth"), "MODEL.V2E.EXPLAIN.ENABLED", False)
    run(build_tiny_config(tmp_path, *overrides), eval_only=True)
    assert len(decoded_paths) == len(set(decoded_paths)) == 54


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("option", ["RERANK", "AQE"])
def test_reranking_and_query_expansion_match_reference_scores(trained_run, tmp_path, metric, option):
    weights_path = str(trained_run / "model_final.pth")
    overrides = ("MODEL.WEIGHTS", weights_path, "TEST.METRIC", metric, "TEST.ROC.ENABLED", True)
    baseline_results = run(build_tiny_config(tmp_path, *overrides, f"TEST.{option}.ENABLED", False), eval_only=True)
    results = run(build_tiny_config(tmp_path, *overrides, f"TEST.{option}.ENABLED", True), eval_only=True)
    assert [scores["mAP"] for scores in baseline_results.values()] != [scores["mAP"] for scores in results.values()]

    (protocol,) = load_protocols("AGReIDv2_A2C")
    extractor = FeatureExtractor(build_tiny_config(tmp_path), v2e.load(weights_path).network)
    get_embeddings = extractor.embed_test_sets([protocol])
    query = get_embeddings(protocol.query)
    gallery = get_embeddings(protocol.gallery)
    if option == "AQE":
        distances = cdist(*expand_queries(query, gallery), metric)
    else:
        distances = rerank(query, gallery, metric=metric)
    is_match = np.equal.outer(
        [sample.identity for sample in protocol.query], [sample.identity for sample in protocol.gallery]
    )
    expected_map = np.mean([average_precision_score(labels, -row) for labels, row in zip(is_match, distances)])
    fpr, tpr, _ = roc_curve(is_match.ravel(), -distances.ravel(), drop_intermediate=False)
    assert results[protocol.name]["mAP"] == pytest.approx(100 * expected_map)
    assert results[protocol.name]["TPR@FPR=1e-02"] == pytest.approx(100 * tpr[fpr <= 1e-2].max())


@pytest.mark.parametrize(
    ("last_step", "overrides"),
    [
        (4, ()),
        (8, ("SOLVER.AMP", {"ENABLED": True, "DTYPE": "bfloat16"})),
        (12, (*FROZEN_RESNET_OVERRIDES, "SOLVER.FREEZE_ITERS", 11)),
    ],
)
def test_resumed_run_ends_with_same_weights_as_uninterrupted_run(last_step, overrides, tmp_path):
    overrides = (*CPU_OVERRIDES, *overrides)
    run(build_tiny_config(tmp_path / "uninterrupted", *overrides))
    train_until_interrupted(build_tiny_config(tmp_path / "resumed", *overrides, "TEST.EVAL_PERIOD", 1), last_step)
    run(build_tiny_config(tmp_path / "resumed", *overrides, "DATALOADER.NUM_WORKERS", 0), resume=True)
    assert f"Resuming after step {last_step + 1}" in (tmp_path / "resumed/log.txt").read_text()
    assert_same_weights(
        load_saved_weights(tmp_path / "uninterrupted/model_final.pth"),
        load_saved_weights(tmp_path / "resumed/model_final.pth"),
    )


def test_resume_writes_epoch_checkpoint_skipped_by_interrupt(tmp_path):
    cfg = build_tiny_config(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 1)
    train_until_interrupted(cfg, 8)
    expected_weights = load_saved_weights(tmp_path / "resume.pth")
    run(cfg, resume=True)
    assert_same_weights(load_saved_weights(tmp_path / "model_0000.pth"), expected_weights)


def test_resume_after_full_disk_removes_partial_metrics_line(tmp_path):
    def simulate_full_disk(_):
        with (tmp_path / "metrics.json").open("a") as metrics_file:
            metrics_file.write('{"iteration": 1')
        raise OSError(errno.ENOSPC, "No space left on device")

    cfg = build_tiny_config(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 1)
    with pytest.raises(WriteError, match=f"{tmp_path.name} is full"), open_run_directory(tmp_path):
        train_with_callback(cfg, 12, simulate_full_disk)
    run(cfg, resume=True)
    assert [metrics["iteration"] for metrics in read_metrics(tmp_path)] == [8, 17, 18]


@pytest.fixture
def protected_run(trained_run, tmp_path):
    """A copy of `trained_run`. Teardown asserts that its checkpoint and its seed were not overwritten."""
    directory = shutil.copytree(trained_run, tmp_path / "run")
    modification_time = (directory / "model_final.pth").stat().st_mtime_ns
    yield directory
    assert (directory / "model_final.pth").stat().st_mtime_ns == modification_time
    assert "SEED: 0" in (directory / "config.yaml").read_text()


def test_resuming_finished_run_only_evaluates(protected_run, trained_run):
    results = run(build_tiny_config(protected_run, *TRAINED_RUN_OVERRIDES), resume=True)
    assert extract_scores(results) == extract_scores(read_results(trained_run))


def test_new_run_rejects_directory_with_checkpoint(protected_run):
    with pytest.raises(InvalidArgumentError, match=r"OUTPUT_DIR .* model_final\.pth"):
        run(build_tiny_config(protected_run, *TRAINED_RUN_OVERRIDES))


def test_resume_rejects_changed_settings(protected_run):
    with pytest.raises(ConfigError, match=r"SEED \(0 there, 5 here\)"):
        run(build_tiny_config(protected_run, *TRAINED_RUN_OVERRIDES, "SEED", 5), resume=True)


def test_run_rejects_locked_directory(tmp_path):
    with lock_directory(tmp_path), pytest.raises(DirectoryLockedError, match=tmp_path.name):
        run(build_tiny_config(tmp_path))


def test_diverged_run_keeps_last_finite_checkpoint(tmp_path):
    cfg = build_tiny_config(tmp_path, "SOLVER.RESUME_MINUTES", 0)
    # The weights become NaN after the loss of step 3 was computed, so Checkpoint.write rejects them.
    with pytest.raises(ModelError, match=r"SOLVER\.BASE_LR"):
        train_with_callback(cfg, 3, lambda trainer: trainer.model.heads.weight.data.fill_(torch.nan))
    checkpoint = torch.load(tmp_path / "resume.pth")
    assert checkpoint["training"]["step"] == 3
    assert all(value.isfinite().all() for value in checkpoint["model"].values())


def test_read_metrics_raises_for_non_finite_loss(tmp_path):
    trainer = Trainer(build_tiny_config(tmp_path))
    trainer.model.heads.weight.data.fill_(torch.nan)
    run_steps(trainer, [0])
    with pytest.raises(TrainingDivergedError, match="step 1: loss_cls"):
        trainer.read_metrics()


def test_frozen_layers_stay_frozen_after_periodic_evaluation(tmp_path):
    cfg = build_tiny_config(tmp_path, *FROZEN_RESNET_OVERRIDES, "SOLVER.FREEZE_ITERS", 100, "TEST.EVAL_PERIOD", 1)
    trainer = Trainer(cfg)
    initial_state = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    trainer.train()
    final_state = trainer.model.state_dict()
    changed_names = {name for name, value in final_state.items() if not torch.equal(value, initial_state[name])}
    assert "heads.weight" in changed_names
    assert not [name for name in changed_names if name.startswith("backbone.")]


def test_stream_3_on_frozen_target_leaves_retrieval_unchanged(tmp_path):
    target_results = run(build_tiny_config(tmp_path / "target", "MODEL.V2E.EXPLAIN.ENABLED", False))
    target_path = tmp_path / "target/model_final.pth"
    overrides = ("MODEL.WEIGHTS", str(target_path), "MODEL.V2E.EXPLAIN.FROZEN_TARGET", True)
    explained_results = run(build_tiny_config(tmp_path / "explained", *overrides))
    target_weights = load_saved_weights(target_path)
    explained_weights = load_saved_weights(tmp_path / "explained/model_final.pth")
    assert_same_weights(target_weights, {name: explained_weights[name] for name in target_weights})
    assert explained_weights["region_head.attend.weight"].any()
    for name, metrics in target_results.items():
        retrieval_metrics = {key: value for key, value in metrics.items() if key != "about"}
        assert retrieval_metrics.items() < explained_results[name].items()


@pytest.mark.parametrize(
    ("period", "expected_stems", "evaluation_count"), [(0, ["model_final"], 1), (1, ["model_0000", "model_final"], 2)]
)
def test_periods_control_checkpoints_and_evaluations(period, expected_stems, evaluation_count, tmp_path):
    run(build_tiny_config(tmp_path, "TEST.EVAL_PERIOD", period, "SOLVER.CHECKPOINT_PERIOD", period))
    assert sorted(path.stem for path in tmp_path.glob("*.pth")) == expected_stems
    assert sum("AGReIDv2_A2C/mAP" in metrics for metrics in read_metrics(tmp_path)) == evaluation_count


def test_dataset_smaller_than_batch_has_one_step_per_epoch(tmp_path):
    run(build_tiny_config(tmp_path, "DATALOADER.SAMPLER_TRAIN", "TrainingSampler", "SOLVER.IMS_PER_BATCH", 200))
    assert [metrics["iteration"] for metrics in read_metrics(tmp_path) if "total_loss" in metrics] == [0, 1]


def test_precise_batch_norm_changes_only_running_statistics(tmp_path):
    for name, is_enabled in (("default", False), ("precise", True)):
        options = {"ENABLED": is_enabled, "DATASET": "AGReIDv2", "NUM_ITER": 2}
        run(build_tiny_config(tmp_path / name, *CPU_OVERRIDES, "SOLVER.MAX_EPOCH", 1, "TEST.PRECISE_BN", options))
    default_state = load_saved_weights(tmp_path / "default/model_final.pth")
    precise_state = load_saved_weights(tmp_path / "precise/model_final.pth")
    changed_names = [name for name in default_state if not torch.equal(default_state[name], precise_state[name])]
    assert {name.rpartition(".")[2] for name in changed_names} == {"running_mean", "running_var", "num_batches_tracked"}


def test_float16_loss_with_gradient_scaler_matches_float32(tmp_path):
    for dtype in ("float16", "float32"):
        run(build_tiny_config(tmp_path / dtype, *CPU_OVERRIDES, "SOLVER.AMP", {"ENABLED": True, "DTYPE": dtype}))
    float16_metrics = read_metrics(tmp_path / "float16")
    float32_metrics = read_metrics(tmp_path / "float32")
    assert float16_metrics[1]["loss_scale"] >= 256
    assert float16_metrics[1]["total_loss"] == pytest.approx(float32_metrics[1]["total_loss"], rel=0.1)
    assert float16_metrics[1]["total_loss"] < float16_metrics[0]["total_loss"]


def test_corrupt_test_image_stops_evaluation_after_model_is_saved(dataset_copy, tmp_path):
    corrupt_path = min(dataset_copy.glob("gallery/*/*.jpg"))
    corrupt_path.write_bytes(b"")
    with pytest.raises(UnreadableImageError, match=corrupt_path.name):
        run(build_tiny_config(tmp_path / "run", "SOLVER.MAX_EPOCH", 1))
    assert (tmp_path / "run/model_final.pth").exists()
