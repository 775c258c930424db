"""Locates pretrained weights on disk, on the Hugging Face hub or at a URL."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch

from v2e.io.hub import HubRepository, translate_download_errors

ORIGINAL_VIT_REPOSITORY = "google/vit-base-patch16-224"
# The pretrained weights of V2E and V2E+. timm's copies are equal to those in their authors' repositories.
ORIGINAL_REPOSITORY_BY_TIMM_NAME = {
    "vit_base_patch16_224.orig_in21k_ft_in1k": ORIGINAL_VIT_REPOSITORY,
    "vit_base_patch16_siglip_224.v2_webli": "google/siglip2-base-patch16-224",
}
SAFETENSORS_FILE = "model.safetensors"
PYTORCH_FILE = "pytorch_model.bin"
TRANSFORMERS_CONFIG_FILES = ("config.json", "preprocessor_config.json")
WEIGHT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors", ".tar", ".pkl", ".ckpt", ".npz")
DOWNLOAD_ADVICE = (
    "Download them on another machine and set MODEL.BACKBONE.PRETRAIN_PATH to the file, "
    "or set MODEL.BACKBONE.PRETRAIN False."
)


def resolve_weights_path(source: str) -> Path:
    """Return the local weights file for `source`: a file, a saved model's directory, or a hub repository."""
    path = Path(source).expanduser()
    if path.is_dir():
        candidate_paths = [path / SAFETENSORS_FILE, path / PYTORCH_FILE]
        return next(filter(Path.is_file, candidate_paths), candidate_paths[0])
    repository_name = source.removeprefix("hf-hub:")
    is_local = path.exists() or path.parent.is_dir() or path.suffix in WEIGHT_SUFFIXES
    if is_local or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository_name):
        return path
    config_files = () if repository_name.startswith("timm/") else TRANSFORMERS_CONFIG_FILES
    return download_hub_weights(repository_name, optional_file_names=config_files)


def download_hub_weights(
    repository_name: str, file_name: str = SAFETENSORS_FILE, optional_file_names: Sequence[str] = ()
) -> Path:
    """Return the cached path of `file_name`. Those of `optional_file_names` that exist get the same directory."""
    fallback_file_name = PYTORCH_FILE if file_name == SAFETENSORS_FILE else None
    repository = HubRepository(repository_name)
    return repository.download_file(file_name, DOWNLOAD_ADVICE, fallback_file_name, optional_file_names)


def download_url_weights(url: str) -> Path:
    """Return the path of the file at `url` in torch's checkpoint cache, after downloading it if necessary."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with translate_download_errors(url, DOWNLOAD_ADVICE):
            torch.hub.download_url_to_file(url, str(path))
    return path
