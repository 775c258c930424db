"""Stream 2 (Eq. 1 to 5): localizes the head and shoulders, embeds them, and fuses the result with stream 1."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from fastreid.config import CfgNode, configurable
from fastreid.modeling import REID_HEADS_REGISTRY
from torch import Tensor, nn

from v2e.errors import ConfigError
from v2e.modeling.heads.embedding import Embedding, EmbeddingHead
from v2e.modeling.heads.pooling import normalize_rms, signed_gem

STRIPE_COUNT = 3


class HeadLocalizer(nn.Module):
    """Predicts a box that stays inside the image and near its top. Only the identity losses train it."""

    def __init__(self, channels: int, height_range: Sequence[float] = (0.2, 0.5)) -> None:
        super().__init__()
        self.height_range = height_range
        self.linear = nn.Linear(8 * channels, 4)
        nn.init.zeros_(self.linear.weight)
        self.linear.bias.data = torch.tensor([2.0, 1.0, 0.0, -3.0])  # the initial box covers the head and shoulders

    def forward(self, body_maps: Tensor) -> Tensor:
        """Return (s_x, s_y, t_x, t_y) of Eq. 1 [B, 4], in coordinates from -1 to 1, for `body_maps` [B, C, h, w]."""
        min_height = self.height_range[0]
        max_height = self.height_range[1]
        logits = self.linear(F.normalize(F.adaptive_avg_pool2d(body_maps.detach(), (4, 2)).flatten(1)))
        scale_x = 0.5 + 0.5 * logits[:, 0].sigmoid()
        scale_y = min_height + (max_height - min_height) * logits[:, 1].sigmoid()
        shift_x = (1 - scale_x) * logits[:, 2].tanh()
        shift_y = min(0.4, 2 - 2 * max_height) * logits[:, 3].sigmoid() + scale_y - 1
        return torch.stack([scale_x, scale_y, shift_x, shift_y], dim=1)


def crop_boxes(images: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Apply Eq. 1 with bilinear sampling: `images` [B, 3, H, W] -> [B, 3, *size].

    The boxes are axis-aligned, so sampling is one small matrix product per axis. Unlike that of grid_sample, its
    gradient is deterministic on every device.
    """
    row_matrix = _create_sampling_matrix(boxes[:, 1], boxes[:, 3], size[0], images.shape[2])
    column_matrix = _create_sampling_matrix(boxes[:, 0], boxes[:, 2], size[1], images.shape[3])
    return row_matrix[:, None] @ images @ column_matrix.transpose(1, 2)[:, None]


def _create_sampling_matrix(scale: Tensor, shift: Tensor, output_size: int, input_size: int) -> Tensor:
    """Return the linear interpolation weights [B, output_size, input_size] of one axis."""
    centers = (2 * torch.arange(output_size, device=scale.device, dtype=scale.dtype) + 1) / output_size - 1
    coordinates = (((scale[:, None] * centers + shift[:, None] + 1) * input_size - 1) / 2).clamp(0, input_size - 1)
    return (1 - (coordinates[..., None] - torch.arange(input_size, device=scale.device)).abs()).relu()


class StripeAttention(nn.Module):
    """Eq. 2 to 4 for one stripe: [B, C, h, w] -> [B, C // 3]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_dim = channels // 2
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, channels), nn.Sigmoid()
        )
        self.projection = nn.Linear(channels, channels // STRIPE_COUNT)

    def forward(self, stripe: Tensor) -> Tensor:
        attended = stripe * (1 + self.gate(signed_gem(stripe)))[..., None, None]
        # The sums are standardized, because the sigmoid of a raw sum over hundreds of channels saturates.
        channel_sums = attended.sum(1, keepdim=True)
        spatial_attention = F.layer_norm(channel_sums, channel_sums.shape[1:]).sigmoid()
        return self.projection(signed_gem(attended * spatial_attention))


@REID_HEADS_REGISTRY.register()
class ElevatedViewHead(nn.Module):
    """Crops the head and shoulders, embeds the crop's feature maps, and fuses that with stream 1's embedding.

    Args:
        channels: the channel count of the feature maps.
        crop_size: the (height, width) of the crop in pixels.
        box_height: the minimum and maximum height of the box, as fractions of the image.
        weight_ratio: the minimum and maximum of w2 / w1 in Eq. 5.
        identity: the neck and identity classifier of the crop's embedding.
        fused_identity: the identity classifier of the fused embedding.
    """

    @configurable
    def __init__(
        self,
        *,
        channels: int,
        crop_size: Sequence[int],
        box_height: Sequence[float],
        weight_ratio: Sequence[float],
        identity: EmbeddingHead,
        fused_identity: EmbeddingHead,
    ) -> None:
        super().__init__()
        self.crop_size = crop_size
        self.weight_ratio = weight_ratio
        self.localiser = HeadLocalizer(channels, box_height)  # this spelling is a state-dict key
        self.stripes = nn.ModuleList(StripeAttention(channels) for _ in range(STRIPE_COUNT))
        self.fusion = nn.Linear(channels // STRIPE_COUNT * STRIPE_COUNT, 2)
        nn.init.zeros_(self.fusion.weight)
        nn.init.zeros_(self.fusion.bias)
        self.identity = identity
        self.fused_identity = fused_identity

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int = 0, body_dim: int = 0) -> dict[str, Any]:
        channels = channels or cfg.MODEL.BACKBONE.FEAT_DIM
        elevated_cfg = cfg.MODEL.V2E.ELEVATED
        crop_dim = channels // STRIPE_COUNT * STRIPE_COUNT
        fused_dim = (body_dim or cfg.MODEL.HEADS.EMBEDDING_DIM or channels) + crop_dim
        pooled_input_options = {"pool_type": "Identity", "embedding_dim": 0}
        return {
            "channels": channels,
            "crop_size": elevated_cfg.SIZE,
            "box_height": elevated_cfg.BOX_HEIGHT,
            "weight_ratio": elevated_cfg.WEIGHT_RATIO,
            "identity": EmbeddingHead(cfg, feat_dim=crop_dim, with_bnneck=True, **pooled_input_options),
            "fused_identity": EmbeddingHead(cfg, feat_dim=fused_dim, with_bnneck=False, **pooled_input_options),
        }

    def crop_images(self, images: Tensor, body_maps: Tensor) -> Tensor:
        return crop_boxes(images, self.localiser(body_maps), self.crop_size)

    def forward(self, crop_maps: Tensor, body_embedding: Tensor) -> tuple[Embedding, Embedding]:
        """Return f_h and Eq. 5's [w1 e, w2 e_h], for `crop_maps` [B, C, h, w] and stream 1's embedding [B, D]."""
        row_count = crop_maps.shape[2]
        if row_count < STRIPE_COUNT:
            raise ConfigError(
                f"MODEL.V2E.ELEVATED.SIZE {list(self.crop_size)} gives a feature map of {row_count} rows, too few for "
                f"{STRIPE_COUNT} stripes. Increase its height."
            )
        bounds = [row_count * index // STRIPE_COUNT for index in range(STRIPE_COUNT + 1)]
        stripe_features = [
            attention(crop_maps[:, :, top:bottom]) for attention, top, bottom in zip(self.stripes, bounds, bounds[1:])
        ]
        crop_embedding = self.identity.embed(torch.cat(stripe_features, dim=1)[..., None, None])
        # w2 / w1 is bounded: unconstrained, w2 falls to 0.01 and this stream contributes nothing.
        min_ratio, max_ratio = self.weight_ratio
        ratio = min_ratio + (max_ratio - min_ratio) * self.fusion(crop_embedding.pooled).softmax(1)[:, 1:]
        weighted_embeddings = [normalize_rms(body_embedding), ratio * normalize_rms(crop_embedding.neck)]
        fused_embedding = torch.cat(weighted_embeddings, dim=1) / (1 + ratio)
        return crop_embedding, Embedding(fused_embedding, fused_embedding)
