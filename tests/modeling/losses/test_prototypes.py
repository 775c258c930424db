"""PrototypeLoss equals a reference implementation with loops, and handles degenerate batches."""

import pytest
import torch
import torch.nn.functional as F
from support import build_tiny_config

from v2e.modeling.losses.prototypes import PrototypeLoss

OVERRIDES = ("MODEL.HEADS.NUM_CLASSES", 4, "MODEL.BACKBONE.FEAT_DIM", 5, "MODEL.LOSSES.PROTOTYPES.CAMERAS", 2)


@pytest.fixture
def prototype_loss():
    return PrototypeLoss(build_tiny_config("unused", *OVERRIDES))


@pytest.fixture
def single_identity_batch():
    return create_random_batch() | {"targets": torch.zeros(6, dtype=torch.long)}


def create_random_batch():
    return {"features": torch.randn(6, 5), "targets": torch.randint(4, (6,)), "camids": torch.randint(3, (6,))}


def compute_reference_loss(batch, memory):
    """Return the loss, and update `memory`, which maps (identity, camera) to a unit vector."""
    samples = list(zip(F.normalize(batch["features"]), batch["targets"].tolist(), (batch["camids"] % 2).tolist()))
    losses = []
    for index, (anchor, anchor_identity, _) in enumerate(samples):
        candidates = [(prototype, identity) for (identity, _), prototype in memory.items()]
        candidates += [sample[:2] for other_index, sample in enumerate(samples) if other_index != index]
        negatives = [20 * anchor @ vector for vector, identity in candidates if identity != anchor_identity]
        positives = [20 * (anchor @ vector - 0.1) for vector, identity in candidates if identity == anchor_identity]
        pair_losses = [-torch.stack([logit, *negatives]).log_softmax(0)[0] for logit in positives]
        losses.append(sum(pair_losses) / max(len(pair_losses), 1))
    for key in {sample[1:] for sample in samples}:
        mean = F.normalize(sum(sample[0] for sample in samples if sample[1:] == key), dim=0)
        memory[key] = F.normalize(mean + memory.get(key, 0), dim=0)
    return float(sum(losses) / len(losses))


def test_loss_equals_reference_implementation(prototype_loss):
    torch.manual_seed(0)
    reference_memory = {}
    for _ in range(8):
        batch = create_random_batch()
        expected = compute_reference_loss(batch, reference_memory)
        assert prototype_loss(batch)["loss_prototypes"].item() == pytest.approx(expected, rel=1e-4)


def test_memory_is_not_updated_without_gradients(prototype_loss, single_identity_batch):
    with torch.no_grad():
        prototype_loss(single_identity_batch)
    assert not prototype_loss.memory.any()


def test_gradient_is_finite_without_negatives(prototype_loss, single_identity_batch):
    features = single_identity_batch["features"].requires_grad_()
    prototype_loss(single_identity_batch)["loss_prototypes"].backward()
    assert features.grad.isfinite().all()
