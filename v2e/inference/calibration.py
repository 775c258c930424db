"""Fits a checkpoint's match threshold and attribute classifier to the user's data."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from v2e.errors import DatasetError, InvalidArgumentError, ModelError
from v2e.inference.model import Model, collect_images, is_onnx_path
from v2e.retrieval.threshold import MIN_IDENTITIES, fit_match_threshold
from v2e.structures.threshold import MatchThreshold
from v2e.utils.paths import PathLike

logger = logging.getLogger(__name__)


def calibrate_model(
    model: Model,
    directory: PathLike | None,
    output: PathLike,
    attributes: str | None = None,
    columns: Sequence[str] = (),
) -> MatchThreshold | None:
    """Update the metadata of `model`, and save it as a new checkpoint.

    Args:
        model: a loaded checkpoint.
        directory: <identity>/<images> of identities that the model was not trained on, for the match threshold.
        output: the path of the new checkpoint.
        attributes: a dataset's name or a CSV's path, for the attribute classifier.
        columns: the attribute columns of that CSV.

    Returns:
        The new threshold, without its source, or None if `directory` is None.

    Raises:
        InvalidArgumentError: if neither `directory` nor `attributes` is given, or `output` exists.
        ModelError: if `model` is an ONNX export or a pretrained model.
        DatasetError: if `directory` has too few identities, or an image outside an identity's subdirectory.
    """
    if directory is None and attributes is None:
        raise InvalidArgumentError(
            "Pass a directory of identities for the match threshold, `attributes` with a dataset, or both."
        )
    if is_onnx_path(model.path):
        raise ModelError(f"{model.path} is an ONNX export. Calibrate the checkpoint, then export it again.")
    if model.metadata.pretrained_name:
        raise ModelError(
            f"{model.path} needs no calibration: a gallery measures its threshold, and it supports free-text search."
        )
    if os.path.exists(output):
        raise InvalidArgumentError(f"{output} exists. Pass a new path as `output` for the calibrated checkpoint.")
    threshold = None if directory is None else _update_threshold(model, directory)
    if attributes is not None:
        _update_attribute_classifier(model, attributes, columns)
    model.save(Path(output))
    return threshold


def _update_threshold(model: Model, directory: PathLike) -> MatchThreshold:
    paths = [Path(str(path)) for path in collect_images(directory)]
    for path in paths:
        if len(path.relative_to(directory).parts) < 2:
            raise DatasetError(f"{path} has no identity. Move it into a subdirectory that is named after its identity.")
    identities = [path.relative_to(directory).parts[0] for path in paths]
    threshold = fit_match_threshold(model.embed(paths, progress=True), identities)
    if threshold is None:
        raise DatasetError(
            f"Calibration needs {MIN_IDENTITIES} identities or more; {directory} has {len(set(identities))}."
        )
    source_name = Path(directory).resolve().name
    model.metadata = replace(model.metadata, calibration=threshold.with_source([source_name], is_public=False))
    return threshold


def _update_attribute_classifier(model: Model, dataset_name: str, columns: Sequence[str]) -> None:
    from v2e.config import apply_overrides, create_default_config
    from v2e.data.datasets import load_training_set
    from v2e.inference.attribute_fitting import fit_attribute_classifier

    overrides = ["DATASETS.NAMES", [dataset_name], "DATASETS.ATTRIBUTES", list(columns)]
    training_set = load_training_set(apply_overrides(create_default_config(), overrides))
    for source in training_set.sources:
        if hasattr(source, "describe_columns"):
            logger.info(source.describe_columns().replace("DATASETS.ATTRIBUTES", "`columns`"))
    classifier = fit_attribute_classifier(training_set, partial(model.embed, progress=True))
    trained_on = {dataset_name: "train"} | model.metadata.trained_on
    model.metadata = replace(model.metadata, attribute_classifier=classifier, trained_on=trained_on)
