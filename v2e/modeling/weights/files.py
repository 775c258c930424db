"""Reads weight files without executing code from them."""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from v2e.errors import FileFormatError, NotFoundError
from v2e.utils.paths import PathLike

# fast-reid stores NumPy scalars with the weights. NumPy 1 pickled them under another module name.
_NUMPY_CONSTRUCTORS = [np._core.multiarray.scalar, np._core.multiarray._reconstruct]  # type: ignore[attr-defined]
_SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    bytes,
    *_NUMPY_CONSTRUCTORS,
    *((constructor, f"numpy.core.multiarray.{constructor.__name__}") for constructor in _NUMPY_CONSTRUCTORS),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?SUMm" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]),
]


def read_weight_file(path: PathLike) -> dict[str, Any]:
    """Return the content of a safetensors or torch file, on the CPU.

    Raises:
        NotFoundError: if `path` is not a file.
        FileFormatError: if the file is corrupt or does not contain a dict, or if loading it would execute code.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise NotFoundError(f"The weights file {path} does not exist.")
    if _has_tar_header(path):
        raise FileFormatError(
            f"{path} is in torch's legacy tar format, which cannot be read safely. For torchvision's ResNets, leave "
            "MODEL.BACKBONE.PRETRAIN_PATH empty: the same weights are then downloaded from the hub."
        )
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        type_match = re.search(r"GLOBAL (\S+)|but got <class '(\S+)'>", str(error))
        if type_match:
            raise FileFormatError(
                f"{path} contains a {type_match[1] or type_match[2]}, and loading it would execute code. If you trust "
                "the file, open it with torch.load(..., weights_only=False) and save only its weights."
            ) from None
        raise FileFormatError(
            f"{path} is not a plain weights file: it is corrupt, or loading it would execute code."
        ) from None
    except Exception as error:  # torch raises many exception types for a corrupt file
        raise FileFormatError(f"{path} is truncated or is not a weights file ({type(error).__name__}).") from None
    if not isinstance(content, dict):
        raise FileFormatError(f"{path} contains a {type(content).__name__}, not a state dict.")
    return content


def _has_tar_header(path: Path) -> bool:
    """Check the POSIX magic at offset 257. tarfile.is_tarfile also accepts a zero-filled file."""
    with path.open("rb") as file:
        file.seek(257)
        return file.read(6) in (b"ustar\0", b"ustar ")


def extract_state_dict(content: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Return the tensors of `content`, without the wrapper keys of training scripts and DDP's `module.` prefix."""
    for wrapper_key in ("model", "state_dict", "teacher"):
        if isinstance(content.get(wrapper_key), dict):
            content = content[wrapper_key]
    return {
        str(key).removeprefix("module."): torch.as_tensor(value)
        for key, value in content.items()
        if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "bif")
    }


def find_missing_keys(module: torch.nn.Module, weights: dict[str, torch.Tensor]) -> list[str]:
    """Return the state-dict keys of `module` that `weights` lacks or has with another shape."""
    return [
        key
        for key, tensor in module.state_dict().items()
        if not key.endswith("num_batches_tracked") and (key not in weights or weights[key].shape != tensor.shape)
    ]
