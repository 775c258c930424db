"""Backbones from timm and fast-reid. Importing this package registers their builders."""

from v2e.modeling.backbones import timm_backbone, upstream  # noqa: F401
from v2e.modeling.backbones.split import BackboneSplit, split_backbone

__all__ = ["BackboneSplit", "split_backbone"]
