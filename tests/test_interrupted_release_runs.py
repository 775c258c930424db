"""Training and indexing that release 43a9963 left unfinished continue to that release's results."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import RELEASE_FIXTURES, load_saved_weights

from v2e import Gallery
from v2e.config import load_config
from v2e.engine.run import run
from v2e.video import pipeline

TRAINING = RELEASE_FIXTURES / "training"
INDEXING = RELEASE_FIXTURES / "indexing"
# FFmpeg converts YUV to RGB with different rounding on different CPUs, which can move the edge of a box by a pixel.
BOX_TOLERANCE = 1.5
DISTANCE_TOLERANCE = 0.05


def test_training_resumes_to_release_weights_and_results(tmp_path, monkeypatch):
    """resume.pth is from step 2, inside both the warmup and the frozen steps, so `base_lr` and `starts_frozen` act."""
    monkeypatch.setenv("FASTREID_DATASETS", str(TRAINING / "datasets"))
    output_directory = shutil.copytree(TRAINING / "run", tmp_path / "run")
    cfg = load_config(output_directory / "config.yaml", ["OUTPUT_DIR", str(output_directory)])
    results = run(cfg, resume=True)["AGReIDv2_A2C"]

    assert "Resuming after step 2" in (output_directory / "log.txt").read_text()
    (expected_checkpoint,) = INDEXING.glob("gallery/model-*.pth")  # the gallery's model is this run's model_final.pth
    weights = load_saved_weights(output_directory / "model_final.pth")
    torch.testing.assert_close(weights, load_saved_weights(expected_checkpoint), rtol=1e-3, atol=1e-4)

    expected_results = json.loads((TRAINING / "results.json").read_text())["AGReIDv2_A2C"]
    assert list(results) == list(expected_results)
    # X-mAP ranks attribute contributions that are almost tied after so few steps, so it differs between CPUs.
    for metric in ("mAP", "Rank-1", "mINP", "ADRE", "Differing share"):
        assert results[metric] == pytest.approx(expected_results[metric], abs=0.1)
    assert results["about"] | {"sha256": None} == expected_results["about"] | {"sha256": None}


def normalize_sighting(values):
    """Remove what depends on the time zone and on the video's directory from the output of `Sighting.to_dict`."""
    times = {key: datetime.fromisoformat(values[key]) for key in ("time", "until")}
    values = {key: value for key, value in values.items() if key not in ("time_source", "segments")}  # added later
    return values | times | {key: Path(values[key]).name for key in ("path", "source")}


@pytest.mark.parametrize("name", ["detected", "tracked"])
def test_indexing_resumes_to_release_sightings(name, detector, tmp_path, monkeypatch):
    """Both videos stopped at 2.7 of 4.5 seconds. One is read with the detector, the other with a MOT file."""
    all_expected = json.loads((INDEXING / "expected.json").read_text())
    directory = shutil.copytree(INDEXING, tmp_path / "indexing")
    summary = Gallery.open(directory / "gallery").info().to_dict()
    assert list(summary) == list(all_expected["info"])
    assert list(summary["videos"].values()) == list(all_expected["info"]["videos"].values())

    read_state = Mock(wraps=pipeline.deserialize_state)
    monkeypatch.setattr(pipeline, "deserialize_state", read_state)
    tracks = directory / "videos/tracked.txt" if name == "tracked" else None
    gallery = Gallery.build(directory / "gallery", directory / f"videos/{name}.mp4", tracks=tracks, device="cpu")

    expected = all_expected[name]
    sightings = gallery.sightings(camera=name)
    read_state.assert_called_once()
    assert detector.call_count == expected["detector_calls"]
    assert gallery.last_update.added_track_count == expected["new_tracks"]
    for sighting, expected_values, expected_boxes in zip(
        sightings, expected["sightings"], expected["boxes"], strict=True
    ):
        assert normalize_sighting(sighting.to_dict()) == normalize_sighting(expected_values)
        np.testing.assert_allclose(sighting.boxes, expected_boxes, atol=BOX_TOLERANCE)
    distances = {hit.id: hit.distance for hit in gallery.search(sightings[0], top=20)}
    assert distances == pytest.approx(dict(expected["distances"]), abs=DISTANCE_TOLERANCE)
