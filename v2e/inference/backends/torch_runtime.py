"""The base class of checkpoints and pretrained models, which both run a torch module on pixels."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F

from v2e.inference.model import Model
from v2e.utils.device import to_device, translate_out_of_memory

if TYPE_CHECKING:
    from v2e.retrieval.gpu import GpuDevice


class TorchRuntime(Model):
    embedder: Any  # a module that maps pixels [B, H, W, 3] to unnormalized embeddings [B, D]
    device: torch.device

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self._run_embedder(pixels)

    @torch.inference_mode()
    def _run_embedder(self, pixels: np.ndarray, *arguments: Any) -> np.ndarray:
        with translate_out_of_memory("`batch_size`", len(pixels)):
            embeddings = self.embedder(to_device(torch.from_numpy(pixels), self.device), *arguments)
            return F.normalize(embeddings).cpu().numpy()

    def get_gpu(self) -> "GpuDevice | None":
        if self.device.type == "cpu":
            return None
        from v2e.modeling.embedder import get_model_gpu  # imported lazily, because it imports all of fast-reid

        return get_model_gpu(self.embedder)
