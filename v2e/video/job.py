"""The input and output of a video's scan. All of it can be pickled, for a cluster's workers."""

from dataclasses import dataclass, field

import numpy as np

from v2e.io.hub import HubRepository
from v2e.structures import Trajectory
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DEFAULT_TRACKER_CONFIG, DetectorConfig, TrackerConfig

DEFAULT_DETECTOR = HubRepository(
    "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 167, "Apache-2.0"
)


@dataclass(frozen=True)
class ScanJob:
    """A video to scan. The scan state holds neither config, so a resumed scan needs the same ones."""

    path: str
    mot_path: str | None = None  # a MOT file, which replaces the detector
    detector: str = DEFAULT_DETECTOR.name
    fps: float | None = None  # of a frame directory
    tracker_config: TrackerConfig = DEFAULT_TRACKER_CONFIG
    detector_config: DetectorConfig = DEFAULT_DETECTOR_CONFIG
    rotation: int = 0  # clockwise degrees, applied to each frame: see `open_video`


@dataclass
class EmbeddedTrack:
    """A finished track, with the embeddings and thumbnails of its best crops."""

    name: str
    trajectory: Trajectory  # float32
    embeddings: np.ndarray  # [crops, D]
    thumbnails: list[bytes]


@dataclass
class ScanChunk:
    """The result of one chunk of a scan. Resuming from `state` gives the results of an uninterrupted scan."""

    tracks: list[EmbeddedTrack] = field(default_factory=list)
    state: bytes | None = None  # None in the last chunk
    seconds: float = 0  # the video time of the chunk's last frame
    warnings: list[str] = field(default_factory=list)  # only the last chunk has any
