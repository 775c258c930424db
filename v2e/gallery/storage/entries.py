"""The inputs of `GalleryWriter`, and the hashes by which a gallery identifies images."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from hashlib import blake2b, sha256
from typing import NamedTuple, Self

import numpy as np

from v2e.io.recording_time import TimeSource
from v2e.utils.hashing import compute_file_sha256
from v2e.utils.paths import PathLike


class SourceKind(StrEnum):
    """The values are stored in the `kind` column of the `sources` table."""

    DIRECTORY = "folder"
    FILES = "files"  # images of one directory that were passed individually
    TABLE = "table"
    GALLERY = "gallery"
    VIDEO = "video"


class SourceOptions(NamedTuple):
    """The `camera` and `start` options of a source."""

    camera: str | None = None
    start_timestamp: float | None = None


class FileSignature(NamedTuple):
    """The `stat` fields that show, without reading a file, that it is unchanged."""

    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def from_path(cls, path: str) -> Self:
        stat = os.stat(path)
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


# The signature of an image that has no thumbnail. It matches no file, so the image is read again when it is available.
NO_THUMBNAIL_SIGNATURE = FileSignature(-1, 0, 0)


class ImageFeatures(NamedTuple):
    embedding: np.ndarray  # before camera adaptation
    thumbnail: bytes
    trajectory_blob: bytes = b""  # a serialized `VideoTrajectory`, for the first crop of a tracklet


@dataclass(slots=True)
class ImageEntry:
    """An image of a source, with its labels."""

    path: str
    camera: str | None = None
    time: float | None = None
    track: str | None = None
    track_key: bytes | None = None  # equal for the images of one track in one source
    file_signature: FileSignature = NO_THUMBNAIL_SIGNATURE
    key: bytes = b""  # the hash of the file's content
    time_source: TimeSource = TimeSource.UNKNOWN
    sighting_id: int | None = None  # of the stored sighting that the image joins


@dataclass
class SourceManifest:
    """The current content of one source."""

    path: str
    kind: SourceKind
    entries: list[ImageEntry]
    camera: str | None = None  # this and the next are the user's options for the whole source
    start_timestamp: float | None = None
    # If the source is another gallery: a lookup of its stored features by content key, and its tombstones.
    load_features: Callable[[list[bytes]], list[ImageFeatures | None]] | None = None
    tombstone_keys: list[bytes] = field(default_factory=list)
    video_keys: set[bytes] = field(default_factory=set)  # the content and first frame keys of that gallery's videos
    previous_path: str | None = None  # of a directory or a CSV that has moved


def convert_digest_to_key(sha256_digest: bytes) -> bytes:
    """Return the content key. It depends on only the first half of the digest, which is all that format 1 stored."""
    return blake2b(sha256_digest[:16], digest_size=16).digest()


def compute_content_key(content: bytes) -> bytes:
    return convert_digest_to_key(sha256(content).digest())


def compute_file_key(path: PathLike) -> bytes:
    return convert_digest_to_key(bytes.fromhex(compute_file_sha256(path)))


def compute_text_key(*parts: object) -> bytes:
    return blake2b(os.fsencode("\0".join(map(str, parts))), digest_size=8).digest()
