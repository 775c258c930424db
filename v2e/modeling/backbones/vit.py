"""A timm Vision Transformer that returns its grid of patch tokens, for any image size and patch stride."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from v2e.modeling.backbones.patch_stride import count_patches


class Tokens(NamedTuple):
    values: Tensor  # [B, prefix tokens + row_count * column_count, C]
    row_count: int
    column_count: int


def resize_position_embeddings(
    positions: Tensor, grid: Sequence[int], new_grid: Sequence[int], antialias: bool = True
) -> Tensor:
    """Interpolate `positions` [1, rows * columns, C] on `grid` to a map [1, C, *new_grid]."""
    position_map = positions.transpose(1, 2).unflatten(2, tuple(grid))
    return F.interpolate(position_map, tuple(new_grid), mode="bicubic", antialias=antialias)


class PatchStem(nn.Module):
    """Converts images to tokens. The class and register tokens come first, and include their position embeddings."""

    def __init__(self, vit: Any, input_size: Sequence[int], stride: Sequence[int]) -> None:
        super().__init__()
        self.patches = vit.patch_embed.proj
        self.norm = vit.norm_pre
        self.dropout = vit.pos_drop
        self.patches.stride = tuple(map(min, stride, self.patches.kernel_size))
        grid = count_patches(input_size, self.patches.kernel_size, self.patches.stride)
        prefix_tokens = [token for token in (vit.cls_token, vit.reg_token) if token is not None]
        prefix = torch.cat([torch.empty(1, 0, vit.embed_dim), *prefix_tokens], dim=1)
        positions = vit.pos_embed
        if not vit.no_embed_class:
            prefix_length = prefix.shape[1]
            prefix = prefix + positions[:, :prefix_length]
            positions = positions[:, prefix_length:]
        self.prefix = nn.Parameter(prefix.detach())
        self.positions = nn.Parameter(resize_position_embeddings(positions.detach(), vit.patch_embed.grid_size, grid))

    def forward(self, images: Tensor) -> Tokens:
        patches = self.patches(images)
        positions: Tensor = self.positions
        if positions.shape[2:] != patches.shape[2:]:
            positions = F.interpolate(positions, patches.shape[2:], mode="bilinear")
        values = (patches + positions).flatten(2).transpose(1, 2)
        values = torch.cat([self.prefix.expand(values.shape[0], -1, -1), values], dim=1)
        return Tokens(self.norm(self.dropout(values)), *patches.shape[2:])


class TokenBlocks(nn.Sequential):
    """Transformer blocks that pass the grid size through."""

    def forward(self, tokens: Tokens) -> Tokens:  # type: ignore[override]
        return Tokens(super().forward(tokens.values), tokens.row_count, tokens.column_count)


class PatchMap(nn.Module):
    """Applies the last LayerNorm to the patch tokens, and returns them as a feature map [B, C, rows, columns]."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, tokens: Tokens) -> Tensor:
        values, row_count, column_count = tokens
        patch_tokens = self.norm(values[:, -row_count * column_count :])
        return patch_tokens.unflatten(1, (row_count, column_count)).permute(0, 3, 1, 2)


class TokenGridViT(nn.Module):
    """The layers of the timm model `vit`, regrouped as `stem`, `blocks` and `output`."""

    def __init__(self, vit: Any, input_size: Sequence[int], stride: Sequence[int]) -> None:
        super().__init__()
        self.stem = PatchStem(vit, input_size, stride)
        self.blocks = TokenBlocks(*vit.blocks)
        self.output = PatchMap(vit.fc_norm if isinstance(vit.norm, nn.Identity) else vit.norm)
        self.channels = vit.embed_dim

    def blocks_above(self, name: str) -> int:
        """Return the number of blocks at or above the parameter `name`: its exponent of SOLVER.LAYER_DECAY."""
        child_name, _, remainder = name.partition(".")
        if child_name == "blocks":
            return len(self.blocks) - int(remainder.partition(".")[0])
        return len(self.blocks) if child_name == "stem" else 0

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.blocks(self.stem(images)))
