"""Overlapping patches in timm's PatchEmbed, which assumes that the stride equals the patch size."""

from collections.abc import Sequence
from typing import Any


def count_patches(size: Sequence[int], patch_size: Sequence[int], stride: Sequence[int]) -> list[int]:
    """Return the [rows, columns] of patches in an image of `size`."""
    return [(side - patch_side) // step + 1 for side, patch_side, step in zip(size, patch_size, stride)]


def set_patch_stride(patch_embed: Any, size: Sequence[int], stride: Sequence[int]) -> None:
    """Set the stride of `patch_embed` for images of `size`, which need not be a multiple of the patch size."""
    patch_embed.proj.stride = tuple(stride)
    patch_embed.dynamic_img_pad = False
    patch_embed.img_size = tuple(size) if patch_embed.strict_img_size else None
    patch_embed.has_overlap = True


def get_patch_grid(patch_embed: Any, size: Sequence[int]) -> Sequence[int]:
    """Return the (rows, columns) of tokens that `patch_embed` produces for an image of `size`."""
    if getattr(patch_embed, "has_overlap", False):
        return count_patches(size, patch_embed.patch_size, patch_embed.proj.stride)
    return patch_embed.dynamic_feat_size(size)
