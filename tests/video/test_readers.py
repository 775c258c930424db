import os
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image
from synthetic_video import render_frames, write_video

from v2e.errors import FileFormatError, InvalidArgumentError
from v2e.video import open_video

FILE_NAMES_AND_CODECS = [
    *(("a.mp4", "libx264"), ("a b:c.MOV", "libx264"), ("a.mkv", "libx265"), ("a.webm", "libvpx"), ("a.avi", "mpeg4")),
    *(("b.avi", "libx264"), ("c.avi", "mjpeg"), ("a.ts", "libx264"), ("a.flv", "flv"), ("a.h264", "libx264")),
]


def create_indexed_frames(count=40):
    """Return uniform frames whose brightness encodes their index."""
    return [np.full((48, 64, 3), 5 * index, np.uint8) for index in range(1, count + 1)]


def decode_indices(frames):
    return [round(frame.pixels.mean() / 5) for frame in frames]


@pytest.mark.parametrize(("name", "codec"), FILE_NAMES_AND_CODECS)
def test_reading_resuming_and_seeking_give_correct_frames(name, codec, tmp_path):
    video = open_video(str(write_video(tmp_path / name, create_indexed_frames(), codec)))
    frames = list(video.read_frames())
    assert decode_indices(frames) == [frame.position.frame_index for frame in frames] == list(range(1, 41))
    assert [frame.position.seconds for frame in frames] == pytest.approx(np.arange(40) / 10, abs=1e-3)
    assert video.warning is None
    for index in (0, 11, 12, 25, 38):
        resumed_frames = list(video.read_frames(frames[index].position))
        assert decode_indices(resumed_frames) == decode_indices(frames[index + 1 :])
        assert [frame.position for frame in resumed_frames] == [frame.position for frame in frames[index + 1 :]]
        assert decode_indices(video.seek_frames(index / 10))[0] == index + 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_gives_correct_times(name, tmp_path):
    timestamps_ms = np.cumsum([0, *np.random.default_rng(0).choice([33, 100, 900], 39)]).tolist()
    video = open_video(str(write_video(tmp_path / name, create_indexed_frames(), timestamps_ms=timestamps_ms)))
    assert [1000 * frame.position.seconds for frame in video.read_frames()] == pytest.approx(timestamps_ms)
    assert video.warning is None


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_display_rotation_is_applied(rotation, tmp_path):
    upright = next(render_frames())
    video = open_video(
        str(write_video(tmp_path / "a.mp4", [np.rot90(upright, -rotation // 90)] * 3, rotation=rotation))
    )
    assert video.size == (320, 240)
    assert np.abs(video.first_frame.pixels.astype(int) - upright).mean() < 4
    assert video.first_frame.get_resized((32, 24)).shape == (24, 32, 3)


def test_start_timestamp_prefers_tag_to_file_name(tmp_path):
    path = write_video(tmp_path / "20200101_000000.mp4", create_indexed_frames(), creation_time="2026-05-31T14:30:00Z")
    assert open_video(str(path)).start_timestamp == datetime(2026, 5, 31, 14, 30, tzinfo=UTC).timestamp()


def test_start_timestamp_prefers_file_name_to_implausible_tag(tmp_path):
    path = tmp_path / "ch1_2026-05-31_14-30-05.mp4"
    write_video(path, create_indexed_frames(), creation_time="1970-01-01T00:00:10Z")
    assert open_video(str(path)).start_timestamp == datetime(2026, 5, 31, 14, 30, 5).timestamp()


def test_start_timestamp_falls_back_to_modification_time_minus_duration(tmp_path):
    path = write_video(tmp_path / "a.mp4", create_indexed_frames())
    os.utime(path, (1.7e9, 1.7e9))
    assert open_video(str(path)).start_timestamp == pytest.approx(1.7e9 - 4, abs=0.5)


def test_video_with_non_utf8_tag_is_readable(tmp_path):
    path = write_video(tmp_path / "a.avi", create_indexed_frames(), "mpeg4", title="cafX")
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    assert len(list(open_video(str(path)).read_frames())) == 40


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp4", "libx264", {"movflags": "faststart"}), ("a.mkv", "libx264", None), ("a.avi", "mpeg4", None)],
)
def test_truncated_file_gives_readable_frames_and_warning(name, codec, options, tmp_path):
    path = write_video(tmp_path / name, codec=codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    video = open_video(str(path))
    assert 10 < len(list(video.read_frames())) < 50
    assert "truncated" in video.warning.removeprefix(str(path))
    assert name in video.warning


def test_open_rejects_file_that_is_not_a_video(tmp_path):
    content_by_name = {
        "empty.mp4": b"",
        "text.avi": b"hello",
        "headless.mp4": write_video(tmp_path / "complete.mp4").read_bytes()[:9000],
        "playlist.mp4": b"ffconcat version 1.0\nfile complete.mp4\n",
    }
    for name, content in content_by_name.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(FileFormatError, match=name):
            open_video(str(tmp_path / name))


def test_mot_sequence_takes_frame_indices_from_file_names(tmp_path):
    (tmp_path / "img1").mkdir()
    for index, pixels in enumerate(create_indexed_frames(12), 1):
        Image.fromarray(pixels).save(tmp_path / f"img1/{index}.png")
    (tmp_path / "img1/5.png").unlink()
    (tmp_path / "seqinfo.ini").write_bytes(b"\xef\xbb\xbf[Sequence]\r\nimDir=img1\r\nframeRate = 4\r\nseqLength=12\r\n")
    sequence = open_video(str(tmp_path))
    frames = list(sequence.read_frames())
    assert decode_indices(frames) == [frame.position.frame_index for frame in frames] == [1, 2, 3, 4, *range(6, 13)]
    assert frames[-1].position.seconds == 2.75
    assert "1 of its 12 frames" in sequence.warning
    assert decode_indices(sequence.seek_frames(2))[0] == 9


def test_open_rejects_mot_sequence_without_frame_rate(tmp_path):
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\n")
    with pytest.raises(InvalidArgumentError, match=r"frameRate.*`fps`"):
        open_video(str(tmp_path))
