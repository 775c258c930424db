"""Indexing videos, and removing their tracks."""

import json
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from pixel_model import PixelModel, read_directory_bytes, write_image
from synthetic_video import (
    COLORS,
    THREE_PEDESTRIANS,
    Pedestrian,
    get_true_boxes,
    render_frames,
    write_video,
    write_video_with_tracks,
)

from v2e import Gallery
from v2e.cli import main
from v2e.errors import FileFormatError, InvalidArgumentError, NotFoundError
from v2e.gallery.ingest.sources import SourceError
from v2e.gallery.ingest.video_ingest import VideoIngestor
from v2e.gallery.search.reader import GalleryReader
from v2e.io.images import open_rgb
from v2e.io.mot import read_tracks, write_tracks
from v2e.video import pipeline as video_pipeline


@pytest.fixture
def video_path(tmp_path):
    """A video of `THREE_PEDESTRIANS`, with its MOT file beside it."""
    return write_video_with_tracks(tmp_path / "videos/gate.mp4")[0]


@pytest.fixture
def mot_path(video_path):
    return video_path.with_suffix(".txt")


def get_sighting_colors(gallery):
    def get_color(sighting):
        median = np.median(open_rgb(gallery.thumbnail(sighting.id)), (0, 1))
        return min(COLORS, key=lambda name: np.abs(median - COLORS[name]).sum())

    return sorted(map(get_color, gallery.sightings()))


def get_contents(gallery):
    return [(sighting, sighting.boxes.tolist(), gallery.thumbnail(sighting.id)) for sighting in gallery.sightings()]


def interrupt_after_chunks(monkeypatch, should_interrupt):
    """Make each frame a chunk, and interrupt after writing one if `should_interrupt(written_chunks)`."""
    write_chunk = VideoIngestor.write_chunk
    written_chunks = []

    def write_and_interrupt(ingestor, chunk):
        write_chunk(ingestor, chunk)
        written_chunks.append(chunk)
        if should_interrupt(written_chunks):
            raise KeyboardInterrupt

    monkeypatch.setattr(video_pipeline, "CHUNK_SECONDS", -1)
    monkeypatch.setattr(VideoIngestor, "write_chunk", write_and_interrupt)
    return written_chunks


def test_track_becomes_sighting_with_camera_time_and_boxes(index_sources, video_path, mot_path):
    gallery = index_sources(video_path, tracks=mot_path, start="2026-05-31 14:30")
    for sighting, pedestrian in zip(gallery.sightings(), THREE_PEDESTRIANS, strict=True):
        assert (sighting.path, sighting.source, sighting.camera) == (str(video_path), str(video_path), "gate")
        assert (sighting.start, sighting.end) == ((pedestrian.first_frame - 1) / 10, (pedestrian.last_frame - 1) / 10)
        assert sighting.time == (datetime(2026, 5, 31, 14, 30) + timedelta(seconds=sighting.start)).astimezone()
        assert (sighting.until - sighting.time).total_seconds() == pytest.approx(sighting.end - sighting.start)
        np.testing.assert_array_equal(sighting.boxes, get_true_boxes(pedestrian))
    assert get_sighting_colors(gallery) == ["blue", "green", "red"]
    assert gallery.search(Image.new("RGB", (24, 60), COLORS["red"]))[0].id == 1
    assert [sighting.id for sighting in gallery.sightings(since="2026-05-31 14:30:05")] == [2, 3]
    assert gallery.sighting(1).cooccurs_with(gallery.sighting(2))


def test_touched_relabeled_or_moved_video_is_not_rescanned(index_sources, video_path, detector, tmp_path):
    original = index_sources(video_path).sightings()
    detector.call_count = 0
    assert index_sources(video_path).last_update.unchanged_video_count == 1
    video_path.touch()
    assert index_sources(video_path.parent).sightings() == original
    one_hour = timedelta(hours=1)
    relabeled = index_sources(video_path, camera="north", start=original[0].time + one_hour).sightings()
    assert {(new.camera, new.time - old.time) for old, new in zip(original, relabeled)} == {("north", one_hour)}
    new_path = video_path.rename(tmp_path / "renamed.mp4")
    gallery = index_sources(new_path)
    assert [(sighting.id, sighting.camera, sighting.time, sighting.path) for sighting in gallery.sightings()] == [
        (sighting.id, "north", sighting.time, str(new_path)) for sighting in relabeled
    ]
    assert detector.call_count == 0
    assert b"gate.mp4" not in read_directory_bytes(gallery.directory)


def test_video_without_tracks_is_recorded(index_sources, detector, tmp_path):
    path = write_video(tmp_path / "empty.mp4", render_frames([], 10))
    assert len(index_sources(path)) == 0
    assert index_sources(path).last_update.unchanged_video_count == 1
    assert index_sources(path).info().sources == {str(path): 0}


def test_overwritten_or_corrupt_video_keeps_earlier_sightings(index_sources, video_path, mot_path, detector, tmp_path):
    index_sources(video_path, start="2020-01-01")
    frames = render_frames([Pedestrian("yellow", 1, 30, (10, 20), (270, 30))])
    write_video(video_path, frames, creation_time="2026-05-31T12:00:00Z")
    all_colors = ["blue", "green", "red", "yellow"]
    assert get_sighting_colors(index_sources(video_path)) == all_colors
    sightings = index_sources(video_path).sightings()
    expected_times = [(2020, "user")] * 3 + [(2026, "metadata")]
    assert [(sighting.time.year, sighting.time_source) for sighting in sightings] == expected_times
    mot_path.write_text("")
    with pytest.raises(InvalidArgumentError, match=r"gate\.txt"):
        index_sources(video_path, tracks=mot_path)
    video_path.write_bytes(b"corrupt")
    with pytest.raises(SourceError, match=r"gate\.mp4"):
        index_sources(video_path)
    assert get_sighting_colors(Gallery.open(tmp_path / "gallery")) == all_colors


@pytest.mark.parametrize("has_tracks", [False, True])
def test_interrupted_scan_resumes(has_tracks, index_sources, video_path, mot_path, detector, tmp_path, monkeypatch):
    options = {"tracks": mot_path} if has_tracks else {}
    uninterrupted = Gallery.build(tmp_path / "uninterrupted", video_path, PixelModel(), **options)
    expected_call_count = detector.call_count
    detector.call_count = 0
    written_chunks = interrupt_after_chunks(monkeypatch, lambda chunks: len(chunks) % 17 == 0)
    for attempt_options in (options, {}, {}):
        with pytest.raises(KeyboardInterrupt):
            index_sources(video_path, **attempt_options)
    assert "was read up to 0:05" in str(Gallery.open(tmp_path / "gallery").info())
    assert get_contents(index_sources(video_path)) == get_contents(uninterrupted)
    assert (len(written_chunks), detector.call_count) == (60, expected_call_count)


def test_removed_track_is_erased_and_excluded_for_any_detector(
    index_sources, video_path, mot_path, detector, cache_mode
):
    gallery = index_sources(video_path, tracks=mot_path)
    thumbnail = gallery.thumbnail(2)
    trajectory_bytes = gallery.get_trajectory(2).trajectory.to_array().tobytes()
    assert trajectory_bytes[480:600] in read_directory_bytes(gallery.directory)
    with GalleryReader(gallery.directory).open_snapshot() as snapshot:
        embedding_bytes = snapshot.index.get_embeddings(np.array([snapshot.index.find_position(2)])).tobytes()
    cached_embeddings = b"".join(path.read_bytes() for path in gallery.directory.glob("cache-*/vectors"))
    assert (embedding_bytes in cached_embeddings) == (cache_mode == "cached")

    gallery.remove([2])
    stored_bytes = read_directory_bytes(gallery.directory)
    assert embedding_bytes not in stored_bytes
    assert thumbnail[-80:] not in stored_bytes
    assert not any(trajectory_bytes[offset : offset + 48] in stored_bytes for offset in range(0, 1100, 24))
    assert get_sighting_colors(index_sources(video_path)) == ["blue", "red"]
    rescanned = index_sources(video_path, detector="some/other")
    assert get_sighting_colors(rescanned) == ["blue", "red"]
    assert rescanned.last_update.tombstoned_count == 1

    expected_ids = [sighting.id for sighting in rescanned.sightings()]
    restored = index_sources(video_path, restore=True)
    assert get_sighting_colors(restored) == ["blue", "green", "red"]
    assert [sighting.id for sighting in restored.sightings()][:2] == expected_ids
    assert restored.remove(source=video_path) == 3
    assert b"gate.mp4" not in read_directory_bytes(gallery.directory)
    assert len(index_sources(video_path)) == 0


def test_removing_unfinished_video_erases_scan_state(index_sources, video_path, detector, tmp_path, monkeypatch):
    interrupt_after_chunks(monkeypatch, lambda chunks: chunks[-1].seconds > 2)
    with pytest.raises(KeyboardInterrupt):
        index_sources(video_path)
    stored_bytes = read_directory_bytes(tmp_path / "gallery")
    assert b"NUMPY" in stored_bytes
    assert b"arr_0" in stored_bytes
    Gallery.open(tmp_path / "gallery").remove(source=video_path)
    assert b"arr_0" not in read_directory_bytes(tmp_path / "gallery")


def test_merge_preserves_trajectories(index_sources, video_path, mot_path, tmp_path):
    shard = Gallery.build(tmp_path / "shard", video_path, PixelModel(), tracks=mot_path)
    merged = index_sources(shard.directory)
    for expected, actual in zip(shard.sightings(), merged.sightings(), strict=True):
        for field_name in ("path", "time", "until", "start"):
            assert getattr(actual, field_name) == getattr(expected, field_name)
        np.testing.assert_array_equal(actual.boxes, expected.boxes)
    assert len(index_sources(shard.directory, video_path, tracks=mot_path)) == 3


def test_directory_scan_distinguishes_videos_sequences_frames_and_crops(index_sources, video_path, detector):
    source = video_path.parent
    for name in ("mot/img1", "frames"):
        (source / name).mkdir(parents=True)
        for frame_index, pixels in enumerate(render_frames(frame_count=20), 1):
            Image.fromarray(pixels).save(source / name / f"{frame_index:06}.jpg", quality=95)
    (source / "mot/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    (source / "corrupt.mp4").write_bytes(b"no")
    write_image(source / "crop.png")
    gallery = index_sources(source)
    counts_by_camera = {camera["name"]: camera["sightings"] for camera in gallery.info().cameras}
    assert counts_by_camera == {"videos": 1, "gate": 3, "mot": 2}
    assert sorted(gallery.last_update.skipped) == [str(source / name) for name in ("corrupt.mp4", "frames")]
    for frame_sources in ([source / "frames"], sorted(source.glob("frames/*"))):
        with pytest.raises(SourceError, match=r"videos/frames.*`fps"):
            index_sources(*frame_sources)
    assert len(index_sources(source / "frames", fps=10).sightings(camera="frames")) == 2
    assert index_sources(source).last_update.unchanged_video_count == 3


def test_invalid_options_are_rejected_before_gallery_is_created(index_sources, video_path, mot_path, tmp_path):
    both_videos = [video_path, shutil.copy(video_path, video_path.with_name("roof.mp4"))]
    for sources, options, error_type, pattern in (
        (both_videos, {"tracks": mot_path}, InvalidArgumentError, "`tracks`.* 2 videos"),
        (both_videos, {"tracks": video_path.parent}, NotFoundError, r"roof\.txt"),
        ([video_path], {"tracks": video_path}, FileFormatError, "UTF-8"),
        ([write_image(tmp_path / "a.png")], {"tracks": mot_path}, InvalidArgumentError, "`tracks`, `detector`"),
        ([video_path], {"fps": 0}, InvalidArgumentError, "`fps`"),
    ):
        with pytest.raises(error_type, match=pattern):
            index_sources(*sources, **options)
    assert not (tmp_path / "gallery").exists()


def test_report_does_not_list_used_mot_file_as_ignored(index_sources, tmp_path):
    directory = tmp_path / "videos"
    directory.mkdir()
    write_video_with_tracks(directory / "gate.mkv")
    (directory / "notes.txt").write_text("unrelated")
    assert list(index_sources(directory, tracks=directory).last_update.ignored) == [str(directory / "notes.txt")]


def test_commands_report_truncated_video_and_export_tracks_without_overwriting_input(trained_run, tmp_path, capsys):
    video, mot_file = write_video_with_tracks(tmp_path / "gate.mkv")
    true_boxes = get_true_boxes(THREE_PEDESTRIANS[0])
    write_tracks(mot_file, {1: true_boxes, 2: get_true_boxes(Pedestrian("red", 1, 5, (900, 900), (900, 900)))})
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    directory = str(tmp_path / "gallery")
    weights = str(trained_run / "model_final.pth")
    assert main(["index", str(video), "--tracks", str(mot_file), "--output", directory, "--weights", weights]) == 0
    stderr = capsys.readouterr().err
    for expected_text in ("is truncated", "has boxes up to frame 40", "outside the frames"):
        assert expected_text in stderr
    assert main(["info", directory, "--json", "--tracks", str(tmp_path / "export")]) == 0
    assert json.loads(capsys.readouterr().out)["videos"][str(video)]["is_finished"]
    exported_rows = read_tracks(tmp_path / "export/gate.txt")
    np.testing.assert_array_equal(exported_rows[:, [0, 2, 3, 4, 5]], true_boxes[: len(exported_rows)])
    assert main(["info", directory, "--tracks", str(tmp_path)]) == 1
    assert len(read_tracks(mot_file)) == 45


def test_build_defaults_to_pretrained_model_and_detector(hub, tmp_path):
    gallery = Gallery.build(tmp_path / "gallery", write_video(tmp_path / "gate.mp4", render_frames(frame_count=8)))
    assert gallery.last_update.scanned_video_count == 1
    assert gallery.info().model == "siglip2"
