"""What a removal selects, and what it leaves in the gallery's files."""

import os
import shutil

import av
import numpy as np
import pytest
from pixel_model import read_directory_bytes, write_images

from v2e.errors import InvalidArgumentError
from v2e.gallery.ingest import refit
from v2e.gallery.storage.store import open_store
from v2e.gallery.storage.transaction import open_writer


def write_video(path, frame_count=40, seed=0, track_ranges=((1, 15), (21, 40))):
    """Write a 10 fps video and a MOT file, and return the latter. Its first frame is the same for every `seed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 10, width=96, height=96)
        for frame_index in range(frame_count):
            pixels = rng.integers(0, 256, (12, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1) * bool(frame_index)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    rows = [
        f"{frame},{track},20,20,24,60\n"
        for track, (first, last) in enumerate(track_ranges, 1)
        for frame in range(first, last + 1)
    ]
    path.with_suffix(".txt").write_text("".join(rows))
    return path.with_suffix(".txt")


def get_track_names(gallery):
    return [sighting.track for sighting in gallery.sightings()]


@pytest.mark.parametrize("selector", ["ids", "source", "before", "missing"])
def test_removing_last_sighting_erases_all_names(index_sources, tmp_path, selector):
    directory = tmp_path / "private-directory"
    write_video(directory / "private-video.mp4")
    index_sources(*write_images(tmp_path / "kept", 2), start="2026-01-01")
    gallery = index_sources(directory, tracks=directory, camera="private-camera", start="2020-01-01")
    if selector == "missing":
        (directory / "private-video.mp4").unlink()
    value = {"ids": [3, 4], "source": directory, "before": "2021-01-01", "missing": True}[selector]
    stored_bytes = read_directory_bytes(gallery.directory)
    assert gallery.remove(**{selector: value}, dry_run=True) == 2
    assert read_directory_bytes(gallery.directory) == stored_bytes
    initial_size = (gallery.directory / "gallery.sqlite").stat().st_size
    assert gallery.remove(**{selector: value}) == 2
    assert b"private-" not in read_directory_bytes(gallery.directory)
    assert (gallery.directory / "gallery.sqlite").stat().st_size <= initial_size
    if selector != "missing":
        assert len(index_sources(directory, tracks=directory)) == 2
        assert len(index_sources(directory, tracks=directory, restore=True)) == 4


def test_retention_stores_constant_number_of_tombstones_per_video(index_sources, tmp_path):
    path = tmp_path / "gate.mp4"
    tracks = write_video(path, track_ranges=[(1, 8), (11, 18), (21, 28), (31, 38)])
    gallery = index_sources(path, tracks=tracks, start="2020-01-01 10:00:00")
    for seconds in (1, 2, 3):
        assert gallery.remove(before=f"2020-01-01 10:00:0{seconds}") == 1
        with open_store(gallery.directory) as store:
            assert len(store.tombstones.list_keys()) == 2
    tracks.write_text(tracks.read_text().replace(",20,20,", ",60,20,"))
    assert get_track_names(index_sources(path, tracks=tracks)) == ["4"]


@pytest.mark.parametrize("selector", [{"ids": [1, 2]}, {"before": "2021-01-01"}], ids=["ids", "before"])
def test_tombstones_apply_to_grown_video_but_not_to_one_with_same_first_frame(index_sources, tmp_path, selector):
    path = tmp_path / "gate.mp4"
    index_sources(path, tracks=write_video(path), start="2020-01-01").remove(**selector)
    tracks = write_video(path, 70, track_ranges=[(1, 15), (21, 45), (51, 70)])
    assert get_track_names(index_sources(path, tracks=tracks)) == ["3"]
    other_path = tmp_path / "roof.mp4"
    assert get_track_names(index_sources(other_path, tracks=write_video(other_path, seed=1))) == ["3", "1", "2"]


def test_removal_covers_every_segment_of_sighting(index_sources, tmp_path):
    directory = tmp_path / "footage"
    for seed, name in enumerate(("first", "second")):
        write_video(directory / f"{name}.mp4", seed=seed)
    gallery = index_sources(directory, tracks=directory)
    with open_writer(gallery.directory) as writer, writer.transaction():
        writer.merge_sightings([2, 3])
    assert gallery.remove([3]) == 1
    for path in directory.glob("*.txt"):
        path.write_text(path.read_text().replace(",20,20,", ",21,20,"))
    gallery = index_sources(directory, tracks=directory)
    actual = sorted((os.path.basename(sighting.path), sighting.track) for sighting in gallery.sightings())
    assert actual == [("first.mp4", "1"), ("second.mp4", "2")]


def test_missing_erases_only_segments_of_deleted_video(index_sources, tmp_path):
    directory = tmp_path / "footage"
    for seed, name in enumerate(("deleted", "kept")):
        write_video(directory / f"{name}.mp4", seed=seed)
    gallery = index_sources(directory, tracks=directory)
    with open_writer(gallery.directory) as writer, writer.transaction():
        writer.merge_sightings([2, 3])
    (directory / "deleted.mp4").unlink()
    assert gallery.remove(missing=True) == 2
    assert [(sighting.id, len(sighting.segments)) for sighting in gallery.sightings()] == [(2, 1), (4, 1)]
    assert b"deleted.mp4" not in read_directory_bytes(gallery.directory)


def test_merging_backup_does_not_undo_retention(index_sources, tmp_path):
    path = tmp_path / "gate.mp4"
    gallery = index_sources(path, tracks=write_video(path), start="2020-01-01")
    backup_directory = shutil.copytree(gallery.directory, tmp_path / "backup")
    assert gallery.remove(before="2021-01-01") == 2
    assert len(index_sources(backup_directory)) == 0


def test_before_keeps_estimated_times_unless_included(index_sources, tmp_path, caplog):
    video_path = tmp_path / "footage/gate.mp4"
    tracks = write_video(video_path)
    (image_path,) = write_images(tmp_path / "crops", 1)
    for path in (video_path, image_path):
        os.utime(path, (1e9, 1e9))
    index_sources(image_path)
    gallery = index_sources(video_path, tracks=tracks)
    assert gallery.remove(before="2021-01-01") == 0
    assert "Kept 3 sightings" in caplog.text
    with pytest.raises(InvalidArgumentError, match="`include_estimated`"):
        gallery.remove([1], include_estimated=True)
    assert gallery.remove(before="2021-01-01", include_estimated=True) == 3


def test_missing_keeps_sightings_of_unmounted_disk(index_sources, tmp_path, caplog):
    video_path = tmp_path / "mount/day1/gate.mp4"
    index_sources(video_path, tracks=write_video(video_path))
    index_sources(*write_images(tmp_path / "mount/day1/crops", 2))
    paths = write_images(tmp_path / "local", 2, first_seed=2)
    gallery = index_sources(tmp_path / "local")
    (tmp_path / "mount/day1").rename(tmp_path / "offline")
    paths[0].unlink()
    assert gallery.remove(missing=True) == 1
    assert "Kept 4 sightings" in caplog.text
    assert [sighting.id for sighting in gallery.sightings()] == [1, 2, 3, 4, 6]


def test_large_gallery_is_refitted_only_if_removed_sighting_was_sampled(index_sources, tmp_path, monkeypatch):
    for name, value in {"MAX_ALWAYS_REFIT_SIGHTINGS": 0, "GALLERY_SAMPLE_SIZE": 40, "CAMERA_SAMPLE_SIZE": 40}.items():
        monkeypatch.setattr(refit, name, value)
    write_images(tmp_path / "crops", 100)
    gallery = index_sources(tmp_path / "crops")

    def read_fit():
        with open_writer(gallery.directory) as writer:
            return writer.load_camera_adaptation().to_bytes(), writer.load_sampled_ids()

    initial_fit, sampled_ids = read_fit()
    gallery.remove([min(set(range(1, 101)) - set(sampled_ids))])
    assert read_fit() == (initial_fit, sampled_ids)
    gallery.remove(sampled_ids[:1])
    new_fit, new_sampled_ids = read_fit()
    assert new_fit != initial_fit
    assert sampled_ids[0] not in new_sampled_ids
