"""`v2e check-gpu`: checks in a few minutes, on synthetic data, that a GPU trains correctly, and measures its speed."""

import gc
import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.utils.events import EventStorage

from v2e.checkpoints.migrations import inherit_legacy_keys
from v2e.config import apply_overrides, load_config
from v2e.data.datasets.agreid_v2 import AGReIDv2
from v2e.data.synthetic import generate_dataset
from v2e.engine.trainer import Trainer
from v2e.experiments.upstream_trainer import build_upstream_trainer, repeat_random_batch
from v2e.modeling.embedder import get_model_gpu
from v2e.retrieval.gpu import GpuDevice, search_on_gpu
from v2e.retrieval.similarity import find_nearest, iterate_similarity_blocks, l2_normalize
from v2e.utils.device import DeviceUnavailableError, validate_device

V2E_CONFIG_FILE = "projects/V2E/configs/agreid_v2.yml"
UPSTREAM_CONFIG_FILES = {
    "BoT, ResNet-50": "configs/AGReIDv2/bagtricks_R50.yml",
    "ViT-B": "configs/AGReIDv2/vit_cls.yml",
}
# Stochastic depth is off because compiled code has its own random stream, and would drop other paths.
BASE_OVERRIDES = ("MODEL.BACKBONE.PRETRAIN", False, "MODEL.BACKBONE.DROP_PATH_RATIO", 0.0)
LOSS_TOLERANCE = 0.02
GRADIENT_NORM_TOLERANCE = 0.1
LOSS_SCALE_TOLERANCE = 0.75  # the scale changes by factors of 2


class Finding(NamedTuple):
    passed: bool | None  # None for a measurement
    text: str

    def __str__(self) -> str:
        status = {True: "ok", False: "FAILED", None: ""}[self.passed]
        return f"{status:<8}{self.text}"


class TrainingTrial(NamedTuple):
    metrics: dict[str, float]  # the means over the first `step_count` steps
    seconds_per_step: float  # over the next `step_count` steps
    is_compiled: bool
    gpu: GpuDevice | None


def check_gpu(overrides: Sequence[str] = (), step_count: int = 25) -> Iterator[Finding]:
    """Yield each finding as soon as it is available. `overrides` apply to every model, and may select the CPU."""
    cfg = _load_trial_config(V2E_CONFIG_FILE, overrides)
    if cfg.MODEL.DEVICE == "cpu" and "MODEL.DEVICE" not in overrides:
        raise DeviceUnavailableError("No GPU was found. To run this check on the CPU, add MODEL.DEVICE cpu.")
    device = validate_device(cfg.MODEL.DEVICE)
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    yield Finding(True, f"torch {torch.__version__} runs on {device_name}. All measurements use synthetic data.")

    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["FASTREID_DATASETS"] = str(generate_dataset(temp_directory, 40, 4, images_per_camera=2).parent)
        cfg = apply_overrides(cfg, ["OUTPUT_DIR", temp_directory])
        eager_trial = _run_trial(cfg, "never", step_count)
        yield _compare_faiss_with_cpu(eager_trial.gpu)
        for model_name, config_file in UPSTREAM_CONFIG_FILES.items():
            baseline_cfg = _load_trial_config(config_file, [*overrides, "OUTPUT_DIR", temp_directory])
            yield _compare_speed_with_upstream(model_name, baseline_cfg, step_count)
        compiled_trial = _run_trial(cfg, "always", step_count)
        yield _compare_trials(eager_trial, compiled_trial, step_count)

    trial_by_mode = {"eager": eager_trial}
    if compiled_trial.is_compiled:
        trial_by_mode["compiled"] = compiled_trial
    total_steps = cfg.SOLVER.MAX_EPOCH * (AGReIDv2.official_counts["train"] // cfg.SOLVER.IMS_PER_BATCH)
    for mode, trial in trial_by_mode.items():
        memory_text = f", {trial.metrics['peak_memory_gib']:.1f} GiB at the peak" if device.type == "cuda" else ""
        yield Finding(
            None,
            f"V2E, {mode}: {cfg.SOLVER.IMS_PER_BATCH / trial.seconds_per_step:.0f} images/s{memory_text}. AG-ReID.v2's "
            f"{total_steps:,} steps would take {total_steps * trial.seconds_per_step / 3600:.1f} hours.",
        )


def _load_trial_config(config_file: str, overrides: Sequence[str]) -> CfgNode:
    """Load a config that accepts keys which its model does not use, since all models get the same `overrides`."""
    cfg = load_config(config_file, [*BASE_OVERRIDES, *overrides])
    return inherit_legacy_keys(cfg, cfg)


def _run_trial(cfg: CfgNode, compile_mode: str, step_count: int) -> TrainingTrial:
    gc.collect()  # frees the previous trial's model
    if cfg.MODEL.DEVICE != "cpu":
        torch.cuda.reset_peak_memory_stats()
    trainer = Trainer(apply_overrides(cfg, ["SOLVER.COMPILE", compile_mode]))
    trainer.iter = 0

    def run_steps() -> dict[str, float]:
        for _ in range(step_count):
            trainer.run_step()
            trainer.iter += 1
        return trainer.read_metrics()  # synchronizes with the device

    metrics = run_steps()
    seconds_per_step = _measure_seconds(run_steps) / step_count
    return TrainingTrial(metrics, seconds_per_step, trainer.is_compiled, get_model_gpu(trainer.model))


def _measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _compare_trials(eager: TrainingTrial, compiled: TrainingTrial, step_count: int) -> Finding:
    if not compiled.is_compiled:
        return Finding(None, "torch.compile does not work here, so training runs eagerly. The reason is above.")
    tolerances = {"total_loss": LOSS_TOLERANCE, "grad_norm": GRADIENT_NORM_TOLERANCE}
    if "loss_scale" in eager.metrics:
        tolerances["loss_scale"] = LOSS_SCALE_TOLERANCE
    pairs = {name: [trial.metrics.get(name, math.nan) for trial in (eager, compiled)] for name in tolerances}
    passed = all(math.isclose(*pairs[name], rel_tol=tolerance) for name, tolerance in tolerances.items())
    metrics_text = ", ".join(f"{name} {first:.4g} and {second:.4g}" for name, (first, second) in pairs.items())
    advice = "" if passed else " Train with SOLVER.COMPILE never."
    return Finding(passed, f"Eager and compiled V2E over {step_count} steps: {metrics_text}.{advice}")


def _compare_faiss_with_cpu(gpu: GpuDevice | None) -> Finding:
    embeddings = l2_normalize(np.random.default_rng(0).standard_normal((5000, 768), np.float32))
    queries = embeddings[:500]
    gpu_neighbors = search_on_gpu(queries, embeddings, 10, gpu, np.ones(len(embeddings), bool))
    if gpu_neighbors is None:
        return Finding(None, "faiss cannot use a GPU here, so galleries are ranked on the CPU.")
    gpu_block = next(iterate_similarity_blocks(queries, embeddings, gpu=gpu))
    cpu_block = next(iterate_similarity_blocks(queries, embeddings, gpu=None))
    cpu_neighbors = find_nearest(queries, embeddings, 10)
    max_error = max(np.abs(gpu_block - cpu_block).max(), np.abs(gpu_neighbors[0] - cpu_neighbors[0]).max())
    return Finding(
        bool(max_error < 1e-4), f"GPU faiss and the CPU give similarities within {max_error:.0e} of each other."
    )


def _compare_speed_with_upstream(model_name: str, cfg: CfgNode, step_count: int) -> Finding:
    cfg = apply_overrides(cfg, ["MODEL.HEADS.NUM_CLASSES", 807])
    batch_size = cfg.SOLVER.IMS_PER_BATCH
    v2e_seconds = _run_trial(cfg, "never", step_count).seconds_per_step
    with EventStorage(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # upstream uses torch's deprecated AMP API
        upstream_trainer = build_upstream_trainer(cfg, repeat_random_batch(cfg, batch_size))

        def run_steps() -> None:
            for _ in range(step_count):
                upstream_trainer.run_step()  # synchronizes with the device

        run_steps()  # warm-up
        upstream_seconds = _measure_seconds(run_steps) / step_count
    return Finding(
        None,
        f"{model_name}, batch {batch_size}, eager: {batch_size / v2e_seconds:.0f} images/s with loading. "
        f"Upstream fast-reid: {batch_size / upstream_seconds:.0f} without. "
        f"That is {upstream_seconds / v2e_seconds:.2f}x.",
    )
