"""A directory of frames: a MOT sequence with a seqinfo.ini, or any images with a frame rate from the user."""

import configparser
import math
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path

import numpy as np
from PIL import Image

from v2e.errors import FileFormatError, InvalidArgumentError, NotFoundError
from v2e.io.images import UnreadableImageError, get_image_size, list_images, open_rgb
from v2e.io.recording_time import RecordedTime, TimeSource, VideoClues, infer_video_start
from v2e.utils.hashing import compute_image_fingerprints
from v2e.utils.paths import read_text
from v2e.video.readers.base import Frame, FramePosition, Size, VideoSource
from v2e.video.readers.geometry import FrameGeometry

SEQUENCE_INFO_FILE = "seqinfo.ini"


class FrameDirectory(VideoSource):
    def __init__(self, path: str, fps: float | None = None, rotation: int = 0) -> None:
        info_path = os.path.join(path, SEQUENCE_INFO_FILE)
        info = _read_info(info_path) if os.path.isfile(info_path) else None
        self.path = path
        self.rotation = rotation
        self.fps = fps or _parse_frame_rate(info or {}, path)
        directory = path if info is None else os.path.join(path, info.get("imdir", "img1").replace("\\", "/"))
        files = list_images(directory) if os.path.isdir(directory) else []
        direct_children = (
            file for file in files if os.path.dirname(os.path.normpath(file)) == os.path.normpath(directory)
        )
        self.files = sorted(direct_children, key=_get_natural_sort_key)
        if not self.files:
            raise NotFoundError(f"There are no frames in {directory}.")
        # MOT frame indices follow the file names, also if some files are missing.
        names = [os.path.splitext(os.path.basename(file))[0] for file in self.files]
        is_numbered = info is not None and all(map(str.isdecimal, names)) and int(names[0]) == 1
        self.frame_indices = list(map(int, names)) if is_numbered else list(range(1, len(names) + 1))
        length = (info or {}).get("seqlength", "")
        self.frame_count = max(self.frame_indices[-1], int(length) if length.isdecimal() else 0)
        open_rgb(self.files[0])  # raises if the first frame is unreadable
        self.first_frame = next(self.read_frames())
        self.size = self.first_frame.size

    def read_frames(self, after: FramePosition | None = None) -> Iterator[Frame]:
        self.corrupt_count = after.corrupt_count if after else 0
        start = bisect_right(self.frame_indices, after.frame_index) if after else 0
        previous_size = get_image_size(self.files[start - 1]) if start else (0, 0)
        for frame_index, file in zip(self.frame_indices[start:], self.files[start:]):
            size = get_image_size(file)
            if size == (0, 0):
                self.corrupt_count += 1
                continue
            position = FramePosition(frame_index, (frame_index - 1) / self.fps, corrupt_count=self.corrupt_count)
            geometry = FrameGeometry(*size, rotation=self.rotation)
            get_resized = partial(_resize_image, cache(partial(self._load_image, file, size)))
            yield Frame(position, geometry.size, get_resized, previous_size not in (size, (0, 0)), geometry)
            previous_size = size
        missing_count = self.corrupt_count + self.frame_count - len(self.files)
        if missing_count:
            counts = f"{missing_count:,} of its {self.frame_count:,} frames"
            self.warning = f"{self.path} is corrupt or truncated: {counts} could not be read."

    def seek_frames(self, seconds: float) -> Iterator[Frame]:
        return self.read_frames(FramePosition(max(0, round(seconds * self.fps)), seconds))

    def compute_content_key(self) -> bytes:
        return blake2b(compute_image_fingerprints(self.files).tobytes(), digest_size=16).digest()

    def compute_recording_key(self) -> bytes:
        return blake2b(Path(self.files[0]).read_bytes(), digest_size=16).digest()

    def _compute_duration(self) -> float:
        return self.frame_count / self.fps

    def _infer_start_time(self) -> RecordedTime:
        start_time = infer_video_start(self.path, VideoClues(duration=self.duration))
        if start_time.source is TimeSource.MTIME:  # that of the first frame, not of the directory
            return RecordedTime(os.path.getmtime(self.files[0]), TimeSource.MTIME)
        return start_time

    def _list_frame_checksums(self, max_count: int) -> list[int]:
        return list(map(int, compute_image_fingerprints(self.files[:max_count])))

    def _get_legacy_pixels(self) -> np.ndarray:
        return np.array(open_rgb(self.files[0]))

    def _load_image(self, file: str, size: Size) -> Image.Image:
        try:
            image = open_rgb(file)
        except UnreadableImageError:
            self.corrupt_count += 1
            image = Image.new("RGB", size, "gray")
        return image.rotate(-self.rotation, expand=True) if self.rotation else image


def _resize_image(load_image: Callable[[], Image.Image], size: Size) -> np.ndarray:
    return np.array(load_image().resize(size, Image.Resampling.BOX))


def _read_info(path: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string("[top]\n" + "\n".join(line.strip() for line in read_text(path).splitlines()))
    except configparser.Error:
        raise FileFormatError(f"{path} is not an INI file. Expected lines such as frameRate=30.") from None
    return {key: value.strip("\"'") for section in parser.values() for key, value in section.items()}


def _parse_frame_rate(info: dict[str, str], path: str) -> float:
    text = info.get("framerate", "").replace(",", ".")
    if not (re.fullmatch(r"\d+(\.\d*)?", text) and 0 < float(text) < math.inf):
        raise InvalidArgumentError(
            f"{os.path.join(path, SEQUENCE_INFO_FILE)} has no frameRate. Add one, or pass `fps`."
        )
    return float(text)


def _get_natural_sort_key(path: str) -> list[object]:
    """Return a sort key by which frame2 precedes frame10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]+)", path))]
