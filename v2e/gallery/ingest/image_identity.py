"""Matches the images and tracks of a source with stored ones by their content, whatever their paths."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from v2e.gallery.storage.entries import (
    FileSignature,
    ImageEntry,
    SourceKind,
    SourceManifest,
    compute_file_key,
    compute_text_key,
)
from v2e.gallery.storage.rows import ImageRow
from v2e.gallery.storage.store import GalleryStore

MAX_FILE_BYTES = 2**30
SOURCE_SAMPLE_COUNT = 16


class ImageMatch(NamedTuple):
    entry: ImageEntry
    image: ImageRow | None  # None if the image is new
    has_moved: bool = False


def identify_file(path: str, images_at_path: Sequence[ImageRow]) -> tuple[FileSignature, bytes]:
    """Return the file's signature and content key. It is hashed only if no stored image has that signature."""
    signature = FileSignature.from_path(path)
    if not os.path.isfile(path):
        raise OSError(0, "not a file")
    if signature.size > MAX_FILE_BYTES:
        raise OSError(0, "over the limit of 1 GiB")
    stored_key = next((image.key for image in images_at_path if image.file_signature == signature), None)
    return signature, stored_key or compute_file_key(path)


def has_current_file(store: GalleryStore, image: ImageRow) -> bool:
    """Return whether the path of `image` still holds its content. An unreadable file is assumed to."""
    path = store.get_image_path(image)
    try:
        return identify_file(path, [image])[1] == image.key
    except OSError:
        return os.path.lexists(path)


def match_moved_images(
    store: GalleryStore, manifest: SourceManifest, entries: Sequence[ImageEntry], listed_content_ids: Collection[int]
) -> list[ImageMatch]:
    """Match each of `entries` with a stored image of the same content that is no longer at its path, if there is one.

    Among copies, those with the same file name are matched first.
    """
    source_id = store.get_source_id(manifest.path)

    def has_left_path(image: ImageRow) -> bool:
        if image.source_id == source_id and manifest.kind in (SourceKind.TABLE, SourceKind.GALLERY):
            return True  # the source lists its images, and no longer lists this path
        if manifest.kind == SourceKind.GALLERY:  # its files may be on another machine
            return image.source_kind == SourceKind.GALLERY and not os.path.lexists(get_source_path(store, image))
        return not has_current_file(store, image)

    candidates_by_key: dict[bytes, dict[bytes, list[ImageRow]]] = {}  # and then by the key of the file name
    for key in {entry.key for entry in entries}:
        for image in store.find_images_by_key(key):
            if image.content_id not in listed_content_ids and has_left_path(image):
                candidates_by_key.setdefault(key, {}).setdefault(image.name_key, []).append(image)
    matches = [ImageMatch(entry, None) for entry in entries]
    for requires_same_name in (True, False):
        for index, (entry, matched_image, _) in enumerate(matches):
            candidates = candidates_by_key.get(entry.key)
            if matched_image is None and candidates:
                name_key = compute_text_key(os.path.basename(entry.path))
                name_key = name_key if requires_same_name else next(iter(candidates))
                if name_key in candidates:
                    matches[index] = ImageMatch(entry, candidates[name_key].pop(0), has_moved=True)
                    if not candidates[name_key]:
                        del candidates[name_key]
    return matches


def match_tracks(
    store: GalleryStore, source_id: int | None, matches: Sequence[ImageMatch], source_images: Sequence[ImageRow]
) -> None:
    """Set the `sighting_id` of each track's entries to that of the stored track with the most images in common.

    A track that has none is new, even if a stored track has its name, since trackers reuse their ids.
    """
    matches_by_track = defaultdict(list)
    overlaps: Counter[tuple[bytes, int]] = Counter()  # by track key and sighting id
    image_by_sighting = {}
    for match in matches:
        if match.entry.track_key is not None:
            matches_by_track[match.entry.track_key].append(match)
            if match.image is not None and match.image.track_key is not None:
                overlaps[match.entry.track_key, match.image.sighting_id] += 1
                image_by_sighting[match.image.sighting_id] = match.image
    matched_content_ids = {match.image.content_id for match in matches if match.image is not None}

    @cache
    def may_continue(sighting_id: int) -> bool:
        """Exclude a track of another existing source that has further images."""
        image = image_by_sighting[sighting_id]
        return (
            image.source_id == source_id
            or all(other.content_id in matched_content_ids for other in store.find_images_by_sightings([sighting_id]))
            or not os.path.lexists(get_source_path(store, image))
        )

    def rank_overlap(pair: tuple[bytes, int]) -> tuple[int, bool, int]:
        return -overlaps[pair], pair[0] != image_by_sighting[pair[1]].track_key, pair[1]

    continued_ids = set()
    for track_key, sighting_id in sorted(overlaps, key=rank_overlap):
        if track_key in matches_by_track and sighting_id not in continued_ids and may_continue(sighting_id):
            continued_ids.add(sighting_id)
            for match in matches_by_track.pop(track_key):
                match.entry.sighting_id = sighting_id
    for track_key in matches_by_track.keys() & {image.track_key for image in source_images}:
        unique_key = compute_text_key(track_key, matches_by_track[track_key][0].entry.key)
        for match in matches_by_track[track_key]:
            match.entry.track_key = unique_key


def find_previous_source(store: GalleryStore, manifest: SourceManifest) -> str | None:
    """Return the path from which a directory or a CSV was moved: the missing source that had a sample of its images."""
    previous_paths: Counter[str] = Counter()
    for entry in manifest.entries[:: 1 + len(manifest.entries) // SOURCE_SAMPLE_COUNT]:
        try:
            _, key = identify_file(entry.path, [])
        except OSError:
            continue
        images = store.find_images_by_key(key)
        previous_paths.update({get_source_path(store, image) for image in images if image.source_kind == manifest.kind})
    return next((path for path, _ in previous_paths.most_common() if not os.path.lexists(path)), None)


def get_source_path(store: GalleryStore, image: ImageRow) -> str:
    return store.get_sightings([image.sighting_id])[0].source
