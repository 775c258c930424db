"""Creates a gallery, or updates one by embedding only what is new or has changed."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from v2e.errors import V2EError, format_truncated_list
from v2e.gallery.cameras import store_camera_option
from v2e.gallery.ingest.image_diff import ImageDiff, diff_images, find_removed_images
from v2e.gallery.ingest.image_embedding import ImageEmbedder, PreparedBatch, PreparedImage
from v2e.gallery.ingest.image_identity import find_previous_source
from v2e.gallery.ingest.refit import edit_gallery
from v2e.gallery.ingest.sources import PreviousSource, SourceError, SourceScanner, resolve_source_path
from v2e.gallery.ingest.video_diff import VideoPlan, diff_videos
from v2e.gallery.ingest.video_ingest import create_video_ingestors
from v2e.gallery.ingest.video_progress import VideoProgress
from v2e.gallery.options import IndexOptions
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.storage.directory import (
    is_gallery,
    is_initialized_gallery,
    resolve_directory,
    validate_output_directory,
)
from v2e.gallery.storage.entries import SourceKind, SourceManifest, SourceOptions
from v2e.gallery.storage.model_store import StoredModel, load_gallery_model, resolve_model_source, validate_fingerprint
from v2e.gallery.storage.rows import ImageRow
from v2e.gallery.storage.video_record import VideoRecord
from v2e.gallery.storage.writer import GalleryWriter
from v2e.inference.factory import load
from v2e.inference.model import Model
from v2e.plugins import list_loaded_plugins
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import parse_timestamp
from v2e.video.distributed import (
    ScanResults,
    ScanStates,
    WorkerModel,
    connect_to_cluster,
    scan_locally,
    scan_on_cluster,
)

COMMIT_INTERVAL_SECONDS = 2
MAX_UNCOMMITTED_IMAGES = 8192


@dataclass
class UpdateReport:
    """What an update did. The image counts include the stored crops of video tracks.

    Attributes:
        embedded_count: the images that were embedded.
        unchanged_count: all other images that the gallery has after the update.
        removed_count: the crops of tracks that a new scan replaced, and the images removed from a merged gallery.
        missing_count: the stored images that the sources no longer have. Their sightings remain.
        missing_video_count: the indexed videos that the sources no longer have. Their sightings remain.
        tombstoned_count: the images and video tracks that were excluded because they were removed earlier.
        skipped: the reason, by path, for each file or directory that could not be indexed.
        ignored: the reason, by path, for each file or directory that was excluded by its name, such as a recycle bin.
        scanned_video_count: the videos whose scan finished in this update.
        unchanged_video_count: the videos that needed no scan.
        added_track_count: the sightings that were added from videos.
        problems: warnings for the videos that could be read only in part, or whose MOT files do not fit them.
    """

    embedded_count: int = 0
    unchanged_count: int = 0
    removed_count: int = 0
    tombstoned_count: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    scanned_video_count: int = 0
    unchanged_video_count: int = 0
    added_track_count: int = 0
    problems: list[str] = field(default_factory=list)
    missing_count: int = 0
    missing_video_count: int = 0
    ignored: dict[str, str] = field(default_factory=dict)

    @property
    def removed(self) -> int:
        """An alias of `removed_count`."""
        return self.removed_count

    def accumulate_report(self, other: "UpdateReport") -> None:
        """Add the report of one step of the update to this one."""
        self.embedded_count += other.embedded_count
        self.unchanged_count += other.unchanged_count
        self.removed_count += other.removed_count
        self.tombstoned_count += other.tombstoned_count
        self.skipped |= other.skipped
        self.scanned_video_count += other.scanned_video_count
        self.unchanged_video_count += other.unchanged_video_count
        self.added_track_count += other.added_track_count
        self.problems += other.problems
        self.missing_count += other.missing_count
        self.missing_video_count += other.missing_video_count
        self.ignored |= other.ignored


class UpdatePlan(NamedTuple):
    image_manifests: list[SourceManifest]
    video_plans: list[VideoPlan]
    tombstoned_video_count: int
    skipped: dict[str, str]
    ignored: dict[str, str]


def update_gallery(
    directory: PathLike, sources: PathLike | Iterable[PathLike], model: Model | None, options: IndexOptions
) -> UpdateReport:
    """Implement `Gallery.build`."""
    directory = resolve_directory(directory)
    sources = [sources] if isinstance(sources, (str, os.PathLike)) else sources
    source_paths = list(dict.fromkeys(map(resolve_source_path, sources)))
    validate_output_directory(directory)
    plan = _plan_update(directory, source_paths, options)
    report = UpdateReport(
        tombstoned_count=plan.tombstoned_video_count, skipped=dict(plan.skipped), ignored=plan.ignored
    )
    if model is None and not any(map(is_initialized_gallery, [directory, *map(Path, source_paths)])):
        model = load(device=options.device)
    with (
        nullcontext() if options.cluster is None else connect_to_cluster(options.cluster) as client,
        edit_gallery(directory, _select_model_to_store(directory, source_paths, model), options.progress) as writer,
    ):

        @cache
        def load_model() -> Model:
            return model or load_gallery_model(directory, writer.metadata, options.device)

        def scan_videos(states: ScanStates) -> ScanResults:
            if client is None:
                return scan_locally(states, load_model(), options.device)
            plugins = tuple(plugin.source for plugin in list_loaded_plugins())
            weights = str(resolve_model_source(directory, writer.metadata))
            worker_model = WorkerModel(weights, writer.metadata.fingerprint, options.device, plugins)
            return scan_on_cluster(states, worker_model, client)

        for manifest in plan.image_manifests:
            _copy_camera_rules(writer, manifest)
        if options.camera:
            store_camera_option(writer, source_paths, options.camera)
        if options.adapt is not None and options.adapt != writer.metadata.adapts_to_cameras:
            with writer.transaction():
                writer.update_metadata(adapts_to_cameras=options.adapt, sighting_count_at_fit=None)
        embedder = ImageEmbedder(writer, load_model, options.batch_size, options.progress)
        report.accumulate_report(_index_images(writer, plan.image_manifests, embedder, options))
        report.accumulate_report(_index_videos(writer, plan.video_plans, scan_videos, options.progress))
        report.missing_video_count = _count_missing_videos(writer, source_paths)
        report.unchanged_count = writer.metadata.image_count - report.embedded_count
    _require_readable_source(plan, report)
    return report


def _plan_update(directory: Path, source_paths: Sequence[str], options: IndexOptions) -> UpdatePlan:
    """Scan all sources before anything is modified.

    Raises:
        SourceError: a source is missing or empty, and either is new to the gallery or no other source has content.
    """
    start_timestamp = None if options.start is None else parse_timestamp(options.start)
    stored_options: dict[str, SourceOptions] = {}
    stored_videos: dict[str, VideoRecord] = {}
    if is_initialized_gallery(directory):
        with GalleryReader(directory).open_store() as store:
            stored_options = store.get_options_by_source()
            stored_videos = store.get_videos()
    scanner = SourceScanner(
        gallery_directory=directory,
        camera=options.camera,
        start_timestamp=start_timestamp,
        has_frame_rate=options.fps is not None,
        stored_options=stored_options,
        indexed_video_paths=list(stored_videos),
        find_previous_source=partial(_load_previous_source, directory),
    )
    scan = scanner.scan_sources(source_paths)
    for path in source_paths:
        if path in scan.skipped and (path not in stored_options or not scan.manifests):
            advice = " Its sightings remain until you run `v2e remove`." if path in stored_options else ""
            raise SourceError(scan.skipped[path] + advice)
    image_manifests = [manifest for manifest in scan.manifests if manifest.kind != SourceKind.VIDEO]
    video_manifests = [manifest for manifest in scan.manifests if manifest.kind == SourceKind.VIDEO]
    video_diff = diff_videos(video_manifests, directory, options)
    skipped = scan.skipped | video_diff.skipped
    if not (image_manifests or video_diff.plans or video_diff.tombstoned_paths):
        raise SourceError(format_truncated_list(skipped.values(), 3) or "There is no source to index.")
    mot_paths = {resolve_source_path(plan.record.tracks_path) for plan in video_diff.plans if plan.record.tracks_path}
    ignored = {path: reason for path, reason in scan.ignored.items() if path not in mot_paths}
    return UpdatePlan(image_manifests, video_diff.plans, len(video_diff.tombstoned_paths), skipped, ignored)


def _load_previous_source(directory: Path, manifest: SourceManifest) -> PreviousSource | None:
    if not (manifest.entries and is_initialized_gallery(directory)):
        return None
    with GalleryReader(directory).open_store() as store:
        path = find_previous_source(store, manifest)
        source_id = None if path is None else store.get_source_id(path)
        if path is None or source_id is None:
            return None
        return PreviousSource(path, store.get_source_options(source_id), store.list_source_cameras(source_id))


def _copy_camera_rules(writer: GalleryWriter, manifest: SourceManifest) -> None:
    """Give a source that has moved the camera rules of its previous path and of the paths under it."""
    settings = writer.camera_settings
    if manifest.previous_path is not None and settings.rule_by_path:
        with writer.transaction(affects_searches=False):
            for path, rule in sorted(settings.rule_by_path.items()):
                if Path(path).is_relative_to(manifest.previous_path):
                    settings.set_source_camera(manifest.path + path.removeprefix(manifest.previous_path), *rule)


def _count_missing_videos(writer: GalleryWriter, source_paths: Sequence[str]) -> int:
    """Count the indexed videos under `source_paths` whose files were deleted or overwritten."""
    prefixes = tuple(os.path.join(path, "") for path in source_paths)
    return sum(
        video.is_replaced or not os.path.lexists(video.path)
        for video in writer.list_videos()
        if os.path.join(video.path, "").startswith(prefixes)
    )


def _require_readable_source(plan: UpdatePlan, report: UpdateReport) -> None:
    """Raise `SourceError` if all sources were videos that failed, or if unreadable images left the gallery empty."""
    has_readable_video = report.scanned_video_count or report.unchanged_video_count
    if plan.video_plans and not (plan.image_manifests or has_readable_video):
        raise SourceError(format_truncated_list(report.skipped.values(), 3))
    has_images = report.embedded_count or report.unchanged_count or report.tombstoned_count
    if report.skipped and not (has_images or plan.video_plans):
        raise SourceError(f"There is no readable image to index. {format_truncated_list(report.skipped.values(), 3)}")


def _select_model_to_store(directory: Path, source_paths: Sequence[str], model: Model | None) -> StoredModel | None:
    """Return `model`, or for a new gallery without one, the model of the first gallery among the sources.

    Raises:
        ModelError: `model`, the gallery and the source galleries do not all have the same fingerprint.
    """
    model_to_store = None if model is None else StoredModel.from_model(model)
    expected_model = model_to_store
    source_galleries = map(Path, filter(is_gallery, source_paths))
    for gallery_directory in [*filter(is_initialized_gallery, [directory]), *source_galleries]:
        with GalleryReader(gallery_directory).open_store() as store:
            if expected_model is None:
                expected_model = StoredModel.from_store(store)
                model_to_store = None if gallery_directory == directory else expected_model
            validate_fingerprint(gallery_directory, store.metadata, expected_model.fingerprint, expected_model.path)
    return model_to_store


def _index_images(
    writer: GalleryWriter, manifests: Sequence[SourceManifest], embedder: ImageEmbedder, options: IndexOptions
) -> UpdateReport:
    """Add and relabel the images of all `manifests`, and return their report."""
    report = UpdateReport()
    missing_ids: set[int] = set()  # content ids
    for manifest in manifests:
        diff = diff_images(writer, manifest, options.restore, has_camera_option=bool(options.camera))
        report.tombstoned_count += diff.tombstoned_count
        report.skipped |= diff.skipped
        batches = embedder.prepare_batches(manifest, diff)
        report.accumulate_report(_commit_batches(writer, manifest, batches, options.restore))
        removed_images = _commit_cleanup(writer, manifest, diff)
        report.removed_count += len(removed_images)
        missing_ids |= {image.content_id for image in diff.missing}
        # An image that is missing from one source may have moved to the next.
        missing_ids -= {change.replaced.content_id for change in diff.added if change.replaced}
        missing_ids -= {image.content_id for image in removed_images}
    report.missing_count = len(missing_ids)
    return report


def _commit_batches(
    writer: GalleryWriter, manifest: SourceManifest, batches: Iterator[PreparedBatch], restore: bool
) -> UpdateReport:
    """Write `batches`, with a commit every `COMMIT_INTERVAL_SECONDS` and on an interruption."""
    report = UpdateReport()
    pending_images: list[PreparedImage] = []

    def commit_pending() -> None:
        images = pending_images.copy()
        pending_images.clear()  # first, so that a failed commit is not retried
        if images:
            with writer.transaction():
                source_id = writer.upsert_source(manifest)
                for change, features in images:
                    writer.put_image(change.entry, change.source_id or source_id, features, change.replaced)
                    if restore:
                        writer.tombstones.delete_keys([change.entry.key])

    deadline = monotonic() + COMMIT_INTERVAL_SECONDS
    try:
        for batch in batches:
            pending_images += batch.images
            report.embedded_count += batch.embedded_count
            report.skipped |= batch.skipped
            if monotonic() > deadline or len(pending_images) >= MAX_UNCOMMITTED_IMAGES:
                commit_pending()
                deadline = monotonic() + COMMIT_INTERVAL_SECONDS
    finally:
        commit_pending()
    return report


def _commit_cleanup(writer: GalleryWriter, manifest: SourceManifest, diff: ImageDiff) -> list[ImageRow]:
    """Store new file signatures, delete unused rows, and repeat a source gallery's removals, which are returned."""
    is_merge = manifest.kind == SourceKind.GALLERY
    has_replaced_images = diff.relabeled or any(change.replaced for change in diff.added)
    removed_images = []
    if diff.new_signatures or manifest.tombstone_keys or has_replaced_images or (is_merge and diff.missing):
        with writer.transaction():
            for image, file_signature in diff.new_signatures:
                writer.update_file_signature(image, file_signature)
            if is_merge:
                writer.tombstones.add_keys(manifest.tombstone_keys)
                removed_images = find_removed_images(writer, manifest, diff.missing)
            for image in removed_images:
                writer.delete_image(image)
            writer.delete_unused_rows()
    return removed_images


def _index_videos(
    writer: GalleryWriter, plans: Sequence[VideoPlan], scan_videos: Callable[[ScanStates], ScanResults], progress: bool
) -> UpdateReport:
    """Scan the videos that are new, changed or unfinished, and return the report of all `plans`."""
    ingestors = create_video_ingestors(writer, plans)
    states = {job: ingestor.begin_scan() for job, ingestor in ingestors.items()}
    states = {job: state for job, state in states.items() if not ingestors[job].plan.record.is_finished}
    report = UpdateReport(unchanged_video_count=len(ingestors) - len(states))
    if states:
        with closing(VideoProgress([ingestors[job].plan.record for job in states], progress)) as progress_bar:
            for job, result in scan_videos(states):
                if isinstance(result, V2EError):
                    report.skipped[job.path] = str(result)
                    continue
                ingestors[job].write_chunk(result)
                report.scanned_video_count += result.state is None
                progress_bar.update()
    for ingestor in ingestors.values():
        report.added_track_count += ingestor.added_track_count
        report.embedded_count += ingestor.embedded_crop_count
        report.removed_count += ingestor.deleted_crop_count
        report.tombstoned_count += ingestor.tombstoned_track_count
        report.problems += ingestor.plan.record.problems
    return report
