"""Tests of recordings that are discontinuous, or whose stored pixels are not upright, square and SDR."""

import io
import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from v2e.structures import Trajectory
from v2e.video import open_video
from v2e.video.playback import render_webm
from v2e.video.tracking.mot_tracker import MotTable, MotTracker

FRAME_COUNT = 15


def create_frames(first_index=1, size=(64, 48)):
    """Return uniform frames whose brightness encodes their index."""
    indices = range(first_index, first_index + FRAME_COUNT)
    return [np.full((size[1], size[0], 3), 6 * index, np.uint8) for index in indices]


def create_marked_frame(width=64):
    """Return a black frame that is white in the top left quarter."""
    pixels = np.zeros((48, width, 3), np.uint8)
    pixels[:24, : width // 2] = 255
    return pixels


def encode_video(path, frames, codec="libx264", fps=10, pts=None, options=None, matrix=None, **encoder_fields):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, fps)
        height, width = frames[0].shape[:2]
        fields = {"width": width, "height": height, "gop_size": 6, "pix_fmt": "yuv420p", "thread_count": 1}
        for name, value in (fields | encoder_fields).items():
            setattr(stream.codec_context, name, value)
        if matrix is not None:
            a, b, c, d = (value << 16 for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for timestamp, pixels in zip(pts or range(len(frames)), frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def join_files(path, *part_paths):
    path.write_bytes(b"".join(path.with_name(os.path.basename(part)).read_bytes() for part in part_paths))
    return str(path)


def describe_frames(frames):
    return [
        (round(frame.pixels.mean() / 6), round(frame.position.seconds, 2), frame.follows_discontinuity)
        for frame in frames
    ]


@pytest.mark.parametrize(
    ("extension", "first_pts", "second_options"),
    [
        ("ts", 0, {}),
        ("ts", 200_000, {}),
        ("ts", 0, {"pts": range(200_000, 300_000)}),
        ("ts", 0, {"options": {"mpegts_start_pid": "512", "mpegts_service_id": "7"}}),
        ("ts", 0, {"codec": "mpeg2video", "bit_rate": 10**6}),
        *((extension, 0, {}) for extension in ("mp4", "mkv", "avi", "asf", "flv")),
    ],
)
def test_joined_file_gives_each_frame_once(extension, first_pts, second_options, tmp_path):
    first = encode_video(tmp_path / f"1.{extension}", create_frames(), pts=range(first_pts, first_pts + FRAME_COUNT))
    second = encode_video(tmp_path / f"2.{extension}", create_frames(FRAME_COUNT + 1), **second_options)
    video = open_video(join_files(tmp_path / f"joined.{extension}", first, second))
    expected = [(index + 1, index / 10, index == FRAME_COUNT) for index in range(2 * FRAME_COUNT)]
    frames = list(video.read_frames())
    assert describe_frames(frames) == expected
    assert (video.duration, video.warning) == (pytest.approx(3, abs=0.01), None)
    for index in (3, 14, 15, 26):
        assert describe_frames(video.read_frames(frames[index].position)) == expected[index + 1 :]
        assert describe_frames([next(video.seek_frames(index / 10))])[0][:2] == expected[index][:2]


def test_pause_keeps_its_duration_and_is_a_discontinuity(tmp_path):
    video = open_video(encode_video(tmp_path / "a.ts", create_frames()[:4], pts=[0, 1, 600, 601], max_b_frames=0))
    assert describe_frames(video.read_frames()) == [(1, 0, False), (2, 0.1, False), (3, 60, True), (4, 60.1, False)]


@pytest.mark.parametrize(
    ("name", "stated_fps", "fps", "expected_fps"),
    [("a.h264", Fraction(25, 2), None, 12.5), ("a.h264", 25, 5, 5), ("a.mp4", 25, 5, 5), ("a.asf", 10, None, 10)],
)
def test_frame_rate_gives_times_and_start(name, stated_fps, fps, expected_fps, tmp_path):
    path = encode_video(tmp_path / name, create_frames(), fps=stated_fps)
    os.utime(path, (1.7e9, 1.7e9))
    video = open_video(path, fps)
    assert [frame.position.seconds for frame in video.read_frames()] == pytest.approx(np.arange(15) / expected_fps)
    assert video.start_timestamp == pytest.approx(1.7e9 - FRAME_COUNT / expected_fps, abs=0.25)
    assert describe_frames(video.seek_frames(10 / expected_fps))[0][0] == 11


def test_multipart_mjpeg_is_read(tmp_path):
    with (tmp_path / "a.mjpg").open("wb") as file:
        for pixels in create_frames():
            file.write(b"\r\n--boundary\r\nContent-Type: image/jpeg\r\n\r\n")
            Image.fromarray(pixels).save(file, "jpeg")
    video = open_video(str(tmp_path / "a.mjpg"), fps=10)
    assert describe_frames(video.read_frames()) == [(index + 1, index / 10, False) for index in range(FRAME_COUNT)]
    assert video.warning is None


def test_second_video_stream_is_reported(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        for stream in [container.add_stream("mpeg4", 10, width=64, height=48) for _ in range(2)]:
            container.mux([*stream.encode(av.VideoFrame(64, 48)), *stream.encode()])
    video = open_video(str(tmp_path / "a.mkv"))
    list(video.read_frames())
    assert "2 video streams" in video.warning


def test_keys_identify_growing_recording_at_any_path(tmp_path):
    frames = create_frames()
    encode_video(tmp_path / "grown.ts", frames)
    content = (tmp_path / "grown.ts").read_bytes()
    (tmp_path / "short.ts").write_bytes(content[: len(content) // 376 * 188])
    short, grown = open_video(str(tmp_path / "short.ts")), open_video(str(tmp_path / "grown.ts"), rotation=90)
    assert short.compute_recording_key() == grown.compute_recording_key()
    assert short.compute_first_frame_key() == grown.compute_first_frame_key(short.path)
    assert grown.has_prefix(short.compute_prefix_key())
    other = open_video(encode_video(tmp_path / "other.ts", frames[:1] * FRAME_COUNT))
    assert not other.has_prefix(short.compute_prefix_key())


@pytest.mark.parametrize(
    ("matrix", "rotation", "transform"),
    [
        ((-1, 0, 0, 1), 0, np.fliplr),
        ((1, 0, 0, -1), 0, np.flipud),
        ((0, 1, 1, 0), 0, lambda pixels: pixels.swapaxes(0, 1)),
        ((0, 0, 0, 0), 0, np.asarray),
        ((-1, 0, 0, 1), 90, lambda pixels: np.rot90(np.fliplr(pixels), -1)),
    ],
)
def test_display_matrix_and_rotation_are_applied(matrix, rotation, transform, tmp_path):
    video = open_video(encode_video(tmp_path / "a.mp4", [create_marked_frame()], matrix=matrix), rotation=rotation)
    np.testing.assert_array_equal(video.first_frame.pixels > 128, transform(create_marked_frame()) > 128)
    assert len(video.compute_first_frame_key()) == 16


# Each signal encodes (200, 30, 30) in BT.2020, with a reference white of 203 nits.
@pytest.mark.parametrize(("transfer", "signal"), [(16, (121, 75, 55)), (18, (155, 57, 33))])
def test_hdr_is_converted_to_sdr(transfer, signal, tmp_path):
    frames = [np.full((48, 64, 3), signal, np.uint8)]
    video = open_video(encode_video(tmp_path / "a.mp4", frames, color_trc=transfer, color_primaries=9))
    assert video.first_frame.pixels[24, 32].tolist() == pytest.approx([200, 30, 30], abs=12)


def test_interlaced_frame_has_no_combing(tmp_path):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[::2, 16:32] = pixels[1::2, 32:48] = 255
    path = tmp_path / "a.y4m"
    encode_video(path, [pixels], "rawvideo")
    path.write_bytes(path.read_bytes().replace(b" Ip ", b" It "))
    with av.open(str(path)) as container:
        assert next(container.decode()).interlaced_frame
    assert np.abs(np.diff(open_video(str(path)).first_frame.pixels[4:-4].astype(int), axis=0)).mean() < 2


@pytest.mark.parametrize(("rotation", "expected_size"), [(0, (64, 48)), (90, (48, 64))])
def test_given_boxes_follow_size_aspect_ratio_and_rotation(rotation, expected_size, tmp_path):
    first = encode_video(tmp_path / "1.ts", [create_marked_frame(32)] * 6, sample_aspect_ratio=Fraction(2))
    second = encode_video(tmp_path / "2.ts", [create_marked_frame(128)] * 6)
    video = open_video(join_files(tmp_path / "joined.ts", first, second), rotation=rotation)
    assert video.size == expected_size
    table = MotTable(np.array([[1.0, 1, 0, 0, 16, 24], [9, 2, 0, 0, 64, 24]]))
    tracker = MotTracker()
    crops = [track.crops[0] for frame in video.read_frames() for track in tracker.update(frame, table)]
    assert [sorted(crop.shape[:2]) for crop in crops] == [[24, 32], [24, 64]]
    assert min(crop.mean() for crop in crops) > 245


def test_playback_letterboxes_frames_of_another_size(tmp_path):
    first = encode_video(tmp_path / "1.ts", create_frames(20))
    second = encode_video(tmp_path / "2.ts", create_frames(20, (128, 48)))
    video = open_video(join_files(tmp_path / "joined.ts", first, second))
    webm = render_webm(video, Trajectory.from_array(np.array([[1, 0, 1, 1, 9, 9]])), 1, 2)
    with av.open(io.BytesIO(webm)) as container:
        pixels = list(container.decode())[-1].to_ndarray(format="rgb24")
    assert pixels[:10].mean() < 10
    assert pixels[14:34].mean() > 120
