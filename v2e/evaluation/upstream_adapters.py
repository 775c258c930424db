"""A test loader and an evaluator with fast-reid's interfaces, for trainers that override the builder of either."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched, islice
from typing import Any

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.evaluation import DatasetEvaluator, inference_on_dataset
from fastreid.utils import comm
from torch import nn

from v2e.data.datasets import Sample, TestSet
from v2e.data.image_cache import move_batch_to_device, select_batch_labels
from v2e.data.samplers import select_rank_rows
from v2e.evaluation.method import EvaluationMethod
from v2e.evaluation.scorers.base import Retrieval
from v2e.evaluation.scoring import build_default_scorers
from v2e.io.decoding import prefetch_decoded_batches
from v2e.modeling.embedder import preprocess_pixels
from v2e.modeling.feature_shapes import use_eval_mode
from v2e.utils.device import to_device, translate_out_of_memory


class TestLoader:
    """Yields the queries and then the gallery, with fast-reid's batch keys. Each process gets a contiguous shard."""

    def __init__(self, cfg: CfgNode, test_set: TestSet) -> None:
        self.test_set = test_set
        self.dataset = test_set.samples
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.input_size = cfg.INPUT.SIZE_TEST
        self.crop_size = cfg.INPUT.CROP.SIZE if cfg.INPUT.CROP.ENABLED else None
        self.worker_count = cfg.DATALOADER.NUM_WORKERS
        sample_count = len(self.dataset)
        local_rows = range(sample_count)[select_rank_rows(sample_count, comm.get_rank(), comm.get_world_size())]
        self.row_batches = list(map(list, batched(local_rows, cfg.TEST.IMS_PER_BATCH)))

    def __len__(self) -> int:
        return len(self.row_batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        requests = ((rows, [self.dataset[row].path for row in rows]) for rows in self.row_batches)
        for rows, decoded_batch in prefetch_decoded_batches(requests, self.input_size, self.worker_count):
            pixels = to_device(torch.from_numpy(decoded_batch.get_pixels_or_raise()), self.device)
            images = preprocess_pixels(pixels, self.crop_size)
            yield {"images": images, **select_batch_labels(self.test_set.batch_labels, rows, self.device)}


class RetrievalEvaluator(DatasetEvaluator):
    """Runs v2e's default scorers on the batches of any loader. The first `num_query` samples are the queries."""

    def __init__(self, cfg: CfgNode, num_query: int, output_dir: str | None = None) -> None:
        self.num_query = num_query
        self.method = EvaluationMethod.from_config(cfg)
        self.scorers = build_default_scorers(cfg)
        self.reset()

    def reset(self) -> None:
        self.embedding_batches: list[np.ndarray] = []
        self.samples: list[Sample] = []

    def process(self, inputs: Mapping[str, Any], outputs: torch.Tensor) -> None:
        self.embedding_batches.append(outputs.float().cpu().numpy())
        paths = inputs.get("img_paths") or [""] * len(outputs)
        self.samples += map(Sample, paths, inputs["targets"].tolist(), inputs["camids"].tolist())

    def evaluate(self) -> dict[str, Any]:
        shards = comm.gather((self.embedding_batches, self.samples))
        if not comm.is_main_process():
            return {}
        embeddings = np.concatenate([batch for shard_batches, _ in shards for batch in shard_batches])
        samples = [sample for _, shard_samples in shards for sample in shard_samples]
        test_set = TestSet("the test set", samples[: self.num_query], samples[self.num_query :])
        retrieval = Retrieval(test_set, embeddings[: self.num_query], embeddings[self.num_query :], self.method)
        return {key: value for scorer in self.scorers for key, value in scorer.score(retrieval).items()}


def run_dataset_evaluator(
    cfg: CfgNode, model: nn.Module, loader: Iterable[Mapping[str, Any]], evaluator: DatasetEvaluator
) -> dict[str, Any]:
    """Run fast-reid's inference loop, and return its results in built-in types."""
    with use_eval_mode(model), translate_out_of_memory("TEST.IMS_PER_BATCH", cfg.TEST.IMS_PER_BATCH):
        wrapped_model = _InputCopyingModel(model, torch.device(cfg.MODEL.DEVICE))
        return convert_to_builtin_types(inference_on_dataset(wrapped_model, loader, evaluator, cfg.TEST.FLIP.ENABLED))


def process_first_batch(
    cfg: CfgNode, model: nn.Module, loader: Iterable[Mapping[str, Any]], evaluator: DatasetEvaluator
) -> None:
    """Pass one batch of `loader` through `model` and `evaluator`, to raise their errors before training."""
    with use_eval_mode(model), torch.no_grad(), translate_out_of_memory("TEST.IMS_PER_BATCH", cfg.TEST.IMS_PER_BATCH):
        wrapped_model = _InputCopyingModel(model, torch.device(cfg.MODEL.DEVICE))
        evaluator.reset()
        for batch in islice(loader, 1):
            evaluator.process(batch, wrapped_model(batch))


def convert_to_builtin_types(value: Any) -> Any:
    """Convert the tensors, arrays and NumPy scalars in nested mappings to lists and numbers, and keys to strings."""
    if isinstance(value, Mapping):
        return {str(key): convert_to_builtin_types(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


class _InputCopyingModel(nn.Module):
    """Moves each batch to `device`, and passes a copy of its images to `model`.

    fast-reid's models normalize their input in place, so its flip test would otherwise normalize an image twice.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self.device = device

    def forward(self, batch: Mapping[str, Any]) -> Any:
        device_batch = move_batch_to_device(batch, self.device)
        return self.model({**device_batch, "images": device_batch["images"].clone()})
