"""The exceptions that v2e raises for invalid input, and helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class V2EError(ValueError):
    """The base class of all errors that a user can correct. Commands print the message without a traceback.

    A message names a Python parameter in backticks, such as `fps`. The command line prints its flag instead.
    """


class InvalidArgumentError(V2EError):
    """An argument has an invalid value, or conflicts with another argument."""


class ConfigError(V2EError):
    """A config file or a config key is invalid, or has no effect."""


class NotFoundError(V2EError):
    """A file, a directory or a record does not exist."""


class FileFormatError(V2EError):
    """A file is corrupt, or is not in a supported format."""


class DatasetError(V2EError):
    """A dataset is incomplete, inconsistent, or unsuitable for the operation."""


class ModelError(V2EError):
    """A model or its weights are incompatible with the config, the gallery or the operation."""


class DownloadError(V2EError):
    """A file could not be downloaded."""


def format_truncated_list(values: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` of `values`, separated by commas, and the number of the others."""
    texts = [str(value) for value in values]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def create_unknown_name_error(
    kind: str,
    name: object,
    valid_names: Iterable[str],
    hint: str = "",
    error_type: type[V2EError] = InvalidArgumentError,
) -> V2EError:
    """Return the error for a `name` that is not in `valid_names`.

    Args:
        kind: what `name` should name, such as "backbone".
        name: the invalid name.
        valid_names: the valid names. The message suggests the closest one, if any is close.
        hint: the advice if none is close. By default, the message lists `valid_names`.
        error_type: the class of the error.
    """
    name_by_lowercase = {valid_name.lower(): valid_name for valid_name in sorted(valid_names)}
    close_matches = get_close_matches(str(name).lower(), name_by_lowercase, n=1)
    if close_matches:
        hint = f"Did you mean {name_by_lowercase[close_matches[0]]!r}?"
    elif not hint:
        hint = f"Choose from: {format_truncated_list(name_by_lowercase.values(), 30)}."
    return error_type(f"Unknown {kind} {name!r}. {hint}")
