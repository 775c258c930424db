"""A scan's rotation and warnings, and concurrent scans."""

import numpy as np
from pixel_model import PixelModel
from synthetic_video import ColorDetector, render_frames, write_video

from v2e.video import pipeline
from v2e.video.batching import BatchingDetector
from v2e.video.distributed import ScanError, scan_locally
from v2e.video.job import ScanJob


def test_sideways_video_warns_unless_rotated(tmp_path):
    path = str(write_video(tmp_path / "gate.mp4", map(np.rot90, render_frames(frame_count=30))))

    def list_warnings(rotation):
        chunks = pipeline.scan_video(ScanJob(path, rotation=rotation), PixelModel(), lambda *_: ColorDetector())
        return list(chunks)[-1].warnings

    (warning,) = list_warnings(0)
    assert "sideways" in warning
    assert list_warnings(90) == []


def test_concurrent_scans_equal_sequential_scans(tmp_path, monkeypatch):
    paths = [write_video(tmp_path / f"{count}.mp4", render_frames(frame_count=count)) for count in (15, 20, 25)]
    (tmp_path / "corrupt.mp4").write_bytes(b"not a video")
    states = {ScanJob(str(path)): None for path in (tmp_path / "corrupt.mp4", *paths)}

    def scan_with(detect):
        monkeypatch.setattr(pipeline, "_load_detector", lambda *_: detect)
        results = {job: [] for job in states}
        for job, result in scan_locally(states, PixelModel(), "cpu"):
            if isinstance(result, ScanError):
                results[job].append(str(result))
            else:
                results[job] += [track.trajectory.to_array().tolist() for track in result.tracks]
        return results

    detector = ColorDetector()
    expected = scan_with(detector)
    assert all(expected.values())
    assert scan_with(BatchingDetector(lambda images, zoom: [detector(pixels, zoom) for pixels in images])) == expected
