"""The inference-only transformer layers of both encoders, and the loader of their weights."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from v2e.errors import FileFormatError
from v2e.inference.int8 import PACKING_BATCH_SIZE, Int8Linear
from v2e.inference.registry import CONFIG_FILE, WEIGHTS_FILE
from v2e.utils.paths import read_text

LAYER_NORM_EPS = 1e-6


class FusedLinear(nn.Module):
    """A linear layer with an optional GELU. In bfloat16 on a CPU, it runs as one oneDNN kernel on packed weights."""

    def __init__(self, weight: Tensor, bias: Tensor, has_gelu: bool = False) -> None:
        super().__init__()
        # oneDNN would otherwise reorder the weights at every call.
        self.is_packed = weight.device.type == "cpu" and weight.dtype == torch.bfloat16
        if self.is_packed:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, PACKING_BATCH_SIZE)
        self.weight = nn.Buffer(weight)
        self.bias = nn.Buffer(bias)
        self.has_gelu = has_gelu

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.bias.dtype)
        if self.is_packed:
            activation = "gelu" if self.has_gelu else "none"
            algorithm = "tanh" if self.has_gelu else ""
            return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, activation, [], algorithm)
        outputs = F.linear(inputs, self.weight, self.bias)
        return F.gelu(outputs, approximate="tanh") if self.has_gelu else outputs


class WeightLoader:
    """Builds one encoder's layers on `device` from the weights file. Only linear layers are cast to `dtype`."""

    def __init__(
        self, directory: Path, modality: Literal["vision", "text"], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.path = directory / WEIGHTS_FILE
        self.key_prefix = f"{modality}_model."
        self.device = device
        self.dtype = dtype
        config = json.loads(read_text(directory / CONFIG_FILE))[f"{modality}_config"]
        self.layer_count = config.get("num_hidden_layers", 12)
        self.head_count = config.get("num_attention_heads", 12)

    def open_file(self) -> Any:
        """Open the weights file. It is reopened for each tensor, so that its mapped pages do not stay resident."""
        try:
            return safe_open(self.path, "pt")
        except SafetensorError:
            raise FileFormatError(
                f"{self.path.resolve()} is corrupt. Delete it, and it will be downloaded again."
            ) from None

    def load_tensor(self, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return a copy of the tensor on the CPU."""
        with self.open_file() as file:
            return file.get_tensor(self.key_prefix + name).to(dtype, copy=True)

    def load_parameter(self, name: str) -> nn.Parameter:
        return nn.Parameter(self.load_tensor(name).to(self.device), requires_grad=False)

    def load_linear(self, *names: str, has_gelu: bool = False) -> nn.Module:
        """Return the layers `names`, which have the same input, as one layer with concatenated outputs."""
        is_quantized = self.dtype == torch.int8
        dtype = torch.float32 if is_quantized else self.dtype
        weight = torch.cat([self.load_tensor(f"{name}.weight", dtype) for name in names])
        bias = torch.cat([self.load_tensor(f"{name}.bias", dtype) for name in names])
        layer_type = Int8Linear if is_quantized else FusedLinear
        return layer_type(weight.to(self.device), bias.to(self.device), has_gelu)

    def load_layer_norm(self, name: str) -> nn.LayerNorm:
        weight = self.load_parameter(f"{name}.weight")
        layer_norm = nn.LayerNorm(len(weight), LAYER_NORM_EPS)
        layer_norm.weight = weight
        layer_norm.bias = self.load_parameter(f"{name}.bias")
        return layer_norm

    def load_mlp(self, norm_name: str, mlp_name: str) -> nn.Module:
        """Return a pre-norm MLP, without its residual connection."""
        return nn.Sequential(
            self.load_layer_norm(norm_name),
            self.load_linear(f"{mlp_name}.fc1", has_gelu=True),
            self.load_linear(f"{mlp_name}.fc2"),
        )


class TransformerBlock(nn.Module):
    def __init__(self, loader: WeightLoader, name: str) -> None:
        super().__init__()
        self.head_count = loader.head_count
        self.norm = loader.load_layer_norm(f"{name}.layer_norm1")
        self.qkv_proj = loader.load_linear(*(f"{name}.self_attn.{projection}_proj" for projection in "qkv"))
        self.out_proj = loader.load_linear(f"{name}.self_attn.out_proj")
        self.mlp = loader.load_mlp(f"{name}.layer_norm2", f"{name}.mlp")

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `tokens` [B, N, D] to the same shape. The residual stream stays in float32."""
        qkv = self.qkv_proj(self.norm(tokens)).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.out_proj(F.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class TransformerEncoder(nn.Module):
    def __init__(self, loader: WeightLoader) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            TransformerBlock(loader, f"encoder.layers.{index}") for index in range(loader.layer_count)
        )

    def iterate_hidden_states(self, tokens: Tensor) -> Iterator[Tensor]:
        """Yield the output of each block."""
        for block in self.blocks:
            tokens = block(tokens)
            yield tokens
