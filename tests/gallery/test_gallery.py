"""Opening a gallery, and sharing it between threads and processes."""

import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from pixel_model import PixelModel, write_camera_images, write_image, write_images

import v2e
from v2e import Gallery
from v2e.errors import FileFormatError, ModelError, NotFoundError
from v2e.io.files import DirectoryLockedError, lock_directory
from v2e.io.images import list_images


@pytest.fixture
def small_gallery(index_sources, tmp_path):
    return index_sources(write_image(tmp_path / "a.png"))


@pytest.mark.parametrize("moves_images", [True, False])
def test_moved_gallery_opens_without_original_weights(trained_run, image_directory, tmp_path, moves_images):
    weights = shutil.copy(trained_run / "model_final.pth", tmp_path)
    original_directory = image_directory.parent / "gallery"
    Gallery.build(original_directory, image_directory, v2e.load(weights))
    os.remove(weights)
    if moves_images:
        shutil.move(image_directory.parent, tmp_path / "moved")
        directory = tmp_path / "moved/gallery"
        image_directory = tmp_path / "moved" / image_directory.name
    else:
        directory = shutil.move(original_directory, tmp_path / "moved")
    gallery = Gallery.open(directory)
    query = list_images(image_directory)[4]
    hit = gallery.search(query)[0]
    assert (hit.path, hit.source, hit.distance) == (query, str(image_directory), pytest.approx(0, abs=1e-3))
    report = Gallery.build(directory, image_directory).last_update
    assert (report.embedded_count, report.unchanged_count, report.removed_count) == (0, 36, 0)
    assert gallery.search(query)[0] == hit


def test_open_and_build_reject_different_weights(model, trained_run, crops, tmp_path):
    Gallery.build(tmp_path, crops[:2], model)
    other_model = v2e.load(trained_run / "model_final.pth")
    other_model.checkpoint.weights["backbone.stem.prefix"] += 1
    with pytest.raises(ModelError, match=r"model_final\.pth"):
        Gallery.open(tmp_path, other_model)
    with pytest.raises(ModelError, match=r"model_final\.pth"):
        Gallery.build(tmp_path, crops, other_model)


def test_build_rejects_locked_gallery(small_gallery, index_sources, tmp_path):
    with lock_directory(small_gallery.directory), pytest.raises(DirectoryLockedError, match=tmp_path.name):
        index_sources(tmp_path / "a.png")


def test_open_rejects_directory_without_manifest(tmp_path):
    write_image(tmp_path / "a.png")
    with pytest.raises(NotFoundError, match=r"gallery\.json"):
        Gallery.open(tmp_path)


def test_open_rejects_corrupt_database(small_gallery):
    os.truncate(small_gallery.directory / "gallery.sqlite", 200)
    with pytest.raises(FileFormatError, match=r"gallery\.sqlite"):
        Gallery.open(small_gallery.directory)


def test_open_rejects_newer_format_version(small_gallery):
    (small_gallery.directory / "gallery.json").write_text('{"format_version": 4}')
    with pytest.raises(FileFormatError, match="newer"):
        Gallery.open(small_gallery.directory)


def test_open_gallery_sees_updates_and_survives_cache_deletion(index_sources, tmp_path, search_mode):
    paths = write_images(tmp_path / "a", 150)
    gallery = index_sources(tmp_path / "a")
    assert gallery.search(paths[3])[0].path == str(paths[3])
    (new_path,) = write_images(tmp_path / "b", 1, first_seed=500)
    index_sources(new_path)
    expected_ids = [hit.id for hit in gallery.search(new_path)]
    assert (len(gallery), expected_ids[0]) == (151, 151)
    for cache_directory in gallery.directory.glob("cache-*"):
        shutil.rmtree(cache_directory)
    assert [hit.id for hit in gallery.search(new_path)] == expected_ids
    index_sources(new_path)
    assert len(list(gallery.directory.glob("cache-*"))) == (search_mode != "in memory")
    assert [hit.id for hit in gallery.search(new_path)] == expected_ids


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_workers_get_same_hits(index_sources, tmp_path, search_mode):
    gallery = index_sources(*write_camera_images(tmp_path, 100))

    def search_all(_=None):
        return [[hit.id for hit in gallery.search(sighting)] for sighting in gallery.sightings()[:40]]

    expected_ids = search_all()
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=lambda: os._exit(search_all() != expected_ids)) for _ in range(3)]
    for worker in workers:
        worker.start()
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(search_all, range(3))) == [expected_ids] * 3
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_search_result_pickles_without_gallery_index(index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, 100))
    hits = gallery.search(gallery.sighting(1))
    pickled = pickle.dumps(hits)
    assert pickle.loads(pickled) == hits
    assert len(pickled) < 10_000
    pickle.loads(pickled).write_html(tmp_path / "hits.html")
    assert (tmp_path / "hits.html").read_text().count("data:image/jpeg") == 11


def test_open_and_search_write_no_files(index_sources, tmp_path, search_mode):
    directory = index_sources(*write_camera_images(tmp_path, 60)).directory

    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}

    expected_mtimes = get_mtimes()
    gallery = Gallery.open(directory, PixelModel())
    assert gallery.search(gallery.sighting(1))
    assert gallery.info().sighting_count == 120
    assert get_mtimes() == expected_mtimes
