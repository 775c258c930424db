"""The image encoder, with a readout for re-identification. docs/models.md says how the constants were chosen."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from v2e.description.parsing.garments import EMBEDDED_BODY_PARTS, BodyPart
from v2e.inference.backends.siglip.transformer import TransformerEncoder, WeightLoader
from v2e.inference.color_features import compute_stripe_histograms, create_gaussian_windows

INPUT_SIZE = (256, 128)
# By block number, counted from 1. Early blocks encode color and texture, and late ones the garment's shape.
BLOCK_WEIGHTS = {3: 1, 4: 1, 8: 1, 10: 2, 11: 1}
COLUMN_WEIGHTS = (0, 2, 3, 3, 3, 3, 2, 0)  # the outer patch columns are background
STRIPE_COUNT = 4
STRIPE_STD = 0.11
POWER_NORM_EXPONENT = 0.7  # compresses the few outlier channels
COLOR_WEIGHT = 0.4


class PoolingRegion(NamedTuple):
    """The patch rows that the attention pooling head reads for one body part."""

    start_row: int
    end_row: int
    logit_scale: float  # the inverse temperature of the attention
    weight: float  # the norm of this part in the embedding


REGION_BY_BODY_PART = {
    BodyPart.WHOLE: PoolingRegion(0, 16, 1, 0.35),
    BodyPart.UPPER: PoolingRegion(3, 8, 0.5, 0.15),
    BodyPart.LOWER: PoolingRegion(8, 13, 0.5, 0.15),
    BodyPart.FEET: PoolingRegion(14, 16, 0.5, 0.15),
}


class SiglipImageEncoder(nn.Module):
    def __init__(self, loader: WeightLoader) -> None:
        super().__init__()
        patch_kernel = loader.load_tensor("embeddings.patch_embedding.weight")
        self.patch_size = patch_kernel.shape[-1]
        self.grid_size = (INPUT_SIZE[0] // self.patch_size, INPUT_SIZE[1] // self.patch_size)
        self.patch_weight = nn.Buffer(patch_kernel.permute(0, 2, 3, 1).flatten(1).to(loader.device))
        positions = _resize_positions(loader.load_tensor("embeddings.position_embedding.weight"), self.grid_size)
        patch_bias = loader.load_tensor("embeddings.patch_embedding.bias")
        self.position_embeddings = nn.Buffer((positions + patch_bias).to(loader.device))
        self.encoder = TransformerEncoder(loader)
        self.pooling = AttentionPooling(loader, self.grid_size)
        row_weights = create_gaussian_windows(STRIPE_COUNT, self.grid_size[0], STRIPE_STD, torch.device("cpu"))
        stripe_weights = (row_weights[..., None] * torch.tensor(COLUMN_WEIGHTS)).flatten(1)
        self.stripe_weights = nn.Buffer(stripe_weights.to(loader.device))

    def forward(self, pixels: Tensor) -> Tensor:
        """Return [B, D] for `pixels` [B, 256, 128, 3] in [0, 255].

        It concatenates the stripe-pooled tokens of several blocks, the color histograms, and the body-part embeddings.
        """
        pixels = pixels.float()
        row_count, column_count = self.grid_size
        patches = pixels.reshape(-1, row_count, self.patch_size, column_count, self.patch_size * 3).transpose(2, 3)
        tokens = F.linear(patches.flatten(3).flatten(1, 2) / 127.5 - 1, self.patch_weight) + self.position_embeddings
        block_stripes = []
        for block_number, hidden_state in enumerate(self.encoder.iterate_hidden_states(tokens), 1):
            if block_number in BLOCK_WEIGHTS:
                weights = BLOCK_WEIGHTS[block_number] * self.stripe_weights
                block_stripes.append(weights @ F.layer_norm(hidden_state, hidden_state.shape[2:]))
        stripes = torch.stack(block_stripes).sum(0)
        stripes = stripes.sign() * stripes.abs() ** POWER_NORM_EXPONENT
        stripes = F.normalize(stripes, dim=2).flatten(1) / STRIPE_COUNT**0.5
        histograms = compute_stripe_histograms(F.avg_pool2d(pixels.permute(0, 3, 1, 2), 4))
        return torch.cat([stripes, COLOR_WEIGHT * histograms, self.pooling(hidden_state).flatten(1)], 1)


class AttentionPooling(nn.Module):
    """SigLIP's multi-head attention pooling (MAP) head, applied to each body part's region.

    Its one query is constant, so the key projection is folded into it, and the values are projected after pooling.
    """

    def __init__(self, loader: WeightLoader, grid_size: tuple[int, int]) -> None:
        super().__init__()
        device = loader.device
        head_count = loader.head_count
        regions = torch.tensor([REGION_BY_BODY_PART[part] for part in EMBEDDED_BODY_PARTS])
        start_rows, end_rows, logit_scales, part_weights = regions.T[..., None]
        token_rows = torch.arange(grid_size[0]).repeat_interleave(grid_size[1])
        is_in_region = (token_rows >= start_rows) & (token_rows < end_rows)
        self.attention_masks = nn.Buffer(torch.where(is_in_region, 0.0, -1e4)[:, None].to(device))
        self.logit_scales = nn.Buffer(logit_scales[..., None].to(device))
        self.part_weights = nn.Buffer(part_weights.to(device))
        query_weight, key_weight, value_weight = loader.load_tensor("head.attention.in_proj_weight").chunk(3)
        query_bias, _, value_bias = loader.load_tensor("head.attention.in_proj_bias").chunk(3)
        query = F.linear(loader.load_tensor("head.probe")[0, 0], query_weight, query_bias).view(head_count, 1, -1)
        folded_queries = (query @ key_weight.unflatten(0, (head_count, -1)))[:, 0] / query.shape[2] ** 0.5
        self.folded_queries = nn.Buffer(folded_queries.to(device))
        self.value_bias = nn.Buffer(value_bias.to(device))
        self.value_weight = nn.Buffer(value_weight.unflatten(0, (head_count, -1)).mT.contiguous().to(device))
        self.norm = loader.load_layer_norm("post_layernorm")
        self.out_proj = loader.load_linear("head.attention.out_proj")
        self.mlp = loader.load_mlp("head.layernorm", "head.mlp")

    def forward(self, tokens: Tensor) -> Tensor:
        """Return [B, parts, D] for `tokens` [B, N, D]. Each part's norm is its region's weight."""
        tokens = self.norm(tokens)
        logits = F.linear(tokens, self.folded_queries).mT[:, None] * self.logit_scales + self.attention_masks
        attention = logits.softmax(3)
        head_tokens = (attention.flatten(1, 2) @ tokens).unflatten(1, attention.shape[1:3]).flatten(0, 1)
        values = (head_tokens.transpose(0, 1) @ self.value_weight).transpose(0, 1).flatten(1) + self.value_bias
        pooled = self.out_proj(values).float()
        return F.normalize(pooled + self.mlp(pooled)).unflatten(0, (-1, len(EMBEDDED_BODY_PARTS))) * self.part_weights


def _resize_positions(position_embeddings: Tensor, grid_size: tuple[int, int]) -> Tensor:
    """Interpolate the `position_embeddings` [N, D] of a square grid to `grid_size`."""
    side_length = math.isqrt(len(position_embeddings))
    grid = position_embeddings.T.reshape(1, -1, side_length, side_length)
    return F.interpolate(grid, grid_size, mode="bicubic")[0].flatten(1).T.contiguous()
