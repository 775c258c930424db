"""The keys of the `removed` table, which keep indexing from adding removed images and video tracks again.

The length of a key gives its kind: the content key of an image or a crop, one of format 2's region hashes, or a
`VideoTombstone`.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from v2e.gallery.storage.tracklet import MIN_REMOVED_FRACTION, REGION_HASH_BYTES, Tracklet, VideoTrajectory
from v2e.gallery.storage.video_tombstone import (
    NO_PREFIX_KEY,
    WHOLE_RECORDING,
    IntervalTombstone,
    RegionTombstone,
    StoredTombstone,
    VideoTombstone,
    compute_lookup_hash,
)
from v2e.video.readers.factory import open_video

IMAGE_KEY_BYTES = 16


class Tombstones:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._has_region_hashes: bool | None = None
        self._has_prefix = cache(_has_prefix)

    def list_keys(self) -> list[bytes]:
        return [key for (key,) in self._connection.execute("SELECT key FROM removed")]

    def is_empty(self) -> bool:
        return not self._connection.execute("SELECT 1 FROM removed LIMIT 1").fetchall()

    def count_images(self) -> int:
        query = "SELECT count(*) FROM removed WHERE length(key) = ?"
        return self._connection.execute(query, [IMAGE_KEY_BYTES]).fetchone()[0]

    def contains_any(self, keys: Sequence[bytes]) -> bool:
        placeholders = ", ".join("?" * len(keys))
        return bool(self._connection.execute(f"SELECT 1 FROM removed WHERE key IN ({placeholders})", keys).fetchall())

    def contains_recording(self, content_key: bytes) -> bool:
        """Return whether the whole video with `content_key` was removed, so that it needs no scan."""
        return self.contains_any([WHOLE_RECORDING.to_key(content_key)])

    def contains_tracklet(self, tracklet: Tracklet, recording_key: bytes | None = None) -> bool:
        """Return whether `tracklet` was removed. `recording_key` recognizes a video that has grown since."""
        if self.contains_any(tracklet.crop_keys):
            return True
        return self.contains_trajectory(tracklet.video_trajectory, tracklet.video_path, recording_key)

    def contains_trajectory(
        self, video_trajectory: VideoTrajectory, video_path: str | None = None, recording_key: bytes | None = None
    ) -> bool:
        """Return whether the track is in a removed interval, or its boxes overlap those of removed tracks.

        Without `video_path` and `recording_key`, a video that has grown since the removal is not recognized.
        """
        tombstones = [stored.tombstone for stored in self._find_tombstones(video_trajectory, video_path, recording_key)]
        intervals = [tombstone for tombstone in tombstones if isinstance(tombstone, IntervalTombstone)]
        if any(interval.matches_trajectory(video_trajectory) for interval in intervals):
            return True
        regions = [tombstone for tombstone in tombstones if isinstance(tombstone, RegionTombstone)]
        is_covered = [region.find_covered_boxes(video_trajectory) for region in regions]
        if is_covered and np.logical_or.reduce(is_covered).mean() >= MIN_REMOVED_FRACTION:
            return True
        return self._contains_region_hashes() and video_trajectory.was_removed(self.contains_any)

    def _find_tombstones(
        self, video_trajectory: VideoTrajectory, video_path: str | None, recording_key: bytes | None
    ) -> list[StoredTombstone]:
        """Return the tombstones of the trajectory's video, but not those of another one with the same first frame."""
        return [
            stored
            for video_key in filter(
                None, {video_trajectory.content_key, video_trajectory.first_frame_key, recording_key}
            )
            for stored in self._select_tombstones(video_key)
            if stored.prefix_key == NO_PREFIX_KEY or (video_path and self._has_prefix(video_path, stored.prefix_key))
        ]

    def _select_tombstones(self, video_key: bytes) -> list[StoredTombstone]:
        lookup_hash = compute_lookup_hash(video_key)
        query = "SELECT key FROM removed WHERE key > ? AND key < ?"
        rows = self._connection.execute(query, [lookup_hash, lookup_hash + b"\xff"])
        return [StoredTombstone.from_key(key, video_key) for (key,) in rows]

    def _contains_region_hashes(self) -> bool:
        if self._has_region_hashes is None:
            query = "SELECT 1 FROM removed WHERE length(key) = ? LIMIT 1"
            self._has_region_hashes = bool(self._connection.execute(query, [REGION_HASH_BYTES]).fetchall())
        return self._has_region_hashes


class MutableTombstones(Tombstones):
    def add_keys(self, keys: Iterable[bytes]) -> None:
        self._connection.executemany("INSERT OR IGNORE INTO removed VALUES (?)", zip(keys))
        self._has_region_hashes = None

    def add_video_tombstone(self, tombstone: VideoTombstone, video_key: bytes, prefix_key: bytes | None = None) -> None:
        """Store `tombstone`. An interval replaces the shorter ones, so that repeated removals add no rows."""
        prefix_key = prefix_key or NO_PREFIX_KEY
        if isinstance(tombstone, IntervalTombstone):
            for stored in self._select_tombstones(video_key):
                if stored.prefix_key == prefix_key and isinstance(stored.tombstone, IntervalTombstone):
                    tombstone = tombstone.compute_union(stored.tombstone)
                    self.delete_keys([stored.key])
        self.add_keys([tombstone.to_key(video_key, prefix_key)])

    def delete_keys(self, keys: Iterable[bytes]) -> None:
        self._connection.executemany("DELETE FROM removed WHERE key = ?", zip(keys))

    def delete_tracklet(self, tracklet: Tracklet, recording_key: bytes | None = None) -> None:
        """Delete the tombstones of the tracklet's crops, and all those of its video."""
        video_trajectory = tracklet.video_trajectory
        self.delete_keys(tracklet.crop_keys)
        self.delete_keys(
            [stored.key for stored in self._find_tombstones(video_trajectory, tracklet.video_path, recording_key)]
        )
        if self._contains_region_hashes():
            self.delete_keys(video_trajectory.compute_region_hashes())


def _has_prefix(video_path: str, prefix_key: bytes) -> bool:
    return open_video(video_path).has_prefix(prefix_key)
