"""Indexing images, directories, CSV files and other galleries."""

import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pixel_model import PixelModel, write_csv, write_image, write_images

import v2e
from v2e import Gallery
from v2e.cli import main
from v2e.errors import FileFormatError, InvalidArgumentError, ModelError
from v2e.gallery.ingest import pipeline
from v2e.gallery.ingest.sources import SourceError
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage.entries import compute_file_key
from v2e.inference.calibration import calibrate_model
from v2e.io.images import list_images
from v2e.retrieval.similarity import l2_normalize

FORMAT_1_STYLE_NAME = "vectors-2024050112000000.npy"


def get_update_counts(gallery):
    """Return the numbers of embedded, unchanged, removed and skipped images."""
    report = gallery.last_update
    return report.embedded_count, report.unchanged_count, report.removed_count, len(report.skipped)


def get_ids_by_name(gallery):
    return {Path(sighting.path).name: sighting.id for sighting in gallery.sightings()}


def assert_indexes_exactly(gallery, paths):
    assert sorted(sighting.path for sighting in gallery.sightings()) == sorted(map(str, paths))
    for hits in gallery.search_each(paths, top=len(paths), exact=True):
        assert next(hit.distance for hit in hits if hit.path == hits.query[0]) < 1e-5


def test_reindexing_embeds_only_changed_images(index_sources, tmp_path, search_mode):
    directory = tmp_path / "crops"
    paths = write_images(directory, 100)
    edited_path = write_image(directory / "edited.bmp", seed=100)
    old_ids = get_ids_by_name(index_sources(directory))
    database_bytes = (tmp_path / "gallery/gallery.sqlite").read_bytes()
    assert get_update_counts(index_sources(directory)) == (0, 101, 0, 0)
    assert (tmp_path / "gallery/gallery.sqlite").read_bytes() == database_bytes

    old_stat = edited_path.stat()
    write_image(edited_path, seed=101)
    os.utime(edited_path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))  # same size and mtime
    os.remove(paths[0])
    os.rename(paths[1], directory / "renamed 人.PNG")
    shutil.copy(paths[2], directory / os.fsdecode(b"copy \xff.png"))
    write_image(directory / "A/new.png", seed=102)
    (directory / "corrupt.jpg").write_text("not an image")
    gallery = index_sources(directory)
    assert get_update_counts(gallery) == (2, 102, 0, 1)
    assert gallery.last_update.missing_count == 2
    assert gallery.remove([old_ids["0.png"], old_ids["edited.bmp"]]) == 2
    assert list(gallery.last_update.skipped) == [str(directory / "corrupt.jpg")]
    assert_indexes_exactly(gallery, [path for path in list_images(directory) if not path.endswith("corrupt.jpg")])
    new_ids = get_ids_by_name(gallery)
    assert (new_ids["renamed 人.PNG"], new_ids["5.png"]) == (old_ids["1.png"], old_ids["5.png"])
    assert new_ids["edited.bmp"] not in old_ids.values()
    assert gallery.search(edited_path)[0].id == new_ids["edited.bmp"]


@settings(max_examples=15)
@given(
    st.lists(
        st.dictionaries(st.integers(0, 5), st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1), max_size=4
    )
)
def test_incremental_csv_updates_keep_all_content_and_are_idempotent(tmp_path_factory, states):
    """Each state maps a file name to (content seed, track). Track 0 means no track."""
    directory = tmp_path_factory.mktemp("history")

    def get_contents(gallery):
        return [(sighting.id, sighting.track, sighting.pictures) for sighting in gallery.sightings()]

    seeds = set()
    for state in states:
        rows = [
            (write_image(directory / f"{name}.png", seed=seed), track or "") for name, (seed, track) in state.items()
        ]
        csv_path = write_csv(directory / "crops.csv", [("path", "track"), *rows])
        gallery = Gallery.build(directory / "gallery", csv_path, PixelModel())
        seeds.update(seed for seed, _ in state.values())
        with GalleryReader(gallery.directory).open_store() as store:
            assert len({image.key for image in store.list_images()}) == len(seeds)
            for path, track in rows:
                (image,) = (row for row in store.find_images_by_path(str(path)) if row.key == compute_file_key(path))
                assert store.get_sightings([image.sighting_id])[0].track == (str(track) or None)
        assert gallery.info().image_count == len(state) + gallery.last_update.missing_count
        assert get_contents(gallery) == get_contents(Gallery.build(gallery.directory, csv_path, PixelModel()))


@pytest.mark.parametrize("mount_state", ["empty", "missing", "dangling"])
def test_index_keeps_sightings_of_unmounted_source(mount_state, index_sources, tmp_path):
    mount_point = tmp_path / "nas/gate"
    local_directory = tmp_path / "local"
    paths = write_images(mount_point, 5) + write_images(local_directory, 2, first_seed=5)
    index_sources(mount_point, local_directory)
    mount_point.rename(tmp_path / "unmounted")
    if mount_state == "empty":
        mount_point.mkdir()
    elif mount_state == "dangling":
        mount_point.symlink_to(tmp_path / "none")
    assert get_update_counts(index_sources(local_directory)) == (0, 7, 0, 0)
    if mount_state != "dangling":
        assert get_update_counts(index_sources(mount_point, local_directory)) == (0, 7, 0, 1)
        with pytest.raises(SourceError, match=r"nas/gate.*v2e remove"):
            index_sources(mount_point)
    write_image(tmp_path / "nas/other.png", seed=9)
    gallery = index_sources(tmp_path / "nas")
    assert {sighting.path for sighting in gallery.sightings()} > set(map(str, paths))
    assert gallery.thumbnail(1).startswith(b"\xff\xd8")


def test_index_keeps_and_counts_images_of_deleted_subdirectories(index_sources, tmp_path):
    source = tmp_path / "source"
    names = ("a", "mount", "deleted")
    paths = [write_image(source / f"{name}/x/{name}.png", seed=seed) for seed, name in enumerate(names)]
    index_sources(source)
    shutil.rmtree(source / "mount/x")
    shutil.rmtree(source / "deleted")
    gallery = index_sources(source)
    assert sorted(sighting.path for sighting in gallery.sightings()) == sorted(map(str, paths))
    assert gallery.last_update.missing_count == 2


def test_moved_source_keeps_sighting_ids(index_sources, tmp_path):
    write_images(tmp_path / "old", 4)
    expected_ids = get_ids_by_name(index_sources(tmp_path / "old"))
    gallery = index_sources((tmp_path / "old").rename(tmp_path / "new"))
    assert get_ids_by_name(gallery) == expected_ids
    assert gallery.info().sources == {str(tmp_path / "new"): 4}


def test_file_that_became_unreadable_keeps_its_sighting(index_sources, tmp_path):
    paths = write_images(tmp_path / "crops", 3)
    thumbnail = index_sources(tmp_path / "crops").thumbnail(1)
    paths[0].write_bytes(paths[0].read_bytes()[:40])
    gallery = index_sources(tmp_path / "crops")
    assert get_update_counts(gallery) == (0, 3, 0, 1)
    assert gallery.thumbnail(1) == thumbnail


def test_report_lists_files_skipped_at_every_step(index_sources, tmp_path):
    directory = tmp_path / "source"
    paths = write_images(directory, 2)
    (directory / "frames").mkdir()
    Image.new("RGB", (1280, 720)).save(directory / "frames/1.png")  # skipped by the scan
    (directory / "corrupt.mp4").write_text("not a video")  # by the video diff
    (directory / "corrupt.jpg").write_text("not an image")  # by the decoder
    csv_path = write_csv(tmp_path / "list.csv", [("path",), (paths[0],), (directory / "missing.png",)])  # by the diff
    skipped = index_sources(directory, csv_path).last_update.skipped
    assert list(skipped) == [str(directory / name) for name in ("frames", "corrupt.mp4", "corrupt.jpg", "missing.png")]


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
def test_interrupted_index_commits_embedded_images(error_type, tmp_path):
    paths = write_images(tmp_path / "crops", 50)

    class FailingModel(PixelModel):
        call_count = 0

        def embed_pixels(self, pixels):
            self.call_count += 1
            if self.call_count == 5:
                raise error_type
            return super().embed_pixels(pixels)

    with pytest.raises(error_type):
        Gallery.build(tmp_path / "gallery", tmp_path / "crops", FailingModel(), batch_size=10)
    assert len(Gallery.open(tmp_path / "gallery")) == 40
    gallery = Gallery.build(tmp_path / "gallery", tmp_path / "crops", PixelModel())
    assert get_update_counts(gallery) == (10, 40, 0, 0)
    assert_indexes_exactly(gallery, paths)


def test_camera_and_time_come_from_options_or_else_from_files(index_sources, tmp_path):
    names = ("crops/cam3/a.png", "crops/0002_c1s1_01.png", "crops/alice/b.png", "labeled/c_c2_.png", "single/d.png")
    paths = [write_image(tmp_path / name, seed=seed) for seed, name in enumerate(names)]
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:05:31 14:30:00"
    Image.open(paths[0]).save(tmp_path / "crops/e.jpg", exif=exif)
    os.utime(paths[0], (0, 1_700_000_000))
    index_sources(tmp_path / "crops", paths[4])
    index_sources(tmp_path / "labeled", camera="gate", start="2026-01-02 03:04")
    write_image(tmp_path / "labeled/f.png", seed=9)
    sightings = {Path(sighting.path).stem: sighting for sighting in index_sources(tmp_path / "labeled").sightings()}
    assert {name: sighting.camera for name, sighting in sightings.items()} == {
        "a": "cam3",
        "0002_c1s1_01": "c1",
        "b": "crops",
        "e": "crops",
        "d": None,
        "c_c2_": "gate",
        "f": "gate",
    }
    times = [sightings[name].time.replace(tzinfo=None) for name in ("a", "e", "c_c2_")]
    assert times == [datetime.fromtimestamp(1_700_000_000), datetime(2026, 5, 31, 14, 30), datetime(2026, 1, 2, 3, 4)]
    gallery = index_sources(tmp_path / "labeled", camera="door")
    assert [sighting.id for sighting in gallery.sightings("door")] == [sightings["c_c2_"].id, sightings["f"].id]


def test_csv_track_is_one_sighting_whose_id_survives_updates(index_sources, tmp_path, monkeypatch, cache_mode):
    monkeypatch.setattr(pipeline, "COMMIT_INTERVAL_SECONDS", 0)
    paths = write_images(tmp_path / "crops", 9)
    csv_path = tmp_path / "tracks.csv"
    index_sources(tmp_path / "crops")
    labels = [
        ("gate", "7", 5),
        ("Gate", "7.0", 2),
        ("gate", "007", 9),
        ("roof", "7", 1),
        ("roof", "", 3),
        ("roof", -1, 4),
    ]
    rows = [("File name", "Camera ID", "Track ID", "Time"), *((path, *row) for path, row in zip(paths, labels))]
    gallery = index_sources(write_csv(csv_path, rows), start="2026-05-31 10:00", batch_size=2)
    assert get_update_counts(gallery) == (0, 9, 0, 0)
    assert len(gallery) == 7
    (track,) = gallery.sightings(camera="gate")
    assert (track.track, track.pictures, track.time.second, track.until.second) == ("7", 3, 2, 9)
    assert gallery.sightings(camera="gate", since="2026-05-31 10:00:06", until="2026-05-31 10:00:07") == [track]
    assert gallery.search(paths[:3])[0].distance < 1e-6

    added_path = write_image(tmp_path / "added.png", seed=50)
    index_sources(write_csv(csv_path, [*rows[:3], *rows[4:], (added_path, "gate", 7, 30)]), paths[0])
    (updated_track,) = gallery.sightings(camera="gate")
    assert (updated_track.id, updated_track.pictures, updated_track.until.second) == (track.id, 4, 30)
    mean_embedding = l2_normalize(PixelModel().embed([*paths[:3], added_path]).mean(0, keepdims=True))
    assert gallery.search_vectors(mean_embedding)[0][0].distance < 1e-6


@pytest.mark.parametrize(
    ("row", "pattern"),
    [
        (("0.png", "", "06/05/2026"), "line 3: .*'06/05/2026'"),
        (("0.png", "", "46155.38"), r"46155\.4.*`start`"),
        (("0.png", "1.2E+10", ""), r"(?i)line 3: .*'1\.2E\+10'"),
        (("1.png", "2", ""), r"lines 2 and 3 .*1\.png"),
    ],
    ids=["ambiguous date", "serial date", "reformatted track", "conflicting labels"],
)
def test_invalid_csv_is_rejected_before_gallery_is_created(row, pattern, index_sources, tmp_path):
    write_images(tmp_path, 2)
    with pytest.raises(FileFormatError, match=pattern):
        index_sources(write_csv(tmp_path / "tracks.csv", [("path", "track", "time"), ("1.png", 1, ""), row]))
    assert not (tmp_path / "gallery").exists()


def test_galleries_merge_without_loading_model(tmp_path):
    """Two machines may have different images at one path."""
    paths = write_images(tmp_path / "crops", 4)
    csv_path = write_csv(tmp_path / "tracks.csv", [("path", "track"), *zip(paths, (1, 1, 2, ""))])
    first = Gallery.build(tmp_path / "first", csv_path, PixelModel(), camera="gate")
    first.remove([sighting for sighting in first.sightings() if sighting.track == "2"])
    write_image(paths[3], seed=50)
    second = Gallery.build(tmp_path / "second", paths[3], PixelModel(), camera="roof")

    def merge_galleries():
        return Gallery.build(tmp_path / "merged", [first.directory, second.directory])

    def get_labels(gallery):
        return [
            (sighting.path, sighting.camera, sighting.track, sighting.pictures, sighting.time)
            for sighting in gallery.sightings()
        ]

    assert get_labels(merge_galleries()) == get_labels(first) + get_labels(second)
    merged = merge_galleries()
    assert get_update_counts(merged) == (0, 4, 0, 0)
    assert merged.thumbnail(3) == second.thumbnail(1)
    assert Gallery.build(merged.directory, paths[2], PixelModel()).last_update.tombstoned_count == 1
    first.remove(first.sightings()[:1])
    assert get_update_counts(merge_galleries()) == (0, 2, 2, 0)


def test_merge_rejects_gallery_of_different_model(index_sources, tmp_path):
    path = write_image(tmp_path / "a.png")
    gallery = index_sources(path)
    other_model = PixelModel()
    other_model.fingerprint = "1" * 32
    other_gallery = Gallery.build(tmp_path / "other", path, other_model)
    with pytest.raises(ModelError, match=f"{tmp_path.name}/other"):
        Gallery.build(gallery.directory, other_gallery.directory)


def test_index_command_uses_stored_model_by_default(model, crops, tmp_path):
    directory = tmp_path / "gallery"
    Gallery.build(directory, crops[0], model)
    assert main(["index", crops[1], "--output", str(directory)]) == 0
    assert_indexes_exactly(Gallery.open(directory, model), crops[:2])


def test_recalibrated_model_replaces_stored_copy(model, trained_run, crops, datasets, tmp_path):
    directory = tmp_path / "gallery"
    Gallery.build(directory, crops, model)
    calibrate_model(v2e.load(trained_run / "model_final.pth"), datasets / "AG-ReID.v2/train_all", tmp_path / "new.pth")
    new_model = v2e.load(tmp_path / "new.pth")
    assert Gallery.build(directory, crops, new_model).last_update.embedded_count == 0
    assert Gallery.open(directory).model.match_threshold == new_model.match_threshold != model.match_threshold
    assert "measured on train_all" in Gallery.build(directory, crops, model).search(crops[0]).verdict


def test_build_rejects_non_empty_directory_without_modifying_it(tmp_path):
    directory = tmp_path / "output"
    directory.mkdir()
    for name in (".video.mp4.partial", FORMAT_1_STYLE_NAME):
        (directory / name).write_text("user data")
    with pytest.raises(InvalidArgumentError, match=FORMAT_1_STYLE_NAME):
        Gallery.build(directory, write_image(tmp_path / "a.png"), PixelModel())
    assert len(os.listdir(directory)) == 2


def test_build_preserves_user_files_in_gallery_directory(tmp_path):
    source = write_image(tmp_path / "a.png")
    directory = tmp_path / "output"
    directory.mkdir()
    (directory / ".video.mp4.partial").write_text("user data")
    Gallery.build(directory, source, PixelModel())
    (directory / FORMAT_1_STYLE_NAME).write_text("user data")
    Gallery.build(directory, source, PixelModel())
    for name in (".video.mp4.partial", FORMAT_1_STYLE_NAME):
        assert (directory / name).read_text() == "user data"
