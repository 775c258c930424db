"""Converts one video into embedded tracks, in this process or on a cluster's worker."""

from collections.abc import Callable, Generator
from functools import cache, partial
from itertools import chain, pairwise
from threading import Lock
from time import monotonic
from typing import Any

from PIL import Image

from v2e.errors import FileFormatError
from v2e.inference.model import Model
from v2e.io.images import encode_thumbnail
from v2e.io.mot import read_tracks
from v2e.structures import Trajectory
from v2e.video.batching import BatchingDetector
from v2e.video.config import DetectorConfig
from v2e.video.detection.scheduler import DetectFunction
from v2e.video.job import EmbeddedTrack, ScanChunk, ScanJob
from v2e.video.readers.base import FramePosition
from v2e.video.readers.factory import open_video
from v2e.video.state import deserialize_state, serialize_state
from v2e.video.tracking.mot_tracker import MotTable, MotTracker
from v2e.video.tracking.track import FinishedTrack
from v2e.video.tracking.tracker import Tracker

DetectorLoader = Callable[[str, DetectorConfig], DetectFunction]
CHUNK_SECONDS = 3.0  # the wall time of a chunk
EMBEDDING_LOCK = Lock()  # concurrent scans share one model, which need not be thread-safe


def scan_video(
    job: ScanJob, model: Model, load_detector: DetectorLoader, state: bytes | None = None
) -> Generator[ScanChunk]:
    """Yield the chunks of a scan, from `state` or from the start. A job with a MOT file loads no detector.

    Raises:
        FileFormatError: if the video or MOT file is unreadable, or the video ends before the position in `state`.
    """
    video = open_video(job.path, job.fps, job.rotation)
    box_source: Any = (
        load_detector(job.detector, job.detector_config)
        if job.mot_path is None
        else MotTable(read_tracks(job.mot_path))
    )
    tracker: Tracker | MotTracker
    position = None
    if state is not None:
        stored_position, tracker = deserialize_state(state, job.tracker_config, job.detector_config)
        position = FramePosition(*stored_position)
    elif job.mot_path is None:
        tracker = Tracker.from_first_frame(video.first_frame, job.tracker_config, job.detector_config)
    else:
        tracker = MotTracker(config=job.tracker_config)

    tracks: list[EmbeddedTrack] = []
    deadline = monotonic() + CHUNK_SECONDS
    for frame, next_frame in pairwise(chain(video.read_frames(position), [None])):
        assert frame is not None
        tracks += [_embed_track(track, model) for track in tracker.update(frame, box_source, next_frame is None)]
        position = frame.position
        if monotonic() > deadline and next_frame is not None:
            yield ScanChunk(tracks, serialize_state([position, tracker]), position.seconds)
            tracks = []
            deadline = monotonic() + CHUNK_SECONDS
    if position is None or tracker.tracks:
        raise FileFormatError(f"{job.path} changed while it was being indexed.")
    warnings = [video.warning] if video.warning else []
    if isinstance(tracker, MotTracker):
        warnings += _list_mot_warnings(job, box_source, tracker, position.frame_index)
    elif tracker.is_probably_sideways:
        warnings.append(
            f"Most people in {job.path} are horizontal, so its camera is probably mounted sideways, and most people "
            "are missed. Set the camera's `rotation` to 90 or 270 degrees, and index the video again."
        )
    yield ScanChunk(tracks, None, position.seconds, warnings)


def create_detector_loader(device: str | None) -> DetectorLoader:
    """Return a function that loads each detector onto `device` once."""
    return cache(partial(_load_detector, device))


def _load_detector(device: str | None, name: str, config: DetectorConfig) -> DetectFunction:
    from v2e.video.detection.detector import Detector

    detector = Detector(name, device, config)
    return BatchingDetector(detector.detect_batch) if str(detector.device).startswith("cuda") else detector


def _embed_track(track: FinishedTrack, model: Model) -> EmbeddedTrack:
    crops = list(map(Image.fromarray, track.crops))
    # Rounded to the stored precision, so that times and tombstone hashes are equal before and after storage.
    trajectory = Trajectory.from_array(track.trajectory.to_array())
    with EMBEDDING_LOCK:
        embeddings = model.embed(crops)
    return EmbeddedTrack(track.name, trajectory, embeddings, list(map(encode_thumbnail, crops)))


def _list_mot_warnings(job: ScanJob, table: MotTable, tracker: MotTracker, frame_count: int) -> list[str]:
    warnings = []
    last_frame = table.frame_indices.max(initial=0)
    if last_frame > frame_count:
        warnings.append(f"{job.mot_path} has boxes up to frame {last_frame:.0f}, and {job.path} ends at {frame_count}.")
    if not last_frame:
        warnings.append(f"{job.mot_path} has no boxes, so no sightings were added from {job.path}.")
    track_count = tracker.out_of_frame_count
    if track_count:
        warnings.append(f"{job.mot_path} has {track_count:,} tracks that lie outside the frames of {job.path}.")
    return warnings
