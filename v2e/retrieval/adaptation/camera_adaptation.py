"""A gallery's fitted camera adaptation: the embedding transform, and the distribution of impostor similarities."""

import io
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from v2e.io.serializer import Serializer
from v2e.retrieval.similarity import compute_squared_norms, l2_normalize
from v2e.retrieval.threshold import FALSE_MATCH_RATE

P90_FALSE_MATCH_RATE = 0.1
# Up to this many rows are transformed one by one. A matrix product would wake the BLAS threads, which then busy-wait
# on the cores that the search needs.
MAX_SINGLE_THREADED_ROWS = 16


class ImpostorQuantiles(NamedTuple):
    """The 90th and 99th percentiles of the cosine similarity between different identities."""

    p90: float
    p99: float

    def compute_threshold(self, false_match_rate: float = FALSE_MATCH_RATE) -> float:
        """Return the cosine distance that accepts `false_match_rate` of the impostor pairs.

        It assumes that the Fisher z-transform of their similarity has an exponential tail. For a search among N
        identities, apply the Bonferroni correction: divide the rate per search by N.
        """
        z90, z99 = (math.atanh(min(max(cosine, -0.9999), 0.9999)) for cosine in self)
        decades = math.log(FALSE_MATCH_RATE / false_match_rate, P90_FALSE_MATCH_RATE / FALSE_MATCH_RATE)
        return 1 - math.tanh(z99 + (z99 - z90) * decades)


class Whitening(NamedTuple):
    """A low-rank within-class covariance normalization (WCCN): it scales K directions and preserves all others."""

    directions: np.ndarray  # [D, K], orthonormal
    gains: np.ndarray  # [K]

    def transform(self, embeddings: np.ndarray) -> np.ndarray:
        """Return `embeddings` [N, D], whitened and L2-normalized."""
        if 1 < len(embeddings) <= MAX_SINGLE_THREADED_ROWS:
            return np.concatenate([self.transform(embedding[None]) for embedding in embeddings])
        return l2_normalize(embeddings + (embeddings @ self.directions * (self.gains - 1)) @ self.directions.T)

    def inverse_transform(self, embeddings: np.ndarray) -> np.ndarray:
        return self._replace(gains=1 / self.gains).transform(embeddings)


@dataclass(frozen=True, kw_only=True)
class CameraAdaptation:
    """Per-camera centering, then whitening. With the defaults it only L2-normalizes, and gives no threshold."""

    global_center: np.ndarray | None = None  # for a camera that is not in `camera_centers`
    camera_centers: dict[int, np.ndarray] = field(default_factory=dict)
    whitening: Whitening | None = None
    is_zero_shot: bool = False  # whether the model was never trained for re-identification
    identities_per_sighting: float = 1
    image_impostors: ImpostorQuantiles | None = None  # between two adapted images
    sighting_impostors: ImpostorQuantiles | None = None  # between two adapted sightings
    unwhitened_impostors: ImpostorQuantiles | None = None  # between two sightings that are only centered

    @property
    def is_adapted(self) -> bool:
        return self.global_center is not None

    def center_embeddings(self, embeddings: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Subtract each embedding's camera center, and L2-normalize."""
        if self.global_center is None:
            return l2_normalize(embeddings)
        unique_cameras, center_indices = np.unique(cameras, return_inverse=True)
        centers = np.stack([self.camera_centers.get(camera, self.global_center) for camera in unique_cameras.tolist()])
        return l2_normalize(embeddings - centers[center_indices])

    def adapt_embeddings(self, embeddings: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Return unit vectors [N, D] for the model's raw `embeddings` [N, D] and their camera ids [N]."""
        centered = self.center_embeddings(embeddings, cameras)
        return centered if self.whitening is None else self.whitening.transform(centered)

    def predict_cameras(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the id of the camera whose center is nearest to each raw embedding."""
        if not self.camera_centers:
            return np.zeros(len(embeddings), np.int64)
        centers = np.stack(list(self.camera_centers.values()))
        nearest_indices = (2 * embeddings @ centers.T - compute_squared_norms(centers)).argmax(1)
        return np.array(list(self.camera_centers))[nearest_indices]

    def to_bytes(self) -> bytes:
        """Serialize all fields but `camera_centers`, which the gallery stores and updates one by one."""
        stored = CAMERA_ADAPTATION_SERIALIZER.to_dict(self)
        arrays = {key: value for key, value in stored.items() if value is not None}
        if self.whitening is not None:
            arrays |= {"directions": self.whitening.directions, "gains": self.whitening.gains}
        content = io.BytesIO()
        np.savez(content, **arrays)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, camera_centers: dict[int, np.ndarray]) -> "CameraAdaptation":
        impostor_keys = ("pictures", "sightings", "unwhitened")
        with np.load(io.BytesIO(content)) as stored:
            values = {
                "centre": stored.get("centre"),
                "is_frozen": bool(stored["is_frozen"]),
                "people_per_sighting": float(stored["people_per_sighting"]),
                **{key: ImpostorQuantiles(*stored[key]) for key in impostor_keys if key in stored},
            }
            whitening = Whitening(stored["directions"], stored["gains"]) if "gains" in stored else None
        return CAMERA_ADAPTATION_SERIALIZER.from_dict(values, camera_centers=camera_centers, whitening=whitening)


CAMERA_ADAPTATION_SERIALIZER = Serializer(
    CameraAdaptation,
    global_center="centre",
    camera_centers=None,
    whitening=None,
    is_zero_shot="is_frozen",
    identities_per_sighting="people_per_sighting",
    image_impostors="pictures",
    sighting_impostors="sightings",
    unwhitened_impostors="unwhitened",
)
