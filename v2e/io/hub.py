"""Downloads files from the Hugging Face hub. Without a network, a download fails immediately with one message."""

import errno
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from v2e.errors import DownloadError

logger = logging.getLogger(__name__)
MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000  # epoll's limit, beyond which the hub's client raises OverflowError
LOGIN_ADVICE = "authenticate with `hf auth login` or HF_TOKEN."
NETWORK_ADVICE = "Run the same command on a machine with a network, and copy its hub cache to this machine."


@dataclass(frozen=True)
class HubRepository:
    """One revision of a model repository. `size_megabytes` and `license` are shown before a download."""

    name: str
    revision: str = "main"
    size_megabytes: int | None = None
    license: str | None = None

    def find_cached_file(self, file_name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        try:
            path = try_to_load_from_cache(self.name, file_name, revision=self.revision)
        except HFValidationError as error:
            raise DownloadError(f"{self.name!r} is not a valid repository name. {error}") from None
        return Path(path) if isinstance(path, str) else None

    def download_files(self, file_names: Sequence[str]) -> Path:
        """Download those of `file_names` that are not cached, and return their directory.

        If all are cached, no request is sent.
        """
        from huggingface_hub import constants

        path_by_name = {name: self.find_cached_file(name) for name in file_names}
        missing_names = [name for name, path in path_by_name.items() if path is None]
        if missing_names:
            details = f" ({self.size_megabytes:,} MB in total, {self.license} license)" if self.size_megabytes else ""
            level = logging.INFO if logger.hasHandlers() else logging.WARNING  # visible without logging configuration
            logger.log(
                level, f"Downloading {', '.join(missing_names)} of {self.name}{details} into {constants.HF_HUB_CACHE}"
            )
            with translate_download_errors(self.name, "", self.name):
                path_by_name |= {name: self._request_file(name) for name in missing_names}
        return Path(path_by_name[file_names[0]] or "").parent

    def download_file(
        self,
        file_name: str,
        advice: str,
        fallback_file_name: str | None = None,
        optional_file_names: Sequence[str] = (),
    ) -> Path:
        """Download one file and return its path. A cached copy is revalidated if the hub is reachable.

        Args:
            file_name: the file's path in the repository.
            advice: the last sentence of the error message, which says how to continue without the download.
            fallback_file_name: downloaded instead, if the repository has no `file_name`.
            optional_file_names: downloaded into the same directory, if the repository has them.
        """
        from huggingface_hub.errors import EntryNotFoundError

        with translate_download_errors(f"{self.name}/{file_name}", advice, self.name):
            try:
                path = self._request_file(file_name)
            except EntryNotFoundError:
                if fallback_file_name is None:
                    raise
                path = self._request_file(fallback_file_name)
            for optional_name in optional_file_names:
                with suppress(EntryNotFoundError):
                    self._request_file(optional_name)
        return path

    def _request_file(self, file_name: str) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, file_name, revision=self.revision))


@contextmanager
def translate_download_errors(name: str, advice: str, repository_name: str | None = None) -> Iterator[None]:
    """Convert network and file errors to a `DownloadError` with the weights' `name`, the cause and `advice`.

    If `repository_name` has no cached files, first check that the hub is reachable.
    """
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        if repository_name and not _is_cached(repository_name):
            # The hub's client would retry each file for 30 seconds. Any HTTP response shows that the hub is reachable.
            with suppress(HfHubHTTPError):
                get_hf_file_metadata(hf_hub_url(repository_name, "config.json"), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        yield
    except Exception as error:
        is_hub_error = isinstance(error, (EntryNotFoundError, HFValidationError))
        if not (is_hub_error or isinstance(error, OSError) or type(error).__module__.startswith("http")):
            raise
        cause = _describe_cause(error)
        details = f": {cause} {advice}" if cause else f" ({type(error).__name__}). {advice or NETWORK_ADVICE}"
        raise DownloadError(f"Could not download the pretrained weights {name}{details}".rstrip()) from None


def _describe_cause(error: BaseException) -> str | None:
    """Return the cause of `error` and its remedy, or None if the hub was not reached."""
    from huggingface_hub.errors import (
        GatedRepoError,
        HFValidationError,
        RemoteEntryNotFoundError,
        RevisionNotFoundError,
    )

    if isinstance(error, HFValidationError):
        return "that is not a valid repository name."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return f"the hub cache is not writable ({error.strerror}). Set HF_HUB_CACHE to another directory."
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None:  # the hub's client wraps some HTTP errors in one that reports a missing connection
        return _describe_cause(error.__cause__) if error.__cause__ else None
    if isinstance(error, GatedRepoError) or status == HTTPStatus.FORBIDDEN:
        return f"access is restricted (HTTP {status}). Request it on the model's page, and {LOGIN_ADVICE}"
    if status == HTTPStatus.UNAUTHORIZED:
        return (
            "the hub refused access (HTTP 401): the repository is private or does not exist, or the token is invalid. "
            f"Check the name, or {LOGIN_ADVICE}"
        )
    if isinstance(error, RemoteEntryNotFoundError):
        file_name = str(error.response.url).rpartition("/")[2]
        return f"the repository has no file {file_name} (HTTP {status})."
    if isinstance(error, RevisionNotFoundError):
        return f"the revision does not exist (HTTP {status})."
    if status == HTTPStatus.NOT_FOUND:
        return "the repository does not exist (HTTP 404). Check the name."
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"the hub is unavailable or limits requests (HTTP {status}). Retry later."
    return f"the hub rejected the request (HTTP {status})."


def _is_cached(repository_name: str) -> bool:
    from huggingface_hub import constants

    return any(Path(constants.HF_HUB_CACHE, f"models--{repository_name.replace('/', '--')}").glob("snapshots/*/*"))
