"""The Python equivalent of `v2e evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.config import apply_overrides
from v2e.errors import InvalidArgumentError
from v2e.evaluation.evaluator import resolve_trainer_class
from v2e.evaluation.results import Results
from v2e.evaluation.run_directory import write_evaluation
from v2e.evaluation.standalone import (
    evaluate_checkpoint,
    evaluate_feature_file,
    evaluate_inference_model,
    restore_dataset_paths,
)
from v2e.inference.model import is_onnx_path
from v2e.inference.registry import is_pretrained_name
from v2e.io.files import lock_directory
from v2e.utils.device import get_usable_device
from v2e.utils.paths import PathLike

logger = logging.getLogger(__name__)


def evaluate(
    weights: PathLike | None = None,
    *,
    features: PathLike | None = None,
    datasets: Sequence[PathLike] | str = (),
    output: PathLike | None = None,
    overrides: Sequence[Any] = (),
    device: str | None = None,
    config_file: PathLike | None = None,
) -> Results:
    """Evaluate a model, or embeddings that other code computed, on test sets.

    Args:
        weights: the name of a pretrained model, or the path of a checkpoint or an ONNX export.
        features: instead of `weights`, an .npz file with the arrays "vectors" [N, D] and "paths" [N].
        datasets: the names or paths of the test sets. By default, those of the model's training run.
        output: the directory for results.json, queries.csv and report.html. By default, no file is written.
        overrides: alternating config keys and values, such as ["TEST.RERANK.ENABLED", True].
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if one is usable.
        config_file: the config of a checkpoint that does not store one, such as upstream fast-reid's.

    Returns:
        The metrics in percent, by test set name. results.json has the same content, with paths reduced to base names.

    Raises:
        InvalidArgumentError: both or neither of `weights` and `features` are given, `output` is a file, or no test
            set is known.
        ConfigError: a key in `overrides` is invalid, or cannot affect an export, a pretrained model or `features`.
        DatasetError: a test set is missing, or has identities that the model was trained on.
        FileFormatError: `weights` or `features` is corrupt.

    Example:
        results = evaluate("logs/market1501/v2e/model_final.pth", datasets=["VIPeR"])
        print(results["VIPeR"]["mAP"], results["VIPeR"]["mAP interval"])
    """
    if (weights is None) == (features is None):
        raise InvalidArgumentError("Pass exactly one of `weights` and `features`.")
    source_path = Path(weights or features or "").expanduser()
    dataset_names = [datasets] if isinstance(datasets, str) else list(map(str, datasets))
    overrides = ["DATASETS.TESTS", dataset_names, *overrides] if dataset_names else list(overrides)
    if output is not None and Path(output).is_file():
        raise InvalidArgumentError(f"`output` must be a directory, but {output} is a file.")

    cfg = None
    if features is not None:
        evaluation = evaluate_feature_file(source_path, overrides)
    elif is_onnx_path(source_path) or is_pretrained_name(source_path):
        evaluation = evaluate_inference_model(source_path, overrides, device)
    else:
        checkpoint = Checkpoint.read(source_path).resolve_config(config_file)
        if "MODEL.DEVICE" not in overrides[::2]:
            overrides = ["MODEL.DEVICE", device or get_usable_device(), *overrides]
        cfg = apply_overrides(restore_dataset_paths(checkpoint), overrides)
        evaluation = evaluate_checkpoint(checkpoint, cfg, resolve_trainer_class())
    logger.info(evaluation)
    if output is not None:
        with lock_directory(output):
            write_evaluation(evaluation, Path(output), source_path, cfg)
    return evaluation.results
