"""The statistics of a gallery, which `Gallery.info` returns and `v2e info` prints."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from v2e.gallery.search.match_decision import MatchClassifier
from v2e.gallery.search.snapshot import GallerySnapshot
from v2e.gallery.storage.schema import NO_CAMERA
from v2e.io.recording_time import TimeSource
from v2e.io.serializer import Serializer
from v2e.utils.plurals import format_count
from v2e.utils.timestamps import format_video_offset, to_local_datetime

MAX_PRINTED_SOURCES = 20


@dataclass(frozen=True, kw_only=True)
class GallerySummary:
    """The statistics of a gallery. `print` shows them as tables.

    Attributes:
        format_version: the version of the gallery's file format.
        model: the file name of the gallery's model copy, or the name of its pretrained model.
        sighting_count: the number of sightings.
        image_count: the number of images, including the crops of video tracks.
        removed_image_count: the number of removed images, which indexing does not add again.
        cameras: for each camera, its "name", its number of "sightings", their "first" and "last" time, and how many
            have "estimated_times", which are guessed from a file's modification time.
        sources: the number of sightings by source path.
        videos: for each video path, its "seconds_read", whether the scan "is_finished", and its "problems".
        is_adapted: whether the camera adaptation has been fitted and is applied.
        threshold: the distance threshold for one pair at a 1% false match rate, if the gallery has one.
        threshold_description: one sentence on how `threshold` was measured, or why there is none.
    """

    format_version: int
    model: str
    sighting_count: int
    image_count: int
    removed_image_count: int
    cameras: list[dict[str, Any]]
    sources: dict[str, int]
    videos: dict[str, dict[str, Any]]
    is_adapted: bool
    threshold: float | None
    threshold_description: str

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `v2e info` prints."""
        return deepcopy(SUMMARY_SERIALIZER.to_dict(self))

    def __str__(self) -> str:
        lines = [
            f"{format_count(self.sighting_count, 'sighting')} of {format_count(self.image_count, 'image')}. "
            f"Format {self.format_version}, {self.model}.",
            f"It has {'' if self.is_adapted else 'not '}adapted to its cameras. {self.threshold_description}",
        ]
        if self.removed_image_count:
            lines.append(f"Removed images that indexing excludes: {self.removed_image_count:,}.")
        for path, video in self.videos.items():
            if not video["is_finished"]:
                offset = format_video_offset(video["seconds_read"])
                lines.append(f"{path} was read up to {offset}. Index it again to resume.")
            lines += video["problems"]
        return "\n\n".join(["\n".join(lines), *self._format_tables()])

    def _format_tables(self) -> list[str]:
        from tabulate import tabulate

        camera_rows = [
            [
                camera["name"] or "(none)",
                f"{camera['sightings']:,}",
                *(camera[key][:19].replace("T", " ") for key in ("first", "last")),
                f"{camera['estimated_times']:,} estimated" if camera["estimated_times"] else "",
            ]
            for camera in self.cameras
        ]
        source_rows = [[path, f"{count:,}"] for path, count in list(self.sources.items())[:MAX_PRINTED_SOURCES]]
        omitted_count = len(self.sources) - len(source_rows)
        if omitted_count:
            source_rows.append([f"and {omitted_count:,} more, which the JSON output lists", ""])
        camera_header = ["Camera", "Sightings", "First", "Last", "Times"]
        if not any(row[-1] for row in camera_rows):
            camera_header, camera_rows = camera_header[:-1], [row[:-1] for row in camera_rows]
        tables = [(camera_rows, camera_header), (source_rows, ["Source", "Sightings"])]
        return [
            tabulate(rows, header, disable_numparse=True, colalign=["left", "right"]) for rows, header in tables if rows
        ]


SUMMARY_SERIALIZER = Serializer(
    GallerySummary,
    format_version="format_version",
    model="model",
    sighting_count="sightings",
    image_count="pictures",
    removed_image_count="removed_pictures",
    cameras="cameras",
    sources="sources",
    videos="videos",
    is_adapted="is_adapted",
    threshold="threshold",
    threshold_description="about_threshold",
)


def summarize_gallery(snapshot: GallerySnapshot) -> GallerySummary:
    """Return the statistics of `snapshot`."""
    store = snapshot.store
    sighting_count = store.count_sightings()
    classifier = MatchClassifier.from_snapshot(snapshot, sighting_count)
    videos = store.get_videos()
    sighting_counts_by_source = dict.fromkeys(videos, 0) | store.count_sightings_by_source()
    return GallerySummary(
        format_version=store.format_version,
        model=store.metadata.model_name,
        sighting_count=sighting_count,
        image_count=store.metadata.image_count,
        removed_image_count=store.tombstones.count_images(),
        cameras=_summarize_cameras(snapshot),
        sources=dict(sorted(sighting_counts_by_source.items())),
        videos={
            path: {"seconds_read": video.seconds_read, "is_finished": video.is_finished, "problems": video.problems}
            for path, video in videos.items()
        },
        is_adapted=snapshot.adaptation.is_adapted,
        threshold=None if classifier.no_decision_reason else classifier.pair_threshold,
        threshold_description=_describe_threshold(classifier),
    )


def _summarize_cameras(snapshot: GallerySnapshot) -> list[dict[str, Any]]:
    index = snapshot.index
    estimated_counts = snapshot.store.camera_settings.labels.count_sightings_by_camera(TimeSource.MTIME)
    cameras = []
    for name, camera_id in [*sorted(snapshot.camera_ids.items()), (None, NO_CAMERA)]:
        mask = index.is_live & (index.camera_ids == camera_id)
        if mask.any():
            cameras.append(
                {
                    "name": name,
                    "sightings": int(np.count_nonzero(mask)),
                    "first": to_local_datetime(index.start_times[mask].min()).isoformat(),
                    "last": to_local_datetime(index.end_times[mask].max()).isoformat(),
                    "estimated_times": estimated_counts.get(camera_id, 0),
                }
            )
    return cameras


def _describe_threshold(classifier: MatchClassifier) -> str:
    if classifier.no_decision_reason:
        return f"No verdicts: {classifier.no_decision_reason}."
    identities = f"about {classifier.identity_count:,} people in " if classifier.identity_count else ""
    return (
        f"1% of pairs of different people are closer than {classifier.pair_threshold:.3f}, "
        f"measured on {identities}{classifier.threshold_source}."
    )
