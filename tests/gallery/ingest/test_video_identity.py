"""A recording is recognized by its content, and a track continues across a camera's consecutive files."""

import shutil
from itertools import islice

import numpy as np
import pytest
from pixel_model import PixelModel, read_directory_bytes
from synthetic_video import Pedestrian, get_true_boxes, render_frames, write_video

from v2e import Gallery
from v2e.cli import main
from v2e.errors import FileFormatError, InvalidArgumentError
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.videos import export_gallery_tracks, open_segment_video
from v2e.io.mot import read_tracks, write_tracks

SIZE = (160, 128)
WALKERS = (Pedestrian("red", 1, 30, (5, 2), (95, 2)), Pedestrian("green", 1, 30, (120, 65), (30, 65)))
YELLOW = (Pedestrian("yellow", 1, 30, (5, 2), (95, 2)),)


@pytest.fixture
def write_recording(tmp_path):
    """A function that writes frames `start` to `stop` of a scene to videos/NAME.mkv, with tracks/NAME.txt."""

    def write(name, pedestrians=WALKERS, start=0, stop=10):
        boxes = [get_true_boxes(pedestrian)[start:stop] - [start, 0, 0, 0, 0] for pedestrian in pedestrians]
        write_tracks(tmp_path / f"tracks/{name}.txt", dict(enumerate(boxes, 1)))
        frames = islice(render_frames(pedestrians, stop, SIZE), start, None)
        return write_video(tmp_path / f"videos/{name}.mkv", frames, codec="mpeg4")

    return write


@pytest.fixture
def index_videos(index_sources, tmp_path):
    return lambda *paths, **options: index_sources(*paths, tracks=tmp_path / "tracks", **options)


@pytest.fixture
def consecutive_paths(write_recording):
    return [write_recording(f"gate_20260531_14000{index}", WALKERS, 10 * index, 10 * index + 10) for index in range(3)]


def get_paths(gallery):
    return {sighting.id: [segment.path for segment in sighting.segments] for sighting in gallery.sightings()}


def open_segment(gallery, sighting_id, segment_index=0):
    with GalleryReader(gallery.directory).open_store() as store:
        return open_segment_video(store, sighting_id, segment_index)[0]


def test_replaced_recording_is_not_played_until_it_is_found_again(write_recording, index_videos, tmp_path):
    path = write_recording("gate")
    index_videos(path, start="2026-05-30")
    archived_path = path.rename(path.with_name("old.mkv"))
    shutil.copy(tmp_path / "tracks/gate.txt", tmp_path / "tracks/old.txt")
    gallery = index_videos(write_recording("gate", YELLOW))
    assert [sighting.time_source for sighting in gallery.sightings()] == ["user", "user", "mtime"]
    assert "(estimated)" in gallery.sighting(3).caption
    with pytest.raises(FileFormatError, match="replaced"):
        open_segment(gallery, 1)
    assert index_videos(archived_path).last_update.unchanged_video_count == 1
    assert [open_segment(gallery, sighting_id).path for sighting_id in (1, 3)] == [str(archived_path), str(path)]


def test_swapped_files_keep_ids_and_labels(write_recording, index_sources, index_videos):
    first, second = write_recording("first"), write_recording("second", YELLOW)
    index_videos(first, start="2026-05-30")
    expected = index_videos(second).sightings()
    temporary_path = first.rename(first.with_name("temporary"))
    second.rename(first)
    temporary_path.rename(second)
    gallery = index_sources(first.parent)
    assert gallery.last_update.unchanged_video_count == 2
    assert get_paths(gallery) == {1: [str(second)], 2: [str(second)], 3: [str(first)]}
    assert [(item.camera, item.time) for item in gallery.sightings()] == [(item.camera, item.time) for item in expected]


def test_copy_is_a_new_source(write_recording, index_videos, tmp_path):
    path = write_recording("gate", YELLOW)
    index_videos(path)
    copy_path = shutil.copy(path, tmp_path / "gate.mkv")
    assert get_paths(index_videos(copy_path)) == {1: [str(path)], 2: [str(copy_path)]}


def test_grown_and_renamed_recording_keeps_ids_and_start(write_recording, index_videos):
    path = write_recording("gate")
    original = index_videos(path).sightings()
    path.unlink()
    gallery = index_videos(write_recording("renamed", stop=30))
    actual = [(sighting.id, sighting.time, sighting.camera, sighting.end) for sighting in gallery.sightings()]
    assert actual == [(sighting.id, sighting.time, "gate", 2.9) for sighting in original]
    assert b"gate.mkv" not in read_directory_bytes(gallery.directory)


def test_corrected_tracks_and_other_detector_keep_ids(write_recording, index_videos, index_sources, detector, tmp_path):
    path = write_recording("gate", stop=30)
    red, green = map(get_true_boxes, WALKERS)
    write_tracks(tmp_path / "tracks/gate.txt", {1: red[:15], 2: green, 3: red[15:]})
    ids_by_track = {sighting.track: sighting.id for sighting in index_videos(path).sightings()}
    write_tracks(tmp_path / "tracks/gate.txt", {7: green + np.array([0, 2, 0, 0, 0]), 8: red})
    gallery = index_videos(path)
    assert len(gallery) == 2
    assert [gallery.sighting(ids_by_track[name]).track for name in "123"] == ["8", "7", "8"]
    expected_tops = {sighting.id: pytest.approx(sighting.boxes[0, 2], abs=3) for sighting in gallery.sightings()}
    gallery = index_sources(path, detector="some/other")
    assert {sighting.id: sighting.boxes[0, 2] for sighting in gallery.sightings()} == expected_tops


def test_start_keeps_spacing_or_is_rejected(consecutive_paths, write_recording, index_videos):
    gallery = index_videos(*consecutive_paths[::-1], start="2026-06-01 09:00:00")
    times = [f"{segment.time:%d %H:%M:%S}" for segment in gallery.sightings()[0].segments]
    assert times == ["01 09:00:00", "01 09:00:01", "01 09:00:02"]
    with pytest.raises(InvalidArgumentError, match="`start` is one time for 2 videos"):
        index_videos(write_recording("first", YELLOW), write_recording("second", stop=5), start="2026-06-01")
    assert len(gallery) == 2


@pytest.mark.parametrize("runs", [[[0, 1, 2]], [[2, 0, 1]], [[0], [2], [1]]])
def test_track_continues_across_files_in_any_order(runs, consecutive_paths, index_videos):
    cited_ids = set()
    for indices in runs:
        gallery = index_videos(*(consecutive_paths[index] for index in indices))
        cited_ids |= get_paths(gallery).keys()
    assert get_paths(gallery) == {sighting_id: list(map(str, consecutive_paths)) for sighting_id in (1, 2)}
    assert {gallery.sighting(sighting_id).id for sighting_id in cited_ids} == {1, 2}
    for sighting in gallery.sightings():
        assert (sighting.path, sighting.start, sighting.end) == (str(consecutive_paths[0]), 0, 0.9)
        assert (sighting.until - sighting.time).total_seconds() == pytest.approx(2.9)
        assert np.ptp([segment.boxes[0, 2] for segment in sighting.segments]) == 0


@pytest.mark.parametrize(
    ("name", "pedestrian"),
    [
        ("gate_20260531_140001", YELLOW[0]),
        ("gate_20260531_140001", WALKERS[1]._replace(color="red")),
        ("gate_20260531_140011", WALKERS[0]),
        ("roof_20260531_140001", WALKERS[0]),
    ],
    ids=["appearance", "position", "time", "camera"],
)
def test_tracks_that_differ_are_not_joined(name, pedestrian, write_recording, index_videos):
    paths = [write_recording("gate_20260531_140000", WALKERS[:1]), write_recording(name, [pedestrian], 10, 20)]
    assert len(index_videos(*paths)) == 2


def test_joins_follow_relabeling_and_rescans(consecutive_paths, index_videos, index_sources, detector):
    expected = get_paths(index_videos(*consecutive_paths))
    assert len(index_videos(consecutive_paths[1], camera="roof")) == 6
    assert get_paths(index_videos(consecutive_paths[1], camera="gate")) == expected
    assert get_paths(index_sources(*consecutive_paths, detector="some/other")) == expected


def test_export_playback_merge_and_removal_cover_each_segment(consecutive_paths, index_videos, tmp_path):
    gallery = index_videos(*consecutive_paths)
    with GalleryReader(gallery.directory).open_store() as store:
        exported_paths = export_gallery_tracks(tmp_path / "export", store)
    assert len(exported_paths) == 3
    for path in exported_paths:
        np.testing.assert_array_equal(read_tracks(path), read_tracks(tmp_path / "tracks" / path.name))
    assert [open_segment(gallery, 1, index).path for index in range(3)] == list(map(str, consecutive_paths))
    assert get_paths(Gallery.build(tmp_path / "merged", gallery.directory, PixelModel())) == get_paths(gallery)
    gallery.remove([1])
    for path in tmp_path.glob("tracks/*"):  # other track names, so that only the position identifies a removed track
        path.write_text(path.read_text().replace(",1,", ",5,"))
    assert get_paths(index_videos(*consecutive_paths)) == {2: list(map(str, consecutive_paths))}
    gallery.remove(source=consecutive_paths[0])
    assert get_paths(index_videos(*consecutive_paths)) == {2: list(map(str, consecutive_paths[1:]))}
    assert consecutive_paths[0].name.encode() not in read_directory_bytes(gallery.directory)


def test_gallery_moved_beside_other_site_adopts_no_video(write_recording, index_videos, tmp_path):
    north_path = write_recording("gate")
    directory = index_videos(north_path).directory
    south_path = tmp_path / "south/videos/gate.mkv"
    south_path.parent.mkdir(parents=True)
    write_recording("other", YELLOW).rename(south_path)
    directory = directory.rename(tmp_path / "south/gallery")
    gallery = Gallery.build(directory, south_path, PixelModel(), tracks=tmp_path / "tracks/other.txt")
    assert get_paths(gallery) == {1: [str(north_path)], 2: [str(north_path)], 3: [str(south_path)]}
    assert open_segment(gallery, 1).path == str(north_path)


def test_rotation_keeps_ids_and_tombstones(write_recording, index_videos, tmp_path):
    path = write_recording("gate")
    gallery = index_videos(path)
    gallery.remove([1])
    assert main(["cameras", str(gallery.directory), "--name", "gate", "--rotate", "90"]) == 0
    (sighting,) = index_videos(path).sightings()
    assert (sighting.id, sighting.boxes[0, 3:].tolist()) == (2, [60, 24])
    assert open_segment(gallery, 2).size == SIZE[::-1]
