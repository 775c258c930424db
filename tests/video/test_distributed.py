"""Scans on real Dask worker processes, on loopback."""

import os
import shutil
import signal
from functools import partial

import pytest
from constant_overrides import override_constants
from distributed import LocalCluster
from synthetic_video import write_video_with_tracks

from v2e import Gallery
from v2e.gallery.ingest.video_ingest import VideoIngestor
from v2e.video.distributed import ClusterError

SHORT_CHUNKS = {"v2e.video.pipeline.CHUNK_SECONDS": 0.03}


def list_sorted_sightings(gallery):
    """Return each sighting's content without its ID, which depends on the order in which workers finish."""
    return sorted(
        (sighting.path, sighting.track, sighting.time, sighting.boxes.tolist(), gallery.thumbnail(sighting.id))
        for sighting in gallery.sightings()
    )


def test_cluster_scan_with_killed_worker_equals_local_scan(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(hub))
    video_path, mot_path = write_video_with_tracks(tmp_path / "a.mp4")
    for name in "bcd":
        shutil.copy(video_path, tmp_path / f"{name}.mp4")
        shutil.copy(mot_path, tmp_path / f"{name}.txt")
    videos = sorted(tmp_path.glob("*.mp4"))
    expected = Gallery.build(tmp_path / "local", videos, tracks=tmp_path)
    write_chunk = VideoIngestor.write_chunk
    killed_pids = []
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        client.register_worker_callbacks(partial(override_constants, SHORT_CHUNKS))  # also for restarted workers
        pid_by_worker = client.run(os.getpid)

        def write_chunk_and_kill_worker(ingestor, chunk):
            write_chunk(ingestor, chunk)
            busy_workers = [address for address, tasks in client.processing().items() if tasks]
            if chunk.state is not None and busy_workers and not killed_pids:
                killed_pids.append(pid_by_worker[busy_workers[0]])
                os.kill(killed_pids[0], signal.SIGKILL)

        monkeypatch.setattr("v2e.video.distributed.TASK_SECONDS", 0)
        monkeypatch.setattr(VideoIngestor, "write_chunk", write_chunk_and_kill_worker)
        gallery = Gallery.build(tmp_path / "cluster", videos, tracks=tmp_path, cluster=cluster.scheduler_address)
    assert killed_pids
    assert gallery.last_update.scanned_video_count == 4
    assert list_sorted_sightings(gallery) == list_sorted_sightings(expected)
    assert len(gallery) == 12


def test_invalid_scheduler_address_is_rejected_before_gallery_is_created(model, tmp_path):
    video_path, mot_path = write_video_with_tracks(tmp_path / "a.mp4")
    with pytest.raises(ClusterError, match="nonsense://"):
        Gallery.build(tmp_path / "gallery", video_path, model, tracks=mot_path, cluster="nonsense://127.0.0.1")
    assert not (tmp_path / "gallery").exists()
