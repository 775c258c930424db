"""The operations of streams 2 and 3 equal worked examples and their slow reference forms."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from v2e.modeling.heads.decomposition import apply_attention_activation
from v2e.modeling.heads.elevated_view import HeadLocalizer, crop_boxes
from v2e.modeling.heads.pooling import gem, signed_gem


def create_column_map(*values):
    return torch.tensor(values, dtype=torch.float64).view(1, 1, -1, 1)


def compute_dense_gem(feature_maps, p, attention):
    return ((feature_maps.clamp(min=1e-6)[:, None] * attention[:, :, None]) ** p).mean((3, 4)) ** (1 / p)


def test_attention_activation_and_gradient_match_worked_example():
    logits = torch.tensor([-2, -1, 0, 3, 1000], dtype=torch.float64, requires_grad=True)
    attention = 0.25 * apply_attention_activation(logits)
    attention.sum().backward()
    assert attention.tolist() == pytest.approx([0.033833820809, 0.091969860293, 0.25, 0.5, 7.909646009778], abs=1e-9)
    expected_gradient = [0.033833820809, 0.091969860293, 0.25, 0.0625, 0.003950872133]
    assert logits.grad.tolist() == pytest.approx(expected_gradient, abs=1e-9)


def test_pooling_matches_worked_examples():
    feature_maps = create_column_map(1, 2, -3, 0)
    attention = create_column_map(1, 2, 0.5, 1) / 4
    assert signed_gem(feature_maps).item() == pytest.approx(-0.579510877738, abs=1e-9)
    assert gem(feature_maps).item() == pytest.approx(1.310370697104, abs=1e-9)
    assert signed_gem(feature_maps, 3, attention).item() == pytest.approx(0.396989430532, abs=1e-9)
    assert signed_gem(feature_maps + 1, 1).item() == pytest.approx(1, abs=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([1.0, 2.5, 3.0]), st.integers(1, 5), st.integers(1, 4))
def test_factorized_pooling_equals_dense_form(seed, p, attribute_count, row_count):
    torch.manual_seed(seed)
    feature_maps = torch.randn(2, 6, row_count, 3, dtype=torch.float64, requires_grad=True)
    attention = (torch.rand(2, attribute_count, row_count, 3, dtype=torch.float64) + 0.05).requires_grad_()
    dense = compute_dense_gem(feature_maps, p, attention) - compute_dense_gem(-feature_maps, p, attention)
    factorized = signed_gem(feature_maps, p, attention)
    torch.testing.assert_close(factorized, dense, atol=1e-12, rtol=0)
    inputs = (feature_maps, attention)
    gradients = [torch.autograd.grad(result.square().sum(), inputs) for result in (factorized, dense)]
    torch.testing.assert_close(*gradients, atol=1e-12, rtol=0)


@given(st.integers(0, 10**6), st.sampled_from([(0.2, 0.5), (0.5, 1.0)]))
def test_localizer_box_stays_inside_image(seed, height_range):
    torch.manual_seed(seed)
    localizer = HeadLocalizer(4, height_range)
    torch.nn.init.normal_(localizer.linear.weight, std=30)
    scale, center = localizer(torch.randn(8, 4, 8, 4)).chunk(2, dim=1)
    assert (center.abs() + scale <= 1 + 1e-6).all()
    assert (scale[:, 1] <= height_range[1] + 1e-6).all()


def test_crop_boxes_and_gradient_equal_grid_sample():
    images = torch.rand(2, 3, 32, 16, dtype=torch.float64, generator=torch.manual_seed(0))
    boxes = torch.tensor([[0.91, 0.43, 0.03, -0.52], [0.57, 0.21, -0.3, -0.7]], dtype=torch.float64, requires_grad=True)
    scale_x, scale_y, shift_x, shift_y = boxes.T
    zeros = torch.zeros(2)
    matrices = torch.stack([scale_x, zeros, shift_x, zeros, scale_y, shift_y], 1).view(2, 2, 3)
    grid = F.affine_grid(matrices, [2, 3, 12, 20], align_corners=False)
    crops = [crop_boxes(images, boxes, (12, 20)), F.grid_sample(images, grid, "bilinear", "border", False)]
    torch.testing.assert_close(*crops)
    torch.testing.assert_close(*(torch.autograd.grad(crop.square().sum(), boxes) for crop in crops))
