"""Layers that compute in int8 with oneDNN, for x86 CPUs without bfloat16, where they double float32's throughput."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from v2e.utils.amp import resolve_dtype

# AVX2 adds two uint8 x int8 products in a saturating int16. With 7-bit weights, that sum cannot overflow.
MAX_WEIGHT = 63
MAX_ACTIVATION = 255
SIGNED_ZERO_POINT = 128
MAX_ROTATION_SIZE = 32
PACKING_BATCH_SIZE = 1024  # the number of input rows for which oneDNN chooses the weight layout
MIN_SCALE = 1e-12


def is_int8_fastest(device: torch.device) -> bool:
    """Return whether `device` is a CPU with AVX2 and without native bfloat16."""
    has_kernels = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
    return has_kernels and device.type == "cpu" and resolve_dtype("fastest", device) == torch.float32


class Int8Linear(nn.Module):
    """A linear layer with float32 inputs and outputs, and an optional GELU. Each input row has its own dynamic scale.

    A transformer's activations have a few outlier channels, which would dominate that scale. Inputs and weights are
    therefore rotated by the same block-diagonal Hadamard matrix, which distributes outliers over their block and
    leaves the product unchanged (QuaRot, Ashkboos et al., 2024).
    """

    def __init__(self, weight: Tensor, bias: Tensor, has_gelu: bool = False) -> None:
        super().__init__()
        self.rotation = _create_hadamard_matrix(math.gcd(weight.shape[1], MAX_ROTATION_SIZE))
        quantized_weight, self.weight_scales, self.weight_zero_points = _quantize_weight(self._rotate_rows(weight))
        self.packed_weight = torch.ops.onednn.qlinear_prepack(quantized_weight, [PACKING_BATCH_SIZE, weight.shape[1]])
        self.bias = bias.detach()
        self.has_gelu = has_gelu

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._rotate_rows(inputs)
        scales = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp(MIN_SCALE) / (SIGNED_ZERO_POINT - 1)
        quantized_rows = rows.mul_(scales.reciprocal()).add_(SIGNED_ZERO_POINT + 0.5).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            *(quantized_rows, 1.0, SIGNED_ZERO_POINT),
            *(self.packed_weight, self.weight_scales, self.weight_zero_points, None),
            *(1.0, 0, torch.float32),
            *("none", [], ""),
        )
        outputs = torch.addcmul(self.bias, outputs, scales, out=outputs).unflatten(0, inputs.shape[:-1])
        # The exact GELU has a faster kernel than the tanh form, and differs by less than the quantization error.
        return F.gelu(outputs) if self.has_gelu else outputs

    def _rotate_rows(self, values: Tensor) -> Tensor:
        """Return a rotated copy of `values` [..., D], as [rows, D]."""
        return (values.detach().reshape(-1, len(self.rotation)) @ self.rotation).view(-1, values.shape[-1])


class Int8Conv2d(nn.Module):
    """A convolution from uint8 to uint8, in channels-last format, with static scales.

    Args:
        convolution: the float32 layer, with a bias and one group.
        input_scale: the real value of one step of the input, whose zero point is 0.
        output_scale: the same for the output.
        has_relu: whether a ReLU follows. If not, the output's zero point is `SIGNED_ZERO_POINT`.
    """

    def __init__(self, convolution: nn.Conv2d, input_scale: float, output_scale: float, has_relu: bool = True) -> None:
        super().__init__()
        assert convolution.bias is not None
        self.geometry = (convolution.stride, convolution.padding, convolution.dilation, convolution.groups)
        self.output_scale = output_scale
        self.output_zero_point = 0 if has_relu else SIGNED_ZERO_POINT
        self.activation = "relu" if has_relu else "none"
        # With both scales folded into the weights, the kernel needs no rescaling step of its own.
        weight, scales, zero_points = _quantize_weight(convolution.weight.detach() * (input_scale / output_scale))
        packed_weight = torch.ops.onednn.qconv_prepack(weight, scales, 1.0, 0, *self.geometry, None)
        self.weight_arguments = (packed_weight, scales, zero_points)
        self.bias = convolution.bias.detach() / output_scale

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.onednn.qconv_pointwise(
            *(inputs, 1.0, 0),
            *(*self.weight_arguments, self.bias, *self.geometry),
            *(1.0, self.output_zero_point, None),
            *(self.activation, [], ""),
        )

    def add_to_residual(self, inputs: Tensor, residual: Tensor, scale: float, zero_point: int) -> Tensor:
        """Overwrite `residual`, which has `scale` and `zero_point`, with ReLU(convolution(inputs) + residual)."""
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *(inputs, 1.0, 0),
            *(*self.weight_arguments, residual, self.bias, *self.geometry),
            *(1.0, 0, None),
            *(scale / self.output_scale, zero_point, "sum", 1.0),
            *("relu", [], ""),
        )


def _quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the int8 weight, and the scale and zero point of each output channel."""
    scales = weight.abs().flatten(1).amax(1).clamp(MIN_SCALE) / MAX_WEIGHT
    quantized_weight = (weight / scales.view(-1, *[1] * (weight.ndim - 1))).round_().to(torch.int8).contiguous()
    return quantized_weight, scales, torch.zeros(len(weight), dtype=torch.long)


def _create_hadamard_matrix(size: int) -> Tensor:
    """Return the orthonormal Hadamard matrix of `size`, a power of 2. Importing SciPy's would slow every search."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
