"""The stored form of `GalleryMetadata`, and `GalleryWriter`'s transactions."""

import json
import sqlite3
from contextlib import closing

import pytest
from pixel_model import write_images

from v2e.gallery.storage.metadata import GalleryMetadata
from v2e.gallery.storage.store import open_store
from v2e.gallery.storage.transaction import open_writer

STORED_KEYS = {
    "last_directory": "written_in",
    "revision": "revision",
    "model_name": "model",
    "pretrained_name": "named",
    "pretrained_version": "version",
    "fingerprint": "fingerprint",
    "is_synthetic": "generated_data",
    "serialized_threshold": "calibration",
    "vector_cache": "cache",
    "image_count": "pictures",
    "adapts_to_cameras": "adapt",
    "sighting_count_at_fit": "fitted_on",
    "changes_since_fit": "changes",
    "erased_row_count": "erased",
    "needs_vacuum": "has_moved_rows",
    "format_1_files": "format_1_files",
}


@pytest.fixture
def gallery(index_sources, tmp_path):
    return index_sources(*write_images(tmp_path / "images", 3))


def test_metadata_fields_keep_their_stored_keys():
    metadata = GalleryMetadata.from_stored({key: key for key in STORED_KEYS.values()})
    assert vars(metadata) == STORED_KEYS


def test_update_preserves_unknown_metadata_keys_and_stores_no_defaults(gallery):
    with closing(sqlite3.connect(gallery.directory / "gallery.sqlite", isolation_level=None)) as connection:
        connection.execute("INSERT INTO about VALUES ('future_key', '7')")
        gallery.remove([1])
        stored = {key: json.loads(value) for key, value in connection.execute("SELECT * FROM about")}
    assert stored["future_key"] == 7
    assert stored["pictures"] == 2
    assert "adapt" not in stored


def test_failed_transaction_rolls_back_rows_and_metadata(gallery):
    with open_writer(gallery.directory) as writer:
        expected = writer.metadata
        with pytest.raises(KeyboardInterrupt), writer.transaction():
            writer.delete_image(writer.list_images()[0])
            writer.update_metadata(adapts_to_cameras=False)
            assert (writer.metadata.image_count, writer.metadata.adapts_to_cameras) == (2, False)
            raise KeyboardInterrupt
        assert writer.metadata == expected
    with open_store(gallery.directory) as store:
        assert store.metadata == expected
        assert len(store.list_images()) == 3
