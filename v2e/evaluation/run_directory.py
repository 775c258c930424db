"""A run's output directory: its file names, its lock and log, and the checks against overwriting another run."""

import errno
import filecmp
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fastreid.config import CfgNode

from v2e.config import diff_configs, parse_config
from v2e.errors import InvalidArgumentError, format_truncated_list
from v2e.evaluation.provenance import Provenance
from v2e.evaluation.results import Evaluation
from v2e.io.files import WriteError, lock_directory, write_text
from v2e.utils.hashing import compute_digest
from v2e.utils.paths import PathLike, read_text

logger = logging.getLogger("v2e")  # the package's root logger, so that log.txt gets the records of all modules

FINAL_CHECKPOINT_FILE = "model_final.pth"
RESUME_CHECKPOINT_FILE = "resume.pth"
CHECKPOINT_GLOB = "model_*.pth"
CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
LOG_FILE = "log.txt"
EVALUATIONS_DIRECTORY = "evaluations"
# The config keys with these prefixes affect the scores, except for SCORE_NEUTRAL_KEYS.
SCORING_KEY_PREFIXES = (
    "TEST.",
    "DATASETS.",
    "INPUT.SIZE_TEST",
    "INPUT.CROP.",
    "MODEL.V2E.ELEVATED.",
    "MODEL.V2E.EXPLAIN.ENABLED",
)
SCORE_NEUTRAL_KEYS = ("TEST.IMS_PER_BATCH", "TEST.EVAL_PERIOD")


@contextmanager
def open_run_directory(directory: PathLike) -> Iterator[None]:
    """Lock `directory`, copy the log to its log.txt, and report a full disk as WriteError."""
    with lock_directory(directory), ExitStack() as cleanup:
        handler = logging.FileHandler(Path(directory, LOG_FILE), encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(handler)
        cleanup.callback(_close_handler, handler)
        cleanup.callback(logger.removeHandler, handler)
        if not logger.isEnabledFor(logging.INFO):
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)
        try:
            yield
        except OSError as error:  # the errors of the metrics and TensorBoard writers do not name a file
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise WriteError(
                f"The disk of {directory} is full. Free some space, then pass `resume=True` to continue."
            ) from None


def _close_handler(handler: logging.Handler) -> None:
    with suppress(OSError):  # on a full disk, this error would mask the one that ended the run
        handler.close()


def find_resume_checkpoint(directory: PathLike, resume: bool) -> Path | None:
    """Return the checkpoint in `directory` to resume from, or None for a new run.

    Raises:
        InvalidArgumentError: a new run would overwrite the checkpoints in `directory`.
    """
    directory_path = Path(directory)
    checkpoint_paths = sorted([*directory_path.glob(CHECKPOINT_GLOB), *directory_path.glob(RESUME_CHECKPOINT_FILE)])
    # If both exist, the run stopped before its hooks' after_train, which may still change the final weights.
    candidate_paths = [directory_path / RESUME_CHECKPOINT_FILE, directory_path / FINAL_CHECKPOINT_FILE]
    resumable_paths = [path for path in candidate_paths if path in checkpoint_paths]
    if resume and resumable_paths:
        return resumable_paths[0]
    if checkpoint_paths:
        file_names = format_truncated_list(path.name for path in checkpoint_paths)
        advice = "Pass `resume=True` to continue that run, or set" if resumable_paths else "Set"
        raise InvalidArgumentError(
            f"OUTPUT_DIR {directory} already contains {file_names}. {advice} another OUTPUT_DIR."
        )
    return None


def truncate_metrics_file(path: Path, last_step: int) -> None:
    """Remove the lines after `last_step` from a metrics.json, and the partial line that a full disk leaves."""
    if not path.exists():
        return
    kept_lines = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, KeyError, TypeError):
            if json.loads(line)["iteration"] <= last_step:
                kept_lines.append(f"{line.decode()}\n")
    write_text(path, "".join(kept_lines))


def write_evaluation(evaluation: Evaluation, directory: Path, source_path: Path, cfg: CfgNode | None = None) -> None:
    """Write the result files to `directory`.

    If `directory` contains a training run with different weights, data or settings, its results are preserved, and
    the files go to a subdirectory of evaluations/.

    Args:
        evaluation: the results to write.
        directory: the output directory.
        source_path: the evaluated weights or features.
        cfg: the config of the evaluation, if it has one.
    """
    contains_run = any(directory.glob(CHECKPOINT_GLOB)) or (directory / RESUME_CHECKPOINT_FILE).exists()
    if contains_run and not (cfg is not None and _matches_run(directory, source_path, cfg)):
        descriptions = [metrics.get("about", name) for name, metrics in evaluation.results.items()]
        digest = compute_digest(Provenance.from_source(source_path).sha256, descriptions)
        directory = directory / EVALUATIONS_DIRECTORY / f"{source_path.stem}-{digest[:8]}"
        logger.info(f"The results of the training run are preserved. Writing these to {directory}")
    metrics_path = source_path.with_name(METRICS_FILE)
    has_training_curves = source_path.name == FINAL_CHECKPOINT_FILE and metrics_path.is_file()
    evaluation.write_files(directory, metrics_path if has_training_curves else None)


def _matches_run(directory: Path, weights_path: Path, cfg: CfgNode) -> bool:
    """Return whether `weights_path` and the scoring keys of `cfg` equal those of the run in `directory`."""
    final_path = directory / FINAL_CHECKPOINT_FILE
    config_path = directory / CONFIG_FILE
    if not (final_path.is_file() and config_path.is_file() and filecmp.cmp(final_path, weights_path, shallow=False)):
        return False
    changed_keys = diff_configs(parse_config(read_text(config_path), str(config_path)), cfg)
    return not any(key.startswith(SCORING_KEY_PREFIXES) and key not in SCORE_NEUTRAL_KEYS for key in changed_keys)
