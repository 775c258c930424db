"""`Gallery`, the public interface to a persistent gallery of sightings."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from v2e.description.parsing.text_query import Description
from v2e.errors import InvalidArgumentError
from v2e.gallery.camera_summary import CameraSummary, summarize_cameras
from v2e.gallery.options import CameraFilter, CameraUpdate, IndexOptions, SearchOptions
from v2e.gallery.results import SearchContext, SearchResult
from v2e.gallery.search.attribute_search import AttributeScorer, require_attribute_classifier
from v2e.gallery.search.description_search import DescriptionScorer, search_by_description
from v2e.gallery.search.image_search import ImageQuery, get_sighting_embeddings, search_by_embeddings
from v2e.gallery.search.match_decision import adapt_comparison
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.search.text_search import TextScorer
from v2e.gallery.sighting import DescriptionHit, Hit, Sighting, SightingNotFoundError
from v2e.gallery.storage.directory import resolve_directory
from v2e.gallery.storage.model_store import load_gallery_model, validate_fingerprint
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.gallery.summary import GallerySummary, summarize_gallery
from v2e.gallery.videos import export_gallery_tracks, open_segment_video
from v2e.inference.comparison import Comparison
from v2e.inference.model import Images, Model, collect_images
from v2e.inference.registry import has_text_encoder
from v2e.io.images import ImageLike
from v2e.retrieval.similarity import validate_embeddings
from v2e.retrieval.top_k import find_stable_top_k
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import TimeLike
from v2e.video.readers.base import VideoSource

if TYPE_CHECKING:
    from v2e.gallery.ingest.pipeline import UpdateReport

QUERIES_PER_TRANSACTION = 2048  # a read transaction blocks updates, so a long search is split into several


class Gallery:
    """A directory of sightings that can be searched by image, by sighting or by description.

    Create one with `build`, or open one with `open`. Every call sees the directory's latest committed state, including
    changes by other processes. Threads and forked processes may share an instance.

    Attributes:
        directory: the gallery's absolute path.
        device: where the gallery's model runs, or None for the default device.
        last_update: what the `build` call that returned this instance did, and which files it skipped.
    """

    def __init__(self, directory: PathLike, model: Model | None = None, device: str | None = None) -> None:
        self.directory = resolve_directory(directory)
        self.device = device
        self.last_update: UpdateReport | None = None
        self._reader = GalleryReader(self.directory)
        with self._reader.open_store() as store:
            self._is_synthetic = store.metadata.is_synthetic
            self._pretrained_name = store.metadata.pretrained_name
            if model is not None:
                validate_fingerprint(self.directory, store.metadata, model.fingerprint, model.path)
                self.model = model

    @classmethod
    def open(cls, folder: PathLike, model: Model | None = None, device: str | None = None) -> "Gallery":
        """Open an existing gallery. Nothing is written, so it may be on a read-only disk.

        Args:
            folder: a directory that `build` or `v2e index` created.
            model: an already loaded instance of the gallery's model, to use instead of the stored copy.
            device: where the stored copy runs: "cpu", "cuda" or "cuda:N".

        Returns:
            The gallery.

        Raises:
            NotFoundError: `folder` is not a gallery.
            FileFormatError: the gallery is corrupt, or a newer release wrote it.
            ModelError: `model` is not the gallery's model.

        Example:
            hits = v2e.Gallery.open("gallery").search("lost.jpg")
        """
        return cls(folder, model, device)

    @classmethod
    def build(
        cls,
        folder: PathLike,
        images: PathLike | Iterable[PathLike],
        model: Model | None = None,
        batch_size: int | None = None,
        progress: bool = False,
        *,
        camera: str | None = None,
        start: TimeLike | None = None,
        restore: bool = False,
        adapt: bool | None = None,
        tracks: PathLike | None = None,
        detector: str | None = None,
        fps: float | None = None,
        cluster: str | None = None,
        device: str | None = None,
    ) -> "Gallery":
        """Index sources into a new or existing gallery. Only new or changed content is embedded.

        Args:
            folder: the gallery's directory. It must be a gallery, be empty, or not exist.
            images: the sources: videos, images, directories of either, MOT sequences, CSV files and other galleries.
            model: the embedding model. By default, the gallery's, or for a new gallery the default pretrained model.
            batch_size: the number of images to embed at a time.
            progress: whether to show a progress bar on a terminal.
            camera: the camera name of these sources. A CSV's camera column takes precedence.
            start: the start time of these sources, from which the seconds of a video or a CSV count.
            restore: whether to add sightings of these sources again that `remove` has removed.
            adapt: whether to use camera adaptation. By default, the gallery's last setting, which is initially True.
            tracks: a MOT file for the single video, or a directory with NAME.txt per video. It replaces detection.
            detector: the Hugging Face Hub name or the directory of a transformers object detector.
            fps: a frame rate, with which directories of whole frames are indexed as videos.
            cluster: the address of a Dask scheduler, whose workers scan the videos.
            device: where the detector runs, and the model if `model` is None.

        Returns:
            The gallery. Its `last_update` has the counts of this update and the files that were skipped.

        Raises:
            InvalidArgumentError: an option is invalid, or `folder` contains other files.
            SourceError: a new source is missing or empty, or no source is readable.
            FileFormatError: a CSV or MOT file is invalid, or a gallery is corrupt.
            ModelError: `model`, or the model of a source gallery, is not this gallery's model.
            DirectoryLockedError: another process is updating the gallery.

        Example:
            gallery = v2e.Gallery.build("gallery", ["gate.mp4", "crops.csv"])
        """
        from v2e.gallery.ingest.pipeline import update_gallery

        options = IndexOptions(
            batch_size=batch_size,
            progress=progress,
            camera=camera,
            start=start,
            restore=restore,
            adapt=adapt,
            tracks=tracks,
            detector=detector,
            fps=fps,
            cluster=cluster,
            device=device,
        )
        report = update_gallery(folder, images, model, options)
        gallery = cls(folder, model, device)
        gallery.last_update = report
        return gallery

    def __len__(self) -> int:
        with self._reader.open_store() as store:
            return store.count_sightings()

    @cached_property
    def model(self) -> Model:
        """The model that embeds queries. It is loaded on first use."""
        with self._reader.open_store() as store:
            metadata = store.metadata
        return load_gallery_model(self.directory, metadata, self.device)

    @property
    def is_synthetic(self) -> bool:
        """Whether the gallery's model was trained on synthetic data."""
        return self.model.metadata.is_synthetic if self._is_synthetic is None else self._is_synthetic

    @property
    def supports_text(self) -> bool:
        """Whether the gallery's model has a text encoder, so that `describe` accepts any English text."""
        return has_text_encoder(self._pretrained_name)

    @property
    def can_describe(self) -> bool:
        """Whether `describe` is available, through a text encoder or an attribute classifier."""
        with self._reader.open_snapshot() as snapshot:
            return self.supports_text or snapshot.attribute_classifier is not None

    @property
    def vocabulary(self) -> dict[str, list[str]]:
        """The attribute values that `describe` accepts, by attribute. Empty if the model has a text encoder.

        Raises:
            ModelError: the model has neither a text encoder nor an attribute classifier.
        """
        if self.supports_text:
            return {}
        with self._reader.open_store() as store:
            classifier = require_attribute_classifier(store.load_attribute_classifier(), self.directory)
        return classifier.vocabulary.get_values_by_group()

    def info(self) -> GallerySummary:
        """Summarize the gallery.

        Returns:
            The sighting counts by camera and source, their time ranges, and the match threshold. `print` the summary,
            or call its `to_dict()`.
        """
        with self._reader.open_snapshot() as snapshot:
            return summarize_gallery(snapshot)

    def list_cameras(self) -> list[CameraSummary]:
        """List the cameras, including those in whose videos nobody was found.

        Returns:
            Each camera's settings, sources and recording periods, and where its times came from, in order of name.

        Example:
            for camera in gallery.list_cameras():
                print(camera.name, camera.time_sources)
        """
        with self._reader.open_store() as store:
            return summarize_cameras(store)

    def update_camera(
        self,
        name: str,
        *,
        source: PathLike | None = None,
        rename: str | None = None,
        clock_offset: float | None = None,
        rotate: int | None = None,
    ) -> CameraSummary:
        """Change a camera's settings, for its past and future files. Sightings keep their ids.

        Each setting replaces its previous value, so passing that value again undoes the change.

        Args:
            name: the camera. With `source`, it may be a new name.
            source: a video, a directory, a CSV file or a merged gallery, whose files become this camera's.
            rename: a new name, which no other camera has.
            clock_offset: the seconds to add to the times that the camera recorded.
            rotate: the clockwise rotation that makes its frames and images upright: 0, 90, 180 or 270 degrees. The
                next `build` reads the camera's files again.

        Returns:
            The camera after the change.

        Raises:
            InvalidArgumentError: `name` is unknown, or a setting is invalid. Nothing is changed.
            NotFoundError: `source` is neither in the gallery nor on disk.
            DirectoryLockedError: another process is updating the gallery.

        Example:
            gallery.update_camera("gate", source="nvr/ch01", clock_offset=-3600)
        """
        from v2e.gallery.cameras import apply_camera_update

        update = CameraUpdate(name=name, source=source, rename=rename, clock_offset=clock_offset, rotate=rotate)
        self._reader = GalleryReader(self.directory)  # releases memory-mapped files, which Windows cannot delete
        apply_camera_update(self.directory, update)
        return next(camera for camera in self.list_cameras() if camera.name == (rename or name))

    def sightings(
        self,
        camera: CameraFilter = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        latest: int | None = None,
    ) -> list[Sighting]:
        """List the sightings that pass the filters.

        Args:
            camera: a camera name, or a list of names.
            since: the start of a time range, as a datetime or as text such as "2026-05-31 14:30".
            until: the end of the time range. A date without a time includes that day.
            latest: return only this many of the most recent sightings.

        Returns:
            The sightings in the order in which they were added or, with `latest`, the most recent first.

        Raises:
            InvalidArgumentError: `camera` is unknown, or the time range is invalid.

        Example:
            first = gallery.sightings(camera="gate", since="2026-05-31")[0]
        """
        with self._reader.open_snapshot() as snapshot:
            index = snapshot.index
            allowed = snapshot.build_mask(camera, since, until)
            if latest is None:
                return snapshot.store.get_sightings(np.sort(index.ids[allowed]).tolist())
            return snapshot.get_sightings_at(find_stable_top_k(index.start_times, latest, allowed))

    def sighting(self, id: int) -> Sighting:
        """Read one sighting.

        Args:
            id: the sighting's id.

        Returns:
            The sighting.

        Raises:
            SightingNotFoundError: the gallery has no sighting with this id.
        """
        with self._reader.open_store() as store:
            sightings = store.get_sightings([int(id)])
        if not sightings:
            raise SightingNotFoundError(f"The gallery {self.directory} has no sighting {id}.")
        return sightings[0]

    def thumbnail(self, id: int) -> bytes | None:
        """Read the thumbnail that was stored when a sighting was indexed.

        Args:
            id: the sighting's id.

        Returns:
            A small JPEG, or None if the gallery has no such sighting or no thumbnail of it.
        """
        return self._reader.get_thumbnail(int(id))

    def get_trajectory(self, sighting_id: int) -> VideoTrajectory | None:
        """Read a sighting's boxes with their times in the video.

        Args:
            sighting_id: the sighting's id.

        Returns:
            The trajectory, or None unless the sighting exists and is from a video.
        """
        with self._reader.open_store() as store:
            return store.get_trajectory(int(sighting_id))

    def open_video(self, sighting_id: int, segment: int = 0) -> tuple[VideoSource, VideoTrajectory]:
        """Open one of the videos in which a sighting was tracked, with the rotation that it was indexed with.

        Args:
            sighting_id: the sighting's id.
            segment: an index into the sighting's `segments`.

        Returns:
            The video, and the sighting's boxes in it.

        Raises:
            InvalidArgumentError: the sighting is from images, or has no such segment.
            NotFoundError: the sighting or its video does not exist.
            FileFormatError: the video is unreadable, or another has replaced it.
        """
        sighting = self.sighting(sighting_id)
        with self._reader.open_store() as store:
            return open_segment_video(store, sighting.id, segment)

    def report(self, sightings: Iterable[Sighting], note: str = "") -> str:
        """Render a report of sightings in chronological order.

        Args:
            sightings: the sightings to show, typically hits that an operator has confirmed. Duplicates appear once.
            note: text for the top of the page.

        Returns:
            A self-contained HTML page.

        Example:
            Path("report.html").write_text(gallery.report(hits[:3], "Last seen going north"), "utf-8")
        """
        from v2e.report.html import render_page

        unique_sightings = {sighting.id: sighting for sighting in sightings}.values()
        return render_page(
            "sightings.html",
            sightings=sorted(unique_sightings, key=lambda sighting: (sighting.time, sighting.id)),
            note=note,
            get_thumbnail=self.thumbnail,
            is_synthetic=self.is_synthetic,
            created_at=datetime.now().astimezone(),
        )

    def write_tracks(self, folder: PathLike) -> list[Path]:
        """Export one MOT file per video, named after the video. A track's id is its sighting's id.

        Args:
            folder: the output directory.

        Returns:
            The paths of the files.

        Raises:
            InvalidArgumentError: an output file exists and is not an earlier export.
        """
        with self._reader.open_store() as store:
            return export_gallery_tracks(Path(folder), store)

    def search(
        self,
        query: Images | Sighting | Sequence[ImageLike | Sighting],
        top: int = 10,
        rerank: bool = False,
        exact: bool = False,
        *,
        camera: CameraFilter = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        description: Description | None = None,
        unlike: Sequence[Sighting] = (),
    ) -> SearchResult[Hit]:
        """Find the sightings that are nearest to one person.

        Args:
            query: an image, a sighting, or a list of either, all of one person. The hits exclude these sightings.
            top: the maximum number of hits.
            rerank: whether to apply k-reciprocal re-ranking to the nearest 500, and report that distance.
            exact: whether to bypass the approximate (IVF) index of a very large gallery.
            camera: search only the camera with this name, or with any of these names.
            since: search only from this time, a datetime or text such as "2026-05-31 14:30".
            until: search only up to this time.
            description: a description as for `describe`, whose score is combined with the image distance.
            unlike: sightings of other people. The hits exclude them, and the query is moved away from them.

        Returns:
            The hits, nearest first, each with its distance and match decisions.

        Raises:
            InvalidArgumentError: `query` is empty or a directory, or an option is invalid.
            SightingNotFoundError: a sighting in `query` or `unlike` is not in the gallery.
            UnreadableImageError: a query image cannot be read.

        Example:
            hits = gallery.search("lost.jpg", camera="roof")
            hits.write_html("hits.html")
        """
        if isinstance(query, (str, os.PathLike)) and os.path.isdir(query):
            raise InvalidArgumentError(
                f"The query {query} is a directory. Use search_each, or pass it in a list if it shows one person."
            )
        items: list[Any] = list(query) if isinstance(query, (list, tuple)) else [query]
        sightings = [item for item in items if isinstance(item, Sighting)]
        images = [image for item in items if not isinstance(item, Sighting) for image in collect_images(item)]
        if images:
            image_query = ImageQuery(validate_embeddings(self.model.embed(images), "Query"), images, sightings)
        elif sightings:
            image_query = ImageQuery(sightings=sightings)
        else:
            raise InvalidArgumentError("The query is empty. Pass at least one image or sighting.")
        options = SearchOptions(top, rerank, exact, camera, since, until)
        return self._run_queries([image_query], options, description, unlike)[0]

    def search_each(
        self,
        queries: Images,
        top: int = 10,
        rerank: bool = False,
        exact: bool = False,
        progress: bool = False,
        *,
        camera: CameraFilter = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        description: Description | None = None,
    ) -> list[SearchResult[Hit]]:
        """Run a separate search for each image.

        Args:
            queries: the images, or a directory of them.
            top: the maximum number of hits per query.
            rerank: as for `search`.
            exact: as for `search`.
            progress: whether to show a progress bar on a terminal while the images are embedded.
            camera: as for `search`.
            since: as for `search`.
            until: as for `search`.
            description: as for `search`. It applies to every query.

        Returns:
            One result per image.

        Raises:
            InvalidArgumentError: an option is invalid.
            UnreadableImageError: an image cannot be read.
        """
        images = collect_images(queries)
        embeddings = validate_embeddings(self.model.embed(images, progress=progress), "Query")
        image_queries = [ImageQuery(embedding[None], [image]) for embedding, image in zip(embeddings, images)]
        return self._run_queries(image_queries, SearchOptions(top, rerank, exact, camera, since, until), description)

    def search_vectors(
        self,
        vectors: np.ndarray,
        top: int = 10,
        rerank: bool = False,
        exact: bool = False,
        *,
        camera: CameraFilter = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
    ) -> list[SearchResult[Hit]]:
        """Run a separate search for each embedding.

        Args:
            vectors: the embeddings [N, D], as `self.model.embed` returns them.
            top: the maximum number of hits per query.
            rerank: as for `search`.
            exact: as for `search`.
            camera: as for `search`.
            since: as for `search`.
            until: as for `search`.

        Returns:
            One result per row of `vectors`.

        Raises:
            InvalidArgumentError: `vectors` has the wrong shape or is not finite, or an option is invalid.
        """
        image_queries = [ImageQuery(embedding[None]) for embedding in validate_embeddings(vectors, "Query")]
        return self._run_queries(image_queries, SearchOptions(top, rerank, exact, camera, since, until))

    def describe(
        self,
        description: Description,
        top: int = 10,
        rerank: bool = False,
        exact: bool = False,
        *,
        camera: CameraFilter = None,
        since: TimeLike | None = None,
        until: TimeLike | None = None,
        unlike: Sequence[Sighting] = (),
    ) -> SearchResult[DescriptionHit]:
        """Find the sightings that best match a description.

        Args:
            description: a sentence, or attributes as "gender=female, upper=hoodie", a list or a dict.
            top: the maximum number of hits.
            rerank: whether to rescore the best 500 with their nearest neighbors. A text encoder always does.
            exact: as for `search`.
            camera: as for `search`.
            since: as for `search`.
            until: as for `search`.
            unlike: sightings to exclude.

        Returns:
            The hits, best first. The result's `ignored` lists the words that were not used.

        Raises:
            InvalidArgumentError: `description` or an option is invalid.
            ModelError: the model has neither a text encoder nor an attribute classifier.

        Example:
            best = gallery.describe("a woman in a red jacket")[0]
        """
        options = SearchOptions(top, rerank, exact, camera, since, until)
        context = self._create_context(unlike)
        scorer = self._create_scorer(description)
        with self._reader.open_snapshot() as snapshot:
            return search_by_description(snapshot, scorer, options, context)

    def compare(self, first: ImageLike | Sighting, second: ImageLike | Sighting) -> Comparison:
        """Compare two people as `Model.compare` does, with this gallery's camera adaptation and threshold.

        Args:
            first: a sighting, or an image from one of the gallery's cameras, which need not be indexed.
            second: another sighting or image.

        Returns:
            The distance, the match decision and, if the model provides one, an explanation.

        Raises:
            SightingNotFoundError: a sighting is not in the gallery.
            UnreadableImageError: an image cannot be read.

        Example:
            gallery.compare("a.jpg", "b.jpg").same_person
        """
        items = (first, second)
        images = [(self.thumbnail(item.id) or item.path) if isinstance(item, Sighting) else item for item in items]
        comparison = self.model.compare(*images)
        with self._reader.open_snapshot() as snapshot:
            stored_embeddings = {
                side: get_sighting_embeddings([item], snapshot)[0]
                for side, item in enumerate(items)
                if isinstance(item, Sighting)
            }
            return adapt_comparison(comparison, stored_embeddings, snapshot)

    def remove(
        self,
        ids: Iterable[int | Sighting] | None = None,
        *,
        source: PathLike | None = None,
        before: TimeLike | None = None,
        missing: bool = False,
        dry_run: bool = False,
        include_estimated: bool = False,
    ) -> int:
        """Erase sightings from every file of the gallery. Indexing does not add them again, except with `restore`.

        Pass exactly one of `ids`, `source`, `before` and `missing`.

        Args:
            ids: remove these sightings, and any others that have a copy of one of their files.
            source: remove all sightings from this source, or under this directory.
            before: remove all sightings that ended before this time.
            missing: remove all sightings whose files do not exist. Indexing adds these again if their files return.
                Files on a disk that may be unmounted are not missing.
            dry_run: whether to count the sightings only, and change nothing.
            include_estimated: whether `before` also removes sightings whose time is the file's modification time.

        Returns:
            The number of sightings that were removed, or with `dry_run` would be.

        Raises:
            InvalidArgumentError: not exactly one selector was passed.
            NotFoundError: an id is unknown, or the gallery has nothing from `source`. Nothing is removed.
            DirectoryLockedError: another process is updating the gallery.

        Example:
            gallery.remove([hits[0].id])
        """
        from v2e.gallery.ingest.deletion import remove_sightings

        self._reader = GalleryReader(self.directory)  # releases memory-mapped files, which Windows cannot delete
        return remove_sightings(self.directory, ids, source, before, missing, dry_run, include_estimated)

    def _create_scorer(self, description: Description) -> DescriptionScorer:
        if self.supports_text:
            from v2e.inference.backends.text_model import load_text_encoder

            assert self._pretrained_name is not None
            return TextScorer(description, load_text_encoder(self._pretrained_name, self.device))
        with self._reader.open_snapshot() as snapshot:
            classifier = require_attribute_classifier(snapshot.attribute_classifier, self.directory)
        return AttributeScorer(description, classifier)

    def _create_context(self, negative_sightings: Sequence[Sighting]) -> SearchContext:
        return SearchContext(
            is_synthetic=self.is_synthetic,
            get_thumbnail=self._reader.get_thumbnail,
            negative_sightings=negative_sightings,
        )

    def _run_queries(
        self,
        queries: Sequence[ImageQuery],
        options: SearchOptions,
        description: Description | None = None,
        negative_sightings: Sequence[Sighting] = (),
    ) -> list[SearchResult[Hit]]:
        context = self._create_context(negative_sightings)
        scorer = None if description is None else self._create_scorer(description)
        is_model_loaded = "model" in vars(self)
        gpu = self.model.get_gpu() if is_model_loaded else None
        results = []
        for batch in batched(queries, QUERIES_PER_TRANSACTION):
            with self._reader.open_snapshot() as snapshot:
                results += search_by_embeddings(snapshot, batch, options, context, gpu, scorer)
        return results
