"""Lists image files, decodes any supported image to RGB as a viewer displays it, and encodes thumbnails."""

import io
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from v2e.errors import FileFormatError, InvalidArgumentError, NotFoundError
from v2e.io.listing import get_ignore_reason, list_files
from v2e.io.recording_time import RecordedTime, infer_image_time
from v2e.utils.paths import PathLike

ImageLike = PathLike | Image.Image | np.ndarray | bytes
MAX_PIXELS = 80_000_000
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif", ".hif"),
)
# An allowlist, so that a file's content cannot select a decoder that runs another program (EPS).
_ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
THUMBNAIL_SIZE = (128, 128)
CHANNEL_COUNTS = (1, 3, 4)
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_COLOR_SENSOR_BITS = 12  # a 16-bit color image that fits in 14 bits may only be dark
MAX_OUTLIER_FRACTION = 0.005  # of a high-bit-depth image's pixels, which may be defective


class UnreadableImageError(FileFormatError):
    """An image file is missing, corrupt, too large, or not in a supported format."""


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is hidden, or is a system directory such as a thumbnail cache or a recycle bin."""
    return get_ignore_reason(name) is not None


def list_images(
    directory: PathLike, on_error: Callable[[OSError], None] | None = None, extra_extensions: tuple[str, ...] = ()
) -> list[str]:
    """Return the sorted paths of the images under `directory`, and of the files that end in `extra_extensions`.

    If a directory cannot be listed, the `OSError` is passed to `on_error`, which by default raises `NotFoundError`.
    """
    return list_files(directory, IMAGE_EXTENSIONS + extra_extensions, on_error or _raise_scan_error).paths


def _raise_scan_error(error: OSError) -> None:
    raise NotFoundError(f"Cannot list {error.filename}: {error.strerror}.")


def open_rgb(source: ImageLike, name: object = None) -> Image.Image:
    """Return an upright 8-bit RGB image from a path, a file's bytes, a PIL image or a uint8 array.

    `name` replaces the path in error messages.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(_to_channels_last(source))
    if isinstance(source, Image.Image):
        if 0 in source.size:
            raise InvalidArgumentError(f"An image must not be empty, got {source.width}x{source.height} pixels.")
        return _convert_to_rgb(source)
    with _open_checked_file(source, name) as image:
        _load_pixels(image, source)
        return _convert_to_rgb(image)


def open_photo(content: bytes, path: str, modified_timestamp: float) -> tuple[Image.Image, RecordedTime]:
    """Return `open_rgb(content, path)` and the image's capture time."""
    with _open_checked_file(content, path) as image:
        _load_pixels(image, content)
        return _convert_to_rgb(image), infer_image_time(path, _read_exif(image), modified_timestamp)


def read_capture_time(path: str) -> RecordedTime:
    """Return an image's capture time, or raise `UnreadableImageError`. Most formats need no decoding for this."""
    with _open_checked_file(path, path) as image:
        return infer_image_time(path, _read_exif(image))


@contextmanager
def _open_checked_file(source: PathLike | bytes, name: object) -> Iterator[ImageFile.ImageFile]:
    """Open an image, and convert any exception of the context to `UnreadableImageError`."""
    error_prefix = f"Cannot read image {name or ('bytes' if isinstance(source, bytes) else Path(source))}"
    try:
        with _open_file(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"{error_prefix}: over the limit of {MAX_PIXELS:,} pixels.") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(f"{error_prefix}: not an image in a supported format.") from None
    except Exception as error:  # decoders raise many exception types for a corrupt file
        reason = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"{error_prefix}: {str(reason).rstrip('.')}.") from None


def read_pixels(source: ImageLike, size: Sequence[int]) -> np.ndarray:
    return resize_to_array(open_rgb(source), size)


def resize_to_array(image: Image.Image, size: Sequence[int]) -> np.ndarray:
    """Return uint8 [height, width, 3], resized bicubically to `size` = (height, width) as fast-reid does."""
    if image.size != (size[1], size[0]):
        image = image.resize((size[1], size[0]), Image.Resampling.BICUBIC)
    return np.asarray(image)


def encode_jpeg(image: Image.Image, max_size: tuple[int, int], **save_options: Any) -> bytes:
    """Return a JPEG of `image`, downscaled to fit `max_size`. It has no metadata, since it may be shared."""
    downscaled = image.copy()
    downscaled.thumbnail(max_size)
    downscaled.info.clear()
    buffer = io.BytesIO()
    downscaled.save(buffer, "JPEG", **save_options)
    return buffer.getvalue()


def encode_thumbnail(image: Image.Image) -> bytes:
    return encode_jpeg(image, THUMBNAIL_SIZE, quality=80, optimize=True)


def get_image_size(source: ImageLike) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation, or (0, 0) for an unreadable file. Reads only a file's header."""
    if isinstance(source, (np.ndarray, Image.Image)):
        return open_rgb(source).size
    try:
        with _open_file(source) as image:
            is_transposed = "exif" in image.info and _read_orientation(image) > 4
            return (image.height, image.width) if is_transposed else image.size
    except Exception:  # decoders raise many exception types for a corrupt file
        return 0, 0


def _open_file(source: PathLike | bytes) -> ImageFile.ImageFile:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        return Image.open(file, formats=_ALLOWED_FORMATS)
    except Image.UnidentifiedImageError:
        if not _has_heif_header(source):
            raise
    from pillow_heif import HeifImageFile  # imported on demand, because it loads libheif

    return HeifImageFile(io.BytesIO(source) if isinstance(source, bytes) else source)


def _has_heif_header(source: PathLike | bytes) -> bool:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        header = file.read(12)
    return header[4:8] == b"ftyp" and header[8:] in _HEIF_BRANDS


def _load_pixels(image: ImageFile.ImageFile, source: PathLike | bytes) -> None:
    """Decode `image`, and rescale it if it has at most 12 significant bits in 16-bit color samples.

    Pillow keeps only the high byte of such a sample, so the file is decoded again in the opposite byte order.
    """
    low_byte_tiles = list(map(_swap_byte_order, image.tile))
    has_16_bit_color = low_byte_tiles != image.tile
    image.load()
    if has_16_bit_color and _compute_robust_range(np.asarray(image)[..., :3])[1] < 2 ** (MAX_COLOR_SENSOR_BITS - 8):
        with _open_file(source) as low_bytes:
            low_bytes.tile = low_byte_tiles
            pixels = np.array(image)
            samples = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(low_bytes)[..., :3]
        pixels[..., :3] = _scale_to_uint8(samples)
        image.paste(Image.fromarray(pixels))


def _swap_byte_order(tile: Any) -> Any:
    """Return a tile of 16-bit color samples with the opposite byte order, and any other tile as it is."""
    raw_mode = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    if not (isinstance(raw_mode, str) and raw_mode[:-1] in ("RGB;16", "RGBA;16")):
        return tile
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
    swapped_mode = raw_mode[:-1] + ("L" if is_big_endian else "B")
    return tile._replace(args=(swapped_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped_mode)


def _read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF tags, which are empty if they are malformed."""
    try:
        return image.getexif()
    except Exception:  # the parser raises many exception types
        return Image.Exif()


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 (upright) if it is missing or malformed."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # the parser raises many exception types
        return 1
    return int(orientation) if orientation in _TRANSPOSE_BY_ORIENTATION else 1


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    orientation = _read_orientation(image)
    if orientation != 1:  # ImageOps.exif_transpose() also serializes the other tags, which fails if one is malformed
        image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
        for key in ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"):  # each can hold the orientation
            image.info.pop(key, None)
    if image.mode.startswith(("I", "F")):  # convert() would clip the values at 255
        image = Image.fromarray(_scale_to_uint8(np.asarray(image)))
    if image.has_transparency_data:  # the color of a transparent pixel is invisible, so it must have no effect
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_channels_last(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8 and array.ndim == 2:
        return array
    if array.dtype != np.uint8 or array.ndim != 3 or not {array.shape[0], array.shape[2]} & set(CHANNEL_COUNTS):
        raise InvalidArgumentError(
            f"An image array must be uint8 RGB, [H, W, 3] or [3, H, W], got {array.dtype} {list(array.shape)}."
        )
    if array.shape[0] in CHANNEL_COUNTS and array.shape[2] in CHANNEL_COUNTS:
        raise InvalidArgumentError(
            f"An image array of shape {list(array.shape)} could have its channels first or last. Pass a PIL image."
        )
    array = array if array.shape[2] in CHANNEL_COUNTS else array.transpose(1, 2, 0)
    return array[..., 0] if array.shape[2] == 1 else array


def _compute_robust_range(values: np.ndarray) -> np.ndarray:
    """Return the minimum and the maximum without `MAX_OUTLIER_FRACTION` of the values at each end."""
    outlier_count = min(math.ceil(MAX_OUTLIER_FRACTION * values.size), values.size // 8)
    ranks = [outlier_count, values.size - 1 - outlier_count]
    return np.partition(values, ranks, axis=None)[ranks]


def _scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Rescale a high-bit-depth image, and clip its outliers, such as hot pixels.

    Files omit the sensor's depth, so assume the lowest that holds the other values.
    """
    values = np.nan_to_num(samples)
    min_value, max_value = _compute_robust_range(values)
    if values.dtype.kind == "f" and min_value >= 0 and max_value <= 1:
        return np.rint(values.clip(0, 1) * 255).astype(np.uint8)
    inliers = values.clip(min_value, max_value)
    if not (min_value >= 0 and max_value < 2**16 and (inliers == np.rint(inliers)).all()):
        raise FileFormatError(
            f"Grayscale values from {min_value:g} to {max_value:g} have no defined black and white levels. "
            "Save the image with 8 bits per channel."
        )
    bit_depth = next(depth for depth in SENSOR_BIT_DEPTHS if max_value < 2**depth)
    return (values.clip(0, 2**bit_depth - 1).astype(np.uint16) >> (bit_depth - 8)).astype(np.uint8)
