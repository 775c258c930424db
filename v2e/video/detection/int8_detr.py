"""Converts the default detector, DETR with a ResNet-50, to int8."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from v2e.inference.int8 import MAX_ACTIVATION, SIGNED_ZERO_POINT, Int8Conv2d, Int8Linear

STAGE_NAMES = ("layer1", "layer2", "layer3", "layer4")
RANGE_MARGIN = 1.1
# The largest magnitudes at the pinned revision of the default detector: of the output of the stem, of a stage's
# blocks, of its downsampling branch, and of the first two convolutions of each block after their ReLU.
# `python -m tools.calibrate_detector` prints them.
ACTIVATION_RANGES = {
    "stem": 5.04,
    "layer1.0.conv1": 1.82,
    "layer1.0.conv2": 2.02,
    "layer1.downsample": 3.62,
    "layer1": 3.59,
    "layer1.1.conv1": 2.44,
    "layer1.1.conv2": 2.42,
    "layer1.2.conv1": 1.97,
    "layer1.2.conv2": 3.15,
    "layer2.0.conv1": 2.67,
    "layer2.0.conv2": 1.51,
    "layer2.downsample": 2.45,
    "layer2": 3.7,
    "layer2.1.conv1": 1.36,
    "layer2.1.conv2": 1.78,
    "layer2.2.conv1": 1.99,
    "layer2.2.conv2": 1.4,
    "layer2.3.conv1": 1.82,
    "layer2.3.conv2": 1.72,
    "layer3.0.conv1": 2.86,
    "layer3.0.conv2": 1.93,
    "layer3.downsample": 2.83,
    "layer3": 3.61,
    "layer3.1.conv1": 1.85,
    "layer3.1.conv2": 1.64,
    "layer3.2.conv1": 1.4,
    "layer3.2.conv2": 1.25,
    "layer3.3.conv1": 1.95,
    "layer3.3.conv2": 1.86,
    "layer3.4.conv1": 2.12,
    "layer3.4.conv2": 2.16,
    "layer3.5.conv1": 4.17,
    "layer3.5.conv2": 2.83,
    "layer4.0.conv1": 2.33,
    "layer4.0.conv2": 2.43,
    "layer4.downsample": 6.83,
    "layer4": 16.6,
    "layer4.1.conv1": 2.45,
    "layer4.1.conv2": 2.22,
    "layer4.2.conv1": 2.02,
    "layer4.2.conv2": 2.58,
}


def has_resnet50_backbone(network: Any) -> bool:
    """Return whether the backbone of `network`, a DETR, has the blocks that `ACTIVATION_RANGES` describes."""
    resnet = network.model.backbone.model
    return [len(resnet.get_submodule(name)) for name in STAGE_NAMES] == [3, 4, 6, 3]


def quantize_detr(network: Any, ranges: Mapping[str, float] = ACTIVATION_RANGES) -> None:
    """Replace the backbone and the MLPs of `network`, a float32 DETR whose batch norms are folded, in place."""
    backbone = network.model.backbone
    backbone.model = Int8ResNet(backbone.model, ranges)
    for layer in [*network.model.encoder.layers, *network.model.decoder.layers]:
        layer.mlp.fc1 = Int8Linear(layer.mlp.fc1.weight, layer.mlp.fc1.bias)
        layer.mlp.fc2 = Int8Linear(layer.mlp.fc2.weight, layer.mlp.fc2.bias)


def measure_activation_ranges(resnet: Any) -> dict[str, float]:
    """Return a dict with the keys of `ACTIVATION_RANGES`, which each later forward pass of `resnet` updates."""
    ranges: dict[str, float] = {}

    def observe_output(module: nn.Module, key: str) -> None:
        def update_range(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            ranges[key] = max(ranges.get(key, 0), float(output.abs().max()))

        module.register_forward_hook(update_range)

    observe_output(resnet.maxpool, "stem")
    for stage_name in STAGE_NAMES:
        stage = resnet.get_submodule(stage_name)
        observe_output(stage[0].downsample, f"{stage_name}.downsample")
        for index, block in enumerate(stage):
            observe_output(block.act1, f"{stage_name}.{index}.conv1")
            observe_output(block.act2, f"{stage_name}.{index}.conv2")
            observe_output(block, stage_name)
    return ranges


class Int8ResNet(nn.Module):
    """timm's bottleneck ResNet with uint8 activations from the stem on. It returns the last feature map alone."""

    def __init__(self, resnet: Any, ranges: Mapping[str, float]) -> None:
        super().__init__()
        scales = {key: RANGE_MARGIN * value / MAX_ACTIVATION for key, value in ranges.items()}
        self.stem = resnet.conv1  # with three input channels, int8 is no faster
        self.max_pool = resnet.maxpool
        self.stem_scale = scales["stem"]
        self.blocks = nn.Sequential()
        input_scale = self.stem_scale
        for stage_name in STAGE_NAMES:
            for index, block in enumerate(resnet.get_submodule(stage_name)):
                self.blocks.append(Int8Bottleneck(block, input_scale, scales, stage_name, index))
                input_scale = scales[stage_name]
        self.output_scale = input_scale

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.max_pool(self.stem(images)).div_(self.stem_scale).add_(0.5)
        quantized_features = features.clamp_(0, MAX_ACTIVATION).to(torch.uint8)  # which is also the stem's ReLU
        return [self.blocks(quantized_features) * self.output_scale]


class Int8Bottleneck(nn.Module):
    """A block without a downsampling branch overwrites its input."""

    def __init__(
        self, block: Any, input_scale: float, scales: Mapping[str, float], stage_name: str, index: int
    ) -> None:
        super().__init__()
        first_scale = scales[f"{stage_name}.{index}.conv1"]
        second_scale = scales[f"{stage_name}.{index}.conv2"]
        self.conv1 = Int8Conv2d(block.conv1, input_scale, first_scale)
        self.conv2 = Int8Conv2d(block.conv2, first_scale, second_scale)
        self.conv3 = Int8Conv2d(block.conv3, second_scale, scales[stage_name])
        self.input_scale = input_scale
        self.downsample = None
        if block.downsample is not None:
            signed_scale = 2 * scales[f"{stage_name}.downsample"]
            self.downsample = Int8Conv2d(block.downsample[0], input_scale, signed_scale, has_relu=False)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.conv2(self.conv1(inputs))
        if self.downsample is None:
            return self.conv3.add_to_residual(hidden, inputs, self.input_scale, 0)
        residual = self.downsample(inputs)
        return self.conv3.add_to_residual(hidden, residual, self.downsample.output_scale, SIGNED_ZERO_POINT)
