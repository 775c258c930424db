"""The stored state of an indexed video, which keeps an unchanged video from being scanned again."""

import json
import os
from dataclasses import dataclass, field

from v2e.errors import V2EError
from v2e.gallery.storage.entries import FileSignature
from v2e.io.recording_time import TimeSource
from v2e.io.serializer import Serializer
from v2e.video.readers.base import VideoSource
from v2e.video.readers.factory import open_video
from v2e.video.readers.geometry import FrameGeometry

DURATION_TOLERANCE_SECONDS = 1
START_TOLERANCE_SECONDS = 5
EMBEDDED_TIME_SOURCES = (TimeSource.METADATA, TimeSource.TELEMETRY)


@dataclass(kw_only=True)
class VideoRecord:
    file_signature: list[int]  # the fields of a `FileSignature`; empty for a frame directory
    content_key: str  # hexadecimal
    first_frame_key: str  # hexadecimal; constant from the first scan on, since tombstones refer to it
    file_start_timestamp: float  # the start time according to the file
    start_timestamp: float  # the start time that its sightings' times count from, before the camera's clock offset
    duration: float
    tracks_path: str | None = None  # the user's MOT file
    tracks_digest: str | None = None
    detector: str | None = None
    fps: float | None = None
    seconds_read: float = 0
    is_finished: bool = False
    is_restoring: bool = False  # whether the unfinished scan deletes the tombstones of its tracks
    problems: list[str] = field(default_factory=list)  # the scan's warnings
    # Format 2 stored none of the following.
    recording_key: str | None = None  # hexadecimal; see `VideoSource.compute_recording_key`
    prefix_key: str | None = None  # hexadecimal; see `VideoSource.compute_prefix_key`
    file_time_source: str = TimeSource.UNKNOWN  # of `file_start_timestamp`
    time_source: str = TimeSource.UNKNOWN  # of `start_timestamp`
    inferred_camera: str | None = None  # from the path at which it was first indexed
    geometry: FrameGeometry | None = None  # of the first frame, in the latest scan
    earlier_geometries: list[FrameGeometry] = field(default_factory=list)  # those of earlier scans that differ
    last_superseded_id: int | None = None  # the highest id among its sightings when the latest scan began

    @property
    def rotation(self) -> int:
        """The camera's rotation in the latest scan, in clockwise degrees."""
        return self.geometry.rotation if self.geometry else 0

    @property
    def scanned_duration(self) -> float:
        return max(self.duration, self.seconds_read)

    def is_recording(self, video: VideoSource, stored_path: str, content_key: str | None = None) -> bool:
        """Return whether `video` is this recording, possibly moved or extended since it was at `stored_path`."""
        if (content_key or video.compute_content_key().hex()) == self.content_key:
            return True
        if self.prefix_key is None:
            has_same_start = video.compute_first_frame_key(stored_path).hex() == self.first_frame_key
        else:
            has_same_start = video.has_prefix(bytes.fromhex(self.prefix_key))
        if not has_same_start:
            return False
        growth_seconds = video.duration - self.duration
        if growth_seconds < -DURATION_TOLERANCE_SECONDS:
            return False
        # Different recordings can start alike, for example with black frames.
        has_two_clocks = {self.file_time_source, video.start_time.source} <= set(EMBEDDED_TIME_SOURCES)
        shift_seconds = abs(video.start_timestamp - self.file_start_timestamp)
        return not has_two_clocks or shift_seconds <= growth_seconds + START_TOLERANCE_SECONDS

    def is_recording_at(self, path: str) -> bool:
        """Return whether `path` is readable and has this recording."""
        try:
            is_untouched = self.file_signature and read_file_signature(path) == self.file_signature
            return bool(is_untouched) or self.is_recording(open_video(path, self.fps), path)
        except (V2EError, OSError):
            return False

    def to_json(self) -> str:
        """Keys that format 3 added are omitted while they have no value."""
        values = VIDEO_RECORD_SERIALIZER.to_dict(self)
        unset_keys = {key for key in FORMAT_3_KEYS if values[key] in (None, [], TimeSource.UNKNOWN)}
        return json.dumps({key: value for key, value in values.items() if key not in unset_keys})

    @classmethod
    def from_json(cls, text: str) -> "VideoRecord":
        record = VIDEO_RECORD_SERIALIZER.from_dict(json.loads(text))
        record.geometry = record.geometry and FrameGeometry(*record.geometry)
        record.earlier_geometries = [FrameGeometry(*geometry) for geometry in record.earlier_geometries]
        return record


def read_file_signature(path: str) -> list[int]:
    """Return the value of `VideoRecord.file_signature` for the video or frame directory at `path`."""
    return [] if os.path.isdir(path) else list(FileSignature.from_path(path))


FORMAT_3_KEYS = (
    *("recording_key", "prefix_key", "own_time_source", "time_source", "inferred_camera"),
    *("geometry", "earlier_geometries", "last_superseded_id"),
)
VIDEO_RECORD_SERIALIZER = Serializer(
    VideoRecord,
    file_signature="stamp",
    content_key="content_key",
    first_frame_key="opening_key",
    file_start_timestamp="own_clock",
    start_timestamp="clock",
    duration="duration",
    tracks_path="tracks",
    tracks_digest="tracks_digest",
    detector="detector",
    fps="fps",
    seconds_read="seconds_read",
    is_finished="is_finished",
    is_restoring="is_restoring",
    problems="problems",
    recording_key="recording_key",
    prefix_key="prefix_key",
    file_time_source="own_time_source",
    time_source="time_source",
    inferred_camera="inferred_camera",
    geometry="geometry",
    earlier_geometries="earlier_geometries",
    last_superseded_id="last_superseded_id",
)
