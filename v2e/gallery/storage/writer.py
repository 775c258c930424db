"""The write operations of a gallery, which keep each sighting consistent with its images."""

import json
import os
import secrets
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.gallery.storage.camera_settings import MutableCameraSettings
from v2e.gallery.storage.connection import DatabaseAccessError
from v2e.gallery.storage.entries import (
    NO_THUMBNAIL_SIGNATURE,
    FileSignature,
    ImageEntry,
    ImageFeatures,
    SourceKind,
    SourceManifest,
    compute_text_key,
)
from v2e.gallery.storage.metadata import GalleryMetadata
from v2e.gallery.storage.rows import ImageRow, decode_embeddings, encode_path
from v2e.gallery.storage.schema import NO_CAMERA
from v2e.gallery.storage.store import JSON_ARRAY_VALUES, GalleryStore
from v2e.gallery.storage.tombstones import MutableTombstones
from v2e.gallery.storage.tracklet import Tracklet, VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord
from v2e.io.recording_time import RecordedTime
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation

MAX_ERASED_FRACTION = 0.5  # erased rows per stored image, above which the database is compacted
CROP_FILE_SIGNATURE = FileSignature(0, 0, 0)  # a tracklet's crops are rows of `pictures` that have no file
IMAGE_KEY_CONDITION = "folder = ? AND name_key = ? AND key = ?"
UNUSED_ROW_CONDITIONS = {
    "folders": "NOT EXISTS (SELECT 1 FROM pictures WHERE folder = folders.id)",
    "sources": """NOT EXISTS (SELECT 1 FROM sightings WHERE source = sources.id)
        AND NOT EXISTS (SELECT 1 FROM pictures WHERE video = sources.id) AND id NOT IN (SELECT source FROM videos)""",
    "cameras": f"sightings = 0 AND id != {NO_CAMERA}",
    "centres": "camera NOT IN (SELECT id FROM cameras WHERE sightings)",
}


class GalleryWriter(GalleryStore):
    """Modifies a gallery whose lock this process holds.

    Call the write methods inside `transaction()`, except `rebase_paths` and `compact_database`, which open their own.
    """

    tombstones: MutableTombstones
    camera_settings: MutableCameraSettings

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        super().__init__(directory, connection)
        self.tombstones = MutableTombstones(connection)
        self.camera_settings = MutableCameraSettings(connection, self._resolve_path)
        self._connection = connection
        self._dirty_sightings: dict[int, str | None] = {}  # id -> new track name, for sightings whose images changed
        self._row_ids: dict[tuple[str, object], int] = {}

    @contextmanager
    def transaction(self, affects_searches: bool = True) -> Iterator[None]:
        """Commit the enclosed writes and the metadata, or roll both back on an exception.

        Args:
            affects_searches: whether to change the revision, which makes readers reload their index.
        """
        previous_metadata = dict(self._stored_metadata)
        self._execute("BEGIN IMMEDIATE")
        try:
            with self._connection:
                yield
                self._recompute_dirty_sightings()
                if affects_searches:
                    self.update_revision()
                rows = [(key, json.dumps(value)) for key, value in self._stored_metadata.items()]
                self._connection.executemany("INSERT OR REPLACE INTO about VALUES (?, ?)", rows)
        except BaseException:
            self._stored_metadata = previous_metadata
            self._metadata = None
            self.camera_settings.clear_cache()
            raise
        finally:
            self._dirty_sightings.clear()
            self._row_ids.clear()

    def update_revision(self) -> None:
        """Make readers reload their index after the next commit."""
        self.update_metadata(revision=secrets.token_hex(8))

    def update_metadata(self, **fields: Any) -> None:
        """Set `GalleryMetadata` fields by name. The next commit stores them; fields never set stay unstored."""
        for name, value in fields.items():
            self._stored_metadata[GalleryMetadata.get_stored_key(name)] = value
        self._metadata = None

    # Images

    def put_image(
        self, entry: ImageEntry, source_id: int, features: ImageFeatures | None, replaced: ImageRow | None = None
    ) -> None:
        """Add an image, or replace `replaced`. With `features=None`, only its labels and file signature change."""
        directory, file_name = os.path.split(entry.path)
        directory_id = self._get_or_create_id("folders", "path", encode_path(directory))
        if replaced is not None:
            self.delete_image(replaced, keep_content=features is None)
        if features is None:
            assert replaced is not None
            content_id = replaced.content_id
        else:
            content_id = self._append_content(directory_id, os.fsencode(file_name), "", features)
        file_signature = entry.file_signature if features is None or features.thumbnail else NO_THUMBNAIL_SIGNATURE
        sighting_id = self._assign_sighting(entry, source_id, content_id, replaced)
        self._insert_image(entry, directory_id, sighting_id, content_id, file_signature)

    def update_file_signature(self, image: ImageRow, file_signature: FileSignature) -> None:
        query = f"UPDATE pictures SET size = ?, modified = ?, changed = ? WHERE {IMAGE_KEY_CONDITION}"
        self._execute(query, [*file_signature, *image.primary_key])

    def delete_image(self, image: ImageRow, keep_content: bool = False) -> None:
        self._execute(f"DELETE FROM pictures WHERE {IMAGE_KEY_CONDITION}", image.primary_key)
        if not keep_content:
            self._erase_content(image.content_id)
        self._dirty_sightings.setdefault(image.sighting_id, None)
        self._increment_counter("image_count", -1)

    # Tracklets

    def add_tracklet(self, tracklet: Tracklet, source_id: int, camera: str, video_start: RecordedTime) -> None:
        """Add one sighting with an image row per crop. The first crop's row stores the trajectory."""
        timestamp = video_start.timestamp + tracklet.video_trajectory.start_seconds
        directory, file_name = os.path.split(tracklet.video_path)
        directory_id = self._get_or_create_id("folders", "path", encode_path(directory))
        sighting_id = self._insert_track(source_id, tracklet.track_key, self._get_camera_id(camera), tracklet.name)
        crops = zip(tracklet.crop_keys, tracklet.embeddings, tracklet.thumbnails)
        for crop_index, (key, embedding, thumbnail) in enumerate(crops):
            entry = ImageEntry(tracklet.video_path, time=timestamp, key=key, time_source=video_start.source)
            trajectory_blob = tracklet.video_trajectory.to_bytes() if crop_index == 0 else b""
            features = ImageFeatures(embedding, thumbnail, trajectory_blob)
            content_id = self._append_content(directory_id, os.fsencode(file_name), "", features)
            self._insert_image(
                entry, directory_id, sighting_id, content_id, CROP_FILE_SIGNATURE, source_id, tracklet.track_key
            )

    def relabel_tracklets(self, source_id: int, camera: str, video_start: RecordedTime) -> None:
        """Set the camera and the times of a video's segments, after detaching them from those of other videos."""
        self.detach_segments(source_id)
        for segment in self.find_segments_by_video(source_id):
            self._execute(
                "UPDATE pictures SET time = ?, time_source = ? WHERE sighting = ? AND segment = ?",
                [
                    video_start.timestamp + segment.video_trajectory.start_seconds,
                    video_start.source,
                    segment.sighting_id,
                    segment.key,
                ],
            )
            camera_id = self._get_camera_id(camera)
            self._execute("UPDATE sightings SET camera = ? WHERE id = ?", [camera_id, segment.sighting_id])
            self._dirty_sightings.setdefault(segment.sighting_id, None)

    def merge_sightings(self, sighting_ids: Sequence[int]) -> None:
        """Move the images of tracks to the oldest one, under the first one's name. The other ids become its aliases."""
        resolved_ids = self.resolve_sighting_ids(sighting_ids)
        name = self._get_track_name(resolved_ids[0])
        kept_id, *merged_ids = sorted(set(resolved_ids))
        for merged_id in merged_ids:
            self._execute("UPDATE pictures SET sighting = ? WHERE sighting = ?", [kept_id, merged_id])
            self._execute("UPDATE aliases SET sighting = ? WHERE sighting = ?", [kept_id, merged_id])
            self._execute("INSERT INTO aliases VALUES (?, ?)", [merged_id, kept_id])
            self._dirty_sightings[kept_id] = name
            self._dirty_sightings.setdefault(merged_id, None)

    def detach_segments(self, source_id: int) -> None:
        """Split each sighting before and after its segment in this video.

        The earliest part keeps the id. The other parts get newer ids, so merging them again restores it.
        """
        for sighting_id in self._fetch_column("SELECT DISTINCT sighting FROM pictures WHERE video = ?", source_id):
            video_ids = self.list_video_ids(sighting_id)
            index = video_ids.index(source_id)
            parts = list(filter(None, [video_ids[:index], [source_id], video_ids[index + 1 :]]))
            camera_id = self._fetch_value("SELECT camera FROM sightings WHERE id = ?", sighting_id)
            for part in parts[1:]:
                new_id = self._insert_track(part[0], b"", camera_id, self._get_track_name(sighting_id))
                query = f"UPDATE pictures SET sighting = ? WHERE sighting = ? AND video IN {JSON_ARRAY_VALUES}"
                self._execute(query, [new_id, sighting_id, json.dumps(part)])
                self._dirty_sightings.setdefault(sighting_id, None)

    # Sources and videos

    def upsert_source(self, manifest: SourceManifest) -> int:
        """Return the source's id. Individual files do not overwrite the kind and options of their directory."""
        source_id = self.get_source_id(manifest.path)
        if source_id is None:
            source_id = self._insert_row("INSERT INTO sources (path) VALUES (?)", encode_path(manifest.path))
        self._execute("UPDATE sources SET kind = ? WHERE id = ? AND kind IS NULL", [manifest.kind, source_id])
        if manifest.kind != SourceKind.FILES:
            values = [manifest.kind, manifest.camera, manifest.start_timestamp, source_id]
            self._execute("UPDATE sources SET kind = ?, camera = ?, start = ? WHERE id = ?", values)
        return source_id

    def move_videos(self, path_by_source_id: Mapping[int, str], replaced_source_ids: Collection[int]) -> None:
        """Move videos with their crops, and mark others as replaced, in one step, since videos may swap paths."""
        rows = [
            (source_id, encode_path(path_by_source_id[source_id]), *options, False)
            if source_id in path_by_source_id
            else (source_id, path, *options, is_replaced or source_id in replaced_source_ids)
            for source_id, path, *options, is_replaced in self._execute("SELECT * FROM sources").fetchall()
        ]
        self._rewrite_table("sources", rows)
        for source_id, video_path in path_by_source_id.items():
            directory, file_name = os.path.split(video_path)
            directory_id = self._get_or_create_id("folders", "path", encode_path(directory))
            for crop in self.find_images_by_source(source_id):
                # The file name is in `contents`, so a new path needs a new row there.
                content_id = self._insert_row(
                    "INSERT INTO contents SELECT NULL, ?, ?, track, vector, thumbnail, clip FROM contents WHERE id = ?",
                    directory_id,
                    os.fsencode(file_name),
                    crop.content_id,
                )
                self._erase_content(crop.content_id)
                query = f"UPDATE pictures SET folder = ?, name_key = ?, content = ? WHERE {IMAGE_KEY_CONDITION}"
                self._execute(query, [directory_id, compute_text_key(source_id), content_id, *crop.primary_key])
                self._dirty_sightings.setdefault(crop.sighting_id, None)
        # The source id was a placeholder for the name key, since two videos can have a crop with the same key.
        for source_id, video_path in path_by_source_id.items():
            name_key = compute_text_key(os.path.basename(video_path))
            self._execute("UPDATE OR IGNORE pictures SET name_key = ? WHERE video = ?", [name_key, source_id])

    def save_video(self, source_id: int, record: VideoRecord) -> None:
        self._execute("INSERT OR REPLACE INTO videos VALUES (?, ?)", [source_id, record.to_json()])

    def delete_video_by_id(self, source_id: int | None) -> None:
        """Delete a video's record and scan state, but not its sightings."""
        self._execute("DELETE FROM videos WHERE source = ?", [source_id])
        self.delete_scan_state(source_id)

    def save_scan_state(self, source_id: int, state: bytes) -> None:
        self.delete_scan_state(source_id)
        self._execute("INSERT INTO scans VALUES (?, ?)", [source_id, state])

    def delete_scan_state(self, source_id: int | None) -> None:
        self._execute("DELETE FROM scans WHERE source = ?", [source_id])

    def mark_source_superseded(self, source_id: int) -> int | None:
        """Mark the video's segments for `delete_superseded`, and return the highest id of their sightings.

        They remain searchable until they are deleted.
        """
        self._execute("UPDATE pictures SET superseded = 1 WHERE video = ?", [source_id])
        return self._fetch_value("SELECT max(sighting) FROM pictures WHERE video = ?", source_id)

    def unmark_superseded(self, source_id: int, segment_key: bytes | None) -> None:
        self._execute("UPDATE pictures SET superseded = 0 WHERE video = ? AND segment = ?", [source_id, segment_key])

    def delete_superseded(self, source_id: int) -> int:
        """Delete the video's superseded segments, and return the number of crops that they had."""
        images = self._select_images("video = ? AND superseded", source_id)
        for image in images:
            self.delete_image(image)
        if images:
            self.delete_unused_rows()
        return len(images)

    # Fitted models, and sightings that are stale in the vector cache

    def save_attribute_classifier(self, classifier: AttributeClassifier) -> None:
        self._execute("INSERT OR REPLACE INTO fitted VALUES ('recogniser', ?)", [classifier.to_bytes()])

    def save_camera_adaptation(self, adaptation: CameraAdaptation) -> None:
        self._execute("INSERT OR REPLACE INTO fitted VALUES ('site', ?)", [adaptation.to_bytes()])
        counts = dict(self._execute("SELECT id, sightings FROM cameras"))
        centers = adaptation.camera_centers.items()
        self._rewrite_table("centres", [(camera, counts[camera], center.tobytes()) for camera, center in centers])

    def save_camera_center(self, camera_id: int, sighting_count: int, center: np.ndarray) -> None:
        """Replace one camera's center, and mark its sightings stale."""
        self._execute("INSERT OR REPLACE INTO centres VALUES (?, ?, ?)", [camera_id, sighting_count, center.tobytes()])
        self._execute("INSERT OR IGNORE INTO stale SELECT id FROM sightings WHERE camera = ?", [camera_id])

    def mark_stale(self, sighting_ids: Iterable[int]) -> None:
        self._connection.executemany("INSERT OR IGNORE INTO stale VALUES (?)", zip(sighting_ids))

    def clear_stale(self) -> None:
        self._execute("DELETE FROM stale")

    # Maintenance

    def delete_unused_rows(self) -> None:
        """Delete the directories, sources, cameras and camera centers that nothing refers to."""
        self._recompute_dirty_sightings()
        for table, is_unused in UNUSED_ROW_CONDITIONS.items():
            if self._fetch_column(f"SELECT 1 FROM {table} WHERE {is_unused} LIMIT 1"):
                self._rewrite_table(table, self._execute(f"SELECT * FROM {table} WHERE NOT ({is_unused})").fetchall())
        self._row_ids.clear()

    def rebase_paths(self) -> None:
        """If the gallery has moved, store the current paths of the directories and sources that moved with it."""
        if self.metadata.last_directory == self.directory.as_posix():
            return
        with self.transaction():
            tables = ("folders", "sources", "camera_rules")
            for table in tables:  # resolving a path reads these tables, so cache all results before rewriting one
                for path in self._fetch_column(f"SELECT path FROM {table}"):
                    self._resolve_path(path)
            for table in tables:
                rows = self._execute(f"SELECT * FROM {table}").fetchall()
                paths = [encode_path(self._resolve_path(row[1])) for row in rows]
                # Different paths that would collide stay as they are.
                path_counts = Counter(dict(zip((row[1] for row in rows), paths)).values())
                self._rewrite_table(
                    table,
                    [(row[0], path, *row[2:]) if path_counts[path] == 1 else row for row, path in zip(rows, paths)],
                )
            self.update_metadata(last_directory=self.directory.as_posix())
        self._resolved_paths.clear()
        self.camera_settings.clear_cache()

    def compact_database(self) -> None:
        """Reclaim the space of erased rows once they exceed `MAX_ERASED_FRACTION`.

        Raises:
            DatabaseAccessError: VACUUM failed, typically for lack of disk space. The next call retries it.
        """
        if self.metadata.erased_row_count > MAX_ERASED_FRACTION * self.metadata.image_count:
            used_ids = "SELECT content FROM pictures UNION SELECT content FROM sightings"
            with self.transaction():
                self._execute(f"DELETE FROM contents WHERE id NOT IN ({used_ids})")
                self.update_metadata(erased_row_count=0, needs_vacuum=True)
        if self.metadata.needs_vacuum:  # the deletion moved rows, and only VACUUM removes their stale copies
            try:
                self._execute("VACUUM")
            except sqlite3.OperationalError as error:
                raise DatabaseAccessError(
                    f"{self.directory} is up to date, but compaction failed: {error}. Free enough disk space for a "
                    "second copy of the database, both there and in TMPDIR, and run the update again."
                ) from None
            with self.transaction():
                self.update_metadata(needs_vacuum=False)

    def _increment_counter(self, field_name: str, step: int = 1) -> None:
        """Runs for every image, so it updates the stored value without building a `GalleryMetadata`."""
        key = GalleryMetadata.get_stored_key(field_name)
        self._stored_metadata[key] = self._stored_metadata.get(key, 0) + step
        self._metadata = None

    def _rewrite_table(self, table: str, rows: list[tuple[object, ...]]) -> None:
        """Replace all rows, because deleting single rows can leave copies of a path or a name in other pages."""
        self._execute(f"DELETE FROM {table}")
        for row in rows:
            self._execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _insert_row(self, query: str, *parameters: object) -> int:
        """Execute an INSERT, and return the id of the new row."""
        return self._execute(query, parameters).lastrowid or 0

    def _insert_image(
        self,
        entry: ImageEntry,
        directory_id: int,
        sighting_id: int,
        content_id: int,
        file_signature: FileSignature,
        video_source_id: int | None = None,
        segment_key: bytes | None = None,
    ) -> None:
        primary_key = [directory_id, compute_text_key(os.path.basename(entry.path)), entry.key]
        values = [sighting_id, content_id, entry.time, *file_signature, entry.time_source, video_source_id, segment_key]
        self._execute(
            """INSERT INTO pictures (folder, name_key, key, sighting, content, time, size, modified, changed,
            time_source, video, segment) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            [*primary_key, *values],
        )
        self._increment_counter("image_count")

    def _insert_track(self, source_id: int, track_key: bytes, camera_id: int, name: str) -> int:
        """Add a sighting whose other columns are derived from its images at the next commit."""
        query = "INSERT INTO sightings (source, track_key, camera) VALUES (?, ?, ?)"
        sighting_id = self._insert_row(query, source_id, track_key, camera_id)
        self._dirty_sightings[sighting_id] = name
        return sighting_id

    def _get_track_name(self, sighting_id: int) -> str:
        query = "SELECT track FROM sightings JOIN contents ON contents.id = content WHERE sightings.id = ?"
        return self._dirty_sightings.get(sighting_id) or self._fetch_value(query, sighting_id).decode()

    def _get_camera_id(self, name: str | None) -> int:
        return NO_CAMERA if name is None else self._get_or_create_id("cameras", "name", name)

    def _assign_sighting(self, entry: ImageEntry, source_id: int, content_id: int, replaced: ImageRow | None) -> int:
        """Return the id of the sighting that `entry` belongs to, which is updated or created."""
        camera_id = self._get_camera_id(entry.camera)
        sighting_id: Any = None
        if entry.sighting_id is not None:
            sighting_id = entry.sighting_id
            self._execute("UPDATE sightings SET track_key = ? WHERE id = ?", [entry.track_key, sighting_id])
        elif entry.track_key is not None:
            query = "SELECT id FROM sightings WHERE source = ? AND track_key = ?"
            sighting_id = self._fetch_value(query, source_id, entry.track_key)
        elif replaced is not None and replaced.track_key is None:
            sighting_id = replaced.sighting_id
        is_existing = sighting_id is not None
        if is_existing:
            self._execute(
                "UPDATE sightings SET source = ?, camera = ? WHERE id = ?", [source_id, camera_id, sighting_id]
            )
        else:
            values = [
                source_id,
                entry.track_key,
                camera_id,
                entry.time,
                entry.time,
                None if entry.track else content_id,
                entry.time_source,
            ]
            sighting_id = self._execute(
                "INSERT INTO sightings VALUES (NULL, ?, ?, ?, ?, ?, 1, ?, NULL, ?)", values
            ).lastrowid
        if is_existing or entry.track:
            self._dirty_sightings[sighting_id] = entry.track
        else:
            self._increment_counter("changes_since_fit")
        return sighting_id

    def _recompute_dirty_sightings(self) -> None:
        while self._dirty_sightings:
            self._recompute_sighting(*self._dirty_sightings.popitem())

    def _recompute_sighting(self, sighting_id: int, new_track_name: str | None) -> None:
        """Derive a sighting's row from its images, or delete it if it has none.

        A track has an extra `contents` row, with the mean embedding and the image that is most similar to that mean.
        """
        self._increment_counter("changes_since_fit")
        is_track, old_content_id, old_track_name = self._execute(
            """SELECT track_key IS NOT NULL, content, track FROM sightings
            LEFT JOIN contents ON contents.id = content WHERE sightings.id = ?""",
            [sighting_id],
        ).fetchone()
        if is_track and old_content_id is not None:
            self._erase_content(old_content_id)
        images = self._execute(
            """SELECT content, time, vector, clip, time_source, video FROM pictures
            JOIN contents ON contents.id = content WHERE sighting = ? ORDER BY time, name, key""",
            [sighting_id],
        ).fetchall()
        if not images:
            self._execute("DELETE FROM sightings WHERE id = ?", [sighting_id])
            self._execute("DELETE FROM aliases WHERE sighting = ?", [sighting_id])
            return
        content_ids, times, embedding_blobs, trajectory_blobs, time_sources, video_ids = zip(*images)
        representative_id = content_ids[0]
        if is_track:
            embeddings = decode_embeddings(embedding_blobs)
            mean_embedding = embeddings.mean(0)
            nearest_id = content_ids[int(np.argmax(embeddings @ mean_embedding))]
            query = "SELECT folder, name, thumbnail FROM contents WHERE id = ?"
            directory_id, file_name, thumbnail = self._execute(query, [nearest_id]).fetchone()
            track_name = new_track_name or old_track_name.decode()
            representative_id = self._append_content(
                directory_id, file_name, track_name, ImageFeatures(mean_embedding, thumbnail)
            )
        end_time = times[-1]
        trajectory_content_id = None
        for content_id, time, trajectory_blob in zip(content_ids, times, trajectory_blobs):
            if trajectory_blob:
                trajectory = VideoTrajectory.from_bytes(trajectory_blob)
                end_time = max(end_time, time + trajectory.end_seconds - trajectory.start_seconds)
                trajectory_content_id = trajectory_content_id or content_id
        self._execute(
            """UPDATE sightings SET source = coalesce(?, source), time_source = ?, time = ?, until = ?, pictures = ?,
            content = ?, clip = ? WHERE id = ?""",
            [
                video_ids[0],
                time_sources[0],
                times[0],
                end_time,
                len(images),
                representative_id,
                trajectory_content_id,
                sighting_id,
            ],
        )

    def _append_content(self, directory_id: int, file_name: bytes, track_name: str, features: ImageFeatures) -> int:
        embedding = features.embedding.astype("<f4").tobytes()
        values = [directory_id, file_name, track_name.encode(), embedding, features.thumbnail, features.trajectory_blob]
        return self._execute("INSERT INTO contents VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def _erase_content(self, content_id: int) -> None:
        """Write zeros of the same length, so that SQLite overwrites the row in place."""
        assignments = ", ".join(
            f"{column} = zeroblob(length({column}))" for column in ("name", "track", "vector", "thumbnail", "clip")
        )
        self._execute(f"UPDATE contents SET {assignments} WHERE id = ?", [content_id])
        self._increment_counter("erased_row_count")

    def _get_or_create_id(self, table: str, column: str, value: object) -> int:
        if (table, value) not in self._row_ids:
            self._execute(f"INSERT OR IGNORE INTO {table} ({column}) VALUES (?)", [value])
            self._row_ids[table, value] = self._fetch_value(f"SELECT id FROM {table} WHERE {column} = ?", value)
        return self._row_ids[table, value]
