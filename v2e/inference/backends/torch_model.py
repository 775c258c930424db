"""A checkpoint, run by PyTorch."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from v2e.checkpoints.checkpoint import Checkpoint, digest_weights
from v2e.checkpoints.state_loading import restore_model
from v2e.config import apply_overrides
from v2e.data.image_cache import select_batch_labels
from v2e.errors import InvalidArgumentError
from v2e.inference.attribute_differences import find_differences
from v2e.inference.backends.torch_runtime import TorchRuntime
from v2e.inference.comparison import Comparison
from v2e.inference.image_labels import ImageLabels
from v2e.modeling.embedder import Embedder, create_unlabeled_batch
from v2e.retrieval.explanation import MIN_DISTANCE
from v2e.utils.device import get_usable_device
from v2e.utils.paths import PathLike


class TorchModel(TorchRuntime):
    def __init__(self, path: Path, device: str | None = None, config_file: PathLike | None = None) -> None:
        checkpoint = Checkpoint.read(path).resolve_config(config_file)
        cfg = apply_overrides(checkpoint.config, ["MODEL.DEVICE", device or get_usable_device()])
        self.network = restore_model(checkpoint, cfg)
        self.checkpoint = replace(checkpoint, config=cfg, training_state=None)
        self.embedder = Embedder.from_config(cfg, self.network).eval()
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.path = path
        self.input_size = cfg.INPUT.SIZE_TEST
        self.metadata = checkpoint.metadata
        self.batch_size = 128 if self.device.type == "cuda" else 32

    @cached_property
    def fingerprint(self) -> str:
        preprocessing = repr((list(self.input_size), self.embedder.flip, self.embedder.crop_size))
        return digest_weights(self.checkpoint.weights, prefix=preprocessing)

    @cached_property
    def embedding_dim(self) -> int:
        placeholder_labels = create_unlabeled_batch(torch.zeros(1, device=self.device))
        del placeholder_labels["images"]
        return self._run_embedder(np.zeros((1, *self.input_size, 3), np.uint8), placeholder_labels).shape[1]

    def validate_labels(self, label_names: Collection[str] = ()) -> None:
        self.embedder.validate_labels(self.input_size, label_names)

    def embed_labeled_pixels(self, pixels: np.ndarray, labels: ImageLabels) -> np.ndarray:
        required_labels = self._select_required_labels(labels)
        if not required_labels:
            return self.embed_pixels(pixels)
        try:
            return self._run_embedder(pixels, required_labels)
        except IndexError as error:
            if "camids" not in required_labels:
                raise
            camera_ids = np.unique(labels["camids"]).tolist()
            raise InvalidArgumentError(
                f"`cameras` has an id that {self.path} was not trained with: {camera_ids}."
            ) from error

    def _select_required_labels(self, labels: ImageLabels) -> dict[str, Any]:
        names = self.embedder.get_required_labels(self.input_size) & labels.keys()
        return select_batch_labels({name: labels[name] for name in names}, slice(None), self.device)

    def save(self, path: Path) -> None:
        replace(self.checkpoint, metadata=self.metadata).write(path)

    @torch.inference_mode()
    def add_explanation(self, pixels: np.ndarray, comparison: Comparison, labels: ImageLabels | None = None) -> None:
        if not hasattr(self.network, "explain"):
            return
        decomposition, head_boxes = self.embedder.explain(
            torch.from_numpy(pixels).to(self.device), self._select_required_labels(labels or {})
        )
        for image, head_box in zip(comparison.images, [] if head_boxes is None else head_boxes.tolist()):
            image.head_box = head_box
        schema = self.metadata.schema
        if decomposition is None or schema is None:
            return
        pair = decomposition._make(None if field is None else field.cpu().double() for field in decomposition)
        distance, parts = (values[0, 1].numpy() for values in pair.compute_distances(pair))
        comparison.decomposed_distance = float(distance)
        comparison.sum_of_parts = float(parts.sum())
        if comparison.decomposed_distance < MIN_DISTANCE:
            return
        contributions = parts / parts.sum()
        group_contributions = schema.sum_by_group(contributions.tolist())
        comparison.bit_shares = dict(zip(schema.names, contributions.tolist()))
        comparison.shares = dict(sorted(group_contributions.items(), key=lambda item: -item[1]))
        probabilities = None if pair.presence is None else pair.presence.numpy()
        comparison.differences = find_differences(schema, contributions, probabilities)
        for image, attention_maps in zip(comparison.images, pair.attention.float().numpy()):
            image.attention = schema.sum_by_group(attention_maps)
