"""Computes the difference between a gallery and the current images of one source."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from operator import attrgetter
from typing import NamedTuple

from v2e.gallery.ingest.image_identity import ImageMatch, identify_file, match_moved_images, match_tracks
from v2e.gallery.storage.camera_settings import CameraSettings
from v2e.gallery.storage.entries import NO_THUMBNAIL_SIGNATURE, FileSignature, ImageEntry, SourceKind, SourceManifest
from v2e.gallery.storage.rows import ImageRow
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.storage.writer import CROP_FILE_SIGNATURE
from v2e.io.camera_inference import infer_camera_from_path
from v2e.io.recording_time import TimeSource

FILE_SYSTEM_KINDS = (SourceKind.DIRECTORY, SourceKind.FILES)
LOOKUP_BATCH_SIZE = 256  # for images that need no embedding


class ImageChange(NamedTuple):
    entry: ImageEntry
    replaced: ImageRow | None = None
    source_id: int | None = None  # if the image stays with another source than the one that is being indexed


@dataclass
class ImageDiff:
    """The writes that synchronize a gallery with one source. None of them deletes an image."""

    new_signatures: list[tuple[ImageRow, FileSignature]] = field(default_factory=list)  # of unchanged content
    relabeled: list[ImageChange] = field(default_factory=list)
    added: list[ImageChange] = field(default_factory=list)  # also moved images, and those that must be decoded again
    missing: list[ImageRow] = field(default_factory=list)  # stored images that the source no longer has
    tombstoned_count: int = 0  # images that are excluded because they were removed
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path, for each unreadable file


def diff_images(store: GalleryStore, manifest: SourceManifest, restore: bool, has_camera_option: bool) -> ImageDiff:
    """Compare `manifest` with the gallery. Also fills in each entry's key, file signature and final labels."""
    diff = ImageDiff()
    source_id = store.get_source_id(manifest.path)
    matches, new_entries, listed_content_ids = _match_paths(diff, store, manifest)
    stored_track_keys = {match.entry.track_key for match in matches}
    accepted_entries = new_entries if restore else _exclude_tombstoned(store, manifest, new_entries, stored_track_keys)
    diff.tombstoned_count = len(new_entries) - len(accepted_entries)
    matches += match_moved_images(store, manifest, accepted_entries, listed_content_ids)
    listed_content_ids.update(match.image.content_id for match in matches if match.image and match.has_moved)

    source_images = _list_source_images(store, manifest, source_id)
    diff.missing = [image for image in source_images if image.content_id not in listed_content_ids]
    if manifest.kind not in FILE_SYSTEM_KINDS:
        labeled_matches = [match for match in matches if _may_relabel(manifest, source_id, match)]
        match_tracks(store, source_id, labeled_matches, source_images)
    for match in matches:
        if match.entry.key:  # otherwise its file is unavailable, and the match only identifies its track
            _diff_image(diff, store, manifest, source_id, match, has_camera_option)
    return diff


def _match_paths(
    diff: ImageDiff, store: GalleryStore, manifest: SourceManifest
) -> tuple[list[ImageMatch], list[ImageEntry], set[int]]:
    """Return the entries whose path and content are stored, the others, and the content ids of the former."""
    matches = []
    new_entries = []
    listed_content_ids: set[int] = set()

    @lru_cache(256)  # all crops of a video have the same path
    def find_images_by_key(path: str) -> dict[bytes, ImageRow]:
        return {image.key: image for image in store.find_images_by_path(path)}

    for entry in manifest.entries:
        image_by_key = find_images_by_key(entry.path)
        if manifest.kind != SourceKind.GALLERY:
            images_at_path = list(image_by_key.values())
            try:
                entry.file_signature, entry.key = identify_file(entry.path, images_at_path)
            except OSError as error:
                if images_at_path:
                    matches.append(ImageMatch(entry, max(images_at_path, key=attrgetter("content_id"))))
                if not images_at_path or os.path.lexists(entry.path):
                    diff.skipped[entry.path] = f"Cannot read image {entry.path}: {error.strerror}."
                    listed_content_ids.update(image.content_id for image in images_at_path)
                continue
        if image := image_by_key.get(entry.key):
            matches.append(ImageMatch(entry, image))
            listed_content_ids.add(image.content_id)
        else:
            new_entries.append(entry)
    return matches, new_entries, listed_content_ids


def _list_source_images(store: GalleryStore, manifest: SourceManifest, source_id: int | None) -> list[ImageRow]:
    """Return the stored images that `manifest` is expected to list."""
    if manifest.kind == SourceKind.DIRECTORY:
        images = store.find_images_by_directory(manifest.path)
        return [image for image in images if image.source_kind in FILE_SYSTEM_KINDS]
    return [] if manifest.kind == SourceKind.FILES else store.find_images_by_source(source_id)


def _may_relabel(manifest: SourceManifest, source_id: int | None, match: ImageMatch) -> bool:
    """A CSV relabels any image, a gallery those that came from it, and a directory or a file those from either."""
    if match.image is None or manifest.kind == SourceKind.TABLE:
        return True
    if manifest.kind == SourceKind.GALLERY:
        return match.has_moved or match.image.source_id == source_id
    return match.image.source_kind in FILE_SYSTEM_KINDS


def _diff_image(
    diff: ImageDiff,
    store: GalleryStore,
    manifest: SourceManifest,
    source_id: int | None,
    match: ImageMatch,
    has_camera_option: bool,
) -> None:
    """Complete the labels of the entry, and record the write that it needs, if any."""
    entry, image, has_moved = match
    settings = store.camera_settings
    entry.camera = settings.resolve_image_camera(manifest, entry)
    if image is None:
        _resolve_time(settings, entry, None)
        diff.added.append(ImageChange(entry))
        return

    may_relabel = _may_relabel(manifest, source_id, match)
    if not may_relabel:
        entry.camera, entry.time, entry.track = image.camera, None, None
        entry.track_key, entry.sighting_id = image.track_key, image.sighting_id
    elif manifest.kind in FILE_SYSTEM_KINDS and not has_camera_option and image.camera is not None:
        # A directory's name is a weaker clue than the stored camera, but a move to cam2/ is a correction.
        path_camera = infer_camera_from_path(entry.path) if has_moved else None
        if path_camera is None or path_camera == infer_camera_from_path(store.get_image_path(image)):
            entry.camera = image.camera
    _resolve_time(settings, entry, image)

    is_merge = manifest.kind == SourceKind.GALLERY
    is_stale = image.file_signature == NO_THUMBNAIL_SIGNATURE and entry.file_signature != NO_THUMBNAIL_SIGNATURE
    changes_rotation = not is_merge and settings.get_rotation(entry.camera) != settings.get_rotation(image.camera)
    changes_source = manifest.kind == SourceKind.TABLE and image.source_id != source_id
    if has_moved or changes_rotation or (is_stale and may_relabel):
        diff.added.append(ImageChange(entry, image, None if may_relabel else image.source_id))
    elif may_relabel and (changes_source or not _has_same_labels(entry, image)):
        diff.relabeled.append(ImageChange(entry, image))
    elif not is_merge and image.file_signature not in (entry.file_signature, NO_THUMBNAIL_SIGNATURE):
        diff.new_signatures.append((image, entry.file_signature))


def _resolve_time(settings: CameraSettings, entry: ImageEntry, image: ImageRow | None) -> None:
    """Add the camera's clock offset to the entry's time, or else inherit that of `image`."""
    clock_offset = settings.get_clock_offset(entry.camera)
    if entry.time is not None:
        entry.time += clock_offset
    elif image is not None:
        entry.time = image.time + (clock_offset - settings.get_clock_offset(image.camera))
        entry.time_source = TimeSource(image.time_source)


def _has_same_labels(entry: ImageEntry, image: ImageRow) -> bool:
    return (
        (entry.camera, entry.time, entry.time_source) == (image.camera, image.time, image.time_source)
        and entry.track_key == image.track_key
        and (entry.track_key is None or entry.sighting_id == image.sighting_id)
    )


def _exclude_tombstoned(
    store: GalleryStore, manifest: SourceManifest, entries: list[ImageEntry], stored_track_keys: set[bytes | None]
) -> list[ImageEntry]:
    """Exclude removed images, and new images of a removed track."""
    tombstone_flags = [store.tombstones.contains_any([entry.key]) for entry in entries]
    if manifest.load_features is not None and not store.tombstones.is_empty():  # crops may have no keys of their own
        crop_indices = [index for index, entry in enumerate(entries) if entry.file_signature == CROP_FILE_SIGNATURE]
        for indices in batched(crop_indices, LOOKUP_BATCH_SIZE):
            for index, features in zip(indices, manifest.load_features([entries[index].key for index in indices])):
                if features and features.trajectory_blob:
                    trajectory = VideoTrajectory.from_bytes(features.trajectory_blob)
                    tombstone_flags[index] |= store.tombstones.contains_trajectory(trajectory)
    removed_track_keys = {entry.track_key for entry, has_tombstone in zip(entries, tombstone_flags) if has_tombstone}
    removed_track_keys -= stored_track_keys | {None}
    return [
        entry
        for entry, has_tombstone in zip(entries, tombstone_flags)
        if not has_tombstone and entry.track_key not in removed_track_keys
    ]


def find_removed_images(store: GalleryStore, manifest: SourceManifest, missing: list[ImageRow]) -> list[ImageRow]:
    """Return those of a source gallery's `missing` images that were removed there, or that a new scan replaced.

    The others remain, since another gallery may have taken its path. `store` must have the source's tombstones.
    """
    removed_segments = set()
    for image in missing:
        trajectory = store.get_image_trajectory(image)
        if trajectory is not None and (
            manifest.video_keys & {trajectory.content_key, trajectory.first_frame_key}
            or store.tombstones.contains_trajectory(trajectory)
        ):
            removed_segments.add((image.sighting_id, image.directory_id, image.name_key))
    return [
        image
        for image in missing
        if (image.sighting_id, image.directory_id, image.name_key) in removed_segments
        or store.tombstones.contains_any([image.key])
    ]
