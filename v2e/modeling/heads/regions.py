"""The region-based stream 3: localizes each attribute group, and compares two images in those regions."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from fastreid.config import CfgNode, configurable
from fastreid.modeling import REID_HEADS_REGISTRY
from torch import Tensor, nn

from v2e.errors import ConfigError
from v2e.modeling.distributed import all_reduce_sum
from v2e.modeling.heads.decomposition import Decomposition, DetachedHead, get_attribute_count
from v2e.modeling.heads.pooling import normalize_rms
from v2e.utils.amp import upcast_tensor


class RegionDecomposition(Decomposition):
    """A decomposition in which each part is a region's embedding, with norm sqrt(C)."""

    def compute_distances(self, other: Decomposition) -> tuple[Tensor, Tensor]:
        """Weight each region's distance by the probability that its attribute differs between the two images."""
        distances, region_distances = super().compute_distances(other)
        assert self.presence is not None and other.presence is not None
        left = self.presence[:, None]
        right = other.presence
        mismatch_probabilities = (left * (1 - right) + right * (1 - left)).clamp(min=1e-12)
        return distances, region_distances * mismatch_probabilities / mismatch_probabilities.sum(2, keepdim=True)


class PrincipalProjection(nn.Module):
    """Projects each feature map cell on the principal directions of within-image variation, such as head versus legs.

    No label trains it. An attention map that could read all channels would learn to encode the label, by selecting
    a bright or a dark cell anywhere in the image.
    """

    LEARNING_RATE = 0.05
    directions: Tensor

    def __init__(self, channels: int, direction_count: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.eye(channels, direction_count))

    @torch.no_grad()
    def forward(self, feature_maps: Tensor) -> Tensor:
        """Map [B, C, h, w] to [B, direction_count, h, w], with a root mean square of 1 in each image."""
        cells = (feature_maps - feature_maps.mean((2, 3), keepdim=True)).flatten(2).mT
        projections = cells @ self.directions
        if self.training:
            self._update_directions(all_reduce_sum(cells.flatten(0, 1).T @ projections.flatten(0, 1)))
        return normalize_rms(projections.flatten(1)).view_as(projections).mT.unflatten(2, feature_maps.shape[2:])

    def _update_directions(self, moments: Tensor) -> None:
        """Apply Oja's rule, which tracks the leading principal subspace without rotating within it."""
        subspace_moments = self.directions.T @ moments
        step = (moments - self.directions @ subspace_moments) / subspace_moments.diagonal().mean().clamp(min=1e-12)
        self.directions.copy_(F.normalize(self.directions + self.LEARNING_RATE * step, dim=0))


class CellClassifier(nn.Module):
    """Predicts the attributes from each cell of an image, without access to the other cells or to its position."""

    CELL_SIZE = 16
    PATCH_SIZE = 4
    HIDDEN_DIM = 64

    def __init__(self, attribute_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, self.HIDDEN_DIM, self.PATCH_SIZE, self.PATCH_SIZE),
            nn.GELU(),
            nn.Conv2d(self.HIDDEN_DIM, self.HIDDEN_DIM, 1),
            nn.GELU(),
            nn.AvgPool2d(self.CELL_SIZE // self.PATCH_SIZE),
        )
        self.classifier = nn.Conv2d(self.HIDDEN_DIM, attribute_count, 1, bias=False)
        nn.init.zeros_(self.classifier.weight)

    def forward(self, images: Tensor, grid: Sequence[int]) -> Tensor:
        """Return the logits [B, M, *grid] for `images` [B, 3, H, W]."""
        resized_images = F.interpolate(images, [self.CELL_SIZE * cell_count for cell_count in grid], mode="bilinear")
        return upcast_tensor(self.classifier(self.layers(resized_images)))


@REID_HEADS_REGISTRY.register()
class AttributeRegionHead(nn.Module):
    """Predicts one attention map per attribute group, and pools stream 1's feature maps under each.

    The attributes of a group, such as the upper-body colors, share the map of the group's first attribute.

    Args:
        channels: the channel count of the feature maps.
        attribute_count: the number M of binary attributes.
        direction_count: the number of principal directions from which the attention is computed.
    """

    first_of_group: Tensor  # [M]: the index of the first attribute in each attribute's group
    rates: Tensor  # [M]: the positive rate of each attribute

    @configurable
    def __init__(self, *, channels: int, attribute_count: int, direction_count: int = 8) -> None:
        super().__init__()
        self.body_parts = PrincipalProjection(channels, direction_count)
        self.attend = nn.Conv2d(direction_count, attribute_count, 1, bias=False)
        nn.init.zeros_(self.attend.weight)
        self.statistics = nn.BatchNorm1d(attribute_count * channels, affine=False)
        self.log_length = nn.Parameter(torch.zeros(1))
        self.reader = CellClassifier(attribute_count)
        self.from_other_groups = nn.Parameter(torch.zeros(attribute_count, attribute_count))
        self.register_buffer("first_of_group", torch.arange(attribute_count))
        self.register_buffer("rates", torch.full((attribute_count,), 0.5))

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int = 0) -> dict[str, Any]:
        channels = channels or cfg.MODEL.BACKBONE.FEAT_DIM
        direction_count = cfg.MODEL.V2E.EXPLAIN.DIRECTIONS
        if direction_count < 1:
            raise ConfigError(f"MODEL.V2E.EXPLAIN.DIRECTIONS must be at least 1, got {direction_count}.")
        return {
            "channels": channels,
            "attribute_count": get_attribute_count(cfg),
            "direction_count": min(direction_count, channels),
        }

    def set_attribute_rates(self, attribute_rates: Tensor) -> None:
        self.rates.copy_(attribute_rates)

    def set_groups(self, groups: Sequence[str]) -> None:
        """Set the group name of each attribute."""
        self.first_of_group.copy_(torch.tensor([groups.index(group) for group in groups]))

    def forward(self, body_maps: Tensor, embedding_head: nn.Module, presence: Tensor) -> RegionDecomposition:
        """Return the decomposition, in which each attention map sums to 1. No gradient reaches stream 1.

        Args:
            body_maps: stream 1's feature maps [B, C, h, w].
            embedding_head: stream 1's head.
            presence: each attribute's predicted probability [B, M].
        """
        body_maps = body_maps.detach()
        head = DetachedHead(embedding_head)
        logits = self.attend(self.body_parts(body_maps))[:, self.first_of_group]
        attention = logits.flatten(2).softmax(2).unflatten(2, body_maps.shape[2:])
        pooled = head.pool_weighted(body_maps, attention)
        # Each region has a separate neck, because all shirts share features that all whole bodies do not.
        parts = self.statistics(pooled.flatten(1)).view_as(pooled) * head.neck.weight.detach()
        embedding, _ = head.compute_embedding(body_maps)
        return RegionDecomposition(embedding, normalize_rms(parts) * self.log_length.exp(), attention, presence)

    def classify_regions(self, images: Tensor, attention: Tensor, batch: dict[str, Any]) -> dict[str, Tensor]:
        """Return the inputs of LocationLoss. The logits are correct only if `attention` covers each attribute.

        They are conditioned on the labels of the other groups. Otherwise hair would be predicted from the legs,
        because bare legs and long hair are correlated.
        """
        is_same_group = self.first_of_group[:, None] == self.first_of_group
        image_logits = (self.reader(images, attention.shape[2:]) * attention).sum((2, 3))
        centered_labels = (batch["attributes"].to(image_logits) - self.rates) * batch.get("attributes_known", 1)
        label_logits = (centered_labels[..., None] * self.from_other_groups * ~is_same_group).sum(1)
        prior_logits = self.rates.logit(1e-3) + label_logits
        entropy = -(attention * attention.clamp(min=1e-12).log()).sum((2, 3))
        return {"region_logits": image_logits + prior_logits, "region_entropy": (entropy / is_same_group.sum(1)).sum(1)}
