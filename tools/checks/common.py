"""Helpers that several checks share."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from v2e.data.datasets import Sample
from v2e.inference.model import Model


class CachedModel(Model):
    """Wraps `model` so that an image which several galleries contain is embedded only once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.path = model.path
        self.input_size = model.input_size
        self.metadata = model.metadata
        self.batch_size = model.batch_size
        self.embedding_by_hash: dict[int, np.ndarray] = {}

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def save(self, path: Path) -> None:
        self.model.save(path)

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        hashes = [hash(image.tobytes()) for image in pixels]
        missing_indices = [index for index, image_hash in enumerate(hashes) if image_hash not in self.embedding_by_hash]
        if missing_indices:
            embeddings = self.model.embed_pixels(pixels[missing_indices])
            self.embedding_by_hash.update(zip((hashes[index] for index in missing_indices), embeddings))
        return np.stack([self.embedding_by_hash[image_hash] for image_hash in hashes])


def collect_labels(query: Sequence[Sample], gallery: Sequence[Sample]) -> list[np.ndarray]:
    """Return the query identities, gallery identities, query cameras and gallery cameras, as `evaluate` takes them."""
    identities = [np.array([sample.identity for sample in samples]) for samples in (query, gallery)]
    cameras = [np.array([sample.camera for sample in samples]) for samples in (query, gallery)]
    return [*identities, *cameras]


def write_manifest(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return path
