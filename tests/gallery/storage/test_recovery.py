"""Corrupt files, killed writers and locked databases."""

import _thread
import os
import shutil
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from pixel_model import write_images

from v2e import Gallery
from v2e.errors import NotFoundError
from v2e.gallery.index.vector_cache import erase_cached_rows, extend_cache, open_cache
from v2e.gallery.ingest import refit
from v2e.gallery.storage import connection
from v2e.gallery.storage.connection import DatabaseAccessError, build_database_uri, open_connection
from v2e.gallery.storage.store import open_store


@pytest.fixture
def cached_gallery(index_sources, tmp_path, monkeypatch):
    monkeypatch.setattr(refit, "MIN_CACHED_SIGHTINGS", 1)
    monkeypatch.setattr(refit, "MAX_ALWAYS_REFIT_SIGHTINGS", 0)
    write_images(tmp_path / "crops", 40)
    return index_sources(tmp_path / "crops", adapt=False)


def fill_with_zeros(path, start_fraction, end_fraction):
    content = bytearray(path.read_bytes())
    start, end = round(start_fraction * len(content)), round(end_fraction * len(content))
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


def find_best_ids(directory):
    gallery = Gallery.open(directory)
    with open_store(directory) as store:
        rows, embeddings = store.get_raw_embeddings(store.list_sighting_ids())
    return [hits[0].id for hits in gallery.search_vectors(embeddings.copy(), top=1)], rows["id"].tolist()


@pytest.mark.parametrize(
    ("file_names", "start", "end"),
    [(["vectors"], 0.5, 1), (["rows"], 0.5, 1), (["rows", "vectors"], 0.5, 1), (["vectors"], 0.5, 0.525)],
)
def test_zero_filled_cache_is_rebuilt(cached_gallery, index_sources, tmp_path, file_names, start, end):
    (cache_directory,) = cached_gallery.directory.glob("cache-*")
    for file_name in file_names:
        fill_with_zeros(cache_directory / file_name, start, end)
    if end == 1:
        actual, expected = find_best_ids(cached_gallery.directory)
        assert actual == expected
    index_sources(tmp_path / "crops")
    actual, expected = find_best_ids(cached_gallery.directory)
    assert actual == expected
    assert not cache_directory.exists()
    assert len(list(cached_gallery.directory.glob("cache-*"))) == 1


def test_rows_of_killed_update_are_overwritten_without_truncation(cached_gallery):
    directory = cached_gallery.directory
    with open_store(directory) as store:
        cache = store.metadata.vector_cache
        (segment,) = store.iterate_segments(store.load_camera_adaptation(), only_stale=False)
    extend_cache(directory, cache, [segment, segment])  # not committed
    erase_cached_rows(directory, cache, [])
    content = (directory / cache["name"] / "vectors").read_bytes()
    assert content == segment.embeddings.tobytes() + bytes(2 * segment.embeddings.nbytes)
    extended = open_cache(directory, extend_cache(directory, cache, [segment]))
    np.testing.assert_array_equal(extended.embeddings[40:], segment.embeddings)


@pytest.mark.parametrize("content", [b"pixel", b"pixel\0\0\0\0\0\0"], ids=["truncated", "zero-filled"])
def test_corrupt_model_copy_is_replaced(cached_gallery, index_sources, tmp_path, content):
    (path,) = cached_gallery.directory.glob("model-*")
    path.write_bytes(content)
    index_sources(tmp_path / "crops")
    assert path.read_bytes() == b"pixel model"


def test_repeated_removal_completes_interrupted_one(cached_gallery, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    database_path = cached_gallery.directory / "gallery.sqlite"
    initial_size = database_path.stat().st_size
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(refit, "_rebuild_index", interrupt)
        cached_gallery.remove(range(1, 31))
    with pytest.raises(NotFoundError):
        cached_gallery.remove(range(1, 31))
    assert database_path.stat().st_size < initial_size
    assert [path.stat().st_size for path in cached_gallery.directory.glob("cache-*/vectors")] == [10 * 128 * 4]


def test_read_only_user_reads_last_commit_despite_hot_journal(cached_gallery, tmp_path, monkeypatch):
    directory = tmp_path / "killed"
    with closing(sqlite3.connect(cached_gallery.directory / "gallery.sqlite", isolation_level=None)) as writer:
        writer.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM sightings; UPDATE contents SET vector = '';")
        shutil.copytree(cached_gallery.directory, directory)
    monkeypatch.setattr(connection, "build_database_uri", lambda path, _: build_database_uri(path, "ro"))
    assert len(Gallery.open(directory).sightings()) == 40
    assert os.path.getsize(directory / "gallery.sqlite-journal")
    with pytest.raises(DatabaseAccessError), open_connection(directory, for_writing=True):
        pass


@pytest.fixture
def default_interrupt_handler():
    """A shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_keyboard_interrupt_ends_wait_for_lock(cached_gallery, default_interrupt_handler, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_TIMEOUT_SECONDS", 30)
    with closing(sqlite3.connect(cached_gallery.directory / "gallery.sqlite", isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(KeyboardInterrupt) as caught:
            threading.Timer(0.3, _thread.interrupt_main).start()
            len(cached_gallery)
    assert not isinstance(caught.value.__context__, DatabaseAccessError)


def test_commit_waits_for_reader(cached_gallery):
    database_path = cached_gallery.directory / "gallery.sqlite"
    with closing(sqlite3.connect(database_path, isolation_level=None, check_same_thread=False)) as reader:
        reader.executescript("BEGIN; SELECT * FROM about;")
        threading.Timer(3 * connection.BUSY_RETRY_SECONDS, reader.rollback).start()
        assert cached_gallery.remove([1]) == 1


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\nas\share\a b\g.sqlite"), "file:////nas/share/a%20b/g.sqlite?mode=rw"),
        (PureWindowsPath(r"C:\data\g.sqlite"), "file:///C:/data/g.sqlite?mode=rw"),
        (PurePosixPath("/data/100%?#/g.sqlite"), "file:///data/100%25%3F%23/g.sqlite?mode=rw"),
    ],
)
def test_database_uri_has_empty_authority(path, expected):
    assert build_database_uri(path, "rw") == expected
