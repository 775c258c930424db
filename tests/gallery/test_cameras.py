"""Camera settings: each applies to past and future files, and can be undone."""

import json
import math
import os
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from pixel_model import PixelModel, read_directory_bytes, write_camera_images, write_csv, write_image, write_images
from synthetic_video import Pedestrian, write_video_with_tracks

from v2e import Gallery, V2EError
from v2e.cli.entry_point import main

START = datetime(2026, 5, 31, 14, 30).astimezone()
HOUR = timedelta(hours=1)


def write_recording(directory, hour=0):
    """Write a one-second video that starts `hour` hours after `START`, with its MOT file."""
    pedestrians = [Pedestrian("red", 1, 10, (10 + 20 * hour, 20), (60, 30))]
    directory.mkdir(parents=True, exist_ok=True)
    return write_video_with_tracks(directory / f"{START + hour * HOUR:%Y%m%d_%H%M%S}.mp4", pedestrians, 10)[0]


def list_labels(gallery):
    return [(sighting.id, sighting.camera, sighting.time, sighting.until) for sighting in gallery.sightings()]


@pytest.fixture(params=["videos", "images", "table"])
def add_file(request, tmp_path, index_sources):
    """A function that adds a file of the camera "cam1", recorded `hour` hours after `START`, and indexes its source."""
    directory = tmp_path / "cam1"
    rows = [["path", "camera", "time"]]

    def add_and_index(hour, **options):
        time = START + hour * HOUR
        if request.param == "videos":
            write_recording(directory, hour)
            return index_sources(directory, tracks=directory, **options)
        path = write_image(directory / f"{hour}.png", seed=hour)
        os.utime(path, (time.timestamp(),) * 2)
        rows.append([path, "cam1", time.isoformat()])
        return index_sources(
            write_csv(add_and_index.source, rows) if request.param == "table" else directory, **options
        )

    add_and_index.source = tmp_path / "labels.csv" if request.param == "table" else directory
    return add_and_index


@pytest.mark.parametrize("uses_source", [False, True])
def test_name_and_clock_offset_apply_to_past_and_future_files_reversibly(add_file, uses_source):
    gallery = add_file(0)
    [(first_id, inferred_name, _, until)] = original_labels = list_labels(gallery)

    def change_name(old_name, new_name):
        if uses_source:
            return gallery.update_camera(new_name, source=add_file.source)
        return gallery.update_camera(old_name, rename=new_name)

    gallery.update_camera(inferred_name, clock_offset=7.3)
    gallery.update_camera(inferred_name, clock_offset=-90.1)
    assert change_name(inferred_name, "gate").clock_offset == -90.1
    offset = timedelta(seconds=-90.1)
    assert list_labels(gallery) == [(first_id, "gate", START + offset, until + offset)]
    add_file(1)
    expected = [("gate", START + offset), ("gate", START + HOUR + offset)]
    assert [labels[1:3] for labels in list_labels(gallery)] == expected
    [camera] = gallery.list_cameras()
    assert [(camera.name, period.time) for period in camera.periods] == expected

    gallery.update_camera("gate", clock_offset=0)
    change_name("gate", inferred_name)
    add_file(2)
    assert list_labels(gallery)[:1] == original_labels
    assert [labels[1:3] for labels in list_labels(gallery)] == [(inferred_name, START + n * HOUR) for n in range(3)]


def test_camera_option_names_future_videos_and_outlasts_the_first(tmp_path, index_sources):
    directory = tmp_path / "channel"
    first_video = write_recording(directory)
    index_sources(first_video, tracks=directory, camera="north")
    gallery = index_sources(write_recording(directory, 1), tracks=directory)
    assert [sighting.camera for sighting in gallery.sightings()] == ["north", "north"]
    gallery.remove(source=first_video)
    first_video.unlink()
    assert [sighting.camera for sighting in index_sources(directory, tracks=directory).sightings()] == ["north"]


def test_swapped_names_persist_and_merged_source_takes_the_target_offset(tmp_path, index_sources):
    for number in (1, 2):
        write_image(tmp_path / f"site/cam{number}/a.png", seed=number)
    gallery = index_sources(tmp_path / "site")
    first, second = gallery.sightings()
    for old_name, new_name in [
        (first.camera, "temporary"),
        (second.camera, first.camera),
        ("temporary", second.camera),
    ]:
        gallery.update_camera(old_name, rename=new_name)
    write_image(tmp_path / "site/cam1/b.png", seed=3)
    index_sources(tmp_path / "site")
    assert [sighting.camera for sighting in gallery.sightings()] == [second.camera, first.camera, second.camera]
    gallery.update_camera(second.camera, clock_offset=3600)
    labels = list_labels(gallery)
    gallery.update_camera(second.camera, source=tmp_path / "site/cam2")
    assert gallery.sighting(second.id).time == second.time + HOUR
    gallery.update_camera(first.camera, source=tmp_path / "site/cam2")
    assert list_labels(index_sources(tmp_path / "site")) == labels


def test_search_after_updates_equals_that_of_a_new_gallery(tmp_path, index_sources, cache_mode):
    gate, roof = write_camera_images(tmp_path / "site", 60)
    gallery = index_sources(gate, roof, camera="both")
    gallery.search(gate / "0_0.png")
    gallery.update_camera("top", source=roof)
    gallery.update_camera("top", rename="roof", clock_offset=-86_400 * 365)
    gallery.update_camera("both", rename="gate")
    expected_gallery = Gallery.build(tmp_path / "expected", [gate, roof], PixelModel())
    expected = expected_gallery.search(gate / "0_0.png", camera="roof")
    hits = gallery.search(gate / "0_0.png", until=datetime.now() - 24 * HOUR)
    assert [(hit.path, hit.camera) for hit in hits] == [(hit.path, hit.camera) for hit in expected]
    assert [hit.distance for hit in hits] == pytest.approx([hit.distance for hit in expected], abs=1e-3)


def test_rotation_embeds_images_again_reversibly(tmp_path, index_sources):
    def get_nearest(path):
        [hit] = gallery.search_vectors(PixelModel().embed([path]), top=1)[0]
        return hit.id, pytest.approx(hit.distance, abs=1e-3)

    upright_paths = write_images(tmp_path / "upright", 2)
    (tmp_path / "side").mkdir()
    for sighting_id, path in enumerate(upright_paths, 1):
        Image.open(path).rotate(90, expand=True).save(tmp_path / "side" / path.name)
        gallery = index_sources(tmp_path / "side", adapt=False)
        if sighting_id == 1:
            assert gallery.update_camera("side", rotate=-270).rotation == 90
    assert [get_nearest(path) for path in upright_paths] == [(1, 0), (2, 0)]
    assert index_sources(tmp_path / "side").last_update.embedded_count == 0
    gallery.update_camera("side", rotate=0)
    index_sources(tmp_path / "side")
    assert get_nearest(tmp_path / "side/1.png") == (2, 0)


def test_rotation_scans_videos_again(tmp_path, index_sources):
    directory = tmp_path / "channel"
    write_recording(directory)
    gallery = index_sources(directory, tracks=directory, camera="gate")
    upright_pixels = gallery.open_video(1)[0].first_frame.pixels
    gallery.update_camera("gate", rotate=90)
    assert [index_sources(directory).last_update.scanned_video_count for _ in range(2)] == [1, 0]
    [sighting] = gallery.sightings()
    assert np.array_equal(gallery.open_video(sighting.id)[0].first_frame.pixels, np.rot90(upright_pixels, -1))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gat", {"rotate": 90}, "Did you mean 'gate'"),
        ("gate", {}, "at least one"),
        ("gate", {"rotate": 45}, "multiple of 90"),
        ("gate", {"clock_offset": math.nan}, "`clock_offset`"),
        ("gate", {"clock_offset": 1e15}, "`clock_offset`"),
        ("gate", {"rename": " "}, "`rename`"),
        ("gate", {"rename": "roof", "clock_offset": 5}, "already a camera"),
        ("new", {"source": "absent"}, "does not exist"),
        ("new", {"source": "labels.csv"}, "could not be undone"),
        ("new", {"source": "crops"}, "through a CSV"),
    ],
)
def test_invalid_update_changes_nothing(tmp_path, index_sources, monkeypatch, name, settings, message):
    monkeypatch.chdir(tmp_path)
    rows = zip(write_images(tmp_path / "crops", 2), ["gate", "roof"])
    gallery = index_sources(write_csv(tmp_path / "labels.csv", [["path", "camera"], *rows]))
    content = read_directory_bytes(gallery.directory)
    with pytest.raises(V2EError, match=message):
        gallery.update_camera(name, **settings)
    assert read_directory_bytes(gallery.directory) == content


def test_removing_a_source_erases_its_settings(tmp_path, index_sources):
    write_images(tmp_path / "private_directory", 1)
    gallery = index_sources(tmp_path / "private_directory")
    gallery.update_camera("private_name", source=tmp_path / "private_directory", rename="private_alias", clock_offset=5)
    gallery.remove(source=tmp_path / "private_directory")
    assert b"private_" not in read_directory_bytes(gallery.directory)


def test_commands_print_cameras_estimated_times_and_skipped_files(tmp_path, index_sources, capsys):
    def run_command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    paths = write_images(tmp_path / "yard", 2)
    for path in paths:
        os.utime(path, (START.timestamp(),) * 2)
    directory = index_sources(tmp_path / "yard").directory
    paths[1].unlink()
    (tmp_path / "yard/notes.pdf").touch()
    output = run_command("index", tmp_path / "yard", "--output", directory)
    assert "Camera yard: 2 sightings, 1 source; 2026-05-31 14:30:00 (estimated); times from mtime" in output
    assert f"Skipped 1 (unsupported file type): {tmp_path / 'yard/notes.pdf'}" in output
    assert "Missing from the sources: 1 image." in output
    assert "clock offset -3600 s" in run_command("cameras", directory, "--name", "yard", "--clock-offset", -3600)
    time = (START - HOUR).isoformat()
    assert json.loads(run_command("cameras", directory, "--json")) == [
        {
            "name": "yard",
            "sightings": 2,
            "clock_offset": -3600,
            "rotation": 0,
            "sources": {str(tmp_path / "yard"): 2},
            "assigned_paths": [],
            "periods": [{"time": time, "until": time, "is_estimated": True}],
            "time_sources": {"mtime": 2},
        }
    ]
    assert "--rotate needs --name" in run_command("cameras", directory, "--rotate", 90, status=1)
    assert "2 estimated" in run_command("info", directory)
    assert "Would remove 1 sighting from" in run_command("remove", directory, "--id", 1, "--dry-run")
    assert "Removed 1 sighting from" in run_command("remove", directory, "--id", 1)


def test_reports_mark_estimated_times_and_encode_any_file_name(tmp_path, index_sources):
    path = write_image(tmp_path / "crops" / os.fsdecode(b"caf\xe9.png"))
    gallery = index_sources(path.parent)
    page = gallery.report(gallery.sightings()).encode()
    assert "caf\ufffd.png".encode() in page
    assert b"Estimated" in page
    gallery.search(path).write_html(tmp_path / "hits.html")
    assert "(estimated)" in (tmp_path / "hits.html").read_text("utf-8")
    gallery = index_sources(path.parent, start=START)
    assert "Estimated" not in gallery.report(gallery.sightings())
