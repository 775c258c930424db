"""Row types, and the encodings of column values."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v2e.gallery.storage.entries import FileSignature
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord


class ImageRow(NamedTuple):
    """A row of the `pictures` table, followed by the labels of its sighting."""

    directory_id: int
    name_key: bytes
    key: bytes  # the hash of the image's content
    sighting_id: int
    content_id: int
    time: float
    size: int
    mtime_ns: int
    ctime_ns: int
    source_id: int  # for a crop, that of its own video
    source_kind: str
    camera: str | None
    track_key: bytes | None
    time_source: str  # a `TimeSource` value

    @property
    def primary_key(self) -> tuple[int, bytes, bytes]:
        return self.directory_id, self.name_key, self.key

    @property
    def file_signature(self) -> FileSignature:
        return FileSignature(self.size, self.mtime_ns, self.ctime_ns)


class StoredSegment(NamedTuple):
    """The part of a sighting that lies in one video."""

    sighting_id: int
    source_id: int
    key: bytes | None  # of its tracklet; None if it was merged from another gallery, or is read from format 2
    path: str
    time: float
    is_superseded: bool
    video_trajectory: VideoTrajectory

    @property
    def until(self) -> float:
        return self.time + self.video_trajectory.end_seconds - self.video_trajectory.start_seconds


class StoredVideo(NamedTuple):
    source_id: int
    path: str
    is_replaced: bool  # whether another recording has taken `path`
    record: VideoRecord


def encode_path(path: str) -> bytes:
    return os.fsencode(path.replace(os.sep, "/"))


def decode_embeddings(blobs: Sequence[bytes]) -> np.ndarray:
    """Return a float32 array with one row per blob."""
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
