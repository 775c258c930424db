"""Renders self-contained HTML pages: text is escaped, and images are embedded as data URIs."""

import base64
import os
import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from v2e.io.files import validate_output_path, write_text
from v2e.io.images import ImageLike, UnreadableImageError, encode_jpeg, open_rgb
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import format_video_offset

MAX_IMAGE_SIZE = (256, 256)
SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")


def render_page(template_name: str, **variables: object) -> str:
    """Return text that is encodable as UTF-8: the lone surrogates of an undecodable file name become U+FFFD."""
    return SURROGATE_PATTERN.sub("\ufffd", _get_environment().get_template(template_name).render(variables))


def write_page(path: PathLike, template_name: str, **variables: object) -> None:
    validate_page_path(path)
    write_text(path, render_page(template_name, **variables))


def validate_page_path(path: PathLike) -> None:
    """Raise InvalidArgumentError if writing `path` would overwrite anything but an HTML page."""
    validate_output_path(path, "an HTML page", _is_html_file)


def _is_html_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (".html", ".htm") or file.read(14) == b"<!doctype html"


def _encode_image(image: ImageLike | None) -> str | None:
    """Return `image` as a JPEG data URI, or None if it is missing or unreadable."""
    if image is None:
        return None
    try:
        jpeg = encode_jpeg(open_rgb(image), MAX_IMAGE_SIZE, quality=92, subsampling=0)
    except UnreadableImageError:
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def _redact_source_parents(path: str, source: str) -> str:
    """Return `path` starting at the name of `source`. The parent directories are private, and pages are shared."""
    if path == source:
        return os.path.basename(path)
    if path.startswith(source + os.sep):
        return os.path.basename(source) + path[len(source) :]
    return f"{os.path.basename(source)}: {os.path.join(*Path(path).parts[-2:])}"


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("v2e.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        image_uri=_encode_image,
        file_name=os.path.basename,
        relative_to_source=_redact_source_parents,
        video_offset=format_video_offset,
    )
    return environment
