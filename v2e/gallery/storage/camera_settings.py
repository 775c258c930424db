"""The user's camera settings, which turn a file's inferred camera and recorded time into the stored ones.

Every stored time is the recorded time plus the clock offset of the stored camera. A change of a setting keeps this
invariant by shifting the stored times by the difference, so no original value has to be stored.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from v2e.gallery.storage.camera_labels import CameraLabels
from v2e.gallery.storage.entries import ImageEntry, SourceKind, SourceManifest
from v2e.gallery.storage.rows import encode_path
from v2e.io.camera_inference import infer_video_camera

# The resolution of a float64 timestamp from 2004 to 2038. Adding a multiple of it is exact, and therefore reversible.
TIMESTAMP_RESOLUTION = 2**-22
LABELED_KINDS = (SourceKind.TABLE, SourceKind.GALLERY)  # the sources that have their own camera labels


class CameraCorrection(NamedTuple):
    clock_offset: float = 0  # seconds
    rotation: int = 0  # clockwise degrees

    @property
    def rounded_offset(self) -> float:
        return round(self.clock_offset / TIMESTAMP_RESOLUTION) * TIMESTAMP_RESOLUTION


class SourceRow(NamedTuple):
    path: str
    kind: str
    camera: str | None  # the user's name for the whole source


class SourceRule(NamedTuple):
    """The camera of one file, or of all files under one directory."""

    camera: str
    inferred_camera: str | None = None  # of a video file; the rule extends to its siblings with the same one


class CameraSettings:
    """Reads each table once, so a lookup runs no query. After `preload`, it outlives its connection."""

    def __init__(self, connection: sqlite3.Connection, resolve_path: Callable[[bytes], str] = os.fsdecode) -> None:
        self.labels = CameraLabels(connection)
        self._connection = connection
        self._resolve_path = resolve_path

    @cached_property
    def rule_by_path(self) -> dict[str, SourceRule]:
        rows = self._connection.execute("SELECT path, camera, inferred FROM camera_rules")
        return {os.path.normpath(self._resolve_path(path)): SourceRule(*rule) for path, *rule in rows}

    @cached_property
    def name_by_alias(self) -> dict[str, str]:
        """The current name of each renamed camera, by the name that its files or its CSV give it."""
        return dict(self._connection.execute("SELECT alias, camera FROM camera_aliases"))

    @cached_property
    def correction_by_camera(self) -> dict[str, CameraCorrection]:
        rows = self._connection.execute("SELECT camera, clock_offset, rotation FROM camera_corrections")
        return {camera: CameraCorrection(*correction) for camera, *correction in rows}

    @cached_property
    def _named_videos(self) -> list[SourceRow]:
        return [
            source for source in self.get_sources_by_id().values() if source.kind == SourceKind.VIDEO and source.camera
        ]

    @cached_property
    def _names_by_sibling_key(self) -> dict[tuple[str, str], set[str]]:
        """The names that the user gave to videos, by their directory and inferred camera."""
        rules = {
            video.path: SourceRule(str(video.camera), infer_video_camera(video.path)) for video in self._named_videos
        }
        names: dict[tuple[str, str], set[str]] = {}
        for path, rule in (rules | self.rule_by_path).items():
            if rule.inferred_camera is not None:
                names.setdefault((os.path.dirname(path), rule.inferred_camera), set()).add(rule.camera)
        return names

    def preload(self) -> "CameraSettings":
        _ = self.rule_by_path, self.name_by_alias, self.correction_by_camera, self._named_videos
        return self

    def get_sources_by_id(self) -> dict[int, SourceRow]:
        rows = self._connection.execute("SELECT id, path, kind, camera FROM sources").fetchall()
        return {source_id: SourceRow(self._resolve_path(path), kind, camera) for source_id, path, kind, camera in rows}

    def resolve_video_camera(self, path: str, given_camera: str | None) -> str:
        return self.resolve_camera(path, infer_video_camera(path), given_camera)

    def resolve_camera(self, path: str, inferred_camera: str, given_camera: str | None = None) -> str:
        """Return the camera to store for the file `path`.

        In order of precedence: the rule of `path` or of its nearest ancestor, `given_camera` (the source's option),
        the name of its siblings that have the same `inferred_camera`, and `inferred_camera` after any rename.
        """
        if camera := self._find_rule_camera(path) or given_camera:
            return camera
        sibling_camera = self._find_sibling_camera(path, inferred_camera)
        return sibling_camera or self.name_by_alias.get(inferred_camera, inferred_camera)

    def resolve_image_camera(self, manifest: SourceManifest, entry: ImageEntry) -> str | None:
        """Return the camera to store for `entry`, whose `camera` is the one that the scan of `manifest` gave it."""
        if manifest.kind in LABELED_KINDS:
            rule = self.rule_by_path.get(manifest.path)
            camera = rule.camera if rule else None
        elif manifest.kind == SourceKind.FILES and manifest.camera:
            return manifest.camera
        else:
            camera = self._find_rule_camera(entry.path)
        if camera or entry.camera is None or entry.camera == manifest.camera:
            return camera or entry.camera
        return self.name_by_alias.get(entry.camera, entry.camera)

    def get_correction(self, camera: str | None) -> CameraCorrection:
        return self.correction_by_camera.get(camera or "", CameraCorrection())

    def get_clock_offset(self, camera: str | None) -> float:
        """Return the seconds to add to a time that the stored camera `camera` recorded."""
        return self.get_correction(camera).rounded_offset

    def get_rotation(self, camera: str | None) -> int:
        return self.get_correction(camera).rotation

    def _find_sibling_camera(self, path: str, inferred_camera: str) -> str | None:
        names = self._names_by_sibling_key.get((os.path.dirname(path), inferred_camera), set())
        return next(iter(names)) if len(names) == 1 else None

    def _find_rule_camera(self, path: str) -> str | None:
        if not self.rule_by_path:
            return None
        rules = map(self.rule_by_path.get, iterate_ancestors(path))
        return next((rule.camera for rule in rules if rule), None)


class MutableCameraSettings(CameraSettings):
    """Call the write methods inside a transaction. Only `rename_camera` also changes the sightings."""

    def set_source_camera(self, path: str, camera: str | None, inferred_camera: str | None = None) -> None:
        """Replace the rules of `path` and of everything under it with one for `camera`, or with none if it is None."""
        rules = {other: rule for other, rule in self.rule_by_path.items() if path not in iterate_ancestors(other)}
        if camera is not None:
            rules[path] = SourceRule(camera, inferred_camera)
        self._save_settings(rules, self.name_by_alias, self.correction_by_camera)

    def set_correction(self, camera: str, correction: CameraCorrection, store_default: bool = False) -> None:
        """A correction that changes nothing has no row, unless `store_default` is True."""
        corrections = self.correction_by_camera | {camera: correction}
        if not (any(correction) or store_default):
            del corrections[camera]
        self._save_settings(self.rule_by_path, self.name_by_alias, corrections)

    def rename_camera(self, old_name: str, new_name: str) -> None:
        def rename(name: str) -> str:
            return new_name if name == old_name else name

        rules = {path: rule._replace(camera=rename(rule.camera)) for path, rule in self.rule_by_path.items()}
        aliases = {alias: rename(name) for alias, name in self.name_by_alias.items()}
        if self.name_by_alias.get(new_name) != old_name:  # undoing a rename leaves no alias
            aliases.setdefault(old_name, new_name)
        corrections = {rename(name): value for name, value in self.correction_by_camera.items() if name != new_name}
        self.labels.rename_camera(old_name, new_name)
        self._save_settings(rules, aliases, corrections)

    def delete_unused_settings(self, removed_path: str | None = None) -> None:
        """Delete the names that a removal leaves behind. Call it after the writer's `delete_unused_rows`.

        The rule of a file goes with the file's last row. That of a directory lasts, since it names future files, unless
        the user removed the source `removed_path`, which contains it or was its last content. A camera that is left
        without sightings, videos and rules then loses its other settings too.
        """
        if not (self.rule_by_path or self.name_by_alias or self.correction_by_camera):
            return
        rows = self._connection.execute("SELECT path FROM sources UNION SELECT path FROM folders").fetchall()
        used_paths = {parent for (path,) in rows for parent in iterate_ancestors(self._resolve_path(path))}
        videos = [source for source in self.get_sources_by_id().values() if source.kind == SourceKind.VIDEO]
        rules = {}
        for path, rule in self.rule_by_path.items():
            contains_removed_path = removed_path is not None and path in iterate_ancestors(removed_path)
            is_directory_rule = rule.inferred_camera is None and os.path.isdir(path)
            is_under_removed_path = removed_path is not None and removed_path in iterate_ancestors(path)
            if not is_under_removed_path and (path in used_paths or (is_directory_rule and not contains_removed_path)):
                rules[path] = rule
        orphaned_directories = {os.path.dirname(path) for path in self.rule_by_path.keys() - rules.keys()}
        for path, _, given_camera in videos:  # a video that is named after a removed sibling keeps that name
            if os.path.dirname(path) in orphaned_directories and not (given_camera or self._find_rule_camera(path)):
                inferred_camera = infer_video_camera(path)
                if camera := self._find_sibling_camera(path, inferred_camera):
                    rules[path] = SourceRule(camera, inferred_camera)
        aliases, corrections = self.name_by_alias, self.correction_by_camera
        if removed_path is not None or rules != self.rule_by_path:
            names = {name for (name,) in self._connection.execute("SELECT name FROM cameras WHERE sightings")}
            names.update(rule.camera for rule in rules.values())
            names.update(self.resolve_video_camera(video.path, video.camera) for video in videos)
            if removed_path is None:  # only the cameras that have just lost their last rule are unused
                names.update({*aliases.values(), *corrections} - {rule.camera for rule in self.rule_by_path.values()})
            aliases = {alias: name for alias, name in aliases.items() if name in names}
            corrections = {name: correction for name, correction in corrections.items() if name in names}
        self._save_settings(rules, aliases, corrections)

    def clear_cache(self) -> None:
        """Read the tables again at the next lookup, as is necessary after a rollback."""
        for name in ("rule_by_path", "name_by_alias", "correction_by_camera", "_named_videos", "_names_by_sibling_key"):
            vars(self).pop(name, None)

    def _save_settings(
        self, rules: dict[str, SourceRule], aliases: dict[str, str], corrections: dict[str, CameraCorrection]
    ) -> None:
        if rules != self.rule_by_path:
            self._replace_rows("camera_rules", [(None, encode_path(path), *rule) for path, rule in rules.items()])
        if aliases != self.name_by_alias:
            self._replace_rows("camera_aliases", [(alias, name) for alias, name in aliases.items() if alias != name])
        if corrections != self.correction_by_camera:
            rows = [(name, *correction) for name, correction in corrections.items()]
            self._replace_rows("camera_corrections", rows)
        self.clear_cache()

    def _replace_rows(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        """Rewrite the table, because deleting single rows can leave copies of a name in other pages."""
        self._connection.execute(f"DELETE FROM {table}")
        for row in rows:
            self._connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def iterate_ancestors(path: str) -> Iterator[str]:
    """Yield `path`, and then each directory that contains it, innermost first."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
