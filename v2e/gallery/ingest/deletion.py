"""Erases sightings from every file of a gallery."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from v2e.errors import InvalidArgumentError, NotFoundError, format_truncated_list
from v2e.gallery.index.vector_cache import erase_cached_rows
from v2e.gallery.ingest.refit import edit_gallery, invalidate_fit_if_sampled, update_adaptation_and_cache
from v2e.gallery.ingest.removal_selection import (
    RemovalSelection,
    select_by_ids,
    select_by_source,
    select_by_time,
    select_missing,
)
from v2e.gallery.ingest.sources import resolve_source_path
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.sighting import Sighting
from v2e.gallery.storage.camera_settings import iterate_ancestors
from v2e.gallery.storage.directory import read_initialized_manifest
from v2e.gallery.storage.editor import GalleryEditor
from v2e.gallery.storage.rows import ImageRow, StoredVideo
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord
from v2e.gallery.storage.video_tombstone import WHOLE_RECORDING, IntervalTombstone, RegionTombstone, VideoTombstone
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import TimeLike, parse_timestamp

logger = logging.getLogger(__name__)
END_MARGIN_SECONDS = 0.01  # includes a track that ends in the last frame
MAX_EAGER_COMPACTION_BYTES = 2**26  # a database up to this size is compacted whenever tombstones have made it grow


def remove_sightings(
    directory: Path,
    ids: Iterable[int | Sighting] | None,
    source: PathLike | None,
    before: TimeLike | None,
    missing: bool,
    dry_run: bool = False,
    include_estimated: bool = False,
) -> int:
    """Implement `Gallery.remove`."""
    if [ids is not None, source is not None, before is not None, missing].count(True) != 1:
        raise InvalidArgumentError("Pass exactly one of `ids`, `source`, `before` and `missing`.")
    if include_estimated and before is None:
        raise InvalidArgumentError("`include_estimated` applies only to `before`.")
    read_initialized_manifest(directory)
    select: Callable[[GalleryStore], RemovalSelection] = select_missing
    if ids is not None:
        select = partial(select_by_ids, ids=ids)
    elif source is not None:
        select = partial(select_by_source, path=resolve_source_path(source))
    elif before is not None:
        select = partial(select_by_time, before_timestamp=parse_timestamp(before), include_estimated=include_estimated)

    if dry_run:
        with GalleryReader(directory).open_store() as store:
            sighting_ids = select(store).sighting_ids
            counts = Counter(sighting.source for sighting in store.get_sightings(sorted(sighting_ids)))
        for source_path, count in sorted(counts.items()):
            logger.info(f"{source_path}: {count:,} sightings")
        return len(sighting_ids)

    with edit_gallery(directory) as editor:
        try:
            selection = select(editor)
        except NotFoundError:  # the same removal may have been killed after its commit, so complete that one
            update_adaptation_and_cache(editor)
            editor.compact_database()
            raise
        if selection.sighting_ids or selection.videos or selection.source_path:
            initial_size = editor.get_database_size()
            _erase_selection(editor, selection)
            update_adaptation_and_cache(editor)
            if initial_size < editor.get_database_size() <= MAX_EAGER_COMPACTION_BYTES:
                with editor.transaction(affects_searches=False):
                    editor.schedule_compaction()
    return len(selection.sighting_ids)


def _erase_selection(editor: GalleryEditor, selection: RemovalSelection) -> None:
    """Erase from the cache first, so that after a kill each sighting is either intact or erased from every file."""
    cache = editor.metadata.vector_cache
    if cache and selection.sighting_ids:
        with editor.transaction():
            editor.mark_stale(selection.sighting_ids)
        erase_cached_rows(editor.directory, cache, list(selection.sighting_ids))
    images = editor.find_images_by_sightings(selection.sighting_ids)
    images = [image for image in images if image.source_id not in selection.kept_video_ids]
    source_ids = {image.source_id for image in images} | {video.source_id for video in selection.videos}
    videos = [video for video in editor.list_videos() if video.source_id in source_ids]
    removed_paths = {video.path for video in videos}
    if editor.camera_settings.rule_by_path:
        removed_paths.update(map(editor.get_image_path, images))
        removed_paths.update(sighting.source for sighting in editor.get_sightings(sorted(selection.sighting_ids)))
    with editor.transaction():
        if selection.adds_tombstones:
            _add_track_tombstones(editor, selection, images, {video.source_id: video.record for video in videos})
        for image in images:
            editor.delete_image(image)
        _delete_video_records(editor, selection, videos)
        editor.delete_unused_rows()
        _delete_camera_settings(editor, selection, removed_paths, {image.camera for image in images if image.camera})
        invalidate_fit_if_sampled(editor, selection.sighting_ids)


def _add_track_tombstones(
    editor: GalleryEditor, selection: RemovalSelection, images: list[ImageRow], records: dict[int, VideoRecord]
) -> None:
    """Record a removal by time as one interval per video, so that its tombstones do not grow with the track count."""
    is_by_time = selection.before_timestamp is not None
    editor.tombstones.add_keys(image.key for image in images if not (is_by_time and image.source_id in records))
    whole_video_ids = set() if is_by_time else {video.source_id for video in selection.videos}
    for image in images:
        video_trajectory = editor.get_image_trajectory(image)
        if video_trajectory is None or image.source_id in whole_video_ids:
            continue
        record = records.get(image.source_id)
        tombstone: VideoTombstone
        if selection.before_timestamp is not None and record is not None:
            cutoff_seconds = selection.before_timestamp - image.time + video_trajectory.start_seconds
            tombstone = IntervalTombstone(ends_before=min(cutoff_seconds, _get_duration(record) + END_MARGIN_SECONDS))
        else:
            tombstone = RegionTombstone.from_trajectory(video_trajectory)
        _add_video_tombstone(editor, tombstone, record, video_trajectory)


def _add_video_tombstone(
    editor: GalleryEditor, tombstone: VideoTombstone, record: VideoRecord | None, video_trajectory: VideoTrajectory
) -> None:
    """Store `tombstone` under the key of the file's content, and under one that stays valid if the file grows."""
    if record is None:
        editor.tombstones.add_video_tombstone(tombstone, video_trajectory.content_key)
        editor.tombstones.add_video_tombstone(tombstone, video_trajectory.first_frame_key)
    else:
        editor.tombstones.add_video_tombstone(tombstone, bytes.fromhex(record.content_key))
        _add_growth_tombstone(editor, tombstone, record)


def _add_growth_tombstone(editor: GalleryEditor, tombstone: VideoTombstone, record: VideoRecord) -> None:
    prefix_key = bytes.fromhex(record.prefix_key) if record.prefix_key else None
    editor.tombstones.add_video_tombstone(
        tombstone, bytes.fromhex(record.recording_key or record.first_frame_key), prefix_key
    )


def _get_duration(record: VideoRecord) -> float:
    """Return the length that was indexed. A tombstone must not cover what is appended to the file later."""
    return record.seconds_read if record.is_finished else max(record.seconds_read, record.duration)


def _delete_video_records(editor: GalleryEditor, selection: RemovalSelection, videos: list[StoredVideo]) -> None:
    """Delete the record of each of `videos` that has no sighting left, since it holds the video's path."""
    selected_ids = {video.source_id for video in selection.videos}
    for video in videos:
        record = video.record
        if editor.find_images_by_source(video.source_id):
            if video.source_id in selected_ids and selection.before_timestamp is not None:
                editor.delete_scan_state(video.source_id)  # the scan restarts, and keeps the tracks that it has stored
            continue
        editor.delete_video_by_id(video.source_id)
        if selection.source_path is None:
            is_wholly_removed = selection.before_timestamp is not None and record.is_finished
        else:
            is_wholly_removed = video.source_id in selected_ids
        if is_wholly_removed:
            editor.tombstones.add_video_tombstone(WHOLE_RECORDING, bytes.fromhex(record.content_key))
            _add_growth_tombstone(
                editor, IntervalTombstone(starts_before=_get_duration(record) + END_MARGIN_SECONDS), record
            )
    if videos:
        editor.rewrite_video_records()


def _delete_camera_settings(
    editor: GalleryEditor, selection: RemovalSelection, removed_paths: set[str], removed_cameras: set[str]
) -> None:
    """Delete the settings of the paths and cameras whose last sighting was erased, since they hold their names.

    Only a removal by source deletes a clock offset or a rotation, without which future files would be indexed wrongly.
    """
    settings = editor.camera_settings
    named_cameras = {*(rule.camera for rule in settings.rule_by_path.values()), *settings.name_by_alias.values()}
    settings.delete_unused_settings(selection.source_path)
    affected_paths = {ancestor for path in removed_paths for ancestor in iterate_ancestors(path)}
    if affected_rule_paths := settings.rule_by_path.keys() & affected_paths:
        for path in sorted(affected_rule_paths - editor.list_used_paths(), reverse=True):
            rule = settings.rule_by_path.get(path)
            if rule is not None and rule.camera not in settings.correction_by_camera:
                settings.set_source_camera(path, None)
    used_cameras = editor.get_camera_ids_by_name().keys()
    emptied_cameras = (removed_cameras & named_cameras) - used_cameras - settings.correction_by_camera.keys()
    if emptied_cameras and settings.correction_by_camera.keys() <= used_cameras:
        settings.delete_unused_settings(removed_path="")  # matches no rule, but deletes the unused aliases
    if emptied_cameras and selection.source_path is None:
        logger.warning(
            f"No sighting of the camera {format_truncated_list(sorted(emptied_cameras))} is left, so its name was "
            "erased too. Pass `camera` again when you index more of its files."
        )
