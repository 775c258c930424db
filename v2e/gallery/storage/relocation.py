"""Decides, by the content of their files, which stored paths moved together with a gallery."""

import os
import posixpath
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from v2e.errors import V2EError
from v2e.gallery.storage.entries import FileSignature, SourceKind, compute_file_key
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord
from v2e.video.readers.factory import open_video

MAX_CANDIDATE_COUNT = 4096  # stored files to try per path, most of which may have been deleted
SAMPLE_COUNT = 4  # files that are found, at either location, before the decision
# Takes a path, the path followed by "/", and the path followed by "0", which is the byte after "/".
SUBTREE_CONDITION = "(path = ? OR (path >= ? AND path < ?))"
IMAGE_COLUMNS = "path, name, key, size, modified, changed"


class StoredFile(NamedTuple):
    path: str
    is_at: Callable[[str], bool]  # whether the file at a path has its content


@dataclass(frozen=True)
class Relocation:
    """The move of a gallery from `old_directory` to `new_directory`."""

    execute: Callable[..., sqlite3.Cursor]
    old_directory: str
    new_directory: Path

    def resolve_path(self, stored_path: bytes) -> str:
        """Return the path with the same position relative to the gallery if it has the indexed files, else the stored.

        A directory of the same name may belong to another site, so its existence proves nothing.
        """
        path = os.fsdecode(stored_path)
        moved_path = self._translate_path(path)
        if moved_path == os.path.normpath(path) or not os.path.exists(moved_path):
            return path
        query = "SELECT id FROM sources WHERE path = ? AND kind IN (?, ?)"
        if source := self.execute(query, [stored_path, SourceKind.TABLE, SourceKind.GALLERY]).fetchone():
            # Its images may be elsewhere, or on another machine. An update matches them by their content anyway.
            has_moved = not os.path.lexists(path) or self._have_moved(self._iterate_source_images(*source))
        else:
            has_moved = self._have_moved(self._iterate_subtree_files(stored_path))
        return moved_path if has_moved else path

    def _translate_path(self, path: str) -> str:
        return os.path.normpath(self.new_directory / posixpath.relpath(path, self.old_directory))

    def _have_moved(self, files: Iterator[StoredFile]) -> bool:
        """Return whether the new location has some of a sample of `files`, and no fewer than the old one."""
        locations = ((file.is_at(self._translate_path(file.path)), file.is_at(file.path)) for file in files)
        sample = list(islice(filter(any, locations), SAMPLE_COUNT))
        return sum(is_at_new for is_at_new, _ in sample) >= max(1, sum(is_at_old for _, is_at_old in sample))

    def _iterate_subtree_files(self, stored_path: bytes) -> Iterator[StoredFile]:
        bounds = [stored_path, stored_path.rstrip(b"/") + b"/", stored_path.rstrip(b"/") + b"0"]
        query = f"SELECT path, about FROM sources JOIN videos ON source = id WHERE {SUBTREE_CONDITION} ORDER BY id DESC"
        for path, record in self.execute(query, bounds).fetchall():
            yield StoredFile(os.fsdecode(path), VideoRecord.from_json(record).is_recording_at)
        query = f"""SELECT {IMAGE_COLUMNS} FROM folders CROSS JOIN pictures AS p ON p.folder = folders.id
            JOIN contents ON contents.id = content WHERE {SUBTREE_CONDITION} AND size != 0"""
        yield from self._iterate_images(query, bounds)
        # A video that was merged from another gallery has no record, but its trajectories have its content key.
        query = f"""SELECT path, name, clip FROM folders CROSS JOIN pictures AS p ON p.folder = folders.id
            JOIN contents ON contents.id = content WHERE {SUBTREE_CONDITION} AND size = 0 AND length(clip)
            GROUP BY p.folder, name_key LIMIT {MAX_CANDIDATE_COUNT}"""
        for directory, name, trajectory_blob in self.execute(query, bounds).fetchall():
            content_key = VideoTrajectory.from_bytes(trajectory_blob).content_key.hex()
            yield StoredFile(os.fsdecode(posixpath.join(directory, name)), partial(_has_video, content_key))

    def _iterate_source_images(self, source_id: int) -> Iterator[StoredFile]:
        query = f"""SELECT {IMAGE_COLUMNS} FROM sightings AS s CROSS JOIN pictures AS p ON sighting = s.id
            JOIN folders ON folders.id = p.folder JOIN contents ON contents.id = p.content WHERE source = ?"""
        return self._iterate_images(query, [source_id])

    def _iterate_images(self, query: str, parameters: list[bytes] | list[int]) -> Iterator[StoredFile]:
        """Query a small page first, because it is usually sufficient."""
        for offset, limit in ((0, 4 * SAMPLE_COUNT), (4 * SAMPLE_COUNT, MAX_CANDIDATE_COUNT)):
            rows = self.execute(f"{query} LIMIT ? OFFSET ?", [*parameters, limit, offset]).fetchall()
            for directory, name, key, *signature in rows:
                path = os.fsdecode(posixpath.join(directory, name))
                yield StoredFile(path, partial(_has_image, key, FileSignature(*signature)))


def _has_image(key: bytes, stored_signature: FileSignature, path: str) -> bool:
    try:
        signature = FileSignature.from_path(path)
        if signature == stored_signature:
            return True
        has_size = stored_signature.size < 0 or signature.size == stored_signature.size  # negative if unknown
        return has_size and os.path.isfile(path) and compute_file_key(path) == key
    except OSError:
        return False


def _has_video(content_key: str, path: str) -> bool:
    try:
        fps = 1 if os.path.isdir(path) else None  # required for frames, but not part of the key
        return os.path.exists(path) and open_video(path, fps).compute_content_key().hex() == content_key
    except (V2EError, OSError):
        return False
