"""The messages of failed downloads, with a mock of the hub's client."""

from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors

from v2e.errors import DownloadError
from v2e.io import hub
from v2e.video.detection.detector import Detector


def create_http_error(error_class, status):
    response = SimpleNamespace(status_code=status, headers={}, request=None, url="owner/model/resolve/main/config.json")
    return error_class("message", response=response)


def wrap_error(cause):
    error = errors.LocalEntryNotFoundError("check your connection")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (create_http_error(errors.RepositoryNotFoundError, 401), "HTTP 401.*private or does not exist.*HF_TOKEN"),
        (create_http_error(errors.GatedRepoError, 401), "access is restricted"),
        (create_http_error(errors.RepositoryNotFoundError, 404), r"repository does not exist \(HTTP 404"),
        (create_http_error(errors.RemoteEntryNotFoundError, 404), "has no file config.json"),
        (wrap_error(create_http_error(errors.HfHubHTTPError, 429)), "HTTP 429.*Retry"),
        (errors.HFValidationError("message"), "not a valid repository name"),
        (wrap_error(ConnectionError()), "a machine with a network"),
    ],
)
def test_failed_detector_download_names_its_cause(error, expected, monkeypatch):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(hub, "_is_cached", lambda _: True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_error)
    with pytest.raises(DownloadError, match=expected) as caught:
        Detector("owner/model")
    assert ("network" in str(caught.value)) == ("network" in expected)


@pytest.mark.parametrize("name", ["owner/two--dashes", "owner/model.", "owner/" + "x" * 200])
def test_invalid_detector_name_is_rejected_without_request(name, monkeypatch):
    monkeypatch.setattr(hub, "translate_download_errors", None)
    with pytest.raises(DownloadError, match="not a valid repository name"):
        Detector(name)
