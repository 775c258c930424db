"""The labeled images on which the attribute classifier for search by description is fitted."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample, select_evenly_spaced, subsample_per_identity
from v2e.data.datasets.build import get_common_schema
from v2e.data.datasets.containers import TrainingSet
from v2e.data.datasets.custom.base import select_identities
from v2e.description.people import People
from v2e.errors import DatasetError, V2EError
from v2e.structures.attributes import AttributeSchema

MAX_IMAGES_PER_IDENTITY = 8  # more did not improve the classifier on Market-1501's validation identities
MAX_IMAGES = 20_000
VALIDATION_FRACTION = 0.1


class AttributeSamples(NamedTuple):
    samples: list[Sample]
    attributes: np.ndarray  # float32 [N, M]; NaN where unknown

    @classmethod
    def from_samples(
        cls, samples: Iterable[Sample], get_values: Callable[[Sample], np.ndarray | None]
    ) -> "AttributeSamples":
        """Keep those of `samples` that have at least one known attribute."""
        labeled_samples = []
        rows = []
        for sample in samples:
            values = get_values(sample)
            if values is not None and not np.isnan(values).all():
                labeled_samples.append(sample)
                rows.append(values)
        return cls(labeled_samples, np.array(rows, np.float32))

    def embed_images(self, embed: Callable[[list[str]], np.ndarray]) -> People:
        paths, identities, _ = zip(*self.samples)
        return People(embed(list(paths)), self.attributes, np.array(identities))


def split_attribute_samples(dataset: TrainingSet) -> tuple[AttributeLabels, AttributeSamples, AttributeSamples]:
    """Return (labels, training samples, validation samples).

    If `dataset` has no labeled validation identities, `VALIDATION_FRACTION` of its identities are held out.
    """
    labels = load_description_labels(dataset)

    def select_labeled(samples: Iterable[Sample]) -> AttributeSamples:
        return AttributeSamples.from_samples(samples, lambda sample: labels.get_values(sample.path))

    def limit_samples(samples: Iterable[Sample]) -> list[Sample]:
        return select_evenly_spaced(subsample_per_identity(samples, MAX_IMAGES_PER_IDENTITY), MAX_IMAGES)

    training_samples = select_labeled(dataset.samples).samples
    validation_samples = select_labeled(dataset.validation.gallery if dataset.validation else []).samples
    if not validation_samples:
        identity_count = len({sample.identity for sample in training_samples})
        validation_identities = select_identities(training_samples, max(1, round(identity_count * VALIDATION_FRACTION)))
        validation_samples = [sample for sample in training_samples if sample.identity in validation_identities]
        training_samples = [sample for sample in training_samples if sample.identity not in validation_identities]
    training = select_labeled(limit_samples(training_samples))
    validation = select_labeled(limit_samples(validation_samples))
    if not (training.samples and validation.samples):
        raise DatasetError("Too few training identities have attribute labels.")
    return labels, training, validation


def load_description_labels(dataset: TrainingSet) -> AttributeLabels:
    """Return the dataset's labels, extended by `inherited_labels` for the groups that it does not annotate."""
    inherited_labels = dataset.inherited_labels
    try:
        annotated_labels = _load_annotated_labels(dataset)
    except V2EError:
        if inherited_labels is None:
            raise
        return inherited_labels
    if inherited_labels is None:
        return annotated_labels
    annotated_schema = annotated_labels.schema
    inherited_columns = [
        column
        for column, attribute in enumerate(inherited_labels.schema.attributes)
        if attribute.group not in annotated_schema.columns_by_group
    ]
    inherited_schema = inherited_labels.schema.select_columns(inherited_columns)
    schema = AttributeSchema((*annotated_schema.attributes, *inherited_schema.attributes))

    def get_values(path: str) -> np.ndarray:
        annotated_values = annotated_labels.get_values(path)
        if annotated_values is None:
            annotated_values = np.full(len(annotated_schema), np.nan)
        predicted_values = inherited_labels.get_values(path)
        assert predicted_values is not None
        return np.concatenate([annotated_values, predicted_values[inherited_columns]])

    multi_valued_groups = (*annotated_labels.multi_valued_groups, *inherited_labels.multi_valued_groups)
    return AttributeLabels(schema, get_values, multi_valued_groups)


def _load_annotated_labels(dataset: TrainingSet) -> AttributeLabels:
    if not all(isinstance(source, ReIDDataset) for source in dataset.sources):
        raise DatasetError("The training set has no attribute labels.")
    labels_by_source = {id(source): source.load_description_labels() for source in dataset.sources}
    samples = [*dataset.samples, *(dataset.validation.gallery if dataset.validation else ())]
    labels_by_path = {sample.path: labels_by_source[id(dataset.get_source(sample))] for sample in samples}
    source_labels = list(labels_by_source.values())
    return AttributeLabels(
        get_common_schema(source_labels),
        lambda path: labels_by_path[path].get_values(path),
        source_labels[0].multi_valued_groups,
    )
