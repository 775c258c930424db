"""Reads a CSV source, which has the column `path` and any of `camera`, `track`, `date` and `time`."""

import logging
import os
from functools import cache
from pathlib import Path
from unicodedata import normalize

from v2e.errors import FileFormatError, format_truncated_list
from v2e.gallery.storage.entries import ImageEntry, SourceKind, SourceManifest, compute_text_key
from v2e.io.camera_inference import find_camera_column, infer_camera_from_path
from v2e.io.manifest_columns import (
    MISSING_VALUES,
    PATH_COLUMN_ALIASES,
    REFORMATTED_LABEL_PATTERN,
    normalize_label,
    resolve_cell_path,
)
from v2e.io.tables import read_table
from v2e.io.time_columns import TIME_COLUMN_ALIASES, parse_time_columns

logger = logging.getLogger(__name__)

COLUMN_ALIASES = {
    "path": PATH_COLUMN_ALIASES,
    "track": ("track_id", "trackid", "tracker_id", "tracklet", "tracklet_id"),
    **TIME_COLUMN_ALIASES,
}
NO_TRACK_VALUES = (*MISSING_VALUES, "-1", "-1.0")


def scan_csv(source: str, camera: str | None, start_timestamp: float | None) -> SourceManifest:
    """Return the manifest of the CSV at `source`.

    A row's camera is the first that is available of: its cell, `camera`, the camera in its path, and the CSV's name.

    Raises:
        FileFormatError: the table is unreadable, has an invalid cell, or labels one image in two ways.
    """
    rows = read_table(source, ["path"], COLUMN_ALIASES)
    camera_column = find_camera_column(rows[0].cells) if rows else None
    source_name = os.fsencode(Path(source).stem).decode(errors="replace")
    resolve_symlinks = cache(os.path.realpath)
    camera_by_label: dict[str, str] = {}  # "Gate" and "gate" are one camera, with the spelling that appears first
    first_row_by_path: dict[str, tuple[int, ImageEntry]] = {}
    for (line_number, cells), timestamp in zip(rows, parse_time_columns(source, rows, start_timestamp)):
        path = resolve_cell_path(cells["path"], Path(source).parent)
        cell_camera = _normalize_camera(cells.get(camera_column or "", ""), camera_by_label)
        row_camera = cell_camera or infer_camera_from_path(path)
        directory, file_name = os.path.split(path)
        entry = ImageEntry(
            os.path.join(resolve_symlinks(directory), file_name), cell_camera or camera or row_camera or source_name
        )
        entry.time = timestamp
        track = normalize_label(cells.get("track", ""))
        if track not in NO_TRACK_VALUES:
            if REFORMATTED_LABEL_PATTERN.fullmatch(track):
                raise FileFormatError(
                    f"{source}, line {line_number}: the track {track!r} appears to have been reformatted by a "
                    "spreadsheet. Format that column as text."
                )
            entry.track = track
            entry.track_key = compute_text_key(row_camera, track)
        first_line_number, first_entry = first_row_by_path.setdefault(entry.path, (line_number, entry))
        if first_entry != entry:
            raise FileFormatError(
                f"{source}: lines {first_line_number} and {line_number} label {entry.path} differently."
            )
    entries = [entry for _, entry in first_row_by_path.values()]
    used_columns = {*COLUMN_ALIASES, camera_column}
    if unused_columns := [name for row in rows[:1] for name in row.cells if name not in used_columns]:
        logger.warning(
            "%s: ignoring the columns %s. Only path, camera, track, date and time are read.",
            source,
            format_truncated_list(map(repr, unused_columns), 20),
        )
    return SourceManifest(source, SourceKind.TABLE, entries, camera, start_timestamp)


def _normalize_camera(cell: str, camera_by_label: dict[str, str]) -> str:
    """Return the camera that `cell` names, or "" if none. The first spelling of a label enters `camera_by_label`."""
    label = normalize_label(cell)
    if label in MISSING_VALUES:
        return ""
    return normalize("NFC", camera_by_label.setdefault(label, label if label.isdecimal() else cell))
