"""Generalized-mean (GeM) pooling, optionally weighted by per-attribute attention."""

import torch.nn.functional as F
from torch import Tensor, nn

EPSILON = 1e-6


def gem(feature_maps: Tensor, p: Tensor | float = 3.0, attention: Tensor | None = None) -> Tensor:
    """Return G(F) = (mean max(F, eps)^p)^(1/p), of shape [B, C], for `feature_maps` F [B, C, h, w].

    With `attention` D > 0 of shape [B, M, h, w], return G(F * D^k) for every k, of shape [B, M, C]. D^p factors out of
    the power, so this is one matrix product, and the [B, M, C, h, w] tensor of Eq. 7 is never materialized.
    """
    powers = feature_maps.permute(0, 2, 3, 1).flatten(1, 2).clamp(min=EPSILON).pow(p)
    mean = powers.mean(1) if attention is None else (attention.flatten(2).pow(p) / powers.shape[1]) @ powers
    return mean.clamp(min=1e-30).pow(1 / p)


def signed_gem(feature_maps: Tensor, p: Tensor | float = 3.0, attention: Tensor | None = None) -> Tensor:
    """Return G(F) - G(-F). Half of a transformer's activations are negative, and plain GeM would discard them."""
    return gem(feature_maps, p, attention) - gem(-feature_maps, p, attention)


def normalize_rms(features: Tensor) -> Tensor:
    """Scale `features` [..., C] to norm sqrt(C).

    Euclidean distances then rank like the cosine, at the magnitude for which the explanation losses are balanced.
    """
    return F.normalize(features, dim=-1) * features.shape[-1] ** 0.5


class SignedGeM(nn.Module):
    """`signed_gem` as a MODEL.HEADS.POOL_LAYER: [B, C, h, w] -> [B, C, 1, 1]."""

    p = 3.0

    def forward(self, feature_maps: Tensor) -> Tensor:
        return signed_gem(feature_maps, self.p)[..., None, None]
