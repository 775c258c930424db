"""MODEL.FINE_TUNE: a run inherits its architecture and its attributes from the checkpoint in MODEL.WEIGHTS."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from fastreid.config import CfgNode
from scipy.special import expit

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.checkpoints.migrations import inherit_legacy_keys
from v2e.checkpoints.run_signature import DATASET_SIZE_KEYS
from v2e.config import copy_config_values, flatten_config, get_overridden_keys
from v2e.data.datasets import AttributeLabels, TrainingSet
from v2e.data.datasets.attribute_dataset import load_description_labels
from v2e.data.views import UNKNOWN_VIEW, VIEW_IDS
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.errors import ConfigError, V2EError
from v2e.inference.backends.torch_model import TorchModel
from v2e.structures.attributes import AttributeSchema

logger = logging.getLogger(__name__)

INHERITED_KEY_PREFIXES = ("MODEL.", "INPUT.SIZE_", "INPUT.CROP.", "INPUT.PADDING.", "TEST.FLIP.", "TEST.METRIC")
NON_INHERITED_KEYS = (
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "MODEL.FINE_TUNE",
    "MODEL.FREEZE_LAYERS",
    "MODEL.V2E.EXPLAIN.FROZEN_TARGET",
    *DATASET_SIZE_KEYS,
)


def inherit_model_settings(cfg: CfgNode) -> CfgNode:
    """Return `cfg` with the model settings of MODEL.WEIGHTS if MODEL.FINE_TUNE is set. Overrides take precedence."""
    if not cfg.MODEL.FINE_TUNE:
        return cfg
    if not cfg.MODEL.WEIGHTS:
        raise ConfigError("MODEL.FINE_TUNE requires a trained model. Set MODEL.WEIGHTS to its checkpoint.")
    saved_cfg = Checkpoint.read(cfg.MODEL.WEIGHTS).resolve_config().config
    assert saved_cfg is not None
    saved_keys = flatten_config(saved_cfg).keys()
    model_keys = {key for key in saved_keys if key.startswith(INHERITED_KEY_PREFIXES) and key not in NON_INHERITED_KEYS}
    custom_keys = saved_keys - flatten_config(cfg).keys()
    cfg = copy_config_values(cfg, saved_cfg, (model_keys | custom_keys) - get_overridden_keys(cfg))
    return inherit_legacy_keys(cfg, saved_cfg)


def add_pseudo_labels(cfg: CfgNode, dataset: TrainingSet, needs_attributes: bool) -> TrainingSet:
    """Return `dataset` with the predictions of the model in MODEL.WEIGHTS for the attributes that it does not label.

    Args:
        cfg: the config of the fine-tuning run.
        dataset: the training set.
        needs_attributes: whether the network trains on attribute labels. If so, they are set as `attributes`.
    """
    initial_model = TorchModel(Path(cfg.MODEL.WEIGHTS).expanduser(), cfg.MODEL.DEVICE)
    if initial_model.attribute_classifier is not None:
        logger.info("Pseudo-labeling the images with the initial model's attribute classifier, to keep its attributes.")
        pseudo_labels = _predict_labels(initial_model, initial_model.attribute_classifier, dataset)
        dataset = replace(dataset, inherited_labels=pseudo_labels)
    if not needs_attributes:
        return dataset
    try:
        labels = load_description_labels(dataset)
    except V2EError:
        if initial_model.metadata.schema is None:
            raise
        labels = AttributeLabels(AttributeSchema(()), lambda _: None)
    # The network keeps its attribute schema, so that its explanations use the same attributes.
    schema = initial_model.metadata.schema or labels.schema
    return replace(dataset, schema=schema, attributes=_align_labels(dataset, labels, schema))


def _predict_labels(model: TorchModel, classifier: AttributeClassifier, dataset: TrainingSet) -> AttributeLabels:
    """Return the attribute probabilities of the training and validation images."""
    validation_samples = dataset.validation.gallery if dataset.validation else ()
    paths = [sample.path for sample in (*dataset.samples, *validation_samples)]
    batch_labels = dataset.get_batch_labels(paths)
    views = [view if view in VIEW_IDS else UNKNOWN_VIEW for view in batch_labels["viewids"]]
    embeddings = model.embed(paths, progress=True, cameras=batch_labels["camids"], views=views)
    probabilities_by_path = dict(zip(paths, expit(classifier.compute_logits(embeddings))))
    return AttributeLabels(classifier.schema, probabilities_by_path.get, classifier.multi_valued_groups)


def _align_labels(dataset: TrainingSet, labels: AttributeLabels, schema: AttributeSchema) -> np.ndarray:
    """Return the `labels` of the training images as float32 [N, len(schema)], with NaN for missing values."""
    common_attributes = [attribute for attribute in schema.attributes if attribute in labels.schema.attributes]
    target_columns = [schema.attributes.index(attribute) for attribute in common_attributes]
    source_columns = [labels.schema.attributes.index(attribute) for attribute in common_attributes]
    attributes = np.full((len(dataset), len(schema)), np.nan, np.float32)
    for row, sample in zip(attributes, dataset.samples):
        values = labels.get_values(sample.path)
        if values is not None:
            row[target_columns] = values[source_columns]
    return attributes
