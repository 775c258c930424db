"""Losses equal worked examples and fast-reid's implementations, and are found in the registry."""

import pytest
import torch
from fastreid.modeling import losses as upstream_losses
from support import build_tiny_config

from v2e.compat.registry import get_registry_entries
from v2e.errors import ConfigError
from v2e.modeling import LOSS_REGISTRY, LossSet, build_model
from v2e.modeling.losses.attribute import (
    compute_distillation_loss,
    compute_group_prior_loss,
    compute_individual_prior_loss,
)
from v2e.modeling.losses.identity import compute_cross_entropy, compute_triplet_loss

PRIOR_LOSSES = [compute_group_prior_loss, compute_individual_prior_loss]


def create_pair(parts, exclusive_count):
    """Return the parts [1, M] of one pair, and a mask in which the first `exclusive_count` attributes are exclusive."""
    return torch.tensor([parts], dtype=torch.float64), torch.arange(len(parts))[None] < exclusive_count


@pytest.mark.parametrize(
    ("parts", "exclusive_count", "expected_group_loss", "expected_individual_loss"),
    [
        ([0.1, 0.2, 0.3, 0.4], 1, 0.8, 0.311324865405),
        ([0.6, 0.1, 0.7, 0.4, 0.2], 2, 0.564911064067, 0.303168628841),
        ([0.7, 0.1, 0.1, 0.1], 1, 0, 0),
        ([1.0] * 88, 16, 0.489166501786, 0.051316615095),
    ],
)
def test_prior_losses_match_worked_examples(parts, exclusive_count, expected_group_loss, expected_individual_loss):
    pair = create_pair(parts, exclusive_count)
    assert compute_group_prior_loss(*pair).item() == pytest.approx(expected_group_loss, abs=1e-9)
    assert compute_individual_prior_loss(*pair).item() == pytest.approx(expected_individual_loss, abs=1e-9)


@pytest.mark.parametrize(
    ("distance", "parts", "expected"), [(1.2, [0.1, 0.2, 0.3, 0.4], 0.2), (1.5, [0.6, 0.1, 0.7, 0.4, 0.2], 0.5)]
)
def test_distillation_loss_matches_worked_examples(distance, parts, expected):
    distances = torch.tensor([distance], dtype=torch.float64)
    assert compute_distillation_loss(distances, create_pair(parts, 0)[0]).item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("compute_loss", PRIOR_LOSSES)
def test_prior_loss_ignores_pairs_with_no_or_all_exclusive_attributes(compute_loss):
    parts = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 3, requires_grad=True)
    exclusive = torch.arange(4) < torch.tensor([[0], [4], [1]])
    assert compute_loss(parts, exclusive) == compute_loss(parts[2:], exclusive[2:])
    invalid_pair_loss = compute_loss(parts[:2], exclusive[:2])
    invalid_pair_loss.backward()
    assert invalid_pair_loss == 0
    assert (parts.grad == 0).all()


@pytest.mark.parametrize("compute_loss", PRIOR_LOSSES)
def test_prior_loss_ignores_unlabeled_attribute(compute_loss):
    parts, exclusive = create_pair([0.6, 0.1, 0.7, 0.4, 0.2, 9.0], 2)
    is_labeled = torch.tensor([[True] * 5 + [False]])
    expected = compute_loss(parts[:, :5], exclusive[:, :5]).item()
    assert compute_loss(parts, exclusive, is_labeled=is_labeled).item() == pytest.approx(expected)


@pytest.mark.parametrize("epsilon", [0.0, 0.1, -1.0])
def test_cross_entropy_equals_upstream(epsilon):
    logits = torch.randn(8, 5, generator=torch.manual_seed(0))
    targets = torch.arange(8) % 5
    expected = upstream_losses.cross_entropy_loss(logits, targets, epsilon)
    torch.testing.assert_close(compute_cross_entropy(logits, targets, epsilon), expected)


@pytest.mark.parametrize("margin", [0.0, 0.3])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("hard_mining", [False, True])
def test_triplet_loss_equals_upstream(margin, normalize, hard_mining):
    features = torch.randn(12, 6, generator=torch.manual_seed(0))
    arguments = (features, torch.arange(12) // 3, margin, normalize, hard_mining)
    torch.testing.assert_close(compute_triplet_loss(*arguments), upstream_losses.triplet_loss(*arguments))


@pytest.mark.parametrize("architecture", ["Baseline", "MGN", "V2E"])
def test_misspelled_loss_name_is_rejected_with_suggestion(architecture, tmp_path):
    overrides = ["MODEL.META_ARCHITECTURE", architecture, "MODEL.LOSSES.NAME", ["TripletLos"]]
    if architecture == "MGN":
        overrides += ["MODEL.BACKBONE.NAME", "build_resnet_backbone"]
    with pytest.raises(ConfigError, match=r"'TripletLos'.*'TripletLoss'"):
        build_model(build_tiny_config(tmp_path, *overrides))


def test_loss_set_applies_registered_custom_loss(tmp_path, monkeypatch):
    def build_sum_loss(cfg):
        return lambda outputs: {"loss_sum": outputs["features"].sum()}

    monkeypatch.setitem(get_registry_entries(LOSS_REGISTRY), "SumLoss", build_sum_loss)
    loss_set = LossSet(build_tiny_config(tmp_path), ["SumLoss"])
    assert loss_set({"features": torch.ones(3)}, scale=2) == {"loss_sum": 6}
