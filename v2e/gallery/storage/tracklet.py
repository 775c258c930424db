"""A track in a video: its trajectory, the keys of its crops, and the tombstone hashes that identify a removed one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from v2e.gallery.storage.entries import compute_content_key
from v2e.structures import Trajectory

VIDEO_KEY_BYTES = 16
TRACK_KEY_BYTES = 8
REGION_HASH_BYTES = 8
FRAME_STRIDE = 5  # between the frames that are hashed
CELLS_PER_BOX = 8  # along its longer side
MIN_REMOVED_FRACTION = 1 / 3  # of a trajectory's sampled frames that must have a tombstone


class BoxSample(NamedTuple):
    frame_index: int
    level: int  # the side of a grid cell is 2**level pixels
    center: np.ndarray
    size: np.ndarray


class VideoTrajectory(NamedTuple):
    """A sighting's boxes over time, with the keys of the video that they refer to."""

    content_key: bytes  # see `VideoSource.compute_content_key`
    first_frame_key: bytes  # see `VideoSource.compute_first_frame_key`
    trajectory: Trajectory  # float32

    def to_bytes(self) -> bytes:
        return self.content_key + self.first_frame_key + self.trajectory.to_array().tobytes()

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        rows = np.frombuffer(blob, "<f4", offset=2 * VIDEO_KEY_BYTES).reshape(-1, 6)
        return cls(blob[:VIDEO_KEY_BYTES], blob[VIDEO_KEY_BYTES : 2 * VIDEO_KEY_BYTES], Trajectory.from_array(rows))

    @property
    def start_seconds(self) -> float:
        return round(float(self.trajectory.seconds[0]), 3)

    @property
    def end_seconds(self) -> float:
        return round(float(self.trajectory.seconds[-1]), 3)

    def compute_region_hashes(self) -> set[bytes]:
        """Return the hashes of the grid cells under the middle half of each sampled box.

        Positions are hashed instead of crops, because another detector would give other crops.
        """
        hashes = set()
        for frame_index, level, center, size in self._sample_boxes():
            first_cell = np.floor((center - size / 4) / 2.0**level).astype(int)
            last_cell = np.floor((center + size / 4) / 2.0**level).astype(int)
            for cell in product(range(first_cell[0], last_cell[0] + 1), range(first_cell[1], last_cell[1] + 1)):
                hashes.update(self._hash_cell(frame_index, level, cell))
        return hashes

    def was_removed(self, has_any_tombstone: Callable[[list[bytes]], bool]) -> bool:
        """Return whether enough box centers lie in cells that the region hashes of a removed trajectory cover."""

        def has_tombstone(sample: BoxSample) -> bool:
            hashes = []
            for level in (sample.level - 1, sample.level, sample.level + 1):
                cell = np.floor(sample.center / 2.0**level).astype(int)
                hashes += self._hash_cell(sample.frame_index, level, tuple(cell))
            return has_any_tombstone(hashes)

        return bool(np.mean([has_tombstone(sample) for sample in self._sample_boxes()]) >= MIN_REMOVED_FRACTION)

    def _sample_boxes(self) -> list[BoxSample]:
        is_sampled = self.trajectory.frame_indices % FRAME_STRIDE == 0
        sampled = self.trajectory[is_sampled] if is_sampled.any() else self.trajectory
        sizes = sampled.boxes_xywh[:, 2:]
        centers = sampled.boxes_xywh[:, :2] + sizes / 2
        levels = np.rint(np.log2(sizes.max(1) / CELLS_PER_BOX)).astype(int).tolist()
        return list(map(BoxSample, sampled.frame_indices.tolist(), levels, centers, sizes))

    def _hash_cell(self, frame_index: int, level: int, cell: tuple[int, ...]) -> list[bytes]:
        """Return one keyed hash for each of the video's two keys."""
        message = f"{frame_index} {level} {cell[0]} {cell[1]}".encode()
        keys = (self.content_key, self.first_frame_key)
        return [blake2b(message, digest_size=REGION_HASH_BYTES, key=key).digest() for key in keys]


@dataclass(frozen=True, kw_only=True, eq=False)
class Tracklet:
    """One person's trajectory in one video, with its best crops. It is stored as one sighting."""

    video_path: str
    name: str
    video_trajectory: VideoTrajectory
    embeddings: np.ndarray  # [crop count, embedding dim]
    thumbnails: list[bytes]  # one JPEG per crop
    salt: bytes = b""  # distinguishes it from an identical tracklet of another recording that had `video_path`

    @property
    def track_key(self) -> bytes:
        return self._digest[:TRACK_KEY_BYTES]

    @cached_property
    def crop_keys(self) -> list[bytes]:
        """One key per crop. A crop has no file to hash, so its key derives from the tracklet and its index."""
        return [compute_content_key(self._digest + bytes([crop_index])) for crop_index in range(len(self.thumbnails))]

    @cached_property
    def _digest(self) -> bytes:
        """Part of the file format: a repeated scan identifies stored and removed tracklets by it."""
        trajectory_bytes = self.video_trajectory.trajectory.to_array().tobytes()
        return blake2b(b"".join([self.name.encode(), trajectory_bytes, *self.thumbnails, self.salt])).digest()
