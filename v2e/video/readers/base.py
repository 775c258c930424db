"""The interface that video files and frame directories share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from v2e.io.recording_time import RecordedTime, TimeSource
from v2e.video.readers.geometry import FrameGeometry

Size = tuple[int, int]  # width and height
MAX_PREFIX_LENGTH = 750
TIME_TOLERANCE = 0.01  # seconds by which a frame may precede the time at which periodic work is due


class FramePosition(NamedTuple):
    """A frame's position in its video, from which reading can resume. The scan state stores the fields in order."""

    frame_index: int  # counted from 1
    seconds: float  # since the first frame
    pts: int | None = None  # the container's timestamp, shifted to continue across clock resets
    corrupt_count: int = 0  # of earlier frames that could not be decoded


@dataclass
class Frame:
    """A decoded frame. Most frames are skipped, so the conversion to RGB is lazy."""

    position: FramePosition
    size: Size
    get_resized: Callable[[Size], np.ndarray]  # upright uint8 RGB [H, W, 3], with square pixels, in SDR
    follows_discontinuity: bool = False  # a timestamp jump, a joined file or a change of size precedes it
    geometry: FrameGeometry = FrameGeometry(1, 1)  # noqa: RUF009  # immutable; the default maps each box to itself

    @cached_property
    def pixels(self) -> np.ndarray:
        return self.get_resized(self.size)


class VideoSource(ABC):
    """A video source. The constructor decodes the first frame, so an unreadable source fails early."""

    path: str
    size: Size  # of the first frame
    first_frame: Frame
    uses_frame_rate = True  # whether the times follow from a frame rate, and not from the file's timestamps alone
    warning: str | None = None  # describes what could not be read; set when `read_frames` is exhausted

    @cached_property
    def duration(self) -> float:
        """The duration in seconds."""
        return self._compute_duration()

    @cached_property
    def start_time(self) -> RecordedTime:
        """The Unix time of the first frame, and where it came from."""
        return self._infer_start_time()

    @property
    def start_timestamp(self) -> float:
        """The Unix time of the first frame."""
        return self.start_time.timestamp

    @property
    def is_start_estimated(self) -> bool:
        """Whether `start_time` comes from the file's modification time."""
        return self.start_time.source is TimeSource.MTIME

    @abstractmethod
    def read_frames(self, after: FramePosition | None = None) -> Iterator[Frame]:
        """Yield the frames that follow `after`, or all frames."""

    @abstractmethod
    def seek_frames(self, seconds: float) -> Iterator[Frame]:
        """Yield the frames from `seconds` on, without decoding all earlier ones. Their `frame_index` is undefined."""

    @abstractmethod
    def compute_content_key(self) -> bytes:
        """Return a 16-byte hash that is equal for copies of the source."""

    @abstractmethod
    def compute_recording_key(self) -> bytes:
        """Return a 16-byte hash of the unconverted first frame, which is constant while a recording grows or moves."""

    def compute_prefix_key(self) -> bytes:
        """Return a 16-byte key of the first `MAX_PREFIX_LENGTH` encoded frames, for `has_prefix`."""
        # The last packet of a growing file may be incomplete.
        checksums = self._list_frame_checksums(MAX_PREFIX_LENGTH + 1)
        return _compute_prefix_key(checksums[:-1] or checksums)

    def has_prefix(self, prefix_key: bytes) -> bool:
        """Return whether the source begins with the frames from which `compute_prefix_key` computed `prefix_key`."""
        return _compute_prefix_key(self._list_frame_checksums(int.from_bytes(prefix_key[:2]))) == prefix_key

    def compute_first_frame_key(self, path: str | None = None) -> bytes:
        """Return the 16-byte hash of a path, by default `self.path`, and the first frame that formats 1 and 2 store."""
        digest = blake2b((path or self.path).encode(errors="replace"), digest_size=16)
        digest.update(self._get_legacy_pixels().tobytes())
        return digest.digest()

    @abstractmethod
    def _compute_duration(self) -> float: ...

    @abstractmethod
    def _infer_start_time(self) -> RecordedTime: ...

    @abstractmethod
    def _list_frame_checksums(self, max_count: int) -> list[int]: ...

    @abstractmethod
    def _get_legacy_pixels(self) -> np.ndarray:
        """Return the first frame as gallery formats 1 and 2 converted it."""


def _compute_prefix_key(checksums: list[int]) -> bytes:
    return len(checksums).to_bytes(2) + blake2b(np.array(checksums, "<u8").tobytes(), digest_size=14).digest()
