"""Benchmarks of training steps, including data loading. Without a GPU, the `gpu` cases run at a reduced size."""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tools.benchmarks.configs import (
    CLS_VIT_CONFIG,
    RESNET_CONFIG,
    STREAM_CONFIGS,
    V2E_CONFIG,
    has_gpu,
    load_benchmark_config,
)
from tools.benchmarks.harness import Case, Setup, Workload
from tools.benchmarks.inputs import prepare_dataset

if TYPE_CHECKING:
    from fastreid.config import CfgNode
    from fastreid.engine.train_loop import SimpleTrainer
    from torch import Tensor

    from v2e.engine.trainer import Trainer

GPU_VARIANT_OVERRIDES = {"v2e": (), "not compiled": ("SOLVER.COMPILE", "never")}
VIT_B_FLOPS = 6 * (85e6 * 129 + 12 * 2 * 129**2 * 768)  # forward and backward, for one 256x128 image


def _build_v2e_trainer(cfg: "CfgNode") -> "Trainer":
    from v2e.engine.trainer import Trainer
    from v2e.utils.memory import reuse_freed_memory

    reuse_freed_memory()
    trainer = Trainer(cfg)
    trainer.iter = 0
    return trainer


def _run_steps(trainer: "Trainer", step_count: int) -> None:
    for _ in range(step_count):
        trainer.run_step()
        trainer.iter += 1
    trainer.read_metrics()  # synchronizes with the device


def prepare_v2e_step(config_file: str, batch_size: int, mixed_precision: bool, work_directory: Path) -> Workload:
    overrides = ("SOLVER.IMS_PER_BATCH", batch_size, "SOLVER.AMP.ENABLED", mixed_precision)
    cfg = load_benchmark_config(config_file, prepare_dataset(work_directory, 2048), *overrides)
    return partial(_run_steps, _build_v2e_trainer(cfg), 1)


def _start_upstream_trainer(cfg: "CfgNode", batches: Iterable[dict[str, "Tensor"]]) -> "SimpleTrainer":
    """Build upstream's trainer, and open the `EventStorage` that it needs for the rest of the process."""
    from fastreid.utils.events import EventStorage

    from v2e.experiments.upstream_trainer import build_upstream_trainer

    EventStorage().__enter__()
    return build_upstream_trainer(cfg, batches)


def prepare_upstream_step(config_file: str, batch_size: int, work_directory: Path) -> Workload:
    from v2e.experiments.upstream_trainer import repeat_random_batch

    cfg = load_benchmark_config(config_file, prepare_dataset(work_directory, 2048))
    return _start_upstream_trainer(cfg, repeat_random_batch(cfg, batch_size)).run_step


def _load_epoch_config(
    config_file: str, gpu_batch_size: int, work_directory: Path, *overrides: object
) -> tuple["CfgNode", int]:
    """Return the config and the number of steps to time. The long schedule makes v2e compile, as in a real run."""
    image_count, batch_size, step_count = (3200, gpu_batch_size, 100) if has_gpu() else (512, 8, 1)
    datasets_root = prepare_dataset(work_directory, image_count)
    schedule = ("SOLVER.IMS_PER_BATCH", batch_size, "SOLVER.MAX_EPOCH", 480)
    return load_benchmark_config(config_file, datasets_root, *schedule, *overrides), step_count


def _measure_throughput(workload: Workload, image_count: int, config_file: str) -> str:
    start = time.perf_counter()
    workload()
    images_per_second = image_count / (time.perf_counter() - start)
    flops_text = f", {images_per_second * VIT_B_FLOPS / 1e12:.1f} TFLOP/s" if config_file == CLS_VIT_CONFIG else ""
    return f"{images_per_second:.0f} images/s{flops_text}"


def prepare_v2e_epoch(config_file: str, batch_size: int, variant: str, work_directory: Path) -> Workload:
    """`variant` is a key of `GPU_VARIANT_OVERRIDES`."""
    cfg, step_count = _load_epoch_config(config_file, batch_size, work_directory, *GPU_VARIANT_OVERRIDES[variant])
    trainer = _build_v2e_trainer(cfg)
    _run_steps(trainer, 3 if has_gpu() else 1)  # compiles the model and captures its CUDA graphs
    assert trainer.dataset is not None
    for _ in trainer.data_loader.image_cache.iter_batches([np.arange(len(trainer.dataset))]):
        pass  # fills the cache, as a first epoch would
    trainer.data_loader = trainer.data_loader  # the setter discards the prefetched batches
    workload = partial(_run_steps, trainer, step_count)
    return partial(_measure_throughput, workload, step_count * cfg.SOLVER.IMS_PER_BATCH, config_file)


def prepare_upstream_epoch(config_file: str, batch_size: int, work_directory: Path) -> Workload:
    """Use upstream's data loader workers and its mixed precision."""
    import multiprocessing

    from fastreid.data import build
    from torch.utils.data import BatchSampler, DataLoader

    from v2e.io.images import list_images

    multiprocessing.set_start_method("fork", force=True)  # as in a standalone script
    cfg, step_count = _load_epoch_config(config_file, batch_size, work_directory)
    paths = list_images(Path(cfg.OUTPUT_DIR).with_name("AG-ReID.v2") / "train_all")
    items = [(path, Path(path).parent.name, 0) for path in paths]
    dataset = build.CommDataset(items, build.build_transforms(cfg, True), relabel=True)
    if has_gpu():
        loader = build.build_reid_train_loader(cfg, train_set=dataset)
    else:  # upstream's loader requires CUDA
        sampler = build._train_loader_from_config(cfg, train_set=dataset)["sampler"]
        batch_sampler = BatchSampler(sampler, cfg.SOLVER.IMS_PER_BATCH, True)
        loader = DataLoader(dataset, batch_sampler=batch_sampler, collate_fn=build.fast_batch_collator)
    trainer = _start_upstream_trainer(cfg, loader)

    def run_steps() -> None:
        for _ in range(step_count):
            trainer.run_step()

    return partial(_measure_throughput, run_steps, step_count * cfg.SOLVER.IMS_PER_BATCH, config_file)


def prepare_bfloat16_matmul(_work_directory: Path) -> Workload:
    import torch

    size = 8192 if has_gpu() else 1024
    matrix = torch.randn(size, size, dtype=torch.bfloat16, device="cuda" if has_gpu() else "cpu")

    def measure_flops() -> str:
        start = time.perf_counter()
        for _ in range(100):
            product = matrix @ matrix
        product[0, 0].item()  # synchronizes with the device
        return f"{200 * size**3 / (time.perf_counter() - start) / 1e12:.1f} TFLOP/s"

    return measure_flops


def prepare_stream_3_pooling(is_dense: bool, batch_size: int, _work_directory: Path) -> Workload:
    """Time Eq. 7 and its gradient, for ViT-B's feature maps and M = 88."""
    import torch

    from v2e.modeling.heads.pooling import signed_gem

    feature_maps = torch.randn(batch_size, 768, 16, 8)
    attention = torch.rand(batch_size, 88, 16, 8, requires_grad=True)
    if is_dense:
        return lambda: signed_gem((feature_maps[:, None] * attention[:, :, None]).flatten(0, 1)).sum().backward()
    return lambda: signed_gem(feature_maps, 3.0, attention).sum().backward()


def _build_step_case(name: str, config_file: str) -> Case:
    variants: dict[str, Setup] = {
        "v2e": partial(prepare_v2e_step, config_file, 16, True),
        "v2e in float32": partial(prepare_v2e_step, config_file, 16, False),
        "upstream": partial(prepare_upstream_step, config_file, 16),
    }
    return Case(name, variants, scaling_pair=_build_step_scaling_pair(config_file))


def _build_step_scaling_pair(config_file: str) -> tuple[Setup, Setup]:
    return partial(prepare_v2e_step, config_file, 4, True), partial(prepare_v2e_step, config_file, 40, True)


def _build_gpu_case(name: str, config_file: str, batch_size: int) -> Case:
    variants: dict[str, Setup] = {
        variant: partial(prepare_v2e_epoch, config_file, batch_size, variant) for variant in GPU_VARIANT_OVERRIDES
    }
    if config_file != V2E_CONFIG:
        variants["upstream"] = partial(prepare_upstream_epoch, config_file, batch_size)
    return Case(name, variants, repeat_count=1, is_slow=True)


CASES = [
    _build_step_case("step-resnet50", RESNET_CONFIG),
    _build_step_case("step-vit", CLS_VIT_CONFIG),
    Case(
        "step-streams",
        {label: partial(prepare_v2e_step, config_file, 24, True) for label, config_file in STREAM_CONFIGS.items()},
        repeat_count=7,
        scaling_pair=_build_step_scaling_pair(V2E_CONFIG),
    ),
    Case(
        "stream3-memory",
        {
            "factorized, 128": partial(prepare_stream_3_pooling, False, 128),
            # The dense form does not fit in 24 GiB at a batch size of 128.
            "dense, 32": partial(prepare_stream_3_pooling, True, 32),
        },
        repeat_count=1,
        warm_up=False,
        scaling_pair=(partial(prepare_stream_3_pooling, False, 128), partial(prepare_stream_3_pooling, False, 1280)),
    ),
    Case("gpu-bfloat16-rate", {"torch": prepare_bfloat16_matmul}, repeat_count=1, is_slow=True),
    _build_gpu_case("gpu-train-bot", RESNET_CONFIG, 64),
    _build_gpu_case("gpu-train-vit", CLS_VIT_CONFIG, 64),
    _build_gpu_case("gpu-train-v2e", V2E_CONFIG, 24),
]
