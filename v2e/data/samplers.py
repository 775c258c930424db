"""Samples each epoch's batches with the sampler in DATALOADER.SAMPLER_TRAIN: v2e's, fast-reid's or a plugin's."""

import inspect
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fastreid.config import CfgNode
from fastreid.data import samplers as upstream_samplers
from fastreid.utils.registry import Registry

from v2e.compat.patches import simulate_single_process
from v2e.compat.registry import get_registered, get_registry_entries
from v2e.data.datasets import TrainingSet
from v2e.errors import ConfigError

# An entry returns an iterable of indices. It is called with those of these keyword arguments that it declares:
# data_source, size, mini_batch_size, batch_size, num_instances, set_weight, views and seed.
SAMPLER_REGISTRY = Registry("SAMPLER")
UPSTREAM_SAMPLERS = (
    "NaiveIdentitySampler",
    "BalancedIdentitySampler",
    "SetReWeightSampler",
    "TrainingSampler",
    "ImbalancedDatasetSampler",
)
for _name in UPSTREAM_SAMPLERS:
    SAMPLER_REGISTRY.register(getattr(upstream_samplers, _name))


@SAMPLER_REGISTRY.register()
def CrossCameraSampler(  # noqa: N802 (a registered name)
    data_source: Sequence[tuple[str, int, int]], num_instances: int, seed: int
) -> Iterator[int]:
    """Sample groups of images of one identity, from as many different cameras as possible.

    Args:
        data_source: (path, identity, camera) for each image.
        num_instances: the number of images in a group.
        seed: the seed of the random generator.

    Yields:
        Indices into `data_source`, group by group, in an infinite sequence of passes over the dataset.
    """
    _, targets, cameras = zip(*data_source)
    rng = np.random.default_rng(seed)
    camera_ids = np.unique(cameras, return_inverse=True)[1]
    while True:
        yield from sample_cross_camera_groups(np.array(targets), camera_ids, num_instances, rng).flat


class EpochSampler:
    """Samples full global batches, which depend only on the seed and the epoch."""

    def __init__(self, cfg: CfgNode, dataset: TrainingSet) -> None:
        self.dataset = dataset
        self.seed = cfg.SEED
        self.options = cfg.DATALOADER
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        self.steps_per_epoch = max(1, len(dataset) // self.batch_size)
        self.sampler_factory = _get_sampler_factory(self.options.SAMPLER_TRAIN)
        self.parameters = inspect.signature(self.sampler_factory).parameters
        if "num_instances" in self.parameters:
            _validate_identity_batch_size(dataset.num_classes, self.batch_size, self.options.NUM_INSTANCE)

    def sample_epoch(self, epoch: int) -> Iterator[np.ndarray]:
        """Return `steps_per_epoch` arrays of `batch_size` dataset indices."""
        rng = np.random.default_rng([self.seed, epoch])
        if self.sampler_factory is upstream_samplers.NaiveIdentitySampler:  # the same algorithm, faster and lazy
            batches = sample_identity_batches(self.dataset.targets, self.batch_size, self.options.NUM_INSTANCE, rng)
            return itertools.islice(batches, self.steps_per_epoch)
        sampler_seed = int(rng.integers(2**31))
        global_seed = int(rng.integers(2**31))
        # A sampler may use the global generators, so the whole epoch is sampled before other code can advance them.
        with simulate_single_process(), torch.random.fork_rng(devices=[]):
            random.seed(global_seed)
            np.random.seed(global_seed)
            torch.default_generator.manual_seed(global_seed)
            sampler = self.sampler_factory(**self._build_arguments(sampler_seed))
            index_count = self.steps_per_epoch * self.batch_size
            indices: list[int] = []
            while len(indices) < index_count:  # a finite sampler is restarted
                new_indices = [int(index) for index in itertools.islice(sampler, index_count - len(indices))]
                if not new_indices:
                    raise ConfigError(f"The sampler {self.options.SAMPLER_TRAIN} yields too few indices for an epoch.")
                indices += new_indices
        return iter(np.array(indices).reshape(-1, self.batch_size))

    def _build_arguments(self, seed: int) -> dict[str, Any]:
        dataset = self.dataset
        items = [
            (sample.path, target, camera_id)
            for sample, target, camera_id in zip(dataset.samples, dataset.targets.tolist(), dataset.cameras.tolist())
        ]
        available_arguments = {
            "data_source": items,
            "size": len(items),
            "mini_batch_size": self.batch_size,
            "batch_size": self.batch_size,
            "num_instances": self.options.NUM_INSTANCE,
            "set_weight": self.options.SET_WEIGHT,
            "views": dataset.views,
            "seed": seed,
        }
        for name, parameter in self.parameters.items():
            is_required = parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            if is_required and name not in available_arguments:
                raise ConfigError(
                    f"The sampler {self.options.SAMPLER_TRAIN} requires the unsupported parameter {name!r}. "
                    f"Supported parameters: {', '.join(available_arguments)}."
                )
        return {name: value for name, value in available_arguments.items() if name in self.parameters}


def select_rank_rows(batch_size: int, rank: int, world_size: int) -> slice:
    """Return the rows of a global batch that belong to `rank`. Shard sizes differ by at most one."""
    return slice(batch_size * rank // world_size, batch_size * (rank + 1) // world_size)


def sample_identity_batches(
    targets: np.ndarray, batch_size: int, instance_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield infinite P x K batches: `batch_size // instance_count` identities with `instance_count` images each.

    As in fast-reid's NaiveIdentitySampler, a pass splits each identity's shuffled images into groups. It then samples
    uniformly from the identities that have a group left, until there are too few for a batch.
    """
    indices_by_identity = _group_indices_by_identity(targets)
    _validate_identity_batch_size(len(indices_by_identity), batch_size, instance_count)
    identities_per_batch = batch_size // instance_count
    while True:
        # An identity with too few images repeats them to fill one group.
        groups_by_identity = [
            np.resize(rng.permutation(indices), (max(1, len(indices) // instance_count), instance_count))
            for indices in indices_by_identity
        ]
        remaining_counts = np.array([len(groups) for groups in groups_by_identity])
        while np.count_nonzero(remaining_counts) >= identities_per_batch:
            identities = rng.choice(np.flatnonzero(remaining_counts), identities_per_batch, replace=False)
            remaining_counts[identities] -= 1
            yield np.concatenate([groups_by_identity[identity][remaining_counts[identity]] for identity in identities])


def sample_cross_camera_groups(
    targets: np.ndarray, cameras: np.ndarray, instance_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return one pass as indices [groups, instance_count]. A group has one identity and as many cameras as possible."""
    groups = []
    for indices in _group_indices_by_identity(targets):
        indices = np.resize(rng.permutation(indices), max(1, len(indices) // instance_count) * instance_count)
        camera_order = rng.permutation(cameras[indices].max() + 1)
        camera_ranks: np.ndarray = camera_order[cameras[indices]]
        # Sort by camera and assign round-robin, so that one camera's images go to different groups.
        sorted_indices = indices[camera_ranks.argsort(kind="stable")]
        groups.append(sorted_indices.reshape(instance_count, -1).T)
    return rng.permutation(np.concatenate(groups))


def _get_sampler_factory(name: str) -> Any:
    """Return the registered sampler `name`, or else a class that a fork has added to `fastreid.data.samplers`."""
    fork_class = getattr(upstream_samplers, name, None)
    if name not in get_registry_entries(SAMPLER_REGISTRY) and inspect.isclass(fork_class):
        return fork_class
    return get_registered(SAMPLER_REGISTRY, name, "DATALOADER.SAMPLER_TRAIN")


def _validate_identity_batch_size(identity_count: int, batch_size: int, instance_count: int) -> None:
    if instance_count < 1 or batch_size % instance_count:
        raise ConfigError(
            f"SOLVER.IMS_PER_BATCH ({batch_size}) must be a multiple of DATALOADER.NUM_INSTANCE ({instance_count})."
        )
    if identity_count * instance_count < batch_size:
        raise ConfigError(
            f"A batch of {batch_size} with {instance_count} images per identity needs {batch_size // instance_count} "
            f"identities, and the training set has {identity_count}. Set SOLVER.IMS_PER_BATCH to "
            f"{identity_count * instance_count} or less, or raise DATALOADER.NUM_INSTANCE."
        )


def _group_indices_by_identity(targets: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(targets, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(targets[order])) + 1)
