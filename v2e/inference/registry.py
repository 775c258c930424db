"""The pretrained models that `v2e.load` takes by name. They are downloaded from the hub and used zero-shot."""

import os
from dataclasses import dataclass

import numpy as np

from v2e.description.parsing.garments import EMBEDDED_BODY_PARTS
from v2e.io.hub import HubRepository
from v2e.retrieval.similarity import l2_normalize
from v2e.utils.hashing import compute_digest
from v2e.utils.paths import PathLike

DEFAULT_MODEL = "siglip2"
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class PretrainedSpec:
    """A pretrained image-text model.

    Attributes:
        repository: its pinned hub repository.
        description: the text that `v2e models` shows.
        sha256: the digest of its weights file.
        text_embedding_dim: an image embedding ends with one vector of this length for each of `EMBEDDED_BODY_PARTS`.
        readout_version: incremented when the feature extraction changes, which changes the embeddings.
    """

    repository: HubRepository
    description: str
    sha256: str
    text_embedding_dim: int
    readout_version: int = 1

    def extract_part_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return [N, parts * text_embedding_dim] from `embeddings` [N, D], with each part L2-normalized."""
        part_embeddings = embeddings[:, -len(EMBEDDED_BODY_PARTS) * self.text_embedding_dim :]
        return l2_normalize(part_embeddings.reshape(-1, self.text_embedding_dim)).reshape(len(embeddings), -1)

    @property
    def version(self) -> str:
        return f"{self.repository.name} at revision {self.repository.revision[:8]}, readout {self.readout_version}"

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.repository.name, self.repository.revision) + f"{self.readout_version:016x}"


PRETRAINED_MODELS = {
    "siglip2": PretrainedSpec(
        repository=HubRepository(
            "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 1535, "Apache-2.0"
        ),
        description="Zero-shot SigLIP2 ViT-B/16. Finds people by image and by text.",
        sha256="612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        text_embedding_dim=768,
    ),
}


def is_pretrained_name(weights: PathLike) -> bool:
    return os.fspath(weights) in PRETRAINED_MODELS


def has_text_encoder(pretrained_name: str | None) -> bool:
    """Return `Model.supports_text` for a stored `pretrained_name`, without loading the model."""
    return pretrained_name in PRETRAINED_MODELS
