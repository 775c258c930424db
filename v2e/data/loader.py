"""The training data loader. A batch depends only on the seed and the step, and each process gets one shard of it."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.utils import comm

from v2e.data.datasets import TrainingSet
from v2e.data.datasets.containers import encode_views
from v2e.data.image_cache import ImageCache, select_batch_labels
from v2e.data.progressive_resizing import ResizeSchedule
from v2e.data.samplers import EpochSampler, select_rank_rows
from v2e.data.transforms import build_augmentations
from v2e.errors import ConfigError


class TrainLoader:
    """Yields infinite batches on the training device: `images` [B, 3, H, W], and the labels in docs/plugins.md."""

    def __init__(self, cfg: CfgNode, dataset: TrainingSet) -> None:
        self.dataset = dataset
        self.seed = cfg.SEED
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        self._validate_batch_size()
        self.sampler = EpochSampler(cfg, dataset)
        self.steps_per_epoch = self.sampler.steps_per_epoch
        self.rank_rows = select_rank_rows(self.batch_size, comm.get_rank(), comm.get_world_size())
        # Random patches are copied from anywhere in the global batch.
        self.decoded_rows = slice(None) if cfg.INPUT.RPT.ENABLED else self.rank_rows
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.augmentations = build_augmentations(cfg)
        self.resize_schedule = ResizeSchedule.from_config(cfg, self.steps_per_epoch)
        paths = [sample.path for sample in dataset.samples]
        self.image_cache = ImageCache(
            paths, cfg.INPUT.SIZE_TRAIN, self.device, cfg.DATALOADER.CACHE_FRACTION, cfg.DATALOADER.NUM_WORKERS
        )
        self.batch_labels = {
            "targets": dataset.targets,
            "camids": dataset.cameras,
            "views": encode_views(dataset.views),
            "viewids": np.array(dataset.views, object),
            "img_paths": np.array(paths, object),
        }
        if dataset.attributes is not None:
            self.batch_labels["attributes"] = np.nan_to_num(dataset.attributes)
            if np.isnan(dataset.attributes).any():
                self.batch_labels["attributes_known"] = ~np.isnan(dataset.attributes)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield batches from step 0 with float images, as fast-reid's loaders do."""
        return ({**batch, "images": batch["images"].float()} for batch in self.iter_batches(0))

    def iter_batches(self, first_step: int) -> Iterator[dict[str, Any]]:
        """Yield batches of uint8 images from `first_step`. Each reseeds torch, which also determines its dropout."""
        first_epoch, step_in_epoch = divmod(first_step, self.steps_per_epoch)
        global_batches = itertools.chain.from_iterable(map(self.sampler.sample_epoch, itertools.count(first_epoch)))
        index_batches = (batch[self.decoded_rows] for batch in itertools.islice(global_batches, step_in_epoch, None))
        for step, (indices, images) in enumerate(self.image_cache.iter_batches(index_batches), first_step):
            seed = int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            if len(indices) == self.batch_size:
                indices = indices[self.rank_rows]
            images = self.resize_schedule.resize_images(self._augment_images(images), step)
            yield {"images": images, **select_batch_labels(self.batch_labels, indices, self.device)}

    def move_cache_to_device(self, step: int) -> bool:
        """Cache the decoded images on the GPU if they fit with the model, which has just run training step `step`.

        Returns:
            Whether the cache moved. Iterators from earlier calls of `iter_batches` must then be discarded.
        """
        if self.device.type != "cuda":
            return False
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        # Reserve for evaluation as much memory as a training step on full-size images uses.
        headroom_bytes = torch.cuda.max_memory_allocated(self.device) / self.resize_schedule.get_scale(step) ** 2
        return self.image_cache.move_cache_to_device(free_bytes - headroom_bytes)

    def _augment_images(self, images: torch.Tensor) -> torch.Tensor:
        """Augment this rank's shard, zero-padded to the global batch so that all ranks draw the same random numbers."""
        if len(images) < self.batch_size:
            shard = images
            images = shard.new_zeros(self.batch_size, *shard.shape[1:])
            images[self.rank_rows] = shard
        for augmentation in self.augmentations:
            images = augmentation(images)
        return images[self.rank_rows]

    def _validate_batch_size(self) -> None:
        world_size = comm.get_world_size()
        if self.batch_size < 2 * world_size:
            raise ConfigError(
                f"SOLVER.IMS_PER_BATCH ({self.batch_size}) must give each of {world_size} process(es) two images."
            )
