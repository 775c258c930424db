from itertools import islice

import numpy as np
import pytest
import torch
from support import build_tiny_config

from v2e.data import image_cache
from v2e.data.samplers import UPSTREAM_SAMPLERS
from v2e.engine.trainer import Trainer
from v2e.errors import ConfigError
from v2e.io.images import UnreadableImageError, open_rgb, read_pixels

ALL_AUGMENTATIONS = {
    "AUTOAUG": {"ENABLED": True, "PROB": 0.5},
    "CJ": {"ENABLED": True},
    "AFFINE": {"ENABLED": True},
    "AUGMIX": {"ENABLED": True, "PROB": 0.2},
    "RPT": {"ENABLED": True},
    "CROP": {"ENABLED": True, "SIZE": [48, 24]},
}


def build_loader(*overrides):
    return Trainer.build_train_loader(build_tiny_config("unused", "MODEL.DEVICE", "cpu", *overrides))


def convert_to_arrays(batches):
    return [{key: np.asarray(value) for key, value in batch.items()} for batch in batches]


def test_progressive_resizing_depends_only_on_step():
    loader = build_loader("INPUT.GROWTH", {"HEIGHTS": [32, 48, 128], "UNTIL": [0.25, 0.5, 0.75]})
    total_steps = 2 * loader.steps_per_epoch
    steps = [int(fraction * total_steps) for fraction in (0.1, 0.4, 0.6, 0.9)]
    sizes = [next(loader.iter_batches(step))["images"].shape[2:] for step in steps]
    assert sizes == [(32, 16), (48, 24), (64, 32), (64, 32)]
    assert loader.resize_schedule.compute_cumulative_cost(total_steps) == loader.steps_per_epoch * (1 / 8 + 9 / 32 + 1)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (["INPUT.GROWTH.HEIGHTS", [32]], r"INPUT.GROWTH.*HEIGHTS \[32\] and UNTIL \[\]"),
        (["SOLVER.IMS_PER_BATCH", 128], "32 identities.* 24.*SOLVER.IMS_PER_BATCH"),
        (["SOLVER.IMS_PER_BATCH", 18], r"\(18\).*DATALOADER.NUM_INSTANCE"),
        (["DATALOADER.SAMPLER_TRAIN", "NaiveSampler"], "'NaiveSampler'.*'NaiveIdentitySampler'"),
    ],
)
def test_loader_rejects_invalid_config(overrides, pattern):
    with pytest.raises(ConfigError, match=pattern):
        build_loader(*overrides)


@pytest.mark.parametrize("sampler", [name for name in UPSTREAM_SAMPLERS if name != "SetReWeightSampler"])
def test_batches_depend_only_on_seed_and_step(sampler):
    overrides = ["DATALOADER.SAMPLER_TRAIN", sampler, "INPUT", ALL_AUGMENTATIONS]
    cached_batches = list(islice(build_loader(*overrides).iter_batches(0), 11))[7:]  # spans two epochs
    uncached_loader = build_loader(*overrides, "DATALOADER.CACHE_FRACTION", 0, "DATALOADER.NUM_WORKERS", 0)
    assert uncached_loader.image_cache.pixels is None
    uncached_batches = islice(uncached_loader.iter_batches(7), 4)
    np.testing.assert_equal(convert_to_arrays(cached_batches), convert_to_arrays(uncached_batches))
    assert cached_batches[0]["images"].shape == (16, 3, 48, 24)
    other_seed_batch = next(build_loader(*overrides, "SEED", 1).iter_batches(7))
    assert not torch.equal(cached_batches[0]["targets"], other_seed_batch["targets"])


def test_cached_images_are_decoded_once_and_match_their_labels(monkeypatch):
    decoded_paths = []
    monkeypatch.setattr(image_cache, "open_rgb", lambda path: decoded_paths.append(path) or open_rgb(path))
    loader = build_loader("INPUT", {key: {"ENABLED": False} for key in ("FLIP", "PADDING", "REA")})
    dataset = loader.dataset
    pillow_pixels = np.stack([read_pixels(sample.path, (64, 32)) for sample in dataset.samples]).astype(np.int16)
    for batch in islice(loader, 30):
        errors = np.abs(batch["images"].permute(0, 2, 3, 1).numpy()[:, None] - pillow_pixels).mean((2, 3, 4))
        assert errors.min(1).max() < 0.5
        rows = errors.argmin(1)
        assert (batch["targets"].numpy() == dataset.targets[rows]).all()
        assert (batch["attributes"].numpy() == dataset.attributes[rows]).all()
    assert len(decoded_paths) == len(set(decoded_paths))


def test_loader_raises_for_corrupt_image(dataset_copy):
    corrupt_path = sorted(dataset_copy.glob("train_all/*/*.jpg"))[5]
    corrupt_path.write_bytes(b"not an image")
    with pytest.raises(UnreadableImageError, match=corrupt_path.name):
        list(islice(build_loader(), 200))
