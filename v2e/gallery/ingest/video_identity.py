"""Recognizes stored recordings by their content, at whichever path they are now."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from v2e.gallery.storage.rows import StoredVideo
from v2e.gallery.storage.video_record import VideoRecord, read_file_signature
from v2e.io.camera_inference import infer_camera_from_path, infer_video_camera
from v2e.io.recording_time import TimeSource
from v2e.video.readers.base import VideoSource
from v2e.video.readers.factory import get_video_name, open_video


@dataclass
class IdentifiedVideo:
    record: VideoRecord  # describes the file's current content
    previous: StoredVideo | None  # the same recording in the gallery


class VideoIdentifier:
    """Assigns each stored recording to at most one file. A second file with its content is a copy, and so is new."""

    def __init__(self, stored_videos: Sequence[StoredVideo]) -> None:
        self._claimed_ids: set[int] = set()
        self.current_by_path = {video.path: video for video in stored_videos if not video.is_replaced}
        self._videos_by_key: dict[str | None, list[StoredVideo]] = defaultdict(list)
        for video in stored_videos:
            self._videos_by_key[video.record.content_key].append(video)
            # A format-2 record has no such key, so it is a candidate for any file, unless its own is untouched.
            if video.record.recording_key is not None or _has_file_changed(video):
                self._videos_by_key[video.record.recording_key].append(video)

    def identify_video(self, path: str, given_fps: float | None) -> IdentifiedVideo:
        """Return the record of the file at `path`. It is opened only if its file signature has changed."""
        current = self.current_by_path.get(path)
        file_signature = read_file_signature(path)
        is_untouched = current and file_signature and file_signature == current.record.file_signature
        if current and is_untouched and given_fps in (None, current.record.fps):
            self._claimed_ids.add(current.source_id)
            return IdentifiedVideo(replace(current.record), current)
        fps = given_fps or (current.record.fps if current else None)
        video = open_video(path, fps)
        content_key = video.compute_content_key().hex()
        previous = self._find_previous(video, content_key, current)
        if previous is not None:
            self._claimed_ids.add(previous.source_id)
        # The stored rate of a file belongs to its recording, and not to its path.
        own_fps = given_fps or (previous.record.fps if previous else None)
        if own_fps != fps and (own_fps or not os.path.isdir(path)):
            fps = own_fps
            video = open_video(path, fps)
        fps = fps if video.uses_frame_rate else None
        if previous is None:
            record = self._create_record(video, content_key, fps, current)
        else:
            record = _update_record(previous.record, video, content_key, fps)
        return IdentifiedVideo(replace(record, file_signature=file_signature), previous)

    def _find_previous(self, video: VideoSource, content_key: str, current: StoredVideo | None) -> StoredVideo | None:
        is_unclaimed = current and current.source_id not in self._claimed_ids
        if current and is_unclaimed and current.record.is_recording(video, current.path, content_key):
            return current
        recording_key = video.compute_recording_key().hex()
        for candidate in self._iterate_unclaimed([content_key, recording_key, None]):
            record = candidate.record
            if record.is_recording(video, candidate.path, content_key) and (
                candidate.is_replaced or not record.is_recording_at(candidate.path)
            ):
                return candidate
        return None

    def _iterate_unclaimed(self, keys: Sequence[str | None]) -> Iterable[StoredVideo]:
        for key in keys:
            for video in self._videos_by_key.get(key, []):
                if video.source_id not in self._claimed_ids:
                    yield video

    def _create_record(
        self, video: VideoSource, content_key: str, fps: float | None, replaced: StoredVideo | None
    ) -> VideoRecord:
        first_frame_key = video.compute_first_frame_key().hex()
        # Tombstones refer to this key, and must not apply to another recording that only starts alike.
        recording_key = video.compute_recording_key().hex()
        if replaced and (
            replaced.record.recording_key == recording_key or replaced.record.first_frame_key == first_frame_key
        ):
            first_frame_key = content_key
        return VideoRecord(
            file_signature=[],
            content_key=content_key,
            first_frame_key=first_frame_key,
            recording_key=recording_key,
            prefix_key=video.compute_prefix_key().hex(),
            file_start_timestamp=video.start_time.timestamp,
            file_time_source=video.start_time.source,
            start_timestamp=video.start_time.timestamp,
            duration=video.duration,
            fps=fps,
            inferred_camera=infer_video_camera(video.path),
            geometry=video.first_frame.geometry,
        )


def get_inferred_camera(video: StoredVideo) -> str:
    """Return the camera that the video's path gave it when it was first indexed, by format 2's rule if necessary."""
    video_name = os.fsencode(get_video_name(video.path)).decode(errors="replace")
    return video.record.inferred_camera or infer_camera_from_path(video.path) or video_name


def _update_record(previous: VideoRecord, video: VideoSource, content_key: str, fps: float | None) -> VideoRecord:
    """Return the record of a stored recording whose file was touched, moved or extended."""
    record = replace(previous, content_key=content_key, fps=fps)
    has_new_frames = (content_key, fps) != (previous.content_key, previous.fps)
    if has_new_frames or previous.recording_key is None:
        record.recording_key = video.compute_recording_key().hex()
        record.prefix_key = video.compute_prefix_key().hex()
    if has_new_frames:
        record.duration = video.duration
    # The start must not shift with the file's name or modification time. It changes only for a better clue.
    is_start_uncertain = previous.file_time_source in (TimeSource.MTIME, TimeSource.UNKNOWN)
    if fps != previous.fps or (is_start_uncertain and not video.is_start_estimated):
        record.file_start_timestamp, record.file_time_source = video.start_time
    return record


def _has_file_changed(video: StoredVideo) -> bool:
    return not os.path.exists(video.path) or read_file_signature(video.path) != video.record.file_signature
