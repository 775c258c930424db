"""Relates sightings to their videos: reopens a video for playback, and exports tracks as MOT files."""

import os
import re
from itertools import count
from pathlib import Path

import numpy as np

from v2e.errors import FileFormatError, InvalidArgumentError, NotFoundError
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord
from v2e.io.files import validate_output_path
from v2e.io.mot import write_tracks
from v2e.video.readers.base import VideoSource
from v2e.video.readers.factory import get_video_name, open_video

EXPORTED_LINE_PATTERN = re.compile(rb"\d+,\d+(,-?\d+\.\d\d){4},1,-1,-1,-1\n")


def open_segment_video(
    store: GalleryStore, sighting_id: int, segment_index: int = 0
) -> tuple[VideoSource, VideoTrajectory]:
    """Open the video of one segment of a sighting, rotated as it was scanned, and return it with the segment's boxes.

    Raises:
        InvalidArgumentError: the sighting is from images, or has no segment `segment_index`.
        NotFoundError: the video is not at its indexed path.
        FileFormatError: the file at that path is unreadable, or is another recording.
    """
    segments = store.get_segments(sighting_id)
    if not segments:
        raise InvalidArgumentError("This sighting is from images, not from a video.")
    if not 0 <= segment_index < len(segments):
        raise InvalidArgumentError(f"`segment` must be from 0 to {len(segments) - 1}, got {segment_index}.")
    segment = segments[segment_index]
    record = store.get_video_record(segment.source_id)
    if record is None:  # merged from another gallery
        rotation = store.camera_settings.get_rotation(store.get_sightings([sighting_id])[0].camera)
        return _open_recording(segment.path, segment.video_trajectory, None, rotation), segment.video_trajectory
    return _open_recording(segment.path, segment.video_trajectory, record, record.rotation), segment.video_trajectory


def _open_recording(
    path: str, video_trajectory: VideoTrajectory, record: VideoRecord | None, rotation: int
) -> VideoSource:
    name = os.path.basename(path)
    if not os.path.exists(path):
        raise NotFoundError(f"The video {name} is not at its indexed path. Its disk may be unplugged.")
    if record is not None:
        video = open_video(path, record.fps, rotation)
        is_same_recording = record.is_recording(video, path)
    else:
        last_frame_index = int(video_trajectory.trajectory.frame_indices[-1])
        last_seconds = float(video_trajectory.trajectory.seconds[-1])
        fps = (last_frame_index - 1) / last_seconds if last_seconds else 1
        video = open_video(path, fps if os.path.isdir(path) else None, rotation)
        is_same_recording = (
            video.compute_content_key() == video_trajectory.content_key
            or video.compute_first_frame_key() == video_trajectory.first_frame_key
        )
    if not is_same_recording:
        raise FileFormatError(f"The video {name} has been replaced by another since it was indexed.")
    return video


def export_gallery_tracks(output_directory: Path, store: GalleryStore) -> list[Path]:
    """Write one MOT file per recording, after validating all output paths, and return those paths.

    A sighting that spans several videos has its id in the file of each.
    """
    videos = {video.source_id: video for video in store.list_videos()}
    keys = {source_id: (video.path, video.is_replaced, source_id) for source_id, video in videos.items()}
    # By path, whether the recording was replaced, and source id, which is 0 for a video of a merged gallery.
    boxes_by_video: dict[tuple[str, bool, int], dict[int, np.ndarray]] = {key: {} for key in keys.values()}
    for segment in store.list_segments():
        key = keys.get(segment.source_id) or (segment.path, False, 0)
        boxes = segment.video_trajectory.trajectory.to_mot_array()
        record = videos[segment.source_id].record if segment.source_id in videos else None
        origin = 1 if record and record.tracks_path else 0  # given boxes keep their file's 1-based coordinates
        if record and record.geometry:
            boxes[:, 1:] = record.geometry.convert_to_file_boxes(boxes[:, 1:], origin)
        boxes[:, 1:3] -= origin
        boxes_by_video.setdefault(key, {})[segment.sighting_id] = boxes
    input_paths = {Path(video.record.tracks_path).resolve() for video in videos.values() if video.record.tracks_path}
    video_by_output_path: dict[Path, tuple[str, bool, int]] = {}
    for key in sorted(boxes_by_video):
        suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
        candidate_paths = (output_directory / f"{get_video_name(key[0])}{suffix}.txt" for suffix in suffixes)
        output_path = next(path for path in candidate_paths if path not in video_by_output_path)
        if output_path.resolve() in input_paths:
            raise InvalidArgumentError(
                f"{output_path} is a MOT file that this gallery was indexed from. Choose another output directory."
            )
        validate_output_path(output_path, "a MOT file that v2e exported", _is_exported_file)
        video_by_output_path[output_path] = key
    for output_path, key in video_by_output_path.items():
        write_tracks(output_path, boxes_by_video[key])
    return list(video_by_output_path)


def _is_exported_file(path: Path) -> bool:
    with path.open("rb") as file:
        return EXPORTED_LINE_PATTERN.fullmatch(file.readline(200)) is not None
