"""Removing sightings, and the tombstones that keep them from being indexed again."""

import json
import os
import shutil

import numpy as np
import pytest
from pixel_model import PixelModel, read_directory_bytes, write_csv, write_image, write_images

from v2e.cli import main
from v2e.errors import InvalidArgumentError
from v2e.gallery.ingest import deletion
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage import writer


def get_stored_fragments(gallery, sightings):
    """Return fragments of each sighting's name, embeddings and thumbnail, short enough to fit in one database page."""
    fragments = []
    with GalleryReader(gallery.directory).open_snapshot() as snapshot:
        for sighting in sightings:
            position = snapshot.index.find_position(sighting.id)
            adapted_embedding = snapshot.index.get_embeddings(np.array([position]))
            _, raw_embedding = snapshot.store.get_raw_embeddings([sighting.id])
            fragments += [os.path.basename(sighting.path).encode(), snapshot.store.get_thumbnail(sighting.id)[-24:]]
            for embedding in (raw_embedding, adapted_embedding):
                fragments += [embedding.tobytes()[offset : offset + 48] for offset in (0, 400)]
    return fragments


def test_removal_erases_bytes_from_every_file(index_sources, tmp_path, search_mode, monkeypatch):
    monkeypatch.setattr(writer, "MAX_ERASED_FRACTION", 99)  # compaction would hide any bytes that removal leaves
    monkeypatch.setattr(deletion, "MAX_EAGER_COMPACTION_BYTES", 0)
    rng = np.random.default_rng(0)
    paths = [
        write_image(tmp_path / f"crops/{'x' * rng.integers(40)}-{rng.bytes(6).hex()}.png", seed=seed)
        for seed in range(600)
    ]
    tracks = [f"track-of-{index % 50}-" if index < 150 else "" for index in range(600)]
    gallery = index_sources(write_csv(tmp_path / "tracks.csv", [("path", "track"), *zip(paths, tracks)]))
    for _ in range(4):
        sightings = rng.choice(gallery.sightings(), 60, replace=False)
        track_names = [sighting.track for sighting in sightings if sighting.track]
        track_paths = [path for path, track in zip(paths, tracks) if track in track_names]
        fragments = get_stored_fragments(gallery, sightings)
        fragments += [name.encode() for name in track_names]
        fragments += [PixelModel().embed(path).tobytes()[:48] for path in track_paths]
        stored_bytes = read_directory_bytes(gallery.directory)
        assert np.mean([fragment in stored_bytes for fragment in fragments]) > 0.6
        assert gallery.remove(sightings) == 60
        stored_bytes = read_directory_bytes(gallery.directory)
        assert [fragment for fragment in fragments if fragment in stored_bytes] == []
        assert not {hit.id for hit in gallery.search(sightings[0].path)} & {sighting.id for sighting in sightings}
    assert len(gallery.search_vectors(np.ones((1, 128)), top=999)[0]) == len(gallery) == 260


def test_removing_source_erases_its_names_and_reclaims_space(index_sources, tmp_path, search_mode):
    source = tmp_path / "private-source"
    write_images(tmp_path / "kept", 10)
    for identity in range(100):
        write_image(source / f"private-person-{identity}/a.png", seed=100 + identity)
    index_sources(tmp_path / "kept")
    gallery = index_sources(source, camera="private-camera")
    original_size = len(read_directory_bytes(gallery.directory))
    assert gallery.search(source / "private-person-3/a.png")[0].camera == "private-camera"
    assert gallery.remove(source=source) == 100
    stored_bytes = read_directory_bytes(gallery.directory)
    assert b"private-" not in stored_bytes
    assert len(stored_bytes) < original_size / 3
    assert gallery.search(tmp_path / "kept/3.png")[0].distance < 1e-6


def test_removed_image_is_excluded_until_restored(index_sources, tmp_path, capsys):
    directory = tmp_path / "crops"
    paths = write_images(directory, 4)
    shutil.copy(paths[0], directory / "duplicate.png")
    gallery = index_sources(directory)
    assert gallery.remove([1]) == 2
    paths[0].rename(directory / "renamed.png")
    assert main(["index", str(directory), "--output", str(gallery.directory)]) == 0
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "--restore" in line]
    assert "2 images" in warning
    assert len(gallery) == 3
    assert [sighting.id for sighting in index_sources(directory, restore=True).sightings()] == [2, 3, 4, 6, 7]
    assert gallery.info().removed_image_count == 0


def test_new_images_of_removed_track_are_excluded(index_sources, tmp_path):
    paths = write_images(tmp_path / "crops", 4)
    rows = [("path", "track"), *zip(paths, (1, 1, 2, 1))]
    index_sources(write_csv(tmp_path / "tracks.csv", rows[:-1])).remove([1])
    gallery = index_sources(write_csv(tmp_path / "tracks.csv", rows))
    assert [sighting.track for sighting in gallery.sightings()] == ["2"]
    assert gallery.last_update.tombstoned_count == 3


def test_remove_command_selects_by_time_source_missing_file_and_id(index_sources, tmp_path, capsys):
    for source_index, name in enumerate(("old", "a", "ab", "unmounted", "kept")):
        write_images(tmp_path / name, 2, first_seed=2 * source_index)
        gallery = index_sources(tmp_path / name, start="2026-05-30 23:59" if name == "old" else "2026-05-31")
    (tmp_path / "unmounted").rename(tmp_path / "offline")

    def run_remove(*arguments, expected_status=0):
        """Return the remaining sighting ids."""
        assert main(["remove", str(gallery.directory), *map(str, arguments)]) == expected_status
        return [sighting.id for sighting in gallery.sightings()]

    assert run_remove("--before", "2026-05-31") == [3, 4, 5, 6, 7, 8, 9, 10]
    assert run_remove("--source", tmp_path / "a") == [5, 6, 7, 8, 9, 10]
    assert run_remove("--missing") == [5, 6, 9, 10]
    assert run_remove("--source", tmp_path / "ab/4.png") == [6, 9, 10]
    assert run_remove("--id", 6, 77, expected_status=1) == [6, 9, 10]
    assert run_remove("--source", tmp_path / "typo", expected_status=1) == [6, 9, 10]
    assert "no sighting 77. Nothing was removed" in capsys.readouterr().err
    assert run_remove("--id", 6, 9, 10) == []
    assert main(["info", str(gallery.directory), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["removed_pictures"] == 8
    assert gallery.search(tmp_path / "kept/8.png") == []
    assert len(index_sources((tmp_path / "offline").rename(tmp_path / "unmounted"))) == 2


def test_remove_requires_one_selector(index_sources, tmp_path):
    gallery = index_sources(write_image(tmp_path / "a.png"))
    with pytest.raises(InvalidArgumentError, match="`ids`"):
        gallery.remove()
