"""The training set and the test sets of a run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample
from v2e.data.views import UNKNOWN_VIEW, VIEW_IDS
from v2e.structures.attributes import AttributeSchema
from v2e.utils.hashing import compute_digest, compute_image_fingerprints


def encode_as_indices(labels: Iterable[int | str]) -> np.ndarray:
    """Return each label's index among the distinct labels, sorted as strings."""
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def encode_views(views: Iterable[str]) -> np.ndarray:
    return np.array([VIEW_IDS.get(view, VIEW_IDS[UNKNOWN_VIEW]) for view in views], np.int64)


@dataclass
class TestSet:
    """One evaluation protocol. Each sample has a `path`, an `identity` and a `camera`.

    Attributes:
        name: the protocol's name, or the path of a custom dataset.
        query: the query samples.
        gallery: the gallery samples.
        reader: the dataset, or None for a third-party dataset, which provides no attributes or metadata.
        camera_and_view_by_path: each image's values for `camids` and `viewids`.
    """

    name: str
    query: list[Sample]
    gallery: list[Sample]
    reader: ReIDDataset | None = None
    camera_and_view_by_path: dict[str, tuple[int, str]] = field(default_factory=dict, repr=False)

    @property
    def samples(self) -> list[Sample]:
        """The query samples, followed by the gallery samples."""
        return [*self.query, *self.gallery]

    @property
    def is_synthetic(self) -> bool:
        return self.reader is not None and self.reader.is_synthetic

    def find_scoring_error(self) -> str | None:
        """Return the reason why this test set cannot be scored, or None if it can."""
        cameras_by_identity = defaultdict(set)
        for sample in self.gallery:
            cameras_by_identity[sample.identity].add(sample.camera)
        if not any(cameras_by_identity.get(sample.identity, set()) - {sample.camera} for sample in self.query):
            return f"No query of {self.name} has a gallery image of its identity from another camera."
        if len(cameras_by_identity) < 2:
            return f"The gallery of {self.name} has only one identity, so every result would be a match."
        return None

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """The image fingerprints of `samples`."""
        return compute_image_fingerprints([sample.path for sample in self.samples])

    @cached_property
    def digest(self) -> str:
        """A hash of the images, labels and protocol, which is independent of the files' location."""
        _, identities, cameras = zip(*self.samples)
        return compute_digest(
            len(self.query),
            self.fingerprints,
            _encode_by_first_occurrence(identities),
            _encode_by_first_occurrence(cameras),
        )

    @cached_property
    def batch_labels(self) -> dict[str, np.ndarray]:
        """The labels of `samples`, under the keys of a test batch."""
        paths, identities, _ = zip(*self.samples)
        camera_ids, views = zip(*(self.camera_and_view_by_path.get(path, (0, UNKNOWN_VIEW)) for path in paths))
        are_integers = all(isinstance(identity, (int, np.integer)) for identity in identities)
        targets = np.array(identities, np.int64) if are_integers else encode_as_indices(identities)
        return _create_batch_labels(paths, targets, camera_ids, views)


@dataclass
class TrainingSet:
    """The N training images of one or more datasets.

    Attributes:
        samples: the images. Each identity and camera is prefixed with its dataset's index in `sources` and "/".
        cameras: [N] values for `camids`.
        views: [N] values for `viewids`.
        validation: the test set of the held-out identities, if any.
        schema: the M binary attributes, if they were loaded.
        attributes: [N, M] of bool, or of float with NaN where unknown.
        is_synthetic: whether any source is v2e's synthetic dataset.
        sources: the combined datasets.
        inherited_labels: in fine-tuning, the initial model's attribute predictions for these images.
        targets: [N] class indices.
    """

    samples: list[Sample]
    cameras: np.ndarray
    views: list[str]
    validation: TestSet | None = None
    schema: AttributeSchema | None = None
    attributes: np.ndarray | None = None
    is_synthetic: bool = False
    sources: Sequence[Any] = ()
    inherited_labels: AttributeLabels | None = None
    targets: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.targets = encode_as_indices(sample.identity for sample in self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def num_classes(self) -> int:
        return int(self.targets.max()) + 1

    @property
    def num_cameras(self) -> int:
        return int(self.cameras.max()) + 1

    @property
    def img_items(self) -> list[Sample]:
        """fast-reid's name for `samples`."""
        return self.samples

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """The image fingerprints of `samples`."""
        return compute_image_fingerprints([sample.path for sample in self.samples])

    @cached_property
    def digest(self) -> str:
        """A hash of the images and labels, in order."""
        # Inherited labels are determined by the initial weights, and their last digits vary between machines.
        labels = () if self.schema is None or self.inherited_labels else (self.schema.names, self.attributes)
        return compute_digest(self.fingerprints, self.targets, self.cameras, *labels)

    def get_batch_labels(self, paths: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the batch labels of `paths`, which are training or validation images."""
        training_paths = [sample.path for sample in self.samples]
        labels = _create_batch_labels(training_paths, self.targets, self.cameras, self.views)
        if self.validation is not None:
            labels = {key: np.concatenate([labels[key], self.validation.batch_labels[key]]) for key in labels}
        return select_labels(labels, paths)

    def get_source(self, sample: Sample) -> Any:
        """Return the dataset in `sources` that contains `sample`."""
        return self.sources[int(str(sample.identity).partition("/")[0])]


def select_labels(labels: Mapping[str, np.ndarray], paths: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the rows of the batch labels `labels` whose `img_paths` are `paths`, in that order."""
    row_by_path = {path: row for row, path in enumerate(labels["img_paths"])}
    rows = [row_by_path[path] for path in paths]
    return {key: values[rows] for key, values in labels.items()}


def _create_batch_labels(
    paths: Sequence[str], targets: np.ndarray, camera_ids: Sequence[int] | np.ndarray, views: Sequence[str]
) -> dict[str, np.ndarray]:
    return {
        "targets": targets,
        "camids": np.array(camera_ids),
        "views": encode_views(views),
        "viewids": np.array(views, object),
        "img_paths": np.array(paths, object),
    }


def _encode_by_first_occurrence(labels: Iterable[int | str]) -> list[int]:
    index_by_label: dict[int | str, int] = {}
    return [index_by_label.setdefault(label, len(index_by_label)) for label in labels]
