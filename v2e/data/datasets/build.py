"""Builds the training, validation and test sets of a run from the dataset names in a config."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from fastreid.config import CfgNode
from fastreid.data.datasets import DATASET_REGISTRY

from v2e.compat.registry import get_registry_entries
from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample
from v2e.data.datasets.containers import TestSet, TrainingSet, encode_as_indices
from v2e.data.datasets.custom.base import (
    assign_unique_cameras,
    has_cross_camera_identity,
    select_identities,
    select_queries,
)
from v2e.data.datasets.custom.csv_dataset import CsvDataset
from v2e.data.datasets.custom.directory_dataset import DirectoryDataset
from v2e.data.views import UNKNOWN_VIEW
from v2e.errors import ConfigError, DatasetError, V2EError, create_unknown_name_error, format_truncated_list
from v2e.structures.attributes import AttributeSchema
from v2e.utils.memory import pause_garbage_collection
from v2e.utils.paths import get_datasets_root

logger = logging.getLogger(__name__)
VALIDATION_SET_NAME = "Validation"


def open_dataset(name: str, attribute_columns: Sequence[str] = (), **options: Any) -> Any:
    """Open a registered or custom dataset.

    Args:
        name: a registered name, or the path of a directory or CSV file, which may be relative to the datasets root.
        attribute_columns: a CSV file's attribute columns. By default, those whose names describe appearance.
        **options: passed to the dataset's constructor, such as `combineall`.

    Returns:
        A `ReIDDataset`, or the instance of a third-party dataset class.

    Raises:
        DatasetError: if the dataset is not found.
    """
    root = get_datasets_root()
    registered_datasets = get_registry_entries(DATASET_REGISTRY)
    if name in registered_datasets:
        try:
            return DATASET_REGISTRY.get(name)(root=str(root), **options)
        except (RuntimeError, AssertionError, FileNotFoundError) as error:  # from upstream readers, for missing files
            raise DatasetError(
                f"Dataset {name}: {error}. Set FASTREID_DATASETS to use another datasets directory."
            ) from None
    for path in (Path(name).expanduser(), root / name):
        if name and path.exists():
            return (
                DirectoryDataset(path, **options) if path.is_dir() else CsvDataset(path, attribute_columns, **options)
            )
    raise DatasetError(
        f"{create_unknown_name_error('dataset', name, registered_datasets)} No directory or CSV file has that path."
    )


def includes_public_dataset(names: Iterable[str]) -> bool:
    """Test for public benchmarks, as opposed to custom directories, CSV files and the datasets of plugins.

    Args:
        names: dataset names or paths.

    Returns:
        Whether v2e or fast-reid registers any of `names`.
    """
    readers = (get_registry_entries(DATASET_REGISTRY).get(name) for name in names)
    return any(reader and reader.__module__.startswith(("v2e.", "fastreid.")) for reader in readers)


@pause_garbage_collection()
def load_training_set(cfg: CfgNode, with_attributes: bool = False) -> TrainingSet:
    """Combine the training splits of DATASETS.NAMES, and hold out DATASETS.VALIDATION_IDENTITIES.

    Args:
        cfg: the config.
        with_attributes: whether to load the attribute labels.

    Returns:
        The training set, with the held-out identities as its `validation` set.

    Raises:
        ConfigError: if the config leaves no training images.
        DatasetError: if a dataset is missing, trains on test identities, or lacks the requested attribute labels.
        FileFormatError: if a CSV file is malformed.
    """
    options = cfg.DATASETS
    if not options.NAMES:
        raise ConfigError("DATASETS.NAMES is empty. Name at least one training set.")
    datasets = [open_dataset(name, options.ATTRIBUTES, combineall=options.COMBINEALL) for name in options.NAMES]
    readers = [dataset for dataset in datasets if isinstance(dataset, ReIDDataset)]
    if not options.COMBINEALL:
        for reader in readers:
            reader.validate_disjoint_splits()
    samples_by_dataset = []
    camera_ids = np.empty(0, np.int64)
    views: list[str] = []
    for index, dataset in enumerate(datasets):
        items = sorted(dataset.train, key=lambda item: (str(item[0]), str(item[1])))
        # The prefix keeps the labels distinct even if two datasets use the same identity numbers.
        samples_by_dataset.append([Sample(str(item[0]), f"{index}/{item[1]}", f"{index}/{item[2]}") for item in items])
        dataset_camera_ids, dataset_views = _get_cameras_and_views(dataset, items, is_training=True)
        camera_ids = np.append(camera_ids, dataset_camera_ids + camera_ids.max(initial=-1) + 1)
        views += dataset_views
    samples = [sample for dataset_samples in samples_by_dataset for sample in dataset_samples]
    validation_identities = select_identities(samples, options.VALIDATION_IDENTITIES)
    training_rows = np.flatnonzero([sample.identity not in validation_identities for sample in samples]).tolist()
    if not training_rows:
        raise ConfigError("No training images are left. Check DATASETS.NAMES and DATASETS.VALIDATION_IDENTITIES.")

    training_set = TrainingSet(
        samples=[samples[row] for row in training_rows],
        cameras=camera_ids[training_rows],
        views=[views[row] for row in training_rows],
        is_synthetic=any(reader.is_synthetic for reader in readers),
        sources=datasets,
    )
    if validation_identities:
        gallery = [sample for sample in samples if sample.identity in validation_identities]
        if not has_cross_camera_identity(gallery):
            gallery = assign_unique_cameras(gallery)
        training_set.validation = TestSet(
            name=VALIDATION_SET_NAME,
            query=select_queries(gallery),
            gallery=gallery,
            reader=readers[0] if len(readers) == len(datasets) == 1 else None,
            camera_and_view_by_path=dict(zip((sample.path for sample in samples), zip(camera_ids.tolist(), views))),
        )
    if with_attributes:
        training_set.schema, attributes = _load_attributes(datasets, samples_by_dataset)
        training_set.attributes = attributes[training_rows]
    return training_set


def load_test_sets(cfg: CfgNode, allow_empty: bool = False) -> list[TestSet]:
    """Load the test sets of DATASETS.TESTS, or if that is empty, of DATASETS.NAMES.

    Args:
        cfg: the config.
        allow_empty: whether to skip a test set that cannot be scored, if DATASETS.TESTS is empty.

    Returns:
        One test set per protocol.

    Raises:
        ConfigError: if "Validation" is requested, and DATASETS.VALIDATION_IDENTITIES is 0.
        DatasetError: if a dataset is missing, or a test set cannot be scored.
        FileFormatError: if a protocol or CSV file is malformed.
    """
    test_sets = []
    for name in cfg.DATASETS.TESTS or cfg.DATASETS.NAMES:
        if name == VALIDATION_SET_NAME:
            protocols = [_load_validation_set(cfg)]
        else:
            protocols = _read_protocols(name, cfg.DATASETS.ATTRIBUTES)
        for test_set in protocols:
            error_message = test_set.find_scoring_error()
            if error_message is None:
                test_sets.append(test_set)
            elif allow_empty and not cfg.DATASETS.TESTS:
                logger.info(f"This run will not be scored on {test_set.name}. {error_message}")
            else:
                raise DatasetError(error_message)
    return test_sets


def load_protocols(name: str) -> list[TestSet]:
    """Load a dataset's test sets, for evaluating other code on them.

    Args:
        name: a dataset, one of its protocols, or the path of a custom directory or CSV file.

    Returns:
        One test set per protocol, with `name`, `query` and `gallery`. A sample is (path, identity, camera).

    Raises:
        DatasetError: if the dataset is missing or incomplete.
        FileFormatError: if a protocol or CSV file is malformed.

    Example:
        for protocol in load_protocols("AGReIDv2"):
            paths, identities, cameras = zip(*protocol.query)  # and protocol.gallery likewise
    """
    return _read_protocols(str(name), ())


def get_common_schema(labels: Sequence[AttributeLabels]) -> AttributeSchema:
    """Return the schema of `labels`, or raise `DatasetError` if they have different schemas."""
    if len({dataset_labels.schema for dataset_labels in labels}) > 1:
        raise DatasetError("The datasets in DATASETS.NAMES label different attributes, which cannot be combined.")
    return labels[0].schema


@pause_garbage_collection()
def _read_protocols(name: str, attribute_columns: Sequence[str]) -> list[TestSet]:
    test_sets = []
    for protocol in getattr(get_registry_entries(DATASET_REGISTRY).get(name), "protocols", None) or [name]:
        dataset = open_dataset(protocol, attribute_columns)
        if not hasattr(dataset, "query"):
            raise DatasetError(
                f"{protocol} has no queries and gallery. To score it, override the trainer's build_evaluator."
            )
        query = _convert_to_sorted_samples(dataset.query)
        gallery = _convert_to_sorted_samples(dataset.gallery)
        items = [*dataset.query, *dataset.gallery]
        camera_ids, views = _get_cameras_and_views(dataset, items, is_training=False)
        camera_and_view_by_path = dict(zip((str(item[0]) for item in items), zip(camera_ids.tolist(), views)))
        reader = dataset if isinstance(dataset, ReIDDataset) else None
        test_sets.append(TestSet(protocol, query, gallery, reader, camera_and_view_by_path))
    return test_sets


def _convert_to_sorted_samples(items: Iterable[Sequence[Any]]) -> list[Sample]:
    return sorted(Sample(str(item[0]), *item[1:3]) for item in items)


def _load_validation_set(cfg: CfgNode) -> TestSet:
    validation_set = load_training_set(cfg).validation
    if validation_set is None:
        raise ConfigError(f"The test set {VALIDATION_SET_NAME} needs DATASETS.VALIDATION_IDENTITIES above 0.")
    return validation_set


def _get_cameras_and_views(dataset: Any, items: Sequence[Any], is_training: bool) -> tuple[np.ndarray, list[str]]:
    """Return the camera ID and the view of each of the dataset's `items`."""
    cameras = [item[2] for item in items]
    if isinstance(dataset, ReIDDataset):
        label_by_camera = {
            camera: dataset.strip_training_prefix(camera) if is_training else str(camera) for camera in set(cameras)
        }
        id_by_camera = {camera: dataset.get_camera_id(label) for camera, label in label_by_camera.items()}
        view_by_camera = {camera: dataset.get_view(label) for camera, label in label_by_camera.items()}
        camera_ids = np.array([id_by_camera[camera] for camera in cameras], np.int64)
        return camera_ids, [view_by_camera[camera] for camera in cameras]
    # As in fast-reid, cameras are renumbered for training and unchanged for testing.
    keep_ids = not is_training and all(isinstance(camera, (int, np.integer)) for camera in cameras)
    camera_ids = np.array(cameras, np.int64) if keep_ids else encode_as_indices(cameras)
    # VDT's readers give the view as an item's fourth element.
    return camera_ids, [str(item[3]) if len(item) > 3 else UNKNOWN_VIEW for item in items]


def _load_attributes(
    datasets: Sequence[Any], samples_by_dataset: Sequence[list[Sample]]
) -> tuple[AttributeSchema, np.ndarray]:
    labels_by_dataset = [_load_attribute_labels(dataset) for dataset in datasets]
    schema = get_common_schema(labels_by_dataset)
    rows = [
        (sample, labels.get_values(sample.path))
        for labels, samples in zip(labels_by_dataset, samples_by_dataset)
        for sample in samples
    ]
    unlabeled_file_names = {sample.identity: Path(sample.path).name for sample, values in rows if values is None}
    if unlabeled_file_names:
        raise DatasetError(
            "The attribute file has no row for the identities of the images "
            f"{format_truncated_list(unlabeled_file_names.values())}."
        )
    attributes = np.array([values for _, values in rows])
    return schema, attributes if np.isnan(attributes).any() else attributes.astype(bool)


def _load_attribute_labels(dataset: Any) -> AttributeLabels:
    advice = "To train without attributes, set MODEL.V2E.EXPLAIN.ENABLED False."
    if not isinstance(dataset, ReIDDataset):
        raise DatasetError(f"{type(dataset).__name__} has no attribute labels. {advice}")
    try:
        return dataset.load_attribute_labels()
    except V2EError as error:
        raise DatasetError(f"{error} {advice}") from None
