"""The interface of a loaded model, which is the same for all backends."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from v2e.checkpoints.metadata import Metadata
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.errors import InvalidArgumentError, ModelError, NotFoundError
from v2e.inference.comparison import ComparedImage, Comparison, compute_cosine_distance
from v2e.inference.image_labels import CameraIds, ImageLabels, ViewNames, create_image_labels
from v2e.inference.registry import has_text_encoder
from v2e.inference.threshold_validity import check_for_whole_frames, check_threshold_source
from v2e.io.decoding import prefetch_decoded_batches
from v2e.io.images import ImageLike, list_images, open_rgb, resize_to_array
from v2e.structures.boxes import crop_box, parse_boxes
from v2e.structures.threshold import MatchThreshold
from v2e.utils.paths import PathLike

if TYPE_CHECKING:
    from v2e.inference.backends.text_model import TextEncoder
    from v2e.retrieval.gpu import GpuDevice

Images = ImageLike | Iterable[ImageLike]
BYTES_TYPES = (bytes, bytearray, memoryview)


def collect_images(images: Images) -> list[ImageLike]:
    """Return one image or many as a list. A directory is replaced by the image files under it, sorted.

    Raises:
        InvalidArgumentError: if an item has an unsupported type.
        NotFoundError: if a path does not exist, or a directory has no images.
    """
    images = _convert_tensor(images)
    is_single = images.ndim < 4 if isinstance(images, np.ndarray) else isinstance(images, (str, *BYTES_TYPES))
    collected: list[ImageLike] = []
    for image in map(_convert_tensor, [images] if is_single or not isinstance(images, Iterable) else images):
        if isinstance(image, (Image.Image, np.ndarray)):
            collected.append(image)
        elif isinstance(image, BYTES_TYPES):
            collected.append(bytes(image))
        elif not isinstance(image, (str, os.PathLike)):
            raise InvalidArgumentError(
                "An image must be a path, a file's bytes, a PIL image, or a uint8 RGB array or tensor, "
                f"got {type(image).__name__}."
            )
        elif os.path.isdir(image):
            paths = list_images(image)
            if not paths:
                raise NotFoundError(f"There are no images in {os.fspath(image)}.")
            collected += paths
        elif os.path.isfile(image):
            collected.append(os.fspath(image))
        else:
            raise NotFoundError(f"{os.fspath(image)} does not exist.")
    return collected


def is_onnx_path(path: PathLike) -> bool:
    """Return whether `path` ends in .onnx, in any letter case."""
    return Path(path).suffix.lower() == ".onnx"


def _convert_tensor(value: Any) -> Any:
    """Return a torch tensor as a NumPy array, and any other value unchanged, without importing torch."""
    return value.numpy(force=True) if hasattr(value, "detach") else value


def _crop_frame(frames: list[ImageLike], boxes: Any) -> list[ImageLike]:
    if len(frames) != 1:
        raise InvalidArgumentError(f"With `boxes`, `images` must be one frame, got {len(frames)}.")
    pixels = np.asarray(open_rgb(frames[0]))
    return [Image.fromarray(crop_box(pixels, box)) for box in parse_boxes(_convert_tensor(boxes))]


class Model(ABC):
    """A re-identification model, as `v2e.load` returns it.

    Attributes:
        path: the weights file, or the name of a pretrained model.
        input_size: the (height, width) to which images are resized.
        metadata: what the file stores besides the weights.
        batch_size: the default number of images per forward pass.
    """

    path: Path
    input_size: Sequence[int]
    metadata: Metadata
    batch_size = 32

    @property
    def match_threshold(self) -> MatchThreshold | None:
        """The threshold from training or from `v2e calibrate`, if the model has one."""
        return self.metadata.calibration

    @property
    def attribute_classifier(self) -> AttributeClassifier | None:
        """The classifier for search by attributes, if the model has one."""
        return self.metadata.attribute_classifier

    @property
    def supports_text(self) -> bool:
        """Whether a text encoder exists for this model's embeddings, so that its galleries take free-text queries."""
        return has_text_encoder(self.metadata.pretrained_name)

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that is equal for models whose embeddings are comparable."""

    @cached_property
    def embedding_dim(self) -> int:
        """The length D of an embedding."""
        return self.embed_pixels(np.zeros((1, *self.input_size, 3), np.uint8)).shape[1]

    @abstractmethod
    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return L2-normalized float32 [B, D] for uint8 RGB `pixels` [B, *input_size, 3]."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write a self-contained file that `v2e.load` can read."""

    def validate_labels(self, label_names: Collection[str] = ()) -> None:  # noqa: B027
        """Raise ModelError if the embeddings depend on a per-image label, such as `camids`, not in `label_names`."""

    def embed_labeled_pixels(self, pixels: np.ndarray, labels: ImageLabels) -> np.ndarray:
        """Return `embed_pixels` given the available `labels` of each image, which only some checkpoints read."""
        return self.embed_pixels(pixels)

    def add_explanation(self, pixels: np.ndarray, comparison: Comparison, labels: ImageLabels | None = None) -> None:  # noqa: B027
        """Add the head boxes (stream 2) and attribute contributions (stream 3) to `comparison`, if available."""

    def get_gpu(self) -> "GpuDevice | None":
        """Return the GPU on which faiss may search this model's embeddings: only one on which torch has run."""
        return None

    def get_text_encoder(self, device: str | None = None) -> "TextEncoder":
        """Return the text encoder that belongs to this model. It is loaded once per process and device.

        Args:
            device: "cpu", "cuda" or "cuda:N". By default, a GPU if a usable one exists.

        Raises:
            ModelError: if `supports_text` is false.
        """
        name = self.metadata.pretrained_name
        if name is None or not self.supports_text:
            raise ModelError(f"{self.path} has no text encoder. Use a pretrained model that `v2e models` lists.")
        from v2e.inference.backends.text_model import load_text_encoder  # imports torch

        return load_text_encoder(name, device)

    def embed(
        self,
        images: Images,
        batch_size: int | None = None,
        progress: bool = False,
        *,
        boxes: Any = None,
        cameras: CameraIds | None = None,
        views: ViewNames | None = None,
    ) -> np.ndarray:
        """Compute the embedding of each image.

        Args:
            images: one image or many: paths, directories, the bytes of files, PIL images, or uint8 RGB arrays or
                tensors, [H, W, 3] or [3, H, W].
            batch_size: the number of images per forward pass. It does not change the embeddings.
            progress: whether to show a progress bar on a terminal.
            boxes: [N, 4] of left, top, right and bottom in pixels. `images` is then one frame, and each box an image.
            cameras: for a model that reads `camids`, the camera id of all images or of each, as in training.
            views: likewise "Ground", "Aerial" or "Unknown", for a model that reads `views` or `viewids`.

        Returns:
            float32 [N, D], L2-normalized.

        Raises:
            InvalidArgumentError: if `images`, `boxes`, `cameras` or `views` is invalid.
            NotFoundError: if a path does not exist, or a directory has no images.
            FileFormatError: if an image cannot be decoded.
            ModelError: if the model needs a label that was not passed, or its embeddings are not finite.

        Example:
            embeddings = model.embed(["a.jpg", "crops/"])
            embeddings = model.embed(frame, boxes=[[10, 20, 60, 140]])
        """
        sources = collect_images(images)
        if boxes is not None:
            sources = _crop_frame(sources, boxes)
        labels = create_image_labels(sources, cameras, views)
        self.validate_labels(labels)
        batch_size = batch_size or self.batch_size
        batches: Iterable[Sequence[ImageLike]] = list(batched(sources, batch_size))
        if progress:
            from tqdm import tqdm

            batches = tqdm(batches, "Embedding", unit="batch", leave=False, disable=None)
        embeddings = []
        for batch_index, batch in prefetch_decoded_batches(enumerate(batches), self.input_size):
            rows = slice(batch_index * batch_size, (batch_index + 1) * batch_size)
            batch_labels = {key: values[rows] for key, values in labels.items()}
            embeddings.append(self.embed_and_validate(batch.get_pixels_or_raise(), batch_labels))
        return np.concatenate(embeddings) if embeddings else np.empty((0, self.embedding_dim), np.float32)

    def embed_and_validate(self, pixels: np.ndarray, labels: ImageLabels | None = None) -> np.ndarray:
        """Return `embed_labeled_pixels`, or raise ModelError if an embedding is not finite."""
        embeddings = self.embed_labeled_pixels(pixels, labels or {})
        if not np.isfinite(embeddings).all():
            raise ModelError(f"{self.path} gives embeddings that are not finite.")
        return embeddings

    def compare(
        self, first: ImageLike, second: ImageLike, *, cameras: CameraIds | None = None, views: ViewNames | None = None
    ) -> Comparison:
        """Compare two images.

        Args:
            first: an image in any form that `embed` takes.
            second: the other image.
            cameras: as for `embed`.
            views: as for `embed`.

        Returns:
            The distance, the match decision, and each attribute's contribution if the model explains its distances.

        Raises:
            V2EError: the same subclasses as `embed`.

        Example:
            result = model.compare("a.jpg", "b.jpg")
            result.write_html("comparison.html")
        """
        sources = collect_images([first, second])
        if len(sources) != 2:
            raise InvalidArgumentError(f"A comparison takes two images, got {len(sources)}.")
        rgb_images = list(map(open_rgb, sources))
        pixels = np.stack([resize_to_array(image, self.input_size) for image in rgb_images])
        labels = create_image_labels(sources, cameras, views)
        embeddings = self.embed_and_validate(pixels, labels)
        is_synthetic = self.metadata.is_synthetic
        comparison = Comparison(
            distance=compute_cosine_distance(*embeddings),
            match_threshold=self.match_threshold,
            images=tuple(map(ComparedImage, sources, rgb_images, embeddings)),
            is_synthetic=is_synthetic,
            no_verdict=(
                check_for_whole_frames(rgb_images)
                or check_threshold_source(self.match_threshold, sources, is_synthetic)
            ),
        )
        self.add_explanation(pixels, comparison, labels)
        return comparison
