"""Detects train/test leakage: test identities that a model was trained on."""

import logging
from collections.abc import Sequence

from fastreid.config import CfgNode

from v2e.checkpoints.metadata import Metadata
from v2e.data.datasets import TestSet
from v2e.data.datasets.build import VALIDATION_SET_NAME
from v2e.data.datasets.training_fingerprints import find_trained_identities
from v2e.errors import DatasetError, format_truncated_list
from v2e.utils.paths import redact_path

logger = logging.getLogger(__name__)


def describe_leakage(test_set: TestSet, metadata: Metadata) -> str | None:
    """Return a sentence that names the identities of `test_set` that were used in training, or None if none were."""
    name = redact_path(test_set.name)
    if metadata.training_fingerprints:
        identities = find_trained_identities(test_set, metadata.training_fingerprints)
        if not identities:
            return None
        return f"{len(identities)} identities of {name} were used in training: {format_truncated_list(identities)}."
    # Checkpoints of earlier releases and of upstream fast-reid record only dataset names and splits.
    combined_datasets = [dataset for dataset, splits in metadata.trained_on.items() if splits == "all"]
    if any(name == dataset or name.startswith(f"{dataset}_") for dataset in combined_datasets):
        return f"The identities of {name} were used in training, with DATASETS.COMBINEALL."
    return None


def validate_held_out(test_sets: Sequence[TestSet], metadata: Metadata, source: object) -> None:
    """Raise DatasetError if the model from `source` was trained on an identity of `test_sets`."""
    for test_set in test_sets:
        description = describe_leakage(test_set, metadata)
        if description is None:
            continue
        advice = "Choose another test set."
        if test_set.name == VALIDATION_SET_NAME:
            advice = "Set DATASETS.VALIDATION_IDENTITIES no higher than in its training run."
        raise DatasetError(f"{source} cannot be evaluated without train/test leakage. {description} {advice}")


def select_held_out(cfg: CfgNode, test_sets: Sequence[TestSet], metadata: Metadata) -> list[TestSet]:
    """Return the test sets that a training run evaluates on.

    With DATASETS.COMBINEALL, the implicit test sets are dropped. A leaking set in DATASETS.TESTS is an error.
    """
    if cfg.DATASETS.TESTS or not cfg.DATASETS.COMBINEALL:
        validate_held_out(test_sets, metadata, "This run")
        return list(test_sets)
    if test_sets:
        logger.info("DATASETS.COMBINEALL also trains on the test identities, so they will not be evaluated.")
    return []


def validate_validation_size(saved_datasets: CfgNode, current_datasets: CfgNode, source: object) -> None:
    """Detect leakage into the validation set from the DATASETS sections, for checkpoints without fingerprints."""
    shared_names = set(map(redact_path, saved_datasets.NAMES)) & set(map(redact_path, current_datasets.NAMES))
    if shared_names and saved_datasets.VALIDATION_IDENTITIES < current_datasets.VALIDATION_IDENTITIES:
        raise DatasetError(
            f"{source} was trained on identities that this run would hold out. "
            f"Set DATASETS.VALIDATION_IDENTITIES to {saved_datasets.VALIDATION_IDENTITIES} or fewer."
        )
