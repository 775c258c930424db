"""Loads a pretrained model, a checkpoint or an ONNX export."""

from pathlib import Path

from v2e.errors import NotFoundError, create_unknown_name_error
from v2e.inference.model import Model, is_onnx_path
from v2e.inference.registry import DEFAULT_MODEL, PRETRAINED_MODELS, is_pretrained_name
from v2e.utils.memory import pause_garbage_collection
from v2e.utils.paths import PathLike


@pause_garbage_collection()
def load(weights: PathLike = DEFAULT_MODEL, device: str | None = None, config_file: PathLike | None = None) -> Model:
    """Load a model for inference. An .onnx file is loaded without importing torch.

    Args:
        weights: a name that `v2e models` lists, a checkpoint, or a file that `v2e export` wrote.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if a usable one exists.
        config_file: the config of an upstream fast-reid checkpoint, if its directory has no config.yaml.

    Returns:
        The model, on `device`.

    Raises:
        NotFoundError: if `weights` is neither a pretrained model's name nor an existing file.
        FileFormatError: if the file is corrupt, or is from a newer release.
        ConfigError: if an upstream checkpoint has no config, or the config is invalid.
        ModelError: if the weights do not fit their config, need a plugin, or were exported for a tracker.
        DownloadError: if a pretrained model is not cached and cannot be downloaded.
        InvalidArgumentError: if `device` is invalid.
        DeviceUnavailableError: if `device` is a GPU that cannot be used.

    Example:
        embeddings = v2e.load().embed("crops/")
        trained_model = v2e.load("logs/demo/run/model_final.pth")
    """
    path = Path(weights).expanduser()
    if is_pretrained_name(weights):
        from v2e.inference.backends.pretrained_model import PretrainedModel

        return PretrainedModel(str(weights), device)
    if str(path) == path.stem and not path.exists():
        hint = "No file has that name either. `v2e models` lists the pretrained models."
        raise create_unknown_name_error("model", str(weights), PRETRAINED_MODELS, hint, NotFoundError)
    if is_onnx_path(path):
        from v2e.inference.backends.onnx_model import OnnxModel

        return OnnxModel(path, device)
    from v2e.inference.backends.torch_model import TorchModel

    return TorchModel(path, device, config_file)
