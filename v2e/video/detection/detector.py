"""Detects people with any of transformers' object detectors."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils import fuse_conv_bn_weights

from v2e.errors import ModelError
from v2e.inference.int8 import is_int8_fastest
from v2e.io.hub import HubRepository
from v2e.structures import Detections
from v2e.utils.amp import resolve_dtype
from v2e.utils.device import get_usable_device, to_device, validate_device
from v2e.utils.optional_imports import import_optional
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DetectorConfig
from v2e.video.detection.int8_detr import has_resnet50_backbone, quantize_detr
from v2e.video.job import DEFAULT_DETECTOR

DETECTOR_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
STRIDE = 32  # input sides are multiples of this


class Detector:
    """Detects people in an image.

    Args:
        name: a hub name, or a directory with a transformers object detector.
        device: a torch device; by default, a GPU if one is usable.
        config: its `person_labels` and `min_score` select the boxes.
        precision: a dtype's name, or "fastest". For the default detector on a CPU without bfloat16, that is int8.

    Raises:
        ModelError: if the detector cannot be loaded, or has no class in `config.person_labels`.
    """

    def __init__(
        self,
        name: str,
        device: str | None = None,
        config: DetectorConfig = DEFAULT_DETECTOR_CONFIG,
        precision: str = "fastest",
    ) -> None:
        transformers = import_optional("transformers")
        directory = _resolve_directory(name)
        self.config = config
        self.device = validate_device(device or get_usable_device())
        self.dtype = resolve_dtype(precision, self.device)
        try:
            with _suppress_logging(transformers):
                self.processor = transformers.AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
                network = transformers.AutoModelForObjectDetection.from_pretrained(
                    directory, use_safetensors=True, trust_remote_code=False
                )
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{name} is not a detector that transformers loads: {str(error).splitlines()[0]}"
            ) from None
        _fold_batch_norms(network.eval())
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)
        uses_int8 = precision == "fastest" and is_int8_fastest(self.device)
        if uses_int8 and name == DEFAULT_DETECTOR.name and has_resnet50_backbone(self.network):
            quantize_detr(self.network)
        self.person_class_ids = [
            class_id for class_id, label in network.config.id2label.items() if label.casefold() in config.person_labels
        ]
        if not self.person_class_ids:
            raise ModelError(f"The detector {name} has no class named {' or '.join(config.person_labels)}.")

    def __call__(self, pixels: np.ndarray, zoom: float) -> Detections:
        """Detect people.

        Args:
            pixels: a uint8 RGB image [H, W, 3].
            zoom: the factor by which the image is scaled for the network.

        Returns:
            The boxes, in the coordinates of `pixels`, and their scores.
        """
        return self.detect_batch([pixels], zoom)[0]

    @torch.inference_mode()
    def detect_batch(self, images: Sequence[np.ndarray], zoom: float) -> list[Detections]:
        """Detect people in `images` of one size, in one forward pass."""
        outputs = self.network(pixel_values=self._preprocess_images(images, zoom))
        outputs.logits = outputs.logits.float().cpu()
        outputs.pred_boxes = outputs.pred_boxes.float().cpu()
        sizes = [image.shape[:2] for image in images]
        detections_by_image = []
        for result in self.processor.post_process_object_detection(outputs, self.config.min_score, sizes):
            detections = Detections(result["boxes"].double().numpy(), result["scores"].double().numpy())
            detections_by_image.append(detections[np.isin(result["labels"].numpy(), self.person_class_ids)])
        return detections_by_image

    def _preprocess_images(self, images: Sequence[np.ndarray], zoom: float) -> torch.Tensor:
        """Resize and normalize `images`. A detector with a fixed input size ignores `zoom`."""
        size = [self.processor.size.get("height"), self.processor.size.get("width")]
        if None in size:
            size = [max(1, round(side * zoom / STRIDE)) * STRIDE for side in images[0].shape[:2]]
        batch = to_device(torch.from_numpy(np.stack(images)), self.device).permute(0, 3, 1, 2)
        batch = F.interpolate(batch.float(), size, mode="bilinear", antialias=True) * self.processor.rescale_factor
        if self.processor.do_normalize:
            mean, std = to_device(torch.tensor([self.processor.image_mean, self.processor.image_std]), self.device)
            batch = (batch - mean[:, None, None]) / std[:, None, None]
        return batch.to(self.dtype, memory_format=torch.channels_last)


@torch.no_grad()
def _fold_batch_norms(network: Any) -> None:
    """Fold each batch norm into the preceding convolution, paired by name or order. This saves 1/8 of DETR's time."""
    for parent in list(network.modules()):
        for (convolution_name, convolution), (norm_name, norm) in pairwise(list(parent.named_children())):
            is_pair = isinstance(parent, torch.nn.Sequential) or convolution_name.replace("conv", "bn") == norm_name
            if is_pair and type(convolution) is torch.nn.Conv2d and type(norm).__name__.endswith("BatchNorm2d"):
                statistics = (norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5), norm.weight, norm.bias)
                folded = fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
                convolution.weight, convolution.bias = folded
                setattr(parent, norm_name, torch.nn.Identity())


def _resolve_directory(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise ModelError(
            f"The detector {name!r} is neither a directory nor a hub name such as {DEFAULT_DETECTOR.name}."
        )
    return (DEFAULT_DETECTOR if name == DEFAULT_DETECTOR.name else HubRepository(name)).download_files(DETECTOR_FILES)


@contextmanager
def _suppress_logging(transformers: Any) -> Iterator[None]:
    """Silence transformers' warning of unused batch norm counters, and its progress bar."""
    log = transformers.utils.logging
    level = log.get_verbosity()
    has_bars = log.is_progress_bar_enabled()
    log.set_verbosity(logging.ERROR)
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if has_bars:
            log.enable_progress_bar()
