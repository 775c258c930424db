"""Stream 3's losses, over P image pairs and M binary attributes.

An attribute is exclusive in a pair if its two labels differ, and common otherwise.
"""

# ruff: noqa: N802  (configs select a loss by its function name)

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fastreid.config import CfgNode
from torch import Tensor

from v2e.modeling.losses.registry import LOSS_REGISTRY, Loss


class _PriorTerms(NamedTuple):
    fractions: Tensor  # [P, M]: each attribute's fraction of the distance
    exclusive_count: Tensor  # [P]: E
    attribute_count: Any  # M, or [P] if some attributes are unlabeled
    target_fraction: Tensor  # [P]: r = (E / M)^v
    is_valid: Tensor  # [P]: whether the pair has both exclusive and common attributes


def compute_distillation_loss(distances: Tensor, parts: Tensor) -> Tensor:
    """Return Eq. 12, mean |d - sum_k d^k|, for `distances` [P] and `parts` [P, M]."""
    return (distances - parts.sum(1)).abs().mean()


def compute_group_prior_loss(
    parts: Tensor, exclusive: Tensor, exponent: float = 0.5, is_labeled: Tensor | None = None
) -> Tensor:
    """Return Eq. 15: the E exclusive attributes must account for at least r = (E / M)^v of the distance.

    The two terms of the equation are equal, so this doubles the first.
    """
    terms = _compute_prior_terms(parts, exclusive, exponent, is_labeled)
    exclusive_fraction = (terms.fractions * exclusive).sum(1)
    return _compute_masked_mean(2 * F.relu(terms.target_fraction - exclusive_fraction), terms.is_valid)


def compute_individual_prior_loss(
    parts: Tensor, exclusive: Tensor, exponent: float = 0.5, is_labeled: Tensor | None = None
) -> Tensor:
    """Return Eq. 16: the fraction of each exclusive attribute must be at least tau, and of each common one at most tau.

    Eq. 17 as printed lacks a pair of parentheses. With lambda = ln[(M - E) r / (E (1 - r))] / 2, the two
    bounds meet at tau = sqrt(r (1 - r) / (E (M - E))).
    """
    terms = _compute_prior_terms(parts, exclusive, exponent, is_labeled)
    common_count = terms.attribute_count - terms.exclusive_count
    tau = (terms.target_fraction * (1 - terms.target_fraction) / (terms.exclusive_count * common_count)).sqrt()[:, None]
    violations = F.relu(torch.where(exclusive, tau - terms.fractions, terms.fractions - tau))
    return _compute_masked_mean(violations.sum(1), terms.is_valid)


def compute_attribute_loss(logits: Tensor, labels: Tensor, is_labeled: Tensor | None = None) -> Tensor:
    """Return the binary cross-entropy of `logits` [B, M]. This loss is not in the paper.

    It is summed over the attributes, so that each has the same weight for any M.
    """
    weights = None if is_labeled is None else is_labeled.to(labels)
    return F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum") / len(labels)


def _compute_prior_terms(parts: Tensor, exclusive: Tensor, exponent: float, is_labeled: Tensor | None) -> _PriorTerms:
    """Compute the terms of both priors, without the attributes for which `is_labeled` [P, M] is False."""
    attribute_count: Any = parts.shape[1]
    if is_labeled is not None:
        parts = parts * is_labeled
        attribute_count = is_labeled.sum(1).clamp(min=1).to(parts.dtype)
    exclusive_count = exclusive.sum(1).to(parts.dtype)
    is_valid = (exclusive_count > 0) & (exclusive_count < attribute_count)
    # Invalid pairs get a placeholder count and zero weight: removing them would synchronize the host with the GPU.
    exclusive_count = torch.where(is_valid, exclusive_count, attribute_count / 2)
    fractions = parts / parts.sum(1, keepdim=True).clamp(min=1e-12)
    target_fraction = (exclusive_count / attribute_count) ** exponent
    return _PriorTerms(fractions, exclusive_count, attribute_count, target_fraction, is_valid)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


@LOSS_REGISTRY.register()
def MetricDistillationLoss(cfg: CfgNode) -> Loss:
    scale = cfg.MODEL.LOSSES.DISTILLATION.SCALE

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        return {"loss_distillation": scale * compute_distillation_loss(outputs["distances"], outputs["parts"])}

    return compute_loss


@LOSS_REGISTRY.register()
def GroupPriorLoss(cfg: CfgNode) -> Loss:
    scale = cfg.MODEL.LOSSES.PRIOR.GROUP_SCALE
    exponent = cfg.MODEL.LOSSES.PRIOR.EXPONENT

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        loss = compute_group_prior_loss(outputs["parts"], outputs["exclusive"], exponent, outputs.get("both_known"))
        return {"loss_group_prior": scale * loss}

    return compute_loss


@LOSS_REGISTRY.register()
def IndividualPriorLoss(cfg: CfgNode) -> Loss:
    scale = cfg.MODEL.LOSSES.PRIOR.INDIVIDUAL_SCALE
    exponent = cfg.MODEL.LOSSES.PRIOR.EXPONENT

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        is_labeled = outputs.get("both_known")
        loss = compute_individual_prior_loss(outputs["parts"], outputs["exclusive"], exponent, is_labeled)
        return {"loss_individual_prior": scale * loss}

    return compute_loss


@LOSS_REGISTRY.register()
def AttributeLoss(cfg: CfgNode) -> Loss:
    scale = cfg.MODEL.LOSSES.ATTRIBUTE.SCALE

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        logits = outputs["attribute_logits"]
        loss = compute_attribute_loss(logits, outputs["attributes"], outputs.get("attributes_known"))
        return {"loss_attribute": scale * loss}

    return compute_loss


@LOSS_REGISTRY.register()
def LocationLoss(cfg: CfgNode) -> Loss:
    """Build the loss of `AttributeRegionHead`, which is not in the paper.

    Its entropy bonus keeps an attention map uniform unless some region predicts the attribute.
    """
    loss_cfg = cfg.MODEL.LOSSES.LOCATION

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        loss = compute_attribute_loss(outputs["region_logits"], outputs["attributes"], outputs.get("attributes_known"))
        return {"loss_location": loss_cfg.SCALE * (loss - loss_cfg.SPREAD * outputs["region_entropy"].mean())}

    return compute_loss
