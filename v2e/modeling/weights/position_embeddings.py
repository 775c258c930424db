"""Resizes pretrained ViT position embeddings to a backbone's grid. Files store them flat, so their grid is inferred."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from v2e.errors import ConfigError
from v2e.modeling.backbones.vit import resize_position_embeddings

MAX_ASPECT_RATIO = 8
MIN_CORRELATION = 0.6  # trained ViTs reach 0.8 or more on their true grid
MIN_CORRELATION_MARGIN = 0.1  # between the best grid and the second best

Grid = tuple[int, ...]  # (rows, columns)


def adapt_position_embeddings(
    positions: Tensor,
    backbone: Any,
    is_dinov2: bool,
    configured_grid: Sequence[int],
    weights_path: Path,
    antialias: bool = True,
) -> Tensor:
    """Resize `positions` [1, prefix tokens + patches, C] from the grid of the file to the grid of `backbone`."""
    patch_embed = backbone.patch_embed
    if hasattr(patch_embed, "grid_size"):
        backbone_grid = tuple(patch_embed.grid_size)
    else:
        backbone_grid = (patch_embed.num_y, patch_embed.num_x)
    prefix_length = 1 if is_dinov2 else backbone.pos_embed.shape[1] - backbone_grid[0] * backbone_grid[1]
    patch_positions = positions[:, prefix_length:].float()
    file_grid = _infer_grid(patch_positions[0], backbone_grid, tuple(configured_grid), weights_path)
    if file_grid != backbone_grid:
        position_map = resize_position_embeddings(patch_positions, file_grid, backbone_grid, antialias)
        patch_positions = position_map.flatten(2).transpose(1, 2)
    return torch.cat([positions[:, :prefix_length].float(), patch_positions], dim=1)


def _infer_grid(positions: Tensor, backbone_grid: Grid, configured_grid: Grid, weights_path: Path) -> Grid:
    """Return the grid on which `positions` [patches, C] were trained."""
    patch_count = len(positions)
    if configured_grid:
        if len(configured_grid) != 2 or configured_grid[0] * configured_grid[1] != patch_count:
            raise ConfigError(
                f"MODEL.BACKBONE.PRETRAIN_GRID must be [rows, columns] for the {patch_count} position embeddings of "
                f"{weights_path}, got {list(configured_grid)}."
            )
        return configured_grid
    column_counts = [count for count in range(2, patch_count // 2 + 1) if patch_count % count == 0]
    grids = [(patch_count // column_count, column_count) for column_count in column_counts]
    grids = [grid for grid in grids if max(grid) <= MAX_ASPECT_RATIO * min(grid)]
    ranking = sorted(((_compute_row_end_correlation(positions, grid[1]), grid) for grid in grids), reverse=True)
    if ranking:
        best_correlation, best_grid = ranking[0]
        is_unambiguous = len(ranking) == 1 or best_correlation - ranking[1][0] >= MIN_CORRELATION_MARGIN
        if best_correlation >= MIN_CORRELATION and is_unambiguous:
            return best_grid
    side = round(patch_count**0.5)
    if side * side == patch_count:  # as on ImageNet
        return side, side
    if patch_count == backbone_grid[0] * backbone_grid[1]:
        return backbone_grid
    raise ConfigError(
        f"Cannot infer the grid of the {patch_count} position embeddings of {weights_path}. Set "
        f"MODEL.BACKBONE.PRETRAIN_GRID to its rows and columns of patches: "
        f"{' or '.join(str(list(grid)) for grid in grids)}."
    )


def _compute_row_end_correlation(positions: Tensor, column_count: int) -> float:
    """Return the correlation between the distances of consecutive embeddings and the row ends of a grid.

    Neighbors in a row are similar, so on the true grid the distance is large where a row ends.
    """
    distances = positions.diff(dim=0).norm(dim=1)
    is_row_end = (torch.arange(1, len(positions)) % column_count == 0).float()
    return torch.corrcoef(torch.stack([distances, is_row_end]))[0, 1].nan_to_num().item()
