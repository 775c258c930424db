"""Runs the scans of many videos, in this process or on a Dask cluster, and yields their chunks to one caller."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Any

from v2e.errors import ModelError, NotFoundError, V2EError
from v2e.inference.factory import load
from v2e.inference.model import Model
from v2e.plugins import load_plugin
from v2e.utils.memory import reuse_freed_memory
from v2e.utils.optional_imports import import_optional
from v2e.video.batching import BatchingDetector, iterate_concurrently
from v2e.video.job import ScanChunk, ScanJob

if TYPE_CHECKING:
    from v2e.video.pipeline import DetectorLoader

logger = logging.getLogger(__name__)
ScanStates = Mapping[ScanJob, bytes | None]
ScanResults = Iterator[tuple[ScanJob, ScanChunk | V2EError]]  # an error does not end the other jobs
TASK_SECONDS = 15.0  # the wall time of a task, which is lost if its worker dies
CONNECT_TIMEOUT_SECONDS = 15
CONCURRENT_SCAN_COUNT = 8  # on a GPU


class ScanError(V2EError):
    """The scan of one video failed. It keeps only the message of its cause, so it can be pickled."""


class ClusterError(V2EError):
    """A Dask cluster is unreachable, or its workers cannot run a scan."""


def scan_locally(states: ScanStates, model: Model, device: str | None) -> ScanResults:
    """Scan the videos in this process, each from its state or from the start: concurrently on a GPU, else in turn."""
    from v2e.video.pipeline import create_detector_loader, scan_video

    load_detector = create_detector_loader(device)
    # Loaded before any scan, since an error here ends all jobs.
    detectors = [load_detector(job.detector, job.detector_config) for job in states if job.mot_path is None]

    def scan_job(job: ScanJob) -> Iterator[ScanChunk | V2EError]:
        try:
            yield from scan_video(job, model, load_detector, states[job])
        except (V2EError, OSError) as error:
            yield ScanError(str(error))

    if any(isinstance(detector, BatchingDetector) for detector in detectors):
        yield from iterate_concurrently({job: scan_job(job) for job in states}, CONCURRENT_SCAN_COUNT)
    else:
        yield from ((job, result) for job in states for result in scan_job(job))


@dataclass(frozen=True)
class WorkerModel:
    """How a worker loads the gallery's model."""

    weights: str
    fingerprint: str
    device: str | None
    plugins: tuple[str, ...]


def connect_to_cluster(address: str) -> Any:
    distributed = import_optional("distributed")
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"Could not reach a Dask scheduler at {address}: {error}") from None


def scan_on_cluster(states: ScanStates, model: WorkerModel, client: Any) -> ScanResults:
    """Scan each video as a chain of short tasks, so results are committed incrementally and Dask retries little."""
    distributed = import_optional("distributed")
    job_by_key = {}
    if not client.nthreads():
        logger.warning("The cluster has no workers yet. Waiting for one.")

    def submit_task(job: ScanJob, state: bytes | None) -> Any:
        future = client.submit(_run_scan_task, job, state, model, TASK_SECONDS, pure=False)
        job_by_key[future.key] = job
        return future

    pending = distributed.as_completed([submit_task(job, state) for job, state in states.items()], loop=client.loop)
    for future in pending:
        job = job_by_key.pop(future.key)
        try:
            result = future.result()
        except distributed.KilledWorker:
            result = ClusterError(f"Every worker that read {job.path} died. Raise the --memory-limit of `dask worker`.")
        except (ImportError, distributed.CancelledError) as error:
            raise ClusterError(
                f"A cluster task failed ({error}). Install the same version of v2e on every worker."
            ) from None
        if isinstance(result, ScanChunk) and result.state is not None:
            pending.add(submit_task(job, result.state))
        yield job, result


def _run_scan_task(job: ScanJob, state: bytes | None, model: WorkerModel, seconds: float) -> ScanChunk | V2EError:
    from v2e.video.pipeline import scan_video

    for path in (job.path, job.mot_path):
        if path and not os.path.exists(path):
            return NotFoundError(f"{path} does not exist on a worker. Mount it at the same path on every machine.")
    loaded_model, load_detector = _load_on_worker(model)
    if job.mot_path is None:
        load_detector(job.detector, job.detector_config)
    tracks = []
    deadline = monotonic() + seconds
    try:
        with closing(scan_video(job, loaded_model, load_detector, state)) as chunks:
            for chunk in chunks:
                tracks += chunk.tracks
                if monotonic() > deadline:
                    break
    except (V2EError, OSError) as error:
        return ScanError(str(error))
    return ScanChunk(tracks, chunk.state, chunk.seconds, chunk.warnings)


@lru_cache(1)
def _load_on_worker(model: WorkerModel) -> "tuple[Model, DetectorLoader]":
    from v2e.video.pipeline import create_detector_loader

    reuse_freed_memory()
    for plugin in model.plugins:
        load_plugin(plugin)
    loaded_model = load(model.weights, model.device)
    if loaded_model.fingerprint != model.fingerprint:
        raise ModelError(f"A worker's {model.weights} is not the gallery's model. Install the same v2e everywhere.")
    return loaded_model, create_detector_loader(model.device)
