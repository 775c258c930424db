"""Fits an attribute classifier to a trained model's embeddings, so that its galleries support search by description."""

import logging
from collections.abc import Callable

import numpy as np

from v2e.data.datasets import TrainingSet
from v2e.data.datasets.attribute_dataset import split_attribute_samples
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.description.attributes.fitting import fit_search_classifier
from v2e.errors import DatasetError
from v2e.retrieval.similarity import l2_normalize

logger = logging.getLogger(__name__)


def fit_attribute_classifier(
    dataset: TrainingSet, embed_images: Callable[[list[str]], np.ndarray], prior: AttributeClassifier | None = None
) -> AttributeClassifier:
    """Return a classifier of `dataset`'s attributes, on the embeddings that `embed_images` computes from paths.

    Raises:
        DatasetError: if no searchable attribute varies between the training identities.
    """
    labels, *splits = split_attribute_samples(dataset)
    logger.info(f"Fitting the attribute classifier on {sum(len(split.samples) for split in splits):,} images.")
    training, validation = (split.embed_images(lambda paths: l2_normalize(embed_images(paths))) for split in splits)
    classifier = fit_search_classifier(labels.schema, labels.multi_valued_groups, training, validation, prior)
    if classifier is None:
        raise DatasetError("No searchable attribute varies between the training identities.")
    return classifier
