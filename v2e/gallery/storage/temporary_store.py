"""An in-memory database in the current schema, through which a format-1 gallery is read without being modified."""

import secrets
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from v2e.gallery.storage.entries import ImageEntry, ImageFeatures
from v2e.gallery.storage.migrations import convert_format_1, read_thumbnail
from v2e.gallery.storage.schema import SCHEMA
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.writer import GalleryWriter
from v2e.io.camera_inference import infer_camera_from_path

DEFERRED_THUMBNAIL = b"deferred"  # not empty, because `put_image` discards the file signature without one


class TemporaryStore:
    """Lives in memory, so that a killed process leaves no copy of the embeddings that `v2e remove` cannot erase."""

    def __init__(self, directory: Path, manifest: dict[str, Any]) -> None:
        self._directory = directory
        self._uri = f"file:v2e-{secrets.token_hex(8)}?mode=memory&cache=shared"
        connection = self._open_connection()
        weakref.finalize(self, connection.close)  # SQLite frees the database when its last connection closes
        connection.executescript(SCHEMA)
        writer = GalleryWriter(directory, connection)
        writer.update_metadata(last_directory=directory.as_posix())
        convert_format_1(writer, manifest, get_camera=lambda _: None, get_thumbnail=lambda _: DEFERRED_THUMBNAIL)

    @contextmanager
    def open_store(self) -> Iterator[GalleryStore]:
        """Open one connection per operation, so that threads never share one."""
        with closing(self._open_connection()) as connection:
            yield _Format1Store(self._directory, connection)

    def _open_connection(self) -> sqlite3.Connection:
        # The finalizer may run on any thread.
        return sqlite3.connect(self._uri, isolation_level=None, uri=True, check_same_thread=False)


class _Format1Store(GalleryStore):
    """Creates thumbnails on request, so that opening a gallery does not decode all of its images."""

    format_version = 1

    def get_thumbnail(self, sighting_id: int) -> bytes | None:
        for stored in self.get_sightings([sighting_id]):
            (key,) = self._fetch_column("SELECT key FROM pictures WHERE sighting = ?", sighting_id)
            return read_thumbnail(ImageEntry(stored.path, key=key))
        return None

    def get_image_features(self, key: bytes) -> ImageFeatures | None:
        sighting_ids = self.find_sighting_ids_by_key(key)
        thumbnail = next(filter(None, map(self.get_thumbnail, sighting_ids)), b"")
        stored = super().get_image_features(key)
        return stored and stored._replace(thumbnail=thumbnail)

    def list_entries(self) -> list[ImageEntry]:
        """Return the entries to merge into another gallery, with the cameras that a migration would assign."""
        return [replace(entry, camera=infer_camera_from_path(entry.path)) for entry in super().list_entries()]
