"""The `dask worker` command of docs/video.md, with the real default models, on loopback."""

import os
import re
import resource
import shlex
import subprocess
import sys
from itertools import islice

import dask
import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image
from support import REPO_ROOT
from synthetic_video import write_video

from v2e import Gallery
from v2e.data.synthetic.video import generate_videos
from v2e.video.readers.factory import open_video

pytestmark = pytest.mark.hub
DOCUMENTED_CORE_COUNT = 16
DOCUMENTED_MEMORY_BYTES = 32 * 10**9
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def client():
    """A client of a scheduler whose workers were started by the documented command."""
    docs = (REPO_ROOT / "docs/video.md").read_text()
    (line,) = re.findall(r"^.*dask worker tcp://.*$", docs, re.M)
    variables, _, arguments = line.partition("dask worker ")
    options = shlex.split(arguments, comments=True)[1:]
    environment = os.environ | dict(assignment.split("=") for assignment in variables.split())
    scheduler_options = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler_options
        ) as cluster,
        cluster.get_client() as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options, *LOOPBACK_OPTIONS]
        with subprocess.Popen(command, env=environment) as process:
            try:
                client.wait_for_workers(int(options[options.index("--nworkers") + 1]), timeout=300)
                yield client
            finally:
                process.terminate()


def write_1080p_video(directory):
    generate_videos(directory / "demo")
    frames = islice(open_video(str(directory / "demo/gate.mp4")).seek_frames(8), 12)
    return write_video(
        directory / "gate.mp4", [np.asarray(Image.fromarray(frame.pixels).resize((1920, 1080))) for frame in frames]
    )


def test_documented_workers_use_every_core_and_stay_under_memory_limit(client, tmp_path):
    memory_limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    assert sum(memory_limits.values()) <= DOCUMENTED_MEMORY_BYTES
    # torch reads both variables, and Dask sets each one that is unset to 1.
    thread_counts = client.run(lambda: min(int(os.environ[name]) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")))
    assert sum(thread_counts.values()) == DOCUMENTED_CORE_COUNT

    gallery = Gallery.build(tmp_path / "gallery", write_1080p_video(tmp_path), cluster=client.scheduler.address)
    assert gallery.last_update.scanned_video_count == 1
    assert len(gallery) > 0

    peak_bytes = client.run(lambda: 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert peak_bytes.keys() == memory_limits.keys()  # a restarted worker has a new address
    pause_fraction = dask.config.get("distributed.worker.memory.pause")
    assert max(peak_bytes.values()) < pause_fraction * min(memory_limits.values())
