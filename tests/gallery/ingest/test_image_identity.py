"""Images, tracks and sources are recognized by their content, and indexing erases none of them."""

import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from PIL import ExifTags, Image
from pixel_model import PixelModel, write_csv, write_image, write_images
from synthetic_video import Pedestrian, get_true_boxes, render_frames, write_video

from v2e import Gallery
from v2e.io.mot import write_tracks


def get_labels(gallery):
    return {
        sighting.id: (sighting.camera, sighting.track, sighting.pictures, sighting.time)
        for sighting in gallery.sightings()
    }


def write_track_csv(directory, tracks, first_seed=0):
    paths = write_images(directory / "crops", len(tracks), first_seed=first_seed)
    rows = [(f"crops/{path.name}", track, index) for index, (path, track) in enumerate(zip(paths, tracks))]
    return write_csv(directory / "tracks.csv", [("path", "track", "time"), *rows])


def test_rotated_file_names_keep_sighting_ids(index_sources, tmp_path):
    paths = write_images(tmp_path / "crops", 3)
    index_sources(tmp_path / "crops")
    paths[1].replace(paths[2])
    paths[0].replace(paths[1])
    write_image(paths[0], seed=9)
    gallery = index_sources(tmp_path / "crops")
    name_by_id = {sighting.id: Path(sighting.path).name for sighting in gallery.sightings()}
    assert name_by_id == {1: "1.png", 2: "2.png", 3: "2.png", 4: "0.png"}
    assert (gallery.last_update.embedded_count, gallery.last_update.missing_count) == (1, 1)


def test_image_renamed_into_another_source_keeps_its_labels(index_sources, tmp_path):
    paths = write_images(tmp_path / "gate", 2)
    write_image(tmp_path / "archive/old.png", seed=9)
    expected_labels = get_labels(index_sources(tmp_path / "gate", tmp_path / "archive"))
    paths[0].rename(tmp_path / "archive/renamed.png")
    gallery = index_sources(tmp_path / "gate", tmp_path / "archive")
    assert get_labels(gallery) == expected_labels
    assert gallery.last_update.missing_count == 0


@pytest.mark.parametrize("camera", [None, "north"])
def test_renamed_directory_keeps_its_camera_for_new_images(camera, index_sources, tmp_path):
    write_images(tmp_path / "gate", 2)
    index_sources(tmp_path / "gate", camera=camera)
    directory = (tmp_path / "gate").rename(tmp_path / "backup")
    for seed in (8, 9):
        write_image(directory / f"{seed}.png", seed=seed)
        gallery = index_sources(directory)
    assert [sighting.id for sighting in gallery.sightings(camera or "gate")] == [1, 2, 3, 4]


def test_camera_option_names_future_images_indexed_through_parent(index_sources, tmp_path):
    write_images(tmp_path / "nvr/channel", 1)
    index_sources(tmp_path / "nvr/channel", camera="north")
    write_image(tmp_path / "nvr/channel/day2/new.png", seed=9)
    assert [sighting.camera for sighting in index_sources(tmp_path / "nvr").sightings()] == ["north", "north"]


def test_renamed_and_moved_csv_keeps_ids_and_options(index_sources, tmp_path):
    csv_path = write_track_csv(tmp_path / "old", [1, 1, 2, ""])
    expected_labels = get_labels(index_sources(csv_path, start="2026-05-31 10:00"))
    assert get_labels(index_sources(csv_path.rename(csv_path.with_name("renamed.csv")))) == expected_labels
    csv_path = (tmp_path / "old").rename(tmp_path / "new") / "renamed.csv"
    gallery = index_sources(csv_path)
    assert get_labels(gallery) == expected_labels
    assert gallery.info().sources == {str(csv_path): 3}
    directory = (tmp_path / "new/crops").rename(tmp_path / "crops")
    for _ in range(2):
        assert get_labels(index_sources(directory)) == expected_labels


def test_corrected_track_names_keep_ids(index_sources, tmp_path):
    index_sources(write_track_csv(tmp_path, [1, 1, 1, 2]), start="2026-05-31")
    gallery = index_sources(write_track_csv(tmp_path, [2, 2, 1, 7]))
    assert {s.id: (s.track, s.pictures) for s in gallery.sightings()} == {1: ("2", 2), 2: ("7", 1), 3: ("1", 1)}


def test_reused_track_name_with_new_images_is_new_sighting(index_sources, tmp_path):
    index_sources(write_track_csv(tmp_path, [1, 1]), start="2026-05-31")
    csv_path = write_track_csv(tmp_path, [1, 1, 1], first_seed=10)
    for _ in range(2):
        gallery = index_sources(csv_path)
        assert {sighting.id: sighting.pictures for sighting in gallery.sightings()} == {1: 2, 2: 3}
        assert gallery.last_update.missing_count == 2


def test_track_continues_after_its_files_are_deleted(index_sources, tmp_path):
    index_sources(write_track_csv(tmp_path, [1]), start="2026-05-31")
    csv_path = write_track_csv(tmp_path, [1, 1])
    os.remove(tmp_path / "crops/0.png")
    gallery = index_sources(csv_path)
    assert [(sighting.id, sighting.pictures) for sighting in gallery.sightings()] == [(1, 2)]
    assert (gallery.last_update.missing_count, gallery.last_update.skipped) == (1, {})


def test_rebuilt_source_gallery_erases_nothing(tmp_path):
    for day in range(2):
        shutil.rmtree(tmp_path / "part", ignore_errors=True)
        csv_path = write_track_csv(tmp_path, [1, 1], first_seed=10 * day)
        Gallery.build(tmp_path / "part", csv_path, PixelModel(), start="2026-05-31")
        merged = Gallery.build(tmp_path / "merged", tmp_path / "part")
    assert [sighting.pictures for sighting in merged.sightings()] == [2, 2]


@pytest.mark.parametrize("has_original", [True, False])
def test_moved_gallery_does_not_adopt_same_named_files(has_original, tmp_path):
    north_paths = [write_image(tmp_path / f"north/crops/{index}.bmp", seed=index) for index in range(2)]
    south_paths = [write_image(tmp_path / f"south/crops/{index}.bmp", seed=index + 10) for index in range(2)]
    Gallery.build(tmp_path / "north/gallery", tmp_path / "north/crops", PixelModel(), camera="north")
    directory = (tmp_path / "north/gallery").rename(tmp_path / "south/gallery")
    if not has_original:
        shutil.rmtree(tmp_path / "north")
    gallery = Gallery.build(directory, tmp_path / "south/crops", PixelModel())
    assert {Path(sighting.path): sighting.camera for sighting in gallery.sightings()} == (
        dict.fromkeys(north_paths, "north") | dict.fromkeys(south_paths, "crops")
    )


def test_gallery_copied_with_its_images_uses_the_copies(tmp_path):
    write_images(tmp_path / "old/crops", 2)
    Gallery.build(tmp_path / "old/gallery", tmp_path / "old/crops", PixelModel(), camera="gate")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    write_image(tmp_path / "new/crops/added.png", seed=9)
    gallery = Gallery.build(tmp_path / "new/gallery", tmp_path / "new/crops", PixelModel())
    assert gallery.info().sources == {str(tmp_path / "new/crops"): 3}
    assert len(gallery.sightings("gate")) == 3


def test_report_lists_ignored_files(index_sources, tmp_path):
    names = ["a.png", "@eaDir/a.png/SYNOPHOTO_THUMB_S.png", "$RECYCLE.BIN/b.png", ".c.png"]
    for seed, name in enumerate(names):
        write_image(tmp_path / "nas" / name, seed=seed)
    (tmp_path / "nas/d.cr3").touch()
    gallery = index_sources(tmp_path / "nas")
    assert len(gallery) == 1
    assert {Path(path).name: reason for path, reason in gallery.last_update.ignored.items()} == {
        "$RECYCLE.BIN": "recycle bin",
        ".c.png": "hidden",
        "@eaDir": "thumbnail cache",
        "d.cr3": "unsupported file type",
    }


def test_images_store_time_source_and_start_keeps_intervals(index_sources, tmp_path):
    named_path = write_image(tmp_path / "crops/20260531_143010.png")
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2026:05:31 14:30:00"}
    Image.open(named_path).save(tmp_path / "crops/a.tif", exif=exif.tobytes())
    os.utime(write_image(tmp_path / "crops/b.png", seed=1), (0, datetime(2026, 6, 1).timestamp()))

    def get_times(gallery):
        sightings = sorted(gallery.sightings(), key=lambda sighting: sighting.id)
        return [(f"{sighting.time:%d %H:%M:%S}", sighting.time_source) for sighting in sightings]

    gallery = index_sources(tmp_path / "crops")
    assert get_times(gallery) == [("31 14:30:10", "filename"), ("31 14:30:00", "metadata"), ("01 00:00:00", "mtime")]
    gallery = index_sources(tmp_path / "crops", start="2026-07-02 08:00")
    assert get_times(gallery) == [("02 08:00:10", "user"), ("02 08:00:00", "user"), ("02 08:00:00", "user")]


@pytest.mark.parametrize("gallery_name", ["gallery", "merged"])
def test_moved_gallery_finds_videos_by_content(gallery_name, tmp_path):
    size = (160, 128)
    pedestrians = {
        "north": Pedestrian("red", 1, 5, (5, 2), (25, 2)),
        "south": Pedestrian("green", 1, 5, (5, 2), (25, 2)),
    }
    for site, pedestrian in pedestrians.items():
        write_video(tmp_path / site / "videos/gate.mkv", render_frames([pedestrian], 5, size), codec="mpeg4")
    write_tracks(tmp_path / "gate.txt", {1: get_true_boxes(pedestrians["north"])})
    Gallery.build(tmp_path / "north/gallery", tmp_path / "north/videos", PixelModel(), tracks=tmp_path / "gate.txt")
    Gallery.build(tmp_path / "north/merged", tmp_path / "north/gallery")
    shutil.copytree(tmp_path / "north" / gallery_name, tmp_path / "south" / gallery_name)
    (tmp_path / "north").rename(tmp_path / "moved")
    for site, expected_site in (("moved", "moved"), ("south", "north")):
        (sighting,) = Gallery.open(tmp_path / site / gallery_name).sightings()
        assert sighting.path == str(tmp_path / expected_site / "videos/gate.mkv")
