"""Computes the embedding and thumbnail of each new image, or reuses those that a gallery has stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from v2e.gallery.ingest.image_diff import LOOKUP_BATCH_SIZE, ImageChange, ImageDiff
from v2e.gallery.storage.camera_settings import CameraSettings
from v2e.gallery.storage.entries import (
    NO_THUMBNAIL_SIGNATURE,
    ImageEntry,
    ImageFeatures,
    SourceManifest,
    compute_content_key,
)
from v2e.gallery.storage.store import GalleryStore
from v2e.inference.model import Model
from v2e.io.decoding import prefetch_map
from v2e.io.images import UnreadableImageError, encode_thumbnail, open_photo, resize_to_array
from v2e.io.recording_time import RecordedTime

DECODE_WORKER_COUNT = 8


class PreparedImage(NamedTuple):
    change: ImageChange
    features: ImageFeatures | None  # None if only the labels change


@dataclass
class PreparedBatch:
    """Images that are ready to be written."""

    images: list[PreparedImage]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path, for each unreadable file
    embedded_count: int = 0


class DecodedImage(NamedTuple):
    change: ImageChange
    pixels: np.ndarray
    thumbnail: bytes


@dataclass(frozen=True)
class ImageEmbedder:
    store: GalleryStore
    load_model: Callable[[], Model]  # called only if an image must be embedded
    batch_size: int | None
    progress: bool

    def prepare_batches(self, manifest: SourceManifest, diff: ImageDiff) -> Iterator[PreparedBatch]:
        """Yield the relabeled and added images of `diff`. Those that need the model come last."""
        settings = self.store.camera_settings.preload()  # the decoding threads cannot use the connection
        for changes in batched(diff.relabeled, LOOKUP_BATCH_SIZE):
            yield PreparedBatch([PreparedImage(change, None) for change in changes])
        changes_to_embed: list[ImageChange] = []
        for changes in batched(diff.added, LOOKUP_BATCH_SIZE):
            if manifest.load_features is not None:
                features = manifest.load_features([change.entry.key for change in changes])
                merged_images = map(PreparedImage, changes, features)
                yield PreparedBatch([image for image in merged_images if image.features is not None])
                continue
            stored_embeddings = {
                change.entry.path: embedding
                for change in changes
                if (embedding := self._find_stored_embedding(change.entry)) is not None
            }
            changes_to_embed += [change for change in changes if change.entry.path not in stored_embeddings]
            duplicates = [change for change in changes if change.entry.path in stored_embeddings]
            decoded_images, skipped = _decode_images(duplicates, (1, 1), settings)  # for their thumbnails and times
            embeddings = [stored_embeddings[image.change.entry.path] for image in decoded_images]
            yield PreparedBatch(_attach_embeddings(decoded_images, embeddings), skipped)
        if changes_to_embed:
            yield from self._embed_images(changes_to_embed, self.load_model())

    def _find_stored_embedding(self, entry: ImageEntry) -> np.ndarray | None:
        """Return the embedding of a copy of the image, unless it may have been computed with another rotation."""
        features = self.store.get_image_features(entry.key)
        if features is None:
            return None
        get_rotation = self.store.camera_settings.get_rotation
        rotation = get_rotation(entry.camera)
        for image in self.store.find_images_by_key(entry.key):
            # A change of rotation resets the signature. So does format 1, but its images have no thumbnail.
            is_stale = image.file_signature == NO_THUMBNAIL_SIGNATURE and (features.thumbnail or rotation)
            if is_stale or get_rotation(image.camera) != rotation:
                return None
        return features.embedding

    def _embed_images(self, changes: list[ImageChange], model: Model) -> Iterator[PreparedBatch]:
        batches: Iterable[Sequence[ImageChange]] = list(batched(changes, self.batch_size or model.batch_size))
        if self.progress:
            from tqdm import tqdm

            batches = tqdm(batches, "Embedding", unit="batch", leave=False, disable=None)
        decode_batch = partial(_decode_images, size=model.input_size, settings=self.store.camera_settings)
        for _, (decoded_images, skipped) in prefetch_map(enumerate(batches), decode_batch, DECODE_WORKER_COUNT):
            images = []
            if decoded_images:
                embeddings = model.embed_and_validate(np.stack([image.pixels for image in decoded_images]))
                images = _attach_embeddings(decoded_images, embeddings)
            yield PreparedBatch(images, skipped, embedded_count=len(images))


def _attach_embeddings(images: Sequence[DecodedImage], embeddings: Iterable[np.ndarray]) -> list[PreparedImage]:
    return [
        PreparedImage(image.change, ImageFeatures(embedding, image.thumbnail))
        for image, embedding in zip(images, embeddings)
    ]


def _decode_images(
    changes: Sequence[ImageChange], size: Sequence[int], settings: CameraSettings
) -> tuple[list[DecodedImage], dict[str, str]]:
    """Return the readable images, and the reason by path for the others. An entry without a time gets its file's."""
    decoded_images = []
    skipped = {}
    for change in changes:
        entry = change.entry
        try:
            image, capture_time = _open_verified_image(entry)
        except UnreadableImageError as error:
            skipped[entry.path] = str(error)
            continue
        if entry.time is None:
            entry.time = capture_time.timestamp + settings.get_clock_offset(entry.camera)
            entry.time_source = capture_time.source
        if rotation := settings.get_rotation(entry.camera):
            image = image.rotate(-rotation, expand=True)
        decoded_images.append(DecodedImage(change, resize_to_array(image, size), encode_thumbnail(image)))
    return decoded_images, skipped


def _open_verified_image(entry: ImageEntry) -> tuple[Image.Image, RecordedTime]:
    """Decode the entry's file, or raise `UnreadableImageError` if its content no longer matches `entry.key`."""
    try:
        content = Path(entry.path).read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"Cannot read image {entry.path}: {error.strerror}.") from None
    if compute_content_key(content) != entry.key:
        raise UnreadableImageError(f"{entry.path} changed while it was being indexed.")
    return open_photo(content, entry.path, entry.file_signature.mtime_ns / 1e9)
