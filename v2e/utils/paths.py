"""Resolves and reads user-supplied paths: the datasets root, text files and bundled configs."""

import os
from pathlib import Path, PureWindowsPath

from v2e.errors import FileFormatError, NotFoundError

PathLike = str | os.PathLike[str]
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Holds configs/ and projects/: a directory inside an installed package, or else the root of the repository.
BUNDLE_ROOT = (
    _PACKAGE_DIRECTORY / "_bundled" if (_PACKAGE_DIRECTORY / "_bundled").is_dir() else _PACKAGE_DIRECTORY.parent
)
MAX_TEXT_BYTES = 256 * 2**20


def get_datasets_root() -> Path:
    return Path(os.environ.get("FASTREID_DATASETS", "datasets")).expanduser()


def read_text(path: PathLike, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a UTF-8 file, with or without a byte-order mark and with any line endings."""
    path = Path(path)
    if not os.path.isfile(path):
        raise NotFoundError(f"{path}: no such file.")
    if path.stat().st_size > max_bytes:
        raise FileFormatError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB for this file type.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileFormatError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it with the UTF-8 encoding."
        ) from None


def find_config_file(name: PathLike, child_config: Path | None = None) -> Path:
    """Resolve `name` against the directory of `child_config`, or the working directory, and then `BUNDLE_ROOT`."""
    relative_path = Path(os.path.expanduser(str(name).replace("\\", "/")))
    local_path = child_config.parent / relative_path if child_config else relative_path
    for candidate in (local_path, BUNDLE_ROOT / relative_path):
        if os.path.isfile(candidate):
            return candidate
    subject = f"{child_config}: its _BASE_" if child_config else "Config file"
    raise NotFoundError(f"{subject} {name} was not found. Specify a bundled config by its path in the repository.")


def redact_path(text: str) -> str:
    """Reduce an absolute, home or parent-relative path to its base name: directories reveal the host and the user."""
    path = PureWindowsPath(text)  # accepts both path separators
    return (path.name or text) if path.root or text.startswith(("~/", "~\\", "../", "..\\")) else text
