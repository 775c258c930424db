"""The tombstones of tracks in a video. Each is stored as one key of the `removed` table, and contains no name."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import blake2b, shake_256
from typing import ClassVar, NamedTuple, Self

import numpy as np

from v2e.gallery.storage.tracklet import CELLS_PER_BOX, FRAME_STRIDE, VideoTrajectory

# The layout of a key: lookup hash, kind (1 byte), prefix key, nonce, masked payload.
LOOKUP_HASH_BYTES = 16
PREFIX_KEY_BYTES = 16
NONCE_BYTES = 8
NO_PREFIX_KEY = bytes(PREFIX_KEY_BYTES)
REGION_DTYPE = np.dtype([("frame_index", "<u4"), ("level", "i1"), ("first_cell", "<i2", 2), ("last_cell", "<i2", 2)])


class VideoTombstone(ABC):
    """Identifies the removed tracks of one recording."""

    kind: ClassVar[bytes]

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    def to_key(self, video_key: bytes, prefix_key: bytes = NO_PREFIX_KEY) -> bytes:
        """Return the stored form, which can be found and decoded only with `video_key`, a hash of the video."""
        payload = self.to_bytes()
        nonce = blake2b(payload, digest_size=NONCE_BYTES, key=video_key).digest()
        return compute_lookup_hash(video_key) + self.kind + prefix_key + nonce + _mask_bytes(payload, video_key, nonce)


@dataclass(frozen=True)
class IntervalTombstone(VideoTombstone):
    """Matches each track that starts or ends before an offset in seconds. Its size is independent of their number."""

    kind = b"I"
    starts_before: float = -math.inf
    ends_before: float = -math.inf

    def matches_trajectory(self, video_trajectory: VideoTrajectory) -> bool:
        return video_trajectory.start_seconds < self.starts_before or video_trajectory.end_seconds < self.ends_before

    def compute_union(self, other: "IntervalTombstone") -> "IntervalTombstone":
        return IntervalTombstone(max(self.starts_before, other.starts_before), max(self.ends_before, other.ends_before))

    def to_bytes(self) -> bytes:
        return np.array([self.starts_before, self.ends_before], "<f8").tobytes()


WHOLE_RECORDING = IntervalTombstone(math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class RegionTombstone(VideoTombstone):
    """Matches one track by position, because another detector would give other crops."""

    kind = b"R"
    regions: np.ndarray  # of REGION_DTYPE: the grid cells, 2**level pixels wide, under the middle half of a box

    @classmethod
    def from_trajectory(cls, video_trajectory: VideoTrajectory) -> Self:
        frame_indices, levels, centers, sizes = _sample_boxes(video_trajectory)
        regions = np.empty(len(frame_indices), REGION_DTYPE)
        regions["frame_index"] = frame_indices
        regions["level"] = levels
        regions["first_cell"] = _convert_to_cells(centers - sizes / 4, levels)
        regions["last_cell"] = _convert_to_cells(centers + sizes / 4, levels)
        return cls(regions)

    def find_covered_boxes(self, video_trajectory: VideoTrajectory) -> np.ndarray:
        """Return whether each sampled box has its center in the region of its frame, and a similar size."""
        frame_indices, levels, centers, _ = _sample_boxes(video_trajectory)
        regions = self.regions[np.searchsorted(self.regions["frame_index"], frame_indices) % len(self.regions)]
        cells = _convert_to_cells(centers, regions["level"])
        is_inside = ((regions["first_cell"] <= cells) & (cells <= regions["last_cell"])).all(1)
        return is_inside & (regions["frame_index"] == frame_indices) & (np.abs(regions["level"] - levels) <= 1)

    def to_bytes(self) -> bytes:
        return self.regions.tobytes()


class StoredTombstone(NamedTuple):
    key: bytes
    prefix_key: bytes  # unless it is `NO_PREFIX_KEY`, the tombstone applies only to a video that has this prefix
    tombstone: VideoTombstone

    @classmethod
    def from_key(cls, key: bytes, video_key: bytes) -> Self:
        prefix_start = LOOKUP_HASH_BYTES + 1
        nonce_start = prefix_start + PREFIX_KEY_BYTES
        payload_start = nonce_start + NONCE_BYTES
        payload = _mask_bytes(key[payload_start:], video_key, key[nonce_start:payload_start])
        tombstone: VideoTombstone
        if key[LOOKUP_HASH_BYTES:prefix_start] == IntervalTombstone.kind:
            tombstone = IntervalTombstone(*np.frombuffer(payload, "<f8").tolist())
        else:
            tombstone = RegionTombstone(np.frombuffer(payload, REGION_DTYPE))
        return cls(key, key[prefix_start:nonce_start], tombstone)


def compute_lookup_hash(video_key: bytes) -> bytes:
    return blake2b(b"tombstone", digest_size=LOOKUP_HASH_BYTES, key=video_key).digest()


def _mask_bytes(content: bytes, video_key: bytes, nonce: bytes) -> bytes:
    """XOR `content` with a key stream. The function is its own inverse."""
    key_stream = shake_256(video_key + nonce).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(key_stream, np.uint8)).tobytes()


def _sample_boxes(video_trajectory: VideoTrajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the frame indices, grid levels, centers and sizes of the boxes in every `FRAME_STRIDE`th frame."""
    trajectory = video_trajectory.trajectory
    is_sampled = trajectory.frame_indices % FRAME_STRIDE == 0
    sampled = trajectory[is_sampled] if is_sampled.any() else trajectory
    sizes = sampled.boxes_xywh[:, 2:]
    levels = np.rint(np.log2(np.maximum(sizes.max(1), 1) / CELLS_PER_BOX)).astype(int)
    return sampled.frame_indices.astype(int), levels, sampled.boxes_xywh[:, :2] + sizes / 2, sizes


def _convert_to_cells(points: np.ndarray, levels: np.ndarray) -> np.ndarray:
    limits = np.iinfo(np.int16)
    return np.floor(points / 2.0 ** levels[:, None]).clip(limits.min, limits.max).astype(np.int16)
