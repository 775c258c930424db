"""The components of the region-based stream 3."""

import pytest
import torch

from v2e.modeling.heads.regions import AttributeRegionHead, CellClassifier, PrincipalProjection, RegionDecomposition


def test_region_distance_is_weighted_by_mismatch_probability():
    parts = torch.tensor([[[0.0], [0.0], [0.0]], [[2.0], [3.0], [9.0]]])
    presence = torch.tensor([[1.0, 0.5, 1.0], [0.0, 0.5, 1.0]])
    decomposition = RegionDecomposition(torch.eye(2), parts, torch.ones(2, 3, 1, 1), presence)
    _, distances = decomposition.compute_distances(decomposition)
    assert distances[0, 1].tolist() == distances[1, 0].tolist() == pytest.approx([2 * 2 / 3, 3 / 3, 0], abs=1e-6)


def test_projection_finds_principal_subspace_and_ignores_image_mean():
    torch.manual_seed(0)
    projection = PrincipalProjection(40, 8)
    basis = torch.linalg.qr(torch.randn(40, 40)).Q
    standard_deviations = torch.tensor([8.0, *[3.0] * 7, *[1.0] * 32])
    for _ in range(300):
        feature_maps = (basis @ (standard_deviations[:, None] * torch.randn(16, 40, 32))).unflatten(2, (8, 4))
        projection(feature_maps + 100 * torch.randn(16, 40, 1, 1))
    assert torch.linalg.svdvals(basis[:, :8].T @ projection.directions).min() > 0.9
    projection.eval()
    offset_maps = feature_maps + torch.randn(16, 40, 1, 1)
    torch.testing.assert_close(projection(feature_maps), projection(offset_maps), atol=1e-4, rtol=0)


def test_cell_classifier_is_local_and_translation_equivariant():
    classifier = CellClassifier(3)
    images = torch.randn(1, 3, 64, 32, generator=torch.manual_seed(0))
    torch.nn.init.normal_(classifier.classifier.weight)
    shifted_images = images.roll(16, 2)
    shifted_images[:, :, :16] = 0
    expected = classifier(images, (4, 2))[:, :, :-1]
    torch.testing.assert_close(classifier(shifted_images, (4, 2))[:, :, 1:], expected, atol=1e-4, rtol=0)


def test_region_logits_ignore_same_group_and_missing_labels():
    head = AttributeRegionHead(channels=8, attribute_count=4)
    head.set_groups(["color", "color", "hat", "bag"])
    torch.nn.init.normal_(head.from_other_groups)
    batch = {
        "attributes": torch.tensor([[1, 0, 0, 0], [0, 1, 0, 1], [1, 0, 1, 0]]).bool(),
        "attributes_known": torch.tensor([[1, 1, 1, 0]] * 3).bool(),
    }
    logits = head.classify_regions(torch.zeros(3, 3, 16, 16), torch.ones(3, 4, 1, 1), batch)["region_logits"]
    assert torch.equal(logits[0, :2], logits[1, :2])
    assert not torch.equal(logits[0, :2], logits[2, :2])


def test_attributes_of_one_group_share_attention_map(model):
    pixels = torch.randint(256, (2, *model.input_size, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    attention = model.embedder.explain(pixels).decomposition.attention
    columns_by_group = model.metadata.schema.columns_by_group
    torch.testing.assert_close(attention.sum((2, 3)), torch.ones(2, 88))
    assert torch.equal(*attention[0, columns_by_group["upper"][[0, -1]]])
    assert not torch.equal(attention[0, columns_by_group["upper"][0]], attention[0, columns_by_group["lower"][0]])
