"""Sightings, which a gallery stores, and hits, which a search returns."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from itertools import product
from typing import Any

import numpy as np

from v2e.errors import NotFoundError
from v2e.io.recording_time import TimeSource
from v2e.io.serializer import Serializer
from v2e.structures.boxes import convert_to_xyxy
from v2e.utils.timestamps import format_video_offset


class SightingNotFoundError(NotFoundError):
    """The gallery has no sighting with the requested id."""


class DistanceType(StrEnum):
    """What `Hit.distance` measures. Lower is closer, and distances of different types are not comparable."""

    COSINE = "cosine"  # 1 - the cosine similarity of two embeddings
    RERANKED = "reranked"  # the k-reciprocal re-ranking distance
    COSINE_WITH_TEXT = "cosine_with_text"  # COSINE plus a penalty for the mismatch with a description
    RERANKED_WITH_TEXT = "reranked_with_text"  # RERANKED plus the same penalty
    TEXT = "text"  # 1 - the text encoder's score; only its order is meaningful
    ATTRIBUTES = "attributes"  # the negative log-likelihood of the description


@dataclass(frozen=True, kw_only=True)
class VideoSegment:
    """The part of a sighting that lies in one video.

    Attributes:
        path: the video.
        time: the time of the first frame.
        until: the time of the last frame.
        start: the offset of the first frame in the video, in seconds.
        end: the offset of the last frame, likewise.
        boxes: float [N, 5] of frame index (from 1), left, top, width and height.
    """

    path: str
    time: datetime
    until: datetime
    start: float
    end: float
    boxes: np.ndarray = field(compare=False, repr=False)

    def cooccurs_with(self, other: "VideoSegment") -> bool:
        """Return whether this segment and `other` have disjoint boxes in one frame."""
        # Recordings that had one path at different times do not overlap in time.
        if self.path != other.path or self.until < other.time or other.until < self.time:
            return False
        _, rows, other_rows = np.intersect1d(self.boxes[:, 0], other.boxes[:, 0], return_indices=True)
        boxes = self.boxes[rows, 1:]
        other_boxes = other.boxes[other_rows, 1:]
        # Fragments of one person's track may overlap in time, but then their boxes overlap too.
        offsets: np.ndarray = boxes[:, :2] - other_boxes[:, :2]
        sizes: np.ndarray = np.maximum(boxes[:, 2:], other_boxes[:, 2:])
        return bool((abs(offsets) > sizes).any())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, with ISO 8601 times and without `boxes`."""
        return SEGMENT_SERIALIZER.to_dict(self) | {"time": self.time.isoformat(), "until": self.until.isoformat()}


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """One appearance of a person in a gallery: a track, or a single image.

    A track continues across a camera's consecutive videos, with one segment in each. `path`, `source`, `start`, `end`
    and `boxes` are then those of the first segment, while `time` and `until` span all of them.

    Attributes:
        id: a number that is never reused within the gallery. If two sightings are joined, both ids find the result.
        path: the image or the video. For a track of images, the one that is most similar to their mean embedding.
        source: the path of the source that it was indexed from.
        camera: the camera's name, if known.
        time: the time of the first image.
        until: the time of the last image.
        track: the track's name, or None for a single image.
        pictures: the number of images.
        start: the offset of the first frame in the video, in seconds. None unless the sighting is from a video.
        end: the offset of the last frame, likewise.
        boxes: float [N, 5] of frame index (from 1), left, top, width and height. None unless from a video.
        time_source: where `time` came from: "user", "telemetry", "metadata", "filename", "mtime" or "unknown".
        segments: the part in each video, in time order. Empty unless from a video.
    """

    id: int
    path: str
    source: str
    camera: str | None
    time: datetime
    until: datetime
    track: str | None = None
    pictures: int = 1
    start: float | None = None
    end: float | None = None
    boxes: np.ndarray | None = field(default=None, compare=False, repr=False)
    time_source: TimeSource = TimeSource.UNKNOWN
    segments: tuple[VideoSegment, ...] = field(default=(), repr=False)

    @property
    def is_time_estimated(self) -> bool:
        """Whether `time` is a guess from the file's modification time."""
        return self.time_source == TimeSource.MTIME

    @property
    def frame_indices(self) -> np.ndarray | None:
        """Int [N]: the frame of each box, counted from 1 as in `boxes`. None unless the sighting is from a video."""
        return None if self.boxes is None else self.boxes[:, 0].astype(int)

    @property
    def boxes_xyxy(self) -> np.ndarray | None:
        """Float [N, 4] of left, top, right and bottom, as `Model.embed` takes them. None unless from a video."""
        return None if self.boxes is None else convert_to_xyxy(self.boxes[:, 1:])

    @property
    def video_interval(self) -> str | None:
        """`start` and `end` as text, such as "0:01 to 0:03". None unless the sighting is from a video."""
        if self.start is None or self.end is None:
            return None
        interval = f"{format_video_offset(self.start)} to {format_video_offset(self.end)}"
        return f"{interval} in the first of {len(self.segments)} files" if len(self.segments) > 1 else interval

    @property
    def caption(self) -> str:
        """The camera, the time, and the video interval or track name, as one line of text."""
        track_text = self.video_interval or (self.track and f"track {self.track}")
        time_text = f"{self.time:%Y-%m-%d %H:%M:%S}{' (estimated)' if self.is_time_estimated else ''}"
        return ", ".join(filter(None, (self.camera, time_text, track_text)))

    def cooccurs_with(self, other: "Sighting") -> bool:
        """Return whether this sighting and `other` have disjoint boxes in one frame, and so are different people."""
        pairs = product(self._list_segments(), other._list_segments())
        return self.id != other.id and any(first.cooccurs_with(second) for first, second in pairs)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, with ISO 8601 times and without `boxes` or `distance_type`."""
        serializer = next(SERIALIZERS[base] for base in type(self).__mro__ if base in SERIALIZERS)
        return serializer.to_dict(self) | {
            "time": self.time.isoformat(),
            "until": self.until.isoformat(),
            "time_source": str(self.time_source),
            "segments": [segment.to_dict() for segment in self.segments],
        }

    def _list_segments(self) -> tuple[VideoSegment, ...]:
        """Return `segments`, or the only segment of a sighting that was constructed with `boxes` alone."""
        if self.segments or self.boxes is None:
            return self.segments
        start, end = self.start or 0, self.end or 0
        return (VideoSegment(path=self.path, time=self.time, until=self.until, start=start, end=end, boxes=self.boxes),)


@dataclass(frozen=True, kw_only=True)
class Hit(Sighting):
    """A sighting that a search returned. Both match decisions are None if no threshold applies to the query.

    Attributes:
        distance: the distance to the query. Lower is closer.
        distance_type: what `distance` measures.
        same_person: whether it passes the 1% false match rate, corrected for the number of identities searched.
        looks_alike: whether it is closer than 99% of single impostor pairs.
    """

    distance: float
    distance_type: DistanceType = DistanceType.COSINE
    same_person: bool | None = None
    looks_alike: bool | None = None

    @property
    def match_label(self) -> str:
        """The match decisions as reports show them: "same", "maybe" or ""."""
        if self.same_person:
            return "same"
        return "maybe" if self.looks_alike else ""


@dataclass(frozen=True, kw_only=True)
class DescriptionHit(Hit):
    """A hit of `Gallery.describe`. Both dicts are empty if the gallery's model has a text encoder.

    Attributes:
        agrees: for each term of the description, whether it agrees with the sighting's most probable attributes.
        probabilities: for each term, the probability that the sighting satisfies it.
    """

    agrees: dict[str, bool]
    probabilities: dict[str, float]


SEGMENT_SERIALIZER = Serializer(
    VideoSegment, path="path", time="time", until="until", start="start", end="end", boxes=None
)
SIGHTING_SERIALIZER = Serializer(
    Sighting,
    id="id",
    path="path",
    source="source",
    camera="camera",
    time="time",
    until="until",
    track="track",
    pictures="pictures",
    start="start",
    end="end",
    boxes=None,
    time_source="time_source",
    segments="segments",
)
HIT_SERIALIZER = SIGHTING_SERIALIZER.extend(
    Hit, distance="distance", distance_type=None, same_person="same_person", looks_alike="looks_alike"
)
SERIALIZERS: dict[type, Serializer[Any]] = {
    Sighting: SIGHTING_SERIALIZER,
    Hit: HIT_SERIALIZER,
    DescriptionHit: HIT_SERIALIZER.extend(DescriptionHit, agrees="agrees", probabilities="probabilities"),
}
