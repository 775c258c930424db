"""A pretrained model from the hub, run by PyTorch."""

from pathlib import Path

import torch

from v2e.checkpoints.metadata import Metadata
from v2e.errors import ModelError
from v2e.inference.backends.siglip.image_encoder import INPUT_SIZE, SiglipImageEncoder
from v2e.inference.backends.siglip.transformer import WeightLoader
from v2e.inference.backends.torch_runtime import TorchRuntime
from v2e.inference.int8 import is_int8_fastest
from v2e.inference.registry import CONFIG_FILE, PRETRAINED_MODELS, WEIGHTS_FILE
from v2e.utils.amp import resolve_dtype
from v2e.utils.device import get_usable_device, validate_device


class PretrainedModel(TorchRuntime):
    def __init__(self, name: str, device: str | None = None, precision: str = "fastest") -> None:
        self.spec = PRETRAINED_MODELS[name]
        self.device = validate_device(device or get_usable_device())
        self.path = Path(name)
        self.input_size = INPUT_SIZE
        self.metadata = Metadata(pretrained_name=name)
        self.directory = self.spec.repository.download_files([CONFIG_FILE, WEIGHTS_FILE])
        uses_int8 = precision == "fastest" and is_int8_fastest(self.device)
        dtype = torch.int8 if uses_int8 else resolve_dtype(precision, self.device)
        self.embedder = SiglipImageEncoder(WeightLoader(self.directory, "vision", self.device, dtype))
        self.batch_size = 128 if self.device.type == "cuda" else 8

    @property
    def fingerprint(self) -> str:
        return self.spec.fingerprint

    def save(self, path: Path) -> None:
        raise ModelError(f"{self.path} is a pretrained model and has no checkpoint. `v2e export` writes it as ONNX.")
