"""Applies fast-reid's stride and dropout keys to a timm model, and rejects those that the model cannot take."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from fastreid.config import CfgNode
from timm.layers import DropPath, PatchEmbed
from torch import nn

from v2e.errors import ConfigError

BACKBONE_PREFIX = "MODEL.BACKBONE."
DEFAULT_STRIDE = 16
DEFAULT_BY_KEY = {
    "STRIDE_SIZE": (DEFAULT_STRIDE, DEFAULT_STRIDE),
    "DROP_RATIO": 0.0,
    "ATT_DROP_RATE": 0.0,
    "DROP_PATH_RATIO": 0.1,
    "TIMM.ARGS.drop_rate": 0.0,
    "TIMM.ARGS.pos_drop_rate": 0.0,
    "TIMM.ARGS.patch_drop_rate": 0.0,
}
# Key -> (argument of timm.create_model, attribute of the layers that it creates).
DROPOUT_RATE_KEYS = {
    "DROP_RATIO": ("proj_drop_rate", "p"),
    "ATT_DROP_RATE": ("attn_drop_rate", "p"),
    "DROP_PATH_RATIO": ("drop_path_rate", "drop_prob"),
}


def find_configured_keys(cfg: CfgNode) -> list[str]:
    """Return the full names of the keys of DEFAULT_BY_KEY that have another value in `cfg`."""
    return [BACKBONE_PREFIX + key for key in _get_configured_values(cfg)]


def _get_configured_values(cfg: CfgNode) -> dict[str, Any]:
    options = dict(cfg.MODEL.BACKBONE.items())
    options |= {f"TIMM.ARGS.{name}": value for name, value in options["TIMM"].ARGS.items()}
    options["STRIDE_SIZE"] = tuple(options["STRIDE_SIZE"])
    return {key: options[key] for key, default in DEFAULT_BY_KEY.items() if options.get(key) not in (default, None)}


@dataclass(frozen=True)
class TimmOptions:
    """The stride and dropout settings of a config, for one timm model."""

    backbone_cfg: CfgNode
    values: Mapping[str, Any]  # the non-default keys of DEFAULT_BY_KEY, without MODEL.LEGACY_KEYS

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TimmOptions":
        keys = [key for key in _get_configured_values(cfg) if BACKBONE_PREFIX + key not in cfg.MODEL.LEGACY_KEYS]
        backbone_cfg = cfg.MODEL.BACKBONE
        return cls(backbone_cfg, {key: reduce(getitem, key.split("."), backbone_cfg) for key in keys})

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `timm.create_model`."""
        arguments = {"drop_path_rate": self.backbone_cfg.DROP_PATH_RATIO or None}
        for key, (argument, _) in DROPOUT_RATE_KEYS.items():
            if not self.values.get(key):
                continue
            if not 0 <= self.values[key] <= 1:
                raise ConfigError(f"{BACKBONE_PREFIX}{key} must be in [0, 1], got {self.values[key]}.")
            if self.backbone_cfg.TIMM.ARGS.get(argument, self.values[key]) != self.values[key]:
                raise self._create_error(key, f"{BACKBONE_PREFIX}TIMM.ARGS.{argument} overrides it")
            arguments[argument] = self.values[key]
        return arguments | dict(self.backbone_cfg.TIMM.ARGS)

    def reject_unsupported_argument(self, error: Exception) -> None:
        """Raise ConfigError with the key's name, if timm's `error` concerns an argument of DROPOUT_RATE_KEYS."""
        for key, (argument, _) in DROPOUT_RATE_KEYS.items():
            if key in self.values and argument in str(error):
                raise self._create_error(key, f"it takes no {argument}") from None

    def set_remaining_rates(self, model: Any, is_plain_vit: bool) -> None:
        """Set the rates that not every timm model has an argument for."""
        if self.values.get("DROP_PATH_RATIO") == 0 and "drop_path_rate" not in self.backbone_cfg.TIMM.ARGS:
            for layer in model.modules():
                if isinstance(layer, DropPath):  # Swin's default rate is not 0
                    layer.drop_prob = 0.0
        # As in fast-reid's ViT, DROP_RATIO also applies after the position embeddings.
        if "TIMM.ARGS.pos_drop_rate" in self.values or not isinstance(getattr(model, "pos_drop", None), nn.Dropout):
            return
        if is_plain_vit or "DROP_RATIO" in self.values:  # a plain ViT ignores a legacy pos_drop_rate
            model.pos_drop.p = self.values.get("DROP_RATIO", 0.0)

    def validate_model(self, model: Any, is_plain_vit: bool) -> None:
        """Raise ConfigError for a key that can have no effect on `model`."""
        for key, (_, attribute) in DROPOUT_RATE_KEYS.items():
            rates = (getattr(layer, attribute, None) for layer in model.modules())
            if self.values.get(key) and not any(isinstance(rate, float) and rate > 0 for rate in rates):
                raise self._create_error(key, "it has no such dropout layer")
        if "TIMM.ARGS.patch_drop_rate" in self.values and hasattr(model, "patch_drop"):
            raise self._create_error("TIMM.ARGS.patch_drop_rate", "the feature map requires every patch")
        if "TIMM.ARGS.drop_rate" in self.values and is_plain_vit:
            raise self._create_error("TIMM.ARGS.drop_rate", "it belongs to timm's classifier; use DROP_RATIO")
        stride = self.values.get("STRIDE_SIZE")
        if stride:
            if not isinstance(getattr(model, "patch_embed", None), PatchEmbed):
                raise self._create_error("STRIDE_SIZE", "it has no plain patch embedding")
            if len(stride) != 2 or not all(isinstance(step, int) and step > 0 for step in stride):
                raise ConfigError(
                    f"{BACKBONE_PREFIX}STRIDE_SIZE must be [height, width] in pixels, got {list(stride)}."
                )
            patch_size = model.patch_embed.patch_size
            if any(step > side and step != DEFAULT_STRIDE for step, side in zip(stride, patch_size)):
                raise self._create_error("STRIDE_SIZE", f"the stride cannot exceed its patch size {list(patch_size)}")

    def get_overlapping_stride(self, model: Any) -> tuple[int, ...] | None:
        """Return STRIDE_SIZE, limited to the patch size, if it is set and makes the patches of `model` overlap."""
        if "STRIDE_SIZE" not in self.values:
            return None
        patch_size = tuple(model.patch_embed.patch_size)
        stride = tuple(map(min, self.values["STRIDE_SIZE"], patch_size))
        return None if stride == patch_size else stride

    def _create_error(self, key: str, reason: str) -> ConfigError:
        name = self.backbone_cfg.TIMM.NAME
        return ConfigError(
            f"{BACKBONE_PREFIX}{key} {self.values[key]} cannot apply to {name}: {reason}. Remove the key."
        )
