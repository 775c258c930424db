"""Determines which videos must be scanned, and how, before the gallery is modified."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from v2e.errors import InvalidArgumentError, NotFoundError, V2EError, format_truncated_list
from v2e.gallery.ingest.video_identity import VideoIdentifier, get_inferred_camera
from v2e.gallery.options import IndexOptions
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage.camera_settings import CameraSettings
from v2e.gallery.storage.directory import is_initialized_gallery
from v2e.gallery.storage.entries import SourceManifest, SourceOptions
from v2e.gallery.storage.rows import StoredVideo
from v2e.gallery.storage.video_record import VideoRecord
from v2e.io.mot import compute_tracks_digest
from v2e.io.recording_time import TimeSource
from v2e.utils.hashing import compute_digest
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import parse_timestamp
from v2e.video.job import DEFAULT_DETECTOR, ScanJob
from v2e.video.readers.factory import get_video_name, open_video

EMPTY_TRACKS_DIGEST = compute_digest()


@dataclass
class VideoPlan:
    """The update of one video."""

    manifest: SourceManifest
    record: VideoRecord  # the record to store
    previous: StoredVideo | None  # the same recording in the gallery, possibly at another path
    camera_name: str
    restarts_scan: bool = False

    @property
    def scan_job(self) -> ScanJob:
        record = self.record
        return ScanJob(
            self.manifest.path, record.tracks_path, record.detector or "", record.fps, rotation=record.rotation
        )

    def restart_scan(self, is_restoring: bool) -> None:
        self.restarts_scan = True
        self.record = replace(self.record, seconds_read=0, is_finished=False, is_restoring=is_restoring, problems=[])


class VideoDiff(NamedTuple):
    plans: list[VideoPlan]
    skipped: dict[str, str]  # the reason, by path, for each unreadable video
    tombstoned_paths: list[str]  # of the recordings that were removed as a whole


def diff_videos(manifests: Sequence[SourceManifest], directory: Path, options: IndexOptions) -> VideoDiff:
    """Plan the update of each video in the gallery `directory`, which need not exist yet."""
    manifest_by_path = {manifest.path: manifest for manifest in manifests}
    diff = VideoDiff([], {}, [])
    if not manifest_by_path:
        if options.tracks or options.detector or options.fps:
            raise InvalidArgumentError(
                "`tracks`, `detector` and `fps` apply only to videos, but no source is a video or a frame directory."
            )
        return diff
    tracks_path_by_video = _find_track_files(list(manifest_by_path), options.tracks)
    reader = GalleryReader(directory) if is_initialized_gallery(directory) else None
    stored_videos, stored_options, settings = _read_stored_state(reader)
    identifier = VideoIdentifier(stored_videos)
    has_frame_directory = options.fps is not None and any(map(os.path.isdir, manifest_by_path))
    for path, manifest in manifest_by_path.items():
        fps = None if has_frame_directory and not os.path.isdir(path) else options.fps  # it is for the frames, if any
        try:
            identified = identifier.identify_video(path, fps)
        except (V2EError, OSError) as error:
            diff.skipped[path] = str(error)
            continue
        record, previous = identified.record, identified.previous
        # The manifest has the options of the recording that last had its path, which may be another one.
        own_options = stored_options[previous.source_id] if previous else SourceOptions()
        manifest.camera = options.camera or own_options.camera or manifest.camera
        manifest.start_timestamp = own_options.start_timestamp
        if previous and previous.path != path:
            record.inferred_camera = get_inferred_camera(previous)
        inferred_camera = get_inferred_camera(previous or StoredVideo(0, path, False, record))
        camera = options.camera or manifest.camera or inferred_camera
        if settings is not None and not options.camera:
            has_own_rule = previous and not previous.is_replaced and previous.path in settings.rule_by_path
            rule_path = previous.path if previous and has_own_rule else path  # a file's rule moves with it
            camera = settings.resolve_camera(rule_path, inferred_camera, manifest.camera)
        plan = VideoPlan(manifest, record, previous, camera)
        rotation = settings.get_rotation(camera) if settings else 0
        _plan_scan(plan, tracks_path_by_video.get(path), rotation, identifier.current_by_path.get(path), options)
        diff.plans.append(plan)
    _assign_start_times(diff.plans, options)
    if reader is not None and not options.restore:
        with reader.open_store() as store:
            diff.tombstoned_paths.extend(
                plan.manifest.path
                for plan in diff.plans
                if plan.previous is None and store.tombstones.contains_recording(bytes.fromhex(plan.record.content_key))
            )
    tombstoned_paths = set(diff.tombstoned_paths)
    return diff._replace(plans=[plan for plan in diff.plans if plan.manifest.path not in tombstoned_paths])


def _read_stored_state(
    reader: GalleryReader | None,
) -> tuple[list[StoredVideo], dict[int, SourceOptions], CameraSettings | None]:
    """Read in one short transaction, because no writer can commit during one, and opening videos takes long."""
    if reader is None:
        return [], {}, None
    with reader.open_store() as store:
        videos = store.list_videos()
        options = {video.source_id: store.get_source_options(video.source_id) for video in videos}
        return videos, options, store.camera_settings.preload()


def _plan_scan(
    plan: VideoPlan, tracks_path: str | None, rotation: int, current: StoredVideo | None, options: IndexOptions
) -> None:
    """Choose the source of the video's boxes, and whether to scan it again. `current` last had the video's path."""
    previous = plan.previous.record if plan.previous else None
    record = plan.record
    is_unchanged = previous is not None and (previous.content_key, previous.fps) == (record.content_key, record.fps)
    stored_digest = previous.tracks_digest if previous else None
    if tracks_path is not None:
        tracks_digest = compute_tracks_digest(tracks_path, stored_digest)
        if tracks_digest == EMPTY_TRACKS_DIGEST and previous is not None and stored_digest != EMPTY_TRACKS_DIGEST:
            raise InvalidArgumentError(
                f"The MOT file {tracks_path} is empty, and would erase the video's sightings. "
                "Use `v2e remove` for that."
            )
        record = replace(record, tracks_path=tracks_path, tracks_digest=tracks_digest, detector=None)
    elif options.detector or not is_unchanged:
        predecessor = plan.previous or current
        detector = _resolve_detector(options.detector) or (predecessor and predecessor.record.detector)
        record = replace(record, tracks_path=None, tracks_digest=None, detector=detector or DEFAULT_DETECTOR.name)
    elif record.tracks_path and (options.restore or not record.is_finished):
        record = replace(record, tracks_digest=compute_tracks_digest(record.tracks_path, stored_digest))
    plan.record = record
    if (
        plan.previous is None
        or previous is None
        or not is_unchanged
        or (previous.detector, previous.tracks_digest, previous.rotation)
        != (record.detector, record.tracks_digest, rotation)
        or (options.restore and not record.is_restoring)
        or (plan.previous.is_replaced and not record.is_finished)  # its scan state was deleted
    ):
        plan.restart_scan(options.restore)
        _update_geometry(plan, rotation)


def _update_geometry(plan: VideoPlan, rotation: int) -> None:
    """Set the geometry of a new scan, and keep that of the previous one, whose boxes and tombstones refer to it."""
    record = plan.record
    geometry = record.geometry or open_video(plan.manifest.path, record.fps).first_frame.geometry
    previous_geometry = record.geometry or geometry._replace(pixel_aspect_ratio=1.0)  # format 2 ignored the ratio
    record.geometry = geometry._replace(rotation=rotation)
    if plan.previous is not None and previous_geometry != record.geometry:
        others = [other for other in record.earlier_geometries if other not in (previous_geometry, record.geometry)]
        record.earlier_geometries = [*others, previous_geometry]


def _assign_start_times(plans: Sequence[VideoPlan], options: IndexOptions) -> None:
    """Set each record's start. The option `start` is that of the earliest video, and the others keep their spacing."""
    if options.start is not None and plans:
        start_timestamp = parse_timestamp(options.start)
        timestamps = _list_known_start_timestamps(plans) if len(plans) > 1 else [0]
        earliest_timestamp = min(timestamps)
        for plan, timestamp in zip(plans, timestamps):
            plan.manifest.start_timestamp = start_timestamp + (timestamp - earliest_timestamp)
    for plan in plans:
        record = plan.record
        if plan.manifest.start_timestamp is None:
            record.start_timestamp, record.time_source = record.file_start_timestamp, record.file_time_source
        else:
            record.start_timestamp, record.time_source = plan.manifest.start_timestamp, TimeSource.USER


def _list_known_start_timestamps(plans: Sequence[VideoPlan]) -> list[float]:
    """Return the videos' starts on one clock: their own, or else the one of earlier `start` options."""
    estimated_paths = [plan.manifest.path for plan in plans if plan.record.file_time_source == TimeSource.MTIME]
    if not estimated_paths:
        return [plan.record.file_start_timestamp for plan in plans]
    given_timestamps = [plan.manifest.start_timestamp for plan in plans if plan.manifest.start_timestamp is not None]
    if len(given_timestamps) < len(plans):
        raise InvalidArgumentError(
            f"`start` is one time for {len(plans)} videos, whose spacing is unknown: there is no recorded time in "
            f"{format_truncated_list(estimated_paths, 3)}. Index each video with its own `start`."
        )
    return given_timestamps


def _resolve_detector(name: str | None) -> str | None:
    return os.path.abspath(name) if name and os.path.isdir(name) else name


def _find_track_files(video_paths: Sequence[str], tracks: PathLike | None) -> dict[str, str]:
    """Return the MOT file by video path. `tracks` is one video's file, or a directory with NAME.txt per video."""
    if tracks is None:
        return {}
    tracks_path = Path(tracks).expanduser().absolute()
    if not tracks_path.is_dir():
        if len(video_paths) > 1:
            raise InvalidArgumentError(
                f"`tracks` is the single file {tracks}, but there are {len(video_paths)} videos. "
                "Pass a directory with NAME.txt for each video."
            )
        return {video_paths[0]: str(tracks_path)}
    file_by_video = {video_path: tracks_path / f"{get_video_name(video_path)}.txt" for video_path in video_paths}
    missing_names = [file.name for file in file_by_video.values() if not file.is_file()]
    if missing_names:
        raise NotFoundError(f"The `tracks` directory {tracks} has no {format_truncated_list(missing_names)}.")
    if len(set(file_by_video.values())) < len(file_by_video):
        raise InvalidArgumentError(
            f"Two videos have the same name, so the `tracks` directory {tracks} is ambiguous. Index them separately."
        )
    return {video_path: str(file) for video_path, file in file_by_video.items()}
