"""The base class of custom datasets, which splits them into training, query and gallery samples."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from v2e.data.datasets.base import ReIDDataset, Sample

SPLITS = ("train", "query", "gallery", "test")
SPLIT_BY_ALIAS = {
    **{split: split for split in SPLITS},
    **dict.fromkeys(("training", "train_all", "bounding_box_train", "image_train"), "train"),
    **dict.fromkeys(("queries", "probe", "image_query"), "query"),
    **dict.fromkeys(("bounding_box_test", "image_test"), "gallery"),
    "testing": "test",
}
UNASSIGNED_SPLIT = ""  # the key of the samples for which the user specified no split
TEST_FRACTION = 0.2


class CustomDataset(ReIDDataset):
    """A dataset at a user-supplied `path`. A subclass implements `list_samples`."""

    title = "Your dataset"
    requires_test_images = False

    def __init__(self, path: Path, **kwargs: Any) -> None:
        self.path = path
        self.dataset_name = path.resolve().stem
        super().__init__(path, **kwargs)

    def find_directory(self, root: Path) -> Path:
        return root

    def read_split(self, split: str) -> list[Sample]:
        return self._samples_by_split[split]

    def list_samples(self) -> dict[str, list[Sample]]:
        """Return the samples by split or `UNASSIGNED_SPLIT`. An image with no known camera has its path as camera."""
        raise NotImplementedError

    def get_camera_id(self, camera: str) -> int:
        return self._id_by_camera[camera]

    @property
    def identity_namespace(self) -> str:
        return str(self.path.resolve())

    @cached_property
    def _id_by_camera(self) -> dict[str, int]:
        cameras = sorted({str(sample.camera) for samples in self._samples_by_split.values() for sample in samples})
        return {camera: camera_id for camera_id, camera in enumerate(cameras)}

    @cached_property
    def _samples_by_split(self) -> dict[str, list[Sample]]:
        splits = defaultdict(list, {split: sorted(samples) for split, samples in self.list_samples().items()})
        if not has_cross_camera_identity([sample for samples in splits.values() for sample in samples]):
            splits.update({split: assign_unique_cameras(samples) for split, samples in splits.items()})
        unassigned_samples = splits.pop(UNASSIGNED_SPLIT, None)
        if unassigned_samples:
            identity_count = len({sample.identity for sample in unassigned_samples})
            # A test split needs two identities, or it has no negatives.
            test_identity_count = max(2, round(identity_count * TEST_FRACTION)) if identity_count >= 4 else 0
            test_identities = select_identities(unassigned_samples, test_identity_count)
            for sample in unassigned_samples:
                splits["test" if sample.identity in test_identities else "train"].append(sample)
        splits["query"] += select_queries(splits["test"])
        splits["gallery"] += splits["test"]
        splits["query"] = splits["query"] or select_queries(splits["gallery"])
        return splits


def has_cross_camera_identity(samples: Sequence[Sample]) -> bool:
    """Return whether any identity appears in two cameras. In a tracker's crops, none does."""
    return len({(sample.identity, sample.camera) for sample in samples}) > len({sample.identity for sample in samples})


def assign_unique_cameras(samples: Sequence[Sample]) -> list[Sample]:
    """Use each path as its camera. A match must come from another camera, so every other image can then match."""
    return [sample._replace(camera=sample.path) for sample in samples]


def select_identities(samples: list[Sample], count: int) -> set[int | str]:
    """Select `count` identities by hash, so that the result is the same on every machine and for every seed."""
    identities = {sample.identity for sample in samples}
    return set(sorted(identities, key=lambda identity: sha256(os.fsencode(str(identity))).digest())[:count])


def select_queries(samples: list[Sample]) -> list[Sample]:
    """Select the first image of each identity from each camera, as in Market-1501."""
    return sorted({(sample.identity, sample.camera): sample for sample in reversed(samples)}.values())
