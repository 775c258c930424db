"""The base class of the dataset readers, and the types and helpers that they share."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from fastreid.data.datasets import DATASET_REGISTRY
from fastreid.data.datasets.bases import ImageDataset

from v2e.data.agreid_format import SYNTHETIC_MARKER_FILE
from v2e.data.views import AERIAL_VIEW, GROUND_VIEW, UNKNOWN_VIEW
from v2e.errors import DatasetError, format_truncated_list
from v2e.io.images import list_images
from v2e.structures.attributes import AttributeSchema
from v2e.utils.paths import PathLike

logger = logging.getLogger(__name__)


class Sample(NamedTuple):
    """fast-reid's (path, identity, camera) tuple."""

    path: str
    identity: int | str
    camera: int | str


class AttributeLabels(NamedTuple):
    """The attribute annotations of a dataset.

    Attributes:
        schema: the M binary attributes.
        get_values: maps an image's path to [M] of 1, 0 or NaN (unknown), or to None if the image is unlabeled.
        multi_valued_groups: the groups in which one person may have several values.
    """

    schema: AttributeSchema
    get_values: Callable[[str], np.ndarray | None]
    multi_valued_groups: Sequence[str] = ()


class ReIDDataset(ImageDataset):
    """A fast-reid dataset that lists and validates its images on first use, and may have attribute labels.

    A subclass sets the class attributes and implements `parse_path`.

    Args:
        root: the datasets directory.
        combineall: whether to add the test images to the training split.
        **kwargs: passed to fast-reid's `ImageDataset`.

    Raises:
        DatasetError: if the dataset is not under `root`.
    """

    title: ClassVar[str]
    download_url: ClassVar[str]
    candidate_directories: ClassVar[Sequence[str]]  # relative to the root; the first is the documented one
    split_directories: Mapping[str, str]  # for "train", "query" and "gallery"
    official_counts: Mapping[str, int] = {}  # of images, by split
    protocols: Sequence[str] = ()  # the test sets that this dataset's name expands to, if there are several
    requires_test_images = True
    has_verified_split = True  # False if the official split could not be checked, so that overlap only logs a warning
    dataset_name: str
    aerial_cameras: Collection[int] | None = None  # all others are ground cameras; None if the views are unknown

    def __init__(self, root: PathLike = "datasets", combineall: bool = False, **kwargs: Any) -> None:
        self.directory = self.find_directory(Path(root))
        self.is_synthetic = (self.directory / SYNTHETIC_MARKER_FILE).exists()
        super().__init__([], lambda: self._load_split("query"), lambda: self._load_split("gallery"), **kwargs)
        self._train = self._load_training_samples
        self.combineall = combineall
        if combineall:
            self.combine_all()

    def parse_path(self, path: str) -> Sample | None:
        """Return the labels in an image's path, or None for an image that the benchmark excludes."""
        raise NotImplementedError

    def load_attribute_labels(self) -> AttributeLabels:
        """Return the attributes that training uses, or raise `DatasetError` if there are none."""
        raise DatasetError(f"{self.title} has no attribute labels.")

    def load_description_labels(self) -> AttributeLabels:
        """Return the attributes for search by description, which may be a superset of those for training."""
        return self.load_attribute_labels()

    def create_identity_labels(
        self,
        schema: AttributeSchema,
        values_by_identity: Mapping[Any, np.ndarray],
        multi_valued_groups: Sequence[str] = (),
    ) -> AttributeLabels:
        """Return per-image labels from per-identity values, whose keys are the identities from `parse_path`."""

        def get_values(path: str) -> np.ndarray | None:
            sample = self.parse_path(path)
            return None if sample is None else values_by_identity.get(sample.identity)

        return AttributeLabels(schema, get_values, multi_valued_groups)

    def get_image_metadata(self, path: str) -> dict[str, str]:
        """Return an image's other annotations by name. The evaluation has a breakdown for each name."""
        return {}

    def get_view(self, camera: str) -> str:
        """Return `AERIAL_VIEW`, `GROUND_VIEW` or `UNKNOWN_VIEW`."""
        if self.aerial_cameras is None:
            return UNKNOWN_VIEW
        return AERIAL_VIEW if int(camera) in self.aerial_cameras else GROUND_VIEW

    def get_camera_id(self, camera: str) -> int:
        """Return the value for a batch's `camids`, which is the same in training and in every test set."""
        return int(camera) if camera.isdecimal() else 0

    def get_camera_name(self, camera: str) -> str:
        """Return the display name of `camera`."""
        return camera

    @property
    def identity_namespace(self) -> str:
        """Equal for datasets whose identity labels refer to the same persons. It is hashed into checkpoints."""
        return f"generated {self.dataset_name}" if self.is_synthetic else self.dataset_name

    def strip_training_prefix(self, training_label: object) -> str:
        """Convert an identity or camera label of the training split to its form in the test splits."""
        label = str(training_label).removeprefix(f"{self.dataset_name}_")
        return label.removeprefix("test_") if self.combineall else label

    def read_split(self, split: str) -> list[Sample]:
        """Return the samples of "train", "query" or "gallery"."""
        directory = self.directory / self.split_directories[split]
        if not directory.is_dir():
            raise DatasetError(f"{self.title} lacks the directory {directory}. Get it from {self.download_url}.")
        return [sample for sample in map(self.parse_path, list_images(directory)) if sample is not None]

    def find_directory(self, root: Path) -> Path:
        """Return the first of `candidate_directories` under `root` that has the test splits."""
        for candidate in self.candidate_directories:
            if all((root / candidate / self.split_directories[split]).is_dir() for split in ("query", "gallery")):
                return root / candidate
        raise DatasetError(
            f"{self.title} was not found. Get it from {self.download_url} and put "
            f"{', '.join(self.split_directories.values())} in {(root / self.candidate_directories[0]).absolute()}. "
            "Set FASTREID_DATASETS to use another datasets directory."
        )

    def match_file_name(self, pattern: re.Pattern[str], path: str, example_name: str) -> re.Match[str]:
        """Match `pattern` against the base name of `path`, or raise a `DatasetError` that shows `example_name`."""
        match = pattern.match(os.path.basename(path))
        if match is None:
            raise DatasetError(f"{path} is not named like a {self.title} image, such as {example_name}.")
        return match

    def validate_disjoint_splits(self) -> None:
        """Reject identities that are in both the training and the test split, since they inflate every score."""
        training_identities = {sample.identity for sample in self.train}
        leaked_identities = {
            str(sample.identity)
            for sample in (*self.query, *self.gallery)
            if self._add_training_prefix(sample).identity in training_identities
        }
        if leaked_identities:
            message = (
                f"{self.title} in {self.directory} has identities in both training and test: "
                f"{format_truncated_list(sorted(leaked_identities))}."
            )
            if self.has_verified_split:
                raise DatasetError(f"{message} Remove them from one of the splits.")
            logger.warning(message)

    def _load_split(self, split: str) -> list[Sample]:
        samples = self.read_split(split)
        if not samples and (split == "train" or self.requires_test_images):
            raise DatasetError(f"{self.title} in {self.directory} has no {split} images.")
        official_count = self.official_counts.get(split, len(samples))
        if len(samples) != official_count and not self.is_synthetic:
            logger.warning(
                f"{type(self).__name__} has {len(samples):,} {split} images, not the official {official_count:,}: "
                "scores will not be comparable with published ones."
            )
        return samples

    def _load_training_samples(self) -> list[Sample]:
        return [self._add_training_prefix(sample) for sample in self._load_split("train")]

    def _add_training_prefix(self, sample: Sample) -> Sample:
        # fast-reid's convention, which keeps the labels of combined datasets distinct.
        return Sample(sample.path, f"{self.dataset_name}_{sample.identity}", f"{self.dataset_name}_{sample.camera}")


def select_evenly_spaced[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` of `items`, evenly spaced from the first to the last."""
    return [items[round(position)] for position in np.linspace(0, len(items) - 1, min(len(items), max_count))]


def subsample_per_identity(samples: Iterable[Sample], max_count: int) -> list[Sample]:
    """Return at most `max_count` evenly spaced samples of each identity."""
    samples_by_identity = defaultdict(list)
    for sample in samples:
        samples_by_identity[sample.identity].append(sample)
    return [sample for group in samples_by_identity.values() for sample in select_evenly_spaced(group, max_count)]


def register_protocols(dataset_class: type[ReIDDataset], protocols: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Register `dataset_class`, and for each (suffix, class attributes) a subclass named <dataset>_<suffix>."""
    protocol_names = []
    for suffix, class_attributes in protocols:
        name = f"{dataset_class.__name__}_{suffix}"
        DATASET_REGISTRY.register(type(name, (dataset_class,), {**class_attributes, "protocols": ()}))
        protocol_names.append(name)
    dataset_class.protocols = tuple(protocol_names)
    DATASET_REGISTRY.register(dataset_class)
