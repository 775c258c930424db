"""Lists the content of sources: images, videos, directories of either, CSV files and other galleries."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from v2e.errors import InvalidArgumentError, V2EError, format_truncated_list
from v2e.gallery.ingest.csv_source import scan_csv
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage.directory import is_gallery
from v2e.gallery.storage.entries import ImageEntry, ImageFeatures, SourceKind, SourceManifest, SourceOptions
from v2e.inference.threshold_validity import is_frame_size
from v2e.io.camera_inference import infer_camera_from_names, infer_camera_from_path
from v2e.io.images import IMAGE_EXTENSIONS, UnreadableImageError, get_image_size, read_capture_time
from v2e.io.listing import list_files
from v2e.io.recording_time import RecordedTime, TimeSource
from v2e.io.telemetry import SIDECAR_EXTENSIONS
from v2e.utils.paths import PathLike
from v2e.video.readers.factory import VIDEO_EXTENSIONS, is_mot_sequence, is_video_file
from v2e.video.readers.frame_directory import SEQUENCE_INFO_FILE

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt")
IMAGE_SIZE_SAMPLE_COUNT = 9
MAX_FRAME_ASPECT_RATIO = 1.8  # height / width, just above that of a phone's portrait video


class SourceError(V2EError):
    """A source is missing, empty or unreadable."""


class SourceScan(NamedTuple):
    manifests: list[SourceManifest]  # of the sources that exist and are not empty
    skipped: dict[str, str]  # the reason, by path, for each source or directory that cannot be indexed
    ignored: dict[str, str]  # the reason, by path, for each file or directory that is excluded by its name


class PreviousSource(NamedTuple):
    """A stored directory or CSV that has moved."""

    path: str
    options: SourceOptions
    cameras: list[str | None]  # of its sightings


def resolve_source_path(source: PathLike) -> str:
    """Return the absolute path of `source`. All symbolic links are resolved, except a final one to a file."""
    if not isinstance(source, (str, os.PathLike)):
        raise InvalidArgumentError(f"A gallery's source must be a path, got a {type(source).__name__}.")
    if not os.fspath(source):
        raise InvalidArgumentError("A gallery's source must be a non-empty path, got ''.")
    path = Path(source).expanduser()
    return str(path.resolve() if os.path.isdir(path) or not os.path.exists(path) else path.parent.resolve() / path.name)


@dataclass(kw_only=True)
class SourceScanner:
    """Builds the manifests of sources, without modifying the gallery."""

    gallery_directory: Path
    camera: str | None
    start_timestamp: float | None
    has_frame_rate: bool
    stored_options: Mapping[str, SourceOptions]  # by source path
    indexed_video_paths: Sequence[str]
    find_previous_source: Callable[[SourceManifest], PreviousSource | None] = lambda manifest: None
    _skipped: dict[str, str] = field(default_factory=dict, init=False)
    _ignored: dict[str, str] = field(default_factory=dict, init=False)

    def scan_sources(self, source_paths: Iterable[str]) -> SourceScan:
        self._skipped = {}
        self._ignored = {}
        manifests = []
        files_by_directory = defaultdict(list)
        for source in source_paths:
            if not os.path.exists(source):
                self._skipped[source] = f"{source} does not exist."
            # A format-1 gallery could share a directory with its images, which is then scanned as a plain directory.
            elif is_gallery(source) and source != str(self.gallery_directory):
                manifests += self._drop_empty(source, [_scan_gallery(source, self.camera)])
            elif is_video_file(source) or is_mot_sequence(source) or source in self.indexed_video_paths:
                manifests.append(self._create_video_manifest(source))
            elif os.path.isdir(source):
                manifests += self._drop_empty(source, self._scan_directory(source))
            elif source.lower().endswith(TABLE_EXTENSIONS):
                manifests += self._drop_empty(source, [self._scan_table(source)])
            else:
                files_by_directory[os.path.dirname(source)].append(source)
        for directory, paths in files_by_directory.items():
            if _are_whole_frames(paths):
                self._skip_whole_frames(directory)
                continue
            entries = [ImageEntry(path, self.camera or infer_camera_from_path(path)) for path in paths]
            manifests.append(SourceManifest(directory, SourceKind.FILES, entries, self.camera, self.start_timestamp))
        if self.start_timestamp is not None:
            for manifest in manifests:
                if manifest.kind in (SourceKind.DIRECTORY, SourceKind.FILES):
                    _shift_times(manifest.entries, self.start_timestamp)
        # A file that a directory's scan excludes is still indexed if it is a source itself, or if a CSV lists it.
        if self._ignored:
            for manifest in manifests:
                for path in (manifest.path, *(entry.path for entry in manifest.entries)):
                    self._ignored.pop(path, None)
        return SourceScan(manifests, self._skipped, self._ignored)

    def _resolve_options(self, source: str) -> SourceOptions:
        """Return this update's options, with the source's stored ones as defaults."""
        stored = self.stored_options.get(source, SourceOptions())
        start_timestamp = stored.start_timestamp if self.start_timestamp is None else self.start_timestamp
        return SourceOptions(self.camera or stored.camera, start_timestamp)

    def _scan_movable_source(
        self, source: str, default_camera: str, create_manifest: Callable[[SourceOptions], SourceManifest]
    ) -> SourceManifest:
        """Return the manifest of a directory or a CSV. One that has moved keeps its options and its camera."""
        manifest = create_manifest(self._resolve_options(source))
        previous = None if source in self.stored_options else self.find_previous_source(manifest)
        if previous is None:
            return manifest
        camera = self.camera or previous.options.camera
        if not camera and len(previous.cameras) == 1 and all(e.camera == default_camera for e in manifest.entries):
            camera = None if previous.cameras[0] == default_camera else previous.cameras[0]
        start_timestamp = previous.options.start_timestamp if self.start_timestamp is None else self.start_timestamp
        options = SourceOptions(camera, start_timestamp)
        if options != self._resolve_options(source):
            manifest = create_manifest(options)
        manifest.previous_path = previous.path
        return manifest

    def _scan_table(self, source: str) -> SourceManifest:
        default_camera = _decode_name(Path(source).stem)
        manifest = self._scan_movable_source(source, default_camera, lambda options: scan_csv(source, *options))
        for entry in manifest.entries:
            if entry.time is not None:
                entry.time_source = TimeSource.USER
        return manifest

    def _drop_empty(self, source: str, manifests: Iterable[SourceManifest]) -> list[SourceManifest]:
        """Return the non-empty `manifests`. If there are none, skip `source` for the first reason that they gave."""
        previous_skip_count = len(self._skipped)
        non_empty = [manifest for manifest in manifests if manifest.entries or manifest.kind == SourceKind.VIDEO]
        if not non_empty:
            reasons = list(self._skipped.values())[previous_skip_count:]
            ignored_paths = [path for path in self._ignored if path.startswith(os.path.join(source, ""))]
            names = [f"{os.path.relpath(path, source)} ({self._ignored[path]})" for path in ignored_paths]
            detail = f" It has only {format_truncated_list(names, 3)}." if names else ""
            reasons.append(f"There are no images or videos in {source}.{detail}")
            self._skipped.setdefault(source, reasons[0])
        return non_empty

    def _create_video_manifest(self, path: str) -> SourceManifest:
        return SourceManifest(path, SourceKind.VIDEO, [], *self._resolve_options(path))

    def _scan_directory(self, source: str) -> Iterator[SourceManifest]:
        """Yield a manifest for each video under `source`, then one for all its crops."""

        def skip_directory(error: OSError) -> None:
            self._skipped[error.filename] = f"Cannot list {error.filename}: {error.strerror}."

        extensions = (*IMAGE_EXTENSIONS, *VIDEO_EXTENSIONS, SEQUENCE_INFO_FILE)
        paths, ignored = list_files(source, extensions, skip_directory)
        sequence_directories = [os.path.dirname(path) for path in paths if os.path.basename(path) == SEQUENCE_INFO_FILE]
        sequence_prefixes = tuple(os.path.join(directory, "") for directory in sequence_directories)
        excluded_prefixes = (*sequence_prefixes, os.path.join(self.gallery_directory, ""))
        self._ignored |= {path: reason for path, reason in ignored.items() if not path.startswith(excluded_prefixes)}
        yield from map(self._create_video_manifest, sequence_directories)
        images_by_directory = defaultdict(list)
        for path in paths:
            if path.startswith(sequence_prefixes) or path.endswith(SEQUENCE_INFO_FILE):
                continue
            if path.lower().endswith(VIDEO_EXTENSIONS):
                for extension in SIDECAR_EXTENSIONS:  # read as the video's telemetry
                    self._ignored.pop(os.path.splitext(path)[0] + extension, None)
                yield self._create_video_manifest(path)
            else:
                images_by_directory[os.path.dirname(path)].append(path)
        crop_paths = []
        for directory, image_paths in images_by_directory.items():
            if directory in self.indexed_video_paths or (self.has_frame_rate and _have_one_frame_size(image_paths)):
                yield self._create_video_manifest(directory)
            elif _are_whole_frames(image_paths):
                self._skip_whole_frames(directory)
            else:
                crop_paths += image_paths
        create_manifest = partial(self._create_crop_manifest, source, sorted(crop_paths))
        yield self._scan_movable_source(source, _decode_name(os.path.basename(source)), create_manifest)

    def _create_crop_manifest(self, source: str, crop_paths: Sequence[str], options: SourceOptions) -> SourceManifest:
        """Label the crops of a directory with their cameras.

        Only subdirectories such as cam3/ name a camera. Others often hold one identity each, and if one were treated
        as a camera, per-camera centering would subtract that identity's appearance.
        """
        camera = options.camera
        source_name = _decode_name(os.path.basename(source))
        entries = []
        for path in crop_paths:
            *directory_names, file_name = path[len(source) :].split(os.sep)
            image_camera = camera or infer_camera_from_names([*directory_names, source_name], file_name) or source_name
            entries.append(ImageEntry(path, image_camera))
        return SourceManifest(source, SourceKind.DIRECTORY, entries, camera, self.start_timestamp)

    def _skip_whole_frames(self, directory: str) -> None:
        self._skipped[directory] = (
            f"The images in {directory} appear to be whole frames, not crops of one person. To detect the people in "
            "them, index that directory with its frame rate, such as `fps=10`. If they are crops, list them in a CSV."
        )


def _decode_name(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _shift_times(entries: Sequence[ImageEntry], start_timestamp: float) -> None:
    """Give the earliest of `entries` the time `start_timestamp`, and keep the intervals between their own times.

    Modification times are shifted separately, since they may be those of a copy, and only by whole seconds.
    """
    timed_entries: list[tuple[ImageEntry, RecordedTime]] = []
    for entry in entries:
        entry.time, entry.time_source = start_timestamp, TimeSource.USER
        if os.path.isfile(entry.path):
            with suppress(UnreadableImageError):  # the diff reports an unreadable file
                timed_entries.append((entry, read_capture_time(entry.path)))
    for is_estimated in (False, True):
        group = [(entry, time) for entry, time in timed_entries if (time.source == TimeSource.MTIME) == is_estimated]
        first_timestamp = min((time.timestamp for _, time in group), default=0)
        for entry, time in group:
            interval = time.timestamp - first_timestamp
            entry.time = start_timestamp + (int(interval) if is_estimated else interval)


def _sample_paths(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: 1 + len(paths) // IMAGE_SIZE_SAMPLE_COUNT]


def _are_whole_frames(paths: Sequence[str]) -> bool:
    """Return whether most of a sample have a frame's size. A person's crop, however large, is much taller than wide."""

    def is_frame(path: str) -> bool:
        width, height = get_image_size(path)
        return is_frame_size(width, height) and height < MAX_FRAME_ASPECT_RATIO * width

    sample = _sample_paths(paths)
    return is_frame(paths[len(paths) // 2]) and 2 * sum(map(is_frame, sample)) > len(sample)


def _have_one_frame_size(paths: Sequence[str]) -> bool:
    """Return whether the readable images of a sample have one size, whose aspect ratio is not a person crop's."""
    sizes = set(map(get_image_size, _sample_paths(paths))) - {(0, 0)}
    return len(sizes) == 1 and all(height < MAX_FRAME_ASPECT_RATIO * width for width, height in sizes)


def _scan_gallery(source: str, camera: str | None) -> SourceManifest:
    reader = GalleryReader(Path(source))
    with reader.open_store() as store:
        entries = store.list_entries()
        tombstone_keys = store.tombstones.list_keys()
        records = [video.record for video in store.list_videos()]
    video_keys = {bytes.fromhex(key) for record in records for key in (record.content_key, record.first_frame_key)}
    for entry in entries:
        entry.camera = camera or entry.camera

    def load_features(keys: list[bytes]) -> list[ImageFeatures | None]:
        with reader.open_store() as store:
            return list(map(store.get_image_features, keys))

    return SourceManifest(
        source,
        SourceKind.GALLERY,
        entries,
        camera,
        load_features=load_features,
        tombstone_keys=tombstone_keys,
        video_keys=video_keys,
    )
