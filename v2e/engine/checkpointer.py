"""fast-reid's Checkpointer for v2e's checkpoint format, with atomic writes and the full state for resuming."""

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastreid.config import CfgNode
from fastreid.utils import comm
from fastreid.utils.checkpoint import Checkpointer as UpstreamCheckpointer

from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.checkpoints.run_signature import INITIAL_WEIGHTS_KEYS, find_changed_settings
from v2e.checkpoints.state_loading import load_weights, validate_plugins
from v2e.errors import ConfigError, DatasetError, FileFormatError, format_truncated_list
from v2e.evaluation.run_directory import RESUME_CHECKPOINT_FILE
from v2e.evaluation.upstream_adapters import convert_to_builtin_types


class Checkpointer(UpstreamCheckpointer):
    """Saves and loads the checkpoints of `trainer`.

    `checkpointables` maps stored keys to objects with a `state_dict`. A hook may add an entry to have it resumed.
    """

    def __init__(self, trainer: Any, **checkpointables: Any) -> None:
        super().__init__(trainer.model, trainer.cfg.OUTPUT_DIR, save_to_disk=comm.is_main_process(), **checkpointables)
        self.trainer = weakref.proxy(trainer)

    def save(self, name: str, **extra_state: Any) -> None:
        """Write `name`.pth in the output directory. With `extra_state`, also store the state of `checkpointables`."""
        if not self.save_to_disk:
            return
        training_state = None
        if extra_state:
            training_state = {key: value.state_dict() for key, value in self.checkpointables.items()}
            training_state |= convert_to_builtin_types(extra_state)
        checkpoint = Checkpoint(collect_weights(self.model), self.trainer.cfg, self.trainer.metadata, training_state)
        checkpoint.write(Path(self.save_dir, f"{name}.pth"))

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        return self.restore_state(Checkpoint.read(path), checkpointables) if path else {}

    def restore_state(self, checkpoint: Checkpoint, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load the weights and `checkpointables` (by default, all), and return the rest of the training state."""
        load_weights(checkpoint, self.model)
        training_state = dict(checkpoint.training_state or {})
        for key in self.checkpointables if checkpointables is None else checkpointables:
            state_dict = training_state.pop(key, None)
            if state_dict:  # a disabled gradient scaler has an empty state
                self.checkpointables[key].load_state_dict(state_dict)
        return training_state

    def has_checkpoint(self) -> bool:
        return Path(self.get_checkpoint_file()).is_file()

    def get_checkpoint_file(self) -> str:
        return str(Path(self.save_dir, RESUME_CHECKPOINT_FILE))


def validate_same_run(checkpoint: Checkpoint, cfg: CfgNode, input_digests: Mapping[str, str]) -> None:
    """Raise unless `checkpoint` has the settings of `cfg`, and the "data" and "start" digests of `input_digests`."""
    source = checkpoint.source
    if checkpoint.config is None:
        raise FileFormatError(
            f"{source} was not written by v2e. To start from it, set MODEL.WEIGHTS and another OUTPUT_DIR."
        )
    validate_plugins(checkpoint, cfg)
    changes = find_changed_settings(checkpoint.config, cfg)
    saved_digests = checkpoint.metadata.input_digests
    # To resume, fast-reid's users set MODEL.WEIGHTS to a checkpoint of the run itself.
    are_weights_from_run = (
        bool(cfg.MODEL.WEIGHTS) and Path(cfg.MODEL.WEIGHTS).resolve().parent == Path(source).resolve().parent
    )
    has_start_digests = "start" in saved_digests and "start" in input_digests
    if are_weights_from_run or has_start_digests:
        changes = {key: description for key, description in changes.items() if key not in INITIAL_WEIGHTS_KEYS}
    advice = "Restore them or set another OUTPUT_DIR."
    if changes:
        raise ConfigError(
            f"{source} belongs to a run with different settings: {format_truncated_list(changes.values())}. {advice}"
        )
    if has_start_digests and not are_weights_from_run and saved_digests["start"] != input_digests["start"]:
        raise ConfigError(f"{source} belongs to a run with different initial weights (MODEL.WEIGHTS). {advice}")
    if "data" in saved_digests and "data" in input_digests and saved_digests["data"] != input_digests["data"]:
        raise DatasetError(
            f"{source} belongs to a run with different training images or labels (DATASETS.NAMES). {advice}"
        )
