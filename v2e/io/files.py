"""Atomic file writes and directory locks. After a crash, the previous version of a file is intact."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from v2e.errors import InvalidArgumentError, V2EError
from v2e.utils.paths import PathLike

TEMPORARY_FILE_PATTERN = re.compile(r"\..+\.(pth|onnx|json|yaml|csv|html|png|np[yz]|faiss|mp4|txt)\.[0-9]+\.partial")
# Directories in which a mount point is created for a disk, and deleted again when the disk is unmounted.
AUTOMOUNT_PARENT_PATTERN = re.compile(r"/Volumes|/mnt|(/run)?/media(/[^/]+)?|/run/user/[0-9]+/gvfs")


class DirectoryLockedError(V2EError):
    """Another process holds the lock of a directory."""


class WriteError(V2EError):
    """A file could not be written."""


def validate_output_path(path: PathLike, kind: str = "", is_same_kind: Callable[[Path], bool] = lambda _: True) -> None:
    """Reject an output `path` that would overwrite anything but an earlier output, such as weights or a device.

    Args:
        path: the output file.
        kind: the type of the output, for the error message, such as "an HTML page".
        is_same_kind: returns whether an existing, non-empty file has that type.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InvalidArgumentError(f"{path} is a directory or a device, not a file. Choose another output path.")
    if path.exists() and path.stat().st_size and not is_same_kind(path):
        raise InvalidArgumentError(
            f"{path} exists and is not {kind}, so it was not overwritten. Choose another output path."
        )


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a temporary file in the directory of `path`, which replaces `path` once it is synced to disk."""
    validate_output_path(path)
    path = Path(path).resolve()  # replace a symlink's target, not the symlink
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise WriteError(f"Could not write {path}: {error.strerror or error}. Any earlier version is intact.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def write_json(path: PathLike, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


@contextmanager
def lock_directory(directory: PathLike) -> Iterator[None]:
    """Create and lock `directory`, and delete stale temporary files. The OS releases the lock if the process dies."""
    from filelock import FileLock, Timeout

    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise DirectoryLockedError(
            f"Another process is writing to {directory}. Wait for it to finish, or choose another directory."
        ) from None
    with lock:
        for stale_path in directory.glob(".*.partial"):
            if TEMPORARY_FILE_PATTERN.fullmatch(stale_path.name):
                stale_path.unlink()
        yield


def may_be_unmounted(directory: str) -> bool:
    """Return whether the files of `directory` may be absent only because its disk is unmounted or unreachable.

    That is the case if `directory`, or else its nearest existing ancestor, is empty or unreadable, or if that ancestor
    holds automatic mount points.
    """
    path = Path(directory)
    existing_path = next((ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor)), None)
    if existing_path is None:  # a drive or a share of Windows
        return True
    if existing_path != path and AUTOMOUNT_PARENT_PATTERN.fullmatch(existing_path.as_posix()):
        return not os.path.ismount(existing_path)
    try:
        with os.scandir(existing_path) as entries:
            return next(entries, None) is None
    except OSError:
        return True
