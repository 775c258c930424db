"""Commits each chunk of a video's scan to a gallery, together with the state from which the scan resumes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from v2e.gallery.ingest.track_matching import match_rescanned_tracks
from v2e.gallery.ingest.video_diff import VideoPlan
from v2e.gallery.ingest.video_joining import TrackJoiner
from v2e.gallery.storage.entries import SourceOptions
from v2e.gallery.storage.rows import StoredVideo
from v2e.gallery.storage.tracklet import Tracklet, VideoTrajectory
from v2e.gallery.storage.writer import GalleryWriter
from v2e.io.recording_time import RecordedTime, TimeSource
from v2e.structures import Trajectory
from v2e.video.job import EmbeddedTrack, ScanChunk, ScanJob
from v2e.video.readers.geometry import FrameGeometry


def create_video_ingestors(writer: GalleryWriter, plans: Sequence[VideoPlan]) -> "dict[ScanJob, VideoIngestor]":
    """Store the paths, labels and records of all `plans` in one transaction, and return an ingestor for each."""
    if not plans:
        return {}
    stored_videos = {video.source_id: video for video in writer.list_videos()}
    records = {source_id: video.record for source_id, video in stored_videos.items()}
    joiner = TrackJoiner(writer, records)
    ingestors = []
    with writer.transaction(affects_searches=False):
        has_moves = _move_videos(writer, plans, stored_videos)
        relabeled_ids = []
        for plan in plans:
            source_id = writer.get_source_id(plan.manifest.path)
            options = SourceOptions(plan.manifest.camera, plan.manifest.start_timestamp)
            if source_id is None or source_id not in stored_videos or writer.get_source_options(source_id) != options:
                source_id = writer.upsert_source(plan.manifest)
            ingestor = VideoIngestor(writer, plan, source_id, joiner)
            if ingestor.update_video(stored_videos.get(source_id)):
                relabeled_ids.append(source_id)
            records[source_id] = plan.record
            ingestors.append(ingestor)
        for source_id in relabeled_ids:
            if records[source_id].is_finished:
                joiner.join_video(source_id)
        if has_moves or relabeled_ids:
            writer.delete_unused_rows()
            writer.update_revision()
    return {ingestor.plan.scan_job: ingestor for ingestor in ingestors}


def _move_videos(writer: GalleryWriter, plans: Sequence[VideoPlan], stored_videos: dict[int, StoredVideo]) -> bool:
    """Give each recording its current path, and mark the one that had that path as replaced. Return whether any did."""
    path_by_source_id = {}
    replaced_ids = set()
    for plan in plans:
        current_id = writer.get_source_id(plan.manifest.path)
        # Another process may have changed the gallery since `plan` was made, so its source id is verified.
        expected = plan.previous.record if plan.previous else plan.record
        stored = stored_videos.get(plan.previous.source_id if plan.previous else current_id or 0)
        if stored is not None and stored.record.content_key not in (expected.content_key, plan.record.content_key):
            stored = None
        if stored is None and not plan.restarts_scan:
            plan.restart_scan(is_restoring=plan.record.is_restoring)
        if stored is not None and stored.source_id != current_id:
            path_by_source_id[stored.source_id] = plan.manifest.path
        if current_id is not None and (stored.source_id != current_id if stored else current_id in stored_videos):
            replaced_ids.add(current_id)
    if path_by_source_id or replaced_ids:
        writer.move_videos(path_by_source_id, replaced_ids)
        moved_videos = [stored_videos[source_id] for source_id in path_by_source_id]
        _move_camera_rules(
            writer, {video.path: path_by_source_id[video.source_id] for video in moved_videos if not video.is_replaced}
        )
    for source_id in replaced_ids - path_by_source_id.keys():
        writer.delete_scan_state(source_id)  # it has crops, and the rest of the recording is gone
    return bool(path_by_source_id or replaced_ids)


def _move_camera_rules(writer: GalleryWriter, new_path_by_old_path: Mapping[str, str]) -> None:
    """Make each file's own rule follow it. The rule also stays at the old path if another file is there now."""
    settings = writer.camera_settings
    rules = {path: settings.rule_by_path[path] for path in new_path_by_old_path if path in settings.rule_by_path}
    for old_path, rule in rules.items():
        if not os.path.lexists(old_path):
            settings.set_source_camera(old_path, None)
        settings.set_source_camera(new_path_by_old_path[old_path], *rule)


@dataclass
class VideoIngestor:
    """Writes the scan of one video. Call `begin_scan`, then `write_chunk` for each chunk."""

    writer: GalleryWriter
    plan: VideoPlan
    source_id: int
    joiner: TrackJoiner
    added_track_count: int = 0  # net of those that continue a sighting from another video
    embedded_crop_count: int = 0
    tombstoned_track_count: int = 0
    deleted_crop_count: int = 0  # from an earlier scan

    def update_video(self, stored: StoredVideo | None) -> bool:
        """Store the planned record in the caller's transaction, and return whether the sightings were relabeled."""
        writer = self.writer
        plan = self.plan
        record = plan.record
        has_new_labels = stored is not None and (
            bool(set(writer.list_source_cameras(self.source_id)) - {plan.camera_name})
            or stored.record.start_timestamp != record.start_timestamp
            or stored.record.time_source != record.time_source
        )
        if has_new_labels:
            writer.relabel_tracklets(self.source_id, plan.camera_name, self._get_start_time())
        if plan.restarts_scan:  # the existing sightings remain until the new scan finishes
            record.last_superseded_id = writer.mark_source_superseded(self.source_id)
            writer.delete_scan_state(self.source_id)
        if stored is None or stored.record != record:
            writer.save_video(self.source_id, record)
        return has_new_labels

    def begin_scan(self) -> bytes | None:
        """Return the state of the video's unfinished scan, if any."""
        return self.writer.get_scan_state(self.source_id)

    def write_chunk(self, chunk: ScanChunk) -> None:
        writer = self.writer
        record = self.plan.record
        is_last_chunk = chunk.state is None
        with writer.transaction(affects_searches=bool(chunk.tracks) or is_last_chunk):
            for track in chunk.tracks:
                self._write_track(track)
            record.seconds_read = chunk.seconds
            if chunk.state is not None:
                writer.save_scan_state(self.source_id, chunk.state)
            else:
                record.is_finished = True
                record.is_restoring = False
                record.problems = chunk.warnings
                writer.delete_scan_state(self.source_id)
                self._replace_superseded()
                join_count = self.joiner.join_video(self.source_id)
                self.added_track_count = max(0, self.added_track_count - join_count)
            writer.save_video(self.source_id, record)

    def _get_start_time(self) -> RecordedTime:
        record = self.plan.record
        clock_offset = self.writer.camera_settings.get_clock_offset(self.plan.camera_name)
        return RecordedTime(record.start_timestamp + clock_offset, TimeSource(record.time_source))

    def _write_track(self, track: EmbeddedTrack) -> None:
        writer = self.writer
        record = self.plan.record
        tracklet = Tracklet(
            video_path=self.plan.manifest.path,
            name=track.name,
            video_trajectory=VideoTrajectory(
                bytes.fromhex(record.content_key), bytes.fromhex(record.first_frame_key), track.trajectory
            ),
            embeddings=track.embeddings,
            thumbnails=track.thumbnails,
        )
        stored_crop = writer.find_tracklet_crop(tracklet)
        if stored_crop and stored_crop.source_id != self.source_id and writer.get_video_record(stored_crop.source_id):
            tracklet = replace(tracklet, salt=tracklet.video_trajectory.first_frame_key)  # of a replaced recording
            stored_crop = writer.find_tracklet_crop(tracklet)
        if stored_crop is not None:
            writer.unmark_superseded(self.source_id, tracklet.track_key)
            return
        # A tombstone is in the coordinates of the scan that found the removed track.
        variants = [tracklet, *(self._convert_tracklet(tracklet, geometry) for geometry in record.earlier_geometries)]
        recording_key = bytes.fromhex(record.recording_key) if record.recording_key else None
        if record.is_restoring:
            for variant in variants:
                writer.tombstones.delete_tracklet(variant, recording_key)
        elif any(writer.tombstones.contains_tracklet(variant, recording_key) for variant in variants):
            self.tombstoned_track_count += 1
            return
        writer.add_tracklet(tracklet, self.source_id, self.plan.camera_name, self._get_start_time())
        self.added_track_count += 1
        self.embedded_crop_count += len(tracklet.thumbnails)

    def _replace_superseded(self) -> None:
        """Give each new track the id of the superseded one that it overlaps, and delete the superseded ones."""
        writer = self.writer
        segments = writer.find_segments_by_video(self.source_id)
        old = [segment for segment in segments if segment.is_superseded]
        if not old:
            return
        last_id = self.plan.record.last_superseded_id or max(segment.sighting_id for segment in old)
        new = [segment for segment in segments if not segment.is_superseded and segment.sighting_id > last_id]
        old_trajectories = [segment.video_trajectory.trajectory for segment in old]
        new_trajectories = [segment.video_trajectory.trajectory for segment in new]
        pairs = match_rescanned_tracks(old_trajectories, new_trajectories)
        if geometries := self.plan.record.earlier_geometries:
            converted = [self._convert_trajectory(trajectory, geometries[-1]) for trajectory in new_trajectories]
            pairs = max(pairs, match_rescanned_tracks(old_trajectories, converted), key=len)
        for old_index, new_index in pairs:
            writer.merge_sightings([new[new_index].sighting_id, old[old_index].sighting_id])
        self.deleted_crop_count += writer.delete_superseded(self.source_id)
        writer.detach_segments(self.source_id)  # the joins were decided for the superseded tracks

    def _convert_trajectory(self, trajectory: Trajectory, geometry: FrameGeometry) -> Trajectory:
        """Return `trajectory` in the coordinates of an earlier scan."""
        assert self.plan.record.geometry is not None
        file_boxes = self.plan.record.geometry.convert_to_file_boxes(trajectory.boxes_xywh)
        return replace(trajectory, boxes_xywh=geometry.convert_to_frame_boxes(file_boxes))

    def _convert_tracklet(self, tracklet: Tracklet, geometry: FrameGeometry) -> Tracklet:
        trajectory = self._convert_trajectory(tracklet.video_trajectory.trajectory, geometry)
        return replace(tracklet, video_trajectory=tracklet.video_trajectory._replace(trajectory=trajectory))
