"""The queries with which removal and repair extend `GalleryWriter`."""

import json
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from v2e.gallery.storage.camera_settings import iterate_ancestors
from v2e.gallery.storage.entries import FileSignature
from v2e.gallery.storage.store import JSON_ARRAY_VALUES
from v2e.gallery.storage.writer import GalleryWriter


class ModelCopyChecksum(NamedTuple):
    sha256: str
    file_signature: FileSignature  # of the copy when it last had that digest


class GalleryEditor(GalleryWriter):
    """The writer that `open_writer` returns. Call the write methods inside `transaction()`."""

    def load_sampled_ids(self) -> list[int] | None:
        """Return the sightings that the fitted statistics derive from, or None if they were not recorded."""
        blob = self._fetch_value("SELECT content FROM fitted WHERE name = 'sample'")
        return None if blob is None else np.frombuffer(blob, "<i8").tolist()

    def save_sampled_ids(self, sighting_ids: Collection[int]) -> None:
        blob = np.array(sorted(sighting_ids), "<i8").tobytes()
        self._execute("INSERT OR REPLACE INTO fitted VALUES ('sample', ?)", [blob])

    def has_sightings(self, sighting_ids: list[int]) -> bool:
        """Return whether all of the distinct `sighting_ids` exist."""
        query = f"SELECT count(*) FROM sightings WHERE id IN {JSON_ARRAY_VALUES}"
        return self._fetch_value(query, json.dumps(sighting_ids)) == len(sighting_ids)

    def load_model_checksum(self) -> ModelCopyChecksum | None:
        text = self._fetch_value("SELECT content FROM fitted WHERE name = 'model checksum'")
        if text is None:
            return None
        sha256, file_signature = json.loads(text)
        return ModelCopyChecksum(sha256, FileSignature(*file_signature))

    def save_model_checksum(self, checksum: ModelCopyChecksum) -> None:
        self._execute("INSERT OR REPLACE INTO fitted VALUES ('model checksum', ?)", [json.dumps(checksum)])

    def rewrite_video_records(self) -> None:
        """Erase the copies of deleted records that SQLite leaves in other pages. A record contains paths."""
        self._rewrite_table("videos", self._execute("SELECT * FROM videos").fetchall())

    def list_used_paths(self) -> set[str]:
        """Return each stored source and directory, and all of their ancestors."""
        paths = self._fetch_column("SELECT path FROM sources UNION SELECT path FROM folders")
        return {ancestor for path in paths for ancestor in iterate_ancestors(self._resolve_path(path))}

    def get_database_size(self) -> int:
        return self._fetch_value("PRAGMA page_count") * self._fetch_value("PRAGMA page_size")

    def schedule_compaction(self) -> None:
        """Make `compact_database` run its VACUUM, however few rows were erased."""
        used_ids = "SELECT content FROM pictures UNION SELECT content FROM sightings"
        self._execute(f"DELETE FROM contents WHERE id NOT IN ({used_ids})")
        self.update_metadata(erased_row_count=0, needs_vacuum=True)
