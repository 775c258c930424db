"""Changes the settings of a camera, and applies them to its stored sightings."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from v2e.errors import InvalidArgumentError, NotFoundError, create_unknown_name_error, format_truncated_list
from v2e.gallery.camera_summary import summarize_cameras
from v2e.gallery.ingest.refit import edit_gallery
from v2e.gallery.ingest.sources import resolve_source_path
from v2e.gallery.ingest.video_joining import TrackJoiner
from v2e.gallery.options import CameraUpdate
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage.camera_settings import LABELED_KINDS, CameraCorrection, SourceRow, iterate_ancestors
from v2e.gallery.storage.directory import is_gallery
from v2e.gallery.storage.entries import SourceKind
from v2e.gallery.storage.rows import ImageRow
from v2e.gallery.storage.store import GalleryStore
from v2e.gallery.storage.writer import GalleryWriter
from v2e.io.camera_inference import infer_video_camera
from v2e.video.readers.factory import is_mot_sequence, is_video_file


class SourceSelection(NamedTuple):
    """What a gallery has from the path that is assigned to a camera."""

    path: str
    sources_by_id: dict[int, SourceRow]
    images: list[ImageRow]


def store_camera_option(writer: GalleryWriter, source_paths: Iterable[str], camera: str) -> None:
    """Store the `camera` option of an update as the rule of each directory and video, so that it names future files."""
    with writer.transaction(affects_searches=False):
        for path in filter(os.path.exists, source_paths):
            if is_video_file(path) or is_mot_sequence(path):
                writer.camera_settings.set_source_camera(path, camera, infer_video_camera(path))
            elif os.path.isdir(path) and not is_gallery(path):
                writer.camera_settings.set_source_camera(path, camera)
            elif path in writer.camera_settings.rule_by_path:
                writer.camera_settings.set_source_camera(path, None)


def apply_camera_update(directory: Path, update: CameraUpdate) -> None:
    """Implement `Gallery.update_camera`, in one transaction."""
    with GalleryReader(directory).open_store() as store:  # first, so that an invalid update migrates nothing
        _validate_update(store, update)
    with edit_gallery(directory) as writer, writer.transaction():
        existing_names = _validate_update(writer, update)
        settings = writer.camera_settings
        if update.source is not None:
            selection = _select_source(writer, resolve_source_path(update.source))
            is_new_camera = update.name not in {*existing_names, *settings.correction_by_camera}
            _assign_source(writer, selection, update.name, is_new_camera)
            # A renamed camera's correction moves with it. A merged camera keeps its own, for when the merge is undone.
            for name in set(existing_names).difference(_list_camera_names(writer)):
                correction = CameraCorrection() if is_new_camera else settings.get_correction(name)
                settings.set_correction(name, correction, store_default=not is_new_camera)
        previous = settings.get_correction(update.name)
        correction = CameraCorrection(
            previous.clock_offset if update.clock_offset is None else float(update.clock_offset),
            previous.rotation if update.rotate is None else int(update.rotate) % 360,
        )
        camera_id = writer.get_camera_ids_by_name().get(update.name)
        if camera_id is not None and correction != previous:
            _apply_correction(writer, writer.find_sighting_ids_by_camera(camera_id), previous, correction)
        settings.set_correction(update.name, correction)
        if update.rename not in (None, update.name):
            settings.rename_camera(update.name, str(update.rename))
        writer.delete_unused_rows()


def _list_camera_names(store: GalleryStore) -> list[str]:
    return [camera.name for camera in summarize_cameras(store) if camera.name is not None]


def _validate_update(store: GalleryStore, update: CameraUpdate) -> list[str]:
    """Raise a `V2EError` if `update` does not apply to the gallery. Return the names of the gallery's cameras."""
    names = _list_camera_names(store)
    if update.source is not None:
        _validate_selection(store, _select_source(store, resolve_source_path(update.source)))
    elif update.name not in names:
        hint = f"Pass `source` to create it. The gallery's cameras are: {format_truncated_list(names, 30) or 'none'}."
        raise create_unknown_name_error("camera", update.name, names, hint)
    if update.rename in names and update.rename != update.name:
        raise InvalidArgumentError(
            f"`rename` is {update.rename!r}, which is already a camera. To merge the two, pass that camera as `name`, "
            f"and the files of {update.name!r} as `source`."
        )
    return names


def _select_source(store: GalleryStore, path: str) -> SourceSelection:
    """A directory selects its videos and images, but not the images that a CSV file or another gallery labels."""
    sources_by_id = {
        source_id: source
        for source_id, source in store.camera_settings.get_sources_by_id().items()
        if source.path == path or (source.kind not in LABELED_KINDS and path in iterate_ancestors(source.path))
    }
    images = [*store.find_images_by_directory(path), *store.find_images_by_path(path)]
    selected_images = [image for image in images if image.source_kind not in LABELED_KINDS]
    for source_id, source in sources_by_id.items():
        if source.kind in LABELED_KINDS:
            selected_images += store.find_images_by_source(source_id)
    if images and not (selected_images or sources_by_id):
        raise InvalidArgumentError(
            f"The images in `source` ({path}) were indexed through a CSV file or another gallery. Pass that instead."
        )
    return SourceSelection(path, sources_by_id, selected_images)


def _validate_selection(store: GalleryStore, selection: SourceSelection) -> None:
    """Reject a path that does not exist, and a merge that assigning paths could not undo."""
    if not (selection.images or selection.sources_by_id or os.path.exists(selection.path)):
        raise NotFoundError(f"`source` ({selection.path}) does not exist, and {store.directory} has nothing from it.")
    cameras_by_group = defaultdict(set)
    for image in selection.images:
        if image.source_kind != SourceKind.VIDEO and image.camera is not None:
            cameras_by_group[None if image.source_kind in LABELED_KINDS else image.directory_id].add(image.camera)
    for cameras in cameras_by_group.values():
        if len(cameras) > 1:
            raise InvalidArgumentError(
                f"`source` ({selection.path}) has images of the cameras {format_truncated_list(sorted(cameras))} in "
                "one directory or table, so merging them could not be undone. Use `rename` for one of them, or index "
                "the source again with one camera name."
            )


def _assign_source(writer: GalleryWriter, selection: SourceSelection, camera: str, is_new_camera: bool) -> None:
    settings = writer.camera_settings
    path, sources_by_id, _ = selection
    videos_by_id = {key: source for key, source in sources_by_id.items() if source.kind == SourceKind.VIDEO}
    detached_ids = _split_boundary_sightings(writer, selection, camera)
    sighting_ids_by_camera = defaultdict(set)
    for image in _select_source(writer, path).images:
        sighting_ids_by_camera[image.camera].add(image.sighting_id)
    if is_new_camera:  # a new name alone must not shift any time
        previous_cameras = set(sighting_ids_by_camera) or {
            settings.resolve_video_camera(video.path, video.camera) for video in videos_by_id.values()
        }
        if len(corrections := set(map(settings.get_correction, previous_cameras))) == 1:
            settings.set_correction(camera, corrections.pop())
    sighting_ids_by_camera.pop(camera, None)
    for previous_camera, sighting_ids in sighting_ids_by_camera.items():
        settings.labels.move_sightings(sighting_ids, camera)
        previous = settings.get_correction(previous_camera)
        _apply_correction(writer, sighting_ids, previous, settings.get_correction(camera))
        writer.update_metadata(sighting_count_at_fit=None)  # the centers of both cameras have changed
    is_video = is_video_file(path) or any(video.path == path for video in videos_by_id.values())
    settings.set_source_camera(path, camera, infer_video_camera(path) if is_video else None)
    # A source keeps its stored option when it moves out of `path`.
    option_ids = [key for key, source in sources_by_id.items() if source.camera or key in videos_by_id]
    settings.labels.set_source_camera(option_ids, camera)
    writer.delete_unused_rows()  # also derives the times of the split sightings
    if sighting_ids_by_camera:
        joiner = TrackJoiner(writer, {video.source_id: video.record for video in writer.list_videos()})
        for source_id, record in joiner.records.items():
            if record.is_finished and (source_id in videos_by_id or source_id in detached_ids):
                joiner.join_video(source_id)


def _split_boundary_sightings(writer: GalleryWriter, selection: SourceSelection, camera: str) -> set[int]:
    """Split the sightings that continue into unselected videos, and return the source ids of those videos."""
    crops = [image for image in selection.images if image.source_kind == SourceKind.VIDEO and image.camera != camera]
    source_ids = {image.source_id for image in writer.find_images_by_sightings({crop.sighting_id for crop in crops})}
    source_ids -= selection.sources_by_id.keys()
    for source_id in sorted(source_ids):
        writer.detach_segments(source_id)
    return source_ids


def _apply_correction(
    writer: GalleryWriter, sighting_ids: Collection[int], previous: CameraCorrection, correction: CameraCorrection
) -> None:
    """Convert sightings that were stored with the correction `previous` to `correction`."""
    if seconds := correction.rounded_offset - previous.rounded_offset:
        writer.camera_settings.labels.shift_times(sighting_ids, seconds)
    if correction.rotation != previous.rotation:
        writer.camera_settings.labels.invalidate_image_files(sighting_ids)
