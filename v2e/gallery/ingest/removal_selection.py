"""Determines what a removal erases, without modifying the gallery."""

import logging
import math
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from v2e.errors import NotFoundError, format_truncated_list
from v2e.gallery.ingest.image_identity import has_current_file
from v2e.gallery.sighting import Sighting, SightingNotFoundError
from v2e.gallery.storage.rows import ImageRow, StoredVideo
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.video_record import VideoRecord
from v2e.gallery.storage.writer import CROP_FILE_SIGNATURE
from v2e.io.files import may_be_unmounted
from v2e.io.recording_time import TimeSource

logger = logging.getLogger(__name__)
TIMESTAMP_TOLERANCE_SECONDS = 1e-3


@dataclass
class RemovalSelection:
    """The sightings to erase, and the criterion that their tombstones record."""

    sighting_ids: set[int]
    videos: list[StoredVideo] = field(default_factory=list)  # those that match, whether or not they have sightings
    source_path: str | None = None
    before_timestamp: float | None = None
    adds_tombstones: bool = True
    kept_video_ids: set[int] = field(default_factory=set)  # the sightings keep their segments in these videos


def select_by_ids(store: GalleryStore, ids: Iterable[int | Sighting]) -> RemovalSelection:
    """Add the sightings that have a copy of the same file, since they store the same embedding and thumbnail."""
    requested_ids = [item.id if isinstance(item, Sighting) else operator.index(item) for item in ids]
    sighting_ids = store.resolve_sighting_ids(requested_ids)
    images = store.find_images_by_sightings(sighting_ids)
    unknown_ids = sorted(set(sighting_ids) - _get_sighting_ids(images))
    if unknown_ids:
        raise SightingNotFoundError(
            f"The gallery {store.directory} has no sighting {format_truncated_list(unknown_ids)}. Nothing was removed."
        )
    return RemovalSelection({copy_id for image in images for copy_id in store.find_sighting_ids_by_key(image.key)})


def select_by_source(store: GalleryStore, path: str) -> RemovalSelection:
    images = [*store.find_images_by_directory(path), *store.find_images_by_path(path)]
    for source_id in store.get_source_ids(path):
        images += store.find_images_by_source(source_id)
    all_videos = store.list_videos()
    videos = [video for video in all_videos if Path(video.path).is_relative_to(path)]
    has_camera_rule = any(Path(rule_path).is_relative_to(path) for rule_path in store.camera_settings.rule_by_path)
    if not (images or videos or has_camera_rule):
        raise NotFoundError(f"The gallery {store.directory} has nothing from {path}. `v2e info` lists its sources.")
    kept_video_ids = {video.source_id for video in all_videos} - {image.source_id for image in images}
    return RemovalSelection(_get_sighting_ids(images), videos, source_path=path, kept_video_ids=kept_video_ids)


def select_by_time(store: GalleryStore, before_timestamp: float, include_estimated: bool) -> RemovalSelection:
    """Select the sightings that ended before `before_timestamp`, and the videos that have nothing after it."""
    sighting_ids = set(store.find_sighting_ids_before(before_timestamp))
    videos = store.list_videos()
    if not include_estimated:
        estimated_video_ids = {video.source_id for video in videos if _is_video_time_estimated(video.record)}
        estimated_ids = _get_sighting_ids(
            image
            for image in store.find_images_by_sightings(sighting_ids)
            if _is_image_time_estimated(image, estimated_video_ids)
        )
        if estimated_ids:
            logger.warning(
                f"Kept {len(estimated_ids):,} sightings whose time is only estimated from a file's modification time. "
                "Index them with `start`, or pass `include_estimated` to remove them by that estimate."
            )
        sighting_ids -= estimated_ids
        videos = [video for video in videos if video.source_id not in estimated_video_ids]
    # An unfinished scan's state has crops, so it matches as soon as its video starts before the time.
    videos = [
        video
        for video in videos
        if video.record.start_timestamp + (video.record.seconds_read if video.record.is_finished else 0)
        < before_timestamp
    ]
    return RemovalSelection(sighting_ids, videos, before_timestamp=before_timestamp)


def select_missing(store: GalleryStore) -> RemovalSelection:
    """Select the sightings of which no file is left, and the segments in missing videos, except on unmounted disks."""
    is_unmounted = cache(may_be_unmounted)
    path_exists = cache(os.path.exists)
    videos = store.list_videos()
    replaced_ids = {video.source_id for video in videos if video.is_replaced}
    missing_ids, present_ids = set(), set()
    directory_by_unreachable_id = {}
    for image in store.list_images():
        path = store.get_image_path(image)
        if image.file_signature == CROP_FILE_SIGNATURE:
            is_present = image.source_id not in replaced_ids and path_exists(path)
        else:
            is_present = has_current_file(store, image)
        if is_present:
            present_ids.add(image.sighting_id)
        elif is_unmounted(os.path.dirname(path)):
            directory_by_unreachable_id[image.sighting_id] = os.path.dirname(path)
        else:
            missing_ids.add(image.sighting_id)
    unreachable_ids = directory_by_unreachable_id.keys() - present_ids
    if unreachable_ids:
        directories = sorted({directory_by_unreachable_id[sighting_id] for sighting_id in unreachable_ids})
        logger.warning(
            f"Kept {len(unreachable_ids):,} sightings in {format_truncated_list(directories, 3)}, whose disk may be "
            "unmounted. If their files were deleted, pass the directory as `source`."
        )
    missing_videos = [
        video
        for video in videos
        if (video.is_replaced or not path_exists(video.path)) and not is_unmounted(os.path.dirname(video.path))
    ]
    sighting_ids = missing_ids - present_ids - unreachable_ids
    for video in missing_videos:
        sighting_ids |= _get_sighting_ids(store.find_images_by_source(video.source_id))
    kept_video_ids = {video.source_id for video in videos} - {video.source_id for video in missing_videos}
    return RemovalSelection(sighting_ids, missing_videos, adds_tombstones=False, kept_video_ids=kept_video_ids)


def _get_sighting_ids(images: Iterable[ImageRow]) -> set[int]:
    return {image.sighting_id for image in images}


def _is_image_time_estimated(image: ImageRow, estimated_video_ids: set[int]) -> bool:
    """Formats 1 and 2 stored no time source, so there an estimate is recognized by its value."""
    if image.time_source != TimeSource.UNKNOWN:
        return image.time_source == TimeSource.MTIME
    return image.source_id in estimated_video_ids or _equals_mtime(image.time, image.mtime_ns)


def _is_video_time_estimated(record: VideoRecord) -> bool:
    if record.time_source != TimeSource.UNKNOWN:
        return record.time_source == TimeSource.MTIME
    end_timestamp = record.start_timestamp + record.duration
    return bool(record.file_signature) and _equals_mtime(end_timestamp, record.file_signature[1])


def _equals_mtime(timestamp: float, mtime_ns: int) -> bool:
    return math.isclose(timestamp, mtime_ns / 1e9, rel_tol=0, abs_tol=TIMESTAMP_TOLERANCE_SECONDS)
