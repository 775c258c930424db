"""The cameras of a gallery, which `Gallery.list_cameras` returns and `v2e cameras` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from v2e.errors import format_truncated_list
from v2e.gallery.ingest.video_identity import get_inferred_camera
from v2e.gallery.storage.store import GalleryStore
from v2e.io.recording_time import TimeSource
from v2e.utils.plurals import format_count
from v2e.utils.timestamps import to_local_datetime

MAX_PERIOD_GAP_SECONDS = 600
MAX_PRINTED_ITEMS = 10
MAX_OVERVIEW_PERIODS = 3


@dataclass(frozen=True)
class RecordingPeriod:
    """A time range that a camera's videos and images cover, with no gap over ten minutes.

    Attributes:
        time: its start.
        until: its end.
        is_estimated: whether any of its times is guessed from a file's modification time.
    """

    time: datetime
    until: datetime
    is_estimated: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, with ISO 8601 times."""
        return asdict(self) | {"time": self.time.isoformat(), "until": self.until.isoformat()}

    def __str__(self) -> str:
        start_text, end_text = (f"{time:%Y-%m-%d %H:%M:%S}" for time in (self.time, self.until))
        if end_text != start_text:
            start_text += f" to {end_text.removeprefix(f'{self.time:%Y-%m-%d} ')}"
        return f"{start_text} (estimated)" if self.is_estimated else start_text


@dataclass(frozen=True, kw_only=True)
class CameraSummary:
    """One camera of a gallery. `print` shows all its fields.

    Attributes:
        name: the camera's name, or None for the sightings that have no camera.
        sighting_count: the number of sightings.
        clock_offset: the seconds that are added to its recorded times. `periods` includes them.
        rotation: the clockwise rotation of its frames and images, in degrees.
        sources: the number of sightings by source path. One that spans several videos counts for the first.
        assigned_paths: the files and directories that the user has assigned to it.
        periods: when it recorded, in chronological order.
        time_sources: the number of sightings by `Sighting.time_source`.
    """

    name: str | None
    sighting_count: int
    clock_offset: float
    rotation: int
    sources: dict[str, int]
    assigned_paths: list[str]
    periods: list[RecordingPeriod]
    time_sources: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `v2e cameras` prints for one camera."""
        return {
            "name": self.name,
            "sightings": self.sighting_count,
            "clock_offset": self.clock_offset,
            "rotation": self.rotation,
            "sources": dict(self.sources),
            "assigned_paths": list(self.assigned_paths),
            "periods": [period.to_dict() for period in self.periods],
            "time_sources": dict(self.time_sources),
        }

    def format_overview(self) -> str:
        """Return one line with the name, the sighting count, the first periods and the time sources."""
        parts = [self._format_heading(), format_truncated_list(self.periods, MAX_OVERVIEW_PERIODS)]
        if self.time_sources:
            parts.append(f"times from {', '.join(self.time_sources)}")
        return "; ".join(filter(None, parts))

    def __str__(self) -> str:
        time_sources = ", ".join(f"{name} ({count:,})" for name, count in self.time_sources.items())
        items_by_label = {
            "Times from": [time_sources] if time_sources else [],
            "Periods": list(map(str, self.periods)),
            "Sources": [f"{path} ({count:,})" for path, count in self.sources.items()],
            "Assigned": self.assigned_paths,
        }
        lines = [self._format_heading()]
        for label, items in items_by_label.items():
            omitted_count = len(items) - MAX_PRINTED_ITEMS
            if omitted_count > 0:
                items = [*items[:MAX_PRINTED_ITEMS], f"and {omitted_count:,} more, which the JSON output lists"]
            lines += [f"  {'' if index else label:<12}{item}" for index, item in enumerate(items)]
        return "\n".join(lines)

    def _format_heading(self) -> str:
        parts = [format_count(self.sighting_count, "sighting"), format_count(len(self.sources), "source")]
        if self.clock_offset:
            parts.append(f"clock offset {self.clock_offset:+.15g} s")
        if self.rotation:
            parts.append(f"rotated by {self.rotation} degrees")
        return f"{self.name or '(none)'}: {', '.join(parts)}"


class _Interval(NamedTuple):
    start_timestamp: float
    end_timestamp: float
    is_estimated: bool


@dataclass
class _CameraContent:
    sources: Counter[str] = field(default_factory=Counter)
    time_sources: Counter[str] = field(default_factory=Counter)
    assigned_paths: list[str] = field(default_factory=list)
    intervals: list[_Interval] = field(default_factory=list)

    def add_interval(self, path: str, time_source: str, sighting_count: int, start: float, end: float) -> None:
        self.sources[path] += sighting_count
        self.time_sources[str(time_source)] += sighting_count
        self.intervals.append(_Interval(start, end, time_source == TimeSource.MTIME))


def summarize_cameras(store: GalleryStore) -> list[CameraSummary]:
    """Return every camera that has a sighting, a video or an assigned path, in order of name."""
    settings = store.camera_settings
    sources = settings.get_sources_by_id()
    content_by_camera: defaultdict[str | None, _CameraContent] = defaultdict(_CameraContent)
    camera_by_source_id = {}
    for group in settings.labels.list_sighting_groups(MAX_PERIOD_GAP_SECONDS):
        camera, source_id, time_source, sighting_count, start, end = group
        content_by_camera[camera].add_interval(sources[source_id].path, time_source, sighting_count, start, end)
        camera_by_source_id[source_id] = camera
    for video in store.list_videos():
        source_id, path, _, record = video
        camera = camera_by_source_id.get(source_id) or settings.resolve_camera(
            path, get_inferred_camera(video), sources[source_id].camera
        )
        start = record.start_timestamp + settings.get_clock_offset(camera)
        end = start + max(record.duration, record.seconds_read)
        content_by_camera[camera].add_interval(path, record.time_source, 0, start, end)
    for path, rule in sorted(settings.rule_by_path.items()):
        content_by_camera[rule.camera].assigned_paths.append(path)
    return [
        CameraSummary(
            name=name,
            sighting_count=content.sources.total(),
            clock_offset=settings.get_correction(name).clock_offset,
            rotation=settings.get_rotation(name),
            sources=dict(sorted(content.sources.items())),
            assigned_paths=content.assigned_paths,
            periods=_merge_intervals(content.intervals),
            time_sources=dict(content.time_sources.most_common()),
        )
        for name, content in sorted(content_by_camera.items(), key=lambda item: (item[0] is None, item[0]))
    ]


def _merge_intervals(intervals: Iterable[_Interval]) -> list[RecordingPeriod]:
    merged: list[_Interval] = []
    for interval in sorted(intervals):
        if merged and interval.start_timestamp - merged[-1].end_timestamp <= MAX_PERIOD_GAP_SECONDS:
            start, end, is_estimated = merged.pop()
            interval = _Interval(start, max(end, interval.end_timestamp), is_estimated or interval.is_estimated)
        merged.append(interval)
    return [
        RecordingPeriod(to_local_datetime(start), to_local_datetime(end), is_estimated)
        for start, end, is_estimated in merged
    ]
