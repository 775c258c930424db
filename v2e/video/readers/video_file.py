"""A video file, read by PyAV."""

import os
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from hashlib import blake2b
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from v2e.errors import FileFormatError
from v2e.io.recording_time import RecordedTime, infer_video_start
from v2e.utils.optional_imports import import_optional
from v2e.utils.timestamps import format_video_offset
from v2e.video.readers.base import Frame, FramePosition, VideoSource
from v2e.video.readers.container import (
    MAX_PROBE_BYTES,
    Part,
    list_parts,
    open_container,
    read_clues,
    read_header_duration,
)
from v2e.video.readers.demuxer import INDEXED_FORMATS, RAW_FORMATS, Demuxer, StreamTiming, read_timeline
from v2e.video.readers.frame_converter import FrameConverter

MAX_SAMPLE_COUNT = 64
SAMPLE_BYTES = 2**16
DECODING_THREADS = min(16, (os.cpu_count() or 1) + 4)  # frame threads often block on each other
SEEK_MARGINS = (0, 5, 30)  # seconds: some containers seek past the requested key frame
MAX_MISSING_SECONDS = 0.5
MIN_GAP_SECONDS = 10  # a longer pause between two frames is a discontinuity, unless the frame rate is that low
MIN_GAP_FRAMES = 10
JOINED_TIME_BASE = 1 / 90000


class DecodedImage(NamedTuple):
    image: Any  # a PyAV frame
    pts: int | None  # shifted by the `Demuxer`
    pixel_aspect_ratio: float
    corrupt_count: int  # of packets since the previous image that could not be decoded


class VideoFile(VideoSource):
    def __init__(self, path: str, fps: float | None = None, rotation: int = 0) -> None:
        self.av = import_optional("av")
        self.path = path
        self.fps = fps
        with open_container(path) as container:
            stream = container.streams.best("video")
            self.timing = timing = StreamTiming.from_container(container)
            stated_fps = 1 / (timing.frame_ticks * timing.time_base)
            if timing.format_name == "mov" and stream.average_rate:  # exact, also for a variable frame rate
                stated_fps = float(stream.average_rate)
            time_scale = stated_fps / fps if fps else 1
            has_duration = timing.format_name in (*INDEXED_FORMATS, "flv")
            self.header_duration = read_header_duration(container, stream) * time_scale if has_duration else 0
        self.probed_parts = list_parts(path, timing.format_name, MAX_PROBE_BYTES)
        if len(self.probed_parts) > 1:
            self.header_duration = 0  # it describes one part
            self.timing = timing = timing.with_time_base(JOINED_TIME_BASE)
        self.tick_seconds = timing.time_base * time_scale
        self.frame_interval = timing.frame_ticks * self.tick_seconds
        self.uses_frame_rate = fps is not None or timing.format_name in RAW_FORMATS
        demuxer = Demuxer(path, timing)
        with closing(self._decode_images(demuxer, demuxer.read_parts(self.probed_parts))) as images:
            first = next(images, None)
        if first is None:
            raise FileFormatError(f"Cannot read video {path}: it has no frame that can be decoded.")
        self.first_image = first.image
        self.first_pts = first.pts or 0
        self.converter = FrameConverter(first.image, rotation)
        self.first_frame = self._create_frame(first, FramePosition(1, 0.0))
        self.size = self.first_frame.size

    def read_frames(self, after: FramePosition | None = None) -> Iterator[Frame]:
        # A position that an earlier version stored has an unshifted pts, which then contradicts its seconds.
        if after is not None and after.pts is not None and abs(self._get_seconds(after.pts) - after.seconds) < 0.5:
            target_pts = after.pts
            for margin in SEEK_MARGINS:
                demuxer, images = self._decode_from(target_pts, margin)
                with closing(images):
                    found = next((each for each in images if each.pts is not None and each.pts >= target_pts), None)
                    if found is None or found.pts != target_pts:
                        continue
                    following = list(islice(images, 1))
                    if following and following[0].pts == target_pts:  # the pts does not identify one frame
                        break
                    yield from self._create_frames(demuxer, chain(following, images), self._create_frame(found, after))
                    return
        demuxer = Demuxer(self.path, self.timing)
        parts = demuxer.read_parts(list_parts(self.path, self.timing.format_name))
        frames = self._create_frames(demuxer, self._decode_images(demuxer, parts), None)
        if after is not None:
            last = next(islice(frames, max(0, after.frame_index - 1), None), None)
            if last is not None and abs(last.position.seconds - after.seconds) >= 0.5:
                for frame in islice(frames, 1):
                    frame.follows_discontinuity = True
                    yield frame
        yield from frames

    def seek_frames(self, seconds: float) -> Iterator[Frame]:
        target_pts = self.first_pts + seconds / self.tick_seconds
        for margin in SEEK_MARGINS if seconds > 0 else ():
            demuxer, images = self._decode_from(int(target_pts), margin)
            with closing(images):
                found = next(images, None)
                if found is not None and found.pts is not None and found.pts <= target_pts:
                    frame = self._create_frame(found, FramePosition(0, self._get_seconds(found.pts), found.pts))
                    yield from _skip_until(seconds, chain([frame], self._create_frames(demuxer, images, frame)))
                    return
        yield from _skip_until(seconds, self.read_frames())

    def compute_content_key(self) -> bytes:
        """Hash the file's size and evenly spaced samples, since hashing a whole archive would take hours."""
        size = os.path.getsize(self.path)
        digest = blake2b(size.to_bytes(8, "little"), digest_size=16)
        with open(self.path, "rb") as file:
            for start in np.linspace(0, max(0, size - SAMPLE_BYTES), min(MAX_SAMPLE_COUNT, 2 + size // SAMPLE_BYTES)):
                file.seek(int(start))
                digest.update(file.read(SAMPLE_BYTES))
        return digest.digest()

    def compute_recording_key(self) -> bytes:
        digest = blake2b(digest_size=16)
        image = self.first_image
        sample_bytes = (image.format.components[0].bits + 7) // 8
        if not image.format.is_planar:
            sample_bytes = image.format.padded_bits_per_pixel // 8
        for plane in image.planes[: 3 if image.format.is_planar else 1]:
            rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
            digest.update(rows[:, : plane.width * sample_bytes].tobytes())  # without the padding
        return digest.digest()

    def _compute_duration(self) -> float:
        if self.header_duration and self.timing.format_name in INDEXED_FORMATS:
            return self.header_duration
        timeline = read_timeline(self.path, self.timing)
        if self.fps and self.timing.format_name in RAW_FORMATS:
            return timeline.packet_count / self.fps
        return self._get_seconds(timeline.end_ticks)

    def _infer_start_time(self) -> RecordedTime:
        with open_container(self.path) as container:
            clues = read_clues(container, self.duration)
        return infer_video_start(self.path, clues)

    def _list_frame_checksums(self, max_count: int) -> list[int]:
        with closing(Demuxer(self.path, self.timing).read_parts(self.probed_parts)) as parts:
            packets = chain.from_iterable(packets for _, _, packets in parts)
            return [crc32(packet) for packet in islice(packets, max_count)]

    def _get_legacy_pixels(self) -> np.ndarray:
        pixels = self.first_image.reformat(format="rgb24", interpolation="AREA").to_ndarray()
        with suppress(ValueError):  # an all-zero display matrix has no rotation
            pixels = np.rot90(pixels, round(self.first_image.rotation / 90))
        return np.asarray(pixels)

    def _decode_from(self, pts: int, margin: float) -> tuple[Demuxer, Generator[DecodedImage]]:
        """Decode from a key frame at least `margin` seconds before `pts`. There are no images if seeking fails."""
        demuxer = Demuxer(self.path, self.timing)
        start_pts = pts - round(margin / self.timing.time_base)
        if self.timing.format_name in INDEXED_FORMATS and 0 <= self._get_seconds(pts) < self.header_duration:
            parts = demuxer.read_from_timestamp(start_pts)
        elif key_frames := read_timeline(self.path, self.timing).key_frames:
            index = bisect_right(key_frames, start_pts, key=attrgetter("timestamp"))
            parts = demuxer.read_from_key_frame(key_frames[max(0, index - 1)])
        else:
            parts = demuxer.read_parts([])
        return demuxer, self._decode_images(demuxer, parts)

    def _decode_images(
        self, demuxer: Demuxer, parts: Generator[tuple[Part, Any, Iterator[Any]]]
    ) -> Generator[DecodedImage]:
        corrupt_count = 0
        with closing(parts):
            for _, stream, packets in parts:
                decoder = stream.codec_context
                decoder.thread_type = "AUTO"
                decoder.thread_count = DECODING_THREADS
                # The container's ratio overrides the codec's, which may change at a key frame.
                stream_ratio = _convert_ratio(stream.sample_aspect_ratio)
                is_overridden = stream_ratio != _convert_ratio(decoder.sample_aspect_ratio)
                ratio = stream_ratio
                for packet in chain(packets, [None]):  # None drains the decoder
                    try:
                        images = stream.decode(packet)
                    except self.av.FFmpegError:
                        corrupt_count += 1
                        continue
                    for image in images:
                        if image.key_frame and not is_overridden:
                            ratio = _convert_ratio(decoder.sample_aspect_ratio)
                        yield DecodedImage(image, self.timing.get_timestamp(image), ratio, corrupt_count)
                        corrupt_count = 0
        demuxer.error_count += corrupt_count

    def _create_frames(self, demuxer: Demuxer, images: Iterator[DecodedImage], last: Frame | None) -> Iterator[Frame]:
        """Yield the frames after `last` with strictly increasing times, and then set `warning`."""
        min_gap_seconds = max(MIN_GAP_SECONDS, MIN_GAP_FRAMES * self.frame_interval)
        frame_duration = self.frame_interval
        for decoded in images:
            if last is None:
                frame = self._create_frame(decoded, FramePosition(1, 0.0, decoded.pts, decoded.corrupt_count))
            else:
                previous = last.position
                seconds = 0 if decoded.pts is None else self._get_seconds(decoded.pts)
                if seconds <= previous.seconds:
                    is_advancing = decoded.pts is not None and previous.pts is not None and decoded.pts > previous.pts
                    # Half a step, so that the times catch up with the timestamps again.
                    seconds = previous.seconds + (frame_duration / 2 if is_advancing else frame_duration)
                corrupt_count = previous.corrupt_count + decoded.corrupt_count
                position = FramePosition(previous.frame_index + 1, seconds, decoded.pts, corrupt_count)
                frame = self._create_frame(decoded, position)
                frame.follows_discontinuity = (
                    frame.geometry != last.geometry
                    or seconds - previous.seconds > min_gap_seconds
                    or self._crosses_boundary(demuxer.boundaries, previous, position)
                )
            if not self.fps:
                frame_duration = self.timing.get_duration(decoded.image) * self.tick_seconds
            last = frame
            yield frame
        if last is not None:
            self.warning = self._format_warning(demuxer, last.position, max(frame_duration, self.frame_interval))

    def _format_warning(self, demuxer: Demuxer, last: FramePosition, frame_duration: float) -> str | None:
        problems = []
        corrupt_count = last.corrupt_count + demuxer.error_count
        if last.seconds + frame_duration + MAX_MISSING_SECONDS < self.header_duration:
            durations = f"{format_video_offset(last.seconds)} of {format_video_offset(self.header_duration)}"
            problems.append(f"is truncated: {durations} could be read")
        elif corrupt_count:
            problems.append(f"is corrupt or truncated: approximately {corrupt_count:,} frames could not be read")
        if demuxer.skipped_stream_count:
            count = demuxer.skipped_stream_count
            problems.append(f"has {count + 1} video streams: the main one was read and {count} skipped")
        return " ".join(f"{self.path} {problem}." for problem in problems) or None

    def _crosses_boundary(self, boundaries: list[int], previous: FramePosition, position: FramePosition) -> bool:
        if not boundaries or position.pts is None:
            return False
        previous_pts = self.first_pts + previous.seconds / self.tick_seconds if previous.pts is None else previous.pts
        return bisect_right(boundaries, previous_pts) != bisect_right(boundaries, position.pts)

    def _get_seconds(self, pts: float) -> float:
        return (pts - self.first_pts) * self.tick_seconds

    def _create_frame(self, decoded: DecodedImage, position: FramePosition) -> Frame:
        geometry = self.converter.get_geometry(decoded.image, decoded.pixel_aspect_ratio)
        return Frame(position, geometry.size, partial(self.converter.convert_image, decoded.image), geometry=geometry)


def _convert_ratio(ratio: Any) -> float:
    return float(ratio) if ratio else 1.0


def _skip_until(seconds: float, frames: Iterator[Frame]) -> Iterator[Frame]:
    return (frame for frame in frames if frame.position.seconds >= seconds - 0.004)
