"""Converts uint8 pixels to embeddings. Evaluation, inference and export share this code path."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from fastreid.config import CfgNode
from torch import Tensor, nn

from v2e.data.views import UNKNOWN_VIEW, VIEW_IDS
from v2e.errors import ModelError
from v2e.modeling.validation.required_labels import find_required_labels, may_read_labels
from v2e.utils.amp import enable_autocast, resolve_dtype

if TYPE_CHECKING:
    from v2e.retrieval.gpu import GpuDevice

LABEL_DESCRIPTIONS = {
    "camids": "camera",
    "views": "camera view",
    "viewids": "camera view",
    "img_paths": "file path",
    "targets": "identity",
}


class Embedder(nn.Module):
    """Wraps a meta-architecture with test-time preprocessing, flip averaging and autocast.

    Args:
        model: the meta-architecture.
        flip: whether to average each embedding with that of the horizontally flipped image.
        dtype: the autocast dtype.
        crop_size: the (height, width) of a center crop, if any.
    """

    def __init__(
        self, model: Any, flip: bool, dtype: torch.dtype = torch.float32, crop_size: list[int] | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.flip = flip
        self.dtype = dtype
        self.crop_size = crop_size
        self._required_labels = None if may_read_labels(model) else frozenset[str]()

    @classmethod
    def from_config(cls, cfg: CfgNode, model: nn.Module) -> "Embedder":
        device = torch.device(cfg.MODEL.DEVICE)
        # The default on the CPU is float32, so that scores do not depend on the processor.
        is_cpu_default = cfg.TEST.PRECISION == "auto" and device.type == "cpu"
        dtype = torch.float32 if is_cpu_default else resolve_dtype(cfg.TEST.PRECISION, device)
        return cls(model, cfg.TEST.FLIP.ENABLED, dtype, cfg.INPUT.CROP.SIZE if cfg.INPUT.CROP.ENABLED else None)

    def forward(self, pixels: Tensor, labels: Mapping[str, Any] | None = None) -> Tensor:
        """Return the float32 embeddings [B, D] of uint8 `pixels` [B, H, W, 3]."""
        self.validate_labels(pixels.shape[1:3], labels or ())
        views = [pixels, pixels.flip(2)] if self.flip else [pixels]
        embeddings = []
        with enable_autocast(pixels.device, self.dtype):
            for view in views:
                batch = create_unlabeled_batch(preprocess_pixels(view, self.crop_size)) | dict(labels or {})
                embeddings.append(self._embed_batch(batch))
        return (embeddings[0] + embeddings[1]) / 2 if self.flip else embeddings[0]

    def explain(self, pixels: Tensor, labels: Mapping[str, Any] | None = None) -> Any:
        """Return the result of the model's `explain` for uint8 `pixels` [B, H, W, 3]."""
        self.validate_labels(pixels.shape[1:3], labels or ())
        inputs: Any = preprocess_pixels(pixels, self.crop_size)
        if self.get_required_labels(pixels.shape[1:3]):
            inputs = create_unlabeled_batch(inputs) | dict(labels or {})
        with enable_autocast(pixels.device, self.dtype):
            return self.model.explain(inputs)

    def get_required_labels(self, size: Sequence[int]) -> frozenset[str]:
        """Return the batch keys on which the embeddings of images of `size` depend. The first call measures them."""
        if self._required_labels is None:
            pixels = torch.randint(256, (2, *size, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
            images = preprocess_pixels(pixels.to(next(self.model.parameters()).device), self.crop_size)
            self._required_labels = find_required_labels(self.model, create_unlabeled_batch(images))
        return self._required_labels

    def validate_labels(self, size: Sequence[int], label_names: Collection[str]) -> None:
        """Raise ModelError if the embeddings of images of `size` depend on a label that is not in `label_names`."""
        if all(name in label_names for name in LABEL_DESCRIPTIONS):
            return
        missing_names = sorted(self.get_required_labels(size) - set(label_names))
        if missing_names:
            descriptions = " and ".join(f"{LABEL_DESCRIPTIONS[name]} (`{name}`)" for name in missing_names)
            raise ModelError(
                f"The embeddings of {type(self.model).__name__} depend on each image's {descriptions}, which this "
                "operation was not given. Pass `cameras` and `views` to embed or compare; evaluation reads them from "
                "the dataset. Exports, galleries and calibration require a model that reads only the images."
            )

    def _embed_batch(self, batch: dict[str, Any]) -> Tensor:
        output = self.model(batch)
        if not isinstance(output, Tensor) or output.ndim != 2:
            description = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ModelError(
                f"{type(self.model).__name__} returns {description} in eval mode, but v2e requires one embedding per "
                "image. To score other outputs, override the trainer's build_evaluator."
            )
        return output.float()


def preprocess_pixels(pixels: Tensor, crop_size: Sequence[int] | None = None) -> Tensor:
    """Convert uint8 `pixels` [B, H, W, 3] to float32 images [B, 3, h, w], center-cropped to `crop_size`."""
    if crop_size:
        top = round((pixels.shape[1] - crop_size[0]) / 2)
        left = round((pixels.shape[2] - crop_size[1]) / 2)
        pixels = pixels[:, top : top + crop_size[0], left : left + crop_size[1]]
    # Always a new tensor: a third-party meta-architecture may normalize in place, as fast-reid's do.
    return pixels.permute(0, 3, 1, 2).float()


def create_unlabeled_batch(images: Tensor) -> dict[str, Any]:
    """Return a test batch of `images` with a placeholder for every label."""
    zeros = images.new_zeros(images.shape[0], dtype=torch.int64)
    list_length = 0 if torch.compiler.is_exporting() else len(images)  # a list would fix the export's batch size
    return {
        "images": images,
        "targets": zeros - 1,
        "camids": zeros,
        "views": zeros + VIEW_IDS[UNKNOWN_VIEW],
        "viewids": [UNKNOWN_VIEW] * list_length,
        "img_paths": [""] * list_length,
    }


def get_model_gpu(model: nn.Module) -> "GpuDevice | None":
    """Return the GPU that `model` is on, for faiss to rank its embeddings there, or None on the CPU."""
    from v2e.retrieval.gpu import GpuDevice

    device = next(model.parameters()).device
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()  # faiss cannot use memory that torch's allocator has cached
    free_bytes, _ = torch.cuda.mem_get_info(device)
    get_capability = partial(torch.cuda.get_device_capability, device)
    return GpuDevice(device.index, free_bytes, get_capability, partial(torch.as_tensor, device=device))
