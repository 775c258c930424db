"""Migrates galleries of formats 1 and 2. No image is embedded again, and sightings keep their ids."""

import os
import re
import sqlite3
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.errors import V2EError
from v2e.gallery.storage.directory import MANIFEST_FILE, create_corruption_error
from v2e.gallery.storage.entries import (
    FileSignature,
    ImageEntry,
    ImageFeatures,
    SourceKind,
    SourceManifest,
    compute_content_key,
    convert_digest_to_key,
)
from v2e.gallery.storage.schema import FORMAT_3_UPGRADE, HAS_FORMAT_3_QUERY
from v2e.gallery.storage.writer import GalleryWriter
from v2e.io.camera_inference import infer_camera_from_path
from v2e.io.images import UnreadableImageError, encode_thumbnail, open_rgb

FORMAT_1_FILE_PATTERN = re.compile(
    r"(vectors|pictures|index|model|recogniser|attributes)-[0-9a-f]{16,32}\.(npy|npz|faiss|pth|onnx)"
)
# Also matches the files that a failed format-1 update left behind, since they contain embeddings too.
OBSOLETE_FILE_PATTERN = re.compile(
    r"(vectors|attributes)-[0-9a-f]{16}\.npy|pictures-[0-9a-f]{16}\.npz|index-[0-9a-f]{16}\.faiss"
    r"|recogniser-[0-9a-f]{32}\.npz"
)
PATH_SAMPLE_SIZE = 16


@dataclass(frozen=True, kw_only=True)
class Format1Files:
    """The content of a format-1 gallery's files. Each array has one row per image."""

    metadata: dict[str, Any]  # by `GalleryMetadata` field name
    attribute_classifier: AttributeClassifier | None
    paths: list[str]
    file_signatures: np.ndarray
    embeddings: np.ndarray

    def iterate_entries(self) -> Iterator[ImageEntry]:
        for path, (size, mtime_ns, ctime_ns, digest) in zip(self.paths, self.file_signatures.tolist()):
            file_signature = FileSignature(size, mtime_ns, ctime_ns)
            yield ImageEntry(
                path, time=mtime_ns / 1e9, file_signature=file_signature, key=convert_digest_to_key(digest)
            )


def migrate_format_2(connection: sqlite3.Connection) -> None:
    """Upgrade the database in one transaction, unless an update that was killed before its manifest already has."""
    if connection.execute(HAS_FORMAT_3_QUERY).fetchall():
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for statement in FORMAT_3_UPGRADE.split(";"):
            connection.execute(statement)


def migrate_format_1(writer: GalleryWriter, manifest: dict[str, Any], progress: bool) -> None:
    """Fill a format-1 gallery's new database, and record which files `delete_format_1_files` may delete."""

    def create_thumbnail(entry: ImageEntry) -> bytes:
        return read_thumbnail(entry) or b""

    file_names = [path.name for path in writer.directory.iterdir()]
    writer.update_metadata(format_1_files=list(filter(OBSOLETE_FILE_PATTERN.fullmatch, file_names)))
    convert_format_1(writer, manifest, infer_camera_from_path, create_thumbnail, progress)


def convert_format_1(
    writer: GalleryWriter,
    manifest: dict[str, Any],
    get_camera: Callable[[str], str | None],
    get_thumbnail: Callable[[ImageEntry], bytes],
    progress: bool = False,
) -> None:
    """Copy the format-1 files in `writer.directory` into the empty database of `writer`, without modifying them.

    Each image becomes one sighting, whose id is its row index plus 1. Format 1 has no cameras or thumbnails, so
    `get_camera(path)` and `get_thumbnail(entry)` supply them.

    Raises:
        FileFormatError: a file that `manifest` names is missing or corrupt.
    """
    files = _read_files(writer.directory, manifest)
    rows = zip(files.iterate_entries(), files.embeddings)
    with writer.transaction():
        writer.update_metadata(**files.metadata, image_count=0)
        if files.attribute_classifier is not None:
            writer.save_attribute_classifier(files.attribute_classifier)
        for entry, embedding in tqdm(
            rows, "Migrating", len(files.paths), unit="image", leave=False, disable=None if progress else True
        ):
            entry.camera = get_camera(entry.path)
            source_id = writer.upsert_source(SourceManifest(os.path.dirname(entry.path), SourceKind.FILES, []))
            writer.put_image(entry, source_id, ImageFeatures(embedding, get_thumbnail(entry)))


def delete_format_1_files(writer: GalleryWriter) -> None:
    for name in filter(OBSOLETE_FILE_PATTERN.fullmatch, writer.metadata.format_1_files):
        (writer.directory / name).unlink(missing_ok=True)


def read_thumbnail(entry: ImageEntry) -> bytes | None:
    """Return a JPEG thumbnail of `entry.path`, or None if that file is unreadable or no longer matches `entry.key`."""
    with suppress(OSError, UnreadableImageError):
        content = Path(entry.path).read_bytes()
        if compute_content_key(content) == entry.key:
            return encode_thumbnail(open_rgb(content))
    return None


def _read_files(directory: Path, manifest: dict[str, Any]) -> Format1Files:
    def get_path(role: str) -> Path:
        if not FORMAT_1_FILE_PATTERN.fullmatch(manifest[role]):
            raise ValueError(f"{MANIFEST_FILE} has an invalid file name for {role!r}: {manifest[role]!r}")
        return directory / manifest[role]

    try:
        embeddings = np.load(get_path("vectors"), "r")
        with np.load(get_path("pictures")) as arrays:
            packed_paths = arrays["names"].tobytes()
            end_offsets = arrays["ends"].tolist()
            file_signatures = arrays["stamps"]
        if not len(end_offsets) == len(file_signatures) == len(embeddings):
            raise ValueError(
                f"{len(end_offsets)} paths, {len(file_signatures)} signatures, {len(embeddings)} embeddings"
            )
        classifier = None
        if manifest.get("attributes"):
            classifier = AttributeClassifier.from_bytes(get_path("recogniser").read_bytes(), get_path("recogniser"))
        metadata = {
            "model_name": get_path("model").name,
            "fingerprint": manifest["fingerprint"],
            "is_synthetic": manifest.get("generated_data"),
        }
        relative_paths = [os.fsdecode(packed_paths[start:end]) for start, end in zip([0, *end_offsets], end_offsets)]
        paths = _resolve_paths(relative_paths, [str(directory), manifest["written_in"]])
    except V2EError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise create_corruption_error(directory, error) from None
    return Format1Files(
        metadata=metadata,
        attribute_classifier=classifier,
        paths=paths,
        file_signatures=file_signatures,
        embeddings=embeddings,
    )


def _resolve_paths(relative_paths: list[str], base_directories: list[str]) -> list[str]:
    """Resolve against the base directory where most files exist: a gallery may have moved without its images."""

    def resolve_against(base_directory: str, paths: list[str]) -> list[str]:
        return [os.path.normpath(os.path.join(base_directory, path)) for path in paths]

    sample = relative_paths[:: max(1, len(relative_paths) // PATH_SAMPLE_SIZE)]
    best_directory = max(base_directories, key=lambda base: sum(map(os.path.exists, resolve_against(base, sample))))
    return resolve_against(best_directory, relative_paths)
