import struct
from datetime import datetime

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from support import write_random_image

from v2e.errors import InvalidArgumentError
from v2e.io import images
from v2e.io.images import UnreadableImageError, get_image_size, list_images, open_photo, read_pixels

PIXELS = np.kron(
    np.array([[[255, 0, 0], [0, 102, 255]], [[0, 0, 0], [204, 204, 51]]], np.uint8), np.ones((16, 8, 1), np.uint8)
)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("p.png", "P"), ("a.PNG", "RGBA"), ("c.tif", "CMYK"), ("b.bmp", "RGB"), ("w.webp", "RGB"), ("人 1.gif", "P")],
)
def test_read_pixels_converts_every_mode_to_rgb(name, mode, tmp_path):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name, lossless=True)
    assert (read_pixels(tmp_path / name, (32, 16)) == PIXELS).all()


@pytest.mark.parametrize("name", ["gray.png", "gray.tif"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_read_pixels_reads_8_and_16_bit_grayscale(name, scale, tmp_path):
    Image.fromarray(PIXELS[..., 1] * scale).save(tmp_path / name)
    assert (read_pixels(tmp_path / name, (32, 16)) == PIXELS[..., 1:2]).all()


def test_read_pixels_applies_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "rotated.jpg", exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(read_pixels(tmp_path / "rotated.jpg", (32, 16)), PIXELS.astype(int), atol=3)


def test_read_pixels_composites_transparency_on_white():
    assert (read_pixels(np.dstack([PIXELS, np.zeros((32, 16), np.uint8)]), (32, 16)) == 255).all()


@pytest.mark.parametrize("byte_count", [0, 10, 300])
def test_read_pixels_rejects_truncated_file(byte_count, tmp_path):
    path = write_random_image(tmp_path / "truncated.jpg")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UnreadableImageError, match=r"truncated\.jpg"):
        read_pixels(path, (32, 16))


def test_read_pixels_rejects_oversized_image(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UnreadableImageError, match=r"big\.png.* 100 pixels"):
        read_pixels(write_random_image(tmp_path / "big.png"), (32, 16))


def test_read_pixels_rejects_float_array():
    with pytest.raises(InvalidArgumentError, match=r"uint8.*float64"):
        read_pixels(PIXELS / 255, (32, 16))


def test_list_images_skips_hidden_files_and_symlink_cycles(tmp_path):
    expected_paths = [write_random_image(tmp_path / name) for name in ("a/z.JPG", "b c.png")]
    for name in ("Thumbs.db", ".DS_Store", "a/._z.JPG", "__MACOSX/x.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == list(map(str, expected_paths))


@pytest.mark.parametrize(
    "convert_depth", [lambda gray: gray.astype("u2") * 16, lambda gray: gray.astype("i4") * 64, lambda gray: gray / 255]
)
def test_read_pixels_rescales_12_bit_14_bit_and_float_grayscale(convert_depth, tmp_path):
    Image.fromarray(convert_depth(PIXELS[..., 1])).save(tmp_path / "gray.tif")
    assert (read_pixels(tmp_path / "gray.tif", (32, 16)) == PIXELS[..., 1:2]).all()


def test_read_pixels_rejects_grayscale_with_unknown_range(tmp_path):
    Image.fromarray(PIXELS[..., 1].astype("f4") / 10 + 20).save(tmp_path / "celsius.tif")
    with pytest.raises(UnreadableImageError, match=r"celsius\.tif.* from 20 to 40\.4"):
        read_pixels(tmp_path / "celsius.tif", (32, 16))


def test_read_pixels_rejects_ambiguous_channel_axis():
    with pytest.raises(InvalidArgumentError, match=r"\[3, 16, 3\]"):
        read_pixels(PIXELS[:3], (32, 16))


@pytest.mark.parametrize(("scale", "outlier"), [(np.uint16(16), 65535), (np.int32(64), -1), (1 / 255, np.nan)])
def test_read_pixels_ignores_defective_pixel(scale, outlier, tmp_path):
    grayscale = PIXELS[..., 1] * scale
    grayscale[0, 0] = outlier
    Image.fromarray(grayscale).save(tmp_path / "gray.tif")
    assert (read_pixels(tmp_path / "gray.tif", (32, 16))[1:] == PIXELS[1:, :, 1:2]).all()


@pytest.mark.parametrize("name", ["photo.avif", "photo.HEIC"])
def test_open_photo_reads_rotated_avif_and_heic(name, tmp_path):
    pillow_heif.register_heif_opener()  # for saving
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2026:05:31 14:30:00"}
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    (path,) = list_images(tmp_path)
    image, capture_time = open_photo((tmp_path / name).read_bytes(), path, 0)
    assert get_image_size(path) == image.size == (16, 32)
    np.testing.assert_allclose(np.asarray(image)[8::16, 4::8], PIXELS[8::16, 4::8].astype(int), atol=12)
    assert capture_time == (datetime(2026, 5, 31, 14, 30).timestamp(), "metadata")


@pytest.mark.parametrize(
    ("exif", "expected_size"),
    [
        (bytes(16), (16, 32)),
        (b"II*\0" + struct.pack("<IHHHIiI", 8, 1, ExifTags.IFD.Exif, 9, 1, -1, 0), (16, 32)),
        (b"II*\0" + struct.pack("<IHHHIIHHIiI", 8, 2, 0x0112, 3, 1, 6, ExifTags.IFD.Exif, 9, 1, -1, 0), (32, 16)),
    ],
    ids=["invalid header", "negative offset", "negative offset and rotation"],
)
def test_open_photo_tolerates_malformed_exif(exif, expected_size, tmp_path):
    path = tmp_path / "photo.jpg"
    Image.fromarray(PIXELS).save(path, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    image, capture_time = open_photo(path.read_bytes(), str(path), 0)
    assert (image.size, get_image_size(path), capture_time.source) == (expected_size, expected_size, "mtime")


@pytest.mark.parametrize("scale", [16, 257])
@pytest.mark.parametrize(
    ("codec", "pixel_format", "options"),
    [("png", "rgb48be", {}), ("tiff", "rgb48le", {"compression_algo": "raw"}), ("tiff", "rgb48le", {})],
)
def test_read_pixels_rescales_12_and_16_bit_color(scale, codec, pixel_format, options):
    samples = PIXELS.astype(np.uint16) * scale
    samples[0, 0] = 65535
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = samples.shape[:2]
    encoder.pix_fmt, encoder.options = pixel_format, options
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(samples, format=pixel_format)) + encoder.encode()
    assert (read_pixels(bytes(packet), (32, 16))[1:] == PIXELS[1:]).all()
