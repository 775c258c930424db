"""An exported model, run by ONNX Runtime. Imports no torch."""

import base64
import json
import logging
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from v2e.checkpoints.metadata import Metadata
from v2e.errors import FileFormatError, InvalidArgumentError, ModelError, NotFoundError, V2EError
from v2e.inference.migrations import migrate_export_metadata
from v2e.inference.model import Model
from v2e.io.files import atomic_write
from v2e.io.format_version import validate_format_version
from v2e.utils.optional_imports import import_optional

logger = logging.getLogger(__name__)
CUDA_PROVIDER = "CUDAExecutionProvider"
FORMAT_VERSION = 1
METADATA_KEY = "v2e"
INPUT_NAME = "pixels"
OUTPUT_NAME = "vectors"


class ProviderUnavailableError(V2EError):
    """ONNX Runtime cannot use the requested GPU."""


def open_session(content: bytes, device: str | None = None) -> Any:
    """Return an inference session, on a GPU if possible. An explicitly requested GPU never falls back to the CPU."""
    runtime = import_optional("onnxruntime")
    if device is not None and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise InvalidArgumentError(f"`device` must be cpu, cuda or cuda:N, got {device!r}.")
    requires_gpu = device not in (None, "cpu")
    tries_gpu = device != "cpu" and CUDA_PROVIDER in runtime.get_available_providers()
    if requires_gpu and not tries_gpu:
        raise ProviderUnavailableError(
            f"`device` is {device}, but this ONNX Runtime has no GPU support. "
            "Replace onnxruntime with onnxruntime-gpu, or use cpu."
        )
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    # Idle worker threads would otherwise busy-wait on the cores that decode the next batch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if tries_gpu:
        providers.insert(0, (CUDA_PROVIDER, {"device_id": int((device or "").partition(":")[2] or 0)}))
    with redirect_stdout(sys.stderr):  # ONNX Runtime prints its warnings, and stdout may be JSON
        if tries_gpu:
            runtime.preload_dlls()  # finds the CUDA libraries that pip installed, without importing torch
        session = runtime.InferenceSession(content, options, providers)
    if tries_gpu and CUDA_PROVIDER not in session.get_providers():
        message = (
            'ONNX Runtime could not start on the GPU. Install its libraries: pip install "onnxruntime-gpu[cuda,cudnn]".'
        )
        if requires_gpu:
            raise ProviderUnavailableError(f"{message} Or set `device` to cpu.")
        logger.warning(f"Using the CPU. {message}")
    return session


class OnnxModel(Model):
    def __init__(self, path: Path, device: str | None = None) -> None:
        if not path.is_file():
            raise NotFoundError(f"The weights file {path} does not exist.")
        self.path = path
        try:
            self.session = open_session(path.read_bytes(), device)
            self.export_metadata = json.loads(self.session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        except V2EError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise FileFormatError(
                f"{path} is corrupt or was not written by `v2e export` ({type(error).__name__})."
            ) from None
        tracker = self.export_metadata.get("tracker")
        if tracker:
            raise ModelError(f"{path} was exported for {tracker}. For v2e, export the model again without a tracker.")
        validate_format_version(self.export_metadata.get("format_version"), FORMAT_VERSION, "export", path)
        self.input_size = self.session.get_inputs()[0].shape[1:3]
        self.metadata = Metadata.from_stored(migrate_export_metadata(self.export_metadata), base64.b64decode, path)

    @property
    def fingerprint(self) -> str:
        return self.export_metadata["fingerprint"]

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        batch_size = self.export_metadata["batch_size"]
        batches = (pixels[start : start + batch_size] for start in range(0, len(pixels), batch_size))
        return np.concatenate([self.session.run([OUTPUT_NAME], {INPUT_NAME: batch})[0] for batch in batches])

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(self.path.read_bytes())
