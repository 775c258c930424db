"""Validates the format version of a stored file."""

from v2e.errors import FileFormatError


def validate_format_version(version: object, latest_version: int, kind: str, source: object) -> int:
    """Return `version` if it is an integer from 1 to `latest_version`. `kind` and `source` name the file in errors."""
    if type(version) is not int or version < 1:
        raise FileFormatError(f"{source} is corrupt: {version!r} is not a valid {kind} format version.")
    if version > latest_version:
        raise FileFormatError(
            f"{source} is newer than this v2e ({kind} format {version}, not {latest_version}). Upgrade v2e to open it."
        )
    return version
