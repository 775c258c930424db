"""Converts decoded frames to RGB that is upright, progressive and SDR, with square pixels."""

from typing import Any

import numpy as np

from v2e.utils.optional_imports import import_optional
from v2e.video.readers.geometry import FrameGeometry, Size
from v2e.video.readers.tone_mapping import convert_to_sdr, needs_conversion

MAX_PIXEL_ASPECT_RATIO = 4  # a more extreme ratio is a corrupt header
PIXEL_ASPECT_TOLERANCE = 0.02  # encoders state ratios such as 1280:1281 after rounding a frame's size


class FrameConverter:
    """Applies the display matrix of `first_image`, and then `rotation` in clockwise degrees."""

    def __init__(self, first_image: Any, rotation: int) -> None:
        self.av = import_optional("av")
        self.rotation = rotation
        self.scalers: dict[Size, Any] = {}
        side_data = first_image.side_data.get("DISPLAYMATRIX")
        matrix = np.eye(3) if side_data is None else np.frombuffer(side_data, np.int32).reshape(3, 3).astype(float)
        (x_to_x, x_to_y), (y_to_x, y_to_y) = matrix[:2, :2].tolist()
        self.is_transposed = abs(x_to_y) + abs(y_to_x) > abs(x_to_x) + abs(y_to_y)
        x_scale, y_scale = (y_to_x, x_to_y) if self.is_transposed else (x_to_x, y_to_y)
        self.column_step = -1 if x_scale < 0 else 1
        self.row_step = -1 if y_scale < 0 else 1

    def get_geometry(self, image: Any, pixel_aspect_ratio: float) -> FrameGeometry:
        is_plausible = 1 / MAX_PIXEL_ASPECT_RATIO <= pixel_aspect_ratio <= MAX_PIXEL_ASPECT_RATIO
        if not is_plausible or abs(pixel_aspect_ratio - 1) < PIXEL_ASPECT_TOLERANCE:
            pixel_aspect_ratio = 1.0
        if self.is_transposed:
            return FrameGeometry(image.height, image.width, 1 / pixel_aspect_ratio, self.rotation)
        return FrameGeometry(image.width, image.height, pixel_aspect_ratio, self.rotation)

    def convert_image(self, image: Any, size: Size) -> np.ndarray:
        """Return uint8 RGB [H, W, 3] of `size`."""
        width, height = size[::-1] if self.is_transposed != bool(self.rotation % 180) else size
        transfer, primaries = image.color_trc, image.color_primaries
        if image.interlaced_frame and 2 * height > image.height:  # a smaller size averages the two fields
            image = self._deinterlace_image(image)
        scaler = self.scalers.get(size) or self.scalers.setdefault(size, self.av.video.reformatter.VideoReformatter())
        flags = self.av.video.reformatter.Interpolation
        if needs_conversion(transfer, primaries):  # tone mapping would amplify the bias of the fast rounding
            interpolation = flags.AREA | flags.ACCURATE_RND | flags.FULL_CHR_H_INT
            pixels = scaler.reformat(image, width, height, "rgb24", interpolation=interpolation).to_ndarray()
            pixels = convert_to_sdr(pixels, transfer, primaries)
        else:
            pixels = scaler.reformat(image, width, height, "rgb24", interpolation=flags.AREA).to_ndarray()
        if self.is_transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(np.rot90(pixels[:: self.row_step, :: self.column_step], -self.rotation // 90))

    def _deinterlace_image(self, image: Any) -> Any:
        """Deinterlace without the adjacent frames, so that the result is equal after a seek."""
        graph = self.av.filter.Graph()
        source = graph.add_buffer(width=image.width, height=image.height, format=image.format, time_base=1)
        graph.link_nodes(source, graph.add("yadif"), graph.add("buffersink")).configure()
        graph.push(image)
        graph.push(None)
        return graph.pull()
