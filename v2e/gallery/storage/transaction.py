"""Locks a gallery for writing, and recovers from a previous update that was killed at any point."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from v2e.gallery.index.vector_cache import delete_unused_caches
from v2e.gallery.storage.connection import open_connection
from v2e.gallery.storage.directory import (
    DATABASE_FILE,
    is_gallery,
    read_manifest,
    validate_output_directory,
    write_manifest,
)
from v2e.gallery.storage.editor import GalleryEditor
from v2e.gallery.storage.migrations import delete_format_1_files, migrate_format_1, migrate_format_2
from v2e.gallery.storage.model_store import StoredModel, delete_unused_model_copy
from v2e.io.files import lock_directory


@contextmanager
def open_writer(directory: Path, model: StoredModel | None = None, progress: bool = False) -> Iterator[GalleryEditor]:
    """Lock the gallery, create or migrate it if necessary, and compact it on exit. A new gallery requires `model`."""
    validate_output_directory(directory)
    with lock_directory(directory):
        if not is_gallery(directory):
            write_manifest(directory, unfinished=True)
        manifest = read_manifest(directory)
        if manifest.get("unfinished") or manifest["format_version"] == 1:
            _create_database(directory, manifest, model, progress)
        with open_connection(directory, for_writing=True) as connection:
            if read_manifest(directory)["format_version"] == 2:
                migrate_format_2(connection)
                write_manifest(directory)
            writer = GalleryEditor(directory, connection)
            delete_format_1_files(writer)
            delete_unused_caches(directory, writer.metadata.vector_cache)
            writer.rebase_paths()
            if model is not None:
                model.save_to_gallery(writer)
            delete_unused_model_copy(writer)
            yield writer
            writer.compact_database()


def _create_database(directory: Path, manifest: dict[str, Any], model: StoredModel | None, progress: bool) -> None:
    """Write the manifest last, because readers ignore the database until the manifest has the current format."""
    for file_name in (DATABASE_FILE, f"{DATABASE_FILE}-journal"):
        (directory / file_name).unlink(missing_ok=True)
    with open_connection(directory, create=True) as connection:
        writer = GalleryEditor(directory, connection)
        writer.update_metadata(last_directory=directory.as_posix())
        if manifest["format_version"] == 1:
            migrate_format_1(writer, manifest, progress)
        else:
            assert model is not None
            model.save_to_gallery(writer)
    write_manifest(directory)
