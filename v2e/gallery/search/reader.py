"""Consistent reads of a gallery in any supported format, while other processes may be modifying it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from v2e.errors import V2EError
from v2e.gallery.search.snapshot import GallerySnapshot, SearchState
from v2e.gallery.storage.directory import read_initialized_manifest, read_manifest
from v2e.gallery.storage.store import GalleryStore, open_store
from v2e.gallery.storage.temporary_store import TemporaryStore


class GalleryReader:
    """Opens read transactions, and keeps the index in memory between them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._temporary_store: TemporaryStore | None = None
        self._search_state: SearchState | None = None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Pickle only the path: a search result refers to its reader for thumbnails, and workers return results."""
        return GalleryReader, (self.directory,)

    @contextmanager
    def open_store(self) -> Iterator[GalleryStore]:
        """Open a read transaction. No writer can commit until the context exits."""
        temporary_store = self._get_temporary_store()
        with temporary_store.open_store() if temporary_store else open_store(self.directory) as store:
            yield store

    @contextmanager
    def open_snapshot(self) -> Iterator[GallerySnapshot]:
        """Open a read transaction with the index, which is reloaded only if the gallery has changed."""
        with self.open_store() as store:
            state = self._search_state
            if state is None or not state.is_current(store):
                state = SearchState(store, state)
                self._search_state = state
            yield GallerySnapshot(store, state)

    def get_thumbnail(self, sighting_id: int) -> bytes | None:
        with self.open_store() as store:
            return store.get_thumbnail(sighting_id)

    def _get_temporary_store(self) -> TemporaryStore | None:
        """Return the converted copy of a format-1 gallery, or None for the current format."""
        manifest = read_initialized_manifest(self.directory)
        if manifest["format_version"] != 1:
            self._temporary_store = None
        elif self._temporary_store is None:
            try:
                self._temporary_store = TemporaryStore(self.directory, manifest)
            except V2EError:
                if read_manifest(self.directory) == manifest:  # otherwise another process has just migrated it
                    raise
        return self._temporary_store
