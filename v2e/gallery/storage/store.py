"""The read queries of a gallery in the current format."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.gallery.index.vector_cache import open_cache
from v2e.gallery.index.vector_index import ROW_DTYPE, DescriptionFeatureExtractor, Segment, VectorIndex
from v2e.gallery.sighting import Sighting, VideoSegment
from v2e.gallery.storage.camera_settings import CameraSettings
from v2e.gallery.storage.connection import open_connection
from v2e.gallery.storage.directory import FORMAT_VERSION
from v2e.gallery.storage.entries import FileSignature, ImageEntry, ImageFeatures, SourceOptions, compute_text_key
from v2e.gallery.storage.metadata import GalleryMetadata
from v2e.gallery.storage.relocation import Relocation
from v2e.gallery.storage.rows import ImageRow, StoredSegment, StoredVideo, decode_embeddings, encode_path
from v2e.gallery.storage.schema import HAS_FORMAT_3_QUERY, list_format_2_view_statements
from v2e.gallery.storage.tombstones import Tombstones
from v2e.gallery.storage.tracklet import Tracklet, VideoTrajectory
from v2e.gallery.storage.video_record import VideoRecord
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.io.recording_time import TimeSource
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation
from v2e.utils.timestamps import to_local_datetime

JSON_ARRAY_VALUES = "(SELECT value FROM json_each(?))"
ROWS_PER_READ = 4096


class GalleryStore:
    """Reads one gallery through a private connection."""

    format_version = FORMAT_VERSION  # of the files on disk

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.directory = directory
        self.tombstones = Tombstones(connection)
        self.camera_settings = CameraSettings(connection, self._resolve_path)
        self._execute = connection.execute
        self._stored_metadata: dict[str, Any] = {
            key: json.loads(value) for key, value in self._execute("SELECT * FROM about")
        }
        self._metadata: GalleryMetadata | None = None
        self._resolved_paths: dict[bytes, str] = {}

    @property
    def metadata(self) -> GalleryMetadata:
        if self._metadata is None:
            self._metadata = GalleryMetadata.from_stored(self._stored_metadata)
        return self._metadata

    # Sightings

    def count_sightings(self) -> int:
        return self._fetch_value("SELECT sum(sightings) FROM cameras")

    def get_sightings(self, sighting_ids: Sequence[int]) -> list[Sighting]:
        """Return the sightings that exist, in the order of `sighting_ids`. A merged id gives its successor."""
        rows = self._execute(
            """SELECT s.id, folders.path, contents.name, sources.path, cameras.name, time, until, time_source, track,
            pictures, s.clip IS NOT NULL FROM json_each(?) AS requested CROSS JOIN sightings AS s
            ON s.id = coalesce((SELECT sighting FROM aliases WHERE aliases.id = requested.value), requested.value)
            JOIN contents ON contents.id = content JOIN folders ON folders.id = folder
            JOIN sources ON sources.id = source JOIN cameras ON cameras.id = s.camera ORDER BY requested.key""",
            [json.dumps(list(sighting_ids))],
        )
        return [self._decode_sighting(row) for row in rows.fetchall()]

    def resolve_sighting_ids(self, sighting_ids: Iterable[int]) -> list[int]:
        """Replace the id of each sighting that was merged into another by the id of that one."""
        query = """SELECT coalesce((SELECT sighting FROM aliases WHERE aliases.id = value), value)
            FROM json_each(?) ORDER BY key"""
        return self._fetch_column(query, json.dumps(list(sighting_ids)))

    def get_thumbnail(self, sighting_id: int) -> bytes | None:
        query = "SELECT thumbnail FROM sightings JOIN contents ON contents.id = content WHERE sightings.id = ?"
        return self._fetch_value(query, sighting_id) or None

    def get_segments(self, sighting_id: int) -> list[StoredSegment]:
        """Return the parts of a sighting that lie in one video each, in time order."""
        return self._select_segments("sighting = ?", *self.resolve_sighting_ids([sighting_id]))

    def list_segments(self) -> list[StoredSegment]:
        return self._select_segments("s.clip IS NOT NULL")

    def find_segments_by_video(self, source_id: int) -> list[StoredSegment]:
        return self._select_segments("video = ?", source_id)

    def get_trajectories(self, sighting_id: int) -> list[VideoTrajectory]:
        return [segment.video_trajectory for segment in self.get_segments(sighting_id)]

    def get_trajectory(self, sighting_id: int) -> VideoTrajectory | None:
        """Return the trajectory of the sighting's first segment, if it has one."""
        return next(iter(self.get_trajectories(sighting_id)), None)

    def get_image_trajectory(self, image: ImageRow) -> VideoTrajectory | None:
        """Return the trajectory that is stored with `image`. One crop of each segment has one."""
        blob = self._fetch_value("SELECT clip FROM contents WHERE id = ?", image.content_id)
        return VideoTrajectory.from_bytes(blob) if blob else None

    def get_segment_thumbnails(self, segment: StoredSegment) -> list[bytes]:
        query = """SELECT thumbnail FROM pictures JOIN contents ON contents.id = content
            WHERE video = ? AND segment = ? ORDER BY key"""
        return self._fetch_column(query, segment.source_id, segment.key)

    def list_video_ids(self, sighting_id: int) -> list[int]:
        """Return the source id of each of a scanned sighting's videos, in time order."""
        query = "SELECT video FROM pictures WHERE sighting = ? GROUP BY video ORDER BY min(time)"
        return self._fetch_column(query, sighting_id)

    def list_sighting_ids(self) -> list[int]:
        """Return all ids in the order of SQLite's query plan, on which the sample that trains the IVF index depends."""
        return self._fetch_column("SELECT id FROM sightings")

    def list_sorted_sighting_ids(self) -> list[int]:
        return self._fetch_column("SELECT id FROM sightings ORDER BY id")

    def list_multi_image_sighting_ids(self) -> list[int]:
        return self._fetch_column("SELECT id FROM sightings WHERE pictures > 1")

    def list_stale_sighting_ids(self) -> list[int]:
        """Return the ids that were added, changed or deleted since the vector cache was written."""
        return self._fetch_column("SELECT sighting FROM stale")

    def find_sighting_ids_by_camera(self, camera_id: int) -> list[int]:
        return self._fetch_column("SELECT id FROM sightings WHERE camera = ?", camera_id)

    def find_sighting_ids_by_key(self, key: bytes) -> list[int]:
        return self._fetch_column("SELECT sighting FROM pictures WHERE key = ?", key)

    def find_sighting_ids_before(self, timestamp: float) -> list[int]:
        """Return the ids of the sightings that ended before `timestamp`."""
        return self._fetch_column("SELECT id FROM sightings WHERE until < ?", timestamp)

    def find_tracklet_crop(self, tracklet: Tracklet) -> ImageRow | None:
        """Return the first crop of an identical tracklet that is stored under the same video path, if there is one."""
        crops = self._select_images("key = ?", tracklet.crop_keys[0])
        return next((crop for crop in crops if self.get_image_path(crop) == tracklet.video_path), None)

    # Images

    def list_images(self) -> list[ImageRow]:
        return self._select_images("1")

    def find_images_by_path(self, path: str) -> list[ImageRow]:
        directory, file_name = os.path.split(path)
        condition = "folder = (SELECT id FROM folders WHERE path = ?) AND name_key = ?"
        return self._select_images(condition, encode_path(directory), compute_text_key(file_name))

    def find_images_by_directory(self, directory: str) -> list[ImageRow]:
        """Return the images in `directory` and in its subdirectories."""
        path = encode_path(directory).rstrip(b"/")
        condition = "folder IN (SELECT id FROM folders WHERE path = ? OR (path >= ? AND path < ?))"
        return self._select_images(condition, path, path + b"/", path + b"0")  # "0" is the byte after "/"

    def find_images_by_sightings(self, sighting_ids: Iterable[int]) -> list[ImageRow]:
        return self._select_images(f"sighting IN {JSON_ARRAY_VALUES}", json.dumps(list(sighting_ids)))

    def find_images_by_source(self, source_id: int | None) -> list[ImageRow]:
        """Return the source's images. Of a sighting that spans several videos, only this video's crops."""
        condition = """sighting IN (SELECT id FROM sightings WHERE source = ?
            UNION SELECT sighting FROM pictures WHERE video = ?) AND coalesce(video, source) = ?"""
        return self._select_images(condition, source_id, source_id, source_id)

    def find_images_by_key(self, key: bytes) -> list[ImageRow]:
        return self._select_images("key = ?", key)

    def get_image_path(self, image: ImageRow) -> str:
        query = "SELECT path, name FROM contents JOIN folders ON folders.id = folder WHERE contents.id = ?"
        return self._resolve_file_path(*self._execute(query, [image.content_id]).fetchone())

    def get_image_features(self, key: bytes) -> ImageFeatures | None:
        """Return the features of an image with the content hash `key`, preferring one that has a thumbnail."""
        query = "SELECT vector, thumbnail, clip FROM pictures JOIN contents ON contents.id = content WHERE key = ?"
        row = self._execute(f"{query} ORDER BY length(thumbnail) DESC", [key]).fetchone()
        return row and ImageFeatures(decode_embeddings(row[:1])[0], *row[1:])

    def get_image_camera_id(self, key: bytes) -> int | None:
        query = "SELECT camera FROM pictures JOIN sightings ON id = sighting WHERE key = ? LIMIT 1"
        return self._fetch_value(query, key)

    def list_entries(self) -> list[ImageEntry]:
        """Return every image as an entry to merge into another gallery."""
        rows = self._execute(
            """SELECT path, image.name, cameras.name, p.time, p.time_source, representative.track, s.id, key,
            size, modified, changed
            FROM sightings AS s CROSS JOIN pictures AS p ON sighting = s.id JOIN folders ON folders.id = p.folder
            JOIN contents AS image ON image.id = p.content
            JOIN contents AS representative ON representative.id = s.content
            JOIN cameras ON cameras.id = camera ORDER BY s.id"""
        )
        return [
            ImageEntry(
                path=self._resolve_file_path(directory, file_name),
                camera=camera,
                time=time,
                track=track.decode() or None,
                track_key=compute_text_key(sighting_id) if track else None,
                file_signature=FileSignature(*file_signature),
                key=key,
                time_source=TimeSource(time_source),
            )
            for directory, file_name, camera, time, time_source, track, sighting_id, key, *file_signature in rows
        ]

    # Cameras

    def get_camera_ids_by_name(self) -> dict[str, int]:
        return dict(self._execute("SELECT name, id FROM cameras WHERE name IS NOT NULL AND sightings"))

    def list_camera_ids(self) -> list[int]:
        """Return the ids of the cameras that have sightings, which may include `NO_CAMERA`."""
        return self._fetch_column("SELECT id FROM cameras WHERE sightings")

    def find_cameras_to_recenter(self, change_fraction: float) -> list[tuple[int, int]]:
        """Return (id, sighting count) of cameras with no center, or whose count changed by over `change_fraction`."""
        query = """SELECT id, cameras.sightings FROM cameras LEFT JOIN centres ON camera = id WHERE cameras.sightings
            AND (camera IS NULL OR abs(cameras.sightings - centres.sightings) > ? * centres.sightings)"""
        return self._execute(query, [change_fraction]).fetchall()

    def get_video_intervals(self, camera_id: int) -> np.ndarray:
        """Return the start and end timestamps [N, 2] of the camera's sightings in videos."""
        query = "SELECT time, until FROM sightings WHERE camera = ? AND clip IS NOT NULL"
        return np.reshape(self._execute(query, [camera_id]).fetchall(), (-1, 2))

    # Sources and videos

    def get_source_id(self, path: str) -> int | None:
        return self._fetch_value("SELECT id FROM sources WHERE path = ? AND NOT replaced", encode_path(path))

    def get_source_ids(self, path: str) -> list[int]:
        """Return the source at `path`, and the recordings that had that path before it."""
        return self._fetch_column("SELECT id FROM sources WHERE path = ?", encode_path(path))

    def count_sightings_by_source(self) -> dict[str, int]:
        """A sighting that spans several videos counts for each."""
        rows = self._execute(
            """SELECT path, count(*) FROM (
                SELECT source, id AS sighting FROM sightings
                UNION SELECT video, sighting FROM pictures WHERE video IS NOT NULL
            ) JOIN sources ON id = source GROUP BY path ORDER BY min(id)"""
        )
        return {self._resolve_path(path): count for path, count in rows.fetchall()}

    def get_options_by_source(self) -> dict[str, SourceOptions]:
        """Return the `camera` and `start` options that were last given for each source path."""
        rows = self._execute("SELECT path, camera, start FROM sources WHERE NOT replaced")
        return {self._resolve_path(path): SourceOptions(camera, start) for path, camera, start in rows}

    def get_source_options(self, source_id: int) -> SourceOptions:
        """Return the `camera` and `start` options of one existing source."""
        return SourceOptions(*self._execute("SELECT camera, start FROM sources WHERE id = ?", [source_id]).fetchone())

    def list_source_cameras(self, source_id: int | None) -> list[str | None]:
        query = """SELECT name FROM cameras WHERE id IN (SELECT camera FROM sightings WHERE source = ?
            UNION SELECT camera FROM pictures JOIN sightings ON id = sighting WHERE video = ?)"""
        return self._fetch_column(query, source_id, source_id)

    def list_videos(self) -> list[StoredVideo]:
        """Return all videos, including those whose path another recording has taken."""
        rows = self._execute("SELECT id, path, replaced, about FROM videos JOIN sources ON id = source ORDER BY id")
        return [
            StoredVideo(source_id, self._resolve_path(path), bool(is_replaced), VideoRecord.from_json(record))
            for source_id, path, is_replaced, record in rows.fetchall()
        ]

    def get_videos(self) -> dict[str, VideoRecord]:
        """Return the record of the latest recording at each path."""
        return {video.path: video.record for video in self.list_videos() if not video.is_replaced}

    def get_video_record(self, source_id: int) -> VideoRecord | None:
        record = self._fetch_value("SELECT about FROM videos WHERE source = ?", source_id)
        return None if record is None else VideoRecord.from_json(record)

    def get_scan_state(self, source_id: int) -> bytes | None:
        """Return the state from which an unfinished video scan resumes."""
        return self._fetch_value("SELECT state FROM scans WHERE source = ?", source_id)

    # Embeddings and fitted models

    def load_attribute_classifier(self) -> AttributeClassifier | None:
        blob = self._fetch_value("SELECT content FROM fitted WHERE name = 'recogniser'")
        return None if blob is None else AttributeClassifier.from_bytes(blob, self.directory)

    def load_camera_adaptation(self) -> CameraAdaptation:
        blob = self._fetch_value("SELECT content FROM fitted WHERE name = 'site'")
        rows = self._execute("SELECT camera, vector FROM centres")
        centers = {camera_id: decode_embeddings([center])[0] for camera_id, center in rows}
        return CameraAdaptation() if blob is None else CameraAdaptation.from_bytes(blob, centers)

    def get_raw_embeddings(self, sighting_ids: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return (index rows, embeddings before camera adaptation) of existing sightings, by ascending id.

        The embedding of a track is the mean of its images' embeddings.
        """
        rows = self._execute(
            f"""SELECT s.id, camera, 0, time, until, vector FROM sightings AS s JOIN contents ON contents.id = content
            WHERE s.id IN {JSON_ARRAY_VALUES} ORDER BY s.id""",
            [json.dumps(list(sighting_ids))],
        ).fetchall()
        return np.array([row[:-1] for row in rows], ROW_DTYPE), decode_embeddings([row[-1] for row in rows])

    def get_image_embeddings(self, sighting_id: int, max_count: int) -> np.ndarray:
        """Return the raw embeddings of up to `max_count` of a sighting's images, in content hash order."""
        query = """SELECT vector FROM pictures JOIN contents ON contents.id = content
            WHERE sighting = ? ORDER BY key LIMIT ?"""
        return decode_embeddings(self._fetch_column(query, sighting_id, max_count))

    def iterate_segments(self, adaptation: CameraAdaptation, only_stale: bool) -> Iterator[Segment]:
        condition = "WHERE id IN stale" if only_stale else ""
        sighting_ids = self._fetch_column(f"SELECT id FROM sightings {condition} ORDER BY id")
        classifier = self.load_attribute_classifier()
        pretrained = PRETRAINED_MODELS.get(self.metadata.pretrained_name or "")
        compute_features: DescriptionFeatureExtractor | None = classifier.compute_logits if classifier else None
        if pretrained:
            compute_features = pretrained.extract_part_embeddings
        for start in range(0, len(sighting_ids), ROWS_PER_READ):
            rows, embeddings = self.get_raw_embeddings(sighting_ids[start : start + ROWS_PER_READ])
            yield Segment.from_raw_embeddings(rows, embeddings, adaptation, compute_features)

    def load_index(self, adaptation: CameraAdaptation) -> VectorIndex:
        """Map the vector cache, if there is one, and read the sightings that it lacks from the database."""
        cached = open_cache(self.directory, self.metadata.vector_cache)
        stale_ids = self.list_stale_sighting_ids() if cached else []
        return VectorIndex(cached, stale_ids, list(self.iterate_segments(adaptation, only_stale=cached is not None)))

    def _fetch_column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self._execute(query, parameters)]

    def _fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        return next(iter(self._fetch_column(query, *parameters)), None)

    def _select_images(self, condition: str, *parameters: object) -> list[ImageRow]:
        query = f"""SELECT folder, name_key, key, sighting, p.content, p.time, size, modified, changed,
            sources.id, kind, cameras.name, coalesce(segment, track_key), p.time_source FROM pictures AS p
            JOIN sightings AS s ON s.id = sighting JOIN sources ON sources.id = coalesce(video, source)
            JOIN cameras ON cameras.id = s.camera WHERE {condition}"""
        return list(map(ImageRow._make, self._execute(query, parameters)))

    def _select_segments(self, condition: str, *parameters: object) -> list[StoredSegment]:
        query = f"""SELECT sighting, coalesce(video, source), segment, path, name, p.time, superseded, contents.clip
            FROM pictures AS p CROSS JOIN contents ON contents.id = p.content
            JOIN sightings AS s ON s.id = sighting JOIN folders ON folders.id = p.folder
            WHERE {condition} AND length(contents.clip) ORDER BY p.time, key"""
        return [
            StoredSegment(
                sighting_id=sighting_id,
                source_id=source_id,
                key=key,
                path=self._resolve_file_path(directory, file_name),
                time=time,
                is_superseded=bool(is_superseded),
                video_trajectory=VideoTrajectory.from_bytes(blob),
            )
            for sighting_id, source_id, key, directory, file_name, time, is_superseded, blob in self._execute(
                query, parameters
            ).fetchall()
        ]

    def _decode_sighting(self, row: tuple[Any, ...]) -> Sighting:
        sighting_id, directory, file_name, source, camera, time, until, time_source, track, image_count, is_video = row
        segments = tuple(map(_convert_segment, self._select_segments("sighting = ?", sighting_id))) if is_video else ()
        first = segments[0] if segments else None
        return Sighting(
            id=sighting_id,
            path=first.path if first else self._resolve_file_path(directory, file_name),
            source=self._resolve_path(source),
            camera=camera,
            time=to_local_datetime(time),
            until=to_local_datetime(until),
            track=track.decode() or None,
            pictures=image_count,
            start=first.start if first else None,
            end=first.end if first else None,
            boxes=first.boxes if first else None,
            time_source=TimeSource(time_source),
            segments=segments,
        )

    def _resolve_file_path(self, stored_directory: bytes, file_name: bytes) -> str:
        return os.path.join(self._resolve_path(stored_directory), os.fsdecode(file_name))

    def _resolve_path(self, stored_path: bytes) -> str:
        """Return the current path of a directory or source, which may have moved together with the gallery."""
        if stored_path not in self._resolved_paths:
            path = os.fsdecode(stored_path)
            last_directory = self.metadata.last_directory
            if last_directory != self.directory.as_posix():
                path = Relocation(self._execute, last_directory, self.directory).resolve_path(stored_path)
            self._resolved_paths[stored_path] = os.path.normpath(path)
        return self._resolved_paths[stored_path]


@contextmanager
def open_store(directory: Path) -> Iterator[GalleryStore]:
    """Open a gallery in a read transaction. No writer can commit until the context exits."""
    with open_connection(directory) as connection:
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute("BEGIN")
        store = GalleryStore(directory, connection)
        if not connection.execute(HAS_FORMAT_3_QUERY).fetchall():
            store.format_version = 2
            for statement in list_format_2_view_statements():
                connection.execute(statement)
        yield store


def _convert_segment(segment: StoredSegment) -> VideoSegment:
    return VideoSegment(
        path=segment.path,
        time=to_local_datetime(segment.time),
        until=to_local_datetime(segment.until),
        start=segment.video_trajectory.start_seconds,
        end=segment.video_trajectory.end_seconds,
        boxes=segment.video_trajectory.trajectory.to_mot_array(),
    )
