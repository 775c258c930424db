"""The text that commands print for results that have no `__str__`."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from v2e.errors import format_truncated_list
from v2e.utils.plurals import format_count

if TYPE_CHECKING:
    from v2e.gallery.camera_summary import CameraSummary
    from v2e.gallery.ingest.pipeline import UpdateReport

logger = logging.getLogger(__name__)
MAX_LOGGED_CAMERAS = 20
MAX_LOGGED_PATHS = 10


def format_model_list(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format the result of `list_pretrained_models`."""
    return "\n".join(
        f"{row['name']}  ({row['option']}{', the default' if row['is_default'] else ''})\n    {row['about']}\n"
        f"    {row['megabytes']:,} MB, {'downloaded' if row['is_downloaded'] else 'not downloaded yet'}. "
        f"{row['licence']}. {row['repository']} at {row['revision'][:8]}."
        for row in rows
    )


def format_vocabulary(values_by_group: Mapping[str, Iterable[str]]) -> str:
    if not values_by_group:
        return "This gallery's model accepts any text."
    return "\n".join(f"{group}: {', '.join(values)}" for group, values in values_by_group.items())


def log_cameras(cameras: Sequence["CameraSummary"], gallery_directory: str) -> None:
    """Log the cameras and periods after an update, so that the user can check what was inferred."""
    for camera in cameras[:MAX_LOGGED_CAMERAS]:
        logger.info(f"Camera {camera.format_overview()}")
    if len(cameras) > MAX_LOGGED_CAMERAS:
        omitted_text = format_count(len(cameras) - MAX_LOGGED_CAMERAS, "more camera")
        logger.info(f"`v2e cameras {gallery_directory}` lists {omitted_text}.")


def log_update_report(report: "UpdateReport", gallery_directory: str) -> None:
    for reason in report.skipped.values():
        logger.warning(f"Skipped. {reason}")
    ignored_paths_by_reason: dict[str, list[str]] = {}
    for path, reason in report.ignored.items():
        ignored_paths_by_reason.setdefault(reason, []).append(path)
    for reason, paths in ignored_paths_by_reason.items():
        logger.info(f"Skipped {len(paths):,} ({reason}): {format_truncated_list(paths, MAX_LOGGED_PATHS)}")
    missing_counts = {"image": report.missing_count, "video": report.missing_video_count}
    if missing_text := " and ".join(format_count(count, noun) for noun, count in missing_counts.items() if count):
        logger.warning(
            f"Missing from the sources: {missing_text}. The sightings remain; "
            f"`v2e remove {gallery_directory} --missing` erases those whose files are gone."
        )
    for problem in report.problems:
        logger.warning(problem)
    has_videos = report.scanned_video_count or report.unchanged_video_count
    if report.tombstoned_count:
        kind = "tracks or images" if has_videos else "images"
        logger.warning(
            f"Left out {report.tombstoned_count:,} {kind} that were removed earlier. Pass --restore to add them again."
        )
    if has_videos:
        added_text = format_count(report.added_track_count, "new sighting")
        logger.info(
            f"Videos: {report.scanned_video_count:,} read, with {added_text}; "
            f"{report.unchanged_video_count:,} unchanged."
        )
    logger.info(
        f"{gallery_directory} has {format_count(report.embedded_count + report.unchanged_count, 'image')}: "
        f"{report.embedded_count:,} embedded, {report.unchanged_count:,} unchanged, "
        f"{report.removed_count:,} removed, {len(report.skipped) + len(report.ignored):,} skipped."
    )
