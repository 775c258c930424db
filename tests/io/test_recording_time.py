import io
import os
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from v2e.io.path_times import parse_path_time
from v2e.io.recording_time import TimeSource, VideoClues, infer_image_time, infer_video_start

ZONE = ZoneInfo("Australia/Brisbane")  # UTC+10 all year
START = datetime(2026, 5, 31, 14, 30, tzinfo=ZONE).timestamp()
COPY_TIMESTAMP = START + 100 * 86_400
UTC_START, LOCAL_AS_UTC, UTC_END = "2026-05-31T04:30:00Z", "2026-05-31T14:30:00.000000Z", "2026-05-31T04:40:00Z"
DURATION = 600

pytestmark = pytest.mark.skipif(not hasattr(time, "tzset"), reason="requires time.tzset")


@pytest.fixture(autouse=True, scope="module")
def set_local_zone():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", ZONE.key)
        time.tzset()
        yield
    time.tzset()


def create_file(path, modified_timestamp=COPY_TIMESTAMP):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (modified_timestamp, modified_timestamp))
    return str(path)


@pytest.mark.parametrize(
    "name",
    [
        "gate_20260531_143000.mp4",
        "gate_20260531_1430.mp4",
        "gate 2026-05-31 at 2.30.00 PM.mov",
        "gate_31-05-2026_14-30-00.mp4",
        "Gate 5-31-2026, 2.30.00pm - 5-31-2026, 2.40.00pm.mp4",
        "gate_20260531T043000Z.mkv",
        "gate_2026-05-31T06:30:00+02:00.mkv",
        "gate_260531_143000.avi",
        "gate_20260530T233000-0500.mkv",
        "gate_05312026_143000.mp4",
        "2026-05-31/gate-14-30.mp4",
        "192.168.1.64_01_20260531143000000.mp4",
        "NVR_ch1_main_20260531143000_20260531144000.dav",
        "RecM02_DST20260531_143000_144000_6D28808_1A468F9.mp4",
        "DJI_20260531143000_0001_D.MP4",
        "2026_0531_143000_001F.MP4",
        "PXL_20260531_043000000.mp4",
        f"gate-{START:.0f}.mp4",
        f"{START:.0f}000.mp4",
        "2026-05-31/04/gate/30.00.mp4",
        "2026-05-31/001/dav/14/14.30.00-14.40.00[R][0@0][0].dav",
        "gate/2026-05-31/14-30-00.mp4",
        "gate/2026/05/31/143000.mp4",
        "gate/20260531/14/30.mp4",
        "gate/2026053114/30M00S.mp4",
    ],
)
def test_video_start_is_read_from_path(tmp_path, name):
    assert infer_video_start(create_file(tmp_path / name), VideoClues(duration=DURATION)) == (START, "filename")


@pytest.mark.parametrize(
    "name",
    [
        "gate.mp4",
        "gate_05-06-2026_14-30-00.mp4",
        "gate_20261331_143000.mp4",
        "gate_20000101_000012.mp4",
        "00000000123000000.mp4",
        "2026-05-30/gate.mp4",
        "2026-05-30/000123.mp4",
        "VID-20260531-WA0001.mp4",
        "gate_20260531_0001.mp4",
    ],
)
def test_video_start_is_mtime_minus_duration_if_path_has_no_time_of_day(tmp_path, name):
    path = create_file(tmp_path / name, START + DURATION)
    assert infer_video_start(path, VideoClues(duration=DURATION)) == (START, "mtime")


@pytest.mark.parametrize(
    ("name", "tags", "expected_source"),
    [
        ("gate.mp4", {"creation_time": UTC_START}, "metadata"),
        ("gate.mp4", {"CREATION_TIME": f"{UTC_START};{UTC_START}"}, "metadata"),
        ("gate.mp4", {"creation_time": f"1970-01-01T00:00:00Z;{UTC_START}"}, "metadata"),
        ("gate.avi", {"creation_time": "2026-05-31 14:30:00"}, "metadata"),
        (
            "a.mov",
            {"creation_time": UTC_END, "com.apple.quicktime.creationdate": "2026-05-31T06:30:00+0200"},
            "metadata",
        ),
        ("a.mp4", {"creation_time": UTC_END, "com.android.version": "14"}, "metadata"),
        ("GX010042.MP4", {"creation_time": LOCAL_AS_UTC}, "metadata"),
        ("a.mp4", {"creation_time": LOCAL_AS_UTC, "handler_name": "\vGoPro AVC"}, "metadata"),
        ("GX010042.MP4", {"creation_time": UTC_START, "timecode": "14:29:20:11"}, "metadata"),
        ("GX020042.MP4", {"creation_time": "2026-05-31T14:18:13Z", "timecode": "14:30:00:11"}, "metadata"),
        ("gate_20260531_143000.mp4", {"creation_time": UTC_START}, "metadata"),
        ("gate_20260531_143000.mp4", {"creation_time": LOCAL_AS_UTC}, "filename"),
        ("gate_20260531_143000.mp4", {"creation_time": "2026-05-31T14:40:01Z"}, "filename"),
        ("VID_20260531_143000.mp4", {"creation_time": UTC_END}, "filename"),
        ("recorded_in_berlin_20260531_063000.mp4", {"creation_time": UTC_START}, "metadata"),
        ("recorded_in_berlin_20260531_063000.mp4", {"creation_time": UTC_END}, "filename"),
        ("exported_20260531_143000.mp4", {"creation_time": "2026-06-03T09:12:44Z"}, "filename"),
        ("downloaded_20260603_091244.mp4", {"creation_time": UTC_START}, "metadata"),
        ("gate_20200101_000310.mp4", {"creation_time": UTC_START}, "metadata"),
        ("gate_20260531.mp4", {"creation_time": UTC_START}, "metadata"),
        ("gate_20260531_143000.mp4", {"creation_time": "1904-01-01T00:00:00Z"}, "filename"),
        ("gate_20260531_143000.mp4", {"creation_time": "2036-01-01T00:00:00Z", "date": "2026"}, "filename"),
    ],
)
@pytest.mark.parametrize("is_stream_tag", [False, True])
def test_tags_are_checked_against_name_and_duration(tmp_path, name, tags, expected_source, is_stream_tag):
    clues = VideoClues(stream_tags=[{}, tags], duration=DURATION) if is_stream_tag else VideoClues(tags, duration=600)
    assert infer_video_start(create_file(tmp_path / name), clues) == (START, expected_source)


def test_end_tag_of_hourly_file_is_not_read_as_another_zone(tmp_path):
    clues = VideoClues({"creation_time": "2026-05-31T05:30:00Z"}, duration=3600)
    assert infer_video_start(create_file(tmp_path / "20260531_143000.mp4"), clues).timestamp == START


@pytest.mark.parametrize(
    ("name", "tags"), [("gate.mp4", {"creation_time": LOCAL_AS_UTC}), ("2026-05-31/14/gate/30.00.mp4", {})]
)
def test_mtime_identifies_local_time_labeled_as_utc(tmp_path, name, tags):
    path = create_file(tmp_path / name, START + DURATION + 1)
    assert infer_video_start(path, VideoClues(tags, duration=DURATION)).timestamp == START


def test_dahua_stream_clock_is_local_time(tmp_path):
    path = create_file(tmp_path / "gate.dav")
    stream_clock = datetime(2026, 5, 31, 14, 30, tzinfo=UTC).timestamp()
    assert infer_video_start(path, VideoClues(format_name="dhav", stream_clock=stream_clock)) == (START, "metadata")
    assert infer_video_start(path, VideoClues(format_name="mpegts", stream_clock=stream_clock)).source == "mtime"


@pytest.mark.parametrize(
    "text",
    [
        "1\n00:00:01,000 --> 00:00:02,000\nHOME(10.0000,20.0000) 2026.5.31 14:30:01\n",
        "\ufeff1\r\n00:00:00,250 --> 00:00:00,500\r\n\r\nFrameCnt : 1\r\n2026-05-31 14:30:00,250,764\r\n",
        "1\n2026.05.31 14:30:00\n",
        "1\n00:00:00,000 --> 00:00:01,000\n2026.00.00 00:00:00\n\n2\n00:01:00,000 --> 00:01:01,000\n2026.5.31 14:31:00",
    ],
)
@pytest.mark.parametrize("tag", ["", UTC_START, LOCAL_AS_UTC, "2026-05-29T09:12:44Z"])
def test_sidecar_takes_precedence(tmp_path, text, tag):
    (tmp_path / "DJI_0001.srt").write_bytes(text.encode())
    clues = VideoClues({"creation_time": tag}, duration=DURATION)
    assert infer_video_start(create_file(tmp_path / "DJI_0001.MP4"), clues) == (START, "telemetry")


def test_subtitle_track_is_read_if_sidecar_has_no_clock(tmp_path):
    (tmp_path / "DJI_0001.SRT").write_bytes(b"1\n00:00:00,000 --> 00:00:01,000\nF/2.8, SS 30.15 \xff")
    clues = VideoClues(subtitle_text="2026.05.31 14:30:02", subtitle_offset=2)
    assert infer_video_start(create_file(tmp_path / "DJI_0001.MP4"), clues) == (START, "telemetry")


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "PNG"])
@pytest.mark.parametrize(
    ("original", "offset"),
    [("2026:05:31 14:30:00", "   :  "), ("2026:05:31 14:30:00\0\0", ""), ("2026:05:31 06:30:00", "+02:00")],
)
def test_image_time_is_read_from_exif(image_format, original, offset):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2026:06:03 09:12:44"
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: original, ExifTags.Base.OffsetTimeOriginal: offset}
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4)).save(buffer, image_format, exif=exif.tobytes())
    with Image.open(buffer) as image:
        assert infer_image_time("a", image.getexif(), COPY_TIMESTAMP) == (START, TimeSource.METADATA)


def test_image_time_falls_back_to_name_and_then_mtime():
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "0000:00:00 00:00:00"
    assert infer_image_time("/crops/IMG_20260531_143000.jpg", exif, COPY_TIMESTAMP) == (START, "filename")
    assert infer_image_time("/crops/0002_c3s1_000451_03.jpg", exif, COPY_TIMESTAMP) == (COPY_TIMESTAMP, "mtime")
    assert infer_image_time("/2026-05-31/14.30.00.jpg", None, COPY_TIMESTAMP) == (START, "filename")
    assert infer_image_time("/2026-05-31/12/1430.jpg", None, COPY_TIMESTAMP) == (COPY_TIMESTAMP, "mtime")


def test_edited_exif_time_does_not_override_name():
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2026:06:03 09:12:44"
    assert infer_image_time("/crops/IMG_20260531_143000.jpg", exif, COPY_TIMESTAMP) == (START, "filename")


start_times = st.datetimes(datetime(2012, 1, 1), datetime(2026, 12, 31)).map(lambda value: value.replace(microsecond=0))


@seed(0)
@settings(deadline=None)
@given(start_times, st.sampled_from(["", "-", "_", "."]), st.sampled_from(["", "_", "-", "T", " "]), st.integers(0, 99))
def test_name_round_trips_with_any_separators(start_time, field_separator, separator, channel):
    date_text = start_time.strftime(field_separator.join(["%Y", "%m", "%d"]))
    time_text = start_time.strftime(field_separator.join(["%H", "%M", "%S"]))
    assert parse_path_time(f"/site/ch{channel:02}_{date_text}{separator}{time_text}.mp4") == (start_time, 1)


@seed(0)
@settings(deadline=None)
@given(start_time=start_times, duration=st.integers(1, 7200), is_end=st.booleans(), is_local=st.booleans())
def test_start_is_invariant_to_tag_convention(tmp_path_factory, start_time, duration, is_end, is_local):
    path = create_file(tmp_path_factory.getbasetemp() / "conventions" / f"{start_time:%Y%m%d_%H%M%S}.mp4", 2e9)
    tag_time = start_time.replace(tzinfo=UTC if is_local else ZONE) + timedelta(seconds=duration * is_end)
    clues = VideoClues({"creation_time": tag_time.astimezone(UTC).isoformat()}, duration=duration)
    assert infer_video_start(path, clues).timestamp == start_time.replace(tzinfo=ZONE).timestamp()
