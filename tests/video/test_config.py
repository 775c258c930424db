"""TrackerConfig and DetectorConfig take effect, also in a resumed scan, and match their documentation."""

from dataclasses import fields
from itertools import islice

import pytest
from pixel_model import PixelModel
from support import REPO_ROOT
from synthetic_video import ColorDetector, write_video, write_video_with_tracks

from v2e.errors import InvalidArgumentError
from v2e.video import DetectorConfig, TrackerConfig, pipeline
from v2e.video.job import ScanJob


def scan_with_restarts(job, detect, monkeypatch):
    """Return the tracks of `job`, restarting from the stored state after every 20 frames."""
    monkeypatch.setattr(pipeline, "CHUNK_SECONDS", -1)
    tracks = []
    state = None
    while True:
        for chunk in islice(pipeline.scan_video(job, PixelModel(), lambda *_: detect, state), 20):
            tracks += chunk.tracks
            state = chunk.state
        if state is None:
            return tracks


def test_both_configs_apply_to_resumed_scan(tmp_path, monkeypatch):
    zooms = []
    detector = ColorDetector()

    def detect_and_record_zoom(pixels, zoom):
        zooms.append(zoom)
        return detector(pixels, zoom)

    job = ScanJob(
        str(write_video(tmp_path / "gate.mp4")),
        tracker_config=TrackerConfig(detection_interval_seconds=0.2, max_crop_count=3),
        detector_config=DetectorConfig(max_zoom=1.5, full_resolution_seconds=0),
    )
    tracks = scan_with_restarts(job, detect_and_record_zoom, monkeypatch)
    assert zooms == [1.5] * 31
    assert [len(track.thumbnails) for track in tracks] == [3, 3, 3]


def test_crop_count_applies_to_mot_tracks(tmp_path, monkeypatch):
    video_path, mot_path = write_video_with_tracks(tmp_path / "gate.mp4")
    job = ScanJob(str(video_path), str(mot_path), tracker_config=TrackerConfig(max_crop_count=2))
    assert [len(track.thumbnails) for track in scan_with_restarts(job, None, monkeypatch)] == [2, 2, 2]


@pytest.mark.parametrize(
    ("config_type", "name", "value"),
    [
        (TrackerConfig, "new_track_score", 85),
        (TrackerConfig, "coasting_seconds", 0),
        (TrackerConfig, "max_age_seconds", float("nan")),
        (DetectorConfig, "min_score", -0.1),
        (DetectorConfig, "tile_size", (768, 0)),
    ],
)
def test_invalid_value_is_rejected_by_name(config_type, name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        config_type(**{name: value})


@pytest.mark.parametrize("config_type", [TrackerConfig, DetectorConfig])
def test_docs_list_every_field_with_its_default(config_type):
    docs = (REPO_ROOT / "docs/tracking.md").read_text("utf-8")
    assert [
        field.name for field in fields(config_type) if f"| `{field.name}` | `{field.default!r}` |" not in docs
    ] == []
