"""Benchmarks of embedding image files, and of evaluating a checkpoint on a dataset."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tools.benchmarks.configs import (
    CLS_VIT_CONFIG,
    RESNET_CONFIG,
    SINGLE_STREAM_CONFIG,
    STREAM_CONFIGS,
    V2E_CONFIG,
    has_gpu,
    load_benchmark_config,
    write_random_checkpoint,
)
from tools.benchmarks.harness import Case, Setup, Workload
from tools.benchmarks.inputs import prepare_dataset
from tools.benchmarks.retrieval import build_upstream_scorer

if TYPE_CHECKING:
    from fastreid.config import CfgNode
    from torch import Tensor

    from v2e.data.datasets import Sample

IMAGE_COUNT = 128


def _list_image_paths(work_directory: Path, count: int) -> list[str]:
    from v2e.io.images import list_images

    return list_images(prepare_dataset(work_directory, 2048))[-count:]


def prepare_v2e_embedding(config_file: str, model_format: str, image_count: int, work_directory: Path) -> Workload:
    """`model_format` is "checkpoint", "ONNX" or "int8"."""
    import v2e
    from v2e.inference.export import export_onnx
    from v2e.utils.memory import reuse_freed_memory

    reuse_freed_memory()
    cfg = load_benchmark_config(config_file, prepare_dataset(work_directory, 2048))
    weights_path = write_random_checkpoint(cfg, work_directory)
    if model_format != "checkpoint":
        onnx_path = work_directory / f"{Path(config_file).stem}-{model_format}.onnx"
        if not onnx_path.exists():
            export_onnx(weights_path, onnx_path, model_format == "int8", _list_image_paths(work_directory, 8))
        weights_path = onnx_path
    return partial(v2e.load(weights_path).embed, _list_image_paths(work_directory, image_count))


def _build_upstream_embedder(cfg: "CfgNode") -> Callable[[list[str]], "Tensor"]:
    import multiprocessing

    import torch
    from fastreid.data import CommDataset, build, transforms
    from fastreid.engine import DefaultPredictor

    multiprocessing.set_start_method("fork", force=True)  # as in a standalone script
    predictor = DefaultPredictor(cfg)
    batch_size = cfg.TEST.IMS_PER_BATCH if has_gpu() else 32
    worker_count = 4 if has_gpu() else 0  # upstream's test loader has four workers

    def embed_images(paths: list[str]) -> "Tensor":
        dataset = CommDataset([(path, 0, 0) for path in paths], transforms.build_transforms(cfg, False))
        loader = torch.utils.data.DataLoader(
            dataset, batch_size, num_workers=worker_count, collate_fn=build.fast_batch_collator
        )
        return torch.cat([predictor(batch["images"]) for batch in loader])

    return embed_images


def prepare_upstream_embedding(config_file: str, work_directory: Path) -> Workload:
    cfg = load_benchmark_config(config_file, prepare_dataset(work_directory, 2048))
    return partial(_build_upstream_embedder(cfg), _list_image_paths(work_directory, IMAGE_COUNT))


def _load_evaluation_config(work_directory: Path) -> "CfgNode":
    return load_benchmark_config(RESNET_CONFIG, prepare_dataset(work_directory, 0, 46_500 if has_gpu() else 200))


def prepare_v2e_evaluation(work_directory: Path) -> Workload:
    from v2e.config import apply_overrides
    from v2e.engine.run import run
    from v2e.utils.memory import reuse_freed_memory

    reuse_freed_memory()
    cfg = _load_evaluation_config(work_directory)
    weights_path = write_random_checkpoint(cfg, work_directory)
    return partial(run, apply_overrides(cfg, ["MODEL.WEIGHTS", str(weights_path)]), eval_only=True)


def prepare_upstream_evaluation(work_directory: Path) -> Workload:
    """Evaluate each protocol separately, like upstream's `test`. v2e lists the files: upstream has no such reader."""
    cfg = _load_evaluation_config(work_directory)
    embed_images = _build_upstream_embedder(cfg)
    compute_map = build_upstream_scorer(work_directory)
    from v2e.data.datasets import load_test_sets

    def evaluate_protocol(query: Sequence["Sample"], gallery: Sequence["Sample"]) -> float:
        embeddings = embed_images([sample.path for sample in (*query, *gallery)])
        identities = [np.array([sample.identity for sample in samples]) for samples in (query, gallery)]
        cameras = [np.array([sample.camera for sample in samples]) for samples in (query, gallery)]
        return compute_map(embeddings[: len(query)], embeddings[len(query) :], *identities, *cameras)

    test_sets = load_test_sets(cfg)
    return lambda: [evaluate_protocol(test_set.query, test_set.gallery) for test_set in test_sets]


def _build_scaling_pair(config_file: str, model_format: str) -> tuple[Setup, Setup]:
    return (
        partial(prepare_v2e_embedding, config_file, model_format, 16),
        partial(prepare_v2e_embedding, config_file, model_format, 160),
    )


def _build_embedding_case(name: str, v2e_config_file: str, upstream_config_file: str) -> Case:
    variants: dict[str, Setup] = {
        f"v2e {model_format}": partial(prepare_v2e_embedding, v2e_config_file, model_format, IMAGE_COUNT)
        for model_format in ("int8", "ONNX", "checkpoint")
    }
    variants["upstream"] = partial(prepare_upstream_embedding, upstream_config_file)
    scaling_pair = _build_scaling_pair(v2e_config_file, "int8")
    return Case(name, variants, repeat_count=1, warm_up=False, scaling_pair=scaling_pair)


CASES = [
    _build_embedding_case("embed-resnet50", RESNET_CONFIG, RESNET_CONFIG),
    _build_embedding_case("embed-vit", SINGLE_STREAM_CONFIG, CLS_VIT_CONFIG),
    Case(
        "embed-streams",
        {
            label: partial(prepare_v2e_embedding, config_file, "checkpoint", IMAGE_COUNT)
            for label, config_file in STREAM_CONFIGS.items()
        },
        repeat_count=1,
        warm_up=False,
        scaling_pair=_build_scaling_pair(V2E_CONFIG, "checkpoint"),
    ),
    Case(
        "gpu-eval-only",
        {"v2e": prepare_v2e_evaluation, "upstream": prepare_upstream_evaluation},
        repeat_count=1,
        warm_up=False,
        is_slow=True,
    ),
]
