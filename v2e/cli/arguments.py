"""Arguments that several commands have in common."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from v2e.gallery.gallery import Gallery
    from v2e.inference.model import Model

CONFIG_KEY_PATTERN = r"(MODEL|INPUT|DATASETS|DATALOADER|TEST)(\.[A-Z0-9_]+)+"


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def add_model_arguments(parser: ArgumentParser, default_description: str | None = None) -> None:
    """Add the arguments of `load_model`. --weights is required, unless `default_description` says what replaces it."""
    default_help = f" (default: {default_description})" if default_description else ""
    parser.add_argument(
        "--weights",
        required=default_description is None,
        metavar="MODEL",
        help=f"a model name from `v2e models`, a checkpoint or an exported .onnx file{default_help}",
    )
    add_upstream_config_argument(parser)
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if one is usable)")
    add_plugin_argument(parser)


def add_upstream_config_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", metavar="FILE", help="the config of an upstream fast-reid checkpoint, which does not store one"
    )


def add_label_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cameras",
        nargs="+",
        type=int,
        metavar="ID",
        help="for a model that reads camids: one camera ID for all images, or one per image",
    )
    parser.add_argument(
        "--views",
        nargs="+",
        metavar="VIEW",
        help="for a model that reads views: Ground, Aerial or Unknown; one for all images, or one per image",
    )


def add_plugin_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="a plugin that registers custom components and config keys; repeatable",
    )


def add_overrides_argument(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help=help_text)


def add_gallery_argument(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", metavar="GALLERY", help="a gallery directory that `v2e index` wrote")


def add_batch_size_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--batch-size", type=parse_positive_int, metavar="N", help="images per forward pass")


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")


def add_output_format_arguments(parser: ArgumentParser) -> None:
    add_json_argument(parser)
    parser.add_argument("--html", metavar="FILE", help="also write the result as a self-contained HTML page")


def split_trailing_overrides(values: list[str]) -> tuple[list[str], list[str]]:
    """Return the values of a multi-value flag, and the KEY VALUE overrides that argparse has appended to them."""
    for index, value in enumerate(values):
        if re.fullmatch(CONFIG_KEY_PATTERN, value):
            return values[:index], values[index:]
    return values, []


def load_model(args: Namespace) -> "Model":
    """Load --weights, or the default model."""
    from v2e.inference.factory import load
    from v2e.inference.registry import DEFAULT_MODEL

    return load(args.weights or DEFAULT_MODEL, args.device, args.config_file)


def open_gallery(args: Namespace) -> "Gallery":
    """Open the gallery with --weights, or with its stored model."""
    from v2e.gallery.gallery import Gallery

    return Gallery.open(args.gallery, load_model(args) if args.weights else None, args.device)
