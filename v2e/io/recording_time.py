"""Infers when a video or an image was recorded, by checking its clocks against each other.

A naive `datetime` is a wall-clock time, which is local time unless another clock determines its zone.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from PIL import ExifTags, Image

from v2e.io.path_times import DAY, HOUR, MINUTE, SECOND, PathTime, get_stem, parse_image_path_time, parse_path_time
from v2e.io.telemetry import parse_telemetry_start, read_sidecar
from v2e.utils.timestamps import parse_datetime

TIME_TAGS = ("com.apple.quicktime.creationdate", "date_recorded", "creation_time", "date")  # in order of precedence
EXIF_TIME_TAGS = (
    (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
    (ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
)
# The only time in many TIFF files. An editor overwrites it, so a time in the file name takes precedence.
EXIF_EDIT_TIME_TAGS = ((ExifTags.Base.DateTime, ExifTags.Base.OffsetTime),)
MIN_TIMESTAMP = 1e9  # in 2001; an unset clock counts from 1904, 1970, 1980 or 2000
MIN_OVERFLOW_TIMESTAMP = 2_082_758_400  # in 2036, where a zero with the wrong epoch, 1904 or 1970, is decoded
TOLERANCE_SECONDS = 10  # between two clocks of one device, which are read at different stages of opening a file
TIMECODE_TOLERANCE_SECONDS = 120  # a 29.97 fps timecode drifts by up to 86 s in a day
ZONE_OFFSETS = tuple(
    hours * HOUR for hours in (*range(-11, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5, 12.75, 13.75)
)
GOPRO_NAME_PATTERN = re.compile(r"G(?:OPR|[HXLSP](?P<chapter>\d\d))\d{4}")
TIMECODE_PATTERN = re.compile(r"(?!00:00:00)([01]\d|2[0-3]):([0-5]\d):([0-5]\d)[:;.]\d+")


class TimeSource(StrEnum):
    """The origin of a sighting's time.

    Attributes:
        USER: the `start` argument, or a CSV.
        TELEMETRY: a drone's .SRT sidecar or subtitle track.
        METADATA: a container's or a stream's tag, a stream's own clock, or EXIF.
        FILENAME: the file's name or directories.
        MTIME: the file's modification time. This is an estimate, since copying a file may change it.
        UNKNOWN: the gallery was indexed before the origin was stored.
    """

    USER = "user"
    TELEMETRY = "telemetry"
    METADATA = "metadata"
    FILENAME = "filename"
    MTIME = "mtime"
    UNKNOWN = "unknown"


class RecordedTime(NamedTuple):
    timestamp: float
    source: TimeSource


@dataclass(frozen=True)
class VideoClues:
    """The data in a video file that bears on its start time."""

    container_tags: Mapping[str, str] = field(default_factory=dict)
    stream_tags: Sequence[Mapping[str, str]] = ()  # of all streams
    format_name: str = ""
    duration: float = 0
    stream_clock: float | None = None  # the video stream's first timestamp, in seconds
    subtitle_text: str = ""
    subtitle_offset: float = 0  # seconds from the first frame to `subtitle_text`

    def iter_tags(self) -> Iterator[tuple[str, str]]:
        """Yield each tag's lowercase name and its value, the container's first."""
        for tags in (self.container_tags, *self.stream_tags):
            yield from ((name.lower(), value) for name, value in tags.items())


class _Clock(NamedTuple):
    """A start time that a device wrote outside the container's tags."""

    time: datetime
    source: TimeSource
    resolution_seconds: int = SECOND


def infer_video_start(path: str, clues: VideoClues) -> RecordedTime:
    """Return the time of the first frame of the video, or the directory of frames, at `path`."""
    modified_start = os.path.getmtime(path) - clues.duration  # a recorder last writes a file at its end
    clock = _read_clock(path, clues, modified_start)
    tag_time = _read_tag_time(clues)
    if tag_time is None:
        return _choose_clock_or_mtime(clock, modified_start)
    tag_start = _correct_tag_time(tag_time, path, clues, modified_start)
    if clock is None or clock.resolution_seconds > MINUTE:
        return RecordedTime(tag_start, TimeSource.METADATA)
    if tag_time.utcoffset() and clock.source is TimeSource.FILENAME:  # an explicit zone survives editing and export
        return RecordedTime(tag_start, TimeSource.METADATA)
    if reconciled_time := _reconcile_clocks(clock, tag_time, clues):
        return reconciled_time
    # The two describe different events. An export or a conversion follows the recording, so the earlier one is right.
    clock_time = RecordedTime(clock.time.timestamp(), clock.source)
    is_clock_preferred = (_is_reset_time(clock.time), clock_time.timestamp) < (_is_reset_time(tag_time), tag_start)
    if is_clock_preferred or clock.source is not TimeSource.FILENAME:  # neither rewrites telemetry or a stream's clock
        return clock_time
    return RecordedTime(tag_start, TimeSource.METADATA)


def infer_image_time(path: str, exif: Image.Exif | None, modified_timestamp: float | None = None) -> RecordedTime:
    """Return the capture time of the image at `path`, whose EXIF data is `exif`."""
    exif_timestamp = _read_exif_timestamp(exif, EXIF_TIME_TAGS)
    if exif_timestamp is not None:
        return RecordedTime(exif_timestamp, TimeSource.METADATA)
    if modified_timestamp is None:
        modified_timestamp = os.path.getmtime(path)
    clock = _create_path_clock(parse_image_path_time(path), modified_timestamp)
    edit_timestamp = _read_exif_timestamp(exif, EXIF_EDIT_TIME_TAGS)
    if edit_timestamp and (clock is None or clock.resolution_seconds > MINUTE):
        return RecordedTime(edit_timestamp, TimeSource.METADATA)
    return _choose_clock_or_mtime(clock, modified_timestamp)


def _read_exif_timestamp(exif: Image.Exif | None, tag_pairs: Sequence[tuple[int, int]]) -> float | None:
    """Return the first valid time among `tag_pairs`, each of a time tag and its UTC offset tag."""
    if not exif:
        return None
    tags: dict[int, object] = {}
    with suppress(Exception):  # Pillow raises many exception types for a malformed directory
        tags.update({tag: exif.get(tag) for tag_pair in tag_pairs for tag in tag_pair})
        tags.update(exif.get_ifd(ExifTags.IFD.Exif))
    for time_tag, offset_tag in tag_pairs:
        time_text, offset_text = (_decode_exif_text(tags.get(tag)) for tag in (time_tag, offset_tag))
        if capture_time := _parse_tag(time_text + offset_text) or _parse_tag(time_text):
            return capture_time.timestamp()
    return None


def _decode_exif_text(value: object) -> str:
    text = value.decode("ascii", "replace") if isinstance(value, bytes) else str(value or "")
    return text.partition("\0")[0].strip()


def _choose_clock_or_mtime(clock: _Clock | None, modified_start: float) -> RecordedTime:
    """Return `clock`, unless it is only a date or an hour, and `modified_start` is a time within that period."""
    if clock is None or (
        clock.resolution_seconds > MINUTE
        and TOLERANCE_SECONDS < modified_start - clock.time.timestamp() < clock.resolution_seconds
    ):
        return RecordedTime(modified_start, TimeSource.MTIME)
    return RecordedTime(clock.time.timestamp(), clock.source)


def _read_clock(path: str, clues: VideoClues, modified_start: float) -> _Clock | None:
    """Return the first that is set of: the telemetry's clock, the stream's clock, and the time in `path`."""
    for text, offset_seconds in ((read_sidecar(path), 0.0), (clues.subtitle_text, clues.subtitle_offset)):
        start_time = parse_telemetry_start(text, offset_seconds)
        if start_time and _is_plausible(start_time.timestamp()):
            return _Clock(start_time, TimeSource.TELEMETRY)
    if clues.format_name == "dhav" and clues.stream_clock and _is_plausible(clues.stream_clock):
        # FFmpeg converts Dahua's wall-clock time as if it were UTC.
        return _Clock(datetime.fromtimestamp(clues.stream_clock, UTC).replace(tzinfo=None), TimeSource.METADATA)
    return _create_path_clock(parse_path_time(path), modified_start)


def _create_path_clock(path_time: PathTime | None, modified_start: float) -> _Clock | None:
    if path_time is None or not _is_plausible(path_time.time.timestamp()):
        return None
    start_time = path_time.time
    if _is_local_time(start_time, modified_start):
        start_time = start_time.replace(tzinfo=None)
    return _Clock(start_time, TimeSource.FILENAME, path_time.resolution_seconds)


def _read_tag_time(clues: VideoClues) -> datetime | None:
    """Return the first valid time in `TIME_TAGS`, or the first with a nonzero UTC offset if any has one."""
    tag_times = [
        tag_time
        for time_tag in TIME_TAGS
        for name, value in clues.iter_tags()
        if name.partition("-")[0] == time_tag  # a name may end in a language, as in date-eng
        for text in value.split(";")  # FFmpeg joins the values of a repeated tag
        if (tag_time := _parse_tag(text))
    ]
    return min(tag_times, key=lambda tag_time: not tag_time.utcoffset(), default=None)


def _parse_tag(text: str) -> datetime | None:
    if ":" in text:  # a date or a year alone is not a recording's time
        with suppress(ValueError, OverflowError, OSError):
            tag_time = parse_datetime(text.strip("\0 "))
            if _is_plausible(tag_time.timestamp()):
                return tag_time
    return None


def _correct_tag_time(tag_time: datetime, path: str, clues: VideoClues, modified_start: float) -> float:
    """Return the start timestamp that `tag_time` implies, given the conventions of the device that wrote it."""
    if tag_time.utcoffset():
        return tag_time.timestamp()
    if _is_android(clues):
        return tag_time.timestamp() - clues.duration
    gopro_match = GOPRO_NAME_PATTERN.fullmatch(get_stem(path))
    if gopro_match or any("gopro" in value.lower() for name, value in clues.iter_tags() if _is_device_tag(name)):
        return _correct_gopro_time(tag_time, clues, is_chapter=bool(gopro_match and gopro_match["chapter"]))
    return (tag_time.replace(tzinfo=None) if _is_local_time(tag_time, modified_start) else tag_time).timestamp()


def _correct_gopro_time(tag_time: datetime, clues: VideoClues, is_chapter: bool) -> float:
    """Read `tag_time` as local time, unless the timecode, which is the local time of day, contradicts that."""
    local_time = tag_time.replace(tzinfo=None)
    timecode = next((value for name, value in clues.iter_tags() if name == "timecode"), "")
    if match := TIMECODE_PATTERN.fullmatch(timecode):
        timecode_time = local_time.replace(hour=int(match[1]), minute=int(match[2]), second=int(match[3]))
        difference = ((timecode_time - local_time).total_seconds() + DAY / 2) % DAY - DAY / 2
        if abs(difference) > TIMECODE_TOLERANCE_SECONDS:
            if any(abs(difference - offset) <= TIMECODE_TOLERANCE_SECONDS for offset in ZONE_OFFSETS):
                return tag_time.timestamp()  # recent firmware writes UTC
            if is_chapter:  # all chapters of a recording may have the first one's tag
                local_time += timedelta(seconds=difference)
    return local_time.timestamp()


def _reconcile_clocks(clock: _Clock, tag_time: datetime, clues: VideoClues) -> RecordedTime | None:
    """Return the start if `tag_time` is the start or the end of the recording that starts at `clock`, in some zone.

    The hypotheses are tried from the most to the least common, since a duration of an hour resembles a zone.
    """
    tolerance = TOLERANCE_SECONDS + clock.resolution_seconds
    clock_timestamp = clock.time.timestamp()
    hypotheses = [(clock_timestamp, clock_timestamp)]  # the start as the tag would state it, and the true start
    if clock.time.tzinfo is None:
        utc_reading = clock.time.replace(tzinfo=UTC).timestamp()
        hypotheses.append((utc_reading, clock_timestamp))  # local time labeled as UTC
        if tag_time.tzinfo is not None:  # recorded in another zone
            hypotheses += [(utc_reading - offset, utc_reading - offset) for offset in ZONE_OFFSETS]
    tag_delays = (clues.duration,) if _is_android(clues) else (0, clues.duration)
    for group in (hypotheses[:1], hypotheses[1:2], hypotheses[2:]):
        for delay in tag_delays:
            for stated_start, start in group:
                error = tag_time.timestamp() - delay - stated_start
                if abs(error) > tolerance:
                    continue
                # A tag that is correct as it stands is more precise than a name, unless it may be the end.
                is_tag_start = delay == 0 and stated_start == start and abs(error) <= abs(error - clues.duration)
                if is_tag_start and clock.source is TimeSource.FILENAME:
                    return RecordedTime(tag_time.timestamp(), TimeSource.METADATA)
                return RecordedTime(start, clock.source)
    return None


def _is_android(clues: VideoClues) -> bool:
    """Return whether Android's muxer wrote the file. It sets creation_time when the recording ends."""
    return any(name.startswith("com.android.") for name, _ in clues.iter_tags())


def _is_device_tag(name: str) -> bool:
    return name.endswith(("handler_name", "encoder", "make", "model", "firmware"))


def _is_local_time(start_time: datetime, modified_start: float) -> bool:
    """Return whether the modification time shows that `start_time` is local time, whichever zone it states."""
    return abs(start_time.replace(tzinfo=None).timestamp() - modified_start) <= TOLERANCE_SECONDS


def _is_plausible(timestamp: float) -> bool:
    return MIN_TIMESTAMP < timestamp < max(MIN_OVERFLOW_TIMESTAMP, time.time() + DAY)


def _is_reset_time(start_time: datetime) -> bool:
    """Return whether `start_time` is in the first hour of a year, where a clock restarts after losing power."""
    return (start_time.month, start_time.day, start_time.hour) == (1, 1, 0)
