"""Reads and writes checkpoint files, which store a model's weights with its config and metadata."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from fastreid.config import CfgNode
from packaging.version import InvalidVersion, Version
from torch import Tensor, nn

from v2e import __version__
from v2e.checkpoints.metadata import Metadata, collect_training_splits
from v2e.checkpoints.migrations import migrate_format_1_content, migrate_format_2_config, migrate_gem_pooling_config
from v2e.config import (
    MAX_CONFIG_BYTES,
    TIMM_ARGS_PREFIX,
    create_builtin_config,
    flatten_config,
    load_config,
    parse_config,
    redact_config_paths,
)
from v2e.errors import ConfigError, FileFormatError, ModelError, format_truncated_list
from v2e.io.files import atomic_write
from v2e.io.format_version import validate_format_version
from v2e.modeling.weights.files import extract_state_dict, read_weight_file
from v2e.modeling.weights.layer_settings import get_layer_settings
from v2e.utils.paths import PathLike, read_text

FORMAT_VERSION = 3
PIXEL_STATISTICS_NAMES = ("pixel_mean", "pixel_std")


@dataclass(frozen=True)
class Checkpoint:
    """The content of a `.pth` file that v2e or upstream fast-reid wrote.

    Attributes:
        weights: the result of `collect_weights`.
        config: the training config. None for an upstream file, until `resolve_config` supplies it.
        metadata: the model's metadata.
        training_state: the state from which training resumes, if the file has one.
        was_written_by_v2e: False for an upstream file.
        source: the name of the file in error messages.
    """

    weights: dict[str, Tensor]
    config: CfgNode | None = None
    metadata: Metadata = field(default_factory=Metadata)
    training_state: dict[str, Any] | None = None
    was_written_by_v2e: bool = True
    source: str = field(default="The checkpoint", compare=False)

    @classmethod
    def read(cls, path: PathLike) -> "Checkpoint":
        """Read the file at `path`, and migrate it to the current format in memory."""
        content = read_weight_file(path)
        if "format_version" not in content:
            return cls(extract_state_dict(content), was_written_by_v2e=False, source=str(path))
        version = validate_format_version(content["format_version"], FORMAT_VERSION, "checkpoint", path)
        cfg = parse_config(content["config"], str(path))
        if version == 1:
            content = migrate_format_1_content(content, cfg)
        if version <= 2:
            cfg = migrate_format_2_config(cfg)
        _reject_newer_keys(content, cfg, path)
        metadata = Metadata.from_stored(content, lambda tensor: tensor.numpy().tobytes(), path)
        return cls(extract_state_dict(content), cfg, metadata, content["training"], source=str(path))

    def write(self, path: PathLike) -> None:
        """Write the checkpoint to `path` atomically. Raise ModelError if a weight is not finite."""
        assert self.config is not None
        if not all(tensor.isfinite().all() for tensor in self.weights.values()):
            raise ModelError(f"The weights are not finite, so {path} was not written. Lower SOLVER.BASE_LR.")
        content = {
            "format_version": FORMAT_VERSION,
            "v2e_version": __version__,
            "model": {name: tensor.cpu().contiguous() for name, tensor in self.weights.items()},
            "config": redact_config_paths(self.config).dump(),
            "own_keys": _find_custom_keys(self.config),
            "training": self.training_state,
            **self.metadata.to_stored(lambda data: torch.frombuffer(bytearray(data), dtype=torch.uint8)),
        }
        with atomic_write(path) as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch reports a full disk as a RuntimeError
                raise OSError("the disk may be full") from error

    def resolve_config(self, config_file: PathLike | None = None) -> "Checkpoint":
        """Return the checkpoint with a config.

        An upstream file stores none, so it gets `config_file` or, by default, the config.yaml in its directory.
        """
        if self.config is not None:
            return self
        run_config_path = Path(self.source).with_name("config.yaml")
        if config_file is None and not run_config_path.exists():
            raise ConfigError(
                f"{self.source} does not contain its config. Pass `config_file`: the config that it was trained with."
            )
        if config_file is not None and Path(config_file).name != run_config_path.name:
            cfg = load_config(config_file)
        else:  # the config that a run saved, which may have custom keys
            config_path = config_file or run_config_path
            cfg = parse_config(read_text(config_path, MAX_CONFIG_BYTES), str(config_path))
        cfg = migrate_gem_pooling_config(cfg, self.weights)
        return replace(self, config=cfg, metadata=Metadata(trained_on=collect_training_splits(cfg)))


def collect_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `model`, with the pixel statistics and the layer settings that it omits."""
    pixel_statistics = {name: getattr(model, name) for name in PIXEL_STATISTICS_NAMES if hasattr(model, name)}
    return {**model.state_dict(), **pixel_statistics, **get_layer_settings(model)}


def digest_weights(weights: Mapping[str, Tensor], prefix: str = "") -> str:
    """Return a hash of `prefix` and of the names and values in `weights`. Galleries store it, so it must not change."""
    digest = hashlib.sha256(prefix.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _find_custom_keys(cfg: CfgNode) -> list[str]:
    """Return the keys of `cfg` that this version of v2e does not define."""
    keys = flatten_config(cfg).keys() - flatten_config(create_builtin_config()).keys()
    return sorted(key for key in keys if not key.startswith(TIMM_ARGS_PREFIX))


def _reject_newer_keys(content: dict[str, Any], cfg: CfgNode, path: PathLike) -> None:
    """Reject config keys that a newer v2e added. They may change the model, and this version would ignore them."""
    try:
        is_newer = Version(content["v2e_version"]) > Version(__version__)
    except (KeyError, TypeError, InvalidVersion):
        is_newer = False
    if not is_newer:
        return
    added_keys = sorted(set(_find_custom_keys(cfg)) - set(content.get("own_keys", ())))
    if added_keys:
        raise FileFormatError(
            f"{path} was written by the newer v2e {content['v2e_version']}, with config keys that v2e {__version__} "
            f"does not define: {format_truncated_list(added_keys)}. Upgrade v2e to open it."
        )
