"""The metadata that a training run stores in its checkpoints: created at the start, and completed after training."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from fastreid.config import CfgNode

from v2e.checkpoints.metadata import Metadata, collect_training_splits
from v2e.checkpoints.run_signature import compute_input_digests
from v2e.data.datasets import TrainingSet, includes_public_dataset
from v2e.data.datasets.training_fingerprints import compute_training_fingerprints
from v2e.errors import V2EError
from v2e.evaluation.features import FeatureExtractor
from v2e.inference.attribute_fitting import fit_attribute_classifier
from v2e.io.images import UnreadableImageError
from v2e.modeling.build import find_required_plugins
from v2e.retrieval.threshold import fit_match_threshold

logger = logging.getLogger(__name__)


def create_run_metadata(cfg: CfgNode, dataset: TrainingSet | None) -> Metadata:
    """Return the metadata of a new run. `dataset` is None if a custom loader supplies the batches."""
    metadata = Metadata(
        trained_on=collect_training_splits(cfg),
        plugins=find_required_plugins(cfg),
        input_digests=compute_input_digests(cfg, dataset),
    )
    if dataset is None:
        return metadata
    return replace(
        metadata,
        schema=dataset.schema,
        is_synthetic=dataset.is_synthetic,
        training_fingerprints=compute_training_fingerprints(dataset),
    )


def inherit_metadata(
    metadata: Metadata, initial_metadata: Metadata, cfg: CfgNode, dataset: TrainingSet | None
) -> Metadata:
    """Return `metadata` with the training history of the initial weights, which `initial_metadata` describes."""
    fingerprints = initial_metadata.training_fingerprints
    if dataset is not None:
        fingerprints = compute_training_fingerprints(dataset, fingerprints)
    training_splits = collect_training_splits(cfg, initial_metadata.trained_on)
    metadata = replace(metadata, trained_on=training_splits, training_fingerprints=fingerprints)
    if cfg.MODEL.FINE_TUNE:  # finalize_metadata uses this classifier as the prior of the new one
        metadata = replace(metadata, attribute_classifier=initial_metadata.attribute_classifier)
    return metadata


def finalize_metadata(
    metadata: Metadata, dataset: TrainingSet, dataset_names: Sequence[str], extractor: FeatureExtractor
) -> Metadata:
    """Return `metadata` with a match threshold and an attribute classifier, fitted on the trained model's embeddings.

    An attribute classifier that `metadata` has from fine-tuning is the prior of the new one.
    """
    threshold = None
    classifier = None
    try:
        validation_set = dataset.validation
        if validation_set is not None:
            embeddings = extractor.embed_test_sets([validation_set])(validation_set.gallery)
            threshold = fit_match_threshold(embeddings, [sample.identity for sample in validation_set.gallery])
        if threshold is not None:
            threshold = threshold.with_source(dataset_names, includes_public_dataset(dataset_names))
        classifier = fit_attribute_classifier(
            dataset,
            lambda paths: extractor.embed_images(paths, dataset.get_batch_labels(paths)),
            metadata.attribute_classifier,
        )
    except UnreadableImageError:
        raise
    except V2EError as error:
        logger.info(f"This model will not search by description. {error}")
    return replace(metadata, calibration=threshold, attribute_classifier=classifier)
