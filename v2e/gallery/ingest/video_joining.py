"""Joins the tracks that continue across a camera's consecutive videos into single sightings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from v2e.gallery.ingest.track_matching import MAX_BOUNDARY_SECONDS, BoundaryTrack, match_boundary_tracks
from v2e.gallery.storage.rows import StoredSegment
from v2e.gallery.storage.video_record import VideoRecord
from v2e.gallery.storage.writer import GalleryWriter
from v2e.io.images import open_rgb

MAX_GAP_SECONDS = 3  # between consecutive videos, or by which they overlap
CLOCK_RESOLUTION_SECONDS = 1  # of the times in file names and tags


@dataclass
class TrackJoiner:
    """A boundary is evaluated once both of its videos are finished, so the order of the scans has no effect."""

    writer: GalleryWriter
    records: Mapping[int, VideoRecord]  # of all videos, by source id; the scans update them in place

    def join_video(self, source_id: int) -> int:
        """Join a finished video's tracks with those of the videos before and after it, and return the join count."""
        record = self.records[source_id]
        join_count = 0
        for other_id, other in self.records.items():
            if other.is_finished and _are_consecutive(other, record):
                join_count += self._join_boundary(other_id, source_id)
            elif other.is_finished and _are_consecutive(record, other):
                join_count += self._join_boundary(source_id, other_id)
        return join_count

    def _join_boundary(self, first_id: int, second_id: int) -> int:
        writer = self.writer
        if writer.list_source_cameras(first_id) != writer.list_source_cameras(second_id):
            return 0
        duration = self.records[first_id].scanned_duration
        start_offset = self.records[second_id].start_timestamp - self.records[first_id].start_timestamp
        ending = [
            segment
            for segment in writer.find_segments_by_video(first_id)
            if segment.video_trajectory.end_seconds >= duration - MAX_BOUNDARY_SECONDS
            and writer.list_video_ids(segment.sighting_id)[-1] == first_id
        ]
        starting = [
            segment
            for segment in writer.find_segments_by_video(second_id)
            if segment.video_trajectory.start_seconds <= MAX_BOUNDARY_SECONDS
            and writer.list_video_ids(segment.sighting_id)[0] == second_id
        ]
        # A gap within the clocks' resolution is more likely a rounding error than lost frames.
        is_seamless = abs(start_offset - duration) <= CLOCK_RESOLUTION_SECONDS
        pairs = match_boundary_tracks(
            list(map(self._load_track, ending)),
            list(map(self._load_track, starting)),
            [duration] if is_seamless else [duration, start_offset],
        )
        for row, column in pairs:
            writer.merge_sightings([ending[row].sighting_id, starting[column].sighting_id])
        return len(pairs)

    def _load_track(self, segment: StoredSegment) -> BoundaryTrack:
        """Use the tracker's color features: unlike embeddings, their scale does not depend on the gallery's model."""
        from v2e.video.tracking.matching import extract_appearances

        crops = map(open_rgb, self.writer.get_segment_thumbnails(segment))
        appearance = np.sum(
            [extract_appearances(np.asarray(crop), np.array([[0, 0, *crop.size]]))[0] for crop in crops], 0
        )
        geometry = self.records[segment.source_id].geometry
        frame_size = geometry.size if geometry else None
        return BoundaryTrack(segment.video_trajectory.trajectory, appearance / np.linalg.norm(appearance), frame_size)


def _are_consecutive(first: VideoRecord, second: VideoRecord) -> bool:
    duration = first.scanned_duration
    start_offset = second.start_timestamp - first.start_timestamp
    return abs(start_offset - duration) <= MAX_GAP_SECONDS and start_offset > duration / 2
