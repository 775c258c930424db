"""Queries and bulk updates of the cameras and times of stored sightings."""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from v2e.gallery.storage.entries import NO_THUMBNAIL_SIGNATURE, SourceKind
from v2e.io.recording_time import TimeSource

ID_VALUES = "(SELECT value FROM json_each(?))"


class SightingGroup(NamedTuple):
    """The sightings of one camera, source and time source that start in one time bucket."""

    camera: str | None
    source_id: int
    time_source: str
    sighting_count: int
    start_timestamp: float
    end_timestamp: float


class CameraLabels:
    """Call the write methods inside a transaction. Their updates mark the sightings as stale in the vector cache."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def list_sighting_groups(self, bucket_seconds: float) -> list[SightingGroup]:
        rows = self._execute(
            """SELECT name, source, time_source, count(*), min(time), max(until)
            FROM sightings CROSS JOIN cameras ON cameras.id = camera
            GROUP BY camera, source, time_source, CAST(time / ? AS INTEGER)""",
            [bucket_seconds],
        )
        return list(map(SightingGroup._make, rows))

    def count_sightings_by_camera(self, time_source: TimeSource) -> dict[int, int]:
        query = "SELECT camera, count(*) FROM sightings WHERE time_source = ? GROUP BY camera"
        return dict(self._execute(query, [time_source]))

    def set_source_camera(self, source_ids: Collection[int], camera: str) -> None:
        self._execute(f"UPDATE sources SET camera = ? WHERE id IN {ID_VALUES}", [camera, json.dumps(list(source_ids))])

    def rename_camera(self, old_name: str, new_name: str) -> None:
        """The camera keeps its id, and with it its center and its cached rows."""
        self._execute("DELETE FROM cameras WHERE name = ? AND NOT sightings", [new_name])
        self._execute("UPDATE cameras SET name = ? WHERE name = ?", [new_name, old_name])
        self._execute("UPDATE sources SET camera = ? WHERE camera = ?", [new_name, old_name])

    def move_sightings(self, sighting_ids: Collection[int], camera: str) -> None:
        self._execute("INSERT OR IGNORE INTO cameras (name) VALUES (?)", [camera])
        query = f"UPDATE sightings SET camera = (SELECT id FROM cameras WHERE name = ?) WHERE id IN {ID_VALUES}"
        self._execute(query, [camera, json.dumps(list(sighting_ids))])

    def shift_times(self, sighting_ids: Collection[int], seconds: float) -> None:
        ids = json.dumps(list(sighting_ids))
        self._execute(f"UPDATE pictures SET time = time + ? WHERE sighting IN {ID_VALUES}", [seconds, ids])
        query = f"UPDATE sightings SET time = time + ?, until = until + ? WHERE id IN {ID_VALUES}"
        self._execute(query, [seconds, seconds, ids])

    def invalidate_image_files(self, sighting_ids: Collection[int]) -> None:
        """Make the next update read the sightings' image files again. A video's record has its own rotation."""
        self._execute(
            f"""UPDATE pictures SET size = ?, modified = ?, changed = ? WHERE sighting IN (
                SELECT sightings.id FROM sightings JOIN sources ON sources.id = source
                WHERE sightings.id IN {ID_VALUES} AND kind NOT IN (?, ?)
            )""",
            [*NO_THUMBNAIL_SIGNATURE, json.dumps(list(sighting_ids)), SourceKind.VIDEO, SourceKind.GALLERY],
        )
