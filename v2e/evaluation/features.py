"""Computes the embeddings of test images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.utils import comm
from torch import Tensor, nn
from tqdm import tqdm

from v2e.data.datasets import Sample, TestSet
from v2e.data.datasets.containers import select_labels
from v2e.data.image_cache import select_batch_labels
from v2e.errors import ConfigError, ModelError, format_truncated_list
from v2e.io.decoding import prefetch_decoded_batches
from v2e.modeling.embedder import Embedder
from v2e.modeling.feature_shapes import use_eval_mode
from v2e.retrieval.gpu import Embeddings, to_numpy
from v2e.utils.amp import resolve_dtype
from v2e.utils.device import to_device, translate_out_of_memory, validate_device

# Maps N samples to their embeddings [N, D].
EmbeddingLookup = Callable[[Sequence[Sample]], Embeddings]


class FeatureExtractor:
    """Runs `model` on image files, with the test settings of `cfg`."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.validate_config(cfg)
        self.model = model
        self.embedder = Embedder.from_config(cfg, model)
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.input_size = cfg.INPUT.SIZE_TEST
        self.batch_size = cfg.TEST.IMS_PER_BATCH
        self.worker_count = cfg.DATALOADER.NUM_WORKERS

    @staticmethod
    def validate_config(cfg: CfgNode) -> None:
        for key in ("SIZE_TRAIN", "SIZE_TEST"):
            size = cfg.INPUT[key]
            if len(size) != 2 or not all(isinstance(side, int) and side > 0 for side in size):
                raise ConfigError(f"INPUT.{key} must be [height, width] in pixels, got {size}.")
        resolve_dtype(cfg.TEST.PRECISION, validate_device(cfg.MODEL.DEVICE))

    def embed_test_sets(self, test_sets: Sequence[TestSet], keep_on_device: bool = False) -> EmbeddingLookup:
        """Embed each distinct image of `test_sets` once. The lookup returns NumPy arrays unless `keep_on_device`."""
        labels = {
            key: np.concatenate([test_set.batch_labels[key] for test_set in test_sets])
            for key in test_sets[0].batch_labels
        }
        unique_paths, first_rows = np.unique(labels["img_paths"], return_index=True)
        paths = unique_paths.tolist()
        embeddings = self._embed_on_device(paths, {key: values[first_rows] for key, values in labels.items()})
        return create_embedding_lookup(paths, embeddings if keep_on_device else to_numpy(embeddings))

    def embed_images(self, paths: Sequence[str], labels: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """Return the embeddings of `paths` as float32 [N, D]."""
        return to_numpy(self._embed_on_device(paths, labels))

    def iterate_labeled_batches(
        self, test_set: TestSet, samples: Sequence[Sample]
    ) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        """Yield the uint8 pixels [B, H, W, 3] and the batch labels of `samples`, on the device."""
        paths = [sample.path for sample in samples]
        labels = select_labels(test_set.batch_labels, paths)
        row_batches = map(list, batched(range(len(paths)), self.batch_size))
        path_batches = list(batched(paths, self.batch_size))
        for pixels, rows in zip(self._iterate_pixel_batches(path_batches), row_batches):
            yield pixels, select_batch_labels(labels, rows, self.device)

    @contextmanager
    def use_inference_mode(self) -> Iterator[None]:
        """Enter eval mode, disable gradients, and report an out-of-memory error with TEST.IMS_PER_BATCH."""
        with use_eval_mode(self.model), torch.no_grad(), translate_out_of_memory("TEST.IMS_PER_BATCH", self.batch_size):
            yield

    def _embed_on_device(self, paths: Sequence[str], labels: Mapping[str, np.ndarray] | None) -> Tensor:
        # Processes take whole batches round-robin, so the embeddings do not depend on the process count.
        row_batches = list(map(list, batched(range(len(paths)), self.batch_size)))
        process_count = comm.get_world_size()
        local_row_batches = row_batches[comm.get_rank() :: process_count]
        with self.use_inference_mode():
            pixel_batches = self._iterate_pixel_batches([[paths[row] for row in rows] for rows in local_row_batches])
            embedding_batches = [
                self.embedder(pixels, select_batch_labels(labels or {}, rows, self.device))
                for pixels, rows in zip(pixel_batches, local_row_batches)
            ]
        if process_count > 1:
            shards = comm.all_gather([to_numpy(batch) for batch in embedding_batches])
            embedding_batches = [
                torch.from_numpy(shards[index % process_count][index // process_count])
                for index in range(len(row_batches))
            ]
        embeddings = torch.cat(embedding_batches)
        non_finite_rows = (~embeddings.isfinite().all(1)).nonzero()[:, 0].tolist()
        if non_finite_rows:
            non_finite_paths = format_truncated_list(paths[row] for row in non_finite_rows)
            raise ModelError(f"The model's embeddings are not finite for {non_finite_paths}.")
        return embeddings

    def _iterate_pixel_batches(self, path_batches: Sequence[Sequence[str]]) -> Iterator[Tensor]:
        """Yield uint8 [B, H, W, 3] on the device."""
        decoded_batches = prefetch_decoded_batches(enumerate(path_batches), self.input_size, self.worker_count)
        # With disable=None, tqdm shows the bar only on a terminal.
        disable = None if comm.is_main_process() and len(path_batches) > 1 else True
        for _, batch in tqdm(
            decoded_batches, "Embedding", len(path_batches), leave=False, unit="batch", disable=disable
        ):
            yield to_device(torch.from_numpy(batch.get_pixels_or_raise()), self.device)


def create_embedding_lookup(paths: Sequence[str], embeddings: Embeddings) -> EmbeddingLookup:
    row_by_path = {path: row for row, path in enumerate(paths)}
    return lambda samples: embeddings[[row_by_path[sample.path] for sample in samples]]
