"""The int8 layers against their float32 twins."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from v2e.inference.int8 import SIGNED_ZERO_POINT, Int8Conv2d, Int8Linear, is_int8_fastest

pytestmark = pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs an x86 CPU with AVX2")


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("input_dim", [7, 24, 256])
@pytest.mark.parametrize("has_gelu", [False, True])
def test_linear_approximates_float32(input_dim, has_gelu):
    layer = nn.Linear(input_dim, 48)
    inputs = torch.randn(3, 5, input_dim)
    expected = F.gelu(layer(inputs), approximate="tanh") if has_gelu else layer(inputs)
    assert compute_relative_error(Int8Linear(layer.weight, layer.bias, has_gelu)(inputs), expected) < 0.03


def test_linear_keeps_small_channels_beside_an_outlier_channel():
    layer = nn.Linear(256, 48, bias=True)
    layer.weight[:, 0] = 0
    inputs = torch.randn(16, 256)
    inputs[:, 0] = 40
    assert compute_relative_error(Int8Linear(layer.weight, layer.bias)(inputs), layer(inputs)) < 0.06


def test_linear_does_not_saturate_at_extreme_values():
    weight = torch.zeros(16, 64)
    weight[:, ::32] = 1  # which the rotation turns into equal values in all channels
    outputs = Int8Linear(weight, torch.zeros(16))(weight)
    torch.testing.assert_close(outputs, torch.full((16, 16), 2.0), rtol=1e-3, atol=0)


def test_linear_output_does_not_depend_on_other_rows():
    layer = Int8Linear(torch.randn(16, 64), torch.randn(16))
    inputs = torch.randn(4, 64) * torch.tensor([[1], [1000], [0], [1]])
    outputs = layer(inputs)
    torch.testing.assert_close(outputs[:1], layer(inputs[:1]))
    torch.testing.assert_close(outputs[2], layer.bias)


@pytest.mark.parametrize("zero_point", [0, SIGNED_ZERO_POINT])
def test_convolution_adds_residual_as_float32_does(zero_point):
    layer = nn.Conv2d(16, 32, 3, padding=1)
    inputs = torch.randint(256, (1, 16, 9, 7), dtype=torch.uint8).to(memory_format=torch.channels_last)
    residual = torch.randint(256, (1, 32, 9, 7), dtype=torch.uint8).to(memory_format=torch.channels_last)
    expected = F.relu(layer(inputs * 0.01) + (residual.float() - zero_point) * 0.005)
    outputs = Int8Conv2d(layer, 0.01, 0.02).add_to_residual(inputs, residual, 0.005, zero_point)
    assert compute_relative_error(outputs * 0.02, expected) < 0.03


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "expected"), [("cpu", False, True), ("cpu", True, False), ("cuda", False, False)]
)
def test_int8_is_chosen_only_on_cpu_without_bfloat16(device, has_bfloat16, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert is_int8_fastest(torch.device(device)) == expected
