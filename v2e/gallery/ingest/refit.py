"""Keeps a gallery's camera adaptation and vector cache consistent with its sightings after each modification."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from v2e.gallery.index.ivf import IVFQuantizer
from v2e.gallery.index.vector_cache import (
    build_cache,
    delete_unused_caches,
    erase_cached_rows,
    extend_cache,
    open_cache,
)
from v2e.gallery.storage.editor import GalleryEditor
from v2e.gallery.storage.model_store import StoredModel
from v2e.gallery.storage.transaction import open_writer
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation
from v2e.retrieval.adaptation.fitting import (
    CameraSample,
    SightingSample,
    estimate_camera_center,
    fit_camera_adaptation,
)

MAX_ALWAYS_REFIT_SIGHTINGS = 2000  # up to this size, every change triggers a full refit
REFIT_CHANGE_FRACTION = 0.25
MIN_CACHED_SIGHTINGS = 3000
MIN_IVF_SIGHTINGS = 200_000
MIN_IVF_ELEMENTS = 200_000 * 1024  # sightings times embedding dim, which high-dimensional embeddings reach first
GALLERY_SAMPLE_SIZE = 3000  # sightings
CAMERA_SAMPLE_SIZE = 1500  # sightings per camera
TRACK_SAMPLE_SIZE = 8  # images per track


class _Sampler:
    """Draws the samples for fitted statistics, and records their ids so that a removal can tell whether to refit."""

    def __init__(self, store: GalleryEditor, earlier_ids: Iterable[int] | None = ()) -> None:
        """`earlier_ids` are those of the statistics that remain in use, or None if they were not recorded."""
        self.store = store
        self._is_complete = earlier_ids is not None
        self._sampled_ids = set(earlier_ids or ())

    def sample_ids(self, sighting_ids: list[int], count: int) -> list[int]:
        sample = np.random.default_rng(0).permutation(sighting_ids)[:count].tolist()
        self._sampled_ids.update(sample)
        return sample

    def save_ids(self) -> None:
        if self._is_complete:
            self.store.save_sampled_ids(self._sampled_ids)


@contextmanager
def edit_gallery(directory: Path, model: StoredModel | None = None, progress: bool = False) -> Iterator[GalleryEditor]:
    """Open a writer as `open_writer` does, then update the camera adaptation and the vector cache on exit.

    Every modification of a gallery goes through this function.
    """
    with open_writer(directory, model, progress) as writer:
        yield writer
        update_adaptation_and_cache(writer)


def invalidate_fit_if_sampled(writer: GalleryEditor, removed_ids: set[int]) -> None:
    """In a transaction, schedule a refit if the statistics derive from `removed_ids` or another deleted sighting."""
    sampled_ids = writer.load_sampled_ids()
    if sampled_ids is None or not removed_ids.isdisjoint(sampled_ids) or not writer.has_sightings(sampled_ids):
        writer.update_metadata(sighting_count_at_fit=None)


def update_adaptation_and_cache(writer: GalleryEditor) -> None:
    """The cost is proportional to the changes since the last call, until they add up to `REFIT_CHANGE_FRACTION`."""
    sighting_count = writer.count_sightings()
    count_at_fit = writer.metadata.sighting_count_at_fit
    change_fraction = 0 if sighting_count <= MAX_ALWAYS_REFIT_SIGHTINGS else REFIT_CHANGE_FRACTION
    if count_at_fit is None or writer.metadata.changes_since_fit > change_fraction * count_at_fit:
        sampler = _Sampler(writer)
        _rebuild_index(writer, _fit_adaptation(sampler) if sighting_count else CameraAdaptation(), sampler)
        return
    sampler = _Sampler(writer, writer.load_sampled_ids())
    adaptation = _recenter_changed_cameras(writer, writer.load_camera_adaptation(), sampler)
    if sighting_count >= MIN_CACHED_SIGHTINGS and open_cache(writer.directory, writer.metadata.vector_cache) is None:
        _rebuild_index(writer, adaptation, sampler)
    else:
        _update_stale_rows(writer, adaptation)


def _update_stale_rows(writer: GalleryEditor, adaptation: CameraAdaptation) -> None:
    stale_ids = writer.list_stale_sighting_ids()
    if not stale_ids:
        return
    cache = writer.metadata.vector_cache if open_cache(writer.directory, writer.metadata.vector_cache) else None
    if cache is not None:
        erase_cached_rows(writer.directory, cache, stale_ids)
        cache = extend_cache(writer.directory, cache, writer.iterate_segments(adaptation, only_stale=True))
    with writer.transaction():
        writer.update_metadata(vector_cache=cache)
        writer.clear_stale()


def _rebuild_index(writer: GalleryEditor, adaptation: CameraAdaptation, sampler: _Sampler) -> None:
    """Build a new cache and commit it together with `adaptation`. Until then, readers use the previous pair."""
    sighting_count = writer.count_sightings()
    embedding_dim = 0 if adaptation.global_center is None else len(adaptation.global_center)
    quantizer = None
    if sighting_count >= MIN_IVF_SIGHTINGS or sighting_count * embedding_dim >= MIN_IVF_ELEMENTS:
        quantizer = _fit_quantizer(sampler, adaptation, sighting_count)
    cache = None
    if sighting_count >= MIN_CACHED_SIGHTINGS:
        cache = build_cache(writer.directory, writer.iterate_segments(adaptation, only_stale=False), quantizer)
    with writer.transaction():
        writer.save_camera_adaptation(adaptation)
        sampler.save_ids()
        writer.clear_stale()
        writer.update_metadata(vector_cache=cache, sighting_count_at_fit=sighting_count, changes_since_fit=0)
    delete_unused_caches(writer.directory, cache)


def _fit_quantizer(sampler: _Sampler, adaptation: CameraAdaptation, sighting_count: int) -> IVFQuantizer:
    store = sampler.store
    rows, raw_embeddings = store.get_raw_embeddings(
        sampler.sample_ids(store.list_sighting_ids(), int(64 * sighting_count**0.5))
    )
    sample = np.random.default_rng(0).permutation(adaptation.adapt_embeddings(raw_embeddings, rows["camera"]))
    return IVFQuantizer.fit(sample, sighting_count)


def _fit_adaptation(sampler: _Sampler) -> CameraAdaptation:
    store = sampler.store
    rows, embeddings = store.get_raw_embeddings(
        sampler.sample_ids(store.list_sorted_sighting_ids(), GALLERY_SAMPLE_SIZE)
    )
    track_ids = set(store.list_multi_image_sighting_ids())
    track_embeddings = {
        row_index: store.get_image_embeddings(sighting_id, TRACK_SAMPLE_SIZE)
        for row_index, sighting_id in enumerate(rows["id"].tolist())
        if sighting_id in track_ids
    }
    camera_samples = ((camera_id, _sample_camera(sampler, camera_id)) for camera_id in store.list_camera_ids())
    return fit_camera_adaptation(
        SightingSample(embeddings, rows["camera"], track_embeddings),
        camera_samples,
        adapt=store.metadata.adapts_to_cameras,
        is_zero_shot=bool(store.metadata.pretrained_name),
    )


def _recenter_changed_cameras(
    writer: GalleryEditor, adaptation: CameraAdaptation, sampler: _Sampler
) -> CameraAdaptation:
    """Estimate and store the center of each camera that is new, or whose size changed by `REFIT_CHANGE_FRACTION`."""
    if not adaptation.is_adapted:
        return adaptation
    for camera_id, sighting_count in writer.find_cameras_to_recenter(REFIT_CHANGE_FRACTION):
        center = estimate_camera_center(adaptation, _sample_camera(sampler, camera_id))
        adaptation = replace(adaptation, camera_centers=adaptation.camera_centers | {camera_id: center})
        with writer.transaction():
            writer.save_camera_center(camera_id, sighting_count, center)
            sampler.save_ids()
    return adaptation


def _sample_camera(sampler: _Sampler, camera_id: int) -> CameraSample:
    store = sampler.store
    sighting_ids = sampler.sample_ids(store.find_sighting_ids_by_camera(camera_id), CAMERA_SAMPLE_SIZE)
    start_times, end_times = np.sort(store.get_video_intervals(camera_id), axis=0).T
    concurrent_counts = np.arange(len(start_times)) + 1 - np.searchsorted(end_times, start_times)
    _, embeddings = store.get_raw_embeddings(sighting_ids)
    return CameraSample(embeddings, int(concurrent_counts.max(initial=0)))
