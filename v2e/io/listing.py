"""Lists the files of a directory tree by extension, and reports what it excludes."""

import os
from collections.abc import Callable
from typing import NamedTuple

from v2e.utils.paths import PathLike

# Lowercase names that Synology, QNAP, TerraMaster, Buffalo, Windows, macOS and Linux create. Others start with a dot.
_REASON_BY_SYSTEM_NAME = {
    **dict.fromkeys(("@eadir", "@__thumb", "__thumb", "@thumb", "@thumbnails", "@transcode"), "thumbnail cache"),
    **dict.fromkeys(
        ("#recycle", "@recycle", "$recycle.bin", "recycler", "network recycle bin", "network trash folder", "trashbox"),
        "recycle bin",
    ),
    **dict.fromkeys(("#snapshot", "@recently-snapshot", "@sharesnap", "~snapshot"), "file system snapshot"),
    **dict.fromkeys(("__macosx", "@tmp", "system volume information", "lost+found"), "system directory"),
}
UNSUPPORTED_TYPE_REASON = "unsupported file type"


class DirectoryListing(NamedTuple):
    paths: list[str]  # sorted
    ignored: dict[str, str]  # the reason, by path, for each excluded file or directory


def get_ignore_reason(name: str) -> str | None:
    """Return why a file or directory called `name` is not the user's data, or None if it may be."""
    return "hidden" if name.startswith(".") else _REASON_BY_SYSTEM_NAME.get(name.lower())


def list_files(
    directory: PathLike, extensions: tuple[str, ...], on_error: Callable[[OSError], None]
) -> DirectoryListing:
    """List the files under `directory` whose lowercase names end in one of `extensions`.

    Symlinks to directories are followed, and each directory is visited once. If one cannot be listed, the `OSError`
    is passed to `on_error`.
    """
    paths = []
    ignored: dict[str, str] = {}
    visited_directories = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True, onerror=on_error):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        prefix = os.path.join(parent, "")
        ignored |= {prefix + name: reason for name in subdirectories if (reason := get_ignore_reason(name))}
        subdirectories[:] = sorted(name for name in subdirectories if prefix + name not in ignored)
        for name in names:
            if name.lower().endswith(extensions) and not name.startswith("."):
                paths.append(prefix + name)
            else:
                ignored[prefix + name] = get_ignore_reason(name) or UNSUPPORTED_TYPE_REASON
    return DirectoryListing(sorted(paths), dict(sorted(ignored.items())))
