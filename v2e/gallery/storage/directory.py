"""The layout of a gallery's directory, and its manifest file."""

import json
import os
import re
from pathlib import Path
from typing import Any

from v2e.errors import FileFormatError, InvalidArgumentError, NotFoundError, format_truncated_list
from v2e.io.files import write_json
from v2e.io.format_version import validate_format_version
from v2e.io.images import is_ignored_name
from v2e.utils.paths import PathLike, read_text

FORMAT_VERSION = 3
MANIFEST_FILE = "gallery.json"
DATABASE_FILE = "gallery.sqlite"
MODEL_FILE_PATTERN = re.compile(r"model-[0-9a-f]{32}\.(pth|onnx)")
SYSTEM_FILE_NAMES = ("lost+found", "Thumbs.db", "desktop.ini")


def resolve_directory(directory: PathLike) -> Path:
    return Path(directory).expanduser().resolve()


def is_gallery(directory: PathLike) -> bool:
    return os.path.isfile(os.path.join(directory, MANIFEST_FILE))


def is_initialized_gallery(directory: Path) -> bool:
    """Return whether `directory` is a gallery whose database has been created."""
    return is_gallery(directory) and not read_manifest(directory).get("unfinished")


def create_corruption_error(directory: Path, reason: object) -> FileFormatError:
    return FileFormatError(f"The gallery {directory} is corrupt ({reason}). Index its sources into a new directory.")


def read_manifest(directory: Path) -> dict[str, Any]:
    if not is_gallery(directory):
        raise NotFoundError(f"{directory} is not a gallery: it has no {MANIFEST_FILE}. Create one with `v2e index`.")
    try:
        manifest = json.loads(read_text(directory / MANIFEST_FILE))
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise create_corruption_error(directory, f"{MANIFEST_FILE}: {error}") from None
    validate_format_version(version, FORMAT_VERSION, "gallery", directory)
    return manifest


def read_initialized_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest, or raise `NotFoundError` if the gallery's database has not been created yet."""
    manifest = read_manifest(directory)
    if manifest.get("unfinished"):
        raise NotFoundError(f"The gallery {directory} has no database yet. Run `v2e index` on it.")
    return manifest


def write_manifest(directory: Path, **fields: Any) -> None:
    write_json(directory / MANIFEST_FILE, {"format_version": FORMAT_VERSION, **fields})


def validate_output_directory(directory: Path) -> None:
    """Raise `InvalidArgumentError` unless `directory` is a gallery, is empty, or does not exist."""
    if not directory.exists() or is_gallery(directory):
        return
    if not directory.is_dir():
        raise InvalidArgumentError(f"Output directory {directory} is a file. Pass an empty or new directory.")
    names = [name for name in sorted(os.listdir(directory)) if not (is_ignored_name(name) or name in SYSTEM_FILE_NAMES)]
    if names:
        raise InvalidArgumentError(
            f"Output directory {directory} is not empty ({format_truncated_list(names, 3)}) and has no "
            f"{MANIFEST_FILE}. Pass an empty or new directory."
        )
