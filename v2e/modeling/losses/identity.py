"""Identity losses that equal fast-reid's, without the host synchronization in its cross-entropy and triplet losses."""

# ruff: noqa: N802  (configs select a loss by its function name)

from collections.abc import Callable, Mapping
from typing import Any

import torch.nn.functional as F
from fastreid.config import CfgNode
from fastreid.modeling.losses import cross_entropy_loss, pairwise_circleloss, pairwise_cosface
from fastreid.modeling.losses.triplet_loss import hard_example_mining, weighted_example_mining
from fastreid.modeling.losses.utils import cosine_dist, euclidean_dist
from torch import Tensor

from v2e.modeling.losses.registry import LOSS_REGISTRY, Loss


def compute_cross_entropy(logits: Tensor, targets: Tensor, epsilon: float, alpha: float = 0.2) -> Tensor:
    """Return Eq. 10, with the probability mass `epsilon` distributed over the wrong classes.

    A negative `epsilon` selects fast-reid's adaptive label smoothing.
    """
    if epsilon < 0:
        return cross_entropy_loss(logits, targets, epsilon, alpha)
    class_count = logits.shape[1]
    return F.cross_entropy(logits, targets, label_smoothing=epsilon * class_count / max(class_count - 1, 1))


def compute_triplet_loss(
    features: Tensor, targets: Tensor, margin: float, normalize: bool, hard_mining: bool
) -> Tensor:
    """Return Eq. 9, on anchor-positive and anchor-negative distances. A `margin` of 0 selects the soft margin."""
    compute_distances = cosine_dist if normalize else euclidean_dist
    mine_examples = hard_example_mining if hard_mining else weighted_example_mining
    distances = compute_distances(features, features)
    is_positive = (targets[:, None] == targets).to(distances.dtype)
    positive_distances, negative_distances = mine_examples(distances, is_positive, 1 - is_positive)
    differences = positive_distances - negative_distances
    return (F.relu(differences + margin) if margin > 0 else F.softplus(differences)).mean()


@LOSS_REGISTRY.register()
def CrossEntropyLoss(cfg: CfgNode) -> Loss:
    loss_cfg = cfg.MODEL.LOSSES.CE

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        loss = compute_cross_entropy(outputs["cls_outputs"], outputs["targets"], loss_cfg.EPSILON, loss_cfg.ALPHA)
        return {"loss_cls": loss_cfg.SCALE * loss}

    return compute_loss


@LOSS_REGISTRY.register()
def TripletLoss(cfg: CfgNode) -> Loss:
    loss_cfg = cfg.MODEL.LOSSES.TRI
    settings = (loss_cfg.MARGIN, loss_cfg.NORM_FEAT, loss_cfg.HARD_MINING)

    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        loss = compute_triplet_loss(outputs["features"], outputs["targets"], *settings)
        return {"loss_triplet": loss_cfg.SCALE * loss}

    return compute_loss


@LOSS_REGISTRY.register()
def CircleLoss(cfg: CfgNode) -> Loss:
    return _create_pairwise_loss("loss_circle", pairwise_circleloss, cfg.MODEL.LOSSES.CIRCLE)


@LOSS_REGISTRY.register()
def Cosface(cfg: CfgNode) -> Loss:
    return _create_pairwise_loss("loss_cosface", pairwise_cosface, cfg.MODEL.LOSSES.COSFACE)


def _create_pairwise_loss(metric_name: str, loss_function: Callable[..., Tensor], loss_cfg: CfgNode) -> Loss:
    def compute_loss(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
        loss = loss_function(outputs["features"], outputs["targets"], loss_cfg.MARGIN, loss_cfg.GAMMA)
        return {metric_name: loss_cfg.SCALE * loss}

    return compute_loss
