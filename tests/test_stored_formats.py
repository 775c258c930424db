"""Files that earlier releases wrote must keep opening. Add fixtures for each new format; never regenerate these."""

import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pixel_model import read_directory_bytes
from support import REPO_ROOT

import v2e
from v2e.errors import FileFormatError
from v2e.gallery.storage import migrations
from v2e.gallery.storage.connection import open_connection
from v2e.io.images import encode_thumbnail, open_rgb


@pytest.fixture
def format_1(tmp_path):
    """A directory with synthetic images, a format-1 gallery of them, and the ONNX export of its checkpoint."""
    return shutil.copytree(REPO_ROOT / "tests/fixtures/format1", tmp_path / "format1")


@pytest.fixture
def checkpoint_path(format_1):
    return next(format_1.glob("gallery/model-*.pth"))


def test_checkpoint_and_export_reproduce_stored_embeddings(format_1, checkpoint_path):
    expected = np.load(next(format_1.glob("gallery/vectors-*.npy")))
    for weights in (checkpoint_path, format_1 / "model.onnx"):
        np.testing.assert_allclose(v2e.load(weights, "cpu").embed(format_1 / "pictures"), expected, atol=1e-4)


def test_checkpoint_keeps_attributes_and_threshold(format_1, checkpoint_path):
    comparison = v2e.load(checkpoint_path).compare(format_1 / "pictures/0.png", format_1 / "pictures/3.png")
    assert len(comparison.bit_shares) == 88
    assert comparison.calibration["identities"] == 16
    assert comparison.is_synthetic is True


def test_benchmark_threshold_applies_only_to_benchmark_images(format_1, checkpoint_path, crops):
    for weights in (checkpoint_path, format_1 / "model.onnx"):
        assert v2e.load(weights).compare(format_1 / "pictures/0.png", format_1 / "pictures/3.png").same_person is None
    assert v2e.load(checkpoint_path).compare(crops[0], crops[0]).same_person is True


def test_user_calibrated_format_1_threshold_applies_to_any_image(format_1, checkpoint_path):
    content = torch.load(checkpoint_path, weights_only=True)
    torch.save(content | {"calibration": content["calibration"] | {"identities": 31}}, format_1 / "calibrated.pth")
    comparison = v2e.load(format_1 / "calibrated.pth").compare(format_1 / "pictures/0.png", format_1 / "pictures/0.png")
    assert comparison.same_person is True
    assert "v2e calibrate" in comparison.decision_text


def test_search_does_not_modify_format_1_gallery(format_1):
    directory = format_1 / "gallery"
    query_path = format_1 / "pictures/2.png"
    original_bytes = read_directory_bytes(directory)
    gallery = v2e.Gallery.open(directory)
    hits = gallery.search(query_path)
    assert (hits[0].id, hits[0].path) == (3, str(query_path))
    assert gallery.info().format_version == 1
    hits.write_html(format_1 / "page.html")
    assert read_directory_bytes(directory) == original_bytes
    assert "no image" not in (format_1 / "page.html").read_text()


def test_migration_from_format_1_preserves_sightings(format_1):
    directory = format_1 / "gallery"
    query_path = format_1 / "pictures/2.png"
    gallery = v2e.Gallery.open(directory)
    expected_hits = gallery.search(query_path)

    moved_path = (format_1 / "pictures/0.png").rename(format_1 / "moved.png")
    assert v2e.Gallery.build(directory, query_path).last_update.embedded_count == 0
    hits = gallery.search(query_path)
    assert [(hit.id, hit.path, hit.time) for hit in hits] == [(hit.id, hit.path, hit.time) for hit in expected_hits]
    assert [hit.distance for hit in hits] == pytest.approx([hit.distance for hit in expected_hits], abs=1e-6)
    assert {path.suffix for path in directory.iterdir()} <= {".json", ".sqlite", ".pth", ""}
    assert gallery.thumbnail(1) is None
    assert gallery.info().format_version == 3

    moved_path.rename(format_1 / "pictures/0.png")
    report = v2e.Gallery.build(directory, format_1 / "pictures", v2e.load(format_1 / "model.onnx")).last_update
    assert (report.unchanged_count, report.embedded_count) == (4, 0)
    assert gallery.thumbnail(1) is not None
    assert [path.suffix for path in directory.glob("model-*")] == [".pth"]
    assert [sighting.id for sighting in gallery.sightings(camera="pictures")] == [1, 2, 3, 4]


def test_reading_format_1_decodes_only_requested_unchanged_images(format_1, monkeypatch):
    decoded = []
    monkeypatch.setattr(migrations, "open_rgb", lambda content: decoded.append(content) or open_rgb(content))
    gallery = v2e.Gallery.open(format_1 / "gallery")
    assert [sighting.id for sighting in gallery.sightings()] == [1, 2, 3, 4]
    assert [sighting.camera for sighting in gallery.sightings()] == [None] * 4
    shutil.copy(format_1 / "pictures/2.png", format_1 / "pictures/0.png")
    has_thumbnail = [gallery.thumbnail(sighting_id) is not None for sighting_id in (1, 2, 5, 10**30)]
    assert has_thumbnail == [False, True, False, False]
    assert decoded == [(format_1 / "pictures/1.png").read_bytes()]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_format_1_is_readable_from_threads_and_forked_processes(format_1):
    gallery = v2e.Gallery.open(format_1 / "gallery")

    def search_ids(sighting_id):
        return [hit.id for hit in gallery.search(gallery.sighting(sighting_id))]

    query_ids = [1, 2, 3, 4] * 10
    expected = list(map(search_ids, query_ids))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search_ids, query_ids)) == expected
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(search_ids(1)))
    child.start()
    assert results.get(timeout=60) == expected[0]
    child.join()
    hits = pickle.loads(pickle.dumps(gallery.search(gallery.sighting(1))))
    assert hits.context.get_thumbnail(2) == gallery.thumbnail(2)


@pytest.mark.parametrize("pattern", ["vectors-*.npy", "pictures-*.npz"])
def test_open_rejects_truncated_format_1_file(pattern, format_1):
    path = next((format_1 / "gallery").glob(pattern))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(FileFormatError, match="format1/gallery"):
        v2e.Gallery.open(format_1 / "gallery")


def test_remove_from_format_1_erases_embedding(format_1):
    embedding_bytes = np.load(next(format_1.glob("gallery/vectors-*.npy")))[1].tobytes()
    assert v2e.Gallery.open(format_1 / "gallery").remove([2]) == 1
    assert embedding_bytes not in read_directory_bytes(format_1 / "gallery")


def test_merge_does_not_modify_format_1_source(format_1):
    original_bytes = read_directory_bytes(format_1 / "gallery")
    merged = v2e.Gallery.build(format_1 / "merged", format_1 / "gallery")
    assert merged.search(format_1 / "pictures/2.png")[0].path == str(format_1 / "pictures/2.png")
    assert read_directory_bytes(format_1 / "gallery") == original_bytes
    assert merged.thumbnail(3) == encode_thumbnail(open_rgb(format_1 / "pictures/2.png"))


def test_format_1_gets_cameras_from_paths_when_merged_or_migrated(format_1):
    index_path = next(format_1.glob("gallery/pictures-*.npz"))
    arrays = dict(np.load(index_path))
    packed_paths = arrays["names"].tobytes().replace(b"pictures", b"camera_3")
    np.savez(index_path, **arrays | {"names": np.frombuffer(packed_paths, np.uint8)})
    image_directory = (format_1 / "pictures").rename(format_1 / "camera_3")
    gallery = v2e.Gallery.open(format_1 / "gallery")
    assert [sighting.camera for sighting in gallery.sightings()] == [None] * 4
    merged = v2e.Gallery.build(format_1 / "merged", format_1 / "gallery")
    v2e.Gallery.build(format_1 / "gallery", image_directory / "0.png")
    assert [sighting.camera for sighting in merged.sightings() + gallery.sightings()] == ["camera_3"] * 8


def test_format_2_gallery_opens_with_expected_content(format_1):
    """It has format 1's model, two cameras of synthetic images (one with tracks), a removed image, and a video."""
    directory = shutil.copytree(REPO_ROOT / "tests/fixtures/format2/gallery", format_1 / "format2")
    expected = json.loads((REPO_ROOT / "tests/fixtures/format2/expected.json").read_text())
    gallery = v2e.Gallery.open(directory)
    hits = gallery.search(gallery.sighting(1), top=5)
    assert [[hit.id, hit.camera, hit.track, hit.pictures, hit.time.timestamp()] for hit in hits] == expected["hits"]
    assert [hit.distance for hit in hits] == pytest.approx(expected["distances"], abs=1e-4)
    info = gallery.info()
    assert [info.sighting_count, info.image_count, info.removed_image_count, info.is_adapted] == expected["counts"]
    assert info.threshold == pytest.approx(expected["threshold"])
    assert open_rgb(gallery.thumbnail(1)).height == 16
    (video_sighting,) = gallery.sightings(camera="yard")
    assert (video_sighting.start, video_sighting.end) == (0, 0.9)
    assert video_sighting.boxes[-1].tolist() == [10, 70, 22, 24, 60]
    assert len(v2e.Gallery.build(directory, format_1 / "pictures")) == info.sighting_count + 4


@pytest.mark.parametrize("is_killed_before_manifest", [False, True])
def test_format_2_is_read_unmodified_and_migrated_by_update(format_1, is_killed_before_manifest):
    directory = shutil.copytree(REPO_ROOT / "tests/fixtures/format2/gallery", format_1 / "format2")
    original_bytes = read_directory_bytes(directory)
    gallery = v2e.Gallery.open(directory)
    expected = gallery.sightings()
    assert {sighting.time_source for sighting in expected} == {"unknown"}
    assert [len(sighting.segments) for sighting in gallery.sightings(camera="yard")] == [1]
    assert gallery.info().format_version == 2
    assert read_directory_bytes(directory) == original_bytes
    if is_killed_before_manifest:
        with open_connection(directory) as connection:
            migrations.migrate_format_2(connection)
        assert gallery.sightings() == expected
    v2e.Gallery.build(directory, format_1 / "pictures")
    assert list(map(gallery.sighting, [sighting.id for sighting in expected])) == expected
    assert gallery.info().format_version == 3
    assert json.loads((directory / "gallery.json").read_text()) == {"format_version": 3}
